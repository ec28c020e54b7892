"""Parts that are bumped or taken away between views, and poses that a user gives. The views are simulated."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from tests.support.annotation_scenes import cube_error
from tests.viewsphere.annotation.scenes import model, views_of
from viewsphere.annotation.instances import fit_scene
from viewsphere.annotation.scene import Scene
from viewsphere.annotation.verification.given_poses import verify_given_poses
from viewsphere.drivers.mock.clutter import resting
from viewsphere.drivers.mock.parts import part_mesh
from viewsphere.drivers.mock.sensors import CANON
from viewsphere.drivers.mock.world import Part
from viewsphere.geometry.transforms import invert, rigid, turn
from viewsphere.symmetry.detection import Symmetries

PLACES = {
    "start": resting(part_mesh(2), -14, 9, 50),
    "nudged": resting(part_mesh(2), -13, 10.2, 50),
    "bumped": resting(part_mesh(2), -6, 3, 50),
    "pushed": resting(part_mesh(2), 20, -22, 75),
    "gone": None,
}
VIEWS = 12


@cache
def views_at(place):
    parts = [] if PLACES[place] is None else [Part(2, part_mesh(2), PLACES[place])]
    return views_of(parts, crop=(230, 210))


def story(*changes, depth=True):
    """The views and the true poses, where each (view, place) says where the part is from then on."""
    places = [[place for first, place in [(0, "start"), *changes] if first <= n][-1] for n in range(VIEWS)]
    views = [views_at(place)[number] for number, place in enumerate(places)]
    return [view if depth else replace(view, depth=None) for view in views], [PLACES[p] for p in places]


def assert_followed(found, truths, least_kept):
    assert found.confirmed
    fits = [(found.fit_in(number), T) for number, T in enumerate(truths)]
    assert all(fit is None for fit, T in fits if T is None)
    kept = [(fit, T) for fit, T in fits if fit]
    assert len(kept) >= least_kept
    for fit, T in kept:
        assert cube_error(fit.T_world_model, T, Symmetries()) < 1
        assert model(2).apart(fit.T_world_model, T) < max(fit.error_mm, 1e-6)


def given(views, T):
    return verify_given_poses(Scene(views), {2: model(2)}, [(2, T)], {2: np.eye(4)})[0]


@pytest.mark.parametrize(
    ("changes", "least_kept"),
    [
        ([(10, "bumped")], 12),
        ([(6, "nudged")], 11),
        pytest.param([(1, "bumped")], 11, marks=pytest.mark.slow),
        pytest.param([(6, "pushed")], 12, marks=pytest.mark.slow),
        pytest.param([(5, "gone")], 5, marks=pytest.mark.slow),
    ],
)
def test_a_part_that_moves_is_found_and_followed(changes, least_kept):
    views, truths = story(*changes)
    (found,) = fit_scene(Scene(views), {2: model(2)}, [2])
    assert_followed(found, truths, least_kept)


@pytest.mark.parametrize(
    ("changes", "least_kept"), [([(4, "bumped"), (8, "pushed")], 11), ([(11, "gone")], 11)]
)
def test_without_depth_a_given_pose_is_kept_and_the_part_followed(changes, least_kept):
    views, truths = story(*changes, depth=False)
    found = given(views, PLACES["start"])
    assert found.fit.T_world_model is PLACES["start"]
    assert_followed(found, truths, least_kept)


def test_two_colour_views_cannot_give_a_part_another_pose():
    """A highlight and a shadow can look just like this."""
    found = given(story((10, "bumped"), depth=False)[0], PLACES["start"])
    assert [found.fit_in(number) for number in range(VIEWS)] == [found.fit] * 10 + [None] * 2


@pytest.mark.slow
def test_all_sensors_share_a_bump():
    views, truths = story((8, "bumped"))
    for place, numbers in (("start", range(8)), ("bumped", range(8, VIEWS))):
        part = Part(2, part_mesh(2), PLACES[place])
        stills = views_of([part], sensor=CANON.scaled(0.5), crop=(300, 280), name="canon")
        views += [stills[number] for number in numbers]
    (found,) = fit_scene(Scene(views), {2: model(2)}, [], [(2, PLACES["start"])])
    assert_followed(found, truths, VIEWS)


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda T: rigid(T[:3, :3], T[:3, 3] / 1000), "translation is in metres"),
        (invert, "It would fit inverted"),
        (lambda T: rigid(None, (2, 0, 0)) @ T, "the images show it 2.0 mm away"),
        (lambda T: turn((0, 0, 1), 10, T[:3, 3]) @ T, "--refine"),
        (lambda T: rigid(None, (0, 0, -120)) @ T, "behind or inside"),
    ],
)
def test_a_given_pose_that_the_images_contradict_is_flagged_with_the_cause(mistake, cause):
    found = given(story()[0][::2], wrong := mistake(PLACES["start"]))
    assert not found.confirmed and cause in found.flags[0] and found.fit.T_world_model is wrong
