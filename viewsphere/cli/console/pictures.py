"""Images, meshes and reports in the forms that the page takes."""

from pathlib import Path

import cv2
import numpy as np
from starlette.responses import Response

from viewsphere import limits
from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.errors import InputError
from viewsphere.geometry.mesh import Mesh
from viewsphere.io.files import read_bytes
from viewsphere.io.images import encode_image
from viewsphere.io.png import encode_png
from viewsphere.io.png_decoding import decode_png

PALETTE = (
    (0, 220, 120), (30, 144, 255), (255, 60, 170), (140, 220, 0), (175, 90, 255), (0, 205, 235),
    (255, 125, 20), (255, 70, 70), (105, 110, 255), (0, 175, 155), (230, 70, 245), (60, 180, 50),
)  # fmt: skip
"""The instances' colours, in these pictures and on the page."""
_LIVE_WIDTH = 800
_LARGEST_TEXTURE = 2048
"""Every WebGL 2 takes a texture of so many pixels a side."""
_TABLE_MM = 2.0
_REPORT_POLICY = (
    "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'; frame-ancestors 'self'"
)


def load_decoder() -> None:
    """Numba takes a quarter of a second to load its first kernel. This can pass while the browser starts."""
    decode_png(encode_png(np.zeros((2, 2, 3), np.uint8)))


def jpeg(rgb: Array, quality: int = 93) -> Response:
    return Response(encode_image(rgb, ".jpg", quality), media_type="image/jpeg")


def live_size(image: Array) -> Array:
    """Halved until it is small enough, which is several times quicker than any other factor."""
    while image.shape[1] > _LIVE_WIDTH:
        half = image.shape[1] // 2, image.shape[0] // 2
        if image.ndim == 2:  # depth, which must not be averaged across edges or holes
            image = image[::2, ::2]
        else:
            image = cv2.resize(image, half, interpolation=cv2.INTER_LINEAR)
    return image


def coloured_depth(depth: Array) -> Array:
    """Red for near, blue for far, black for none, over the range in the picture's middle."""
    height, width = depth.shape
    middle = depth[height // 4 : -height // 4 : 4, width // 4 : -width // 4 : 4]
    sample = middle[middle > 0]
    near, far = np.percentile(sample, (1, 85)) if sample.size else (0, 1)
    levels = np.clip(240 - (depth - np.float32(near)) * np.float32(225 / max(far - near, 1)), 8, 255)
    picture = cv2.cvtColor(cv2.applyColorMap(levels.astype(np.uint8), cv2.COLORMAP_TURBO), cv2.COLOR_BGR2RGB)
    picture[depth <= 0] = 0
    return picture


def depth_of(view: PosedView) -> Array:
    if view.depth is None:
        raise InputError(f"View {view.number} has no depth image. Choose another layer.")
    return view.depth()


def lightened(scene: Mesh) -> Mesh:
    """Most of a fused scene is table and floor. Their vertices are merged; what stands on them is kept."""
    height = scene.vertices[:, 2]
    cell = np.where(height > -_TABLE_MM, 2.0, 6.0)[:, None]
    keys = (np.floor(scene.vertices / cell + 0.5).astype(np.int64) + (1 << 19)) @ [1 << 41, 1 << 21, 2]
    keys = np.where(height > _TABLE_MM, -1 - np.arange(len(height)), keys + (cell[:, 0] > 2))
    _, merged, counts = np.unique(keys, return_inverse=True, return_counts=True)

    def mean(values: Array) -> Array:
        return np.column_stack([np.bincount(merged, column) / counts for column in values.T])

    a, b, c = (faces := merged[scene.faces]).T
    colours = None if scene.colours is None else mean(scene.colours)
    return Mesh(mean(scene.vertices), faces[(a != b) & (b != c) & (c != a)], colours)


def packed(mesh: Mesh) -> Response:
    """Little-endian: four uint32 counts, then that many rows of each of the arrays that are named below.

    A textured mesh has three vertices of its own for each face, and its image follows as a JPEG.
    """
    vertices, faces, uv, image = mesh.vertices, mesh.faces, np.zeros((0, 2)), b""
    colours = np.zeros((0, 3)) if mesh.colours is None or mesh.texture else mesh.colours
    if mesh.texture:
        vertices, faces = vertices[faces].reshape(-1, 3), np.arange(faces.size).reshape(-1, 3)
        shrink = min(_LARGEST_TEXTURE / max(mesh.texture.image.shape), 1)
        picture = cv2.resize(mesh.texture.image, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
        uv, image = mesh.texture.uv.reshape(-1, 2), encode_image(picture, ".jpg", 90)
    parts = [vertices.astype("<f4"), faces.astype("<u4"), uv.astype("<f4"), colours.astype(np.uint8)]
    counts = np.array([len(part) for part in parts], "<u4")
    content = b"".join(part.tobytes() for part in (counts, *parts)) + image
    return Response(content, media_type="application/octet-stream")


def report(file: Path) -> Response:
    """It may have come with someone else's dataset, so it can run no script and fetch nothing."""
    content = read_bytes(file, limits.MAX_TEXT_BYTES)
    return Response(content, media_type="text/html", headers={"content-security-policy": _REPORT_POLICY})
