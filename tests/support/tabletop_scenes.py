"""Random simulated table-top frames with labels, so varied that what they teach holds on real ones."""

import cv2
import numpy as np

from viewsphere.drivers.mock.household import box, can, heap_up, household_thing
from viewsphere.drivers.mock.parts import distractor_mesh, part_mesh
from viewsphere.drivers.mock.sensors import SensorModel, observe_depth, observe_rgb
from viewsphere.drivers.mock.stage import plain_table
from viewsphere.drivers.mock.world import Part, World
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.render import render
from viewsphere.geometry.transforms import orbit, rigid, turn
from viewsphere.io.point_clouds import Cloud

SIZE = (640, 480)
_PIXELS = np.ascontiguousarray(np.indices(SIZE, np.float32).T)
_TABLE = Mesh(700.0 * np.array([(1, 1, 0), (-1, 1, 0), (-1, -1, 0), (1, -1, 0)]), [(0, 1, 2), (0, 2, 3)])


def _small_part(random, scale):
    number = int(random.integers(1, 13) if random.random() < 0.6 else random.integers(13, 60))
    mesh = part_mesh(number) if random.random() < 0.8 else distractor_mesh(int(random.integers(1 << 30)))
    mesh = mesh.transformed(turn((1, 0, 0), random.choice([0, 0, 0, 90, 180, 270])))
    return Mesh(mesh.vertices * scale, mesh.faces)


def _worn(mesh, random):
    """Centred, and a little wedge-shaped, as books and used packets are."""
    vertices = mesh.vertices - mesh.bounds.mean(0)
    vertices *= 1 + vertices @ (random.normal(0, 2.5e-4, (3, 3)) * (1 - np.eye(3))) * random.random()
    return Mesh(vertices, mesh.faces, mesh.colours)


def _screened(random):
    """A slim thing before a wide one, or before the gap between two, so that both ends show."""

    def resting(mesh, T, x, y):
        return mesh, rigid(None, (x, y, -mesh.transformed(T).bounds[0, 2])) @ T

    def wide():
        shape = max((box(random) for _ in range(3)), key=lambda mesh: mesh.bounds[1, 0])
        return _worn(shape if random.random() < 0.85 else can(random), random)

    across = turn((0, 0, 1), random.normal(90, 20)) @ turn((1, 0, 0), random.choice([0, 0, 90]))
    placed = [resting(wide(), across, -60, 0)]
    if random.random() < 0.25:
        second, T = resting(wide(), turn((0, 0, 1), random.normal(0, 12)) @ across, random.normal(-60, 20), 0)
        placed[0][1][1, 3] = -placed[0][0].transformed(across).bounds[1, 1] - random.uniform(0, 25)
        T[1, 3] = -second.transformed(T).bounds[0, 1]
        placed.append((second, T))
    slim = _worn(box(random) if random.random() < 0.7 else can(random), random)
    on_end = turn((0, 1, 0), 90) if slim.bounds[1, 0] > slim.bounds[1, 2] else np.eye(4)
    on_end = turn((0, 0, 1), random.normal(90, 30)) @ on_end
    span = sum(np.ptp(mesh.transformed(T).bounds[:, 1]) for mesh, T in placed)
    slim = slim.transformed(on_end)
    narrow = min(1, random.uniform(0.15, 0.5) * span / np.ptp(slim.bounds[:, 1]))
    slim = Mesh(slim.vertices * (narrow, narrow, max(narrow, 0.7)), slim.faces, slim.colours)
    front = max(mesh.transformed(T).bounds[1, 0] for mesh, T in placed) + random.uniform(0, 50)
    placed.append(resting(slim, np.eye(4), front + slim.bounds[1, 0], random.normal(0, 0.1 * span)))
    return *zip(*placed, strict=True), random.uniform(580, 950)


def _heaped(random):
    """Household things in most scenes, else small machine parts. Also gives a viewing distance."""
    count = int(random.integers(2, 7) if random.random() < 0.4 else random.integers(7, 19))
    if random.random() < 0.12:
        scale = random.uniform(1, 1.8)
        meshes = [_small_part(random, scale) for _ in range(count)]
        spread, piled, distance = 25 * scale, random.uniform(0, 0.3), random.uniform(480, 1000)
    else:
        boxes_only = random.random() < 0.2
        count = min(count, 7) if boxes_only else count
        meshes = [_worn(household_thing(random, boxes_only), random) for _ in range(count)]
        spread, piled, distance = 55, random.uniform(0.1, 0.65), random.uniform(560, 900) + 12 * count
    hiding = random.choice([0, 0.3, 0.9])
    meshes.sort(key=lambda mesh: -np.ptp(mesh.bounds, axis=0)[:2].prod() * random.uniform(0.2, 1))
    poses = heap_up(meshes, random, spread * np.sqrt(len(meshes)) * random.uniform(0.6, 1.3), piled, hiding)
    return meshes, poses, distance


def _world(random):
    meshes, poses, distance = (_screened if random.random() < 0.25 else _heaped)(random)
    parts = [
        Part(1, mesh, T, tuple(random.integers(40, 230, 3))) for mesh, T in zip(meshes, poses, strict=True)
    ]
    return World(plain_table(1400, 1400), parts), distance


