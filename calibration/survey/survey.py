"""Surveying a field from ordinary images, with a drawing or without: the rounds of the bundle adjustment."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Literal

import numpy as np

from viewsphere.arrays import Array
from viewsphere.calibration.markers.families import Family
from viewsphere.calibration.markers.field import MarkerField
from viewsphere.calibration.pose.uncertainty import normal_draws
from viewsphere.calibration.rig.scale import MeasuredLength, ScaleSource
from viewsphere.calibration.shots import Shot
from viewsphere.calibration.survey.bundle import Bundle
from viewsphere.calibration.survey.corner_stage import (
    MAX_MARKERS,
    adjust_corners,
    grown_field,
    lenses_on_drawing,
    with_best_lenses,
)
from viewsphere.calibration.survey.placement import (
    PosedShot,
    natural_frame,
    place_markers,
    pose_shots,
)
from viewsphere.calibration.survey.shutter import learn_shutters, rolling_sensors, start_shutters
from viewsphere.calibration.survey.unknown_lens import (
    MIN_SHOTS_FOR_LENS,
    check_fixed,
)
from viewsphere.calibration.survey.zoom import zoomed_shots
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.transforms import invert, view_angles
from viewsphere.io.documents import Schema

MIN_SHOTS = 4
_FAULTY = 6.0
"""How many times the usual deviation from the drawing marks a marker as faulty."""
_NEVER_FAULTY, _ALWAYS_FAULTY = np.array([0.005, 0.05, 2, 1]), np.array([0.1, 0.15, 5, 5])
"""Bounds on that: tilt and turn in radians, slide and lift in millimetres."""


class MarkerFinding(Schema):
    id: int
    shots: int
    """How many images measured it."""
    slide_mm: tuple[float, float] = (0, 0)
    """From the drawing, along the marker's own x and y."""
    lift_mm: float = 0
    turn_degrees: float = 0
    tilt_degrees: float = 0
    fault: Literal["duplicated", "peeling", "far from the drawing"] | None = None


@dataclass(frozen=True)
class Survey:
    bundle: Bundle
    findings: list[MarkerFinding]
    lens_gains: dict[str, float]
    scale_from: ScaleSource
    draws: Array
    """Samples from the covariance of the bundle's unknowns."""


def survey_drawn(
    shots: Sequence[Shot], drawing: MarkerField, cameras: Mapping[str, CameraModel], unknown: Set[str]
) -> Survey | None:
    """None if there are too few images to improve on the drawing, or too many markers to adjust.

    Of the `cameras` of the sensors named as `unknown`, only the image size is used.
    """
    first = cameras
    if unknown:
        found = with_best_lenses(partial(lenses_on_drawing, shots, drawing, unknown), shots, cameras, unknown)
        first, cameras = found.given, found.cameras
    posed = pose_shots(shots, drawing, cameras)
    if len({view.shot.view for view in posed}) < MIN_SHOTS or len(drawing) > MAX_MARKERS:
        return None
    field, duplicated = place_markers(posed, drawing, cameras, new_size=None)
    if not np.array_equal(field.T_world_marker, drawing.T_world_marker):
        posed = pose_shots(shots, field, cameras)
    bundle = Bundle(posed, field, first, drawing, unknown)
    bundle.cameras, bundle.duplicated = dict(cameras), duplicated
    adjust_corners(bundle, rounds=2)
    return _finish(bundle, "markers")


def survey_loose(
    shots: Sequence[Shot],
    family: Family,
    size: float | None,
    cameras: Mapping[str, CameraModel],
    length: MeasuredLength | None,
    unknown: Set[str],
) -> Survey:
    """The markers must all be of one size. If it is not given, the `length` or else depth sets the scale."""
    grow = partial(grown_field, shots, family, size, length, unknown)
    bundle = with_best_lenses(grow, shots, cameras, unknown) if unknown else grow(cameras)
    if size:
        return _finish(bundle, "markers")
    return _finish(bundle, "length" if length else "depth", length)


def _finish(bundle: Bundle, scale_from: ScaleSource, length: MeasuredLength | None = None) -> Survey:
    gains = _adjust_edges(bundle)
    if rolling := rolling_sensors(bundle):
        start_shutters(bundle, rolling)
        gains = _adjust_edges(bundle)
    for name in sorted(bundle.unknown):
        check_fixed(name, bundle.cameras[name], bundle.lenses[name].covariance)
    if length:
        bundle.rescale(length.ratio(bundle.field))
    elif scale_from == "depth":
        bundle.rescale(1 / (1 + bundle.depth_errors[bundle.depth_errors[:, 2:].any(1), 0].mean()))
    if scale_from != "markers":
        bundle.linearise()  # the equations hold millimetres
    draws = normal_draws(bundle.covariance())
    if bundle.drawing is None:
        T_new_world = natural_frame(bundle.field)
        bundle.field = replace(bundle.field, T_world_marker=T_new_world @ bundle.field.T_world_marker)
        for view in bundle.posed:
            view.T_camera_world = view.T_camera_world @ invert(T_new_world)
    return Survey(bundle, _findings(bundle), gains, scale_from, draws)


