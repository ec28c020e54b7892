"""`calibrate intrinsics` beside OpenCV: time, RMS, error on held-out views, and error against a true lens.

VIEWSPHERE_BOARD_SETS may name more real images, as FOLDER:COLUMNSxROWS entries separated by commas.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from benchmarks import opencv_intrinsics as peer
from benchmarks.timing import Row, command, timed
from tests.support.reference import SHARED
from viewsphere.calibration.intrinsics.adjustment import adjust
from viewsphere.calibration.intrinsics.board import Board, parse_board
from viewsphere.calibration.intrinsics.calibrate import calibrate_corners, calibrate_intrinsics
from viewsphere.calibration.intrinsics.corners import find_board
from viewsphere.calibration.intrinsics.lenses import LENS_MODELS, Lens
from viewsphere.calibration.intrinsics.selection import fixed_shape
from viewsphere.calibration.intrinsics.start import posed
from viewsphere.drivers.mock.posed import board_pose
from viewsphere.drivers.mock.sensors import CANON, observe_rgb
from viewsphere.drivers.mock.stage import board_placement, calibration_board
from viewsphere.drivers.mock.world import World
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.mesh import unit
from viewsphere.geometry.transforms import apply, nearest_rotation
from viewsphere.io.files import list_files
from viewsphere.io.images import IMAGE_SUFFIXES, image_size, read_grey, write_image

WIDE = {"width": 1280, "height": 720, "cx": 646, "cy": 355}
LENSES = {
    "105° barrel": CameraModel(**WIDE, fx=660, fy=661, distortion=(-0.28, 0.09, 5e-4, -3e-4, -0.011)),
    "140° fisheye": CameraModel(**WIDE, fx=520, fy=521, distortion=(0.02, -0.01, 0.003, 0), lens="fisheye"),
    "8 MP": CANON.camera,
}


def opencv_lens(K, distortion, size):
    lens = "fisheye" if distortion.size == 4 else "opencv"
    model = next(model for model in LENS_MODELS if model.lens == lens and len(model.free) == distortion.size)
    return Lens(model, size, np.array([K[0, 0], K[1, 1], K[0, 2], K[1, 2], *distortion.ravel()]))


def posed_errors(corners, lens, points, start):
    """Of views that the lens was not fitted to, each at its best pose. All start from the lens `start`."""
    rough = replace(posed(corners, start, fixed_shape(points)), lens=lens)
    return adjust(rough, poses_only=True).fit.errors.ravel()


def held_out(name, files, board, folds, free_board):
    """Each method finds its own corners, and is fitted again without each fold of the views."""
    size, images = image_size(files[0]), [read_grey(file) for file in files]
    pairs = [(find_board(i, board).corners, peer.find_corners(i, board.columns, board.rows)) for i in images]
    ours, theirs = np.array([pair for pair in pairs if all(c is not None for c in pair)]).swapaxes(0, 1)
    errors = {}
    for fold in range(folds):
        out = np.arange(len(ours)) % folds == fold
        fit = calibrate_corners({str(i): view for i, view in enumerate(ours[~out])}, size, board).fit
        stock = peer.calibrate(theirs[~out], board.points, size)
        entries = [
            ("ours", ours, fit.lens, fit.board_points),
            ("calibrateCamera", theirs, opencv_lens(*stock[1:3], size), board.points),
            ("our lens on OpenCV's corners and a flat board", theirs, fit.lens, board.points),
        ]
        if free_board:
            _, K, distortion, points = peer.calibrate(theirs[~out], board.points, size, board.columns)
            entries.append(("calibrateCameraRO", theirs, opencv_lens(K, distortion, size), points))
        for label, corners, lens, points in entries:
            errors.setdefault(label, []).extend(posed_errors(corners[out], lens, points, fit.lens))
        if not free_board:
            with suppress(cv2.error):  # it refuses some sets as ill-conditioned
                wide = opencv_lens(*peer.calibrate_fisheye(theirs[~out], board.points, size), size)
                errors.setdefault("fisheye.calibrate", []).extend(
                    posed_errors(theirs[out], wide, board.points, fit.lens)
                )
    whole = {label: e for label, e in errors.items() if len(e) == len(errors["ours"])}
    remark = ", ".join(f"{label} {np.sqrt(np.mean(np.square(e))):.4f}" for label, e in whole.items())
    return Row(f"{name}: held-out RMS, px", remark=remark)


def lens_error(camera, true, pixels):
    """RMS pixels between two lenses, apart from a turn of the camera."""
    rays, true_rays = unit(camera.rays(pixels)), unit(true.rays(pixels))
    turned = true_rays @ nearest_rotation(np.nan_to_num(rays).T @ true_rays).T
    return np.sqrt(((camera.project(turned) - pixels) ** 2).sum(1).mean())


def side_by_side(name, files, board, true=None, free_board=True):
    seconds, result = timed(lambda: calibrate_intrinsics(files, board), 3)
    for label, free in (("calibrateCamera", False), ("calibrateCameraRO", True))[: 1 + free_board]:
        took, (found, rms, K, distortion, _) = timed(
            lambda free=free: peer.calibrate_files(files, board.columns, board.rows, board.square, free),
            1 if free else 3,
        )
        remark = f"RMS {result.rms_px:.3f} / {rms:.3f} px, views {len(result.views)} / {found}"
        if true is not None:
            pixels, stock = result.fit.observed[result.fit.seen], opencv_lens(K, distortion, true.size).camera
            remark += f", lens off by {lens_error(result.camera, true, pixels):.3f}"
            remark += f" / {lens_error(stock, true, pixels):.3f} px"
        yield Row(f"{name}, API", seconds, label, took, remark)


def through_the_command(name, files, board, scratch):
    size = f"{board.columns}x{board.rows}"
    options = ["--board", size, "-o", scratch / "camera.yml", "--no-report"]
    seconds, _ = timed(lambda: command("calibrate", "intrinsics", *files, *options), 2)
    script = [sys.executable, peer.__file__, size, *files]
    took, _ = timed(lambda: subprocess.run(script, check=True, capture_output=True))
    return Row(f"{name}, command", seconds, "calibrateCameraRO script", took)


def error_bars(trials):
    board, true, inside = Board(), LENSES["105° barrel"], []
    points = apply(board_placement(board), board.points)
    for seed in range(1000, 1000 + trials):
        random = np.random.default_rng(seed)
        corners = np.array([true.project(apply(board_pose(board, true, random), points)) for _ in range(14)])
        noisy = corners + random.normal(0, 0.1, corners.shape)
        result = calibrate_corners({str(i): view for i, view in enumerate(noisy)}, true.size, board)
        for key in ("fx", "fy", "cx", "cy"):
            inside.append(
                abs(getattr(result.camera, key) - getattr(true, key)) < 1.96 * result.deviations[key]
            )
    return Row(f"95% intervals of fx, fy, cx, cy, {trials} simulations", remark=f"hold {np.mean(inside):.0%}")


def run(large):
    left = sorted((SHARED / "data/checkerboard").glob("left*"))
    real = {"real left checkerboard": (left, Board())} if left else {}
    for entry in filter(None, os.environ.get("VIEWSPHERE_BOARD_SETS", "").split(",")):
        folder, _, size = entry.rpartition(":")
        real[f"real {Path(folder).name}"] = list_files(Path(folder), IMAGE_SUFFIXES), parse_board(size, 25)
    with tempfile.TemporaryDirectory() as folder:
        for name, (files, board) in real.items():
            # calibrateCameraRO takes minutes on a large board or a wide lens.
            yield from side_by_side(name, files, board, free_board=files is left)
            yield held_out(name, files, board, 13 if large and files is left else 3, files is left)
        if left:
            yield through_the_command("real left checkerboard", left, Board(), Path(folder))
        world, random = World(calibration_board(Board(), bow_mm=0.5)), np.random.default_rng(77)
        for name, camera in list(LENSES.items())[: 3 if large else 1]:
            files = [Path(folder) / f"{number}.jpg" for number in range(20)]
            for seed, file in enumerate(files):
                pose = board_pose(Board(), camera, random)
                write_image(file, observe_rgb(world, CANON.changed(camera=camera), pose, seed))
            yield from side_by_side(f"simulated {name}, 20 views", files, Board(), camera)
        yield through_the_command(f"simulated {name}, 20 views", files, Board(), Path(folder))
    yield error_bars(100 if large else 10)
