"""Frames of a small simulated turntable, as a user would import them."""

import numpy as np

from viewsphere.annotation.findings import Finding, Fit
from viewsphere.calibration.markers.design import TableShape, design_field
from viewsphere.calibration.markers.field import encode_field
from viewsphere.drivers.mock.clutter import resting
from viewsphere.drivers.mock.parts import part_mesh
from viewsphere.drivers.mock.posed import ring_poses
from viewsphere.drivers.mock.sensors import CARMINE, observe
from viewsphere.drivers.mock.world import Part, turntable_world
from viewsphere.geometry.camera import CameraModel
from viewsphere.io.files import write_file
from viewsphere.io.images import write_image

MODEL_IDS = (1, 2, 3)
SCENE = [
    Part(obj_id, part_mesh(obj_id), resting(part_mesh(obj_id), *place))
    for obj_id, place in ((1, (-36, 2, 4)), (2, (30, -37, 87)), (2, (35, 35, 200)))
]
TABLE = TableShape(diameter=300, free_diameter=180, rim_height=0)
CAMERA = CameraModel(width=420, height=380, fx=760, fy=760, cx=211, cy=188)


def write_frames(folder, parts, depth=True, poses=None):
    """Gives the arguments for `import_folder`."""
    field, sensor = design_field(TABLE, marker_size=36), CARMINE.calibrated().changed(camera=CAMERA)
    world = turntable_world(parts, TABLE, field)
    for number, T in enumerate(poses or ring_poses([60], 90, 600) + ring_poses([25], 72, 600)):
        rgb, millimetres = observe(world, sensor, T, number)
        write_image(folder / "rgb" / f"{number}.png", rgb)
        if depth:
            write_image(folder / "depth" / f"{number}.png", np.rint(millimetres).astype(np.uint16))
    write_file(folder / "field.cfg", encode_field(field))
    write_file(folder / "camera.json", CAMERA.model_dump_json(exclude_defaults=True))
    return {"camera": folder / "camera.json", "field": folder / "field.cfg"}


def unjudged(scene, models, given, *_):
    """Stands in for `verify_given_poses` where a test stores made-up poses."""
    return [Finding(obj_id, Fit(T, 0.0, None, None)) for obj_id, T in given]
