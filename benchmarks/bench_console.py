"""The console in Chromium: opening and stepping through a crowded scene, and what watching costs a capture.

Times are taken in the page, from the key or the navigation to the frame after the drawing. Each opening has a
new server, and a new tab with an empty cache, which is opened as soon as `viewsphere ui` prints its address.
"""

import re
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import yaml

from benchmarks.image_folders import CACHE
from benchmarks.timing import Row
from viewsphere.io.files import staged_folder

OBJECTS = [*range(1, 13), 1, 2, 4, 5, 7, 9]
ELEVATIONS = (75, 65, 55, 45, 35, 25, 15)
STAGES = {
    "raw frame": ("first frame", 1),
    "picture": ("primesense 0 colour", 1),
    "rough 3D scene": ("upright", 1),
    "fine 3D scene": ("upright", 2),
}
"""What the page marks as shown at each stage of an opening, and for which time."""

NOTE_DRAWINGS = """
window.drawn = {};
new MutationObserver((changes) => changes.forEach(({ target }) => {
  const name = target.dataset.shown;
  requestAnimationFrame(() => {
    (drawn[name] ??= []).push(performance.now());
    dispatchEvent(new Event("drawn"));
  });
})).observe(document, { subtree: true, attributeFilter: ["data-shown"] });
"""
DRAWN_AFTER = """async ([name, count]) => {
  const limit = performance.now() + 600_000;
  while (!(drawn[name]?.length >= count)) {
    if (performance.now() > limit) throw new Error(`${name} was not drawn`);
    await new Promise((resume) => setTimeout(resume, 100));
  }
  return drawn[name][count - 1] / 1000;
}"""
STEP = """async ([key, count]) => {
  const times = [];
  for (let i = 0; i < count; i++) {
    await new Promise((resume) => setTimeout(resume, 200));
    const start = performance.now();
    const drawn = new Promise((resume) => addEventListener("drawn", resume, { once: true }));
    document.body.dispatchEvent(new KeyboardEvent("keydown", { ...key, bubbles: true }));
    await drawn;
    times.push((performance.now() - start) / 1000);
  }
  return times;
}"""


def simulated_rig(folder, scale, sensors, **settings):
    from viewsphere.acquisition.rig import init_rig

    file = init_rig(folder, "simulated", scale).path
    rig = yaml.safe_load(file.read_text())
    rig["sensors"] = {name: rig["sensors"][name] for name in sensors}
    rig["simulation"]["settings"] |= settings
    file.write_text(yaml.safe_dump(rig, sort_keys=False))
    return file


