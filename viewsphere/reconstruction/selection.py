"""Picking the object out of a scene: the thing that the views circle, or the one that the user points at."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.errors import FitError, InputError
from viewsphere.geometry.camera import project_pinhole, windowed
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.render import render
from viewsphere.geometry.transforms import apply
from viewsphere.reconstruction.fused_meshes import part_of, pieces, smooth_normals
from viewsphere.reconstruction.fusion import (
    NOTHING_TO_FUSE,
    common_region,
    default_voxel,
    fusable_views,
    fuse,
    pose_of,
    spread_views,
)
from viewsphere.reconstruction.support import Support, heights, support_of
from viewsphere.reconstruction.things import bearer_of, least_heights, things_on, whole_thing

POINT_AT_IT = "Point at the object with --click VIEW,X,Y, or enclose it with --box."
_FUSED_VIEWS = 72
"""This many views are fused to find the object."""
_SURROUNDINGS_MM = 60.0
"""So much round a box is fused too, to see the support and the neighbours."""
_SUPPORT_PER_DISTANCE = 0.4
"""Round a click, the support is sought within about half of a usual field of view."""
_AIM_DEGREES = 6.0
"""How far from the image's centre a hand-held camera keeps its subject, as a standard deviation."""
_RIVAL_SHARE = 0.5
"""The views single out no object if another thing gets this share of its attention."""
_LEVEL_COSINE = 0.99
"""A support within 8° of the world's horizontal is level, and so parallel to a box's floor."""
_FLOOR_ERROR_MM = 2.0
"""The user's box is taken to meet a pedestal's top within this distance."""
_CLICK_RADIUS_PX = 4
"""A click takes the nearest surface within this many pixels, since depth is often missing at an edge."""
_WALL_COSINE, _LEAST_STEEP_SHARE = 0.65, 0.02
"""An object slopes by over 50° on this share of its surface at least. A fold of cloth does not."""
_AIM_VIEWS = 16
"""The cameras' aim is judged from this many views."""


@dataclass(frozen=True)
class Click:
    """A pixel that shows the object, in the undistorted image of the view with this number."""

    view: int
    x: float
    y: float
    sensor: str | None = None
    """The sensor of that view. By default it is the first that has the view, those with depth first."""

    def view_in(self, views: Sequence[PosedView]) -> PosedView | None:
        """Returns the view that was clicked in, or None if it is not among these."""
        own = [view for view in views if view.number == self.view and self.sensor in (None, view.sensor)]
        return min(own, key=lambda view: view.depth is None, default=None)


@dataclass(frozen=True, eq=False)
class Selection:
    """The chosen object and its surroundings, in the world frame."""

    mesh: Mesh
    """What depth shows of the object, open where it shows nothing."""
    neighbours: Mesh
    """The other things that stand on the support."""
    table: Array
    """The plane (a, b, c, d) of the support beneath the object, or of the box's floor if that is higher."""
    clearance: float
    """How many millimetres over that plane a surface must lie to be told from it."""
    voxel: float
    is_cut: bool = False
    """Whether the surface runs on through a side or the top of the box."""


def checked_box(box: Sequence[float] | Array) -> Array:
    """Returns the lowest and the highest corner from two opposite ones, or raises InputError."""
    corners = np.asarray(box, float)
    if corners.size != 6 or not np.isfinite(corners).all() or not np.ptp(corners.reshape(2, 3), axis=0).all():
        raise InputError("A box is two opposite corners, X0,Y0,Z0,X1,Y1,Z1, that differ along each axis.")
    return np.sort(corners.reshape(2, 3), axis=0)


