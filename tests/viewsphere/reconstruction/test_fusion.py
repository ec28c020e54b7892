from dataclasses import replace

import numpy as np
import pytest

from viewsphere.dataset.views import PosedView
from viewsphere.errors import FitError, InputError
from viewsphere.geometry.surface import spread_directions
from viewsphere.geometry.transforms import invert, orbit, rigid
from viewsphere.reconstruction.fused_meshes import smooth_normals
from viewsphere.reconstruction.fusion import fuse

K = np.array([[1000.0, 0, 59.5], [0, 1000, 59.5], [0, 0, 1]])
CENTRE, RADIUS = np.array([3.0, -2.0, 5.0]), 25.0


def ball_view(number, direction, noise=0.0, spikes=0):
    """Depth from the quadratic formula. The ball is red above its centre and blue below."""
    T = orbit(np.degrees(np.arcsin(direction[2])), np.degrees(np.arctan2(direction[1], direction[0])), 700)
    v, u = np.indices((120, 120))
    rays, eye = np.dstack([u, v, np.ones_like(u)]) @ np.linalg.inv(K).T @ T[:3, :3], invert(T)[:3, 3]
    a, b, c = (rays**2).sum(2), rays @ (eye - CENTRE), ((eye - CENTRE) ** 2).sum() - RADIUS**2
    hit = b * b > a * c
    z = np.where(hit, (-b - np.sqrt(np.abs(b * b - a * c))) / a, 0)
    upper = (eye + rays * z[..., None])[..., 2] > CENTRE[2]
    rgb = np.where(upper[..., None], (200, 0, 0), (0, 0, 200)).astype(np.uint8)
    random = np.random.default_rng(number)
    z += hit * random.normal(0, noise, z.shape)
    for row, column in random.integers(30, 86, (spikes, 2)):
        z[row : row + 4, column : column + 4] = z[row, column] - random.uniform(6, 15)
    return PosedView(number, K, (120, 120), rgb.view, z.clip(0).astype(np.float32).view, T)


def ball_views(**faults):
    return [ball_view(n, direction, **faults) for n, direction in enumerate(spread_directions(20))]


def heights(mesh):
    return np.linalg.norm(mesh.vertices - CENTRE, axis=1) - RADIUS


def test_noisy_views_of_a_ball_give_the_ball_facing_outwards_in_its_colours():
    mesh = fuse(ball_views(noise=0.7))
    assert np.abs(heights(mesh)).mean() < 0.2
    assert mesh.face_areas.sum() == pytest.approx(4 * np.pi * RADIUS**2, rel=0.1)
    assert ((mesh.vertices - CENTRE) * smooth_normals(mesh)).sum(1).min() > 0.8 * RADIUS
    above = mesh.vertices[:, 2] - CENTRE[2]
    assert (mesh.colours[above > 3] == (200, 0, 0)).all() and (mesh.colours[above < -3] == (0, 0, 200)).all()


def test_spikes_and_floating_bits_are_left_out():
    assert np.abs(heights(fuse(ball_views(noise=0.3, spikes=6), colours=False))).max() < 1.5


def test_the_order_of_the_views_does_not_matter():
    views, bounds = ball_views(noise=0.7), CENTRE + np.array([[-32], [32]])
    first, second = (fuse(order, bounds, colours=False) for order in (views, views[::-1]))
    assert np.array_equal(first.vertices, second.vertices)


def test_views_say_nothing_below_their_floor():
    views = ball_views()
    mesh = fuse(views, colours=False, floors=[np.array([0, 0, 1.0, -10])] * len(views))
    assert 10 <= mesh.vertices[:, 2].min() < 12


def test_views_that_cannot_be_fused_are_refused_with_the_cause():
    views = ball_views()[:4]
    with pytest.raises(FitError, match="both depth and a camera pose"):
        fuse([replace(views[0], depth=None), replace(views[1], T_camera_world=None)])
    with pytest.raises(FitError, match="depth scale"):
        fuse([replace(view, depth=np.zeros((120, 120), np.float32).view) for view in views])
    with pytest.raises(InputError, match="too small for this region"):
        fuse(views, voxel=0.01)


def test_a_thing_well_in_front_of_the_markers_is_fused_and_the_room_behind_them_is_not():
    """The markers are on a board through the origin. A tile stands 600 mm before it, a wall 2 m behind."""
    K_wide, views = np.array([[150.0, 0, 79.5], [0, 150, 59.5], [0, 0, 1]]), []
    v, u = np.indices((120, 160))
    for number, shift in enumerate((-20, 0, 20)):
        depth = np.full(u.shape, 3100, np.float32)
        for z, half_side in ((1100, 400), (500, 45)):
            x, y = (u - 79.5) * z / 150 - shift, (v - 59.5) * z / 150
            depth[np.maximum(np.abs(x), np.abs(y)) < half_side] = z
        T = rigid(None, (shift, 0, 1100))
        views.append(
            PosedView(number, K_wide, (160, 120), np.zeros((120, 160, 3), np.uint8).view, depth.view, T)
        )
    levels = fuse(views, colours=False).vertices[:, 2]
    assert set(np.rint(levels / 100)) == {-6, 0}
