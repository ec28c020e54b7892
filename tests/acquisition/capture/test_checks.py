import cv2
import numpy as np
import pytest

from viewsphere.acquisition.capture.checks import flaws
from viewsphere.acquisition.capture.measuring import Gauge, edge_blur
from viewsphere.acquisition.rig import Checks
from viewsphere.drivers.protocols import Frame
from viewsphere.io.images import read_rgb


def judged(rgb):
    return " ".join(flaws(Gauge(None, None).measure(Frame(rgb, None, 0, 0), 0).quality, Checks()))


@pytest.mark.parametrize("sigma", [1, 2, 3.5])
@pytest.mark.parametrize("contrast", [60, 200])
def test_blur_is_measured_in_pixels_whatever_the_contrast(sigma, contrast):
    squares = np.kron(np.indices((5, 5)).sum(0) % 2, np.ones((61, 61))) * contrast + 20
    blurred = cv2.GaussianBlur(squares, (0, 0), sigma) + np.random.default_rng(0).normal(0, 1, squares.shape)
    assert edge_blur(blurred) == pytest.approx(sigma, rel=0.3)


@pytest.mark.parametrize(
    "name",
    [
        "tless/test_primesense/20/rgb/0013.png",
        "tless/test_primesense/05/rgb/0173.png",
        "aruco_rgbd/rgb/0.jpg",
    ],
)
def test_real_frames_pass_until_they_are_spoiled(shared, name):
    rgb = read_rgb(shared / "data" / name)
    assert judged(rgb) == ""
    assert "blurred" in judged(cv2.GaussianBlur(rgb, (0, 0), 5))
    assert "too dark" in judged(rgb // 10)
    assert "too bright" in judged(cv2.add(rgb, (190, 190, 190, 0)))
