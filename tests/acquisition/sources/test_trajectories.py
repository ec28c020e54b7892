"""`import --trajectory`: the images check the poses, give them a scale and a level world, and refine them."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.calibration.scenes import gap
from tests.manual import commands
from tests.support.filmed_sheet import FAMILY, MARKER_MM, depth_picture, picture, walk
from tests.support.trajectory_files import ELSEWHERE, linemod_by_trajectory, nerf, text, tum, write_colmap
from viewsphere import CameraModel, FitError, InputError, open_dataset
from viewsphere.acquisition import Recording, import_folder, posed_views
from viewsphere.calibration.trajectory import solve
from viewsphere.geometry.transforms import from_vector, invert, mean_transform, turn
from viewsphere.io.files import write_file
from viewsphere.io.images import write_image

CAMERA = CameraModel(width=400, height=300, fx=420, fy=420, cx=203, cy=148, distortion=(0.1, -0.2, 0, 0))
PATH = walk(2, shake_degrees=0.5, elevations=(50, 65))
POSES = np.array([PATH(0.4 * step) for step in range(8)])
NAMES = [f"{number}.png" for number in range(len(POSES))]


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    """`colour/` and `rgbd/`, whose depth is 2% too long."""
    folder = tmp_path_factory.mktemp("pictures")
    for number, T in enumerate(POSES):
        for kind in ("colour", "rgbd"):
            write_image(
                folder / kind / "rgb" / NAMES[number], picture(lambda _, T=T: T, 0, CAMERA, seed=number)
            )
        write_image(folder / "rgbd/depth" / NAMES[number], np.uint16(depth_picture(T, CAMERA) * 1.02))
    write_file(folder / "camera.json", nerf(POSES, NAMES, CAMERA, 1))
    return folder


@pytest.fixture
def run(pictures, tmp_path):
    def run(content, source="rgbd", name="poses.txt", **options):
        write_file(tmp_path / name, content)
        options = {"camera": pictures / "camera.json", "kind": "object", "number": 1} | options
        return import_folder(pictures / source, tmp_path / "rec", trajectory=tmp_path / name, **options)

    return run


def poses_of(imported):
    return {view.number: view.T_camera_world for view in posed_views(imported.recording)["camera"]}


def disagreement(poses, truth):
    """How far the views put the scene from each other, on average. A change of world does not count."""
    T_world_true = mean_transform(invert(poses) @ truth)
    return np.mean([gap(T @ T_world_true, true) for T, true in zip(poses, truth, strict=True)])


def test_exact_poses_and_their_world_are_kept_and_depth_is_brought_to_them(run, cli, tmp_path):
    imported = run(tum(POSES), kind="scene")
    assert np.allclose(list(poses_of(imported).values()), POSES, atol=1e-4)
    cli("build", tmp_path / "rec", "-o", tmp_path / "dataset")
    view = next(iter(open_dataset(tmp_path / "dataset").views()))
    assert view.depth()[148, 203] == pytest.approx(depth_picture(POSES[0], CAMERA)[148, 203], abs=2.5)
    assert "no markers to calibrate" in cli("calibrate", "rig", tmp_path / "rec", status=1).err


@pytest.mark.parametrize(
    ("source", "options", "scale"),
    [("rgbd", {}, 1.02), ("colour", {"marker_size": MARKER_MM, "family": FAMILY}, 1)],
)
def test_an_unknown_scale_is_measured_and_the_world_is_levelled(run, source, options, scale):
    content = nerf(POSES @ ELSEWHERE, NAMES, CAMERA, 271)
    found = invert(np.array(list(poses_of(run(content, source, "t.json", camera=None, **options)).values())))
    heights, true = found[:, 2, 3], invert(POSES)
    assert np.allclose(heights, scale * true[:, 2, 3], atol=2) and np.allclose(
        found[:, 2, :3], true[:, 2, :3], atol=0.01
    )
    assert np.abs(invert(found)[:, :2, 3] - POSES[:, :2, 3]).max() < 25


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (tum(invert(POSES)), {}, "--trajectory-direction world-to-camera --trajectory-axes opencv"),
        (tum(turn((1, 0, 0), 180) @ POSES), {}, "--trajectory-axes opengl"),
        (text(np.loadtxt(tum(POSES).splitlines())[:, [0, 1, 2, 3, 7, 4, 5, 6]]), {}, "Put w last"),
        (tum(POSES[[3, 6, 0, 5, 2, 7, 1, 4]]), {}, "No other direction or axes fit"),
        (tum(POSES, unit=1), {}, "going by depth.*--trajectory-unit mm"),
        (tum(POSES, unit=700), {}, "going by depth.*--trajectory-unit unknown"),
        (tum(POSES, unit=1), {"source": "colour"}, "from the camera.*--trajectory-unit"),
        (nerf(POSES, NAMES, CAMERA, 1), {"source": "colour", "name": "t.json"}, "its scale is unknown"),
        (nerf(POSES, NAMES, CAMERA, 1), {"name": "t.json", "depth_scale": 100}, "Check --depth-scale"),
    ],
    ids=[
        "direction",
        "axes",
        "quaternion",
        "order",
        "unit",
        "scale",
        "unit without depth",
        "no scale",
        "depth",
    ],
)
def test_a_wrong_reading_is_refused_with_the_one_that_fits(run, tmp_path, content, options, cause):
    with pytest.raises(FitError, match=cause):
        run(content, **options)
    assert not (tmp_path / "rec").exists()


@pytest.mark.parametrize("batch", [100, pytest.param(4, marks=pytest.mark.slow)])
def test_rough_poses_are_refined(run, monkeypatch, batch):
    monkeypatch.setattr(solve, "_BATCH", batch)
    rough = from_vector(np.random.default_rng(1).normal(0, [0.006] * 3 + [1.5] * 3, (8, 6))) @ POSES
    found = np.array(list(poses_of(run(tum(rough))).values()))
    assert disagreement(found[:: -(-8 // batch)], POSES[:: -(-8 // batch)]) < disagreement(rough, POSES) / 4


@pytest.mark.slow
@pytest.mark.parametrize("wrong", [[3], [6, 7]])
def test_a_lost_pose_and_a_tracker_that_jumps_leave_gaps(run, wrong):
    poses = POSES.copy()
    poses[wrong] = poses[wrong] @ turn((0, 1, 0), 4, (0, 0, 300))
    imported = run(tum(poses))
    assert set(poses_of(imported)) == set(range(8)) - set(wrong) and "contradict" in imported.notices[-1]


@pytest.mark.slow
def test_a_flipped_half_is_added_and_nothing_else(run, pictures, tmp_path):
    run(tum(POSES))
    with pytest.raises(InputError, match="has its poses from a trajectory"):
        import_folder(pictures / "rgbd", tmp_path / "rec", kind="object", number=1, flipped=True)
    with pytest.raises(InputError, match="takes no other"):
        run(tum(POSES), sensor="second")
    with pytest.raises(FitError):
        run(tum(invert(POSES)), flipped=True)
    poses = poses_of(run(tum(POSES @ ELSEWHERE), flipped=True))
    assert len(poses) == 16 and invert(poses[8])[2, 3] == pytest.approx(invert(POSES[0])[2, 3], abs=2)


@pytest.mark.slow
def test_the_pages_commands(cli, pictures, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(pictures / "rgbd", "pictures"), shutil.copy(pictures / "camera.json", ".")
    write_file(Path("poses.txt"), tum(POSES))
    write_colmap(Path("colmap"), POSES, NAMES, CAMERA, 90)
    assert [cli(*arguments, "--json").json["views"] for arguments in commands("trajectories.md")] == [8, 8]


def test_the_first_stored_format_opens(tmp_path):
    """The sample is never made again."""
    samples = Path(__file__).parents[2] / "samples"
    folder = shutil.copytree(samples / "recording-1", tmp_path / "rec")
    shutil.copy(samples / "trajectory-1/trajectory.json", folder)
    views = posed_views(Recording.open(folder))["camera"]
    assert [view.number for view in views] == [0, 1] and views[0].error_mm == 0.4
    assert np.allclose(views[0].T_camera_world[:3, 3], (162.64, 0, 260), atol=0.5)
    assert views[0].depth()[60, 80] == pytest.approx(1.024 * 259, abs=0.1)


@pytest.mark.slow
def test_real_pictures_with_a_colmap_model_annotate_as_well_as_their_dataset(shared, tmp_path):
    tally = linemod_by_trajectory(2, tmp_path)
    assert (tally["right"], tally["wrong"]) == (7, 0)
