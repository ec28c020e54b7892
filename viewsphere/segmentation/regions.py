"""Pairs of regions of superpixels, and the features by which they are judged to be one object.

`feature_names` says what each feature means.
"""

import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.organised import dot, max_by, mean_by, sum_by, unique_pairs
from viewsphere.segmentation.feature_names import BORDER_FEATURES, FEATURE_NAMES
from viewsphere.segmentation.region_samples import compare_samples
from viewsphere.segmentation.region_shapes import RegionShapes, soft_length
from viewsphere.segmentation.superpixel_graph import (
    BORDER_SUMS,
    DEPTH,
    LEVEL_DIRECTIONS,
    SuperpixelGraph,
    normal_difference,
)

FEATURE_COUNT = len(FEATURE_NAMES)
_USUAL_DEPTH_MM = 800
_FARTHEST_PARTNER_MM = 330
"""Two regions whose centres lie further apart are not taken for one table-top object."""
_PARTNER_SIZES, _PARTNER_GAP_MM, _PARTNER_MM_PER_PIXEL = 1.5, 30, 8
"""A partner is sought within the larger region's size, a gap, and a length for each pixel across the smaller.

So a scrap belongs to something close by, if to anything.
"""
_MOST_LARGER_REGIONS, _MOST_DISTANT_PAIRS = 300, 4000
"""These bound the work on a frame of rubble."""
_OUTLINE_SUMS = ("length", "touching", "occluding", "occluded", "at_hole")
_Columns = dict[str, Array]


def describe_pairs(graph: SuperpixelGraph, region_of: Array, distant: bool) -> tuple[Array, Array, Array]:
    """The larger and the smaller region of each pair, and its float32 row of `FEATURE_NAMES`.

    `region_of` gives each superpixel's region. With `distant`, regions that have no common border are paired
    too, as the halves of a hidden object are.
    """
    count = int(region_of.max()) + 1
    moments = sum_by(region_of, graph.moments, count)
    shapes, extents = RegionShapes(moments), max_by(region_of, graph.extents)
    rank = np.argsort(np.argsort(-shapes.pixels, kind="stable"))
    first, second = region_of[graph.first], region_of[graph.second]
    outer = first != second
    first, second, sums = first[outer], second[outer], graph.borders[outer]
    outlines = sum_by(first, sums[:, [BORDER_SUMS.index(name) for name in _OUTLINE_SUMS]], count)
    outline = dict(zip(_OUTLINE_SUMS, outlines.T, strict=True))
    outline["on_table"], outline["over_table"] = sum_by(region_of, graph.table_contact, count).T
    perimeter = outline.pop("length") + outline["on_table"] + outline["over_table"] + 1

    forward = rank[first] < rank[second]
    first, second, sums = first[forward], second[forward], sums[forward]
    if distant:
        more_first, more_second = _nearby(shapes, rank)
        first, second = np.r_[first, more_first], np.r_[second, more_second]
    a, b, pair = unique_pairs(first, second, count)
    border = dict(zip(BORDER_SUMS, sum_by(pair[: len(sums)], sums, len(a)).T, strict=True))

    alone = _region_features(shapes, extents, outline, perimeter)
    depth = mean_by(region_of, graph.nodes[:, [DEPTH]], count)[:, 0]
    features = {
        **{f"larger_{name}": values[a] for name, values in alone.items()},
        **{f"smaller_{name}": values[b] for name, values in alone.items()},
        "distance": np.log(depth[a] / _USUAL_DEPTH_MM),
        "border_share_of_larger": border["length"] / perimeter[a],
        "border_share_of_smaller": border["length"] / perimeter[b],
        **_border_features(border, extents[a], extents[b]),
        **_extent_features(extents[a], extents[b]),
        **_joint_shape_features(shapes, RegionShapes(moments[a] + moments[b]), a, b),
        **compare_samples(graph.nodes, region_of, a, b, graph.depth),
    }
    return a, b, np.column_stack([features[name] for name in FEATURE_NAMES]).astype(np.float32)


def _region_features(shapes: RegionShapes, extents: Array, outline: _Columns, perimeter: Array) -> _Columns:
    (top, bottom), widths = _top_and_bottom(extents), _widths(extents)
    return {
        "pixels": np.log(shapes.pixels),
        **shapes.features,
        **{f"outline_{name}": length / perimeter for name, length in outline.items()},
        "perimeter": np.log(perimeter),
        "top": soft_length(top, 20),
        "bottom": soft_length(bottom),
        "height": soft_length(top - bottom),
        "least_width": soft_length(widths.min(1), 20),
        "greatest_width": soft_length(widths.max(1), 20),
    }


