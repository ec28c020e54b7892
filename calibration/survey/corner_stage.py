"""The survey's first stage, on the markers' corners: loose markers are gathered, and unknown lenses found."""

from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import suppress

import numpy as np

from viewsphere.calibration.markers.families import Family
from viewsphere.calibration.markers.field import MarkerField
from viewsphere.calibration.rig.scale import MeasuredLength
from viewsphere.calibration.shots import Shot
from viewsphere.calibration.survey.bundle import Bundle
from viewsphere.calibration.survey.placement import (
    place_markers,
    pose_shots,
    seed_field,
)
from viewsphere.calibration.survey.unknown_lens import (
    MIN_SHOTS_FOR_LENS,
    as_fisheye,
    first_lens,
    unfixed_lens,
)
from viewsphere.errors import FitError
from viewsphere.geometry.camera import CameraModel

MAX_MARKERS = 1000
_ROUNDS_FOR_LENS = 3
"""Each round poses the shots anew, since a better lens makes more of their markers agree."""
_FISHEYE_PREFERENCE = 1.25
"""Where both models fit a wide lens's markers alike, the fisheye's holds better beyond them."""
_NOMINAL_SIZE = 50.0
"""Millimetres. Loose markers of unknown size start at this."""


def with_best_lenses(
    rough: Callable[[Mapping[str, CameraModel]], Bundle],
    shots: Sequence[Shot],
    cameras: Mapping[str, CameraModel],
    unknown: Set[str],
) -> Bundle:
    """The `rough` survey from a first lens for each `unknown` one, or from a fisheye if that fits better."""
    best = rough({**cameras, **{name: first_lens(shots, name, cameras[name].size) for name in unknown}})
    for name in sorted(unknown):
        if fisheye := as_fisheye(best.cameras[name]):
            with suppress(FitError):
                rival = rough(best.given | {name: fisheye})
                best = (
                    rival if rival.residual_px[name] < _FISHEYE_PREFERENCE * best.residual_px[name] else best
                )
    return best


def adjust_corners(bundle: Bundle, rounds: int = 4) -> None:
    """Raises FitError if a sensor whose lens is unknown has too few shots in the bundle."""
    for name in sorted(bundle.unknown):
        if (count := sum(view.shot.sensor == name for view in bundle.posed)) < MIN_SHOTS_FOR_LENS:
            raise unfixed_lens(name, f"the markers give a pose in {count}, and it takes {MIN_SHOTS_FOR_LENS}")
    bundle.iterate(rounds, on_edges=False)


def lenses_on_drawing(
    shots: Sequence[Shot], drawing: MarkerField, unknown: Set[str], first: Mapping[str, CameraModel]
) -> Bundle:
    """Fits the `unknown` lenses to a drawn field, starting from the `first` ones."""
    if len(drawing) > MAX_MARKERS:
        raise unfixed_lens(min(unknown), f"a survey takes at most {MAX_MARKERS} markers")
    cameras = dict(first)
    for _ in range(_ROUNDS_FOR_LENS):
        bundle = Bundle(pose_shots(shots, drawing, cameras), drawing, first, drawing, unknown)
        bundle.cameras = dict(cameras)
        adjust_corners(bundle)
        cameras = bundle.cameras
    return bundle


def grown_field(
    shots: Sequence[Shot],
    family: Family,
    size: float | None,
    length: MeasuredLength | None,
    unknown: Set[str],
    first: Mapping[str, CameraModel],
) -> Bundle:
    """Adds loose markers to those of one image, until no more are found. The lenses start as `first`."""
    cameras, seed = first, max(shots, key=lambda shot: len({marker.id for marker in shot.detections}))
    field = seed_field(seed, cameras[seed.sensor], family, size or _NOMINAL_SIZE)
    duplicated: set[int] = set()
    bundle, settled = None, 0
    while settled < (_ROUNDS_FOR_LENS if unknown else 2):
        posed = pose_shots(shots, field, cameras)
        if not posed:
            raise FitError(f"no image shows two {family.name} markers. Check --family, or give a field")
        grown, twice = place_markers(posed, field, cameras, float(np.median(field.sizes)))
        duplicated |= twice
        grown = grown.subset(~np.isin(grown.ids, list(duplicated)))
        if not 2 <= len(grown) <= MAX_MARKERS:
            raise FitError(
                f"a survey needs 2 to {MAX_MARKERS} markers with ids of their own, not {len(grown)}"
            )
        settled += len(grown) <= len(field)
        bundle = Bundle(pose_shots(shots, grown, cameras) or posed, grown, first, None, unknown)
        bundle.cameras = dict(cameras)
        if size is None:
            bundle.rescale(_depth_per_millimetre(bundle, needed=length is None))
            bundle.depth_errors[:] = 0
        adjust_corners(bundle)
        field, cameras = bundle.field, bundle.cameras
    assert bundle is not None
    bundle.duplicated = duplicated
    return bundle


def _depth_per_millimetre(bundle: Bundle, needed: bool) -> float:
    ratios = [np.empty(0)]
    for view in bundle.posed:
        if view.shot.depth is not None:
            markers = np.array([bundle.field.index_of[marker.id] for marker in view.agreeing])
            camera = bundle.cameras[view.shot.sensor]
            samples = view.shot.depth_samples(camera, bundle.field, view.T_camera_world, markers)
            ratios.append(samples.measured / samples.centres[:, 2])
    if len(found := np.concatenate(ratios)):
        return float(np.median(found))
    if needed:
        raise FitError("nothing gives the scale: there is no depth on the markers. Import with --marker-size")
    return 1.0
