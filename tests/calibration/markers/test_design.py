from importlib.resources import files
from itertools import combinations

import cv2
import numpy as np
import pypdfium2
import pytest

from tests.manual import DOCS, commands
from viewsphere.calibration.intrinsics.board import DEFAULT_DICTIONARY, Board
from viewsphere.calibration.markers.design import TableShape, code_distance, design_field, table_for
from viewsphere.calibration.markers.field import encode_field, read_field
from viewsphere.calibration.markers.pages import RULER_MM
from viewsphere.calibration.markers.sheets import board_sheet, field_sheets
from viewsphere.geometry.transforms import apply, fit_rigid, invert

PX_PER_MM = 5
LARGE = TableShape(diameter=600, free_diameter=370, rim_height=60, facets=32)


def pages(pdf):
    """Grey images of exactly PX_PER_MM, and each page's size in millimetres."""
    for page in pypdfium2.PdfDocument(pdf):
        image = page.render(scale=PX_PER_MM * 25.4 / 72, grayscale=True).to_numpy().squeeze().copy()
        size = np.array(page.get_size()) * 25.4 / 72
        yield image, size / image.shape[::-1], size


@pytest.mark.parametrize(
    "diameter, size, facets", [(400, 32, None), (150, 20, None), (500, 25, 4), (900, 60, 7)]
)
def test_markers_lie_on_the_table_with_white_between(diameter, size, facets):
    table = table_for(diameter, size, facets=facets)
    field = design_field(table, marker_size=size)
    on_plate = field.T_world_marker[:, 2, 2] > 0.5
    plate = field.corners[on_plate]
    radii = np.linalg.norm(plate, axis=2)
    assert len(plate) >= 8 and np.allclose(plate[..., 2], 0)
    assert table.free_diameter / 2 < radii.min() and radii.max() < diameter / 2
    grown = np.float32(plate + 0.24 * (plate - plate.mean(1, keepdims=True)))[..., :2].copy()
    assert all(cv2.intersectConvexConvex(a, b)[0] == 0 for a, b in combinations(grown, 2))
    assert (~on_plate).sum() >= table.facets
    for corners, T in zip(field.corners[~on_plate], field.T_world_marker[~on_plate], strict=True):
        assert np.allclose(corners @ T[:3, 2], diameter / 2) and T[2, 1] == pytest.approx(1)
        local = np.array([apply(invert(facet), corners) for facet in table.T_world_facet])
        room = [table.facet_width / 2 - size / 8, table.rim_height / 2 - size / 8, 1e-6]
        assert (np.abs(local) < room).all((1, 2)).sum() == 1


@pytest.mark.parametrize("family, least", [("bch", 12), ("simple", 8), ("DICT_5X5_250", 6)])
def test_ids_stay_apart_under_rotation(family, least):
    field = design_field(TableShape(), family, seed=3)
    turned = np.array([np.rot90(field.family.cells(i), k).ravel() for i in field.ids for k in range(4)])
    distances = (turned[:, None] != turned).sum(2) + 99 * np.eye(len(turned), dtype=int)
    assert distances.min() == code_distance(field.family, field.ids) >= least
    assert set(field.ids) != set(design_field(TableShape(), family, seed=4).ids)


@pytest.mark.parametrize("name, table, size", [("table-400", TableShape(), 32), ("table-600", LARGE, 40)])
def test_ready_fields_can_be_printed_again(name, table, size):
    stored = (files("viewsphere.configs") / f"fields/{name}.cfg").read_text()
    assert encode_field(design_field(table, marker_size=size)) == stored


