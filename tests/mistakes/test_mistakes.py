"""Under default settings, a lab's mistake gives right poses, fewer poses or a refusal, and never wrong
ones."""

import json
import shutil

import cv2
import numpy as np
import pytest
import yaml

from tests.mistakes.lab import Mistakes
from tests.mistakes.trials import random_mistakes, trial
from viewsphere.acquisition import Recording
from viewsphere.acquisition.recording.rig_calibration import calibration_of
from viewsphere.calibration import read_camera_file, read_field
from viewsphere.calibration.markers.field import encode_field, scaled
from viewsphere.calibration.pose.uncertainty import REFERENCE_POINTS
from viewsphere.geometry.transforms import mean_shift, rigid

LARGEST_ERROR_MM = 1.5


def table(path):
    return yaml.safe_load(path.read_text())


def camera_errors_and_bars(sequence, exact):
    truth, bars = json.loads((exact / "truth.json").read_text())["views"], table(sequence / "pose_errors.yml")
    rows = []
    for view, entry in table(sequence / "info.yml").items():
        T = rigid(np.reshape(entry["cam_R_w2c"], (3, 3)), entry["cam_t_w2c"])
        error = mean_shift(T, np.array(truth[view]["world_to_camera"]), REFERENCE_POINTS)
        rows.append((error, bars[view]["error_mm"]))
    assert len(rows) == len(truth)
    return np.transpose(rows)


@pytest.fixture
def exact(shared):
    return shared / "data/rendered/exact"


@pytest.mark.slow
def test_a_misprint_lies_inside_the_bars_until_the_models_mend_it(cli, exact, tmp_path):
    source, recording, dataset = exact / "recording", tmp_path / "rec", tmp_path / "set"
    (tmp_path / "field.cfg").write_text(encode_field(scaled(read_field(source / "field.cfg"), 1 / 0.98)))
    files = "--camera", source / "camera.yml", "--field", tmp_path / "field.cfg"
    cli("import", source, *files, "--scene", 1, "-o", recording)
    assert "Measure between two markers" in cli("build", recording, "-o", dataset).err
    errors, bars = camera_errors_and_bars(dataset / "test_camera/01", exact)
    assert (errors < bars).all()

    annotated = cli("annotate", recording, "--models", source / "models", "--objects", "1,2,3").out
    built = cli("build", recording, "-o", dataset).out
    assert "going by the CAD models" in built
    assert all("Symmetries of object 3: no symmetry (found)." in told for told in (annotated, built))
    errors, bars = camera_errors_and_bars(dataset / "test_camera/01", exact)
    assert errors.max() < 0.5 < bars.min() and bars.max() < 2
    assert {len(poses) for poses in table(dataset / "test_camera/01/gt.yml").values()} == {3}
    assert "CAD model(s)" in (dataset / "report.html").read_text()


@pytest.mark.parametrize(
    ("zoom", "views", "kinds"),
    [(0.01, range(8, 16), ["rgb", "depth"]), (0.004, range(8), ["rgb"]), (0.005, range(19, 21), ["rgb"])],
)
@pytest.mark.slow
def test_views_with_another_focal_length_get_their_own_lens(cli, exact, tmp_path, zoom, views, kinds):
    source = shutil.copytree(exact / "recording", tmp_path / "pictures", copy_function=shutil.copyfile)
    camera = read_camera_file(source / "camera.yml").camera
    about_the_centre = (camera.zoomed(zoom).K @ np.linalg.inv(camera.K))[:2]
    for kind in kinds:
        for file in sorted((source / kind).iterdir())[views.start : views.stop]:
            image = cv2.imread(file, cv2.IMREAD_UNCHANGED)
            how = cv2.INTER_LANCZOS4 if kind == "rgb" else cv2.INTER_NEAREST
            cv2.imwrite(file, cv2.warpAffine(image, about_the_centre, camera.size, flags=how))
    files = "--camera", source / "camera.yml", "--field", source / "field.cfg"
    cli("import", source, *files, "--scene", 1, "-o", tmp_path / "rec")
    told = cli("build", tmp_path / "rec", "-o", tmp_path / "set").err
    assert f"in views {views.start}-{views.stop - 1}, so these have a lens of their own" in told
    sequence = tmp_path / "set/test_camera/01"
    assert camera_errors_and_bars(sequence, exact)[0].max() < 0.5
    for view, entry in table(sequence / "info.yml").items():
        assert entry["cam_K"][0] / camera.fx - 1 == pytest.approx(zoom * (view in views), abs=7e-4)
    cli("check", tmp_path / "set")
    again = cli("build", tmp_path / "rec", "-o", tmp_path / "set", "--json").json
    assert again["sequences"][0]["reused"] == 24


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "mistakes"),
    [
        (1, Mistakes(print_scale=1.005, surplus_object=True)),
        (1, Mistakes(print_scale=0.96, bump_mm=10, bumped_from=9)),
        (1, Mistakes(zoom=0.002, zoomed_views=range(6), part_without_depth=True)),
        (8, Mistakes(zoom=0.01, zoomed_views=range(2, 18))),
        (1189, Mistakes(bump_mm=8.6, bumped_from=17)),
    ],
    ids=[
        "print and surplus",
        "print and bump",
        "zoom and no depth",
        "zoom in most views",
        "a bump costs no neighbour",
    ],
)
def test_no_written_pose_is_wrong_and_two_thirds_are_kept(tmp_path, seed, mistakes):
    outcome = trial(tmp_path, seed, mistakes)
    assert outcome.kept >= 2 / 3
    assert outcome.errors.max() < LARGEST_ERROR_MM


@pytest.mark.parametrize("seed", [3, 1151])
@pytest.mark.slow
def test_poses_in_metres_are_left_out_even_where_they_lie_on_other_parts(tmp_path, seed):
    outcome = trial(tmp_path, seed, Mistakes(poses_unit_mm=1000))
    assert outcome.refusal is None and outcome.kept == 0
    assert calibration_of(Recording.open(tmp_path / "recording")).scale_from == "markers"


@pytest.mark.slow
def test_error_bars_hold_and_are_not_too_wide(tmp_path):
    """A small run of benchmarks/bench_mistakes.py."""
    outcomes = [trial(tmp_path / str(seed), seed, random_mistakes(seed)[1]) for seed in range(6)]
    errors, bars = (np.concatenate([getattr(each, name) for each in outcomes]) for name in ("errors", "bars"))
    assert len(errors) > sum(each.true_poses for each in outcomes) / 2
    assert np.mean(errors <= bars) >= 0.95
    assert (errors <= 3 * bars).all()
    assert np.median(bars) < LARGEST_ERROR_MM and bars.max() < 3 * LARGEST_ERROR_MM
