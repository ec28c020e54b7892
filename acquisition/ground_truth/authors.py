"""Who is changing the annotations, and what they saw when they decided to.

Several pages and terminals may work on one recording. A change that was decided on an instance which has
changed since is refused, so that nobody's work is overwritten unseen.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from viewsphere.acquisition.ground_truth.placements import Placement
from viewsphere.errors import InputError


class ConflictError(InputError):
    """What a request was decided on has changed since, so the request is not carried out."""


@dataclass
class Author:
    """One page or program, for the length of one request."""

    name: str = ""
    """It is stored with each step of undo. Commands and scripts have none."""
    seen: Mapping[int, str] = field(default_factory=dict)
    """The `revision` that each of these instances must still have, by id."""
    step: str | None = None
    """The `revision` that the step of an undo or a redo must have."""
    revised: list[tuple[int, str, str]] = field(default_factory=list)
    """Receives the id, the old revision and the new one of each instance that the author changes."""

    def note(self, before: Sequence[Placement], after: Sequence[Placement]) -> None:
        """Enters a stored change in `revised`."""
        old = {placement.id: placement.revision for placement in before}
        self.revised += [
            (p.id, old[p.id], p.revision) for p in after if old.get(p.id) not in (None, p.revision)
        ]


_author: ContextVar[Author | None] = ContextVar("author", default=None)


@contextmanager
def acting_as(author: Author) -> Iterator[None]:
    """Makes the changes in this block the author's. They raise ConflictError unless `seen` still holds."""
    token = _author.set(author)
    try:
        yield
    finally:
        _author.reset(token)


def present_author() -> Author:
    return _author.get() or Author()


def check_unchanged(placements: Sequence[Placement], seen: Mapping[int, str]) -> None:
    """Raises ConflictError unless the instances in `seen` still have those revisions."""
    present = {placement.id: placement.revision for placement in placements}
    for instance, revision in seen.items():
        if present.get(instance) != revision:
            raise ConflictError(
                f"Instance {instance} was {'changed' if instance in present else 'removed'} meanwhile, in"
                " another page or a terminal, and that is kept. Look at it, and edit again if need be."
            )
