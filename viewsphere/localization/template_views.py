"""The views from which templates are cut: training images where there are any, else renderings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.geometry.camera import windowed
from viewsphere.geometry.masks import Patch, render_patch
from viewsphere.geometry.mesh import Mesh, unit
from viewsphere.geometry.render import render
from viewsphere.geometry.surface import spread_directions
from viewsphere.geometry.transforms import apply, invert
from viewsphere.localization.cues import Cues
from viewsphere.registration.search.reduced_view import ReducedView
from viewsphere.registration.search.viewpoints import cameras_round

_DIRECTIONS, _PIXELS = 160, 56
"""The number of directions on the view sphere, and the side of a rendered view in pixels."""
_NEAR_ENOUGH = np.cos(np.radians(9))
"""A training image stands for a direction within 9°, about half the spacing of the directions."""
_ON_MODEL = 0.1
"""Captured depth that lies more than this many diameters from the model belongs to something else."""
_LEAST_SEEN = 0.3
"""The share of the model's silhouette that must have depth on the model, for a training image to be used."""
_AMBIENT_GREY, _LIT_GREY = 60, 180
"""A face seen edge-on stays brighter than the background, so that the outline has a gradient."""


@dataclass(frozen=True, eq=False)
class TemplateView:
    """One view of a model, from which a template is cut for each turn about the line of sight."""

    cues: Cues
    """The view's cues, with depth on the object alone."""
    T_camera_model: Array
    captured: bool
    """Whether it is a training image, and not a rendering."""


def template_views(mesh: Mesh, training: Sequence[PosedView]) -> Iterator[TemplateView]:
    """Yields a view of the mesh from each direction. Each `training` view shows this object alone."""
    directions = spread_directions(_DIRECTIONS)
    cameras = np.reshape([invert(view.instances[0].T_camera_model)[:3, 3] for view in training], (-1, 3))
    cosines = directions @ unit(cameras - mesh.bounds.mean(0)).T
    K, poses = cameras_round(mesh, directions, _PIXELS)
    for nearness, T_camera_model in zip(cosines, poses, strict=True):
        view = _captured(mesh, training[nearness.argmax()]) if (nearness > _NEAR_ENOUGH).any() else None
        yield view or _rendered(mesh, T_camera_model, K)


def _captured(mesh: Mesh, view: PosedView) -> TemplateView | None:
    """Cuts a training image to the object, or returns None if too little is where its pose says."""
    T_camera_model = view.instances[0].T_camera_model
    drawn = render_patch(mesh, T_camera_model, view.K, (0, 0, *view.size))
    left, top, right, bottom = drawn.window
    depth = Patch(0, 0, view.depth()).within(drawn.window) if view.depth else drawn.values
    depth = depth * ((drawn.values > 0) & (np.abs(depth - drawn.values) < _ON_MODEL * mesh.diameter))
    if np.count_nonzero(depth) <= _LEAST_SEEN * np.count_nonzero(drawn.values):
        return None
    frame = ReducedView.of(
        view.rgb()[top:bottom, left:right], depth, windowed(view.K, left, top), mesh.diameter
    )
    return TemplateView(Cues(frame), T_camera_model, captured=True)


def _rendered(mesh: Mesh, T_camera_model: Array, K: Array) -> TemplateView:
    """Renders the mesh in grey, lit from the camera."""
    image = render([(mesh, T_camera_model)], K, (_PIXELS, _PIXELS))
    towards = unit(apply(invert(T_camera_model), (0, 0, 0)) - mesh.bounds.mean(0))
    grey = (image.face >= 0) * (_AMBIENT_GREY + _LIT_GREY * np.abs(mesh.face_normals[image.face] @ towards))
    rgb = np.dstack([grey.astype(np.uint8)] * 3)
    return TemplateView(
        Cues(ReducedView.of(rgb, image.depth, K, mesh.diameter)), T_camera_model, captured=False
    )
