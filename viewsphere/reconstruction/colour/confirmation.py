"""Which parts of a shape from colour the pictures bear out, and which are only a guess.

A membrane spans a plain cup just as it does a flat lid. The pictures tell them apart: the shades on a lid
stay in place from view to view, and those in a cup slide past its rim. Glass and mirrors show edges on no
surface.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import scipy

from viewsphere.annotation.findings import UNCONFIRMED
from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.geometry.mesh import Mesh, unit
from viewsphere.geometry.render import render
from viewsphere.geometry.transforms import apply
from viewsphere.parallel import parallel_map
from viewsphere.reconstruction.colour.edgels import Edgels
from viewsphere.reconstruction.colour.ground import log_levels
from viewsphere.reconstruction.colour.membrane import Pins
from viewsphere.reconstruction.fused_meshes import pieces, smooth_normals
from viewsphere.reconstruction.fusion import pose_of
from viewsphere.reconstruction.grid import Grid
from viewsphere.reconstruction.silhouettes import Silhouette

_NEAR_VOXELS = 3.0
"""A rim confirms the surface within this distance, and an edge within twice it. A point further away is off
it."""
_SAME_SURFACE_MM = 2.5
"""A vertex belongs to a thing within this distance of its fused surface."""
_FACING_COSINE, _LEAST_FACING = 0.3, 2
"""A surface is judged by the views within 73° of its normal, of which it needs two."""
_BUSY_SHARE = 0.4
"""A surface shows edges if this share of those views has one there. Then it must have edge points too."""
_FILM_VOXELS = 2.5
"""A film is a connected piece of surface that lies this far from all pins, clear of their edges' blur."""
_LARGEST_SLIDE = 0.028
"""How far the views may differ on a lid's log brightness. Gloss gives under 0.02, and a white bowl 0.04."""
_FLAT_LENGTH, _UPWARD_COSINE = 0.95, 0.8
"""A film may be a lid if the mean of its normals is this long, or points up this much. The others are round
sides, whose shades move with the light."""
_SHADE_BLUR_PX = 1.2
_DOWNWARD_COSINE = -0.3
"""No view faces a surface that looks further down than this, so it is not judged."""
_LEAST_CONFIRMED, _LEAST_OUTLINED, _LEAST_ON_SURFACE = 0.85, 0.7, 0.85
"""A model is flagged if less than these shares of its surface, its outlines and its edge points are borne
out."""
_MOST_HOLLOW = 0.015
"""It is also flagged if this share of it spans hollows, as a bore does whose width is a third of a cube's."""


@dataclass(frozen=True)
class ShapeVerdict:
    """The share of a thing's surface that the pictures confirm, and the reasons to look it over."""

    confirmed_fraction: float
    flags: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class ShapeConfirmation:
    """What the pictures say of each vertex of a shape."""

    vertices: Array
    pinned: Array
    """Whether it is near a pin, and so measured."""
    confirmed: Array
    """Whether it is near a pin, or else on a plain surface that some views face."""
    hollow: Array
    """Whether it is on a film that seems to span a hollow."""
    cut: Array
    """Whether it lies at a side or the top of the region that was searched."""
    areas: Array
    """The area round each vertex, or 0 for the underside, which is not judged."""
    outlines: Array
    """(2, vertices): in how many views it is on the shape's outline, and in how many the image has an edge
    there.
    """
    edge_points: Array
    """(2, vertices): to how many edge points it is the nearest, and how many of those lie on the surface."""

    def is_pinned(self, points: Array) -> Array:
        """Tells which of some points on the shape lie near a pin."""
        return self.pinned[scipy.spatial.KDTree(self.vertices).query(points)[1]]

    def verdict(self, own: Array, others: Array) -> ShapeVerdict:
        """Judges one thing, given points on it and on the other things."""
        gaps, nearest = scipy.spatial.KDTree(np.vstack([own, others])).query(self.vertices)
        # Loose specks are no part of the thing, but their edge points may be what it lacks.
        around = nearest < len(own)
        part = around & (gaps < _SAME_SURFACE_MM)
        areas = self.areas * part / max(self.areas[part].sum(), 1e-9)
        share, hollow = float(areas[self.confirmed].sum()), float(areas[self.hollow].sum())
        outlined = self.outlines[1, part].sum() / max(self.outlines[0, part].sum(), 1)
        on_surface = (self.edge_points[1, part].sum() + 1) / (self.edge_points[0, around].sum() + 1)
        checks = (
            (
                hollow > _MOST_HOLLOW,
                f"{hollow:.0%} of the model may be a lid over a hollow in which no edge shows",
                "Add views that look into it, draw a pattern on its walls",
            ),
            (
                share + hollow < _LEAST_CONFIRMED,
                f"the pictures fix only {share:.0%} of the model; the rest may be hidden, clear or mirroring",
                "Add views from other heights, give the object a matt coat",
            ),
            (
                outlined < _LEAST_OUTLINED,
                f"the pictures show only {outlined:.0%} of the model's outline",
                "Stand the object on a ground of another colour",
            ),
            (
                on_surface < _LEAST_ON_SURFACE,
                f"{1 - on_surface:.0%} of the edges in the pictures lie off the model",
                "Record more and closer views",
            ),
            (
                areas[self.cut].any(),
                "the object runs on past the middle of the views, so the model may lack a part",
                "Record from further away, aiming at its centre",
            ),
        )
        flags = (
            f"{UNCONFIRMED}: {cause}. {remedy}, or look the model over and accept it"
            for failed, cause, remedy in checks
            if failed
        )
        return ShapeVerdict(share, tuple(flags))


