"""Regions made of superpixels, and the measurements by which two of them are judged to be one object.

Positions are in the table's frame, so z is height and "upright" means something.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from viewsphere.arrays import Array, kernel
from viewsphere.geometry.mesh import unit
from viewsphere.segmentation.pixels import border_pixels, depth_jumps, dot, mean_by, sum_by, unique_pairs
from viewsphere.segmentation.scene import TabletopScene

FEATURE_COUNT = 119
_SAMPLES = 20
"""Superpixels that stand for a region where regions are compared piece by piece."""
_FARTHEST_PARTNER_MM = 330
_MOST_DISTANT_PAIRS = 4000
_COMPASS = np.array([np.cos(np.arange(12) * np.pi / 6), np.sin(np.arange(12) * np.pi / 6)])


@dataclass(frozen=True, eq=False)
class Pieces:
    """A frame's superpixels: all that merging needs to know of it."""

    sites: Array
    """Per superpixel: position, normal, then column, row and depth in `depth`, and the pixel count."""
    moments: Array
    """Per superpixel: sums over its pixels of the products of (1, position, normal, the normal's moment)."""
    reach: Array
    """Per superpixel: how far it extends up, down and in twelve level directions."""
    first: Array
    second: Array
    borders: Array
    """Per pair (first, second), both ways round: sums over their common border."""
    contact: Array
    """Per superpixel: border pixels that run into the table, and that hide it."""
    depth: Array

    @classmethod
    def of(cls, scene: TabletopScene, labels: Array) -> Self:
        count, R = int(labels.max()), scene.table.T_table_camera[:3, :3]
        at = np.flatnonzero(labels)
        owner = labels.take(at) - 1
        points, normals = scene.points.reshape(-1, 3), scene.normals.reshape(-1, 3)
        heights = scene.table.height[scene.window].ravel()
        columns = [
            points.take(at, 0),
            normals.take(at, 0),
            *np.divmod(at, labels.shape[1])[::-1],
            heights.take(at),
        ]
        means, pixels = mean_by(owner, np.column_stack(columns), count), np.bincount(owner, minlength=count)
        centres = np.column_stack([means[:, :3] @ R[:2].T, means[:, 8]])
        facing = unit(means[:, 3:6] @ R.T)
        sites = np.column_stack([centres, facing, means[:, 6:8], means[:, 2], pixels])
        moment = centres[:, 0] * facing[:, 1] - centres[:, 1] * facing[:, 0]
        terms = np.column_stack([np.ones(count), centres, facing, moment])
        moments = (pixels[:, None, None] * terms[:, :, None] * terms[:, None]).reshape(count, 64)

        a, b, hole = border_pixels(scene.points, labels).T
        a, b, hole = np.r_[a, b], np.r_[b, a], np.r_[hole, hole]
        inside = labels.take(a) > 0
        a, b, hole = a[inside], b[inside], hole[inside]
        first, second = labels.take(a) - 1, labels.take(b) - 1
        reach = _reach(first, points.take(a, 0) @ R[:2].T, heights.take(a), centres)
        step = (points[b, 2] - points[a, 2]) / depth_jumps((points[a, 2] + points[b, 2]) / 2)
        smooth = np.abs(step) < 1 + 0.3 * hole
        table = second < 0
        contact = sum_by(first[table], np.column_stack([smooth, ~smooth])[table], count)
        a, b, hole, step, smooth, first, second = (
            x[~table] for x in (a, b, hole, step, smooth, first, second)
        )
        offset = centres[second] - centres[first]
        chord = unit(offset)
        bend = dot(facing[first] - facing[second], chord)
        along_border = [
            np.ones(len(a)),
            smooth & (hole == 0),
            ~smooth & (step > 0),
            ~smooth & (step < 0),
            hole > 0,
            np.log1p(hole),
            np.log1p(np.abs(step)),
            np.arcsinh(step),
            np.arcsinh(heights.take(b) - heights.take(a)) / 2,
            np.sqrt(np.maximum(1 - dot(normals.take(a, 0), normals.take(b, 0)), 0)),
            np.sqrt(np.maximum(1 - dot(facing[first], facing[second]), 0)),
            bend,
            np.maximum(bend, 0),
            smooth & (bend < 0.1),
            smooth & (bend > 0.35),
            dot(facing[first], chord),
            dot(facing[second], chord),
            np.arcsinh(dot(facing[first], offset) / 2),
            np.arcsinh(dot(facing[second], offset) / 2),
            facing[first, 2],
            facing[second, 2],
            heights.take(a),
            heights.take(b),
        ]
        first, second, which = unique_pairs(first, second, count)
        borders = sum_by(which, np.column_stack(along_border), len(first))
        return cls(sites, moments, reach, first, second, borders, contact, scene.points[..., 2].copy())


