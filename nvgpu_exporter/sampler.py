"""Takes snapshots, on request and on a timer. Readers that arrive together share one round of driver calls."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from .health.availability import why_not_reset
from .host.memory import with_host_memory
from .host.pci import PciBus
from .host.sleep import GpuSleep
from .isolation.supervisor import Supervisor
from .model import DriverState, NodeHistory, Snapshot
from .model.owner_facts import OwnerSource
from .runtime.threads import WorkerThread, join, start_thread
from .side_sources import SideSource, check_sources, unknown_past
from .state.log import log_changes
from .state.reads import Observation
from .state.records import TrackerState
from .state.release import ANSWER_SECONDS, RESET_SECONDS
from .state.tracker import Tracker

if TYPE_CHECKING:
    from .books.keeper import Bookkeeper

log = logging.getLogger(__name__)

_LEAST_PAUSE_SECONDS = 1.0
"""Between two reads for Xids, so that a storm of them does not keep the driver busy."""
_LAST_READ_SECONDS = 1.0


def driver_budget_seconds(read_timeout_seconds: float) -> float:
    """The driver's part of the read timeout. The rest is for naming owners, and for writing the answer."""
    return read_timeout_seconds - min(0.4, read_timeout_seconds / 5)


class Sampler:
    """A `SnapshotSource` whose snapshots are not yet redacted. All reads run on the given thread."""

    def __init__(
        self,
        supervisor: Supervisor,
        tracker: Tracker,
        owners: OwnerSource,
        thread: WorkerThread,
        sleep: GpuSleep,
        *,
        read_timeout_seconds: float,
        watches_xids: bool,
        side_sources: Sequence[SideSource],
        pci_bus: PciBus | None = None,
        procfs: Path | None = None,
        books: Bookkeeper | None = None,
    ) -> None:
        self.books = books
        self._pci_bus, self._procfs, self.sleep = pci_bus, procfs, sleep
        self._supervisor, self._tracker, self._owners = supervisor, tracker, owners
        self._read_timeout_seconds = read_timeout_seconds
        self._watches_xids, self._side_sources = watches_xids, side_sources
        self._lock = threading.Lock()
        self._in_flight: Future[Snapshot] | None = None
        self._latest: tuple[float, Future[Snapshot]] | None = None
        self._previous: Snapshot | None = None
        self._thread = thread
        self.last_read_seconds = -math.inf
        """When the latest read began, by the monotonic clock."""

    def request(self, max_age_seconds: float = 0.0) -> Future[Snapshot]:
        now = time.monotonic()
        with self._lock:
            if self._latest and now - self._latest[0] < max_age_seconds:
                return self._latest[1]
            if self._in_flight is None:
                self._in_flight = self._thread.submit(lambda: self._serve(now))
                self.last_read_seconds = now
            return self._in_flight

    def snapshot(self, max_age_seconds: float = 0.0) -> Snapshot:
        return self.request(max_age_seconds).result()

    def read_for_the_last_time(self) -> None:
        """So that the books have the time since the last read. A driver that hangs does not delay the exit for long."""
        wait([self.request(_LAST_READ_SECONDS)], _LAST_READ_SECONDS)

    def history(self) -> NodeHistory:
        return self._tracker.history()

    def release_driver(self, seconds: float) -> None:
        """Let go of the driver for this long; 0 takes it back."""
        if seconds:
            log.info("letting go of the driver for %g s; SIGUSR2 takes it back sooner", seconds)
        self.sleep.release(seconds)
        if seconds:
            self._tracker.release()
        with self._lock:
            self._latest = None

    def release_for_reset(self, uuid: str) -> str:
        """Returns once the driver is closed, or at once with the reason why this GPU may not be reset."""
        with self.sleep.kept_awake():
            refusal = why_not_reset(self.snapshot(), uuid)
        if not refusal:
            self.release_driver(RESET_SECONDS + ANSWER_SECONDS)
            self._supervisor.wait_for_workers_to_end()
        return refusal

    def driver_down_seconds(self) -> float:
        return self._supervisor.driver_down_seconds()

    def _serve(self, began: float) -> Snapshot:
        try:
            snapshot = self._read(began)
        except Exception:  # a bug must fail this read, not hang every later one
            log.exception("a read failed")
            with self._lock:
                self._in_flight = None
            raise
        with self._lock:
            assert self._in_flight
            self._latest, self._in_flight = (began, self._in_flight), None
        return snapshot

    def _read(self, began: float) -> Snapshot:
        timestamp_seconds = time.time() - (time.monotonic() - began)
        budget_seconds = driver_budget_seconds(self._read_timeout_seconds)
        asleep = self.sleep.before_read()
        read = self._supervisor.read(began + budget_seconds)
        if asleep and read.driver.state is DriverState.RELEASED:
            read = read._replace(driver=asleep)
        owners_deadline_seconds = began + (budget_seconds + self._read_timeout_seconds) / 2
        facts = self._owners.lookup(read.gpus, began, owners_deadline_seconds, read.driver.version)
        bus = None if asleep else self._pci_bus  # probing a GPU could wake it
        pci_devices = bus.devices(read.gpus, owners_deadline_seconds) if bus else ()
        snapshot = self._tracker.advance(Observation(read, facts, pci_devices, unknown_past(self._side_sources)))
        is_up, blind_spots = check_sources(self._side_sources, (note for raw in read.gpus for note in raw.notes))
        sources = {**facts.sources, **is_up}
        if self._watches_xids and (readable := [gpu for gpu in snapshot.gpus if gpu.up]):
            sources["xid_events"] = all(gpu.xids_watched for gpu in readable)
        snapshot = replace(
            snapshot,
            gpus=tuple(with_host_memory(gpu, self._procfs) for gpu in snapshot.gpus),
            timestamp_seconds=timestamp_seconds,
            duration_seconds=time.monotonic() - began,
            sources=sources,
            blind_spots=blind_spots,
        )
        self.sleep.after_read(snapshot.gpus)
        log_changes(self._previous, snapshot, read)
        if self.books:
            self.books.add(snapshot, began + snapshot.duration_seconds)
        self._previous = snapshot
        return snapshot


class BackgroundReads:
    """A thread that reads when nobody else has for the interval, and soon after an Xid, to see who was on the GPU."""

    def __init__(self, sampler: Sampler, tracker: Tracker, interval_seconds: float | None) -> None:
        self._sampler, self._tracker, self._interval_seconds = sampler, tracker, interval_seconds
        self._wake, self._closing = threading.Event(), threading.Event()
        tracker.add_listener(self._wake_for_victims)
        self._thread = start_thread(self._run, "background-reads")

    def close(self) -> None:
        self._closing.set()
        self._wake.set()
        join(self._thread)

    def _wake_for_victims(self, state: TrackerState) -> None:
        if state.awaiting_victims:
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
