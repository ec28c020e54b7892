"""The system's Chromium at laptop size, for the tests and the benchmark."""

import os
import shutil
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import sync_playwright

from viewsphere.cli.console.server import Server

PATIENCE_MS = int(os.environ.get("VIEWSPHERE_TEST_PATIENCE_MS", 240_000))
"""A loaded machine may have to compile the kernels first."""
LAPTOP = {"width": 1366, "height": 680}
_MESSAGES = ("Error", "Offline", "Conflict")
"""These errors are messages for the user. Any other kind is a fault in the page's code."""
_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--enable-unsafe-swiftshader",  # WebGL without a graphics card
    "--disable-gpu-compositing",  # which would be emulated too
]


def find_chromium():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextmanager
def launched():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=_ARGUMENTS)
        try:
            yield browser
        finally:
            browser.close()


class Console(ExitStack):
    """A server, and a browser's pages of it. No page may throw, or ask another host."""

    def __init__(self, browser):
        super().__init__()
        self._browser, self._serving = browser, self.enter_context(ExitStack())
        self._strays, self._thrown = [], []

    def __call__(self, folder, place="", viewport=LAPTOP):
        self._folder, self.server = folder, self._serving.enter_context(Server(folder))
        origin = self.server.url.partition("?")[0]
        # Without a graphics card every pixel costs, so the screen is coarse.
        context = self._browser.new_context(base_url=origin, viewport=viewport, device_scale_factor=0.5)
        self.context = self.enter_context(context)
        context.set_default_timeout(PATIENCE_MS)
        context.on("request", lambda sent: sent.url.startswith(origin) or self._strays.append(sent.url))
        context.on("console", lambda said: "Security Policy" in said.text and self._strays.append(said.text))
        context.on("weberror", lambda e: e.error.name in _MESSAGES or self._thrown.append(e.error.stack))
        return self.tab(place)

    def tab(self, place=""):
        page = self.context.new_page()
        page.goto(self.server.url + place)
        return page

    def stop(self):
        self._serving.close()

    def start_again(self, same_token=True):
        port, token = urlsplit(self.server.url).port, self.server.token if same_token else None
        self.server = self._serving.enter_context(Server(self._folder, port, token))

    def __exit__(self, *error):
        super().__exit__(*error)
        assert self._strays == [], self._strays
        assert self._thrown == [], self._thrown
