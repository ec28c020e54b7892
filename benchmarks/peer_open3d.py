"""Fuses saved depth images with each of Open3D's CPU volumes. Runs in Open3D's own environment."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import open3d as o3d

folder = Path(sys.argv[1])
job = dict(np.load(folder / "job.npz"))
K, (low, high) = job["K"], job["bounds"] / 1000
voxel, band = float(job["voxel"]) / 1000, float(job["truncation"]) / 1000
poses = job["poses"].copy()
poses[:, :3, 3] /= 1000
depths = job["depths"]
height, width = depths[0].shape
legacy = o3d.pipelines.integration
NO_COLOUR = legacy.TSDFVolumeColorType.NoColor


def within_bounds(depth, T):
    """Sparse volumes take no bounds, so they are given only the pixels inside, free of charge."""
    v, u = np.indices(depth.shape)
    rays = np.dstack([u, v, np.ones_like(u)]) @ np.linalg.inv(K).T
    points = (rays * depth[..., None] / 1000 - T[:3, 3]) @ T[:3, :3]
    return np.where(((points > low) & (points < high)).all(2), depth, 0).astype(np.float32)


cropped = [within_bounds(depth, T) for depth, T in zip(depths, poses, strict=True)]


def legacy_volume(volume):
    camera = o3d.camera.PinholeCameraIntrinsic(width, height, K)
    blank = o3d.geometry.Image(np.zeros((height, width, 3), np.uint8))
    frames = [
        o3d.geometry.RGBDImage.create_from_color_and_depth(
            blank, o3d.geometry.Image(depth / 1000), 1.0, 3.0, False
        )
        for depth in cropped
    ]
    start = time.perf_counter()
    for frame, T in zip(frames, poses, strict=True):
        volume.integrate(frame, camera, T)
    return np.asarray(volume.extract_triangle_mesh().vertices), time.perf_counter() - start


def block_grid(side):
    frames = [o3d.t.geometry.Image(o3d.core.Tensor(depth)) for depth in cropped]
    kinds, camera = (o3d.core.float32,) * 2, o3d.core.Tensor(K)
    grid = o3d.t.geometry.VoxelBlockGrid(("tsdf", "weight"), kinds, (1, 1), voxel, side, 8_000_000 // side**3)
    start = time.perf_counter()
    for frame, T in zip(frames, poses, strict=True):
        settings = (camera, o3d.core.Tensor(T), 1000.0, 3.0, band / voxel)
        grid.integrate(grid.compute_unique_block_coordinates(frame, *settings), frame, *settings)
    return grid.extract_triangle_mesh().vertex.positions.numpy(), time.perf_counter() - start


side = float((high - low).max())
volumes = {
    "UniformTSDFVolume": lambda: legacy_volume(
        legacy.UniformTSDFVolume(side, round(side / voxel), band, NO_COLOUR, low[:, None])
    ),
    "ScalableTSDFVolume": lambda: legacy_volume(legacy.ScalableTSDFVolume(voxel, band, NO_COLOUR)),
    "VoxelBlockGrid 16": lambda: block_grid(16),
    "VoxelBlockGrid 8": lambda: block_grid(8),
    "VoxelBlockGrid 4": lambda: block_grid(4),
}
seconds = {}
for name, run in volumes.items():
    runs = [run() for _ in range(1 if name.endswith("Volume") else 3)]
    seconds[name] = min(taken for _, taken in runs)
    np.save(folder / f"{name}.npy", runs[0][0] * 1000)
(folder / "seconds.json").write_text(json.dumps(seconds))
