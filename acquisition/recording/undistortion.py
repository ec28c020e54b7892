"""A recording's frames as posed views: undistorted, with corrected depth, and cropped if asked.

A rolling shutter's skew is taken out of the colour image, so that all of it has the view's one pose.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from viewsphere.acquisition.recording.camera_poses import FramePose, RecordingPoses
from viewsphere.acquisition.recording.loaded_frame import LoadedFrame
from viewsphere.acquisition.recording.rig_calibration import calibration_of, fingerprint
from viewsphere.acquisition.recording.store import Recording, StoredView
from viewsphere.arrays import Array
from viewsphere.calibration.depth.correction import DepthCorrection
from viewsphere.calibration.depth.resampler import DepthResampler
from viewsphere.calibration.rig.result import RigCalibration
from viewsphere.dataset.views import PosedView
from viewsphere.geometry.camera import CameraModel, project_pinhole, windowed
from viewsphere.geometry.resampling import Window, resample_rgb
from viewsphere.geometry.transforms import view_angles
from viewsphere.io.files import digest
from viewsphere.io.images import Size
from viewsphere.provenance import cache_key

_KEPT_ZOOMS = 4
"""Each stretch of views with a focal length of its own needs its own maps, which are as large as an image."""


class Undistorter:
    """Turns one sensor's raw frames into posed views. Only the window asked for is resampled."""

    def __init__(self, recording: Recording, calibration: RigCalibration, sensor: str) -> None:
        self._recording, self._sensor = recording, sensor
        self._own = own = calibration.sensors[sensor]
        self._correction = own.depth.correction if own.depth else DepthCorrection()
        self._depth_scale = recording.manifest.sensors[sensor].depth_scale
        self._fingerprint = cache_key(
            fingerprint(own.camera), fingerprint(self._correction), self._depth_scale, own.depth_follows_zoom
        )
        self._map_for = lru_cache(_KEPT_ZOOMS)(self._map)
        self._resampler_for = lru_cache(_KEPT_ZOOMS)(self._resampler)

    @staticmethod
    def _map(camera: CameraModel) -> Array:
        return camera.undistortion_map(camera.K, camera.size)

    def _resampler(self, camera: CameraModel) -> DepthResampler:
        registered_to = camera if self._own.depth_follows_zoom else self._own.camera
        return DepthResampler(registered_to, self._correction, camera.K)

    def view(
        self, stored: StoredView, pose: FramePose, size: Size | None = None, loaded: LoadedFrame | None = None
    ) -> PosedView:
        """Returns the frame as a posed view, cropped to `size` if that is given.

        `loaded` saves decoding again. Without it the view holds no pixels, and reads them when asked.
        """
        T_camera_world, frame = pose.pose, stored.frames[self._sensor]
        assert T_camera_world is not None
        camera = self._own.camera.zoomed(pose.zoom.change)
        left, top, width, height = window = _crop_window(camera, T_camera_world, size)

        def source() -> LoadedFrame:
            return loaded or LoadedFrame(self._recording, self._sensor, frame)

        def rgb() -> Array:
            places = self._map_for(camera)
            if pose.motion and self._own.shutter:
                places = places + self._own.shutter.warp(camera, T_camera_world, np.array(pose.motion))
            return resample_rgb(source().rgb(), places, window)

        def depth() -> Array:
            resample = self._resampler_for(camera)
            raw = source().raw_depth(resample.reads(window))
            assert raw is not None and self._depth_scale is not None
            return resample(raw, self._depth_scale, window)

        elevation = round(view_angles(T_camera_world)[0]) if stored.elevation is None else stored.elevation
        depth_loader: Callable[[], Array] | None = depth if frame.depth and self._depth_scale else None
        return PosedView(
            number=stored.number, K=windowed(camera.K, left, top), size=(width, height), rgb=rgb,
            depth=depth_loader, T_camera_world=T_camera_world, sensor=self._sensor,
            elevation=-elevation if stored.flipped else elevation, flipped=stored.flipped,
            error_mm=pose.error_mm,
            fingerprint=digest(frame.checksum, self._fingerprint, camera.fx, window, pose.motion),
        )  # fmt: skip


def _crop_window(camera: CameraModel, T_camera_world: Array, size: Size | None) -> Window:
    """The window round the table's centre, moved and cut down as far as it takes to stay in the image."""
    width, height = np.minimum(size or camera.size, camera.size).tolist()
    centre = project_pinhole(camera.K, np.maximum(T_camera_world[:3, 3], [-np.inf, -np.inf, 1]))
    corner = np.clip(np.rint(centre - [width / 2, height / 2]), 0, np.subtract(camera.size, (width, height)))
    return int(corner[0]), int(corner[1]), width, height


def posed_views(recording: Recording) -> dict[str, list[PosedView]]:
    """Gives a recording's frames as undistorted views, with camera poses and corrected depth.

    The recording is calibrated first if need be. Pixels are read only when a view is asked for them.

    Args:
        recording: The recording, from `Recording.open`.

    Returns:
        Each sensor's views in order, by its name, without those that cannot be posed. Lengths are
            millimetres.

    Raises:
        InputError: If the recording is damaged or has no readable frame.
        FitError: If it cannot be calibrated.
    """
    poses = RecordingPoses(recording, calibration_of(recording))
    views = {}
    for sensor in recording.manifest.sensors:
        undistorter = Undistorter(recording, poses.calibration, sensor)
        posed = {number: pose for number, pose in poses.final(sensor).items() if pose.pose is not None}
        views[sensor] = [undistorter.view(poses.views[number], pose) for number, pose in posed.items()]
    return views
