"""Several pages and terminals on one recording: no edit is lost without its author being told."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.viewsphere.cli.console.users import button, caught, edit, press, saved
from viewsphere.acquisition.export.build import build_dataset
from viewsphere.acquisition.ground_truth import draft
from viewsphere.acquisition.ground_truth.editor import Editor

pytestmark = pytest.mark.slow

EDIT_AT_RANDOM = """async ([seed, count]) => {
  const { Edits } = await import("/pages/review-edits.js");
  const { get, post } = await import("/api.js");
  const path = "scene-1", { stamp } = await post("review/open", { path });
  const random = (below) => (seed = (seed * 48271) % 2147483647) % below;
  const review = { path, set() {}, adopt: (truth) => (review.truth = truth) };
  review.readTruth = async () => review.adopt(await get("review/truth", { path, stamp }));
  await review.readTruth();
  const edits = new Edits(review), results = [];
  for (let i = 0; i < count; i++) {
    const instance = review.truth.instances.find(({ id }) => id === 1 + (seed % 3));
    const { id, obj_id } = instance;
    const shift = [0, 1, 2].map(() => random(2001) / 1000 - 1);
    const pose = instance.T.map((row, axis) => (axis < 3 ? [...row.slice(0, 3), row[3] + shift[axis]] : row));
    const isDrag = random(2) && !results.slice(-2).some((earlier) => earlier.id === id && !earlier.answer);
    const sent = isDrag
      ? edits.ask("move", { instance: id, pose }, edits.seeing(instance))
      : edits.ask("nudge", { instance: id, obj_id, shift });
    const result = { id, shift, isDrag };
    results.push(result);
    const answered = sent.then(() => (result.answer = "stored"), (error) => (result.answer = error.message));
    if (i % 3 === 2) await answered;
  }
  await edits.inTurn(() => {});
  await new Promise(setTimeout);
  return results;
}"""


def position(editor, instance):
    return editor.placement(instance).pose[:3, 3]


def opened(console, lab=None):
    page = console(lab, "#review") if lab else console.tab("#review")
    expect(page.get_by_role("heading", name="Object 1")).to_be_visible()
    return page


def test_two_pages_make_200_random_edits_at_once_and_lose_none_untold(console, annotated, monkeypatch):
    """Each edit shifts an instance from where its page saw it, so the stored ones must add up."""
    monkeypatch.setattr(draft, "UNDO_STEPS", 5)  # which only makes each edit quicker
    editor = Editor(annotated / "scene-1")
    expected = {instance: position(editor, instance) for instance in (1, 2, 3)}
    pages = console(annotated, "#import"), console.tab("#import")
    for seed, page in enumerate(pages, 7):
        page.evaluate(f"() => void (window.results = ({EDIT_AT_RANDOM})([{seed}, 100]))")
    results = [result for page in pages for result in page.evaluate("results")]
    refused = [result for result in results if result["answer"] != "stored"]
    for result in results:
        expected[result["id"]] += np.multiply(result["shift"], result not in refused)
    for instance, place in expected.items():
        assert position(editor, instance) == pytest.approx(place, abs=1e-6)
    assert len(results) == 200 and 0 < len(refused) < 80
    assert all(result["isDrag"] and "was changed meanwhile" in result["answer"] for result in refused)


def test_a_page_tells_of_what_it_could_not_save_and_asks_before_it_undoes_another_s(console, annotated):
    page, editor = opened(console, annotated), Editor(annotated / "scene-1")
    start, saving, held = position(editor, 1), page.get_by_label("Saving"), []

    page.route("**/api/edit/accept*", lambda route: held.append(route))
    with page.expect_request("**/api/edit/accept*"):
        press(page, "Accept")
    editor.nudge(1, (10, 0, 0))
    for _ in range(5):
        page.keyboard.press("w")  # while the page waits for the server
    caught(page, held).continue_()
    expect(saving).to_have_text("1 edit was not saved")
    expect(page.locator("#error")).to_contain_text("Instance 1 was changed meanwhile")
    assert position(editor, 1) - start == pytest.approx([10, 5, 0]) and not editor.placement(1).accepted
    press(page, "Dismiss")
    saved(page)

    edit(page, *["Undo"] * 5, "Undo")
    expect(page.get_by_role("dialog")).to_contain_text("made in another tab, in a terminal")
    assert position(editor, 1) - start == pytest.approx([10, 0, 0])
    edit(page, "Undo it")
    assert position(editor, 1) == pytest.approx(start)
    page.keyboard.press("Control+Shift+z")
    saved(page)
    assert position(editor, 1) - start == pytest.approx([10, 0, 0])

    console.stop()
    page.keyboard.press("d")
    expect(saving).to_have_text("1 edit was not saved")
    editor.remove(3)
    console.start_again(same_token=False)
    expect(page.locator("#error")).to_contain_text("Open the address that the console printed")
    console.tab("#import")
    expect(page.get_by_role("heading", name="2 instances")).to_be_visible()
    expect(page.locator("#error")).to_have_text("1 edit was not saved. The console did not answer.Dismiss")


def test_review_and_browse_follow_builds_from_anywhere(console, annotated):
    page, recording = opened(console, annotated), annotated / "scene-1"
    built = page.get_by_label("Built", exact=True)
    expect(built).to_have_text("Not built yet")
    build_dataset([recording], annotated / "sets/ours", "bop")
    expect(built).to_have_text("Built into sets/ours")
    browsing = console.tab("#browse?view=3")
    browsing.locator("table.instances tr").nth(1).click()
    before = browsing.locator("table.instances tr").nth(1).inner_text().split("\t")[1]

    press(page, "90")
    edit(page, "Move plus z")
    expect(built).to_have_text("Edits not in sets/ours yet")
    press(page, "Build dataset…")
    expect(page.get_by_label("Dataset, new")).to_have_value("sets/ours")
    expect(page.get_by_label("Format")).to_have_value("bop")
    press(page, "Build")
    expect(built).to_have_text("Built into sets/ours")
    expect(browsing.locator("table.instances tr").nth(1)).to_have_text(re.compile(rf"^1(?!{before})\d+ mm"))
    expect(browsing.get_by_label("Image number")).to_have_value("3")

    press(browsing, "Export…")
    browsing.get_by_label("Format").select_option("tless")
    press(browsing, "Export")
    expect(browsing.get_by_role("dialog", name="The dataset is exported")).to_contain_text("6 views")
    expect(browsing.get_by_label("Dataset").first).to_contain_text("sets/ours-tless")
    expect(browsing.locator("#error")).to_be_hidden()
    expect(button(page, "Browse it")).to_be_visible()
