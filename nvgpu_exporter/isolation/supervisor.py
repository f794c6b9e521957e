"""Answers every read by its deadline, whatever the worker does."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable

from ..model.raw import Driver, DriverState, RawGpu, RawRead, Status, XidEvent
from .brood import Brood
from .child import EXIT_SECONDS, Child
from .keeper import Keeper
from .wire import Setup

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.5


class Supervisor:
    def __init__(self, setup: Callable[[], Setup], budget_seconds: float, on_xid: Callable[[XidEvent], None]) -> None:
        self._changed = threading.Condition()
        self._brood = Brood(self._changed, on_xid)
        self._keeper = Keeper(self._brood, setup, budget_seconds)
        self._releases = 0
        self._released_until: float | None = None
        self._closed = False
        threading.Thread(target=self._keep, name="supervisor", daemon=True).start()

    def read(self, deadline: float) -> RawRead:
        """One caller at a time."""
        with self._changed:
            driver, gpus = self._read(deadline)
            if not self._keeper.is_calm:
                self._changed.notify_all()
            return RawRead(driver, gpus, self._releases, max(0, self._keeper.starts - 1))

    def release(self, seconds: float) -> None:
        """Let go of the driver for this long; 0 takes it back now."""
        with self._changed:
            if seconds:
                self._releases += 1
                self._keeper.let_go(time.monotonic())
            if seconds or self._released_until is not None:
                self._released_until = time.monotonic() + seconds
            self._changed.notify_all()

    def driver_down_seconds(self) -> float:
        with self._changed:
            since = self._keeper.down_since
            return 0.0 if since is None else time.monotonic() - since

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._keeper.let_go(time.monotonic())
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._brood.unreaped, EXIT_SECONDS + 0.3)

    def _read(self, deadline: float) -> tuple[Driver, tuple[RawGpu, ...]]:
        """Goes round again, with what it has, when the worker dies or is replaced."""
        keeper = self._keeper
        driver: Driver | None = None
        answers: dict[int, RawGpu] = {}
        while (now := time.monotonic()) < deadline and not self._closed:
            self._tend(now, on_demand=True)
            worker = keeper.worker
            if self._released_until is not None:
                return Driver(DriverState.RELEASED), ()
            if worker is None:
                if keeper.failure:
                    return keeper.failure, ()
                self._changed.wait(deadline - now)  # for an old child to make room
                continue
            if (due := worker.driver_deadline) is not None and due <= now:
                return keeper.silence(), ()
            keeper.ask(worker, now, deadline)
            self._wait_for(worker, deadline)
            if worker.driver_answered and worker.driver:
                driver = worker.driver
                if driver.device_count is None:
                    return driver, ()
                if keeper.take_count(worker, driver.device_count, time.monotonic()):
                    answers = {}
                    continue
                answers |= worker.answers
            if worker.answered and not keeper.judge(worker, time.monotonic()):
                break
        if self._closed:  # the GPUs that had not answered yet are not at fault
            return Driver(DriverState.RELEASED), ()
        self._tend(time.monotonic())
        if driver is None:
            return keeper.silence(), ()
        barred = keeper.quarantine.barred
        positions = range(driver.device_count or 0)
        return driver, tuple(answers.get(each) or RawGpu(each, barred.get(each, Status.STUCK)) for each in positions)

    def _wait_for(self, worker: Child, deadline: float) -> None:
        keeper = self._keeper
        self._changed.wait_for(
            lambda: worker.answered or worker.ended or worker is not keeper.worker or keeper.skipped_wrongly(worker),
            deadline - time.monotonic(),
        )

    def _keep(self) -> None:
        """Without this, a worker that died between scrapes would leave Xids unheard."""
        with self._changed:
            while not self._closed:
                self._tend(time.monotonic())
                self._changed.wait(None if self._keeper.is_calm else _TICK_SECONDS)

    def _tend(self, now: float, *, on_demand: bool = False) -> None:
        if self._closed or (self._released_until is not None and now < self._released_until):
            return
        if self._released_until is not None:
            self._released_until = None
            log.info("taking the driver back")
        self._keeper.tend(now, on_demand=on_demand)
