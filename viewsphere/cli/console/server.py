"""The console's server, on the loopback interface."""

import mimetypes
import secrets
import socket
import threading
from pathlib import Path
from typing import Self
from urllib.parse import urlencode

# Both are slow to import, and the first page would wait for them.
import numba  # noqa: F401
import trimesh  # noqa: F401
import uvicorn
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles

from viewsphere.cli.console.bench import Bench
from viewsphere.cli.console.calls import routes_of
from viewsphere.cli.console.folder import Folder
from viewsphere.cli.console.guard import Guard
from viewsphere.cli.console.jobs import Jobs
from viewsphere.cli.console.pages.browse import BrowsePage
from viewsphere.cli.console.pages.calibration import CalibrationPage
from viewsphere.cli.console.pages.capture import CapturePage
from viewsphere.cli.console.pages.edit import EditPage
from viewsphere.cli.console.pages.export import ExportPage
from viewsphere.cli.console.pages.import_ import ImportPage
from viewsphere.cli.console.pages.lab import LabPage
from viewsphere.cli.console.pages.review import ReviewPage
from viewsphere.cli.console.pages.rig import RigPage
from viewsphere.cli.console.pictures import load_decoder
from viewsphere.cli.console.reviewing import OpenReviews
from viewsphere.errors import InputError

LOOPBACK = "127.0.0.1"
_SHORTEST_TOKEN = 16
# Windows often calls it plain text, which a browser will not run.
mimetypes.add_type("text/javascript", ".js")


class Server:
    """Serves in the background from `with` on. Leaving it stops a capture, and with that the table.

    `url` is the address to open. It holds the `token`, which is random unless one is given.
    """

    def __init__(self, path: Path | str, port: int = 0, token: str | None = None) -> None:
        if token and len(token) < _SHORTEST_TOKEN:
            raise InputError(f"The token could be guessed. Give it at least {_SHORTEST_TOKEN} characters.")
        self.token = token or secrets.token_hex(_SHORTEST_TOKEN)
        folder, jobs = Folder(Path(path)), Jobs()
        reviews = OpenReviews(folder, jobs)
        self._bench = bench = Bench(jobs)
        pages = {
            "lab": LabPage(folder, jobs, bench),
            "rig": RigPage(folder, bench),
            "calibration": CalibrationPage(folder, jobs, bench),
            "capture": CapturePage(folder, bench),
            "import": ImportPage(folder, jobs),
            "review": ReviewPage(folder, reviews, jobs),
            "edit": EditPage(folder, reviews, jobs),
            "export": ExportPage(folder, jobs),
            "browse": BrowsePage(folder),
        }
        routes = [route for name, page in pages.items() for route in routes_of(name, page)]
        files = Mount("/", StaticFiles(directory=Path(__file__).parent / "static", html=True))
        config = uvicorn.Config(
            Guard(Starlette(routes=[*routes, files]), self.token), log_level="error", lifespan="off",
            ws="none", proxy_headers=False, server_header=False, timeout_graceful_shutdown=3,
        )  # fmt: skip
        self._socket = _listen(port)
        self.url = "http://{}:{}/?{}".format(*self._socket.getsockname(), urlencode({"token": self.token}))
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([self._socket],), daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        threading.Thread(target=load_decoder, daemon=True).start()
        return self

    def wait(self) -> None:
        while self._thread.is_alive():
            threading.Event().wait(1)

    def __exit__(self, *_: object) -> None:
        self._server.should_exit = True
        self._bench.close()
        self._thread.join()
        self._socket.close()


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise InputError(
            f"Port {port} is in use or not allowed. Choose another with --port; 0 picks a free one."
        ) from error
    # Connections inherit this. Without it, every small answer waits 40 ms for the browser's acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
