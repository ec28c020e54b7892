"""Template matching of a model's contours in all views at once, at every position over a plane.

As in LINE-2D (Hinterstoisser et al. 2012), each image becomes one response map for each orientation of edge.
As in plane-sweep stereo, those maps are resampled into a grid of voxels over the plane. A shift of the model
along the plane is then a shift in memory, whatever the view, so each contour point adds one contiguous run of
bytes to the scores of all positions.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.camera import windowed
from viewsphere.geometry.transforms import apply, rigid
from viewsphere.jit import kernel
from viewsphere.registration.search.model import Model
from viewsphere.registration.search.view_maps import ViewMaps, in_camera, moved_row, pixel_of
from viewsphere.registration.search.viewpoints import OUTWARDS, POINT, ViewpointModel, nearest_viewpoint

_CELLS_IN_DIAMETER = 24
"""A voxel's side is the diameter divided by this. ICP on edges converges from about one voxel away."""
_TILE_CELLS, _BLOCK_CELLS = 36, 12
"""The plane is swept in square tiles, and each block of a tile gives one pose. Across a tile, a camera's
direction changes so little that one template serves."""
_ORIENTATIONS = 8
"""The number of response maps, which share 180°."""
_SLOPES_BETWEEN = tuple(math.tan((k + 0.5) * math.pi / _ORIENTATIONS) for k in range(_ORIENTATIONS // 2))
_PARALLEL, _ASKEW = math.cos(math.radians(12)) ** 2, math.cos(math.radians(32)) ** 2
"""An edge responds fully within half the step between two maps, and fades over 20° more."""
_CONTOUR_POINTS = 48
"""The size of a template in each view. It is a multiple of four."""
_PIXELS_IN_CELL, _BLUR_CELLS = 2, 0.6
"""A response map has this many pixels to a voxel, and is blurred to bridge the steps of the sweep."""
_CHANCE_CELLS = 9
"""The mean response over a square of this side is subtracted, so that a busy place attracts no model."""
_FULL_RESPONSE = 24
"""The response to a clear edge. Four of them fit in a signed byte."""
_BAND_PX, _LEAST_SALIENCE = 1.5, 0.05
"""The width of an edge in an edge map, and the salience below which it is passed over."""


class TemplateSweep:
    """Scores one model's poses at all positions over a plane. What `views` have claimed hides the model.

    The plane is z = 0 of its own frame. `focus` is a point of the world at the scene's usual distance.
    """

    def __init__(self, model: Model, views: Sequence[ViewMaps], T_world_plane: Array, focus: Array) -> None:
        self._model, self._views, self._T_world_plane = model, views, T_world_plane
        self._cell_mm = model.diameter / _CELLS_IN_DIAMETER
        self.tile_mm = _TILE_CELLS * self._cell_mm
        self._responses = [_response_maps(view, self._cell_mm, focus) for view in views]

    def best_positions(self, poses: Array, tile: Array) -> tuple[Array, Array]:
        """Moves each pose to its best position in each block of the tile whose centre is (x, y).

        The poses are T_plane_model, with the model over the plane's origin. The result is (n, 4, 4)
        T_world_model and their scores, from 0 for chance to under 1.
        """
        cell, corners = self._cell_mm, apply(poses, self._model.solid.corners)
        margin = int(np.abs(corners[..., :2]).max() / cell) + 2
        bottom, top = corners[..., 2].min() - cell, corners[..., 2].max() + 2 * cell
        side, layers = _TILE_CELLS + 2 * margin, int((top - bottom) / cell) + 1
        T_world_grid = self._T_world_plane @ rigid(cell * np.eye(3), [*(tile - cell * side / 2), bottom])
        volume = np.empty((len(self._views), _ORIENTATIONS, layers, side, side), np.int8)
        for view, (K, maps), own in zip(self._views, self._responses, volume, strict=True):
            _fill_volume(view.T_camera_world @ T_world_grid, K, maps, view.K, view.claimed, cell, own)

        centred = rigid(None, [*tile, 0]) @ poses
        cameras = np.array([view.T_camera_world @ self._T_world_plane for view in self._views])
        peaks = np.empty((len(poses), (_TILE_CELLS // _BLOCK_CELLS) ** 2, 3), np.int32)
        first_voxel = np.array([*(tile - cell * margin), bottom])
        _sweep(self._model.viewpoints, centred, cameras, first_voxel, cell, volume, peaks)
        placed = np.repeat(centred[:, None], peaks.shape[1], axis=1)
        placed[..., :2, 3] += cell * (peaks[..., 1:] - _TILE_CELLS / 2)
        scores = peaks[..., 0] / (_FULL_RESPONSE * _CONTOUR_POINTS * len(self._views))
        return self._T_world_plane @ placed.reshape(-1, 4, 4), scores.ravel()


def _response_maps(view: ViewMaps, cell_mm: float, focus: Array) -> tuple[Array, Array]:
    """Returns a camera matrix, and for it (height, width, orientations) responses with a local mean of 0."""
    cell_px = cell_mm * view.edge_K[0, 0] / np.linalg.norm(apply(view.T_camera_world, focus))
    scale = min(_PIXELS_IN_CELL / cell_px, 1.0)
    height, width = (int(scale * side) + 1 for side in view.edges.shape[:2])
    lengths = np.zeros((height, width, _ORIENTATIONS), np.float32)
    _add_edges(view.edges, scale, lengths)
    sigma = _BLUR_CELLS * cell_px * scale
    of_a_straight_edge = _BAND_PX / scale / (math.sqrt(2 * math.pi) * sigma)
    responses = np.minimum(cv2.GaussianBlur(lengths, (0, 0), sigma) / np.float32(of_a_straight_edge), 1)
    responses -= cv2.blur(responses, (int(_CHANCE_CELLS * cell_px * scale) | 1,) * 2)
    return windowed(view.edge_K, 0, 0, scale), np.rint(_FULL_RESPONSE * responses).astype(np.int8)


@kernel
def _add_edges(edges: Array, scale: float, lengths: Array) -> None:
    """Adds each edge pixel to the smaller maps of the orientations that it is near."""
    angles = np.arange(_ORIENTATIONS) * np.pi / _ORIENTATIONS
    cosines, sines = np.cos(angles), np.sin(angles)
    for v in range(edges.shape[0]):
        for u in range(edges.shape[1]):
            if edges[v, u, 3] > _LEAST_SALIENCE:
                row, column = int((v + 0.5) * scale), int((u + 0.5) * scale)
                for k in range(_ORIENTATIONS):
                    cosine = edges[v, u, 0] * cosines[k] + edges[v, u, 1] * sines[k]
                    parallel = min(max((cosine * cosine - _ASKEW) / (_PARALLEL - _ASKEW), 0.0), 1.0)
                    lengths[row, column, k] += edges[v, u, 3] * parallel


@kernel
def _fill_volume(
    T: Array, K: Array, maps: Array, claimed_K: Array, claimed: Array, cell: float, volume: Array
) -> None:
    """Gives each voxel the responses at its pixel, or 0 if it is outside, or on or behind an instance."""
    for h in range(volume.shape[1]):
        for j in range(volume.shape[2]):
            for i in range(volume.shape[3]):
                x = T[0, 0] * i + T[0, 1] * j + T[0, 2] * h + T[0, 3]
                y = T[1, 0] * i + T[1, 1] * j + T[1, 2] * h + T[1, 3]
                z = T[2, 0] * i + T[2, 1] * j + T[2, 2] * h + T[2, 3]
                v, u = pixel_of(K, x, y, z, maps.shape[:2])
                t, s = pixel_of(claimed_K, x, y, z, claimed.shape)
                is_seen = v >= 0 and t >= 0 and claimed[t, s] > z + cell
                for k in range(_ORIENTATIONS):
                    volume[k, h, j, i] = maps[v, u, k] if is_seen else 0


@kernel
def _sweep(
    viewpoints: ViewpointModel,
    poses: Array,
    cameras: Array,
    first: Array,
    cell: float,
    volume: Array,
    peaks: Array,
) -> None:
    """Writes (score, column, row) for each pose and block. `first` is where a template's offsets are 0."""
    _, _, heights, side, _ = volume.shape
    flat, T = volume.ravel(), np.empty((3, 4))
    run = (_TILE_CELLS - 1) * side + _TILE_CELLS
    sums, starts = np.empty(run, np.int16), np.empty(_CONTOUR_POINTS, np.int64)
    for p in range(len(poses)):
        sums[:] = 0
        for view in range(len(cameras)):
            in_camera(cameras[view], poses[p], T)
            rows = viewpoints.contours[nearest_viewpoint(viewpoints, T)]
            for n in range(_CONTOUR_POINTS):
                x, y, z = moved_row(T, rows, n, POINT, 1.0)
                a, b, c = moved_row(T, rows, n, OUTWARDS, 0.0)
                k = _orientation(a * z - c * x, b * z - c * y)
                x, y, z = moved_row(poses[p], rows, n, POINT, 1.0)
                i = min(max(round((x - first[0]) / cell), 0), side - _TILE_CELLS)
                j = min(max(round((y - first[1]) / cell), 0), side - _TILE_CELLS)
                h = min(max(round((z - first[2]) / cell), 0), heights - 1)
                starts[n] = (((view * _ORIENTATIONS + k) * heights + h) * side + j) * side + i
            for n in range(0, _CONTOUR_POINTS, 4):
                _add_four(
                    flat[starts[n] :],
                    flat[starts[n + 1] :],
                    flat[starts[n + 2] :],
                    flat[starts[n + 3] :],
                    sums,
                )
        _block_maxima(sums, side, peaks[p])


@kernel
def _orientation(x: float, y: float) -> int:
    """Returns the map whose orientation is nearest to a normal's. It is far quicker than an arctangent."""
    steps = 0
    for slope in _SLOPES_BETWEEN:
        steps += abs(y) > slope * abs(x)
    return steps if x * y >= 0 else (_ORIENTATIONS - steps) % _ORIENTATIONS


@kernel
def _add_four(a: Array, b: Array, c: Array, d: Array, sums: Array) -> None:
    """Adds four runs at once, which saves memory traffic. The compiler vectorises the loop."""
    for i in range(len(sums)):
        sums[i] += np.int8(a[i] + b[i] + c[i] + d[i])


@kernel
def _block_maxima(sums: Array, side: int, peaks: Array) -> None:
    """Finds the best position in each block. The rows of `sums` lie `side` apart."""
    blocks = _TILE_CELLS // _BLOCK_CELLS
    for block in range(blocks * blocks):
        top, left = block // blocks * _BLOCK_CELLS, block % blocks * _BLOCK_CELLS
        best, column, row = -(2**15), 0, 0
        for j in range(top, top + _BLOCK_CELLS):
            for i in range(left, left + _BLOCK_CELLS):
                if sums[j * side + i] > best:
                    best, column, row = sums[j * side + i], i, j
        peaks[block, 0], peaks[block, 1], peaks[block, 2] = best, column, row
