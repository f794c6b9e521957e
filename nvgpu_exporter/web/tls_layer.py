"""TLS over a connection that we already hold, so that our limits cover the handshake too."""

from __future__ import annotations

import asyncio
import logging
import ssl
from asyncio.sslproto import SSLProtocol

from .connections import Connection

log = logging.getLogger(__name__)

HANDSHAKE_BYTE = b"\x16"
"""The first byte of TLS. No HTTP request starts with it."""


class TlsLayer(SSLProtocol):
    max_size = 16 * 1024  # asyncio would fill 256 KiB for each connection.

    def __init__(self, connection: Connection, context: ssl.SSLContext) -> None:
        loop = asyncio.get_running_loop()
        handshake: asyncio.Future[None] = loop.create_future()
        handshake.add_done_callback(self._report)
        super().__init__(loop, connection, context, handshake, server_side=True)
        self._connection = connection

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self._connection.drop()  # asyncio tells it nothing of a failed handshake.

    def _report(self, handshake: asyncio.Future[None]) -> None:
        error = handshake.exception()
        if isinstance(error, ssl.SSLError):
            reason = getattr(error, "verify_message", "") or (error.reason or "error").lower().replace("_", " ")
            log.warning("TLS handshake with %s failed: %s", self._connection.peer, reason, extra={"once": reason})
