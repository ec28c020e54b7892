"""Ground-truth label images, and telling by which convention a set of them is numbered."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

from viewsphere.arrays import Array
from viewsphere.errors import InputError
from viewsphere.io.images import ImageFile
from viewsphere.io.point_clouds import CLOUD_SUFFIXES, read_cloud_labels

IGNORED = -1
"""This label marks a ground-truth pixel that counts neither for nor against a segmenter."""
LABEL_SUFFIXES = (".png", ".tif", ".tiff", ".bmp", ".pgm")
Convention = Literal["plain", "osd", "table"]
CONVENTIONS: dict[Convention, str] = {
    "plain": "0 is the background and every other value an object",
    "osd": "0 is ignored, 1 to 19 is the table, and from 20 on value // 10 is the object",
    "table": "0 is ignored, 1 is the table and every other value an object",
}
_OSD_FIRST_OBJECT, _OSD_STEP = 20, 10
"""The Object Segmentation Database gives each object ten values from 20 on, one for each face."""
_OSD_IMAGE_SHARE, _TABLE_IMAGE_SHARE = 0.8, 0.5
"""A set is OSD's if nearly all of its images are numbered so, and has a table if half show one."""
_LEAST_TABLE_AREA, _LEAST_ON_TABLE = 0.15, 0.4
"""A table's convex hull covers more than these shares of the image and of the other labels."""


def read_labels(path: Path) -> Array:
    """Reads labels as int64, as stored: grey levels, palette indices, packed colours, or a cloud's field."""
    values: Array | None
    if path.suffix.lower() in CLOUD_SUFFIXES:
        values = read_cloud_labels(path)
    else:
        file = ImageFile.read(path)
        with file.header() as image:
            mode = image.mode
            try:
                values = np.array(image) if mode == "P" else None
            except (OSError, ValueError, SyntaxError) as error:
                raise InputError(f"{path}: the image is corrupt or cut short.") from error
        if mode in ("RGB", "RGBA") and ((rgb := file.rgb()) != rgb[..., :1]).any():
            values = rgb @ np.array([1 << 16, 1 << 8, 1])
        values = file.values() if values is None else values
    if (
        values.dtype.kind != "u"
        and not ((values >= 0) & (values < 2**32) & (values == np.rint(values))).all()
    ):
        raise InputError(f"{path}: labels must be whole numbers from 0 up.")
    return values.astype(np.int64)


def as_truth(values: Array, convention: Convention) -> Array:
    """Renumbers labels to 0 for the background, `IGNORED`, and one positive value for each object."""
    if convention == "plain":
        return values
    objects = (
        np.where(values >= _OSD_FIRST_OBJECT, values // _OSD_STEP, 0)
        if convention == "osd"
        else np.where(values > 1, values, 0)
    )
    return np.where(values == 0, IGNORED, objects)


def find_convention(images: Iterable[Array], source: Path) -> Convention:
    """Infers the convention from the values, and from whether one label surrounds the others like a table.

    Raises InputError if the two signs disagree.
    """
    osd_values, with_table = [], []
    for values in images:
        present = np.unique(values[values > 0])
        if len(present) < 2:
            continue
        low, high = present[present < _OSD_STEP], present[present >= _OSD_FIRST_OBJECT]
        osd = len(low) + len(high) == len(present) and len(low) > 0 and bool((high % _OSD_STEP == 0).any())
        osd_values.append(osd)
        largest = present[np.bincount(np.searchsorted(present, values[values > 0])).argmax()]
        table = np.isin(values, low) if osd else values == largest
        with_table.append(_surrounds(table, (values > 0) & ~table))
    if not osd_values:
        return "plain"
    is_osd, has_table = np.mean(osd_values) > _OSD_IMAGE_SHARE, np.mean(with_table) >= _TABLE_IMAGE_SHARE
    if is_osd == has_table:
        return "osd" if is_osd else "plain"
    conflict = (
        "are numbered like OSD's, yet show no table" if is_osd else "seem to give the table a value too"
    )
    choices = "; ".join(f"{name} if {meaning}" for name, meaning in CONVENTIONS.items())
    raise InputError(f"{source}: the labels {conflict}. Say what they mean with --convention: {choices}.")


def _surrounds(table: Array, others: Array) -> bool:
    hull = cv2.convexHull(cv2.findNonZero(table.astype(np.uint8)))
    inside = cv2.fillConvexPoly(np.zeros(table.shape, np.uint8), hull, 1)
    return bool(inside.mean() > _LEAST_TABLE_AREA and inside[others].mean() > _LEAST_ON_TABLE)
