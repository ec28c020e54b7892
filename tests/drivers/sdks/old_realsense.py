"""The RealSense driver on librealsense 2.54, the last version that serves the L515."""

import pyrealsense2 as rs
import pytest

from tests.drivers.camera_contract import CameraContract
from tests.drivers.sdks.realsense import HEIGHT, WIDTH, SoftwareCamera
from viewsphere.drivers.cameras.realsense import RealSenseCamera
from viewsphere.drivers.errors import DeviceError
from viewsphere.drivers.protocols import Context


class TestSoftwareDevice(CameraContract):
    @pytest.fixture
    def camera(self, monkeypatch):
        assert not hasattr(rs.pipeline, "set_device")
        # Its software device cannot give frames their unit, as a real one does.
        monkeypatch.setattr(rs.depth_frame, "get_units", lambda frame: 1e-4)
        context, device = rs.context(), SoftwareCamera()
        device.device.add_to(context)
        monkeypatch.setattr(rs, "context", lambda: context)
        settings = RealSenseCamera.Settings(size=(WIDTH, HEIGHT), warm_up_frames=3, serial="012345")
        camera = RealSenseCamera(settings, Context())
        yield camera
        device.running = False
        device.thread.join()
        camera.close()


def test_one_of_several_is_asked_for_by_its_serial(monkeypatch):
    """This version finds only USB devices by serial, so the request is all that can be seen."""
    context, devices, asked = rs.context(), [SoftwareCamera("0111"), SoftwareCamera("0222")], []
    for device in devices:
        device.running = False
        device.device.add_to(context)
    monkeypatch.setattr(rs, "context", lambda: context)
    monkeypatch.setattr(rs.config, "enable_device", lambda self, serial: asked.append(serial))
    with pytest.raises(DeviceError, match="no mode 1280×720"):
        RealSenseCamera(RealSenseCamera.Settings(serial=222), Context()).open()
    assert asked == ["0222"]
