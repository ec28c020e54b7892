"""Calibrating a rig from its recordings, on a spread subset of their views."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from viewsphere.acquisition.recording.depth_check import check_depth
from viewsphere.acquisition.recording.given_poses import stored_trajectory
from viewsphere.acquisition.recording.loaded_frame import LoadedFrame
from viewsphere.acquisition.recording.model_sizes import read_model_sizes
from viewsphere.acquisition.recording.store import Recording, StoredView
from viewsphere.calibration.markers.detect import search_in_stages
from viewsphere.calibration.markers.families import marker_family
from viewsphere.calibration.markers.field import drawing_digest
from viewsphere.calibration.rig.rescaling import with_weighed_scale
from viewsphere.calibration.rig.result import RigCalibration
from viewsphere.calibration.rig.scale import MeasuredLength
from viewsphere.calibration.rig.solve import solve_rig
from viewsphere.calibration.rig.validation import misfit_of
from viewsphere.calibration.shots import Shot
from viewsphere.errors import FitError, InputError
from viewsphere.geometry.camera import CameraModel
from viewsphere.io.documents import Schema
from viewsphere.io.files import digest
from viewsphere.io.images import to_grey
from viewsphere.parallel import parallel_map
from viewsphere.provenance import cache_key

STORED_CALIBRATION = "prior-calibration.json"
_DRAWN_VIEWS, _LOOSE_VIEWS, _CHECKED_VIEWS = 36, 80, 12
"""The views per sensor that calibrate a drawn field or loose markers, and that check a calibration."""
_MAX_PIXELS_HELD = 400_000_000
"""Large images get fewer views, so that all of them fit in memory together."""
_FEWEST_VIEWS = 12
"""This many views are used however large the images are."""
_ENOUGH_MARKERS = 8
"""With so many markers of a drawn field, the pose predicts the rest, and slower searches are skipped."""
_GOLDEN_RATIO = 0.618034
_OUTGROWN = "The stored calibration no longer fits"


def calibrate_rig(
    recordings: Sequence[Recording | Path | str], length: MeasuredLength | None = None
) -> RigCalibration:
    """Calibrates the field, lenses, depth and extrinsics from recordings, and stores the result in each.

    Args:
        recordings: Recordings, or their folders, that share one field and the same camera files.
        length: A length measured on the printed field. By default it is one that a recording holds.

    Returns:
        The calibration.

    Raises:
        InputError: If the recordings have different fields or cameras, or no frame can be read.
        FitError: If too few markers are seen, or depth does not fit the colour images or the markers.
    """
    opened = [Recording.open(r) for r in recordings]
    calibration = _weighed(_solve(opened, length), opened)
    for recording in opened:
        calibration.store(recording.path / STORED_CALIBRATION)
    return calibration


def reuse_calibration(file: Path | str, recordings: Sequence[Recording | Path | str]) -> RigCalibration:
    """Stores an earlier calibration in each recording, after checking that it fits them all.

    Args:
        file: A file written by `RigCalibration.write` or `calibrate rig -o`.
        recordings: Recordings, or their folders.

    Returns:
        The calibration.

    Raises:
        InputError: If the file or a recording cannot be read.
        FitError: If the calibration does not fit one of the recordings. It is then stored in none.
    """
    opened, calibration = [Recording.open(r) for r in recordings], RigCalibration.read(file)
    for recording in opened:
        if cause := _misfit(calibration, recording):
            raise FitError(f"{file} does not fit {recording.path}: {cause}. Calibrate again, without --use.")
    for recording in opened:
        calibration.store(recording.path / STORED_CALIBRATION)
    return calibration


def calibration_of(recording: Recording) -> RigCalibration:
    """The recording's calibration, at the scale that all its sources favour."""
    repairs = check_depth(recording)
    trajectory = stored_trajectory(recording)
    calibration = (
        trajectory.calibration(recording) if trajectory else _weighed(_solved_once(recording), [recording])
    )
    return calibration.model_copy(update={"notices": (*repairs, *calibration.notices)})


def uses_stored_calibration(recording: Recording) -> bool:
    """Whether the recording holds a calibration from `calibrate rig` or a rig file, which still fits it."""
    if not (recording.path / STORED_CALIBRATION).exists():
        return False
    return not any(notice.startswith(_OUTGROWN) for notice in _solved_once(recording).notices)


def _weighed(calibration: RigCalibration, recordings: Sequence[Recording]) -> RigCalibration:
    length = calibration.length or _measured_length(recordings)
    models = [size for recording in recordings for size in read_model_sizes(recording)]
    return with_weighed_scale(calibration.model_copy(update={"length": length}), models)


def _measured_length(recordings: Sequence[Recording]) -> MeasuredLength | None:
    return next((r.manifest.length for r in recordings if r.manifest.length), None)


def _solved_once(recording: Recording) -> RigCalibration:
    """The stored calibration if it still fits, else one from the recording itself."""
    stored = recording.path / STORED_CALIBRATION
    prior = RigCalibration.read(stored) if stored.exists() else None
    frames = [
        (n, {name: frame.checksum for name, frame in view.frames.items()})
        for n, view in recording.views().items()
    ]
    inputs = cache_key(
        recording.manifest.model_dump_json(), drawing_digest(recording.field()), frames, fingerprint(prior)
    )
    for cached in recording.derived.glob(f"calibration-{inputs}-*.json"):
        with suppress(InputError):  # a damaged one is computed again
            if cached.stem.endswith(fingerprint(kept := RigCalibration.read(cached))):
                return kept
    calibration = _checked(prior, recording) if prior else _solve([recording], None)
    with recording.unless_read_only():
        for outdated in recording.derived.glob("calibration-*.json"):
            outdated.unlink(missing_ok=True)
        calibration.store(recording.derived / f"calibration-{inputs}-{fingerprint(calibration)}.json")
    return calibration


