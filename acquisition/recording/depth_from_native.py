"""Registering again the depth of RealSense captures that librealsense aligned.

Its aligner leaves out the colour lens's distortion, which puts a D455's or a D405's depth several pixels off.
The new images are stored beside the raw frames, and a line in the journal puts them in the old ones' place.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import PurePosixPath

from viewsphere.acquisition.recording.journal import DepthRepair, StoredFrame, frame_checksum
from viewsphere.acquisition.recording.loaded_frame import LoadedFrame
from viewsphere.acquisition.recording.store import Recording
from viewsphere.errors import InputError
from viewsphere.geometry.factory_calibration import FactoryCalibration
from viewsphere.io.documents import validate
from viewsphere.io.files import write_file
from viewsphere.io.images import encode_image, read_raw_depth
from viewsphere.parallel import parallel_map


def misaligned_frames(recording: Recording) -> Iterator[tuple[str, dict[int, StoredFrame]]]:
    """Yields each sensor that has such frames, with those frames by view."""
    for name, sensor in recording.manifest.sensors.items():
        factory = sensor.device.get("factory")
        if (
            "RealSense" in str(sensor.device.get("model"))
            and isinstance(factory, dict)
            and "depth" in factory
        ):
            own = {number: view.frames.get(name) for number, view in recording.views().items()}
            frames = {n: f for n, f in own.items() if f and f.native_depth and f.depth_version is None}
            if frames and any(_calibration(recording, name).colour.distortion):
                yield name, frames


def registered_again(recording: Recording, sensor: str, frames: dict[int, StoredFrame]) -> DepthRepair:
    """Stores new depth images for these frames, and returns the line that the journal needs for them."""
    mend = partial(_mended, recording, sensor, _calibration(recording, sensor))
    changes = dict(zip(frames, parallel_map(mend, list(frames.values()), "Registering depth"), strict=True))
    if not any(changes.values()):
        raise InputError(
            f"{recording.path}: {sensor}'s depth lies several pixels off colour, and"
            f" frames/{sensor}/native_depth is needed to mend it. Restore that folder, or capture again."
        )
    reason = "Depth had been aligned without the colour lens's distortion, and was registered again."
    cause = "its depth had to be registered again, and one of its files is lost or damaged."
    return DepthRepair(sensor=sensor, changes=changes, reason=reason, cause=cause)


def _calibration(recording: Recording, sensor: str) -> FactoryCalibration:
    factory = recording.manifest.sensors[sensor].device["factory"]
    return validate(FactoryCalibration, factory, f"{recording.path}: the factory calibration of {sensor}")


def _mended(
    recording: Recording, sensor: str, calibration: FactoryCalibration, frame: StoredFrame
) -> StoredFrame | None:
    assert frame.native_depth is not None
    try:
        colour = LoadedFrame(recording, sensor, frame).files()[0].data
        native = read_raw_depth(recording.path / frame.native_depth, calibration.depth.size)
    except InputError:
        return None
    depth = calibration.register(native, recording.manifest.sensors[sensor].depth_scale or 1.0)
    name = f"frames/{sensor}/registered_depth/{PurePosixPath(frame.native_depth).name}"
    write_file(recording.path / name, data := encode_image(depth, ".png"), durable=True)
    checksum = frame_checksum(colour, data)
    return frame.model_copy(
        update={"depth": name, "checksum": checksum, "registration": None, "depth_version": 2}
    )
