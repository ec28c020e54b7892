import numpy as np
import trimesh
from hypothesis import given
from hypothesis import strategies as st

from tests.support.annotation_scenes import disturbed
from viewsphere.drivers.mock.parts import part_mesh
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.surface import OrientedPoints, distances_to, outer_surface
from viewsphere.geometry.transforms import mean_shift, rigid, turn
from viewsphere.registration.icp import Target, align

SOLID = trimesh.creation.box((20, 30, 40))
BOX = Mesh(SOLID.vertices, SOLID.faces)


def test_poses_some_millimetres_off_all_return():
    cloud, true = outer_surface(part_mesh(2)), rigid(None, (30, -10, 500)) @ turn((1, 1, 0), 70)
    random = np.random.default_rng(0)
    starts = np.array([disturbed(true, random, 4, 8) for _ in range(20)])
    poses = align(cloud[:500], Target(cloud[500:].transformed(true), 1.5), starts, np.geomspace(6, 1, 12))
    assert max(mean_shift(T, true, cloud.points[:50]) for T in poses) < 0.1


@given(st.integers(0, 1 << 30))
def test_the_table_of_nearest_points_is_right_to_within_a_cell(seed):
    random = np.random.default_rng(seed)
    points, queries = random.uniform(-10, 10, (2, 60, 3))
    nearest = Target(OrientedPoints(points, np.ones_like(points)), 1.0).nearest(queries)
    gaps = np.linalg.norm(queries[:, None] - points, axis=2)
    assert (nearest[gaps.min(1) < 3] >= 0).all()
    assert (gaps[np.arange(60), nearest] <= gaps.min(1) + 3**0.5)[nearest >= 0].all()


def test_distances_to_a_box_match_its_formula():
    points = np.random.default_rng(0).uniform(-22, 22, (200, 3))
    beyond = np.abs(points) - [10, 15, 20]
    true = np.linalg.norm(beyond.clip(0), axis=1) - beyond.max(1).clip(None, 0)
    assert np.abs(distances_to(BOX, points) - true).max() < 0.15  # the samples are 0.1 mm apart


def test_the_outer_surface_leaves_out_inner_bodies_and_faces_outwards():
    inside_out = Mesh(
        np.vstack([BOX.vertices, BOX.vertices / 2]), np.vstack([BOX.faces[:, ::-1], BOX.faces + 8])
    )
    cloud = outer_surface(inside_out)
    assert np.allclose((cloud.points / [10, 15, 20] * cloud.normals).sum(1), 1, atol=0.01)
