"""Requests and responses, and a standard ASGI app around a handler of them.

It runs on any ASGI server that uses asyncio, under any path.
"""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Mapping, MutableMapping
from typing import Any, NamedTuple

from ..runtime.errors import ClosedError

log = logging.getLogger(__name__)


Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
AsgiApp = Callable[[Scope, Receive, Send], Awaitable[None]]

LOGGED_IN = "nvgpu.logged_in"
"""A key of the scope."""
_PROXY_HEADERS = frozenset(("forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-real-ip"))
_ALWAYS = (("cache-control", "no-store"), ("x-content-type-options", "nosniff"))


class Request(NamedTuple):
    """An HTTP request, without its body."""

    method: str
    path: str
    """Below the path at which the app is mounted."""
    query: str
    headers: Mapping[str, str]
    """By lower-case name."""
    is_trusted: bool = False
    """The client is on this machine, or has logged in."""

    def accepts(self, header: str, token: str) -> bool:
        """Whether a header such as `accept` names this token, and does not rule it out with `q=0`."""
        for choice in self.headers.get(header, "").lower().replace(" ", "").split(","):
            name, *parameters = choice.split(";")
            if name == token:
                return not any(parameter.rstrip("0.") == "q=" for parameter in parameters)
        return False


class Response(NamedTuple):
    """A whole HTTP response."""

    status: int
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    headers: tuple[tuple[str, str], ...] = ()

    def with_headers(self, *headers: tuple[str, str]) -> Response:
        return self._replace(headers=self.headers + headers)


Handler = Callable[[Request], Awaitable[Response]]


class App:
    """The ASGI app that answers each HTTP request with the handler's response."""

    def __init__(self, handler: Handler) -> None:
        self._handler = handler

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await send_response(send, await self._respond(read_request(scope)))
        elif scope["type"] == "lifespan":
            for event in ("startup", "shutdown"):
                await receive()
                await send({"type": f"lifespan.{event}.complete"})
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})

    async def _respond(self, request: Request) -> Response:
        try:
            return await self._handler(request)
        except ClosedError:
            return Response(503, b"The monitor is closed.\n")
        except Exception:
            log.exception("a request failed; please report this")
            return Response(500, b"The exporter failed to answer; its log says why.\n")


def read_request(scope: Scope) -> Request:
    values: dict[str, list[str]] = {}
    for name, value in scope["headers"]:
        values.setdefault(name.decode("latin-1"), []).append(value.decode("latin-1"))
    headers = {name: ",".join(parts) for name, parts in values.items()}
    is_trusted = bool(scope.get(LOGGED_IN)) or _is_local(scope, headers)
    query = scope["query_string"].decode("latin-1")
    return Request(scope["method"], _path_below_mount(scope), query, headers, is_trusted)


def _is_local(scope: Scope, headers: Mapping[str, str]) -> bool:
    """A proxy on this machine speaks for someone else."""
    client, server = ((scope.get(end) or ("",))[0].removeprefix("::ffff:") for end in ("client", "server"))
    is_here = client.startswith("127.") or client == "::1" or client == server != ""
    return is_here and _PROXY_HEADERS.isdisjoint(headers)


def by_trust(trusted: Handler, stranger: Handler) -> Handler:
    return lambda request: (trusted if request.is_trusted else stranger)(request)


def _path_below_mount(scope: Scope) -> str:
    """Some servers and routers leave the mount point at the start of the path, and others remove it."""
    path: str = scope["path"]
    mount = scope.get("root_path", "").rstrip("/")
    return (path[len(mount) :] or "/") if f"{path}/".startswith(f"{mount}/") else path


async def send_response(send: Send, response: Response) -> None:
    own = (("content-type", response.content_type), ("content-length", str(len(response.body))))
    headers = [(name.encode(), value.encode()) for name, value in (*_ALWAYS, *own, *response.headers)]
    await send({"type": "http.response.start", "status": response.status, "headers": headers})
    await send({"type": "http.response.body", "body": response.body})


def with_headers(message: Message, *headers: tuple[str, str]) -> Message:
    """The message with more headers, if it is the start of a response."""
    if message["type"] != "http.response.start":
        return message
    return {**message, "headers": [*message["headers"], *((name.encode(), value.encode()) for name, value in headers)]}
