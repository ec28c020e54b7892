"""What things stand on: a plane, and a smooth height field over it for a cloth or a warped board.

The height field is a thin-plate spline on a grid, fitted by iteratively reweighted least squares to the
surface that faces up. It starts from the plane and spreads along whatever continues it smoothly, so it
follows the folds of a sheet but does not climb an object's walls.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.geometry.mesh import Mesh, unit
from viewsphere.geometry.planes import dominant_plane
from viewsphere.geometry.robust import sigma_from_mad
from viewsphere.geometry.surface import OrientedPoints
from viewsphere.geometry.transforms import invert
from viewsphere.reconstruction.fused_meshes import smooth_normals
from viewsphere.reconstruction.fusion import pose_of

CLEARANCE_MM = 1.5
"""What lies closer to a support than this cannot be told from it, however good the depth."""
_ON_MARKERS_MM = 8.0
"""A cloth, a mat or an uncorrected depth error leaves the support within this of the markers' plane."""
_LEVEL_COSINE = 0.9
"""A surface within 26° of a plane's direction may be part of the support."""
_LEAST_SHARE = 0.02
"""A support makes up at least this share of the surface round an object."""
_PLANE_TOLERANCE_MM = 3.0
"""The inlier threshold of RANSAC for a plane other than the markers'."""
_PLANES = 5
"""The support is among the largest planes: walls and the sides of boxes may be larger."""
_UPRIGHT_COSINE = 0.7
"""A plane is level if its normal is within 45° of the images' mean upward direction."""
_SAMPLES = 40_000
"""The support is fitted to about this many points."""
_CELL_MM = 15.0
"""The spacing of the height field's grid."""
_BENDING_WEIGHT = 0.2
"""Against a weight of 1 for a full cell, this smooths away what is narrower than about four cells."""
_ROUNDS = 10
"""The height field is fitted this many times, each with new weights."""
_CLEARANCE_SIGMAS = 3
"""The clearance is this many standard deviations of the support's residuals."""
_TUKEY_CLEARANCES = 1.5
"""Tukey's loss cuts off at this many clearances, near its usual 4.7 standard deviations."""
_FULL_CELL_QUANTILE = 0.75
"""A cell is full if it has as many points as this quantile of the cells that have any."""
_PLANE_WEIGHT = 1e-5
"""The weight of the prior that the support is the plane, which holds where nothing is seen."""


@dataclass(frozen=True, eq=False)
class Support:
    """The surface on which things stand, as a plane and a height field over it."""

    plane: Array
    """The plane (a, b, c, d), facing up."""
    to_cells: Array
    """The 2×4 matrix from a point of the world to its coordinates in `relief`."""
    relief: Array
    """The support's height over the plane at each node of a grid, in millimetres."""
    clearance: float
    """How far over the support a surface must lie to be told from it."""

    def heights(self, points: Array) -> Array:
        """Returns each point's height over the support."""
        cells = self.to_cells[:, :3] @ points.T + self.to_cells[:, 3:]
        return heights(self.plane, points) - scipy.ndimage.map_coordinates(
            self.relief, cells, order=1, mode="nearest"
        )

    def plane_under(self, points: Array) -> Array:
        """Returns the plane that fits the support beneath these points."""
        feet = points - np.outer(self.heights(points), self.plane[:3])
        normal = np.linalg.eigh(np.cov(feet.T))[1][:, 0]
        normal = normal * np.sign(normal @ self.plane[:3])
        # The feet of a single wall lie on a line, which fixes no tilt.
        normal = normal if normal @ self.plane[:3] > _LEVEL_COSINE else self.plane[:3]
        return np.append(normal, -normal @ feet.mean(0))


def heights(plane: Array, points: Array) -> Array:
    """Returns each point's signed distance from a plane (a, b, c, d)."""
    return points @ plane[:3] + plane[3]


