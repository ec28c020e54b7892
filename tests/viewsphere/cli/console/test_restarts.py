"""After a reload or a restart of the server, a page shows what is on disk."""

import pytest
from playwright.sync_api import expect

from tests.acquisition.capture.labs import tiny_rig
from tests.viewsphere.cli.console.test_browse import bop_dataset
from tests.viewsphere.cli.console.users import change_rig, press, showing
from viewsphere.acquisition.recording.rig_calibration import calibrate_rig

pytestmark = pytest.mark.slow


def while_stopped(console, page, change):
    console.stop()
    expect(page.get_by_role("alert")).to_contain_text("The console does not answer")
    change()
    console.start_again()
    expect(page.locator("#error")).to_be_hidden()


def rename_sensor(rig):
    change_rig(rig.path, lambda stated: stated.update(sensors={"left": stated["sensors"]["primesense"]}))


def test_rig(console, tmp_path):
    rig = tiny_rig(tmp_path)
    page = console(tmp_path, "#rig")
    press(page, "Check the rig")
    expect(page.get_by_text("The rig is ready.")).to_be_visible()
    while_stopped(console, page, lambda: rename_sensor(rig))
    for _ in ("restarted", "reloaded"):
        expect(page.get_by_alt_text("left colour")).to_be_visible()
        expect(page.get_by_alt_text("primesense colour")).to_have_count(0)
        expect(page.get_by_text("The rig is ready.")).to_have_count(0)
        page.reload()


def test_lens_calibration(console, tmp_path):
    rig = tiny_rig(tmp_path)
    page = console(tmp_path, "#calibration")
    expect(page.get_by_text("Calibrate the lens of primesense")).to_be_visible()
    while_stopped(console, page, lambda: rename_sensor(rig))
    for _ in ("restarted", "reloaded"):
        expect(page.get_by_text("Calibrate the lens of left")).to_be_visible()
        expect(page.get_by_label("Camera file to write")).to_have_value("left-2.yaml")
        page.reload()


def test_field_calibration(console, annotated):
    page = console(annotated, "#calibration?part=survey")
    expect(page.frame_locator("iframe").get_by_text("The field from above")).to_be_visible()
    while_stopped(console, page, lambda: calibrate_rig([annotated / "scene-1"]))
    for _ in ("restarted", "reloaded"):
        expect(page.get_by_text("These figures are of a stored calibration")).to_be_visible()
        expect(page.frame_locator("iframe").get_by_text("The field from above")).to_be_visible()
        page.reload()


def test_browse(console, tmp_path):
    table = bop_dataset(tmp_path) / "scene_gt.json"
    page = console(tmp_path, "#browse?sequence=test/000003&view=9")
    showing(page, "test/000003 9 colour")
    while_stopped(console, page, lambda: table.write_text(table.read_text().replace("100]", "250]")))
    for _ in ("restarted", "reloaded"):
        expect(page.locator("table.instances")).to_contain_text("250 mm")
        showing(page, "test/000003 9 colour")
        page.reload()


def test_import(console, tmp_path):
    page = console(tmp_path, "#import")
    page.get_by_label("Marker size").fill("35")
    while_stopped(console, page, (tmp_path / "walk.mp4").touch)
    for _ in ("restarted", "reloaded"):
        expect(page.get_by_label("Source", exact=True)).to_have_value("walk.mp4")
        expect(page.get_by_label("Marker size")).to_have_value("35")
        page.reload()
