"""Multi-view stereo on edges: the points in space at which the edgels of many views meet.

Patches of a plain part match nowhere, and its shading changes as it turns under the lamps. But its creases
and corners stay where they are, and so do the edges of any print. Each edgel's ray is therefore searched for
the depth at which the neighbouring views show an edge too, all of one direction in space, and with a like
colour on one side at least. A point is kept if that depth stands out, and other views find it from their
side.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from viewsphere.arrays import Array
from viewsphere.jit import kernel
from viewsphere.parallel import parallel_map
from viewsphere.reconstruction.colour.edgels import Edgels
from viewsphere.registration.point_to_plane import moved

_NEIGHBOURS = 14
_NEAREST_COSINE, _FURTHEST_COSINE = np.cos(np.radians([6, 80]))
"""A view is compared with this many others, whose directions differ from its own by 6° to 80°."""
_TOLERANCE_PX = 1.2
"""An edgel matches within this distance, which holds the errors of two edgels and of two poses."""
_TURN_SINE = 0.14
"""An edgel matches a direction within 8°."""
_LEAST_PARALLAX = 0.15
"""A view counts in full if a step along the ray moves the point across its edge by this share of the step."""
_END_ON_COSINE = 0.9
"""An edge within 26° of pointing at the camera is too short in the image to have a direction."""
_LIKE_COLOUR = np.array([0.35, 0.12, 0.12], np.float32)
_UNLIKE_WEIGHT = 0.4
"""Sides are alike within these log colours, which allow for shading. Without a like side, a match counts
less.
"""
_LEAST_SCORE, _LEAST_LEAD = 3.2, 0.8
"""A depth needs four good matches, and about one more than any other depth has."""
_PEAK_STEPS = 5
"""Depths within this many steps belong to one peak of the score."""
_GROUND_SHARE = 0.4
"""An edgel that this share of the neighbours match on the ground is not searched further."""
_SAME_POINT_STEPS, _LEAST_CONFIRMATIONS = 3.0, 2
"""So many neighbours must find the point themselves, within this many steps."""
_CROWD_STEPS, _CROWD = 3, 12
"""A true point has this many others within so many steps, since its edge is a curve that many views find."""
_LOWEST_STEPS = 3
"""A point that is within this many steps of the ground may lie on it."""


@dataclass(frozen=True, eq=False)
class EdgePoints:
    """Points on edges in space. The line from each to the camera that saw it is free."""

    points: Array
    views: Array
    """The index of the view whose edgel each point is."""
    step: float
    """The step of the search in millimetres."""

    @property
    def standing(self) -> Array:
        """The points that clearly lie over the ground."""
        return self.points[self.points[:, 2] > _LOWEST_STEPS * self.step]

    def __getitem__(self, which: Array) -> "EdgePoints":
        return EdgePoints(self.points[which], self.views[which], self.step)

    def without_strays(self) -> "EdgePoints":
        """Leaves out the points over the ground that have few others near them."""
        kept, standing = self.points[:, 2] <= _LOWEST_STEPS * self.step, self.standing
        gaps, _ = scipy.spatial.KDTree(standing).query(standing, [_CROWD], 0, 2, _CROWD_STEPS * self.step)
        kept[~kept] = np.isfinite(gaps[:, 0])
        return self[kept]


def match_edges(edgels: Edgels, bounds: Array, step: float) -> EdgePoints:
    """Finds the edge points within a box of the world that rests on the ground.

    `step` is the search's step along each ray in millimetres, which should be about a pixel's width.
    """
    directions = edgels.eyes - bounds.mean(0) * [1, 1, 0]
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    neighbours = []
    for cosines in directions @ directions.T:
        order = np.argsort(-cosines)
        neighbours.append(
            order[(cosines[order] < _NEAREST_COSINE) & (cosines[order] > _FURTHEST_COSINE)][:_NEIGHBOURS]
        )
    points = np.full((len(edgels.rays), 3), np.nan)
    kept, views = np.zeros(len(points), bool), range(len(neighbours))
    list(
        parallel_map(
            lambda i: _search(edgels, i, neighbours[i], bounds, step, points), views, "Matching edges"
        )
    )
    list(
        parallel_map(
            lambda i: _confirm(edgels, i, neighbours[i], _SAME_POINT_STEPS * step, points, kept), views
        )
    )
    found = EdgePoints(points, np.repeat(views, np.diff(edgels.starts)), step)[kept]
    return found.without_strays()


@kernel
def _search(edgels: Edgels, view: int, others: Array, bounds: Array, step: float, points: Array) -> None:
    """Writes the point of each of a view's edgels whose score has one clear peak along its ray."""
    eye, count = edgels.eyes[view], len(others)
    pixels, across, nearest = edgels.pixels, edgels.across, edgels.nearest
    normals, rays, tangents, sides = edgels.normals, edgels.rays, edgels.tangents, edgels.sides
    lines = np.empty((count, 6))  # the ray in each other view: its start and its direction, homogeneous
    bounds = bounds.copy()
    bounds[0, 2] -= 2 * step  # so that the foot of a thing makes a whole peak
    longest = int(np.sqrt(((bounds[1] - bounds[0]) ** 2).sum()) / step) + 2
    hits, errors = np.empty((longest, count), np.int32), np.empty((longest, count), np.float32)
    counts, scores, shifts = np.empty(longest, np.int32), np.empty(longest), np.empty(longest)
    places, crossed = np.empty((2, longest)), np.empty((2, longest), np.uint32)
    for own in range(edgels.starts[view], edgels.starts[view + 1]):
        ray = rays[own]
        near, far = 0.0, np.inf
        for k in range(3):
            a, b = (bounds[0, k] - eye[k]) / ray[k], (bounds[1, k] - eye[k]) / ray[k]
            near, far = max(near, min(a, b)), min(far, max(a, b))
        if not near < far:
            continue
        for n in range(count):
            P = edgels.projections[others[n]]
            lines[n, 0], lines[n, 1], lines[n, 2] = moved(P, eye[0], eye[1], eye[2], 1.0)
            lines[n, 3], lines[n, 4], lines[n, 5] = moved(P, ray[0], ray[1], ray[2], 0.0)
        # The ground alone is tried first, since most edges lie there.
        for first, steps in ((-eye[2] / ray[2], 1), (near, int((far - near) / step) + 1)):
            counts[:steps] = 0
            for n in range(count):
                met = _edgels_along(nearest[others[n]], lines[n], first, step, steps, places, crossed)
                for i in range(met):
                    s, hit = crossed[0, i], crossed[1, i]
                    error = (places[0, s] - pixels[hit, 0]) * across[hit, 0]
                    error += (places[1, s] - pixels[hit, 1]) * across[hit, 1]
                    hits[s, counts[s]], errors[s, counts[s]] = hit, error
                    counts[s] += abs(error) < _TOLERANCE_PX
            for s in range(steps):
                scores[s], met = 0, counts[s]
                if met > _LEAST_SCORE:
                    score, shift = _score(normals, rays, tangents, sides, own, hits[s][:met], errors[s][:met])
                    scores[s], shifts[s] = score, shift
            if first != near and scores[0] > max(_LEAST_SCORE, _GROUND_SHARE * count):
                found = first + shifts[0] * step
                break
        else:
            best = np.argmax(scores[:steps])
            top, found = scores[best], near + (best + shifts[best]) * step
            scores[max(best - _PEAK_STEPS, 0) : best + _PEAK_STEPS + 1] = 0
            if top <= max(_LEAST_SCORE, scores[:steps].max() + _LEAST_LEAD):
                continue
        for k in range(3):
            points[own, k] = eye[k] + found * ray[k]


