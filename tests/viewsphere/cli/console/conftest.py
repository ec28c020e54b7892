import shutil
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import expect

from tests.acquisition.capture.labs import small_rig
from tests.viewsphere.cli.console.chromium import LAPTOP, find_chromium, launched
from viewsphere.acquisition.capture import capture
from viewsphere.acquisition.ground_truth.annotate import annotate_recording
from viewsphere.acquisition.plan import Plan
from viewsphere.cli.console.server import Server

PATIENCE_MS = 240_000
"""A loaded machine may have to compile the kernels first."""


@pytest.fixture(scope="package")
def browser():
    if find_chromium() is None:
        pytest.skip("Chromium is not on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with launched() as browser:
        yield browser


@pytest.fixture
def console(browser):
    """`console(folder, place)` gives a page of a new server. No page may throw, or ask another host."""
    strays, thrown = [], []

    @contextmanager
    def visit(folder, place):
        # Without a graphics card every pixel costs, so the screen is coarse.
        screen = {"viewport": LAPTOP, "device_scale_factor": 0.5}
        with Server(folder) as server, browser.new_context(base_url=server.url, **screen) as context:
            context.set_default_timeout(PATIENCE_MS)
            context.on("request", lambda sent: sent.url.startswith(server.url) or strays.append(sent.url))
            context.on("console", lambda said: "Security Policy" in said.text and strays.append(said.text))
            # A plain Error is a message for the user; any other kind is a fault in the page's code.
            context.on("weberror", lambda e: e.error.name == "Error" or thrown.append(e.error.stack))
            page = context.new_page()
            page.goto(f"/{place}")
            yield page

    with ExitStack() as opened:
        yield lambda folder, place="": opened.enter_context(visit(folder, place))
    assert strays == []
    assert thrown == []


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
