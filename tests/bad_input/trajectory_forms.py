"""A trajectory in each of its forms, and what the fuzzer runs on them."""

from pathlib import Path

import numpy as np

from tests.support.filmed_sheet import PHONE, film, walk
from tests.support.trajectory_files import in_units, nerf, text, tum, write_colmap
from viewsphere.acquisition.sources.copying import CopiedFrame
from viewsphere.acquisition.sources.trajectories import open_trajectory
from viewsphere.acquisition.sources.trajectory_matching import place_frames
from viewsphere.geometry.transforms import invert, is_rotation
from viewsphere.io.files import write_file

NAMES = ["000.png", "001.png", "002.png"]
CAMERA = PHONE.model_copy(update={"width": 320, "height": 240, "fx": 330, "fy": 330, "cx": 160, "cy": 120})
IMPORT = "import in --camera camera.json --trajectory poses.txt --scene 1 -o out"


def _path(seconds):
    return walk(2)(seconds / 12)


def forms(cli):
    poses = [_path(seconds) for seconds in (0, 5, 10)]
    matrices = invert(in_units(poses, 1000))
    write_file(Path("tum/poses.txt"), tum(poses, [10.0, 10.1, 10.2]))
    write_file(Path("rows/poses.txt"), text(matrices.reshape(-1, 4)))
    write_file(Path("list/poses.json"), str(matrices.tolist()))
    write_file(Path("nerf/transforms.json"), nerf(poses, NAMES, CAMERA, 70))
    np.save("list/poses.npy", matrices)
    for name, T in zip(NAMES, matrices, strict=True):
        write_file(Path("folder", name).with_suffix(".txt"), text(T))
    for binary in (False, True):
        write_colmap(folder := Path(f"colmap-{binary}"), poses, NAMES, CAMERA, 70, binary)
        for unread in set(folder.iterdir()) - {*folder.glob("images.*"), *folder.glob("cameras.*")}:
            unread.unlink()


def read(file):
    is_part = file.parent.name.startswith(("colmap", "folder"))
    trajectory = open_trajectory(file.parent if is_part else file, CAMERA.size, None, None, None)
    frames = [CopiedFrame("", 10.03 + index / 20, name, index) for index, name in enumerate(NAMES)]
    for place in filter(None, place_frames(trajectory.file, frames, len(frames))):
        T = place.matrix(trajectory.file.matrices)
        assert np.isnan(T).any() or is_rotation(T[:3, :3])
    if trajectory.file.cameras:
        trajectory.camera()


def pictures(cli):
    poses = film(Path("in"), _path, len(NAMES), camera=CAMERA)
    write_file(Path("camera.json"), nerf(poses, NAMES, CAMERA, 1))
    write_file(Path("poses.txt"), tum(poses))


def recording(cli):
    pictures(cli)
    cli(IMPORT.replace("-o out", "-o rec"))
