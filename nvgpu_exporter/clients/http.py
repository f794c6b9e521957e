"""The HTTP client: addresses, TLS and auth, and errors that say what to try."""

from __future__ import annotations

import base64
import contextlib
import json
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from urllib.parse import parse_qsl, quote, unquote_to_bytes, urlencode, urlsplit

from ..model import NodeHistory, Snapshot
from ..model.json import decode
from ..runtime.errors import UserError
from ..runtime.logs import printable

if TYPE_CHECKING:
    from urllib3 import PoolManager

EXPORTER_PORT = 9445
MAX_BYTES = 64 * 2**20
_SNAPSHOT_PATH, _EVENTS_PATH = "/api/v1/snapshot", "/api/v1/events"
_FORM_HEADERS = {"Content-Type": "application/x-www-form-urlencoded"}
_HINTS = {
    401: "; check --remote.username and --remote.password-file, or --remote.header",
    404: "; check the URL",
    **dict.fromkeys((301, 302, 303, 307, 308), "; redirects are not followed, so give the final URL"),
}
_SHORTEST_SECRET = 4

T = TypeVar("T")


class HttpAnswer(NamedTuple):
    """A server's status code and its whole body, uncompressed."""

    status: int
    body: bytes


class RemoteError(UserError):
    """The server could not be reached, or its answer is of no use. The message names it, without its password."""

    def __init__(self, message: str, status: int = 0) -> None:
        """`status` is that of an HTTP error."""
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Address:
    """A server's base URL."""

    scheme: str
    host: str
    port: int
    path: str = ""
    login: str = field(default="", repr=False)
    """`user:password`, if the URL had them."""
    query: str = field(default="", repr=False)
    """The URL's query string, which goes with each request. It is never shown, since it may hold a token."""

    @classmethod
    def parse(cls, url: str, default_port: int = EXPORTER_PORT) -> Address:
        """A URL, or `host[:port]`, which means HTTP on `default_port`. Raises UserError."""
        url = url.strip()
        has_scheme = "://" in url
        if re.search(r"[/?#].*@", url.split("://", 1)[-1]):  # the rest of a password would be read as the path
            raise UserError("a URL has an @ after its host; percent-encode each / ? # of a password, and any later @")
        try:
            parts = urlsplit(url if has_scheme else f"http://{url}")
            port = parts.port or ({"http": 80, "https": 443}.get(parts.scheme) if has_scheme else default_port)
            host = (parts.hostname or ("localhost" if parts.port else "")).encode("idna").decode()
            path = quote(parts.path.rstrip("/"), safe="/%:@")
            query = quote(parts.query, safe="/%:&=+,;")
        except ValueError:
            port = None
        if not port or parts.scheme not in ("http", "https") or not host or " " in host or not host.isprintable():
            shown = printable(url.rpartition("@")[2].partition("?")[0][:200])
            raise UserError(f"'{shown}' is not an address; write it like node-7:{default_port} or https://node-7/gpu")
        try:
            login = unquote_to_bytes(f"{parts.username}:{parts.password or ''}").decode()
        except UnicodeError:
            raise UserError(f"the user name or password in the URL of {host} is not UTF-8") from None
        return cls(parts.scheme, host, port, path, login if parts.username else "", query)

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"

    def with_query(self, target: str) -> str:
        """A request's path and query, with this address's query string added."""
        return f"{target}{'&' if '?' in target else '?'}{self.query}" if self.query else target

    def __str__(self) -> str:
        return self.origin + self.path


def basic_authorization(login: str) -> str:
    return f"Basic {base64.b64encode(login.encode()).decode()}"


def tls_context(ca_file: Path | None, cert_file: Path | None, key_file: Path | None) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise UserError(f"cannot load the CA certificate {ca_file}: {explain(error)}") from None
    try:
        if cert_file:
            context.load_cert_chain(cert_file, key_file, password="")  # without a password, OpenSSL would prompt
    except OSError as error:
        raise UserError(f"cannot load the client certificate {cert_file} and its key: {explain(error)}") from None
    return context


