"""Reads the GPUs when no output asks for it: soon after an Xid, and at `--read-interval`."""

from __future__ import annotations

import threading
import time

from .runtime.threads import join, start_thread
from .sampler import Sampler
from .tracker import Tracker

_LEAST_PAUSE_SECONDS = 1.0
"""Between two reads for Xids, so that a storm of them does not keep the driver busy."""


class BackgroundReads:
    """A thread that starts those reads. An Xid needs one to learn who was on the GPU, before the job is gone."""

    def __init__(self, sampler: Sampler, tracker: Tracker, interval_seconds: float | None) -> None:
        self._sampler, self._tracker, self._interval_seconds = sampler, tracker, interval_seconds
        self._wake, self._closing = threading.Event(), threading.Event()
        tracker.add_listener(self._wake_for_victims)
        self._thread = start_thread(self._run, "background-reads")

    def close(self) -> None:
        self._closing.set()
        self._wake.set()
        join(self._thread)

    def _wake_for_victims(self) -> None:
        if self._tracker.state.awaiting_victims:
            self._wake.set()

    def _seconds_until_due(self) -> float | None:
        if self._tracker.state.awaiting_victims:
            return 0.0
        if self._interval_seconds is None:
            return None
        return max(0.0, self._sampler.last_read_seconds + self._interval_seconds - time.monotonic())

    def _run(self) -> None:
        while not self._closing.is_set():
            if (seconds := self._seconds_until_due()) != 0:
                self._wake.wait(seconds)
                self._wake.clear()
                continue
            self._sampler.request()
            self._closing.wait(min(_LEAST_PAUSE_SECONDS, self._interval_seconds or _LEAST_PAUSE_SECONDS))
