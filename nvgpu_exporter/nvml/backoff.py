"""Leaves out a call that takes longer than a whole read may, until it is quick again."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 5.0, 600.0

StartThread = Callable[[Callable[[], None]], threading.Thread]


class _SlowCall:
    def __init__(self, repeat: Callable[[], object]) -> None:
        self.repeat, self.retry_at, self.pause_seconds = repeat, 0.0, _FIRST_PAUSE_SECONDS


class Backoff:
    """One GPU's slow calls. They are timed again on one extra thread, where they delay no read."""

    def __init__(self, budget_seconds: float, start_thread: StartThread) -> None:
        self._budget_seconds, self._start_thread = budget_seconds, start_thread
        self.slow: dict[str, _SlowCall] = {}
        self.retrying_since: float | None = None

    def add(self, name: str, repeat: Callable[[], object]) -> None:
        """It is retried at once, since it may only have waited for a driver that stalled."""
        self.slow[name] = _SlowCall(repeat)
        self.retry(others_are_quick=False)

    def retry(self, *, others_are_quick: bool) -> None:
        """The pause grows only while the other calls are quick. Otherwise the driver is slow, and not this call."""
        due = {name: call for name, call in self.slow.copy().items() if call.retry_at <= time.monotonic()}
        if due and self.retrying_since is None:
            self.retrying_since = time.monotonic()
            try:
                self._start_thread(lambda: self._time_again(due, others_are_quick))
            except RuntimeError:  # at the limit on threads
                self.retrying_since = None

    def _time_again(self, due: dict[str, _SlowCall], others_are_quick: bool) -> None:
        for name, call in due.items():
            began = self.retrying_since = time.monotonic()
            with suppress(Exception):  # only the time matters here; the next read reports the error
                call.repeat()
            if time.monotonic() - began < self._budget_seconds:
                self.slow.pop(name, None)
            grown_seconds = min(call.pause_seconds * 4, _LONGEST_PAUSE_SECONDS)
            call.pause_seconds = grown_seconds if others_are_quick else _FIRST_PAUSE_SECONDS
            call.retry_at = time.monotonic() + call.pause_seconds
        self.retrying_since = None