def _reach(owner: Array, level: Array, heights: Array, centres: Array) -> Array:
    """From border pixels; the centres stand in for a superpixel that has none."""
    level, heights = np.vstack([level, centres[:, :2]]), np.r_[heights, centres[:, 2]]
    extents = np.column_stack([heights, -heights, level @ _COMPASS])
    return _max_by(np.r_[owner, np.arange(len(centres))], extents)


def _max_by(groups: Array, values: Array) -> Array:
    order = np.argsort(groups, kind="stable")
    return np.maximum.reduceat(values[order], np.flatnonzero(np.diff(groups[order], prepend=-1)))


def _soft(millimetres: Array, unit_mm: float = 5.0) -> Array:
    """Linear near zero and logarithmic beyond, which is how lengths matter here."""
    return np.arcsinh(millimetres / unit_mm)


class _Shape:
    """Fits to regions, or to unions of two, from their moments."""

    def __init__(self, moments: Array) -> None:
        self.pixels = moments[:, 0]
        products = moments.reshape(-1, 8, 8) / self.pixels[:, None, None]
        mean = products[:, 0, 1:]
        spread = products[:, 1:, 1:] - mean[:, :, None] * mean[:, None]
        self.centre, self.normal = mean[:, :3], unit(mean[:, 3:6])
        scatter, cross = spread[:, :3, :3], spread[:, :3, 3:6]
        self.size = np.sqrt(np.maximum(np.einsum("nii->n", scatter), 0) + 1)
        thickness = np.einsum("ni,nij,nj->n", self.normal, scatter, self.normal)
        turning = np.maximum(np.einsum("nii->n", spread[:, 3:6, 3:6]), 0)
        # On a cylinder or a sphere the normal is a linear function of position.
        explained = np.einsum("nij,nij->n", cross, np.linalg.solve(scatter + 4 * np.eye(3), cross))
        # On an upright surface of revolution every normal's line meets the axis.
        xx, xy, yy = products[:, 4, 4], products[:, 4, 5], products[:, 5, 5]
        xm, ym, mm = products[:, 4, 7], products[:, 5, 7], products[:, 7, 7]
        pull = 2e-3
        u, v = ym + pull * self.centre[:, 0], -xm + pull * self.centre[:, 1]
        determinant = (yy + pull) * (xx + pull) - xy * xy
        ax, ay = (u * (xx + pull) + v * xy) / determinant, (v * (yy + pull) + u * xy) / determinant
        self.axis = np.column_stack([ax, ay])
        miss = mm - 2 * (ax * ym - ay * xm) + ax * ax * yy - 2 * ax * ay * xy + ay * ay * xx
        self._level_scatter = scatter[:, 0, 0] + scatter[:, 1, 1]
        self.fits = np.column_stack(
            [
                np.log(self.size),
                _soft(np.sqrt(np.maximum(thickness, 0)), 1),
                np.sqrt(turning),
                np.sqrt(np.maximum(turning - explained, 0)),
                np.einsum("nii->n", cross) / self.size,
                _soft(np.sqrt(np.maximum(miss, 0) / (xx + yy + 0.02)), 2),
                np.sqrt(np.maximum(xx * yy - xy * xy, 0)),
                _soft(self.radius_about(self.axis), 20),
                mean[:, 5],
            ]
        )

    def radius_about(self, axis: Array, which: Array | slice = slice(None)) -> Array:
        apart = self.centre[which, :2] - axis
        return np.sqrt(np.maximum(dot(apart, apart) + self._level_scatter[which], 0))


