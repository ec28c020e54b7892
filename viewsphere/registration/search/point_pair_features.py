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
import scipy

from viewsphere.arrays import Array
from viewsphere.geometry.mesh import unit
from viewsphere.geometry.surface import OrientedPoints
from viewsphere.geometry.transforms import apply, invert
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
_ROTATION_OF_COSINE = (
    (_TABULATED_ANGLES / math.tau * _ROTATION_BINS).astype(np.int32).clip(0, _ROTATION_BINS // 2 - 1)
)
"""The bin of a rotation of up to half a turn."""
_MOST_PER_FEATURE = 200
"""A feature keeps at most this many of the model's pairs. Common features cost most and tell least. With only
a share of the points as references, it keeps the square root of that share of this."""
_SAME_POINT, _SAME_NORMAL = 0.6, math.cos(math.radians(15))
"""Two points are alike if they lie within this many sampling steps, with normals within one bin."""
_BATCH = 32
"""The features of this many reference points are held at a time, which fit the processor's cache."""
_COPLANAR_COSINE, _COPLANAR_SINE = 0.96, 0.15
"""A pair is coplanar if its normals agree within 16°, and its line leaves the tangent plane by under 9°."""


class PointPairTable:
    """The hash table of a model's point pairs, by their quantised features.

    The `surface` is thinned to `spacing`, which is also the step of a feature's distance. Pairs that are
    further apart than `longest` are left out. Both are in millimetres.

    Points that the (n, 4, 4) `symmetries` take to each other would get the same votes, so only one of them
    is a reference point. The table of a round part is then a small share of its full size.
    """

    def __init__(
        self, surface: OrientedPoints, spacing: float, longest: float, symmetries: Array | None = None
    ) -> None:
        self.cloud, self.spacing, self.longest = surface.thinned(spacing), float(spacing), float(longest)
        references = self.cloud
        if symmetries is not None and len(symmetries) > 1:
            references = _unlike(self.cloud, symmetries, spacing)
        self.frames = _local_frames(references)
        count = len(self.cloud)
        features, rotations = self._features(self.frames, self.cloud)
        pairs = np.random.default_rng(0).permutation(np.flatnonzero(features >= 0))
        pairs = pairs[np.argsort(features.ravel()[pairs].astype(np.uint16), kind="stable")]
        sizes = np.bincount(features.ravel()[pairs], minlength=(int(longest / spacing) + 1) * _ANGLE_BINS**3)
        most = round(_MOST_PER_FEATURE * math.sqrt(len(self.frames) / count))
        ranks = np.arange(len(pairs)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        pairs = pairs[ranks < most]
        self.starts = np.append(0, np.cumsum(np.minimum(sizes, most))).astype(np.uint32)
        self.entries = (pairs // count * _ROTATION_BINS + rotations.ravel()[pairs]).astype(np.uint32)

    def _features(self, frames: Array, cloud: OrientedPoints) -> tuple[Array, Array]:
        """Returns the feature and the rotation of each reference point's pair with each point of a cloud."""
        features, rotations = np.empty((2, len(frames), len(cloud)), np.int32)
        _pair_features(frames, cloud.points, cloud.normals, self.spacing, self.longest, features, rotations)
        return features, rotations

    def vote(self, scene: OrientedPoints, references: int) -> tuple[Array, Array]:
        """Returns the best T_scene_model for each of the scene's first `references` points, and its votes.

        The scene should be thinned to this table's spacing.
        """
        frames = _local_frames(scene[:references])
        voted = np.zeros(len(self.starts), np.uint32)
        accumulator = np.empty(len(self.frames) * _ROTATION_BINS, np.uint16)
        peaks, votes = np.zeros((2, len(frames)), int)
        for start in range(0, len(frames), _BATCH):
            batch = slice(start, start + _BATCH)
            features, rotations = self._features(frames[batch], scene)
            _accumulate(
                features, rotations, self.starts, self.entries, voted, accumulator, peaks[batch], votes[batch]
            )
        angles = -2 * np.pi * (peaks % _ROTATION_BINS) / _ROTATION_BINS
        about_x = np.tile(np.eye(4), (len(frames), 1, 1))
        about_x[:, 1, 1] = about_x[:, 2, 2] = np.cos(angles)
        about_x[:, 2, 1], about_x[:, 1, 2] = np.sin(angles), -np.sin(angles)
        return invert(frames) @ about_x @ self.frames[peaks // _ROTATION_BINS], votes


def _unlike(cloud: OrientedPoints, symmetries: Array, spacing: float) -> OrientedPoints:
    """Returns one of each group of points that the symmetries take to each other."""
    left, kept = np.ones(len(cloud), bool), []
    for index in range(len(cloud)):
        if left[index]:
            kept.append(index)
            images, normals = apply(symmetries, cloud.points[index : index + 1])[:, 0], cloud.normals[index]
            near = scipy.spatial.distance.cdist(images, cloud.points) < _SAME_POINT * spacing
            left &= ~(near & (symmetries[:, :3, :3] @ normals @ cloud.normals.T > _SAME_NORMAL)).any(0)
    return cloud[np.array(kept)]


def _local_frames(cloud: OrientedPoints) -> Array:
    """Returns, for each point, the transform that takes it to the origin and its normal to +x."""
    second = unit(np.cross(cloud.normals, np.eye(3)[np.abs(cloud.normals).argmin(1)]))
    frames = np.tile(np.eye(4), (len(cloud), 1, 1))
    frames[:, :3, :3] = np.stack([cloud.normals, second, np.cross(cloud.normals, second)], axis=1)
    frames[:, :3, 3] = -np.einsum("nij,nj->ni", frames[:, :3, :3], cloud.points)
    return frames


@kernel
def _pair_features(
    frames: Array,
    points: Array,
    normals: Array,
    spacing: float,
    longest: float,
    features: Array,
    rotations: Array,
) -> None:
    """Quantises each point's pair with each reference point, given by its local frame.

    It writes the feature's index, or -1 for a pair that does not vote, and the pair's rotation about x.
    """
    within_reach = np.empty(len(points), np.uint32)
    for reference in range(len(frames)):
        T, count = frames[reference], 0
        for i in range(len(points)):
            x, y, z = moved(T, points[i, 0], points[i, 1], points[i, 2], 1.0)
            squared = x * x + y * y + z * z
            features[reference, i], within_reach[count] = -1, i
            count += (spacing * spacing < squared) & (squared < longest * longest)
        for j in range(count):
            k = within_reach[j]
            x, y, z = moved(T, points[k, 0], points[k, 1], points[k, 2], 1.0)
            a, b, c = moved(T, normals[k, 0], normals[k, 1], normals[k, 2], 0.0)
            length = math.sqrt(x * x + y * y + z * z)
            feature = int(length / spacing)
            for cosine in (a, x / length, (a * x + b * y + c * z) / length):
                feature = feature * _ANGLE_BINS + _BIN_OF_COSINE[_cosine_step(cosine)]
            coplanar = (a > _COPLANAR_COSINE) & (abs(x) < _COPLANAR_SINE * length)
            rotation = _ROTATION_OF_COSINE[_cosine_step(y / math.sqrt(y * y + z * z + 1e-30))]
            features[reference, k] = -1 if coplanar else feature
            rotations[reference, k] = rotation if z >= 0 else _ROTATION_BINS - 1 - rotation


@kernel
def _cosine_step(cosine: float) -> np.uint32:
    return np.uint32(_COSINE_STEPS + 0.5 + _COSINE_STEPS * cosine)


@kernel
def _accumulate(
    features: Array,
    rotations: Array,
    starts: Array,
    entries: Array,
    voted: Array,
    accumulator: Array,
    peaks: Array,
    votes: Array,
) -> None:
    """Casts each reference point's votes. Writes the cell (model point, rotation) with most, and how many.

    `voted` holds a bit for each feature and rotation that has voted. It is left all zero.
    """
    voters = np.empty(features.shape[1], np.uint32)
    for reference in range(len(features)):
        for cell in range(len(accumulator)):
            accumulator[cell] = 0
        count = best = most = 0
        for i in range(features.shape[1]):
            voters[count] = i
            count += features[reference, i] >= 0
        for i in range(count):
            feature, rotation = np.uint32(features[reference, voters[i]]), rotations[reference, voters[i]]
            if voted[feature] >> rotation & 1:
                continue
            voted[feature] |= 1 << rotation
            for j in range(starts[feature], starts[feature + 1]):
                entry = entries[j]
                target = np.uint32(entry & -_ROTATION_BINS | (entry - rotation) & (_ROTATION_BINS - 1))
                accumulator[target] += 1
                if accumulator[target] > most:
                    best, most = int(target), accumulator[target]
        for i in range(count):
            voted[features[reference, voters[i]]] = 0
        peaks[reference], votes[reference] = best, most
