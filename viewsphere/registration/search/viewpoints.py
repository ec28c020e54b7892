"""What a model shows from each side, so that thousands of poses can be tried without rendering any.

This is the sparse viewpoint model of region-based trackers (Stoiber et al. 2020): for each of a few hundred
directions, a sample of the visible surface and of the contours. Any leading part of a sample is spread over
the whole, so a caller trades accuracy for time by reading fewer points.
"""

import math
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.render import render
from viewsphere.geometry.surface import spread_directions
from viewsphere.geometry.transforms import apply, invert, orbit
from viewsphere.jit import kernel
from viewsphere.registration.point_to_plane import moved
from viewsphere.registration.search.colours import opponent_colours

SURFACE_POINTS, CONTOUR_POINTS = 400, 200
"""The sizes of the two samples of each viewpoint."""
POINT, NORMAL, COLOUR = 0, 3, 6
"""The columns at which the three triples of a surface row start."""
OUTWARDS, INNER, KIND = 3, 6, 9
"""After its POINT, a contour row has the way across it, a surface point just inside, and its kind."""
NONE, CREASE, STEP, SILHOUETTE = range(4)
"""The kinds of contour. A STEP hides the model itself, or borders a hole too narrow to look through."""
CLEARANCE = 0.06
"""The scene is compared with a silhouette this many diameters beyond it."""
_DIRECTIONS, _PIXELS = 300, 100
"""The number of viewpoints, about 12° apart, and the side of each one's rendering in pixels."""
_DISTANCE_IN_DIAMETERS = 8
"""The cameras stand so far off that the perspective hardly matters."""
_LOOKUP_SIDE = 41
"""The number of cells along each side of `ViewpointModel.lookup`."""
_LEAST_STEP = 0.04
"""The least step in depth, in diameters. Smaller steps count as creases, down to a third of this."""
_CREASE_COSINE = math.cos(math.radians(40))
"""A bend of more than 40° between neighbouring pixels is a crease."""
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_IMAGE_RADIUS = 0.45
"""The model's radius takes this share of the image's side, which leaves a margin for the contour filter."""
_BORDER_SPREAD = 6
"""A contour's direction is a Gaussian sum of the offsets to its far side, with half this variance in px²."""
_CLEAN_BORDER = 6
"""The least length of that sum. It is about 11 beside a clean border, and cancels in threads and noise."""


class ViewpointModel(NamedTuple):
    """The samples of a model from each viewpoint, in the model's frame."""

    surface: Array
    """The rows (viewpoints, points, 9) of POINT, NORMAL and COLOUR."""
    contours: Array
    """The rows (viewpoints, points, 10) of POINT, OUTWARDS, INNER and KIND."""
    areas: Array
    """The area of each viewpoint's silhouette, in mm²."""
    lookup: Array
    """The viewpoint to use for each cell of a cube round the sphere of directions."""
    centre: Array
    diameter: float
    coloured: bool
    """Whether the model has more than one colour."""
    surface_columns: Array
    """The `columns_of` the surface."""
    contour_columns: Array
    """The `columns_of` the contours."""


def columns_of(samples: Array) -> Array:
    """Returns the rows' first two triples as (viewpoints, 6, points), which suits vector instructions."""
    return np.ascontiguousarray(samples[..., : NORMAL + 3].transpose(0, 2, 1))


def cameras_round(mesh: Mesh, directions: Array, pixels: int) -> tuple[Array, Iterator[Array]]:
    """Returns K of a square image that holds the model, and T_camera_model from each direction."""
    centre, distance = mesh.bounds.mean(0), _DISTANCE_IN_DIAMETERS * mesh.diameter
    K = _framing(mesh, distance, pixels)
    angles = np.degrees([np.arcsin(directions[:, 2]), np.arctan2(directions[:, 1], directions[:, 0])]).T
    return K, (orbit(elevation, azimuth, distance, centre) for elevation, azimuth in angles)


def _framing(mesh: Mesh, distance: float, pixels: int) -> Array:
    """Returns K of a square image that holds the model from this far off its centre."""
    focal = (
        _IMAGE_RADIUS
        * pixels
        * distance
        / np.linalg.norm(mesh.hull_vertices - mesh.bounds.mean(0), axis=1).max()
    )
    return np.array([[focal, 0, (pixels - 1) / 2], [0, focal, (pixels - 1) / 2], [0, 0, 1]])


