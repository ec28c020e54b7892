"""The RealSense driver on librealsense: its software device, and playback."""

import itertools
import threading
import time

import cv2
import numpy as np
import pyrealsense2 as rs
import pytest

from tests.drivers.camera_contract import PATIENCE, CameraContract, scene_colour, scene_depth
from tests.drivers.sdks.recordings import DATA
from viewsphere.drivers.cameras.realsense import RealSenseCamera
from viewsphere.drivers.errors import DeviceError, DeviceTimeoutError
from viewsphere.drivers.protocols import Context

WIDTH, HEIGHT, FOCAL, PERIOD_MS, WRAP_MS = 160, 120, 150.0, 1000 / 30, 2**32 / 1000
TURN = 0.02
ROTATION = np.array([[np.cos(TURN), 0, np.sin(TURN)], [0, 1, 0], [-np.sin(TURN), 0, np.cos(TURN)]])
TRANSLATION_MM = np.array([15.0, 0, 4])


def option_range(lowest, highest, default):
    allowed = rs.option_range()
    allowed.min, allowed.max, allowed.step, allowed.default = lowest, highest, 1, default
    return allowed


class SoftwareCamera:
    """Streams the scene. Like a D435, it falls back on an old exposure when the automatic one ends."""

    def __init__(self, serial="012345", start_ms=1000.0, size=(WIDTH, HEIGHT), focal=FOCAL, distortion=None):
        """`distortion` is the colour lens's, in the model that a D455 states."""
        self.size, self.focal, self.distortion = size, focal, distortion
        self.device, self.time_ms, self.sent, self.paused = rs.software_device(), start_ms, 0, False
        self.device.register_info(rs.camera_info.serial_number, serial)
        self.depth, self.colour = self.device.add_sensor("Stereo"), self.device.add_sensor("RGB")
        self.depth_mm = scene_depth(*size)
        self.depth.add_read_only_option(rs.option.depth_units, 1e-4)
        self.depth.add_option(rs.option.emitter_enabled, option_range(0, 1, 1))
        self.colour.add_option(rs.option.enable_auto_exposure, option_range(0, 1, 1))
        self.colour.add_option(rs.option.enable_auto_white_balance, option_range(0, 1, 1))
        self.colour.add_option(rs.option.exposure, option_range(1, 10_000, 156))
        self.profiles = [
            self._add(self.depth, rs.stream.depth, rs.format.z16, 2),
            self._add(self.colour, rs.stream.color, rs.format.rgb8, 3),
        ]
        extrinsics = rs.extrinsics()
        extrinsics.rotation, extrinsics.translation = ROTATION.ravel("F"), TRANSLATION_MM / 1000
        self.profiles[0].register_extrinsics_to(self.profiles[1], extrinsics)
        self.device.create_matcher(rs.matchers.default)
        self.running = True
        self.thread = threading.Thread(target=self._feed, daemon=True)
        self.thread.start()

    def _add(self, sensor, kind, layout, pixel_bytes):
        lens, stream = rs.intrinsics(), rs.video_stream()
        lens.width, lens.height, lens.fx, lens.fy = *self.size, self.focal, self.focal
        lens.ppx, lens.ppy, lens.model = (
            (lens.width - 1) / 2,
            (lens.height - 1) / 2,
            rs.distortion.brown_conrady,
        )
        if self.distortion and kind == rs.stream.color:
            lens.model, lens.coeffs = rs.distortion.inverse_brown_conrady, self.distortion
        stream.type, stream.fmt, stream.bpp, stream.uid, stream.index = (
            kind,
            layout,
            pixel_bytes,
            pixel_bytes,
            0,
        )
        stream.width, stream.height, stream.fps, stream.intrinsics = *self.size, 30, lens
        return sensor.add_video_stream(stream, True).as_video_stream_profile()

    def _feed(self):
        while self.running:
            time.sleep(0.004)
            if self.paused or not (self.depth.get_active_streams() and self.colour.get_active_streams()):
                continue
            automatic = self.colour.get_option(rs.option.enable_auto_exposure)
            gain = 1 if automatic else min(self.colour.get_option(rs.option.exposure) / 400, 1.25)
            self.time_ms += PERIOD_MS
            self._send(self.depth, 0, (self.depth_mm * 10).astype(np.uint16), self.time_ms)
            rgb = (scene_colour(*self.size) * gain).astype(np.uint8)
            self._send(self.colour, 1, rgb, self.time_ms)
            self.sent += 1

    def _send(self, sensor, index, pixels, time_ms):
        frame = rs.software_video_frame()
        frame.bpp = pixels[0, 0].nbytes
        frame.stride, frame.profile = pixels[0].nbytes, self.profiles[index]
        if hasattr(frame, "depth_units"):  # not in version 2.54
            frame.depth_units = 1e-4
        frame.timestamp, frame.domain = time_ms % WRAP_MS, rs.timestamp_domain.hardware_clock
        frame.frame_number, frame.pixels = self.sent, pixels
        sensor.on_video_frame(frame)


