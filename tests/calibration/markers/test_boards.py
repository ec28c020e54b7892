"""Boards as fields."""

import json

import cv2
import numpy as np
import pytest
import yaml

from tests.bad_input.board_forms import FORMS
from tests.calibration.markers.test_design import pages
from tests.manual import blocks, commands
from viewsphere.calibration import detect_markers, read_camera_file, read_field
from viewsphere.calibration.pose.tracker import PoseTracker
from viewsphere.errors import InputError
from viewsphere.geometry.transforms import apply, fit_rigid
from viewsphere.io.images import read_grey

DICTIONARY = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_6X6_250)
CHARUCO, GRID, APRILGRID = FORMS.values()


def field_of(folder, text, *family):
    (folder / "board.yaml").write_text(text)
    return read_field(folder / "board.yaml", *family)


def drawn_and_seen(field, image):
    found = detect_markers(image, field.family)
    drawn = field.corners[[field.index_of[marker.id] for marker in found]]
    return drawn.reshape(-1, 3), np.vstack([marker.corners for marker in found])


def assert_is_opencvs(field, pattern, millimetres):
    """Compares it with OpenCV's picture of the board, at 3 pixels a millimetre."""
    image = pattern.generateImage(np.multiply(millimetres, 3).tolist())
    drawn, seen = drawn_and_seen(field, np.pad(image, 30, constant_values=255))
    assert field.ids.tolist() == pattern.getIds().ravel().tolist() and len(seen) == 4 * len(field)
    assert np.abs((seen - 29.5) / 3 - np.divide(millimetres, 2) - drawn[:, :2] * [1, -1]).max() < 0.2


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("size", [(5, 7), (5, 4), (4, 6)])
def test_a_charuco_field_is_the_board_that_opencv_draws(tmp_path, size, legacy):
    text = CHARUCO.replace("5x7", "{}x{}".format(*size)).replace("20", "24") + f"legacy: {legacy}"
    pattern = cv2.aruco.CharucoBoard(size, 40, 24, DICTIONARY)
    pattern.setLegacyPattern(legacy)
    assert_is_opencvs(field_of(tmp_path, text), pattern, np.multiply(size, 40))


def test_a_grid_field_is_the_board_that_opencv_draws(tmp_path):
    pattern = cv2.aruco.GridBoard((5, 7), 32, 5, DICTIONARY, np.arange(100, 135))
    assert_is_opencvs(field_of(tmp_path, GRID.replace("35", "32") + "first_id: 100"), pattern, (180, 254))


@pytest.mark.parametrize(
    "text, image, count",
    [
        (APRILGRID, "aprilgrid/0.jpg", 36),
        (APRILGRID, "aprilgrid/1.jpg", 36),
        (CHARUCO, "charuco/choriginal.jpg", 17),
        (GRID, "phone_box/rgb/05.jpg", 20),
    ],
)
def test_one_homography_carries_the_field_to_a_real_photograph(shared, tmp_path, text, image, count):
    drawn, seen = drawn_and_seen(field_of(tmp_path, text), read_grey(shared / "data" / image))
    H, _ = cv2.findHomography(drawn[:, :2], seen)
    assert len(seen) == 4 * count
    assert np.abs(cv2.perspectiveTransform(drawn[None, :, :2], H)[0] - seen).max() < 3


def test_a_covered_charuco_board_is_posed_where_opencv_puts_it(shared, tmp_path):
    camera = read_camera_file(shared / "data/charuco/tutorial_camera_charuco.yml").camera
    grey = read_grey(shared / "data/charuco/chocclusion_original.jpg")
    pattern = cv2.aruco.CharucoBoard((5, 7), 40, 20, DICTIONARY)
    points, pixels = pattern.matchImagePoints(*cv2.aruco.CharucoDetector(pattern).detectBoard(grey)[:2])
    centre = cv2.solvePnP(points - np.float32([100, 140, 0]), pixels, camera.K, np.array(camera.distortion))[
        2
    ]
    pose = PoseTracker(field_of(tmp_path, CHARUCO), camera).locate(grey)
    assert np.linalg.norm(pose.T_camera_world[:3, 3] - centre.ravel()) < 2


