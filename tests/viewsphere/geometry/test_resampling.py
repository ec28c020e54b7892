import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from viewsphere.geometry.resampling import resample_rgb

SIDES = st.integers(2, 70)


@given(SIDES, SIDES, st.integers(0, 9), st.integers(0, 9))
def test_a_window_is_within_a_grey_level_of_opencvs(width, height, left, top):
    random = np.random.default_rng(width)
    rgb = random.integers(0, 256, (height, width, 3), np.uint8)
    source = (random.random((2, 40, 90)) * [[[width - 1]], [[height - 1]]]).astype(np.float32)
    exact = cv2.remap(rgb.astype(np.float32), *source, cv2.INTER_LINEAR)[top : top + 30, left : left + 75]
    error = resample_rgb(rgb, source, (left, top, 75, 30)) - exact
    assert np.abs(error).max() < 2 and np.abs(error).mean() < 0.4 and abs(error.mean()) < 0.05


def test_whole_pixels_come_through_unchanged_up_to_the_last():
    rgb = np.random.default_rng(0).integers(0, 256, (31, 47, 3), np.uint8)
    source = np.mgrid[:31, :47][::-1].astype(np.float32)
    assert np.array_equal(resample_rgb(rgb, source, (0, 0, 47, 31)), rgb)
    assert np.array_equal(resample_rgb(rgb[::-1], source, (0, 0, 47, 31)), rgb[::-1])


def test_it_is_black_beyond_the_images_edge():
    us = [-1e30, -0.6, -0.4, 3.4, 3.6, np.inf, np.nan]
    source = np.array([[us], [np.ones(7)]], np.float32)
    white = np.full((4, 4, 3), 255, np.uint8)
    for places in (source, source[::-1].copy()):
        assert resample_rgb(white, places, (0, 0, 7, 1))[0, :, 0].tolist() == [0, 0, 255, 255, 0, 0, 0]
