"""An HTTP connection on which each request has one deadline, from the name lookup to the last byte.

A socket's own timeout starts again with each byte, so it does not limit a server that sends its answer slowly.
"""

from __future__ import annotations

import http.client
import io
import socket
import ssl
import time
import zlib
from collections.abc import Callable, Mapping
from concurrent.futures import TimeoutError as FutureTimeoutError
from typing import Any, NamedTuple

from .. import __version__
from ..runtime.threads import start_or_run

REQUEST_ERRORS = (OSError, ValueError, zlib.error, http.client.HTTPException)
"""What `HttpConnection.exchange` raises. The deadline is a TimeoutError, which is an OSError."""


class HttpAnswer(NamedTuple):
    """A server's status code and its whole body, uncompressed."""

    status: int
    body: bytes


class HttpConnection(http.client.HTTPConnection):
    """A connection to one server, with TLS if `tls` is given. It connects when needed. For one thread."""

    def __init__(self, host: str, port: int, tls: ssl.SSLContext | None, timeout_seconds: float, max_bytes: int):
        super().__init__(host, port)
        self.default_port = http.client.HTTPS_PORT if tls else http.client.HTTP_PORT  # left out of the Host header
        self._tls, self._timeout_seconds, self._max_bytes = tls, timeout_seconds, max_bytes
        self._deadline_seconds = 0.0

    def exchange(self, method: str, target: str, headers: Mapping[str, str], body: bytes | None = None) -> HttpAnswer:
        """Send one request and read its answer. Raises one of REQUEST_ERRORS."""
        self._deadline_seconds = time.monotonic() + self._timeout_seconds
        try:
            self.request(method, target, body, {"User-Agent": f"nvgpu/{__version__}", **headers})
            with self.getresponse() as response:
                return HttpAnswer(response.status, self._read_body(response))
        except BaseException:
            self.close()  # the rest of this answer must not be read as the next one
            raise

    def connect(self) -> None:
        sock = self._connect_tcp()
        try:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            if self._tls:
                sock.settimeout(self._seconds_left())  # Python applies it to the whole handshake
                sock = self._tls.wrap_socket(sock, server_hostname=self.host)
        except BaseException:
            sock.close()
            raise
        self.sock = _DeadlineSocket(sock, self._seconds_left)

    def _connect_tcp(self) -> socket.socket:
        *others, last = self._look_up()
        for address in others:
            try:
                return socket.create_connection(address, self._seconds_left())
            except OSError:
                continue
        return socket.create_connection(last, self._seconds_left())

    def _look_up(self) -> list[tuple[str, int]]:
        """The host's IP addresses. The system's lookup has no timeout, so a name is looked up on a thread."""

        def addresses(flags: int = 0) -> list[tuple[str, int]]:
            found = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM, flags=flags)
            return [(socket.getnameinfo(each[4], socket.NI_NUMERICHOST)[0], self.port) for each in found]

        try:
            return addresses(socket.AI_NUMERICHOST)
        except socket.gaierror:
            pass
        try:
            return start_or_run(addresses, "name-lookup").result(self._seconds_left())
        except FutureTimeoutError:  # before Python 3.11, this is not the built-in one
            raise TimeoutError from None

    def _seconds_left(self) -> float:
        if (seconds := self._deadline_seconds - time.monotonic()) <= 0:
            raise TimeoutError
        return seconds

    def _read_body(self, response: http.client.HTTPResponse) -> bytes:
        body = response.read(self._max_bytes + 1)
        if len(body) <= self._max_bytes and response.getheader("Content-Encoding") == "gzip":
            body = zlib.decompressobj(16 + zlib.MAX_WBITS).decompress(body, self._max_bytes + 1)
        if len(body) > self._max_bytes:
            raise ValueError(f"its answer is larger than the limit of {self._max_bytes // 2**20} MiB")
        return body


class _DeadlineSocket:
    """The part of a socket that http.client uses. Each send and receive gets only the time that is left."""

    def __init__(self, sock: socket.socket, seconds_left: Callable[[], float]) -> None:
        self._sock, self._seconds_left = sock, seconds_left

    def sendall(self, data: bytes) -> None:
        unsent = memoryview(data)
        while unsent:
            self._sock.settimeout(self._seconds_left())
            unsent = unsent[self._sock.send(unsent) :]

    def makefile(self, _mode: str) -> io.BufferedReader:
        return io.BufferedReader(_DeadlineReader(self._sock, self._seconds_left))

    def close(self) -> None:
        self._sock.close()


class _DeadlineReader(io.RawIOBase):
    """Reads a socket. Each read gets only the time that is left."""

    def __init__(self, sock: socket.socket, seconds_left: Callable[[], float]) -> None:
        self._sock, self._seconds_left = sock, seconds_left
        self._file = sock.makefile("rb", buffering=0)  # keeps the socket open until the answer has been read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        self._sock.settimeout(self._seconds_left())
        return self._file.readinto(buffer)

    def close(self) -> None:
        self._file.close()
        super().close()
