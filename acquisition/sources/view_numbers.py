"""Which view each imported frame belongs to, in a recording that may hold other sensors and another half."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from viewsphere.acquisition.recording.store import Recording
from viewsphere.acquisition.sources.frame_pairs import match_times
from viewsphere.errors import InputError


@dataclass(frozen=True)
class ViewRun:
    """The run of view numbers of one half, upright or flipped, which all sensors share."""

    recording: Recording
    sensor: str
    first: int
    length: int
    """How many views the half has so far, gaps included."""
    room: int | None
    """How many it can have before the other half begins, or None if nothing follows."""
    times: dict[int, float]
    """The seconds at which its views were taken, by the clock of the sensor that has timed most of them."""

    @classmethod
    def of(cls, recording: Recording, sensor: str, flipped: bool) -> Self:
        """The run that this sensor's frames go into. Raises InputError if it has frames there already."""
        views = recording.views(repaired=False).values()
        half = [view for view in views if view.flipped == flipped]
        if any(sensor in view.frames for view in half):
            raise InputError(
                f"{recording.path} already has {'flipped' if flipped else 'upright'} images of sensor"
                f" '{sensor}'. Name another with --sensor, or import into a new folder."
            )
        numbers = [(view.flipped, view.number) for view in views]
        numbers += [(gap.flipped, gap.number) for gap in recording.skipped()]
        halves = {side: [number for of, number in numbers if of == side] for side in dict(numbers)}
        runs = {side: range(min(own), max(own) + 1) for side, own in halves.items()}
        other = runs.get(not flipped, range(0))
        first = runs[flipped].start if flipped in runs else other.stop
        clocks: dict[str, dict[int, float]] = {}
        for view in half:
            for name, frame in view.frames.items():
                if frame.time is not None:
                    clocks.setdefault(name, {})[view.number] = frame.time
        room = other.start - first if first < other.start else None
        times = max(clocks.values(), key=len, default={})
        return cls(recording, sensor, first, len(runs.get(flipped, ())), room, times)

    def numbers_for(self, times: Sequence[float | None]) -> tuple[dict[int, int], list[str]]:
        """The view number for each frame's index, and notices. `times` has an entry for every frame.

        Frames are matched to the views by time if both have times, and else by their order. A frame that was
        taken with no view gets no number. Raises InputError if the times leave the match in doubt.
        """
        timed = {index: time for index, time in enumerate(times) if time is not None}
        if len(timed) > 1 and len(self.times) > 1:
            return self._by_time(timed)
        if self.room is not None and len(times) > self.room:
            raise InputError(
                f"{self.recording.path} has {self.room} views in this half, and these are {len(times)}."
            )
        notice = (
            f"the other sensors have {self.length} views and {self.sensor} has {len(times)}. Views are"
            " matched by their order, so they are of one moment only if none is missing in between."
        )
        numbers = {index: self.first + index for index in range(len(times))}
        return numbers, [] if self.length in (0, len(times)) else [notice]

    def _by_time(self, timed: dict[int, float]) -> tuple[dict[int, int], list[str]]:
        indices, views = sorted(timed, key=timed.__getitem__), sorted(self.times, key=self.times.__getitem__)
        partners = match_times(sorted(timed.values()), sorted(self.times.values()))
        if partners is None:
            raise InputError(
                f"{self.recording.path} has {len(views)} timed views and {self.sensor} has {len(indices)}"
                " frames, and their times do not tell which were taken together. Name this sensor's files by"
                " view (0, 1, 2, ...), with one for each view, or import into a new folder."
            )
        numbers = {indices[frame]: views[view] for frame, view in partners.items()}
        notice = (
            f"{len(indices) - len(numbers)} of {self.sensor}'s frames are left out, since the recording has"
            " no view of their time."
        )
        return numbers, [notice] if len(numbers) < len(indices) else []
