"""The figures of one sequence that the dataset's card needs.

They are stored with the sequence, so that adding another to the dataset does not read every table again.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from viewsphere.arrays import Array
from viewsphere.dataset.formats.layout import SUMMARY
from viewsphere.dataset.sequence import Sequence
from viewsphere.errors import InputError
from viewsphere.geometry.masks import LEAST_VISIBLE
from viewsphere.geometry.transforms import invert
from viewsphere.io.documents import Schema, read_json, validate

VISIBILITY_STEPS = (LEAST_VISIBLE, 0.5, 0.9)
"""The card counts the instances whose visible fraction lies below, between and above these."""
SPHERE_CELLS = 100
"""The view sphere is divided into so many cells of equal area, which are some 20° across."""


class ObjectSummary(Schema):
    """What a sequence shows of one object."""

    poses: int
    """The number of its entries in the ground truth of all views."""
    cells: tuple[int, ...]
    """The cells of the view sphere, in the model's frame, in which a camera stands."""


class SequenceSummary(Schema):
    """A sequence in figures. Each range is the least and the largest value."""

    format_version: int = 1
    views: int = 0
    size: tuple[int, int] = (0, 0)
    focal_px: float = 0.0
    has_depth: bool = False
    elevations: tuple[float, float] | None = None
    distances_mm: tuple[float, float] | None = None
    objects: dict[int, ObjectSummary] = {}
    visibility: tuple[int, int, int, int] = (0, 0, 0, 0)
    """The counts that `VISIBILITY_STEPS` divides. They may be of a sample of the views."""
    unseen_by_depth: tuple[int, ...] = ()
    """The ids of the objects whose measured depth is largely missing or false."""


def summarise(
    sequence: Sequence, visible_fractions: Iterable[float], unseen: Iterable[int]
) -> SequenceSummary:
    """Works out the figures from the sequence's tables, and from what was measured in its images."""
    if not len(sequence):
        return SequenceSummary()
    focals, elevations, distances = [], [], []
    poses, cells, centres = Counter[int](), defaultdict(set), _cell_centres()
    for view in sequence:
        focals.append(view.K[0, 0])
        elevations += [] if view.elevation is None else [view.elevation]
        for instance in view.instances:
            camera = invert(instance.T_camera_model)[:3, 3]
            distances.append(round(np.linalg.norm(camera)))
            poses[instance.obj_id] += 1
            cells[instance.obj_id].add(int(np.argmax(centres @ camera)))
    steps = np.digitize(list(visible_fractions), VISIBILITY_STEPS)
    return SequenceSummary(
        views=len(sequence),
        size=sequence.size,
        focal_px=round(float(np.median(focals)), 1),
        has_depth=bool(sequence.depth_files),
        elevations=(min(elevations), max(elevations)) if elevations else None,
        distances_mm=(min(distances), max(distances)) if distances else None,
        objects={i: ObjectSummary(poses=poses[i], cells=tuple(sorted(cells[i]))) for i in sorted(poses)},
        visibility=tuple(np.bincount(steps, minlength=len(VISIBILITY_STEPS) + 1).tolist()),
        unseen_by_depth=tuple(unseen),
    )


def stored_fractions(sequence: Sequence) -> list[float]:
    """The visible fraction of each instance in each view, where the sequence stores them."""
    return [fraction for fractions in sequence.visible_fractions.values() for fraction in fractions]


def summary_of(sequence: Sequence) -> SequenceSummary:
    """Reads the stored figures, or else works them out. They are empty if the tables are corrupt."""
    with suppress(InputError):
        if (path := sequence.path(SUMMARY)).is_file():
            return validate(SequenceSummary, read_json(path), path)
    with suppress(InputError):
        return summarise(sequence, stored_fractions(sequence), ())
    return SequenceSummary()


def _cell_centres() -> Array:
    """Unit vectors on a Fibonacci spiral, which spreads them evenly over the sphere."""
    index = np.arange(SPHERE_CELLS) + 0.5
    z, azimuth = 1 - 2 * index / SPHERE_CELLS, index * np.pi * (3 - np.sqrt(5))
    return np.column_stack([np.sqrt(1 - z * z) * np.cos(azimuth), np.sqrt(1 - z * z) * np.sin(azimuth), z])
