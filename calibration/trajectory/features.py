"""SIFT features of a still scene, matched between images without the help of their poses."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.transforms import invert
from viewsphere.parallel import parallel_map

_WORKING_SIDE = 1000
"""Larger images are shrunk to this many pixels along their longer side."""
_MOST_FEATURES, _LEAST_CONTRAST = 2000, 0.01
"""The strongest features are kept. The contrast is a quarter of OpenCV's, for parts on a plain table."""
_LOWE_RATIO = 0.8
_TOLERANCE_PX = 1.5
"""How far a match may lie from its epipolar line, and how far it must move. The room behind a turntable does
not move, and has no part in the poses."""
_LEAST_MATCHES = 40
"""A pattern that repeats, such as a field of markers, gives up to 30 false matches that fit one motion."""
_NEIGHBOUR_RANKS = [0, 1, 3, 6]
"""Each image is matched with these of the others, counted from the one that is turned least against it."""


@dataclass(frozen=True, eq=False)
class ImageFeatures:
    """The features of one image."""

    rays: Array
    """(n, 3) directions with z = 1."""
    descriptors: Array
    depths: Array
    """What the sensor measured at each, in millimetres, or 0."""
    pixel: float
    """The width at z = 1 of a pixel of the image that was searched."""

    @classmethod
    def of(cls, grey: Array, depth: Array | None, camera: CameraModel) -> Self:
        """`depth` is in millimetres, and registered to the image."""
        scale = min(_WORKING_SIDE / max(grey.shape), 1.0)
        small = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        sift = cv2.SIFT.create(_MOST_FEATURES, contrastThreshold=_LEAST_CONTRAST, enable_precise_upscale=True)
        points, descriptors = sift.detectAndCompute(small, None)
        # A point with two orientations would count twice, once as fitted and once as held out.
        places, once = np.unique(
            np.reshape([point.pt for point in points], (-1, 2)), axis=0, return_index=True
        )
        pixels = (places + 0.5) / scale - 0.5
        columns, rows = np.clip(np.rint(pixels), 0, np.subtract(camera.size, 1)).astype(int).T
        depths = np.zeros(len(pixels)) if depth is None else depth[rows, columns]
        # RootSIFT (Arandjelović and Zisserman 2012): unit vectors, so that one matrix product compares all.
        histograms = np.reshape(descriptors if points else [], (-1, 128)).astype(np.float32)[once]
        roots = np.sqrt(histograms / np.maximum(histograms.sum(1, keepdims=True), 1))
        return cls(camera.rays(pixels), roots, depths, 1 / (scale * camera.fx))


@dataclass(frozen=True, eq=False)
class Matches:
    """The features that two images share, and that one motion of the camera explains."""

    first: int
    second: int
    features: Array
    """(2, n) indices, in the first image and in the second."""
    rays: Array
    """(2, n, 3)"""

    @property
    def movement(self) -> float:
        """How far the features move from one image to the other, as a median at z = 1."""
        return float(np.median(np.linalg.norm(self.rays[1] - self.rays[0], axis=1)))

    def misfit(self, T_camera_world: Array) -> float:
        """How much of that movement all the images' (n, 4, 4) poses cannot explain.

        Each feature may lie at any depth before the first camera. What is left is its distance from that half
        of its epipolar line, so that poses which put the scene behind the cameras do not fit.
        """
        T = T_camera_world[self.second] @ invert(T_camera_world[self.first])
        turned, seen = self.rays[0] @ T[:3, :3].T, self.rays[1]
        at_infinity, per_nearness = np.cross(seen, turned), np.cross(seen, T[:3, 3])
        nearness = -(at_infinity * per_nearness).sum(1) / np.maximum((per_nearness**2).sum(1), 1e-300)
        expected = turned + np.maximum(nearness, 0)[:, None] * T[:3, 3]
        gaps = expected[:, :2] / np.maximum(expected[:, 2:], 1e-9) - seen[:, :2]
        return float(np.median(np.linalg.norm(gaps, axis=1)))


def match_images(images: Sequence[ImageFeatures], rotations: Array) -> list[Matches]:
    """Matches each image with the next, and with some that are turned least against it.

    The angle between two `rotations` is the same however they are read, so no reading is favoured.
    """
    closeness = np.einsum("aij,bij->ab", rotations, rotations) - 9 * np.eye(len(images))
    ranks = [rank for rank in _NEIGHBOUR_RANKS if rank < len(images) - 1]
    nearest = np.argsort(-closeness, axis=1, kind="stable")[:, ranks].tolist()
    pairs = {(min(own, other), max(own, other)) for own, others in enumerate(nearest) for other in others}
    pairs |= {(own, own + 1) for own in range(len(images) - 1)}
    found = parallel_map(lambda pair: _matches(images, *pair), sorted(pairs), "Matching features")
    return [matches for matches in found if matches]


def _matches(images: Sequence[ImageFeatures], first: int, second: int) -> Matches | None:
    a, b = images[first], images[second]
    if min(len(a.rays), len(b.rays)) < _LEAST_MATCHES:
        return None
    likeness, own = a.descriptors @ b.descriptors.T, np.arange(len(a.rays))
    partner = likeness.argmax(1)
    best, is_mutual = likeness[own, partner], likeness[own, partner] == likeness.max(0)[partner]
    likeness[own, partner] = 0
    is_distinct = 1 - best < _LOWE_RATIO**2 * (1 - likeness.max(1))
    rays, tolerance = np.stack([a.rays, b.rays[partner]]), _TOLERANCE_PX * a.pixel
    kept = own[is_mutual & is_distinct & (np.linalg.norm(rays[0] - rays[1], axis=1) > tolerance)]
    if len(kept) < _LEAST_MATCHES:
        return None
    _, inliers = cv2.findEssentialMat(
        rays[0, kept, :2], rays[1, kept, :2], np.eye(3), cv2.USAC_DEFAULT, threshold=tolerance
    )
    if inliers is None or len(kept := kept[inliers.ravel() > 0]) < _LEAST_MATCHES:
        return None
    return Matches(first, second, np.stack([kept, partner[kept]]), rays[:, kept])
