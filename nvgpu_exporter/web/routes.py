"""What each path answers."""

from __future__ import annotations

import asyncio
import json
import math
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import parse_qsl

from ..model import DriverState, NodeHistory, Snapshot, SnapshotSource
from ..model.json import encode, to_json
from ..runtime.threads import WorkerThread
from .asgi import Handler, Request, Response
from .books import BOOKS_PATHS
from .rendering import Render, Renderer
from .status_page import StatusPage

LIVENESS_PATHS = ("/livez", "/health", "/-/healthy", "/-/ready")
REUSE_SECONDS = 1.0
"""How old a snapshot may be for anything but a scrape."""

_JSON = "application/json"


class Routes:
    """The request handler for all paths. Bodies that take time to write are rendered on the given thread."""

    def __init__(
        self,
        source: SnapshotSource,
        render: Render,
        thread: WorkerThread,
        history: Callable[[], NodeHistory],
        books: Handler | None = None,
    ) -> None:
        self._source, self._thread, self._history = source, thread, history
        self._one_history_at_a_time = asyncio.Lock()  # so that a flood of these cannot queue up before a scrape
        self._as_metrics = Renderer(render, thread)
        self._as_json = Renderer(lambda snapshot, _: (_dump(to_json(snapshot)), _JSON), thread)
        self._status_page = StatusPage()
        self._handlers: dict[str, Handler] = {
            **dict.fromkeys(LIVENESS_PATHS, _alive),
            "/": self._root,
            "/healthz": self._health,
            "/api/v1/snapshot": self._snapshot,
            "/api/v1/events": self._events,
            **dict.fromkeys(BOOKS_PATHS, books or _not_found),
            "/favicon.ico": _not_found,
        }

    async def __call__(self, request: Request) -> Response:
        if request.method not in ("GET", "HEAD"):
            return Response(405, b"Only GET and HEAD are served.\n").with_headers(("allow", "GET, HEAD"))
        otherwise = _not_found if request.path.startswith("/api/") else self._metrics
        return await self._handlers.get(request.path, otherwise)(request)

    async def _read(self, max_age_seconds: float) -> Snapshot:
        return await asyncio.wrap_future(self._source.request(max_age_seconds))

    async def _root(self, request: Request) -> Response:
        return self._status_page.answer(request) or await self._metrics(request)

    async def _metrics(self, request: Request) -> Response:
        accept = request.headers.get("accept", "")
        return await self._as_metrics.respond(await self._read(0), accept, request.accepts("accept-encoding", "gzip"))

    async def _snapshot(self, request: Request) -> Response:
        snapshot = await self._read(REUSE_SECONDS)
        return await self._as_json.respond(snapshot, "", request.accepts("accept-encoding", "gzip"))

    async def _events(self, request: Request) -> Response:
        await self._read(REUSE_SECONDS)
        async with self._one_history_at_a_time:
            return await asyncio.wrap_future(self._thread.submit(lambda: _select(self._history(), request.query)))

    async def _health(self, _: Request) -> Response:
        driver = (await self._read(REUSE_SECONDS)).driver
        if driver.state is not DriverState.DOWN:
            return Response(200, _dump({"driver": driver.state.value}), _JSON)
        why = {"driver": driver.state.value, "reason": driver.reason, "cause": driver.cause, "cure": driver.cure}
        return Response(503, _dump(why), _JSON)


def _select(history: NodeHistory, query: str) -> Response:
    given = dict(parse_qsl(query))
    try:
        if unknown := given.keys() - {"gpu", "since", "until"}:
            raise ValueError(f"there is no parameter {min(unknown)!r:.80}; choose from gpu, since and until")
        since, until = _unix_time(given.get("since", "0")), _unix_time(given.get("until", "inf"))
        return Response(200, _dump(encode(history.select(given.get("gpu", ""), since, until))), _JSON)
    except ValueError as error:
        return Response(400, _dump({"error": str(error)}), _JSON)


def _unix_time(text: str) -> float:
    with suppress(ValueError):
        if not math.isnan(seconds := float(text)):
            return seconds
    raise ValueError(f"{text!r:.80} is not a Unix time in seconds")


async def _alive(_: Request) -> Response:
    return Response(200, b"ok\n")


async def _not_found(_: Request) -> Response:
    return Response(404, b"Not found. Try /metrics, /healthz, /api/v1/snapshot or /api/v1/events.\n")


def _dump(data: object) -> bytes:
    return json.dumps(data, separators=(",", ":"), allow_nan=False).encode() + b"\n"
