"""A simulated scene as a folder of images for `import`, with its truth beside it."""

import json
import tempfile
from pathlib import Path

import cv2
import numpy as np

from viewsphere.calibration.markers.design import TableShape, design_field
from viewsphere.calibration.markers.field import encode_field
from viewsphere.drivers.mock.clutter import arrange
from viewsphere.drivers.mock.sensors import CARMINE, observe
from viewsphere.drivers.mock.world import turntable_world
from viewsphere.geometry.transforms import orbit, turn
from viewsphere.io.files import staged_folder, write_file
from viewsphere.io.images import encode_image
from viewsphere.parallel import parallel_map

CACHE = Path(tempfile.gettempdir()) / "viewsphere-benchmarks"
TLESS_RINGS = (75, 65, 55, 45, 35, 25, 15)


def wobbling_rings(elevations, step):
    """T_camera_world, ring by ring."""
    return [
        orbit(elevation, azimuth, 750, (4, -7, 20)) @ turn((1, 0, 0), 0.05 * np.sin(np.radians(2 * azimuth)))
        for elevation in elevations
        for azimuth in np.arange(0, 360, step)
    ]


def write_folder(folder, world, drawing, sensor, poses):
    """JPEG colour and PNG depth in millimetres, as OpenCV saves them."""

    def write_view(number):
        rgb, depth = observe(world, sensor, poses[number], number)
        write_file(folder / "rgb" / f"{number:04d}.jpg", encode_image(rgb, ".jpg", 92))
        if depth is not None:
            encoded = cv2.imencode(".png", np.rint(depth).astype(np.uint16))[1]
            write_file(folder / "depth" / f"{number:04d}.png", bytes(encoded))

    list(parallel_map(write_view, range(len(poses))))
    write_file(folder / "field.cfg", encode_field(drawing))
    write_file(folder / "camera.json", sensor.camera.model_dump_json())
    truth = {"views": [{"world_to_camera": T.tolist()} for T in poses], "depth_correction": sensor.has_depth}
    write_file(folder / "truth.json", json.dumps(truth))


def scene_folder(elevations, step, sensor=CARMINE):
    """Rendered once, and kept in the system's temporary folder."""
    folder = CACHE / f"scene-{sensor.camera.width}-{len(elevations)}x{step}"
    if not folder.exists():
        drawing = design_field(TableShape(), seed=11)
        world = turntable_world(arrange([2, 4, 5, 7, 7], seed=11), field=drawing)
        with staged_folder(folder) as staged:
            write_folder(staged, world, drawing, sensor, wobbling_rings(elevations, step))
    return folder


def repeated(folder, times, out):
    """The same images several times over, as links: a long recording that costs no rendering."""
    for kind in ("rgb", "depth"):
        (out / kind).mkdir(parents=True)
        for number, file in enumerate(sorted((folder / kind).iterdir()) * times):
            (out / kind / f"{number:05d}{file.suffix}").symlink_to(file)
    return out
