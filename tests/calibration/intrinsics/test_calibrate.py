import cv2
import numpy as np
import pytest

from tests.calibration.intrinsics.views import BOARD, FISHEYE, ORDINARY, lens, noisy_views, poses
from viewsphere.calibration.intrinsics.adjustment import adjust
from viewsphere.calibration.intrinsics.calibrate import calibrate_corners
from viewsphere.calibration.intrinsics.corners import find_board
from viewsphere.calibration.intrinsics.lenses import LENS_MODELS, Lens
from viewsphere.calibration.intrinsics.start import posed
from viewsphere.errors import FitError
from viewsphere.geometry.transforms import orbit, rigid, turn
from viewsphere.io.images import read_grey

SIZE = (640, 480)


def errors_at_best_pose(corners, points, K, distortion):
    _, rotation, shift = cv2.solvePnP(points, corners, K, distortion)
    return np.linalg.norm(
        cv2.projectPoints(points, rotation, shift, K, distortion)[0][:, 0] - corners, axis=1
    )


@pytest.fixture(scope="module")
def left(shared):
    return {file.name: read_grey(file) for file in sorted((shared / "data/checkerboard").glob("left*"))}


def test_real_rms_is_low_and_is_what_opencv_computes(left):
    views = {name: find_board(image, BOARD).corners for name, image in left.items()}
    result = calibrate_corners(views, SIZE, BOARD)
    camera = result.camera
    assert len(result.views) == 13 and result.rms_px <= 0.13
    assert (camera.fx, camera.cx) == pytest.approx((533, 342.5), abs=2)
    for points, stated in ((result.fit.board_points, result.rms_px), (BOARD.points, result.flat_rms_px)):
        errors = [
            errors_at_best_pose(c, points, camera.K, np.array(camera.distortion)) for c in views.values()
        ]
        assert stated * 0.95 < np.sqrt(np.mean(np.square(errors))) <= stated * 1.001


def test_real_held_out_error_is_below_opencvs(left):
    ours = [find_board(image, BOARD).corners for image in left.values()]
    stop = cv2.TERM_CRITERIA_COUNT, 30, 0
    stock = [
        cv2.cornerSubPix(image, cv2.findChessboardCorners(image, (9, 6))[1], (5, 5), (-1, -1), stop).reshape(
            -1, 2
        )
        for image in left.values()
    ]
    errors = {"ours": [], "our lens alone": [], "stock": []}
    for fold in range(3):
        training = [i for i in range(13) if i % 3 != fold]
        result = calibrate_corners({str(i): ours[i] for i in training}, SIZE, BOARD)
        boards = [np.float32(BOARD.points)] * len(training)
        stock_lens = cv2.calibrateCamera(boards, [stock[i] for i in training], SIZE, None, None)[1:3]
        our_lens = result.camera.K, np.array(result.camera.distortion)
        for i in range(fold, 13, 3):
            errors["ours"] += [errors_at_best_pose(ours[i], result.fit.board_points, *our_lens)]
            errors["our lens alone"] += [errors_at_best_pose(stock[i], BOARD.points, *our_lens)]
            errors["stock"] += [errors_at_best_pose(stock[i], BOARD.points, *stock_lens)]
    rms = {name: np.sqrt(np.mean(np.square(values))) for name, values in errors.items()}
    assert rms["ours"] < 0.6 * rms["stock"] and rms["our lens alone"] < rms["stock"]


@pytest.mark.parametrize(
    "camera, model",
    [
        (ORDINARY, "plumb_bob"),
        (lens(2500, (0.2, 0, 0, 0, 0)), "plumb_bob"),
        (lens(260, (0.5, -2.6, 5e-4, -3e-4, 1.5, 0.3, -2.4, 1.4)), "rational_polynomial"),
        (FISHEYE, "equidistant"),
        (lens(170, (-0.03, 0.004, 0, 0), "fisheye", centre=(250, 280)), "equidistant"),
    ],
)
def test_the_lens_is_recovered_with_no_option(camera, model):
    result = calibrate_corners(noisy_views(camera, poses(camera, 16)), SIZE, BOARD)
    assert result.distortion_model == model and result.fit.shape.name == "flat" and not result.skipped
    assert result.rms_px == pytest.approx(0.05 * np.sqrt(2), rel=0.07)
    for key in ("fx", "fy", "cx", "cy"):
        assert abs(getattr(result.camera, key) - getattr(camera, key)) < 3.5 * result.deviations[key]
    assert result.deviations["fx"] < 0.005 * camera.fx


def test_a_pole_that_a_zero_hides_counts_as_a_fold():
    parameters = np.array([300, 300, 320, 240, -1 - 1e-9, 0, 0, 0, 0, -1, 0, 0])
    [model] = (model for model in LENS_MODELS if len(model.free) == 8)
    assert Lens(model, SIZE, parameters).fold_radius() == pytest.approx(300, abs=1)


