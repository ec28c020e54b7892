"""Where the search without depth looks: over the plane on which things lie, or round one point."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.spatial.transform import Rotation

from viewsphere.arrays import Array
from viewsphere.geometry.camera import project_pinhole
from viewsphere.geometry.transforms import apply, invert, rigid
from viewsphere.registration.search.model import Model
from viewsphere.registration.search.resting_poses import Stance
from viewsphere.registration.search.view_maps import ViewMaps

_LEVEL = np.cos(np.radians(10))
"""A plane that depth shows is level if its normal is within 10° of the world's z."""
_REACH = 0.6
"""The sweep reaches this share of the cameras' distance from where they look."""
_MOST_TILES = 300
"""At most this many tiles are swept, the nearest to where the cameras look."""
_LEAST_SEEN = 0.5
"""A tile is swept if this share of the views sees it."""
_POINT_TOLERANCE = 0.1
"""A point that is said to be on a model may lie this many diameters outside its hull."""


@dataclass(frozen=True, eq=False)
class SweepArea:
    """A plane, and the part of it that is swept."""

    T_world_plane: Array
    """The plane is z = 0 of this frame, and the cameras are above it."""
    focus: Array
    """The point of the world at which the cameras look."""
    is_at_focus: bool = False
    """Whether the focus is known to be a point of the one instance that is sought."""

    @classmethod
    def of(cls, plane: Array, focus: Array, is_at_focus: bool = False) -> "SweepArea":
        """Returns the area round the focus, on a plane (a, b, c, d) that faces the cameras."""
        R = Rotation.align_vectors(plane[:3], (0, 0, 1))[0].as_matrix()
        return cls(rigid(R, focus - plane[:3] * (plane @ [*focus, 1])), focus, is_at_focus)

    @property
    def stances(self) -> list[Stance]:
        """The stances to try, in order. A free one costs too much unless its place is known."""
        return [stance for stance in Stance if stance is not Stance.FREE or self.is_at_focus]

    @property
    def height(self) -> float:
        """The height of the focus above the plane, in millimetres."""
        return float(apply(invert(self.T_world_plane), self.focus)[2])

    def tiles(self, side_mm: float, views: Sequence[ViewMaps]) -> list[Array]:
        """Returns the (x, y) centres of the square tiles to sweep."""
        if self.is_at_focus:
            return [np.zeros(2)]
        reach = _REACH * np.median([np.linalg.norm(apply(view.T_camera_world, self.focus)) for view in views])
        most = min(int(reach / side_mm + 0.5), _MOST_TILES)
        centres = side_mm * np.array(list(product(range(-most, most + 1), repeat=2)), float)
        centres = centres[np.argsort(np.linalg.norm(centres, axis=1), kind="stable")]
        # A tile counts as seen if its side that faces the focus is.
        nearest = np.sign(centres) * (np.abs(centres) - side_mm / 2).clip(0)
        points = apply(self.T_world_plane, np.column_stack([nearest, np.zeros(len(nearest))]))
        seen = np.mean([_sees(view, points) for view in views], axis=0) >= _LEAST_SEEN
        seen[0] = True
        return list(centres[seen & (np.linalg.norm(nearest, axis=1) < reach)][:_MOST_TILES])

    def admits(self, model: Model, poses: Array) -> Array:
        """Tells which of (n, 4, 4) poses agree with what is known of the instance's place."""
        if not self.is_at_focus:
            return np.ones(len(poses), bool)
        outside = (invert(poses) @ [*self.focus, 1]) @ model.solid.walls.T
        return outside.max(1) < _POINT_TOLERANCE * model.diameter


def support_plane(views: Sequence[ViewMaps], planes: Sequence[Array]) -> Array:
    """Chooses the first level one of the `planes` that depth shows, else the first, else z = 0."""
    plane = next((each for each in planes if abs(each[2]) > _LEVEL), next(iter(planes), np.eye(4)[2]))
    eye = np.mean([invert(view.T_camera_world)[:, 3] for view in views], axis=0)
    return plane if plane @ eye > 0 else -plane


def _sees(view: ViewMaps, points: Array) -> Array:
    in_camera = apply(view.T_camera_world, points)
    pixels = project_pinhole(view.K, np.maximum(in_camera, [-np.inf, -np.inf, 1]))
    return (in_camera[:, 2] > 1) & ((pixels >= 0) & (pixels < view.state.shape[::-1])).all(1)
