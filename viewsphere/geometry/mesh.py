"""Triangle meshes, in millimetres."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import scipy

from viewsphere.arrays import Array
from viewsphere.geometry.transforms import apply

if TYPE_CHECKING:
    from viewsphere.geometry.texture import Texture

_CORNER_INSET = 0.1
"""A corner's colour is taken this share of the way to its triangle's centre, clear of the texture's seams."""


def unit(vectors: Array) -> Array:
    """Each vector scaled to length 1; zero stays zero."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)


@dataclass(frozen=True, eq=False)
class Mesh:
    """A triangle mesh, which is not changed once it is made.

    `vertices` are (n, 3) millimetres. `faces` are (m, 3) indices, wound anticlockwise as seen from outside.
    `colours` are optional uint8 RGB, one for each vertex. A mesh with a `texture` always has them, but only
    `colours_at` tells what lies between the vertices. `read_mesh` makes a mesh from a file.
    """

    vertices: Array
    faces: Array
    colours: Array | None = None
    texture: "Texture | None" = None

    def __post_init__(self) -> None:
        # One memory layout, so that each kernel is compiled once.
        object.__setattr__(self, "vertices", np.array(self.vertices, np.float64, order="C").reshape(-1, 3))
        object.__setattr__(self, "faces", np.array(self.faces, np.int32, order="C").reshape(-1, 3))
        if self.texture is not None and self.colours is None:
            uv = self.texture.uv + _CORNER_INSET * (self.texture.uv.mean(1, keepdims=True) - self.texture.uv)
            colours = np.zeros(self.vertices.shape, np.uint8)
            colours[self.faces.ravel()] = self.texture.sample(uv.reshape(-1, 2))
            object.__setattr__(self, "colours", colours)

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

    @cached_property
    def is_multicoloured(self) -> bool:
        """Whether it has more than one colour. One colour all over is what CAD programs write by default."""
        if self.texture is not None:
            return bool((self.texture.image != self.texture.image[0, 0]).any())
        return self.colours is not None and bool(np.ptp(self.colours, axis=0).any())

    @cached_property
    def texel_mm(self) -> float:
        """The side of a pixel of the texture on the surface, on average. It is infinite without a texture."""
        texels = 0.0 if self.texture is None else self.texture.face_texels.sum()
        return float(np.sqrt(self.face_areas.sum() / texels)) if texels else np.inf

    @cached_property
    def _to_barycentric(self) -> Array:
        """For each face, the 2×4 matrix that gives a point's weights of the second and the third corner."""
        a, b, c = self.vertices[self.faces.T]
        scaled = self.face_normals / np.maximum(2 * self.face_areas, 1e-12)[:, None]
        rows = np.stack([np.cross(c - a, scaled), np.cross(scaled, b - a)], axis=1)
        return np.concatenate([rows, -rows @ a[:, :, None]], axis=2)

    def interpolate(self, corner_values: Array, faces: Array, points: Array) -> Array:
        """Interpolates (m, 3, k) values at the faces' corners to (n, 3) `points`, which lie on `faces`."""
        matrices, corners = self._to_barycentric[faces], corner_values[faces].astype(float, copy=False)
        weights = (np.einsum("nij,nj->ni", matrices[..., :3], points) + matrices[..., 3]).clip(0, 1)
        return corners[:, 0] + np.einsum("ni,nik->nk", weights, corners[:, 1:] - corners[:, :1])

    def colours_at(self, faces: Array, points: Array, blur_mm: float = 0.0) -> Array:
        """Returns the uint8 RGB of the surface, from the texture or else from the vertices' colours.

        Args:
            faces: The index of the triangle on which each point lies.
            points: The (n, 3) points, in the mesh's frame.
            blur_mm: The spacing of the points. Finer detail of the texture is averaged out.

        Raises:
            ValueError: If the mesh has no colours.
        """
        if self.texture is not None:
            uv = self.interpolate(self.texture.uv, faces, points)
            return self.texture.sample(uv, blur_mm / self.texel_mm)
        if self.colours is None:
            raise ValueError("The mesh has no colours.")
        mixed = self.interpolate(self.colours[self.faces], faces, points)
        return np.rint(mixed).clip(0, 255).astype(np.uint8)

    def transformed(self, T: Array) -> "Mesh":
        """A copy that is moved by the 4×4 transform `T`."""
        return replace(self, vertices=apply(T, self.vertices))

    def sample(self, count: int, seed: int = 0) -> tuple[Array, Array]:
        """Points spread over the surface in proportion to area, and their faces' normals."""
        points, faces = self.sample_faces(count, seed)
        return points, self.face_normals[faces]

    def sample_faces(self, count: int, seed: int = 0) -> tuple[Array, Array]:
        """Points spread over the surface in proportion to area, and the indices of their faces."""
        random = np.random.default_rng(seed)
        area = np.cumsum(self.face_areas)
        faces = np.searchsorted(area, (np.arange(count) + 0.5) / count * area[-1])
        weights = random.dirichlet((1, 1, 1), count)
        return np.einsum("nk,nkd->nd", weights, self.vertices[self.faces[faces]]), faces


def join(meshes: Sequence[Mesh]) -> Mesh:
    """All meshes as one. It has vertex colours only if each of them has, and no texture."""
    starts = np.cumsum([0] + [len(mesh.vertices) for mesh in meshes[:-1]])
    colours = [mesh.colours for mesh in meshes if mesh.colours is not None]
    return Mesh(
        np.vstack([mesh.vertices for mesh in meshes]),
        np.vstack([mesh.faces + start for mesh, start in zip(meshes, starts, strict=True)]),
        np.vstack(colours) if len(colours) == len(meshes) else None,
    )


def first_occurrences(rows: Array) -> tuple[Array, Array]:
    """Returns the index of each distinct row, in their given order, and each row's place among those."""
    _, first, inverse = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    return np.sort(first), np.argsort(np.argsort(first))[inverse.ravel()]


def welded(mesh: Mesh) -> Mesh:
    """Joins the vertices that lie at exactly one place. The first of them stays, and the order is kept."""
    kept, place = first_occurrences(mesh.vertices + 0.0)
    colours = None if mesh.colours is None else mesh.colours[kept]
    return Mesh(mesh.vertices[kept], place[mesh.faces], colours, mesh.texture)
