"""Which of the turns that keep a model's body in place also keep its features: holes, notches and pins.

Any feature that cameras can see counts, with one exception that follows BOP. A moulded part that is covered
in threads, ribs and seams has no exact symmetry, and BOP gives such parts that of their body.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.mesh import unit
from viewsphere.geometry.surface import OrientedPoints
from viewsphere.geometry.transforms import apply, turn
from viewsphere.symmetry.appearance import Appearance, Finish, smallest_feature
from viewsphere.symmetry.near_symmetries import Shape

_NOISE_IN_MEDIANS = 7.5
"""A scan's noise and a mesh's facets reach this many times the median gap between a surface and its turn."""
_SCAN_TRIANGLE, _EXACT_MM = 0.03, 0.02
"""A scan has triangles this small, in diameters, and lies further than this from its turned copy."""
_SCAN_ARTEFACTS = 2.2
"""A scan's artefacts reach this many pixels: it rounds edges and fills hollows, differently on each side."""
_INTRICATE = 1.0
"""A part with more `Finish.relief` is intricate. T-LESS's CAD models have 1.3 to 3.2, and flanges, gears and
heat sinks have up to 0.6."""
_ONE_FEATURE = 0.003, 0.03
"""One feature changes this range of an intricate part's pixels. Less is lost in its relief, and more is the
relief itself."""
_STEEPEST_FACETS = np.sin(np.radians(9))
"""The median slope of a circle drawn with ten sides. With fewer it is meant as a polygon."""
ODD_ANGLES = (137.5, 47.0)
"""These angles in degrees test a continuous symmetry. No ring of features falls on itself at both."""
_HIGHEST_ORDER = 120
"""A ring of up to this many features, such as a gear's teeth, is recognised."""
_PRIMES = [n for n in range(2, _HIGHEST_ORDER) if all(n % k for k in range(2, n))]
_TRIED_STEPS = 8
"""An order is tested at this many of its multiples."""
_WALL = 0.5
"""The sine of the angle at which a surface faces round an axis, from which it is the wall of a feature."""
_FLIP_STEP_DEGREES = 0.5
"""The axis of a half turn is sought round a continuous axis in steps of this angle."""
_SAMPLE_POINTS = 2000
"""The facets' slopes and depths are measured at this many points."""
_FACET_QUANTILE = 0.85
"""The facets' depth is taken at this quantile, which passes over the few points on other features."""


