"""Builds a `Meter`, with a worker of its own. It reads the node's history if it may, and writes nothing."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress

from ..health.problems import Now
from ..host.kernel_log import KernelLog
from ..isolation.supervisor import Supervisor
from ..measuring.meter import GpuAccess, Meter
from ..measuring.plan import GROUPS
from ..measuring.process_tree import ProcessTree
from ..model.messages import Setup
from ..runtime.errors import UserError
from ..runtime.threads import start
from ..settings.monitor import SamplerSettings
from ..state.store import read_history
from ..state.tracker import Tracker, read_clocks
from .simulation import simulate
from .state import build_tracker


@contextmanager
def open_meter(settings: SamplerSettings, root_pid: int, clocks: Callable[[], Now] = read_clocks) -> Iterator[Meter]:
    """For the run of this process and its descendants. In the demo, its training job stands in for them."""
    tracker, budget_seconds = build_tracker(settings), settings.read_timeout
    simulation = None if settings.source == "nvml" else simulate(settings, tracker)
    groups = GROUPS - set(settings.collector_disable)
    with ExitStack() as stack:
        supervisor = Supervisor(
            lambda: Setup(groups, budget_seconds, simulation and simulation.scenario()), budget_seconds, tracker.report
        )
        stack.callback(supervisor.close)
        past = start(lambda: _learn_the_past(settings, tracker), "past")  # its disk may be slow
        stack.callback(past.add_done_callback, _close_log)
        if simulation and settings.kernel_log:
            stack.enter_context(simulation.kernel_log(tracker.report))
        owners = simulation.owners()[0] if simulation and settings.demo and not settings.sim_script else {}
        driver = GpuAccess(
            lambda wanted: supervisor.read(time.monotonic() + budget_seconds, wanted),
            tracker,
            lambda: bool(past.done() and (log := past.result()) and log.up),
            is_simulated=simulation is not None,
        )
        stand_ins = [pid for pid, owner in owners.items() if owner.slurm_job]
        yield Meter(driver, ProcessTree(root_pid, settings.path_procfs, stand_ins), clocks)


def _close_log(past: Future[KernelLog | None]) -> None:
    if kernel_log := past.result():
        kernel_log.close()


def _learn_the_past(settings: SamplerSettings, tracker: Tracker) -> KernelLog | None:
    """Most users may read neither the history nor the kernel log."""
    is_real = settings.source == "nvml"
    if settings.has_state_folder:
        with suppress(UserError):
            read_history(settings.state_dir, tracker)
    if not settings.kernel_log or not (is_real or "kernel_log_path" in settings.model_fields_set):
        return None
    return KernelLog(
        settings.kernel_log_path, tracker.report_kernel_log, tracker.boot_id, tracker.state.node.kernel_log
    )
