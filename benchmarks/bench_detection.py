"""`detect_markers` on real pictures, beside OpenCV's ArUco detector with sub-pixel corners.

ArUco spreads one image over the cores, and we do not. So it is timed in three ways: processor time on one
core, the wall time of one image with every core free, and the wall time of all images spread over the cores.
"""

import time
from pathlib import Path

import cv2
import numpy as np

from benchmarks.timing import Row, timed
from tests.support.stock import StockAruco
from viewsphere.calibration.markers.detect import detect_markers
from viewsphere.calibration.markers.families import marker_family
from viewsphere.io.images import read_grey
from viewsphere.parallel import core_count, parallel_map

DATA = Path(__file__).parents[2] / "shared/data"
SETS = {"phone_box": "DICT_6X6_250", "aruco_rgbd": "DICT_6X6_250", "desk": "DICT_APRILTAG_36H11"}


def run(large):
    threads = cv2.getNumThreads()
    for name, family in SETS.items():
        if (DATA / name).exists():
            greys = [read_grey(file) for file in sorted((DATA / name / "rgb").iterdir())]
            yield from compare(name, greys, marker_family(family), repeats=15 if large else 4)
        else:
            yield Row(f"detect, {name}", remark="not run: ../shared is absent")
    cv2.setNumThreads(threads)


def compare(name, greys, family, repeats):
    stock = StockAruco(family, range(len(family.codes)))
    detectors = (lambda grey: detect_markers(grey, family)), stock.detect
    counts = [sum(len(detect(grey)) for grey in greys) for detect in detectors]

    def each_alone(clock):
        """The mean over the images of each one's quickest run. The two detectors take turns."""
        times = np.empty((repeats, len(greys), 2))
        for repeat, image, which in np.ndindex(times.shape):
            start = clock()
            detectors[which](greys[image])
            times[repeat, image, which] = clock() - start
        return times.min(0).mean(0)

    cv2.setNumThreads(1)
    ours, theirs = each_alone(time.process_time)
    yield Row(
        f"detect, {name}, processor time", ours, "ArUco", theirs, "{} markers against {}".format(*counts)
    )
    ours, theirs = (timed(lambda f=f: list(parallel_map(f, greys)), repeats)[0] for f in detectors)
    yield Row(f"detect, {name}, wall time of all {len(greys)} images", ours, "ArUco", theirs)
    cv2.setNumThreads(core_count())
    ours, theirs = each_alone(time.perf_counter)
    yield Row(f"detect, {name}, wall time of one image", ours, "ArUco", theirs)
