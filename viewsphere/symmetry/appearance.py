"""What cameras all round see of a model, and whether they see a motion change it.

The model is rendered from 20 sides, before and after the motion. A pixel has changed if the surface there
lies in front of all that the other image has within the tolerance, sideways as well as in depth.
"""

from collections.abc import Iterator
from functools import cached_property

import cv2
import numpy as np
import scipy

from viewsphere.arrays import Array
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.render import render
from viewsphere.geometry.surface import views_all_round

_PIXEL_MM = 0.7
"""A depth camera's pixel covers about this many millimetres at a turntable."""
_PIXEL_RANGE = 0.004, 0.015
"""The limits of a pixel's size, in diameters. Cameras stand further from a large part than a small one."""
_DIRECTIONS = 20
_LEAST_PIXELS = 3
"""A change must cover this many pixels of one view. Fewer can be the tip of one stray triangle."""
_NOTHING = np.float32(1e7)
"""The depth where the model is not."""
_BACK_FACE = 0.2
"""The cosine from which a face points away from the camera, whose rays diverge by less."""
_CROSS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))

_RELIEF_PIXELS, _RELIEF_HEIGHT = 164, 0.02
"""Relief is measured in images of this many pixels to the diameter. It is lower than this, in diameters."""
_SHARP_BEND = 0.4
"""The change of a normal from one pixel to the next that makes a crease: about 25°."""
_ROUGH_BEND, _ROUGH_SHARE = 0.05, 0.37
"""A noisy scan bends by four times as much as a sphere in this share of its pixels. CAD models do not."""
_IMAGE_RADII, _LEAST_SIDE_PX = 2.04, 32
"""An image of `views_all_round` is this many radii wide. It is given at least this many pixels."""


def smallest_feature(diameter: float) -> float:
    """Returns the size in millimetres from which cameras see a feature of a part with this diameter."""
    return float(np.clip(_PIXEL_MM, *np.multiply(_PIXEL_RANGE, diameter)))


class Appearance:
    """A model's depth images from all round, with pixels of `tolerance` millimetres.

    `may_be_open` is for a scan without an underside: what is seen of its inside and ragged rim is ignored.
    """

    def __init__(self, mesh: Mesh, tolerance: float, may_be_open: bool = False) -> None:
        self.mesh, self.tolerance = mesh, tolerance
        self._K, self._size, self._poses = _cameras(mesh, tolerance)
        self._may_be_open = may_be_open
        self._unmoved = [self._drawn(T) for T in self._poses]

    def _drawn(self, T_camera_model: Array) -> tuple[Array, Array]:
        """Returns the depth image, and a mask of the pixels that count."""
        image = render([(self.mesh, T_camera_model)], self._K, self._size)
        inside = np.zeros(self._size, np.uint8)
        if self._may_be_open:
            away = self.mesh.face_normals[image.face] @ T_camera_model[2, :3] * self._winding
            inside = cv2.dilate(((image.face >= 0) & (away > _BACK_FACE)).view(np.uint8), np.ones((5, 5)))
        return np.where(image.depth > 0, image.depth, _NOTHING), inside == 0

    @cached_property
    def _winding(self) -> float:
        """The sign of the mesh's volume, which is 1 if the normals face outwards and -1 if inwards."""
        corners = self.mesh.vertices[self.mesh.faces] - self.mesh.vertices.mean(0)
        return float(np.sign(np.linalg.det(corners).sum()))

    def _changes(self, motion: Array) -> Iterator[tuple[Array, Array]]:
        """Yields each view's unmoved depth image, and the mask of the pixels that the motion changes."""
        for T, (before, counts) in zip(self._poses, self._unmoved, strict=True):
            after, also_counts = self._drawn(T @ motion)
            gaps = np.maximum(cv2.erode(before, _CROSS) - after, cv2.erode(after, _CROSS) - before)
            yield before, (gaps > self.tolerance) & counts & also_counts

    def is_changed_by(self, motion: Array) -> bool:
        """Whether any view shows a feature appear, vanish or move."""
        return any(np.count_nonzero(changed) >= _LEAST_PIXELS for _, changed in self._changes(motion))

    def changed_share(self, motion: Array) -> float:
        """Returns the share of the model's pixels that change, on average over the views."""
        return float(
            np.mean([changed.sum() / (before < _NOTHING).sum() for before, changed in self._changes(motion)])
        )

    def closes_a_hole(self, motion: Array) -> bool:
        """Whether the motion covers an opening through which some view saw the background."""
        for before, changed in self._changes(motion):
            covered = before < _NOTHING
            if (
                np.count_nonzero(changed & ~covered & scipy.ndimage.binary_fill_holes(covered))
                >= _LEAST_PIXELS
            ):
                return True
        return False


class Finish:
    """The fine structure of a model's surface."""

    def __init__(self, mesh: Mesh) -> None:
        K, size, poses = _cameras(mesh, mesh.diameter / _RELIEF_PIXELS)
        self._bends, self._areas = [], []
        for T in poses:
            image = render([(mesh, T)], K, size)
            normals = (mesh.face_normals @ T[:3, :3].T).astype(np.float32)[image.face]
            normals *= -np.sign(normals[..., 2:])
            depth = np.where(image.face >= 0, image.depth, np.nan)
            bends = [
                np.where(
                    np.abs(np.roll(depth, -1, axis) - depth) < _RELIEF_HEIGHT * mesh.diameter,
                    np.roll(normals[..., 1 - axis], -1, axis) - normals[..., 1 - axis],
                    np.nan,
                )
                for axis in (0, 1)
            ]
            # Along columns and rows: positive where the surface is convex, NaN where it is not continuous.
            self._bends.append(np.array(bends))
            self._areas.append(max(int(np.count_nonzero(image.face >= 0)), 1))

    @cached_property
    def is_rough(self) -> bool:
        """Whether the normals scatter from pixel to pixel, as those of a noisy scan do."""
        bends = np.abs(self._bends)
        return bool(np.mean(bends[np.isfinite(bends)] > _ROUGH_BEND) > _ROUGH_SHARE)

    @cached_property
    def relief(self) -> float:
        """The length of threads, ribs, seams and shallow steps in a view, in widths of the silhouette.

        They show as a concave crease right beside a convex one. Holes, notches, pins and fillets do not.
        """
        lengths = []
        for bends, area in zip(self._bends, self._areas, strict=True):
            near_convex = cv2.dilate((bends > _SHARP_BEND).any(0).view(np.uint8), np.ones((5, 5))) > 0
            lengths.append(np.count_nonzero((bends < -_SHARP_BEND).any(0) & near_convex) / area**0.5)
        return 0.0 if self.is_rough else float(np.mean(lengths))


def _cameras(mesh: Mesh, mm_per_px: float) -> tuple[Array, tuple[int, int], list[Array]]:
    """Returns K, the image size, and each T_camera_model, for pixels of the given size at the model."""
    radius = np.linalg.norm(mesh.vertices - mesh.bounds.mean(0), axis=1).max()
    pixels = max(int(_IMAGE_RADII * radius / mm_per_px), _LEAST_SIDE_PX)
    K, poses = views_all_round(mesh, _DIRECTIONS, pixels)
    return K, (pixels, pixels), poses
