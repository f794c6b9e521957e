"""The ASGI app: between uvicorn's messages and our requests and responses."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable
from email.utils import formatdate
from typing import Any

from .connections import Connection, Connections
from .messages import Handler, Request, Response

logger = logging.getLogger(__name__)

_ALWAYS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}


class App:
    def __init__(self, handler: Handler, connections: Connections) -> None:
        self._handler = handler
        self._connections = connections

    async def __call__(self, scope: dict[str, Any], _: object, send: Callable[[Any], Awaitable[None]]) -> None:
        connection: Connection = scope["state"]["connection"]
        try:
            with connection.answering():
                response = await self._respond(_request(scope, connection))
        except asyncio.CancelledError:
            return  # The client has gone. uvicorn would log this as our fault.
        own = {"content-type": response.content_type, "content-length": str(len(response.body))}
        headers = [*(_ALWAYS | own | {"date": formatdate(usegmt=True)}).items(), *response.headers]
        encoded = [(name.encode(), value.encode()) for name, value in headers]
        await send({"type": "http.response.start", "status": response.status, "headers": encoded})
        await send({"type": "http.response.body", "body": response.body})
        if connection.unsent_bytes:
            self._connections.shed_unsent()

    async def _respond(self, request: Request) -> Response:
        try:
            return await self._handler(request)
        except Exception:
            logger.exception("a request failed; please report this")
            return Response(500, b"The exporter failed to answer; its log says why.\n")


def _request(scope: dict[str, Any], connection: Connection) -> Request:
    values: dict[str, list[str]] = {}
    for name, value in scope["headers"]:
        values.setdefault(name.decode("latin-1"), []).append(value.decode("latin-1"))
    headers = {name: ",".join(parts) for name, parts in values.items()}
    query = scope["query_string"].decode("latin-1")
    encrypted = scope["scheme"] == "https"
    return Request(
        scope["method"], scope["path"], query, headers, connection.peer, encrypted, connection.certificate_names
    )
