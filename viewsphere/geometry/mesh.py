"""Triangle meshes, in millimetres."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from viewsphere.arrays import Array
from viewsphere.geometry.transforms import apply


def unit(vectors: Array) -> Array:
    """Each vector scaled to length 1; zero stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)


@dataclass(frozen=True, eq=False)
class Mesh:
    """A triangle mesh, which is not changed once it is made.

    `vertices` are (n, 3) millimetres. `faces` are (m, 3) indices, wound anticlockwise as seen from outside.
    `colours` are optional uint8 RGB, one for each vertex. `read_mesh` makes one from a file.
    """

    vertices: Array
    faces: Array
    colours: Array | None = None

    def __post_init__(self) -> None:
        # One memory layout, so that each kernel is compiled once.
        object.__setattr__(self, "vertices", np.array(self.vertices, np.float64, order="C").reshape(-1, 3))
        object.__setattr__(self, "faces", np.array(self.faces, np.int32, order="C").reshape(-1, 3))

    @cached_property
    def bounds(self) -> Array:
        """The lowest and the highest corner of the bounding box."""
        return np.array([self.vertices.min(0), self.vertices.max(0)])

    @cached_property
    def hull_vertices(self) -> Array:
        """The vertices of the convex hull."""
        return self.vertices[scipy.spatial.ConvexHull(self.vertices, qhull_options="QJ").vertices]

    @cached_property
    def diameter(self) -> float:
        """The largest distance between two vertices."""
        hull = self.hull_vertices if len(self.vertices) > 64 else self.vertices
        cdist = scipy.spatial.distance.cdist
        return float(max(cdist(hull[i : i + 1024], hull[i:]).max() for i in range(0, len(hull), 1024)))

    @cached_property
    def _face_crosses(self) -> Array:
        a, b, c = self.vertices[self.faces.T]
        return np.cross(b - a, c - a)

    @cached_property
    def face_normals(self) -> Array:
        return unit(self._face_crosses)

    @cached_property
    def face_areas(self) -> Array:
        return np.linalg.norm(self._face_crosses, axis=1) / 2

    @cached_property
    def vertex_normals(self) -> Array:
        """Face normals weighted by their angle at the vertex, so that tessellation does not tilt them."""
        corners = self.vertices[self.faces]
        sides = unit(np.roll(corners, -1, 1) - corners)
        angles = np.arccos(np.clip(-(sides * np.roll(sides, 1, 1)).sum(2), -1, 1))
        sums = np.zeros_like(self.vertices)
        np.add.at(sums, self.faces, angles[..., None] * self.face_normals[:, None])
        return unit(sums)

    def transformed(self, T: Array) -> "Mesh":
        """A copy that is moved by the 4×4 transform `T`."""
        return Mesh(apply(T, self.vertices), self.faces, self.colours)

    def sample(self, count: int, seed: int = 0) -> tuple[Array, Array]:
        """Points spread over the surface in proportion to area, and their faces' normals."""
        random = np.random.default_rng(seed)
        area = np.cumsum(self.face_areas)
        faces = np.searchsorted(area, (np.arange(count) + 0.5) / count * area[-1])
        weights = random.dirichlet((1, 1, 1), count)
        return np.einsum("nk,nkd->nd", weights, self.vertices[self.faces[faces]]), self.face_normals[faces]


def join(meshes: Sequence[Mesh]) -> Mesh:
    """All meshes as one. It has colours only if each of them has."""
    starts = np.cumsum([0] + [len(mesh.vertices) for mesh in meshes[:-1]])
    colours = [mesh.colours for mesh in meshes if mesh.colours is not None]
    return Mesh(
        np.vstack([mesh.vertices for mesh in meshes]),
        np.vstack([mesh.faces + start for mesh, start in zip(meshes, starts, strict=True)]),
        np.vstack(colours) if len(colours) == len(meshes) else None,
    )