def confirm(
    mesh: Mesh,
    pins: Pins,
    points: Array,
    views: Sequence[PosedView],
    silhouettes: Sequence[Silhouette],
    edgels: Edgels,
    grid: Grid,
) -> ShapeConfirmation:
    """Compares a relaxed mesh with the views that it was made from, and with their edge `points`."""
    voxel = grid.voxel
    normals, size, near = smooth_normals(mesh), len(mesh.vertices), _NEAR_VOXELS * voxel

    def look(index: int) -> tuple[Array, Array]:
        view, pixels = views[index], silhouettes[index].pixels_of(mesh.vertices)
        drawn = render([(mesh, pose_of(view))], view.K, view.size)
        depths = apply(pose_of(view), mesh.vertices)[:, 2]
        towards = (normals * unit(edgels.eyes[index] - mesh.vertices)).sum(1) > _FACING_COSINE
        facing = towards & (np.abs(drawn.depth[pixels] - depths) < near)
        edges = edgels.nearest[index, : view.size[1], : view.size[0]] >= 0
        outline = (drawn.face >= 0) & (cv2.erode(np.uint8(drawn.face >= 0), None) == 0)
        on_outline = [
            np.bincount(mesh.faces[drawn.face[each], 0], minlength=size)
            for each in (outline, outline & edges)
        ]
        # Sheen adds white, so it changes the brightest channel least.
        brightest = np.maximum.reduce(cv2.split(view.rgb()))
        shades = cv2.GaussianBlur(log_levels(brightest), (0, 0), _SHADE_BLUR_PX)[pixels]
        counts = np.array([towards, facing, facing & edges[pixels], *on_outline], np.int16)
        return counts, np.where(facing, shades, np.nan)

    counts, shades = zip(*parallel_map(look, range(len(views)), "Checking the shape"), strict=True)
    towards, facing, busy, *outlines = np.sum(counts, axis=0)
    to_edge, to_rim = (
        scipy.spatial.KDTree(mesh.vertices[each]).query(mesh.vertices)[0]
        for each in (pins.on_edge, pins.on_rim)
    )
    to_pin = np.minimum(to_edge, to_rim)
    # Where no view is hidden by another part, no lamp is either, so no shadow moves there.
    in_the_open = (facing == towards) & (facing >= _LEAST_FACING)
    hollow = _sliding(mesh, normals, in_the_open & (to_pin > _FILM_VOXELS * voxel), np.array(shades))
    plain = (busy <= _BUSY_SHARE * facing) & ((facing >= _LEAST_FACING) | (to_rim < near))
    areas = np.bincount(mesh.faces.ravel(), np.repeat(mesh.face_areas / 3, 3), size)
    areas *= (normals[:, 2] > _DOWNWARD_COSINE) & (mesh.vertices[:, 2] > voxel)
    gaps, nearest = scipy.spatial.KDTree(mesh.vertices).query(points)
    edge_points = np.array([np.bincount(each, minlength=size) for each in (nearest, nearest[gaps < near])])
    confirmed = ((to_edge < 2 * near) | plain) & ~hollow
    low, high = grid.bounds[0] + voxel, grid.bounds[1] - voxel
    cut = (mesh.vertices > high).any(1) | (mesh.vertices[:, :2] < low[:2]).any(1)
    return ShapeConfirmation(
        mesh.vertices, to_pin < near, confirmed, hollow, cut, areas, np.array(outlines), edge_points
    )


def _sliding(mesh: Mesh, normals: Array, on_film: Array, shades: Array) -> Array:
    """Marks the vertices of the lids whose pattern of shades changes from view to view.

    `shades` holds each vertex's log brightness in each view, or NaN. On a true surface it is the sum of a
    term for the view and one for the vertex. A film slides if much is left when both are taken off.
    """
    films = Mesh(mesh.vertices, mesh.faces[on_film[mesh.faces].all(1)])
    film = np.full(len(on_film), -1)
    if len(films.faces):
        film[films.faces] = pieces(films)[:, None]
    views, vertices = np.nonzero(~np.isnan(shades) & (film >= 0))
    residuals, film_of = shades[views, vertices], film[vertices]

    def means(groups: Array, values: Array) -> Array:
        return (np.bincount(groups, values) / np.maximum(np.bincount(groups), 1))[groups]

    for groups in (film_of * len(shades) + views, vertices) * 2:
        residuals = residuals - means(groups, residuals)
    sliding = np.zeros(len(on_film), bool)
    normal = np.array([means(film_of, axis) for axis in normals[vertices].T])
    lid = (np.linalg.norm(normal, axis=0) > _FLAT_LENGTH) | (normal[2] > _UPWARD_COSINE)
    sliding[vertices] = lid & (means(film_of, np.abs(residuals)) > _LARGEST_SLIDE)
    return sliding