def describe_pairs(pieces: Pieces, region_of: Array, distant: bool) -> tuple[Array, Array, Array]:
    """Pairs of regions, the larger first, and a row of features for each.

    With `distant`, regions that have no common border are paired too, as the halves of a hidden object are.
    """
    count = int(region_of.max()) + 1
    moments = sum_by(region_of, pieces.moments, count)
    shape, reach = _Shape(moments), _max_by(region_of, pieces.reach)
    rank = np.argsort(np.argsort(-shape.pixels, kind="stable"))
    first, second = region_of[pieces.first], region_of[pieces.second]
    outer = first != second
    first, second, sums = first[outer], second[outer], pieces.borders[outer]
    outline = np.hstack([sum_by(first, sums[:, :5], count), sum_by(region_of, pieces.contact, count)])
    forward = rank[first] < rank[second]
    first, second, sums = first[forward], second[forward], sums[forward]
    if distant:
        more_first, more_second = _nearby(shape, rank)
        first, second = np.r_[first, more_first], np.r_[second, more_second]
    a, b, which = unique_pairs(first, second, count)
    border = sum_by(which[: len(sums)], sums, len(a))
    length = border[:, 0]
    mean = border[:, 1:] / np.maximum(length, 1)[:, None]

    perimeter = outline[:, 0] + outline[:, 5] + outline[:, 6] + 1
    depth = mean_by(region_of, pieces.sites[:, 8:9], count)[:, 0]
    alone = np.column_stack(
        [
            np.log(shape.pixels),
            shape.fits,
            outline[:, 1:] / perimeter[:, None],
            np.log(perimeter),
            _soft(reach[:, 0], 20),
            _soft(-reach[:, 1]),
            _soft(reach[:, 0] + reach[:, 1]),
            _soft(_widths(reach).min(1), 20),
            _soft(_widths(reach).max(1), 20),
        ]
    )
    union, both = _Shape(moments[a] + moments[b]), np.maximum(reach[a], reach[b])
    offset, beyond = shape.centre[b] - shape.centre[a], reach[b] - reach[a]
    gap = -(reach[a, 2:] + np.roll(reach[b, 2:], 6, 1))
    below_tops = np.column_stack([reach[a, 0] - mean[:, -2], reach[b, 0] - mean[:, -1]])
    over_feet = np.column_stack([reach[a, 1] + mean[:, -2], reach[b, 1] + mean[:, -1]])
    together = [
        np.log(depth[a] / 800),
        np.log1p(length),
        length / perimeter[a],
        length / perimeter[b],
        np.log1p(border[:, [1, 13, 14]]),
        mean[:, :-2],
        _soft(np.hstack([below_tops, over_feet])) * (length > 0)[:, None],
        union.fits,
        _soft(np.sort(_widths(both), 1)[:, [0, -1]], 50),
        np.sqrt(np.maximum(1 - dot(shape.normal[a], shape.normal[b]), 0)),
        _soft(dot(shape.normal[a], offset), 2),
        _soft(dot(shape.normal[b], offset), 2),
        _soft(beyond[:, :2], 3),
        _soft(reach[a, :2] + reach[b, 1::-1]),
        _soft(np.sort(beyond[:, 2:], 1)[:, [0, 3, 8, 11]]),
        _soft(gap.max(1)),
        _soft(np.linalg.norm(shape.axis[a] - shape.axis[b], axis=1)),
        _soft(shape.radius_about(shape.axis[a], b) - shape.radius_about(shape.axis[a], a)),
        _soft(shape.radius_about(union.axis, b) - shape.radius_about(union.axis, a)),
        _compare_sites(_sample_sites(pieces.sites, region_of), a, b, pieces.depth),
    ]
    return a, b, np.column_stack([alone[a], alone[b], *together]).astype(np.float32)


def _widths(reach: Array) -> Array:
    return reach[:, 2:8] + reach[:, 8:]


def _nearby(shape: _Shape, rank: Array) -> tuple[Array, Array]:
    large = np.flatnonzero(rank < 300)
    apart = np.linalg.norm(shape.centre[large, None] - shape.centre, axis=-1)
    # A scrap belongs to something close by, if to anything.
    limit = np.minimum(_FARTHEST_PARTNER_MM, 1.5 * shape.size[large, None] + 30 + 8 * np.sqrt(shape.pixels))
    first, second = np.nonzero((apart < limit) & (rank[large, None] < rank))
    nearest = np.argsort(apart[first, second])[:_MOST_DISTANT_PAIRS]
    return large[first[nearest]], second[nearest]


