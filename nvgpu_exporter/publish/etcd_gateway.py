"""Calls etcd v3 through the JSON gateway that each member serves on its client port."""

from __future__ import annotations

import contextlib
import json
import ssl
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ..clients.connection import HttpConnection
from ..clients.http import Address, explain, parse_json
from ..runtime.errors import UserError
from .credentials import Credentials
from .rounds import PublishError

_PORT = 2379
_MAX_ANSWER_BYTES = 4 * 2**20
_AUTH_IS_OFF = "authentication is not enabled"
_CLOSED = (ConnectionResetError, BrokenPipeError, ssl.SSLEOFError)
_NOT_TLS = ("UNEXPECTED_EOF_WHILE_READING", "WRONG_VERSION_NUMBER")
_LOG_IN_AGAIN = ("invalid auth token", "revision of auth store is old", "user name is empty")


class EtcdError(PublishError):
    """etcd refused a call. The message is etcd's own, since its status codes do not tell the causes apart."""


def parse_endpoint(text: str, credentials: Credentials) -> Address:
    """Without a scheme, it is HTTPS if there is a certificate to use. Raises UserError."""
    try:
        address = Address.parse(text, _PORT)
    except UserError:
        raise UserError(f"{text[:200]!r} is not an address; write it like etcd-1:2379 or https://etcd-1:2379") from None
    if not credentials.wants_tls or address.scheme == "https":
        return address
    if "://" in text:
        raise UserError(f"{address} would not use the etcd certificates that are set; write https://")
    return replace(address, scheme="https")


class Gateway:
    """A client of one etcd member. For one thread."""

    def __init__(self, address: Address, credentials: Credentials, timeout_seconds: float) -> None:
        self.address = address
        self._credentials, self._timeout_seconds = credentials, timeout_seconds
        self._connection: HttpConnection | None = None
        self._tls: ssl.SSLContext | None = None
        self._token: str | None = None
        """None before the login; empty where the server needs none."""

    @contextlib.contextmanager
    def connected(self) -> Iterator[None]:
        """The calls within share a connection. It is not kept idle, where a firewall might drop it unseen."""
        try:
            yield
        except Exception:
            self._token, self._tls = None, None
            raise
        finally:
            if self._connection:
                self._connection.close()
                self._connection = None

    def call(self, method: str, request: Mapping[str, object]) -> dict[str, Any]:
        """Raises UserError."""
        if self._token is not None:
            try:
                return self._post(method, request, self._token)
            except EtcdError as error:
                if not (self._credentials.username and str(error).endswith(_LOG_IN_AGAIN)):
                    raise
        self._token = self._log_in() if self._credentials.username else ""
        return self._post(method, request, self._token)

    def _log_in(self) -> str:
        login = {"name": self._credentials.username, "password": self._credentials.password()}
        try:
            token = self._post("auth/authenticate", login, token="").get("token")
        except EtcdError as error:
            if str(error).endswith(_AUTH_IS_OFF):
                return ""
            raise
        if not (isinstance(token, str) and token.isascii() and token.isprintable()):
            raise PublishError("its answer to the login has no token")
        return token

    def _post(self, method: str, request: Mapping[str, object], token: str) -> dict[str, Any]:
        headers = {"Content-Type": "application/json", **({"Authorization": token} if token else {})}
        status, body = self._exchange(f"{self.address.path}/v3/{method}", json.dumps(request).encode(), headers)
        answer = parse_json(body)
        if not isinstance(answer, dict):
            said = body[:150].decode(errors="replace").strip()
            raise PublishError(f"HTTP {status} is no answer of etcd's JSON gateway (3.4 or later): {said}")
        if status != 200:
            raise EtcdError(str(answer.get("message") or f"HTTP {status}")[:300].removeprefix("etcdserver: "))
        return answer

    def _exchange(self, target: str, body: bytes, headers: Mapping[str, str]) -> tuple[int, bytes]:
        if self._tls is None and self.address.scheme == "https":
            self._tls = self._credentials.tls()
        try:
            self._connection = self._connection or HttpConnection(
                self.address.origin, self._tls, self._timeout_seconds, _MAX_ANSWER_BYTES
            )
            return self._connection.exchange("POST", self.address.with_query(target), headers, body)
        except TimeoutError:
            raise PublishError(f"no answer within {self._timeout_seconds:g} s") from None
        except (OSError, ValueError) as error:
            raise PublishError(self._explain(error)) from None

    def _explain(self, error: Exception) -> str:
        """etcd answers the wrong scheme only by closing the connection, which shows as one of several errors."""
        is_plain = self.address.scheme == "http"
        advice = "if it serves TLS, write https://" if is_plain else "if it does not serve TLS, write http://"
        if isinstance(error, _CLOSED):
            return f"it closed the connection ({advice})"
        cause = explain(error, "--etcd.ca-file")
        return f"{cause} ({advice})" if getattr(error, "reason", "") in _NOT_TLS else cause
