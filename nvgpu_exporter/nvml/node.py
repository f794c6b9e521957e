"""Answers one request of the supervisor: has the GPUs read, and tells a stuck GPU from a slow driver."""

from __future__ import annotations

import math
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from types import FunctionType
from typing import Any

from ..catalogue import READINGS
from ..model.messages import GPU_FRAME, XID_FRAME, Answer, ReadRequest, Setup
from ..model.raw import RawGpu, Status
from .calls import CallTime
from .driver import DriverSession
from .gpm import GpmLock
from .gpu import GpuReader, Shared
from .nvlink import LINK_COUNT
from .scheduler import ReadScheduler
from .steps import Stage
from .table import Table
from .xids import XidListener

_FINISH_SECONDS = 0.6  # for the calls in flight, before NVML is shut down
_LOST_THREAD_SECONDS = 60.0


@cache
def _frame(name: str) -> Callable[[Callable[[], Any]], Any]:
    """A function that only calls its argument, and appears in a traceback under this name."""
    return FunctionType((lambda target: target()).__code__.replace(co_name=name), {})


def _start_thread(frame_name: str, target: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=_frame(frame_name), args=(target,), name=frame_name, daemon=True)
    thread.start()
    return thread


class NodeReader:
    """Holds the driver open, and has a reader for each GPU."""

    def __init__(self, setup: Setup, send: Callable[[object], None]) -> None:
        self._setup, self._send = setup, send
        self._session, self._call_time = DriverSession(), CallTime()
        self._scheduler = ReadScheduler(setup.budget_seconds)
        self._xids = XidListener(send, partial(_start_thread, XID_FRAME)) if "xids" in setup.groups else None
        self._gpm_lock = GpmLock(self._scheduler.pause_seconds)
        self._readers: list[GpuReader] = []
        self._uuids: list[str] = []
        """By index, at the last read."""
        self._tracebacks: set[str] = set()
        self._stuck_since: dict[tuple[GpuReader, float], float] = {}
        """By a reader and the start of its call: since when the driver has answered for other GPUs."""

    def answer(self, request: ReadRequest) -> Answer:
        driver = self._call_time.timed(self._session.state)
        if driver.device_count is None:
            return Answer(driver, call_seconds=self._call_time.take_seconds())
        if request.gpu_count not in (None, driver.device_count):
            request = request._replace(excluded=frozenset(), disabled=frozenset())
        self._fit_readers(driver.device_count)
        readers = [reader for reader in self._readers if reader.index not in request.excluded]
        scheduler, began = self._scheduler, time.monotonic()
        deadline = math.inf if request.deadline is None else request.deadline
        scheduler.read(readers, partial(self._run, request, deadline), deadline, one_at_a_time=request.trace)
        gpus, unanswered = self._results(readers, began)
        if self._have_shifted(gpus, driver.device_count):
            return self.answer(request)
        if self._xids:
            self._xids.listen(0)
        tracebacks, self._tracebacks = tuple(self._tracebacks), set()
        return Answer(driver, gpus, unanswered, self._has_lost_threads(), tracebacks, self._call_time.take_seconds())

    @property
    def has_opened(self) -> bool:
        return self._session.is_open

    def cancel(self) -> None:
        """From any thread: end the read in progress."""
        self._scheduler.cancel()

    def close(self) -> None:
        """Ending without shutting NVML down has frozen GPUs in MIG mode."""
        deadline = time.monotonic() + _FINISH_SECONDS
        for reader in self._readers:
            reader.calls.deadline = 0.0
        if self._xids:
            self._xids.stop(_FINISH_SECONDS)
        while self._scheduler.busy and time.monotonic() < deadline:
            time.sleep(0.01)
        for reader in set(self._readers) - self._scheduler.busy:
            with suppress(Exception):
                reader.close()
        with suppress(Exception):
            self._session.close()

    def _have_shifted(self, gpus: tuple[RawGpu, ...], count: int) -> bool:
        """Whether a GPU came or went during this read. Its neighbour may then have been missed, and look failed."""
        before, self._uuids = self._uuids, [gpu.uuid for gpu in gpus]
        if before in ([], self._uuids) or self._scheduler.busy:  # a call that hangs could block ours
            return False
        return self._call_time.timed(self._session.state).device_count not in (None, count)

    def _fit_readers(self, count: int) -> None:
        """With another count, an index may mean another GPU, which must not wait for the old one's call."""
        if count != len(self._readers):
            groups, budget_seconds, _ = self._setup
            link_count = [LINK_COUNT] if "nvlink" in groups else []
            table = Table((row for row in READINGS if row.group in groups), self._session.version, link_count)
            shared = Shared(groups, budget_seconds, table, self._call_time, self._gpm_lock, self._xids, self._note_bug)
            idle = {reader.index: reader for reader in self._readers if reader not in self._scheduler.busy}
            self._readers = [
                idle.get(index) or GpuReader(index, shared, partial(_start_thread, f"{GPU_FRAME}{index}"))
                for index in range(count)
            ]

    def _note_bug(self) -> None:
        self._tracebacks.add(traceback.format_exc().rstrip())

    def _run(self, request: ReadRequest, deadline: float, reader: GpuReader, stage: Stage) -> int:
        if request.trace:
            self._send(reader.index)
        if stage is Stage.TEMPERATURE:
            disabled = {group for index, group in request.disabled if index in (None, reader.index)}
            reader.begin(deadline, disabled, (request.wanted or {}).get(reader.index))
        is_opening = request.deadline is None
        if self._xids and is_opening and stage is Stage.VITAL:  # all have registered, and a crash would lose the events
            self._xids.listen(self._scheduler.pause_seconds / 2)
        goes_on = _frame(f"{GPU_FRAME}{reader.index}")(partial(reader.run, stage, constants_only=is_opening))
        return stage + 1 if goes_on and not (is_opening and stage is Stage.VITAL) else len(Stage)

    def _results(
        self, readers: list[GpuReader], began: float
    ) -> tuple[tuple[RawGpu, ...], tuple[tuple[int, float], ...]]:
        """A GPU is stuck if it was left behind in a call, and another GPU has been read since."""
        scheduler, now = self._scheduler, time.monotonic()
        gpus = {reader: reader.result(began) for reader in readers}
        waiting = {each: since for each in gpus.keys() & scheduler.left_behind if (since := each.calls.waiting_since)}
        waiting = {each: since for each, since in waiting.items() if now - since > scheduler.pause_seconds}
        up = [reader for reader, gpu in gpus.items() if gpu.status is Status.OK]
        # Behind an unfair lock, a few calls of other GPUs can overtake a healthy one. All their vital calls cannot.
        finished = [reader for reader in up if scheduler.next_stage.get(reader, len(Stage)) > Stage.VITAL]
        known, self._stuck_since = self._stuck_since, {}
        for reader, since in waiting.items():
            others = up if scheduler.is_overdue(reader, began) else finished
            if any(other.calls.answered_at > since + scheduler.pause_seconds for other in others):
                first = self._stuck_since[reader, since] = known.get((reader, since), max(since, began))
                status = Status.OK if reader in up else Status.STUCK
                gpus[reader] = gpus[reader]._replace(status=status, stuck_seconds=now - first)
        oldest_first = sorted(waiting, key=waiting.__getitem__)
        return tuple(gpus.values()), tuple((reader.index, now - waiting[reader]) for reader in oldest_first)

    def _has_lost_threads(self) -> bool:
        now = time.monotonic()
        seconds = [now - (reader.calls.backoff.retrying_since or now) for reader in self._readers]
        is_stuck = max(self._xids.silent_seconds if self._xids else 0, 0, *seconds) > _LOST_THREAD_SECONDS
        return is_stuck or bool(self._scheduler.busy - set(self._readers))
