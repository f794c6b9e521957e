"""Limits on the number, time and memory of connections. uvicorn has no timeout for a request that never ends."""

from __future__ import annotations

import asyncio
import ipaddress
import logging
import resource
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import Any, NamedTuple

log = logging.getLogger(__name__)


class ConnectionLimits(NamedTuple):
    """What the server allows its clients."""

    connections: int = 512
    """Lowered to half of the limit on open files, so that the driver, /proc and the disk can still be reached."""
    request_bytes: int = 32 * 1024
    request_seconds: float = 10.0
    """From connecting to the end of the first request, with any TLS handshake."""
    idle_seconds: float = 130.0
    """To take an answer and send the next request. Two of Prometheus's default intervals fit."""
    unsent_bytes: int = 32 * 2**20
    """Answers that clients have not taken yet, over all connections."""


_REQUEST_GRACE_SECONDS = 0.25
_ANSWER_GRACE_SECONDS = 1.0
_WRITE_AHEAD_BYTES = 16 * 1024
_TOO_LARGE = b"HTTP/1.1 431 Request Header Fields Too Large\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"


class Connection(asyncio.Protocol):
    """A client's connection, in front of uvicorn's HTTP protocol. A deadline runs whenever we wait for the client."""

    def __init__(self, peer: str, limits: ConnectionLimits, http: asyncio.Protocol) -> None:
        self.peer = peer
        self.certificate_names: frozenset[str] = frozenset()
        self.has_certificate = False
        self.opened_seconds = time.monotonic()
        self.tcp_transport: asyncio.Transport | None = None
        """The socket's transport, below any TLS."""
        self._limits = limits
        self._http = http
        self._received_bytes = 0
        self._transport: asyncio.Transport | None = None
        self._deadline: asyncio.TimerHandle | None = None
        self._task: asyncio.Task[Any] | None = None
        self._answering: asyncio.Task[Any] | None = None

    @property
    def is_being_answered(self) -> bool:
        return self._answering is not None

    @property
    def unsent_bytes(self) -> int:
        # A TLS transport that is closing may raise if it is asked.
        tls = self._transport if self._transport is not self.tcp_transport else None
        queued_bytes = tls.get_write_buffer_size() if tls and not tls.is_closing() else 0
        return queued_bytes + (self.tcp_transport.get_write_buffer_size() if self.tcp_transport else 0)

    def set_task(self, task: asyncio.Task[Any]) -> None:
        """Give it the task that owns the socket, and closes it when cancelled."""
        self._task = task
        self._set_deadline(self._limits.request_seconds)

    @contextmanager
    def answering(self) -> Iterator[None]:
        """Stops the deadline. If the client goes away, the calling task is cancelled, so requests never pile up."""
        self._cancel_deadline()
        self._received_bytes = 0
        self._answering = asyncio.current_task()
        try:
            yield
        finally:
            self._answering = None
            self._set_deadline(self._limits.idle_seconds)

    def drop(self) -> None:
        self._cancel_deadline()
        if self._task:
            self._task.cancel()
            self._task = None

    def _set_deadline(self, seconds: float) -> None:
        self._cancel_deadline()
        if self._task:
            self._deadline = asyncio.get_running_loop().call_later(seconds, self.drop)

    def _cancel_deadline(self) -> None:
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        transport.set_write_buffer_limits(_WRITE_AHEAD_BYTES)
        certificate = transport.get_extra_info("peercert") or {}  # empty unless it was verified
        names, self.has_certificate = certificate.get("subjectAltName", ()), bool(certificate)
        self.certificate_names = frozenset(_canonical_name(kind, name) for kind, name in names)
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
            self._set_deadline(min(1.0, self._limits.request_seconds))

    def connection_lost(self, exc: Exception | None) -> None:
        self.drop()
        if self._transport:
            self._http.connection_lost(None)  # Told of a reset, uvicorn would leave its keep-alive timer running.
        if self._answering:
            self._answering.cancel()
        # Break the reference cycles now: the garbage collector does not know how large a TLS session is.
        self._transport, self._http = None, asyncio.Protocol()

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()


def _canonical_name(kind: str, name: Any) -> str:
    """A certificate's name as the exporter-toolkit compares it. OpenSSL writes `::1` in full."""
    return ipaddress.ip_address(name.strip()).compressed if kind == "IP Address" and ":" in name else str(name)


class Connections:
    """The open connections. At the limit an old one is closed, and never the new one, which may be the scrape."""

    def __init__(self, limits: ConnectionLimits) -> None:
        max_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._limits = limits._replace(connections=min(limits.connections, max_files // 2))
        self._open: set[Connection] = set()

    async def wait_for_room(self) -> None:
        """Wait until a connection is old enough to be closed. Otherwise a flood would close each before its answer."""
        while len(self._open) >= self._limits.connections:
            first = _first_to_close(self._open)
            grace_seconds = _ANSWER_GRACE_SECONDS if first.is_being_answered else _REQUEST_GRACE_SECONDS
            left_seconds = first.opened_seconds + grace_seconds - time.monotonic()
            if left_seconds <= 0:
                return
            await asyncio.sleep(min(left_seconds, _REQUEST_GRACE_SECONDS))

    def admit(self, connection: Connection) -> None:
        if len(self._open) >= self._limits.connections:
            log.warning("%d HTTP connections are open, which is the limit; closing the oldest", len(self._open))
            self.drop_one()
        self._open.add(connection)

    def drop_one(self) -> None:
        if self._open:
            self.drop(_first_to_close(self._open))

    def limit_unsent_bytes(self) -> None:
        unsent = {connection: size for connection in self._open if (size := connection.unsent_bytes)}
        while len(unsent) > 1 and sum(unsent.values()) > self._limits.unsent_bytes:
            log.warning("too many HTTP clients are not reading their answers; closing the oldest")
            self.drop(slowest := _first_to_close(unsent))
            del unsent[slowest]

    def drop(self, connection: Connection) -> None:
        self._open.discard(connection)
        connection.drop()

    def drop_all(self) -> None:
        for connection in list(self._open):
            self.drop(connection)


def _first_to_close(connections: Collection[Connection]) -> Connection:
    """The oldest connection of the address that has the most, so that a flood cannot lock out a scraper.

    Idle and active connections are counted apart, since a flood can come from the scraper's own address.
    """
    groups: dict[tuple[str, bool], list[Connection]] = {}
    for connection in connections:
        groups.setdefault((connection.peer, connection.is_being_answered), []).append(connection)
    largest = max(map(len, groups.values()))
    candidates = (connection for group in groups.values() if len(group) == largest for connection in group)
    return min(candidates, key=attrgetter("opened_seconds"))
