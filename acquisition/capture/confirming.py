"""Decides when views count: once a later picture shows the parts where a view that counts shows them."""

from viewsphere.acquisition.capture.checks import FaultError
from viewsphere.acquisition.capture.estimate import counted
from viewsphere.acquisition.capture.ledger import Ledger
from viewsphere.acquisition.capture.positioning import Positioner
from viewsphere.acquisition.capture.watch import PartsWatch
from viewsphere.acquisition.plan import Ring, View
from viewsphere.acquisition.recording.journal import StoredView

_LOOKS = 2
"""A change must show in so many pictures in a row, so that a passing hand or shadow costs no ring."""


class Confirmer:
    """Confirms or discards the takes that wait. Parts that have moved raise a final `FaultError`."""

    def __init__(self, ledger: Ledger, positioner: Positioner, watch: PartsWatch) -> None:
        self._ledger, self._positioner, self._watch = ledger, positioner, watch
        self._progress, self._plan = ledger.progress, ledger.progress.plan

    def must_wait(self, view: View) -> bool:
        """Whether a new take needs confirming. A side's first does not: it defines the parts' place."""
        stored = self._progress.account.views.values()
        return self._watch.on and any(take.flipped == view.flipped for take in list(stored))

    def after_ring(self, ring: Ring) -> None:
        """Settles the takes of a ring that lacks no view."""
        takes = self._progress.unconfirmed(ring)
        if self._watch.on and takes:
            reference = self._reference(ring) or takes[0]
            self._check(ring, reference, [take for take in takes if take is not reference])
            if reference is takes[0] and (message := self._watch.moved_before(ring)):
                self._ledger.discard(takes, message)
                raise FaultError(f"{message} {self._remedy(ring)}", final=True)
        self._ledger.confirm(takes)

    def after_interruption(self, ring: Ring) -> str | None:
        """Checks the parts before work on a ring goes on. Returns a notice if takes were discarded."""
        if not self._watch.on:
            return None
        takes, trusted = self._progress.unconfirmed(ring), self._reference(ring)
        reference = trusted or (takes[0] if takes else self._reference_before_tilt(ring))
        if reference is None:
            return None
        others = [take for take in takes if take is not reference]
        self._check(ring, reference, [take for take in others if take.provisional])
        # The parts are in their place now, but someone may have put them back there.
        if others and (message := self._moved_since(others[-1])):
            self._ledger.discard(others, message)
            return f"{message} {counted(len(others), 'view')} will be taken again."
        if trusted:
            self._ledger.confirm(takes)
        return None

    def _reference(self, ring: Ring) -> StoredView | None:
        """A confirmed take from a place that the rig can return to without a person."""
        if own := self._progress.confirmed(ring):
            return own[0]
        other = self._watch.partner_of(ring) if self._positioner.has_tilt_motor else None
        return self._progress.confirmed(other)[0] if other else None

    def _reference_before_tilt(self, ring: Ring) -> StoredView | None:
        """A confirmed take of the ring before, if the jig still stands there."""
        if (other := self._watch.partner_of(ring)) is None:
            return None
        self._positioner.elevation = None
        return None if self._positioner.reason_to_tilt(other) else self._progress.confirmed(other)[0]

    def _check(self, ring: Ring, reference: StoredView, suspects: list[StoredView]) -> None:
        if message := self._moved_since(reference):
            self._ledger.discard(suspects, message)
            raise FaultError(f"{message} {self._remedy(ring, reference)}", final=True)

    def _moved_since(self, take: StoredView) -> str | None:
        self._positioner.set_up(self._plan.ring_of(take.number))
        for _ in range(_LOOKS):
            frames = self._positioner.look_from(self._plan.views[take.number])[1]
            if (message := self._watch.moved_since(take, frames)) is None:
                break
        return message

    def _remedy(self, ring: Ring, reference: StoredView | None = None) -> str:
        remedy = "Put them back exactly, or start a new recording. If they have not, raise `parts_tolerance`."
        if reference and reference.provisional and reference in self._progress.unconfirmed(ring):
            return f"{remedy} If they stand as in the earlier rings, retake view {reference.number}."
        wanted = self._progress.to_retake & self._progress.counted
        if numbers := [str(view.number) for view in ring.views if view.number in wanted]:
            return f"{remedy} Or give up the retake, with `--keep {','.join(numbers)}`."
        return remedy
