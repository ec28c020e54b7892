"""Telling from images which family their markers belong to."""

import math
from collections.abc import Iterable

from viewsphere.arrays import Array
from viewsphere.calibration.markers.detect import detect_markers
from viewsphere.calibration.markers.families import Family, marker_family
from viewsphere.io.images import to_grey

_CANDIDATES = (
    "bch", "simple", "bch-standard", "simple-standard", "aprilgrid",
    "DICT_4X4_1000", "DICT_5X5_1000", "DICT_6X6_1000", "DICT_7X7_1000",
    "DICT_ARUCO_ORIGINAL", "DICT_ARUCO_MIP_36H12",
    "DICT_APRILTAG_16H5", "DICT_APRILTAG_25H9", "DICT_APRILTAG_36H10", "DICT_APRILTAG_36H11",
)  # fmt: skip
"""Every family but OpenCV's dictionaries of 50, 100 and 250 codes, which are the start of those of 1000."""
_LEAST_EVIDENCE_BITS = 20
"""Odds of a million to one against chance. One 6×6 marker gives that, or two 5×5 ones, or three 4×4 ones."""
_SMALLEST_DICTIONARY = 50


def guess_family(images: Iterable[Array]) -> str | None:
    """Names the marker family that some uint8 RGB or grey `images` show.

    A few images from different viewpoints are enough. Where they show several families, the one with the most
    markers in view is named. Of OpenCV's nested dictionaries the largest is named, such as "DICT_6X6_1000"
    for markers of "DICT_6X6_250": the ids are the same, and other images may show higher ones.

    Returns None if there are no markers, or so few of a small dictionary that they could be chance patterns.
    """
    seen: dict[Family, list[int]] = {marker_family(name): [] for name in _CANDIDATES}
    for image in images:
        grey = to_grey(image)
        for family, ids in seen.items():
            ids += [marker.id for marker in detect_markers(grey, family)]
    # A chance pattern gives the same id in every image, so each id is evidence only once.
    proven = [family for family, ids in seen.items() if _evidence(family, set(ids)) >= _LEAST_EVIDENCE_BITS]
    return max(proven, key=lambda family: _evidence(family, seen[family])).name if proven else None


def _evidence(family: Family, ids: Iterable[int]) -> float:
    """In bits, how unlikely it is that random patterns read as ids this low, in one of their four turns."""
    return sum(family.codes[0].size - math.log2(4 * max(i + 1, _SMALLEST_DICTIONARY)) for i in ids)
