"""Keeps other accounts and web pages away from the console, and its page away from everything else."""

import re
import secrets

from starlette.datastructures import Headers, MutableHeaders, QueryParams
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any port, since an SSH tunnel may begin at another one.
_LOOPBACK_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)
_HEADERS = {
    "content-security-policy": (
        "default-src 'self'; img-src 'self' blob:; object-src 'none'; base-uri 'none'; form-action 'none';"
        " frame-ancestors 'none'"
    ),
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}
_LOCKED = "Open the address that the console printed when it last started, with the token at its end."


def refusal(headers: Headers, path: str) -> str | None:
    host = headers.get("host", "")
    if not _LOOPBACK_HOST.fullmatch(host):
        return "The console answers only to localhost. From another computer, use an SSH tunnel."
    # A link from elsewhere may open the page, which then asks for the rest itself.
    is_link = path == "/" and headers.get("sec-fetch-mode") == "navigate"
    is_own = is_link or headers.get("sec-fetch-site", "none") in ("none", "same-origin")
    if not is_own or headers.get("origin", f"http://{host}") != f"http://{host}":
        return "The console answers only to its own page."
    return None


class Guard:
    """Every call must carry the token. The page's own files are no secret, so that it can ask for it.

    The token is no cookie, since a browser would send that to other accounts' servers on localhost too.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        answer = self._app
        if reason := refusal(Headers(scope=scope), scope["path"]):
            answer = JSONResponse({"error": reason}, 403)
        elif scope["path"].startswith("/api/") and not self._has_token(scope):
            answer = JSONResponse({"error": _LOCKED}, 401)
        await answer(scope, receive, send_with_headers)

    def _has_token(self, scope: Scope) -> bool:
        given = QueryParams(scope["query_string"]).get("token", "")
        return secrets.compare_digest(given.encode(), self._token.encode())