def test_no_chosen_lens_has_a_pole_among_its_corners():
    camera = lens(210, (0.756, 0.086, 4e-4, -3e-4, 0.001, 1.127, 0.266, 0.009))
    views = noisy_views(camera, poses(camera, 10, seed=32), 0.02)  # on which eight terms gain a pole
    result = calibrate_corners(views, SIZE, BOARD)
    assert not result.fit.lens.folds_within(result.fit.observed) and result.rms_px < 0.035


def test_a_crumpled_board_is_measured():
    heights = np.random.default_rng(1).normal(0, 0.2, 54) + ((BOARD.points[:, 0] - 100) / 100) ** 2
    views = noisy_views(ORDINARY, poses(ORDINARY, 16), offsets=np.outer(heights, (0, 0, 1)))
    result = calibrate_corners(views, SIZE, BOARD)
    assert result.fit.shape.name == "each corner free" and result.rms_px < 0.075 < 0.2 < result.flat_rms_px
    assert (result.fit.board_points[:, 2] - heights).std() < 0.05


def test_held_out_error_is_that_of_fitting_again():
    views = noisy_views(ORDINARY, poses(ORDINARY, 6), sigma=0.2)
    result = calibrate_corners(views, SIZE, BOARD)
    fit, squares = result.fit, []
    for view in range(6):
        without = adjust(fit.of_views(np.arange(6) != view)).fit
        squares.append(
            adjust(posed(fit.observed[[view]], without.lens, fit.shape), poses_only=True).fit.rms ** 2
        )
    assert result.rms_px < result.held_out_rms_px == pytest.approx(np.sqrt(np.mean(squares)), rel=0.005)


def test_the_uncertainty_map_matches_repeated_trials():
    placed, pixels = poses(ORDINARY, 10), np.array([[200.0, 150], [450, 330], [100, 300], [520, 120]])
    rays, found, stated = ORDINARY.rays(pixels), [], []
    for seed in range(12):
        result = calibrate_corners(noisy_views(ORDINARY, placed, 0.1, seed=seed), SIZE, BOARD)
        used = result.fit.observed.reshape(-1, 2)
        lens_matrices = result.camera.K, np.array(result.camera.distortion)
        turns = np.array([cv2.Rodrigues(1e-6 * axis)[0] for axis in np.eye(3)])
        seen = ORDINARY.rays(used)
        base = result.camera.project(seen)
        slopes = np.array([(result.camera.project(seen @ R.T) - base).ravel() / 1e-6 for R in turns]).T
        rotation = np.linalg.lstsq(slopes, (used - base).ravel())[0]
        found.append(cv2.projectPoints(rays, rotation, np.zeros(3), *lens_matrices)[0][:, 0] - pixels)
        stated.append(result.uncertainty(pixels))
    assert 0.5 < np.sqrt(np.square(found).sum(2).mean() / np.square(stated).mean()) < 1.4
    assert result.uncertainty(np.array([[0.0, 0.0]])) > 2 * result.uncertainty(np.array([[320.0, 240.0]]))


def test_spoiled_and_repeated_views_are_named_and_left_out():
    views = noisy_views(ORDINARY, poses(ORDINARY, 12))
    views["view 3"] += np.random.default_rng(0).normal(0, 1.5, (54, 2))
    views["view 7"][:9] = views["view 7"][8::-1].copy()
    result = calibrate_corners(views | {"again": views["view 5"] + 0.1}, SIZE, BOARD)
    assert sorted(result.skipped) == ["again", "view 3", "view 7"] and "view 5" in result.skipped["again"]
    assert result.rms_px < 0.075 and result.camera.fx == pytest.approx(ORDINARY.fx, abs=1)


def test_advice_names_what_is_missing():
    sides = [(-30, 0), (0, 30), (0, -30), (-35, 20), (-20, -25)]
    flat = orbit(90, -90, 0)
    placed = [
        rigid(translation=(-90, 0, 480)) @ turn((0, 1, 0), a) @ turn((1, 0, 0), b) @ flat for a, b in sides
    ]
    where, tilt, count = calibrate_corners(noisy_views(ORDINARY, placed), SIZE, BOARD).advice[:3]
    assert "right edge" in where and "left edge" not in where
    assert tilt.endswith(": left.") and "7 more" in count


@pytest.mark.parametrize(
    "placed, cause",
    [
        (poses(ORDINARY, 3), "Too few"),
        (poses(ORDINARY, 1) * 10, "Too few"),
        (
            [
                rigid(translation=(9 * i - 40, 20 * (i % 3), 8 * i)) @ orbit(90, 20 * i, 520)
                for i in range(10)
            ],
            "similar",
        ),
        (
            [rigid(translation=(9 * i - 40, 20 * (i % 3), 0)) @ orbit(60, 40 * i, 520) for i in range(10)],
            "similar",
        ),
    ],
)
def test_weak_sets_are_refused(placed, cause):
    with pytest.raises(FitError, match=cause):
        calibrate_corners(noisy_views(ORDINARY, placed, 0.1), SIZE, BOARD)