def select(views: Sequence[PosedView], box: Array | None = None, click: Click | None = None) -> Selection:
    """Picks the connected thing on the support that is clicked, else the one most central in the images.

    With `box`, only what lies in it counts, and the largest thing there is the default.
    """
    sample = spread_views(fusable_views(views), _FUSED_VIEWS)
    if not sample:
        raise FitError(NOTHING_TO_FUSE)
    region = common_region(sample)
    if box is not None:
        widened = box + np.array([[-1], [1]]) * _SURROUNDINGS_MM
        region = np.array([np.maximum(widened[0], region[0]), np.minimum(widened[1], region[1])])
        if (region[0] >= region[1]).any():
            raise InputError("The box lies outside what the views show. Its corners are in the world frame.")
    voxel = default_voxel(sample, region)
    scene = fuse(sample, region, voxel, colours=False)
    support = support_of(scene if click is None else _round_click(scene, views, click), sample)
    things = things_on(support, scene)
    centres = things.vertices[things.faces].mean(1)
    allowed = np.ones(len(centres), bool) if box is None else ((centres > box[0]) & (centres < box[1])).all(1)
    beside = ~allowed
    if box is not None and support.plane[2] > _LEVEL_COSINE:
        on_floor = _on_floor(things, box, support)
        allowed, beside = allowed & ~on_floor, beside & ~on_floor
    if not allowed.any():
        raise InputError("Nothing stands in the box. Its corners are in the world frame, in millimetres.")
    candidates, centres = part_of(things, allowed), centres[allowed]
    piece = pieces(candidates)
    if click is not None:
        main = bearer_of(piece, piece[_clicked_face(candidates, views, click)], centres, support, voxel)
    elif box is not None:
        main = int(np.bincount(piece, candidates.face_areas).argmax())
    else:
        attention = np.bincount(piece, candidates.face_areas * _centrality(centres, sample))
        main = int(attention.argmax())
    own = whole_thing(piece, main, centres, support, voxel)
    # A piece that runs on outside the box is the corner of a neighbour.
    cut = np.isin(things.faces[allowed], things.faces[~allowed]).any(1)
    own &= (piece == main) | ~np.isin(piece, piece[cut])
    mesh = part_of(candidates, own)
    if click is None and box is None:
        _check_choice(mesh, np.delete(attention, piece[own]) / attention[main], support)
    if box is None and (np.abs(mesh.bounds - region) < 2 * voxel).any():
        raise FitError(
            "The thing picked out runs past what the views have in common, so it is a part of the room or"
            " touches one. Enclose the object with --box."
        )
    allowed[allowed] = own
    table, clearance = support.plane_under(mesh.vertices), support.clearance
    if box is not None and table[2] > _LEVEL_COSINE:
        over_table = heights(table, np.append(mesh.bounds.mean(0)[:2], box[0, 2]))
        if over_table > 2 * support.clearance:
            # A pedestal's top is not measured as the support is, so the user's error in its level adds on.
            table, clearance = np.array([0, 0, 1, -box[0, 2]]), clearance + _FLOOR_ERROR_MM
    is_cut = bool(np.isin(things.faces[allowed], things.faces[beside]).any())
    return Selection(mesh, part_of(things, ~allowed), table, clearance, voxel, is_cut)


def _on_floor(things: Mesh, box: Array, support: Support) -> Array:
    """Marks the faces under the box's floor, or too near it to be told from a pedestal's top there."""
    levels = things.vertices[things.faces, 2].min(1) - box[0, 2]
    return levels <= least_heights(things, support)


def _centrality(points: Array, views: Sequence[PosedView]) -> Array:
    """Returns 1 for a point at the centre of every image, falling to 0 for one always far from it."""
    total, sample = np.zeros(len(points)), spread_views(views, _AIM_VIEWS)
    for view in sample:
        in_camera = apply(pose_of(view), points)
        in_camera[:, 2] = np.maximum(in_camera[:, 2], 1)
        tangents = (project_pinhole(view.K, in_camera) - np.divide(view.size, 2)) / view.K[0, 0]
        total -= (tangents**2).sum(1) / (2 * np.radians(_AIM_DEGREES) ** 2)
    return np.exp(total / len(sample))


def _round_click(scene: Mesh, views: Sequence[PosedView], click: Click) -> Mesh:
    """Returns the part of the scene in which the clicked thing's support must be the main surface."""
    clicked = scene.vertices[scene.faces[_clicked_face(scene, views, click), 0]]
    distance = np.median([apply(pose_of(view), clicked)[2] for view in spread_views(views, 8)])
    near = np.linalg.norm(scene.vertices - clicked, axis=1) < _SUPPORT_PER_DISTANCE * distance
    return part_of(scene, near[scene.faces[:, 0]])


def _clicked_face(things: Mesh, views: Sequence[PosedView], click: Click) -> int:
    """Returns the index of the face that shows nearest to a click."""
    if (view := click.view_in(views)) is None:
        raise InputError(f"There is no posed view {click.view} to click in.")
    if not (0 <= click.x < view.size[0] and 0 <= click.y < view.size[1]):
        raise InputError(f"The click lies outside the image of {view.size[0]}×{view.size[1]} pixels.")
    K, side = (
        windowed(view.K, click.x - _CLICK_RADIUS_PX, click.y - _CLICK_RADIUS_PX),
        2 * _CLICK_RADIUS_PX + 1,
    )
    faces = render([(things, pose_of(view))], K, (side, side)).face
    if faces.max() < 0:
        raise InputError(
            f"The views show nothing standing at pixel ({click.x:g}, {click.y:g}) of view {click.view}. Click"
            " on the middle of the object."
        )
    offsets = np.hypot(*(np.indices(faces.shape) - _CLICK_RADIUS_PX))
    return int(faces[faces >= 0][offsets[faces >= 0].argmin()])


def _check_choice(mesh: Mesh, rivals: Array, support: Support) -> None:
    """Refuses an unclear choice. `rivals` holds each other thing's attention over the chosen one's."""
    if count := int((rivals > _RIVAL_SHARE).sum()):
        raise FitError(f"The views look at {count + 1} things about equally. {POINT_AT_IT}")
    if (smooth_normals(mesh) @ support.plane[:3] < _WALL_COSINE).mean() < _LEAST_STEEP_SHARE:
        raise FitError(
            "The views show only a gentle bump where they look, and no object. If the object is dark,"
            f" shiny or clear, give it a matt coat. {POINT_AT_IT}"
        )
