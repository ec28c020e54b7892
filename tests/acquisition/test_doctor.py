import re
import shutil
from types import SimpleNamespace

from tests.acquisition.capture import labs
from viewsphere.acquisition.doctor import examine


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
