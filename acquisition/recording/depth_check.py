"""Making sure that each view's depth is that view's, and registered to its colour.

A few views of each stream are probed. What is wrong is mended by a line in the journal, which leaves the
frames as they are, or else refused. docs/depth.md describes both faults.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from viewsphere.acquisition.recording.depth_stream import DepthStream, streams_of
from viewsphere.acquisition.recording.store import DepthRepair, Recording, StoredFrame, frame_checksum
from viewsphere.calibration.depth.lag import Lags, likeliest_lags
from viewsphere.calibration.depth.registration_fit import RegistrationFit, fit_registration
from viewsphere.errors import FitError, InputError
from viewsphere.io.files import write_file
from viewsphere.parallel import parallel_map
from viewsphere.provenance import cache_key

_PROBED_REACH, _FULL_REACH = 2, 5
"""The lags that are tried, in views. The farthest only shows that the true one may lie beyond."""
_PROBED_CHANGE_COST = 3.0
"""Lower than for the verdict, since a suspicion costs only time."""


def check_depth(recording: Recording) -> list[str]:
    """Mends the recording's depth where needed, and returns a notice for each repair that it has had.

    Raises FitError if depth is out of step with colour, or not registered to it, and cannot be mended.
    """
    mark = recording.derived / "depth-checked"
    if not (mark.is_file() and mark.read_bytes() == _state(recording)):
        readable = (stream for stream in streams_of(recording) if stream.probes)
        repairs = [repair for stream in readable for repair in _repairs(stream)]
        if repairs:
            _commit(recording, repairs)
        with recording.unless_read_only():
            write_file(mark, _state(recording))
    return [f"{repair.sensor}: {repair.reason}" for repair in recording.repairs()]


def _state(recording: Recording) -> bytes:
    frames = [
        (number, name, frame.checksum, frame.registration)
        for number, view in recording.views().items()
        for name, frame in view.frames.items()
    ]
    return cache_key(recording.manifest.model_dump_json(), frames).encode()


def _commit(recording: Recording, repairs: list[DepthRepair]) -> None:
    with recording.unless_read_only(), recording.locked():
        recording.log(*repairs)
        return
    raise InputError(
        f"{recording.path} is read-only, and {repairs[0].sensor}'s depth needs mending. Work on a copy."
    )


def _repairs(stream: DepthStream) -> Iterator[DepthRepair]:
    probed = _probe(stream)
    if stream.registration is None:
        # Either fault can look like the other, so the better explanation is taken.
        fit = _best_fit(stream, probed, _fit(stream, [0] * len(stream.probes)))
        if fit.registration:
            probed = _probe(stream.registered(fit.registration))
            fit = _best_fit(stream, probed, fit)
        if not fit.repeatable:
            raise FitError(
                f"{stream}: depth lies about {fit.off_px:.0f} px off colour, and the images do not show"
                " exactly how. Have the camera's software align depth to colour, check that each depth image"
                " was taken with its colour image, and record or import again."
            )
        if found := fit.registration:
            stream = stream.registered(found)
            reason = (
                f"Depth lay {fit.off_px:.0f} px off colour, and was registered to it: its camera is"
                f" {np.hypot(*found.baseline):.0f} mm to the side, with {1 / found.zoom:.1%} of the focal"
                " length."
            )
            yield DepthRepair(sensor=stream.sensor, changes=dict(stream.frames), reason=reason)
    if probed.in_doubt and (repair := _paired_anew(stream)):
        yield repair
    elif stale := stream.stale_at_end():
        # If depth ran early instead, the views just before are the wrong ones.
        doubtful = [number for number in stream.frames if number >= min(stale) - _PROBED_REACH]
        reason = (
            f"The last depth image repeats an earlier one, so the views from {doubtful[0]} on are left out."
        )
        yield DepthRepair(sensor=stream.sensor, changes=dict.fromkeys(doubtful), reason=reason)


def _fit(stream: DepthStream, lags: Sequence[int]) -> RegistrationFit:
    probes = zip(stream.probes.items(), lags, strict=True)
    pairs = ((colour, stream.depth_edges(number + lag)) for (number, colour), lag in probes)
    return fit_registration([(colour, edges) for colour, edges in pairs if edges], stream.camera)


def _best_fit(stream: DepthStream, probed: Lags, so_far: RegistrationFit) -> RegistrationFit:
    if not probed.lags.any():
        return so_far
    return max(so_far, _fit(stream, probed.lags.tolist()), key=lambda fit: fit.support)


def _probe(stream: DepthStream) -> Lags:
    stream.load_depth(n + lag for n in stream.probes for lag in range(-_PROBED_REACH, _PROBED_REACH + 1))
    scores = [stream.lag_scores(number, colour, _PROBED_REACH) for number, colour in stream.probes.items()]
    return likeliest_lags(np.array(scores), _PROBED_CHANGE_COST)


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
    if np.abs(found.lags).max() in (0, _FULL_REACH) or 2 * len(kept) < len(numbers):
        raise FitError(
            f"{stream}: depth is out of step with colour, and the images do not show which belong together."
            " Give each pair of files the same name and import again, or record again."
        )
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
