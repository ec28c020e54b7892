"""Giving each view of a stream its own depth image, or leaving the view out.

Three tests are made on the probed views. A lag of a few views is mended, a longer one is refused, and views
at either end whose depth is not their own are left out.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile

import numpy as np

from viewsphere.acquisition.recording.depth_stream import DepthStream
from viewsphere.acquisition.recording.depth_witnesses import has_own_depth
from viewsphere.acquisition.recording.journal import DepthRepair, StoredFrame, frame_checksum
from viewsphere.calibration.depth.lag import Lags, likeliest_lags
from viewsphere.calibration.depth.mismatch import PairEvidence, far_lag
from viewsphere.errors import FitError
from viewsphere.parallel import parallel_map

_PROBED_REACH, _FULL_REACH = 2, 5
"""The lags that are tried, in views. The farthest only shows that the true one may lie beyond."""
_FAR_REACH = 30
"""The longest lag that is searched for in order to refuse it: a second of video."""
_PROBED_CHANGE_COST = 3.0
"""The cost of a change of lag among the probes. It is low, since a suspicion costs only time."""
_REFERENCES = 5
"""A view is held against this many probes near it. Their median stands two that are wrong themselves."""
_Evidence = Mapping[int, PairEvidence]


def probe_lags(stream: DepthStream) -> Lags:
    """The likeliest lags of the probed views."""
    stream.load_depth(n + lag for n in stream.probes for lag in range(-_PROBED_REACH, _PROBED_REACH + 1))
    scores = parallel_map(lambda n: stream.lag_scores(n, stream.probes[n], _PROBED_REACH), stream.probes)
    return likeliest_lags(np.array(list(scores)), _PROBED_CHANGE_COST)


def pairing_repairs(stream: DepthStream, probed: Lags) -> Iterator[DepthRepair]:
    """Yields the repair that the stream needs, if any. Raises FitError if it cannot be mended."""
    evidence = _evidence(stream, {number: number for number in stream.probes})
    distant = _far_lag(stream, evidence)
    if abs(distant) >= _FULL_REACH:
        raise _out_of_step(stream)
    if (probed.in_doubt or abs(distant) > _PROBED_REACH) and (repair := _paired_anew(stream)):
        yield repair
        return
    numbers = list(stream.frames)
    ends = [_wrong_at_end(stream, inwards, evidence) for inwards in (numbers, numbers[::-1])]
    unconfirmed = (n for inwards in (numbers, numbers[::-1]) for n in _unconfirmed_at_end(inwards, evidence))
    is_own = has_own_depth(stream, {*ends[0], *ends[1], *unconfirmed})
    # A lag runs on to the end. So inside a view with its own depth, only a plainly wrong one goes.
    outside = {number for inwards in ends for number in takewhile(lambda n: not is_own.get(n), inwards)}
    wrong = sorted(outside | {number for number, own in is_own.items() if not own})
    if 2 * len(wrong) > len(numbers):
        raise _out_of_step(stream)
    if wrong:
        views = f"view{'s' * (len(wrong) > 1)} {', '.join(map(str, wrong))}"
        reason = f"Depth may be out of step with colour at the start or the end. Left out: {views}."
        yield DepthRepair(sensor=stream.sensor, changes=dict.fromkeys(wrong), reason=reason)


def _out_of_step(stream: DepthStream) -> FitError:
    return FitError(
        f"{stream}: depth is out of step with colour, and the images do not show which belong together."
        " Give each pair of files the same name and import again, or record again."
    )


def _evidence(stream: DepthStream, partners: Mapping[int, int]) -> _Evidence:
    found = parallel_map(lambda number: stream.evidence(number, partners[number]), partners)
    return {number: each for number, each in zip(partners, found, strict=True) if each}


def _is_mismatch(number: int, own: PairEvidence | None, evidence: _Evidence, outermost: bool = False) -> bool:
    if own is None:
        return False
    others = [evidence[n] for n in sorted(evidence.keys() - {number}, key=lambda n: abs(n - number))]
    nearest, confirmed = others[:_REFERENCES], [each for each in others if each.confirmed]
    return own.is_mismatch(nearest) or own.is_unrelated(confirmed) or (outermost and own.is_outlier(nearest))


def _far_lag(stream: DepthStream, evidence: _Evidence) -> int:
    """A lag that fits the probes which do not confirm their own depth, or 0."""
    unconfirmed = [number for number, each in evidence.items() if not each.confirmed]
    # In a long recording, views near each other share most of the depth images that have to be read.
    middle = unconfirmed[len(unconfirmed) // 2] if unconfirmed else 0
    near = [number for number in unconfirmed if abs(number - middle) <= _FAR_REACH]
    lags = range(-_FAR_REACH, _FAR_REACH + 1)
    stream.load_depth(number + lag for number in near for lag in lags)
    return far_lag(
        [
            (stream.probes[n], {lag: edges for lag in lags if (edges := stream.depth_edges(n + lag))})
            for n in near
        ]
    )


def _wrong_at_end(stream: DepthStream, inwards: Sequence[int], evidence: _Evidence) -> list[int]:
    """The views from one end up to the innermost with wrong depth. `inwards` are all, from that end on."""
    # Of views with the same depth file, any may be the wrong one.
    repeated = stream.repeated_at_end(inwards)
    count = len(repeated) + _PROBED_REACH if repeated else 0
    for index, number in enumerate(inwards):
        if index > count + _PROBED_REACH:
            break
        own = evidence.get(number) or stream.evidence(number, number)
        if _is_mismatch(number, own, evidence, outermost=index == 0):
            # The next view goes too: its rivals are wrong, so it can seem right where it is not.
            count = max(count, index + 2)
    return list(inwards[:count])


def _unconfirmed_at_end(inwards: Sequence[int], evidence: _Evidence) -> Iterator[int]:
    """The views from one end on whose edges do not show that their depth is their own."""
    return takewhile(lambda n: n in evidence and not evidence[n].confirmed, inwards[:_PROBED_REACH])


def _paired_anew(stream: DepthStream) -> DepthRepair | None:
    """Looks at every view. One whose depth is absent or in doubt is left out."""
    numbers = list(stream.frames)
    stream.load_depth(numbers)
    scores = parallel_map(
        lambda n: stream.lag_scores(n, stream.colour_edges(n), _FULL_REACH), numbers, "Pairing depth"
    )
    found = likeliest_lags(np.array(list(scores)))
    if not found.in_doubt:
        return None
    kept = {n: partner for n, partner in found.partners(numbers).items() if stream.is_readable(partner)}
    kept = {n: partner for n, partner in kept.items() if stream.is_readable(n)}
    evidence = _evidence(stream, kept)
    kept = {n: partner for n, partner in kept.items() if not _is_mismatch(n, evidence.get(n), evidence)}
    # A lag that most of its own views do not bear out is chance, and so are the few that seem to.
    tried, held = Counter(found.lags.tolist()), Counter(partner - n for n, partner in kept.items())
    kept = {n: own for n, own in kept.items() if own == n or 2 * held[own - n] >= tried[own - n]}
    if np.abs(found.lags).max() in (0, _FULL_REACH) or 2 * len(kept) < len(numbers):
        raise _out_of_step(stream)
    first = int(np.flatnonzero(found.lags)[0])
    lag = int(found.lags[first])
    fault = f"{abs(lag)} view{'s' * (abs(lag) > 1)} {'late' if lag > 0 else 'early'}"
    fault += f" from view {numbers[first]} on"
    changes = {
        number: _with_depth_of(stream, number, kept[number]) if number in kept else None
        for number in numbers
        if kept.get(number) != number
    }
    reason = f"Depth was {fault}. The views were paired anew, and {len(numbers) - len(kept)} left out."
    return DepthRepair(sensor=stream.sensor, changes=changes, reason=reason)


def _with_depth_of(stream: DepthStream, number: int, partner: int) -> StoredFrame:
    own, other = stream.frames[number], stream.frames[partner]
    checksum = frame_checksum(stream.frame(number).files()[0].data, stream.frame(partner).files()[1].data)
    return own.model_copy(
        update={"depth": other.depth, "native_depth": other.native_depth, "checksum": checksum}
    )
