"""The review's HTTP server, on the loopback interface.

No request path names a file. Other pages in the browser do not know the token in the URL, fail
the Host check if they rebind a DNS name, and fail the Origin check.
"""

import asyncio
import json
import secrets
import socket
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import uvicorn
from filelock import FileLock, Timeout
from pydantic import validate_call
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from phytolens.core.errors import InputError, PhytolensError, format_option
from phytolens.formats.inventory_reader import read_run_record
from phytolens.formats.output_files import STATE_DIRECTORY
from phytolens.jobs.review.session import Json, ReviewSession
from phytolens.jobs.review.tiles import TileReader
from phytolens.reports.pages import render_page

LOOPBACK = "127.0.0.1"
_MAX_BODY_BYTES = 1 << 16
_SESSION_ROUTES: dict[tuple[str, str], Callable] = {
    ("GET", "summary"): ReviewSession.get_summary,
    ("GET", "raster"): ReviewSession.get_raster,
    ("GET", "crowns"): ReviewSession.get_crowns,
    ("GET", "area"): ReviewSession.find_area,
    ("GET", "next"): ReviewSession.find_next_area,
    ("POST", "add"): ReviewSession.add_crown,
    ("POST", "change"): ReviewSession.change_crown,
    ("POST", "delete"): ReviewSession.delete_crown,
    ("POST", "check"): ReviewSession.check_area,
    ("POST", "uncheck"): ReviewSession.uncheck_area,
    ("POST", "undo"): ReviewSession.undo_edit,
    ("POST", "redo"): ReviewSession.redo_edit,
    ("POST", "export"): ReviewSession.export_crowns,
}
_TILE_ROUTES = {"imagery": TileReader.read_imagery, "canopy": TileReader.read_canopy}
_SECURITY_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class ReviewServer:
    """Serves one session. It runs on its own thread, so a notebook's event loop is no obstacle."""

    def __init__(self, session: ReviewSession, port: int, stack: ExitStack) -> None:
        try:
            listener = stack.enter_context(socket.create_server((LOOPBACK, port)))
        except (OSError, OverflowError) as error:
            raise InputError(f"Cannot use {format_option('port', port)}: {error}") from None
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.session, self._prefix = session, f"/{secrets.token_urlsafe(24)}/"
        self.url = f"http://{LOOPBACK}:{listener.getsockname()[1]}{self._prefix}"
        stack.callback(lambda: self.session.tiles.close())
        # One thread serialises the edits, and another keeps slow tile reads from delaying them.
        self._session_thread = stack.enter_context(ThreadPoolExecutor(1))
        self._tile_thread = stack.enter_context(ThreadPoolExecutor(1))
        # The access log is off because request paths contain the token.
        config = uvicorn.Config(self._create_app(), log_config=None, access_log=False)
        self._uvicorn = uvicorn.Server(config)
        executor = stack.enter_context(ThreadPoolExecutor(1))
        self.finished = executor.submit(self._uvicorn.run, [listener])
        stack.callback(self._stop)

    def _create_app(self) -> Starlette:
        page = b"".join(render_page("review.html"))
        routes = [Route(self._prefix, lambda _: HTMLResponse(page))]
        routes.append(Route(f"{self._prefix}finish", lambda _: self._stop(), methods=["POST"]))
        for (method, name), function in _SESSION_ROUTES.items():
            endpoint = _make_endpoint(self._session_thread, self._call_session, function)
            path = self._prefix + name
            routes.append(Route(path, endpoint, methods=[method], max_body_size=_MAX_BODY_BYTES))
        for name, function in _TILE_ROUTES.items():
            endpoint = _make_endpoint(self._tile_thread, self._read_tile, function)
            routes.append(Route(self._prefix + name, endpoint))
        middleware = [Middleware(BaseHTTPMiddleware, dispatch=self._authorise)]
        return Starlette(routes=routes, middleware=middleware)

    async def _authorise(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        prefix = request.scope["raw_path"][: len(self._prefix)]
        if secrets.compare_digest(prefix, self._prefix.encode()) and _is_same_origin(request):
            response = await call_next(request)
        else:
            response = _encode_json({"error": "Open the URL that `review` printed."}, 403)
        response.headers.update(_SECURITY_HEADERS)
        return response

    def _call_session(self, function: Callable, run: object, arguments: Json) -> Response:
        if function.__name__ == "get_summary":
            if self.session.is_stale:
                self.session = ReviewSession(self.session.inventory.directory)
        elif self.session.is_stale or run != self.session.run_id:
            raise InputError("A new run has replaced these predictions. Reload the page.")
        return _encode_json(function(self.session, **arguments))

    def _read_tile(self, function: Callable, _run: object, arguments: Json) -> Response:
        tile = function(self.session.tiles, **arguments)
        return Response(tile, media_type="application/octet-stream")

    def _stop(self) -> Response:
        self._uvicorn.should_exit = True
        return _encode_json({})


@contextmanager
def serve_review(directory: Path, port: int = 0) -> Iterator[ReviewServer]:
    """Lock an inventory's corrections, and serve its review until the context exits."""
    read_run_record(directory)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(directory / STATE_DIRECTORY / "review.lock", timeout=0))
        except Timeout:
            raise InputError(f"{directory} is already open in another review.") from None
        yield ReviewServer(ReviewSession(directory), port, stack)


def _make_endpoint(
    executor: ThreadPoolExecutor, call: Callable[..., Response], function: Callable
) -> Callable[[Request], Awaitable[Response]]:
    call = partial(call, validate_call(function))

    async def handle_request(request: Request) -> Response:
        try:
            arguments = {name: json.loads(value) for name, value in request.query_params.items()}
            arguments |= {**json.loads(await request.body() or "{}")}
            run = arguments.pop("run", None)
            return await asyncio.wrap_future(executor.submit(call, run, arguments))
        except (PhytolensError, OSError) as error:
            return _encode_json({"error": str(error)}, 409)
        except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
            return _encode_json({"error": f"Invalid request: {error}"}, 400)

    return handle_request


def _is_same_origin(request: Request) -> bool:
    # Any port is accepted, so that an SSH tunnel can forward the review.
    headers, host = request.headers, request.headers.get("Host", "")
    is_json = headers.get("Content-Type", "").partition(";")[0] == "application/json"
    is_navigation = request.method == "GET" and headers.get("Sec-Fetch-Dest") == "document"
    return (
        host.partition(":")[0] in (LOOPBACK, "localhost")
        and headers.get("Origin") in (None, f"http://{host}")
        # A link in a notebook or an editor may open the page, but not fetch from it.
        and (is_navigation or headers.get("Sec-Fetch-Site") in (None, "none", "same-origin"))
        and (is_json or request.method == "GET")
    )


def _encode_json(content: object, status: int = 200) -> Response:
    # Unlike JSONResponse, ASCII escapes can encode a file name that is not valid Unicode.
    return Response(json.dumps(content), status, media_type="application/json")
