import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from viewsphere.geometry.camera import CameraModel, back_project, project_pinhole, windowed

SPREADS = np.array([0.1, 0.02, 0.002, 0.002, 0.005, 0.05, 0.01, 0.002])


@st.composite
def cameras(draw):
    random = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    lens, count = draw(
        st.sampled_from([("opencv", 0), ("opencv", 4), ("opencv", 5), ("opencv", 8), ("fisheye", 4)])
    )
    fx, fy, cx, cy = random.uniform((70, 70, 28, 20), (120, 120, 36, 28))
    distortion = random.uniform(-1, 1, count) * SPREADS[:count]
    return CameraModel.from_matrix([fx, 0, cx, 0, fy, cy, 0, 0, 1], (64, 48), distortion, lens)


POINTS = np.random.default_rng(0).uniform((-300, -300, 500), (300, 300, 900), (50, 3))
POINTS[0] = 0, 0, 700


@given(cameras())
def test_projection_is_opencvs_and_rays_undo_it(camera):
    project = cv2.fisheye.projectPoints if camera.lens == "fisheye" else cv2.projectPoints
    distortion = np.array(camera.distortion or [0.0] * 4)
    expected = project(POINTS[:, None], np.zeros(3), np.zeros(3), camera.K, distortion)[0].reshape(-1, 2)
    assert np.allclose(camera.project(POINTS), expected, atol=1e-8)
    assert np.allclose(camera.rays(expected) * POINTS[:, 2:], POINTS, atol=1e-5)


def test_rays_reach_the_edge_of_a_fisheye():
    camera = CameraModel.from_matrix(
        [300, 0, 640, 0, 300, 480, 0, 0, 1], (1280, 960), (0, 0, 0, 0), "fisheye"
    )
    angles = np.radians([10, 60, 80, 88])
    pixels = np.column_stack([640 + 300 * angles, np.full(4, 480)])
    assert np.arctan(camera.rays(pixels)[:, 0]) == pytest.approx(angles)


@given(cameras())
def test_the_undistortion_map_sends_pinhole_pixels_through_the_lens(camera):
    K = windowed(camera.K, 7, 5)
    points = back_project(K, np.full((30, 40), 600, np.float32))
    assert np.allclose(project_pinhole(K, points), np.dstack(np.meshgrid(range(40), range(30))), atol=1e-3)
    assert np.allclose(np.dstack(camera.undistortion_map(K, (40, 30))), camera.project(points), atol=1e-3)


@pytest.mark.parametrize("scale", [0.5, 1, 3])
def test_a_window_follows_opencvs_resize(scale):
    columns = np.tile(np.arange(64, dtype=np.float32), (48, 1))
    resized = cv2.resize(columns[4:, 10:], None, fx=scale, fy=scale)
    column_seen = np.linalg.solve(windowed(np.eye(3), 10, 4, scale), [9, 9, 1])[0]
    assert resized[9, 9] == pytest.approx(column_seen, abs=1e-4)


@pytest.mark.parametrize("lens, count", [("opencv", 3), ("opencv", 13), ("fisheye", 5)])
def test_a_wrong_number_of_coefficients_is_refused(lens, count):
    with pytest.raises(ValidationError, match="coefficients"):
        CameraModel.from_matrix(np.eye(3), (64, 48), np.zeros(count), lens)
