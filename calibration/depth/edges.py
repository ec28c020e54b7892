"""Whether a depth image belongs to a colour image: where depth jumps, colour should show an edge.

Both are brought to a working size, at which a pixel covers about the same angle on any sensor. Lengths in
this module are pixels of that size.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.camera import CameraModel
from viewsphere.jit import kernel

WORKING_FOCAL_PX = 560.0
"""The working focal length is about a VGA depth sensor's. Enlarged depth holds no more detail."""
_JUMP, _STEEPEST = 0.012, 3.0
"""A jump is this share of the distance, more than a surface of this slope (72°) could add across a hole."""
_NOISY_FROM_MM = 1000.0
"""Farther away, a jump must grow with the square of the distance, as a stereo sensor's steps do."""
_WIDEST_SHADOW = 12
"""A wider hole is no projector's shadow but a surface without depth, whose whole outline is an edge."""
_MIN_STRAIGHTNESS = 0.55
"""Jumps per pixel of outline that agree on a direction. The rims of speckles and pinholes cancel out."""
_NORMAL_SIGMA = 1.5
"""The Gaussian over which jumps are averaged to give an outline's normal."""
_MOST_EDGES = 4000
"""An image's edge pixels are thinned to this many, which bounds the time."""
_HALF_CONTRAST = 3.0
"""Grey levels per pixel at which an edge counts half: clear of the noise, yet met by white on white."""
_TOLERANCE, _SURROUNDINGS = 1.8, 6.0
"""Gaussian sigmas: how far real depth edges stray, and the area that tells how common colour edges are."""

SLACK = 3.0
"""Registered depth lies up to this far off colour. That is for the markers to correct, and is no evidence."""
_SLACK_SHIFTS = np.stack(np.meshgrid(*[np.linspace(-SLACK, SLACK, 5)] * 2), -1).reshape(-1, 1, 2)
_CELL = 24
"""Edges within a square of this side tend to agree or disagree together, and count as one observation."""


def working_step(camera: CameraModel) -> int:
    """Image pixels in each working pixel."""
    return max(round(camera.fx / WORKING_FOCAL_PX), 1)


@dataclass(frozen=True, eq=False)
class DepthEdges:
    """The occluding edges of a depth image, which are its depth discontinuities."""

    points: Array
    """(n, 2) on the outlines of nearer surfaces."""
    normals: Array
    """(n, 2) unit vectors that point off those surfaces."""
    depths: Array
    """(n,) millimetres to those surfaces."""

    @classmethod
    def of(cls, depth: Array, camera: CameraModel, mm_per_unit: float = 1.0) -> "DepthEdges":
        """Finds the edges of a depth image whose values count `mm_per_unit` each."""
        step = working_step(camera)
        small = np.multiply(
            depth[step // 2 :: step, step // 2 :: step], mm_per_unit, dtype=np.float32, order="C"
        )
        focal = camera.fx / step
        across, down = (
            _jumps_in_rows(small, focal),
            cv2.transpose(_jumps_in_rows(cv2.transpose(small), focal)),
        )
        outwards = cv2.GaussianBlur(cv2.merge([across, down]), (0, 0), _NORMAL_SIGMA)
        rows, columns = np.divmod(np.flatnonzero((across != 0) | (down != 0)), small.shape[1])
        normals = outwards[rows, columns] * np.float32(_NORMAL_SIGMA * np.sqrt(2 * np.pi))
        straightness = np.linalg.norm(normals, axis=1)
        kept = straightness > _MIN_STRAIGHTNESS
        normals = normals[kept] / straightness[kept, None]
        off_centre = (step // 2 - (step - 1) / 2) / step  # of the sampled pixel, in its block
        points = np.column_stack([columns, rows])[kept] + off_centre + normals / 2
        # A whole-number stride would halve the support of an image that has one edge more than its rival.
        thinned = np.linspace(0, len(points), min(len(points), _MOST_EDGES), endpoint=False).astype(int)
        return cls(points.astype(np.float32), normals, small[rows, columns][kept])[thinned]

    def __len__(self) -> int:
        return len(self.depths)

    def __getitem__(self, which: Array | slice) -> "DepthEdges":
        return DepthEdges(self.points[which], self.normals[which], self.depths[which])

    @cached_property
    def orientations(self) -> Array:
        """(n, 2) cosine and sine of twice the normal's angle, which is the same for either sign."""
        x, y = self.normals.T
        return np.column_stack([x * x - y * y, 2 * x * y])


@kernel
def _jumps_in_rows(depth: Array, focal: float) -> Array:
    """1 where a surface ends to the right, -1 where one ends to the left, else 0."""
    jumps = np.zeros(depth.shape, np.float32)
    for row in range(depth.shape[0]):
        left = -1
        for right in range(depth.shape[1]):
            if not depth[row, right] > 0:
                continue
            if left >= 0:
                gap, rise = right - left, depth[row, right] - depth[row, left]
                nearer = min(depth[row, right], depth[row, left])
                least = nearer * (_JUMP * max(nearer / _NOISY_FROM_MM, 1.0) + _STEEPEST * (gap - 1) / focal)
                if gap > _WIDEST_SHADOW or rise > least:
                    jumps[row, left] += 1
                if gap > _WIDEST_SHADOW or rise < -least:
                    jumps[row, right] -= 1
            left = right
    return jumps


class ColourEdges:
    """A colour image's edge orientations: its normalised structure tensor, as a difference of Gaussians."""

    def __init__(self, grey: Array, camera: CameraModel) -> None:
        step = working_step(camera)
        height, width = (max(side // step, 1) for side in grey.shape)
        small = cv2.resize(
            grey[: height * step, : width * step], (width, height), interpolation=cv2.INTER_AREA
        )
        dx, dy = (cv2.Sobel(small, cv2.CV_32F, x, 1 - x, scale=1 / 8) for x in (1, 0))
        weight = 1 / (dx * dx + dy * dy + np.float32(_HALF_CONTRAST**2))
        orientations = cv2.merge([(dx * dx - dy * dy) * weight, 2 * dx * dy * weight])
        near, round_about = (cv2.GaussianBlur(orientations, (0, 0), s) for s in (_TOLERANCE, _SURROUNDINGS))
        self.map = near - round_about
        """(height, width, 2) the edges' orientations as in `DepthEdges`, less those of their surroundings."""

    def support(self, edges: DepthEdges, points: Array) -> Array:
        """(..., n) for the edges moved to `points`, (..., n, 2): about 0.4 on a colour edge, 0 by chance."""
        if not len(edges):
            return np.zeros(points.shape[:-1])
        found = cv2.remap(
            self.map, points.reshape(-1, len(edges), 2).astype(np.float32), None, cv2.INTER_LINEAR
        )
        return np.einsum("snk,nk->sn", found, edges.orientations).reshape(points.shape[:-1])

    def support_by_cell(self, edges: DepthEdges, points: Array | None = None, slack: bool = True) -> Array:
        """The support summed in each cell of the image, at the best shift within the slack if allowed."""
        points = edges.points if points is None else points
        shifted = self.support(edges, points + _SLACK_SHIFTS if slack else points[None])
        rows, columns = (side // _CELL + 1 for side in self.map.shape[:2])
        column, row = np.clip(points // _CELL, 0, (columns - 1, rows - 1)).astype(int).T
        return np.bincount(row * columns + column, shifted[shifted.sum(1).argmax()], rows * columns)
