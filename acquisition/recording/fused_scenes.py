"""A recording's scenes, one for each half. Their meshes, from TSDF fusion, are cached in derived/."""

import zipfile
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from viewsphere.acquisition.recording.store import Recording
from viewsphere.acquisition.recording.undistortion import posed_views
from viewsphere.annotation.scene import Scene
from viewsphere.dataset.views import PosedView
from viewsphere.geometry.mesh import Mesh
from viewsphere.io.files import staged_file
from viewsphere.provenance import cache_key
from viewsphere.reconstruction.fusion import coloured, fuse


def flip_states(recording: Recording) -> list[bool]:
    """The values of `flipped` that the recording's views have, the upright half first."""
    return sorted({view.flipped for view in recording.views().values()}) or [False]


def views_by_half(recording: Recording) -> dict[bool, list[PosedView]]:
    """All sensors' posed views, by `flipped`. The recording is calibrated if need be."""
    views = [view for sensor in posed_views(recording).values() for view in sensor]
    return {half: [view for view in views if view.flipped == half] for half in flip_states(recording)}


def scenes_of(recording: Recording, colours: bool = True) -> dict[bool, Scene]:
    """The scenes by `flipped`, calibrating if need be. With `colours`, their fused meshes are coloured."""
    return {
        flipped: Scene(views, partial(_fused, recording, flipped, colours))
        for flipped, views in views_by_half(recording).items()
    }


def _fused(recording: Recording, flipped: bool, colours: bool, views: list[PosedView]) -> Mesh:
    file = recording.derived / f"fused-{'flipped' if flipped else 'upright'}.npz"
    inputs = cache_key(*(part for v in views for part in (v.fingerprint, v.T_camera_world)))
    mesh = None
    with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(file) as kept:
        if kept["inputs"] == inputs:
            mesh = Mesh(kept["vertices"], kept["faces"], kept.get("colours"))
            if mesh.colours is not None or not colours:
                return mesh
    if mesh is None:
        mesh = fuse(views, colours=False)
        # Rounded as stored, so that a first run and a later one give the same poses.
        mesh = Mesh(mesh.vertices.astype(np.float32), mesh.faces)
    arrays: dict[str, Any] = {
        "inputs": inputs,
        "vertices": mesh.vertices.astype(np.float32),
        "faces": mesh.faces,
    }
    if colours:
        mesh = coloured(mesh, views)
        arrays["colours"] = mesh.colours
    with recording.unless_read_only(), staged_file(file) as scratch:
        np.savez(scratch, **arrays)
    return mesh
