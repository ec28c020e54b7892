"""The live view, the table, the doctor and the calibrations."""

import re
import time

import pytest
import yaml
from playwright.sync_api import expect

from tests.acquisition.capture.labs import SMALL_CAMERA, journal, small_rig
from tests.viewsphere.cli.console.users import button, get, post, press
from viewsphere.acquisition.capture import Station
from viewsphere.acquisition.rig import Checks
from viewsphere.calibration.intrinsics.camera_files import read_camera_file
from viewsphere.cli.console import preview
from viewsphere.cli.console.capturing import grade
from viewsphere.cli.console.server import Server

PLAN = {"kind": "scene", "elevations": [60, 45], "azimuth_step": 120}


def until(server, call, condition):
    deadline = time.monotonic() + 240
    while not condition(state := get(server, call).json):
        assert time.monotonic() < deadline, state
        time.sleep(0.05)
    return state


def plate_angle(rig, at=1e9):
    lab = rig.context().simulation
    return lab.table_angle(lab.state(), at)


@pytest.mark.slow
def test_the_rig_is_aimed_jogged_and_checked(console, tmp_path):
    rig = small_rig(tmp_path)
    page = console(tmp_path)
    for layer in ("colour", "depth"):
        expect(page.get_by_alt_text(f"primesense {layer}")).to_be_visible()
    expect(page.get_by_label("primesense")).to_contain_text(re.compile(r"\d\d markers"))
    page.get_by_label("Tilt the jig").fill("62")
    press(page, "Tilt")
    expect(page.get_by_label("Elevation")).to_have_text(re.compile(r"(61\.[5-9]|62\.[0-5])°"))
    press(page, "+5°", "+5°", "−1°")
    expect(page.locator(".value")).to_have_text("9.0°")
    assert plate_angle(rig) == pytest.approx(9, abs=0.5)
    press(page, "Check the rig")
    expect(page.get_by_text("The rig is ready.")).to_be_visible()
    expect(page.locator(".findings")).to_contain_text("Told 10°, it turned")
    expect(page.get_by_alt_text("primesense colour")).to_be_visible()
    press(page, "Release the rig")
    expect(button(page, "Start the live view")).to_be_visible()
    with Station(rig):
        press(page, "Start the live view")
        expect(page.get_by_text("is in use by another capture")).to_be_visible()


@pytest.mark.slow
def test_a_lens_is_calibrated_from_live_views(console, tmp_path):
    small_rig(tmp_path)
    page = console(tmp_path, "#calibration")
    expect(page.get_by_label("Camera file to write")).to_have_value("primesense-2.yaml")
    page.get_by_label("Camera file to write").fill("camera.yaml")
    press(page, "Start")
    expect(page.get_by_role("alert")).to_contain_text("camera.yaml exists already")
    page.get_by_label("Camera file to write").fill("new.yaml")
    page.get_by_label("Views, at least").fill("200")
    press(page, "Start")
    expect(page.get_by_alt_text("The board as the camera sees it")).to_be_visible()
    expect(page.get_by_role("heading", name=re.compile(r"^([6-9]|\d\d+) of 200 views"))).to_be_visible()
    assert page.locator(".coverage .wanted").count() < 20
    press(page, "Finish now")
    report = page.frame_locator("iframe")
    for caption in ("Coverage", "Projection uncertainty"):
        expect(report.get_by_role("img", name=caption)).to_be_visible()
    assert read_camera_file(tmp_path / "new.yaml").camera.fx == pytest.approx(SMALL_CAMERA["fx"], rel=0.02)


@pytest.mark.slow
def test_the_survey_and_the_depth_fit_are_shown(console, annotated):
    report = console(annotated, "#calibration?part=survey").frame_locator("iframe")
    expect(report.get_by_text("The field from above")).to_be_visible()
    expect(report.get_by_text("primesense: depth on the markers")).to_be_visible()


