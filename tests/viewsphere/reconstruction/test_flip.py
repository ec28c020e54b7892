import numpy as np
import pytest

from tests.viewsphere.annotation.scenes import model, views_of
from viewsphere.drivers.mock.clutter import resting
from viewsphere.drivers.mock.parts import TWO_COLOURED, part_mesh
from viewsphere.drivers.mock.world import Part
from viewsphere.geometry.surface import distances_to
from viewsphere.geometry.transforms import apply, invert, mean_shift, turn
from viewsphere.reconstruction.flip import agree_in_colour, align_halves
from viewsphere.reconstruction.halves import Half, PlacedHalf
from viewsphere.reconstruction.solid import fuse_halves


def halves_of(obj_id):
    mesh = part_mesh(obj_id)
    poses = resting(mesh, 3, -2, 20), resting(mesh, -4, 1, 137, flipped=True)
    return [views_of([Part(obj_id, mesh, T)], (55, 15), 45, crop=(170, 150)) for T in poses], poses


@pytest.fixture(scope="module")
def two_coloured():
    return halves_of(TWO_COLOURED)


def test_halves_without_cad_or_hint_make_one_model_within_a_third_of_a_millimetre():
    views, (T, _) = halves_of(3)
    upright, flipped = map(Half, views)
    flip = align_halves(upright, flipped)
    mesh = fuse_halves(
        [PlacedHalf(upright, np.eye(4)), PlacedHalf(flipped, invert(flip.T_upright_flipped))]
    ).mesh
    assert not flip.flags and distances_to(part_mesh(3), apply(invert(T), mesh.vertices)).mean() < 0.3
    assert mesh.face_areas.sum() > 0.85 * part_mesh(3).face_areas.sum()


def test_colour_decides_between_the_two_ways_that_shape_allows(two_coloured):
    halves, (upright, flipped) = two_coloured
    found = align_halves(*map(Half, halves)).T_upright_flipped
    assert mean_shift(found @ flipped, upright, part_mesh(TWO_COLOURED).vertices) < 0.5


@pytest.mark.parametrize("degrees", [0, 180])
def test_with_cad_the_red_end_is_the_same_end_in_both_halves(two_coloured, degrees):
    halves, (upright, flipped) = two_coloured
    a, b = agree_in_colour(*halves, model(TWO_COLOURED), (upright, flipped @ turn((0, 0, 1), degrees)))
    assert mean_shift(a @ invert(b) @ flipped, upright, part_mesh(TWO_COLOURED).vertices) < 0.5
