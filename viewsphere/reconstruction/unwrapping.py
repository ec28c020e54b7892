"""Laying a dense mesh out flat, as the charts of a texture atlas.

xatlas takes many seconds to cut a scan into charts, and next to none to pack them. So a chart is here a
connected patch that faces along one of the six axis directions, and is flattened by dropping that axis.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from viewsphere.arrays import Array
from viewsphere.geometry.mesh import Mesh, first_occurrences
from viewsphere.geometry.render import render

_DIRECTIONS = np.vstack([np.eye(3), -np.eye(3)])
_LEAST_COSINE = 0.3
"""A face that leans further from its patch's direction would be squeezed, and goes by its own normal."""
_PADDING_PX = 2
"""Charts lie this far apart, so that filtering does not mix them."""
_OVERLAP_TEXELS = 5
"""A face is hidden by another turn of its chart if its texel lies this far from it on the surface."""
_MOST_LAYERS = 4
"""A chart that winds over itself, as a thread does, is parted at most this many times."""


@dataclass(frozen=True, eq=False)
class Unwrapping:
    """Where a mesh's faces lie in an image, and what each pixel of that image stands for."""

    uv: Array
    """The (faces, 3, 2) texture coordinates, as `Texture` has them."""
    is_covered: Array
    """The (height, width) mask of the pixels that lie on a face."""
    faces: Array
    """The face of each of those pixels, row by row."""
    points: Array
    """Their (n, 3) places on the mesh."""
    nearest: Array
    """For each pixel of the image, the position in `faces` and `points` of the nearest covered one."""


def unwrap(mesh: Mesh, smooth_normals: Array, texel_mm: float) -> Unwrapping:
    """Lays out a mesh with pixels of about `texel_mm`. Its vertices' `smooth_normals` decide the charts."""
    direction = (smooth_normals[mesh.faces].sum(1) @ _DIRECTIONS.T).argmax(1)
    cosines = mesh.face_normals @ _DIRECTIONS.T
    leaning = cosines[np.arange(len(direction)), direction] < _LEAST_COSINE
    labels = np.where(leaning, cosines.argmax(1), direction)
    centres = mesh.vertices[mesh.faces].mean(1)
    for _ in range(_MOST_LAYERS):
        pixels, size = _packed(mesh, labels, texel_mm)
        result = _rasterised(mesh, pixels, size)
        column, row = np.rint(pixels.mean(1)).clip(0, np.subtract(size, 1)).astype(int).T
        gaps = np.linalg.norm(result.points[result.nearest[row, column]] - centres, axis=1)
        if not (hidden := result.is_covered[row, column] & (gaps > _OVERLAP_TEXELS * texel_mm)).any():
            break
        labels = labels + len(_DIRECTIONS) * hidden
    return result


def _packed(mesh: Mesh, labels: Array, texel_mm: float) -> tuple[Array, tuple[int, int]]:
    """Returns the (faces, 3, 2) pixels of the corners, and the image's size. No chart has two labels."""
    import xatlas  # few commands need it

    corner_labels, corners = labels.repeat(3), mesh.faces.ravel()
    kept, place = first_occurrences(corner_labels * len(mesh.vertices) + corners)
    flat_axes = (corner_labels[kept, None] + [1, 2]) % 3
    flat = np.take_along_axis(mesh.vertices[corners[kept]], flat_axes, axis=1) / texel_mm
    triangles = place.reshape(-1, 3)
    links = scipy.sparse.coo_array(
        (np.ones(len(place)), (place, np.roll(triangles, 1, 1).ravel())), shape=(len(kept), len(kept))
    )
    charts = scipy.sparse.csgraph.connected_components(links, directed=False)[1][triangles[:, 0]]
    atlas, options = xatlas.Atlas(), xatlas.PackOptions()
    options.padding, options.texels_per_unit = _PADDING_PX, 1.0
    atlas.add_uv_mesh(flat.astype(np.float32), triangles.astype(np.uint32), charts.astype(np.uint32)[:, None])
    atlas.generate(pack_options=options)
    _, packed_triangles, uv = atlas[0]
    size = int(atlas.width), int(atlas.height)
    return uv[packed_triangles].astype(float) * size - 0.5, size


def _rasterised(mesh: Mesh, pixels: Array, size: tuple[int, int]) -> Unwrapping:
    # The renderer draws the flat mesh as a plane at this depth, where a millimetre is a pixel.
    depth = 10.0
    flat = Mesh(np.insert(pixels, 2, depth, axis=2), np.arange(3 * len(pixels)))
    face = render([(flat, np.eye(4))], np.diag([depth, depth, 1]), size).face
    rows, columns = np.nonzero(is_covered := face >= 0)
    places = np.column_stack([columns, rows, np.full(len(rows), depth)])
    points = flat.interpolate(mesh.vertices[mesh.faces], face[is_covered], places)
    nearest = scipy.ndimage.distance_transform_edt(~is_covered, return_distances=False, return_indices=True)
    numbers = np.cumsum(is_covered).reshape(is_covered.shape) - 1
    uv = (pixels + 0.5) / size * [1, -1] + [0, 1]
    return Unwrapping(uv.clip(0, 1), is_covered, face[is_covered], points, numbers[tuple(nearest)])
