"""Runs each publisher on a thread of its own, one round at a time, so that nothing queues and nothing else waits."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from ..metrics import Families
from ..model import Snapshot, SnapshotSource
from ..runtime.errors import ClosedError, UserError
from ..runtime.threads import start_thread

log = logging.getLogger(__name__)

Read = Callable[[], Snapshot]
Send = Callable[[Read], None]
"""One round. It reads only once its server has answered, so that what it sends after an outage is new."""

_MAX_AGE_SECONDS = 1.0
_STOP_SECONDS = 0.5
"""How long to wait for the rounds in progress. One whose server is frozen is then abandoned."""
_ONE_OUTAGE_SECONDS = 60.0
"""For the log, failures this soon after an outage began belong to it, so a server that flaps cannot fill the log."""


class PublishError(UserError):
    """A round failed. The message is the same each time for one cause, so that it is logged once."""


class RoundCounts(NamedTuple):
    """How a publisher's rounds have ended."""

    successes: int = 0
    failures: int = 0
    last_success_timestamp_seconds: float | None = None


class Publisher:
    """Calls `send` at an interval, on its own thread, and counts and logs the outcomes."""

    def __init__(
        self,
        name: str,
        target: str,
        send: Send,
        interval_seconds: float,
        source: SnapshotSource,
        on_stop: Callable[[], None] = lambda: None,
        max_age_seconds: float | None = None,
    ) -> None:
        self._max_age_seconds = max_age_seconds or min(_MAX_AGE_SECONDS, interval_seconds / 2)
        self.name, self._target, self._on_stop = name, target, on_stop
        self.counts = RoundCounts()
        self._send, self._interval_seconds, self._source = send, interval_seconds, source
        self._thread: threading.Thread | None = None
        self._stopping = threading.Event()
        self._cause: str | None = None
        """Why the last round failed, if it did."""
        self._outage_began, self._has_recovered = -math.inf, True

    def start(self) -> None:
        log.info("publishing to %s every %g s: %s", self.name, self._interval_seconds, self._target)
        self._thread = start_thread(self._run, self.name)

    def stop(self) -> None:
        """Does not wait for the round in progress, whose server may be frozen."""
        self._stopping.set()
        self._on_stop()

    def join(self, deadline_seconds: float) -> None:
        if self._thread:
            self._thread.join(deadline_seconds - time.monotonic())

    def _run(self) -> None:
        began = time.monotonic()
        while not self._stopping.is_set():
            self._round()
            # Missed rounds are skipped. The others keep their schedule, so that two publishers share their reads.
            self._stopping.wait(self._interval_seconds - (time.monotonic() - began) % self._interval_seconds)
        del self._send  # ends the threads and sockets of its client

    def _round(self) -> None:
        try:
            self._send(self._read)
        except ClosedError:
            return
        except Exception as error:  # a bug must fail this round, not end every later one
            self._log_failure(error)
            self.counts = self.counts._replace(failures=self.counts.failures + 1)
            return
        if self._cause is not None:
            once = (self.name, self._outage_began, self._cause, "works")
            log.info("publishing to %s works again", self.name, extra={"once": once})
            self._cause, self._has_recovered = None, True
        self.counts = RoundCounts(self.counts.successes + 1, self.counts.failures, time.time())

    def _log_failure(self, error: Exception) -> None:
        """Log each cause once in each outage, so that "works again" is never the last line while a server is down."""
        if self._has_recovered and time.monotonic() - self._outage_began >= _ONE_OUTAGE_SECONDS:
            self._outage_began, self._has_recovered = time.monotonic(), False
        self._cause = str(error)
        once, is_bug = (self.name, self._outage_began, self._cause), not isinstance(error, UserError)
        log.warning("cannot publish to %s: %s", self.name, error, exc_info=is_bug, extra={"once": once})

    def _read(self) -> Snapshot:
        snapshot = self._source.snapshot(self._max_age_seconds)
        if self._stopping.is_set():  # a read that the shutdown cut short shows healthy GPUs as down
            raise ClosedError("the publisher is stopping")
        return snapshot


class Publishers(Collector):
    """All publishers, which run within a `with` block, and the collector of their counts."""

    def __init__(self, publishers: Sequence[Publisher]) -> None:
        self._publishers = publishers

    def __enter__(self) -> Publishers:
        for publisher in self._publishers:
            publisher.start()
        return self

    def __exit__(self, *_: object) -> None:
        for publisher in self._publishers:
            publisher.stop()
        deadline_seconds = time.monotonic() + _STOP_SECONDS
        for publisher in self._publishers:
            publisher.join(deadline_seconds)

    def collect(self) -> Iterator[Metric]:
        families = Families()
        for publisher in self._publishers:
            for (name, kind, text), value in zip(_COUNT_METRICS, publisher.counts, strict=True):
                families.add(f"nvidia_gpu_publish_{name}", kind, text, {"publisher": publisher.name}, value)
        return iter(families)


_COUNT_METRICS = (
    ("successes_total", "counter", "Rounds that the publisher's server has confirmed."),
    ("failures_total", "counter", "Rounds that the publisher could not deliver."),
    ("last_success_timestamp_seconds", "gauge", "When the publisher's server last confirmed a round."),
)
