"""A camera pose per frame over a 5° sequence, beside ArUco with sub-pixel corners and PnP. One core each."""

import time

import cv2
import numpy as np

from benchmarks.image_folders import wobbling_rings
from benchmarks.timing import Row
from tests.support.stock import StockAruco, stock_pose
from viewsphere.calibration.markers.design import TableShape, design_field
from viewsphere.calibration.markers.detect import detect_markers
from viewsphere.calibration.pose.tracker import PoseTracker, predict_next
from viewsphere.calibration.pose.uncertainty import REFERENCE_POINTS
from viewsphere.drivers.mock.clutter import arrange
from viewsphere.drivers.mock.sensors import CANON, CARMINE, observe_rgb
from viewsphere.drivers.mock.world import turntable_world
from viewsphere.geometry.transforms import mean_shift
from viewsphere.io.images import to_grey


def run(large):
    field = design_field(TableShape(), seed=7)
    world = turntable_world(arrange([1, 3, 6, 8], seed=7), field=field)
    poses = wobbling_rings((55, 25), 5) if large else wobbling_rings((45,), 5)
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    for sensor in (CARMINE, CANON):
        greys = [to_grey(observe_rgb(world, sensor, T, seed)) for seed, T in enumerate(poses)]
        yield from compare(greys, poses, field, sensor.camera)
    cv2.setNumThreads(threads)


def compare(greys, poses, field, camera):
    tracker, aruco = PoseTracker(field, camera), StockAruco(field.family, field.ids)

    def tracked():
        found = []
        for grey in greys:
            found.append(
                tracker.locate(grey, predict_next(*found[-2:]) if len(found) > 1 else None).T_camera_world
            )
        return found

    def error(found):
        return np.mean([mean_shift(a, b, REFERENCE_POINTS) for a, b in zip(found, poses, strict=True)])

    size, count = "{}×{}".format(*camera.size), len(greys)
    ours, found = cpu_time(tracked)
    theirs, stock = cpu_time(lambda: [stock_pose(aruco.detect(grey), field, camera) for grey in greys])
    remark = f"error {error(found):.4f} mm against {error(stock):.3f} mm"
    yield Row(f"pose per frame, {size}", ours / count, "ArUco and PnP", theirs / count, remark)
    ours, found = cpu_time(lambda: [detect_markers(grey) for grey in greys[::6]])
    theirs, stock = cpu_time(lambda: [aruco.detect(grey) for grey in greys[::6]])
    remark = f"{sum(map(len, found))} markers against {sum(map(len, stock))}"
    yield Row(f"detect, {size}", ours / len(found), "ArUco", theirs / len(found), remark)


def cpu_time(function):
    """Of the quicker of two runs, with its result."""
    runs = []
    for _ in range(2):
        start = time.process_time()
        result = function()
        runs.append(time.process_time() - start)
    return min(runs), result
