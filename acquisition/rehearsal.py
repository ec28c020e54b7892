"""Compiles the kernels of tracking and annotation ahead of need, by trying both in another process.

Numba compiles on one core at a time in each process, and processes share its cache on disk. Since the real
code is run, no list of kernels or signatures has to be kept.
"""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import numpy as np

from viewsphere.annotation.findings import Finding
from viewsphere.annotation.instances import find_instances
from viewsphere.calibration.markers.families import marker_family
from viewsphere.calibration.markers.field import MarkerField
from viewsphere.calibration.pose.tracker import CameraPose, PoseTracker
from viewsphere.dataset.views import PosedView
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.render import render
from viewsphere.geometry.transforms import orbit, rigid
from viewsphere.jit import any_cached
from viewsphere.parallel import core_count
from viewsphere.processes import start_module
from viewsphere.registration import search

_PART = Mesh(
    np.array([(-40, -30, 0), (50, -20, 0), (-10, 45, 0), (5, 0, 50)]),
    np.array([(0, 2, 1), (0, 1, 3), (1, 2, 3), (2, 0, 3)]),
)
_TABLE = Mesh(np.array([(-150, -100, 0), (150, -100, 0), (0, 160, 0)]), np.array([(0, 1, 2)]))
_CAMERA = CameraModel(width=320, height=240, fx=500, fy=500, cx=160, cy=120)
_DISTANCE_MM = 500
_CELL_MM, _PITCH_MM = 8, 80


@contextmanager
def rehearsing() -> Iterator[None]:
    """Runs this module beside the block, if there is something to compile and a core to spare.

    Nothing depends on its outcome: what it has not compiled is compiled on first use, as always.
    """
    if core_count() == 1 or any_cached(search.__name__):
        yield
        return
    process = start_module(__name__, **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL))
    try:
        yield
    finally:
        process.kill()
        process.wait()


def track_markers() -> CameraPose | None:
    """Locates the camera in a small picture of six markers."""
    family, T = marker_family("DICT_4X4_50"), orbit(60, -90, _DISTANCE_MM)
    size, sheet = family.side * _CELL_MM, np.full((2 * _PITCH_MM, 3 * _PITCH_MM), 255, np.uint8)
    to_world = np.array([[1, 0, -1.5 * _PITCH_MM], [0, -1, _PITCH_MM], [0, 0, 0], [0, 0, 1]])
    poses = []
    for marker_id, place in enumerate(np.ndindex(2, 3)):
        top, left = np.multiply(place, _PITCH_MM) + (_PITCH_MM - size) // 2
        sheet[top : top + size, left : left + size] = np.kron(
            family.cells(marker_id), np.full((_CELL_MM, _CELL_MM), 255)
        )
        poses.append(rigid(translation=to_world[:3] @ [left + (size - 1) / 2, top + (size - 1) / 2, 1]))
    field = MarkerField(family, np.arange(len(poses)), np.full(len(poses), float(size)), np.array(poses))
    picture = cv2.warpPerspective(sheet, _CAMERA.K @ T[:3] @ to_world, _CAMERA.size)
    return PoseTracker(field, _CAMERA).locate(picture)


def find_part() -> Finding:
    """Finds a tetrahedron in three small views with depth and one without."""
    return find_instances([_view(number, number < 3) for number in range(4)], {1: _PART}, [1])[0]


def _view(number: int, has_depth: bool) -> PosedView:
    T = orbit(50, 100 * number, _DISTANCE_MM)
    drawn = render([(_PART, T), (_TABLE, T)], _CAMERA.K, _CAMERA.size)
    grey = np.where(drawn.instance == 0, 100 + 40 * drawn.face, 30).astype(np.uint8)
    rgb, depth = np.dstack([grey] * 3), drawn.depth.copy if has_depth else None
    sensor = "rgbd" if has_depth else "rgb"
    return PosedView(number, _CAMERA.K, _CAMERA.size, rgb.copy, depth, T, sensor=sensor)


if __name__ == "__main__":
    track_markers()
    find_part()
