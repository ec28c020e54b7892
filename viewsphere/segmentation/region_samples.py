"""Compares two regions through samples of their superpixels: for convexity, shared planes and free space."""

import math

import numpy as np

from viewsphere.arrays import Array
from viewsphere.jit import kernel
from viewsphere.segmentation.feature_names import SAMPLE_FEATURES
from viewsphere.segmentation.superpixel_graph import COLUMN, DEPTH, PIXELS, ROW

_SAMPLES = 20
"""Superpixels that stand for a region. The work grows with the square of this."""
_CONVEX_SLACK_MM, _CONVEX_SLACK_SLOPE = 3, 0.1
"""How far a point may stand over a tangent plane of a convex object: depth noise, and 6° of the normal's."""
_PARALLEL_COSINE = 0.95
_COPLANAR_MM, _COPLANAR_SLOPE = 2, 0.03
"""The offset within which parallel samples share a plane, and its growth with their distance."""
_GREATEST_OFFSET_MM, _GREATEST_SEE_THROUGH = 30.0, 12.0
"""Caps, so that a few far samples do not rule a mean. The second is in units of `_CHORD_TOLERANCE`."""
_PAIRS_PER_CHORD, _CHORD_STEPS = 7, 8
"""The chord of every seventh pair is followed through the depth image, in eight steps."""
_CHORD_TOLERANCE = 0.006
"""As a share of the depth: how far behind a chord the camera may see before that counts as free space."""
_HIDDEN_TOLERANCES = 3
"""A bulging surface lies before its chords, so only what is this much nearer counts as an occluder."""
_COUNT = len(SAMPLE_FEATURES)


def compare_samples(
    nodes: Array, region_of: Array, larger: Array, smaller: Array, depth: Array
) -> dict[str, Array]:
    """The `SAMPLE_FEATURES` of each pair of regions. `region_of` gives the region of each of the `nodes`."""
    return dict(
        zip(SAMPLE_FEATURES, _compare(_sample(nodes, region_of), larger, smaller, depth).T, strict=True)
    )


def _sample(nodes: Array, region_of: Array) -> Array:
    """(regions, samples, 10) nodes, spread evenly over each region's superpixels. Spare rows are zero."""
    order, members = np.argsort(region_of, kind="stable"), np.bincount(region_of)
    slots = np.arange(min(_SAMPLES, members.max()))
    used = np.minimum(members, _SAMPLES)[:, None]
    within = ((slots % used + 0.5) * members[:, None] / used).astype(int)
    return nodes[order[(np.cumsum(members) - members)[:, None] + within]] * (slots < used)[..., None]


@kernel
def _compare(samples: Array, larger: Array, smaller: Array, depth: Array) -> Array:
    """A row of `SAMPLE_FEATURES` for each pair. Two samples weigh as the product of their pixel counts."""
    features = np.zeros((len(larger), _COUNT))
    for pair in range(len(larger)):
        A, B = samples[larger[pair]], samples[smaller[pair]]
        total = parallel = parallel_offset = coplanar = oblique = over_a = over_b = slope_a = slope_b = 0.0
        probes = through = hidden = on_surface = blank = through_depth = 0.0
        least_distance, least_offset, highest_a, highest_b = 1e4, 1e3, -1e3, -1e3
        for i in range(len(A)):
            for j in range(len(B)):
                weight = A[i, PIXELS] * B[j, PIXELS]
                if weight == 0:
                    break
                dx, dy, dz = B[j, 0] - A[i, 0], B[j, 1] - A[i, 1], B[j, 2] - A[i, 2]
                apart = math.sqrt(dx * dx + dy * dy + dz * dz) + 1e-3
                # Each sample's height over the other's tangent plane.
                off_a = dx * A[i, 3] + dy * A[i, 4] + dz * A[i, 5]
                off_b = -(dx * B[j, 3] + dy * B[j, 4] + dz * B[j, 5])
                cosine = A[i, 3] * B[j, 3] + A[i, 4] * B[j, 4] + A[i, 5] * B[j, 5]
                slack = _CONVEX_SLACK_MM + _CONVEX_SLACK_SLOPE * apart
                total, least_distance = total + weight, min(least_distance, apart)
                over_a, over_b = over_a + weight * (off_a > slack), over_b + weight * (off_b > slack)
                slope_a += weight * max(off_a / apart, 0)
                slope_b += weight * max(off_b / apart, 0)
                highest_a, highest_b = max(highest_a, off_a / slack), max(highest_b, off_b / slack)
                oblique += weight * min(abs(cosine), 1 - abs(cosine))
                if cosine > _PARALLEL_COSINE:
                    offset = abs(off_a - off_b) / 2
                    parallel, least_offset = parallel + weight, min(least_offset, offset)
                    parallel_offset += weight * min(offset, _GREATEST_OFFSET_MM)
                    coplanar += weight * (offset < _COPLANAR_MM + _COPLANAR_SLOPE * apart)
                if (i + 2 * j) % _PAIRS_PER_CHORD:
                    continue
                # A chord of a convex object lies inside it, so the camera never sees past the chord.
                for k in range(1, _CHORD_STEPS):
                    t = k / _CHORD_STEPS
                    column = A[i, COLUMN] + t * (B[j, COLUMN] - A[i, COLUMN])
                    row = A[i, ROW] + t * (B[j, ROW] - A[i, ROW])
                    seen = depth[int(row + 0.5), int(column + 0.5)]
                    chord_depth = 1 / ((1 - t) / A[i, DEPTH] + t / B[j, DEPTH])
                    past = (seen - chord_depth) / (_CHORD_TOLERANCE * A[i, DEPTH])
                    probes += weight
                    if seen == 0:
                        blank += weight
                    elif past > 1:
                        through += weight
                        through_depth += weight * min(past, _GREATEST_SEE_THROUGH)
                    elif past < -_HIDDEN_TOLERANCES:
                        hidden += weight
                    else:
                        on_surface += weight
        values = (
            math.log(1 + least_distance),  # least_distance
            math.log(1 + least_offset),  # least_plane_offset
            math.asinh(highest_a),  # greatest_over_larger
            math.asinh(highest_b),  # greatest_over_smaller
            over_a / total,  # share_over_larger
            over_b / total,  # share_over_smaller
            slope_a / total,  # slope_over_larger
            slope_b / total,  # slope_over_smaller
            oblique / total,  # obliqueness
            parallel / total,  # share_parallel
            coplanar / total,  # share_coplanar
            coplanar / (parallel + 1),  # coplanar_among_parallel
            math.log(1 + parallel_offset / (parallel + 1)),  # parallel_offset
            math.sqrt(through / probes),  # chords_seen_through
            hidden / probes,  # chords_hidden
            on_surface / probes,  # chords_on_surface
            blank / probes,  # chords_without_depth
            math.sqrt(through_depth / probes),  # see_through_depth
        )
        for k, value in enumerate(values):
            features[pair, k] = value
    return features
