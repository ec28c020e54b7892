"""Designs a marker field for a table: rings on the plate, and a row on the flat facets of its rim."""

import math
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from viewsphere import limits
from viewsphere.arrays import Array
from viewsphere.calibration.markers.families import DEFAULT_FAMILY, Family, marker_family
from viewsphere.calibration.markers.field import MarkerField
from viewsphere.errors import InputError
from viewsphere.geometry.transforms import rigid, turn
from viewsphere.io.documents import Schema, validate

MIN_MARKER_MM = 5.0
_USUAL_MARKER_MM = 32.0
_MARGIN = 0.2
"""White paper between a marker and an edge or fold, in marker sizes."""
_GAP = 0.35
"""The white paper between two markers, in marker sizes."""
_ONE_RING = 3.2
"""The part of the diameter that a single ring takes with its margins, in marker sizes."""
_EDGE_COUNT_JITTER = 4
"""The noise on each code's count of cell edges, by which seeds choose different ids."""
_MIN_PLATE_MARKERS = 4
_MIN_DISTANCE_BITS = 2
"""The least Hamming distance between codes, at which one wrong bit is still noticed."""


class TableShape(Schema):
    """A plate with a rim of flat facets below its edge. Lengths are millimetres.

    Facet 0 faces -y, and the rest follow anticlockwise. Values out of range raise pydantic's
    `ValidationError`.
    """

    diameter: float = Field(default=400, ge=50, le=3000)
    """The width across the flats, so that the rim fits round a circular table of this diameter."""
    free_diameter: float = Field(default=210, ge=0)
    """The diameter of the dark centre, which is left free for the objects."""
    rim_height: float = Field(default=50, ge=0, le=500)
    """The height of the rim, or 0 for a table without markers on its side."""
    facets: int = Field(default=24, ge=3, le=360)
    """The number of the rim's flat sides."""

    @model_validator(mode="after")
    def _check_centre(self) -> Self:
        if self.free_diameter >= self.diameter:
            raise ValueError("the free centre must be smaller than the table")
        return self

    @property
    def facet_width(self) -> float:
        """The width of one facet, in millimetres."""
        return self.diameter * math.tan(math.pi / self.facets)

    @property
    def T_world_facet(self) -> Array:
        """(facets, 4, 4), each at its facet's centre: x to the right as seen from outside, y up, z out."""
        first = rigid(translation=(0, -self.diameter / 2, -self.rim_height / 2)) @ turn((1, 0, 0), 90)
        return np.array([turn((0, 0, 1), 360 * k / self.facets) @ first for k in range(self.facets)])

    @property
    def outline(self) -> Array:
        """(facets, 3) corners of the plate, anticlockwise from above. Facet k runs from corner k to k + 1."""
        return self.T_world_facet[:, :3] @ [-self.facet_width / 2, self.rim_height / 2, 0, 1]


def most_facets(diameter: float, marker_size: float) -> int:
    """The roundest rim whose facets hold a marker each, in a multiple of four where it can be."""
    count = min(int(math.pi / math.atan(marker_size * (1 + 2 * _MARGIN) / diameter)), 360)
    return max(count - count % 4, 3)


def _check_marker_size(size: float, diameter: float) -> None:
    if not MIN_MARKER_MM <= size <= diameter < math.inf:
        raise InputError(
            f"Markers of {size:g} mm on a table of {diameter:g} mm cannot be designed. Give both in"
            f" millimetres, with markers from {MIN_MARKER_MM:g} mm up."
        )


def table_for(
    diameter: float,
    marker_size: float,
    free_diameter: float | None = None,
    rim_height: float | None = None,
    facets: int | None = None,
) -> TableShape:
    """Completes a table's shape to suit the markers: two rings on the plate if they fit, and a rim."""
    _check_marker_size(marker_size, diameter)
    usual, scale = TableShape(), marker_size / _USUAL_MARKER_MM
    inside_rings = diameter - (usual.diameter - usual.free_diameter) * scale
    if inside_rings < diameter / 3:
        inside_rings = max(diameter - _ONE_RING * marker_size, 0)
    shape = {
        "diameter": diameter,
        "free_diameter": inside_rings if free_diameter is None else free_diameter,
        "rim_height": usual.rim_height * scale if rim_height is None else rim_height,
        "facets": min(usual.facets, most_facets(diameter, marker_size)) if facets is None else facets,
    }
    return validate(TableShape, shape, "The table")


