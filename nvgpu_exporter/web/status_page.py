"""The status page's files.

They are all served from `/`, as `?file=NAME`: every other path belongs to the metrics, and a link that is only a
query holds behind any path prefix, with or without its last slash.
"""

from __future__ import annotations

import html
import json
from pathlib import Path

from ..health.actions import ACTIONS, REPAIRS, advice
from ..health.xids import XIDS
from .messages import Request, Response

_PAGE = "status.html"
_TYPES = {
    _PAGE: "text/html; charset=utf-8",
    "status.css": "text/css; charset=utf-8",
    **{f"{name}.js": "text/javascript; charset=utf-8" for name in ("elements", "owners", "gpu", "node", "status")},
    "icon.svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)


class StatusPage:
    """Answers a browser's requests for the page and its files."""

    def __init__(self) -> None:
        self._files = {f"file={name}": _load(name) for name in _TYPES}

    def answer(self, request: Request) -> Response | None:
        """None if the request is not a browser's."""
        if request.query in self._files:
            return self._files[request.query]
        return self._files[f"file={_PAGE}"] if request.accepts("accept", "text/html") else None


def _load(name: str) -> Response:
    text = (Path(__file__).parent / "static" / name).read_text(encoding="utf-8")
    tables = {
        "actions": {action: advice(action) for action in ACTIONS},
        "repairs": REPAIRS,
        "xids": {code: xid.meaning for code, xid in XIDS.items()},
    }
    body = text.replace("{{tables}}", html.escape(json.dumps(tables))).encode()
    return Response(200, body, _TYPES[name], (("content-security-policy", _POLICY), ("vary", "Accept")))
