"""Boxes on a floor. Depth and masks come from intersecting rays with slabs, not from the renderer."""

from dataclasses import replace
from itertools import product

import numpy as np
from scipy.spatial import ConvexHull

from viewsphere.dataset.views import Instance, PosedView, SequenceId
from viewsphere.dataset.writing.writer import SequenceWriter
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.transforms import invert, orbit, rigid, turn
from viewsphere.symmetry.detection import Symmetries, stored

K, SIZE = np.array([[330, 0, 79.3], [0, 332, 60.4], [0, 0, 1]]), (160, 120)
HALVES = {1: np.array([30, 20, 12]), 2: np.array([14, 18, 25])}
PLACED = [
    (1, rigid(translation=(-50, -30, 12)) @ turn((0, 0, 1), 20)),
    (1, rigid(translation=(35, 50, 12)) @ turn((0, 0, 1), 100)),
    (2, rigid(translation=(40, -35, 25))),
]
WALL = np.array([6, 22, 45]), rigid(translation=(95, -20, 45))
"""No instance. It hides much of the third box from the first view."""
SYMMETRIES = {1: Symmetries(symmetries_discrete=[stored(turn((0, 0, 1), 180))]), 2: Symmetries()}
SCENE = SequenceId("test", "primesense", 1)


def box(half):
    corners = np.array(list(product((-1, 1), repeat=3))) * half
    return Mesh(corners, ConvexHull(corners).simplices)


MODELS = {obj_id: box(half) for obj_id, half in HALVES.items()}


def cast(half, T_camera_box, K=K, size=SIZE):
    """Depth, infinite where the ray misses."""
    rays = np.dstack([*np.meshgrid(*map(range, size)), np.ones(size[::-1])]) @ np.linalg.inv(K).T
    origin, directions = invert(T_camera_box)[:3, 3], rays @ T_camera_box[:3, :3]
    crossings = np.array([(side * half - origin) / directions for side in (-1, 1)])
    enters, leaves = crossings.min(0).max(-1), crossings.max(0).min(-1)
    return np.where(enters < leaves, enters, np.inf)


def scene_depth(T_camera_world):
    floor = np.array([200, 200, 1]), rigid(translation=(0, 0, -1))
    solids = [(HALVES[obj_id], T) for obj_id, T in PLACED] + [WALL, floor]
    depth = np.min([cast(half, T_camera_world @ T) for half, T in solids], axis=0)
    return np.where(np.isfinite(depth), depth, 0).astype(np.float32)


def view(number, *, seed=0, has_depth=True):
    T = orbit(30 + 7 * (number % 6), 61 * number + 1, 600)
    return PosedView(
        number,
        K,
        SIZE,
        rgb=lambda: np.random.default_rng([seed, number]).integers(90, 120, (*SIZE[::-1], 3), np.uint8),
        depth=(lambda: scene_depth(T)) if has_depth else None,
        T_camera_world=T,
        instances=tuple(Instance(obj_id, T @ T_world_model) for obj_id, T_world_model in PLACED),
        elevation=30 + 7 * (number % 6),
        fingerprint=f"{seed} {number}",
    )


def write(root, format="tless", sequence=SCENE, views=None, models=MODELS):
    with SequenceWriter(root, format, sequence, {"cad": models}, SYMMETRIES) as writer:
        for each in [view(number) for number in range(6)] if views is None else views:
            writer.add(each)
    return writer


def write_all(root, format):
    """A scene seen by a sensor with depth and by one without, and an object's training images."""
    write(root, format)
    write(root, format, SequenceId("test", "canon", 1), [view(n, has_depth=False) for n in range(2)])
    alone = [replace(view(n), instances=view(n).instances[:1], flipped=n == 1) for n in range(2)]
    write(root, format, SequenceId("train", "primesense", 1), alone)
    return root


def contents(root):
    """Every file that a user sees."""
    files = (path.relative_to(root) for path in root.rglob("*") if path.is_file())
    return {p.as_posix(): (root / p).read_bytes() for p in files if not any(s[0] == "." for s in p.parts)}
