"""The live view, the table, the doctor and the calibrations."""

import re
import time

import pytest
from playwright.sync_api import expect

from tests.acquisition.capture.labs import SMALL_CAMERA, journal, small_rig, tiny_rig
from tests.viewsphere.cli.console.users import button, change_rig, get, post, press, until
from viewsphere.acquisition.capture import Station
from viewsphere.acquisition.recording.rig_calibration import calibrate_rig
from viewsphere.acquisition.rig import Checks, load_rig
from viewsphere.calibration.intrinsics.camera_files import read_camera_file
from viewsphere.cli.console import preview
from viewsphere.cli.console.server import Server
from viewsphere.cli.console.view_sphere import grade

PLAN = {"kind": "scene", "elevations": [60, 45], "azimuth_step": 120}


def live_until(server, condition, rig="rig.yaml"):
    return until(server, "rig/live", condition, rig=rig)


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
    small_rig(tmp_path / "left")
    page = console(tmp_path, "#calibration")
    expect(page.get_by_label("Camera file to write")).to_have_value("left/primesense-2.yaml")
    page.get_by_label("Camera file to write").fill("left/camera.yaml")
    press(page, "Start")
    expect(page.get_by_role("alert")).to_contain_text("camera.yaml exists already")
    page.get_by_label("Camera file to write").fill("left/new.yaml")
    page.get_by_label("Views, at least").fill("200")
    press(page, "Start")
    expect(page.get_by_alt_text("The board as the camera sees it")).to_be_visible()
    expect(page.get_by_role("heading", name=re.compile(r"^([6-9]|\d\d+) of 200 views"))).to_be_visible()
    assert page.locator(".coverage .wanted").count() < 20
    press(page, "Finish now")
    report = page.frame_locator("iframe")
    for caption in ("Coverage", "Projection uncertainty"):
        expect(report.get_by_role("img", name=caption)).to_be_visible()
    assert read_camera_file(tmp_path / "left/new.yaml").camera.fx == pytest.approx(
        SMALL_CAMERA["fx"], rel=0.02
    )
    press(page, "Use it in the rig")
    expect(page.get_by_text("The rig uses it.")).to_be_visible()
    assert load_rig(tmp_path / "left").config.sensors["primesense"].camera == "new.yaml"


@pytest.mark.slow
def test_the_survey_and_the_depth_fit_are_shown(console, annotated):
    page = console(annotated, "#calibration?part=survey")
    report = page.frame_locator("iframe")
    expect(report.get_by_text("The field from above")).to_be_visible()
    expect(report.get_by_text("primesense: depth on the markers")).to_be_visible()
    expect(page.locator(".note")).to_have_count(0)
    calibrate_rig([annotated / "scene-1"])
    expect(page.get_by_text("These figures are of a stored calibration")).to_be_visible()
    (annotated / "scene-1/frames/primesense/rgb/0004.png").unlink()
    expect(page.get_by_text("primesense: the images of 1 view are missing from the disk (4)")).to_be_visible()


def test_a_still_camera_fires_only_when_asked_and_an_uncalibrated_one_can_be_aimed(tmp_path):
    rig = small_rig(tmp_path, ("primesense", "canon"))
    change_rig(rig.path, lambda stated: stated["sensors"]["canon"].update(camera="not-yet.yaml"))
    with Server(rig.path) as server:
        post(server, "rig/watch", rig="rig.yaml")
        live, still = live_until(server, lambda s: all(c["time"] for c in s["sensors"]))["sensors"]
        assert "no such camera file" in still["problems"][0]
        assert get(server, "rig/picture", sensor="canon").body.startswith(b"\xff\xd8")
        for _ in range(2):
            live, later = live_until(server, lambda s, t=live["time"]: s["sensors"][0]["time"] > t)["sensors"]
        assert later["time"] == still["time"]
        post(server, "rig/photograph", rig="rig.yaml")
        live_until(server, lambda state: state["sensors"][1]["time"] > still["time"])


