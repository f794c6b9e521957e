"""Holds the current state. To the pure steps it adds the lock, the clocks and the log."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence

from ..health.actions import by_urgency
from ..health.problems import Now, OpenProblem
from ..host.kernel_cursor import KernelLogCursor
from ..model import GpuFailure, GpuHistory, Health, NodeHistory, Problem, Snapshot
from ..model.raw import KernelReport
from .cures import CureRequest, note_boot, note_release, note_request
from .failures import counted_failures
from .log import log_events, log_rule_errors
from .merge import merge_history
from .reads import Observation, advance, shown
from .records import Failure, GpuRecord, History, NodeRecord, StateConfig, TrackerState
from .reports import note_report

_REPORTS_AT_ONCE = 50
"""A read waits for the lock no longer than this many take."""


def read_clocks() -> Now:
    return Now(time.monotonic(), time.time())


class Tracker:
    """The holder of the current `TrackerState`. Any thread may call it, and no call waits for I/O."""

    def __init__(self, config: StateConfig, boot_id: str = "", clocks: Callable[[], Now] = read_clocks) -> None:
        self._config, self._clocks, self.boot_id = config, clocks, boot_id
        self._lock, self._turn = threading.Lock(), threading.Lock()
        self._listeners: list[Callable[[TrackerState], None]] = []
        now = clocks()
        self._booted_unix_seconds = now.unix_seconds - time.clock_gettime(time.CLOCK_BOOTTIME)
        self.state = note_boot(
            TrackerState(NodeRecord(config.node, config.host)), boot_id, self._booted_unix_seconds, now
        )

    def add_listener(self, listener: Callable[[TrackerState], None]) -> None:
        """It is called after each change of the state, and must not block."""
        self._listeners.append(listener)

    def advance(self, seen: Observation) -> Snapshot:
        with self._turn, self._lock:
            now = self._clocks()
            self.state, snapshot, events, rule_errors = advance(self.state, self._config, seen, now)
            warnings = self.state.accounting.warnings
        self._notify()
        log_events(events, now.unix_seconds, warnings)
        log_rule_errors(rule_errors)
        return snapshot

    def report(self, report: KernelReport, *, is_live: bool = True) -> None:
        self._apply(lambda state, now: note_report(state, self._config, report, now, is_live=is_live))

    def report_kernel_log(self, reports: Sequence[KernelReport], cursor: KernelLogCursor, is_live: bool) -> None:
        """The cursor is saved with the last of them, so a kill in between loses none."""
        for first in range(0, len(reports) or 1, _REPORTS_AT_ONCE):

            def step(state: TrackerState, now: Now, first: int = first) -> TrackerState:
                for report in reports[first : first + _REPORTS_AT_ONCE]:
                    state = note_report(state, self._config, report, now, is_live=is_live)
                is_last = first + _REPORTS_AT_ONCE >= len(reports)
                return state._replace(node=state.node._replace(kernel_log=cursor)) if is_last else state

            self._apply(step)

    def release(self) -> None:
        self._apply(note_release)

    def carry_out(self, request: CureRequest) -> None:
        self._apply(lambda state, now: note_request(state, request, now))

    def merge(self, history: History) -> None:
        self._apply(lambda state, now: merge_history(state, self._config, history, self._booted_unix_seconds, now))

    def history(self) -> NodeHistory:
        """As the outputs show it."""
        state = self.state
        gpus = sorted(map(_gpu_history, state.gpus.values()), key=lambda gpu: (gpu.removed, gpu.index))
        return NodeHistory(
            state.node.name, tuple(gpus), state.events, _serious(state.node.problems), dict(state.node.host)
        )

    def _apply(self, step: Callable[[TrackerState, Now], TrackerState]) -> None:
        with self._turn:  # Python's locks are not fair, so a storm of steps could keep a read waiting
            pass
        with self._lock:
            self.state = step(self.state, self._clocks())
        self._notify()

    def _notify(self) -> None:
        for listener in self._listeners:
            listener(self.state)


def _serious(problems: Sequence[OpenProblem]) -> tuple[Problem, ...]:
    serious = (shown(each, None) for each in problems if each.problem.health is not Health.OK)
    return tuple(sorted(serious, key=by_urgency))


def _failure(failure: Failure) -> GpuFailure:
    return GpuFailure(failure.timestamp_seconds, failure.reason, failure.excuse, dict(failure.readings))


def _gpu_history(record: GpuRecord) -> GpuHistory:
    gpu = record.identity
    return GpuHistory(
        uuid=gpu.uuid,
        index=gpu.index,
        minor_number=gpu.minor_number,
        name=gpu.name,
        info=dict(gpu.info),
        driver_version=record.driver_version,
        boot_id=record.boot_id,
        last_seen_seconds=record.last_seen_seconds,
        error_counts=dict(record.error_counts),
        problems=_serious(record.problems),
        faults_total=dict(record.faults_total),
        recent_failures=tuple(map(_failure, counted_failures(record))),
        failures=tuple(map(_failure, record.failures)),
        removed=bool(record.absence),
    )