def crowded_lab(folder, per_ring):
    """18 instances before a 1280×1024 sensor. Three frames a ring are rendered, and each is listed often."""
    from viewsphere import configs
    from viewsphere.acquisition.capture import capture
    from viewsphere.acquisition.export.build import build_dataset
    from viewsphere.acquisition.ground_truth.annotate import annotate_recording
    from viewsphere.acquisition.plan import Plan

    (folder / "field.cfg").write_bytes((Path(configs.__file__).parent / "fields/table-600.cfg").read_bytes())
    table = {"diameter": 600, "free_diameter": 370, "rim_height": 60, "facets": 32}
    rig = simulated_rig(folder, 1, ["primesense"], table=table, distance=850, scenes={2: OBJECTS})
    recording = capture(rig, Plan.for_scene(2, ELEVATIONS, 120), folder / "scene-2")
    taken = recording.views()
    listed = [
        taken[number // per_ring * 3 + number % 3].model_copy(update={"number": number, "provisional": False})
        for number in range(len(ELEVATIONS) * per_ring)
    ]
    recording.log(*listed)
    assert len(recording.views()) == len(listed)
    annotate_recording(recording, folder / "models", poses=folder / "poses" / "scene-2.yml")
    build_dataset([recording], folder / "dataset")


def kept_lab(per_ring):
    """Rendered once, and kept in the system's temporary folder."""
    folder = CACHE / f"console-{per_ring}"
    if not folder.exists():
        with staged_folder(folder) as staged:
            crowded_lab(staged, per_ring)
    return folder


@contextmanager
def console(folder):
    line, started = [sys.executable, "-m", "viewsphere.cli", "ui", folder, "--port", "0"], time.time()
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            yield SimpleNamespace(url=re.search(r"http\S+", process.stdout.readline())[0], started=started)
        finally:
            process.terminate()


@contextmanager
def page_at(browser, url):
    from tests.viewsphere.cli.console.chromium import LAPTOP

    with browser.new_page(viewport=LAPTOP) as page:
        page.set_default_timeout(600_000)
        page.add_init_script(NOTE_DRAWINGS)
        page.goto(url)
        yield page


def drawn_after(page, name, count=1):
    """A locator would wait as well, but its script takes a tenth of a second of the page's time."""
    return page.evaluate(DRAWN_AFTER, [name, count])


@contextmanager
def reviewing(browser, folder):
    with console(folder) as server, page_at(browser, f"{server.url}#review") as page:
        yield server, page


def openings(browser, folder, what, repeats, stages, removed=None):
    """The median time to each stage. The caches that match `removed` go before each opening."""
    times, from_command = defaultdict(list), defaultdict(list)
    for index in range(repeats):
        for cache in (folder / "scene-2" / "derived").glob(removed) if removed else ():
            cache.unlink()
        with reviewing(browser, folder) as (server, page):
            # The fine scene takes long to fuse, so only the last opening waits for it.
            for stage in stages if index == repeats - 1 else stages[:2]:
                times[stage].append(seconds := drawn_after(page, *STAGES[stage]))
                navigated = page.evaluate("performance.timeOrigin / 1000")
                from_command[stage].append(navigated - server.started + seconds)
    for stage, own in times.items():
        remark = (
            f"slowest of {len(own)}: {max(own):.2f} s; {median(from_command[stage]):.2f} s from the command"
        )
        yield Row(f"{what}: {stage}", median(own), remark=remark)


def stepping(page, what, steps):
    for how, key in (("next image", {}), ("jump to an image not fetched ahead", {"shiftKey": True})):
        times = page.evaluate(STEP, [{"key": "ArrowRight", **key}, steps])
        yield Row(f"{what}: {how}", median(times), remark=f"90% within {np.percentile(times, 90):.3f} s")


def looking(browser, folder, views, steps, repeats):
    from tests.viewsphere.cli.console.users import post

    what = f"review, {views} views, {len(OBJECTS)} instances"
    # As captured; as `annotate` or `build` leaves it; and as the console leaves it.
    unposed, posed = (
        ["raw frame", "picture", "rough 3D scene"],
        ["picture", "rough 3D scene", "fine 3D scene"],
    )
    yield from openings(browser, folder, f"{what}, not yet posed", 1, unposed, removed="*")
    yield from openings(browser, folder, f"{what}, first opening", repeats, posed, removed="fused-*")
    yield from openings(browser, folder, f"{what}, later opening", repeats, posed)
    with reviewing(browser, folder) as (server, page):
        drawn_after(page, *STAGES["fine 3D scene"])
        post(server, "review/prepare", path="scene-2")
        yield from stepping(page, what, steps)
    what = what.replace("review", "browse")
    with console(folder) as server, page_at(browser, f"{server.url}#browse") as page:
        yield Row(f"{what}: open", drawn_after(page, "test_primesense/02 0 colour"))
        yield from stepping(page, what, steps)


def capture_seconds(browser, server, out, views, watched):
    """From the first view's file to the last one's."""
    from tests.viewsphere.cli.console.users import get, post
    from viewsphere.acquisition.recording.store import Recording

    plan = {"kind": "scene", "elevations": [45], "azimuth_step": 5}
    with page_at(browser, f"{server.url}#capture" if watched else "about:blank") as page:
        post(server, "capture/start", rig="rig.yaml", plan=plan, out=out.name)
        while len(list(out.glob("frames/primesense/rgb/[0-9]*"))) < views + 2:
            page.wait_for_timeout(500)
            if not (out / "journal.jsonl").exists() and (error := get(server, "capture/state").json["error"]):
                raise RuntimeError(error)
        if watched:
            page.get_by_alt_text("primesense picture").wait_for()
        post(server, "capture/stop")
        while get(server, "capture/state").json["running"]:
            page.wait_for_timeout(100)
    stored = list(Recording.open(out).views().values())
    first, last = ((out / stored[i].frames["primesense"].rgb).stat().st_mtime for i in (1, views))
    return last - first


def watching(browser, folder, sensors, views, rounds):
    simulated_rig(folder, 1, sensors, real_time=True)
    times = {False: [], True: []}
    with console(folder) as server:
        for index in range(2 * rounds):
            watched = index % 4 in (1, 2)
            times[watched].append(capture_seconds(browser, server, folder / f"take-{index}", views, watched))
    with_page, without = median(times[True]), median(times[False])
    feature = f"capture, {views} views of {len(sensors)} sensor(s) in real time, watched"
    yield Row(feature, with_page, "no page open", without, f"slower by {with_page / without - 1:+.1%}")


def run(large):
    from tests.viewsphere.cli.console.chromium import find_chromium, launched

    if find_chromium() is None:
        yield Row("console", remark="Chromium is not on PATH")
        return
    with TemporaryDirectory() as scratch, launched() as browser:
        per_ring, steps, repeats = (72, 30, 5) if large else (6, 5, 1)
        yield from looking(browser, kept_lab(per_ring), per_ring * len(ELEVATIONS), steps, repeats)
        sizes = (["primesense", "kinect"], 24, 4) if large else (["primesense"], 6, 1)
        yield from watching(browser, Path(scratch) / "watched", *sizes)
