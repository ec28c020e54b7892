"""How often a simulated Carmine alone notices a part that slid by 2 mm, and how often it is wrong."""

from dataclasses import replace

import numpy as np

from benchmarks.timing import Row
from viewsphere.acquisition.capture.crossings import find_slide, triangulate_corners
from viewsphere.acquisition.capture.parts import find_movement
from viewsphere.acquisition.rig import Checks
from viewsphere.drivers.mock import setups
from viewsphere.drivers.mock.sensors import CARMINE, observe_rgb
from viewsphere.drivers.mock.world import World, turntable_world
from viewsphere.geometry.transforms import orbit, rigid, turn

TOLERANCE = Checks().parts_tolerance


def trials(stage, random, count):
    """Worlds before and after a push in any direction: a lone object, and three parts, in turn."""
    for trial in range(count):
        number = int(random.integers(2, 1000))
        parts = setups.scene_parts(setups.scene_ids(number, 0), number, 105.0)
        first, *others = parts if trial % 2 else [setups.lone_object(number % 30 + 1, False, number)]
        push = rigid(translation=2 * turn((0, 0, 1), random.uniform(0, 360))[:3, 0])
        pushed = replace(first, T_world_model=push @ first.T_world_model)
        yield World(stage, [first, *others]), World(stage, [pushed, *others])


def picture(world, elevation, azimuth, random):
    """The table returns to within about 0.1°, and the pose is known to about 0.05 mm."""
    T = orbit(elevation, azimuth + random.normal(0, 0.1), 750)
    image = observe_rgb(world, CARMINE, T, int(random.integers(1 << 30)))
    return image, T @ rigid(translation=random.normal(0, 0.03, 3))


def within_a_ring(still, pushed, elevation, random):
    azimuth = random.uniform(0, 360)
    before, *after = (picture(world, elevation, azimuth, random) for world in (still, still, pushed))
    return [find_movement(still.field, CARMINE.camera, before, now, TOLERANCE) for now in after]


def across_a_tilt(still, pushed, elevation, random):
    before = {azimuth: picture(still, elevation + 10, azimuth, random) for azimuth in range(0, 360, 60)}
    found = []
    for world in (still, pushed):
        pairs = ((old, picture(world, elevation, azimuth, random)) for azimuth, old in before.items())
        corners = [triangulate_corners(still.field, CARMINE.camera, *pair) for pair in pairs]
        found.append(find_slide(np.vstack(corners), TOLERANCE))
    return found


def run(large):
    stage, random = turntable_world().stage, np.random.default_rng(2027)
    cases = [(within_a_ring, (85, 65, 45, 25, 15, 5), 16), (across_a_tilt, (75, 55, 35, 15, 5), 8)]
    for check, elevations, count in cases:
        for elevation in elevations:
            worlds = trials(stage, random, count if large else count // 4)
            outcomes = np.array([[bool(at) for at in check(*pair, elevation, random)] for pair in worlds])
            alarms, noticed = outcomes.sum(0)
            remark = f"noticed {noticed} of {len(outcomes)}; false alarms {alarms}"
            yield Row(f"2 mm {check.__name__.replace('_', ' ')}, at {elevation}°", remark=remark)
