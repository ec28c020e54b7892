"""Labelled table-top frames from a recording or a folder: by the user's label images, or by object poses."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from viewsphere.acquisition.ground_truth.store import load_annotations
from viewsphere.acquisition.recording.loaded_frame import LoadedFrame
from viewsphere.acquisition.recording.store import Recording, StoredFrame
from viewsphere.arrays import Array
from viewsphere.dataset.models import leading_models
from viewsphere.dataset.tables import read_truths
from viewsphere.dataset.views import PosedView
from viewsphere.errors import InputError
from viewsphere.geometry.camera import CameraModel, project_pinhole, windowed
from viewsphere.geometry.mesh import Mesh
from viewsphere.geometry.render import render
from viewsphere.geometry.transforms import invert, rigid
from viewsphere.io.cad import read_models
from viewsphere.io.point_clouds import Cloud, distorts, pixel_rays
from viewsphere.segmentation.data.frames import CameraSource, TabletopFrame, find_frames
from viewsphere.segmentation.data.labelled_sets import attach_labels, label_folder
from viewsphere.segmentation.data.labels import Convention

_HIDDEN_MM = 15
"""Depth that is nearer than a model by this much shows something else in front of it."""
_MOST_MISMATCHED = 0.5
"""If this share of the models' pixels disagrees with the depth, the poses are not this frame's."""
Placed = Sequence[tuple[Mesh, Array]]


def tabletop_frames(
    source: Path,
    *,
    labels: Path | None = None,
    convention: Convention | None = None,
    poses: Path | None = None,
    models: Path | None = None,
    sensor: str | None = None,
    camera: CameraSource | None = None,
) -> list[TabletopFrame]:
    """Labels come from `poses` and `models`, from `labels`, or else from what `source` itself holds.

    That is a label/ folder, or the annotations of a turntable recording.
    """
    if (poses is None) != (models is None) or (poses and labels):
        raise InputError("Give either --labels, or --poses together with --models.")
    if (source / "recording.json").exists():
        recording = Recording.open(source)
        sensor = _depth_sensor(recording, sensor)
        if not poses and not labels:
            return _annotated_frames(recording, sensor)
        frames = [
            TabletopFrame(
                f"{number:04d}", source / stored.rgb, partial(_raw_cloud, recording, sensor, stored)
            )
            for number, view in recording.views().items()
            if (stored := view.frames.get(sensor))
        ]
    else:
        frames = find_frames([source], camera)
    if poses and models:
        return _labelled_by_poses(frames, poses, models)
    if folder := labels or (source.is_dir() and label_folder(source)):
        return attach_labels(frames, folder, convention)
    if frames[0].source.suffix.lower() == ".pcd":
        return attach_labels(frames, frames[0].source.parent, convention)
    raise InputError(
        f"{source} has no label/ folder. Give --labels FOLDER, or --poses FILE and --models FOLDER."
    )


def _depth_sensor(recording: Recording, name: str | None) -> str:
    names = [name for name, sensor in recording.manifest.sensors.items() if sensor.depth_scale]
    if not names:
        raise InputError(f"{recording.path} has no depth, which a table-top set needs.")
    if name in names or (name is None and len(names) == 1):
        return name or names[0]
    raise InputError(f"{recording.path}: choose one of its depth sensors with --sensor: {', '.join(names)}.")


def _raw_cloud(recording: Recording, sensor: str, stored: StoredFrame, colour: bool) -> Cloud:
    if recording.manifest.sensors[sensor].camera_is_guess:
        raise InputError(
            f"{recording.path} has no camera file, which raw frames need. Import it again with --camera."
        )
    images = LoadedFrame(recording, sensor, stored)
    if (depth := images.depth()) is None:
        raise InputError(f"{recording.path / stored.rgb}: the frame has no depth.")
    rgb = images.rgb() if colour else None
    return Cloud.from_depth(depth, recording.manifest.sensors[sensor].camera, rgb)


def _annotated_frames(recording: Recording, sensor: str) -> list[TabletopFrame]:
    """One annotation labels every view of a turntable recording."""
    from viewsphere.acquisition.recording.undistortion import posed_views

    annotations = load_annotations(recording)
    if annotations is None:
        remedy = "" if recording.manifest.kind == "snapshots" else ", or run `viewsphere annotate`"
        raise InputError(
            f"{recording.path} has no labels."
            f" Give --labels FOLDER, or --poses FILE and --models FOLDER{remedy}."
        )
    if unsure := [p.id for p in annotations.placements if p.pose is None or p.doubtful]:
        raise InputError(
            f"{recording.path}: instance {unsure[0]} is missing or in doubt, so its labels would be wrong."
            " Place or accept it in `viewsphere ui`."
        )
    annotations.check_current()
    meshes, frames = leading_models(annotations.models), []
    for view in posed_views(recording)[sensor]:
        placed = [
            (meshes[obj_id], view.T_camera_world @ T)
            for obj_id, T in annotations.instances(view.flipped, view.number)
        ]
        frame = TabletopFrame(
            f"{view.number:04d}", recording.path / f"view {view.number}", partial(_posed_cloud, view)
        )
        frames.append(replace(frame, labels=partial(_draw_labels, frame, placed)))
    return frames


def _posed_cloud(view: PosedView, colour: bool) -> Cloud:
    if view.depth is None:
        raise InputError(f"View {view.number} has no depth.")
    return Cloud.from_depth(
        view.depth(), CameraModel.from_matrix(view.K, view.size), view.rgb() if colour else None
    )


def _labelled_by_poses(frames: list[TabletopFrame], poses: Path, folder: Path) -> list[TabletopFrame]:
    table = read_truths(poses)
    models = read_models(folder, (entry["obj_id"] for entries in table.values() for entry in entries))

    def labels(frame: TabletopFrame) -> Callable[[], Array]:
        def draw() -> Array:
            if not frame.name.isdecimal() or int(frame.name) not in table:
                raise InputError(f"{poses} has no poses for frame {frame.name}.")
            placed = [
                (model.mesh, rigid(entry["cam_R_m2c"], entry["cam_t_m2c"]) @ invert(model.T_model_cad))
                for entry in table[int(frame.name)]
                for model in [models[entry["obj_id"]]]
            ]
            return _draw_labels(frame, placed)

        return draw

    return [replace(frame, labels=labels(frame)) for frame in frames]


def _draw_labels(frame: TabletopFrame, placed: Placed) -> Array:
    """Renders a label image: 0 for the background, and else 1 + the index in `placed` of the model seen."""
    cloud = frame.cloud(colour=False)
    camera = cloud.camera
    if camera is None:
        raise InputError(f"{frame.source}: labels from poses need depth images and --camera, not clouds.")
    if distorts(camera):
        # Drawn through a finer pinhole with room for the lens's bulge, then read along each pixel's ray.
        K = windowed(camera.K, -camera.width / 4, -camera.height / 4, 2)
        drawn = render(placed, K, (3 * camera.width, 3 * camera.height))
        pixels = np.nan_to_num(project_pinhole(K, pixel_rays(camera)), nan=-1).astype(np.float32)
        depth, labels = (
            cv2.remap(image, pixels, None, cv2.INTER_NEAREST) for image in (drawn.depth, drawn.instance + 1)
        )
    else:
        drawn = render(placed, camera.K, camera.size)
        depth, labels = drawn.depth, drawn.instance + 1
    seen = (labels > 0) & (cloud.depth > 0)
    nearer = np.where(seen, depth - cloud.depth, 0)
    if placed and (np.abs(nearer) > _HIDDEN_MM).sum() >= _MOST_MISMATCHED * seen.sum():
        raise InputError(
            f"{frame.source}: the models are not where the depth shows objects."
            " Check that the poses are this frame's, in millimetres and in the camera's frame."
        )
    return np.where(nearer > _HIDDEN_MM, 0, labels).astype(np.int64)
