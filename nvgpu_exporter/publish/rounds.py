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
from ..runtime.errors import UserError

log = logging.getLogger(__name__)

Read = Callable[[], Snapshot]
Send = Callable[[Read], None]
"""One round. It reads only once its server has answered, so that what it sends after an outage is new."""

_MAX_AGE_SECONDS = 1.0
_ONE_OUTAGE_SECONDS = 60.0
"""For the log, failures this soon after an outage began belong to it, so a server that flaps cannot fill the log."""


class PublishError(UserError):
    """A round failed. The message is the same each time for one cause, so that it is logged once."""


class _Stopped(Exception):
    pass


class Tally(NamedTuple):
    successes: int = 0
    failures: int = 0
    last_success_timestamp_seconds: float | None = None


class Publisher:
    def __init__(
        self,
        name: str,
        target: str,
        send: Send,
        interval_seconds: float,
        source: SnapshotSource,
        on_stop: Callable[[], None] = lambda: None,
    ) -> None:
        self.name, self._target, self._on_stop = name, target, on_stop
        self.tally = Tally()
        self._send, self._interval_seconds, self._source = send, interval_seconds, source
        self._stopping = threading.Event()
        self._cause: str | None = None
        """Why the last round failed, if it did."""
        self._outage_began, self._has_recovered = -math.inf, True

    def start(self) -> None:
        log.info("publishing to %s every %g s: %s", self.name, self._interval_seconds, self._target)
        threading.Thread(target=self._run, name=self.name, daemon=True).start()

    def stop(self) -> None:
        """Does not wait for the round in progress, whose server may be frozen."""
        self._stopping.set()
        self._on_stop()

    def _run(self) -> None:
        began = time.monotonic()
        while not self._stopping.is_set():
            self._round()
            # Rounds that were missed are skipped. The rest keep their beat, so that two publishers share their reads.
            self._stopping.wait(self._interval_seconds - (time.monotonic() - began) % self._interval_seconds)

    def _round(self) -> None:
        try:
            self._send(self._read)
        except _Stopped:
            return
        except Exception as error:  # a bug must fail this round, not end every later one
            self._log_failure(error)
            self.tally = self.tally._replace(failures=self.tally.failures + 1)
            return
        if self._cause is not None:
            once = (self.name, self._outage_began, self._cause, "works")
            log.info("publishing to %s works again", self.name, extra={"once": once})
            self._cause, self._has_recovered = None, True
        self.tally = Tally(self.tally.successes + 1, self.tally.failures, time.time())

    def _log_failure(self, error: Exception) -> None:
        """Once for each cause in each outage. Else "works again" could stay the last word on a server that is down."""
        if self._has_recovered and time.monotonic() - self._outage_began >= _ONE_OUTAGE_SECONDS:
            self._outage_began, self._has_recovered = time.monotonic(), False
        self._cause = str(error)
        once, is_bug = (self.name, self._outage_began, self._cause), not isinstance(error, UserError)
        log.warning("cannot publish to %s: %s", self.name, error, exc_info=is_bug, extra={"once": once})

    def _read(self) -> Snapshot:
        snapshot = self._source.snapshot(min(_MAX_AGE_SECONDS, self._interval_seconds / 2))
        if self._stopping.is_set():  # a read that the shutdown cut short shows healthy GPUs as down
            raise _Stopped
        return snapshot


class Publishers(Collector):
    """They run within a `with` block. Collecting their tallies takes no lock."""

    def __init__(self, publishers: Sequence[Publisher]) -> None:
        self._publishers = publishers

    def __enter__(self) -> Publishers:
        for publisher in self._publishers:
            publisher.start()
        return self

    def __exit__(self, *_: object) -> None:
        for publisher in self._publishers:
            publisher.stop()

    def collect(self) -> Iterator[Metric]:
        families = Families()
        for publisher in self._publishers:
            for (name, kind, text), value in zip(_TALLY_METRICS, publisher.tally, strict=True):
                families.add(f"nvidia_gpu_publish_{name}", kind, text, {"publisher": publisher.name}, value)
        return iter(families)


_TALLY_METRICS = (
    ("successes_total", "counter", "Rounds that the publisher's server has confirmed."),
    ("failures_total", "counter", "Rounds that the publisher could not deliver."),
    ("last_success_timestamp_seconds", "gauge", "When the publisher's server last confirmed a round."),
)
