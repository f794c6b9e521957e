"""The simulator's side in the main process: it hands each worker the scenario, and names the processes' owners."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..model import Allocation, Owner
from ..model.raw import XidEvent
from ..runtime.threads import join, start_thread
from .machine import Change, Machine
from .world import Scenario, World

_LOG_POLL_SECONDS = 0.2


class Simulation:
    """One simulated machine, which all workers of an exporter share."""

    def __init__(self, machine: Machine, changes: list[Change], script: Path | None, start_unix_seconds: float) -> None:
        self._scenario = Scenario(machine, changes, str(script.absolute()) if script else None, time.monotonic())
        self._first_worker_since_seconds: float | None = start_unix_seconds
        self._world = World(self._scenario)
        self._start_unix_seconds = start_unix_seconds

    def scenario(self) -> Scenario:
        """For one new worker. The first worker also gets the Xids from before it was ready."""
        since, self._first_worker_since_seconds = self._first_worker_since_seconds, None
        return self._scenario._replace(listening_since_seconds=since)

    @contextmanager
    def kernel_log(self, report: Callable[[XidEvent], None]) -> Iterator[None]:
        """The driver also writes each Xid to the kernel log. That is how one is found while no worker listens."""
        world, stopping, logged = World(self._scenario), threading.Event(), Counter[tuple[int, int, float]]()

        def follow() -> None:
            while not stopping.wait(_LOG_POLL_SECONDS):
                world.refresh()
                due = world.xids_since(dict.fromkeys(world.order, self._start_unix_seconds))
                for (gpu_number, code, _), times in (due - logged).items():
                    address = world.gpu(gpu_number).get("pci_bus_id", "")
                    report(XidEvent(code, times, time.time(), "kernel_log", pci_bus_id=address))
                logged.update(due - logged)

        thread = start_thread(follow, "kernel-log") if self._scenario.script_path or world.xids else None
        try:
            yield
        finally:
            stopping.set()
            join(thread)

    def owners(self) -> tuple[dict[int, Owner], dict[str, tuple[Allocation, ...]]]:
        """Owners by pid, and allocations by GPU."""
        self._world.refresh()
        gpus: list[Any] = [self._world.gpu(gpu_number) for gpu_number in self._world.order]
        owners = {
            process["pid"]: Owner(**process.get("owner", {})) for gpu in gpus for process in gpu.get("processes", [])
        }
        allocations = {
            gpu["uuid"]: tuple(Allocation(**allocation) for allocation in gpu["allocations"])
            for gpu in gpus
            if "allocations" in gpu and "uuid" in gpu
        }
        return owners, allocations
