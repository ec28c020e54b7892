import cv2
import numpy as np
import pytest

from tests.bad_input.board_forms import FORMS
from tests.calibration.intrinsics.views import FISHEYE, ORDINARY, picture, poses, true_corners
from viewsphere.calibration.intrinsics.calibrate import calibrate_corners
from viewsphere.calibration.intrinsics.corners import find_board
from viewsphere.calibration.intrinsics.grid_board import grid_board
from viewsphere.geometry.transforms import orbit

APRILGRID, GRID = grid_board((6, 5), 30, 9, "aprilgrid"), grid_board((7, 5), 28, 6, "DICT_5X5_100", 20)


@pytest.mark.parametrize(
    "board, camera, limit", [(APRILGRID, FISHEYE, 0.04), (GRID, ORDINARY, 0.04), (GRID, FISHEYE, 0.12)]
)
def test_a_lens_is_calibrated_from_partly_covered_grids(board, camera, limit):
    views, errors = {}, []
    for number, T in enumerate(poses(camera, 7, board, seed=3)):
        image, true = picture(camera, T, board, number), true_corners(camera, T, board)
        image[:, : int(np.quantile(true[:, 0], 0.2))] = 120
        views[str(number)] = find_board(image, board).corners
        errors.append(np.linalg.norm(views[str(number)] - true, axis=1))
    assert 0.4 < np.isfinite(errors).mean() < 0.85 and np.nanmean(errors) < limit
    assert np.abs(calibrate_corners(views, camera.size, board).camera.K - camera.K).max() < 8 * limit


def test_a_marker_that_shows_twice_is_left_out():
    image = picture(ORDINARY, orbit(80, -90, 520), GRID)
    image[:76, :76] = (
        np.kron(np.pad(GRID.family.cells(20), 1, constant_values=True), np.ones((9, 9)))[:76, :76, None] * 200
    )
    missing = np.flatnonzero(np.isnan(find_board(image, GRID).corners[:, 0]))
    assert missing.tolist() == [0, 1, 14, 15]


@pytest.mark.slow
def test_real_pictures_of_a_grid_give_opencvs_lens_and_half_its_error(shared, cli, tmp_path):
    files = sorted((shared / "data/phone_box/rgb").iterdir())
    (tmp_path / "grid.yaml").write_text(FORMS["grid.yaml"])
    options = "--board", tmp_path / "grid.yaml", "-o", tmp_path / "camera.yml", "--json"
    ours = cli("calibrate", "intrinsics", *files, *options).json
    pattern = cv2.aruco.GridBoard((5, 7), 35, 5, cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_6X6_250))
    settings = cv2.aruco.DetectorParameters()
    settings.cornerRefinementMethod = cv2.aruco.CORNER_REFINE_SUBPIX
    detector = cv2.aruco.ArucoDetector(pattern.getDictionary(), settings)
    matches = [pattern.matchImagePoints(*detector.detectMarkers(cv2.imread(file))[:2]) for file in files]
    rms, K, *_ = cv2.calibrateCamera(*zip(*matches, strict=True), (1280, 720), None, None)
    assert ours["views_used"] >= 39 and ours["rms_px"] < rms / 2
    assert ours["fx"] == pytest.approx(K[0, 0], rel=0.03)
