"""Keeps one serving worker alive: starts it, finds out why it died or stuck, and replaces it."""

from __future__ import annotations

import logging
from collections.abc import Callable

from ..model.raw import Driver, DriverState, Status
from .brood import Brood
from .child import Child
from .quarantine import Quarantine
from .scouts import Scouts
from .wire import Setup

log = logging.getLogger(__name__)

_RESTART_ON_DEMAND_SECONDS = 1.0
_LONGEST_RESTART_SECONDS = 30.0
_START_PATIENCE_SECONDS = 20.0  # without persistence mode, opening the driver is slow
_LONGEST_PATIENCE_SECONDS = 600.0
_FAILURES = {
    "timeout": (
        "the driver does not answer within the read timeout",
        "see whether nvidia-smi hangs too, and dmesg; if it does, reboot the node",
    ),
    "starting": (
        "the driver has not finished opening within the read timeout",
        "turn persistence mode on or raise --read-timeout; if nvidia-smi hangs too, reboot the node",
    ),
    "crash": (
        "the process that reads the driver keeps dying",
        "run with --log.level debug to see why; check the memory limit, and reinstall the driver",
    ),
    "no_worker": (
        "the process that reads the driver cannot be started",
        "raise the limits on processes, open files and memory",
    ),
}


def _failure(reason: str) -> Driver:
    return Driver(DriverState.DOWN, None, "", "", reason, *_FAILURES[reason])


