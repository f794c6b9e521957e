"""Applies the web config to each request: TLS, client names, passwords, the rate limit and extra headers."""

from __future__ import annotations

import time

from ..asgi import (
    LOGGED_IN,
    AsgiApp,
    Message,
    Receive,
    Request,
    Response,
    Scope,
    Send,
    read_request,
    send_response,
    with_headers,
)
from ..connections import Connection
from ..routes import LIVENESS_PATHS
from .config import RateLimit, WebConfig
from .config_file import ConfigFile
from .passwords import PasswordChecker

_NOT_ENCRYPTED = Response(400, b"This exporter speaks HTTPS; only /livez answers plain HTTP.\n")
_NAME_NOT_ALLOWED = Response(403, b"The client certificate has none of the names in client_allowed_sans.\n")
_TOO_MANY = Response(429, b"Too many requests for the rate_limit in the web config.\n")
_NO_LOGIN = Response(401, b"A user name and password are needed.\n").with_headers(
    ("www-authenticate", 'Basic realm="nvgpu-exporter", charset="UTF-8"')
)


class AuthMiddleware:
    """ASGI middleware for our own server that refuses the requests which the web config does not allow."""

    def __init__(self, config_file: ConfigFile, app: AsgiApp) -> None:
        self._config_file = config_file
        self._app = app
        self._passwords = PasswordChecker()
        self._reserved_until_seconds = 0.0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        config, request = (await self._config_file.current()).config, read_request(scope)

        async def send_with_headers(message: Message) -> None:
            await send(with_headers(message, *config.http_server_config.headers.items()))

        if request.path not in LIVENESS_PATHS and (refusal := await self._refusal(scope, request, config)):
            await send_response(send_with_headers, refusal)
        else:
            scope[LOGGED_IN] = bool(config.basic_auth_users) or scope["state"]["connection"].has_certificate
            await self._app(scope, receive, send_with_headers)

    async def _refusal(self, scope: Scope, request: Request, config: WebConfig) -> Response | None:
        connection: Connection = scope["state"]["connection"]
        tls, users = config.tls_server_config, config.basic_auth_users
        if tls and scope["scheme"] != "https":
            return _NOT_ENCRYPTED
        if tls and tls.client_allowed_sans and connection.certificate_names.isdisjoint(tls.client_allowed_sans):
            return _NAME_NOT_ALLOWED
        authorization = request.headers.get("authorization", "")
        if users and not await self._passwords.accept(authorization, users, connection.peer):
            return _NO_LOGIN
        # Last, so that refused requests do not count towards the rate limit.
        if config.rate_limit and not self._within(config.rate_limit):
            return _TOO_MANY
        return None

    def _within(self, limit: RateLimit) -> bool:
        """Each request reserves one interval. At most `burst` intervals may be reserved ahead."""
        now = time.monotonic()
        reserved_seconds = max(0.0, self._reserved_until_seconds - now)
        if limit.interval_seconds and reserved_seconds > (limit.burst - 1) * limit.interval_seconds:
            return False
        self._reserved_until_seconds = now + reserved_seconds + limit.interval_seconds
        return True