@pytest.mark.parametrize("text", FORMS.values())
def test_json_and_capitals_give_the_same_field(tmp_path, text):
    settings = {
        key: value.upper() if isinstance(value, str) else value for key, value in yaml.safe_load(text).items()
    }
    assert np.array_equal(field_of(tmp_path, json.dumps(settings)).corners, field_of(tmp_path, text).corners)


@pytest.mark.parametrize(
    "text, cause",
    [
        (CHARUCO.replace("40", "0.04").replace("20", "0.02"), "millimetres"),
        (CHARUCO.replace("20", "40"), "smaller than its square"),
        (CHARUCO.replace("DICT_6X6_250", "DICT_9X9"), "Unknown marker family"),
        (CHARUCO.replace("5x7", "5 by 7"), "Give the squares across and down"),
        (CHARUCO.replace("board: charuco", ""), "names no board"),
        (CHARUCO + "gap: 5", "unknown key 'gap'"),
        (CHARUCO + "format_version: 2", "newer"),
        (GRID + "first_id: 240", "too few markers"),
        (GRID.replace("5x7", "1000x1000"), "2 to 30 markers"),
        (APRILGRID.replace("0.088", "88"), "tagSize: .*metres"),
        (APRILGRID.replace("aprilgrid", "circlegrid"), "not 'circlegrid'"),
        (
            "target_type: checkerboard\ntargetCols: 6\ntargetRows: 7\n"
            "rowSpacingMeters: 0.06\ncolSpacingMeters: 0.06",
            "has no markers",
        ),
    ],
)
def test_a_wrong_board_file_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"board.yaml: .*{cause}"):
        field_of(tmp_path, text)


def test_a_board_keeps_its_own_family(tmp_path):
    assert field_of(tmp_path, APRILGRID, "AprilGrid").family.name == "aprilgrid"
    with pytest.raises(InputError, match="aprilgrid markers, not DICT_APRILTAG_36H11"):
        field_of(tmp_path, APRILGRID, "DICT_APRILTAG_36H11")


@pytest.mark.parametrize("index, word", [(0, "DICT_5X5_100"), (1, "DICT_6X6_250"), (2, "aprilgrid")])
def test_the_pages_commands_and_files_give_one_field_and_its_true_size_sheet(
    cli, tmp_path, monkeypatch, index, word
):
    monkeypatch.chdir(tmp_path)
    field_file, sheet = cli(*commands("marker-field.md", word)[0], "--json").json["files"]
    field = read_field(field_file)
    assert (
        np.abs(field.corners - field_of(tmp_path, blocks("marker-field.md", "yaml")[index]).corners).max()
        < 1e-6
    )
    ((image, mm_per_px, _),) = pages((tmp_path / sheet).read_bytes())
    drawn, seen = drawn_and_seen(field, image)
    measured = np.pad(seen * mm_per_px, ((0, 0), (0, 1)))
    assert len(seen) == 4 * len(field)
    assert np.abs(apply(fit_rigid(measured, drawn), measured) - drawn).max() < 0.2


@pytest.mark.parametrize(
    "options, status, cause",
    [
        (["--grid", "aprilgrid", "--marker", 30], 1, "needs --marker and --gap"),
        (["--charuco", "DICT_4X4_50", "--marker-size", 20], 2, "describes a table"),
        (["--marker", 20], 2, "--marker-size"),
        (["--board", "board.yaml", "--gap", 5], 1, "states the whole board"),
    ],
)
def test_options_that_do_not_go_together_leave_nothing(cli, tmp_path, options, status, cause):
    assert cause in cli("field", "-o", tmp_path / "field.cfg", *options, status=status).err
    assert not list(tmp_path.iterdir())
