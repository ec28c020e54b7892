"""Pose guesses by point-pair voting. Pairs of one kind and turn vote once, so planes cannot win."""

import math

import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.mesh import unit
from viewsphere.geometry.surface import OrientedPoints
from viewsphere.jit import kernel

_ANGLE_BINS = 13
_TURN_BINS = 32
_BIN_OF_COSINE = (np.arccos(np.linspace(-1, 1, 513)) / np.pi * (_ANGLE_BINS - 1) + 0.5).astype(np.int32)
"""Bins are centred on 0°, 90° and 180°, the angles that made things have."""
_MOST_PER_KIND = 200


class PointPairTable:
    """A model's pairs of points, by their distance and the angles of their normals."""

    def __init__(self, surface: OrientedPoints, spacing: float, longest: float) -> None:
        self.cloud, self.spacing, self.longest = surface.thinned(spacing), float(spacing), float(longest)
        self.frames = _frames(self.cloud)
        count = len(self.cloud)
        kinds, turns = np.empty((2, count, count), np.int32)
        for first, frame in enumerate(self.frames):
            _describe(frame, *self._arguments(self.cloud), kinds[first], turns[first])
        pairs = np.random.default_rng(0).permutation(np.flatnonzero(kinds >= 0))
        pairs = pairs[np.argsort(kinds.ravel()[pairs].astype(np.uint16), kind="stable")]
        sizes = np.bincount(kinds.ravel()[pairs], minlength=(int(longest / spacing) + 1) * _ANGLE_BINS**3)
        self.starts = np.cumsum(sizes) - sizes
        self.ends = self.starts + np.minimum(sizes, _MOST_PER_KIND)
        self.entries = (pairs // count * _TURN_BINS + turns.ravel()[pairs]).astype(np.int32)

    def _arguments(self, cloud: OrientedPoints) -> tuple[Array, Array, float, float, Array]:
        return cloud.points, cloud.normals, self.spacing, self.longest, _BIN_OF_COSINE

    def vote(self, scene: OrientedPoints, references: int) -> tuple[Array, Array]:
        """The best T_scene_model for each of the scene's first `references` points, and its votes.

        The scene should be thinned to this table's spacing.
        """
        frames = _frames(scene[:references])
        kinds, turns = np.empty((2, len(scene)), np.int32)
        voted = np.zeros(len(self.starts), np.int64)
        tally = np.empty(len(self.cloud) * _TURN_BINS, np.int32)
        peaks, votes = np.zeros((2, len(frames)), int)
        for index, frame in enumerate(frames):
            _describe(frame, *self._arguments(scene), kinds, turns)
            peaks[index] = _count(kinds, turns, self.starts, self.ends, self.entries, voted, tally)
            votes[index] = tally[peaks[index]]
        angles = -2 * np.pi * (peaks % _TURN_BINS) / _TURN_BINS
        about_x = np.tile(np.eye(4), (len(frames), 1, 1))
        about_x[:, 1, 1] = about_x[:, 2, 2] = np.cos(angles)
        about_x[:, 2, 1], about_x[:, 1, 2] = np.sin(angles), -np.sin(angles)
        return np.linalg.inv(frames) @ about_x @ self.frames[peaks // _TURN_BINS], votes


def _frames(cloud: OrientedPoints) -> Array:
    """For each point, the transform that takes it to the origin and its normal to +x."""
    second = unit(np.cross(cloud.normals, np.eye(3)[np.abs(cloud.normals).argmin(1)]))
    frames = np.tile(np.eye(4), (len(cloud), 1, 1))
    frames[:, :3, :3] = np.stack([cloud.normals, second, np.cross(cloud.normals, second)], axis=1)
    frames[:, :3, 3] = -np.einsum("nij,nj->ni", frames[:, :3, :3], cloud.points)
    return frames


@kernel
def _describe(
    T: Array,
    points: Array,
    normals: Array,
    spacing: float,
    longest: float,
    bins: Array,
    kinds: Array,
    turns: Array,
) -> None:
    """The kind of each point's pair with the origin of T, and its turn about x. Kind -1 says nothing."""
    for i in range(len(points)):
        kinds[i] = -1
        px, py, pz = points[i, 0], points[i, 1], points[i, 2]
        x = T[0, 0] * px + T[0, 1] * py + T[0, 2] * pz + T[0, 3]
        y = T[1, 0] * px + T[1, 1] * py + T[1, 2] * pz + T[1, 3]
        z = T[2, 0] * px + T[2, 1] * py + T[2, 2] * pz + T[2, 3]
        squared = x * x + y * y + z * z
        if not spacing * spacing < squared < longest * longest:
            continue
        nx, ny, nz = normals[i, 0], normals[i, 1], normals[i, 2]
        a = T[0, 0] * nx + T[0, 1] * ny + T[0, 2] * nz
        b = T[1, 0] * nx + T[1, 1] * ny + T[1, 2] * nz
        c = T[2, 0] * nx + T[2, 1] * ny + T[2, 2] * nz
        length = math.sqrt(squared)
        if a > 0.96 and abs(x) < 0.15 * length:  # in one plane
            continue
        kind = int(length / spacing)
        for cosine in (a, x / length, (a * x + b * y + c * z) / length):
            kind = kind * _ANGLE_BINS + bins[int(256.5 + 256 * cosine)]
        kinds[i], turns[i] = kind, int((math.atan2(z, y) / math.tau + 1) * _TURN_BINS) % _TURN_BINS


@kernel
def _count(
    kinds: Array, turns: Array, starts: Array, ends: Array, entries: Array, voted: Array, tally: Array
) -> int:
    """The cell (model point, turn) with most votes. `voted` is scratch space, left all zero."""
    for cell in range(len(tally)):
        tally[cell] = 0
    best = most = 0
    for i in range(len(kinds)):
        kind, turn = kinds[i], turns[i]
        if kind >= 0 and not voted[kind] >> turn & 1:
            voted[kind] |= 1 << turn
            for j in range(starts[kind], ends[kind]):
                cell = entries[j] & -_TURN_BINS | (entries[j] - turn) & (_TURN_BINS - 1)
                tally[cell] += 1
                if tally[cell] > most:
                    best, most = cell, tally[cell]
    for i in range(len(kinds)):
        voted[kinds[i]] = 0
    return best
