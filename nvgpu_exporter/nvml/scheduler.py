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


class ReadScheduler:
    """Hands out tasks to threads. A task is one stage of one GPU.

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
        self._read_number, self._is_cancelled = 0, False
        self.next_stage: dict[GpuReader, int] = {}
        self.left_behind: set[GpuReader] = set()

    def read(
        self,
        readers: Sequence[GpuReader],
        run: Callable[[GpuReader, Stage], int],
        deadline: float,
        *,
        one_at_a_time: bool,
    ) -> None:
        """`run` returns the GPU's next stage. With no deadline, GPUs that are left behind are not waited for."""
        began = now = time.monotonic()
        with self._changed:
            self.next_stage = dict.fromkeys(readers, 0)
            self.left_behind = {reader for reader in readers if self.is_overdue(reader, now)}
        threads, wanted_threads, interval_seconds = 0, 1, _FIRST_CHECK_SECONDS
        while now < deadline and not self._is_cancelled and self._has_work(now, wait_for_all=math.isfinite(deadline)):
            with suppress(RuntimeError):  # at the limit on threads, those that exist do the work
                while threads < wanted_threads:
                    threading.Thread(target=self._work, args=(self._read_number, run), daemon=True).start()
                    threads += 1
            cpu_seconds, checked_at = time.process_time(), now
            is_woken = self._out_of_tasks.wait(min(interval_seconds, deadline - now))
            self._out_of_tasks.clear()
            now, interval_seconds = time.monotonic(), min(2 * interval_seconds, self.pause_seconds / 2)
            # More threads cost CPU, since they take turns at Python's lock. They help only if the calls sleep.
            if not (is_woken or one_at_a_time) and time.process_time() - cpu_seconds < (now - checked_at) / 2:
                wanted_threads = len(readers)
            if now - max(began, *(reader.calls.answered_at for reader in readers)) > self.pause_seconds:
                self._leave_behind()
                wanted_threads = max(wanted_threads, min(len(self.busy) + 1, len(readers)))
        with self._changed:
            self._read_number += 1
            self._changed.notify_all()

    def cancel(self) -> None:
        self._is_cancelled = True
        self._out_of_tasks.set()

    def is_overdue(self, reader: GpuReader, now: float) -> bool:
        """Its call has taken longer than a whole read, so no read waits for it any more."""
        return now - (reader.calls.waiting_since or now) > self._budget_seconds

    def _leave_behind(self) -> None:
        with self._changed:
            if not self.busy <= self.left_behind:
                self.left_behind |= self.busy
                self._changed.notify_all()

    def _has_work(self, now: float, *, wait_for_all: bool) -> bool:
        with self._changed:
            unfinished = self.next_stage.keys() - (set() if wait_for_all else self.left_behind & self.busy)
            return any(not self.is_overdue(reader, now) for reader in unfinished)

    def _work(self, read_number: int, run: Callable[[GpuReader, Stage], int]) -> None:
        while task := self._take_task(read_number):
            reader, stage = task
            next_stage = run(reader, stage)
            with self._changed:
                self.busy.remove(reader)
                if read_number != self._read_number:
                    self._changed.notify()  # the reader can now join the read in progress
                elif next_stage < len(Stage):
                    self.next_stage[reader] = next_stage
                else:
                    del self.next_stage[reader]

    def _take_task(self, read_number: int) -> tuple[GpuReader, Stage] | None:
        """Waits for a task. None once that read is over."""
        with self._changed:
            while read_number == self._read_number:
                stages = self.next_stage
                open_stage = min((stages[each] for each in stages.keys() - self.left_behind), default=len(Stage))
                if ready := [each for each in stages if stages[each] <= open_stage and each not in self.busy]:
                    reader = min(ready, key=stages.__getitem__)
                    self.busy.add(reader)
                    self._changed.notify(len(ready) - 1)
                    return reader, Stage(stages[reader])
                if stages.keys() <= self.left_behind:
                    self._out_of_tasks.set()
                self._changed.wait()
            return None
