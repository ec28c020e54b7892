"""One object on the turntable before a camera without depth, on several grounds and with a moving shadow."""

from dataclasses import replace

import cv2
import numpy as np

from viewsphere.drivers.mock.optics import LAMP
from viewsphere.drivers.mock.posed import posed_scene, ring_poses
from viewsphere.drivers.mock.sensors import CARMINE
from viewsphere.drivers.mock.world import DISTRACTOR, Part, turntable_world
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.render import render
from viewsphere.geometry.surface import distances_to

WEBCAM = CARMINE.changed(kind="still", exposure_stops=0.15)
GROUNDS = ("black", "card", "print", "paper")
_MAT_HALF_MM, _MAT_CELLS = 75, 12


def mat(ground, seed):
    """A square of cardboard, of white paper or of random colours, a hair over the table."""
    steps = np.linspace(-_MAT_HALF_MM, _MAT_HALF_MM, _MAT_CELLS + 1)
    cells = [(x, y) for x in range(_MAT_CELLS) for y in range(_MAT_CELLS)]
    corners = [
        (steps[x + i], steps[y + j], 0.02) for x, y in cells for i, j in ((0, 0), (1, 0), (1, 1), (0, 1))
    ]
    faces = (4 * np.arange(len(cells))[:, None, None] + [[0, 1, 2], [0, 2, 3]]).reshape(-1, 3)
    colours = np.random.default_rng(seed).integers(40, 220, (len(cells), 3))
    if ground != "print":
        colours[:] = {"card": (165, 130, 95), "paper": (225, 225, 222)}[ground]
    return Part(DISTRACTOR, Mesh(np.array(corners), faces, np.uint8(colours.repeat(4, 0))), np.eye(4))


def colour_views(
    mesh, ground="black", colour=Part.colour, poses=None, seed=0, sensor=WEBCAM, crop=(560, 440)
):
    """The mesh stands in the world as it is. The lamp stays with the camera, and the poses are 0.1 mm off."""
    parts = [Part(1, mesh, np.eye(4), colour), *([] if ground == "black" else [mat(ground, seed)])]
    poses = ring_poses((70, 45, 20), 36, 650) if poses is None else poses
    scene = posed_scene(turntable_world(parts), poses, sensor, crop=crop, pose_error_mm=0.1, seed=seed)

    def with_shadow(view, T):
        lamp = LAMP @ T[:3, :3]
        flat = Mesh(mesh.vertices - np.outer(mesh.vertices[:, 2] / max(lamp[2], 0.5), lamp), mesh.faces)
        shadow, own = (render([(each, T)], view.K, view.size).depth > 0 for each in (flat, mesh))
        gain = 1 - 0.35 * cv2.GaussianBlur(np.float32(shadow), (0, 0), 2) * ~own
        return replace(view, rgb=np.uint8(view.rgb() * gain[..., None]).view, instances=())

    return [with_shadow(view, T) for view, T in zip(scene.views, poses, strict=True)]


def mean_distances(model, cad):
    """From the model's surface to the CAD model's, and back. The second grows with what the model lacks."""
    return tuple(float(distances_to(b, a.sample(1000)[0]).mean()) for a, b in ((model, cad), (cad, model)))