@dataclass(frozen=True)
class Client:
    """An HTTP client with a total deadline and a size limit for each request. Any thread may use it.

    It follows no redirect and ignores the system's proxy, so secrets go only to the server that the user named.
    """

    timeout_seconds: float = 5.0
    authorization: str = field(default="", repr=False)
    tls: ssl.SSLContext | None = None
    ca_flag: str = "--remote.ca-file"
    """What an error tells the user to check when the server's certificate is not trusted."""
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Sent with each request. Their values are secrets."""
    pools: PoolManager | None = None
    """A kubeconfig's TLS and proxy, in place of `tls`. Only one thread may then use the client."""

    def snapshot(self, address: Address) -> Snapshot:
        """A running exporter's snapshot. The address may be that of its /metrics. Raises RemoteError."""
        return self._from_exporter(address, _SNAPSHOT_PATH, Snapshot, "snapshot")

    def history(self, address: Address) -> NodeHistory:
        """Like `snapshot`, for its events."""
        return self._from_exporter(address, _EVENTS_PATH, NodeHistory, "history")

    def _from_exporter(self, address: Address, path: str, kind: type[T], name: str) -> T:
        data = self._json(address, address.path.removesuffix("/metrics").removesuffix(path) + path)
        try:
            return decode(kind, data, name)
        except ValueError as error:
            raise RemoteError(f"{address} sent no {name} of nvgpu-exporter's: {printable(str(error))}") from None

    def get_json(self, address: Address, path: str, query: Mapping[str, str] | None = None) -> Any:
        """The JSON at a path below the address. Raises RemoteError."""
        return self._json(address, address.path + path + (f"?{urlencode(query)}" if query else ""))

    def post_form(self, address: Address, path: str, form: Mapping[str, str]) -> Any:
        """Like `get_json`, for a query that may be too long for a URL."""
        return self._json(address, address.path + path, urlencode(form).encode())

    def request(
        self,
        address: Address,
        method: str,
        target: str,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> HttpAnswer:
        """Any request, on a new connection. `target` is the whole path and query. An HTTP error is no RemoteError."""
        from .connection import HttpConnection

        own = {"Accept": "application/json"}
        if authorization := self._authorization(address):
            own["Authorization"] = authorization
        tls = (self.tls or tls_context(None, None, None)) if address.scheme == "https" and not self.pools else None
        try:
            with contextlib.closing(
                HttpConnection(address.origin, self.pools or tls, self.timeout_seconds, MAX_BYTES)
            ) as to:
                all_headers = {**own, **self.headers, **(headers or {})}
                return HttpAnswer(*to.exchange(method, address.with_query(target), all_headers, body))
        except TimeoutError:
            raise RemoteError(f"{address} did not answer within {self.timeout_seconds:g} s") from None
        except (OSError, ValueError) as error:
            raise RemoteError(f"cannot read {address}: {explain(error, self.ca_flag)}") from None

    def _authorization(self, address: Address) -> str:
        return basic_authorization(address.login) if address.login else self.authorization

    def _json(self, address: Address, target: str, form: bytes | None = None) -> Any:
        if form is None:
            status, body = self.request(address, "GET", target)
        else:
            status, body = self.request(address, "POST", target, form, _FORM_HEADERS)
        data = parse_json(body)
        if status != 200:
            why = self._refusal(address, status, body, data)
            raise RemoteError(f"{address} answered with HTTP {status}{why}", status)
        if data is None and body.startswith(b"{"):  # an answer that states no length can end anywhere
            raise RemoteError(f"cannot read {address}: its answer was cut off before the end, or is damaged")
        if data is None:
            raise RemoteError(f"{address} did not answer with JSON; check the URL")
        return data

    def _refusal(self, address: Address, status: int, body: bytes, data: Any) -> str:
        """The server's reason: Prometheus gives it in JSON, and Mimir in plain text. A web page is not shown."""
        if isinstance(data, dict) and isinstance(data.get("error"), str):
            return f": {self._redact(address, data['error'])}"
        text = " ".join(body[:10_000].decode(errors="replace").split())
        is_plain = text and not text.startswith("<") and status >= 400
        return _HINTS.get(status, "") + (f" (it said: {self._redact(address, text)})" if is_plain else "")

    def _redact(self, address: Address, text: str) -> str:
        """A server's words, shortened, and without what it repeats of our secrets."""
        values = [self._authorization(address), *self.headers.values(), address.query]
        values += [value.partition(" ")[2] for value in values] + [value for _, value in parse_qsl(address.query)]
        for secret in sorted(values, key=len, reverse=True):
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "***")
        return printable(text[:300])


def parse_json(body: bytes) -> Any:
    """None if the body is not JSON."""
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return None


def explain(error: Exception, ca_flag: str = "--remote.ca-file") -> str:
    """Why a connection failed, in a few words."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message}); see {ca_flag}"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({(error.reason or 'bad or encrypted PEM').lower().replace('_', ' ')})"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return printable(str(error)[:200]) or type(error).__name__
