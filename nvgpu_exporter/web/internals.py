"""The only module that uses private interfaces of uvicorn and asyncio. Each serves a limit in docs/http.md.

- uvicorn's `H11Protocol`: its public `Server` accepts connections by itself. It has no timeout for an unfinished
  request, refuses new clients at its limit, sees a connection only after the TLS handshake, and wakes ten times a
  second. pyproject.toml limits uvicorn to the versions that were tested.
- asyncio's `SSLProtocol`: with the public `ssl=` argument, each connection takes a 256 KiB buffer, and the TCP
  transport is hidden, so the bytes that a client has not read could not be counted.
"""

from __future__ import annotations

import asyncio
import logging
import ssl
from asyncio.sslproto import SSLProtocol
from typing import Any

from uvicorn.config import Config
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState

from .asgi import AsgiApp
from .connections import Connection, ConnectionLimits

log = logging.getLogger(__name__)


class HttpProtocols:
    """A factory of uvicorn's HTTP/1.1 protocol objects, one for each connection, which all run the same app."""

    def __init__(self, app: AsgiApp, limits: ConnectionLimits) -> None:
        self._state = ServerState()
        self._config = Config(
            app,
            interface="asgi3",
            http="h11",
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",  # its warnings are about what clients send
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=int(limits.idle_seconds) + 1,
            h11_max_incomplete_event_size=limits.request_bytes,
        )

    def create(self, state: dict[str, Any]) -> asyncio.Protocol:
        """The app gets a copy of `state` with each request, as `scope["state"]`."""
        return H11Protocol(config=self._config, server_state=self._state, app_state=state)

    @property
    def tasks(self) -> set[asyncio.Task[None]]:
        """One for each request in progress."""
        return self._state.tasks


class TlsLayer(SSLProtocol):
    """TLS over a connection that we have already accepted, so that our limits cover the handshake too."""

    max_size = 16 * 1024

    def __init__(self, connection: Connection, context: ssl.SSLContext) -> None:
        loop = asyncio.get_running_loop()
        handshake: asyncio.Future[None] = loop.create_future()
        handshake.add_done_callback(self._log_failure)
        super().__init__(loop, connection, context, handshake, server_side=True)
        self._connection = connection

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self._connection.drop()  # asyncio does not tell it about a failed handshake

    def _log_failure(self, handshake: asyncio.Future[None]) -> None:
        error = handshake.exception()
        if isinstance(error, ssl.SSLError):
            reason = getattr(error, "verify_message", "") or (error.reason or "error").lower().replace("_", " ")
            log.warning("TLS handshake with %s failed: %s", self._connection.peer, reason, extra={"once": reason})