class ViewpointSampler:
    """Renders a mesh, and samples its visible surface and its contours."""

    def __init__(self, mesh: Mesh) -> None:
        self.mesh, self.centre = mesh, mesh.bounds.mean(0)
        self.coloured = mesh.is_multicoloured
        rgb = np.zeros((len(mesh.faces), 3)) if mesh.colours is None else mesh.colours[mesh.faces].mean(1)
        self._face_colours = opponent_colours(rgb)

    def all_round(self) -> ViewpointModel:
        """Samples the model from directions all over the sphere."""
        K, poses = cameras_round(self.mesh, spread_directions(_DIRECTIONS), _PIXELS)
        return self._sampled([(K, T) for T in poses], _PIXELS, 1, _nearest_directions())

    def seen_from(self, eye: Array, detail: int) -> ViewpointModel:
        """Samples the model from one point in its frame, with `detail` times the usual points."""
        x, y, z = eye - self.centre
        distance, pixels = max(math.hypot(x, y, z), self.mesh.diameter), 3 * _PIXELS // 2
        K = _framing(self.mesh, distance, pixels)
        elevation, azimuth = np.degrees([math.atan2(z, math.hypot(x, y)), math.atan2(y, x)])
        T = orbit(elevation, azimuth, distance, self.centre)
        return self._sampled([(K, T)], pixels, detail, np.zeros((1, 1, 1), np.int16))

    def _sampled(
        self, cameras: list[tuple[Array, Array]], pixels: int, detail: int, lookup: Array
    ) -> ViewpointModel:
        surface = np.zeros((len(cameras), detail * SURFACE_POINTS, COLOUR + 3), np.float32)
        contours = np.zeros((len(cameras), detail * CONTOUR_POINTS, KIND + 1), np.float32)
        areas, mesh = np.zeros(len(cameras)), self.mesh
        for index, (K, T_camera_model) in enumerate(cameras):
            image, T = render([(mesh, T_camera_model)], K, (pixels, pixels)), invert(T_camera_model)
            mm_per_px = apply(T_camera_model, self.centre)[2] / K[0, 0]
            drawn = _surface_image(image.depth, image.face, mesh.face_normals, self._face_colours, K, T)
            if mesh.texture is not None:
                seen = image.face >= 0
                rgb = mesh.colours_at(image.face[seen], drawn[seen, POINT:NORMAL], mm_per_px)
                drawn[seen, COLOUR:] = opponent_colours(rgb)
            areas[index] = _sample_surface(drawn, image.depth, surface[index]) * mm_per_px**2
            _sample_contours(drawn, image.depth, T, mm_per_px, mesh.diameter, contours[index])
        return ViewpointModel(
            surface,
            contours,
            areas,
            lookup,
            self.centre,
            mesh.diameter,
            self.coloured,
            columns_of(surface),
            columns_of(contours),
        )


@cache
def _nearest_directions() -> Array:
    """Tabulates the nearest viewpoint for each cell of a cube round the unit sphere."""
    cells = np.linspace(-1, 1, _LOOKUP_SIDE, dtype=np.float32)
    cube, directions = (
        np.stack(np.meshgrid(cells, cells, cells, indexing="ij"), -1),
        spread_directions(_DIRECTIONS),
    )
    return np.array([(slab @ directions.T.astype(np.float32)).argmax(-1) for slab in cube], np.int16)


@kernel
def nearest_viewpoint(viewpoints: ViewpointModel, T_camera_model: Array) -> int:
    """Returns the index of the viewpoint nearest to the direction from which a camera sees the model."""
    T, centre, half = T_camera_model, viewpoints.centre, (len(viewpoints.lookup) - 1) / 2
    x, y, z = moved(T, centre[0], centre[1], centre[2], 1.0)
    length = math.sqrt(x * x + y * y + z * z)
    if not 0 < length < 1e12:
        return 0
    scale = -half / length
    i = int(half + 0.5 + scale * (T[0, 0] * x + T[1, 0] * y + T[2, 0] * z))
    j = int(half + 0.5 + scale * (T[0, 1] * x + T[1, 1] * y + T[2, 1] * z))
    k = int(half + 0.5 + scale * (T[0, 2] * x + T[1, 2] * y + T[2, 2] * z))
    return viewpoints.lookup[i, j, k]


@kernel
def _surface_image(depth: Array, face: Array, normals: Array, colours: Array, K: Array, T: Array) -> Array:
    """Returns a surface row for each pixel. Normals face the camera, however the triangles are wound."""
    rows = np.zeros((depth.shape[0], depth.shape[1], COLOUR + 3), np.float32)
    for v in range(depth.shape[0]):
        for u in range(depth.shape[1]):
            f = face[v, u]
            if f >= 0:
                ray = moved(T, (u - K[0, 2]) / K[0, 0], (v - K[1, 2]) / K[1, 1], 1.0, 0.0)
                sign = -math.copysign(
                    1.0, ray[0] * normals[f, 0] + ray[1] * normals[f, 1] + ray[2] * normals[f, 2]
                )
                for k in range(3):
                    rows[v, u, POINT + k] = T[k, 3] + depth[v, u] * ray[k]
                    rows[v, u, NORMAL + k] = sign * normals[f, k]
                    rows[v, u, COLOUR + k] = colours[f, k]
    return rows


