from dataclasses import replace

import numpy as np
import pytest
from manifold3d import Manifold

from tests.viewsphere.reconstruction.solids import mesh_of, ring_views
from viewsphere.errors import FitError, InputError
from viewsphere.geometry.camera import project_pinhole
from viewsphere.geometry.surface import OrientedPoints
from viewsphere.geometry.transforms import apply, rigid
from viewsphere.reconstruction.halves import halves_of
from viewsphere.reconstruction.selection import Click, checked_box, select
from viewsphere.reconstruction.support import find_support

LEFT, RIGHT = (Manifold.cube((20, 20, 20)).translate((-10, y - 10, 0)) for y in (-22, 22))


@pytest.fixture(scope="module")
def twins():
    return ring_views(LEFT, RIGHT, elevations=(50,), crop=(180, 150))


def is_round(selection, manifold):
    return np.allclose(selection.mesh.bounds, mesh_of(manifold).bounds, atol=3)


def test_the_thing_that_the_views_circle_is_chosen_over_a_larger_one_beside_it():
    small, large = Manifold.cylinder(30, 12), Manifold.cube((30, 40, 30)).translate((150, -20, 0))
    assert is_round(select(ring_views(small, large, elevations=(50,), crop=(640, 480))), small)


def test_two_things_that_are_looked_at_equally_need_a_click_or_a_box(twins):
    with pytest.raises(FitError, match=r"2 things about equally.*--click"):
        select(twins)
    view = twins[1]
    x, y = project_pinhole(view.K, apply(view.T_camera_world, (0, -22, 20)))
    assert is_round(select(twins, click=Click(view.number, x, y)), LEFT)
    # This box takes in a slice of the other cube as well.
    assert is_round(select(twins, checked_box([20, 40, 30, -20, -15, -5])), RIGHT)


def test_a_box_is_noted_if_it_cuts_the_chosen_thing_but_not_for_a_floor_or_a_loose_neighbour(twins):
    assert select(twins, checked_box([-20, 5, -5, 20, 24, 30])).is_cut
    assert not select(twins, checked_box([-20, -15, 6, 20, 40, 30])).is_cut


def test_a_choice_that_misses_is_refused_with_the_cause(twins):
    with pytest.raises(InputError, match="nothing standing at pixel"):
        select(twins, click=Click(0, 90, 140))
    with pytest.raises(InputError, match="outside the image of 180×150"):
        select(twins, click=Click(0, 200, 10))
    with pytest.raises(InputError, match="no posed view 40"):
        halves_of({False: twins}, clicks=[Click(40, 1, 1)])
    with pytest.raises(InputError, match="one click"):
        halves_of({False: twins}, clicks=[Click(0, 1, 1), Click(1, 1, 1)])
    with pytest.raises(InputError, match="Nothing stands in the box"):
        select(twins, checked_box([20, -5, 0, 30, 5, 30]))
    with pytest.raises(InputError, match="outside what the views show"):
        select(twins, checked_box([900, 0, 0, 950, 50, 50]))
    with pytest.raises(InputError, match="two opposite corners"):
        checked_box([0, 0, 0, 10, 0, 10])


def test_a_fold_in_the_support_is_no_object():
    mound = Manifold.cylinder(11, 24, 0, 64)
    with pytest.raises(FitError, match=r"gentle bump|nothing on the table"):
        select(ring_views(mound, elevations=(50,)))


def test_the_support_follows_a_waving_sheet_and_passes_under_a_box(twins):
    x, y = np.mgrid[-200:200:2.0, -200:200:2.0].reshape(2, -1)
    z, on_box = 7 * np.sin(x / 45) * np.cos(y / 60), (np.abs(x - 30) < 25) & (np.abs(y) < 25)
    slopes = 7 / 45 * np.cos(x / 45) * np.cos(y / 60), -7 / 60 * np.sin(x / 45) * np.sin(y / 60)
    normals = np.column_stack([-slopes[0], -slopes[1], np.ones_like(x)])
    points = np.column_stack([x, y, z + 12 * on_box + np.random.default_rng(0).normal(0, 0.3, len(x))])
    support = find_support(OrientedPoints(points, normals / np.linalg.norm(normals, axis=1)[:, None]), twins)
    levels = support.heights(points)
    assert np.quantile(np.abs(levels[~on_box]), 0.99) < support.clearance < 2
    assert levels[on_box] == pytest.approx(12, abs=2)


def test_a_wall_of_markers_is_not_taken_for_the_table_in_front_of_it(twins):
    a, b = np.mgrid[0:200:2.0, 0:200:2.0].reshape(2, -1)
    wall, table = np.column_stack([a, b, 0 * a]), np.column_stack([a, 0 * a, b])[::2]
    cloud = OrientedPoints(
        np.vstack([wall, table]), np.repeat([[0, 0, 1.0], [0, 1, 0]], [len(wall), len(table)], axis=0)
    )
    facing_the_wall = replace(twins[0], T_camera_world=rigid(np.diag([1, -1, -1]), (0, 0, 600)))
    assert find_support(cloud, [facing_the_wall]).plane == pytest.approx([0, 1, 0, 0], abs=1e-6)
