"""The one renderer: depth and ids of meshes through a pinhole, on the CPU."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from viewsphere.arrays import Array, kernel
from viewsphere.geometry.mesh import Mesh

NEAR_MM = 1.0


@dataclass(frozen=True)
class Rendering:
    depth: Array
    """float32 z in millimetres, 0 where nothing is."""
    instance: Array
    """int32 position of the mesh in the list that was drawn, -1 where nothing is."""
    face: Array
    """int32 triangle of that mesh, -1 where nothing is."""


def render(placed: Iterable[tuple[Mesh, Array]], K: Array, size: tuple[int, int]) -> Rendering:
    """Draws (mesh, T_camera_model) pairs into an image of (width, height), sampling at pixel centres.

    Both sides of a triangle are drawn. To draw part of an image, pass `windowed(K, left, top)`.
    """
    width, height = size
    depth = np.zeros((height, width), np.float32)
    instance, face = np.full((2, height, width), -1, np.int32)
    for index, (mesh, T_camera_model) in enumerate(placed):
        projection = np.ascontiguousarray(K @ T_camera_model[:3], np.float64)
        _draw(mesh.vertices, mesh.faces, projection, index, depth, instance, face)
    return Rendering(depth, instance, face)


@kernel
def _draw(
    vertices: Array, faces: Array, P: Array, index: int, depth: Array, instance: Array, face: Array
) -> None:
    """Rasterises in homogeneous coordinates, so triangles that pass behind the camera need no clipping."""
    height, width = depth.shape
    points = np.empty((len(vertices), 5))
    for i in range(len(vertices)):
        for k in range(3):
            points[i, k] = (
                P[k, 0] * vertices[i, 0] + P[k, 1] * vertices[i, 1] + P[k, 2] * vertices[i, 2] + P[k, 3]
            )
        points[i, 3], points[i, 4] = points[i, 0] / points[i, 2], points[i, 1] / points[i, 2]
    for f in range(len(faces)):
        a, b, c = faces[f, 0], faces[f, 1], faces[f, 2]
        aw, bw, cw = points[a, 2], points[b, 2], points[c, 2]
        if not max(aw, bw, cw) >= NEAR_MM:
            continue
        left, right, top, bottom = 0.0, width - 1.0, 0.0, height - 1.0
        if min(aw, bw, cw) > 0:
            left = max(left, np.ceil(min(points[a, 3], points[b, 3], points[c, 3]) - 1e-9))
            right = min(right, np.floor(max(points[a, 3], points[b, 3], points[c, 3]) + 1e-9))
            top = max(top, np.ceil(min(points[a, 4], points[b, 4], points[c, 4]) - 1e-9))
            bottom = min(bottom, np.floor(max(points[a, 4], points[b, 4], points[c, 4]) + 1e-9))
        if not (left <= right and top <= bottom):
            continue
        ax, ay, bx, by = points[a, 0], points[a, 1], points[b, 0], points[b, 1]
        cx, cy = points[c, 0], points[c, 1]
        # Each side gives a line u·U + v·V + W that is positive inside; the three sum to volume / z.
        U0, V0, W0 = by * cw - bw * cy, bw * cx - bx * cw, bx * cy - by * cx
        U1, V1, W1 = cy * aw - cw * ay, cw * ax - cx * aw, cx * ay - cy * ax
        U2, V2, W2 = ay * bw - aw * by, aw * bx - ax * bw, ax * by - ay * bx
        volume = ax * U0 + ay * V0 + aw * W0
        sign = math.copysign(1.0, volume)
        for v in range(int(top), int(bottom) + 1):
            row0, row1, row2 = V0 * v + W0, V1 * v + W1, V2 * v + W2
            first, last = left, right
            if right - left > 8:
                for slope, offset in (
                    (sign * U0, sign * row0),
                    (sign * U1, sign * row1),
                    (sign * U2, sign * row2),
                ):
                    if slope > 0:
                        first = max(first, min(np.floor(-offset / slope), right))
                    elif slope < 0:
                        last = min(last, max(np.ceil(-offset / slope), left))
            for u in range(int(first), int(last) + 1):
                e0, e1, e2 = U0 * u + row0, U1 * u + row1, U2 * u + row2
                if sign * e0 >= 0 and sign * e1 >= 0 and sign * e2 >= 0:
                    z = volume / (e0 + e1 + e2)
                    if NEAR_MM <= z < 1e30 and (depth[v, u] == 0 or z < depth[v, u]):
                        depth[v, u], instance[v, u], face[v, u] = z, index, f
