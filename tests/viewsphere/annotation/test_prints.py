"""A print fixes the pose of a symmetric body, or the pose is flagged."""

from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest

from tests.viewsphere.annotation.scenes import views_of
from viewsphere.annotation.findings import Fit
from viewsphere.annotation.fitting.crops import read_crops
from viewsphere.annotation.fitting.print_matching import with_print
from viewsphere.annotation.instances import find_in_scene, snap_poses
from viewsphere.annotation.scene import Scene
from viewsphere.annotation.verification.given_poses import verify_given_poses
from viewsphere.drivers.mock.packaging import printed_box, printed_can, random_label
from viewsphere.drivers.mock.world import Part
from viewsphere.geometry.transforms import angle_between, rigid, turn
from viewsphere.registration.search.model import Model
from viewsphere.symmetry.detection import Axis, Symmetries

pytestmark = pytest.mark.slow
PLAIN = np.full((384, 768, 3), 200, np.uint8)
UPSIDE_DOWN = turn((1, 0, 0), 180)


@cache
def can(seed=0, repeats=1):
    return Model(printed_can(random_label(seed, repeats), 50, 60))


def marked_can(grey):
    return printed_can(cv2.circle(PLAIN.copy(), (384, 120), 40, (grey,) * 3, cv2.FILLED, cv2.LINE_AA), 50, 60)


def standing(degrees, x=0, height=60):
    return rigid(None, (x, 0, height / 2)) @ turn((0, 0, 1), degrees)


def views(mesh, T):
    return views_of([Part(1, mesh, T)], step=120, crop=(170, 190))


def find(model, some_views):
    return find_in_scene(Scene(some_views), {1: model}, [1])[0]


def turned_by_print(model, start, some_views):
    """The pose and the flags from the print alone, for a body that is in place."""
    crops = read_crops(some_views, np.array([[-60, -60, -10], [60, 60, 80]]), None)
    fit, flags = with_print(model, Fit(start, 0.1, None, None), crops, turns=True)
    return fit.T_world_model, flags


def test_a_printed_can_at_twenty_random_turns():
    for index, degrees in enumerate(np.random.default_rng(17).uniform(0, 360, 20)):
        T = standing(degrees) @ (UPSIDE_DOWN if index % 4 == 3 else np.eye(4))
        found = find(can(), views(can().mesh, T))
        assert not found.flags and angle_between(found.fit.T_world_model, T) < 2


def test_a_printed_box():
    model, T = Model(printed_box(random_label(1), (70, 50, 30))), standing(200, height=30) @ UPSIDE_DOWN
    found = find(model, views(model.mesh, T))
    assert not found.flags and angle_between(found.fit.T_world_model, T) < 1


def test_a_print_that_is_itself_twofold_has_two_right_answers():
    found = find(can(2, 2), views(can(2, 2).mesh, T := standing(100.4)))
    assert not found.flags and abs((angle_between(found.fit.T_world_model, T) + 90) % 180 - 90) < 2


def test_two_cans_of_one_shape_are_told_apart_by_their_labels():
    parts = [Part(1, can().mesh, standing(70, -35)), Part(2, can(2, 2).mesh, standing(15, 35))]
    scene = Scene(views_of(parts, step=120, crop=(260, 220)))
    for found, part in zip(find_in_scene(scene, {1: can(), 2: can(2, 2)}, [1, 2]), parts, strict=True):
        assert not found.flags and np.abs(found.fit.T_world_model - part.T_world_model)[:3, 3].max() < 1


def test_another_light_and_no_depth():
    def relit(view):
        rgb = view.rgb() / 255
        shadow = cv2.GaussianBlur(np.where(np.arange(rgb.shape[1]) < 80, 0.55, 1.0)[None], (0, 0), 2)
        lit = rgb**1.3 * [1.1, 0.85, 0.6] * shadow[..., None] * np.linspace(0.6, 1, len(rgb))[:, None, None]
        lit[:, 95:99] += 0.6  # a highlight
        return replace(view, rgb=np.uint8(255 * lit.clip(0, 1)).view, depth=None)

    T = standing(251.3)
    pose, flags = turned_by_print(can(), standing(0) @ UPSIDE_DOWN, list(map(relit, views(can().mesh, T))))
    assert not flags and angle_between(pose, T) < 2


def test_a_print_that_is_hidden_faded_or_another_is_not_guessed():
    model, T = Model(marked_can(40)), standing(0)
    from_behind = views(model.mesh, T)[::3]
    for some_views in (from_behind, views(marked_can(199), T), views(can().mesh, T)):
        (flag,) = turned_by_print(model, T, some_views)[1]
        assert flag.startswith("ambiguous: the views do not show where its print lies")
    assert not find(model, from_behind).confirmed
    stated = Model(model.mesh, Symmetries(symmetries_continuous=(Axis(axis=(0, 0, 1)),)))
    assert not turned_by_print(stated, T, views(model.mesh, T))[1]


def test_a_can_that_was_turned_between_views_is_flagged():
    mixed = views(can().mesh, standing(30))[:4] + views(can().mesh, standing(95))[4:]
    assert turned_by_print(can(), standing(30), mixed)[1]


def test_a_chosen_pose_is_turned_a_little_or_flagged():
    scene = Scene(views(can().mesh, T := standing(40)))
    (near,), (far,) = (snap_poses(scene, {1: can()}, [(1, standing(degrees))]) for degrees in (52, 130))
    assert not near.flags and angle_between(near.fit.T_world_model, T) < 2
    assert not far.confirmed and "print" in far.flags[0]
    (given,) = verify_given_poses(scene, {1: can()}, [(1, standing(130))], {1: np.eye(4)})
    assert not given.confirmed and "print fits better when it is turned by 90°" in given.flags[0]
