"""Smooth surface patches between depth and normal edges, which the ICL and V4R segmenters group."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.mesh import unit
from viewsphere.geometry.organised import (
    absorb_small_components,
    border_pixels,
    depth_jumps,
    dot,
    grow_labels,
    mean_by,
)
from viewsphere.segmentation.scene import TabletopScene

_LEAST_PIXELS = 25
_MOST_PATCHES = 250
"""Pairs of patches are compared, so in a frame of rubble only the largest are kept."""
_SAMPLES = 150
_WIDEST_EDGE_PX = 30
"""How far the patches grow to share out the edge pixels."""
_WIDEST_HOLE_PX = 2
"""Missing depth that may lie between two patches with a common border."""
_LEAST_TOUCHING_PX = 4
"""A shorter contact may be one stray pixel."""


@dataclass(frozen=True, eq=False)
class Surfaces:
    """A frame's patches. Methods that take `at` take flat indices of pixels."""

    scene: TabletopScene
    cores: Array
    """Labels from 1, largest first, with 0 on the edges."""
    labels: Array
    """The same, with the edge pixels given to the nearest patch."""

    @classmethod
    def of(cls, scene: TabletopScene, edge_degrees: float) -> Self:
        """An edge is where the normals two pixels to either side differ by more than `edge_degrees`."""
        normals = cv2.GaussianBlur(scene.normals, (3, 3), 0)
        normals /= np.sqrt(dot(normals, normals) + 1e-12)[..., None]
        padded, (height, width) = np.pad(normals, ((2, 2), (2, 2), (0, 0))), scene.objects.shape
        smooth = scene.objects.copy()
        for row, column in ((0, 0), (0, 2), (0, 4), (2, 0)):
            cosine = dot(
                padded[row:, column:][:height, :width], padded[4 - row :, 4 - column :][:height, :width]
            )
            smooth &= (cosine > np.cos(np.radians(edge_degrees))) | (cosine == 0)
        cores = absorb_small_components(scene.points, smooth.astype(np.int32), smooth, _LEAST_PIXELS, 0)
        rank = 1 + np.argsort(np.argsort(-np.bincount(cores.ravel())[1:], kind="stable"))
        cores = np.r_[0, rank * (rank <= _MOST_PATCHES)].astype(np.int32).take(cores)
        return cls(scene, cores, grow_labels(scene.points, cores, scene.objects, _WIDEST_EDGE_PX))

    @cached_property
    def count(self) -> int:
        return int(self.cores.max())

    @cached_property
    def members(self) -> list[Array]:
        """Flat indices of each patch's core."""
        at = np.flatnonzero(self.cores)
        owner = self.cores.take(at)
        return np.split(at[np.argsort(owner, kind="stable")], np.cumsum(np.bincount(owner))[1:-1])

    @cached_property
    def samples(self) -> Array:
        """(patches, samples) flat indices, spread evenly over each core."""
        return np.array([at[np.linspace(0, len(at) - 1, _SAMPLES).astype(int)] for at in self.members])

    def points(self, at: Array) -> Array:
        return self.scene.points.reshape(-1, 3)[at]

    def normals(self, at: Array) -> Array:
        return self.scene.normals.reshape(-1, 3)[at]

    @cached_property
    def mean_normals(self) -> Array:
        return unit(self.normals(self.samples).mean(1))

    @cached_property
    def normal_variances(self) -> Array:
        return self.normals(self.samples).var(1).sum(1)

    @cached_property
    def borders(self) -> tuple[Array, Array, Array]:
        """Flat indices of both sides of every border, the larger patch first, and whether they touch."""
        a, b, hole = border_pixels(self.scene.points, self.labels).T
        kept = (self.labels.take(a) > 0) & (self.labels.take(b) > 0) & (hole <= _WIDEST_HOLE_PX)
        a, b = np.where(self.labels.take(a) < self.labels.take(b), (a, b), (b, a))[:, kept]
        depth_a, depth_b = self.points(a)[:, 2], self.points(b)[:, 2]
        return a, b, np.abs(depth_a - depth_b) < depth_jumps(depth_a)

    def border_means(self, values: Array, chosen: Array | slice = slice(None)) -> Array:
        """(patches, patches, k): means over each pair's border of `values`, a row per border pixel."""
        pairs = self._border_pairs[chosen]
        return mean_by(pairs, values[chosen], self.count**2).reshape(self.count, self.count, -1)

    @cached_property
    def _border_pairs(self) -> Array:
        return (self.labels.take(self.borders[0]) - 1) * self.count + self.labels.take(self.borders[1]) - 1

    @cached_property
    def adjacent(self) -> Array:
        """(patches, patches), above the diagonal: whether two patches touch in 3D."""
        touching = np.bincount(self._border_pairs[self.borders[2]], minlength=self.count**2)
        return touching.reshape(self.count, self.count) >= _LEAST_TOUCHING_PX

    def grouped(self, groups: Array) -> Array:
        """A label image from the group, numbered from 0, of each patch."""
        return np.r_[0, groups + 1].astype(np.int32).take(self.labels)
