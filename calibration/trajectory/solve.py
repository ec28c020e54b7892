"""From a trajectory as its file has it to camera poses that the images confirm, in millimetres.

The features are matched without the poses, and so can judge how the file is read (`readings`) and each pose
in it. The poses are then adjusted (`refinement`), given a scale (`scale`) and a level world (`world`).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from viewsphere.arrays import Array
from viewsphere.calibration.depth.correction import DepthCorrection
from viewsphere.calibration.depth.resampler import DepthResampler
from viewsphere.calibration.markers.detect import Detection, detect_markers
from viewsphere.calibration.pose.surface import Patches
from viewsphere.calibration.pose.uncertainty import error_bar
from viewsphere.calibration.trajectory.features import ImageFeatures, Matches, match_images
from viewsphere.calibration.trajectory.readings import Reading, check_reading
from viewsphere.calibration.trajectory.refinement import RefinedPoses, refine_poses
from viewsphere.calibration.trajectory.scale import (
    ScaleEvidence,
    TrajectoryScale,
    settle_scale,
    unit_by_depth,
    unit_by_markers,
)
from viewsphere.calibration.trajectory.tracks import FeatureTracks
from viewsphere.calibration.trajectory.world import oriented_points, table_frame
from viewsphere.errors import FitError
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.transforms import adjoint, invert
from viewsphere.parallel import parallel_map

_BATCH = 100
"""More views are adjusted in several batches, each spread over them all, so that memory stays bounded."""
_OUTLIER_MEDIANS, _OUTLIER_FLOOR_PX = 8.0, 3.0
"""Two images contradict their poses if they misfit by more than so many medians, and more than the floor."""
_LEAST_POINTS = 20
_TOO_FEW_FEATURES = (
    "the images share too few features to check the poses by. Take views at most 30° apart from a moving"
    " camera, and put something with a pattern, such as a newspaper, under the objects"
)


@dataclass(frozen=True, eq=False)
class GivenPoses:
    """A trajectory's matrix for each view, and what is stated of them."""

    matrices: Array
    w_first: Array | None
    """The same if the file's quaternions began with w. It serves only to name that mistake."""
    reading: Reading
    unit_mm: float | None
    """None if the scale is unknown."""


@dataclass(frozen=True, eq=False)
class CheckedPose:
    """One view's pose with its evidence."""

    T_camera_world: Array
    error_mm: float
    """The 95% error bar, at the trajectory's scale."""
    residual_px: float | None
    """The median reprojection error of its features, or None if it shares too few to be checked."""
    is_refined: bool


@dataclass(frozen=True, eq=False)
class SolvedTrajectory:
    """The poses in the recording's world, and how that world follows from the trajectory's."""

    poses: dict[int, CheckedPose]
    """By the view's index. Those that the images contradict are missing."""
    scale: TrajectoryScale
    T_world_trajectory: Array
    """From the trajectory's world, once that is in millimetres."""


@dataclass(frozen=True, eq=False)
class _Batch:
    views: Array
    refined: RefinedPoses
    tracks: FeatureTracks
    is_contradicted: Array


