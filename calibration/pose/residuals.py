"""Reprojection residuals of marker edges and point-to-plane residuals of depth, with their Jacobians.

A row holds a residual and its row of the Jacobian. The twist moves the marker in the world, which for the
residual is the same as moving the camera the other way; so one row serves a view's pose and the field's
survey.
"""

import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.markers.edges import BIASES, Sightings
from viewsphere.calibration.markers.field import MarkerField
from viewsphere.geometry.camera import project_point
from viewsphere.jit import kernel

RESIDUAL, TWIST, SIZE = 0, slice(1, 7), 7 + BIASES
LENS, DEPTH = slice(SIZE + 1, SIZE + 10), slice(SIZE + 10, SIZE + 15)
"""Columns. After the twist come the edges' biases, in pixels. SIZE: relative size of the markers.
LENS: the first nine numbers of `CameraModel.packed`. DEPTH: scale, offset and rotation of measured depth."""
POSE_COLUMNS, ALL_COLUMNS = SIZE, DEPTH.stop
POSE_PRECISION = np.array([1e-3] * 3 + [1e-6] * 3 + [1.0] + [10.0] * (BIASES - 1))
"""The prior on one image's unknowns, as inverse variances: nearly flat for the twist, 1 px for the edges'
main bias, and 0.3 px for the others."""
LEAST_EDGE_SIGMA_PX, LEAST_DEPTH_SIGMA_MM = 0.01, 0.5
"""Floors on the measured noise, so that a noise-free image does not get an infinite weight."""
NO_BIAS = np.zeros(BIASES)
MOTION_NUMBERS = 12
"""Of the camera's motion during a rolling shutter's readout: two twists."""


def own_unknowns(has_motion: bool) -> tuple[Array, Array]:
    """The columns of one image's own unknowns, and their prior's inverse variances.

    Under a rolling shutter they include the last columns, which are the whitened motion's (`shutter.py`).
    """
    motion = np.arange(-MOTION_NUMBERS * has_motion, 0)
    return np.r_[1:POSE_COLUMNS, motion], np.r_[POSE_PRECISION, np.ones(len(motion))]


def thinned(seen: Sightings, most: int) -> tuple[Sightings, int]:
    """At most so many of the sightings, and how many each of them stands for."""
    stride = (len(seen) // most + 1) | 1  # edges face left and right by turns, so an even one would miss half
    return seen.subset(np.arange(len(seen)) % stride == 0), stride


def marker_planes(field: MarkerField) -> Array:
    """(n, 4, 3) matrices that take (x, y, 1), in marker widths, to homogeneous points of the world."""
    planes = field.T_world_marker[:, :, [0, 1, 3]]
    planes[:, :, :2] *= field.sizes[:, None, None]
    return np.ascontiguousarray(planes)


def sighting_rows(
    seen: Sightings,
    planes: Array,
    lens: Array,
    T_camera_world: Array,
    bias: Array,
    columns: int = POSE_COLUMNS,
) -> Array:
    """One row per sighting, in pixels."""
    return _rows(seen.marker, seen.lines, planes, lens, np.ascontiguousarray(T_camera_world), bias, columns)


@kernel
def _rows(
    marker: Array, lines: Array, planes: Array, lens: Array, T: Array, bias: Array, columns: int
) -> Array:
    rows, nudged = np.zeros((len(marker), columns)), lens.copy()
    for i in range(len(marker)):
        m, px, py, nu, nv = marker[i], lines[i, 0], lines[i, 1], lines[i, 4], lines[i, 5]
        ox, oy = planes[m, 0, 0] * px + planes[m, 0, 1] * py, planes[m, 1, 0] * px + planes[m, 1, 1] * py
        oz = planes[m, 2, 0] * px + planes[m, 2, 1] * py
        X, Y, Z = planes[m, 0, 2] + ox, planes[m, 1, 2] + oy, planes[m, 2, 2] + oz
        x = T[0, 0] * X + T[0, 1] * Y + T[0, 2] * Z + T[0, 3]
        y = T[1, 0] * X + T[1, 1] * Y + T[1, 2] * Z + T[1, 3]
        z = max(T[2, 0] * X + T[2, 1] * Y + T[2, 2] * Z + T[2, 3], 1e-3)
        u, v = project_point(lens, x, y, z)
        step = 1e-6 * z
        ux, vx = project_point(lens, x + step, y, z)
        uy, vy = project_point(lens, x, y + step, z)
        cx, cy = (nu * (ux - u) + nv * (vx - v)) / step, (nu * (uy - u) + nv * (vy - v)) / step
        cz = -(cx * x + cy * y) / z  # sliding along the ray changes nothing
        gx = T[0, 0] * cx + T[1, 0] * cy + T[2, 0] * cz
        gy = T[0, 1] * cx + T[1, 1] * cy + T[2, 1] * cz
        gz = T[0, 2] * cx + T[1, 2] * cy + T[2, 2] * cz
        rows[i, 0] = nu * (u - lines[i, 2]) + nv * (v - lines[i, 3])
        for k in range(BIASES):
            rows[i, 0] -= bias[k] * lines[i, 6 + k]
            rows[i, 7 + k] = -lines[i, 6 + k]
        rows[i, 1], rows[i, 2], rows[i, 3] = Y * gz - Z * gy, Z * gx - X * gz, X * gy - Y * gx
        rows[i, 4], rows[i, 5], rows[i, 6] = gx, gy, gz
        if columns > SIZE:
            rows[i, SIZE] = gx * ox + gy * oy + gz * oz
            rows[i, SIZE + 1], rows[i, SIZE + 2] = nu * (u - lens[2]) / lens[0], nv * (v - lens[3]) / lens[1]
            rows[i, SIZE + 3], rows[i, SIZE + 4] = nu, nv
            for k in range(4, 9):
                nudged[k] += 1e-5
                uk, vk = project_point(nudged, x, y, z)
                rows[i, SIZE + 1 + k], nudged[k] = (nu * (uk - u) + nv * (vk - v)) / 1e-5, lens[k]
    return rows


def surface_rows(points: Array, anchors: Array, normals: Array, T_world_camera: Array) -> Array:
    """Rows, in millimetres, for measured `points` (camera frame) that should lie on planes of the world."""
    reach = points @ T_world_camera[:3, :3].T
    measured = reach + T_world_camera[:3, 3]
    rows = np.zeros((len(points), ALL_COLUMNS))
    rows[:, RESIDUAL] = (normals * (anchors - measured)).sum(1)
    rows[:, TWIST] = np.hstack([np.cross(measured, normals), normals])
    along = (normals * reach).sum(1)
    rows[:, DEPTH] = -np.column_stack(
        [along, along / points[:, 2], np.cross(points, normals @ T_world_camera[:3, :3])]
    )
    return rows
