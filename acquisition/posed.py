"""A recording's frames as posed views: undistorted, with corrected depth, and cropped if asked."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from acquisition.loaded_frame import LoadedFrame
from acquisition.poses import FramePose, RecordingPoses
from acquisition.recording import Recording, StoredView
from acquisition.rig_calibration import calibration_of, fingerprint
from calibration.depth.correction import DepthCorrection
from calibration.depth.resampler import DepthResampler
from calibration.rig import RigCalibration
from viewsphere.arrays import Array
from viewsphere.dataset.views import PosedView
from viewsphere.files import digest
from viewsphere.geometry.camera import project_pinhole, windowed
from viewsphere.geometry.transforms import view_angles
from viewsphere.images import Size
from viewsphere.provenance import cache_key
from viewsphere.resampling import Window, resample_rgb


class Undistorter:
    """Turns one sensor's raw frames into posed views. Only the window asked for is resampled."""

    def __init__(self, recording: Recording, calibration: RigCalibration, sensor: str) -> None:
        self._recording, self._sensor = recording, sensor
        own = calibration.sensors[sensor]
        self.camera, self._correction = own.camera, own.depth.correction if own.depth else DepthCorrection()
        self._depth_scale = recording.manifest.sensors[sensor].depth_scale
        self._fingerprint = cache_key(
            fingerprint(self.camera), fingerprint(self._correction), self._depth_scale
        )

    @cached_property
    def _map(self) -> Array:
        return self.camera.undistortion_map(self.camera.K, self.camera.size)

    @cached_property
    def _resample_depth(self) -> DepthResampler:
        return DepthResampler(self.camera, self._correction)

    def window(self, T_camera_world: Array, size: Size | None) -> Window:
        """Round the table's centre, moved and cut down as far as it takes to stay inside the image."""
        width, height = np.minimum(size or self.camera.size, self.camera.size).tolist()
        centre = project_pinhole(self.camera.K, np.maximum(T_camera_world[:3, 3], [-np.inf, -np.inf, 1]))
        corner = np.clip(
            np.rint(centre - [width / 2, height / 2]), 0, np.subtract(self.camera.size, (width, height))
        )
        return int(corner[0]), int(corner[1]), width, height

    def view(
        self, stored: StoredView, pose: FramePose, size: Size | None = None, loaded: LoadedFrame | None = None
    ) -> PosedView:
        """`loaded` saves decoding again; without it the view holds no pixels."""
        T_camera_world, frame = pose.pose, stored.frames[self._sensor]
        assert T_camera_world is not None
        left, top, width, height = window = self.window(T_camera_world, size)

        def source() -> LoadedFrame:
            return loaded or LoadedFrame(self._recording, self._sensor, frame)

        def rgb() -> Array:
            return resample_rgb(source().rgb(), self._map, window)

        def depth() -> Array:
            raw = source().raw_depth(self._resample_depth.reads(window))
            assert raw is not None and self._depth_scale is not None
            return self._resample_depth(raw, self._depth_scale, window)

        elevation = round(view_angles(T_camera_world)[0]) if stored.elevation is None else stored.elevation
        depth_loader: Callable[[], Array] | None = depth if frame.depth and self._depth_scale else None
        return PosedView(
            number=stored.number, K=windowed(self.camera.K, left, top), size=(width, height), rgb=rgb,
            depth=depth_loader, T_camera_world=T_camera_world, sensor=self._sensor,
            elevation=-elevation if stored.flipped else elevation, flipped=stored.flipped,
            error_mm=pose.error_mm, fingerprint=digest(frame.checksum, self._fingerprint, window),
        )  # fmt: skip


def posed_views(recording: Recording) -> dict[str, list[PosedView]]:
    """Each sensor's whole images, but for those that cannot be posed. Calibrates first if need be."""
    poses = RecordingPoses(recording, calibration_of(recording))
    views = {}
    for sensor in recording.manifest.sensors:
        undistorter = Undistorter(recording, poses.calibration, sensor)
        posed = {number: pose for number, pose in poses.final(sensor).items() if pose.pose is not None}
        views[sensor] = [undistorter.view(poses.views[number], pose) for number, pose in posed.items()]
    return views
