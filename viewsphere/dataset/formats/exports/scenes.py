"""What the exports take from a sequence: its name, its masks, its camera poses and points of its surfaces."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from viewsphere.arrays import Array
from viewsphere.dataset.depth_survey import nothing_moved
from viewsphere.dataset.formats.layout import split_name
from viewsphere.dataset.formats.protocol import ConversionTarget
from viewsphere.dataset.occlusion import FUSED_VIEWS, Occlusion, depth_donor, depth_sibling
from viewsphere.dataset.reader import Dataset
from viewsphere.dataset.sequence import Sequence
from viewsphere.dataset.views import PosedView
from viewsphere.errors import FitError, InputError
from viewsphere.geometry.camera import project_pinhole, windowed
from viewsphere.geometry.transforms import apply, invert, rigid
from viewsphere.reconstruction.fusion import common_region, default_voxel, fuse, pose_of, spread_views

METRES_PER_MM = 1e-3
_MOST_POINTS, _POINTS_PER_MODEL = 100_000, 5000
"""Gaussian splatting starts from about as many points as structure from motion gives, and adds its own."""
_VOXEL_PX = 2.0
"""Points that lie closer than so many pixels would only be thinned out again."""
_COLOURING_VIEWS = 8


def export_names(dataset: Dataset, reserved: str = "") -> dict[Sequence, str]:
    """Names each sequence as "test_primesense_000001", without spaces, dots or the `reserved` word.

    Raises InputError if two sensors' names then become one.
    """
    names: dict[str, Sequence] = {}
    for sequence in dataset.sequences:
        name = re.sub(r"[^\w-]", "-", f"{split_name(sequence.id)}_{sequence.id.number:06d}")
        name = name.replace(reserved, reserved.upper())
        if names.setdefault(name, sequence) is not sequence:
            raise InputError(f"{sequence.name} and {names[name].name} would both become {name}. Rename one.")
    return {sequence: name for name, sequence in names.items()}


def occlusion_of(dataset: Dataset, sequence: Sequence) -> Occlusion:
    """Unlike `Dataset.occlusion`, it keeps nothing, so that memory does not grow with the dataset."""
    return Occlusion(sequence, dataset.model, depth_donor(sequence, dataset.sequences))


def annotated_sequences(dataset: Dataset, target: ConversionTarget) -> list[Sequence]:
    """Lists the sequences that have ground truth and its models, and leaves the others out."""
    for sequence in dataset.sequences:
        if not dataset.has_models(sequence):
            target.leave_out(sequence, sequence.numbers, "there is no ground truth, or a model is missing")
        else:
            target.leave_out(sequence, set(sequence.numbers) - sequence.truths.keys(), "no ground truth")
    if not (annotated := list(filter(dataset.has_models, dataset.sequences))):
        raise InputError(f"{dataset.root}: this format needs ground truth and models. Run `annotate` first.")
    return annotated


@dataclass(frozen=True)
class StillScene:
    """The views of a sequence that show one arrangement, and that have a camera pose."""

    name: str
    sequence: Sequence
    numbers: list[int]
    flipped: bool

    def view(self, number: int) -> PosedView:
        return _with_camera_pose(self.sequence, number)


def still_scenes(dataset: Dataset, target: ConversionTarget) -> Iterator[StillScene]:
    """Yields each sequence, with an object's flipped half apart. Raises InputError if none has a pose."""
    found = False
    for sequence, name in export_names(dataset).items():
        halves: dict[bool, list[int]] = {}
        unposed, moved = [], False
        for number in sequence.numbers:
            if (view := _with_camera_pose(sequence, number)).T_camera_world is None:
                unposed.append(number)
                continue
            halves.setdefault(view.flipped, []).append(number)
            moved |= not nothing_moved(view, _with_camera_pose(sequence, halves[view.flipped][0]))
        target.leave_out(sequence, unposed, "no camera pose")
        if moved:
            target.notices.append(
                f"{sequence.name}: objects move between its views, and will come out blurred."
            )
        for flipped, numbers in halves.items():
            found = True
            yield StillScene(name + "_flipped" * flipped, sequence, numbers, flipped)
    if not found:
        raise InputError(f"{dataset.root}: this format needs camera poses, and no image has `cam_R_w2c`.")


def _with_camera_pose(sequence: Sequence, number: int) -> PosedView:
    """T-LESS's training images have no world, so there the lone object's frame is taken for it."""
    view = sequence[number]
    if view.T_camera_world is None and len(view.instances) == 1 and not sequence.has_camera_poses:
        return replace(view, T_camera_world=view.instances[0].T_camera_model)
    return view


def scene_points(dataset: Dataset, scene: StillScene, target: ConversionTarget) -> tuple[Array, Array]:
    """Gives points of the scene's surfaces, in metres in its world frame, and their uint8 RGB colours.

    They are fused from the sensor's depth or another's. Points of the models join them, since depth may miss
    a part or be absent.
    """
    views = [scene.view(number) for number in scene.numbers]
    sibling = depth_sibling(scene.sequence, dataset.sequences)
    ranging = [view for view in sibling or views if view.depth and view.flipped == scene.flipped]
    parts = [_model_points(dataset, views)]
    if ranging := spread_views(ranging, FUSED_VIEWS):
        distance = np.median([np.linalg.norm(pose_of(view)[:3, 3]) for view in ranging])
        with suppress(FitError):
            bounds = common_region(ranging)
            voxel = max(default_voxel(ranging, bounds), _VOXEL_PX * distance / ranging[0].K[0, 0])
            mesh = fuse(ranging, bounds, voxel)
            assert mesh.colours is not None
            parts.append((mesh.vertices, mesh.colours))
    points, colours = (np.vstack(each) for each in zip(*parts, strict=True))
    if not len(points):
        target.notices.append(
            f"{scene.name} has neither depth to fuse nor ground truth, and so no points to start from."
            " Annotate it, or triangulate points with COLMAP's point_triangulator."
        )
    kept = np.linspace(0, len(points) - 1, min(len(points), _MOST_POINTS)).astype(int)
    return points[kept] * METRES_PER_MM, colours[kept]


def _model_points(dataset: Dataset, views: list[PosedView]) -> tuple[Array, Array]:
    """Each point gets the median colour of its pixels, which needs no test of what hides it."""
    T_world_camera = invert(pose_of(views[0]))
    samples = [
        apply(T_world_camera @ each.T_camera_model, dataset.model(each.obj_id).sample(_POINTS_PER_MODEL)[0])
        for each in views[0].instances
        if dataset.model_file(each.obj_id)
    ]
    if not samples:
        return np.zeros((0, 3)), np.zeros((0, 3), np.uint8)
    points, seen = np.vstack(samples), []
    for view in spread_views(views, _COLOURING_VIEWS):
        pixels = np.nan_to_num(project_pinhole(view.K, apply(pose_of(view), points)))
        u, v = np.clip(pixels.round(), 0, np.subtract(view.size, 1)).astype(int).T
        seen.append(view.rgb()[v, u])
    return points, np.median(seen, axis=0).astype(np.uint8)


def in_metres(T: Array) -> Array:
    """The same 4×4 transform, with its translation in metres."""
    return rigid(T[:3, :3], T[:3, 3] * METRES_PER_MM)


def with_corner_origin(K: Array) -> Array:
    """The camera matrix for programs that put the first pixel's centre at (0.5, 0.5)."""
    return windowed(K, -0.5, -0.5)
