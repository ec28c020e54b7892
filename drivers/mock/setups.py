"""What the simulated operator puts on the table, and the files that a lab would have of it."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import yaml

from viewsphere.arrays import Array
from viewsphere.drivers.mock.clutter import arrange, resting
from viewsphere.drivers.mock.household import heap_up, household_thing
from viewsphere.drivers.mock.parts import part_mesh
from viewsphere.drivers.mock.world import Part
from viewsphere.geometry.mesh import Mesh
from viewsphere.io.documents import read_json
from viewsphere.io.files import write_file
from viewsphere.io.mesh_files import write_ply

_CATALOGUE = 12
_HOUSEHOLD_THINGS = 60
_GAP_MM = 4.0
_GROUPS = ((2, 4), (6, 7), (14, 18))
"""The fewest and the most things in an arrangement, in turn."""


def scene_ids(number: int, seed: int) -> tuple[int, ...]:
    if number == 1:
        return 1, 2, 3
    return tuple(sorted(np.random.default_rng([seed, number]).choice(_CATALOGUE, 3, replace=False) + 1))


@lru_cache(maxsize=8)
def scene_parts(obj_ids: tuple[int, ...], seed: int, radius: float) -> tuple[Part, ...]:
    return tuple(arrange([int(obj_id) for obj_id in obj_ids], seed=seed, radius=radius, gap=_GAP_MM))


def lone_object(obj_id: int, flipped: bool, seed: int) -> Part:
    """Near the centre, as a hand would put it."""
    x, y, degrees = np.random.default_rng([seed, obj_id, flipped]).uniform((-4, -4, 0), (4, 4, 360))
    mesh = part_mesh(obj_id)
    return Part(obj_id, mesh, resting(mesh, x, y, degrees, flipped))


@lru_cache(maxsize=2)
def household_things(seed: int) -> dict[int, Mesh]:
    return {n: household_thing(np.random.default_rng([seed, n])) for n in range(1, _HOUSEHOLD_THINGS + 1)}


@lru_cache(maxsize=2)
def household_heap(seed: int, number: int, snapshot: int) -> tuple[Part, ...]:
    random, things = np.random.default_rng([seed, number, snapshot]), household_things(seed)
    fewest, most = _GROUPS[snapshot % len(_GROUPS)]
    ids = random.choice(list(things), random.integers(fewest, most + 1), replace=False).tolist()
    poses = heap_up([things[obj_id] for obj_id in ids], random, spread=90 + 9 * len(ids), piled=0.25)
    return tuple(Part(obj_id, things[obj_id], T) for obj_id, T in zip(ids, poses, strict=True))


def write_models(folder: Path, meshes: Mapping[int, Mesh]) -> None:
    for obj_id, mesh in meshes.items():
        if not (file := folder / "models" / f"obj_{obj_id:02d}.ply").exists():
            write_ply(file, mesh)


def add_snapshot_poses(file: Path, snapshot: int, parts: Sequence[Part], T_camera_world: Array) -> None:
    """In the form of BOP's scene_gt.json."""
    poses = read_json(file) if file.exists() else {}
    placed = ((part.obj_id, (T_camera_world @ part.T_world_model).round(9)) for part in parts)
    poses[str(snapshot)] = [
        {"obj_id": obj_id, "cam_R_m2c": T[:3, :3].ravel().tolist(), "cam_t_m2c": T[:3, 3].tolist()}
        for obj_id, T in placed
    ]
    write_file(file, json.dumps(poses))


def write_models_and_poses(folder: Path, name: str, placed: list[tuple[Part, bool]]) -> None:
    """For `viewsphere annotate --poses`. Each part comes with whether it is the flipped half."""
    write_models(folder, {part.obj_id: part.mesh for part, _ in placed})
    objects = [
        {"obj_id": part.obj_id, "flipped": flipped, "T_world_model": part.T_world_model.round(9).tolist()}
        for part, flipped in placed
    ]
    text = yaml.safe_dump({"format_version": 1, "objects": objects}, default_flow_style=None, sort_keys=False)
    write_file(folder / "poses" / f"{name}.yml", f"# Where the simulated rig places the parts.\n{text}")
