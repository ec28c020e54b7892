"""An object in one position: its views, what depth shows of it, and how noisy that depth is.

An object that is turned over during its recording has two such halves, the upright and the flipped.
If no view has depth, it is drawn from the shape that the colour images show.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from viewsphere.annotation.fitting.crops import DepthMap, by_sensor
from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.errors import InputError
from viewsphere.geometry.camera import back_project
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.render import render
from viewsphere.geometry.robust import sigma_from_mad
from viewsphere.geometry.surface import OrientedPoints
from viewsphere.geometry.transforms import apply
from viewsphere.parallel import parallel_map
from viewsphere.reconstruction.colour.shape import shape_from_colour
from viewsphere.reconstruction.fused_meshes import smooth_normals
from viewsphere.reconstruction.fusion import coloured, depth_of, pose_of
from viewsphere.reconstruction.selection import Click, select
from viewsphere.reconstruction.windows import cropped, pixel_size
from viewsphere.registration.icp import Target

_FEWEST_VIEWS, _MOST_VIEWS, _MOST_PIXELS = 24, 72, 20_000_000
"""The limits on the depth views that are used, and on their pixels, each of which takes about 25 bytes."""
_CARVING_VIEWS = 24
"""Free space is judged from this many views."""
_NOISE_VIEWS = 12
"""The noise of depth is measured in this many views."""
_MARGIN_PER_DIAMETER, _LARGEST_MARGIN_MM = 0.5, 60.0
"""How far the object may reach past what depth shows of it."""
_LARGEST_ERROR_MM = 15.0
"""Depth that is further from the fused surface shows something else."""
_POSE_MARGIN_MM = 6.0
"""The box round a model of known pose is widened by this much."""
_TOLERANCE_VOXELS, _TOLERANCE_SIGMAS = 1.5, 2
"""Depth lies within this many voxels of the true surface, or this many standard deviations if that is more.
"""
_VIEWS_PER_OUTLIER = 12
"""One view in this many may wrongly see through a point."""


class Half:
    """The views of an object in one position. `box` and `click` override the choice of the object."""

    def __init__(
        self, views: Sequence[PosedView], box: Array | None = None, click: Click | None = None
    ) -> None:
        shape = None if any(view.depth for view in views) else shape_from_colour(views)
        drawn = shape.views if shape else []
        chosen = select([*views, *drawn], box, click)
        self.confirmation = shape.confirmation if shape else None
        """Without depth, what the pictures say of the shape that was found in them."""
        vertices = chosen.mesh.vertices
        self._measured = shape.confirmation.is_pinned(vertices) if shape else np.ones(len(vertices), bool)
        """The vertices that are no guess. Colour alone cannot empty all that lies under an overhang."""
        self.mesh, self.neighbours, self.box = chosen.mesh, chosen.neighbours, box
        self.table, self.clearance, self.voxel = chosen.table, chosen.clearance, chosen.voxel
        self.is_cut = chosen.is_cut
        margin = min(_MARGIN_PER_DIAMETER * self.mesh.diameter, _LARGEST_MARGIN_MM)
        self.surroundings = self.mesh.bounds + np.array([[-margin], [margin]])
        crops = (cropped(view, self.surroundings) for view in views if view.T_camera_world is not None)
        self.views = [view for view in crops if view]
        """The posed views, cropped to the surroundings. Each keeps its depth once that is read."""
        drawn_crops = (cropped(view, self.surroundings) for view in drawn)
        with_depth = [view for view in (*self.views, *drawn_crops) if view and view.depth]
        pixels = max(np.prod(view.size) for view in with_depth)
        count = int(np.clip(_MOST_PIXELS // pixels, _FEWEST_VIEWS, _MOST_VIEWS))
        self.depth_views = by_sensor(with_depth, count, count)

    @classmethod
    def around(cls, views: Sequence[PosedView], model: Mesh, T_world_model: Array) -> "Half":
        """Makes the half of an object whose model is known to be at this pose."""
        points = apply(T_world_model, model.hull_vertices)
        half = cls(views, np.array([points.min(0) - _POSE_MARGIN_MM, points.max(0) + _POSE_MARGIN_MM]))
        half.is_cut = False  # the model says where the object ends
        return half

    @cached_property
    def colours(self) -> Array:
        """The colour of each point of `cloud`."""
        return np.asarray(coloured(self.mesh, self.depth_views).colours)[self._measured]

    @cached_property
    def cloud(self) -> OrientedPoints:
        """An oriented point for each measured vertex of `mesh`."""
        return self.surface[self._measured]

    @cached_property
    def surface(self) -> OrientedPoints:
        """An oriented point for each vertex of `mesh`."""
        return OrientedPoints(self.mesh.vertices, smooth_normals(self.mesh))

    @cached_property
    def target(self) -> Target:
        """The measured surface as a target for ICP."""
        return Target(self.cloud, self.voxel)

    @cached_property
    def noise(self) -> float:
        """The standard deviation of a patch of depth across the fused surface.

        It holds what averaging pixels does not remove: correlated noise and the errors of camera poses.
        """

        def residuals(view: PosedView) -> Array:
            T, depth = pose_of(view), cv2.medianBlur(depth_of(view), 5)
            drawn = render([(self.mesh, T)], view.K, view.size)
            both = (drawn.depth > 0) & (depth > 0)
            normals = self.surface.normals[self.mesh.faces[drawn.face[both], 0]] @ T[:3, :3].T
            return ((back_project(view.K, depth - drawn.depth)[both]) * normals).sum(1)

        sample = by_sensor(self.depth_views, _NOISE_VIEWS, _NOISE_VIEWS)
        errors = np.abs(np.concatenate(list(parallel_map(residuals, sample))))
        return sigma_from_mad(errors[errors < _LARGEST_ERROR_MM])

    @property
    def tolerance(self) -> float:
        """How many millimetres depth may lie from the true surface."""
        return max(_TOLERANCE_VOXELS * self.voxel, _TOLERANCE_SIGMAS * self.noise)

    @cached_property
    def _carving(self) -> list[DepthMap]:
        """Depth maps of free space. The worse the depth, the further from its edges it is trusted."""
        maps = []
        for view in by_sensor(self.depth_views, _CARVING_VIEWS, _CARVING_VIEWS):
            reach = round(self.tolerance / pixel_size(view, self.mesh.bounds.mean(0)))
            maps.append(DepthMap.of(depth_of(view), view.K @ pose_of(view)[:3], 2 * reach + 1))
        return maps

    def seen_through(self, points: Array) -> Array:
        """Tells which of (..., 3) points lie in space that the sensors saw to be free."""
        flat = points.reshape(-1, 3).astype(np.float32)
        count = np.zeros(len(flat), np.uint8)
        for depth_map in self._carving:
            count += depth_map.behind(flat) > 2 * self.tolerance
        return (count > len(self._carving) // _VIEWS_PER_OUTLIER).reshape(points.shape[:-1])


@dataclass(frozen=True, eq=False)
class PlacedHalf:
    """A half with the pose of the model in its world."""

    half: Half
    T_world_model: Array
    lowest: float = 0.0
    """How far above the table the object starts, if it stands on something."""

    @property
    def floor(self) -> Array:
        """The plane on which the object stands, in the model's frame."""
        return (self.half.table - [0, 0, 0, self.lowest]) @ self.T_world_model


def halves_of(
    by_half: Mapping[bool, Sequence[PosedView]], box: Array | None = None, clicks: Sequence[Click] = ()
) -> dict[bool, Half]:
    """Makes a half of each set of views, keyed by whether it is flipped.

    The box holds for both halves, and a click for the half that has its view.
    """
    picks: dict[bool, Click] = {}
    for click in clicks:
        owners = [flipped for flipped, views in by_half.items() if click.view_in(views)]
        if not owners:
            raise InputError(f"There is no posed view {click.view} to click in.")
        if picks.setdefault(owners[0], click) is not click:
            raise InputError("Give one click, or for a flipped object one in a view of each half.")
    return {flipped: Half(views, box, picks.get(flipped)) for flipped, views in by_half.items()}