def _plate_poses(table: TableShape, size: float) -> list[Array]:
    poses: list[Array] = []
    half = size / 2
    reach = table.diameter / 2 - _MARGIN * size
    while reach > size:
        radius = math.sqrt(reach**2 - half**2) - half
        inner = radius - half
        if inner < max(table.free_diameter / 2 + _MARGIN * size, half):
            break
        count = int(math.pi / math.atan((1 + _GAP) * half / inner))
        first = rigid(translation=(0, -radius, 0))
        poses += [turn((0, 0, 1), 360 * k / count) @ first for k in range(count)]
        reach = inner - _GAP * size
    return poses


def _rim_poses(table: TableShape, size: float) -> list[Array]:
    if not table.rim_height:
        return []
    needed = size * (1 + 2 * _MARGIN)
    if table.rim_height < needed - 1e-9:
        raise InputError(
            f"A rim of {table.rim_height:g} mm is too low for markers of {size:g} mm, which need"
            f" {needed:g} mm. Use smaller markers, a higher rim, or a rim of 0."
        )
    if table.facet_width < needed - 1e-9:
        raise InputError(
            f"{table.facets} facets are too narrow for markers of {size:g} mm."
            f" Use at most {most_facets(table.diameter, size)}, or smaller markers."
        )
    count = int(table.facet_width / needed + 1e-9)
    offsets = (np.arange(count) - (count - 1) / 2) * table.facet_width / count
    return [T @ rigid(translation=(x, 0, 0)) for T in table.T_world_facet for x in offsets]


def _own_distances(words: Array) -> Array:
    return np.bitwise_count(words[:, 1:] ^ words[:, :1]).min(1)


def code_distance(family: Family, ids: Array) -> int:
    """The least Hamming distance among these codes, and from each to itself, under rotation."""
    words = family.words[ids]
    others = (np.bitwise_count(words[i + 1 :] ^ words[i, 0]).min() for i in range(len(words) - 1))
    return int(min([_own_distances(words).min(), *others]))


def choose_ids(family: Family, count: int, seed: int = 0) -> Array:
    """`count` ids as far apart under rotation as a greedy search finds them.

    BCH codes differ by 9 bits, but by as few as 2 after a rotation.
    """
    codes, random = family.codes, np.random.default_rng(seed)
    edges = (codes[:, 1:] != codes[:, :-1]).sum((1, 2)) + (codes[:, :, 1:] != codes[:, :, :-1]).sum((1, 2))
    # Poses are fitted to cell edges, so busy codes come first.
    order = np.argsort(-edges + random.normal(0, _EDGE_COUNT_JITTER, len(codes)))
    words = family.words[order]
    own = _own_distances(words)
    for distance in range(int(own.max()), _MIN_DISTANCE_BITS - 1, -1):
        free = np.flatnonzero(own >= distance)
        chosen: list[int] = []
        while len(free) and len(chosen) < count:
            chosen.append(free[0])
            free = free[np.bitwise_count(words[free] ^ words[free[0], 0]).min(1) >= distance]
        if len(chosen) == count:
            return random.permutation(order[chosen])
    raise InputError(
        f"Family {family.name} has no {count} codes that stay apart under rotation."
        " Use a larger family, or larger markers so that fewer are needed."
    )


def design_field(
    table: TableShape, family: str = DEFAULT_FAMILY, marker_size: float = _USUAL_MARKER_MM, seed: int = 0
) -> MarkerField:
    """Lays out as many markers as fit: the plate's rings from the outside in, then the rim.

    Args:
        table: The table's shape.
        family: The marker family's name.
        marker_size: The width of each marker's black square, in millimetres.
        seed: It picks the ids, which are chosen for a large Hamming distance.

    Returns:
        The field. Its world frame is at the plate's centre, with z up.

    Raises:
        InputError: If the markers do not fit the plate or the rim, or the family is unknown or has too few
            codes.
    """
    _check_marker_size(marker_size, table.diameter)
    if (table.diameter**2 - table.free_diameter**2) / marker_size**2 > 2 * limits.MAX_MARKERS:
        raise InputError(f"That field would pass the limit of {limits.MAX_MARKERS} markers. Use larger ones.")
    plate = _plate_poses(table, marker_size)
    if len(plate) < _MIN_PLATE_MARKERS:
        raise InputError(
            f"No ring of {marker_size:g} mm markers fits between a free centre of {table.free_diameter:g} mm"
            f" and a table of {table.diameter:g} mm. Use smaller markers or a smaller free centre."
        )
    poses, codes = np.array(plate + _rim_poses(table, marker_size)), marker_family(family)
    ids = choose_ids(codes, len(poses), seed)
    return MarkerField(codes, ids, np.full(len(poses), float(marker_size)), poses)
