import cv2
import numpy as np
import pytest
import trimesh

from tests.manual import commands
from tests.support.solids import is_watertight, linemod_objects, sides_of
from viewsphere.acquisition.recording.store import Recording
from viewsphere.acquisition.recording.undistortion import posed_views
from viewsphere.dataset.reader import open_dataset
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.render import render
from viewsphere.geometry.surface import distances_to
from viewsphere.io.mesh_files import read_mesh

pytestmark = pytest.mark.slow
ERASER_MM = (75, 32, 13)


def test_an_eraser_on_a_bed_sheet_becomes_a_watertight_model_with_its_masks(cli, shared, tmp_path):
    source, recording = shared / "data/aruco_rgbd", tmp_path / "recording"
    options = ("--camera", source / "intrinsics.json", "--family", "DICT_6X6_250", "--object", 1)
    cli("import", source, *options, "-o", recording)
    assert cli("reconstruct", recording, "-o", tmp_path / "eraser.ply", "--json").json["flags"] == []
    cli("build", recording, "-o", tmp_path / "dataset", "--format", "bop")
    dataset = open_dataset(tmp_path / "dataset")
    mesh, (sequence,) = dataset.model(1), dataset.sequences
    assert is_watertight(mesh) and sides_of(mesh) == pytest.approx(ERASER_MM, abs=4)
    assert sorted(np.ptp(mesh.bounds, axis=0)) == pytest.approx(sorted(ERASER_MM), abs=4)

    to_box, sides = trimesh.bounds.oriented_bounds(mesh.hull_vertices)
    box = trimesh.creation.box(np.sort(ERASER_MM)[np.argsort(np.argsort(sides))], np.linalg.inv(to_box))
    originals = {view.number: view for view in posed_views(Recording.open(recording))["camera"]}
    assert len(sequence) == 39
    for view in sequence:
        mask = cv2.imread(str(sequence.folder / f"mask/{view.number:06d}_000000.png"), 0) > 0
        placed = [(Mesh(box.vertices, box.faces), view.instances[0].T_camera_model)]
        nominal = render(placed, view.K, view.size).depth > 0
        assert (mask & nominal).sum() > 0.75 * (mask | nominal).sum()
        if view.number < 4:
            # These views face the blue sleeve, with no marker near it.
            whole = originals[view.number]
            left, top = np.rint(whole.K - view.K)[:2, 2].astype(int)
            rgb = whole.rgb()[top : top + view.size[1], left : left + view.size[0]]
            red, _, blue = np.moveaxis(rgb.astype(int), 2, 0)
            sleeve = (blue > red + 25) & (cv2.dilate(np.uint8(mask), np.ones((21, 21))) > 0)
            assert sleeve.sum() > 500 and mask[sleeve].mean() > 0.9


def test_a_click_or_a_box_picks_the_duck_out_of_a_cluttered_scene(cli, shared, tmp_path):
    scan, click = linemod_objects(3)[1][9]
    corners = ",".join(map(str, (scan.bounds + np.array([[-10], [10]])).ravel()))
    for choice in (f"--click={click.view},{click.x},{click.y}", f"--box={corners}"):
        outcome = cli("reconstruct", shared / "data/linemod/test/000003", choice, "-o", tmp_path / "duck.ply")
        mesh = read_mesh(tmp_path / "duck.ply")
        assert is_watertight(mesh) and distances_to(scan, mesh.vertices).mean() < 4
        assert "the rest is a guess" in outcome.err


def test_objects_before_a_wall_of_markers_are_fused_under_defaults(cli, shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = shared / "data/desk"
    options = ("--camera", source / "camera.json", "--family", "DICT_APRILTAG_36h11", "--marker-size", 95.5)
    cli("import", source, *options, "--scene", 1, "-o", "desk")
    cli("reconstruct", "desk", "-o", "desk.ply")
    cli(*commands("models.md", "cube.ply")[0])
    first = posed_views(Recording.open(tmp_path / "desk"))["camera"][0]
    scene, cube = (
        render([(read_mesh(name), first.T_camera_world)], first.K, first.size).depth > 0
        for name in ("desk.ply", "cube.ply")
    )
    # The pixels show the cube, the dragon and the bare table, beside the notepad.
    assert [scene[305, 265], scene[340, 510], scene[380, 150]] == [True, True, False]
    assert [cube[305, 265], cube[340, 510], cube[380, 150]] == [True, False, False]
    assert not cube[430, 320]  # the notepad
