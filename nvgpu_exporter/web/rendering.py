"""Turns snapshots into response bodies off the event loop, doing the work once for all who wait."""

from __future__ import annotations

import asyncio
import zlib
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Executor

from ..model import Snapshot
from .messages import Response

Render = Callable[[Snapshot, str], tuple[bytes, str]]
"""(snapshot, Accept header) to (body, content type)."""

MAX_FORMATS = 8
"""Different Accept headers in progress at once. Further ones get the default format, which every scraper reads."""

_Format = tuple[str, bool]


class Renderer:
    """A request that had to wait is given the newest snapshot, so a flood costs one rendering for each format."""

    def __init__(self, render: Render, thread: Executor) -> None:
        self._render = render
        self._thread = thread
        self._turn = asyncio.Lock()
        self._newest: tuple[int, Snapshot] | None = None
        self._waiting: Counter[_Format] = Counter()
        self._rendered: dict[_Format, tuple[int, Response]] = {}

    async def respond(self, snapshot: Snapshot, accept: str, compress: bool) -> Response:
        if self._newest is None or snapshot != self._newest[1]:
            self._newest = (self._newest[0] + 1 if self._newest else 1, snapshot)
        wanted_serial = self._newest[0]
        form = (accept, compress)
        if form not in self._waiting and len(self._waiting) >= MAX_FORMATS:
            form = ("", compress)
        self._waiting[form] += 1
        try:
            async with self._turn:
                if form not in self._rendered or self._rendered[form][0] < wanted_serial:
                    self._rendered = {key: kept for key, kept in self._rendered.items() if key in self._waiting}
                    serial, newest = self._newest
                    work = asyncio.get_running_loop().run_in_executor(self._thread, self._response, newest, *form)
                    self._rendered[form] = (serial, await work)
                return self._rendered[form][1]
        finally:
            self._waiting -= Counter([form])

    def _response(self, snapshot: Snapshot, accept: str, compress: bool) -> Response:
        body, content_type = self._render(snapshot, accept)
        response = Response(200, body, content_type, (("vary", "Accept, Accept-Encoding"),))
        if not compress:
            return response
        gzip = zlib.compressobj(level=1, wbits=16 + zlib.MAX_WBITS)
        return response._replace(body=gzip.compress(body) + gzip.flush()).with_headers(("content-encoding", "gzip"))
