"""Words and layout on every page."""

import pytest
from playwright.sync_api import expect

from tests.viewsphere.cli.console.users import button
from viewsphere.acquisition.export.build import build_dataset

pytestmark = pytest.mark.slow

CUT_OFF = """() => [...document.querySelectorAll("button, nav a")]
  .filter((each) => each.getBoundingClientRect().right > innerWidth
    || each.scrollWidth > each.clientWidth + 1)
  .map((each) => each.textContent)"""


def test_no_button_is_cut_off_on_a_phone_or_with_large_text(console, annotated):
    build_dataset([annotated / "scene-1"], annotated / "dataset")
    page = console(annotated)
    for name, last in (
        ("Rig", "Spin"), ("Calibration", "Start"), ("Capture", "Start capture"), ("Import", "Import"),
        ("Review", "Snap"), ("Browse", "Outlines"),
    ):  # fmt: skip
        page.get_by_role("link", name=name, exact=True).click()
        expect(button(page, last)).to_be_visible()
        for width, text_px in ((360, 13.5), (360, 22), (1366, 20)):
            page.set_viewport_size({"width": width, "height": 640})
            page.evaluate("(px) => (document.documentElement.style.fontSize = `${px}px`)", text_px)
            assert page.evaluate(CUT_OFF) == [], (name, width, text_px)


def test_messages_name_controls_and_not_options(console, tmp_path):
    page = console(tmp_path)
    expect(page.get_by_text("This folder has no rig yet")).to_be_visible()
    said = {
        f"{tmp_path}/a is empty. Check --models.": "a is empty. Check “Folder of CAD models”.",
        "Run `viewsphere annotate` first, or pass --replace.": "Run “Find objects” first, or tick “Replace”.",
        "Measure for `calibrate rig --length`, or use --box.": (
            "Measure for `calibrate rig --length`, or use --box (in a terminal)."
        ),
        "my--camera.yaml is empty.": "my--camera.yaml is empty.",
    }
    reword = "async (texts) => texts.map((await import('/wording.js')).reworded)"
    assert page.evaluate(reword, list(said)) == list(said.values())
