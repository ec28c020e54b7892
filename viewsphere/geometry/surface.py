"""Oriented points, and the part of a model that can be seen from outside."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from viewsphere.arrays import Array
from viewsphere.geometry.camera import back_project
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.render import render
from viewsphere.geometry.transforms import apply, invert, orbit

_DISTANCE_SAMPLES = 500_000
"""A mesh is sampled at this many points to measure distances to it."""
_DISTANCE_IN_RADII = 10
"""Cameras all round a model stand this far off, where the perspective is slight."""
_IMAGE_RADIUS = 0.49
"""The model's radius takes this share of their images' side, so that it just fits."""


@dataclass(frozen=True, eq=False)
class OrientedPoints:
    """Points (n, 3) with outward unit normals."""

    points: Array
    normals: Array

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, which: Array | slice) -> "OrientedPoints":
        return OrientedPoints(
            np.ascontiguousarray(self.points[which]), np.ascontiguousarray(self.normals[which])
        )

    @cached_property
    def tree(self) -> "scipy.spatial.KDTree":
        """A k-d tree of the points."""
        return scipy.spatial.KDTree(self.points, balanced_tree=False, compact_nodes=False)

    def transformed(self, T: Array) -> "OrientedPoints":
        """Returns the points and their normals after a rigid transform."""
        return OrientedPoints(apply(T, self.points), self.normals @ T[:3, :3].T)

    def cells(self, spacing: float) -> Array:
        """Returns each point's voxel as a number, which points share only if they face roughly alike."""
        cell = np.floor(self.points / spacing).astype(np.int64) & 0xFFFFF
        axis = np.abs(self.normals).argmax(1)
        facing = 2 * axis + (self.normals[np.arange(len(self)), axis] > 0)
        return (cell[:, 0] << 43) | (cell[:, 1] << 23) | (cell[:, 2] << 3) | facing

    def thinned(self, spacing: float) -> "OrientedPoints":
        """Downsamples to one point for each cell, shuffled so that any leading part covers the whole."""
        order = np.random.default_rng(0).permutation(len(self))
        return self[order[np.sort(np.unique(self.cells(spacing)[order], return_index=True)[1])]]


def spread_directions(count: int) -> Array:
    """Returns unit vectors that are spread evenly over the sphere, on a Fibonacci spiral."""
    z = 1 - (2 * np.arange(count) + 1) / count
    angle = np.arange(count) * np.pi * (3 - 5**0.5)
    return np.column_stack([np.sqrt(1 - z * z) * np.cos(angle), np.sqrt(1 - z * z) * np.sin(angle), z])


def views_all_round(mesh: Mesh, directions: int, pixels: int) -> tuple[Array, list[Array]]:
    """Returns K and each T_camera_model of distant cameras, in whose square images the model just fits."""
    centre = mesh.bounds.mean(0)
    radius = float(np.linalg.norm(mesh.vertices - centre, axis=1).max())
    distance = _DISTANCE_IN_RADII * radius
    focal = _IMAGE_RADIUS * pixels * distance / radius
    K = np.array([[focal, 0, (pixels - 1) / 2], [0, focal, (pixels - 1) / 2], [0, 0, 1]])
    return K, [
        orbit(np.degrees(np.arcsin(z)), np.degrees(np.arctan2(y, x)), distance, centre)
        for x, y, z in spread_directions(directions)
    ]


def outer_surface(mesh: Mesh, directions: int = 32, pixels: int = 96) -> OrientedPoints:
    """Samples what cameras all round see, in a shuffled order. Exposed parts get more points.

    Inner walls and bodies give none, and normals face outwards however the triangles are wound.
    """
    K, poses = views_all_round(mesh, directions, pixels)
    points, normals = [], []
    for T_camera_model in poses:
        image = render([(mesh, T_camera_model)], K, (pixels, pixels))
        seen, T_model_camera = image.face >= 0, invert(T_camera_model)
        points.append(apply(T_model_camera, back_project(K, image.depth)[seen]))
        normal = mesh.face_normals[image.face[seen]]
        normals.append(normal * np.sign(((T_model_camera[:3, 3] - points[-1]) * normal).sum(1))[:, None])
    cloud = OrientedPoints(np.vstack(points), np.vstack(normals))
    return cloud[np.random.default_rng(0).permutation(len(cloud))]


def distance_to_discs(offsets: Array, normals: Array, radius: float) -> Array:
    """Returns the distances to discs of points that are given as (..., 3) offsets from their centres."""
    across = np.einsum("...k,...k", offsets, normals) ** 2
    along = np.sqrt(np.maximum(np.einsum("...k,...k", offsets, offsets) - across, 0))
    return np.sqrt(across + np.maximum(along - radius, 0) ** 2)


def distances_to(mesh: Mesh, points: Array) -> Array:
    """Returns each point's distance to a mesh, which is sampled so densely that a sample is a small disc."""
    samples = OrientedPoints(*mesh.sample(_DISTANCE_SAMPLES))
    nearest = samples[samples.tree.query(points)[1]]
    spacing = np.sqrt(mesh.face_areas.sum() / _DISTANCE_SAMPLES)
    return distance_to_discs(points - nearest.points, nearest.normals, spacing)
