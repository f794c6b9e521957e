"""Runs one read of all GPUs: stage by stage, on as few threads as it can, and only until the deadline."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from .gpu import GpuReader
from .steps import Stage

_FIRST_CHECK_SECONDS = 0.002
_STAGES = tuple(Stage)

RunTask = Callable[[GpuReader, Stage], int]
"""Runs one stage of one GPU, and returns that GPU's next stage."""


class ReadScheduler:
    """Hands out tasks to a pool of threads. A task is one stage of one GPU.

    All GPUs finish a stage before any starts the next. When no call at all has returned for `pause_seconds`, the GPUs
    that are in a call are left behind: the others go on, and these catch up if their calls return in time.
    """

    def __init__(self, budget_seconds: float) -> None:
        self._budget_seconds = budget_seconds
        self.pause_seconds = min(budget_seconds / 10, 1.0)
        self._changed = threading.Condition()
        self._out_of_tasks = threading.Event()
        self.busy: set[GpuReader] = set()
        """The readers that a thread is running, for this read or for an earlier one."""
        self._run: RunTask | None = None
        """That of the read in progress."""
        self._threads = self._most_busy = 0
        self._is_cancelled = False
        self.next_stage: dict[GpuReader, int] = {}
        self.left_behind: set[GpuReader] = set()

    def read(self, readers: Sequence[GpuReader], run: RunTask, deadline: float, *, one_at_a_time: bool) -> None:
        """With no deadline, GPUs that are left behind are not waited for."""
        began = now = time.monotonic()
        with self._changed:
            self._run, self._most_busy, self.next_stage = run, 0, dict.fromkeys(readers, 0)
            self.left_behind = {reader for reader in readers if self.is_overdue(reader, now)}
            self._allow_more_threads(1)
        interval_seconds = _FIRST_CHECK_SECONDS
        while now < deadline and not self._is_cancelled and self._has_work(now, wait_for_all=math.isfinite(deadline)):
            cpu_seconds, checked_at = time.process_time(), now
            is_woken = self._out_of_tasks.wait(min(interval_seconds, deadline - now))
            self._out_of_tasks.clear()
            now, interval_seconds = time.monotonic(), min(2 * interval_seconds, self.pause_seconds / 2)
            # More threads cost CPU, since they take turns at Python's lock. They help only if the calls sleep.
            if not (is_woken or one_at_a_time) and time.process_time() - cpu_seconds < (now - checked_at) / 2:
                self._allow_more_threads(len(readers))
                interval_seconds = self.pause_seconds / 2
            if now - max(began, *(reader.calls.answered_at for reader in readers)) > self.pause_seconds:
                self._leave_behind()
        with self._changed:
            self._run = None

    def cancel(self) -> None:
        self._is_cancelled = True
        self._out_of_tasks.set()

    def is_overdue(self, reader: GpuReader, now: float) -> bool:
        """Its call has taken longer than a whole read, so no read waits for it any more."""
        return now - (reader.calls.waiting_since or now) > self._budget_seconds

    def _allow_more_threads(self, count: int) -> None:
        """Beside those that are busy. No reader ever needs more than one."""
        with self._changed:
            wanted = min(len(self.busy) + count, len(self.busy | self.next_stage.keys()))
            with suppress(RuntimeError):  # at the limit on threads, those that exist do the work
                while self._threads < wanted:
                    threading.Thread(target=self._work, daemon=True).start()
                    self._threads += 1
            if wanted > self._most_busy:
                self._most_busy = wanted
                self._changed.notify()

    def _leave_behind(self) -> None:
        with self._changed:
            if not self.busy <= self.left_behind:
                self.left_behind |= self.busy
                self._changed.notify()
            self._allow_more_threads(1)

    def _has_work(self, now: float, *, wait_for_all: bool) -> bool:
        with self._changed:
            unfinished = self.next_stage.keys() - (set() if wait_for_all else self.left_behind & self.busy)
            return any(not self.is_overdue(reader, now) for reader in unfinished)

    def _work(self) -> None:
        while True:
            run, reader, stage = self._take_task()
            next_stage = run(reader, stage)
            with self._changed:
                self.busy.remove(reader)
                if run is not self._run:  # its read is over, and the reader can now join the next one
                    continue
                if next_stage < len(_STAGES):
                    self.next_stage[reader] = next_stage
                else:
                    del self.next_stage[reader]

    def _take_task(self) -> tuple[RunTask, GpuReader, Stage]:
        """Waits for a task."""
        with self._changed:
            while True:
                if self._run and (task := self._next_task()):
                    return self._run, *task
                self._changed.wait()

    def _next_task(self) -> tuple[GpuReader, Stage] | None:
        stages = self.next_stage
        open_stage = min((stages[each] for each in stages.keys() - self.left_behind), default=len(_STAGES))
        ready = [each for each in stages if stages[each] <= open_stage and each not in self.busy]
        if (count := min(len(ready), self._most_busy - len(self.busy))) > 0:
            reader = min(ready, key=stages.__getitem__)
            self.busy.add(reader)
            if count > 1:  # that thread wakes the next in turn, so they do not all compete for Python's lock
                self._changed.notify()
            return reader, _STAGES[stages[reader]]
        if not ready and stages.keys() <= self.left_behind:
            self._out_of_tasks.set()
        return None
