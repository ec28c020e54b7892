"""A world frame like a marker field's for any trajectory: z up from the table, the origin under the scene."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from viewsphere.arrays import Array
from viewsphere.calibration.pose.surface import Patches, SceneSurface
from viewsphere.geometry.lines import nearest_to_lines
from viewsphere.geometry.mesh import unit
from viewsphere.geometry.planes import dominant_plane
from viewsphere.geometry.transforms import invert, rigid, turn

_NEIGHBOURS = 12
"""A feature's normal is that of the plane through so many of the nearest."""
_REACH, _THICKNESS = 0.6, 0.005
"""In distances of the scene: how far from its middle the table is sought, and how thick that may seem."""
_STEEPEST_WALL = -0.2
"""The least cosine between the table's normal and the pictures' upward direction. A camera that looks down at
a table sees the wall behind it lean towards the bottom of the picture."""
_LEAST_TABLE = 0.2
"""Of the largest plane's points. A plane that faces upwards and has so many is taken for the table."""
_ALONG_AXIS = 0.05
"""The weight of a distance along a camera's axis, against one across it."""
_LEVEL_DEGREES, _ON_TABLE, _CENTRED = 2.0, 0.015, 0.2
"""A world within these bounds is kept as it is. The lengths are in distances of the scene."""


def oriented_points(
    points: Array, T_camera_world: Array, depths: Sequence[Patches | None]
) -> tuple[Array, Array]:
    """Points of the scene and their normals: from the views' depth if any has some, else the features'."""
    views = [(own, T) for own, T in zip(depths, T_camera_world, strict=True) if own and own.smooth.any()]
    if views:
        surface = SceneSurface.of(views)
        return surface.anchors, surface.normals
    near = points[KDTree(points).query(points, min(_NEIGHBOURS, len(points)))[1]]
    near -= near.mean(1, keepdims=True)
    normals, centres = np.linalg.eigh(near.mT @ near)[1][..., 0], invert(T_camera_world)[:, :3, 3]
    return points, normals * np.sign(((centres.mean(0) - points) * normals).sum(1))[:, None]


def table_frame(points: Array, normals: Array, T_camera_world: Array, distance: float) -> Array:
    """T_table_world, which changes the world only as far as need be. `distance` is the scene's."""
    T_world_camera = invert(T_camera_world)
    middle = _looked_at(T_world_camera, distance)
    gaps = np.linalg.norm(points - middle, axis=1)
    near = gaps <= max(_REACH * distance, np.quantile(gaps, _LEAST_TABLE))
    points, normals, tolerance = points[near], normals[near], _THICKNESS * distance
    plane, inliers = dominant_plane(points, normals, tolerance)
    upwards = unit(-T_world_camera[:, :3, 1].mean(0))
    if plane[:3] @ upwards < _STEEPEST_WALL and (faces_up := normals @ upwards > _STEEPEST_WALL).any():
        table, on_table = dominant_plane(points[faces_up], normals[faces_up], tolerance)
        plane = table if on_table.sum() > _LEAST_TABLE * inliers.sum() else plane
    up, origin = plane[:3], middle - plane[:3] * (plane[:3] @ middle + plane[3])
    if (degrees := np.degrees(np.arccos(np.clip(up[2], -1, 1)))) > _LEVEL_DEGREES:
        axis = np.cross(up, (0, 0, 1))
        return turn(axis if axis.any() else (1, 0, 0), degrees) @ rigid(None, -origin)
    is_in_place = abs(plane[3]) < _ON_TABLE * distance and np.linalg.norm(origin) < _CENTRED * distance
    return np.eye(4) if is_in_place else rigid(None, -origin)


def _looked_at(T_world_camera: Array, distance: float) -> Array:
    """The point nearest to the cameras' axes. Where these are parallel, it lies at `distance` along them."""
    eyes, axes = T_world_camera[:, :3, 3], T_world_camera[:, :3, 2]
    return nearest_to_lines(eyes, axes, _ALONG_AXIS, (eyes + distance * axes).mean(0))
