"""urllib3, with one deadline for each request, from the name lookup to the last byte, and a limit on the answer.

urllib3's own timeout starts again with each byte, and does not cover the lookup. So a request runs on a thread, and
its socket is shut down when the time is up. Import this module only to send a request: urllib3 takes memory.
"""

from __future__ import annotations

import contextlib
import logging
import socket
import ssl
from collections.abc import Iterable, Mapping
from concurrent.futures import TimeoutError as FutureTimeoutError
from typing import Any

import urllib3
from urllib3.exceptions import DecodeError, HTTPError, NewConnectionError, ProtocolError, ProxyError

from .. import __version__
from ..runtime.threads import start_or_run

logging.getLogger("urllib3").propagate = False  # it logs whole URLs, and a query string may hold a token


class HttpConnection:
    """A connection to the server at `origin`. It connects when needed, and follows no redirect. For one thread.

    `route` is the TLS of a direct connection, or pools that know their own TLS and proxy. After a request has
    failed, make a new connection.
    """

    def __init__(
        self, origin: str, route: urllib3.PoolManager | ssl.SSLContext | None, timeout_seconds: float, max_bytes: int
    ) -> None:
        pools = route if isinstance(route, urllib3.PoolManager) else urllib3.PoolManager(ssl_context=route)
        self._origin, self._pools, self._timeout_seconds, self._max_bytes = origin, pools, timeout_seconds, max_bytes
        self._socket: socket.socket | None = None
        self._is_late = False
        pool: Any = pools.connection_from_url(origin)
        pool.ConnectionCls = self._watched(pool.ConnectionCls)
        self._pool = pool

    def exchange(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> tuple[int, bytes]:
        """The status and the uncompressed body. Raises TimeoutError, another OSError, or ValueError."""
        all_headers = urllib3.HTTPHeaderDict({"User-Agent": f"nvgpu/{__version__}", "Accept-Encoding": "gzip"})
        all_headers.update(headers)

        def send() -> tuple[int, bytes]:
            with self._pools.urlopen(
                method,
                self._origin + target,
                body=body,
                headers=all_headers,
                redirect=False,
                retries=False,
                timeout=self._timeout_seconds,
                preload_content=False,
            ) as response:
                return response.status, self._read(response.stream(decode_content=True))

        try:
            return start_or_run(send, "http").result(self._timeout_seconds)
        except FutureTimeoutError:  # before Python 3.11, this is not the built-in one
            self._is_late = True
            if self._socket:
                with contextlib.suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RDWR)
            raise TimeoutError from None
        except HTTPError as error:
            raise _cause(error) from None

    def close(self) -> None:
        self._pool.close()
        self._pools.clear()

    def _watched(self, base: Any) -> type:
        """The pool's class of connection, which also tells us its socket. One that connects too late sends nothing."""

        def connect(connection: Any) -> None:
            base.connect(connection)
            self._socket = connection.sock
            if self._is_late:
                raise TimeoutError

        return type(base.__name__, (base,), {"connect": connect})

    def _read(self, chunks: Iterable[bytes]) -> bytes:
        body = bytearray()
        try:
            for chunk in chunks:
                body += chunk
                if len(body) > self._max_bytes:
                    raise ValueError(f"its answer is larger than the limit of {self._max_bytes // 2**20} MiB")
        except (ProtocolError, urllib3.exceptions.SSLError):
            raise OSError("its answer was cut off before the end") from None
        return bytes(body)


def _cause(error: HTTPError) -> Exception:
    """The system's error within urllib3's, whose text names Python objects and the whole URL."""
    if isinstance(error, urllib3.exceptions.TimeoutError) and not isinstance(error, NewConnectionError):
        return TimeoutError()
    if isinstance(error, DecodeError):
        return ValueError("its compressed answer is damaged")
    cause = error.__cause__ or next((each for each in error.args if isinstance(each, Exception)), None)
    if isinstance(cause, HTTPError):
        cause = _cause(cause)
    if isinstance(error, ProxyError):
        return OSError(f"the proxy failed ({getattr(cause, 'strerror', None) or cause})")
    return cause if isinstance(cause, OSError) else ValueError(f"it does not answer in HTTP: {str(cause).strip()}")