class Keeper:
    """The caller holds the brood's lock."""

    def __init__(self, brood: Brood, setup: Callable[[], Setup], budget_seconds: float) -> None:
        self._brood, self._setup, self._budget_seconds = brood, setup, budget_seconds
        self._first_patience_seconds = max(8.0, 4 * budget_seconds)
        self.quarantine = Quarantine()
        self._scouts = Scouts(brood, self.quarantine, setup, self._first_patience_seconds)
        self.worker: Child | None = None
        self.starts = 0
        self.let_go(0.0)

    def let_go(self, now: float) -> None:
        """Stop every child, and forget what was learned of the driver."""
        self._retire(now)
        self._forget_cases()
        self.failure: Driver | None = None
        """Why the last worker could not open the driver, until one can."""
        self.down_since: float | None = None
        self._failed_starts = self._unexplained_deaths = self._replacements = self._most_gpus = 0
        self._failed_at = self._replaced_at = now
        self._gpu_count: int | None = None
        self._serves_a_gpu = False

    @property
    def is_calm(self) -> bool:
        """Whether nothing needs tending until a child speaks or ends."""
        worker = self.worker
        if worker is None or self.quarantine.has_open_cases or self._scouts.child or self.down_since is not None:
            return False
        return worker.driver_answered and not worker.gpu_deadlines

    def silence(self) -> Driver:
        """What to say of a driver that has not answered."""
        return _failure("starting" if self.worker and self.worker.driver is None else "timeout")

    def ask(self, worker: Child, now: float, deadline: float, *, identity_only: bool = False) -> None:
        stuck = [position for position, due in worker.gpu_deadlines.items() if due <= now]
        worker.ask(
            frozenset([*self.quarantine.barred, *stuck]),
            deadline,
            spared=self.quarantine.spared(now),
            identity_only=identity_only,
            one_by_one=self._unexplained_deaths > 0,
        )

    def skipped_wrongly(self, worker: Child) -> bool:
        """When the count changes, an index that the latest request left out may have become another GPU's."""
        count = worker.driver.device_count if worker.driver_answered and worker.driver else None
        return bool(worker.skipped) and None not in (count, self._gpu_count) and count != self._gpu_count

    def take_count(self, worker: Child, gpu_count: int, now: float) -> bool:
        """True if the GPUs must be asked again."""
        ask_again = self.skipped_wrongly(worker)
        # A thread that is stuck holds on to its index, whichever GPU has that now.
        if ask_again and worker.skipped & worker.gpu_deadlines.keys() and worker is self.worker and self._can_replace():
            self._retire(now)
        if self._gpu_count not in (None, gpu_count):
            self._forget_cases()
        self._gpu_count, self._most_gpus = gpu_count, max(self._most_gpus, gpu_count)
        return ask_again

    def judge(self, worker: Child, now: float) -> bool:
        """Take in a whole answer. True if the worker was replaced, since only a fresh library sees a GPU's return."""
        self._unexplained_deaths = 0
        statuses = {position: gpu.status for position, gpu in worker.answers.items()}
        self._serves_a_gpu = Status.OK in statuses.values()
        if self._gpu_count is not None and self._gpu_count < self._most_gpus:
            statuses[self._gpu_count] = Status.GONE  # so that scouts look out for a longer list
        outdated = [self.quarantine.served(position, status, now) for position, status in statuses.items()]
        if any(outdated) and worker is self.worker and self._can_replace():
            self._retire(now)
            return True
        return False

    def tend(self, now: float, *, on_demand: bool = False) -> None:
        if self.worker:
            self._examine(self.worker, now)
        if self._scouts.debrief(now) and not self._serves_a_gpu:
            self._retire(now)  # the GPUs are not at fault: a new worker will say what is
        if self.worker is None:
            self._start(now, on_demand=on_demand)
        elif self.worker.driver and self.down_since is None:
            self._scouts.send(self._most_gpus, now)

    def _examine(self, worker: Child, now: float) -> None:
        driver_due = worker.driver_deadline
        if worker.driver and worker.driver.state is DriverState.DOWN:
            self._retire(now)  # only a new process loads a new library
            self._fail(worker.driver, now)
        elif worker.ended:
            self._bury(worker, now)
        elif driver_due is not None and driver_due <= now:
            self._note_down(self.silence(), now)
        elif worker.driver:
            self._failed_starts, self.failure, self.down_since = 0, None, None
        if worker is self.worker and self._has_run_out_of_patience(worker, now):
            serves_nothing = driver_due is not None or len(worker.gpu_deadlines) == self._gpu_count
            if serves_nothing or self._can_replace():
                log.warning("replacing the worker, which is stuck in a driver call")
                self._replacements, self._replaced_at = self._replacements + 1, now
                self._retire(now)

    def _has_run_out_of_patience(self, worker: Child, now: float) -> bool:
        """Patience doubles each time, so that a call which is only very slow gets to return, and be backed off."""
        if now - self._replaced_at > 3 * _LONGEST_PATIENCE_SECONDS:
            self._replacements = 0
        seconds = min(self._first_patience_seconds * (1 << min(self._replacements, 16)), _LONGEST_PATIENCE_SECONDS)
        if worker.driver is None:
            seconds += _START_PATIENCE_SECONDS
        dues = [*worker.gpu_deadlines.values(), worker.driver_deadline]
        return any(due is not None and now - due > seconds for due in dues) or worker.side_call_seconds > 2 * seconds

    def _can_replace(self) -> bool:
        """Not beside a child that will not die: if this one would not either, no GPU could be read."""
        return all(child in (self.worker, self._scouts.child) for child in self._brood.unreaped)

    def _bury(self, worker: Child, now: float) -> None:
        self._retire(now)
        culprit = worker.culprit
        if culprit is None and not worker.died_listening:
            log.warning("the worker ended unexpectedly, and is restarted")
            self._unexplained_deaths += 1
            if self._unexplained_deaths > 1 and worker.gpu_deadlines:  # it was reading one GPU at a time
                culprit = min(worker.gpu_deadlines)
            elif self._unexplained_deaths > (4 if worker.driver_answered else 1):
                self._fail(_failure("crash"), now)
        if culprit is not None:
            self.quarantine.strike(culprit, now, Status.CRASHED)
        elif worker.died_listening and worker.driver:
            log.warning("listening for Xids crashes the NVIDIA library, so it is paused")
            for position in range(worker.driver.device_count or 0):
                self.quarantine.spare(position, "xids", now)

    def _retire(self, now: float) -> None:
        if worker := self.worker:
            self.worker = None
            worker.stop()
            for position, due in worker.gpu_deadlines.items():
                if due <= now - self._budget_seconds / 10 and position != worker.culprit:
                    self.quarantine.strike(position, now, Status.STUCK)

    def _fail(self, failure: Driver, now: float) -> None:
        self.failure, self._failed_at = failure, now
        self._failed_starts += 1
        self._note_down(failure, now)
        self._forget_cases()

    def _note_down(self, failure: Driver, now: float) -> None:
        self.down_since = self.down_since or now
        once = (failure.reason, self.down_since)  # in each outage, or the log could end on the driver answering
        log.error("the driver is down: %s; %s", failure.cause, failure.cure, extra={"once": once})

    def _start(self, now: float, *, on_demand: bool) -> None:
        pause_seconds = min(float(1 << min(self._failed_starts, 16)), _LONGEST_RESTART_SECONDS)
        if self.failure and now < self._failed_at + (_RESTART_ON_DEMAND_SECONDS if on_demand else pause_seconds):
            return
        if not self._brood.has_room:
            self._scouts.recall()
            self.down_since = self.down_since or now
            if len(self._brood.unkillable) == len(self._brood.unreaped):
                self._fail(_failure("timeout"), now)
            return
        try:
            self.worker = self._brood.spawn(self._setup())
        except OSError:
            self._fail(_failure("no_worker"), now)
            return
        self.starts += 1
        self.ask(self.worker, now, now + self._budget_seconds, identity_only=True)

    def _forget_cases(self) -> None:
        self._scouts.recall()
        self.quarantine.clear()
