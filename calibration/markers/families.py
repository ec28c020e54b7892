"""Marker families: ARToolKitPlus BCH and simple codes, and OpenCV's dictionaries."""

from dataclasses import dataclass
from functools import cache, cached_property

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.errors import InputError

_BCH_GENERATOR, _BCH_MASK, _SIMPLE_MASK = 0x1DB2777, 0x8F80B8750, 0x6DC269C27
"""ARToolKitPlus's generator polynomial of its BCH(36, 12) code, and the masks that it XORs on."""
_ARTOOLKIT_BORDERS = {"bch": 1, "simple": 1, "bch-standard": 3, "simple-standard": 3}
DEFAULT_FAMILY, APRILGRID = "bch", "aprilgrid"


def pack_bits(cells: Array) -> Array:
    """(..., n, n) cells to uint64 words: row by row from the top left, most significant bit first."""
    bits = cells.reshape(*cells.shape[:-2], -1).astype(np.uint64)
    return (bits << np.arange(bits.shape[-1] - 1, -1, -1, dtype=np.uint64)).sum(-1, dtype=np.uint64)


@dataclass(frozen=True, eq=False)
class Family:
    """A dictionary of square markers."""

    name: str
    codes: Array
    """bool (ids, n, n): the data cells of each id, True for white."""
    border: int
    """Width of the black border, in cells."""
    touches_at_corners: bool = False
    """Whether black squares touch each marker's corners, as on an AprilGrid."""

    @property
    def side(self) -> int:
        """Cells across a whole marker."""
        return int(self.codes.shape[1]) + 2 * self.border

    def cells(self, marker_id: int) -> Array:
        """The marker as printed, border included: bool (side, side), row 0 on top."""
        return np.pad(self.codes[marker_id], self.border)

    @cached_property
    def words(self) -> Array:
        """uint64 (ids, 4): each code as read after 0 to 3 anticlockwise quarter turns."""
        return np.stack([pack_bits(np.rot90(self.codes, k, (1, 2))) for k in range(4)], axis=1)


def _bch_words() -> Array:
    messages = np.arange(4096, dtype=np.int64) << 24
    remainders = messages.copy()
    for bit in range(35, 23, -1):
        remainders ^= (remainders >> bit & 1) * (_BCH_GENERATOR << (bit - 24))
    return (messages | remainders) ^ _BCH_MASK


def _simple_words() -> Array:
    return np.arange(512, dtype=np.int64) * (1 | 1 << 9 | 1 << 18 | 1 << 27) ^ _SIMPLE_MASK


@cache
def marker_family(name: str) -> Family:
    """The family of this name, in any case. An unknown name raises `InputError`."""
    if (key := name.strip().lower()) in _ARTOOLKIT_BORDERS:
        words = _bch_words() if key.startswith("bch") else _simple_words()
        codes = (words[:, None] >> np.arange(35, -1, -1) & 1).astype(bool).reshape(-1, 6, 6)
        return Family(key, codes, _ARTOOLKIT_BORDERS[key])
    if key == APRILGRID:
        # Kalibr prints the 36h11 codes with a border of two cells, and upright where OpenCV turns them over.
        return Family(
            key, marker_family("DICT_APRILTAG_36H11").codes[:, ::-1, ::-1], 2, touches_at_corners=True
        )
    if key.startswith("dict_") and hasattr(cv2.aruco, key.upper()):
        dictionary = cv2.aruco.getPredefinedDictionary(getattr(cv2.aruco, key.upper()))
        side = dictionary.markerSize + 2
        images = [dictionary.generateImageMarker(i, side) for i in range(len(dictionary.bytesList))]
        return Family(key.upper(), np.array(images)[:, 1:-1, 1:-1] > 0, 1)
    known = ", ".join([*_ARTOOLKIT_BORDERS, APRILGRID])
    raise InputError(
        f"Unknown marker family '{name}'. Use {known}, or an OpenCV dictionary such as DICT_6X6_250."
    )