@pytest.fixture
def plug_in(monkeypatch):
    """The SDK's context cannot list software devices, so that one call is replaced."""
    plugged, cameras = [], []
    monkeypatch.setattr(rs.context, "query_devices", lambda self: [one.device for one in plugged])

    def plug(*devices, **settings):
        plugged.extend(devices)
        settings = {"size": (WIDTH, HEIGHT), "warm_up_frames": 3} | settings
        cameras.append(RealSenseCamera(RealSenseCamera.Settings(**settings), Context()))
        return cameras[-1]

    yield plug
    for one in plugged:
        one.running = False
        one.thread.join()
    for camera in cameras:
        camera.close()


def replay(name):
    return RealSenseCamera(RealSenseCamera.Settings(replay=name), Context(folder=DATA))


class TestSoftwareDevice(CameraContract):
    @pytest.fixture
    def camera(self, plug_in):
        return plug_in(SoftwareCamera())


class TestPlayback(CameraContract):
    @pytest.fixture
    def camera(self):
        return replay("synthetic-640x480.db3")

    def check_picture(self, frame):
        assert tuple(frame.rgb[0, 0, :2]) == (200, 0)
        assert frame.native_depth.max() == pytest.approx(650 + 0.1 * frame.rgb[0, 0, 2], abs=0.01)


def test_playback_gives_every_frame_once_and_then_says_so():
    camera = replay("synthetic-640x480.db3")
    camera.open()
    assert [camera.grab(PATIENCE).rgb[0, 0, 2] for _ in range(8)] == list(range(8))
    with pytest.raises(DeviceError, match="no more frames"):
        camera.grab(PATIENCE)
    camera.close()


def test_playback_waits_until_every_sensor_has_started(monkeypatch):
    """On a busy machine the second sensor starts late, and its frames until then would be dropped."""
    start, played_early = rs.pipeline.start, []

    def slow_start(pipeline, config):
        profile = start(pipeline, config)
        played_early.append(pipeline.try_wait_for_frames(500)[0])
        return profile

    monkeypatch.setattr(rs.pipeline, "start", slow_start)
    camera = replay("synthetic-640x480.db3")
    camera.open()
    first = camera.grab(PATIENCE)
    camera.close()
    assert played_early == [False] and first.rgb[0, 0, 2] == 0


def test_a_bag_of_a_real_d435_plays():
    camera = replay("librealsense-single_depth_color_640x480.bag")
    info, frame = camera.open(), camera.grab(PATIENCE)
    camera.close()
    assert (info.serial, info.size) == ("728612070259", (640, 480))
    assert info.factory["T_colour_depth"][0][3] == pytest.approx(15, abs=1)
    assert (frame.depth > 0).mean() > 0.9 and 300 < np.median(frame.depth) < 3000


def test_a_file_that_is_no_recording_is_named():
    for name, cause in (("librealsense-LICENSE", "LICENSE is a whole recording"), ("none.bag", "no such")):
        with pytest.raises(DeviceError, match=cause):
            replay(name).open()


def test_registered_depth_is_measured_from_the_colour_camera(plug_in):
    device = SoftwareCamera()
    device.depth_mm[:] = 700
    camera = plug_in(device)
    T_colour_depth = np.array(camera.open().factory["T_colour_depth"])
    np.testing.assert_allclose(T_colour_depth[:3], np.column_stack([ROTATION, TRANSLATION_MM]), atol=1e-5)
    v, u = np.mgrid[20:100, 20:140]
    z = camera.grab(PATIENCE).depth[v, u]
    points = np.stack([(u - 79.5) / FOCAL * z, (v - 59.5) / FOCAL * z, z], axis=-1)
    np.testing.assert_allclose(((points - TRANSLATION_MM) @ ROTATION)[z > 0, 2], 700, atol=0.01)
    assert (z > 0).mean() > 0.99 and np.ptp(z[z > 0]) > 10


