"""The surface that all views show outside their background, as oriented and coloured points in the world."""

from dataclasses import dataclass, field

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.mesh import unit
from viewsphere.geometry.planes import on_plane
from viewsphere.geometry.surface import OrientedPoints
from viewsphere.geometry.transforms import invert
from viewsphere.registration.search.explanation import Explanation
from viewsphere.registration.search.model import Model
from viewsphere.registration.search.view_maps import FREE, ViewMaps

_FARTHEST = 2.5
"""What lies beyond this many times the distance at which a camera looks is the room."""
FEWEST_PIXELS = 20
"""A model must appear this many pixels across. One that appears smaller fits anything."""
_STRIDE = 2
"""One in this many rows and columns of a view is used."""


def looking_distance(depth: Array) -> float:
    """Returns the median depth of the middle of an image, else of all of it, or infinity if it has none."""
    height, width = depth.shape
    for part in (depth[height // 4 : -height // 4 : 4, width // 4 : -width // 4 : 4], depth):
        if len(seen := part[part > 0]):
            return float(np.median(seen))
    return np.inf


@dataclass(frozen=True, eq=False)
class ScenePoints:
    """The scene's points on a voxel grid. Each is the mean of its cell's pixels, which evens out noise."""

    cloud: OrientedPoints
    colours: Array
    priority: Array
    """The weight with which each point is drawn to vote. It is greater near the cameras and their axes."""
    px_per_mm: Array
    """The scale of each point in the view that shows it largest."""
    pixels: list[Array]
    """The pixels that were used of each view, as indices into its flattened image."""
    cell_of_pixel: Array
    """The index of the point to which each of those pixels belongs, view after view."""
    _cells: dict[float, Array] = field(default_factory=dict)
    """The index of each point's cell, for each spacing that has been asked for."""

    @classmethod
    def of(cls, known: Explanation, spacing: float) -> "ScenePoints":
        """Gathers the foreground of all views in voxels of `spacing` millimetres."""
        pixels = [_foreground(view) for view in known.views]
        parts = []
        for view, indices in zip(known.views, pixels, strict=True):
            T = invert(view.T_camera_world)
            points, normals, colours = (
                a.reshape(-1, 3).take(indices, 0) for a in (view.points, view.normals, view.colours)
            )
            parts.append(np.hstack([points @ T[:3, :3].T + T[:3, 3], normals @ T[:3, :3].T, colours]))
        rows = np.vstack(parts)
        cells = np.unique(OrientedPoints(rows[:, :3], rows[:, 3:6]).cells(spacing), return_inverse=True)[1]
        means = (
            np.column_stack([np.bincount(cells, column) for column in rows.T]) / np.bincount(cells)[:, None]
        )
        cloud = OrientedPoints(means[:, :3], unit(means[:, 3:6]))
        centralities, scales = np.transpose(
            [_prominence(view, cloud.points) for view in known.views], (1, 0, 2)
        )
        priority = np.mean(centralities * scales**2, axis=0) + 1e-12
        return cls(cloud, means[:, 6:].astype(np.float32), priority, scales.max(0) + 1e-12, pixels, cells)

    def unexplained(self, known: Explanation) -> Array:
        """Returns the indices of the points that no instance has claimed, and that are not the table's."""
        states = np.concatenate(
            [view.state.take(p) for view, p in zip(known.views, self.pixels, strict=True)]
        )
        free = np.bincount(self.cell_of_pixel, 0.5 - (states != FREE), len(self.cloud)) > 0
        if known.table is not None:
            tolerance = known.views[0].tolerance * known.views[0].edge_K[0, 0] / self.px_per_mm
            free &= ~on_plane(known.table, self.cloud.points, self.cloud.normals, tolerance)
        return np.flatnonzero(free)

    def for_model(self, model: Model, chosen: Array, random: np.random.Generator) -> OrientedPoints:
        """Returns those of the chosen points that could be the model's, at the spacing of its point pairs.

        They come in a random order in which those of a high priority tend to be first.
        """
        chosen = chosen[self.px_per_mm[chosen] * model.diameter > FEWEST_PIXELS]
        chosen = chosen[np.argsort(random.exponential(size=len(chosen)) / self.priority[chosen])]
        if (spacing := model.pairs.spacing) not in self._cells:
            self._cells[spacing] = np.unique(self.cloud.cells(spacing), return_inverse=True)[1]
        first = np.full(len(self.cloud), len(chosen))
        np.minimum.at(first, self._cells[spacing][chosen], np.arange(len(chosen)))
        chosen = chosen[np.sort(first[first < len(chosen)])]
        return self.cloud[chosen[model.could_show(self.colours[chosen])]]


def _foreground(view: ViewMaps) -> Array:
    """Returns the flat indices of a view's free pixels, without specks and without the far room."""
    depth = view.points[..., 2]
    free = (view.state == FREE) & (depth > 0) & (depth < _FARTHEST * looking_distance(depth))
    rows, columns = np.nonzero(
        cv2.morphologyEx(free.view(np.uint8), cv2.MORPH_OPEN, None)[::_STRIDE, ::_STRIDE]
    )
    return _STRIDE * (rows * depth.shape[1] + columns)


def _prominence(view: ViewMaps, points: Array) -> tuple[Array, Array]:
    """How central each point is in a view, and at how many pixels to the millimetre it shows, or 0 if not.

    Centrality is 1 in the middle of the image, a quarter half-way to its side, and a twenty-fifth there.
    """
    P, (height, width) = view.K @ view.T_camera_world[:3], view.state.shape
    x, y, z = P[:, :3] @ points.T + P[:, 3:]
    across, down = np.array([x, y]) / np.maximum(z, 1.0) - [[width / 2], [height / 2]]
    in_view = (z > 1) & (np.abs(across) < width / 2 + 1) & (np.abs(down) < height / 2 + 1)
    centrality = 1 / (1 + (across**2 + down**2) / (max(width, height) / 4) ** 2) ** 2
    return centrality, in_view * view.edge_K[0, 0] / np.maximum(z, 1.0)
