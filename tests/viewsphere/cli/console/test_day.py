"""From an empty lab to a built dataset, in the browser alone."""

import re

import numpy as np
import pytest
import yaml
from playwright.sync_api import expect

from tests.acquisition.capture.labs import journal, small_rig
from tests.viewsphere.cli.console.users import button, edit, press, saved, showing
from viewsphere.acquisition.ground_truth.editor import Editor
from viewsphere.acquisition.recording.store import Recording
from viewsphere.geometry.transforms import invert, mean_shift, rigid

pytestmark = pytest.mark.slow


def capture_with_interruptions(page, lab):
    rig = small_rig(lab, lab={"asks": True, "elevation": 60})
    page.goto("/#capture")
    page.get_by_label("Elevations").fill("60, 95")
    expect(page.get_by_text("an elevation lies above 0 and at most at 90")).to_be_visible()
    expect(button(page, "Start capture")).to_be_disabled()
    page.get_by_label("Elevations").fill("60, 35")
    page.get_by_label("Step").fill("60")
    expect(page.locator(".facts")).to_contain_text(re.compile(r"12 views × 1 sensor.*about \d+ s.*\d MB of"))
    press(page, "Start capture")

    prompt = page.locator("#prompt")
    expect(prompt).to_contain_text("Tilt the jig to 35°")
    page.reload()
    expect(prompt).to_contain_text("Tilt the jig to 35°")
    expect(page.get_by_role("heading", name="6 of 12 views")).to_be_visible()
    expect(page.locator(".sphere .good")).to_have_count(6)
    expect(page.get_by_label("Elevations")).to_have_value("60, 35")
    expect(page.get_by_alt_text("primesense picture")).to_be_visible()
    rig.context().simulation.tilt(41)
    expect(prompt).to_contain_text(re.compile(r"Now (40\.[5-9]|41\.[0-5])°"))

    page.locator('[data-view="2"]').click()
    expect(page.locator(".sphere .again")).to_have_count(1)
    press(page, "Done, continue")
    context = page.context
    expect(prompt).not_to_contain_text("35°")
    page.close()  # in the middle of a ring
    page = context.new_page()
    page.goto("/#capture")
    expect(page.locator("#prompt")).to_contain_text("Tilt the jig to 60°")
    expect(page.get_by_label("State")).to_have_text("Waiting for you")
    press(page, "Done, continue")
    expect(page.get_by_label("State")).to_have_text("Complete")
    assert [view["number"] for view in journal(lab / "scene-1", "view")] == [*range(12), 2]
    return page


def test_a_scene_is_captured_corrected_and_built(console, tmp_path):
    lab = tmp_path / "lab"
    lab.mkdir()
    page = console(lab)
    expect(page.get_by_text("This folder has no rig yet")).to_be_visible()
    page = capture_with_interruptions(page, lab)

    press(page, "Review", "Find objects…")
    page.get_by_label("Known poses").select_option("poses/scene-1.yml")
    press(page, "Find")
    expect(page.get_by_role("option", name=re.compile("Object"))).to_have_count(3)
    showing(page, "upright")
    editor = Editor(lab / "scene-1")
    true = [placement.pose for placement in editor.annotations.placements]

    def gap(pose, other):
        return mean_shift(pose, other, editor.annotations.mesh(2).vertices)

    page.get_by_role("option", name="Object 2").click()
    press(page, "10")
    edit(page, "Move plus x")
    assert editor.placement(2).pose == pytest.approx(rigid(None, (10, 0, 0)) @ true[1], abs=1e-4)
    edit(page, "Snap")
    snapped = editor.placement(2).pose
    assert 0.005 < gap(snapped, true[1]) < 0.7

    page.keyboard.press("ArrowDown")
    page.keyboard.press("e")
    saved(page)
    press(page, "Find objects…")  # a later annotate leaves both edits alone
    page.get_by_label("Objects on the table").fill("")
    page.get_by_label("Known poses").select_option("poses/scene-1.yml")
    press(page, "Find", "Build dataset…", "Build")
    expect(page.get_by_role("dialog", name="The dataset is built")).to_contain_text("12 views")

    sequence = lab / "dataset" / "test_primesense" / "01"
    truths, cameras = (yaml.safe_load((sequence / name).read_text()) for name in ("gt.yml", "info.yml"))
    assert list(truths) == list(Recording.open(lab / "scene-1").views())
    for number, entries in truths.items():
        T_world_camera = invert(rigid(cameras[number]["cam_R_w2c"], cameras[number]["cam_t_w2c"]))
        written = {e["obj_id"]: T_world_camera @ rigid(e["cam_R_m2c"], e["cam_t_m2c"]) for e in entries}
        for obj_id, pose in {1: true[0], 2: snapped, 3: rigid(None, (0, 0, 10)) @ true[2]}.items():
            np.testing.assert_allclose(written[obj_id], pose, atol=1e-3)

    press(page, "Browse it")
    showing(page, "test_primesense/01 0 colour")
