from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest

from viewsphere.acquisition.sources.frame_pairs import in_order_taken, pair_frames
from viewsphere.errors import InputError
from viewsphere.io.files import natural_key

EPOCH, NEW_YEAR = 1_700_000_000, datetime(2023, 12, 31, 23, 59, 59, 600_000)
NAMES = {
    "seconds": lambda t: f"{9.5 + t:.4f}".rstrip("0").rstrip("."),
    "epoch": lambda t: f"{EPOCH + t:.6f}",
    "nanoseconds": lambda t: str(EPOCH * 10**9 + round(t * 1e9)),
    "milliseconds since start": lambda t: str(round(t * 1e3)),
    "seconds and nanoseconds": lambda t: f"{EPOCH + int(t)}_{round(t % 1 * 1e9)}",
    "date and time": lambda t: f"{NEW_YEAR + timedelta(seconds=t):%Y-%m-%dT%H-%M-%S.%f}",
    "compact date": lambda t: f"{NEW_YEAR + timedelta(seconds=t):%Y%m%d_%H%M%S_%f}"[:-3],
    "camera and time": lambda t: f"cam1_{EPOCH + t:.3f}_640x480",
}


def stream(kind, names):
    """Each file with the number of its true view, in the order that a folder is listed."""
    files = {Path("take", kind, f"{name}.png"): view for view, name in names.items()}
    return {file: files[file] for file in sorted(files, key=natural_key)}


def views_paired(colour_names, depth_names):
    colours, depths = stream("rgb", colour_names), stream("depth", depth_names)
    return [(colours.get(c), depths.get(d)) for c, d in pair_frames(list(colours), list(depths))]


@pytest.mark.parametrize("form", NAMES)
@pytest.mark.parametrize("delay", [0, 0.004, -0.007])
@pytest.mark.parametrize(
    "lost_colour, lost_depth", [({3}, {17}), ({0, 8, 9}, {10, 29}), ({5}, {4, 5, 6, 20})]
)
def test_frames_are_paired_and_ordered_by_time(form, delay, lost_colour, lost_depth):
    name, rng = NAMES[form], np.random.default_rng(0)
    times = 0.01 + np.arange(30) / 30 + rng.normal(0, 0.001, 30)
    late = times + delay + rng.normal(0, 0.0005, 30) * bool(delay)
    colours = {view: f"color_{name(t)}" for view, t in enumerate(times) if view not in lost_colour}
    depths = {view: f"depth_{name(t)}" for view, t in enumerate(late) if view not in lost_depth}
    pairs = views_paired(colours, depths)
    assert [pair for pair in pairs if None not in pair] == [(v, v) for v in colours if v in depths]
    assert [c for c, _ in pairs if c is not None] == list(colours)
    assert len(pairs) == len(colours | depths)


def test_decimals_are_ordered_as_numbers_and_rings_as_counts():
    for names in (["9", "10.25", "10.5", "11"], ["1.1", "1.2", "1.10", "2.1"], ["1_9", "1_10", "2_1"]):
        files = stream("rgb", dict(enumerate(names)))
        assert [file.stem for file in in_order_taken(list(files))] == names


def test_each_streams_own_count_yields_to_the_time():
    colours = {view: f"{count}_{EPOCH + view / 10:.3f}" for count, view in enumerate([0, 1, 3, 4, 5, 6])}
    depths = {
        view: f"{count}_{EPOCH + view / 10 + 0.003:.3f}" for count, view in enumerate([0, 1, 2, 3, 4, 6])
    }
    assert views_paired(colours, depths) == [(0, 0), (1, 1), (None, 2), (3, 3), (4, 4), (5, None), (6, 6)]


def test_streams_in_other_units_or_at_other_rates():
    colours = {view: NAMES["epoch"](view / 30) for view in range(0, 12, 2)}
    depths = {view: NAMES["nanoseconds"](view / 30 + 0.002) for view in range(12) if view != 4}
    assert views_paired(colours, depths) == [(0, 0), (2, 2), (4, None), (6, 6), (8, 8), (10, 10)]


@pytest.mark.parametrize(
    "colour, depth", [("{}", "{}"), ("cam0_{:04}", "cam1_{}"), ("r1_v{}_rgb", "r1_v{}_d")]
)
def test_a_count_is_never_paired_with_its_neighbour(colour, depth):
    colours, depths = (
        {n: form.format(n) for n in own}
        for form, own in ((colour, (0, 30, 60, 90)), (depth, (0, 31, 60, 90)))
    )
    assert views_paired(colours, depths) == [(0, 0), (30, None), (None, 31), (60, 60), (90, 90)]


def test_separate_counters_are_paired_by_order_only_while_in_step():
    colours = {view: f"IMG_{4100 + view}" for view in range(8)}
    depths = {view: f"d{view}" for view in range(8)}
    assert views_paired(colours, depths) == [(view, view) for view in range(8)]
    del colours[2], depths[5]
    with pytest.raises(InputError, match="do not tell"):
        views_paired(colours, depths)


@pytest.mark.parametrize("delay, lost", [(0.5, None), (0.45, 3), (1000, 3)])
def test_times_that_fit_two_frames_or_none_are_refused(delay, lost):
    colours = {view: f"{EPOCH + view:.3f}" for view in range(10) if view != lost}
    depths = {view: f"{EPOCH + view + delay:.3f}" for view in range(10) if 9 - view != lost}
    with pytest.raises(InputError, match="Give each pair the same name"):
        views_paired(colours, depths)
