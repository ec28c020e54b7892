import math
import re
import shutil
from functools import partial
from types import SimpleNamespace

import pytest
import yaml

from tests.acquisition.capture import labs
from viewsphere.acquisition.capture import CaptureStoppedError, Session, Station, capture, trial_turn
from viewsphere.acquisition.doctor import examine
from viewsphere.acquisition.plan import Plan
from viewsphere.drivers.mock import table
from viewsphere.drivers.mock.cameras import MockTimeOfFlight
from viewsphere.drivers.mock.grbl.firmware import TURNTABLE, ImitationGrbl
from viewsphere.drivers.mock.lab import SimulatedLab


def stated(findings, state):
    return [(finding.subject, finding.message) for finding in findings if finding.state == state]


def test_a_sound_rig_has_gaps_but_no_fault(tmp_path, cli):
    rig = labs.tiny_rig(tmp_path, ["primesense", "kinect"], lab={"forwards": "anticlockwise"})
    shown = cli("doctor", rig.path).out
    assert "from 45.0° elevation" in shown
    assert "Told 10°, it turned 10.0" in shown and "anticlockwise" in shown
    assert "gap    kinect      Its emitter cannot be switched off" in shown
    assert shown.endswith("The rig is ready.\n")


def test_it_asks_for_a_measured_length_and_checks_the_one_given(tmp_path):
    rig = labs.tiny_rig(tmp_path)
    [asked] = [message for subject, message in stated(examine(rig, move=False), "gap") if subject == "scale"]
    first, second, drawn = re.search(r"markers (\d+) and (\d+), drawn ([\d.]+) mm", asked).groups()
    text = rig.path.read_text()
    for share, state, expected in ((0.9855, "ok", "measures 98.5"), (0.1, "fault", "in millimetres")):
        length = f"length: {{first: {first}, second: {second}, millimetres: {share * float(drawn)}}}"
        rig.path.write_text(f"{text}\n{length}\n".replace("length: null", ""))
        assert expected in dict(stated(examine(rig.path, move=False), state))["scale"]


def test_all_faults_are_listed_at_once_each_with_its_remedy(tmp_path, cli, monkeypatch):
    mishaps = [{"kind": "unplug", "sensor": "kinect"}, {"kind": "stall", "times": 9}]
    lab = {"mishaps": mishaps, "sensors": {"canon": {"exposure": 0.005}}}
    rig = labs.tiny_rig(tmp_path, list(labs.DRIVERS), lab=lab, calibration="missing.json")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
    report = cli("doctor", rig.path, "--json", status=1).json
    faults = " | ".join(
        f"{f['subject']}: {f['message']}" for f in report["findings"] if f["state"] == "fault"
    )
    for expected in ("kinect: ", "Plug it in", "canon: The picture is too dark", "turned 0.0", "Make room"):
        assert expected in faults
    assert "calibration: " in faults and "primesense" not in faults and not report["ok"]


def test_a_missing_camera_file_gives_the_command_that_makes_it(tmp_path):
    rig = labs.tiny_rig(tmp_path)
    (tmp_path / "camera.yaml").unlink()
    [(subject, message)] = stated(examine(rig), "fault")
    assert subject == "primesense" and "viewsphere calibrate intrinsics --rig" in message


def test_another_field_than_the_printed_one_is_a_fault(tmp_path):
    printed = labs.tiny_rig(tmp_path / "printed").file("field.cfg")
    lab = {"field": str(printed), "table": labs.TINY_TABLE}
    [(_, message)] = stated(examine(labs.small_rig(tmp_path / "lab", lab=lab, family="simple")), "fault")
    assert "field" in message


def with_grbl(monkeypatch, settings, true_steps=None):
    """The simulated table gets these settings, and a drive that has `true_steps` for each degree."""
    monkeypatch.setattr(table, "ImitationGrbl", partial(ImitationGrbl, settings=TURNTABLE | settings))
    if true_steps:
        angle = SimulatedLab.table_angle
        monkeypatch.setattr(SimulatedLab, "table_angle", lambda *of: angle(*of) * settings[100] / true_steps)


@pytest.mark.parametrize(("stated_steps", "true_steps"), [(250, 8.889), (250, 44.444), (80, 200), (80, 76)])
def test_wrong_steps_per_degree_give_the_value_to_set(tmp_path, monkeypatch, stated_steps, true_steps):
    with_grbl(monkeypatch, {100: stated_steps}, true_steps)
    [(subject, message)] = stated(examine(labs.tiny_rig(tmp_path)), "fault")
    assert subject == "table" and "° clockwise. Its steps per degree are wrong" in message
    assert float(re.search(r"Set \$100=([\d.]+)\.$", message)[1]) == pytest.approx(true_steps, rel=0.002)


