"""What the names of a stream's files say of when each frame was taken: a time, or a count."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from fractions import Fraction

_FRACTION = r"(?:(?P<mark>[-_.,]?)(?P<fraction>\d+))"
_CLOCK = r"(?P<hour>[01]\d|2[0-3])[-_.:h]{0}(?P<minute>[0-5]\d)[-_.:m]{0}(?P<second>[0-5]\d)"
_DATE = r"(?P<year>199\d|20\d\d)[-_.]?(?P<month>0[1-9]|1[0-2])[-_.]?(?P<day>[0-2]\d|3[01])"
_TIME_FORMS = [
    re.compile(r"(?<!\d)" + form, re.ASCII)
    for form in (
        _DATE + r"\D{0,4}" + _CLOCK.format("?") + _FRACTION + "?",  # 2024-05-01T12-30-59.250
        _CLOCK.format("") + _FRACTION,  # 12-30-59.250
        r"(?P<whole>\d{9,10})(?P<mark>[-_.,])(?P<fraction>\d{1,9})(?!\d)",  # seconds and nanoseconds
        r"(?P<whole>\d+)(?=[.,]\d|\D*$)(?:(?P<mark>[.,])(?P<fraction>\d+))?(?![.,]?\d)",  # 10.25, and 11
        r"(?P<whole>\d{9,})",  # too long for a count
    )
]
_LONGEST_COUNT = 8
"""A whole number with more digits is a time. Seconds since 1970 have nine or ten."""
_MOST_SECONDS = 10**10
"""Seconds since 1970 stay below this until the year 2286."""


@dataclass(frozen=True)
class Stamps:
    """The timestamps or frame counts in the names of one stream's files."""

    values: list[Fraction]
    """There is one for each name, and all differ. Their unit is not known."""
    are_times: bool
    """Whether they are times. Otherwise they are short whole numbers, which most likely count frames."""

    def seconds(self) -> list[float]:
        """The times in seconds. Those too large for seconds are taken as milli-, micro- or nanoseconds."""
        unit, latest = 1, max(self.values)
        while latest / unit > _MOST_SECONDS:
            unit *= 1000
        return [float(value / unit) for value in self.values]


def integers_in_name(name: str) -> tuple[int, ...]:
    """Each run of digits in the name, as a number."""
    return tuple(map(int, re.findall("[0-9]+", name)))


def varying_numbers(names: Sequence[str]) -> list[tuple[int, ...]]:
    """Each name's numbers, without those that all share, such as a camera's."""
    rows = [integers_in_name(name) for name in names]
    if len(set(map(len, rows))) > 1:
        return rows
    varying = [index for index, column in enumerate(zip(*rows, strict=True)) if len(set(column)) > 1]
    return [tuple(row[index] for index in varying) for row in rows]


def read_stamps(names: Sequence[str]) -> Stamps | None:
    """The one number that orders these names, which have no suffix. None if there is no such number."""
    for form in _TIME_FORMS:
        matches = [match for name in names if (match := form.search(name))]
        if len(matches) == len(names) and len(set(times := _times(matches))) == len(names):
            return Stamps(times, are_times=True)
    counts = varying_numbers(names)
    if all(len(row) == 1 for row in counts) and len(set(counts)) == len(names):
        return Stamps([Fraction(count) for (count,) in counts], are_times=False)
    return None


def _times(matches: Sequence[re.Match[str]]) -> list[Fraction]:
    """The times that the matches spell, or an empty list if they are no times after all."""
    parts = [match.groupdict("") for match in matches]
    widest = max(len(part.get("fraction", "")) for part in parts)
    if not widest and all(0 < len(part.get("whole", "")) <= _LONGEST_COUNT for part in parts):
        return []
    times = []
    for part in parts:
        digits = part.get("fraction", "")
        # After an underscore stands a count of milli- or nanoseconds, which need not be padded.
        places = widest if part.get("mark") in ("_", "-") else len(digits)
        try:
            times.append(_whole_seconds(part) + Fraction(int(digits or 0), 10**places))
        except ValueError:
            return []
    return times


def _whole_seconds(part: dict[str, str]) -> int:
    if "whole" in part:
        return int(part["whole"])
    year, month, day = int(part.get("year", 1970)), int(part.get("month", 1)), int(part.get("day", 1))
    midnight = int(datetime(year, month, day, tzinfo=UTC).timestamp())
    return midnight + 3600 * int(part["hour"]) + 60 * int(part["minute"]) + int(part["second"])
