"""From the simulated rig to a checked dataset."""

import errno
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

from tests.acquisition.capture import labs
from tests.calibration.scenes import gap
from viewsphere import open_dataset, provenance, render
from viewsphere.acquisition import Plan, Recording, annotate_recording, build_dataset, posed_views
from viewsphere.acquisition.capture import capture
from viewsphere.acquisition.recording.fused_scenes import scenes_of
from viewsphere.acquisition.recording.store import frame_checksum
from viewsphere.dataset.writing import writer
from viewsphere.geometry.transforms import view_angles
from viewsphere.io.images import encode_image, read_rgb, write_image

SENSORS = ["primesense", "kinect", "canon"]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    root = tmp_path_factory.mktemp("made")
    rig = labs.small_rig(root / "lab", SENSORS)
    recording = capture(rig, Plan.for_scene(1, [65, 35], 90), root / "rec")
    annotate_recording(recording, rig.folder / "models", poses=rig.folder / "poses/scene-1.yml")
    build_dataset([recording], root / "set")
    return root


@pytest.fixture
def copy(made, tmp_path):
    return Path(shutil.copytree(made, tmp_path / "copy"))


def contents(folder):
    files = (p for p in folder.rglob("*") if p.is_file() and p.name != "report.html")
    return {
        p.relative_to(folder): p.read_bytes()
        for p in files
        if not p.relative_to(folder).parts[0].startswith(".")
    }


def retake(root, sensor, number, rgb):
    recording, data = Recording.open(root / "rec"), encode_image(rgb, ".png")
    view = recording.views()[number]
    checksum = frame_checksum(data, (recording.path / view.frames[sensor].depth).read_bytes())
    new = {"rgb": recording.store(sensor, "rgb", number, ".png", data), "checksum": checksum}
    frames = {sensor: view.frames[sensor].model_copy(update=new)}
    recording.log(view.model_copy(update={"frames": frames, "provisional": None}))


def frame_file(root, sensor, view):
    return root / "rec" / Recording.open(root / "rec").views()[view].frames[sensor].rgb


def sequence_of(root, sensor):
    return next(s for s in open_dataset(root / "set").sequences if s.id.sensor == sensor)


def test_three_sensors_give_a_dataset_that_passes_the_check(made, cli):
    result = cli("check", made / "set", "--json").json
    assert result["faults"] == []
    for sensor in SENSORS:
        views = list(sequence_of(made, sensor))
        assert [view.number for view in views] == list(range(8))
        assert [sorted(i.obj_id for i in view.instances) for view in views] == [[1, 2, 3]] * 8
        assert np.allclose([view_angles(v.T_camera_world)[0] for v in views], [65] * 4 + [35] * 4, atol=4)


@pytest.mark.parametrize("sensor", SENSORS[:2])
def test_written_depth_lies_on_the_ground_truth(made, sensor):
    dataset, view = open_dataset(made / "set"), list(sequence_of(made, sensor))[5]
    drawn = render(
        [(dataset.model(i.obj_id), i.T_camera_model) for i in view.instances], view.K, view.size
    ).depth
    both = (drawn > 0) & (view.depth() > 0)
    assert both.sum() > 1000
    assert abs(np.median((view.depth() - drawn)[both])) < 0.25


def test_every_pose_has_its_error_bar_beside_the_dataset(made):
    errors = yaml.safe_load((made / "set/test_kinect/01/pose_errors.yml").read_text())
    assert list(errors) == list(range(8))
    assert all(0.01 < entry["error_mm"] < 3 and entry["markers"] > 10 for entry in errors.values())


def test_each_instance_has_its_error_bar_in_the_order_of_the_ground_truth(copy, cli):
    file = copy / "rec/annotations/annotations.json"
    stored = json.loads(file.read_text())
    first, second, third = stored["instances"]
    first.update(error_mm=0.4, displacements=[{"first": 6, "last": 7}])
    moved = {"first": 7, "last": 7, "T_world_model": third["T_world_model"], "error_mm": 2.0}
    third.update(error_mm=0.8, displacements=[moved])
    second.pop("error_mm", None)
    file.write_text(json.dumps(stored))
    cli("build", copy / "rec", "-o", copy / "set")
    errors = yaml.safe_load((copy / "set/test_kinect/01/pose_errors.yml").read_text())
    for view, bars in ((0, [0.4, None, 0.8]), (6, [None, 0.8]), (7, [None, 2.0])):
        total = [bar and pytest.approx(np.hypot(bar, errors[view]["error_mm"]), abs=1e-3) for bar in bars]
        assert errors[view]["objects_mm"] == total
        assert len(sequence_of(copy, "kinect")[view].instances) == len(bars)


def test_nothing_computed_outlives_an_upgrade(copy, cli, monkeypatch):
    before = contents(copy / "rec/derived")
    monkeypatch.setattr(provenance, "program", lambda: "a later release")
    result = cli("build", copy / "rec", "-o", copy / "set", "--json").json
    assert [sequence["reused"] for sequence in result["sequences"]] == [0, 0, 0]
    assert len(scenes_of(Recording.open(copy / "rec"))[False].mesh.faces)
    assert before and before.items().isdisjoint(contents(copy / "rec/derived").items())


