"""How many millimetres a trajectory's unit is: as stated and checked, or as depth or markers measure it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field

from viewsphere.arrays import Array
from viewsphere.calibration.markers.detect import Detection
from viewsphere.calibration.trajectory.tracks import FeatureTracks
from viewsphere.errors import FitError
from viewsphere.geometry.camera import CameraModel
from viewsphere.io.documents import Schema

UNITS = {"m": 1000.0, "cm": 10.0, "mm": 1.0, "in": 25.4}
"""Millimetres in each."""
_MOST_DISAGREEMENT = 0.05
"""Neither a depth sensor nor a printer is further off than this."""
_NOTABLE_DEPTH_ERROR = 0.01
"""Depth that is nearer than this to the trajectory's scale is left alone, since either could be at fault."""
_STATED_ERROR, _MEASURED_ERROR = 0.02, 0.03
"""The 95% bounds on a tracker's own scale, and on one from a depth sensor or a print that nobody measured."""
_NEAREST_MM, _FARTHEST_MM = 50, 10_000
"""Outside these distances of the scene, a unit that nothing confirms is taken for a mistake."""
_LEAST_DEPTHS, _LEAST_MARKERS = 20, 2


class TrajectoryScale(Schema):
    """The length of a trajectory's unit, and how well it is known."""

    millimetres: float = Field(gt=0)
    source: Literal["trajectory", "markers", "depth"]
    error: float = Field(ge=0)
    """The 95% bound, as a share of any distance."""
    depth_slope: float = Field(default=1.0, gt=0.5, lt=2)
    """The factor that brings the sensor's depth to this scale."""
    is_confirmed: bool = True
    """False for a stated unit that neither depth nor markers could check."""


@dataclass(frozen=True)
class ScaleEvidence:
    """What the images say of the unit. The millimetres in it are None where they cannot be measured."""

    distance: float
    """From the cameras to the scene, in the trajectory's unit."""
    by_depth: float | None
    by_markers: float | None


def unit_by_depth(tracks: FeatureTracks, T_camera_world: Array) -> float | None:
    """Millimetres per unit, from the depth measured at the triangulated features."""
    triangulated = tracks.in_cameras(T_camera_world, tracks.points(T_camera_world))[:, 2]
    ratios = (tracks.depths / triangulated)[tracks.depths > 0]
    return float(np.median(ratios)) if len(ratios) >= _LEAST_DEPTHS else None


def unit_by_markers(
    seen: Sequence[Sequence[Detection]], camera: CameraModel, T_camera_world: Array, size_mm: float
) -> float | None:
    """Millimetres per unit, from the triangulated corners of markers of this size. `seen` is by view."""
    widths = []
    for marker_id in {marker.id for markers in seen for marker in markers}:
        own = {view: m.corners for view, markers in enumerate(seen) for m in markers if m.id == marker_id}
        views, corners = np.repeat(list(own), 4), np.tile(np.arange(4), len(own))
        rays = camera.rays(np.vstack(list(own.values())))
        tracks = FeatureTracks(views, corners, rays, np.zeros(len(rays))).with_parallax(T_camera_world)
        if len(tracks) == 4:
            points = tracks.points(T_camera_world)
            widths.append(np.linalg.norm(points - np.roll(points, 1, 0), axis=1).mean())
    return size_mm / float(np.median(widths)) if len(widths) >= _LEAST_MARKERS else None


def settle_scale(stated_mm: float | None, evidence: ScaleEvidence) -> TrajectoryScale:
    """The stated unit if the `evidence` allows it, or without one the measured unit. Else raises FitError."""
    millimetres = stated_mm or evidence.by_markers or evidence.by_depth
    if millimetres is None:
        raise FitError(
            "its scale is unknown, and neither depth nor markers give it. Import with --marker-size if"
            " markers are in view, or with --trajectory-unit and the millimetres in one of its units"
        )
    witnesses = (
        ("the markers", "--marker-size", evidence.by_markers),
        ("depth", "--depth-scale", evidence.by_depth),
    )
    for name, option, measured in witnesses:
        if measured and not _agree(measured, millimetres):
            fitting = next((unit for unit, length in UNITS.items() if _agree(measured, length)), "unknown")
            remedy = (
                f"Import with --trajectory-unit {fitting}, or check"
                if stated_mm
                else "Check --marker-size and"
            )
            raise FitError(
                f"going by {name}, its unit is {measured:.4g} mm and not {millimetres:.4g} mm."
                f" {remedy} {option}"
            )
    sources = [length for length in (stated_mm, evidence.by_markers, evidence.by_depth) if length]
    if len(sources) == 1:
        _check_distance(evidence.distance, millimetres, is_stated=bool(stated_mm))
    slope = millimetres / (evidence.by_depth or millimetres)
    disagreement = max(abs((measured or millimetres) / millimetres - 1) for *_, measured in witnesses)
    return TrajectoryScale(
        millimetres=millimetres,
        source="trajectory" if stated_mm else "markers" if evidence.by_markers else "depth",
        error=max(_STATED_ERROR if stated_mm else _MEASURED_ERROR, disagreement),
        depth_slope=slope if abs(slope - 1) > _NOTABLE_DEPTH_ERROR else 1.0,
        is_confirmed=bool(evidence.by_markers or evidence.by_depth),
    )


def _check_distance(distance: float, millimetres: float, is_stated: bool) -> None:
    """Raises FitError if this unit puts the scene where no table-top is."""
    if _NEAREST_MM < distance * millimetres < _FARTHEST_MM:
        return
    units = " or ".join(
        unit for unit, length in UNITS.items() if _NEAREST_MM < distance * length < _FARTHEST_MM
    )
    remedy = f"Import with --trajectory-unit {units or 'and the millimetres in one of its units'}"
    raise FitError(
        f"with a unit of {millimetres:.4g} mm, the scene would be {distance * millimetres:,.4g} mm from the"
        f" camera. {remedy if is_stated else 'Check --depth-scale or --marker-size'}"
    )


def _agree(a: float, b: float) -> bool:
    return abs(a / b - 1) < _MOST_DISAGREEMENT
