"""The calibration script that a lab would write with stock OpenCV, on all cores. Usage: 9x6 IMAGE..."""

import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np


def find_corners(grey, columns, rows):
    found, corners = cv2.findChessboardCorners(grey, (columns, rows))
    if not found:
        return None
    grid = corners.reshape(rows, columns, 2)
    shortest = min(np.linalg.norm(np.diff(grid, axis=axis), axis=2).min() for axis in (0, 1))
    half = int(np.clip(shortest / 4, 2, 15))
    stop = cv2.TERM_CRITERIA_EPS | cv2.TERM_CRITERIA_COUNT, 30, 0.001
    return cv2.cornerSubPix(grey, corners, (half, half), (-1, -1), stop).reshape(-1, 2)


def calibrate(views, points, size, columns=0):
    """RMS, K, distortion and the board's points, which are free if `columns` is given."""
    views = [np.float32(view) for view in views]
    boards = [np.float32(points)] * len(views)
    if not columns:
        return *cv2.calibrateCamera(boards, views, size, None, None)[:3], points
    *result, _, _, released = cv2.calibrateCameraRO(boards, views, size, columns - 1, None, None)
    return *result, released.reshape(-1, 3).astype(float)


def calibrate_fisheye(views, points, size):
    flags = cv2.CALIB_RECOMPUTE_EXTRINSIC | cv2.CALIB_FIX_SKEW
    views = [np.float64(view)[None] for view in views]
    return cv2.fisheye.calibrate([points[None]] * len(views), views, size, None, None, flags=flags)[1:3]


def calibrate_files(files, columns, rows, square, free_board):
    def look(file):
        grey = cv2.imread(str(file), cv2.IMREAD_GRAYSCALE)
        return grey.shape[::-1], find_corners(grey, columns, rows)

    with ThreadPoolExecutor() as pool:
        sizes, views = zip(*pool.map(look, files), strict=True)
    views = [view for view in views if view is not None]
    points = square * np.array([(x, y, 0) for y in range(rows) for x in range(columns)], float)
    return len(views), *calibrate(views, points, sizes[0], columns * free_board)


if __name__ == "__main__":
    print(calibrate_files(sys.argv[2:], *map(int, sys.argv[1].split("x")), 25, True)[:4])
