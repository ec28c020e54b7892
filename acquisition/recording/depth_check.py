"""Making sure that each view's depth is that view's, and registered to its colour.

A few views of each stream are probed. What is wrong is mended by a line in the journal, which leaves the
frames as they are, or else refused. docs/depth.md describes both faults.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from viewsphere.acquisition.recording.depth_from_native import misaligned_frames, registered_again
from viewsphere.acquisition.recording.depth_pairing import pairing_repairs, probe_lags
from viewsphere.acquisition.recording.depth_stream import DepthStream, streams_of
from viewsphere.acquisition.recording.journal import DepthRepair
from viewsphere.acquisition.recording.store import Recording
from viewsphere.calibration.depth.lag import Lags
from viewsphere.calibration.depth.registration_fit import RegistrationFit, fit_registration
from viewsphere.errors import FitError, InputError
from viewsphere.io.files import write_file
from viewsphere.provenance import cache_key


def check_depth(recording: Recording) -> list[str]:
    """Mends the recording's depth where needed, and returns a notice for each repair that it has had.

    Raises FitError if depth is out of step with colour, or not registered to it, and cannot be mended.
    """
    for sensor, frames in misaligned_frames(recording):
        with _mending(recording, sensor):
            recording.log(registered_again(recording, sensor, frames))
    mark = recording.derived / "depth-checked"
    if not (mark.is_file() and mark.read_bytes() == _state(recording)):
        readable = (stream for stream in streams_of(recording) if stream.probes)
        repairs = [repair for stream in readable for repair in _repairs(stream)]
        if repairs:
            with _mending(recording, repairs[0].sensor):
                recording.log(*repairs)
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


@contextmanager
def _mending(recording: Recording, sensor: str) -> Iterator[None]:
    with recording.unless_read_only(), recording.locked():
        yield
        return
    raise InputError(f"{recording.path} is read-only, and {sensor}'s depth needs mending. Work on a copy.")


def _repairs(stream: DepthStream) -> Iterator[DepthRepair]:
    probed = probe_lags(stream)
    if stream.registration is None:
        # Either fault can look like the other, so the better explanation is taken.
        fit = _best_fit(stream, probed, _fit(stream, [0] * len(stream.probes)))
        if fit.registration:
            probed = probe_lags(stream.registered(fit.registration))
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
    yield from pairing_repairs(stream, probed)


def _fit(stream: DepthStream, lags: Sequence[int]) -> RegistrationFit:
    probes = zip(stream.probes.items(), lags, strict=True)
    pairs = ((colour, stream.depth_edges(number + lag)) for (number, colour), lag in probes)
    return fit_registration([(colour, edges) for colour, edges in pairs if edges], stream.camera)


def _best_fit(stream: DepthStream, probed: Lags, so_far: RegistrationFit) -> RegistrationFit:
    if not probed.lags.any():
        return so_far
    return max(so_far, _fit(stream, probed.lags.tolist()), key=lambda fit: fit.support)