def test_stop_ends_a_jog_and_an_unwatched_rig_is_let_go(tmp_path, monkeypatch):
    rig = small_rig(tmp_path, lab={"real_time": True})
    with Server(tmp_path) as server:
        post(server, "rig/watch", rig="rig.yaml")
        live_until(server, lambda state: state["table"]["angle"] is not None)
        for _ in range(4):
            post(server, "rig/jog", rig="rig.yaml", degrees=360)
        live_until(server, lambda state: state["table"]["angle"] > 1)
        post(server, "rig/stop")
        stopped = live_until(server, lambda state: not state["table"]["moving"])["table"]["angle"]
        assert stopped < 1000
        post(server, "rig/spin", rig="rig.yaml")
        live_until(server, lambda state: state["table"]["angle"] > stopped)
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
        assert get(server, "lab/status").json["prompt"]["number"] == second["number"]
    with Server(tmp_path) as server:
        outlook = post(server, "capture/outlook", **job | {"plan": PLAN | {"elevations": [30]}}).json
        assert outlook["plan"]["elevations"] == [60, 45] and re.fullmatch(r"\d{3}\.{3}", outlook["grades"])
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


@pytest.mark.slow
def test_a_spin_ends_on_escape_in_a_text_box_and_on_leaving_the_page(console, tmp_path):
    tiny_rig(tmp_path, lab={"real_time": True})
    page = console(tmp_path)
    stop = button(page, "Stop the table")
    for end in (lambda: page.get_by_label("Tilt the jig").press("Escape"), page.get_by_text("Browse").click):
        press(page, "Spin")
        expect(stop).to_be_visible()
        with page.expect_response("**/api/rig/halt*"):
            end()
        live_until(console.server, lambda state: not state["table"]["moving"])
        expect(stop).to_be_hidden()


def test_a_spin_that_no_page_watches_ends(tmp_path, monkeypatch):
    tiny_rig(tmp_path, lab={"real_time": True})
    with Server(tmp_path) as server:
        post(server, "rig/watch", rig="rig.yaml")
        live_until(server, lambda state: state["table"]["angle"] is not None)
        post(server, "rig/spin", rig="rig.yaml")
        live_until(server, lambda state: state["table"]["moving"])
        monkeypatch.setattr(preview, "UNWATCHED_MOTION_SECONDS", 0.2)
        assert until(server, "lab/status", lambda state: not state["turning"])["activity"] == "Live view"


@pytest.mark.slow
def test_the_page_shows_the_chosen_rig_as_its_file_now_is_and_heeds_a_release(console, tmp_path):
    rig = tiny_rig(tmp_path)
    text = rig.path.read_text()
    (tmp_path / "rig-old.yaml").write_text("sensors: [")
    page = console(tmp_path)
    picture = page.get_by_alt_text("primesense colour")
    expect(picture).to_be_visible()
    page.get_by_label("Rig").select_option("rig-old.yaml")
    expect(page.get_by_text("rig-old.yaml, line")).to_be_visible()
    expect(button(page, "+5°")).to_have_count(0)
    assert (
        "needs the live view of rig-old.yaml"
        in post(console.server, "rig/spin", rig="rig-old.yaml").json["error"]
    )
    page.get_by_label("Rig").select_option("rig.yaml")
    expect(picture).to_be_visible()

    rig.path.write_text(text + "tabel: 1\n")
    expect(page.get_by_text("rig.yaml: unknown key 'tabel'")).to_be_visible()
    rig.path.write_text(text)
    expect(picture).to_be_visible()

    press(page, "Release the rig")
    others = console.tab("#rig"), console.tab("#capture")
    expect(button(others[0], "Start the live view")).to_be_visible()
    with Station(rig):
        expect(button(page, "Start the live view")).to_be_visible()
    assert get(console.server, "lab/status").json["activity"] is None


@pytest.mark.slow
def test_a_still_camera_s_elevation_is_shown_until_the_jig_moves(tmp_path):
    rig = tiny_rig(tmp_path, ("primesense", "canon"), lab={"elevation": 60})

    def still_shows(elevation):
        return lambda state: abs(state["sensors"][1]["quality"].get("elevation", 0) - elevation) < 3

    with Server(tmp_path) as server:
        post(server, "rig/watch", rig="rig.yaml")
        live_until(server, still_shows(60))
        rig.context().simulation.tilt(50)
        assert live_until(server, lambda state: state["sensors"][1]["stale"])["sensors"][1]["quality"] == {}
        post(server, "rig/tilt", rig="rig.yaml", elevation=40)
        live_until(server, still_shows(40))
