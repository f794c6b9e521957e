"""Builds the sampler and all that it reads from: the driver or the simulator, the kernel log, and the owners."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING

from ..host.kernel_log import KernelLog
from ..host.pci import PciBus
from ..host.sleep import GpuSleep, are_suspended
from ..isolation.supervisor import Supervisor
from ..model.messages import Setup
from ..model.owner_facts import OwnerFacts, OwnerSource
from ..model.raw import RawGpu
from ..runtime.threads import WorkerThread
from ..sampler import BackgroundReads, Sampler, driver_budget_seconds
from ..settings.history import RecordingSettings
from ..settings.monitor import SamplerSettings
from ..side_sources import SideSource
from ..state.tracker import Tracker
from .books import attach_books
from .simulation import simulate
from .state import attach_history, build_tracker, serve_resets
from .workloads import build_host_owners, with_slurm

if TYPE_CHECKING:
    from ..recording.replay import Playback
    from ..sim.simulation import Simulation

log = logging.getLogger(__name__)


class _KnownOwners:
    """Those that the simulation names, or none. The real /proc is never asked about a simulated pid."""

    def __init__(self, simulation: Simulation | Playback | None) -> None:
        self._simulation = simulation

    def lookup(
        self, gpus: Sequence[RawGpu], read_began_seconds: float, deadline_seconds: float, driver_version: str = ""
    ) -> OwnerFacts:
        return OwnerFacts(*self._simulation.owners(), {"processes": True}) if self._simulation else OwnerFacts()


@contextmanager
def open_sampler(settings: SamplerSettings) -> Iterator[Sampler]:
    """The worker starts at once, unless the GPUs sleep, and NVML is shut down on the way out."""
    tracker = build_tracker(settings)
    simulation = None if settings.source == "nvml" else simulate(settings, tracker)
    groups, budget_seconds = settings.groups, driver_budget_seconds(settings.read_timeout)
    with ExitStack() as stack:
        history, store = attach_history(settings, tracker, stack)
        side_sources, books = [history], attach_books(settings, tracker, store, stack)
        if store and books:
            loss = "GPU time is lost to the bill, since the books are not written"
            side_sources.append(SideSource("books", loss, lambda: books.cause if store.is_writer else store.cause))
        if settings.demo and "xids" in groups and not tracker.state.gpus:
            _add_demo_xid(settings, tracker)
        reads_kernel_log = "xids" in groups and (not simulation or "kernel_log_path" in settings.model_fields_set)
        if reads_kernel_log and settings.kernel_log:
            side_sources.append(_follow_kernel_log(settings, tracker, stack))
        elif simulation and "xids" in groups and settings.kernel_log:
            stack.enter_context(simulation.kernel_log(tracker.report))
        owners: OwnerSource = _KnownOwners(simulation if "workloads" in groups else None)
        if "workloads" in groups and not simulation:
            owners = stack.enter_context(closing(build_host_owners(settings)))
        if "workloads" in groups:
            owners = with_slurm(owners, settings, stack)
        reads_bus = not simulation or "path_sysfs" in settings.model_fields_set
        pci_bus = stack.enter_context(closing(PciBus(settings.path_sysfs))) if reads_bus else None
        thread = stack.enter_context(WorkerThread("sampler"))  # closed after the supervisor, which ends a read
        may_sleep = reads_bus and settings.lets_gpus_sleep
        is_asleep = may_sleep and are_suspended(settings.path_sysfs)
        supervisor = Supervisor(
            lambda: Setup(groups, budget_seconds, simulation and simulation.scenario()),
            budget_seconds,
            tracker.report,
            is_released=is_asleep,
        )
        stack.callback(supervisor.close)
        sampler = Sampler(
            supervisor,
            tracker,
            owners,
            thread,
            GpuSleep(settings.path_sysfs if may_sleep else None, supervisor.release, is_closed=is_asleep),
            read_timeout_seconds=settings.read_timeout,
            watches_xids="xids" in groups,
            side_sources=side_sources,
            pci_bus=pci_bus,
            procfs=None if settings.replay else settings.path_procfs,
            books=books,
        )
        if store:
            serve_resets(store, sampler)
        if store and books:
            stack.callback(sampler.read_for_the_last_time)
        interval_seconds = settings.read_interval if isinstance(settings, RecordingSettings) else None
        stack.callback(BackgroundReads(sampler, tracker, interval_seconds).close)
        yield sampler


def _follow_kernel_log(settings: SamplerSettings, tracker: Tracker, stack: ExitStack) -> SideSource:
    since = tracker.state.node.kernel_log
    kernel_log = KernelLog(settings.kernel_log_path, tracker.report_kernel_log, tracker.boot_id, since)
    stack.callback(kernel_log.close)
    return SideSource(
        "kernel_log",
        "The worst Xids are missed, since the kernel log is not read",
        why_down=lambda: "" if kernel_log.up else kernel_log.cause,
        why_unread=lambda: "the kernel log is still being searched" if kernel_log.is_searching else "",
    )


def log_source(settings: SamplerSettings) -> None:
    if settings.replay:
        log.info("replay: the readings are those saved in %s, not this machine's", settings.replay)
    elif settings.demo:
        log.info("demo: the readings are simulated, not this machine's")


def _add_demo_xid(settings: SamplerSettings, tracker: Tracker) -> None:
    from ..sim.demo import demo_history

    tracker.report(demo_history(settings.node_name, time.time()), is_live=False)
