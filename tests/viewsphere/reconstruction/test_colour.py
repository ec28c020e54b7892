"""Shapes from colour images alone, against the meshes that were drawn and a real box."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from manifold3d import Manifold

from tests.acquisition.ground_truth.rig import write_frames
from tests.support.colour_scenes import WEBCAM, colour_views, mean_distances
from tests.support.solids import is_watertight, sides_of
from tests.viewsphere.annotation.scenes import model
from tests.viewsphere.reconstruction.solids import mesh_of, solid_from
from viewsphere.acquisition.ground_truth.reconstruct import reconstruct_recording
from viewsphere.acquisition.ground_truth.store import load_annotations
from viewsphere.acquisition.recording.fused_scenes import views_by_half
from viewsphere.acquisition.recording.store import Recording
from viewsphere.dataset.reader import open_dataset
from viewsphere.drivers.mock.clutter import resting
from viewsphere.drivers.mock.parts import TWO_COLOURED, part_mesh
from viewsphere.drivers.mock.posed import arc_poses, ring_poses
from viewsphere.drivers.mock.world import Part
from viewsphere.errors import FitError
from viewsphere.geometry.mesh import join
from viewsphere.geometry.render import render
from viewsphere.geometry.surface import distances_to
from viewsphere.geometry.transforms import invert, mean_shift, turn
from viewsphere.io.mesh_files import read_mesh
from viewsphere.reconstruction.colour.shape import shape_from_colour
from viewsphere.reconstruction.flip import agree_in_colour
from viewsphere.reconstruction.scenes import reconstruct_scene

SMALL = {"sensor": WEBCAM.scaled(0.6), "crop": (280, 220), "poses": ring_poses((65, 42, 20), 45, 520)}


def standing(obj_id, *place):
    return part_mesh(obj_id).transformed(resting(part_mesh(obj_id), *place))


@pytest.mark.slow
def test_a_plain_part_on_a_printed_mat_is_within_a_millimetre_hollow_and_all():
    box = standing(6, 3, -2, 25)
    solid = solid_from(colour_views(box, "print", crop=(400, 320)))
    assert not solid.flags and is_watertight(solid.mesh) and solid.mesh.texture
    assert max(mean_distances(solid.mesh, box)) < 1


@pytest.mark.parametrize(
    ("poses", "message"),
    [(ring_poses((45,), 60), "at least 12 posed views"), (arc_poses(12, 70, distance=600), "go only 9.°")],
)
def test_views_that_leave_the_shape_open_are_refused(poses, message):
    with pytest.raises(FitError, match=message):
        shape_from_colour(colour_views(standing(6), poses=poses, crop=(40, 40)))


def test_views_that_show_no_ground_are_refused():
    grey = np.full((40, 40, 3), 128, np.uint8)
    with pytest.raises(FitError, match="no pattern in the plane"):
        shape_from_colour([replace(view, rgb=grey.view) for view in colour_views(standing(6), crop=(40, 40))])


@pytest.mark.slow
def test_a_bare_table_is_refused():
    speck = mesh_of(Manifold.cube((0.1, 0.1, 0.1)))
    with pytest.raises(FitError, match="nothing that stands out"):
        shape_from_colour(colour_views(speck, **SMALL))


@pytest.mark.slow
def test_a_black_part_on_black_is_flagged():
    solid = solid_from(colour_views(standing(4), colour=(45, 45, 48), **SMALL))
    assert any("of the model's outline" in flag for flag in solid.flags)


@pytest.mark.slow
def test_a_plain_cup_gets_a_lid_and_a_flag_and_a_can_of_its_size_no_flag():
    can = Manifold.cylinder(60, 27, -1, 96)
    cup = can - Manifold.cylinder(60, 24, -1, 96).translate((0, 0, 3))
    with_lid, whole = (solid_from(colour_views(mesh_of(each), "card", **SMALL)) for each in (cup, can))
    assert "lid over a hollow" in with_lid.flags[0]
    assert not whole.flags and max(mean_distances(whole.mesh, mesh_of(can))) < 1


@pytest.mark.slow
def test_a_scene_gives_every_thing_in_the_world_frame():
    parts = standing(5, 0, -32, 10), standing(7, 5, 30, 80)
    mesh = reconstruct_scene(colour_views(join(parts), "card", **SMALL)).mesh
    assert distances_to(join(parts), mesh.vertices[::20]).mean() < 1
    assert all(np.median(distances_to(mesh, part.sample(300)[0])) < 1 for part in parts)


@pytest.mark.slow
def test_with_cad_the_red_end_is_the_same_end_in_both_halves():
    mesh = part_mesh(TWO_COLOURED)
    upright, flipped = resting(mesh, 3, -2, 20), resting(mesh, -4, 1, 137, flipped=True)
    halves = (colour_views(mesh.transformed(T), **SMALL) for T in (upright, flipped))
    a, b = agree_in_colour(*halves, model(TWO_COLOURED), (upright, flipped @ turn((0, 0, 1), 180)))
    assert mean_shift(a @ invert(b) @ flipped, upright, mesh.vertices) < 0.5


@pytest.mark.slow
def test_a_flipped_object_goes_from_pictures_to_a_dataset_with_masks(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mesh, rings = part_mesh(2), ring_poses((70, 45, 20), 45, 600)
    poses = resting(mesh, 3, -2, 20), resting(mesh, -4, 1, 137, flipped=True)
    for half, T, options in zip(("up", "down"), poses, ((), ("--flipped",)), strict=True):
        files = write_frames(tmp_path / half, [Part(2, mesh, T)], depth=False, poses=rings)
        cli(
            "import",
            half,
            "--camera",
            files["camera"],
            "--field",
            files["field"],
            "--object",
            2,
            "-o",
            "rec",
            *options,
        )
    done = cli("reconstruct", "rec", "-o", "model.ply")
    assert "from both halves" in done.out and "unconfirmed" not in done.err
    made = read_mesh("model.ply")
    assert is_watertight(made) and made.texture
    for placement, T in zip(load_annotations(Recording.open("rec")).placements, poses, strict=True):
        assert max(mean_distances(made.transformed(placement.pose), mesh.transformed(T))) < 1
    cli("build", "rec", "-o", "data", "--format", "bop")
    (sequence,) = open_dataset("data").sequences
    masks = sorted((sequence.folder / "mask").glob("*.png"))
    assert len(masks) == 2 * len(rings)
    view, mask = next(iter(sequence)), cv2.imread(str(masks[0]), cv2.IMREAD_GRAYSCALE) > 0
    true = render([(mesh, rings[0] @ poses[0])], view.K, view.size).depth > 0
    assert (mask & true).sum() > 0.93 * (mask | true).sum()


@pytest.mark.slow
def test_a_real_box_from_a_phone_is_one_closed_box_that_covers_its_red_pixels(cli, shared, tmp_path):
    cli("import", shared / "data/phone_box", "--marker-size", 35, "--object", 1, "-o", tmp_path / "rec")
    recording = Recording.open(tmp_path / "rec")
    result = reconstruct_recording(recording)
    assert not result.flags and is_watertight(result.mesh)
    a, b, c = result.mesh.vertices[result.mesh.faces.T]
    assert (a * np.cross(b, c)).sum() / 6 > 0.85 * sides_of(result.mesh).prod()
    (placement,) = load_annotations(recording).placements
    for view in views_by_half(recording)[False][::8]:
        covered = render([(result.mesh, view.T_camera_world @ placement.pose)], view.K, view.size).depth > 0
        redness = cv2.cvtColor(view.rgb(), cv2.COLOR_RGB2Lab)[..., 1]
        outline = cv2.convexHull(cv2.findNonZero(cv2.medianBlur(np.uint8(redness > 148), 3)))
        box = cv2.fillConvexPoly(np.zeros(covered.shape, np.uint8), outline, 1) > 0
        assert (covered & box).sum() > 0.93 * (covered | box).sum()