def test_a_second_build_reuses_everything_and_reports_in_one_file(copy, cli):
    before = contents(copy / "set"), contents(copy / "rec")
    result = cli("build", copy / "rec", "-o", copy / "set", "--json").json
    assert [sequence["reused"] for sequence in result["sequences"]] == [8, 8, 8]
    assert (contents(copy / "set"), contents(copy / "rec")) == before
    page = (copy / "set/report.html").read_text()
    assert len(re.findall('src="data:image', page)) == 9
    assert not re.search('(src|href)="(?!data:|#)', page)


def test_a_crop_is_centred_on_the_table_and_keeps_its_own_intrinsics(copy, cli):
    cli("build", copy / "rec", "-o", copy / "set", "--crop", "120x100")
    whole, view = posed_views(Recording.open(copy / "rec"))["kinect"][2], list(sequence_of(copy, "kinect"))[2]
    centre = view.K @ view.T_camera_world[:3, 3]
    assert np.allclose(centre[:2] / centre[2], (60, 50), atol=0.6)
    left, top = np.rint((whole.K - view.K)[:2, 2]).astype(int)
    assert np.array_equal(view.rgb(), whole.rgb()[top : top + 100, left : left + 120])


@pytest.mark.slow
def test_a_blinded_sensor_borrows_its_pose_and_a_corrupt_frame_leaves_a_gap(copy, cli):
    true = list(sequence_of(copy, "kinect"))[3].T_camera_world
    retake(copy, "kinect", 3, read_rgb(frame_file(copy, "kinect", 3)) * 0)
    frame_file(copy, "primesense", 0).write_bytes(frame_file(copy, "primesense", 0).read_bytes()[:3000])
    jpeg = frame_file(copy, "canon", 5).read_bytes()
    frame_file(copy, "canon", 5).write_bytes(jpeg[:-9] + bytes([jpeg[-9] ^ 1]) + jpeg[-8:])
    shutil.rmtree(copy / "rec/derived"), shutil.rmtree(copy / "set")
    notices = cli("build", copy / "rec", "-o", copy / "set").err
    assert re.search("primesense: view 0 is left out: .*0000.png: the image is corrupt", notices)
    assert re.search("canon: view 5 is left out: .*has changed since it was stored", notices)
    assert "primesense: there is no view 0" in notices
    assert [view.number for view in sequence_of(copy, "primesense")] == list(range(1, 8))
    errors = yaml.safe_load((copy / "set/test_kinect/01/pose_errors.yml").read_text())
    assert errors[3]["borrowed_from"] in ("primesense", "canon")
    assert gap(list(sequence_of(copy, "kinect"))[3].T_camera_world, true) < 0.2 < errors[3]["error_mm"]
    assert errors[3]["error_mm"] > errors[2]["error_mm"]


def test_damage_to_depth_is_noticed_even_below_the_crop(copy, cli):
    file = copy / "rec" / Recording.open(copy / "rec").views()[2].frames["kinect"].depth
    data = file.read_bytes()
    file.write_bytes(data[:-30] + bytes([data[-30] ^ 1]) + data[-29:])
    notices = cli("build", copy / "rec", "-o", copy / "new", "--crop", "100x100").err
    assert re.search("kinect: view 2 is left out: .*depth/0002.png: the image is corrupt", notices)


@pytest.mark.slow
def test_a_read_only_recording_gives_the_same_dataset(copy, cli, monkeypatch):
    shutil.rmtree(copy / "rec/derived")
    before, mkdir = contents(copy / "rec"), Path.mkdir

    def refusing(path, *arguments, **options):  # permissions do not bind root
        if path.is_relative_to(copy / "rec"):
            raise OSError(errno.EROFS, "Read-only file system")
        mkdir(path, *arguments, **options)

    monkeypatch.setattr(Path, "mkdir", refusing)
    cli("build", copy / "rec", "-o", copy / "new")
    assert contents(copy / "new") == contents(copy / "set") and contents(copy / "rec") == before


def test_no_marker_in_view_leaves_no_output(tmp_path, made, cli):
    write_image(tmp_path / "in/rgb/0.png", np.zeros((360, 400, 3), np.uint8))
    files = "--camera", made / "lab/camera.yaml", "--field", made / "lab/field.cfg"
    cli("import", tmp_path / "in", *files, "--scene", 1, "-o", tmp_path / "rec")
    assert (
        "no image shows two of the field's markers"
        in cli("build", tmp_path / "rec", "-o", tmp_path / "set", status=1).err
    )
    assert not (tmp_path / "set").exists()