def test_a_drive_that_slips_is_not_taken_for_wrong_steps(tmp_path):
    rig = labs.tiny_rig(tmp_path, lab={"mishaps": [{"kind": "slip", "at": 2}]})
    [(_, message)] = stated(examine(rig), "fault")
    assert "must slip" in message and "$100" not in message


def test_angles_that_are_right_after_a_half_turn_are_blamed_on_the_lens(tmp_path, monkeypatch):
    true = trial_turn.clockwise_turn

    def bent(*poses):
        return true(*poses) + 2 * math.sin(math.radians(2 * true(*poses)))

    monkeypatch.setattr(trial_turn, "clockwise_turn", bent)
    [(_, message)] = stated(examine(labs.tiny_rig(tmp_path)), "fault")
    assert "camera file anew" in message and "$100" not in message


def test_stock_grbl_lets_go_and_is_slow(tmp_path, monkeypatch):
    with_grbl(monkeypatch, {1: 25, 110: 500, 120: 10})
    rig = labs.tiny_rig(tmp_path / "lab")
    findings = examine(rig)
    [(_, message)] = stated(findings, "fault")
    gaps = " ".join(message for _, message in stated(findings, "gap"))
    assert message.endswith("Set $1=255.") and "set $110=1200." in gaps and "set $120=100." in gaps


@pytest.mark.slow
def test_the_estimate_allows_for_a_slow_controller_and_for_real_frames(tmp_path, monkeypatch):
    with_grbl(monkeypatch, {110: 500, 120: 10})
    rig, plan, times = labs.tiny_rig(tmp_path / "lab"), Plan.for_scene(1, [45], 5), []

    def note(event):
        if event.kind == "view":
            times.append(session.latest["primesense"].time)
        if event.view == 8:
            session.stop()

    dry, session = Session(rig, plan, tmp_path / "rec"), Session(rig, plan, tmp_path / "rec", listener=note)
    dry.run(dry=True)
    with pytest.raises(CaptureStoppedError):
        session.run()
    stored = sum(file.stat().st_size for file in tmp_path.glob("rec/frames/*/*/*")) / len(times)
    assert dry.estimate.seconds / 72 == pytest.approx((times[8] - times[0]) / 8, rel=0.1)
    assert dry.estimate.size / 72 == pytest.approx(stored, rel=0.1)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"width": 512, "height": 432}, "is for 512×432, and primesense gives 256×216"),
        ({"fx": 250, "fy": 250}, "is not of this lens"),
        ({"fx": 400, "fy": 400, "cy": 120}, "is not of this lens"),
        ({"fx": 900, "fy": 900}, "is not of this lens"),
    ],
)
def test_another_cameras_file_is_blamed_and_the_table_is_not(tmp_path, changes, cause):
    rig = labs.tiny_rig(tmp_path)
    (tmp_path / "camera.yaml").write_text(yaml.safe_dump(labs.TINY_CAMERA | changes))
    [(subject, message)] = stated(examine(rig), "fault")
    assert subject == "primesense" and cause in message and "calibrate intrinsics --rig" in message


def test_a_depth_camera_is_not_blamed_when_the_other_fails(tmp_path, monkeypatch):
    rig, opened = labs.tiny_rig(tmp_path, ["primesense", "kinect"]), Station.open

    def unplugged_once_open(station, **options):
        opened(station, **options)
        monkeypatch.setattr(MockTimeOfFlight, "grab", lambda *_: 1 / 0)

    monkeypatch.setattr(Station, "open", unplugged_once_open)
    assert [subject for subject, _ in stated(examine(rig), "fault")] == ["kinect"]


def test_the_webcam_rig_makes_no_demand_for_depth(tmp_path, cli):
    """Its own file, with a simulated colour camera in the webcam's place and a hand that turns the table."""
    cli("init", tmp_path / "ready", "--rig", "WEBCAM")
    ready = yaml.safe_load((tmp_path / "ready/rig.yaml").read_text())
    assert "depth" not in (tmp_path / "ready/rig.yaml").read_text()
    rig = labs.tiny_rig(tmp_path / "lab", ["canon"], table=ready["table"], checks=ready["checks"])
    said, lab = cli("doctor", rig.path).out, rig.context().simulation
    assert said.endswith("The rig is ready.\n") and "depth" not in said.replace(str(tmp_path), "")

    def turn(request):
        lab.update(slip=lab.state().slip + float(re.search(r"by (.*)°", request.message)[1]))

    recording = capture(rig, Plan.for_scene(1, [65, 35], 120), tmp_path / "rec", operator=turn)
    assert len(recording.views()) == 6 and recording.manifest.sensors["canon"].depth_scale is None
