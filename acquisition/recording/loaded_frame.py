"""One frame of a recording in memory: its files are read once, checked, and decoded only when asked for."""

import numpy as np

from viewsphere.acquisition.recording.store import Recording, StoredFrame, frame_checksum
from viewsphere.arrays import Array
from viewsphere.errors import InputError
from viewsphere.geometry.resampling import Window
from viewsphere.io.images import ImageFile


class LoadedFrame:
    """One sensor's images of one view. Its methods raise InputError if a file is damaged."""

    def __init__(self, recording: Recording, sensor: str, stored: StoredFrame) -> None:
        self._folder, self._sensor, self.stored = recording.path, recording.manifest.sensors[sensor], stored
        self._files: list[ImageFile] = []
        self._rgb: Array | None = None
        self._raw_depth: Array | None = None

    def rgb(self) -> Array:
        """The colour image as uint8 RGB, with the lens's distortion."""
        if self._rgb is None:
            self._rgb = self.files()[0].rgb(self._sensor.camera.size)
        return self._rgb

    def raw_depth(self, needed: Window | None = None) -> Array | None:
        """Depth in the sensor's stored unit, registered to colour. Outside `needed` it may be left 0."""
        if self._raw_depth is not None or self.stored.depth is None or self._sensor.depth_scale is None:
            return self._raw_depth
        registration, camera = self.stored.registration, self._sensor.camera
        needed = None if registration else needed
        raw = self.files()[1].raw_depth(camera.size, needed)
        if registration:
            raw = registration.apply(raw, camera, self._sensor.depth_scale)
        self._raw_depth = None if needed else raw
        return raw

    def depth(self) -> Array | None:
        """Depth in millimetres as measured, before any correction."""
        raw = self.raw_depth()
        return None if raw is None else raw * np.float32(self._sensor.depth_scale)

    def files(self) -> list[ImageFile]:
        """The colour and depth files, checked by checksum, since damaged or edited ones may decode."""
        if not self._files:
            names = filter(None, (self.stored.rgb, self.stored.depth))
            files = [ImageFile.read(self._folder / name) for name in names]
            if frame_checksum(*(file.data for file in files)) != self.stored.checksum:
                for file in files:
                    file.rgb(self._sensor.camera.size)  # names the file, if it can be told
                either = "it or its depth image" if self.stored.depth else "it"
                raise InputError(f"{files[0].path}: {either} has changed since it was stored.")
            self._files = files
        return self._files
