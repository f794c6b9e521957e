"""Answers every read by its deadline, whatever the worker does. `lifecycle` decides; this runs its commands."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Callable, Mapping

from ..model.messages import Setup, Wanted
from ..model.raw import RawRead, XidEvent
from ..runtime.threads import join, start_thread
from . import lifecycle, outcome, wire
from .process import KILL_SECONDS, WorkerProcess
from .states import Ask, Event, Exited, Log, ReadRequested, Released, Reply, Start, StartFailed, State, Stop, Tick

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.25


class Supervisor:
    """Owns the worker processes. Any thread may call it, but only one at a time may call `read`."""

    def __init__(
        self,
        setup: Callable[[], Setup],
        budget_seconds: float,
        on_xid: Callable[[XidEvent], None],
        *,
        is_released: bool = False,
    ) -> None:
        self._setup, self._on_xid = setup, on_xid
        self._lock = threading.RLock()
        self._replied, self._needs_ticks = threading.Condition(self._lock), threading.Condition(self._lock)
        self._state = State(budget_seconds, released=Released(math.inf) if is_released else None)
        self._processes: dict[int, WorkerProcess] = {}
        self._reply: RawRead | None = None
        self._wanted: Mapping[int, Wanted] | None = None
        self._closed = False
        self._ticker = start_thread(self._tick, "supervisor")

    def read(self, deadline: float, wanted: Mapping[int, Wanted] | None = None) -> RawRead:
        with self._lock:
            self._reply, self._wanted = None, wanted
            self._dispatch(ReadRequested(deadline))
            while (reply := self._replied.wait_for(lambda: self._reply, deadline - time.monotonic())) is None:
                self._dispatch(Tick())
            return reply

    def release(self, seconds: float) -> None:
        """Let go of the driver for this long; 0 takes it back now."""
        with self._lock:
            if not self._closed:
                self._dispatch(Released(time.monotonic() + seconds, time.time() + seconds))

    def wait_for_workers_to_end(self) -> None:
        """After a release. One that is stuck in the kernel stays."""
        with self._lock:
            threads = [process.thread for process in self._processes.values()]
        deadline = time.monotonic() + wire.SHUTDOWN_SECONDS + 3 * KILL_SECONDS
        for thread in threads:
            thread.join(max(0.0, deadline - time.monotonic()))

    def driver_down_seconds(self) -> float:
        return outcome.down_seconds(self._state, time.monotonic())

    def close(self) -> None:
        """Waits for the workers to exit, except for one that is stuck in the kernel."""
        with self._lock:
            self._closed = True
            self._dispatch(Released(math.inf))
        join(self._ticker)
        self.wait_for_workers_to_end()

    def _tick(self) -> None:
        with self._lock:
            while not self._closed:
                self._dispatch(Tick())
                self._needs_ticks.wait(None if outcome.is_idle(self._state) else _TICK_SECONDS)

    def _dispatch(self, event: Event) -> None:
        with self._lock:
            was_idle, failed_start = outcome.is_idle(self._state), None
            self._state, commands = lifecycle.step(self._state, event, time.monotonic())
            for command in commands:
                match command:
                    case Start(number):
                        try:
                            self._processes[number] = WorkerProcess(number, self._setup(), self._dispatch, self._on_xid)
                        except OSError:
                            failed_start = StartFailed(number)
                    case Ask(number, request) if number in self._processes:
                        is_for_a_read = request.deadline is not None and number == outcome.find(self._state)
                        self._processes[number].send(request._replace(wanted=self._wanted if is_for_a_read else None))
                    case Stop(number) if number in self._processes:
                        self._processes[number].stop()
                    case Reply(read):
                        self._reply = read
                        self._replied.notify()
                    case Log(level, text, key) if not (key == "skipped" and self._wanted):  # left out on request
                        log.log(level, "%s", text, extra={"once": key})
            if isinstance(event, Exited):
                del self._processes[event.worker]
            if self._closed or (was_idle and not outcome.is_idle(self._state)):
                self._needs_ticks.notify()
            if failed_start:
                self._dispatch(failed_start)
