"""What every camera must do. Also runs under NumPy 1, so it imports little."""

import json
import time

import numpy as np
import pytest

from viewsphere.drivers.errors import DeviceError

PATIENCE = 30
NEAR_MM, FAR_MM = 600, 800


def scene_colour(width, height):
    """Red on the left and blue on the right."""
    rgb = np.zeros((height, width, 3), np.uint8)
    rgb[:, : width // 2, 0] = rgb[:, width // 2 :, 2] = 200
    return rgb


def scene_depth(width, height):
    """Millimetres: near on the left, far on the right, and nothing in the top quarter."""
    depth = np.zeros((height, width), np.float32)
    depth[height // 4 :, : width // 2], depth[height // 4 :, width // 2 :] = NEAR_MM, FAR_MM
    return depth


def assert_shows_the_scene(frame):
    def at(image, x, y):
        return image[int(y * image.shape[0]), int(x * image.shape[1])]

    assert at(frame.rgb, 0.35, 0.6).argmax() == 0
    assert at(frame.rgb, 0.65, 0.6).argmax() == 2
    for depth in (frame.depth, frame.native_depth):
        if depth is not None:
            assert at(depth, 0.35, 0.6) == pytest.approx(NEAR_MM, abs=20)
            assert at(depth, 0.65, 0.6) == pytest.approx(FAR_MM, abs=20)
            assert at(depth, 0.5, 0.03) == 0


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


class CameraContract:
    """A subclass gives the fixture `camera`, built but not open."""

    frames = 3

    def check_picture(self, frame):
        assert_shows_the_scene(frame)

    def test_frames_are_as_declared_new_each_time_and_the_callers_to_keep(self, camera):
        info = camera.open()
        assert info.model and info.frame_period > 0 and info.latency >= 0
        assert json.loads(json.dumps(info.factory)).keys() <= {"colour", "depth", "T_colour_depth"}
        if "colour" in info.factory:
            assert (info.factory["colour"]["width"], info.factory["colour"]["height"]) == info.size
        frames, copies = [], []
        for _ in range(self.frames):
            frames.append(camera.grab(PATIENCE))
            copies.append([np.array(image) for image in (frames[-1].rgb, frames[-1].depth)])
        camera.set_emitter(False)
        camera.set_emitter(True)
        camera.close()
        for frame, (rgb, depth) in zip(frames, copies, strict=True):
            assert (frame.rgb.dtype, frame.rgb.shape) == (np.uint8, (*info.size[::-1], 3))
            assert np.array_equal(frame.rgb, rgb) and np.array_equal(frame.depth, depth)
            assert (frame.depth is not None) == info.has_depth
            if info.has_depth:
                assert frame.depth.shape == frame.rgb.shape[:2]
            for image in (frame.depth, frame.native_depth):
                if image is not None:
                    assert image.dtype == np.float32 and np.isfinite(image).all() and image.min() >= 0
            self.check_picture(frame)
        assert (np.diff([frame.timestamp for frame in frames]) > 0).all()
        assert (np.diff([frame.received for frame in frames]) >= 0).all()

    def test_it_closes_twice_refuses_while_closed_and_opens_again(self, camera):
        camera.close()
        for _ in range(2):
            with pytest.raises(DeviceError):
                camera.grab(0.1)
            camera.open()
            self.check_picture(camera.grab(PATIENCE))
            camera.close()
            camera.close()
