"""The names and meanings of the features by which the default segmenter judges a pair of regions.

`FEATURE_NAMES` is the order of the network's inputs, so stored weights depend on it. They also depend on each
feature's scale: most lengths pass through `soft_length`, and most counts through a logarithm.
"""

SHAPE_FEATURES = {
    "size": "RMS distance of the points from their centre",
    "thickness": "RMS distance of the points from their plane",
    "normal_spread": "standard deviation of the normals",
    "unexplained_normal_spread": "the part of that spread which no cylinder or sphere explains",
    "bulge": "covariance of position and normal: positive if convex, negative if hollow",
    "axis_residual": "how far the normals' lines miss the best upright axis",
    "axis_conditioning": "how well the normals determine that axis",
    "radius": "RMS distance of the points from that axis",
    "upward_normal": "mean vertical part of the normals",
}
"""These describe one region, and also the union of two."""

REGION_FEATURES = {
    "pixels": "number of pixels",
    **SHAPE_FEATURES,
    "outline_touching": "share of the outline that runs on into another region",
    "outline_occluding": "share of the outline that hides another region",
    "outline_occluded": "share of the outline that another region hides",
    "outline_at_hole": "share of the outline with missing depth between it and another region",
    "outline_on_table": "share of the outline that runs into the table",
    "outline_over_table": "share of the outline that meets the table at a depth jump",
    "perimeter": "length of the outline",
    "top": "height of the highest point",
    "bottom": "height of the lowest point",
    "height": "the top less the bottom",
    "least_width": "least of six level widths",
    "greatest_width": "greatest of six level widths",
}

BORDER_FEATURES = {
    "touching": "share with neither a depth jump nor a hole",
    "occluding": "share at which the first side hides the second",
    "occluded": "share at which the second side hides the first",
    "at_hole": "share with missing depth between the sides",
    "hole_width": "pixels of missing depth",
    "step_size": "size of the step in depth, in depth jumps",
    "step": "that step with its sign, positive if the second side is farther",
    "rise": "height of the second side over the first",
    "pixel_crease": "difference of the normals of the two pixels",
    "superpixel_crease": "difference of the normals of their superpixels",
    "bend": "change of the normal along the chord between the superpixels, positive if concave",
    "concavity": "the bend where it is concave, else 0",
    "convex": "share that is continuous, and flat or convex",
    "concave": "share that is continuous, and clearly concave",
    "first_slope": "sine of the chord's angle to the first superpixel's plane",
    "second_slope": "the same for the second superpixel",
    "first_offset": "length of the chord along the first superpixel's normal",
    "second_offset": "the same for the second superpixel",
    "first_upward_normal": "vertical part of the first superpixel's normal",
    "second_upward_normal": "the same for the second superpixel",
}
"""Means along the common border. Between regions, the first side is the larger."""

SAMPLE_FEATURES = {
    "least_distance": "distance between the nearest two samples",
    "least_plane_offset": "least offset between two parallel samples",
    "greatest_over_larger": "how far a sample stands over a tangent plane of the larger region at most",
    "greatest_over_smaller": "the same for the smaller region",
    "share_over_larger": "share of pairs that break the larger region's convexity",
    "share_over_smaller": "the same for the smaller region",
    "slope_over_larger": "mean sine of the angle at which chords rise from the larger region",
    "slope_over_smaller": "the same for the smaller region",
    "obliqueness": "how far the normals are from being parallel or square",
    "share_parallel": "share of pairs whose normals agree",
    "share_coplanar": "share of pairs that lie in one plane",
    "coplanar_among_parallel": "that share among the parallel pairs",
    "parallel_offset": "mean offset between parallel samples",
    "chords_seen_through": "share of points on chords past which the camera sees",
    "chords_hidden": "share that something nearer hides",
    "chords_on_surface": "share that lie on the measured surface, or just behind it",
    "chords_without_depth": "share without depth",
    "see_through_depth": "how far the camera sees past the chords",
}
"""Over pairs of sampled superpixels, one from each region."""

PAIR_FEATURES = {
    "distance": "depth of the larger region",
    "border_length": "pixels of common border",
    "border_share_of_larger": "their share of the larger region's outline",
    "border_share_of_smaller": "their share of the smaller region's outline",
    "touching_length": "pixels of border with neither a depth jump nor a hole",
    "convex_length": "pixels of border that are flat or convex",
    "concave_length": "pixels of border that are clearly concave",
    **{f"border_{name}": meaning for name, meaning in BORDER_FEATURES.items()},
    "border_below_larger_top": "how far the border lies below the larger region's top",
    "border_below_smaller_top": "the same for the smaller region",
    "border_over_larger_bottom": "how far the border lies over the larger region's bottom",
    "border_over_smaller_bottom": "the same for the smaller region",
    **{f"union_{name}": meaning for name, meaning in SHAPE_FEATURES.items()},
    "union_least_width": "least of the union's six level widths",
    "union_greatest_width": "greatest of them",
    "normal_difference": "difference of the two mean normals",
    "offset_along_larger_normal": "the smaller region's centre, over the plane of the larger",
    "offset_along_smaller_normal": "the same offset, along the smaller region's normal",
    "smaller_reaches_higher": "the smaller region's top less the larger's",
    "smaller_reaches_lower": "the larger region's bottom less the smaller's",
    "larger_top_over_smaller_bottom": "negative if the smaller region lies wholly above the larger",
    "smaller_top_over_larger_bottom": "negative if it lies wholly below",
    "least_overhang": "least of the twelve level distances by which the smaller region juts past the larger",
    "low_overhang": "the fourth of them",
    "high_overhang": "the ninth of them",
    "greatest_overhang": "the greatest of them",
    "level_gap": "widest gap between the regions, seen from above",
    "axis_distance": "distance between their upright axes",
    "radius_difference": "difference of their radii about the larger region's axis",
    "union_radius_difference": "the same about the union's axis",
    **SAMPLE_FEATURES,
}

FEATURE_NAMES = (
    *(f"larger_{name}" for name in REGION_FEATURES),
    *(f"smaller_{name}" for name in REGION_FEATURES),
    *PAIR_FEATURES,
)
