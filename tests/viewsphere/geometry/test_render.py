import numpy as np
import trimesh
from hypothesis import given
from hypothesis import strategies as st

from viewsphere.geometry.camera import windowed
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.render import NEAR_MM, render
from viewsphere.geometry.transforms import apply, from_vector, invert, rigid

K, SIZE = np.array([[60, 0, 31.3], [0, 62, 23.6], [0, 0, 1]]), (64, 48)
RAYS = np.dstack([*np.meshgrid(range(64), range(48)), np.ones((48, 64))]) @ np.linalg.inv(K).T
generators = st.integers(0, 2**32 - 1).map(np.random.default_rng)


def cast(triangles):
    """The nearest hit of every pixel's ray, by solving for its barycentric coordinates."""
    weights = np.einsum("tij,vuj->tvui", np.linalg.inv(triangles.swapaxes(1, 2)), RAYS)
    depths = 1 / weights.sum(-1)
    depths[(weights < 0).any(-1) | (depths < NEAR_MM)] = np.inf
    hit = np.isfinite(depths.min(0))
    return np.where(hit, depths.min(0), 0), np.where(hit, depths.argmin(0), -1)


@given(generators)
def test_triangles_match_ray_casting_even_where_they_pass_behind_the_camera(random):
    corners = random.normal((0, 0, 150), 150, (2, 12, 3))
    poses = from_vector(random.normal(0, 0.3, (2, 6)))
    drawn = render([(Mesh(c, np.arange(12)), T) for c, T in zip(corners, poses, strict=True)], K, SIZE)
    depth, triangle = cast(apply(poses, corners).reshape(-1, 3, 3))
    assert np.allclose(drawn.depth, depth, rtol=1e-5)
    assert np.array_equal(np.where(drawn.face < 0, -1, 4 * drawn.instance + drawn.face), triangle)


@given(generators)
def test_a_box_has_no_cracks_and_a_window_is_a_crop(random):
    box, half = trimesh.creation.box((60, 40, 80)).subdivide().subdivide(), np.array([30, 20, 40])
    T = rigid(translation=(0, 0, 150)) @ from_vector(random.normal(size=6))
    origin, directions = invert(T)[:3, 3], RAYS @ T[:3, :3]
    crossings = np.array([(side * half - origin) / directions for side in (-1, 1)])
    enters, leaves = crossings.min(0).max(-1), crossings.max(0).min(-1)
    placed = [(Mesh(box.vertices, box.faces), T)]
    depth = render(placed, K, SIZE).depth
    assert np.allclose(depth, np.where(enters < leaves, enters, 0), rtol=1e-5)
    assert np.allclose(render(placed, windowed(K, 20, 10), (30, 25)).depth, depth[10:35, 20:50])


def test_edges_through_pixel_centres_leave_no_gap():
    square = Mesh([[2, 2, 1], [9, 2, 1], [9, 9, 1], [2, 9, 1]], [[0, 1, 2], [0, 2, 3]])
    depth = render([(Mesh(square.vertices * 100, square.faces), np.eye(4))], np.eye(3), (12, 12)).depth
    assert (depth[2:10, 2:10] == 100).all() and np.count_nonzero(depth) == 64
