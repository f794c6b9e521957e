"""Turns snapshots into response bodies on a thread, once for all requests that wait for the same format."""

from __future__ import annotations

import asyncio
import threading
import zlib
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import NamedTuple

from ..model import Snapshot
from ..runtime.threads import WorkerThread
from .asgi import Response

Render = Callable[[Snapshot, str], tuple[bytes, str]]
"""(snapshot, Accept header) to (body, content type)."""

MAX_FORMATS = 8
"""Different Accept headers in progress at once. Further ones get the default format, which every scraper reads."""


class _Format(NamedTuple):
    """The form in which a client wants the body."""

    accept: str
    compress: bool


@dataclass
class _Job:
    """One rendering, shared by the requests that wait for it."""

    response: Future[Response] = field(init=False)
    snapshot: Snapshot | None = None
    """What it renders. None while it waits for the thread."""


class Renderer:
    """Renders responses. A job that had to wait takes the newest snapshot, so a flood costs one job for each format."""

    def __init__(self, render: Render, thread: WorkerThread) -> None:
        self._render = render
        self._thread = thread
        self._lock = threading.Lock()
        self._newest: Snapshot | None = None
        self._jobs: dict[_Format, _Job] = {}
        """The latest for each format."""

    async def respond(self, snapshot: Snapshot, accept: str, compress: bool) -> Response:
        with self._lock:
            job = self._job_for(snapshot, _Format(accept, compress))
        return await asyncio.wrap_future(job.response)

    def _job_for(self, snapshot: Snapshot, wanted: _Format) -> _Job:
        self._newest = snapshot
        if wanted not in self._jobs:
            self._jobs = {other: job for other, job in self._jobs.items() if not job.response.done()}
            if len(self._jobs) >= MAX_FORMATS:
                wanted = wanted._replace(accept="")
        latest = self._jobs.get(wanted)
        if latest and latest.snapshot in (None, snapshot):
            return latest
        job = _Job()
        job.response = self._thread.submit(lambda: self._run(job, wanted))
        self._jobs[wanted] = job
        return job

    def _run(self, job: _Job, wanted: _Format) -> Response:
        with self._lock:
            snapshot = job.snapshot = self._newest
        assert snapshot
        body, content_type = self._render(snapshot, wanted.accept)
        response = Response(200, body, content_type, (("vary", "Accept, Accept-Encoding"),))
        if not wanted.compress:
            return response
        gzip = zlib.compressobj(level=1, wbits=16 + zlib.MAX_WBITS)
        return response._replace(body=gzip.compress(body) + gzip.flush()).with_headers(("content-encoding", "gzip"))
