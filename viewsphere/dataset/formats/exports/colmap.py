"""A COLMAP text model of each sequence, in metres, as Gaussian splatting (Kerbl et al. 2023) reads it.

That reader takes the principal point to be the image's centre, whatever the model states. So each image is
cut to a window round its principal point. No pixel is resampled, and the camera stays where it was.
"""

from pathlib import Path

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from viewsphere.arrays import Array
from viewsphere.dataset.formats.exports.images import (
    PNG_OR_JPEG,
    Reprojection,
    image_corners,
    write_bytes,
    write_colour,
)
from viewsphere.dataset.formats.exports.scenes import (
    StillScene,
    in_metres,
    scene_points,
    still_scenes,
    with_corner_origin,
)
from viewsphere.dataset.formats.protocol import ConversionTarget
from viewsphere.dataset.reader import Dataset
from viewsphere.dataset.views import PosedView
from viewsphere.geometry.camera import windowed
from viewsphere.geometry.masks import projected_window
from viewsphere.io.images import Size
from viewsphere.io.png import encode_png
from viewsphere.parallel import parallel_map
from viewsphere.reconstruction.fusion import pose_of

_KEPT_SHARE = 0.5
"""The window keeps at least this middle share of the image's width and height, and every instance."""


class Colmap:
    """Writes NAME/images/ and NAME/sparse/0/{cameras,images,points3D}.txt for each sequence."""

    def write(self, dataset: Dataset, target: ConversionTarget) -> None:
        for scene in still_scenes(dataset, target):
            model = target.folder / scene.name / "sparse/0"
            model.mkdir(parents=True)
            _write_views(dataset, scene, target.folder / scene.name / "images", model)
            points, colours = scene_points(dataset, scene, target)
            rows = np.column_stack([np.arange(len(points)) + 1, points, colours])
            heading = "POINT3D_ID X Y Z R G B ERROR, in metres. The points have no tracks."
            np.savetxt(model / "points3D.txt", rows, "%d %.6f %.6f %.6f %d %d %d 0", header=heading)


def _write_views(dataset: Dataset, scene: StillScene, images: Path, model: Path) -> None:
    def write(number: int) -> tuple[str, str, str]:
        """Writes the image, and gives its camera's numbers, its pose's and its name."""
        view = scene.view(number)
        K, size = _centred_camera(dataset, view)
        path = _write_image(scene, view, K, size, images / f"{number:06d}")
        (fx, _, cx), (_, fy, cy), _ = with_corner_origin(K)
        T = in_metres(pose_of(view))
        x, y, z, w = Rotation.from_matrix(T[:3, :3]).as_quat()
        pose = " ".join(f"{value:.10f}" for value in (w, x, y, z, *T[:3, 3]))
        return f"{size[0]} {size[1]} {fx:.6f} {fy:.6f} {cx:.6f} {cy:.6f}", pose, path.name

    cameras: dict[str, int] = {}
    with (model / "images.txt").open("w", newline="\n") as file:
        file.write("# IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME, then an empty line of 2D points\n")
        written = parallel_map(write, scene.numbers, f"Writing {scene.name}")
        for image_id, (camera, pose, name) in enumerate(written, start=1):
            file.write(f"{image_id} {pose} {cameras.setdefault(camera, len(cameras) + 1)} {name}\n\n")
    lines = "".join(f"{camera_id} PINHOLE {camera}\n" for camera, camera_id in cameras.items())
    (model / "cameras.txt").write_text(f"# CAMERA_ID MODEL WIDTH HEIGHT FX FY CX CY\n{lines}", newline="\n")


def _centred_camera(dataset: Dataset, view: PosedView) -> tuple[Array, Size]:
    """Finds the window whose centre lies within a quarter of a pixel of the principal point.

    It is the largest that fits into the image, unless it has to reach past the edge for what must be kept.
    """
    first, last = image_corners(view.size)[:2].T
    centre = np.round(2 * view.K[:2, 2]) / 2
    kept = [last / 2 + side * _KEPT_SHARE * last / 2 for side in (-1, 1)]
    for instance in view.instances:
        if dataset.model_file(instance.obj_id):
            mesh = dataset.model(instance.obj_id)
            left, top, right, bottom = projected_window(
                mesh, instance.T_camera_model, view.K, (0, 0, *view.size)
            )
            kept += [np.array([left, top]), np.array([right - 1, bottom - 1])] * (
                right > left and bottom > top
            )
    reach = np.maximum(np.minimum(centre - first, last - centre), np.abs(kept - centre).max(0))
    corner = np.floor(centre - reach)
    width, height = (2 * (centre - corner) + 1).astype(int).tolist()
    return windowed(view.K, *corner), (width, height)


def _write_image(scene: StillScene, view: PosedView, K: Array, size: Size, stem: Path) -> Path:
    """What lies beyond the image's edge is transparent, which Gaussian splatting leaves out of its loss."""
    window = Reprojection(view, K, size)
    if window.changes_nothing:
        return write_colour(scene.sequence, view, stem, PNG_OR_JPEG)
    rgb, alpha = window.colour(view.rgb()), window.values(np.full(view.size[::-1], 255, np.uint8))
    content = encode_png(rgb) if alpha.all() else cv2.imencode(".png", np.dstack([rgb[..., ::-1], alpha]))[1]
    return write_bytes(stem.with_suffix(".png"), bytes(content))