@kernel
def _spread(index: int, count: int) -> int:
    """Returns a term of the golden-ratio sequence, which covers range(count) evenly from its start."""
    return int((index + 0.5) * _GOLDEN_RATIO % 1 * count)


@kernel
def _sample_surface(drawn: Array, depth: Array, rows: Array) -> int:
    """Fills `rows`, and returns the number of pixels that the model covers."""
    covered, count = np.empty((depth.size, 2), np.int32), 0
    for v in range(depth.shape[0]):
        for u in range(depth.shape[1]):
            covered[count, 0], covered[count, 1] = v, u
            count += depth[v, u] > 0
    for i in range(len(rows) if count else 0):
        j = _spread(i, count)
        for k in range(rows.shape[1]):
            rows[i, k] = drawn[covered[j, 0], covered[j, 1], k]
    return count


@kernel
def _border(drawn: Array, depth: Array, v: int, u: int, t: int, s: int, step: float) -> int:
    """Returns the kind of contour between the model's pixel (v, u) and (t, s), as seen from the first."""
    if depth[t, s] == 0:
        return STEP
    cosine = height = 0.0
    for k in range(3):
        cosine += drawn[v, u, NORMAL + k] * drawn[t, s, NORMAL + k]
        height += drawn[v, u, NORMAL + k] * (drawn[t, s, POINT + k] - drawn[v, u, POINT + k])
    if abs(depth[t, s] - depth[v, u]) > step:
        # A steep slope also deepens quickly, but stays in its tangent plane.
        return STEP if depth[t, s] > depth[v, u] and height < -step / 3 else NONE
    return CREASE if cosine < _CREASE_COSINE or height < -step / 3 else NONE


@kernel
def _sample_contours(
    drawn: Array, depth: Array, T: Array, mm_per_px: float, diameter: float, rows: Array
) -> None:
    """Fills `rows` with an even sample of the rendering's creases, steps and silhouette."""
    side, step, count = len(depth), _LEAST_STEP * diameter, 0
    found = np.empty((depth.size, 5))
    for v in range(3, side - 3):
        for u in range(3, side - 3):
            if depth[v, u] == 0:
                continue
            kind = max(
                _border(drawn, depth, v, u, v + 1, u, step), _border(drawn, depth, v, u, v, u + 1, step)
            )
            # A crease is seen from both of its sides, and is taken from one.
            for t, s in ((v - 1, u), (v, u - 1)):
                behind = _border(drawn, depth, v, u, t, s, step)
                if behind == STEP or (behind == CREASE and _border(drawn, depth, t, s, v, u, step) == NONE):
                    kind = max(kind, behind)
            if kind == NONE:
                continue
            x = y = 0.0
            for t in range(v - 3, v + 4):
                for s in range(u - 3, u + 4):
                    if _border(drawn, depth, v, u, t, s, step) == kind:
                        weight = math.exp(-((t - v) ** 2 + (s - u) ** 2) / _BORDER_SPREAD)
                        x, y = x + weight * (s - u), y + weight * (t - v)
            length = math.hypot(x, y)
            if length > _CLEAN_BORDER:
                for k, value in enumerate((float(v), float(u), y / length, x / length, float(kind))):
                    found[count, k] = value
                count += 1
    clearance = CLEARANCE * diameter / mm_per_px
    for i in range(len(rows) if count else 0):
        j = _spread(i, count)
        v, u, y, x, kind = int(found[j, 0]), int(found[j, 1]), found[j, 2], found[j, 3], int(found[j, 4])
        t, s = round(v + clearance * y), round(u + clearance * x)
        if kind == STEP and not (0 <= t < side and 0 <= s < side and depth[t, s] > 0):
            kind = SILHOUETTE
        t, s = round(v - clearance / 2 * y), round(u - clearance / 2 * x)
        if not (0 <= t < side and 0 <= s < side and depth[t, s] > 0):
            t, s = v, u
        outwards, to_border = moved(T, x, y, 0.0, 0.0), mm_per_px * max(abs(x), abs(y)) / 2
        for k in range(3):
            rows[i, POINT + k] = drawn[v, u, POINT + k] + to_border * outwards[k]
            rows[i, OUTWARDS + k], rows[i, INNER + k] = outwards[k], drawn[t, s, POINT + k]
        rows[i, KIND] = kind
