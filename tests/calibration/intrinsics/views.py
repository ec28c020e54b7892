import numpy as np

from viewsphere.calibration.intrinsics.board import Board
from viewsphere.drivers.mock.posed import board_pose
from viewsphere.drivers.mock.sensors import CANON, observe_rgb
from viewsphere.drivers.mock.stage import board_placement, calibration_board
from viewsphere.drivers.mock.world import World
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.transforms import apply

BOARD = Board()


def lens(focal, distortion, model="opencv", centre=(323, 236)):
    K = [focal, 0, centre[0], 0, focal * 1.002, centre[1], 0, 0, 1]
    return CameraModel.from_matrix(K, (640, 480), distortion, model)


ORDINARY = lens(560, (-0.2, 0.06, 8e-4, -5e-4, 0))
FISHEYE = lens(230, (0.03, -0.012, 0.002, 0), "fisheye")


def poses(camera, count, board=BOARD, seed=0):
    random = np.random.default_rng(seed)
    return [board_pose(board, camera, random) for _ in range(count)]


def true_corners(camera, T, board=BOARD, offsets=0):
    return camera.project(apply(T @ board_placement(board), board.points + offsets))


def picture(camera, T, board=BOARD, seed=0, **changes):
    sensor = CANON.changed(camera=camera, **{"blur_px": 0.8, **changes})
    return observe_rgb(World(calibration_board(board)), sensor, T, seed)


def noisy_views(camera, placed, sigma=0.05, offsets=0, seed=0):
    corners = np.array([true_corners(camera, T, offsets=offsets) for T in placed])
    corners += np.random.default_rng(seed).normal(0, sigma, corners.shape)
    return {f"view {number}": view for number, view in enumerate(corners)}
