"""Pose hypotheses from point-pair features (PPF; Drost et al. 2010).

The feature of two oriented points is their distance, and the three angles between their normals and the line
that joins them. A scene's reference point is paired with every other scene point. Each pair looks up the
model's pairs with the same quantised feature, and votes for a model point and a rotation about the normal.
The peak of these votes gives a pose.

Pairs with the same quantised feature and rotation vote only once, and coplanar pairs do not vote, so that
large planes do not outvote small details.
"""

import math

import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.mesh import unit
from viewsphere.geometry.surface import OrientedPoints
from viewsphere.jit import kernel
from viewsphere.registration.point_to_plane import moved

_ANGLE_BINS = 13
"""A feature's angles are quantised in steps of 15°."""
_ROTATION_BINS = 32
"""The bins of the rotation about the normal. A power of two, so that a bit mask wraps them round."""
_COSINE_STEPS = 256
"""Cosines are looked up in a table with this many steps from 0 to 1, which is faster than an arccos."""
_TABULATED_ANGLES = np.arccos(np.linspace(-1, 1, 2 * _COSINE_STEPS + 1))
_BIN_OF_COSINE = (_TABULATED_ANGLES / np.pi * (_ANGLE_BINS - 1) + 0.5).astype(np.int32)
"""Bins are centred on 0°, 90° and 180°, the angles that manufactured parts have."""
_MOST_PER_FEATURE = 200
"""A feature keeps at most this many of the model's pairs. Common features cost most and tell least."""
_COPLANAR_COSINE, _COPLANAR_SINE = 0.96, 0.15
"""A pair is coplanar if its normals agree within 16°, and its line leaves the tangent plane by under 9°."""


class PointPairTable:
    """The hash table of a model's point pairs, by their quantised features.

    The `surface` is thinned to `spacing`, which is also the step of a feature's distance. Pairs that are
    further apart than `longest` are left out. Both are in millimetres.
    """

    def __init__(self, surface: OrientedPoints, spacing: float, longest: float) -> None:
        self.cloud, self.spacing, self.longest = surface.thinned(spacing), float(spacing), float(longest)
        self.frames = _local_frames(self.cloud)
        count = len(self.cloud)
        features, rotations = np.empty((2, count, count), np.int32)
        for first, frame in enumerate(self.frames):
            _pair_features(frame, *self._arguments(self.cloud), features[first], rotations[first])
        pairs = np.random.default_rng(0).permutation(np.flatnonzero(features >= 0))
        pairs = pairs[np.argsort(features.ravel()[pairs].astype(np.uint16), kind="stable")]
        sizes = np.bincount(features.ravel()[pairs], minlength=(int(longest / spacing) + 1) * _ANGLE_BINS**3)
        self.starts = np.cumsum(sizes) - sizes
        self.ends = self.starts + np.minimum(sizes, _MOST_PER_FEATURE)
        self.entries = (pairs // count * _ROTATION_BINS + rotations.ravel()[pairs]).astype(np.int32)

    def _arguments(self, cloud: OrientedPoints) -> tuple[Array, Array, float, float, Array]:
        return cloud.points, cloud.normals, self.spacing, self.longest, _BIN_OF_COSINE

    def vote(self, scene: OrientedPoints, references: int) -> tuple[Array, Array]:
        """Returns the best T_scene_model for each of the scene's first `references` points, and its votes.

        The scene should be thinned to this table's spacing.
        """
        frames = _local_frames(scene[:references])
        features, rotations = np.empty((2, len(scene)), np.int32)
        voted = np.zeros(len(self.starts), np.int64)
        accumulator = np.empty(len(self.cloud) * _ROTATION_BINS, np.int32)
        peaks, votes = np.zeros((2, len(frames)), int)
        for index, frame in enumerate(frames):
            _pair_features(frame, *self._arguments(scene), features, rotations)
            peaks[index] = _accumulate(
                features, rotations, self.starts, self.ends, self.entries, voted, accumulator
            )
            votes[index] = accumulator[peaks[index]]
        angles = -2 * np.pi * (peaks % _ROTATION_BINS) / _ROTATION_BINS
        about_x = np.tile(np.eye(4), (len(frames), 1, 1))
        about_x[:, 1, 1] = about_x[:, 2, 2] = np.cos(angles)
        about_x[:, 2, 1], about_x[:, 1, 2] = np.sin(angles), -np.sin(angles)
        return np.linalg.inv(frames) @ about_x @ self.frames[peaks // _ROTATION_BINS], votes


def _local_frames(cloud: OrientedPoints) -> Array:
    """Returns, for each point, the transform that takes it to the origin and its normal to +x."""
    second = unit(np.cross(cloud.normals, np.eye(3)[np.abs(cloud.normals).argmin(1)]))
    frames = np.tile(np.eye(4), (len(cloud), 1, 1))
    frames[:, :3, :3] = np.stack([cloud.normals, second, np.cross(cloud.normals, second)], axis=1)
    frames[:, :3, 3] = -np.einsum("nij,nj->ni", frames[:, :3, :3], cloud.points)
    return frames


@kernel
def _pair_features(
    T: Array,
    points: Array,
    normals: Array,
    spacing: float,
    longest: float,
    bins: Array,
    features: Array,
    rotations: Array,
) -> None:
    """Quantises each point's pair with the reference point, whose local frame is `T`.

    It writes the feature's index, or -1 for a pair that does not vote, and the pair's rotation about x.
    """
    for i in range(len(points)):
        features[i] = -1
        x, y, z = moved(T, points[i, 0], points[i, 1], points[i, 2], 1.0)
        squared = x * x + y * y + z * z
        if not spacing * spacing < squared < longest * longest:
            continue
        a, b, c = moved(T, normals[i, 0], normals[i, 1], normals[i, 2], 0.0)
        length = math.sqrt(squared)
        if a > _COPLANAR_COSINE and abs(x) < _COPLANAR_SINE * length:
            continue
        feature = int(length / spacing)
        for cosine in (a, x / length, (a * x + b * y + c * z) / length):
            feature = feature * _ANGLE_BINS + bins[int(_COSINE_STEPS + 0.5 + _COSINE_STEPS * cosine)]
        features[i], rotations[i] = (
            feature,
            int((math.atan2(z, y) / math.tau + 1) * _ROTATION_BINS) % _ROTATION_BINS,
        )


@kernel
def _accumulate(
    features: Array,
    rotations: Array,
    starts: Array,
    ends: Array,
    entries: Array,
    voted: Array,
    accumulator: Array,
) -> int:
    """Casts one reference point's votes, and returns the cell (model point, rotation) that has most.

    `voted` holds a bit for each feature and rotation that has voted. It is left all zero.
    """
    for cell in range(len(accumulator)):
        accumulator[cell] = 0
    best = most = 0
    for i in range(len(features)):
        feature, rotation = features[i], rotations[i]
        if feature >= 0 and not voted[feature] >> rotation & 1:
            voted[feature] |= 1 << rotation
            for j in range(starts[feature], ends[feature]):
                cell = entries[j] & -_ROTATION_BINS | (entries[j] - rotation) & (_ROTATION_BINS - 1)
                accumulator[cell] += 1
                if accumulator[cell] > most:
                    best, most = cell, accumulator[cell]
    for i in range(len(features)):
        voted[features[i]] = 0
    return best
