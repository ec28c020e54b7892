"""Nerfstudio's transforms.json for each sequence, in metres, with depth, masks and points."""

import json
from pathlib import Path

import numpy as np

from viewsphere.dataset.formats.exports.images import (
    PNG_OR_JPEG,
    write_bytes,
    write_colour,
    write_depth_mm,
)
from viewsphere.dataset.formats.exports.scenes import (
    StillScene,
    in_metres,
    occlusion_of,
    scene_points,
    still_scenes,
    with_corner_origin,
)
from viewsphere.dataset.formats.protocol import ConversionTarget
from viewsphere.dataset.reader import Dataset
from viewsphere.dataset.tables import Entry
from viewsphere.geometry.masks import Patch, encode_mask
from viewsphere.geometry.transforms import invert
from viewsphere.io.cloud_formats import encode_cloud_ply
from viewsphere.parallel import parallel_map
from viewsphere.reconstruction.fusion import pose_of

_T_OPENCV_OPENGL = np.diag([1.0, -1.0, -1.0, 1.0])
"""Nerfstudio's camera has y up and z backwards."""
_POINTS_FILE = "sparse_pc.ply"


class Nerfstudio:
    """Writes NAME/transforms.json for each sequence, with images/, depths/ and masks/ beside it."""

    def write(self, dataset: Dataset, target: ConversionTarget) -> None:
        for scene in still_scenes(dataset, target):
            folder = target.folder / scene.name
            document: Entry = {"camera_model": "OPENCV", "frames": _write_frames(dataset, scene, folder)}
            points, colours = scene_points(dataset, scene, target)
            if len(points):
                columns = dict(zip("xyz", points.astype("<f4").T, strict=True))
                cloud = encode_cloud_ply(columns, colours, (len(points), 1), "binary")
                document["ply_file_path"] = write_bytes(folder / _POINTS_FILE, cloud).name
            (folder / "transforms.json").write_text(json.dumps(document, indent=1) + "\n")


def _write_frames(dataset: Dataset, scene: StillScene, folder: Path) -> list[Entry]:
    """Nerfstudio wants depth, and masks, for every frame or for none. A mask shows all the instances."""
    sequence = scene.sequence
    has_depth = sequence.depth_files.keys() >= set(scene.numbers)
    has_masks = dataset.has_models(sequence) and any(sequence.truths.get(n) for n in scene.numbers)
    occlusion = occlusion_of(dataset, sequence) if has_masks else None

    def write(number: int) -> Entry:
        view, name = scene.view(number), f"{number:06d}.png"
        paths = {"file_path": write_colour(sequence, view, folder / "images" / name, PNG_OR_JPEG)}
        depth = view.depth() if view.depth else None
        if has_depth and depth is not None:
            paths["depth_file_path"] = write_depth_mm(sequence, view, depth, folder / "depths" / name)
        if occlusion:
            shown = np.zeros(view.size[::-1], bool)
            for masks in occlusion.masks(view, depth):
                left, top, right, bottom = masks.visible.window
                shown[top:bottom, left:right] |= masks.visible.values
            paths["mask_path"] = write_bytes(
                folder / "masks" / name, encode_mask(Patch(0, 0, shown), view.size)
            )
        (fx, _, cx), (_, fy, cy), _ = with_corner_origin(view.K).tolist()
        T_world_camera = in_metres(invert(pose_of(view)) @ _T_OPENCV_OPENGL)
        camera = {"fl_x": fx, "fl_y": fy, "cx": cx, "cy": cy, "w": view.size[0], "h": view.size[1]}
        files = {key: path.relative_to(folder).as_posix() for key, path in paths.items()}
        return files | camera | {"transform_matrix": T_world_camera.round(10).tolist()}

    return list(parallel_map(write, scene.numbers, f"Writing {scene.name}"))