def fingerprint(stored: Schema | None) -> str:
    """A digest of a stored document's contents."""
    return digest(stored.model_dump_json() if stored else None)


def _misfit(prior: RigCalibration, recording: Recording) -> str | None:
    return misfit_of(prior, _shots([recording], _CHECKED_VIEWS), _cameras([recording]), recording.field())


def _checked(prior: RigCalibration, recording: Recording) -> RigCalibration:
    """The stored calibration if it still fits, else a new one with a notice of why."""
    cause = _misfit(prior, recording)
    if cause is None:
        return prior
    same_field = prior.drawing == drawing_digest(recording.field())
    fresh = _solve([recording], prior.length if same_field else None)
    notice = f"{_OUTGROWN}: {cause}. This recording was calibrated by itself."
    return fresh.model_copy(update={"notices": (notice, *fresh.notices)})


def _solve(recordings: Sequence[Recording], length: MeasuredLength | None) -> RigCalibration:
    first, drawing = recordings[0], recordings[0].field()
    for other in recordings[1:]:
        if (
            drawing_digest(other.field()) != drawing_digest(drawing)
            or other.manifest.family != first.manifest.family
        ):
            raise InputError(
                f"{first.path} and {other.path} have different fields. Calibrate them separately."
            )
    shots = _shots(recordings, _DRAWN_VIEWS if drawing else _LOOSE_VIEWS)
    family, size = marker_family(first.manifest.family), first.manifest.marker_size
    unknown = {name for r in recordings for name, own in r.manifest.sensors.items() if own.camera_is_guess}
    length = length or _measured_length(recordings)
    try:
        return solve_rig(shots, _cameras(recordings), family, drawing, size, length, unknown)
    except FitError as error:
        raise FitError(f"{', '.join(str(r.path) for r in recordings)}: {error}.") from error


def _cameras(recordings: Sequence[Recording]) -> dict[str, CameraModel]:
    cameras: dict[str, CameraModel] = {}
    for recording in recordings:
        for name, sensor in recording.manifest.sensors.items():
            if cameras.setdefault(name, sensor.camera) != sensor.camera:
                raise InputError(
                    f"{recording.path} has another camera file for {name}. Calibrate it separately."
                )
    return cameras


def spread_indices(count: int, wanted: int) -> list[int]:
    """Picks one index from each equal run of range(count), at golden-ratio offsets so azimuths vary."""
    if count <= wanted:
        return list(range(count))
    steps = np.arange(wanted)
    return np.unique(((steps + steps * _GOLDEN_RATIO % 1) * count / wanted).astype(int)).tolist()


def table_speed(views: Sequence[StoredView]) -> float:
    """The table's speed in a spinning capture, in degrees a second. For any other it is 0."""
    moments = [
        (view.azimuth, frame.time - frame.skew)
        for view in views
        for frame in list(view.frames.values())[:1]
        if view.azimuth is not None and frame.time is not None and frame.skew is not None
    ]
    steps = np.diff(np.reshape(moments, (-1, 2)), axis=0)
    steps = steps[(steps > 0).all(1)]
    return float(np.median(steps[:, 0] / steps[:, 1])) if len(steps) else 0.0


@dataclass(frozen=True)
class _ChosenFrame:
    recording_index: int
    view: StoredView
    sensor: str


def _shots(recordings: Sequence[Recording], view_count: int) -> list[Shot]:
    """Loads about this many views of each sensor, and detects their markers."""
    for recording in recordings:
        if stored_trajectory(recording):
            raise InputError(
                f"{recording.path} has its poses from a trajectory, and no markers to calibrate."
            )
        check_depth(recording)
    views = [list(recording.views().values()) for recording in recordings]
    speeds, fields = [table_speed(own) for own in views], [recording.field() for recording in recordings]
    cameras = _cameras(recordings)
    affordable = _MAX_PIXELS_HELD // max(sum(camera.width * camera.height for camera in cameras.values()), 1)
    wanted = []
    for sensor in cameras:
        own = [
            _ChosenFrame(i, view, sensor)
            for i, seen in enumerate(views)
            for view in seen
            if sensor in view.frames
        ]
        wanted += [own[i] for i in spread_indices(len(own), min(view_count, max(affordable, _FEWEST_VIEWS)))]

    def load(one: _ChosenFrame) -> Shot | InputError:
        recording, frame, field = (
            recordings[one.recording_index],
            one.view.frames[one.sensor],
            fields[one.recording_index],
        )
        images = LoadedFrame(recording, one.sensor, frame)
        try:
            grey, depth = to_grey(images.rgb()), images.raw_depth()
        except InputError as error:
            return error
        for found in search_in_stages(
            grey, marker_family(recording.manifest.family), field.ids if field else None
        ):
            if field and len(found) >= _ENOUGH_MARKERS:
                break
        lead = speeds[one.recording_index] * (frame.skew or 0.0)
        view, unit = (
            (one.recording_index, one.view.number),
            recording.manifest.sensors[one.sensor].depth_scale or 1.0,
        )
        return Shot(one.sensor, view, grey, depth, found, one.view.azimuth, lead, unit)

    loaded = list(parallel_map(load, wanted, "Calibrating"))
    shots = [shot for shot in loaded if isinstance(shot, Shot)]
    if not shots:
        cause = f"No frame can be read. {loaded[0]}" if loaded else f"{recordings[0].path} has no frames yet."
        raise InputError(cause)
    return shots
