import numpy as np
import pytest

from viewsphere.calibration.markers.families import marker_family
from viewsphere.calibration.markers.guessing import guess_family
from viewsphere.io.images import read_rgb


def row_of(family, ids):
    cells = np.hstack([np.pad(marker_family(family).cells(i), 2, constant_values=True) for i in ids])
    return np.uint8(np.kron(cells, np.ones((7, 7))) * 190 + 30)


@pytest.mark.parametrize(
    ("printed", "named"),
    [
        ("bch", "bch"),
        ("simple-standard", "simple-standard"),
        ("DICT_4X4_50", "DICT_4X4_1000"),
        ("DICT_7X7_100", "DICT_7X7_1000"),
        ("DICT_ARUCO_ORIGINAL", "DICT_ARUCO_ORIGINAL"),
        ("DICT_APRILTAG_16H5", "DICT_APRILTAG_16H5"),
        ("DICT_APRILTAG_36H11", "DICT_APRILTAG_36H11"),
    ],
)
def test_the_family_is_named_and_of_nested_dictionaries_the_largest(printed, named):
    assert guess_family([row_of(printed, [3, 11, 17, 26])]) == named


def test_one_short_code_is_no_evidence_however_often_it_is_seen():
    assert guess_family([row_of("DICT_4X4_50", [17])] * 5) is None
    assert guess_family([]) is None


@pytest.mark.parametrize(
    ("folder", "family"),
    [
        ("phone_box/rgb", "DICT_6X6_1000"),
        ("aprilgrid", "aprilgrid"),
        ("desk/rgb", "DICT_APRILTAG_36H11"),
        ("tless/test_primesense/05/rgb", "bch"),
        ("mosd/rgb", None),
    ],
)
def test_real_images(shared, folder, family):
    assert guess_family([read_rgb(min((shared / "data" / folder).iterdir()))]) == family