def _sample_sites(sites: Array, region_of: Array) -> Array:
    """(regions, samples, 10), spread evenly over each region's superpixels; spare rows have no pixels."""
    order, members = np.argsort(region_of, kind="stable"), np.bincount(region_of)
    slots = np.arange(min(_SAMPLES, members.max()))
    used = np.minimum(members, _SAMPLES)[:, None]
    picks = (np.cumsum(members) - members)[:, None] + ((slots % used + 0.5) * members[:, None] / used).astype(
        int
    )
    return sites[order[picks]] * (slots < used)[..., None]


@kernel
def _compare_sites(samples: Array, first: Array, second: Array, depth: Array) -> Array:
    """Convexity, matching faces and lines of sight between the sampled superpixels of each pair."""
    features = np.zeros((len(first), 18))
    for pair in range(len(first)):
        A, B = samples[first[pair]], samples[second[pair]]
        total = alike = alike_off = coplanar = square = over_a = over_b = out_a = out_b = 0.0
        lines = through = hidden = on = blank = worst = 0.0
        closest, best_match, highest_a, highest_b = 1e4, 1e3, -1e3, -1e3
        for i in range(len(A)):
            for j in range(len(B)):
                weight = A[i, 9] * B[j, 9]
                if weight == 0:
                    break
                dx, dy, dz = B[j, 0] - A[i, 0], B[j, 1] - A[i, 1], B[j, 2] - A[i, 2]
                apart = math.sqrt(dx * dx + dy * dy + dz * dz) + 1e-3
                off_a = dx * A[i, 3] + dy * A[i, 4] + dz * A[i, 5]
                off_b = -(dx * B[j, 3] + dy * B[j, 4] + dz * B[j, 5])
                cosine = A[i, 3] * B[j, 3] + A[i, 4] * B[j, 4] + A[i, 5] * B[j, 5]
                slack = 3 + 0.1 * apart
                total, closest = total + weight, min(closest, apart)
                over_a, over_b = over_a + weight * (off_a > slack), over_b + weight * (off_b > slack)
                out_a, out_b = out_a + weight * max(off_a / apart, 0), out_b + weight * max(off_b / apart, 0)
                highest_a, highest_b = max(highest_a, off_a / slack), max(highest_b, off_b / slack)
                square += weight * min(abs(cosine), 1 - abs(cosine))
                if cosine > 0.95:
                    off = abs(off_a - off_b) / 2
                    alike, alike_off = alike + weight, alike_off + weight * min(off, 30.0)
                    coplanar += weight * (off < 2 + 0.03 * apart)
                    best_match = min(best_match, off)
                if (i + 2 * j) % 7:
                    continue
                # A chord of a convex object lies inside it, so the camera never sees past the chord.
                for k in range(1, 8):
                    t = k / 8
                    column, row = A[i, 6] + t * (B[j, 6] - A[i, 6]), A[i, 7] + t * (B[j, 7] - A[i, 7])
                    seen = depth[int(row + 0.5), int(column + 0.5)]
                    past = (seen - 1 / ((1 - t) / A[i, 8] + t / B[j, 8])) / (0.006 * A[i, 8])
                    lines += weight
                    if seen == 0:
                        blank += weight
                    elif past > 1:
                        through, worst = through + weight, worst + weight * min(past, 12.0)
                    elif past < -3:
                        hidden += weight
                    else:
                        on += weight
        row_of_features = (
            *(math.log(1 + closest), math.log(1 + best_match), math.asinh(highest_a), math.asinh(highest_b)),
            *(over_a / total, over_b / total, out_a / total, out_b / total, square / total),
            *(alike / total, coplanar / total, coplanar / (alike + 1), math.log(1 + alike_off / (alike + 1))),
            *(
                math.sqrt(through / lines),
                hidden / lines,
                on / lines,
                blank / lines,
                math.sqrt(worst / lines),
            ),
        )
        for k, value in enumerate(row_of_features):
            features[pair, k] = value
    return features
