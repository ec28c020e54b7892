"""What a user does on a page, and what a script sends to the server."""

import json
from http.client import HTTPConnection
from types import SimpleNamespace
from urllib.parse import urlencode, urlsplit

from playwright.sync_api import expect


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


def showing(page, what):
    """Waits until a pane has drawn this view, or this half of the fused scene."""
    expect(page.locator(f'[data-shown="{what}"]')).to_be_visible()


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


def get(server, call, /, **arguments):
    return _followed(server, send(server, "GET", f"/api/{call}?{urlencode(arguments)}"))


def post(server, call, /, **arguments):
    body = json.dumps(arguments)
    return _followed(server, send(server, "POST", f"/api/{call}", body, content_type="application/json"))


def _followed(server, answer):
    while answer.status == 202:
        answer = send(server, "GET", f"/api/lab/job?id={answer.json['job']}")
    return answer
