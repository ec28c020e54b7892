"""Depth that is out of step with colour, or not registered to it, is mended or refused."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.calibration.scenes import CAMERA, SENSOR, drawing, rings
from viewsphere import FitError
from viewsphere.acquisition import Recording, import_folder
from viewsphere.acquisition.recording import depth_pairing
from viewsphere.acquisition.recording.depth_check import check_depth
from viewsphere.acquisition.recording.depth_stream import streams_of
from viewsphere.acquisition.recording.loaded_frame import LoadedFrame
from viewsphere.acquisition.sources.image_folders import paired_files
from viewsphere.calibration.depth.lag import likeliest_lags
from viewsphere.calibration.markers.field import encode_field
from viewsphere.drivers.mock.sensors import observe, observe_depth
from viewsphere.drivers.mock.setups import scene_parts
from viewsphere.drivers.mock.world import turntable_world
from viewsphere.geometry.transforms import rigid
from viewsphere.io.files import write_file
from viewsphere.io.images import read_values, write_image

POSES = rings(step=60)
CAMERA_FILES = {"aruco_rgbd": "intrinsics.json", "desk": "camera.json"}


def save_depth(path, depth):
    write_image(path, np.rint(depth).astype(np.uint16))


@pytest.fixture(scope="module")
def world():
    return turntable_world(scene_parts((1, 4, 6), 11, 105.0), field=drawing())


@pytest.fixture(scope="module")
def simulated(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulated")
    for number, T in enumerate(POSES):
        rgb, depth = observe(world, SENSOR, T, number)
        write_image(folder / f"rgb/{number}.jpg", rgb)
        save_depth(folder / f"depth/{number}.png", depth)
    write_file(folder / "camera.yml", CAMERA.model_dump_json())
    write_file(folder / "field.cfg", encode_field(drawing()))
    return folder


def imported(source, out, depths=None, part=None, **options):
    """A recording of the folder, with other depth files or only some of its views if given."""
    pairs = paired_files(source)[0]
    for number, (colour, depth) in enumerate([pairs[n] for n in part] if part else pairs):
        for kind, file in (("rgb", colour), ("depth", depths[number] if depths else depth)):
            (out / kind).mkdir(exist_ok=True)
            (out / kind / f"{number}{file.suffix}").symlink_to(file)
    camera = source / CAMERA_FILES.get(source.name, "camera.yml")
    return import_folder(out, out / "rec", camera=camera, kind="scene", number=1, **options).recording


def lagging(source, lag, start):
    own = [depth for _, depth in paired_files(source)[0]]
    return own, [own[n if n < start else np.clip(n - lag, 0, len(own) - 1)] for n in range(len(own))]


def assert_each_view_has_its_own_depth(recording, own, most_lost):
    views = recording.views()
    for number, view in views.items():
        assert (
            LoadedFrame(recording, "camera", view.frames["camera"]).files()[1].data
            == own[number].read_bytes()
        )
    assert len(views) >= len(own) - most_lost
    assert {gap.number for gap in recording.skipped()} == set(range(len(own))) - set(views)


@pytest.mark.parametrize("lag, start", [(1, 0), (-1, 0), (2, 4), (-2, 7), (1, 11), (-1, 9)])
def test_a_lag_on_a_turntable_is_mended(simulated, tmp_path, lag, start):
    own, stored = lagging(simulated, lag, start)
    recording = imported(simulated, tmp_path, stored)
    assert len(check_depth(recording)) == 1
    assert_each_view_has_its_own_depth(recording, own, 2 * abs(lag) + 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, lag, start", [("rendered/exact/recording", 1, 0), ("aruco_rgbd", -1, 20), ("desk", 2, 0)]
)
def test_a_lag_in_reference_data_is_mended(shared, tmp_path, name, lag, start):
    own, stored = lagging(shared / "data" / name, lag, start)
    recording = imported(shared / "data" / name, tmp_path, stored)
    assert ("late" if lag > 0 else "early") in check_depth(recording)[0]
    assert_each_view_has_its_own_depth(recording, own, len(own) // 3)


@pytest.mark.parametrize(
    "name",
    ["rendered/glued/recording", "traced/mixed/recording", "tless/frame/recording", "aruco_rgbd", "desk"],
)
def test_sound_depth_is_left_alone(shared, tmp_path, name):
    recording = imported(shared / "data" / name, tmp_path, depth_scale=0.1 if "tless" in name else None)
    journal = (recording.path / "journal.jsonl").read_bytes()
    assert check_depth(recording) == []
    assert (recording.path / "journal.jsonl").read_bytes() == journal


@pytest.mark.slow
def test_build_uses_the_mended_pairs_and_keeps_the_frames(cli, simulated, tmp_path):
    own, stored = lagging(simulated, 1, 0)
    recording = imported(simulated, tmp_path, stored, field=simulated / "field.cfg")
    frames = {file: file.read_bytes() for file in recording.path.glob("frames/*/*/*")}
    built = cli("build", recording.path, "-o", tmp_path / "set", "--json").json
    assert any("1 view late" in notice for notice in built["notices"])
    assert "out of step" in built["sequences"][0]["gaps"]["11"]
    assert_each_view_has_its_own_depth(Recording.open(recording.path), own, 2)
    assert {file: file.read_bytes() for file in recording.path.glob("frames/*/*/*")} == frames


def test_a_lag_beyond_reach_is_refused(shared, tmp_path):
    source = shared / "data/rendered/exact/recording"
    recording = imported(source, tmp_path, lagging(source, 6, 0)[1])
    with pytest.raises(FitError, match="out of step"):
        check_depth(recording)
    assert not recording.repairs()


@pytest.mark.parametrize(
    "wrong",
    [{9: 10}, {8: 9, 9: 10}, {8: 10, 9: 11}, {8: 6, 9: 7}, {2: 1}, {2: 3}, {2: 0, 3: 1}, {2: 3, 3: 4}],
    ids=str,
)
def test_views_at_either_end_with_another_moments_depth_are_left_out(simulated, tmp_path, wrong):
    """Views 2 to 9 are imported, so that some of the wrong depth images belong to no view."""
    depths, part = lagging(simulated, 0, 0)[0], range(2, 10)
    recording = imported(simulated, tmp_path, [depths[wrong.get(n, n)] for n in part], part)
    assert len(check_depth(recording)) == 1
    assert_each_view_has_its_own_depth(recording, depths[2:10], 4)


@pytest.mark.parametrize("lag, start", [(5, 0), (-6, 0), (8, 0), (6, 6)])
def test_a_long_lag_in_a_short_recording_is_refused(simulated, tmp_path, lag, start):
    with pytest.raises(FitError, match="out of step"):
        check_depth(imported(simulated, tmp_path, lagging(simulated, lag, start)[1]))


@pytest.mark.slow
def test_a_short_baseline_on_real_depth_is_registered(shared, tmp_path):
    source, real = tmp_path / "source", shared / "data/linemod/test/000003"
    K = np.reshape(json.loads((real / "scene_camera.json").read_text())["0"]["cam_K"], (3, 3))
    write_file(source / "camera.yml", json.dumps({"cam_K": K.ravel().tolist()}))
    (source / "rgb").symlink_to(real / "rgb")
    for file in (real / "depth").iterdir():
        depth = read_values(file)
        rows, columns = np.nonzero(depth)
        z, beside = depth[rows, columns], np.full(depth.shape, 65535, np.uint16)
        u = np.rint(0.98 * (columns - K[0, 2] - K[0, 0] * 10 / z) + K[0, 2]).astype(int)
        v = np.rint(0.98 * (rows - K[1, 2]) + K[1, 2]).astype(int)
        np.minimum.at(beside, (v, u.clip(0)), z)
        save_depth(source / "depth" / file.name, np.where(beside == 65535, 0, beside))
    recording = imported(source, tmp_path)
    assert "was registered" in check_depth(recording)[0]
    found = recording.views()[0].frames["camera"].registration
    assert 1 / found.zoom == pytest.approx(0.98, abs=0.005)
    assert found.baseline[0] + 1000 * found.shift[0] == pytest.approx(10, abs=2.5)  # at a metre


def seen_from_beside(world, folder, focal, baselines):
    """Depth files of a camera of its own, rendered anew."""
    camera = CAMERA.model_copy(update={"fx": CAMERA.fx * focal, "fy": CAMERA.fy * focal, "cx": CAMERA.cx + 4})
    files = [Path(folder, f"beside/{number}.png") for number in range(len(POSES))]
    for number, (T, baseline) in enumerate(zip(POSES, baselines, strict=True)):
        T_depth_world = rigid(np.eye(3), [-baseline, 0, 0]) @ T
        save_depth(files[number], observe_depth(world, SENSOR.changed(camera=camera), T_depth_world, number))
    return files


@pytest.mark.parametrize("focal, baseline", [(0.92, 15), (1.12, -45)])
@pytest.mark.slow
def test_unregistered_depth_is_registered(world, simulated, tmp_path, focal, baseline):
    recording = imported(
        simulated, tmp_path, seen_from_beside(world, tmp_path, focal, [baseline] * len(POSES))
    )
    assert "was registered" in check_depth(recording)[0]
    frame = recording.views()[8].frames["camera"]
    assert 1 / frame.registration.zoom == pytest.approx(focal, abs=0.005)
    mended, truth = LoadedFrame(recording, "camera", frame).depth(), observe_depth(world, SENSOR, POSES[8], 8)
    both = (mended > 0) & (truth > 0) & (truth < 800)
    errors = np.abs(mended - truth)[both]
    in_view = min(focal**-2, 1)  # a longer lens sees less
    assert both.sum() > 0.85 * in_view * ((truth > 0) & (truth < 800)).sum()
    assert np.median(errors) < 1.5 and (errors > 5).mean() < 0.03


@pytest.mark.slow
def test_depth_that_no_one_registration_mends_is_refused(world, simulated, tmp_path):
    baselines = 20 + 8 * np.random.default_rng(0).normal(size=len(POSES))
    recording = imported(simulated, tmp_path, seen_from_beside(world, tmp_path, 0.9, baselines))
    with pytest.raises(FitError, match="px off colour"):
        check_depth(recording)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wrong", "left_out"),
    [({}, []), ({21: 22}, [21]), ({22: 21, 23: 22}, [22, 23]), ({22: 2, 23: 3}, [22, 23])],
    ids=str,
)
def test_other_views_tell_which_ragged_depth_images_are_wrong(shared, tmp_path, monkeypatch, wrong, left_out):
    """On some such scenes, the edges put the whole of the lowest ring in doubt."""
    source = shared / "data/traced/mixed/recording"
    own = lagging(source, 0, 0)[0]
    recording = imported(
        source, tmp_path, [own[wrong.get(n, n)] for n in range(24)], field=source / "field.cfg"
    )
    monkeypatch.setattr(
        depth_pairing, "_wrong_at_end", lambda _, inwards, __: inwards[:8] * (inwards[0] == 23)
    )
    monkeypatch.setattr(depth_pairing, "_far_lag", lambda *_: 0)
    (stream,) = streams_of(recording)
    repairs = depth_pairing.pairing_repairs(stream, likeliest_lags(np.array([[0, 9, 0]])))
    assert [number for repair in repairs for number in repair.changes] == left_out


@pytest.mark.slow
@pytest.mark.parametrize("wrong", [{23: 22}, {23: 16}, {0: 1, 1: 2}], ids=str)
def test_other_views_find_a_wrong_depth_image_that_the_edges_miss(shared, tmp_path, monkeypatch, wrong):
    source = shared / "data/traced/mixed/recording"
    own = lagging(source, 0, 0)[0]
    depths = [own[wrong.get(n, n)] for n in range(24)]
    (stream,) = streams_of(imported(source, tmp_path, depths, field=source / "field.cfg"))
    monkeypatch.setattr(depth_pairing, "_wrong_at_end", lambda *_: [])
    repairs = depth_pairing.pairing_repairs(stream, likeliest_lags(np.array([[0, 9, 0]])))
    assert [number for repair in repairs for number in repair.changes] == list(wrong)


@pytest.mark.slow
def test_ragged_depth_images_from_far_away_are_left_out(shared, tmp_path):
    source = shared / "data/traced/mixed/recording"
    own = lagging(source, 0, 0)[0]
    recording = imported(source, tmp_path, [*own[:22], own[2], own[3]], field=source / "field.cfg")
    assert len(check_depth(recording)) == 1
    assert_each_view_has_its_own_depth(recording, own, 5)
