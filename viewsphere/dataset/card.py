"""dataset_info.md: what a paper's section on the dataset needs, from the data."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from viewsphere.dataset.formats.layout import POSE_ERRORS, POSE_SOURCES, Layout, split_name
from viewsphere.dataset.pose_sources import PoseSources
from viewsphere.dataset.sequence import Sequence
from viewsphere.dataset.summary import SPHERE_CELLS, VISIBILITY_STEPS, SequenceSummary, summary_of
from viewsphere.errors import InputError

CARD = "dataset_info.md"
_UNKNOWN = "–"


class _Described(NamedTuple):
    """A sequence with all that the card knows of it."""

    sequence: Sequence
    summary: SequenceSummary
    sources: PoseSources | None


def card_text(layout: Layout, sequences: Iterable[Sequence]) -> str:
    """Writes the card of a dataset in Markdown."""
    described = [_describe(sequence) for sequence in sorted(sequences, key=lambda each: each.id)]
    shown = [each for each in described if each.summary.views]
    images = sum(each.summary.views for each in shown)
    poses = sum(one.poses for each in shown for one in each.summary.objects.values())
    objects = {obj_id for each in shown for obj_id in each.summary.objects}
    opening = (
        f"# Dataset card\n\nA 6D-pose dataset in the {layout.title} layout, written by viewsphere."
        f" Images: {images:,}. Objects: {len(objects)}. Annotated poses: {poses:,}.\n\n"
        "Lengths are millimetres. Images are undistorted, and each has its own `cam_K`, with pixel centres at"
        " integers.\n`viewsphere check` verifies the files against each `checksums.sfv`, and the poses"
        " against the images.\n"
    )
    sections = (_sensors, _splits, _objects, _visibility, _ground_truth, _depth_gt)
    return opening + "".join(section(shown) for section in sections)


def _describe(sequence: Sequence) -> _Described:
    sources = None
    with suppress(InputError):  # `check` names a corrupt file, which must not stop the build of another
        sources = sequence.pose_sources
    return _Described(sequence, summary_of(sequence), sources)


def _sensors(described: list[_Described]) -> str:
    groups = defaultdict(list)
    for sequence, summary, _ in described:
        groups[sequence.id.sensor].append(summary)
    rows = [
        (
            sensor or "unnamed",
            "RGB-D" if any(each.has_depth for each in summaries) else "RGB",
            ", ".join(sorted({"{}×{}".format(*each.size) for each in summaries})),
            _span(each.focal_px for each in summaries),
            f"{sum(each.views for each in summaries):,}",
        )
        for sensor, summaries in sorted(groups.items())
    ]
    return _section("Sensors", "", ("Sensor", "Kind", "Image size", "Focal length, px", "Images"), rows)


def _by_split(described: list[_Described]) -> dict[str, list[SequenceSummary]]:
    groups = defaultdict(list)
    for sequence, summary, _ in described:
        groups[split_name(sequence.id)].append(summary)
    return groups


def _splits(described: list[_Described]) -> str:
    rows = [
        (
            split,
            len(summaries),
            f"{sum(each.views for each in summaries):,}",
            f"{sum(one.poses for each in summaries for one in each.objects.values()):,}",
            _span(value for each in summaries for value in each.elevations or ()),
            _span(value for each in summaries for value in each.distances_mm or ()),
        )
        for split, summaries in _by_split(described).items()
    ]
    headings = ("Split", "Sequences", "Images", "Poses", "Elevation, °", "Distance to objects, mm")
    return _section("Splits", "", headings, rows)


def _objects(described: list[_Described]) -> str:
    poses, cells = Counter[tuple[int, str]](), defaultdict[tuple[int, str], set[int]](set)
    for sequence, summary, _ in described:
        for obj_id, seen in summary.objects.items():
            poses[obj_id, sequence.id.split] += seen.poses
            cells[obj_id, sequence.id.split] |= set(seen.cells)
    rows = [(*key, f"{poses[key]:,}", f"{len(cells[key]) / SPHERE_CELLS:.0%}") for key in sorted(poses)]
    text = (
        f"Coverage is the share of {SPHERE_CELLS} equal cells of the view sphere, each some 20° across, from"
        " which a camera sees the object.\nSymmetries are not counted."
    )
    return _section("Objects", text, ("Object", "Split", "Poses", "Coverage"), rows)


def _visibility(described: list[_Described]) -> str:
    rows = []
    for split, summaries in _by_split(described).items():
        counts = [sum(step) for step in zip(*(each.visibility for each in summaries), strict=True)]
        if total := sum(counts):
            rows.append((split, f"{total:,}", *(f"{count / total:.0%}" for count in counts)))
    steps = (f"{low:.0%} to {high:.0%}" for low, high in pairwise((0, *VISIBILITY_STEPS, 1)))
    text = "The shares of the poses by how much of the silhouette is visible. Without stored masks, a sample."
    return _section("Visibility", text, ("Split", "Poses measured", *steps), rows)


def _ground_truth(described: list[_Described]) -> str:
    recordings = defaultdict(list)
    for sequence, _, sources in described:
        if sources:
            recordings[f"{sources.kind} {sequence.id.number} ({sequence.id.split})"].append(sources)
    rows = []
    for name, sensors in recordings.items():
        listed = sensors[0].instances
        held = [each for each in listed if each.in_ground_truth]
        ways = Counter(each.source for each in held)
        bars = [each.error_mm for each in held if each.error_mm is not None]
        cameras = [each.camera_error_mm for each in sensors if each.camera_error_mm]
        rows.append(
            (
                name,
                ways["found"],
                ways["given"],
                _ids(each.obj_id for each in held if each.source == "edited"),
                _ids(each.obj_id for each in held if each.accepted),
                _ids(each.obj_id for each in listed if not each.in_ground_truth),
                _bars(bars, bars),
                _bars([usual for usual, _ in cameras], [worst for _, worst in cameras]),
            )
        )
    headings = ("Recording", "Found", "Given", "Edited", "Accepted", "Left out", "Object, mm", "Camera, mm")
    text = (
        "Camera poses come from the recordings' markers or trajectories. An object's pose was found by a"
        " search, given in\na file, or edited by a person. It is in the ground truth only if the images"
        " confirm it or a person accepted it.\nFound and given poses are counted, and the next three columns"
        " name objects. Error bars are 95% bounds, as the\nmedian and the largest."
        f" Each sequence's `{POSE_SOURCES}` and `{POSE_ERRORS}` list them all."
    )
    scales = Counter(sensors[0].scale for sensors in recordings.values() if sensors[0].scale)
    notes = [f"{_escaped(scale)} Recordings: {count}." for scale, count in scales.items()]
    if unknown := sum(each.sources is None for each in described):
        notes.append(f"Sequences that do not say how their poses were found: {unknown}.")
    table = _section("Ground truth", text, headings, rows) or "\n## Ground truth\n" * bool(notes)
    return table + "\n" * bool(notes) + "".join(f"- {note}\n" for note in notes)


def _depth_gt(described: list[_Described]) -> str:
    rows = [
        (
            f"{split_name(sequence.id)} {sequence.id.number}",
            _ids(summary.unseen_by_depth) if summary.has_depth else "no depth",
            "yes" if sequence.has_depth_gt else "no",
        )
        for sequence, summary, _ in described
        if summary.unseen_by_depth or sequence.has_depth_gt
    ]
    text = (
        "In these sequences the instances hide each other as their models do, and false depth hides none."
        "\n`depth_gt/` holds the measured depth with the models drawn over it, in units of 0.1 mm, and"
        " `depth_gt_mask/` marks what is drawn."
    )
    return _section("Parts that depth does not see", text, ("Sequence", "Objects", "Has `depth_gt/`"), rows)


def _section(title: str, text: str, headings: tuple[str, ...], rows: Iterable[tuple[object, ...]]) -> str:
    """A heading, a paragraph and a table, or nothing if the table has no row."""
    if not (cells := [[_escaped(str(cell)) for cell in row] for row in rows]):
        return ""
    table = "".join(f"| {' | '.join(line)} |\n" for line in [headings, ["---"] * len(headings), *cells])
    return f"\n## {title}\n\n" + f"{text}\n\n" * bool(text) + table


def _escaped(text: str) -> str:
    """Names stay text, where Markdown would take them for a cell's end, a link or a tag."""
    return "".join(f"\\{letter}" if letter in "\\|<[*`" else letter for letter in " ".join(text.split()))


def _span(values: Iterable[float]) -> str:
    rounded = [round(value) for value in values]
    return " to ".join(map(str, sorted({min(rounded), max(rounded)}))) if rounded else _UNKNOWN


def _ids(obj_ids: Iterable[int]) -> str:
    return ", ".join(map(str, obj_ids)) or "none"


def _bars(usual: list[float], worst: list[float]) -> str:
    return f"{median(usual):.2f}, {max(worst):.2f}" if usual else _UNKNOWN
