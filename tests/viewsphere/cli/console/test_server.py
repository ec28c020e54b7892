"""Whom the server answers, and what it refuses."""

import re
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from tests.manual import commands
from tests.viewsphere.cli.console.test_browse import bop_dataset
from tests.viewsphere.cli.console.users import api, get, post, send
from viewsphere.cli import console
from viewsphere.cli.console.folder import Folder
from viewsphere.cli.console.server import Server
from viewsphere.errors import InputError

SEQUENCE = {"name": "test/000003", "view": 4}
LENS = {"rig": "rig.yaml", "sensor": "a", "board": "9x6", "square": 25, "views": 9}
SCENE = {"kind": "scene", "number": 1}
PLAN = {"kind": "scene", "elevations": [45]}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A lab beside a folder that it must not reach, though links lead there."""
    top = tmp_path_factory.mktemp("served")
    lab, private = top / "lab", top / "lab-private"
    bop_dataset(private)
    (private / "report.html").write_text("private")
    for name, link in (
        ("image", "test/000003/rgb/000004.png"),
        ("table", "test/000003/scene_gt.json"),
        ("model", "models/obj_000001.ply"),
    ):
        bop_dataset(lab / name)
        (lab / name / link).unlink()
        (lab / name / link).symlink_to(private / link)
    (lab / "linked").symlink_to(private)
    (lab / "rec").mkdir()
    (lab / "rec" / "frames").symlink_to(private)
    (lab / "report.html").write_text("<script>alert(1)</script>")
    (lab / "rig.yaml").write_text("sensors: {a: {driver: mock-still}}")
    with Server(lab) as server:
        yield SimpleNamespace(url=server.url, port=urlsplit(server.url).port, private=private)


@pytest.mark.parametrize("target", ["/", "/main.js", "lab/contents"])
@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://example.org"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Host": "example.org"},
        {"Host": "localhost.example.org", "Origin": "http://localhost.example.org"},
        {"Host": "127.0.0.1@example.org"},
        {"Host": ""},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "no-cors"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "http://example.org", "Connection": "Upgrade", "Upgrade": "websocket"},
    ],
)
def test_other_origins_and_host_names_are_refused(served, target, headers):
    target = target if target.startswith("/") else api(served, target)
    assert send(served, "GET", target).status == 200
    assert send(served, "GET", target, **headers).status == 403


def test_no_call_is_answered_without_the_token(served, tmp_path):
    token = urlsplit(served.url).query.removeprefix("token=")
    for query in ("", "?token=", f"?token={token[:-1]}", "?token=%C3%A9"):
        refused = [
            send(served, "GET", f"/api/lab/contents{query}"),
            send(served, "GET", f"/%61pi/lab/contents{query}"),
            send(
                served,
                "POST",
                f"/api/rig/watch{query}",
                '{"rig": "rig.yaml"}',
                content_type="application/json",
            ),
        ]
        assert [answer.status for answer in refused] == [401] * 3
    assert "Open the address that the console printed" in refused[0].json["error"]
    assert get(served, "lab/status").json["activity"] is None
    with Server(tmp_path) as other:
        assert len(other.token) == 32 and other.token != token
    with pytest.raises(InputError, match="could be guessed"):
        Server(tmp_path, token="1234")


def test_a_tunnel_and_a_link_are_let_in_but_no_form(served):
    assert send(served, "GET", "/", Host="localhost:9000", Origin="http://localhost:9000").status == 200
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"}
    assert "frame-ancestors 'none'" in send(served, "GET", "/", **link).headers["content-security-policy"]
    assert send(served, "GET", api(served, "lab/status"), **link).status == 403
    assert send(served, "POST", api(served, "rig/stop"), "{}", content_type="text/plain").status == 400
    assert send(served, "GET", api(served, "rig/stop")).status == 404


def test_no_call_reaches_outside_the_folder(served):
    for outside in ("../lab-private", str(served.private), "linked", "rec/../../lab-private", "a\0b"):
        answers = [
            get(served, "lab/report", path=f"{outside}/report.html"),
            post(served, "browse/open", path=outside),
            get(served, "browse/picture", path=outside, layer="colour", **SEQUENCE),
            post(served, "review/open", path=outside),
            get(served, "review/truth", path=outside, stamp=""),
            post(served, "export/build", path="image", out=outside, format="bop"),
            post(served, "edit/annotate", by={"path": "image", "author": ""}, models=outside, objects=[1]),
            post(served, "export/convert", path="image", out=outside, format="tless"),
            post(served, "export/convert", path=outside, out="copy", format="tless"),
            post(served, "import/start", source=outside, out="new", settings=SCENE, files={}),
            post(served, "import/start", source="rig.yaml", out=outside, settings=SCENE, files={}),
            post(
                served, "import/start", source="rig.yaml", out="new", settings=SCENE, files={"field": outside}
            ),
            post(served, "calibration/use", rig="rig.yaml", sensor="a", file=outside),
            post(served, "calibration/survey", path=outside),
            post(served, "calibration/start", out=f"{outside}/a.yaml", **LENS),
            post(served, "rig/watch", rig=outside),
            get(served, "capture/plan", name=outside),
            get(served, "capture/view", out=outside, view=0),
            post(served, "capture/start", rig="rig.yaml", plan=PLAN, out=outside),
        ]
        assert [answer.status for answer in answers] == [403] * len(answers), outside
    assert "Start `viewsphere ui` in a folder that holds it" in answers[0].json["error"]
    for target in ("/../server.py", "/%2e%2e/server.py", "/..%2fserver.py", f"/{served.private}/report.html"):
        assert send(served, "GET", target).status == 404


def test_links_that_lead_out_are_not_followed(served):
    assert get(served, "lab/contents").json["datasets"] == ["image", "model", "table"]
    assert get(served, "browse/picture", path="model", layer="colour", **SEQUENCE).status == 200
    refused = [
        get(served, "browse/picture", path="image", layer="colour", **SEQUENCE),
        get(served, "browse/view", path="table", **SEQUENCE),
        get(served, "browse/model", path="model", obj_id=1),
        get(served, "browse/picture", path="model", layer="masks", **SEQUENCE),
        post(served, "review/open", path="rec"),
        get(served, "review/first_frame", path="rec"),
    ]
    assert [answer.status for answer in refused] == [403] * len(refused)


def test_a_report_from_the_folder_can_run_no_script(served):
    policy = get(served, "lab/report", path="report.html").headers["content-security-policy"]
    assert policy.startswith("sandbox; default-src 'none'")
    assert get(served, "lab/report", path="rig.yaml").status == 400


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('{"rig": "rig.yaml", "degrees": NaN}', "Degrees: give a number"),
        ('{"rig": "rig.yaml", "degrees": 1e9}', "Degrees: give 360 or less"),
        ('{"rig": "rig.yaml", "degree": 5}', "Degrees: give a value"),
        ('{"rig": "rig.yaml", "degrees": 5}', "needs the live view"),
        ("[" * 60_000, "one JSON object"),
        (" " * 70_000, "limit of 64 kB"),
    ],
    ids=range(6),
)
def test_a_bad_request_is_told_its_fault(served, body, cause):
    answer = send(served, "POST", api(served, "rig/jog"), body, content_type="application/json")
    assert answer.status == 400
    assert cause in answer.json["error"]


def test_the_folder_is_searched_for_what_the_pages_offer(tmp_path):
    bop_dataset(tmp_path / "sets" / "bop")
    for name in (
        "rig.yaml", "b/rig.yaml", "day/scene-10/recording.json", "day/scene-2/recording.json",
        "day/scene-2/rig.yaml", "day/scene-2/plan.yaml", "plans/quick.yaml", "poses/scene-1.yml",
        "cad/obj_01.STL", ".hidden/rig.yaml", "rig-old.yaml", "right.yaml", "walk.MP4",
    ):  # fmt: skip
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "loop").symlink_to("loop")
    assert Folder(tmp_path).contents() == {
        "rigs": ["rig.yaml", "rig-old.yaml", "b/rig.yaml"],
        "recordings": ["day/scene-2", "day/scene-10"],
        "datasets": ["sets/bop"],
        "models": ["cad", "sets/bop/models"],
        "plans": ["plans/quick.yaml"],
        "poses": ["poses/scene-1.yml"],
        "sources": ["walk.MP4"],
        "files": [
            "rig-old.yaml",
            "rig.yaml",
            "right.yaml",
            "b/rig.yaml",
            "plans/quick.yaml",
            "poses/scene-1.yml",
        ],
    }


def test_the_page_names_no_other_host_and_writes_no_markup():
    for file in (Path(console.__file__).parent / "static").rglob("*.*"):
        text = file.read_text(encoding="utf-8").replace("http://www.w3.org/2000/svg", "")
        assert not re.search(r"https?:|innerHTML|outerHTML|insertAdjacentHTML|document\.write", text), file


def test_the_command_names_a_missing_folder_and_a_taken_port(cli, served, tmp_path):
    assert "no such file or folder" in cli("ui", tmp_path / "nothing", status=1).err
    assert "Choose another with --port" in cli("ui", tmp_path, "--port", served.port, status=1).err


@pytest.mark.slow
def test_the_manual_s_commands_serve_on_loopback_until_they_are_ended(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli(*commands("console.md", "init")[0])
    line = [sys.executable, "-m", "viewsphere.cli", *commands("console.md", "ui")[0], "--port", "0"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            server = SimpleNamespace(
                url=re.search(r"http://127\.0\.0\.1:\d+/\?token=\w+", process.stdout.readline())[0]
            )
            assert get(server, "lab/contents").json["rigs"] == ["rig.yaml"]
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.communicate(timeout=120) == ("", "The console is closed.\n")
