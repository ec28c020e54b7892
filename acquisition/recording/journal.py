"""The lines of a recording's journal, and the one rule by which its views count."""

from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, StringConstraints

from viewsphere import limits
from viewsphere.calibration.depth.registration import Registration
from viewsphere.io.documents import Schema, validate
from viewsphere.io.files import digest

# Sensor names become folder names, and parts of BOP result names, which cannot hold "_", "." or "-".
SensorName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9]{1,40}$")]


def _inside_recording(path: str) -> str:
    if PurePosixPath(path).is_absolute() or ".." in PurePosixPath(path).parts or "\0" in path:
        raise ValueError("a frame must lie inside the recording")
    return path


FramePath = Annotated[str, AfterValidator(_inside_recording)]


def frame_checksum(rgb: bytes, depth: bytes | None = None) -> str:
    """The checksum of a frame's files. It is stored in journals, so it must not change."""
    return digest(rgb, depth)


class StoredFrame(Schema):
    """One sensor's files for one view, as paths inside the recording."""

    rgb: FramePath
    depth: FramePath | None = None
    native_depth: FramePath | None = None
    checksum: str
    time: float | None = None
    """The exposure's time in seconds: by the host's clock in a capture, by the source's in an import."""
    skew: float | None = None
    """Seconds from the view's nominal moment to the exposure, in a spinning capture."""
    quality: dict[str, float] = {}
    registration: Registration | None = None
    """How to register the depth image to colour, if it is not stored so."""
    depth_version: Literal[2] | None = None
    """2 if `depth` is registered with the colour lens's distortion; older frames may not be."""


class StoredView(Schema):
    """One line of the journal. A later line for the same view replaces the frames of the sensors it names."""

    event: Literal["view"] = "view"
    number: int = Field(ge=0, lt=limits.MAX_VIEWS)
    elevation: float | None = None
    """The planned elevation above the table in degrees, which is positive for a flipped object too."""
    azimuth: float | None = None
    flipped: bool = False
    frames: dict[SensorName, StoredFrame]
    provisional: bool | None = None
    """True if it counts only once it is confirmed. Imports and older captures leave it out."""


class Confirmation(Schema):
    """A line of the journal: after these views were taken, the parts stood as in the views that count."""

    event: Literal["confirm"] = "confirm"
    views: tuple[int, ...]


class RetakeWish(Schema):
    """A line of the journal: these views are to be taken again or, with "keep", no longer are."""

    event: Literal["retake", "keep"]
    views: tuple[int, ...]


class Discard(Schema):
    """A line of the journal: the latest take of each of these views is not to be used."""

    event: Literal["discard"] = "discard"
    views: tuple[int, ...]
    reason: str


class SkippedFrame(Schema):
    """A line of the journal: why a sensor has no frame for a view."""

    event: Literal["unusable"] = "unusable"
    sensor: str
    number: int = Field(ge=0, lt=limits.MAX_VIEWS)
    flipped: bool = False
    cause: str


class DepthRepair(Schema):
    """A line of the journal: one sensor's frames, with their own depth image or a registration for it."""

    event: Literal["depth_repair"] = "depth_repair"
    sensor: str
    changes: dict[int, StoredFrame | None]
    """The new frames by view. None is for one whose depth was not found, which the sensor loses."""
    reason: str
    cause: str = "depth is out of step with colour, and this view's was not found."
    """Why the frames that are None were left out."""

    def applied_to(self, views: Mapping[int, StoredView]) -> dict[int, StoredView]:
        """Returns the views as they are after this repair."""
        repaired = dict(views)
        for number, frame in self.changes.items():
            if number in views and self.sensor in views[number].frames:
                frames = {
                    name: own for name, own in {**views[number].frames, self.sensor: frame}.items() if own
                }
                repaired[number] = views[number].model_copy(update={"frames": frames})
        return {number: view for number, view in repaired.items() if view.frames}


class ViewAccount:
    """What a journal says of its views, line by line. Resuming, the console and `build` all read it here.

    A provisional view counts from the line that confirms it, and any other from its own line. Until a retake
    counts, the earlier take does.
    """

    def __init__(self, journal: Path, repaired: bool = True) -> None:
        """`journal` names the file in errors. Unless `repaired`, repairs of depth are passed over."""
        self._journal, self._repaired = journal, repaired
        self.views: dict[int, StoredView] = {}
        """The views that count, by number."""
        self.unconfirmed: dict[int, StoredView] = {}
        """The takes that no check of the parts has followed, in the order of taking."""
        self.discarded: dict[int, StoredView] = {}
        self.to_retake: set[int] = set()
        self.thinned: set[int] = set()
        """The views from which a repair took a sensor's frame."""

    def add(self, line: Mapping[str, Any]) -> None:
        """Takes the journal's next line into account. Raises `InputError` if it is damaged."""
        match line.get("event"):
            case "view":
                self._store(validate(StoredView, line, self._journal))
            case "confirm":
                for take in self._settle(validate(Confirmation, line, self._journal).views):
                    if take.provisional:
                        self._count(take)
            case "ring":  # how older captures, whose views counted at once, confirmed them
                self.unconfirmed.clear()
            case "discard":
                self._discard(validate(Discard, line, self._journal).views)
            case "retake":
                numbers = validate(RetakeWish, line, self._journal).views
                self._settle(self._provisional(numbers))
                self.to_retake.update(numbers)
            case "keep":
                numbers = validate(RetakeWish, line, self._journal).views
                self._settle(self._provisional(tuple(n for n in numbers if n in self.views)))
                self.to_retake.difference_update(numbers)
            case "depth_repair" if self._repaired:
                repair = validate(DepthRepair, line, self._journal)
                self.views = repair.applied_to(self.views)
                self.thinned.update(number for number, frame in repair.changes.items() if frame is None)

    def _store(self, take: StoredView) -> None:
        self.unconfirmed.pop(take.number, None)
        if take.provisional is not False:
            self.unconfirmed[take.number] = take
        if not take.provisional:
            self._count(take)

    def _count(self, take: StoredView) -> None:
        earlier = self.views[take.number].frames if take.number in self.views else {}
        self.views[take.number] = take.model_copy(update={"frames": earlier | take.frames})
        self.to_retake.discard(take.number)
        self.thinned.discard(take.number)

    def _discard(self, numbers: tuple[int, ...]) -> None:
        for number in numbers:
            take = self.unconfirmed.pop(number, None)
            if not (take and take.provisional):
                take = self.views.pop(number, None)
            if take:
                self.discarded[number] = take

    def _provisional(self, numbers: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(n for n in numbers if n in self.unconfirmed and self.unconfirmed[n].provisional)

    def _settle(self, numbers: tuple[int, ...]) -> list[StoredView]:
        """Takes these views off the unconfirmed ones, and returns those that were there."""
        return [self.unconfirmed.pop(number) for number in numbers if number in self.unconfirmed]
