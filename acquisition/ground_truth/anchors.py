"""Tying fitted poses to the markers, so that they stay in place when a new calibration moves the world.

That happens, for one, when a further sensor sees a further loose marker.
"""

from functools import lru_cache
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from viewsphere.acquisition.recording.store import Recording
from viewsphere.arrays import Array
from viewsphere.geometry.transforms import apply, fit_rigid
from viewsphere.io.files import digest
from viewsphere.symmetry.detection import Vector

Anchors = Annotated[dict[int, tuple[Vector, Vector, Vector, Vector]], Field(max_length=64)]
"""The corners of some markers in the world, by id."""
_KEPT = 16
"""About this many markers are kept as anchors, which is ample for a rigid fit."""


def _corners(recording: Recording) -> dict[int, Array]:
    """The calibrated corners of each marker in the world, by id.

    The editor asks at every nudge, and checking a calibration means reading the whole journal. So the answer
    is cached until a file changes. The journal stands for the frames, and results do not count.
    """
    tops = [path for path in recording.path.glob("[!.]*") if path.name not in ("frames", "derived")]
    files = sorted(file for top in tops for file in (top, *top.rglob("[!.]*")) if _may_calibrate(file))
    stamps = tuple((file, (s := file.stat()).st_ino, s.st_size, s.st_mtime_ns) for file in files)
    return _calibrated_corners(recording.path.resolve(), stamps)


def _may_calibrate(file: Path) -> bool:
    return file.name != "annotations.json" and file.suffix not in (".ply", ".png") and file.is_file()


@lru_cache(maxsize=8)
def _calibrated_corners(folder: Path, _stamps: object) -> dict[int, Array]:
    from viewsphere.acquisition.recording.rig_calibration import (
        calibration_of,  # slow to import, and given poses need none
    )

    field = calibration_of(Recording.open(folder)).field
    return dict(zip(field.ids.tolist(), field.corners.round(4), strict=True))


def anchors_of(recording: Recording) -> Anchors:
    """The present corners of a spread of the recording's markers."""
    corners = list(_corners(recording).items())
    kept = corners[:: len(corners) // _KEPT + 1]
    return {i: tuple(map(tuple, four.tolist())) for i, four in kept}  # type: ignore[misc]


def field_fingerprint(anchors: Anchors) -> str:
    return digest(np.array(list(anchors.values()), float), list(anchors))


def world_change(recording: Recording, anchors: Anchors) -> tuple[Array, float] | None:
    """Fits a rigid motion to the anchors' movement (Kabsch's method), or returns None if they are unmoved.

    The result is T_new_old and the median residual in millimetres.
    """
    now = _corners(recording)
    if not (common := [i for i in anchors if i in now]):
        return np.eye(4), np.inf
    old, new = (np.vstack([corners[i] for i in common]) for corners in (anchors, now))
    if np.array_equal(old, new):
        return None
    T = fit_rigid(old, new)
    return T, float(np.median(np.linalg.norm(apply(T, old) - new, axis=1)))
