"""A request and a response, as the routes see them."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple


class Request(NamedTuple):
    """An HTTP request, without its body."""

    method: str
    path: str
    """Below the path at which the app is mounted."""
    query: str
    headers: Mapping[str, str]
    """By lower-case name."""
    is_trusted: bool = False
    """The client is on this machine, or has logged in."""

    def accepts(self, header: str, token: str) -> bool:
        """Whether a header such as `accept` names this token, and does not rule it out with `q=0`."""
        for choice in self.headers.get(header, "").lower().replace(" ", "").split(","):
            name, *parameters = choice.split(";")
            if name == token:
                return not any(parameter.rstrip("0.") == "q=" for parameter in parameters)
        return False


class Response(NamedTuple):
    """A whole HTTP response."""

    status: int
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    headers: tuple[tuple[str, str], ...] = ()

    def with_headers(self, *headers: tuple[str, str]) -> Response:
        return self._replace(headers=self.headers + headers)


Handler = Callable[[Request], Awaitable[Response]]
