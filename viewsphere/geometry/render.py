"""The one renderer: depth, ids and colours of meshes through a pinhole, on the CPU."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.transforms import apply, invert
from viewsphere.jit import kernel

NEAR_MM = 1.0
"""The near plane: nothing closer to the camera is drawn."""


@dataclass(frozen=True)
class Rendering:
    """Three (height, width) images of the nearest surface at each pixel."""

    depth: Array
    """float32 z in millimetres, 0 where nothing is."""
    instance: Array
    """int32 position of the mesh in the list that was drawn, -1 where nothing is."""
    face: Array
    """int32 triangle of that mesh, -1 where nothing is."""


def render(placed: Iterable[tuple[Mesh, Array]], K: Array, size: tuple[int, int]) -> Rendering:
    """Draws (mesh, T_camera_model) pairs through a pinhole, and returns their depth and their ids.

    Poses are 4×4, in millimetres. `K` is the 3×3 camera matrix and `size` the (width, height). Each pixel is
    sampled at its centre, and both sides of a triangle are drawn. To draw part of an image, pass `windowed(K,
    left, top)`.
    """
    width, height = size
    depth = np.zeros((height, width), np.float32)
    instance, face = np.full((2, height, width), -1, np.int32)
    for index, (mesh, T_camera_model) in enumerate(placed):
        projection = np.ascontiguousarray(K @ T_camera_model[:3], np.float64)
        points, boxes = _project(mesh.vertices, mesh.faces, projection, int(width), int(height))
        _draw(points, mesh.faces, boxes, index, depth, instance, face)
    return Rendering(depth, instance, face)


def surface_points(drawn: Rendering, seen: Array, K: Array, T_camera_model: Array) -> Array:
    """Returns the (n, 3) points in the model's frame that a rendering shows in the mask `seen`."""
    rows, columns = np.nonzero(seen)
    pixels = np.column_stack([columns, rows, np.ones(len(rows))]) * drawn.depth[seen][:, None]
    return apply(invert(T_camera_model), pixels @ np.linalg.inv(K).T)


def render_colours(
    mesh: Mesh, T_camera_model: Array, K: Array, size: tuple[int, int]
) -> tuple[Array, Rendering]:
    """Draws a coloured or textured mesh without lighting. Returns uint8 RGB on black, and the `Rendering`."""
    drawn = render([(mesh, T_camera_model)], K, size)
    seen, rgb = drawn.face >= 0, np.zeros((*drawn.face.shape, 3), np.uint8)
    if seen.any():
        points = surface_points(drawn, seen, K, T_camera_model)
        rgb[seen] = mesh.colours_at(drawn.face[seen], points, drawn.depth[seen].mean() / K[0, 0])
    return rgb, drawn


@kernel
def _project(vertices: Array, faces: Array, P: Array, width: int, height: int) -> tuple[Array, Array]:
    """Homogeneous pixels, and (face, left, top, right, bottom) where a face's box holds a pixel centre.

    Most triangles of a CAD model hold none, in no order that a processor could predict: so no branches.
    """
    points, reach = np.empty((len(vertices), 3)), np.empty((len(vertices), 4), np.int32)
    for i in range(len(vertices)):
        x, y, z = vertices[i, 0], vertices[i, 1], vertices[i, 2]
        for k in range(3):
            points[i, k] = P[k, 0] * x + P[k, 1] * y + P[k, 2] * z + P[k, 3]
        for k, side in ((0, width), (1, height)):
            at = min(max(points[i, k] / points[i, 2], -2.0), side + 1.0)
            reach[i, k] = np.ceil(at - 1e-9) if points[i, 2] > 0 else 0
            reach[i, k + 2] = np.floor(at + 1e-9) if points[i, 2] > 0 else side
    boxes, count = np.empty((len(faces), 5), np.int32), 0
    for f in range(len(faces)):
        a, b, c = np.uint32(faces[f, 0]), np.uint32(faces[f, 1]), np.uint32(faces[f, 2])
        left = max(0, min(reach[a, 0], reach[b, 0], reach[c, 0]))
        top = max(0, min(reach[a, 1], reach[b, 1], reach[c, 1]))
        right = min(width - 1, max(reach[a, 2], reach[b, 2], reach[c, 2]))
        bottom = min(height - 1, max(reach[a, 3], reach[b, 3], reach[c, 3]))
        for k, value in enumerate((f, left, top, right, bottom)):
            boxes[count, k] = value
        count += (left <= right) & (top <= bottom)
    return points, boxes[:count]


@kernel
def _draw(
    points: Array, faces: Array, boxes: Array, index: int, depth: Array, instance: Array, face: Array
) -> None:
    """Rasterises in homogeneous coordinates, so triangles that pass behind the camera need no clipping."""
    for j in range(len(boxes)):
        f, left, top, right, bottom = boxes[j, 0], boxes[j, 1], boxes[j, 2], boxes[j, 3], boxes[j, 4]
        a, b, c = np.uint32(faces[f, 0]), np.uint32(faces[f, 1]), np.uint32(faces[f, 2])
        aw, bw, cw = points[a, 2], points[b, 2], points[c, 2]
        if not max(aw, bw, cw) >= NEAR_MM:
            continue
        ax, ay, bx, by = points[a, 0], points[a, 1], points[b, 0], points[b, 1]
        cx, cy = points[c, 0], points[c, 1]
        # Each side gives a line u·U + v·V + W that is positive inside; the three sum to volume / z.
        volume = ax * (by * cw - bw * cy) + ay * (bw * cx - bx * cw) + aw * (bx * cy - by * cx)
        sign = math.copysign(1.0, volume)
        U0, V0, W0 = sign * (by * cw - bw * cy), sign * (bw * cx - bx * cw), sign * (bx * cy - by * cx)
        U1, V1, W1 = sign * (cy * aw - cw * ay), sign * (cw * ax - cx * aw), sign * (cx * ay - cy * ax)
        U2, V2, W2 = sign * (ay * bw - aw * by), sign * (aw * bx - ax * bw), sign * (ax * by - ay * bx)
        run0, run1, run2 = -1 / U0, -1 / U1, -1 / U2
        for v in range(np.uint32(top), np.uint32(bottom + 1)):
            row0, row1, row2 = V0 * v + W0, V1 * v + W1, V2 * v + W2
            first, last = float(left), float(right)
            for slope, crossing in ((U0, row0 * run0), (U1, row1 * run1), (U2, row2 * run2)):
                first = max(first, crossing - 1e-6) if slope > 0 else first
                last = min(last, crossing + 1e-6) if slope < 0 else last
            if not np.ceil(first) <= last:
                continue
            for u in range(np.uint32(np.ceil(first)), np.uint32(last + 1)):
                e0, e1, e2 = U0 * u + row0, U1 * u + row1, U2 * u + row2
                z, nearest = np.float32(sign * volume / (e0 + e1 + e2)), depth[v, u]
                if (min(e0, e1, e2) >= 0) & (z >= NEAR_MM) & (z < 1e30) & ((nearest == 0) | (z < nearest)):
                    depth[v, u], instance[v, u], face[v, u] = z, index, f
