from dataclasses import replace

import numpy as np
import pytest
import trimesh
from manifold3d import Manifold

from tests.support.annotation_scenes import in_memory
from tests.support.solids import is_watertight
from tests.viewsphere.reconstruction.solids import RED, mesh_of, ring_views, solid_from
from viewsphere.drivers.mock.posed import arc_poses, posed_scene
from viewsphere.drivers.mock.room import cluttered_room
from viewsphere.drivers.mock.sensors import CARMINE, KINECT_V1
from viewsphere.drivers.mock.world import Part
from viewsphere.errors import InputError
from viewsphere.geometry.surface import distances_to
from viewsphere.reconstruction.halves import Half, PlacedHalf
from viewsphere.reconstruction.solid import fuse_halves

BOWL = Manifold.cylinder(24, 20, 20, 64) - Manifold.cylinder(30, 15, 15, 64).translate((0, 0, 12))
BLOCK = Manifold.cube((30, 24, 16)).translate((-15, -12, 0))


def volume(mesh):
    return trimesh.Trimesh(mesh.vertices, mesh.faces).volume


@pytest.fixture(scope="module")
def bowl_views():
    return ring_views(BOWL)


@pytest.mark.slow
def test_a_bowl_keeps_its_hollow_and_gets_an_underside_in_its_own_colour(bowl_views):
    solid = solid_from(bowl_views)
    assert is_watertight(solid.mesh) and not solid.flags
    assert volume(solid.mesh) == pytest.approx(BOWL.volume(), rel=0.04)
    gaps = distances_to(mesh_of(BOWL), solid.mesh.vertices)
    assert gaps.mean() < 0.2 and gaps.max() < 2
    red, green, _ = solid.mesh.colours[solid.mesh.vertices[:, 2] < 0.5].astype(int).T
    assert (red > 1.5 * green).mean() > 0.9


def test_good_depth_is_not_spoilt_by_colour_that_shows_another_outline(bowl_views):
    misled = [replace(view, rgb=np.roll(view.rgb(), 9, axis=1).view) for view in bowl_views]
    assert distances_to(mesh_of(BOWL), solid_from(misled).mesh.vertices).mean() < 0.25


def test_an_aerial_that_depth_misses_is_restored_from_the_silhouettes():
    radio = BLOCK + Manifold.cylinder(36, 1.5, 1.5, 24).translate((6, 3, 0))
    half = Half(ring_views(radio, sensor=CARMINE.changed(thin_px=8)))
    assert half.mesh.bounds[1, 2] < 20
    mesh = fuse_halves([PlacedHalf(half, np.eye(4))]).mesh
    assert is_watertight(mesh) and mesh.bounds[1, 2] == pytest.approx(36, abs=2)
    assert distances_to(mesh_of(radio), mesh.vertices).max() < 2


def test_a_hand_held_kinect_models_a_thin_slab_on_a_crumpled_cloth_among_clutter():
    slab = Manifold.cube((40, 12, 70)).translate((-20, -6, 0))
    room = cluttered_room([Part(1, mesh_of(slab), np.eye(4), RED)], uneven_mm=4, things=6, seed=2)
    poses = arc_poses(16, 360, elevation=35, distance=600)
    views = in_memory(posed_scene(room, poses, KINECT_V1, crop=(280, 240), pose_error_mm=0.7).views)
    solid = solid_from(views)
    assert is_watertight(solid.mesh) and not solid.flags
    assert np.ptp(solid.mesh.bounds, axis=0) == pytest.approx([40, 12, 70], abs=3)


def test_a_ball_seen_from_above_reaches_down_to_the_table():
    mesh = solid_from(
        ring_views(Manifold.sphere(20, 64).translate((0, 0, 20)), elevations=(45,), step=45)
    ).mesh
    assert mesh.bounds[:, 2] == pytest.approx([0, 40], abs=1)
    assert volume(mesh) == pytest.approx(4 / 3 * np.pi * 20**3, rel=0.05)


def test_a_box_takes_an_object_off_its_pedestal():
    views = ring_views(BLOCK.translate((0, 0, 20)) + Manifold.cylinder(20, 6), height=22)
    solid = solid_from(views, box=np.array([[-40, -40, 20], [40, 40, 90.0]]))
    assert volume(solid.mesh) == pytest.approx(BLOCK.volume(), rel=0.05) and not solid.flags


def test_a_model_seen_from_one_side_is_closed_but_flagged():
    solid = solid_from(ring_views(BLOCK, elevations=(30, 25, 20), step=360))
    assert is_watertight(solid.mesh) and solid.seen_fraction < 0.75
    assert solid.flags[0].startswith("unconfirmed: depth shows only")


def test_voxels_that_would_not_fit_in_memory_are_refused_with_a_size_that_does(bowl_views):
    with pytest.raises(InputError, match=r"Use 0\.2 mm or more"):
        fuse_halves([PlacedHalf(Half(bowl_views), np.eye(4))], 0.05)