def _blotches(random, width_px):
    """Smooth noise with unit deviation."""
    coarse = random.standard_normal((int(SIZE[1] / width_px) + 2, int(SIZE[0] / width_px) + 2), np.float32)
    return cv2.resize(coarse, SIZE, interpolation=cv2.INTER_CUBIC) * np.float32(1.15)


def _match_windows(depth, labels, random):
    """What window matching does to a structured-light frame: fat, ragged outlines and rounded creases."""
    disparity = np.divide(np.float32(351_000), depth, out=np.zeros_like(depth), where=depth > 0)
    ragged, grain = random.uniform(0.3, 1.3), random.uniform(2, 4)
    places = _PIXELS + ragged * np.dstack([_blotches(random, grain) for _ in range(2)])
    moved, moved_labels = (
        cv2.remap(image, places, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
        for image in (disparity, labels)
    )
    jumped = np.abs(moved - disparity) > np.where(moved > disparity, 7, random.choice([7, 1e4]))
    disparity, labels = np.where(jumped, moved, disparity), np.where(jumped, moved_labels, labels)
    disparity = cv2.bilateralFilter(disparity, 9, random.uniform(2.5, 6), random.uniform(1, 3))
    # Resampling into the colour camera's grid turns steep faces into stairs.
    places = _PIXELS + random.uniform(0, 0.7) * np.dstack([_blotches(random, 2.5) for _ in range(2)])
    stairs = cv2.remap(disparity, places, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    disparity = np.where(np.abs(stairs - disparity) < 7, stairs, disparity)
    disparity += (labels > 0) * random.uniform(0, 0.9) * _blotches(random, random.uniform(20, 50))  # dents

    square = np.ones((3, 3), np.uint8)
    relief = cv2.morphologyEx(disparity, cv2.MORPH_GRADIENT, square)
    unsure = cv2.blur((relief > random.uniform(6, 14)).astype(np.float32), (3, 3))
    lost = unsure + 0.35 * _blotches(random, 4) * (unsure > 0) > random.uniform(0.6, 1.6)
    shine = np.r_[0, random.exponential(0.3, labels.max())].astype(np.float32)
    lost |= _blotches(random, random.uniform(5, 14)) + shine[labels] > 3
    disparity += random.uniform(0.15, 0.4) * _blotches(random, random.uniform(2, 4))
    disparity += random.uniform(0, 0.3) * _blotches(random, 12) + random.uniform(0, 0.6) * _blotches(
        random, 120
    )
    return np.where(lost | (disparity < 50), 0, 351_000 / np.maximum(np.rint(disparity), 1)), labels


def _cast_shadows(depth, reach, slack):
    """Blanks what a projector cannot see. `reach` is the focal length times its distance to the right."""
    if reach < 0:
        return _cast_shadows(depth[:, ::-1], -reach, slack)[:, ::-1]
    columns = np.where(depth > 0, np.arange(SIZE[0]) - reach / np.maximum(depth, 1), np.inf)
    return depth * (columns < np.minimum.accumulate(columns[:, ::-1], 1)[:, ::-1] + slack)


def random_frame(seed, colour=False):
    """A cloud, and its labels: 0 for the table and -1 where there is no depth."""
    random = np.random.default_rng([seed, 8])
    world, distance = _world(random)
    focal = 525 if random.random() < 0.7 else random.uniform(380, 700)
    camera = CameraModel(width=SIZE[0], height=SIZE[1], fx=focal, fy=focal, cx=319.5, cy=239.5)
    elevation = random.uniform(28, 58) if random.random() < 0.85 else random.uniform(58, 88)
    T_camera_world = turn((0, 0, 1), random.normal(0, 2)) @ orbit(elevation, 0, distance, (0, 0, 40))
    placed = [(part.mesh, T_camera_world @ part.T_world_model) for part in world.parts]
    drawn = render([(_TABLE, T_camera_world), *placed], camera.K, SIZE)
    labels = np.maximum(drawn.instance, 0).astype(np.uint16)
    if random.random() < 0.15:
        sensor = SensorModel(
            kind=random.choice(["time-of-flight", "structured-light"]),
            camera=camera,
            depth_noise_mm=random.uniform(0.3, 2),
            depth_step_mm=2.4,
            baseline_mm=75,
            mixed_px=random.integers(2),
        )
        depth = observe_depth(world, sensor, T_camera_world, seed)
    else:
        depth, labels = _match_windows(drawn.depth, labels, random)
        for baseline in (random.uniform(25, 75), -random.uniform(0, 28)):
            depth = _cast_shadows(depth, focal * baseline, random.uniform(1, 4))
    rgb = None
    if colour:
        rgb = observe_rgb(
            world,
            SensorModel(kind="still", camera=camera, noise=random.choice([0, 1.5, 3, 6])),
            T_camera_world,
            seed,
        )
        # Print on the packets, and colour that lies a little off the depth.
        contrast = np.r_[0, random.uniform(0, 45, len(world.parts)) * (random.random(len(world.parts)) < 0.6)]
        ink = np.dstack([np.sign(_blotches(random, width)) for width in random.uniform(5, 40, 3)])
        rgb = np.roll((rgb + ink * contrast[labels, None]).clip(0, 255), random.integers(-3, 4, 2), (0, 1))
        rgb = rgb.astype(np.uint8)
    depth = np.rint(depth).astype(np.float32)
    return Cloud.from_depth(depth, camera, rgb), np.where(depth > 0, labels.astype(np.int32), -1)
