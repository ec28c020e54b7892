"""Turning what each shot of a survey shows into its normal equations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.least_squares import grams, robust_sigma, robust_step, robust_weights
from viewsphere.calibration.markers.edges import Sightings
from viewsphere.calibration.markers.field import MarkerField
from viewsphere.calibration.pose.residuals import (
    ALL_COLUMNS,
    DEPTH,
    LEAST_DEPTH_SIGMA_MM,
    LEAST_EDGE_SIGMA_PX,
    RESIDUAL,
    surface_rows,
)
from viewsphere.calibration.pose.tracker import PoseTracker
from viewsphere.calibration.survey.equations import ShotEquations, Unknowns, correlation_factor
from viewsphere.calibration.survey.placement import PosedShot
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.transforms import adjoint, from_vector, invert
from viewsphere.parallel import parallel_map

DEPTH_SIGMAS = np.array([0.1, 10.0, 0.01, 0.01, 0.01])
"""The prior on a sensor's depth: its relative scale, its offset in millimetres, and its tilt in radians."""
_SIZE_BIAS_PER_RESIDUAL = 0.05
"""How far blur can bias a marker's apparent width, as a share of the edges' scatter."""
_MEDIAN_OF_INDEPENDENT = np.log(2)
"""The median of `correlation_factor` for independent edges: that of χ² with two degrees of freedom,
halved."""


@dataclass(frozen=True)
class SensorEquations:
    """One sensor's shots, linearised, and what their residuals tell of its noise."""

    shots: list[ShotEquations]
    residual_px: float
    correlation: float
    """How many times the variance of independent edges the edges of one marker have together."""
    size_sigma: float
    """The standard deviation of the bias in the markers' apparent size, as a share."""


def linearise_sensor(
    unknowns: Unknowns,
    sensor: int,
    camera: CameraModel,
    field: MarkerField,
    views: Sequence[tuple[PosedShot, Sightings]],
    tracker_of: Callable[[PosedShot], PoseTracker],
    depth_errors: Array | None,
) -> SensorEquations:
    """Depth joins in if `depth_errors` gives the present estimate of its five unknowns."""
    adjoints = adjoint(field.T_world_marker)
    posed = [view for view, _ in views]
    seen = [np.flatnonzero(np.bincount(sightings.marker)) for _, sightings in views]

    def of_edges(shot: int) -> tuple[Array, float]:
        view, sightings = views[shot]
        rows = tracker_of(view).rows(sightings, view.T_camera_world, view.edge_bias, view.motion, ALL_COLUMNS)
        sigma = robust_sigma(rows[:, RESIDUAL], LEAST_EDGE_SIGMA_PX)
        by_marker = grams(rows, robust_weights(rows[:, RESIDUAL], sigma), sightings.marker, len(field))
        return by_marker[seen[shot]], sigma

    edges, sigmas = zip(*parallel_map(of_edges, range(len(views))), strict=True)
    factors = [correlation_factor(own, adjoints[markers]) for own, markers in zip(edges, seen, strict=True)]
    correlation = max(float(np.median(np.concatenate(factors))) / _MEDIAN_OF_INDEPENDENT, 1.0)
    depth = {} if depth_errors is None else _depth_grams(camera, field, posed, seen, depth_errors)
    shots = []
    for shot, (view, markers) in enumerate(zip(posed, seen, strict=True)):
        total, values = (
            edges[shot] / correlation,
            tracker_of(view).prior_values(view.T_camera_world, view.motion),
        )
        total[:, :ALL_COLUMNS, :ALL_COLUMNS] += depth.get(shot, 0)
        shots.append(ShotEquations.of(unknowns, sensor, camera, markers, total, adjoints[markers], values))
    residual_px = float(np.median(sigmas))
    size_sigma = _SIZE_BIAS_PER_RESIDUAL * residual_px / _marker_width_px(camera, field, posed, seen)
    return SensorEquations(shots, residual_px, correlation, size_sigma)


def _marker_width_px(
    camera: CameraModel, field: MarkerField, posed: Sequence[PosedShot], seen: Sequence[Array]
) -> float:
    centres = (
        (view.T_camera_world @ field.T_world_marker[markers])[:, :3, 3].mean(0)
        for view, markers in zip(posed, seen, strict=True)
    )
    return float(camera.fx * np.median(field.sizes) / np.median([np.linalg.norm(each) for each in centres]))


def _depth_grams(
    camera: CameraModel, field: MarkerField, posed: Sequence[PosedShot], seen: Sequence[Array], errors: Array
) -> dict[int, Array]:
    """For each shot that has depth, the normal equations of the depth on each marker that it sees."""
    scale, offset, *rotation = errors
    R = from_vector([*rotation, 0, 0, 0])[:3, :3]
    rows, markers = {}, {}
    for shot, view in enumerate(posed):
        if view.shot.depth is not None:
            found = view.shot.depth_samples(view.lens(camera), field, view.T_camera_world, seen[shot])
            points = replace(found, measured=found.measured * (1 + scale) + offset).points @ R.T
            T, markers[shot] = field.T_world_marker[found.marker], found.marker
            rows[shot] = surface_rows(points, T[:, :3, 3], T[:, :3, 2], invert(view.T_camera_world))
            rows[shot][:, DEPTH.start] /= 1 + scale
    if not sum(map(len, rows.values())):
        return {}
    # The sensor's own line and tilt are unknowns, so they are no part of its noise.
    own_columns = np.vstack(list(rows.values()))[:, np.r_[RESIDUAL, DEPTH]]
    step, residuals, _ = robust_step(own_columns, DEPTH_SIGMAS**-2, LEAST_DEPTH_SIGMA_MM)
    sigma = robust_sigma(residuals, LEAST_DEPTH_SIGMA_MM)
    weights = {
        shot: robust_weights(own[:, RESIDUAL] + own[:, DEPTH] @ step, sigma) for shot, own in rows.items()
    }
    return {
        shot: grams(own, weights[shot], markers[shot], len(field))[seen[shot]] for shot, own in rows.items()
    }
