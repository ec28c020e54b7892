"""A small simulated camera over the marker table, and shots of it."""

from functools import cache

import numpy as np

from viewsphere import CameraModel
from viewsphere.calibration.markers.design import TableShape, design_field
from viewsphere.calibration.markers.detect import search_in_stages
from viewsphere.calibration.pose.uncertainty import REFERENCE_POINTS
from viewsphere.calibration.shots import Shot
from viewsphere.drivers.mock.sensors import CARMINE, observe
from viewsphere.geometry.transforms import mean_shift, orbit
from viewsphere.io.images import to_grey

CAMERA = CameraModel(
    width=640, height=540, fx=700, fy=699, cx=324, cy=266, distortion=(0.04, -0.09, 4e-4, -6e-4, 0)
)
SENSOR = CARMINE.changed(camera=CAMERA)


@cache
def drawing():
    return design_field(TableShape())


def rings(elevations=(65, 30), step=72):
    return [orbit(e, e + azimuth, 600, (5, -8, 10)) for e in elevations for azimuth in range(0, 360, step)]


def shots_of(world, poses, sensor=SENSOR, name="camera", warming=False):
    shots = []
    for number, T in enumerate(poses):
        rgb, depth = observe(world, sensor, T, number, 100 * number if warming else np.inf)
        grey = to_grey(rgb)
        shots.append(
            Shot(
                name, (0, number), grey, depth, next(search_in_stages(grey, drawing().family, drawing().ids))
            )
        )
    return shots


def gap(a, b):
    return mean_shift(a, b, REFERENCE_POINTS)
