"""A texture keeps only those symmetries of its shape that it shares."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from viewsphere.drivers.mock.packaging import printed_box, printed_can, random_label
from viewsphere.geometry.transforms import angle_between, turn
from viewsphere.symmetry.detection import Axis, Symmetries, find_symmetries, kept_by_print, stored
from viewsphere.symmetry.prints import Print

OF_A_CAN = Symmetries(
    symmetries_discrete=(stored(turn((0, 1, 0), 180)),), symmetries_continuous=(Axis(axis=(0, 0, 1)),)
)
PLAIN = np.full((384, 768, 3), 200, np.uint8)


def with_disc(grey, row):
    return cv2.circle(PLAIN.copy(), (192, row), 40, (grey,) * 3, cv2.FILLED, cv2.LINE_AA)


def of_can(label):
    return kept_by_print(Print(printed_can(label)), OF_A_CAN)


@pytest.mark.parametrize("repeats", [1, 2, 3])
def test_a_label_that_repeats_keeps_so_many_turns(repeats):
    found = of_can(random_label(1, repeats))
    expected = [turn((0, 0, 1), 360 * step / repeats) for step in range(repeats)]
    assert not found.symmetries_continuous and np.allclose(found.transforms(), expected)


def test_a_stripe_keeps_the_axis_but_tells_up_from_down():
    label = PLAIN.copy()
    label[60:120] = (200, 0, 0)
    assert of_can(label) == Symmetries(symmetries_continuous=OF_A_CAN.symmetries_continuous)


def test_a_disc_at_half_height_keeps_the_half_turn_through_it():
    (_, kept) = of_can(np.roll(with_disc(30, 192), 64, axis=1)).transforms()
    assert angle_between(kept, turn((np.cos(np.radians(120)), np.sin(np.radians(120)), 0), 180)) < 1


def test_a_wall_of_two_colours_keeps_a_half_turn():
    label = PLAIN.copy()
    label[:, :300] = (200, 40, 40)
    assert len(of_can(label).transforms()) == 2


def test_a_faint_mark_counts_where_it_is_drawn_but_a_photographed_shadow_does_not():
    assert of_can(with_disc(190, 120)) == Symmetries()
    noise = np.random.default_rng(0).normal(0, 4, PLAIN.shape)
    shadow = cv2.GaussianBlur(with_disc(130, 120), (0, 0), 3)
    assert of_can((shadow + noise).astype(np.uint8)) == OF_A_CAN
    assert of_can((random_label(0) + noise).clip(0, 255).astype(np.uint8)) == Symmetries()


def test_a_box_with_one_dark_side_keeps_the_half_turn_about_it():
    label = PLAIN.copy()
    label[:192, 512:] = 30
    box = printed_box(label)
    assert len(find_symmetries(replace(box, texture=None)).transforms()) == 4
    assert np.allclose(find_symmetries(box).transforms(), [np.eye(4), turn((0, 0, 1), 180)], atol=1e-6)
