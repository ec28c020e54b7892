"""Simulated rigs with faults drawn at random, to hold the stated error bars against true errors."""

import numpy as np

from viewsphere.calibration.markers.design import TableShape, design_field
from viewsphere.calibration.markers.detect import search_in_stages
from viewsphere.calibration.pose.uncertainty import REFERENCE_POINTS
from viewsphere.calibration.rig.solve import locator_for, solve_rig
from viewsphere.calibration.shots import Shot
from viewsphere.drivers.mock.sensors import CARMINE, observe_rgb
from viewsphere.drivers.mock.stage import FieldFaults
from viewsphere.drivers.mock.world import turntable_world
from viewsphere.geometry.transforms import mean_shift, orbit, rigid, turn
from viewsphere.io.images import to_grey


def errors_and_bars(seed):
    """Each pose's true error and its stated 95% bar, for one rig. The camera file is wrong too."""
    random = np.random.default_rng(seed)
    drawing = design_field(TableShape(), seed=seed % 5)
    glue = random.uniform(0, 0.8)
    faults = FieldFaults(
        shift_mm=glue, turn_degrees=glue, bow_mm=random.choice([0, 0.3]) * random.normal(), seed=seed
    )
    world = turntable_world(field=drawing, faults=faults)
    sensor = CARMINE.scaled(random.uniform(0.6, 1)).changed(
        blur_px=random.uniform(0.5, 1.1), noise=random.uniform(1, 4), gamma=random.uniform(2, 2.4)
    )
    true, care = sensor.camera, random.choice([0, 0.5, 1, 1, 4])
    focal, (across, down) = 1 + 0.001 * care * random.normal(), 0.001 * care * true.fx * random.normal(size=2)
    distortion = np.add(true.distortion[:4], care * random.normal(size=4) * [0.002, 0.005, 2e-4, 2e-4])
    lens = {
        "fx": true.fx * focal,
        "fy": true.fy * focal * (1 + 0.0002 * care * random.normal()),
        "cx": true.cx + across,
        "cy": true.cy + down,
    }
    given = true.model_copy(update=lens | {"distortion": tuple(distortion)})
    rings, aim = (
        random.choice([15, 25, 35, 45, 55, 65, 75], random.integers(2, 4), replace=False),
        random.normal(0, 15, 3),
    )
    distance = random.uniform(620, 850)
    poses = [orbit(e, 0, distance, aim) @ turn((0, 0, 1), a + e) for e in rings for a in range(0, 360, 45)]
    greys = [to_grey(observe_rgb(world, sensor, T, seed * 100 + i)) for i, T in enumerate(poses)]
    shots = [
        Shot("camera", (0, i), grey, None, next(search_in_stages(grey, drawing.family, drawing.ids)))
        for i, grey in enumerate(greys)
    ]
    locator = locator_for(solve_rig(shots, {"camera": given}, drawing.family, drawing), "camera")
    found = [(locator.locate(grey, lambda: None), T) for grey, T in zip(greys, poses, strict=True)]
    # The drawing fixes the world frame, so a bowed plate's origin lies at its markers' mean height.
    lifted = rigid(translation=(0, 0, (world.field.corners - drawing.corners)[..., 2].mean()))
    return np.array(
        [(mean_shift(f[0].T_camera_world, T @ lifted, REFERENCE_POINTS), f[1]) for f, T in found if f]
    )
