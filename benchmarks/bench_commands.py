"""Each command that reads data, and its Python call, on real inputs and on the same inputs ten times over.

A command's time includes starting Python and loading the kernels. The Python call is timed after both.
"""

import json
import shutil
import tempfile
from pathlib import Path

import viewsphere
from benchmarks.image_folders import repeated
from benchmarks.timing import Row, measured, timed
from tests.support.real_scenes import DATA
from viewsphere import acquisition, calibration
from viewsphere.io.images import read_grey

FAMILY = "DICT_6X6_250"


def run(large):
    if not DATA.is_dir():
        yield Row("commands on real data", remark="../shared is absent")
        return
    for jobs in (hand_held_jobs, rgbd_jobs, annotation_jobs, dataset_jobs, image_jobs):
        for times in (1, 10) if large else (1,):
            yield from rows(jobs, times)


def rows(jobs, times):
    """A job is a title, the command's arguments and the Python call. Both sides get a folder of their own."""
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        for (title, arguments, _), (_, _, call) in zip(
            jobs(Path(one), times), jobs(Path(other), times), strict=True
        ):
            wall, cpu, peak = measured(*arguments)
            yield Row(title, wall, remark=f"{cpu:.1f} CPU-s, {peak:.0f} MB; Python {timed(call)[0]:.2f} s")


def linked(files, times, out):
    out.mkdir(parents=True)
    for number, file in enumerate(sorted(files) * times):
        (out / f"{number:05d}{file.suffix}").symlink_to(file)
    return sorted(out.iterdir())


def hand_held_jobs(folder, times):
    """Phone pictures, with no camera file and no depth."""
    pictures, recording = folder / "pictures", folder / "rec"
    count = len(linked((DATA / "phone_box/rgb").iterdir(), times, pictures))
    yield (
        f"import, {count} phone pictures",
        ("import", pictures, "--marker-size", 35, "--object", 1, "-o", recording),
        lambda: acquisition.import_folder(pictures, recording, kind="object", number=1, marker_size=35),
    )
    yield from recording_jobs(folder, f"{count} phone pictures")


def rgbd_jobs(folder, times):
    """Hand-held RGB-D frames with loose markers."""
    frames, recording = repeated(DATA / "aruco_rgbd", times, folder / "frames"), folder / "rec"
    camera = DATA / "aruco_rgbd/intrinsics.json"
    yield (
        f"import, {39 * times} RGB-D frames",
        ("import", frames, "--camera", camera, "--object", 1, "-o", recording),
        lambda: acquisition.import_folder(frames, recording, kind="object", number=1, camera=camera),
    )
    yield from recording_jobs(folder, f"{39 * times} RGB-D frames")


def recording_jobs(folder, what):
    recording, dataset = folder / "rec", folder / "set"
    yield (
        f"calibrate rig, {what}",
        ("calibrate", "rig", recording),
        lambda: acquisition.calibrate_rig([recording]),
    )
    yield (
        f"build, {what}",
        ("build", recording, "-o", dataset),
        lambda: acquisition.build_dataset([recording], dataset),
    )
    yield (
        f"reconstruct, {what}",
        ("reconstruct", recording, "-o", folder / "model.ply"),
        lambda: acquisition.reconstruct_recording(recording),
    )


def annotation_jobs(folder, times):
    frames, recording = repeated(DATA / "desk", times, folder / "frames"), folder / "rec"
    options = {"camera": DATA / "desk/camera.json", "marker_size": 95.5}
    acquisition.import_folder(frames, recording, kind="scene", number=1, **options)
    yield (
        f"annotate, {25 * times} desk frames, calibration included",
        ("annotate", recording, "--models", DATA / "desk/models", "--objects", "1,2", "--unit", "m"),
        lambda: acquisition.annotate_recording(recording, DATA / "desk/models", [1, 2], unit="m"),
    )


def dataset_jobs(folder, times):
    """The first LINEMOD scene, under several scene numbers."""
    dataset, results, scene = folder / "linemod", folder / "results.csv", DATA / "linemod/test/000001"
    shutil.copytree(DATA / "linemod/models", dataset / "models")
    for number in range(times):
        shutil.copytree(scene, dataset / f"test/{number + 1:06d}")
    what = f"{times * len(json.loads((scene / 'scene_camera.json').read_text()))} LINEMOD images"
    yield f"check, {what}", ("check", dataset), lambda: viewsphere.check_dataset(dataset)
    for format in ("tless", "foundationpose", "yolo", "colmap", "nerfstudio"):
        out = folder / format
        yield (
            f"convert to {format}, {what}",
            ("convert", dataset, "-o", out, "--format", format),
            lambda out=out, format=format: viewsphere.convert_dataset(dataset, out, format),
        )
    yield (
        f"localize, {what}",
        ("localize", dataset, "-o", results),
        lambda: viewsphere.localize(dataset, results),
    )
    yield (
        f"evaluate poses, {what}",
        ("evaluate", "poses", dataset, results),
        lambda: viewsphere.evaluate_poses(dataset, results),
    )


def image_jobs(folder, times):
    pictures = linked((DATA / "phone_box/rgb").iterdir(), times, folder / "pictures")
    yield (
        f"detect, {len(pictures)} phone pictures",
        ("detect", *pictures, "--family", FAMILY, "--json"),
        lambda: [calibration.detect_markers(read_grey(file), FAMILY) for file in pictures],
    )
    boards = linked((DATA / "checkerboard").glob("left*"), times, folder / "boards")
    yield (
        f"calibrate intrinsics, {len(boards)} checkerboards",
        (
            "calibrate",
            "intrinsics",
            folder / "boards",
            "--board",
            "9x6",
            "--square",
            25,
            "-o",
            folder / "k.yml",
        ),
        lambda: calibration.calibrate_intrinsics(boards, calibration.Board(columns=9, rows=6, square=25)),
    )
    clouds = linked((DATA / "mosd/pcd").iterdir(), times, folder / "clouds")
    yield (
        f"segment, {len(clouds)} point clouds",
        ("segment", *clouds, "-o", folder / "labels"),
        lambda: [viewsphere.segment(viewsphere.read_cloud(file)) for file in clouds],
    )
