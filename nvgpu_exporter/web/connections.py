"""The limits on clients: how many, how slow, how much. uvicorn has no limit on a client that never finishes asking."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

logger = logging.getLogger(__name__)


class Limits(NamedTuple):
    connections: int = 512
    """Half of the usual limit on open files."""
    request_bytes: int = 32 * 1024
    request_seconds: float = 10.0
    """From connecting to the end of the first request, with any TLS handshake."""
    idle_seconds: float = 130.0
    """To take an answer and send the next request. Two of Prometheus's default intervals fit."""


_TOO_LARGE = b"HTTP/1.1 431 Request Header Fields Too Large\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"


class Connection(asyncio.Protocol):
    """Stands between a client and uvicorn's HTTP protocol. While it is the client's turn, a deadline runs."""

    def __init__(self, peer: str, limits: Limits, http: asyncio.Protocol) -> None:
        self.peer = peer
        self.closed = asyncio.Event()
        self.turn_began_seconds = 0.0
        self._limits = limits
        self._http = http
        self._received_bytes = 0
        self._transport: asyncio.Transport | None = None
        self._deadline: asyncio.TimerHandle | None = None
        self._opening: asyncio.Task[Any] | None = None
        self._answering: asyncio.Task[Any] | None = None

    @property
    def is_being_answered(self) -> bool:
        return self._answering is not None

    def opened_by(self, task: asyncio.Task[Any]) -> None:
        """Until there is a transport, dropping the connection means cancelling this task."""
        self._opening = task
        self._wait_for_client(self._limits.request_seconds)

    @contextmanager
    def answering(self) -> Iterator[None]:
        """Our turn. If the client goes away, the calling task is cancelled, so abandoned requests never pile up."""
        self._end_wait()
        self._received_bytes = 0
        self._answering = asyncio.current_task()
        try:
            yield
        finally:
            self._answering = None
            self._wait_for_client(self._limits.idle_seconds)

    def drop(self) -> None:
        self.closed.set()
        self._end_wait()
        if self._transport:
            self._transport.abort()
        elif self._opening:
            self._opening.cancel()

    def _wait_for_client(self, seconds: float) -> None:
        self._end_wait()
        self.turn_began_seconds = time.monotonic()
        if not self.closed.is_set():
            self._deadline = asyncio.get_running_loop().call_later(seconds, self.drop)

    def _end_wait(self) -> None:
        if self._deadline:
            self._deadline.cancel()

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._http.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        assert self._transport
        was_refused = self._received_bytes > self._limits.request_bytes
        self._received_bytes += len(data)
        if self._received_bytes <= self._limits.request_bytes:
            self._http.data_received(data)
        elif self._answering:
            self.drop()
        elif not was_refused:
            # Closing with bytes unread would reset the connection before the client has seen why.
            self._transport.write(_TOO_LARGE)
            self._wait_for_client(min(1.0, self._limits.request_seconds))

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()
        self._end_wait()
        if self._transport:
            self._http.connection_lost(exc)
        if self._answering:
            self._answering.cancel()

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()


class Connections:
    """A newcomer is never turned away: it may be the scrape. The address that holds the most gives one up."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._open: set[Connection] = set()

    def admit(self, connection: Connection) -> None:
        if len(self._open) >= self._limit:
            held = Counter(other.peer for other in self._open)
            first = min(self._open, key=lambda c: (-held[c.peer], c.is_being_answered, c.turn_began_seconds))
            logger.warning("%d HTTP connections are open, which is the limit; closing the oldest", self._limit)
            self.drop(first)
        self._open.add(connection)

    def drop(self, connection: Connection) -> None:
        self._open.discard(connection)
        connection.drop()

    def drop_all(self) -> None:
        for connection in list(self._open):
            self.drop(connection)
