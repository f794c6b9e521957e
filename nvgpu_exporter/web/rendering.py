"""Turns snapshots into response bodies off the event loop, doing the work once for all who wait."""

from __future__ import annotations

import asyncio
import zlib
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
    """A request that has to wait is given the newest snapshot, so a flood costs one rendering for each format."""

    def __init__(self, render: Render, thread: Executor) -> None:
        self._render = render
        self._thread = thread
        self._turn = asyncio.Lock()
        self._newest: Snapshot | None = None
        self._jobs: dict[_Format, asyncio.Task[Response]] = {}
        """The latest for each format."""
        self._begun_with: dict[_Format, Snapshot] = {}
        """No entry while the format's job waits for its turn."""

    async def respond(self, snapshot: Snapshot, accept: str, compress: bool) -> Response:
        self._newest = snapshot
        form = (accept, compress)
        if form not in self._jobs:
            self._forget_finished()
            if len(self._jobs) >= MAX_FORMATS:
                form = ("", compress)
        if form not in self._jobs or self._begun_with.get(form, snapshot) != snapshot:
            self._begun_with.pop(form, None)
            self._jobs[form] = asyncio.create_task(self._job(form))
        return await asyncio.shield(self._jobs[form])

    def _forget_finished(self) -> None:
        for form in [form for form, job in self._jobs.items() if job.done()]:
            del self._jobs[form], self._begun_with[form]

    async def _job(self, form: _Format) -> Response:
        async with self._turn:
            assert self._newest
            self._begun_with[form] = self._newest
            return await asyncio.get_running_loop().run_in_executor(self._thread, self._response, self._newest, *form)

    def _response(self, snapshot: Snapshot, accept: str, compress: bool) -> Response:
        body, content_type = self._render(snapshot, accept)
        response = Response(200, body, content_type, (("vary", "Accept, Accept-Encoding"),))
        if not compress:
            return response
        gzip = zlib.compressobj(level=1, wbits=16 + zlib.MAX_WBITS)
        return response._replace(body=gzip.compress(body) + gzip.flush()).with_headers(("content-encoding", "gzip"))
