"""Small features decide a pose, and a model that differs from its part is flagged."""

import re
from functools import cache

import pytest

from tests.viewsphere.annotation.scenes import views_of
from tests.viewsphere.geometry.solids import block, flange, mesh_of, rod
from viewsphere.annotation.instances import find_in_scene, snap_poses
from viewsphere.annotation.scene import Scene
from viewsphere.annotation.verification.shape_check import DIFFERS
from viewsphere.drivers.mock.world import Part
from viewsphere.geometry.transforms import angle_between, rigid, turn
from viewsphere.registration.search.model import Model
from viewsphere.symmetry.detection import Axis, Symmetries

TURNS_FREELY = Symmetries(symmetries_continuous=(Axis(axis=(0, 0, 1)),))


def scene_of(solid, degrees=0):
    mesh = mesh_of(solid)
    T = rigid(None, (0, 0, -mesh.bounds[0, 2])) @ turn((0, 0, 1), degrees)
    return Scene(views_of([Part(1, mesh, T)], step=90, crop=(200, 200))), T


@cache
def flange_scene():
    return scene_of(flange(4), 29)


@pytest.mark.parametrize("stated", [None, TURNS_FREELY], ids=["found", "stated"])
def test_a_flange_is_fitted_with_its_holes_in_place(stated):
    scene, T = flange_scene()
    (found,) = find_in_scene(scene, {1: Model(mesh_of(flange(4)), stated)}, [1])
    assert not found.flags and abs((angle_between(found.fit.T_world_model, T) + 45) % 90 - 45) < 0.5


@pytest.mark.slow
@pytest.mark.parametrize("degrees", [20, 200])
def test_one_small_hole_decides_between_the_turns_of_a_block(degrees):
    solid = block((60, 40, 16)) - rod(2.5, 12, (20, 9, 8))
    scene, T = scene_of(solid, degrees)
    (found,) = find_in_scene(scene, {1: Model(mesh_of(solid))}, [1])
    assert not found.flags and angle_between(found.fit.T_world_model, T) < 0.5
    (given,) = snap_poses(scene, {1: Model(mesh_of(solid))}, [(1, T @ turn((0, 0, 1), 180))])
    assert not given.confirmed and "fit better when it is turned by 180°" in given.flags[0]


def test_a_hole_that_no_view_shows_leaves_the_turn_ambiguous():
    solid = flange() - rod(3, 6, (23, 0, -3.5))
    (found,) = find_in_scene(scene_of(solid)[0], {1: Model(mesh_of(solid))}, [1])
    assert not found.confirmed and "do not show on which side" in found.flags[0]


def housing(length=60, height=22, boss=10):
    body = block((length, 38, height), (0, 0, height / 2)) + block((16, 18, 2 * boss), (-14, -6, height))
    return body + rod(7, 24, (13, 5, height))


@cache
def housing_scene():
    return scene_of(housing(), 30)


@pytest.mark.parametrize(
    ("solid", "words", "mm"),
    [
        (housing(height=26), r"([\d.]+) mm (shorter along the model's z|further towards .z)", 4),
        (housing(height=20), r"([\d.]+) mm (longer along the model's z|further towards .z)", 2),
        (housing(length=62), r"([\d.]+) mm shorter along the model's x", 2),
        (housing(boss=7), r"-x.* side.* ([\d.]+) mm further towards \+z", 3),
        (housing() - block((14, 12, 8), (-16, 12, 22)), r"\+y.* side.* ([\d.]+) mm further towards \+z", 4),
        (housing() + block((12, 10, 8), (20, -12, 22)), r"-y.* side.* ([\d.]+) mm further towards -z", 4),
    ],
    ids=["taller", "shorter", "longer", "lower boss", "with a pocket", "with a pad"],
)
def test_a_model_that_differs_is_flagged_with_where_and_by_how_much(solid, words, mm):
    scene, T = housing_scene()
    (found,) = snap_poses(scene, {1: Model(mesh_of(solid))}, [(1, T)])
    assert not found.confirmed and found.flags[-1].startswith(DIFFERS)
    assert float(re.search(words, found.flags[-1])[1]) == pytest.approx(mm, abs=0.7)


@pytest.mark.slow
@pytest.mark.parametrize(("height", "confirmed"), [(22, True), (22.5, True), (26, False)])
def test_the_search_confirms_only_a_model_of_the_right_height(height, confirmed):
    (found,) = find_in_scene(housing_scene()[0], {1: Model(mesh_of(housing(height=height)))}, [1])
    assert found.confirmed == confirmed and any(DIFFERS in flag for flag in found.flags) != confirmed
