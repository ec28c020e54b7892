"""`import`, `build` and `check` on independently rendered and on real images."""

import json
import runpy

import pytest

from tests.support.handheld import median_gap
from viewsphere.acquisition import Recording, posed_views


@pytest.mark.parametrize(
    ("name", "options", "limits"),
    [
        ("rendered/exact", [], {"pose_mm": 0.015, "depth_bias_mm": 0.08}),
        ("rendered/glued", [], {"aligned_mm": 0.015, "depth_bias_mm": 0.08}),
        ("rendered/kinect", [], {"pose_mm": 0.015, "depth_bias_mm": 0.1}),
        ("rendered/canon", [], {"pose_mm": 0.01}),
        ("tless/frame", ["--depth-scale", 0.1], {"pose_mm": 0.6}),
    ],
)
def test_poses_and_depth_meet_the_truth(shared, cli, tmp_path, name, options, limits):
    folder, recording, dataset = shared / "data" / name / "recording", tmp_path / "rec", tmp_path / "set"
    files = "--camera", folder / "camera.yml", "--field", folder / "field.cfg"
    cli("import", folder, *files, *options, "--scene", 1, "-o", recording)
    cli("build", recording, "-o", dataset)
    cli("check", dataset)
    score = runpy.run_path(shared / "score.py")["score"]
    figures = score(dataset / "test_camera" / "01", json.loads((folder.parent / "truth.json").read_text()))
    assert figures["posed"] == figures["views"]
    assert figures.get("colour_agrees", 1) > 0.98
    assert all(figures[key] <= limit for key, limit in limits.items()), figures


def test_a_real_hand_held_sequence_needs_no_field_and_no_marker_size(shared, cli, tmp_path):
    folder = shared / "data" / "aruco_rgbd"
    cli(
        "import",
        folder,
        "--camera",
        folder / "intrinsics.json",
        "--family",
        "DICT_6X6_250",
        "--scene",
        1,
        "-o",
        tmp_path / "rec",
    )
    views = posed_views(Recording.open(tmp_path / "rec"))["camera"]
    assert len(views) == 39
    assert median_gap([(view.K, view.T_camera_world, view.depth()) for view in views[::2]]) < 2.9