@pytest.mark.parametrize(
    "paper, page_size, table",
    [("a4", (297, 210), TableShape()), ("Letter", (279.4, 215.9), table_for(330, 32, 200, facets=4))],
)
def test_sheets_hold_every_marker_once_at_true_size(paper, page_size, table):
    field = design_field(table, "DICT_6X6_250")
    settings = cv2.aruco.DetectorParameters()
    settings.cornerRefinementMethod = cv2.aruco.CORNER_REFINE_SUBPIX
    settings.adaptiveThreshWinSizeMin = settings.adaptiveThreshWinSizeMax
    detector = cv2.aruco.ArucoDetector(cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_6X6_250), settings)
    printed = []
    for image, mm_per_px, size in list(pages(field_sheets(table, field, paper)))[1:]:
        assert size == pytest.approx(page_size, abs=0.01)
        corners, ids, _ = detector.detectMarkers(cv2.threshold(image, 100, 255, cv2.THRESH_TRUNC)[1] * 2)
        indices = [field.index_of[marker] for marker in ids.ravel()]
        measured = np.pad(np.vstack(corners) * mm_per_px * (1, -1), ((0, 0), (0, 0), (0, 1)))
        for quad, marker in zip(corners, ids.ravel(), strict=True):
            grown = np.int32(quad + 0.05 * (quad - quad.mean(1)))
            darkness = 255 - image[cv2.fillPoly(np.zeros_like(image), grown, 1) > 0]
            ink_mm2 = darkness.sum() / 255 * mm_per_px.prod()
            assert 8 * np.sqrt(ink_mm2 / (~field.family.cells(marker)).sum()) == pytest.approx(32, abs=0.05)
        if field.T_world_marker[indices[0], 2, 2] > 0.5:
            source, target = measured.reshape(-1, 3), field.corners[indices].reshape(-1, 3)
            T = fit_rigid(source, target)
            assert T[2, 2] > 0 and np.abs(apply(T, source) - target).max() < 0.2
            assert measured.mean(1).var(0).sum() == pytest.approx(
                field.corners[indices].mean(1).var(0).sum(), 1e-3
            )
        printed += indices
    assert sorted(printed) == list(range(len(field)))
    for strip, pitch in ((image[::-1], mm_per_px), (image.T[:, ::-1], mm_per_px[::-1])):
        ticks = np.flatnonzero(
            strip[round(8.75 / pitch[1]), round(19.5 / pitch[0]) : round(170.5 / pitch[0])] < 240
        )
        assert np.ptp(ticks) * pitch[0] == pytest.approx(RULER_MM, abs=0.3)


@pytest.mark.parametrize(
    "board", [Board(), Board(columns=5, rows=8, square=22, dictionary=DEFAULT_DICTIONARY)]
)
def test_opencv_reads_the_printed_board_at_true_size(board):
    ((image, mm_per_px, _),) = pages(board_sheet(board))
    if board.dictionary:
        corners, ids, _, _ = cv2.aruco.CharucoDetector(board.charuco()).detectBoard(image)
        assert ids.ravel().tolist() == list(range(40))
    else:
        corners = cv2.findChessboardCorners(image, (9, 6))[1]
    measured = np.pad(corners.reshape(-1, 2) * mm_per_px, ((0, 0), (0, 1)))
    assert np.abs(apply(fit_rigid(measured, board.points), measured) - board.points).max() < 0.15


def test_the_pages_command_gives_the_ready_field(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli(*commands("marker-field.md")[0])
    assert (tmp_path / "field.cfg").read_text() == (DOCS.parent / "configs/fields/table-400.cfg").read_text()
    assert len(list(tmp_path.glob("field*.pdf"))) == 3


def test_the_command_writes_a_kit_and_keeps_another_field(cli, tmp_path):
    path, options = (
        tmp_path / "mön table/field.cfg",
        ["--diameter", 200, "--marker-size", 20, "--paper", "plotter"],
    )
    made = cli("field", "-o", path, *options, "--json").json
    assert len(read_field(path)) == made["markers"]
    assert [len(pypdfium2.PdfDocument(file)) for file in made["files"][1:]] == [3, 1, 1]
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    assert "--force" in cli("field", "-o", path, *options, "--seed", 1, status=1).err
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before


@pytest.mark.parametrize(
    "options, cause",
    [
        (["--diameter", 0.4], "millimetres"),
        (["--diameter", "nan"], "millimetres"),
        (["--free-diameter", 380], "No ring"),
        (["--rim-height", 30], "too low"),
        (["--facets", 60], "at most 28"),
        (["--family", "DICT_4X4_50"], "larger family"),
        (["--paper", "a5"], "Unknown paper"),
        (["--board", "9 by 6"], "not a board size"),
        (["--square", 60], "does not fit"),
        (["--diameter", 3000, "--marker-size", 5, "--free-diameter", 0], "limit"),
    ],
)
def test_a_field_that_cannot_be_made_leaves_nothing(cli, tmp_path, options, cause):
    assert cause in cli("field", "-o", tmp_path / "field.cfg", *options, status=1).err
    assert not list(tmp_path.iterdir())