@kernel
def _edgels_along(
    nearest: Array, line: Array, first: float, step: float, steps: int, places: Array, crossed: Array
) -> int:
    """Follows a ray through another view, and returns the number of steps that pass near an edgel.

    `places` gets each step's pixel, and `crossed` those steps and their edgels. Whether a step passes an
    edgel cannot be predicted, so the loops have no branches.
    """
    (height, width), flat, met = nearest.shape, nearest.ravel(), 0
    u0, v0, z0, du, dv, dz = line[0], line[1], line[2], line[3], line[4], line[5]
    us, vs, indices = places[0], places[1], crossed[1]
    for s in range(steps):
        along = first + s * step
        per_z = 1 / (z0 + along * dz)
        u, v = (u0 + along * du) * per_z, (v0 + along * dv) * per_z
        inside = (per_z > 0) & (u >= 0) & (u < width - 1) & (v >= 0) & (v < height - 1)
        # The first pixel is on the image's border, and so is near no edgel.
        us[s], vs[s], indices[s] = u, v, np.int32(v + 0.5) * width + np.int32(u + 0.5) if inside else 0
    for s in range(steps):
        hit = flat[indices[s]]
        crossed[0, met], crossed[1, met] = s, hit
        met += hit >= 0
    return met


@kernel
def _score(
    normals: Array, rays: Array, tangents: Array, sides: Array, own: int, hits: Array, errors: Array
) -> tuple[float, float]:
    """Scores the edgels that one depth meets, and returns also the shift along the ray that fits them best.

    Each one in turn gives a direction in space, together with the `own` edgel. The score is the weighted
    count of those that agree with the best direction. The shift is in pixels' widths, by least squares.
    """
    best, best_shift, count, explained = 0.0, 0.0, len(hits), 0
    for proposer in range(count):
        if explained >> proposer & 1:
            continue
        x, y, z = _cross(normals, own, normals, hits[proposer])
        length = np.sqrt(x * x + y * y + z * z)
        if length < _LEAST_PARALLAX or abs(_dot(rays, own, (x, y, z))) > _END_ON_COSINE * length:
            continue
        direction = x / length, y / length, z / length
        agreeing = 0
        for n in range(count):
            agreeing += abs(_dot(normals, hits[n], direction)) < _TURN_SINE
        if agreeing <= max(best, _LEAST_SCORE):
            continue
        score, moment, information = 0.0, 0.0, 1e-9
        for n in range(count):
            hit = hits[n]
            if abs(_dot(normals, hit, direction)) >= _TURN_SINE:
                continue
            explained |= 1 << n
            mirrored = _dot(tangents, own, direction) * _dot(tangents, hit, direction) < 0
            weight = _UNLIKE_WEIGHT
            for side in range(2):
                alike = True
                for k in range(3):
                    alike &= abs(sides[own, side, k] - sides[hit, side ^ mirrored, k]) < _LIKE_COLOUR[k]
                weight = 1.0 if alike else weight
            parallax = _dot(normals, hit, (rays[own, 0], rays[own, 1], rays[own, 2]))
            weight *= 1 - (errors[n] / _TOLERANCE_PX) ** 2 / 2
            score += weight * min(abs(parallax) / _LEAST_PARALLAX, 1.0)
            moment += weight * parallax * errors[n]
            information += weight * parallax**2
        if score > best:
            best, best_shift = score, -moment / information
    return best, best_shift


