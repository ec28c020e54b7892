"""A simulated lab that makes mistakes: the folder that it would hand to `import`, and the truth beside it."""

import json
from dataclasses import dataclass, replace

import cv2
import numpy as np

from tests.calibration.scenes import CAMERA, SENSOR, drawing
from viewsphere.calibration.markers.field import encode_field
from viewsphere.calibration.pose.uncertainty import typical_lens_errors
from viewsphere.drivers.mock.clutter import arrange
from viewsphere.drivers.mock.parts import ASYMMETRIC
from viewsphere.drivers.mock.sensors import observe_depth, observe_rgb
from viewsphere.drivers.mock.stage import FieldFaults
from viewsphere.drivers.mock.world import turntable_world
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.transforms import orbit, rigid, turn
from viewsphere.io.files import write_file
from viewsphere.io.images import encode_image
from viewsphere.io.mesh_files import write_ply

PARTS = 3
RING_VIEWS = 6
VIEWS = 3 * RING_VIEWS


@dataclass(frozen=True)
class Mistakes:
    """The default is none. A mistake about one part concerns the first."""

    print_scale: float = 1.0
    zoom: float = 0.0
    zoomed_views: range = range(0)
    bump_mm: float = 0.0
    bumped_from: int = VIEWS
    depth_late_by: int = 0
    depth_baseline_mm: float = 0.0
    depth_zoom: float = 0.0
    lost_frames: tuple[int, int] | None = None
    """A colour and a depth frame, of files that are then named by time."""
    distortion_key: str = "distortion"
    poses_unit_mm: float | None = None
    """Poses are given, in this unit, and not searched for."""
    taller_mm: float = 0.0
    part_without_depth: bool = False
    surplus_object: bool = False
    lens_errors: float = 0.0
    """How many times a careful calibration's errors the camera file has."""


@dataclass(frozen=True)
class Lab:
    folder: object
    objects: list[int]
    truth: list[dict[int, np.ndarray]]
    """For each view in the order taken, T_camera_model by object."""


def write_lab(folder, seed, mistakes):
    random = np.random.default_rng([seed, 13])
    obj_ids = random.choice(ASYMMETRIC, PARTS, replace=False).tolist()
    parts = arrange(obj_ids, seed=seed, radius=105, gap=10, upright=True)
    glue = random.uniform(0, 0.5)
    faults = FieldFaults(scale=mistakes.print_scale, shift_mm=glue, turn_degrees=glue, seed=seed)
    before = turntable_world(parts, field=drawing(), faults=faults)
    after = replace(before, parts=(_bumped(parts[0], mistakes.bump_mm, random), *parts[1:]))
    worlds = [before if view < mistakes.bumped_from else after for view in range(VIEWS)]
    poses = _rings(random)
    _write_frames(folder, worlds, poses, mistakes, seed)

    write_file(folder / "field.cfg", encode_field(drawing()))
    write_file(folder / "camera.json", json.dumps(_camera_file(mistakes, random)))
    listed = obj_ids + obj_ids[:1] * mistakes.surplus_object
    for part in parts:
        taller = mistakes.taller_mm * (part is parts[0])
        write_ply(folder / "models" / f"obj_{part.obj_id:02d}.ply", _taller(part.mesh, taller))
    if unit := mistakes.poses_unit_mm:
        given = [
            {"obj_id": p.obj_id, "R": p.T_world_model[:3, :3].ravel(), "t": p.T_world_model[:3, 3] / unit}
            for p in parts
        ]
        write_file(folder / "poses.json", json.dumps(given, default=list))
    truth = [
        {part.obj_id: T @ part.T_world_model for part in world.parts}
        for world, T in zip(worlds, poses, strict=True)
    ]
    return Lab(folder, listed, truth)


def _rings(random):
    distance, aim = random.uniform(580, 680), random.normal(0, 8, 3)
    elevations = np.array([70, 45, 22]) + random.uniform(-5, 5, 3)
    return [
        orbit(e, e + 360 * step / RING_VIEWS, distance, aim) for e in elevations for step in range(RING_VIEWS)
    ]


def _bumped(part, millimetres, random):
    """Outwards, where there is room, and turned as a push would turn it."""
    centre = part.T_world_model[:3, 3]
    outwards = centre * [1, 1, 0] / np.linalg.norm(centre[:2])
    motion = rigid(None, millimetres * outwards) @ turn((0, 0, 1), random.normal(0, millimetres / 3), centre)
    return replace(part, T_world_model=motion @ part.T_world_model)


def _taller(mesh, millimetres):
    """Stretched about its centre, so that the true pose of the model's frame stays the part's."""
    return Mesh(
        mesh.vertices * [1, 1, 1 + millimetres / np.ptp(mesh.vertices[:, 2])], mesh.faces, mesh.colours
    )


def _camera_file(mistakes, random):
    errors = typical_lens_errors(CAMERA) @ random.normal(0, mistakes.lens_errors, 9)
    fx, fy, cx, cy, *distortion = (CAMERA.packed[:9] + errors).tolist()
    size = {"width": CAMERA.width, "height": CAMERA.height}
    return size | {"fx": fx, "fy": fy, "cx": cx, "cy": cy, mistakes.distortion_key: distortion}


def _write_frames(folder, worlds, poses, mistakes, seed):
    def lens(view):
        return CAMERA.zoomed(mistakes.zoom * (view in mistakes.zoomed_views))

    lost_rgb, lost_depth = mistakes.lost_frames or (None, None)
    for view in range(VIEWS):
        noise, seconds = 100 * seed + view, 9.5 + 0.25 * view
        names = (f"{seconds:g}", f"{seconds + 0.004:g}") if mistakes.lost_frames else (f"{view:04d}",) * 2
        if view != lost_rgb:
            rgb = observe_rgb(worlds[view], SENSOR.changed(camera=lens(view)), poses[view], noise)
            write_file(folder / "rgb" / f"{names[0]}.jpg", encode_image(rgb, ".jpg", 95))
        if view != lost_depth:
            shown = int(np.clip(view - mistakes.depth_late_by, 0, VIEWS - 1))
            camera = lens(shown).zoomed(mistakes.depth_zoom)
            T = rigid(None, (mistakes.depth_baseline_mm, 0, 0)) @ poses[shown]
            depth = observe_depth(worlds[shown], SENSOR.changed(camera=camera), T, noise)
            if mistakes.part_without_depth:
                depth[worlds[shown].labels(camera, T) == 1] = 0
            encoded = cv2.imencode(".png", np.rint(depth).astype(np.uint16))[1]
            write_file(folder / "depth" / f"{names[1]}.png", bytes(encoded))
