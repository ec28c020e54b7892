"""Judging poses of one real image, which has no truth, by how well two halves of its markers agree."""

import numpy as np

from tests.support.stock import StockAruco, stock_pose
from viewsphere.calibration.markers.detect import detect_markers
from viewsphere.calibration.pose.tracker import PoseTracker
from viewsphere.calibration.pose.uncertainty import REFERENCE_POINTS
from viewsphere.geometry.transforms import mean_shift


def gaps_between_halves(grey, field, camera, splits=60):
    """The median gap in mm, by method. Each method splits the markers that it finds itself."""
    detections = {marker.id: marker for marker in detect_markers(grey, field.family, field.ids)}
    corners = StockAruco(field.family, field.ids).detect(grey)

    def ours(ids):
        tracker = PoseTracker(field.subset(np.isin(field.ids, ids)), camera)
        pose = tracker.from_detections(grey, [detections[i] for i in ids])
        return None if pose is None else pose.T_camera_world

    def stock(ransac):
        return lambda ids: stock_pose({i: corners[i] for i in ids}, field, camera, ransac)

    methods = {
        "ours": (ours, detections),
        "ours on ArUco's markers": (ours, corners.keys() & detections.keys()),
        "ArUco, RANSAC": (stock(True), corners),
        "ArUco, all corners": (stock(False), corners),
    }
    return {name: _median_gap(pose_of, sorted(ids), splits) for name, (pose_of, ids) in methods.items()}


def _median_gap(pose_of, ids, splits):
    random, gaps = np.random.default_rng(0), []
    for _ in range(splits):
        a, b = (pose_of(half.tolist()) for half in np.array_split(random.permutation(ids), 2))
        gaps.append(np.inf if a is None or b is None else mean_shift(a, b, REFERENCE_POINTS))
    return float(np.median(gaps))