def _border_features(sums: _Columns, larger: Array, smaller: Array) -> _Columns:
    """From the sums over each pair's border, and its two regions' extents. All are 0 without a border."""
    mean = {name: values / np.maximum(sums["length"], 1) for name, values in sums.items()}
    features = {
        "border_length": np.log1p(sums["length"]),
        **{f"{name}_length": np.log1p(sums[name]) for name in ("touching", "convex", "concave")},
        **{f"border_{name}": mean[name] for name in BORDER_FEATURES},
    }
    for side, extents, height in (("larger", larger, "first_height"), ("smaller", smaller, "second_height")):
        (top, bottom), has_border = _top_and_bottom(extents), sums["length"] > 0
        features[f"border_below_{side}_top"] = soft_length(top - mean[height]) * has_border
        features[f"border_over_{side}_bottom"] = soft_length(mean[height] - bottom) * has_border
    return features


def _extent_features(larger: Array, smaller: Array) -> _Columns:
    larger_top, larger_bottom = _top_and_bottom(larger)
    smaller_top, smaller_bottom = _top_and_bottom(smaller)
    widths = _widths(np.maximum(larger, smaller))
    overhangs = soft_length(np.sort(smaller[:, 2:] - larger[:, 2:], 1))
    gaps = -(larger[:, 2:] + np.roll(smaller[:, 2:], LEVEL_DIRECTIONS // 2, 1))
    return {
        "union_least_width": soft_length(widths.min(1), 50),
        "union_greatest_width": soft_length(widths.max(1), 50),
        "smaller_reaches_higher": soft_length(smaller_top - larger_top, 3),
        "smaller_reaches_lower": soft_length(larger_bottom - smaller_bottom, 3),
        "larger_top_over_smaller_bottom": soft_length(larger_top - smaller_bottom),
        "smaller_top_over_larger_bottom": soft_length(smaller_top - larger_bottom),
        "least_overhang": overhangs[:, 0],
        "low_overhang": overhangs[:, 3],
        "high_overhang": overhangs[:, -4],
        "greatest_overhang": overhangs[:, -1],
        "level_gap": soft_length(gaps.max(1)),
    }


def _joint_shape_features(shapes: RegionShapes, union: RegionShapes, a: Array, b: Array) -> _Columns:
    def radius_difference(axis: Array) -> Array:
        return soft_length(shapes.radius_about(axis, b) - shapes.radius_about(axis, a))

    offset = shapes.centre[b] - shapes.centre[a]
    return {
        **{f"union_{name}": values for name, values in union.features.items()},
        "normal_difference": normal_difference(shapes.normal[a], shapes.normal[b]),
        "offset_along_larger_normal": soft_length(dot(shapes.normal[a], offset), 2),
        "offset_along_smaller_normal": soft_length(dot(shapes.normal[b], offset), 2),
        "axis_distance": soft_length(np.linalg.norm(shapes.axis[a] - shapes.axis[b], axis=1)),
        "radius_difference": radius_difference(shapes.axis[a]),
        "union_radius_difference": radius_difference(union.axis),
    }


def _top_and_bottom(extents: Array) -> tuple[Array, Array]:
    return extents[:, 0], -extents[:, 1]


def _widths(extents: Array) -> Array:
    """The level widths: each is the sum of the extents in two opposite directions."""
    one_way, other_way = np.hsplit(extents[:, 2:], 2)
    return one_way + other_way


def _nearby(shapes: RegionShapes, rank: Array) -> tuple[Array, Array]:
    """Pairs of a larger and a smaller region that are near enough to be one object, the nearest first."""
    large = np.flatnonzero(rank < _MOST_LARGER_REGIONS)
    apart = np.linalg.norm(shapes.centre[large, None] - shapes.centre, axis=-1)
    reach = _PARTNER_SIZES * shapes.size[large, None] + _PARTNER_GAP_MM
    limit = np.minimum(_FARTHEST_PARTNER_MM, reach + _PARTNER_MM_PER_PIXEL * np.sqrt(shapes.pixels))
    first, second = np.nonzero((apart < limit) & (rank[large, None] < rank))
    nearest = np.argsort(apart[first, second])[:_MOST_DISTANT_PAIRS]
    return large[first[nearest]], second[nearest]
