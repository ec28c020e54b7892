"""Writing labelled frames in the form of the toy dataset of Ikkala et al. (2016)."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from viewsphere.errors import InputError
from viewsphere.geometry.camera import CameraModel
from viewsphere.io.files import staged_folder, write_file
from viewsphere.io.images import quantise_depth, write_image
from viewsphere.io.point_clouds import Cloud, CloudEncoding, distorts, write_cloud
from viewsphere.segmentation.data.frames import (
    INDEX_FILE,
    Index,
    IndexEntry,
    Split,
    TabletopFrame,
    for_each_frame,
)
from viewsphere.segmentation.table import filter_cloud

TRAIN_SHARE = 200 / 449
"""The paper trains on 200 of its 449 frames."""
DEPTH_UNIT_MM = 0.1
_GROUP_STARTS = (5, 10)
"""Object counts at which a new group starts. They part the paper's 2-4, 6-7 and 14-18."""
_MOST_OBJECTS = 255
"""The label images have eight bits."""


def name_groups(object_counts: Sequence[int]) -> list[str]:
    """Each frame's group, named by the counts that occur in it."""
    counts = np.array(object_counts)
    groups = np.digitize(counts, _GROUP_STARTS)
    spans = {
        group: sorted({counts[groups == group].min(), counts[groups == group].max()}) for group in set(groups)
    }
    return ["-".join(map(str, spans[group])) for group in groups]


def draw_splits(groups: Sequence[str], train_share: float, seed: int) -> list[Split]:
    """Draws a stratified random split, in which every group is divided in the same proportion."""
    order = np.lexsort((np.random.default_rng(seed).random(len(groups)), np.array(groups)))
    trains = np.diff(np.rint(np.arange(len(groups) + 1) * train_share))[np.argsort(order)]
    return ["train" if train else "test" for train in trains]


def write_tabletop(
    frames: Sequence[TabletopFrame],
    out: Path,
    *,
    seed: int = 0,
    train_share: float = TRAIN_SHARE,
    cloud_suffix: str = ".pcd",
    encoding: CloudEncoding = "compressed",
) -> tuple[Index, list[str]]:
    """Writes the set whole or not at all. Returns its index, and a message for each frame left out."""
    problems: list[str] = []
    cameras: set[CameraModel | None] = set()
    with staged_folder(out) as folder:

        def write(frame: TabletopFrame) -> int:
            cloud = frame.cloud()
            objects = _write_frame(frame, cloud, folder, cloud_suffix, encoding)
            cameras.add(cloud.camera)
            return objects

        counts = dict(for_each_frame(write, frames, problems, "Exporting"))
        if not counts:
            raise InputError(" ".join(["No frame could be exported.", *problems[:1]]))
        groups = name_groups(list(counts.values()))
        described = zip(counts.items(), groups, draw_splits(groups, train_share, seed), strict=True)
        entries = [
            IndexEntry(name=name, objects=n, group=group, split=split)
            for (name, n), group, split in described
        ]
        camera = cameras.pop() if len(cameras) == 1 else None
        index = Index(camera=camera, depth_scale=DEPTH_UNIT_MM, seed=seed, frames=tuple(entries))
        write_file(folder / INDEX_FILE, index.model_dump_json(indent=1))
        if index.camera:
            write_file(folder / "camera.json", _camera_file(index.camera))
    return index, problems


def _camera_file(camera: CameraModel) -> str:
    """BOP's camera.json, with the lens where it distorts."""
    stated = camera.model_dump(include={"width", "height", "fx", "fy", "cx", "cy"}) | {
        "depth_scale": DEPTH_UNIT_MM
    }
    if distorts(camera):
        stated |= {"distortion_model": camera.lens, "distortion": camera.distortion}
    return json.dumps(stated, indent=1)


def _write_frame(
    frame: TabletopFrame, cloud: Cloud, folder: Path, suffix: str, encoding: CloudEncoding
) -> int:
    """Gives the number of objects in view. Nothing is written until the frame is known to be usable."""
    labels = np.maximum(frame.truth(np.ones(cloud.depth.shape, bool)), 0)
    objects = np.unique(labels[labels > 0])
    if len(objects) > _MOST_OBJECTS:
        raise InputError(
            f"{frame.source}: its labels have {len(objects)} values, past the limit of {_MOST_OBJECTS}."
            " Draw labels without soft edges, and save them without lossy compression."
        )
    filtered = filter_cloud(cloud)
    if cloud.rgb is not None:
        write_image(folder / "rgb" / f"{frame.name}.png", cloud.rgb)
    write_image(folder / "depth" / f"{frame.name}.png", quantise_depth(cloud.depth, DEPTH_UNIT_MM))
    numbered = labels if labels.max() <= _MOST_OBJECTS else np.searchsorted(objects, labels, "right")
    write_image(folder / "label" / f"{frame.name}.png", numbered.astype(np.uint8))
    write_cloud(folder / "cloud_raw" / f"{frame.name}{suffix}", cloud, encoding)
    write_cloud(folder / "cloud_filtered" / f"{frame.name}{suffix}", filtered, encoding)
    return len(objects)
