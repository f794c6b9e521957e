"""The status page's files.

They are all served from `/`, as `?file=NAME`: every other path belongs to the metrics, and a link that is only a
query holds behind any path prefix, with or without its last slash.
"""

from __future__ import annotations

import html
import json
from pathlib import Path

from ..health.xids import XIDS
from .asgi import Request, Response

_PAGE = "status.html"
_FOLDER = Path(__file__).parent / "static"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)


class StatusPage:
    """Answers a browser's requests for the page and its files."""

    def __init__(self) -> None:
        self._files = {f"file={path.name}": _load(path) for path in _FOLDER.iterdir() if path.suffix in _TYPES}

    def answer(self, request: Request) -> Response | None:
        """None if the request is not a browser's."""
        if request.query in self._files:
            return self._files[request.query]
        return self._files[f"file={_PAGE}"] if request.accepts("accept", "text/html") else None


def _load(path: Path) -> Response:
    xids = json.dumps({code: xid.meaning for code, xid in XIDS.items()})
    body = path.read_text(encoding="utf-8").replace("{{xids}}", html.escape(xids)).encode()
    headers = (("content-security-policy", _POLICY), ("vary", "Accept"))
    return Response(200, body, f"{_TYPES[path.suffix]}; charset=utf-8", headers)
