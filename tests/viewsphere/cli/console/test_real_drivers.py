"""The Rig and Capture pages on real drivers: librealsense's software device, and GRBL on a serial port."""

import re
import time
from functools import cache

import numpy as np
import pytest
import yaml
from playwright.sync_api import expect

from tests.acquisition.capture.labs import TINY_CAMERA, TINY_TABLE
from tests.drivers.benches import PseudoTerminal
from tests.viewsphere.cli.console.users import press
from viewsphere.acquisition.capture import progress_of
from viewsphere.calibration.markers.design import TableShape, design_field
from viewsphere.calibration.markers.field import encode_field
from viewsphere.drivers.mock.clutter import resting
from viewsphere.drivers.mock.parts import part_mesh
from viewsphere.drivers.mock.sensors import CARMINE, observe
from viewsphere.drivers.mock.world import Part, turntable_world
from viewsphere.geometry.camera import CameraModel
from viewsphere.geometry.transforms import orbit
from viewsphere.io.files import write_file

ELEVATION, FRAME_SECONDS = 55, 0.04


@pytest.fixture
def table():
    terminal = PseudoTerminal("grbl")
    yield terminal
    terminal.unplug()


@pytest.fixture
def camera(table, tmp_path, monkeypatch):
    """A RealSense that looks at the table, in a lab with a rig file for both. `paused` unplugs it."""
    rs = pytest.importorskip("pyrealsense2")
    monkeypatch.setenv("VIEWSPHERE_SDK_RECORDINGS", str(tmp_path))  # none is played
    from tests.drivers.sdks import realsense

    lens, shape, random = CameraModel(**TINY_CAMERA), TableShape(**TINY_TABLE), np.random.default_rng(0)
    field = design_field(shape, marker_size=56)
    world = turntable_world([Part(2, part_mesh(2), resting(part_mesh(2), 10, 0, 0))], shape, field)

    @cache
    def seen_at(angle):
        return observe(world, CARMINE.calibrated().changed(camera=lens), orbit(ELEVATION, -angle, 560))

    class Looking(realsense.SoftwareCamera):
        def _send(self, sensor, index, pixels, time_ms):
            rgb, depth = seen_at(round(table.true_angle(), 1))
            picture = np.minimum(rgb, 254) if index else (depth * 10).astype(np.uint16)
            noise = random.integers(0, 2, picture.shape, picture.dtype) * (picture > 0)
            super()._send(sensor, index, picture + noise, self.sent * FRAME_SECONDS * 1000)
            time.sleep(FRAME_SECONDS / 2)

    settings = {"size": list(lens.size), "warm_up_frames": 2, "exposure": 10_000}
    rig = {
        "field": "field.cfg",
        "sensors": {"realsense": {"driver": "realsense", "camera": "camera.yaml", "settings": settings}},
        "table": {"driver": "grbl", "settings": {"port": table.path, "timeout": 10}, "settle": 0.1},
        "checks": {"attempts": 2, "timeout": 4},
        "processes": False,
        "warm_up": 0,
    }
    write_file(tmp_path / "rig.yaml", yaml.safe_dump(rig))
    write_file(tmp_path / "camera.yaml", yaml.safe_dump(TINY_CAMERA))
    write_file(tmp_path / "field.cfg", encode_field(field))
    device = Looking(size=lens.size, focal=lens.fx)
    monkeypatch.setattr(rs.context, "query_devices", lambda _: [] if device.paused else [device.device])
    yield device
    device.running = False
    device.thread.join()


@pytest.mark.slow
def test_a_camera_is_unplugged_and_put_back_while_aiming_and_while_capturing(
    table, camera, console, tmp_path
):
    page = console(tmp_path)
    card, elevation = page.get_by_role("article", name="realsense"), page.get_by_label("Elevation")
    aimed = re.compile(rf"({ELEVATION - 1}|{ELEVATION})\.\d°")
    expect(elevation).to_have_text(aimed)
    press(page, "+45°", "−5°")
    expect(page.locator(".value")).to_have_text("40.0°")
    assert table.true_angle() == pytest.approx(40, abs=0.01)
    press(page, "Check the rig")
    expect(page.locator(".findings")).to_contain_text("Told 10°")
    expect(elevation).to_have_text(aimed)

    camera.paused = True
    expect(card).to_contain_text("No RealSense was found")
    expect(page.get_by_alt_text("realsense colour")).to_have_css("opacity", "0.35")
    expect(elevation).to_have_text("–")
    expect(page.locator(".findings")).to_have_count(0)
    camera.paused = False
    expect(elevation).to_have_text(aimed)
    expect(card.locator(".note")).to_have_count(0)

    page.get_by_role("link", name="Capture").click()
    page.get_by_label("Elevations").fill(f"{ELEVATION}, {ELEVATION - 2}")
    page.get_by_label("Step").fill("120")
    expect(page.locator(".facts")).to_contain_text("6 views × 1 sensor")
    press(page, "Start capture")
    prompt = page.locator("#prompt")
    expect(prompt).to_contain_text(f"Tilt the jig to {ELEVATION - 2}°")
    camera.paused = True
    press(page, "Done, continue")
    expect(prompt).to_contain_text("No RealSense was found")
    camera.paused = False
    press(page, "Try again", "Done, continue")  # the jig may have been touched, so its step is asked again
    expect(page.get_by_label("State")).to_have_text("Complete")
    expect(page.locator("#error")).to_be_hidden()
    assert progress_of(tmp_path / "scene-1").counted == set(range(6))