def test_a_still_camera_fires_only_when_asked_and_an_uncalibrated_one_can_be_aimed(tmp_path):
    rig = small_rig(tmp_path, ("primesense", "canon"))
    stated = yaml.safe_load(rig.path.read_text())
    stated["sensors"]["canon"]["camera"] = "not-yet.yaml"
    rig.path.write_text(yaml.safe_dump(stated, sort_keys=False))
    with Server(rig.path) as server:
        post(server, "rig/watch", rig="rig.yaml")
        live, still = until(server, "rig/live", lambda s: all(c["time"] for c in s["sensors"]))["sensors"]
        assert "no such camera file" in still["problems"][0]
        assert get(server, "rig/picture", sensor="canon").body.startswith(b"\xff\xd8")
        for _ in range(2):
            live, later = until(server, "rig/live", lambda s, t=live["time"]: s["sensors"][0]["time"] > t)[
                "sensors"
            ]
        assert later["time"] == still["time"]
        post(server, "rig/photograph")
        until(server, "rig/live", lambda state: state["sensors"][1]["time"] > still["time"])


def test_stop_ends_a_jog_and_an_unwatched_rig_is_let_go(tmp_path, monkeypatch):
    rig = small_rig(tmp_path, lab={"real_time": True})
    with Server(tmp_path) as server:
        post(server, "rig/watch", rig="rig.yaml")
        until(server, "rig/live", lambda state: state["table"]["angle"] is not None)
        for _ in range(4):
            post(server, "rig/jog", degrees=360)
        until(server, "rig/live", lambda state: state["table"]["angle"] > 1)
        post(server, "rig/stop")
        stopped = until(server, "rig/live", lambda state: not state["table"]["moving"])["table"]["angle"]
        assert stopped < 1000
        post(server, "rig/spin")
        until(server, "rig/live", lambda state: state["table"]["angle"] > stopped)
        monkeypatch.setattr(preview, "UNWATCHED_SECONDS", 0)
        until(server, "lab/status", lambda state: state["activity"] is None)
        assert plate_angle(rig, at=time.monotonic() + 60) == pytest.approx(
            plate_angle(rig, at=time.monotonic() + 5)
        )
        with Station(rig):
            pass


def test_a_capture_pauses_keeps_the_rig_and_survives_a_restart(tmp_path):
    small_rig(tmp_path, lab={"asks": True})
    job = {"rig": "rig.yaml", "plan": PLAN, "out": "rec"}
    with Server(tmp_path) as server:
        post(server, "capture/start", **job)
        first = until(server, "lab/status", lambda state: state["prompt"])["prompt"]
        assert "The rig is busy: Capture" in post(server, "rig/doctor", rig="rig.yaml").json["error"]
        post(server, "capture/pause")
        post(server, "capture/confirm", prompt=first["number"])
        paused = until(server, "capture/state", lambda state: not state["waiting"])
        assert (paused["paused"], paused["grades"]) == (True, "......")
        post(server, "capture/resume")
        second = until(server, "lab/status", lambda state: state["prompt"])["prompt"]
        post(server, "capture/confirm", prompt=first["number"])  # a second click, or a stale tab
        time.sleep(0.3)
        assert get(server, "lab/status").json["prompt"] == second
    with Server(tmp_path) as server:
        assert get(server, "capture/begun", out="rec").json["elevations"] == [60, 45]
        assert re.fullmatch(r"\d{3}\.{3}", post(server, "capture/outlook", **job).json["grades"])
        post(server, "capture/start", **job | {"plan": PLAN | {"azimuth_step": 90}})
        refused = until(server, "capture/state", lambda state: not state["running"])
        assert "begun with another set-up" in refused["error"]
    assert len(journal(tmp_path / "rec", "view")) == 3


@pytest.mark.parametrize(
    ("quality", "mark"),
    [
        ({}, 2),
        ({"blur_px": 2.0}, 6),
        ({"markers": 3}, 9),
        ({"residual_px": 2.5}, 8),
        ({"residual_px": 40}, 9),
    ],
)
def test_a_view_is_graded_by_its_worst_sensor(quality, mark):
    good = {"blur_px": 0.8, "markers": 30, "residual_px": 0.1}
    assert grade({"a": good, "b": good | quality}, Checks()) == mark
