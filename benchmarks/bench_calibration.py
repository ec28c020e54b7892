"""`calibrate rig`: its time, the honesty of its error bars, and its accuracy on real images."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.image_folders import scene_folder
from benchmarks.random_rigs import errors_and_bars
from benchmarks.timing import Row, command, timed
from tests.support.halves import gaps_between_halves
from tests.support.handheld import median_gap, stock_bundle
from tests.support.reference import SHARED
from viewsphere.acquisition.recording.loaded_frame import LoadedFrame
from viewsphere.acquisition.recording.rig_calibration import calibrate_rig, calibration_of
from viewsphere.acquisition.recording.undistortion import posed_views
from viewsphere.acquisition.sources.importing import import_folder
from viewsphere.calibration.intrinsics.camera_files import read_camera_file
from viewsphere.calibration.markers.field import read_field
from viewsphere.io.images import read_grey, to_grey


def run(large):
    with tempfile.TemporaryDirectory() as scratch:
        folder, out = scene_folder((65, 35), 10), Path(scratch) / "recording"
        import_folder(
            folder, out, camera=folder / "camera.json", field=folder / "field.cfg", kind="scene", number=1
        )
        yield Row("calibrate rig, 72 views, Python", timed(lambda: calibrate_rig([out]), 2)[0])
        yield Row("the same, command", timed(lambda: command("calibrate", "rig", out))[0])
        rigs = [errors_and_bars(seed) for seed in range(50 if large else 4)]
        errors, bars = np.vstack(rigs).T
        remark = f"{np.mean(errors < bars):.1%} of {len(bars)} errors inside"
        remark += f"; median error {np.median(errors):.3f} mm, median bar {np.median(bars):.3f} mm"
        yield Row(f"95% error bars, {len(rigs)} simulated rigs", remark=remark)
        if not SHARED.is_dir():
            yield Row("real images", remark="not run: ../shared is absent")
            return
        yield from real_halves()
        yield real_hand_held(Path(scratch) / "hand-held")


def real_halves():
    tless = SHARED / "data" / "tless"
    field = read_field(tless / "frame/recording/field.cfg")
    camera = read_camera_file(tless / "frame/recording/camera.yml").camera
    for scene, image, own in ((5, 173, {"cx": 371.0, "cy": 284.0}), (20, 13, {})):
        grey = read_grey(tless / f"test_primesense/{scene:02d}/rgb/{image:04d}.png")
        gaps = gaps_between_halves(grey, field, camera.model_copy(update=own))
        remark = "; ".join(f"{name} {gap:.2f} mm" for name, gap in gaps.items())
        yield Row(f"halves of the markers, T-LESS {scene}/{image}", remark=remark)


def real_hand_held(out):
    folder = SHARED / "data" / "aruco_rgbd"
    options = {"camera": folder / "intrinsics.json", "family": "DICT_6X6_250", "kind": "scene", "number": 1}
    recording = import_folder(folder, out, **options).recording
    seconds, views = timed(lambda: posed_views(recording)["camera"])
    frames = {number: view.frames["camera"] for number, view in recording.views().items()}
    greys = {
        number: to_grey(LoadedFrame(recording, "camera", frame).rgb()) for number, frame in frames.items()
    }
    depths = {number: LoadedFrame(recording, "camera", frame).depth() for number, frame in frames.items()}
    camera, starts = recording.manifest.sensors["camera"].camera, {v.number: v.T_camera_world for v in views}
    stock = stock_bundle(greys, depths, camera, calibration_of(recording).field, starts)
    ours = median_gap([(v.K, v.T_camera_world, v.depth()) for v in views if v.number in stock])
    theirs = median_gap([(camera.K, T, depths[number]) for number, T in stock.items()])
    remark = f"{len(views)} of {len(frames)} posed; depth gap {ours:.2f} mm, ArUco's {theirs:.2f} mm"
    return Row("loose markers, hand-held", seconds, remark=remark)
