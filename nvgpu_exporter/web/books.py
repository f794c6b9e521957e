"""The routes that read the node's books."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Collection
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl

from ..books.answers import NOT_FOUND, UNAVAILABLE, NoAnswerError
from .asgi import Request, Response

if TYPE_CHECKING:
    from ..books.keeper import Bookkeeper

BOOKS_PATHS = tuple(f"/api/v1/{topic}" for topic in ("readings", "usage", "job", "verdicts"))
_WAIT_SECONDS = 15.0


async def ask_books(books: Bookkeeper | None, labels: Collection[str], request: Request) -> Response:
    """`labels` are the owner labels that this client may see."""
    try:
        if books is None:
            raise NoAnswerError(NOT_FOUND, "this program keeps no books; give it a state folder")
        reply = books.ask(request.path.rpartition("/")[2], dict(parse_qsl(request.query)), labels)
        return Response(200, await asyncio.wait_for(asyncio.wrap_future(reply), _WAIT_SECONDS), "application/json")
    except asyncio.TimeoutError:
        return _error(UNAVAILABLE, "the books are busy, or their disk does not answer; try again later")
    except NoAnswerError as error:
        return _error(error.status, str(error))


def _error(status: int, message: str) -> Response:
    return Response(status, json.dumps({"error": message}).encode() + b"\n", "application/json")
