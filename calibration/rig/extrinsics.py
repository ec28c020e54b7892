"""The table's axis and the sensors' extrinsics on the jig, from the poses that each sensor has by itself."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.pose.uncertainty import REFERENCE_POINTS
from viewsphere.geometry.transforms import invert, mean_shift, mean_transform, to_vector, turn, view_angles
from viewsphere.io.documents import Schema

_SAME_RING_DEGREES = 1.5
_MAX_WOBBLE_MM = 5.0
_LEAST_TURN_DEGREES = 20.0
_UNSURE, _OUTLIER = 3.0, 4.0
"""Multiples of the median error bar, and of the median gap, beyond which a view is left out."""
_MAX_SCATTER_MM = 5.0
"""Sensors that disagree by more are not fixed to each other, or did not take their images together."""


@dataclass(frozen=True)
class SensorPose:
    view: tuple[int, int]
    T_camera_world: Array
    error_mm: float
    azimuth: float | None = None
    lead: float = 0.0


class TableAxis(Schema):
    point: tuple[float, float, float]
    direction: tuple[float, float, float]
    """Signed so that the table turns right-handedly about it as the planned azimuth grows."""
    wobble_mm: float
    """How far a view typically lies from where a perfect turn would put it."""

    def turned(self, T_camera_world: Array, degrees: float) -> Array:
        return T_camera_world @ turn(self.direction, degrees, self.point)


class Mounting(Schema):
    T_sensor_reference: list[list[float]]
    error_mm: float
    """What carrying a pose across adds to its 95% error bar."""
    views: int


def fit_table_axis(poses: Sequence[SensorPose]) -> TableAxis | None:
    """From one sensor's views. None unless they lie on rings, as those of a hand-held camera do not."""
    elevations = [view_angles(pose.T_camera_world)[0] for pose in poses]
    pairs = [
        (a, b)
        for (a, first), (b, second) in itertools.combinations(zip(poses, elevations, strict=True), 2)
        if abs(first - second) < _SAME_RING_DEGREES and a.view[0] == b.view[0]
    ]
    if len(pairs) < 3:
        return None
    motions = np.array([invert(a.T_camera_world) @ b.T_camera_world for a, b in pairs])
    turns = to_vector(motions)[:, :3]
    if np.linalg.norm(turns, axis=1).max() < np.radians(_LEAST_TURN_DEGREES):
        return None
    direction = np.linalg.svd(turns, full_matrices=False)[2][0]
    planned = np.radians([0 if None in (a.azimuth, b.azimuth) else b.azimuth - a.azimuth for a, b in pairs])  # type: ignore[operator]
    direction *= np.sign(np.sin(turns @ direction) @ np.sin(planned)) or np.sign(direction[2])
    across = np.linalg.svd(direction[None])[2][1:]
    # A point on the axis stays where it is: (I - R) p = t.
    design = ((np.eye(3) - motions[:, :3, :3]) @ across.T).reshape(-1, 2)
    point = np.linalg.lstsq(design, motions[:, :3, 3].ravel())[0] @ across
    ideal = (turn(direction, angle, point) for angle in np.degrees(turns @ direction))
    wobble = np.median([mean_shift(a, b, REFERENCE_POINTS) for a, b in zip(motions, ideal, strict=True)])
    if wobble > _MAX_WOBBLE_MM:
        return None
    return TableAxis(point=point.tolist(), direction=direction.tolist(), wobble_mm=wobble / np.sqrt(2))


def fit_mountings(poses: Mapping[str, Sequence[SensorPose]], axis: TableAxis | None) -> dict[str, Mounting]:
    """Each sensor relative to the first, where they share three views or more and hold still."""
    reference, *others = poses
    by_view = {pose.view: pose for pose in poses[reference]}
    mountings = {reference: Mounting(T_sensor_reference=np.eye(4).tolist(), error_mm=0, views=len(by_view))}
    for name in others:
        pairs = [(own, by_view[own.view]) for own in poses[name] if own.view in by_view]
        if len(pairs) < 3:
            continue
        # A view in which either sensor is unsure says little about the mounting.
        bars = np.array([np.hypot(own.error_mm, lender.error_mm) for own, lender in pairs])
        pairs = [pair for pair, bar in zip(pairs, bars, strict=True) if bar <= _UNSURE * np.median(bars)]
        own_poses = np.array([own.T_camera_world for own, _ in pairs])
        lent = np.array([at_lead(lender, own.lead, axis) for own, lender in pairs])
        keep = np.ones(len(pairs), bool)
        for _ in range(3):
            T = mean_transform(own_poses[keep] @ invert(lent[keep]))
            gaps = np.array(
                [mean_shift(a, T @ b, REFERENCE_POINTS) for a, b in zip(own_poses, lent, strict=True)]
            )
            keep = gaps <= _OUTLIER * np.median(gaps)
        if (scatter := float(np.percentile(gaps, 95))) < _MAX_SCATTER_MM:
            own_error = np.median([own.error_mm for own, _ in pairs])
            error = np.hypot(scatter * (1 + 2 / len(pairs)), own_error)
            mountings[name] = Mounting(T_sensor_reference=T.tolist(), error_mm=error, views=len(pairs))
    return mountings if len(mountings) > 1 else {}


def at_lead(pose: SensorPose, lead: float, axis: TableAxis | None) -> Array:
    """Where that camera was when a spinning table had turned to `lead` instead."""
    return axis.turned(pose.T_camera_world, lead - pose.lead) if axis else pose.T_camera_world
