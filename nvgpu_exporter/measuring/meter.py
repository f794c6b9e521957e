"""Reads the GPUs while a run lasts, and makes its `Measurement`."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping
from statistics import fmean
from typing import NamedTuple

from ..health.job_advice import JobFault, JobRun, advice
from ..health.problems import Now
from ..host.kernel_reader import FILE_POLL_SECONDS
from ..model.messages import Wanted
from ..model.raw import DriverState, RawGpu, RawRead, Status
from ..state.reads import Observation
from ..state.tracker import Tracker, read_clocks
from .faults import FaultLog
from .plan import FULL, GLANCE, LIST, Plan
from .process_tree import ProcessTree
from .result import Ending, MeasuredFault, MeasuredGpu, Measurement
from .totals import RunTotals

_LATE_XID_SECONDS = FILE_POLL_SECONDS + 0.3
"""A program can die of a fault before the driver has reported it, and before we have looked at the log again."""
_NOTABLE_GAP_SECONDS = 2.0
_SHORTEST_ADVISED_SECONDS = 1.0
_MOST_NOTES = 5
_ALL_IN_FULL = dict.fromkeys(range(256), Wanted(FULL))
"""For as long as the number of GPUs is not known."""


class GpuAccess(NamedTuple):
    """How a meter reaches the GPUs."""

    read: Callable[[Mapping[int, Wanted]], RawRead]
    """Returns within the read timeout."""
    tracker: Tracker
    has_kernel_log: Callable[[], bool]
    is_simulated: bool = False


class Meter:
    """One thread calls `prepare` before the run starts, and then `follow`."""

    def __init__(self, driver: GpuAccess, tree: ProcessTree, clocks: Callable[[], Now] = read_clocks) -> None:
        self._driver, self._tree, self._clocks = driver, tree, clocks
        self._start = Now(math.inf, math.inf)
        self._gpus: dict[int, RunTotals] = {}
        self._plan, self._faults = Plan(0), FaultLog()
        self._statuses: object = None
        self._latest: RawRead | None = None
        self._baseline: tuple[RawRead, float] | None = None
        self._can_look_up = self._lists_everyone = True
        self._first_pids: tuple[int, ...] = ()
        self._unlistable: set[int] = set()
        self._judged_event_id: int | None = None

    def prepare(self) -> None:
        """Reads the counters. The run need not wait for it."""
        self._baseline = self._driver.read(_ALL_IN_FULL), self._clocks().at

    def follow(self, start: Now, pid: int, wait: Callable[[float], Ending | None]) -> Measurement:
        """`pid` is the run's first process. `wait` waits for the end of the run, for at most that many seconds."""
        self._start, self._first_pids = start, (pid,)
        if self._baseline:
            self._take(*self._baseline)
        while not (ending := wait(self._plan.pause_seconds(self._in_use))):
            in_use = self._in_use
            self._read(self._plan.keys(self._elapsed(), in_use))
            if listed := self._plan.to_list(self._elapsed(), in_use, self._in_doubt):
                self._read(dict.fromkeys(listed, GLANCE | LIST))
        self._read_at_the_end(ending)
        return self._measurement(ending)

    def _elapsed(self) -> float:
        return self._clocks().at - self._start.at

    @property
    def _as_a_whole(self) -> bool:
        """The driver's pids are not ours, or it gives none."""
        gpus = self._gpus.values()
        if not self._can_look_up:
            return True
        if any(gpu.first_used_at is not None for gpu in gpus):
            return False
        if any(gpu.grew_with_no_process for gpu in gpus) and not any(gpu.has_listed_a_process for gpu in gpus):
            return True
        return any(gpu.has_unknown_pids or (gpu.index in self._unlistable and not gpu.listing) for gpu in gpus)

    @property
    def _in_use(self) -> set[int]:
        as_a_whole = self._as_a_whole
        return {index for index, gpu in self._gpus.items() if as_a_whole or gpu.first_used_at is not None}

    @property
    def _in_doubt(self) -> list[int]:
        return [index for index, gpu in self._gpus.items() if gpu.is_in_doubt]

    def _read_at_the_end(self, ending: Ending) -> None:
        """A short run may not have been seen yet. A pid that is not known here is asked for twice."""
        in_use = self._in_use
        self._read(dict.fromkeys(in_use or self._gpus, FULL | LIST))
        if in_use and (grown := self._plan.to_list(self._elapsed(), in_use)):
            self._read(dict.fromkeys(grown, GLANCE | LIST))
        if doubtful := self._in_doubt:
            self._read(dict.fromkeys(doubtful, GLANCE | LIST))
        if late := self._in_use - in_use if in_use else None:
            self._read(dict.fromkeys(late, FULL))
        if ending.has_failed and self._gpus:
            time.sleep(_LATE_XID_SECONDS)
        if self._latest:
            self._judge(self._latest)

    def _read(self, keys: Mapping[int, frozenset[str]]) -> None:
        """A GPU that has not answered yet is read in full, for its counters."""
        wanted = {}
        for index, gpu in self._gpus.items():
            asked = keys.get(index, GLANCE) | (FULL if gpu.read_at is None else frozenset())
            pids = tuple({*self._first_pids, *gpu.peak_pids}) if asked >= FULL and self._can_look_up else ()
            wanted[index] = Wanted(asked, pids)
        self._take(self._driver.read(wanted or _ALL_IN_FULL), self._clocks().at)

    def _take(self, read: RawRead, read_at: float) -> None:
        self._latest, at = read, max(read_at - self._start.at, 0.0)
        if read.gpus and not self._gpus:
            self._gpus = {gpu.index: RunTotals(gpu.index) for gpu in read.gpus}
            self._plan, view = Plan(len(read.gpus)), self._tree.view(read.driver.version)
            self._can_look_up = view.can_look_up or self._driver.is_simulated
            self._lists_everyone = not view.lists_own_namespace or self._driver.is_simulated
        for gpu in read.gpus:
            # When a GPU is lost, another can get its index.
            if gpu.status is Status.OK and (totals := self._gpus.get(gpu.index)) and totals.uuid in ("", gpu.uuid):
                self._add(totals, gpu, at)
        self._tree.keep_only({pid for gpu in self._gpus.values() for pid in gpu.peak_pids})
        statuses = (read.driver.state, [gpu.status for gpu in read.gpus])
        full = {gpu.uuid for gpu in read.gpus if _is_full(gpu)}
        is_unwell = read.stalled_seconds is not None or any(gpu.stuck_seconds for gpu in read.gpus)
        if statuses != self._statuses or is_unwell or full or self._has_new_events():
            self._statuses = statuses
            self._judge(read, full, at)

    def _add(self, totals: RunTotals, gpu: RawGpu, at: float) -> None:
        totals.add(gpu, at)
        if gpu.processes is not None and self._can_look_up:
            appeared_at = self._plan.grew_at(gpu.index) or at
            totals.add_processes(gpu, self._tree.has, appeared_at, lists_everyone=self._lists_everyone)
        elif "processes" not in gpu.skipped_readings:
            self._unlistable.add(gpu.index)
        totals.add_process_peaks(gpu, self._start.unix_seconds)
        self._plan.note(gpu, at)

    def _has_new_events(self) -> bool:
        events = self._driver.tracker.state.events
        return bool(events) and events[-1].id != self._judged_event_id

    def _judge(self, read: RawRead, full: set[str] | None = None, at: float = 0.0) -> None:
        tracker = self._driver.tracker
        snapshot = tracker.advance(Observation(read, pci_devices=None))
        events = tracker.state.events
        self._judged_event_id = events[-1].id if events else None
        self._faults.add(snapshot, events, self._start.unix_seconds)
        for gpu in snapshot.gpus:
            # The read after the end of a hung run finds an idle GPU, which must not hide the hang.
            if gpu.uuid in (full or ()) and gpu.processes is None and gpu.index in self._gpus:
                self._gpus[gpu.index].add_load(gpu, at)

    def _measurement(self, ending: Ending) -> Measurement:
        seconds, as_a_whole, in_use = ending.at - self._start.at, self._as_a_whole, self._in_use
        totals = [gpu for index, gpu in self._gpus.items() if index in in_use and gpu.read_at is not None]
        gpus = [gpu.measured(seconds, as_a_whole=as_a_whole) for gpu in totals]
        # A run that died before it was seen on a GPU may have died of a fault on any that nobody else was on.
        suspects = [gpu for gpu in self._gpus.values() if ending.has_failed and not gpu.has_neighbours]
        faults, notes = self._faults.sort({gpu.uuid for gpu in totals or suspects})
        crashed_on = [gpu.uuid for gpu in totals if ending.has_failed]
        earlier = self._faults.earlier_failures(crashed_on, self._driver.tracker.state.node.name)
        uses = [gpu.first_used_at for gpu in totals if gpu.first_used_at is not None]
        notes = [*self._gaps(seconds, totals), *notes]
        return Measurement(
            seconds=round(seconds, 3),
            exit_status=ending.exit_status,
            first_gpu_use_seconds=round(min(*uses, seconds), 2) if uses else None,
            gpus=gpus,
            faults=[self._fault(fault, seconds) for fault in faults],
            faults_watched=bool(totals) and (self._driver.has_kernel_log() or all(gpu.watches_xids for gpu in totals)),
            advice=self._advice(seconds, totals, gpus, faults + earlier),
            notes=notes
            if len(notes) <= _MOST_NOTES
            else [*notes[:_MOST_NOTES], f"And {len(notes) - _MOST_NOTES} more."],
            is_measured=bool(self._gpus)
            and all(gpu.listing or as_a_whole for gpu in self._gpus.values() if not totals),
            whole_gpus=as_a_whole and bool(gpus),
            simulated=self._driver.is_simulated,
        )

    def _fault(self, fault: JobFault, seconds: float) -> MeasuredFault:
        return MeasuredFault(
            after_seconds=round(min(max(fault.timestamp_seconds - self._start.unix_seconds, 0), seconds), 1),
            uuid=fault.uuid,
            index=self._faults.indexes.get(fault.uuid),
            reason=fault.reason,
            description=fault.description,
            blame=fault.blame,
        )

    def _advice(
        self, seconds: float, totals: list[RunTotals], gpus: list[MeasuredGpu], faults: list[JobFault]
    ) -> list[str]:
        node = self._driver.tracker.state.node.name
        runs = [each.for_advice(gpu, node, seconds) for each, gpu in zip(totals, gpus, strict=True)]
        parts = zip(*(run.busy_ratios for run in runs), strict=False)
        job = JobRun(
            seconds=seconds,
            gpus=runs if seconds >= _SHORTEST_ADVISED_SECONDS else (),
            busy_ratios=[None if None in part else fmean(part) for part in parts],
            ends_spinning=bool(totals) and all(gpu.ends_spinning for gpu in totals),
            faults=faults,
        )
        return advice(job)

    def _gaps(self, seconds: float, used: list[RunTotals]) -> list[str]:
        """A sentence for each thing that could not be measured."""
        if not self._gpus:
            driver = self._latest and self._latest.driver
            is_down = driver and driver.state is not DriverState.UP
            return [f"Nothing was measured: {driver.cause if driver and is_down else 'the driver lists no GPU'}."]
        notes = []
        if self._as_a_whole:
            notes.append(
                "The driver does not list processes by the pids that they have here, as in some containers. "
                "So the figures are those of all visible GPUs, each as a whole."
            )
        for gpu in self._gpus.values():
            if gpu.read_at is None:
                notes.append(f"GPU {gpu.index} could not be read, so the run may have used it too.")
            elif gpu in used and gpu.unread_seconds(seconds) >= min(_NOTABLE_GAP_SECONDS, max(seconds / 4, 0.5)):
                unread = gpu.unread_seconds(seconds)
                notes.append(
                    f"GPU {gpu.index} could not be read for {unread:.1f} s of the run, so its figures may be low."
                )
        return notes


def _is_full(gpu: RawGpu) -> bool:
    return gpu.status is Status.OK and "energy_joules_total" not in gpu.skipped_readings