def find_support(cloud: OrientedPoints, views: Sequence[PosedView]) -> Support | None:
    """Finds the support, or returns None if the surface shows none, as when the table is too dark.

    The markers' plane, z = 0, is preferred, unless the cameras show it to be a wall behind a level surface.
    """
    cloud = cloud[:: len(cloud) // _SAMPLES + 1]
    up = -np.mean([pose_of(view)[1, :3] for view in views], axis=0)
    markers = _markers_plane(cloud)
    if markers is not None and up[2] > _UPRIGHT_COSINE:
        return _fit_height_field(markers, cloud)
    planes = _bearing_planes(cloud)
    level = [plane for plane in planes if plane[:3] @ up > _UPRIGHT_COSINE]
    ranked = [*level, *([] if markers is None else [markers]), *planes]
    return _fit_height_field(ranked[0], cloud) if ranked else None


def support_of(mesh: Mesh, views: Sequence[PosedView]) -> Support:
    """Finds a mesh's support. If depth shows none, it is the markers' plane, or lies under all else."""
    if support := find_support(OrientedPoints(mesh.vertices, smooth_normals(mesh)), views):
        return support
    eyes = np.array([invert(pose_of(view))[:3, 3] for view in views])
    plane = np.array([0.0, 0, 1, 0])
    if eyes[:, 2].min() < 0 or np.quantile(mesh.vertices[:, 2], 0.02) < -2 * CLEARANCE_MM:
        up = unit(unit(eyes - mesh.bounds.mean(0)).mean(0))
        plane = np.append(up, 2 * CLEARANCE_MM - (mesh.vertices @ up).min())
    return Support(plane, np.zeros((2, 4)), np.zeros((1, 1)), CLEARANCE_MM)


def _markers_plane(cloud: OrientedPoints) -> Array | None:
    """Fits a plane by RANSAC to the level surface near z = 0, if there is enough of it."""
    level = cloud[(cloud.normals[:, 2] > _LEVEL_COSINE) & (np.abs(cloud.points[:, 2]) < _ON_MARKERS_MM)]
    if len(level) < _LEAST_SHARE * len(cloud):
        return None
    return dominant_plane(level.points, level.normals, CLEARANCE_MM)[0]


def _bearing_planes(cloud: OrientedPoints) -> list[Array]:
    """Returns the large planes with more surface over them than under, which no object's face has."""
    planes, rest = [], cloud
    for _ in range(_PLANES):
        if len(rest) < _LEAST_SHARE * len(cloud):
            break
        plane, inliers = dominant_plane(rest.points, rest.normals, _PLANE_TOLERANCE_MM)
        levels = heights(plane, cloud.points)
        over, under = (levels > _ON_MARKERS_MM).sum(), (levels < -_ON_MARKERS_MM).sum()
        if inliers.sum() > _LEAST_SHARE * len(cloud) and over > 0 and under < max(over, inliers.sum() / 2):
            planes.append(plane)
        rest = rest[~inliers]
    return planes


def _fit_height_field(plane: Array, cloud: OrientedPoints) -> Support:
    """Fits the support's height over a plane.

    The unknowns are the heights at a grid's nodes. The residuals are the level points' heights over the
    interpolated field, under Tukey's loss. The prior is the bending energy of a thin plate.
    """
    across = unit(np.cross(plane[:3], np.eye(3)[np.abs(plane[:3]).argmin()]))
    axes = np.array([across, np.cross(plane[:3], across)]) / _CELL_MM
    to_cells = np.column_stack([axes, 1 - (cloud.points @ axes.T).min(0)])
    shape = tuple((cloud.points @ axes.T + to_cells[:, 3]).max(0).astype(int) + 3)
    points = cloud.points[cloud.normals @ plane[:3] > _LEVEL_COSINE]
    sampling, bending = _bilinear(points @ axes.T + to_cells[:, 3], shape), _bending(shape)
    levels, relief = heights(plane, points), np.zeros(shape[0] * shape[1])
    points_per_cell = np.quantile(np.compress(sampling.sum(0) > 0, sampling.sum(0)), _FULL_CELL_QUANTILE)
    tolerance = _ON_MARKERS_MM
    for _ in range(_ROUNDS):
        residuals = levels - sampling @ relief
        inliers = np.abs(residuals) < tolerance
        if not inliers.any():
            break
        tolerance = max(CLEARANCE_MM, _CLEARANCE_SIGMAS * sigma_from_mad(residuals[inliers]))
        weights = np.maximum(1 - (residuals / (_TUKEY_CLEARANCES * tolerance)) ** 2, 0) ** 2 / points_per_cell
        weighted = sampling.T * weights
        relief = scipy.sparse.linalg.spsolve((weighted @ sampling + bending).tocsc(), weighted @ levels)
    return Support(plane, to_cells, relief.reshape(shape), tolerance)


def _bilinear(positions: Array, shape: tuple[int, ...]) -> "scipy.sparse.csr_array":
    """Returns the matrix that interpolates a flattened grid at (n, 2) positions."""
    low, corners = positions.astype(int), np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    weights = (1 - np.abs((positions - low)[:, None] - corners)).prod(2)
    columns = (low[:, None] + corners) @ [shape[1], 1]
    starts = np.arange(0, weights.size + 1, 4)
    return scipy.sparse.csr_array(
        (weights.ravel(), columns.ravel(), starts), (len(positions), np.prod(shape))
    )


def _bending(shape: tuple[int, ...]) -> "scipy.sparse.csr_array":
    """Returns the prior's precision matrix: a thin plate's energy, and a slight pull to the plane."""

    def derivative(count: int, order: int) -> "scipy.sparse.csr_array":
        return scipy.sparse.csr_array(np.diff(np.eye(count), order, axis=0))

    energy = _PLANE_WEIGHT * scipy.sparse.eye_array(shape[0] * shape[1])
    for orders, count in (((2, 0), 1), ((1, 1), 2), ((0, 2), 1)):
        rows = scipy.sparse.kron(*map(derivative, shape, orders))
        energy = energy + count * _BENDING_WEIGHT * (rows.T @ rows)
    return energy
