"""Simulated cluttered scenes, written as a dataset, for the benchmarks of masks, scoring and localisation."""

import numpy as np

from tests.support.reference import SHARED
from viewsphere.dataset.views import SequenceId
from viewsphere.dataset.writing.writer import SequenceWriter
from viewsphere.drivers.mock.clutter import arrange
from viewsphere.drivers.mock.parts import part_mesh
from viewsphere.drivers.mock.posed import posed_scene
from viewsphere.drivers.mock.world import turntable_world
from viewsphere.geometry.transforms import orbit
from viewsphere.io.mesh_files import read_mesh


def catalogue(tless=True):
    """The T-LESS CAD models where the reference data is at hand, else the simulator's parts."""
    files = sorted((SHARED / "data/tless/models_cad").glob("obj_*.ply")) if tless else []
    return {int(f.stem[4:]): read_mesh(f) for f in files} or {i: part_mesh(i) for i in range(1, 11)}


def write_scenes(root, meshes, seeds, views, format="tless"):
    """A scene for each seed: 5 to 18 parts with repeats, touching and stacked, and 2 to 4 distractors."""
    for number, seed in enumerate(seeds, 1):
        random = np.random.default_rng(seed)
        count = int(random.integers(5, 19))
        ids = random.choice(random.choice(list(meshes), min(count, 6), replace=False), count).tolist()
        extras = {"stacked": count // 4, "distractors": int(random.integers(2, 5))}
        parts = arrange(ids, meshes, seed=seed, radius=110 + 3 * count, **extras)
        elevations = np.resize(random.permutation([75, 65, 55, 45, 35, 25, 15]), views)
        poses = [orbit(elevation, random.uniform(0, 360), 780) for elevation in elevations]
        scene = posed_scene(turntable_world(parts), poses, crop=(720, 540), seed=seed)
        with SequenceWriter(
            root, format, SequenceId("test", "primesense", number), {"cad": scene.models}
        ) as writer:
            for view in scene.views:
                writer.add(view)
