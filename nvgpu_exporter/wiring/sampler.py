"""Builds the sampler and all that it reads from: the driver or the simulator, the kernel log, and the owners."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING

from ..background_reads import BackgroundReads
from ..host.pci import PciBus
from ..isolation.supervisor import Supervisor
from ..model.messages import Setup
from ..model.owner_facts import OwnerFacts, OwnerSource
from ..model.raw import RawGpu
from ..runtime.threads import WorkerThread
from ..sampler import Sampler, driver_budget_seconds
from ..settings.history import RecordingSettings
from ..settings.monitor import SamplerSettings
from ..tracker import Tracker
from .health import build_tracker, start_kernel_log
from .history import attach_history
from .workloads import build_host_owners, with_slurm

if TYPE_CHECKING:
    from ..sim.simulation import Simulation

log = logging.getLogger(__name__)


class _KnownOwners:
    """Those that the simulation names, or none. The real /proc is never asked about a simulated pid."""

    def __init__(self, simulation: Simulation | None) -> None:
        self._simulation = simulation

    def lookup(
        self, gpus: Sequence[RawGpu], read_began_seconds: float, deadline_seconds: float, driver_version: str = ""
    ) -> OwnerFacts:
        return OwnerFacts(*self._simulation.owners(), {"processes": True}) if self._simulation else OwnerFacts()


@contextmanager
def open_sampler(settings: SamplerSettings) -> Iterator[Sampler]:
    """The worker starts at once, and NVML is shut down on the way out."""
    tracker = build_tracker(settings)
    simulation = None if settings.source == "nvml" else _simulate(settings)
    groups, budget_seconds = settings.groups, driver_budget_seconds(settings.read_timeout)
    with ExitStack() as stack:
        side_sources: dict[str, Callable[[], bool]] = {}
        if history_works := attach_history(settings, tracker, stack):
            side_sources["history"] = history_works
        if settings.demo and "xids" in groups and not tracker.restored:
            _add_demo_xid(settings, tracker)
        reads_kernel_log = "xids" in groups and (not simulation or "kernel_log_path" in settings.model_fields_set)
        if reads_kernel_log and settings.kernel_log:
            kernel_log = start_kernel_log(settings, tracker, keeps_history=bool(history_works))
            stack.callback(kernel_log.close)
            side_sources["kernel_log"] = lambda: kernel_log.up
        elif simulation and "xids" in groups and settings.kernel_log:
            stack.enter_context(simulation.kernel_log(tracker.report))
        if not side_sources.get("kernel_log", bool)():
            tracker.forget_kernel_log()
        owners: OwnerSource = _KnownOwners(simulation if "workloads" in groups else None)
        if "workloads" in groups and not simulation:
            owners = stack.enter_context(closing(build_host_owners(settings)))
        if "workloads" in groups:
            owners = with_slurm(owners, settings, stack)
        reads_bus = not simulation or "path_sysfs" in settings.model_fields_set
        pci_bus = stack.enter_context(closing(PciBus(settings.path_sysfs))) if reads_bus else None
        thread = stack.enter_context(WorkerThread("sampler"))  # closed after the supervisor, which ends a read
        supervisor = Supervisor(
            lambda: Setup(groups, budget_seconds, simulation and simulation.scenario()),
            budget_seconds,
            tracker.report,
        )
        stack.callback(supervisor.close)
        sampler = Sampler(
            supervisor,
            tracker,
            owners,
            thread,
            read_timeout_seconds=settings.read_timeout,
            watches_xids="xids" in groups,
            side_sources=side_sources,
            pci_bus=pci_bus,
        )
        interval_seconds = settings.read_interval if isinstance(settings, RecordingSettings) else None
        stack.callback(BackgroundReads(sampler, tracker, interval_seconds).close)
        yield sampler


def log_source(settings: SamplerSettings) -> None:
    if settings.replay:
        log.info("replay: the readings are those saved in %s, not this machine's", settings.replay)
    elif settings.demo:
        log.info("demo: the readings are simulated, not this machine's")


def _add_demo_xid(settings: SamplerSettings, tracker: Tracker) -> None:
    from ..sim.demo import demo_history

    tracker.report(demo_history(settings.node_name, time.time()), is_live=False)


def _simulate(settings: SamplerSettings) -> Simulation:
    from ..sim.faults import fault_changes
    from ..sim.script_file import read_script
    from ..sim.simulation import Simulation

    now = time.time()
    if settings.sim_script:
        read_script(settings.sim_script)
    if settings.replay:
        from ..sim.capture import load_capture

        machine = load_capture(settings.replay)
    else:
        from ..sim.demo import demo_machine

        machine = demo_machine(settings.node_name)
    return Simulation(machine, fault_changes(settings.demo_fault, now), settings.sim_script, now)
