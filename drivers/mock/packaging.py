"""Cans and boxes with a printed label, as coarse meshes with a texture."""

from itertools import product

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.geometry.mesh import Mesh, welded
from viewsphere.geometry.texture import Texture

_LABEL_SIZE = 768, 384
_LETTERS = "ABCDEFGHKLMNPRSTUVWXYZ2345679"
_LID_UV = 0.5, 0.99
"""A can's lids have the colour of the label's plain upper margin."""


def random_label(seed: int, repeats: int = 1) -> Array:
    """Words and discs on a plain ground, as uint8 RGB. The design `repeats` so often from left to right."""
    random = np.random.default_rng(seed)
    width, height = _LABEL_SIZE[0] // repeats, _LABEL_SIZE[1]
    label = np.full((height, width, 3), random.integers(150, 230, 3), np.uint8)
    for index in range(24 // repeats):
        x, y = int(random.integers(width)), int(random.integers(height // 4, 4 * height // 5))
        ink = random.integers(0, 170, 3).tolist()
        if index % 2:
            word = "".join(random.choice(list(_LETTERS), 4))
            cv2.putText(label, word, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 1.5, ink, 4, cv2.LINE_AA)
        else:
            cv2.circle(label, (x, y), int(random.integers(10, 40)), ink, cv2.FILLED, cv2.LINE_AA)
    return np.tile(label, (1, repeats, 1))


def printed_can(label: Array, diameter: float = 66, height: float = 100, sides: int = 64) -> Mesh:
    """A centred can along z. The label goes round it once, anticlockwise from +x."""
    triangles = np.array([[(0, 0), (1, 0), (1, 1)], [(0, 0), (1, 1), (0, 1)]])
    uv = np.vstack([triangles + np.array([side, 0]) for side in range(sides)]) / [sides, 1]
    angles = 2 * np.pi * (uv[..., 0] % 1)
    wall = np.stack([np.cos(angles), np.sin(angles), 2 * uv[..., 1] - 1], axis=2)
    lower, upper = wall[0::2, 1::-1], wall[1::2, :0:-1]
    lids = [np.insert(rim, 0, (0, 0, z), axis=1) for rim, z in ((lower, -1), (upper, 1))]
    corners = np.vstack([wall, *lids]) * [diameter / 2, diameter / 2, height / 2]
    return _mesh(corners, np.vstack([uv, np.full(uv.shape, _LID_UV)]), label)


def printed_box(label: Array, size: tuple[float, float, float] = (90, 60, 35)) -> Mesh:
    """A centred box of twelve triangles. Each side shows its own sixth of the label."""
    square = np.array([[(0, 0), (1, 0), (1, 1)], [(0, 0), (1, 1), (0, 1)]])
    corners, uv = [], []
    for axis, side in product(range(3), (0, 1)):
        flat = square if side else square[..., ::-1]
        corners.append(np.roll(np.insert(flat, 0, side, axis=2), axis, axis=2) - 0.5)
        uv.append((square + np.array([axis, side])) / [3, 2])
    return _mesh(np.vstack(corners) * size, np.vstack(uv), label)


def _mesh(corners: Array, uv: Array, label: Array) -> Mesh:
    return welded(Mesh(corners, np.arange(3 * len(corners)), texture=Texture(label, uv)))
