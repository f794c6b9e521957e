"""Answers every read by its deadline, whatever the worker does, and keeps a worker running.

A GPU that crashes the library, or stays stuck, is barred from the serving worker. A short-lived second worker, the
scout, tries it again with back-off, so that another crash or hang costs the other GPUs nothing.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from ..raw import Driver, DriverState, RawGpu, RawRead, Status, XidEvent
from .child import EXIT_SECONDS, Child
from .quarantine import Quarantine
from .wire import Setup

log = logging.getLogger(__name__)

MAX_CHILDREN = 2
_TICK_SECONDS = 0.5
_RESTART_ON_DEMAND_SECONDS = 1.0
_LONGEST_RESTART_SECONDS = 30.0
_START_PATIENCE_SECONDS = 20.0  # without persistence mode, opening the driver is slow
_LONGEST_PATIENCE_SECONDS = 600.0


def _down(reason: str, cause: str, cure: str) -> Driver:
    return Driver(DriverState.DOWN, reason=reason, cause=cause, cure=cure)


_HUNG = _down(
    "timeout",
    "the driver does not answer within the read timeout",
    "see whether nvidia-smi hangs too, and dmesg; if it does, reboot the node",
)
_CRASHING = _down(
    "crash",
    "the process that reads the driver keeps dying",
    "run with --log.level debug to see why; check the memory limit, and reinstall the driver",
)


class _Scout(NamedTuple):
    child: Child
    position: int
    give_up_at: float


class Supervisor:
    def __init__(self, setup: Callable[[], Setup], budget_seconds: float, on_xid: Callable[[XidEvent], None]) -> None:
        self._setup, self._budget_seconds, self._on_xid = setup, budget_seconds, on_xid
        self._changed = threading.Condition()
        self._children: list[Child] = []
        self._worker: Child | None = None
        self._scout: _Scout | None = None
        self._quarantine = Quarantine()
        self._device_count: int | None = None
        self._serves_a_gpu = False
        self._failure = _HUNG
        self._failed_starts = self._unexplained_deaths = self._replacements = self._releases = 0
        self._starts = 0
        self._failed_at = self._replaced_at = float("-inf")
        self._down_since: float | None = None
        self._released_until: float | None = None
        self._closed = False
        threading.Thread(target=self._keep, name="supervisor", daemon=True).start()

    def read(self, deadline: float) -> RawRead:
        """One caller at a time."""
        with self._changed:
            driver, gpus = self._read(deadline)
            if not self._is_calm():
                self._changed.notify_all()
            return RawRead(driver, gpus, self._releases, max(0, self._starts - 1))

    def release(self, seconds: float) -> None:
        """Let go of the driver for this long; 0 takes it back now."""
        with self._changed:
            if seconds:
                self._releases += 1
                self._let_go()
            if seconds or self._released_until is not None:
                self._released_until = time.monotonic() + seconds
            self._changed.notify_all()

    def driver_down_seconds(self) -> float:
        with self._changed:
            return 0.0 if self._down_since is None else time.monotonic() - self._down_since

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._let_go()
            self._changed.notify_all()
            self._changed.wait_for(lambda: all(child.reaped for child in self._children), EXIT_SECONDS + 0.3)

    # Reading. From here on, the caller holds the lock.

    def _read(self, deadline: float) -> tuple[Driver, tuple[RawGpu, ...]]:
        driver: Driver | None = None
        answers: dict[int, RawGpu] = {}
        while (now := time.monotonic()) < deadline and not self._closed:
            self._tend(now, on_demand=True)
            worker = self._worker
            if self._released_until is not None:
                return Driver(DriverState.RELEASED), ()
            if worker is None:
                if self._failed_starts:
                    return self._failure, ()
                self._changed.wait(deadline - now)  # for an old child to make room
                continue
            if (due := worker.driver_deadline) is not None and due <= now:
                return _HUNG, ()
            stuck = [position for position, due in worker.gpu_deadlines.items() if due <= now]
            worker.ask(frozenset([*self._quarantine.barred, *stuck]), deadline)
            self._changed.wait_for(lambda w=worker: w.answered or w.ended or w is not self._worker, deadline - now)  # type: ignore[misc]
            if worker.driver_answered and worker.driver:
                driver = worker.driver
                if driver.state is DriverState.DOWN:
                    return driver, ()
                if self._renumbered(driver):
                    answers = {}
                    continue
                answers |= worker.answers
            if worker.answered and not self._judge(worker):
                break
        self._tend(time.monotonic())
        if driver is None:
            return _HUNG, ()
        barred = self._quarantine.barred
        positions = range(driver.device_count or 0)
        return driver, tuple(answers.get(each) or RawGpu(each, barred.get(each, Status.STUCK)) for each in positions)

    def _renumbered(self, driver: Driver) -> bool:
        """When the count changes, an index in quarantine may have become another GPU's."""
        before, self._device_count = self._device_count, driver.device_count
        if before in (None, driver.device_count):
            return False
        skipped = bool(self._quarantine.barred)
        self._forget_cases()
        return skipped

    def _judge(self, worker: Child) -> bool:
        """True if the worker was replaced, since only a fresh library can read a GPU that has come back."""
        now = time.monotonic()
        self._unexplained_deaths = 0
        self._serves_a_gpu = any(gpu.status is Status.OK for gpu in worker.answers.values())
        outdated = [self._quarantine.served(position, gpu.status, now) for position, gpu in worker.answers.items()]
        if any(outdated) and worker is self._worker and self._can_replace():
            self._retire(now)
            return True
        return False

    # Keeping a worker alive, with or without scrapes.

    def _keep(self) -> None:
        with self._changed:
            while not self._closed:
                self._tend(time.monotonic())
                self._changed.wait(None if self._is_calm() else _TICK_SECONDS)

    def _is_calm(self) -> bool:
        worker = self._worker
        if worker is None or self._quarantine.has_open_cases or self._down_since is not None:
            return False
        return worker.driver_answered and not worker.gpu_deadlines

    def _tend(self, now: float, *, on_demand: bool = False) -> None:
        self._children = [child for child in self._children if not child.reaped]
        if self._closed or (self._released_until is not None and now < self._released_until):
            return
        if self._released_until is not None:
            self._released_until = None
            log.info("taking the driver back")
        if self._worker:
            self._examine(self._worker, now)
        if self._worker is None:
            self._start(now, on_demand=on_demand)
        if self._scout:
            self._debrief(self._scout, now)
        self._send_scout(now)

    def _examine(self, worker: Child, now: float) -> None:
        driver_due = worker.driver_deadline
        if worker.driver and worker.driver.state is DriverState.DOWN:
            self._retire(now)  # only a new process loads a new library
            self._fail(worker.driver, now)
        elif worker.ended:
            self._bury(worker, now)
        elif driver_due is not None and driver_due <= now:
            self._note_down(_HUNG, now)
        elif worker.driver:
            self._failed_starts, self._down_since = 0, None
        dues = [*worker.gpu_deadlines.values(), *([] if driver_due is None else [driver_due])]
        if worker is self._worker and dues and now - min(dues) > self._patience_seconds(worker, now):
            serves_nothing = driver_due is not None or len(worker.gpu_deadlines) == self._device_count
            if serves_nothing or self._can_replace():
                log.warning("replacing the worker, which is stuck in a driver call")
                self._replacements, self._replaced_at = self._replacements + 1, now
                self._retire(now)

    def _patience_seconds(self, worker: Child, now: float) -> float:
        """It doubles each time, so that a call which is only very slow gets to return, and be backed off."""
        if now - self._replaced_at > 3 * _LONGEST_PATIENCE_SECONDS:
            self._replacements = 0
        return self._doubled_patience_seconds(self._replacements) + (0 if worker.driver else _START_PATIENCE_SECONDS)

    def _doubled_patience_seconds(self, times: int) -> float:
        return min(max(8.0, 4 * self._budget_seconds) * (1 << min(times, 16)), _LONGEST_PATIENCE_SECONDS)

    def _can_replace(self) -> bool:
        """Not beside a child that will not die: if this one would not either, no GPU could be read."""
        scout = self._scout.child if self._scout else None
        return all(child.reaped or child in (self._worker, scout) for child in self._children)

    def _bury(self, worker: Child, now: float) -> None:
        self._retire(now)
        if worker.culprit is not None:
            self._quarantine.strike(worker.culprit, now, Status.CRASHED)
            return
        log.warning("the worker ended unexpectedly, and is restarted")
        self._unexplained_deaths += 1
        if self._unexplained_deaths < 2:
            return
        for position in worker.gpu_deadlines:  # let scouts find out which of them it is
            self._quarantine.strike(position, now, Status.ERROR)
        if not worker.gpu_deadlines and (not worker.driver_answered or self._unexplained_deaths > 4):
            self._fail(_CRASHING, now)

    def _retire(self, now: float) -> None:
        if worker := self._worker:
            self._worker = None
            worker.stop()
            for position, due in worker.gpu_deadlines.items():
                if due <= now - self._budget_seconds / 10 and position != worker.culprit:
                    self._quarantine.strike(position, now, Status.STUCK)
            self._changed.notify_all()

    def _fail(self, failure: Driver, now: float) -> None:
        self._failure, self._failed_at = failure, now
        self._failed_starts += 1
        self._note_down(failure, now)
        self._forget_cases()

    def _note_down(self, failure: Driver, now: float) -> None:
        self._down_since = self._down_since or now
        log.error("the driver is down: %s; %s", failure.cause, failure.cure)

    def _start(self, now: float, *, on_demand: bool) -> None:
        pause_seconds = min(float(1 << min(self._failed_starts, 16)), _LONGEST_RESTART_SECONDS)
        if self._failed_starts and now < self._failed_at + (_RESTART_ON_DEMAND_SECONDS if on_demand else pause_seconds):
            return
        if len(self._children) >= MAX_CHILDREN:
            self._recall_scout()
            self._down_since = self._down_since or now
        elif worker := self._spawn(self._setup(), now):
            self._worker = worker
            self._starts += 1
            worker.ask(frozenset(self._quarantine.barred), now + self._budget_seconds, identity_only=True)

    def _spawn(self, setup: Setup, now: float) -> Child | None:
        try:
            child = Child(setup, self._changed, self._on_xid)
        except OSError as error:
            if self._worker is None:
                cause = f"the process that reads the driver cannot be started: {error.strerror}"
                self._fail(_down("no_worker", cause, "raise the limits on processes, open files and memory"), now)
            return None
        self._children.append(child)
        return child

    def _let_go(self) -> None:
        self._retire(time.monotonic())
        self._forget_cases()
        self._failed_starts = self._unexplained_deaths = self._replacements = 0
        self._down_since = self._device_count = None

    # Scouts.

    def _send_scout(self, now: float) -> None:
        worker, position = self._worker, self._quarantine.next_due(now)
        if position is None or self._scout or len(self._children) >= MAX_CHILDREN:
            return
        if worker is None or worker.driver is None or self._down_since is not None:
            return
        setup = self._setup()
        # It must not count Xids twice, nor overlap the serving worker's GPM calls.
        if child := self._spawn(setup._replace(groups=setup.groups - {"xids", "gpm"}), now):
            give_up_at = now + self._doubled_patience_seconds(min(self._quarantine.strikes(position) - 1, 3))
            child.ask(frozenset(range(worker.driver.device_count or 0)) - {position}, give_up_at)
            self._scout = _Scout(child, position, give_up_at)

    def _debrief(self, scout: _Scout, now: float) -> None:
        child, position, give_up_at = scout
        if position not in self._quarantine:
            pass  # the serving worker has read it meanwhile
        elif answer := child.answers.get(position):
            self._quarantine.scouted(position, answer.status, now)
        elif child.answered or child.ended or now > give_up_at:
            self._quarantine.strike(position, now, Status.CRASHED if child.culprit == position else None)
            if child.driver and child.driver.state is DriverState.DOWN and not self._serves_a_gpu:
                self._retire(now)  # the GPUs are not at fault: a new worker will say what is
        else:
            return
        self._recall_scout()

    def _recall_scout(self) -> None:
        if self._scout:
            self._scout.child.stop()
            self._scout = None

    def _forget_cases(self) -> None:
        self._recall_scout()
        self._quarantine = Quarantine()
