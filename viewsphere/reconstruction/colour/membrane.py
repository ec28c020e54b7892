"""Drawing the carved surface tight between the points that are known to lie on the things.

Carving leaves a roof over every plain face, since no line of sight runs along it. But two kinds of point are
known: those of the edges, and the rims at which the silhouettes' rays touch. The surface is pinned there, and
elsewhere relaxed as a membrane. A membrane within a flat loop of edges is flat, so plain faces come out true.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from viewsphere.arrays import Array
from viewsphere.geometry.mesh import Mesh, unit
from viewsphere.parallel import parallel_map
from viewsphere.reconstruction.colour.edgels import Edgels
from viewsphere.reconstruction.grid import Grid
from viewsphere.reconstruction.silhouettes import Silhouette

_PIN_VOXELS = 3.0
"""An edge point pins the nearest vertex within this distance. Carving stops about as far short of a
crease."""
_LEAST_POINTS = 2
"""A pin needs this many points, since one alone may be a stray."""
_RIM_VOXELS = 0.6
"""A vertex is on a silhouette's rim if it projects within this of the outline."""
_RAY_VOXELS = 2.0
"""The outline is divided into rays of this width, each of which pins one vertex."""
_EDGE_WEIGHT, _RIM_WEIGHT = 10.0, 3.0
"""The pins' weights against a mesh edge's 1. A rim rests on one view, so its neighbours average it more."""
_SLACK_VOXELS = 60.0
"""A membrane without pins keeps its place over about this length, where it would shrink to a point."""
_OUTSIDE_VOXELS, _PUSH_ROUNDS = 0.3, 3
"""A vertex that ends up further than this in free space is held where it started, and the rest solved
again."""


@dataclass(frozen=True, eq=False)
class Pins:
    """Which vertices of a mesh are known to lie on a thing, and exactly where."""

    on_edge: Array
    on_rim: Array
    places: Array
    """A place for each vertex. One without a pin has its own."""


def find_pins(
    mesh: Mesh,
    points: Array,
    silhouettes: Sequence[Silhouette],
    edgels: Edgels,
    rims: Sequence[Array],
    voxel: float,
) -> Pins:
    """Pins the vertices nearest to edge points, and one vertex for each ray of each outline.

    A ray grazes the hull along a strip, and touches the thing somewhere on it. The likeliest place is a known
    edge, and else the vertex that lies on the most outlines. A ray counts only if the image has an edge
    there, within that view's mask of possible `rims`.
    """
    size = len(mesh.vertices)
    gaps, nearest = scipy.spatial.KDTree(mesh.vertices).query(
        points, distance_upper_bound=_PIN_VOXELS * voxel
    )
    counts, means = _means(nearest[np.isfinite(gaps)], points[np.isfinite(gaps)], size)
    on_edge = counts >= _LEAST_POINTS

    def strips(index: int) -> tuple[Array, Array, Array]:
        view = silhouettes[index]
        per_voxel = voxel * view.focal / np.linalg.norm(mesh.bounds.mean(0) - edgels.eyes[index])
        v, u = view.pixels_of(mesh.vertices)
        edgel = np.where(rims[index][v, u], edgels.nearest[index, v, u], -1)
        # A known edge claims its ray even where the silhouette runs a little wide of it.
        reach = np.where(on_edge, _PIN_VOXELS, _RIM_VOXELS) * per_voxel + 0.5
        near = np.flatnonzero((np.abs(view.distance[v, u]) < reach) & (edgel >= 0))
        columns, rows = (edgels.pixels[edgel[near]].T / (_RAY_VOXELS * per_voxel)).astype(int)
        return near, rows * view.distance.shape[1] + columns, edgel[near]

    found = list(parallel_map(strips, range(len(silhouettes))))
    merit = np.bincount(np.concatenate([near for near, _, _ in found]), minlength=size) + len(found) * on_edge
    touching, places = [], []
    for (near, rays, edgel), eye in zip(found, edgels.eyes, strict=True):
        order = np.argsort(-merit[near], kind="stable")
        chosen = order[np.unique(rays[order], return_index=True)[1]]
        vertices, normals = mesh.vertices[near[chosen]], edgels.normals[edgel[chosen]]
        touching.append(near[chosen])
        places.append(vertices - normals * ((vertices - eye) * normals).sum(1, keepdims=True))
    rays_met, contacts = _means(np.concatenate(touching), np.concatenate(places), size)
    on_rim = (rays_met > 0) & ~on_edge
    return Pins(
        on_edge, on_rim, np.select([on_edge[:, None], on_rim[:, None]], [means, contacts], mesh.vertices)
    )


def relaxed(mesh: Mesh, pins: Pins, field: Array, grid: Grid) -> Mesh:
    """Solves for the membrane.

    The unknowns are the vertices. The residuals are the mesh's edges, the pinned vertices' distances from
    their places, and weakly every other's distance from its start. The result keeps to where `field` is
    negative.
    """
    # The underside is no membrane. It would pull the foot inwards.
    on_ground = mesh.vertices[:, 2] < grid.origin[2] - grid.voxel / 100
    faces = mesh.faces[~on_ground[mesh.faces].all(1)]
    ends, size = (faces.ravel(), np.roll(faces, 1, axis=1).ravel()), len(on_ground)
    links = scipy.sparse.csr_array((np.full(faces.size, 0.5), ends), shape=(size, size))
    laplacian = scipy.sparse.csgraph.laplacian(links + links.T)
    weights = np.select([pins.on_edge, pins.on_rim], [_EDGE_WEIGHT, _RIM_WEIGHT], _SLACK_VOXELS**-2)
    vertices, places = mesh.vertices.copy(), pins.places.copy()
    places[on_ground, 2] = 0
    for _ in range(_PUSH_ROUNDS):
        for axis, own in enumerate((weights, weights, np.where(on_ground, _EDGE_WEIGHT, weights))):
            system = (laplacian + scipy.sparse.diags_array(own)).tocsr()
            offsets = own * places[:, axis] - system @ vertices[:, axis]
            scaling = scipy.sparse.diags_array(1 / system.diagonal())
            vertices[:, axis] += scipy.sparse.linalg.cg(system, offsets, rtol=1e-4, M=scaling)[0]
        outside = (weights < 1) & (grid.sample(field, vertices) > _OUTSIDE_VOXELS * grid.voxel)
        weights[outside] = 1
    return Mesh(vertices, mesh.faces)


def _means(indices: Array, points: Array, size: int) -> tuple[Array, Array]:
    """Returns how many of the points have each index, and their mean."""
    counts = np.bincount(indices, minlength=size)
    sums = np.column_stack([np.bincount(indices, axis, size) for axis in points.T])
    return counts, sums / np.maximum(counts, 1)[:, None]


def within(points: Array, field: Array, grid: Grid) -> Array:
    """Moves the points at which a signed distance field is positive down its gradient, to its surface."""
    points, outside = points.copy(), grid.sample(field, points) > 0
    moved = points[outside]
    for _ in range(3):
        slopes = [
            grid.sample(field, moved + h) - grid.sample(field, moved - h) for h in grid.voxel * np.eye(3)
        ]
        moved -= unit(np.column_stack(slopes) + 1e-9) * grid.sample(field, moved).clip(0)[:, None]
    points[outside] = moved
    return points