@kernel
def _dot(vectors: Array, i: int, other: tuple[float, float, float]) -> float:
    return vectors[i, 0] * other[0] + vectors[i, 1] * other[1] + vectors[i, 2] * other[2]


@kernel
def _cross(a: Array, i: int, b: Array, j: int) -> tuple[float, float, float]:
    return (
        a[i, 1] * b[j, 2] - a[i, 2] * b[j, 1],
        a[i, 2] * b[j, 0] - a[i, 0] * b[j, 2],
        a[i, 0] * b[j, 1] - a[i, 1] * b[j, 0],
    )


@kernel
def _confirm(edgels: Edgels, view: int, others: Array, reach: float, points: Array, kept: Array) -> None:
    """Marks the points of a view that enough of the others found too, within `reach` millimetres."""
    for own in range(edgels.starts[view], edgels.starts[view + 1]):
        x, y, z = points[own, 0], points[own, 1], points[own, 2]
        found = 0
        for other in others:
            u, v, depth = moved(edgels.projections[other], x, y, z, 1.0)
            u, v, image = u / depth, v / depth, edgels.nearest[other]
            if 0 <= u < image.shape[1] - 1 and 0 <= v < image.shape[0] - 1:
                hit = image[int(v + 0.5), int(u + 0.5)]
                squares = (points[hit, 0] - x) ** 2 + (points[hit, 1] - y) ** 2 + (points[hit, 2] - z) ** 2
                found += hit >= 0 and squares < reach**2
        kept[own] = found >= _LEAST_CONFIRMATIONS