def _adjust_edges(bundle: Bundle) -> dict[str, float]:
    """Adjusts to the edges, and chooses the priors. Returns what refining each lens gains."""
    sensors = [view.shot.sensor for view in bundle.posed]
    refinable = {name for name in bundle.sensors if sensors.count(name) >= MIN_SHOTS_FOR_LENS}
    bundle.iterate(1, on_edges=True)
    bundle.observe(on_edges=True)
    _free_zooms(bundle, refinable)
    for is_repeat in (False, True):  # a wrong lens distorts the evidence on itself, so that is weighed again
        if is_repeat:
            bundle.observe(on_edges=True)
        learn_shutters(bundle)
        bundle.linearise()
        bundle.learn_marker_prior()
        gains = bundle.choose_lenses(refinable)
        bundle.advance()
        if bundle.drawing and not bundle.free_lenses and not bundle.shutters:
            break
        bundle.iterate(1, on_edges=True)
    bundle.iterate(1, on_edges=True)
    return gains


def _free_zooms(bundle: Bundle, sensors: set[str]) -> None:
    """Gives a zoom of their own to the shots that call for one. It needs, and leaves, fresh sightings."""
    if not (suspect := {view.shot.sensor for view in _zoomed_views(bundle, sensors)}):
        return
    # The robust weights of a wrong focal length hide part of its error. So the test is made again where
    # every shot has its best one.
    views = [view for view in bundle.posed if view.shot.sensor in suspect]
    for view in views:
        view.zoom = 0.0
    for _ in range(2):
        bundle.iterate(1, on_edges=True)
    bundle.observe(on_edges=True)
    zoomed = _zoomed_views(bundle, suspect)
    for view in views:
        if view not in zoomed:
            view.T_camera_world[2, 3] /= 1 + (view.zoom or 0.0)
            view.zoom = None
    bundle.iterate(1, on_edges=True)
    bundle.observe(on_edges=True)


def _zoomed_views(bundle: Bundle, sensors: set[str]) -> list[PosedShot]:
    # From high above, a zoom looks like a slightly wrong aspect ratio. Depth tells the two apart, on a
    # table that stands still for each view. In a moving hand it is out of step with colour, and misleads.
    bundle.linearise(with_depth=bundle.drawing is not None, hold_zooms=True)
    zoomed: list[PosedShot] = []
    for name in sensors:
        views = [view for view in bundle.posed if view.shot.sensor == name]
        elevations = np.array([view_angles(view.T_camera_world)[0] for view in views])
        zoomed += compress(views, zoomed_shots(*bundle.zoom_evidence(name), bundle.given[name], elevations))
    return zoomed


def _findings(bundle: Bundle) -> list[MarkerFinding]:
    prior = bundle.marker_prior
    usual = prior.typical if prior else np.zeros(4)
    most_tilt, most_turn, most_slide, most_lift = np.clip(_FAULTY * usual, _NEVER_FAULTY, _ALWAYS_FAULTY)
    unbowed = prior.own_deviations(bundle.deviations) if prior else bundle.deviations
    findings = []
    for marker_id, count, deviation, own in zip(
        bundle.field.ids.tolist(), bundle.shot_counts, bundle.deviations, unbowed, strict=True
    ):
        tilt, turn, slide, lift = (
            np.hypot(*deviation[:2]),
            deviation[2],
            np.hypot(*deviation[3:5]),
            deviation[5],
        )
        fault: Literal["duplicated", "peeling", "far from the drawing"] | None = None
        if marker_id in bundle.duplicated:
            fault = "duplicated"
        elif slide > most_slide or abs(turn) > most_turn:
            fault = "far from the drawing"
        elif np.hypot(*own[:2]) > most_tilt or abs(own[5]) > most_lift:
            fault = "peeling"
        findings.append(
            MarkerFinding(
                id=marker_id, shots=count, slide_mm=deviation[3:5].tolist(), lift_mm=lift,
                turn_degrees=np.degrees(turn), tilt_degrees=np.degrees(tilt), fault=fault,
            )
        )  # fmt: skip
    left_out = sorted(bundle.duplicated - bundle.field.index_of.keys())
    return findings + [MarkerFinding(id=marker_id, shots=0, fault="duplicated") for marker_id in left_out]
