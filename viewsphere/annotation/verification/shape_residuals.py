"""Residuals between a fitted model and the part, point by point, from depth and from contours."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import scipy

from viewsphere.annotation.fitting.projected_model import PlaneConstraints, ProjectedModel
from viewsphere.arrays import Array
from viewsphere.geometry.camera import project_pinhole, windowed
from viewsphere.geometry.mesh import Mesh, unit
from viewsphere.geometry.render import render
from viewsphere.geometry.transforms import apply, invert

REACH_MM = 8.0
"""The part's surface is sought this far from the model. What is further in front may be another thing."""
_SEEN_THROUGH_MM = 200.0
"""Depth is matched this far behind the model, so that a missing feature shows."""
_HIDDEN_MM = 4.0
"""A contour point is occluded if depth shows a surface this far in front of it."""
_DRAWN_PX = 240
"""The model is rendered at most this large, to find where it could show edges of its own."""
_BEND = 0.3
"""A normal that changes by this much over three pixels can be shaded as an edge, as on a fillet."""
_BLUR_PX = 2.5
"""Within this distance of a contour point, the model's bend is that of the contour itself."""
_NEARER_CONTOUR = 0.7
"""An edge belongs to another contour if that lies within this share of the edge's distance."""


class ShapeResiduals(NamedTuple):
    """Measurements of one kind by one sensor, a row for each, in the model's frame."""

    view: Array
    """The position of each row's view in the list of projections."""
    points: Array
    normals: Array
    residuals: Array
    """How many millimetres along its normal each point is seen, or NaN where no edge is found."""


def depth_residuals(T_world_model: Array, projections: Sequence[ProjectedModel]) -> ShapeResiduals:
    """Measures the surface that nothing hides, along outward normals. Every view must have depth."""
    views = (
        _in_model_frame(s.match_depth(T_world_model, _SEEN_THROUGH_MM), T_world_model) for s in projections
    )
    rows = _stacked(views)
    return ShapeResiduals(*(column[rows.residuals < REACH_MM] for column in rows))


def contour_residuals(
    mesh: Mesh, T_world_model: Array, projections: Sequence[ProjectedModel]
) -> ShapeResiduals:
    """Measures each contour point to the edge on it, or to a farther one that the model cannot explain."""
    return _stacked(_contour_residuals(mesh, T_world_model, projection) for projection in projections)


def _contour_residuals(mesh: Mesh, T: Array, projection: ProjectedModel) -> tuple[Array, Array, Array]:
    points, T_camera_model = projection.contour, projection.crop.T_camera_world @ T
    residuals = np.full(len(points), np.nan)
    if not len(points):
        return points, points, residuals
    normals = unit(np.cross(points - apply(invert(T), projection.eye), projection.directions))
    index = scipy.spatial.KDTree(points)
    scale = min(1.0, _DRAWN_PX / max(projection.light.shape))
    K, (height, width) = windowed(projection.K, 0, 0, scale), np.multiply(projection.light.shape[:2], scale)
    bends = _bends(mesh, T_camera_model, K, (int(width) + 1, int(height) + 1))
    drawn = scipy.spatial.KDTree(project_pinhole(K, apply(T_camera_model, points)))
    for reach in (REACH_MM, 0.0):
        at, along, residual = _in_model_frame(projection.match_contours(T, reach), T)
        pixels = project_pinhole(K, apply(T_camera_model, at + residual[:, None] * along))
        u, v = np.rint(pixels).clip(0, (width - 1, height - 1)).astype(int).T
        # The point's own bend covers a near edge, which is another's only if another contour is nearer.
        residual_px = np.abs(residual) * scale / projection.mm_per_px
        is_own = np.where(
            residual_px < _BLUR_PX, drawn.query(pixels)[0] > _NEARER_CONTOUR * residual_px, ~bends[v, u]
        )
        which = index.query(at[is_own])[1]
        residuals[which] = residual[is_own] * np.sign((along[is_own] * normals[which]).sum(1))
    # Near a contour that a neighbour hides lies the neighbour's edge.
    shown = ~(projection.crop.front.behind(apply(T, points)) < -_HIDDEN_MM)
    return points[shown], normals[shown], residuals[shown]


def _bends(mesh: Mesh, T_camera_model: Array, K: Array, size: tuple[int, int]) -> Array:
    """Returns a mask of the pixels at which the model could show an edge: it bends, steps or ends there."""
    image, near = render([(mesh, T_camera_model)], K, size), np.ones((3, 3))
    normals = (mesh.face_normals[image.face] * (image.face >= 0)[..., None]).astype(np.float32)
    turns = cv2.morphologyEx(normals, cv2.MORPH_GRADIENT, near).max(2)
    steps = cv2.morphologyEx(image.depth, cv2.MORPH_GRADIENT, near)
    return (turns > _BEND) | (steps > REACH_MM)


def _in_model_frame(rows: PlaneConstraints, T: Array) -> tuple[Array, Array, Array]:
    return rows.points, rows.normals @ T[:3, :3], rows.residuals(T)


def _stacked(views: Iterable[tuple[Array, Array, Array]]) -> ShapeResiduals:
    points, normals, residuals = zip(*views, strict=True)
    numbers = np.repeat(np.arange(len(residuals)), [len(each) for each in residuals])
    return ShapeResiduals(numbers, np.concatenate(points), np.concatenate(normals), np.concatenate(residuals))
