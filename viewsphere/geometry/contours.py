"""Where a model's outline and creases should appear in a picture, and where they do."""

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.mesh import Mesh, unit

_CREASE_COSINE = np.cos(np.radians(50))
"""An edge at which the surface bends by more than 50° is a crease."""
_STEP_PX = 0.5
"""The image is sampled along a contour's normal in steps of this many pixels."""
_LEAST_CONTRAST = 0.012
"""An edge changes the root of linear light by this much per pixel, which is about three grey levels."""
_LINEAR_LIGHT = ((np.arange(256) / 255) ** 2.2).astype(np.float32)
"""The linear light of each grey level, for a gamma of 2.2."""
_BLUR_PX = 0.6
"""The standard deviation of the blur against noise, in pixels."""
_DARK_LIGHT = 0.01
"""This is added to the light by which contrast is measured, so that noise in black is no edge."""


class Edges:
    """The edges of a mesh at which its surface bends or ends."""

    def __init__(self, mesh: Mesh) -> None:
        # Files repeat a vertex for each of its normals; edges are shared by position.
        same = np.unique(np.round(mesh.vertices, 4) + 0.0, axis=0, return_inverse=True)[1].ravel()
        faces = np.flatnonzero(mesh.face_areas > 0)
        ends = mesh.faces[faces][:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)
        keys = same[ends].min(1) * len(same) + same[ends].max(1)
        order = np.argsort(keys, kind="stable")
        starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        first, last = order[starts], order[np.append(starts[1:], len(order)) - 1]
        normals = mesh.face_normals[faces[np.array([first, last]) // 3]]
        normals[1, first == last] *= -1
        cosines = (normals[0] * normals[1]).sum(1)
        bent = cosines < 1 - 1e-7
        self.ends = mesh.vertices[ends[first[bent]]]
        self.creases = cosines[bent] < _CREASE_COSINE
        offsets = -(normals[:, bent] * self.ends[:, 0]).sum(2, keepdims=True)
        self.planes = np.concatenate([normals[:, bent], offsets], 2).astype(np.float32).reshape(-1, 4)

    def sample(self, eye: Array, count: int) -> tuple[Array, Array, Array]:
        """Samples `count` points evenly along the contours as seen from `eye`, hidden ones too.

        It returns the points, their directions, and whether each is on a silhouette rather than a crease.
        """
        a, b = (self.planes @ np.append(eye, 1).astype(np.float32) > 0).reshape(2, -1)
        drawn = np.flatnonzero((a != b) | (self.creases & a))
        start, span = self.ends[drawn, 0], self.ends[drawn, 1] - self.ends[drawn, 0]
        lengths = np.linalg.norm(np.cross(span, unit(start - eye)), axis=1)
        totals = np.cumsum(lengths)
        positions = (np.arange(count if len(drawn) else 0) + 0.5) / count * lengths.sum()
        edge = np.searchsorted(totals, positions)
        along = 1 - (totals[edge] - positions) / lengths[edge]
        return start[edge] + along[:, None] * span[edge], unit(span[edge]), (a != b)[drawn[edge]]


def linear_light(rgb: Array) -> Array:
    """Converts 8-bit RGB to linear light, and smooths it.

    Blur is even about an edge in light, but in grey levels it moves the edge towards its dark side.
    """
    return cv2.GaussianBlur(cv2.LUT(rgb, _LINEAR_LIGHT), (5, 5), _BLUR_PX)


def find_edges(light: Array, pixels: Array, normals: Array, reach: float) -> tuple[Array, Array]:
    """Finds the image's edge along each normal, to a fraction of a pixel.

    It returns each offset in pixels, or NaN for no edge within `reach` pixels, and whether the image gets
    brighter (1) or darker (-1) along the normal there.
    """
    half = int(np.ceil(reach / _STEP_PX)) + 1
    steps = np.arange(-half - 1, half + 2, dtype=np.float32) * _STEP_PX
    starts, directions = (np.array(each.T, np.float32, order="C")[..., None] for each in (pixels, normals))
    us, vs = starts + steps * directions
    profiles = cv2.remap(light, us, vs, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    changes = profiles[:, 2:] - profiles[:, :-2]
    slopes = np.sqrt(np.einsum("nsc,nsc->ns", changes, changes) / 3)
    before, here, after = slopes[:, :-2], slopes[:, 1:-1], slopes[:, 2:]
    contrast = here / (2 * np.sqrt(np.abs(profiles[:, 2:-2, 1]) + _DARK_LIGHT))
    is_peak = (here > before) & (here >= after) & (contrast > _LEAST_CONTRAST)
    # A faint edge where one is expected counts for more than a marker's strong edge further off.
    score = is_peak * np.sqrt(contrast) * np.exp(-2 * (steps[2:-2] / reach) ** 2)
    best = np.arange(len(pixels)), score.argmax(1)
    bend = np.minimum(before[best] - 2 * here[best] + after[best], -1e-12)
    offsets = steps[2:-2][best[1]] + _STEP_PX * (before[best] - after[best]) / (2 * bend)
    return np.where(is_peak[best], offsets, np.nan), np.sign(changes[:, 1:-1][best].sum(1))