class Features:
    """The test of whether a symmetry of a model's body also keeps its visible features.

    `turns` are (n, 4, 4) symmetries of the body, and `axes` the (direction, point) of its continuous ones.
    How well the turns hold for most of the surface tells the mesh's noise, which a feature must exceed.
    """

    def __init__(self, shape: Shape, turns: Array, axes: Sequence[tuple[Array, Array]]) -> None:
        self.shape, diameter = shape, shape.mesh.diameter
        slopes = [np.median(_slopes(shape.surface[:_SAMPLE_POINTS], *axis)) for axis in axes]
        self._is_polygon = bool(slopes and min(slopes) > _STEEPEST_FACETS and not self._finish.is_rough)
        gap, smallest = diameter * float(np.median(shape.deviations(turns[:24]))), smallest_feature(diameter)
        areas = shape.mesh.face_areas
        is_fine = np.average(areas, weights=areas) < (_SCAN_TRIANGLE * diameter) ** 2 / 2
        is_scan = bool(is_fine and gap > _EXACT_MM and self._finish.relief < _INTRICATE)
        noise = max(_NOISE_IN_MEDIANS * gap, _SCAN_ARTEFACTS * smallest * is_scan)
        facets = [_facet_depth(shape.surface[:_SAMPLE_POINTS], *axis) for axis in axes]
        allowances = [] if self._is_polygon else [noise, *facets]
        self._appearance = Appearance(shape.mesh, max([smallest, *allowances]), may_be_open=is_scan)

    @cached_property
    def _finish(self) -> Finish:
        return Finish(self.shape.mesh)

    def allow(self, motion: Array) -> bool:
        """Whether a symmetry of the body is one of the whole model."""
        return not self._appearance.is_changed_by(motion) or self._changes_only_relief(motion)

    def _changes_only_relief(self, motion: Array) -> bool:
        least, most = _ONE_FEATURE
        return self._finish.relief > _INTRICATE and not least < self._appearance.changed_share(motion) < most

    def allowed(self, motions: Array) -> list[Array]:
        """Returns those of a group's members that are allowed. A product of two such needs no rendering."""
        kept: list[Array] = []
        landmarks = self.shape.landmarks[:4]
        for motion in motions:
            earlier = np.reshape(kept, (-1, 4, 4))
            products = (earlier[:, None] @ earlier[None, :24]).reshape(-1, 4, 4)
            gaps = np.abs(apply(products, landmarks) - apply(motion, landmarks)).max((1, 2), initial=0)
            if (gaps < self._appearance.tolerance).any() or self.allow(motion):
                kept.append(motion)
        return kept

    def turn_freely(self, direction: Array, point: Array) -> bool:
        """Whether the whole model looks the same at any angle about an axis of its body.

        An intricate part's relief is ignored, but a hole that one can see through still breaks the symmetry.
        """
        if self._is_polygon:
            return False
        turns = [turn(direction, degrees, point) for degrees in ODD_ANGLES]
        if not any(map(self._appearance.is_changed_by, turns)):
            return True
        return self._changes_only_relief(turns[0]) and not any(map(self._appearance.closes_a_hole, turns))

    def turns_about(self, direction: Array, point: Array) -> Array:
        """Returns the rotations about an axis of the body that keep the features, the identity first."""
        return turns_that_keep(self._appearance.is_changed_by, direction, point)

    def best_flip(self, direction: Array, point: Array, flip: Array) -> Array:
        """Returns, of the half turns that reverse an axis as `flip` does, the best for the features."""
        surface, target = self.shape.surface, self.shape.target
        walls = surface[np.flatnonzero(_slopes(surface, direction, point) > _WALL)[:300]]
        if not len(walls):
            return flip
        flips = np.array([turn(direction, angle, point) for angle in np.arange(0, 360, _FLIP_STEP_DEGREES)])
        flips = flips @ flip
        gaps, cosines, _ = target.gaps(walls, flips)
        return flips[(np.minimum(gaps / target.cell, 1) - cosines).mean(1).argmin()]


def turns_that_keep(is_changed_by: Callable[[Array], bool], direction: Array, point: Array) -> Array:
    """Returns the largest ring of rotations about an axis that change nothing, the identity first."""

    def divides_order(count: int) -> bool:
        # One step of many is too small to move a feature off itself, so the long ones come first.
        steps = np.unique(np.linspace(1, count // 2, _TRIED_STEPS).round())[::-1]
        return not any(is_changed_by(turn(direction, 360 * step / count, point)) for step in steps)

    order = 1
    for prime in _PRIMES:
        while order * prime <= _HIGHEST_ORDER and divides_order(order * prime):
            order *= prime
    return np.array([turn(direction, 360 * step / order, point) for step in range(order)])


def _facet_depth(cloud: OrientedPoints, direction: Array, point: Array) -> float:
    """Returns how many millimetres the facets of a round surface lie inside it, with a margin.

    At radius r, a point of a facet that leans by the angle a lies r a² / 2 outside the facet's middle.
    """
    slopes, radii = (
        _slopes(cloud, direction, point),
        np.linalg.norm(np.cross(direction, cloud.points - point), axis=1),
    )
    on_facets = (slopes < 2 * _STEEPEST_FACETS) & (np.abs(cloud.normals @ direction) < _WALL)
    return float(np.quantile((radii * slopes**2)[on_facets], _FACET_QUANTILE)) if on_facets.any() else 0.0


def _slopes(cloud: OrientedPoints, direction: Array, point: Array) -> Array:
    """Returns how far each normal leans round an axis: 0 on a surface of revolution, and up to 1."""
    return np.abs((unit(np.cross(direction, cloud.points - point)) * cloud.normals).sum(1))
