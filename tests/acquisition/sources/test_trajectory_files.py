"""Each form of trajectory gives the poses that it was written from, each for its own frame."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.support.filmed_sheet import PHONE, walk
from tests.support.trajectory_files import in_units, nerf, text, tum, write_colmap
from viewsphere import InputError
from viewsphere.acquisition.sources.copying import CopiedFrame
from viewsphere.acquisition.sources.trajectories import open_trajectory
from viewsphere.acquisition.sources.trajectory_matching import place_frames
from viewsphere.geometry.transforms import invert
from viewsphere.io.files import write_file

PATH = walk(1, shake_degrees=0)
POSES = np.array([PATH(seconds) for seconds in range(4)])
MATRICES = invert(in_units(POSES, 1000))
NAMES = [f"my picture {number}.jpg" for number in (8, 9, 10, 11)]
FRAMES = [CopiedFrame("", None, f"rgb/{name}", index) for index, name in enumerate(NAMES)]


def read(path, frames=FRAMES, count=None, direction=None, axes=None, unit=None):
    """Each frame's T_camera_world, with metres for a unit that the format leaves open."""
    file = open_trajectory(Path(path), PHONE.size, direction, axes, unit).file
    places = place_frames(file, frames, count or len(frames))
    matrices = [place.matrix(file.matrices) if place else np.full((4, 4), np.nan) for place in places]
    return in_units(file.reading.poses(np.array(matrices)), 1 / (file.unit_mm or 1000))


TEXTS = {
    "tum.txt": tum(POSES),
    "backwards.txt": tum(POSES[::-1], [7.5, 5.5, 3.5, 1.5]),
    "by number.txt": tum([POSES[3], *POSES], [2, 8, 9, 10, 11]),
    "excel.csv": "\ufefftime;x;y;z;qx;qy;qz;qw\r\n"
    + tum(POSES).replace(" ", ";").replace(".", ",")
    + ";;;;\n",
    "named.csv": "qw,frame,x,y,z,qx,qy,qz\n" + text(np.roll(np.loadtxt(tum(POSES).splitlines()), 1, 1)),
    "rows.txt": text(MATRICES.reshape(-1, 4)),
    "three rows.txt": text(MATRICES[:, :3].reshape(-1, 4)),
    "kitti.txt": text(MATRICES[:, :3].reshape(-1, 12)),
    "columns.csv": text(MATRICES.mT.reshape(-1, 16)).replace(" ", ", "),
    "numbered.txt": text(np.column_stack([range(4), MATRICES.reshape(-1, 16)])),
    "open3d.log": "".join(f"{i} {i} {i + 1}\n{text(T)}" for i, T in enumerate(MATRICES)),
    "list.json": json.dumps(MATRICES.tolist()),
    "transforms.json": nerf(POSES, [Path(name).stem for name in NAMES], PHONE, 1000),
}


@pytest.mark.parametrize("name", TEXTS)
def test_text_forms(tmp_path, name):
    write_file(tmp_path / name, TEXTS[name])
    assert np.allclose(read(tmp_path / name), POSES, atol=1e-4)


def test_arrays_and_folders(tmp_path):
    np.save(tmp_path / "poses.npy", MATRICES)
    for number, T in zip((8, 9, 10, 11), MATRICES, strict=True):
        write_file(tmp_path / f"pose/frame-{number:06d}.pose.txt", text(T if number != 9 else T - np.inf))
    assert np.allclose(read(tmp_path / "poses.npy"), POSES)
    found = read(tmp_path / "pose", FRAMES[1:], 4)
    assert np.isnan(found[0]).all() and np.allclose(found[1:], POSES[2:], atol=1e-4)


@pytest.mark.parametrize("binary", [True, False])
def test_a_colmap_model_with_its_lens(tmp_path, binary):
    write_colmap(tmp_path / "sparse/0", POSES[:3], NAMES[:3], PHONE, 1000, binary)
    found, trajectory = read(tmp_path), open_trajectory(tmp_path, PHONE.size, None, None, None)
    assert np.allclose(found[:3], POSES[:3]) and np.isnan(found[3]).all()
    assert np.allclose(trajectory.camera().packed, PHONE.packed) and trajectory.file.unit_mm is None


def test_the_options_override_the_format(tmp_path):
    forwards_left_up = POSES[:, [2, 0, 1, 3]] * np.array([1, -1, -1, 1])[:, None]
    write_file(tmp_path / "arm.txt", text(in_units(forwards_left_up, 25.4).reshape(-1, 16)))
    for unit in ("IN", "25.4"):
        found = read(tmp_path / "arm.txt", direction="World-to-camera", axes="ROS", unit=unit)
        assert np.allclose(found, POSES, atol=1e-4)


@pytest.mark.parametrize("per_second", [1, 1e9])
def test_poses_are_interpolated_to_the_frames_times_but_not_across_a_gap(tmp_path, per_second):
    moments = np.r_[0:1:0.02, 2:3:0.02]
    write_file(tmp_path / "t.txt", tum([PATH(t) for t in moments], (1.7e9 + moments) * per_second))
    frames = [
        CopiedFrame("", 1.7e9 + t, f"a.bag, frame {i}", i) for i, t in enumerate((0.113, 1.5, 2.507, 9))
    ]
    found = read(tmp_path / "t.txt", frames)
    assert np.allclose(found[::2], [PATH(0.113), PATH(2.507)], atol=0.02) and np.isnan(found[1::2]).all()


def test_a_videos_chosen_frames_take_the_poses_of_their_places(tmp_path):
    write_file(tmp_path / "t.txt", TEXTS["rows.txt"])
    frames = [CopiedFrame("", index / 30, f"a.mp4, frame {index}", index) for index in (1, 3)]
    assert np.allclose(read(tmp_path / "t.txt", frames, 4), POSES[1::2], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.txt", "", "0 poses"),
        ("t.txt", "n/a 1 2 3 0 0 0 1\n" + tum(POSES), "line 1: expected numbers"),
        ("t.txt", text(MATRICES[:3].reshape(-1, 16)), "3 poses for 4 frames"),
        ("t.txt", text(np.ones((4, 6))), "rows have 6 numbers"),
        ("t.txt", tum(POSES) + "4 1 2\n", "line 6: 3 numbers"),
        ("t.txt", tum(POSES) + "4 1 2 x 0 0 0 1\n", "line 6: expected numbers"),
        ("t.txt", tum(POSES) + "4 0 0 0 1 50 20 400\n", "pose 5 is not a right-handed rotation"),
        ("t.txt", text((MATRICES * (1, 1, -1, 1)).reshape(-1, 4)), "pose 1 is not a right-handed rotation"),
        ("t.json", nerf(POSES, ["left/a", "right/a", "b", "c"], PHONE, 1), "several poses for 'a'"),
        ("t.npy", b"\x80\x04K\x01.", "not an array of poses"),
        ("images.bin", b"\xff" * 90, "cut short"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_what_cannot_be_read_is_named(tmp_path, name, content, cause):
    write_file(tmp_path / name, content)
    with pytest.raises(InputError, match=cause):
        read(tmp_path / name)