def test_an_object_extends_the_dataset_and_fades_to_black(copy, cli):
    rig, before = labs.small_rig(copy / "lab2", ["primesense"]), contents(copy / "set/test_canon")
    capture(rig, Plan.for_object(2, [50, -50], 120), copy / "object")
    cli(
        "annotate",
        copy / "object",
        "--models",
        rig.folder / "models",
        "--poses",
        rig.folder / "poses/object-2.yml",
    )
    cli("build", copy / "object", "-o", copy / "set")
    assert contents(copy / "set/test_canon") == before
    dataset = open_dataset(copy / "set")
    views = list(next(s for s in dataset.sequences if s.id.split == "train"))
    assert [view.elevation for view in views] == [50] * 3 + [-50] * 3
    for view in views:
        inside = render([(dataset.model(2), view.instances[0].T_camera_model)], view.K, view.size).depth > 0
        lit = view.rgb().any(2)
        assert lit[inside].all()
        assert lit.sum() < 3 * inside.sum()
    assert "for scenes" in cli("build", copy / "object", "-o", copy / "set", "--split", "val", status=1).err
    cli("build", copy / "object", "-o", copy / "set", "--keep-background")
    assert all(view.rgb().any(2).mean() > 0.9 for view in open_dataset(copy / "set").views("train"))


def test_a_sequence_from_other_images_is_replaced_only_when_asked(copy, cli):
    capture(
        labs.small_rig(copy / "lab2", ["kinect"], lab={"seed": 5}),
        Plan.for_scene(1, [50], 180),
        copy / "other",
    )
    before = contents(copy / "set")
    assert "--replace" in cli("build", copy / "other", "-o", copy / "set", status=1).err
    assert contents(copy / "set") == before
    cli("build", copy / "other", "-o", copy / "set", "--replace")
    assert len(list(sequence_of(copy, "kinect"))) == 2


def test_a_full_disk_leaves_the_earlier_dataset_whole(copy, cli, monkeypatch):
    before, calls, encode = contents(copy / "set"), iter(range(5)), writer.encode_png

    def failing(image):
        if next(calls, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        return encode(image)

    monkeypatch.setattr(writer, "encode_png", failing)
    assert (
        "No space left" in cli("build", copy / "rec", "-o", copy / "set", "--crop", "200x200", status=1).err
    )
    assert contents(copy / "set") == before


def test_a_killed_build_leaves_the_earlier_dataset_whole_and_resumes(copy, cli):
    before, arguments = (
        contents(copy / "set"),
        ["build", copy / "rec", "-o", copy / "set", "--crop", "200x200"],
    )
    script = """
import itertools, os
from viewsphere.dataset.writing import writer
from viewsphere.cli.main import main
calls, encode = itertools.count(), writer.encode_png
writer.encode_png = lambda image: encode(image) if next(calls) < 12 else os._exit(9)
main()
"""
    assert subprocess.run([sys.executable, "-c", script, *arguments], check=False).returncode == 9
    assert contents(copy / "set") == before
    assert cli(*arguments, "--json").json["sequences"][0]["reused"] >= 2
    cli("check", copy / "set")


@pytest.mark.slow
def test_calibrate_rig_is_stored_for_later_recordings(copy, cli):
    result = cli(
        "calibrate", "rig", copy / "rec", "-o", copy / "rig.json", "--report", copy / "rig.html", "--json"
    ).json
    assert result["sensors"]["kinect"]["depth"]["correction"]["slope"] == pytest.approx(1.0266, abs=0.002)
    assert result["axis"]["wobble_mm"] < 0.3
    same = capture(labs.small_rig(copy / "lab2", SENSORS[:1]), Plan.for_scene(2, [50], 90), copy / "same")
    cli("calibrate", "rig", same.path, "--use", copy / "rig.json")
    assert (same.path / "prior-calibration.json").read_text() == (copy / "rig.json").read_text()

    reglued = labs.small_rig(copy / "lab3", SENSORS[:1], lab={"field_faults": {"shift_mm": 1}})
    other = capture(reglued, Plan.for_scene(3, [50], 90), copy / "other")
    assert "does not fit" in cli("calibrate", "rig", other.path, "--use", copy / "rig.json", status=1).err
    shutil.copy(copy / "rig.json", other.path / "prior-calibration.json")
    assert "no longer fits" in cli("build", other.path, "-o", copy / "set").err


def test_a_scene_stays_in_its_split_and_never_lies_in_two(copy, cli):
    before = contents(copy / "set")
    assert "two splits" in cli("build", copy / "rec", "-o", copy / "set", "--split", "train", status=1).err
    assert contents(copy / "set") == before
    for sensor in SENSORS:
        (copy / f"set/test_{sensor}").rename(copy / f"set/train_{sensor}")
    cli("build", copy / "rec", "-o", copy / "set")
    assert all(each.id.split == "train" and each.is_scene for each in open_dataset(copy / "set").sequences)
    image = Path("kinect/01/rgb/0003.png")
    assert (copy / f"set/train_{image}").read_bytes() == before[Path(f"test_{image}")]
    assert "| scene 1 (train) | 0 | 3 | none | none | none |" in (copy / "set/dataset_info.md").read_text()
