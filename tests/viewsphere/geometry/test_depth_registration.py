"""The expected depth is ray-cast through OpenCV's lens model, for each camera apart."""

import json

import cv2
import numpy as np
import pytest

from viewsphere.errors import InputError
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.depth_registration import register_depth
from viewsphere.geometry.factory_calibration import azure_kinect_calibration, realsense_camera

DEPTH = CameraModel(width=200, height=160, fx=150, fy=151, cx=101, cy=78, distortion=(-0.2, 0.05, 0.001, 0))
T_COLOUR_DEPTH = np.eye(4)
T_COLOUR_DEPTH[:3] = np.column_stack([cv2.Rodrigues(np.array([-0.09, 0.02, 0.01]))[0], [-59, -2, 4]])
T_DEPTH_COLOUR = np.linalg.inv(T_COLOUR_DEPTH)


def colour_camera(zoom):
    K = [[200 * zoom, 0, 110 * zoom], [0, 200 * zoom, 62 * zoom], [0, 0, 1]]
    return CameraModel.from_matrix(K, (int(220 * zoom), int(120 * zoom)), (0.1, -0.1, 0, 0.002, 0.02))


def hits(camera, T_depth_camera, normal, distance):
    """Each pixel's z where it meets a plane of the depth camera's frame, and those points."""
    pixels = np.dstack(np.meshgrid(np.arange(camera.width), np.arange(camera.height))).astype(float)
    until = (cv2.TERM_CRITERIA_COUNT, 50, 0)
    xy = cv2.undistortImagePoints(
        pixels.reshape(-1, 1, 2), camera.K, np.array(camera.distortion), None, until
    )
    rays = np.dstack([xy.reshape(pixels.shape), np.ones(pixels.shape[:2])]) @ np.linalg.inv(camera.K).T
    rays, origin = rays @ T_depth_camera[:3, :3].T, T_depth_camera[:3, 3]
    z = (distance - origin @ normal) / (rays @ normal)
    return z, origin + rays * z[..., None]


@pytest.mark.parametrize("zoom", [0.5, 1, 3])
@pytest.mark.parametrize("normal", [(0, 0, 1), (0.7, 0, 1), (-0.7, 0, 1), (0.2, -0.9, 1)])
def test_a_slanted_plane_comes_out_whole_and_exact(zoom, normal):
    colour = colour_camera(zoom)
    native = hits(DEPTH, np.eye(4), normal, 700)[0].astype(np.float32)
    expected, points = hits(colour, T_DEPTH_COLOUR, normal, 700)
    found = register_depth(native, 1, DEPTH, colour, T_COLOUR_DEPTH)
    seen = (np.abs(DEPTH.project(points) - (99.5, 79.5)) < (99, 79)).all(2)
    assert seen.mean() > 0.9 and (found[seen] > 0).all()
    # A tenth of a pixel sideways is 0.4 mm of depth on these slopes.
    assert np.percentile(np.abs(found - expected)[seen], 99.9) < 0.4


@pytest.mark.parametrize("zoom", [1, 3])
def test_the_near_surface_hides_the_far_one_and_its_shadow_stays_empty(zoom):
    colour, ahead = colour_camera(zoom), np.array([0, 0, 1])

    def outside_plate(points):
        return np.abs(points[..., :2]).max(2) - 60

    native = np.where(outside_plate(hits(DEPTH, np.eye(4), ahead, 500)[1]) < 0, 5000, 9000).astype(np.uint16)
    found = register_depth(native, 0.1, DEPTH, colour, T_COLOUR_DEPTH)
    assert found.dtype == np.uint16
    (near, on_plate), (far, on_wall) = (hits(colour, T_DEPTH_COLOUR, ahead, z) for z in (500, 900))
    is_near, is_far = np.abs(found / 10 - near) < 0.1, np.abs(found / 10 - far) < 0.1
    assert (is_near | is_far | (found == 0)).all()
    half_pixel, beside, unshaded = 1.8, outside_plate(on_plate), outside_plate(on_wall * 500 / 900)
    assert is_near[beside < -half_pixel].all() and not is_near[beside > half_pixel].any()
    shadow = (beside > half_pixel) & (unshaded < -half_pixel)
    assert shadow.sum() > 300 and not found[shadow].any()
    assert is_far[(beside > half_pixel) & (unshaded > half_pixel) & (beside < 60)].all()


def test_depth_that_no_longer_fits_its_type_is_dropped_and_a_wrong_size_refused():
    farthest = np.full((160, 200), 65_530, np.uint16)
    found = register_depth(farthest, 0.1, DEPTH, colour_camera(1), T_COLOUR_DEPTH)
    assert (found == 0).any() and found[found > 0].min() > 60_000
    with pytest.raises(ValueError, match="shape"):
        register_depth(farthest.T, 0.1, DEPTH, DEPTH, np.eye(4))


def test_an_inverse_realsense_lens_is_inverted_only_in_a_depth_stream():
    K, stated = [[475, 0, 310], [0, 475, 245], [0, 0, 1]], [0.14, 0.03, 0.004, 0.002, 0.07]
    assert realsense_camera(K, (640, 480), "Inverse Brown Conrady", stated).distortion == tuple(stated)
    depth = realsense_camera(K, (640, 480), "inverse_brown_conrady", stated, of_depth=True)
    pixels = np.random.default_rng(0).uniform(0, (639, 479), (200, 2))
    distorted = np.column_stack([(pixels - (310, 245)) / 475, np.ones(200)])
    rays = cv2.projectPoints(distorted, np.zeros(3), np.zeros(3), np.eye(3), np.array(stated))[0][:, 0]
    errors = np.abs(depth.project(np.column_stack([rays, np.ones(200)])) - pixels)
    assert np.median(errors) < 0.1 and errors.max() < 1  # five coefficients have no exact inverse
    with pytest.raises(InputError, match="Ftheta"):
        realsense_camera(K, (640, 480), "Ftheta", stated)


def test_an_azure_kinect_file_is_read_or_refused(shared):
    document = json.loads((shared / "hardware/data/pyk4a-calibration.json").read_text())
    found = azure_kinect_calibration(document, (1280, 720), (640, 576), "the file")
    assert found.T_colour_depth[0][3] == pytest.approx(-32.08, abs=0.01)
    for wrong, size in (
        (document, (640, 480)),
        ([], (640, 576)),
        ({"CalibrationInformation": 1}, (640, 576)),
    ):
        with pytest.raises(InputError, match="the file: no Azure Kinect calibration"):
            azure_kinect_calibration(wrong, (1280, 720), size, "the file")
