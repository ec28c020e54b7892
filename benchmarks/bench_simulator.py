"""Time per simulated frame, and per arrangement of parts."""

from benchmarks.timing import Row, timed
from viewsphere.drivers.mock.clutter import arrange
from viewsphere.drivers.mock.sensors import CARMINE, PRESETS, observe
from viewsphere.drivers.mock.world import turntable_world
from viewsphere.geometry.transforms import orbit


def run(large):
    world = turntable_world(arrange([1, 2, 3], gap=10, upright=True))
    for name, sensor in {**PRESETS, "primesense, scaled": CARMINE.scaled(0.25)}.items():
        seconds, _ = timed(
            lambda sensor=sensor: observe(world, sensor, orbit(45, 30, 750)), 20 if large else 3
        )
        yield Row(f"{name}, {sensor.camera.width}×{sensor.camera.height}, three parts", seconds)
    seconds, _ = timed(lambda: arrange(range(1, 13), radius=150, stacked=3, distractors=2))
    yield Row("arranging 14 parts, three stacked", seconds)
