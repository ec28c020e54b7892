"""Small simulated scenes, cropped so closely that little of the table has to be fused."""

from functools import cache

from tests.support.annotation_scenes import in_memory
from viewsphere.drivers.mock.parts import part_mesh
from viewsphere.drivers.mock.posed import posed_scene, ring_poses
from viewsphere.drivers.mock.sensors import CARMINE
from viewsphere.drivers.mock.stage import plain_table
from viewsphere.drivers.mock.world import World
from viewsphere.geometry.transforms import rigid
from viewsphere.registration.search.model import Model


@cache
def model(obj_id):
    return Model(part_mesh(obj_id))


def views_of(parts, elevations=(60, 25), step=60, sensor=CARMINE, crop=(220, 220), **options):
    world = World(plain_table(), tuple(parts))
    poses = [T @ rigid(None, (0, 0, -15)) for T in ring_poses(elevations, step)]
    return in_memory(posed_scene(world, poses, sensor, crop=crop, **options).views)
