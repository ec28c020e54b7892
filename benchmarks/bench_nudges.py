"""How often a simulated Carmine alone notices a part that slid, and how often it is wrong."""

from dataclasses import replace

import numpy as np

from benchmarks.timing import Row
from viewsphere.acquisition.capture.crossings import find_slide, shortest_slide, triangulate_corners
from viewsphere.acquisition.capture.footprints import find_footprint_change
from viewsphere.acquisition.capture.free_space import find_vacated
from viewsphere.acquisition.capture.parts import find_movement
from viewsphere.acquisition.rig import Checks
from viewsphere.drivers.mock import setups
from viewsphere.drivers.mock.sensors import CARMINE, observe_depth, observe_rgb
from viewsphere.drivers.mock.world import World, turntable_world
from viewsphere.geometry.transforms import orbit, rigid, turn

TOLERANCE = Checks().parts_tolerance


def trials(stage, random, count, length):
    """Worlds before and after a push in any direction: a lone object, and three parts, in turn."""
    for trial in range(count):
        number = int(random.integers(2, 1000))
        parts = setups.scene_parts(setups.scene_ids(number, 0), number, 105.0)
        first, *others = parts if trial % 2 else [setups.lone_object(number % 30 + 1, False, number)]
        push = rigid(translation=length * turn((0, 0, 1), random.uniform(0, 360))[:3, 0])
        pushed = replace(first, T_world_model=push @ first.T_world_model)
        yield World(stage, [first, *others]), World(stage, [pushed, *others])


def picture(world, elevation, azimuth, random, observe=observe_rgb):
    """The table returns to within about 0.1°, and the pose is known to about 0.05 mm."""
    T = orbit(elevation, azimuth + random.normal(0, 0.1), 750)
    image = observe(world, CARMINE, T, int(random.integers(1 << 30)))
    return image, T @ rigid(translation=random.normal(0, 0.03, 3))


def within_a_ring(still, pushed, elevation, random):
    azimuth = random.uniform(0, 360)
    before, *after = (picture(world, elevation, azimuth, random) for world in (still, still, pushed))
    return [find_movement(still.field, CARMINE.camera, before, now, TOLERANCE) for now in after]


def rings(still, pushed, elevations, random, observe=observe_rgb):
    """Six views of the upper ring, and of the lower one without and with the push."""
    stops = zip((still, still, pushed), (elevations[0], elevations[1], elevations[1]), strict=True)
    return [
        [picture(world, e, azimuth, random, observe) for azimuth in range(0, 360, 60)] for world, e in stops
    ]


def by_corners(still, pushed, elevations, random):
    before, *after = rings(still, pushed, elevations, random)
    pairs = (zip(before, ring, strict=True) for ring in after)
    corners = ([triangulate_corners(still.field, CARMINE.camera, *pair) for pair in own] for own in pairs)
    tolerance = shortest_slide(TOLERANCE, 750 / CARMINE.camera.fx, elevations[0] - elevations[1])
    return [find_slide(np.vstack(own), tolerance) for own in corners]


def by_depth(still, pushed, elevations, random):
    before, *after = rings(still, pushed, elevations, random, observe_depth)
    return [find_vacated(still.field, CARMINE.camera, before, ring, TOLERANCE) for ring in after]


def by_footprints(still, pushed, elevations, random):
    before, *after = rings(still, pushed, elevations, random)
    return [find_footprint_change(still.field, CARMINE.camera, before, ring, TOLERANCE) for ring in after]


CASES = [
    (within_a_ring, 2, (85, 65, 45, 25, 15, 5), 16),
    (by_corners, 2, [(low + 10, low) for low in (75, 55, 35, 15, 5)], 8),
    (by_corners, 4, [(65, 35)], 24),
    (by_depth, 6, [(65, 35)], 16),
    (by_footprints, 10, [(65, 35)], 16),
]
"""The check, the push in millimetres, the elevations, and the number of trials at each."""


def run(large):
    stage, random = turntable_world().stage, np.random.default_rng(2027)
    for check, length, elevations, count in CASES:
        for elevation in elevations:
            worlds = trials(stage, random, count if large else count // 4, length)
            outcomes = np.array([[bool(at) for at in check(*pair, elevation, random)] for pair in worlds])
            alarms, noticed = outcomes.sum(0)
            remark = f"noticed {noticed} of {len(outcomes)}; false alarms {alarms}"
            yield Row(f"{length} mm {check.__name__.replace('_', ' ')}, at {elevation}°", remark=remark)
