"""The Capture page shows what is on disk, whoever put it there."""

import re

import pytest
from playwright.sync_api import expect

from tests.acquisition.capture.labs import capture_until, tiny_rig
from tests.viewsphere.cli.console.users import button, caught, change_rig, press
from viewsphere.acquisition.capture import capture
from viewsphere.acquisition.plan import Plan

pytestmark = pytest.mark.slow
PHONE = {"width": 360, "height": 640}


def test_a_recording_is_shown_with_its_own_plan_and_its_present_count(console, tmp_path):
    rig, plan = tiny_rig(tmp_path), Plan.for_scene(1, [60, 45], 90)
    capture_until(1, rig, plan, tmp_path / "scene-1")
    page = console(tmp_path, "#capture")
    elevations, count = page.get_by_label("Elevations"), page.locator(".stage h2")
    expect(page.get_by_label("Recording")).to_have_value("scene-2")
    elevations.fill("70, x")
    expect(page.locator(".note.fault")).to_have_text("Elevations: give a number, not “x”.")
    elevations.fill("70")
    page.get_by_label("Step").fill("120")
    page.reload()
    expect(count).to_have_text("0 of 3 views")
    expect(page.locator(".facts")).to_contain_text("3 views × 1 sensor")

    expect(page.get_by_text("scene-1 is unfinished, with 2 of 8 views")).to_be_visible()
    press(page, "Show")
    expect(count).to_have_text("2 of 8 views")
    expect(elevations).to_have_value("60, 45")
    expect(elevations).to_be_disabled()
    console.stop()
    capture_until(4, rig, plan, tmp_path / "scene-1")
    console.start_again()
    expect(count).to_have_text("5 of 8 views")
    expect(page.locator("#error")).to_be_hidden()

    change_rig(rig.path, lambda stated: stated["table"].update(settle=100))
    expect(page.locator(".note.fault")).to_contain_text("scene-1 was begun with another set-up")
    expect(button(page, "Resume capture")).to_be_disabled()
    press(page, "New capture")
    expect(elevations).to_have_value("70")
    expect(page.locator(".facts")).to_contain_text(re.compile(r"about [56] min"))


def test_pictures_belong_to_the_view_named_and_only_possible_retakes_are_offered(console, tmp_path):
    capture(tiny_rig(tmp_path), Plan.for_object(2, [45, -45], 120), tmp_path / "object-2")
    page = console(tmp_path, "#capture")
    page.get_by_label("Recording").fill("object-2")
    expect(page.get_by_label("State")).to_have_text("Complete")
    picture, title, held = page.get_by_alt_text("primesense picture"), page.locator(".pictures h3"), []
    expect(picture).to_be_visible()
    page.route(re.compile(r"capture/picture.*view=3"), lambda route: held.append(route))
    with page.expect_request(re.compile(r"capture/picture.*view=3")):
        page.locator('[data-view="3"]').dispatch_event("pointerover")
    expect(title).to_have_text("View 3: click to retake")
    page.locator('[data-view="1"]').dispatch_event("pointerover")
    expect(title).to_have_text("View 1: no retake since the flip")
    expect(picture).to_be_hidden()
    caught(page, held).continue_()
    expect(picture).to_be_visible()
    expect(picture).to_have_attribute("src", re.compile("view=1&"))
    for view in (1, 4):
        page.locator(f'[data-view="{view}"]').dispatch_event("click")
    expect(page.locator(".sphere .again")).to_have_attribute("data-view", "4")
    expect(button(page, "Retake 1 view")).to_be_enabled()


def test_an_operator_with_a_phone_steps_through_a_capture_and_stops_it(console, tmp_path):
    tiny_rig(tmp_path, lab={"asks": True, "elevation": 60})
    page = console(tmp_path, "#capture", PHONE)
    page.get_by_label("Elevations").fill("60, 45, 35, 25")
    page.get_by_label("Step").fill("180")
    button(page, "Start capture").dblclick()
    prompt = page.locator("#prompt")
    expect(prompt).to_contain_text("Tilt the jig to 45°")
    expect(page.locator("#error")).to_be_hidden()

    page.route("**/api/capture/confirm*", lambda route: route.abort(), times=1)
    press(page, "Done, continue")
    press(page, "Done, continue")
    expect(prompt).to_contain_text("Tilt the jig to 35°")
    page.reload()
    expect(prompt).to_contain_text("Tilt the jig to 35°")
    page.locator(".stage h2").click()
    page.keyboard.press("Enter")
    expect(prompt).to_contain_text("Tilt the jig to 25°")

    page.locator(".pictures").scroll_into_view_if_needed()
    for name in ("Done, continue", "Stop the capture"):
        expect(button(page, name)).to_be_in_viewport(ratio=1)
    press(page, "Stop the capture")
    expect(page.get_by_label("State")).to_have_text("Unfinished")


def test_a_still_camera_measures_the_jig_when_asked(console, tmp_path):
    rig = tiny_rig(tmp_path, ("canon",), lab={"asks": True, "elevation": 60})
    page = console(tmp_path, "#capture")
    page.get_by_label("Elevations").fill("60, 45")
    page.get_by_label("Step").fill("180")
    press(page, "Start capture")
    prompt = page.locator("#prompt")
    expect(prompt).to_contain_text("Tilt the jig to 45°")
    rig.context().simulation.tilt(52)
    press(page, "Measure")
    expect(prompt).to_contain_text(re.compile(r"Measured 5[12]\.\d°"))
