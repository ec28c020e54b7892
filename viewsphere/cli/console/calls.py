"""Turns a page's methods into routes: checked arguments in; JSON, a picture or a job's ticket out."""

import inspect
import json
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from pydantic import ConfigDict, ValidationError, validate_call
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from viewsphere.acquisition.ground_truth.authors import ConflictError
from viewsphere.cli.console.folder import OutsideError
from viewsphere.cli.console.jobs import Job, explain
from viewsphere.errors import InputError

MAX_REQUEST_BYTES = 1 << 16
_PATIENCE_SECONDS = 0.5
_STATUS: dict[type, int] = {OutsideError: 403, ConflictError: 409}
_WANTED = {
    "int": "a whole number",
    "float": "a number",
    "finite_number": "a number",
    "greater_than_equal": "{ge:g} or more",
    "greater_than": "more than {gt:g}",
    "less_than_equal": "{le:g} or less",
    "less_than": "less than {lt:g}",
    "missing": "a value",
}
"""What to give instead, by the start of the type of pydantic's error."""
_Method = TypeVar("_Method", bound=Callable[..., Any])


def reads(method: _Method) -> _Method:
    """Answers a GET, with its arguments in the query."""
    vars(method)["verb"] = "GET"
    return method


def acts(method: _Method) -> _Method:
    """Answers a POST, with its arguments in a JSON object."""
    vars(method)["verb"] = "POST"
    return method


def routes_of(name: str, page: object) -> Iterator[Route]:
    for key, function in inspect.getmembers(type(page), lambda member: hasattr(member, "verb")):
        yield Route(f"/api/{name}/{key}", _endpoint(getattr(page, key)), methods=[function.verb])


def _endpoint(method: Callable[..., Any]) -> Callable[[Request], Any]:
    checked = validate_call(config=ConfigDict(allow_inf_nan=False, defer_build=True))(method)

    async def endpoint(request: Request) -> Response:
        try:
            arguments = await _arguments(request)
            return await run_in_threadpool(lambda: _response(checked(**arguments)))
        except ValidationError as error:
            return _json({"error": " ".join(dict.fromkeys(map(_in_words, error.errors()[:5])))}, 400)
        except Exception as error:
            return _json({"error": explain(error)}, _STATUS.get(type(error), 400))

    return endpoint


def _in_words(problem: Any) -> str:
    """A sentence on one wrong argument, named as a form would name it."""
    *_, name = ("request", *(part for part in problem["loc"] if isinstance(part, str)))
    wanted = next((words for kind, words in _WANTED.items() if problem["type"].startswith(kind)), None)
    cause = problem["msg"].removeprefix("Value error, ")
    if wanted:
        typed = problem["input"] if isinstance(problem["input"], int | float | str) else ""
        given = "" if typed == "" else f", not “{typed!s:.40}”"
        cause = f"give {wanted.format(**problem.get('ctx', {}))}{given}"
    return f"{name.replace('_', ' ').capitalize()}: {cause}."


async def _arguments(request: Request) -> dict[str, Any]:
    if request.method != "POST":
        return {name: value for name, value in request.query_params.items() if name != "token"}
    # A form on another page cannot send this type, even in a browser that states no origin.
    if request.headers.get("content-type", "").partition(";")[0] != "application/json":
        raise InputError("Send the arguments as application/json.")
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > MAX_REQUEST_BYTES:
            raise InputError(f"The request is past the limit of {MAX_REQUEST_BYTES >> 10} kB.")
    try:
        return dict(json.loads(body))
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError("Send the arguments as one JSON object.") from error


def _response(result: Any) -> Response:
    if isinstance(result, Job):
        if not result.ended.wait(_PATIENCE_SECONDS):
            return _json({"job": result.id}, 202)
        result = result.collect()
    return result if isinstance(result, Response) else _json(result)


def _json(document: Any, status: int = 200) -> Response:
    """Escaped to ASCII, so that a file name that is not UTF-8 spoils no answer."""
    return Response(json.dumps(document, allow_nan=False), status, media_type="application/json")
