"""Leaves out the calls that make a GPU miss its deadline, until they are quick again."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 5.0, 600.0

StartThread = Callable[[Callable[[], None]], object]


class Timed(NamedTuple):
    seconds: float
    name: str
    repeat: Callable[[], object]


class Backoff:
    def __init__(self, budget_seconds: float, start_thread: StartThread, report: Callable[[str], object]) -> None:
        self._budget_seconds, self._start_thread, self._report = budget_seconds, start_thread, report
        self.slow: dict[str, _Slow] = {}
        self.begin()

    def begin(self) -> None:
        self.timed: list[Timed] = []
        """This read's calls that took noticeable time."""
        self._began = time.monotonic()

    def blame(self, batch: str, parts: list[Timed]) -> None:
        """The time that a batch took was due to these parts of it."""
        self.timed = [timed for timed in self.timed if timed.name != batch] + parts

    def end(self) -> None:
        """If this read missed its deadline, back off its slowest calls until the rest fit easily."""
        if time.monotonic() - self._began < self._budget_seconds:
            return
        by_name: dict[str, Timed] = {}
        for timed in self.timed:
            earlier = by_name.get(timed.name)
            by_name[timed.name] = timed._replace(seconds=timed.seconds + earlier.seconds) if earlier else timed
        remaining_seconds = sum(timed.seconds for timed in by_name.values())
        for timed in sorted(by_name.values(), key=lambda timed: timed.seconds, reverse=True):
            if remaining_seconds < self._budget_seconds / 2:
                break
            remaining_seconds -= timed.seconds
            single_seconds = max(each.seconds for each in self.timed if each.name == timed.name)
            self.slow[timed.name] = _Slow(quick_seconds=min(single_seconds / 2, self._budget_seconds / 4))
            # Tried again at once, since a GPU that hung for a moment has no slow call.
            self.is_backed_off(timed.name, timed.repeat)

    @property
    def retry_seconds(self) -> float:
        """How long the oldest retry has been in flight."""
        began = [since for slow in list(self.slow.values()) if (since := slow.retrying_since) is not None]
        return time.monotonic() - min(began) if began else 0.0

    def is_backed_off(self, name: str, repeat: Callable[[], object]) -> bool:
        """Now and then this also tries the call on a thread of its own, where it can delay no scrape."""
        slow = self.slow.get(name)
        if slow is None:
            return False
        self._report(f"{name} is too slow for the read timeout, and is left out until it is quick again")
        if time.monotonic() >= slow.retry_at:
            slow.retry_at, slow.retrying_since = float("inf"), time.monotonic()
            self._start_thread(lambda: self._retry(name, slow, repeat))
        return True

    def _retry(self, name: str, slow: _Slow, repeat: Callable[[], object]) -> None:
        began = time.monotonic()
        with suppress(Exception):  # only the time matters here; the next read reports the error
            repeat()
        if time.monotonic() - began < slow.quick_seconds:
            self.slow.pop(name, None)
        slow.retry_at, slow.retrying_since = time.monotonic() + slow.pause_seconds, None
        slow.pause_seconds = min(slow.pause_seconds * 4, _LONGEST_RETRY_SECONDS)


class _Slow:
    def __init__(self, quick_seconds: float) -> None:
        self.quick_seconds = quick_seconds
        self.retry_at = 0.0
        self.retrying_since: float | None = None
        self.pause_seconds = _FIRST_RETRY_SECONDS
