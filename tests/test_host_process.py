"""The library is a guest in its caller's process, and leaves that process's settings alone."""

import os
import subprocess
import sys
from struct import pack

import numpy as np
import pytest
from PIL import Image

from viewsphere.errors import InputError
from viewsphere.io.images import ImageFile, read_rgb

HOST = """
import gc, os, sys, warnings
import cv2, numba, numpy as np, pypcd4, scipy.optimize, scipy.spatial, scipy.special, threadpoolctl, trimesh
from PIL import Image

def settings():
    return {
        "Pillow's limit": Image.MAX_IMAGE_PIXELS,
        "OpenCV": (cv2.utils.logging.getLogLevel(), cv2.getNumThreads()),
        "warnings": list(warnings.filters),
        "environment": dict(os.environ),
        "NumPy's errors": np.geterr(),
        "collector": gc.get_threshold(),
        "BLAS": [pool["num_threads"] for pool in threadpoolctl.threadpool_info()],
    }

def is_mapped_afresh():
    # glibc maps a large block outside its heap, until it has once freed a larger one.
    block = np.empty(30 << 20, np.uint8)
    heap = next(line for line in open("/proc/self/maps") if "[heap]" in line).split()[0]
    start, end = (int(address, 16) for address in heap.split("-"))
    return not start <= block.ctypes.data < end

before = settings()
import viewsphere.acquisition.capture
from viewsphere import acquisition, calibration, drivers
for package in (acquisition, acquisition.capture, calibration, drivers, viewsphere):
    for name in package.__all__:
        getattr(package, name)
from viewsphere.parallel import parallel_map
assert viewsphere.check_dataset(sys.argv[1] + "/datasets/bop-1").sequences
list(parallel_map(viewsphere.read_cloud, [sys.argv[1] + "/segmentation/set-1/cloud_raw/0.pcd"] * 8))
after = settings()
assert after == before, {key: (before[key], after[key]) for key in before if before[key] != after[key]}
assert sys.platform != "linux" or is_mapped_afresh()
"""


def test_importing_and_using_the_api_changes_no_setting(request):
    samples = request.config.rootpath / "tests" / "samples"
    done = subprocess.run([sys.executable, "-c", HOST, samples], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", ["png", "bmp", "ppm"])
def test_the_hosts_limit_for_pillow_is_not_ours(tmp_path, monkeypatch, suffix):
    Image.fromarray(np.zeros((20, 30, 3), np.uint8)).save(file := tmp_path / f"a.{suffix}")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert read_rgb(file).shape == (20, 30, 3)


def test_a_webp_past_pillows_limit_is_refused_in_our_words(tmp_path, monkeypatch):
    Image.new("RGB", (30, 20)).save(tmp_path / "a.webp")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(InputError, match="MAX_IMAGE_PIXELS"):
        read_rgb(tmp_path / "a.webp")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_pillows_default_limit_leaves_ours_in_force_for_jpeg(tmp_path):
    Image.new("RGB", (30, 20)).save(file := tmp_path / "a.jpg")

    def with_size(width, height):
        return ImageFile(file, file.read_bytes().replace(pack(">HH", 20, 30), pack(">HH", height, width), 1))

    assert with_size(16_000, 10_000).header().size == (16_000, 10_000)
    for height in (10_001, 20_000):
        with pytest.raises(InputError, match="past the limit of 160 megapixels"):
            with_size(16_000, height).header()


def test_the_command_keeps_opencvs_log_out_of_its_message(tmp_path):
    Image.fromarray(np.zeros((20, 30, 3), np.uint8)).save(file := tmp_path / "a.bmp")
    file.write_bytes(file.read_bytes()[:-200])
    done = subprocess.run(
        [sys.executable, "-m", "viewsphere.cli", "detect", file], capture_output=True, text=True
    )
    assert done.stderr.splitlines() == [f"error: {file}: the image is corrupt or cut short."]


def test_a_camera_process_ignores_pythonpath_where_its_parent_does(tmp_path):
    """pipx starts the command with -E, so that a sourced ROS cannot bring its own NumPy or OpenCV."""
    (tmp_path / "numpy.py").write_text("raise SystemExit(7)")
    script = "from viewsphere.acquisition.capture.camera_process import start_worker as start\n"
    script += "worker = start(); worker.communicate(); print(worker.returncode)"
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-E", "-c", script], env=environment, capture_output=True, text=True
    )
    assert done.stdout.strip() == "0", done.stderr
