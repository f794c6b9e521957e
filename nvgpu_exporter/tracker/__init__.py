"""All that outlives a worker: the known GPUs, their counters, owners and problems, and the node's history.

The state is one value, `TrackerState`. The steps in `reads` and `changes` are pure functions of it. `Tracker` holds
the current value, and adds the lock, the clocks and the log.
"""

from __future__ import annotations

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace

from ..history.saved import ClearRequest, SavedHistory
from ..host.kernel_cursor import KernelLogCursor
from ..model import NodeHistory, Snapshot
from ..model.raw import KernelNote, KernelReport, LoggedFault, XidEvent
from .change_log import log_events
from .changes import note_boot, note_clear, note_first_start, note_release, note_report
from .reads import Observation, advance
from .saving import from_saved, to_node_history, to_saved
from .state import Now, TrackerConfig, TrackerState

log = logging.getLogger(__name__)

_REPLAYED_STEPS = 256
_RECENT_XID_SECONDS = 86400.0
_LOG_TIME_ERROR_SECONDS = 1.0
"""Two runs can give the same old line of the kernel log times that differ by this much."""

Step = Callable[[TrackerState, Now], TrackerState]


def _now() -> Now:
    return Now(time.monotonic(), time.time())


class Tracker:
    """The holder of the current `TrackerState`. Any thread may call it, and no call waits for I/O."""

    def __init__(self, config: TrackerConfig, boot_id: str = "") -> None:
        self._config, self.boot_id = config, boot_id
        self.restored: SavedHistory | None = None
        self._lock = threading.Lock()
        self._listeners: list[Callable[[], None]] = []
        self._recent_steps: deque[tuple[Step, Now, float]] = deque(maxlen=_REPLAYED_STEPS)
        """Each with when it was applied, and the Unix time of what it records."""
        self._state = self._in_this_boot(TrackerState())

    @property
    def state(self) -> TrackerState:
        return self._state

    def add_listener(self, listener: Callable[[], None]) -> None:
        """It is called after each change of the state, and must not block."""
        self._listeners.append(listener)

    def advance(self, seen: Observation, now: Now) -> Snapshot:
        with self._lock:
            self._state, snapshot, events = advance(self._state, self._config, seen, now)
            warnings = self._state.accounting.warnings
        self._notify()
        log_events(events, now.unix_seconds)
        for line in warnings:
            log.warning("%s", line)
        return snapshot

    def report(self, report: XidEvent | LoggedFault, *, is_live: bool = True) -> None:
        self._apply_all([self._report_step(report, is_live)])

    def report_kernel_log(self, reports: Sequence[KernelReport], cursor: KernelLogCursor, is_live: bool) -> None:
        """In one change, so that what is saved never has the reports without the cursor, or the reverse."""
        steps = [self._report_step(report, is_live) for report in reports if not isinstance(report, KernelNote)]
        self._apply_all([*steps, (lambda state, _: replace(state, kernel_log=cursor), None)])

    def _report_step(self, report: XidEvent | LoggedFault, is_live: bool) -> tuple[Step, float | None]:
        def step(state: TrackerState, now: Now) -> TrackerState:
            return note_report(state, self._config, report, now, is_live=is_live)

        return step, None if is_live else report.timestamp_seconds - _LOG_TIME_ERROR_SECONDS

    def forget_kernel_log(self) -> None:
        """For a run that does not read the log. The next must not count what this one hears from NVML alone."""
        self._apply(lambda state, _: replace(state, kernel_log=None))

    def start_first_history(self, *, is_kept: bool = True) -> None:
        """Only in a history that is kept can a release or `clear` withdraw an Xid. Elsewhere none counts as recent."""
        recent_seconds = _RECENT_XID_SECONDS if is_kept else 0.0
        # If a history loads later, this was no first start. So the step is older than any history.
        self._apply_all([(lambda state, now: note_first_start(state, self._config, now, recent_seconds), -math.inf)])

    def release(self) -> None:
        self._apply(lambda state, now: note_release(state, self._config, now))

    def clear(self, request: ClearRequest) -> None:
        self._apply(lambda state, now: note_clear(state, self._config, request, now))

    def history(self) -> NodeHistory:
        return to_node_history(self._state, self._config.node or (self.restored.node if self.restored else ""))

    def saved(self) -> SavedHistory:
        return to_saved(self._state, self._config.node)

    def restore(self, history: SavedHistory) -> None:
        """It can come late, after a hung disk or from another exporter. What has happened since is then done again."""
        times = [tally.last_timestamp_seconds for tallies in history.health.xids.values() for tally in tallies.values()]
        latest_seconds = max([*times, *(event.timestamp_seconds for event in history.events)], default=0.0)
        with self._lock:
            state = self._in_this_boot(from_saved(self._state, history))
            for step, then, happened_seconds in self._recent_steps:
                if happened_seconds > latest_seconds:
                    state = step(state, then)
            self._state, self.restored = state, history
        self._notify()

    def _in_this_boot(self, state: TrackerState) -> TrackerState:
        now = _now()
        uptime_seconds = time.clock_gettime(time.CLOCK_BOOTTIME)
        return note_boot(state, self._config, self.boot_id, now.unix_seconds - uptime_seconds, now)

    def _apply(self, step: Step) -> None:
        self._apply_all([(step, None)])

    def _apply_all(self, steps: Sequence[tuple[Step, float | None]]) -> None:
        """Each step has the Unix time of what it records, or None for now."""
        with self._lock:
            state, now = self._state, _now()
            for step, happened_seconds in steps:
                state = step(state, now)
                self._recent_steps.append((step, now, happened_seconds or now.unix_seconds))
            self._state = state
        self._notify()

    def _notify(self) -> None:
        for listener in self._listeners:
            listener()
