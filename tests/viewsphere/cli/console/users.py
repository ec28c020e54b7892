"""What a user does on a page, and what a script sends to the server."""

import json
import time
from http.client import HTTPConnection
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlencode, urlsplit

import numpy as np
import yaml
from playwright.sync_api import expect

from viewsphere.geometry.camera import project_pinhole
from viewsphere.geometry.transforms import apply
from viewsphere.io.files import write_file


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def press(page, *names):
    for name in names:
        button(page, name).click()


def edit(page, *names):
    """Presses buttons that change the ground truth, and waits until each change is stored."""
    for name in names:
        press(page, name)
        saved(page)


def saved(page):
    expect(page.get_by_label("Saving")).to_have_text("All edits are saved")


def caught(page, held):
    """The call that a route has put in `held`. A request's event can come before its route has run."""
    deadline = time.monotonic() + 240
    while not held:
        assert time.monotonic() < deadline, "The page has not made the call."
        page.wait_for_timeout(20)
    return held.pop(0)


def showing(page, what):
    """Waits until a pane has drawn this view, or this half of the fused scene."""
    expect(page.locator(f'[data-shown="{what}"]')).to_be_visible()


def on_screen(page, view, point, pane="Image with outlines"):
    """Where a point of the world lies, while the pane shows the whole of the view."""
    box = page.get_by_label(pane).bounding_box()
    shown, size = np.array([box["width"], box["height"]]), np.array(view["size"])
    pixel = project_pinhole(np.array(view["K"]), apply(np.array(view["T"]), point))
    return ([box["x"], box["y"]] + shown / 2 + (shown / size).min() * (pixel + 0.5 - size / 2)).tolist()


def send(server, method, target, body=None, **headers):
    """`target` goes out exactly as written."""
    connection = HTTPConnection(urlsplit(server.url).netloc, timeout=240)
    try:
        connection.request(method, target, body, {k.replace("_", "-"): v for k, v in headers.items()})
        answer = connection.getresponse()
        content, is_json = answer.read(), answer.getheader("content-type") == "application/json"
        return SimpleNamespace(
            status=answer.status, headers=answer.headers, body=content, json=is_json and json.loads(content)
        )
    finally:
        connection.close()


def api(server, call, /, **arguments):
    """The target of a call, with the token from the server's printed address."""
    return f"/api/{call}?{urlencode(arguments | dict(parse_qsl(urlsplit(server.url).query)))}"


def get(server, call, /, **arguments):
    return _followed(server, send(server, "GET", api(server, call, **arguments)))


def post(server, call, /, **arguments):
    body = json.dumps(arguments)
    return _followed(server, send(server, "POST", api(server, call), body, content_type="application/json"))


def _followed(server, answer):
    while answer.status == 202:
        answer = send(server, "GET", api(server, "lab/job", id=answer.json["job"]))
    return answer


def until(server, call, condition, **arguments):
    deadline = time.monotonic() + 240
    while not condition(state := get(server, call, **arguments).json):
        assert time.monotonic() < deadline, state
        time.sleep(0.05)
    return state


def change_rig(file, change):
    """Edits a rig file, as a user would in a terminal."""
    stated = yaml.safe_load(file.read_text())
    change(stated)
    write_file(file, yaml.safe_dump(stated, sort_keys=False))
