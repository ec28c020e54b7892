"""How far a capture has come: its recording's views, laid over its plan."""

from collections.abc import Iterable
from pathlib import Path

from viewsphere.acquisition.plan import Plan, Ring, View
from viewsphere.acquisition.recording.journal import StoredView, ViewAccount
from viewsphere.acquisition.recording.store import Recording


class CaptureProgress:
    """Which views of a capture's `plan` are done. `progress_of` reads it, and a capture resumes from it.

    A view is done if the journal lets it count, as `Recording.views` does, and its pictures are on disk.
    """

    def __init__(self, recording: Recording, plan: Plan, read: bool = True) -> None:
        self.plan = plan
        self.account = recording.account() if read else ViewAccount(recording.path)
        self._lost_files = {
            name
            for view in (*self.account.views.values(), *self.account.unconfirmed.values())
            for name in _pictures(view)
            if not (recording.path / name).is_file()
        }

    @property
    def counted(self) -> set[int]:
        """The numbers of the views that count, and that have every sensor's pictures."""
        return {number for number in list(self.account.views) if self._counts(number)}

    @property
    def waiting(self) -> set[int]:
        """The views with a take that will count once the parts are seen not to have moved."""
        return {number for number in list(self.account.unconfirmed) if self._waits(number)}

    @property
    def to_retake(self) -> set[int]:
        """The views that are to be taken again, until the new take counts."""
        return set(self.account.to_retake)

    @property
    def retakeable(self) -> set[int]:
        """The stored views that can be taken again: all but the upright ones of an object that is flipped."""
        stored = self.counted | self.waiting
        return {view.number for view in self._within_reach(self.plan.views) if view.number in stored}

    @property
    def lost(self) -> set[int]:
        """The upright views that lack a picture, though the object is flipped."""
        done = self.counted | {view.number for view in self._within_reach(self.plan.views)}
        return {view.number for view in self.plan.views} - done

    @property
    def finished(self) -> bool:
        """Whether every view of the plan is done, and no check or retake is still to come."""
        unchecked = any(map(self.unconfirmed, self.plan.rings))
        return not (unchecked or self.lost or self.missing(self.plan.views))

    @property
    def turned(self) -> bool:
        """Whether the object has been seen turned over."""
        return any(view.flipped for view in list(self.account.views.values()))

    def newest(self, number: int) -> StoredView | None:
        """A view's latest take that is not discarded, if it has one."""
        return self.account.unconfirmed.get(number) or self.account.views.get(number)

    def missing(self, views: Iterable[View]) -> list[View]:
        """Those of `views` that are still to be taken, and can be."""
        return [
            view
            for view in self._within_reach(views)
            if not self._waits(view.number)
            and (view.number in self.account.to_retake or not self._counts(view.number))
        ]

    def unconfirmed(self, ring: Ring) -> list[StoredView]:
        """The ring's takes that no check of the parts has followed, in the order of taking."""
        first, last = ring.views[0].number, ring.views[-1].number
        takes = (take for take in list(self.account.unconfirmed.values()) if first <= take.number <= last)
        return [take for take in takes if self._is_whole(take)]

    def confirmed(self, ring: Ring) -> list[StoredView]:
        """The ring's takes that are known to show the parts in their place, the whole ones first."""
        unconfirmed = {take.number for take in self.unconfirmed(ring) if not take.provisional}
        takes = (self.account.views.get(view.number) for view in ring.views if view.number not in unconfirmed)
        return sorted(filter(None, takes), key=lambda take: not self._is_whole(take))

    def unfinished(self, ring: Ring) -> bool:
        """Whether a capture has anything left to do in the ring."""
        return bool(self.unconfirmed(ring) or self.missing(ring.views))

    def _within_reach(self, views: Iterable[View]) -> list[View]:
        turned = self.turned
        return [view for view in views if view.flipped or not turned]

    def _counts(self, number: int) -> bool:
        view = self.account.views.get(number)
        return view is not None and self._is_whole(view) and number not in self.account.thinned

    def _waits(self, number: int) -> bool:
        take = self.account.unconfirmed.get(number)
        return take is not None and bool(take.provisional) and self._is_whole(take)

    def _is_whole(self, take: StoredView) -> bool:
        return not self._lost_files or self._lost_files.isdisjoint(_pictures(take))


def _pictures(view: StoredView) -> list[str]:
    return [name for frame in view.frames.values() for name in (frame.rgb, frame.depth) if name]


def progress_of(out: Path | str) -> CaptureProgress | None:
    """Reads how far a capture has come. It opens no device and takes no lock, so the capture may be running.

    Args:
        out: The recording's folder.

    Returns:
        The progress, with the recording's own plan, or None if no capture has been begun in the folder.

    Raises:
        InputError: If the recording's files are damaged.
    """
    if not all(Path(out, name).is_file() for name in ("recording.json", "plan.yaml")):
        return None
    return CaptureProgress(Recording.open(out), Plan.load(Path(out, "plan.yaml")))