def solve_trajectory(
    given: GivenPoses,
    images: Callable[[int], tuple[Array, Array | None]],
    camera: CameraModel,
    markers: tuple[str, float] | None,
) -> SolvedTrajectory:
    """Checks, refines, scales and levels given poses.

    Args:
        given: The poses as read.
        images: Gives a view's grey image, and its depth in millimetres or None, by the view's index.
        camera: The lens.
        markers: The family and the width in millimetres of markers that can measure the scale.

    Raises:
        FitError: If the images contradict the reading or the unit, cannot check them, or give no scale.
    """
    count = len(given.matrices)
    step = -(-count // _BATCH)
    first = _checked_batch(given, np.arange(0, count, step), images, camera)
    scale, T_world_trajectory = _scale_and_world(first, given.unit_mm, images, camera, markers)
    poses, units = {}, np.repeat([1, scale.millimetres], 3)
    for start in range(step):
        batch = _checked_batch(given, np.arange(start, count, step), images, camera) if start else first
        refined = batch.refined
        T = _in_millimetres(refined.T_camera_world, scale) @ invert(T_world_trajectory)
        to_world = adjoint(invert(T)) * units
        for i in np.flatnonzero(~batch.is_contradicted):
            error_mm = error_bar(to_world[i] @ refined.covariances[i] @ to_world[i].T)
            residual_px = float(refined.residuals[i] * camera.fx) if refined.residuals[i] >= 0 else None
            poses[int(batch.views[i])] = CheckedPose(T[i], error_mm, residual_px, refined.is_refined)
    return SolvedTrajectory(dict(sorted(poses.items())), scale, T_world_trajectory)


def _checked_batch(
    given: GivenPoses, views: Array, images: Callable[[int], tuple[Array, Array | None]], camera: CameraModel
) -> _Batch:
    features = list(
        parallel_map(lambda view: ImageFeatures.of(*images(view), camera), views, "Finding features")
    )
    matrices = given.matrices[views]
    if not (pairs := match_images(features, matrices[:, :3, :3])):
        raise FitError(_TOO_FEW_FEATURES)
    check_reading(given.reading, matrices, pairs, None if given.w_first is None else given.w_first[views])
    poses, pixel = given.reading.poses(matrices), features[0].pixel
    is_contradicted, pairs = _contradicted(poses, pairs, pixel)
    if not pairs or len(tracks := FeatureTracks.of(features, pairs).with_parallax(poses)) < _LEAST_POINTS:
        raise FitError(_TOO_FEW_FEATURES)
    return _Batch(views, refine_poses(poses, tracks, pixel), tracks, is_contradicted)


def _contradicted(poses: Array, pairs: Sequence[Matches], pixel: float) -> tuple[Array, list[Matches]]:
    """Which poses the images contradict, and the pairs that confirm the others.

    That is a pose which most of its pairs contradict. It is also each pose of a group that agrees within
    itself and not with a larger one, as after a tracker has lost its way and begun anew.
    """
    misfits = np.array([pair.misfit(poses) for pair in pairs])
    fits = misfits < max(_OUTLIER_MEDIANS * np.median(misfits), _OUTLIER_FLOOR_PX * pixel)
    ends, count = np.array([(pair.first, pair.second) for pair in pairs]), len(poses)
    is_wrong = np.bincount(ends.ravel(), np.repeat(np.where(fits, 1, -1), 2), count) < 0
    is_link = fits & ~is_wrong[ends].any(1)
    _, group = connected_components(
        coo_array((np.ones(is_link.sum()), tuple(ends[is_link].T)), (count, count))
    )
    sizes, quarrels = np.bincount(group), group[ends[~fits & ~is_wrong[ends].any(1)]]
    for a, b in quarrels[quarrels[:, 0] != quarrels[:, 1]]:
        is_wrong[group == min(b, a, key=sizes.__getitem__)] = True
    return is_wrong, [pair for pair, kept in zip(pairs, fits & ~is_wrong[ends].any(1), strict=True) if kept]


def _scale_and_world(
    batch: _Batch,
    unit_mm: float | None,
    images: Callable[[int], tuple[Array, Array | None]],
    camera: CameraModel,
    markers: tuple[str, float] | None,
) -> tuple[TrajectoryScale, Array]:
    poses, tracks, kept = batch.refined.T_camera_world, batch.tracks, ~batch.is_contradicted
    points = tracks.points(poses)
    distance = float(np.median(tracks.in_cameras(poses, points)[:, 2]))
    undistort = DepthResampler(camera, DepthCorrection())

    def look(view: int) -> tuple[list[Detection], Patches | None]:
        grey, depth = images(view)
        patches = None if depth is None else Patches.of(undistort(depth, 1.0, (0, 0, *camera.size)), camera.K)
        return detect_markers(grey, markers[0]) if markers else [], patches

    seen, depths = zip(*parallel_map(look, batch.views[kept]), strict=True)
    by_markers = unit_by_markers(seen, camera, poses[kept], markers[1]) if markers else None
    scale = settle_scale(unit_mm, ScaleEvidence(distance, unit_by_depth(tracks, poses), by_markers))
    depths = tuple(own and replace(own, points=own.points * scale.depth_slope) for own in depths)
    poses = _in_millimetres(poses[kept], scale)
    surface = oriented_points(points * scale.millimetres, poses, depths)
    return scale, table_frame(*surface, poses, distance * scale.millimetres)


def _in_millimetres(poses: Array, scale: TrajectoryScale) -> Array:
    scaled = poses.copy()
    scaled[:, :3, 3] *= scale.millimetres
    return scaled
