"""Tells from colour alone whether the parts moved between two rings, by the places where they stand.

No view shows the bare table under a part. So a part has moved if one ring never shows the table at a place
where the other often does. A gap that only the higher ring sees into does that too, and so does an overhang
for the lower one; but a slide does it both ways at once, and shifting the footprint back undoes both.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np
import scipy

from viewsphere.acquisition.capture.parts import Picture, rectified
from viewsphere.arrays import Array
from viewsphere.calibration.markers.field import MarkerField
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.transforms import view_angles

_CELL = 1.0
"""Millimetres per cell of the top views."""
_SMALLEST_RADIUS = 40.0
"""Millimetres. A field whose markers come nearer to its middle has no bare table to speak of."""
_RIM = (0.7, 0.9)
"""In shares of the radius to the nearest marker: where the table is most likely to be bare."""
_LEAST_REACH = 2.0
"""Millimetres round a place in which the table must be hidden too, since outlines are blurred."""
_LEAST_CHANGE, _NOISE_FACTOR = 8.0, 3.0
"""A grey level is the table's if it is within so many levels of it, or so many deviations of its grain."""
_CHANGE_OF_LIGHT = 0.3
"""The share by which the table's grey may differ from picture to picture."""
_WIDTH_OF_A_THIRD = 0.86
"""The densest third of normal noise spans so many deviations."""
_OFTEN = 0.3
"""The share of a ring's views that show a bare place beside a part. Half of them face its wall."""
_LARGEST_REST = 0.15
"""A slide must leave no more than this share of the contradictions unexplained."""
_LEAST_AREA = 100.0
"""The mm² that must be both left and entered. A 40 mm part that slides 6 mm gives about 150."""


def find_footprint_change(
    field: MarkerField,
    camera: CameraModel,
    before: Sequence[Picture],
    after: Sequence[Picture],
    tolerance: float,
) -> tuple[float, float] | None:
    """The x and y in the world near which a part slid by well over `tolerance` mm, if one is seen to.

    It needs parts that differ from a plain table in their grey, and that stand apart.
    """
    corners = field.corners.reshape(-1, 3)[:, :2]
    radius = float(np.linalg.norm(corners - corners.mean(0), axis=1).min())
    if radius < _SMALLEST_RADIUS or min(len(before), len(after)) < 3:
        return None
    cells = 8 * math.ceil(2 * radius / _CELL / 8)
    first = corners.mean(0) - cells * _CELL / 2
    grid = np.array([[_CELL, 0, 0], [0, _CELL, 0], [*first, 0]])
    outwards = np.hypot(*(np.indices((cells, cells)) - cells / 2)) * _CELL / radius
    rim = (outwards > _RIM[0]) & (outwards < _RIM[1])
    highest_first = sorted((before, after), key=lambda ring: -view_angles(ring[0][1])[0])
    high, low = ([rectified(grid, cells, camera, picture) for picture in ring] for ring in highest_first)
    if not (on_rim := np.concatenate([grey[seen & rim] for grey, seen in high])).size:
        return None
    level, margin = _commonest_grey(on_rim)
    bare = [
        np.mean([_shows_table(*view, rim, level, margin) for view in ring], axis=0) for ring in (high, low)
    ]
    size = 2 * math.ceil(max(tolerance, _LEAST_REACH) / _CELL) + 1
    disc, inside = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (size, size)), outwards < _RIM[1]
    never = [(cv2.dilate(share, disc) == 0) & inside for share in bare]
    often = [(share >= _OFTEN) & inside for share in bare]
    count, groups = cv2.connectedComponents((never[0] | never[1]).astype(np.uint8))
    for group in (groups > 0, *(groups == label for label in range(1, count))):
        if _has_slid([own & group for own in never], often):
            x, y = first + np.argwhere(group).mean(0)[::-1] * _CELL
            return float(x), float(y)
    return None


def _has_slid(footprints: list[Array], bare: list[Array]) -> bool:
    """Whether each ring's footprint lies where the other shows the table, and one shift mends both."""
    standing = [(own & other).sum() * _CELL**2 for own, other in zip(footprints, bare[::-1], strict=True)]
    if min(standing) < _LEAST_AREA:
        return False
    forwards, backwards = (
        scipy.signal.correlate(other.astype(np.float32), own.astype(np.float32), method="fft") * _CELL**2
        for own, other in zip(footprints, bare[::-1], strict=True)
    )
    # A shift must lay the footprints on each other, and not merely off the table.
    overlap = scipy.signal.correlate(*(own.astype(np.float32) for own in footprints[::-1]), method="fft")
    rest = (forwards + backwards[::-1, ::-1])[overlap > overlap.max() / 2].min()
    return bool(rest < _LARGEST_REST * sum(standing))


def _commonest_grey(values: Array) -> tuple[float, float]:
    """The middle of the densest third of grey levels, and how far from it a level is still the same."""
    values, third = np.sort(values), len(values) // 3
    widths = values[third:] - values[: len(values) - third]
    start = int(widths.argmin())
    deviation = float(widths[start]) / _WIDTH_OF_A_THIRD
    return float(values[start + third // 2]), max(_LEAST_CHANGE, _NOISE_FACTOR * deviation)


def _shows_table(grey: Array, seen: Array, rim: Array, level: float, margin: float) -> Array:
    """Where a top view has the table's grey, under its own light. What is out of view may be table too."""
    alike = grey[seen & rim & (np.abs(grey - level) < margin + _CHANGE_OF_LIGHT * level)]
    return (np.abs(grey - (np.median(alike) if alike.size else level)) < margin) | ~seen
