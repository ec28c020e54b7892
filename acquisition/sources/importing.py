"""Making a recording from a source of frames, such as a folder of images."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from viewsphere.acquisition.recording.store import (
    Manifest,
    Recording,
    Sensor,
    SkippedFrame,
    StoredFrame,
    StoredView,
)
from viewsphere.acquisition.sources.copying import CopiedFrame, copy_frames
from viewsphere.acquisition.sources.protocol import FrameSource, SourceInfo, SourceOptions
from viewsphere.acquisition.sources.registry import open_source
from viewsphere.acquisition.sources.shown_family import shown_family
from viewsphere.acquisition.sources.view_numbers import ViewRun
from viewsphere.calibration.intrinsics.camera_files import CameraFile, read_camera_file
from viewsphere.calibration.markers.families import DEFAULT_FAMILY, marker_family
from viewsphere.calibration.markers.field import MarkerField, drawing_digest, read_field, scaled
from viewsphere.calibration.survey.unknown_lens import centred_pinhole
from viewsphere.errors import InputError
from viewsphere.io.documents import validate
from viewsphere.io.files import staged_folder

_USUAL_FOCAL = 0.75
"""A phone's or a webcam's focal length, in image diagonals. It stands in until the lens is calibrated."""
_NO_MARKERS = (
    "No markers were seen, so nothing gives the camera's poses. If there are markers, import again with"
    " --family. If you have the poses, import again with --trajectory."
)


@dataclass(frozen=True)
class Imported:
    """What an import has stored."""

    recording: Recording
    """The recording, as it is afterwards."""
    views: int
    """How many frames were stored."""
    skipped: dict[int, str]
    """Why each of these view numbers is a gap."""
    notices: list[str]
    """Sentences that the user should read."""


def import_folder(
    folder: Path | str | FrameSource,
    out: Path | str,
    *,
    camera: Path | str | None = None,
    kind: Literal["object", "scene", "snapshots"],
    number: int,
    field: Path | str | None = None,
    family: str | None = None,
    marker_size: float | None = None,
    sensor: str = "camera",
    camera_name: str | None = None,
    depth_scale: float | None = None,
    flipped: bool = False,
    views: int | None = None,
    rgb_topic: str | None = None,
    depth_topic: str | None = None,
    info_topic: str | None = None,
    trajectory: Path | str | None = None,
    trajectory_direction: str | None = None,
    trajectory_axes: str | None = None,
    trajectory_unit: str | float | None = None,
) -> Imported:
    """Copies frames into a new recording, or adds a sensor or the flipped half to an existing one.

    A further sensor's frames are matched to the views by time if both have times, and else by their order.

    Args:
        folder: A folder of pictures, a video, a ROS bag, a RealSense or Azure Kinect recording; or any
            `FrameSource`.
        out: The recording's folder, new or to add to.
        camera: The camera file. Without one, the lens is the source's, else the sensor's in the
            recording, else the trajectory's. Failing those, calibration finds it from the markers.
        kind: Whether the frames show one object, a scene, or separate snapshots.
        number: The object's or the scene's number in the dataset.
        field: The marker field's `.cfg` file. Without one, the markers are surveyed.
        family: The marker family. By default it is the field's, else the recording's, else the one that the
            frames show.
        marker_size: The markers' printed width in millimetres. With a `field`, it scales the drawing.
        sensor: The sensor's name, of letters and digits.
        camera_name: Which camera to read, from a file of several.
        depth_scale: Millimetres per depth unit. By default it is the source's, else the camera file's, else
            1.
        flipped: Whether the object is turned over in these frames.
        views: The most frames to keep from a path. By default a folder keeps all, and a video or a bag 100.
        rgb_topic: A bag's colour topic, where it has several.
        depth_topic: A bag's depth topic, where it has several, or "none".
        info_topic: A bag's `CameraInfo` topic for the colour images, where it has several, or "none".
        trajectory: Camera poses in place of markers: TUM lines, 4×4 matrices in a file or a folder,
            `transforms.json`, or a COLMAP model. They are checked against the images, and refined.
        trajectory_direction: "camera-to-world" or "world-to-camera". By default it is the format's.
        trajectory_axes: The camera's axes in the trajectory: "opencv", "opengl" or "ros".
        trajectory_unit: "m", "cm", "mm", "in", a number of millimetres, or "unknown" to have depth or the
            `marker_size` give it.

    Returns:
        The recording, the number of frames stored, the views that were skipped with their causes, and
            notices.

    Raises:
        InputError: If no frame can be used, a file or an option is invalid, or the frames do not fit the
            existing recording. Nothing is changed then.
        FitError: If the images contradict the trajectory, or nothing gives its scale. Nothing is changed.
    """
    out = Path(out)
    if not re.fullmatch(r"[A-Za-z0-9]{1,40}", sensor):
        raise InputError(
            f"The sensor name '{sensor}' may hold only letters and digits, as BOP's file names need."
        )
    if flipped and kind != "object":
        raise InputError("Only an object can be flipped. Use --object, or leave out --flipped.")
    for option, value in (("--depth-scale", depth_scale), ("--marker-size", marker_size)):
        if value is not None and not 1e-4 <= value <= 1e4:
            raise InputError(f"{option} {value:g} is not a usable length in millimetres.")
    if trajectory and field:
        raise InputError("A trajectory takes the place of a field. Give either --trajectory or --field.")
    if not trajectory and (trajectory_direction or trajectory_axes or trajectory_unit):
        raise InputError("The options that say how to read a trajectory need --trajectory too.")
    options = SourceOptions(views, rgb_topic, depth_topic, info_topic, depth_scale)
    source = open_source(Path(folder), options) if isinstance(folder, str | os.PathLike) else folder
    info = source.info()
    described = None if camera is None else read_camera_file(camera, camera_name, info.size, sensor=sensor)
    drawing = read_field(field, family) if field else None
    if drawing and marker_size:
        drawing = scaled(drawing, marker_size / Counter(drawing.sizes.tolist()).most_common(1)[0][0])
    existing = Recording.open(out) if (out / "recording.json").exists() else None
    inherited = existing.manifest if existing else None
    own = _sensor(info, described, depth_scale, inherited.sensors.get(sensor) if inherited else None)
    given = None
    if trajectory:
        from viewsphere.acquisition.sources.trajectories import open_trajectory  # it brings SciPy

        given = open_trajectory(
            Path(trajectory), info.size, trajectory_direction, trajectory_axes, trajectory_unit
        )
        if own.camera_is_guess:
            own = Sensor(camera=given.camera(), depth_scale=own.depth_scale)
    family = drawing.family.name if drawing else family or (inherited.family if inherited else None)
    manifest = validate(
        Manifest,
        {
            "kind": kind, "number": number, "family": marker_family(family or DEFAULT_FAMILY).name,
            "sensors": {sensor: own},
            "marker_size": None if drawing else marker_size or (inherited.marker_size if inherited else None),
        },
        "The options",
    )  # fmt: skip
    with ExitStack() as stack:
        if existing:
            stack.enter_context(existing.locked())
            manifest = _merged(existing, manifest, drawing, sensor, given is not None)
        recording = existing or Recording.create(stack.enter_context(staged_folder(out)), manifest, drawing)
        run = ViewRun.of(recording, sensor, flipped)
        stack.enter_context(_undone_on_failure(recording, sensor))
        copied = copy_frames(source, info, recording, sensor, own, run.first, run.times.values())
        if not copied:
            raise InputError(f"{info.name} holds no frames.")
        if all(isinstance(frame.outcome, str) for frame in copied):
            raise InputError(
                f"No frame of {info.name} can be used. {copied[0].outcome} The camera"
                f" {f'file {camera} ' if described else ''}is for {own.camera.width}×{own.camera.height}."
            )
        numbers, notices = run.numbers_for([frame.time for frame in copied])
        frames, skipped = _by_view(run, copied, numbers)
        if family is None and (given is None or marker_size):
            shown = shown_family(recording, sensor, list(frames.values()))
            manifest = manifest.model_copy(update={"family": shown or DEFAULT_FAMILY})
            if shown or not given:
                notices.append(f"The markers are of the family {shown}." if shown else _NO_MARKERS)
        Recording.create(recording.path, manifest, None)
        recording.log(
            *(
                SkippedFrame(sensor=sensor, number=n, flipped=flipped, cause=why)
                for n, why in skipped.items()
            ),
            *(StoredView(number=n, flipped=flipped, frames={sensor: frame}) for n, frame in frames.items()),
        )
        if given:
            by_view = {number: copied[index] for index, number in numbers.items()}
            notices += given.pose(
                Recording.open(recording.path), sensor, by_view, info.frame_count or len(copied)
            )
    notices = [
        *info.notices,
        *(f"view {view} is skipped: {cause}" for view, cause in skipped.items()),
        *notices,
    ]
    return Imported(Recording.open(out), len(frames), skipped, notices)


def _sensor(
    info: SourceInfo, described: CameraFile | None, depth_scale: float | None, earlier: Sensor | None
) -> Sensor:
    """The sensor, from the first of these that tells: the options, the source and the recording."""
    if not info.has_depth:
        depth_scale = None
    elif not (depth_scale := depth_scale or info.depth_scale):
        depth_scale = (stated.depth_scale if (stated := described or earlier) else None) or 1.0
    if lens := described.camera if described else info.camera:
        return Sensor(camera=lens, depth_scale=depth_scale)
    if earlier:
        return earlier.model_copy(update={"depth_scale": depth_scale})
    stand_in = centred_pinhole(info.size, _USUAL_FOCAL * math.hypot(*info.size))
    return Sensor(camera=stand_in, camera_is_guess=True, depth_scale=depth_scale)


def _by_view(
    run: ViewRun, copied: list[CopiedFrame], numbers: dict[int, int]
) -> tuple[dict[int, StoredFrame], dict[int, str]]:
    """The frames by view number, and why each other view has none. Copies that got no view are deleted."""
    outcomes: dict[int, StoredFrame | str] = {}
    if any(frame.time is not None for frame in copied):
        outcomes = dict.fromkeys(run.times, f"{run.sensor} has no frame of that time.")
    for index, frame in enumerate(copied):
        if index in numbers:
            outcomes[numbers[index]] = frame.outcome
        elif isinstance(frame.outcome, StoredFrame):
            for name in filter(None, (frame.outcome.rgb, frame.outcome.depth)):
                (run.recording.path / name).unlink()
    frames = {number: each for number, each in outcomes.items() if isinstance(each, StoredFrame)}
    return frames, {number: each for number, each in outcomes.items() if isinstance(each, str)}


@contextmanager
def _undone_on_failure(recording: Recording, sensor: str) -> Iterator[None]:
    """Takes back this sensor's new files, the journal's new lines and the manifest, if the block fails."""
    journal, frames = recording.path / "journal.jsonl", f"frames/{sensor}/*/*"
    committed = journal.read_bytes().rfind(b"\n") + 1 if journal.exists() else 0
    before = set(recording.path.glob(frames))
    try:
        yield
    except BaseException:
        if journal.exists():
            os.truncate(journal, committed)
        for uncommitted in set(recording.path.glob(frames)) - before:
            uncommitted.unlink()
        if Recording.open(recording.path).manifest != recording.manifest:
            Recording.create(recording.path, recording.manifest, None)
        raise


def _merged(
    existing: Recording, new: Manifest, drawing: MarkerField | None, sensor: str, has_trajectory: bool
) -> Manifest:
    """The manifest with the new sensor. Raises InputError if anything else differs from the recording's."""
    from viewsphere.acquisition.recording.given_poses import stored_trajectory  # it brings SciPy

    old, had_trajectory = existing.manifest, stored_trajectory(existing) is not None
    differences = {
        f"has its poses from {'a trajectory' if had_trajectory else 'markers'}": had_trajectory
        != has_trajectory,
        "has its poses from one sensor's trajectory, and takes no other": had_trajectory
        and sensor not in old.sensors,
        f"has a sensor that differs from '{sensor}' only in case": sensor not in old.sensors
        and sensor.casefold() in map(str.casefold, old.sensors),
        f"holds {old.kind} {old.number}": (old.kind, old.number) != (new.kind, new.number),
        f"has {old.family} markers": old.family != new.family,
        "has another marker size": drawing is None and old.marker_size != new.marker_size,
        "has another field": drawing is not None
        and drawing_digest(drawing) != drawing_digest(existing.field()),
        f"has another camera file or depth scale for {sensor}": old.sensors.get(sensor, new.sensors[sensor])
        != new.sensors[sensor],
    }
    for difference, differs in differences.items():
        if differs:
            raise InputError(f"{existing.path} {difference}. Import into a new folder.")
    return old.model_copy(update={"sensors": old.sensors | new.sensors})
