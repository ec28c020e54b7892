"""A frame's superpixels as a region adjacency graph, with sums that add up when superpixels are merged.

Positions are in the table's frame, so z is height and "upright" means something.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.mesh import unit
from viewsphere.geometry.organised import (
    border_pixels,
    depth_jumps,
    dot,
    max_by,
    mean_by,
    sum_by,
    unique_pairs,
)
from viewsphere.segmentation.feature_names import BORDER_FEATURES
from viewsphere.segmentation.scene import TabletopScene

COLUMN, ROW, DEPTH, PIXELS = 6, 7, 8, 9
"""The columns of `SuperpixelGraph.nodes` that follow the position and the normal."""
BORDER_SUMS = ("length", *BORDER_FEATURES, "first_height", "second_height")
"""The columns of `SuperpixelGraph.borders`."""
LEVEL_DIRECTIONS = 12
_ANGLES = np.arange(LEVEL_DIRECTIONS) * np.pi / (LEVEL_DIRECTIONS // 2)
_JUMPS_PER_HOLE_PIXEL = 0.3
"""A surface that goes on under a hole may change its depth by this much more for each pixel."""
_FLAT_BEND, _CONCAVE_BEND = 0.1, 0.35
"""About 6° and 20°, in radians. A crease between the two counts as neither convex nor concave."""


@dataclass(frozen=True, eq=False)
class SuperpixelGraph:
    """All that merging needs to know of a frame."""

    nodes: Array
    """Per superpixel: position, normal, then column, row and depth in `depth`, and the pixel count."""
    moments: Array
    """Per superpixel: 8×8 sums over its pixels of the products of (1, position p, normal n, (p × n).z)."""
    extents: Array
    """Per superpixel: its support function upwards, downwards and in each of the level directions."""
    first: Array
    second: Array
    """The two superpixels of each edge. Every edge is listed both ways round."""
    borders: Array
    """Per edge: the `BORDER_SUMS` over the common border."""
    table_contact: Array
    """Per superpixel: how many border pixels run into the table, and how many meet it at a depth jump."""
    depth: Array

    @classmethod
    def of(cls, scene: TabletopScene, labels: Array) -> Self:
        """From an image of superpixels that are numbered from 1."""
        nodes, points = _nodes(scene, labels), scene.points.reshape(-1, 3)
        count = len(nodes)
        # Each pair of border pixels is taken both ways round, from a pixel `a` of a superpixel to `b`.
        a, b, hole = border_pixels(scene.points, labels).T
        a, b, hole = np.r_[a, b], np.r_[b, a], np.r_[hole, hole]
        inside = labels.take(a) > 0
        a, b, hole = a[inside], b[inside], hole[inside]
        first, second = labels.take(a) - 1, labels.take(b) - 1
        extents = _extents(scene, a, first, nodes[:, :3])
        step = (points[b, 2] - points[a, 2]) / depth_jumps((points[a, 2] + points[b, 2]) / 2)
        smooth = np.abs(step) < 1 + _JUMPS_PER_HOLE_PIXEL * hole
        table = second < 0
        contact = sum_by(first[table], np.column_stack([smooth, ~smooth])[table], count)
        a, b, hole, step, smooth, first, second = (
            x[~table] for x in (a, b, hole, step, smooth, first, second)
        )
        values = {
            "length": np.ones(len(a)),
            **_between_pixels(scene, a, b, hole, step, smooth),
            **_between_superpixels(nodes[first], nodes[second], smooth),
        }
        first, second, edge = unique_pairs(first, second, count)
        borders = sum_by(edge, np.column_stack([values[name] for name in BORDER_SUMS]), len(first))
        return cls(
            nodes, _moments(nodes), extents, first, second, borders, contact, scene.points[..., 2].copy()
        )


def normal_difference(first: Array, second: Array) -> Array:
    """Between unit normals: √(1 - cosine), which grows in proportion to a small angle."""
    return np.sqrt(np.maximum(1 - dot(first, second), 0))


def _nodes(scene: TabletopScene, labels: Array) -> Array:
    count, R = int(labels.max()), scene.table.T_table_camera[:3, :3]
    at = np.flatnonzero(labels)
    owner, (rows, columns) = labels.take(at) - 1, np.divmod(at, labels.shape[1])
    points, normals = (image.reshape(-1, 3).take(at, 0) for image in (scene.points, scene.normals))
    means = mean_by(owner, np.column_stack([points, normals, columns, rows, scene.heights.take(at)]), count)
    point, normal, pixel, height = np.hsplit(means, [3, 6, 8])
    sizes = np.bincount(owner, minlength=count)
    return np.column_stack([point @ R[:2].T, height, unit(normal @ R.T), pixel, point[:, 2], sizes])


def _moments(nodes: Array) -> Array:
    x, y, _, normal_x, normal_y, _ = nodes[:, :6].T
    terms = np.column_stack([np.ones(len(nodes)), nodes[:, :6], x * normal_y - y * normal_x])
    return (nodes[:, PIXELS, None, None] * terms[:, :, None] * terms[:, None]).reshape(len(nodes), -1)


def _extents(scene: TabletopScene, border: Array, owner: Array, centres: Array) -> Array:
    """From each superpixel's `border` pixels; its centre stands in if it has none."""
    level = scene.points.reshape(-1, 3).take(border, 0) @ scene.table.T_table_camera[:2, :3].T
    level, heights = np.vstack([level, centres[:, :2]]), np.r_[scene.heights.take(border), centres[:, 2]]
    along = np.column_stack([heights, -heights, level @ np.array([np.cos(_ANGLES), np.sin(_ANGLES)])])
    return max_by(np.r_[owner, np.arange(len(centres))], along)


def _between_pixels(
    scene: TabletopScene, a: Array, b: Array, hole: Array, step: Array, smooth: Array
) -> dict[str, Array]:
    normals, first_height, second_height = (
        scene.normals.reshape(-1, 3),
        scene.heights.take(a),
        scene.heights.take(b),
    )
    return {
        "touching": smooth & (hole == 0),
        "occluding": ~smooth & (step > 0),
        "occluded": ~smooth & (step < 0),
        "at_hole": hole > 0,
        "hole_width": np.log1p(hole),
        "step_size": np.log1p(np.abs(step)),
        "step": np.arcsinh(step),
        "rise": np.arcsinh(second_height - first_height) / 2,
        "pixel_crease": normal_difference(normals.take(a, 0), normals.take(b, 0)),
        "first_height": first_height,
        "second_height": second_height,
    }


def _between_superpixels(first: Array, second: Array, smooth: Array) -> dict[str, Array]:
    offset, first_normal, second_normal = second[:, :3] - first[:, :3], first[:, 3:6], second[:, 3:6]
    chord = unit(offset)
    bend = dot(first_normal - second_normal, chord)
    return {
        "superpixel_crease": normal_difference(first_normal, second_normal),
        "bend": bend,
        "concavity": np.maximum(bend, 0),
        "convex": smooth & (bend < _FLAT_BEND),
        "concave": smooth & (bend > _CONCAVE_BEND),
        "first_slope": dot(first_normal, chord),
        "second_slope": dot(second_normal, chord),
        "first_offset": np.arcsinh(dot(first_normal, offset) / 2),
        "second_offset": np.arcsinh(dot(second_normal, offset) / 2),
        "first_upward_normal": first_normal[:, 2],
        "second_upward_normal": second_normal[:, 2],
    }
