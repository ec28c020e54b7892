import shutil

import pytest
from playwright.sync_api import expect

from tests.acquisition.capture.labs import small_rig
from tests.viewsphere.cli.console.chromium import PATIENCE_MS, Console, find_chromium, launched
from viewsphere.acquisition.capture import capture
from viewsphere.acquisition.ground_truth.annotate import annotate_recording
from viewsphere.acquisition.plan import Plan


@pytest.fixture(scope="package")
def browser():
    if find_chromium() is None:
        pytest.skip("Chromium is not on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with launched() as browser:
        yield browser


@pytest.fixture
def console(browser):
    """`console(folder, place)` starts a server, and gives a page of it."""
    with Console(browser) as started:
        yield started


@pytest.fixture(scope="package")
def _annotated(tmp_path_factory):
    lab = tmp_path_factory.mktemp("annotated") / "lab"
    recording = capture(small_rig(lab), Plan.for_scene(1, [50], 60), lab / "scene-1")
    annotate_recording(recording, lab / "models", poses=lab / "poses" / "scene-1.yml")
    return lab


@pytest.fixture
def annotated(_annotated, tmp_path):
    """A lab whose recording scene-1 has six views, and objects 1, 2 and 3 at their true poses."""
    return shutil.copytree(_annotated, tmp_path / "lab")
