"""Fusion beside Open3D's CPU volumes: the same depth images in memory, voxels and band, to a mesh.

OPEN3D_PYTHON names a Python that has Open3D.
"""

import json
import os
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.timing import Row, timed
from viewsphere.drivers.mock.clutter import arrange
from viewsphere.drivers.mock.posed import posed_scene, ring_poses
from viewsphere.drivers.mock.world import turntable_world
from viewsphere.geometry.mesh import join
from viewsphere.geometry.surface import distances_to
from viewsphere.reconstruction.fusion import fuse

BOUNDS = np.array([[-100.0, -100, -20], [100, 100, 180]])


def run(large):
    world = turntable_world(arrange([1, 2, 3, 4], seed=11, radius=90, gap=5))
    truth = join([part.mesh.transformed(part.T_world_model) for part in world.parts])

    def error(vertices):
        # The parts only: the table is easy, and would hide them.
        return distances_to(truth, vertices[vertices[:, 2] > 2]).mean()

    for step in (30, 10) if large else (30,):
        scene = posed_scene(world, ring_poses((75, 45, 15), step))
        depths = [view.depth() for view in scene.views]
        views = [replace(view, depth=depth.view) for view, depth in zip(scene.views, depths, strict=True)]
        seconds, mesh = timed(lambda views=views: fuse(views, BOUNDS, colours=False), 5)
        feature = f"fuse {len(views)} views of 1280×1024, 1 mm voxels"
        ours = f"surface error {error(mesh.vertices):.3f} mm"
        if "OPEN3D_PYTHON" not in os.environ:
            yield Row(feature, seconds, remark=f"{ours}; set OPEN3D_PYTHON to run the peer")
            continue
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            job = {"K": views[0].K, "poses": scene.true_poses, "bounds": BOUNDS, "voxel": 1, "truncation": 4}
            np.savez(folder / "job.npz", depths=depths, **job)
            script = Path(__file__).with_name("peer_open3d.py")
            subprocess.run([os.environ["OPEN3D_PYTHON"], script, folder], check=True)
            for name, taken in json.loads((folder / "seconds.json").read_text()).items():
                if len(vertices := np.load(folder / f"{name}.npy")):
                    yield Row(
                        feature, seconds, f"Open3D {name}", taken, f"{ours} against {error(vertices):.3f}"
                    )
                else:  # ScalableTSDFVolume does so in Open3D 0.20.0, and works in 0.19.0
                    yield Row(feature, seconds, f"Open3D {name}", remark="the peer gave no surface")
