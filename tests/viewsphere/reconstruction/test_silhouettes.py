"""The steps that need no depth, against shapes known from a formula."""

import numpy as np
import pytest

from tests.support.solids import is_watertight
from viewsphere.geometry.surface import spread_directions
from viewsphere.geometry.transforms import orbit
from viewsphere.reconstruction.grid import Grid, largest_body
from viewsphere.reconstruction.hull import visual_hull
from viewsphere.reconstruction.silhouettes import Silhouette, segment, signed_distance
from viewsphere.reconstruction.total_variation import minimise_total_variation

FROM_CENTRE = np.hypot(*(np.indices((81, 81)) - 40))


@pytest.mark.parametrize(("gain", "kept"), [(0.25, True), (0.15, False)])
def test_a_disc_is_kept_if_its_area_pays_for_its_outline(gain, kept):
    """With a radius of 10, that is so from a gain of 2 / 10."""
    region = minimise_total_variation(np.where(FROM_CENTRE <= 10, gain, -1), 1.0, 600) > 0.5
    assert region.sum() == pytest.approx(kept * np.pi * 100, rel=0.1)


def test_colour_corrects_a_rough_outline_and_leaves_out_a_like_thing_beside_it():
    truth = FROM_CENTRE < 20
    truth[38:42, 55:72] = True
    rgb = np.where(truth[..., None], (60, 90, 170), (150, 140, 110))
    rgb[2:9, 2:9] = (60, 90, 170)
    rgb = (rgb + np.random.default_rng(0).normal(0, 5, rgb.shape)).astype(np.uint8)
    rough = np.roll(FROM_CENTRE < 17, 4, axis=0)
    assert (segment(rgb, np.clip(-0.5 * signed_distance(rough), -2.4, 20)) != truth).sum() < 15


def test_the_hull_of_a_ball_is_the_ball_though_one_silhouette_lacks_half_of_it():
    K, views = np.array([[500.0, 0, 40], [0, 500, 40], [0, 0, 1]]), []
    for x, y, z in spread_directions(30):
        mask = 500 * np.tan(np.arcsin(25 / 500)) > FROM_CENTRE
        mask[:40] &= bool(views)
        P = K @ orbit(np.degrees(np.arcsin(z)), np.degrees(np.arctan2(y, x)), 500)[:3]
        views.append(Silhouette(signed_distance(mask), P, 500, np.full(mask.shape, np.inf, np.float32)))
    grid = Grid.covering(np.array([[-30.0] * 3, [30.0] * 3]), 1.5)
    mesh, share = largest_body(grid.surface(visual_hull(views, grid, 4.0).distance))
    assert is_watertight(mesh) and share == 1
    assert np.linalg.norm(mesh.vertices, axis=1) == pytest.approx(25, abs=1.2)
