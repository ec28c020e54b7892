import cv2
import numpy as np
import pytest

from tests.calibration.intrinsics.views import BOARD, FISHEYE, ORDINARY, picture, poses, true_corners
from viewsphere.calibration.intrinsics.board import Board
from viewsphere.calibration.intrinsics.camera_files import read_camera_file
from viewsphere.calibration.intrinsics.corners import find_board
from viewsphere.calibration.intrinsics.picker import ViewPicker
from viewsphere.geometry.transforms import orbit, rigid
from viewsphere.io.images import read_grey

CHARUCO = Board(dictionary="DICT_4X4_50")


@pytest.mark.parametrize(
    "camera, changes, limit",
    [
        (ORDINARY, {}, 0.03),
        (FISHEYE, {}, 0.04),
        (ORDINARY, {"blur_px": 2.2, "exposure": 0.05, "noise": 3}, 0.2),
    ],
)
def test_corners_are_found_in_order_at_any_turn(camera, changes, limit):
    for T in poses(camera, 6):
        corners = find_board(picture(camera, T, **changes), BOARD).corners
        assert np.sqrt(((corners - true_corners(camera, T)) ** 2).sum(1).mean()) < limit


def test_a_covered_board_counts_only_with_markers():
    T = orbit(70, -80, 330)
    plain, marked = (picture(ORDINARY, T, board) for board in (BOARD, CHARUCO))
    plain[:, :260] = marked[:, :260] = 120
    assert find_board(plain, BOARD).corners is None
    errors = np.abs(find_board(marked, CHARUCO).corners - true_corners(ORDINARY, T)).max(1)
    assert 24 <= np.isfinite(errors).sum() < 54 and np.nanmax(errors) < 0.1


def test_a_charuco_board_from_before_opencv_4_6_is_read():
    board = Board(columns=6, rows=5, dictionary="DICT_4X4_50")
    pattern = board.charuco()
    pattern.setLegacyPattern(True)
    corners = find_board(pattern.generateImage((7 * 50 + 40, 6 * 50 + 40), marginSize=20), board).corners
    assert np.abs(corners - (board.points[:, :2] * 2 + 69.5)).max() < 0.02


@pytest.mark.parametrize("board", [BOARD, CHARUCO])
@pytest.mark.parametrize("shape", [(1, 1), (9, 700), (120, 160)])
def test_blank_and_noisy_images_hold_no_board(board, shape):
    for image in (np.zeros(shape, np.uint8), np.random.default_rng(0).integers(0, 256, shape, np.uint8)):
        assert find_board(image, board).corners is None


@pytest.mark.parametrize("name, least", [("choriginal", 24), ("chocclusion_original", 12)])
def test_real_charuco_corners_fit_the_published_camera(shared, name, least):
    board = Board(columns=4, rows=6, square=40, marker=20, dictionary="DICT_6X6_250")
    corners = find_board(read_grey(shared / f"data/charuco/{name}.jpg"), board).corners
    camera = read_camera_file(shared / "data/charuco/tutorial_camera_charuco.yml").camera
    seen = np.isfinite(corners[:, 0])
    errors = cv2.solvePnPGeneric(board.points[seen], corners[seen], camera.K, np.array(camera.distortion))[3]
    assert seen.sum() >= least and errors.min() < 0.3


def test_the_picker_keeps_still_and_new_views():
    picker, T = ViewPicker(BOARD, wanted=4), orbit(60, -70, 450)
    nudged = rigid(translation=(4, 0, 0)) @ T
    frames = [np.zeros((480, 640), np.uint8), *(picture(ORDINARY, at) for at in (T, T, T, nudged, nudged))]
    states = [picker.offer(frame).state for frame in frames]
    assert states == ["no board", "moving", "kept", "seen before", "moving", "seen before"]
    assert picker.coverage.sum() == 54 and not picker.done and "top left corner" in picker.advice[0]
    for T in poses(ORDINARY, 7):
        frame = picture(ORDINARY, T)
        picker.offer(frame)
        picker.offer(frame)
    assert picker.done and picker.calibrate().camera.fx == pytest.approx(ORDINARY.fx, abs=0.5)
