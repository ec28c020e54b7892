"""Training images: the object alone, fading to black outside its silhouette."""

from collections.abc import Mapping
from dataclasses import replace

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.render import render
from viewsphere.io.files import digest

_KEPT_MM, _FADE_MM = 1.5, 8.0
"""A margin round the silhouette is kept for the model's and the pose's errors, and then the fade begins."""


def fade_background(view: PosedView, meshes: Mapping[int, Mesh]) -> PosedView:
    """Returns the view with a colour image that fades to black outside its instances, as in T-LESS."""
    placed = [(meshes[instance.obj_id], instance.T_camera_model) for instance in view.instances]

    def rgb() -> Array:
        silhouette = (render(placed, view.K, view.size).depth > 0).astype(np.uint8)
        px_per_mm = view.K[0, 0] / max(placed[0][1][2, 3], 1)
        reach = int((_KEPT_MM + _FADE_MM) * px_per_mm) + 2
        x, y, width, height = cv2.boundingRect(silhouette)
        near = np.s_[max(y - reach, 0) : y + height + reach, max(x - reach, 0) : x + width + reach]
        outside_mm = cv2.distanceTransform(1 - silhouette[near], cv2.DIST_L2, 5) / np.float32(px_per_mm)
        gain = np.clip(1 - (outside_mm - _KEPT_MM) / _FADE_MM, 0, 1) ** 2
        source = view.rgb()
        result = np.zeros_like(source)
        result[near] = source[near] * gain[..., None] + 0.5
        return result

    shapes = (part for mesh, T in placed for part in (mesh.vertices, T.round(3)))
    return replace(view, rgb=rgb, fingerprint=digest(view.fingerprint, *shapes))
