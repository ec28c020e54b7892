"""Runs the suites in sdks/, each in a process of its own: an SDK may hang, crash or need another NumPy."""

import importlib.util
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
K4A_PYTHON = ROOT / ".venv-k4a/bin/python"
SECONDS = 280


def has(module):
    return importlib.util.find_spec(module) is not None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suite", "installed", "python"),
    [
        ("realsense", has("pyrealsense2"), [sys.executable]),
        ("old_realsense", K4A_PYTHON.exists(), [K4A_PYTHON]),
        ("carmine", has("openni") and Path("/usr/include/openni2").is_dir(), [sys.executable]),
        ("azure_kinect", K4A_PYTHON.exists() and shutil.which("xvfb-run"), ["xvfb-run", "-a", K4A_PYTHON]),
        ("still", has("gphoto2"), [sys.executable]),
    ],
    ids=["realsense", "old_realsense", "carmine", "azure_kinect", "still"],
)
def test_driver_through_its_real_sdk(shared, tmp_path, suite, installed, python):
    if not installed:
        pytest.skip("its SDK is not installed: run .ci/install-sdks VENV")
    options = [
        "--noconftest",
        "-q",
        "--tb=short",
        "-p",
        "no:cacheprovider",
        f"--basetemp={tmp_path / 'inner'}",
    ]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST")}
    environment |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "OPENBLAS_NUM_THREADS": "1"}
    environment |= {"VIEWSPHERE_SDK_RECORDINGS": str(shared / "hardware/data")}
    command = [*python, "-m", "pytest", *options, f"tests/drivers/sdks/{suite}.py"]
    with (tmp_path / "log").open("w+") as log:
        run = subprocess.Popen(
            command, cwd=ROOT, env=environment, stdout=log, stderr=log, start_new_session=True
        )
        try:
            status = run.wait(SECONDS)
        finally:
            if run.poll() is None:
                os.killpg(run.pid, signal.SIGKILL)
        log.seek(0)
        assert status == 0, log.read()
