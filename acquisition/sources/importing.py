"""Making a recording of images that were taken some other way."""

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
    frame_checksum,
)
from viewsphere.acquisition.sources.frame_pairs import Pair
from viewsphere.acquisition.sources.image_folders import commonest_size, paired_files
from viewsphere.calibration.intrinsics.camera_files import read_camera_file
from viewsphere.calibration.markers.families import DEFAULT_FAMILY, marker_family
from viewsphere.calibration.markers.field import MarkerField, drawing_digest, read_field, scaled
from viewsphere.errors import InputError
from viewsphere.io.documents import validate
from viewsphere.io.files import staged_folder
from viewsphere.io.images import read_image_bytes
from viewsphere.parallel import parallel_map


@dataclass(frozen=True)
class Imported:
    recording: Recording
    views: int
    skipped: dict[int, str]
    """Why each of these view numbers is a gap."""
    notices: list[str]


def import_folder(
    folder: Path | str,
    out: Path | str,
    *,
    camera: Path | str,
    kind: Literal["object", "scene", "snapshots"],
    number: int,
    field: Path | str | None = None,
    family: str | None = None,
    marker_size: float | None = None,
    sensor: str = "camera",
    camera_name: str | None = None,
    depth_scale: float | None = None,
    flipped: bool = False,
) -> Imported:
    """Copies FOLDER/rgb and FOLDER/depth into a new recording, or adds a sensor or a half to one.

    With a `field`, `marker_size` is the size that its markers really have, and scales the drawing.
    """
    folder, out = Path(folder), Path(out)
    if not re.fullmatch(r"[A-Za-z0-9]{1,40}", sensor):
        raise InputError(
            f"The sensor name '{sensor}' may hold only letters and digits, as BOP's file names need."
        )
    if flipped and kind != "object":
        raise InputError("Only an object can be flipped. Use --object, or leave out --flipped.")
    for option, value in (("--depth-scale", depth_scale), ("--marker-size", marker_size)):
        if value is not None and not 1e-4 <= value <= 1e4:
            raise InputError(f"{option} {value:g} is not a usable length in millimetres.")
    pairs, has_depth = paired_files(folder)
    size = commonest_size([rgb for rgb, _ in pairs if rgb][:9])
    described = read_camera_file(camera, camera_name, size, sensor=sensor)
    scale = (depth_scale or described.depth_scale or 1.0) if has_depth else None
    drawing = read_field(field, family) if field else None
    if drawing and marker_size:
        drawing = scaled(drawing, marker_size / Counter(drawing.sizes.tolist()).most_common(1)[0][0])
    existing = Recording.open(out) if (out / "recording.json").exists() else None
    inherited = existing.manifest if existing else None
    family = drawing.family.name if drawing else family or (inherited.family if inherited else DEFAULT_FAMILY)
    manifest = validate(
        Manifest,
        {
            "kind": kind, "number": number, "family": marker_family(family).name,
            "sensors": {sensor: {"camera": described.camera, "depth_scale": scale}},
            "marker_size": None if drawing else marker_size or (inherited.marker_size if inherited else None),
        },
        "The options",
    )  # fmt: skip
    with ExitStack() as stack:
        if existing:
            stack.enter_context(existing.locked())
            manifest = _merged(existing, manifest, drawing, sensor)
        recording = existing or Recording.create(stack.enter_context(staged_folder(out)), manifest, drawing)
        first, expected = _place(recording, sensor, flipped, len(pairs))
        stack.enter_context(_undone_on_failure(recording, sensor))
        views, skipped = _copy_frames(recording, sensor, manifest.sensors[sensor], pairs, first, flipped)
        if not views:
            raise InputError(
                f"No frame of {folder} can be used. {next(iter(skipped.values()))}"
                f" The camera file {camera} is for {described.camera.width}×{described.camera.height}."
            )
        Recording.create(recording.path, manifest, None)
        gaps = (
            SkippedFrame(sensor=sensor, number=n, flipped=flipped, cause=why) for n, why in skipped.items()
        )
        recording.log(*gaps, *views)
    notices = [f"view {view} is skipped: {cause}" for view, cause in skipped.items()]
    if expected not in (0, len(pairs)):
        notices.append(
            f"the other sensors have {expected} views and {sensor} has {len(pairs)}. Views are matched"
            " by their order, so they are of one moment only if none is missing in between."
        )
    return Imported(Recording.open(out), len(views), skipped, notices)


@contextmanager
def _undone_on_failure(recording: Recording, sensor: str) -> Iterator[None]:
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


def _merged(existing: Recording, new: Manifest, drawing: MarkerField | None, sensor: str) -> Manifest:
    old = existing.manifest
    differences = {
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


def _place(recording: Recording, sensor: str, flipped: bool, count: int) -> tuple[int, int]:
    """Each half has a run of numbers, which all sensors share: its start, and its length so far."""
    views = recording.views().values()
    if any(view.flipped == flipped and sensor in view.frames for view in views):
        raise InputError(
            f"{recording.path} already has {'flipped' if flipped else 'upright'} images of sensor '{sensor}'."
            " Name another with --sensor, or import into a new folder."
        )
    numbers = [(view.flipped, view.number) for view in views]
    numbers += [(gap.flipped, gap.number) for gap in recording.skipped()]
    halves = {half: [number for of, number in numbers if of == half] for half in dict(numbers)}
    runs = {half: range(min(own), max(own) + 1) for half, own in halves.items()}
    other = runs.get(not flipped, range(0))
    first = runs[flipped].start if flipped in runs else other.stop
    if first < other.start < first + count:
        raise InputError(
            f"{recording.path} has {other.start - first} views in this half, and these are {count}."
        )
    return first, len(runs.get(flipped, ()))


def _copy_frames(
    recording: Recording,
    name: str,
    sensor: Sensor,
    pairs: list[Pair],
    first: int,
    flipped: bool,
) -> tuple[list[StoredView], dict[int, str]]:
    def copy(index: int) -> StoredView | str:
        colour, depth = pairs[index]
        if colour is None:
            return f"{depth}: its colour image is missing."
        try:
            files = {"rgb": (colour, read_image_bytes(colour, sensor.camera.size))}
            if sensor.depth_scale is not None:
                if depth is None:
                    raise InputError(f"{colour}: its depth image is missing.")
                files["depth"] = depth, read_image_bytes(depth, sensor.camera.size, depth=True)
        except InputError as error:
            return str(error)
        # The originals still exist, so these copies need not be forced to the disk one by one.
        stored = {
            kind: recording.store(name, kind, first + index, path.suffix.lower(), data, durable=False)
            for kind, (path, data) in files.items()
        }
        frame = StoredFrame.model_validate(
            stored | {"checksum": frame_checksum(*(data for _, data in files.values()))}
        )
        return StoredView(number=first + index, flipped=flipped, frames={name: frame})

    results = list(parallel_map(copy, range(len(pairs)), "Importing"))
    skipped = {first + index: result for index, result in enumerate(results) if isinstance(result, str)}
    return [result for result in results if isinstance(result, StoredView)], skipped
