import cv2
import numpy as np
import pytest

from tests.support.stock import StockAruco
from viewsphere.calibration import detect_markers, read_field
from viewsphere.calibration.markers.families import marker_family, pack_bits
from viewsphere.calibration.markers.field import UNIT_CORNERS
from viewsphere.calibration.markers.quads import homographies
from viewsphere.io.images import read_grey, read_rgb, write_image

SQUARE = np.array([[110, 70], [210, 70], [210, 170], [110, 170]])


def printed(family, marker_id, corners, size=(320, 240)):
    """The marker on white paper, with its own top left, clockwise, at `corners`."""
    cells = np.kron(marker_family(family).cells(marker_id), np.ones((40, 40))) * np.float32(0.8) + 0.03
    outline = np.float32([[0, 0], [1, 0], [1, 1], [0, 1]]) * len(cells) - 0.5
    H = cv2.getPerspectiveTransform(outline, np.float32(corners) * 4 + 1.5)
    fine = cv2.warpPerspective(cells, H, (4 * size[0], 4 * size[1]), borderValue=0.83)
    light = cv2.GaussianBlur(cv2.resize(fine, size, interpolation=cv2.INTER_AREA), (0, 0), 0.7)
    return np.uint8(255 * light ** (1 / 2.2))


def test_codes_are_those_that_artoolkitplus_publishes():
    assert pack_bits(marker_family("bch").codes[[1, 100]]).tolist() == [0x8F9D0A027, 0x89C72312F]


@pytest.mark.parametrize(
    "family", ["bch", "simple", "bch-standard", "simple-standard", "DICT_5X5_100", "aprilgrid"]
)
@pytest.mark.parametrize("turns", range(4))
def test_id_and_corners_under_perspective(family, turns):
    random = np.random.default_rng(turns)
    corners = np.roll(SQUARE + random.uniform(-18, 18, (4, 2)), turns, 0)
    (found,) = detect_markers(printed(family, 57, corners), family)
    assert found.id == 57
    assert np.abs(found.corners - corners).max() < 0.12


@pytest.mark.parametrize("size", [(321, 243), (219, 175)])
def test_odd_sizes_and_a_marker_near_the_images_edge(size):
    (found,) = detect_markers(printed("bch", 57, SQUARE, size))
    assert np.abs(found.corners - SQUARE).max() < 0.12
    assert detect_markers(np.zeros((3, 500), np.uint8)) == []


def test_a_marker_in_deep_shadow_is_found_beside_a_bright_one():
    lit, shaded = printed("bch", 57, SQUARE), printed("bch", 58, SQUARE / 2) // 7
    assert [marker.id for marker in detect_markers(np.hstack([lit, shaded]))] == [57, 58]


def test_aprilgrid_codes_stand_as_kalibr_prints_them():
    assert pack_bits(marker_family("aprilgrid").codes[:2]).tolist() == [0xD5D628584, 0xD97F18B49]


@pytest.mark.parametrize("name", ["0.jpg", "1.jpg"])
def test_real_aprilgrids(shared, cli, name):
    (result,) = cli("detect", shared / "data/aprilgrid" / name, "--family", "AprilGrid", "--json").json
    assert [marker["id"] for marker in result["markers"]] == list(range(36))


def test_phone_pictures_give_as_many_markers_as_aruco(shared):
    stock = StockAruco(marker_family("DICT_6X6_250"), range(250))
    images = [read_grey(file) for file in sorted((shared / "data/phone_box/rgb").iterdir())[::4]]
    ours = sum(len(detect_markers(image, "DICT_6X6_250")) for image in images)
    assert 20 * len(images) >= ours >= sum(len(stock.detect(image)) for image in images) > 150


def test_homographies_are_opencvs():
    quad = np.float32(SQUARE + np.random.default_rng(0).uniform(-30, 30, (4, 2)))
    theirs = cv2.getPerspectiveTransform(np.float32(UNIT_CORNERS[:, :2]), quad)
    assert np.allclose(homographies(quad[None].astype(float))[0], theirs)


def test_texture_holds_no_marker():
    random = np.random.default_rng(0)
    image = np.full((480, 640), 220, np.uint8)
    for top in range(10, 420, 60):
        for left in range(10, 580, 60):
            cells = np.pad(random.integers(0, 2, (6, 6)), 1)
            image[top : top + 48, left : left + 48] = np.kron(cells, np.ones((6, 6))) * 190 + 30
    assert detect_markers(image) == []


@pytest.mark.parametrize(
    ("name", "family", "marker_id"),
    [
        ("bch_nr0100.jpg", "bch", 100),
        ("simple_nr031.jpg", "simple-standard", 31),
        ("simple_nr321.png", "simple-standard", 321),
    ],
)
def test_artoolkitplus_photographs(shared, cli, name, family, marker_id):
    image = shared / "data/artoolkitplus" / f"image_320_240_8_marker_id_{name}"
    (result,) = cli("detect", image, "--family", family, "--json").json
    assert [marker["id"] for marker in result["markers"]] == [marker_id]


def test_artoolkitplus_board(shared):
    ids = [
        m.id
        for m in detect_markers(read_rgb(shared / "data/artoolkitplus/markerboard_480-499.jpg"), "simple")
    ]
    assert len(set(ids)) == len(ids) >= 15
    assert set(ids) <= set(range(480, 500))


@pytest.mark.parametrize("image", ["05/rgb/0173.png", "20/rgb/0013.png"])
def test_real_tless_images_give_what_aruco_finds_and_no_false_id(shared, image):
    field = read_field(shared / "data/tless/frame/recording/field.cfg")
    grey = read_grey(shared / "data/tless/test_primesense" / image)
    found = {marker.id: marker.corners for marker in detect_markers(grey)}
    stock = StockAruco(field.family, field.ids).detect(grey)
    assert len(stock) >= 6
    assert stock.keys() <= found.keys()
    # The field is flat, so one homography carries every rightly named marker to its place.
    drawn = field.corners[[field.index_of[i] for i in found]].reshape(-1, 3)[:, :2]
    seen = np.vstack(list(found.values()))
    H, _ = cv2.findHomography(drawn, seen)
    assert np.abs(cv2.perspectiveTransform(drawn[None], H)[0] - seen).max() < 3


def test_command_draws_skips_a_bad_file_and_suggests_the_family(cli, tmp_path):
    write_image(tmp_path / "a.png", printed("DICT_6X6_250", 9, SQUARE))
    (tmp_path / "b.png").write_bytes(b"no picture")
    outcome = cli("detect", tmp_path / "a.png", tmp_path / "b.png")
    assert "0 markers" in outcome.out
    assert "--family DICT_6X6_1000" in outcome.err
    assert "b.png: not an image" in outcome.err
    cli("detect", tmp_path / "a.png", "--family", "dict_6x6_250", "--draw", tmp_path / "drawn")
    assert np.ptp(read_rgb(tmp_path / "drawn/a-markers.png"), axis=2).max() > 100
    assert "Unknown marker family" in cli("detect", tmp_path / "a.png", "--family", "qr", status=1).err
