"""Small simulated labs, and the truth of a recording as its pictures show it."""

import hashlib
import json
from collections import Counter
from functools import cache

import numpy as np
import pytest
import yaml

from viewsphere.acquisition.capture import CaptureStoppedError, Session, progress_of
from viewsphere.acquisition.capture.controls import nobody
from viewsphere.acquisition.recording.loaded_frame import LoadedFrame
from viewsphere.acquisition.recording.store import Recording
from viewsphere.acquisition.rig import load_rig
from viewsphere.calibration.markers.design import TableShape, design_field
from viewsphere.calibration.markers.field import encode_field
from viewsphere.calibration.pose.tracker import PoseTracker
from viewsphere.configs import ready_file
from viewsphere.drivers.mock.lab import LabState
from viewsphere.drivers.mock.sensors import CARMINE, observe_rgb
from viewsphere.geometry.transforms import view_angles
from viewsphere.io.files import write_file

DRIVERS = {"primesense": "mock-structured-light", "kinect": "mock-time-of-flight", "canon": "mock-still"}
SMALL_CAMERA = {"width": 400, "height": 360, "fx": 430, "fy": 430, "cx": 203, "cy": 178}

TINY_CAMERA = {"width": 256, "height": 216, "fx": 310, "fy": 310, "cx": 130, "cy": 106}
TINY_TABLE = {"diameter": 360, "free_diameter": 190, "rim_height": 0}


@cache
def _tiny_field():
    return encode_field(design_field(TableShape(**TINY_TABLE), marker_size=56))


def tiny_rig(folder, sensors=("primesense",), *, lab=None, **more):
    """One ring of large markers round one part, and as few pixels as can read them."""
    lab = {"table": TINY_TABLE, "scenes": {1: [2]}, **(lab or {})}
    return small_rig(folder, sensors, lab=lab, camera=TINY_CAMERA, field=_tiny_field(), **more)


def small_rig(
    folder,
    sensors=("primesense",),
    *,
    table=None,
    checks=None,
    lab=None,
    camera=SMALL_CAMERA,
    field=None,
    **more,
):
    """`sensors` are names from DRIVERS, or a mapping from names to drivers."""
    folder.mkdir(parents=True, exist_ok=True)
    drivers = sensors if isinstance(sensors, dict) else {name: DRIVERS[name] for name in sensors}
    ready = ready_file("rigs", "simulated").parents[1] / "fields" / "table-400.cfg"
    write_file(folder / "field.cfg", field or ready.read_bytes())
    (folder / "camera.yaml").write_text(yaml.safe_dump(camera))
    lab = dict(lab or {})
    changes = lab.pop("sensors", {})
    models = {name: {"camera": camera, **changes.get(name, {})} for name in drivers}
    rig = {
        "field": "field.cfg",
        "sensors": {
            name: {"driver": driver, "settings": {"serial": name}, "camera": "camera.yaml"}
            for name, driver in drivers.items()
        },
        "table": {"driver": "mock", **(table or {})},
        "checks": checks or {},
        "processes": False,
        "simulation": {
            "driver": "mock",
            "settings": {"field": "field.cfg", "distance": 560, "sensors": models, **lab},
        },
        **more,
    }
    (folder / "rig.yaml").write_text(yaml.safe_dump(rig, sort_keys=False))
    return load_rig(folder)


def capture_until(view, rig, plan, out):
    """Stops once that view is stored, as an operator would."""
    session = Session(rig, plan, out, operator=nobody, listener=lambda e: e.view == view and session.stop())
    with pytest.raises(CaptureStoppedError, match="was stopped"):
        session.run()


def journal(out, event):
    file = out / "journal.jsonl"
    lines = file.read_bytes().split(b"\n")[:-1] if file.exists() else []
    return [record for record in map(json.loads, lines) if record["event"] == event]


def faults(out):
    return [record["message"] for record in journal(out, "fault")]


def finished_files(out):
    """The content of each committed file, by name."""
    frames = (frame for view in journal(out, "view") for frame in view["frames"].values())
    names = (frame[kind] for frame in frames for kind in ("rgb", "depth") if kind in frame)
    return {name: hashlib.sha1((out / name).read_bytes()).hexdigest() for name in names}


def assert_whole_and_true(rig, plan, out, degrees=0.6, once=True, moved=False):
    """Every view, no stray file, and each picture taken from where its label says.

    Which side of an object shows is told by rendering it, which cannot be done once it has been `moved`.
    """
    recording = Recording.open(out)
    views = recording.views()
    assert progress_of(out).finished and list(views) == list(range(len(plan.views)))
    assert not once or Counter(view["number"] for view in journal(out, "view")) == Counter(list(views))
    files = finished_files(out)
    on_disk = {p.relative_to(out).as_posix() for p in (out / "frames").rglob("*") if p.is_file()}
    assert on_disk == set(files)
    assert len(set(files.values())) == len(files)
    lab = rig.context().simulation
    forwards = 1 if lab.settings.forwards == "clockwise" else -1
    for name, sensor in recording.manifest.sensors.items():
        tracker, first = PoseTracker(recording.field(), sensor.camera), None
        for planned in plan.views:
            view = views[planned.number]
            assert (view.elevation, view.azimuth, view.flipped) == tuple(vars(planned).values())[1:]
            image = LoadedFrame(recording, name, view.frames[name]).rgb()
            T = tracker.locate(image).T_camera_world
            assert abs(view_angles(T)[0] - view.elevation) < 3, (name, planned)
            # The jig's tilt axis is level, so its heading on the table is the table's turn.
            axis = _tilt_axis(name) @ T[:3, :3]
            heading = np.degrees(np.arctan2(axis[1], axis[0]))
            first = heading if first is None else first
            error = (forwards * (heading - first) - view.azimuth + 180) % 360 - 180
            assert abs(error) < degrees, (name, planned, error)
            assert image.mean() > 40, (name, planned)
            if plan.kind == "object" and not moved:
                assert _looks_flipped(lab, plan, sensor.camera, T, image) == view.flipped, (name, planned)


def _tilt_axis(sensor):
    """In the camera's frame, from the mounts of the simulated jig."""
    toe_in = np.radians({"kinect": 7, "canon": -7}.get(sensor, 0))
    return np.array(
        [np.cos(toe_in) * np.cos(toe_in / 10), np.cos(toe_in) * np.sin(toe_in / 10), -np.sin(toe_in)]
    )


def _looks_flipped(lab, plan, camera, T, image):
    worlds = (lab.world(LabState(kind="object", number=plan.number, flipped=side)) for side in (False, True))
    upright, flipped = (observe_rgb(world, CARMINE.changed(camera=camera), T) for world in worlds)
    return np.abs(flipped - image.astype(int)).sum() < np.abs(upright - image.astype(int)).sum()