def test_a_d455s_depth_lies_within_half_a_pixel_everywhere(plug_in):
    """Ramps of depth tell which depth pixel each colour pixel shows, and the SDK where that belongs."""
    size, distortion = (1280, 720), [-0.0556, 0.066, -0.0007, 0.0005, -0.0213]
    device = SoftwareCamera(size=size, focal=635, distortion=distortion)
    camera = plug_in(device, size=size, exposure=400)
    camera.open()
    depth_lens, colour_lens = (profile.get_intrinsics() for profile in device.profiles)
    worst = 0
    for axis in (0, 1):
        # A sawtooth of 1 mm for each pixel, round 700 mm.
        ramp = 690.0 + np.indices(size[::-1])[1 - axis] % 20
        device.depth_mm = ramp
        while not np.allclose((frame := camera.grab(PATIENCE)).native_depth, ramp, atol=0.06):
            pass
        checked = []
        for u, v in itertools.product(range(10, 1280, 20), range(10, 720, 20)):
            point = ROTATION @ rs.rs2_deproject_pixel_to_point(depth_lens, [u, v], 700.0) + TRANSLATION_MM
            x, y = rs.rs2_project_point_to_pixel(colour_lens, list(point))
            if 0 <= x < 1279 and 0 <= y < 719:
                z = cv2.getRectSubPix(frame.depth, (1, 1), (x, y))[0, 0]
                worst = max(worst, abs(z - point[2]))  # in millimetres, and so in pixels
                checked.append(np.hypot(x - 640, y - 360))
        assert len(checked) > 2000 and max(checked) > 700
    assert worst < 0.5


def test_locking_keeps_the_brightness_unless_an_exposure_is_given(plug_in):
    device = SoftwareCamera()
    camera = plug_in(device)
    assert camera.open().exposure_locked
    assert device.colour.get_option(rs.option.enable_auto_exposure) == 0
    assert device.colour.get_option(rs.option.enable_auto_white_balance) == 0
    assert int(camera.grab(PATIENCE).rgb.max()) == pytest.approx(200, rel=0.1)
    camera.close()
    camera = plug_in(exposure=100)
    camera.open()
    assert camera.grab(PATIENCE).rgb.max() == 50


def test_the_emitter_switches(plug_in):
    device = SoftwareCamera()
    camera = plug_in(device)
    assert camera.open().emitter_switch
    camera.set_emitter(False)
    assert device.depth.get_option(rs.option.emitter_enabled) == 0


def test_it_is_chosen_by_serial_and_never_guessed(plug_in):
    with pytest.raises(DeviceError, match="No RealSense was found"):
        plug_in().open()
    with pytest.raises(DeviceError, match=r"More than one.*0111, 0222"):
        plug_in(SoftwareCamera("0111"), SoftwareCamera("0222")).open()
    with pytest.raises(DeviceError, match="no mode 640×480"):
        plug_in(serial=222, size=(640, 480)).open()
    assert plug_in(serial=222).open().serial == "0222"


def test_time_runs_on_when_the_clock_wraps(plug_in):
    device = SoftwareCamera()
    camera = plug_in(device)
    camera.open()
    times = []
    for start_ms in (0.4 * WRAP_MS, 0.8 * WRAP_MS, WRAP_MS - 5 * PERIOD_MS):
        device.time_ms = start_ms
        while not times or times[-1] < (start_ms + 10 * PERIOD_MS) / 1000:
            times.append(camera.grab(PATIENCE).timestamp)
    assert (np.diff(times) > 0).all() and WRAP_MS / 1000 < times[-1] < device.time_ms / 1000 + 0.1


def test_no_frame_of_the_sdk_is_retained_by_what_the_caller_keeps(plug_in):
    camera = plug_in(SoftwareCamera())
    camera.open()
    for frame in [camera.grab(PATIENCE) for _ in range(40)]:
        for image in (frame.rgb, frame.depth, frame.native_depth):
            while isinstance(image.base, np.ndarray):
                image = image.base
            assert image.flags.owndata


def test_a_stream_that_stops_times_out(plug_in):
    device = SoftwareCamera()
    camera = plug_in(device)
    camera.open()
    device.paused = True
    with pytest.raises(DeviceTimeoutError, match="no picture"):
        for _ in range(10):
            camera.grab(0.2)


def test_a_camera_that_starts_silent_is_reset_for_the_next_attempt(plug_in, monkeypatch):
    device, resets = SoftwareCamera(), []
    device.paused = True
    monkeypatch.setattr("viewsphere.drivers.cameras.streaming._START_SECONDS", 0.2)
    monkeypatch.setattr(rs.device, "hardware_reset", lambda self: resets.append(self))
    with pytest.raises(DeviceTimeoutError):
        plug_in(device).open()
    assert len(resets) == 1
