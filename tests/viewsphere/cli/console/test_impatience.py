"""A user who is quicker than the server breaks no page, and loses nothing that was typed."""

import shutil

import pytest
from playwright.sync_api import expect

from tests.acquisition.capture.labs import tiny_rig
from tests.viewsphere.cli.console.test_browse import bop_dataset
from tests.viewsphere.cli.console.users import caught, showing

pytestmark = pytest.mark.slow
KEYS = ["ArrowRight", "ArrowDown", "PageUp", "Enter", "z", "v", "2", "Escape"]
ANSWERS = 8
"""No page needs more than this many answers to open, besides the status."""


def hold(page, calls):
    """The calls that wait for the test to let them through."""
    held = []
    page.route(lambda url: f"/api/{calls}" in url and "lab/status" not in url, lambda call: held.append(call))
    return held


def fiddle(page):
    for key in KEYS:
        page.keyboard.press(key)
    page.evaluate(
        """() => {
          const usable = "main :is(input, textarea):enabled:not([inert] *)";
          for (const control of document.querySelectorAll(usable))
            for (const name of ["input", "change"]) control.dispatchEvent(new Event(name, { bubbles: true }));
        }"""
    )


@pytest.mark.parametrize(
    ("name", "when_open"),
    [
        ("Calibration", "text=Calibrate the lens of primesense"),
        ("Capture", "text=Not begun"),
        ("Review", 'main [data-shown^="primesense"]'),
        ("Browse", 'main [data-shown^="test/000003"]'),
    ],
)
def test_keys_and_controls_used_before_each_answer_do_no_harm(console, annotated, name, when_open):
    bop_dataset(annotated / "dataset")
    page = console(annotated, "#import")
    expect(page.get_by_label("Source", exact=True)).to_be_visible()
    held = hold(page, "")
    page.get_by_role("link", name=name, exact=True).click()
    for _ in range(ANSWERS):
        page.wait_for_timeout(200)
        fiddle(page)
        while held:
            held.pop().continue_()
    page.unroute_all()
    expect(page.locator(when_open)).to_be_visible()


def test_a_plan_cannot_be_typed_over_while_it_is_on_its_way(console, tmp_path):
    tiny_rig(tmp_path)
    page = console(tmp_path, "#import")
    held, elevations = hold(page, "capture/plan"), page.get_by_label("Elevations")
    with page.expect_request("**/api/capture/plan?*"):
        page.get_by_role("link", name="Capture", exact=True).click()
    expect(elevations).to_be_disabled()
    caught(page, held).continue_()
    elevations.fill("60")
    expect(page.locator(".stage h2")).to_have_text("0 of 72 views")

    with page.expect_request("**/api/capture/plan?*"):
        page.get_by_label("Plan").select_option("tless-object")
    expect(elevations).to_be_disabled()
    caught(page, held).fulfill(status=400, json={"error": "The plan is broken."})
    expect(page.get_by_role("alert")).to_contain_text("The plan is broken.")
    expect(page.get_by_label("Plan")).to_have_value("tless-scene")
    expect(elevations).to_be_enabled()
    expect(elevations).to_have_value("60")


def test_a_sensor_chosen_before_the_first_has_opened_shows_the_same_view(console, tmp_path):
    shutil.copytree(bop_dataset(tmp_path).parent, tmp_path / "test_kinect")
    page = console(tmp_path, "#import")
    held = hold(page, "browse/sequence")
    page.evaluate("location.hash = 'browse?sequence=test/000003&view=9'")
    first = caught(page, held)
    page.get_by_label("Sequence").select_option("test_kinect/000003")
    caught(page, held).continue_()
    first.continue_()
    showing(page, "test_kinect/000003 9 colour")
