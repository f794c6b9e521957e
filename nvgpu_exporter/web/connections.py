"""The limits on clients: how many, how slow, how much. uvicorn has no limit on a client that never finishes asking."""

from __future__ import annotations

import asyncio
import ipaddress
import logging
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import Any, NamedTuple

log = logging.getLogger(__name__)


class ConnectionLimits(NamedTuple):
    connections: int = 512
    """Half of the usual limit on open files."""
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
    """Stands between a client and uvicorn's HTTP protocol. While it is the client's turn, a deadline runs."""

    def __init__(self, peer: str, limits: ConnectionLimits, http: asyncio.Protocol) -> None:
        self.peer = peer
        self.certificate_names: frozenset[str] = frozenset()
        self.opened_seconds = time.monotonic()
        self.wire: asyncio.Transport | None = None
        """The socket's transport, below any TLS."""
        self._limits = limits
        self._http = http
        self._received_bytes = 0
        self._transport: asyncio.Transport | None = None
        self._deadline: asyncio.TimerHandle | None = None
        self._holder: asyncio.Task[Any] | None = None
        self._answering: asyncio.Task[Any] | None = None

    @property
    def is_being_answered(self) -> bool:
        return self._answering is not None

    @property
    def unsent_bytes(self) -> int:
        # A TLS transport that is closing may have nothing left to ask.
        tls = self._transport if self._transport is not self.wire else None
        queued_bytes = tls.get_write_buffer_size() if tls and not tls.is_closing() else 0
        return queued_bytes + (self.wire.get_write_buffer_size() if self.wire else 0)

    def held_by(self, task: asyncio.Task[Any]) -> None:
        """The task closes the socket when it is cancelled, at whatever stage."""
        self._holder = task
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
        self._end_wait()
        if self._holder:
            self._holder.cancel()
            self._holder = None

    def _wait_for_client(self, seconds: float) -> None:
        self._end_wait()
        if self._holder:
            self._deadline = asyncio.get_running_loop().call_later(seconds, self.drop)

    def _end_wait(self) -> None:
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        transport.set_write_buffer_limits(_WRITE_AHEAD_BYTES)
        names = (transport.get_extra_info("peercert") or {}).get("subjectAltName", ())
        self.certificate_names = frozenset(_as_go_writes(kind, name) for kind, name in names)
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
        self.drop()
        if self._transport:
            self._http.connection_lost(None)  # Told of a reset, uvicorn would leave its keep-alive timer running.
        if self._answering:
            self._answering.cancel()
        # Both point back here, and the garbage collector does not see how much a TLS session weighs.
        self._transport, self._http = None, asyncio.Protocol()

    def pause_writing(self) -> None:
        self._http.pause_writing()

    def resume_writing(self) -> None:
        self._http.resume_writing()


def _as_go_writes(kind: str, name: Any) -> str:
    """OpenSSL spells `::1` out in full."""
    return ipaddress.ip_address(name.strip()).compressed if kind == "IP Address" and ":" in name else str(name)


class Connections:
    """A newcomer is never turned away: it may be the scrape. The address that holds the most gives one up."""

    def __init__(self, limits: ConnectionLimits) -> None:
        self._limits = limits
        self._open: set[Connection] = set()

    async def wait_for_room(self) -> None:
        """Until one may be closed. Without this grace, a flood would push out every request before its answer."""
        while len(self._open) >= self._limits.connections:
            first = _least_deserving(self._open)
            grace_seconds = _ANSWER_GRACE_SECONDS if first.is_being_answered else _REQUEST_GRACE_SECONDS
            left_seconds = first.opened_seconds + grace_seconds - time.monotonic()
            if left_seconds <= 0:
                return
            await asyncio.sleep(min(left_seconds, _REQUEST_GRACE_SECONDS))

    def admit(self, connection: Connection) -> None:
        if len(self._open) >= self._limits.connections:
            log.warning("%d HTTP connections are open, which is the limit; closing the oldest", len(self._open))
            self.drop(_least_deserving(self._open))
        self._open.add(connection)

    def shed_unsent(self) -> None:
        unsent = {connection: size for connection in self._open if (size := connection.unsent_bytes)}
        while len(unsent) > 1 and sum(unsent.values()) > self._limits.unsent_bytes:
            log.warning("too many HTTP clients are not reading their answers; closing the oldest")
            self.drop(slowest := _least_deserving(unsent))
            del unsent[slowest]

    def drop(self, connection: Connection) -> None:
        self._open.discard(connection)
        connection.drop()

    def drop_all(self) -> None:
        for connection in list(self._open):
            self.drop(connection)


def _least_deserving(connections: Collection[Connection]) -> Connection:
    """The oldest in the largest crowd. Whether a flood stalls or asks, a scrape is either outside it or its newest."""
    crowds: dict[tuple[str, bool], list[Connection]] = {}
    for connection in connections:
        crowds.setdefault((connection.peer, connection.is_being_answered), []).append(connection)
    largest = max(map(len, crowds.values()))
    crowded = (connection for crowd in crowds.values() if len(crowd) == largest for connection in crowd)
    return min(crowded, key=attrgetter("opened_seconds"))
