"""Decides whether a request reaches the routes."""

from __future__ import annotations

import time

from ..messages import Handler, Request, Response
from ..routes import LIVENESS_PATHS
from .config import RateLimit, WebConfig
from .config_file import ConfigFile
from .passwords import Passwords

_NOT_ENCRYPTED = Response(400, b"This exporter speaks HTTPS; only /livez answers plain HTTP.\n")
_NAME_NOT_ALLOWED = Response(403, b"The client certificate has none of the names in client_allowed_sans.\n")
_TOO_MANY = Response(429, b"Too many requests for the rate_limit in the web config.\n")
_NO_LOGIN = Response(401, b"A user name and password are needed.\n").with_headers(
    ("www-authenticate", 'Basic realm="nvgpu-exporter", charset="UTF-8"')
)


class Gate:
    def __init__(self, config_file: ConfigFile, routes: Handler) -> None:
        self._config_file = config_file
        self._routes = routes
        self._passwords = Passwords()
        self._rate_paid_until_seconds = 0.0

    async def __call__(self, request: Request) -> Response:
        config = (await self._config_file.current()).config
        refusal = None if request.path in LIVENESS_PATHS else await self._refusal(request, config)
        response = refusal or await self._routes(request)
        return response.with_headers(*config.http_server_config.headers.items())

    async def _refusal(self, request: Request, config: WebConfig) -> Response | None:
        tls, users = config.tls_server_config, config.basic_auth_users
        if tls and not request.encrypted:
            return _NOT_ENCRYPTED
        if tls and tls.client_allowed_sans and request.certificate_names.isdisjoint(tls.client_allowed_sans):
            return _NAME_NOT_ALLOWED
        if users and not await self._passwords.accept(request.headers.get("authorization", ""), users, request.peer):
            return _NO_LOGIN
        # Last, so that strangers cannot use up the allowance of those who may ask.
        if config.rate_limit and not self._within(config.rate_limit):
            return _TOO_MANY
        return None

    def _within(self, limit: RateLimit) -> bool:
        """Each request books one interval; at most `burst` intervals may be booked ahead."""
        now = time.monotonic()
        booked_seconds = max(0.0, self._rate_paid_until_seconds - now)
        if limit.interval_seconds and booked_seconds > (limit.burst - 1) * limit.interval_seconds:
            return False
        self._rate_paid_until_seconds = now + booked_seconds + limit.interval_seconds
        return True
