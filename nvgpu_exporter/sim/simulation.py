"""The simulator's side in the main process: it hands each worker the scenario, and names the processes' owners."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

from ..model import Allocation, Owner
from .machine import Change, Machine
from .world import Scenario, World


class Simulation:
    def __init__(self, machine: Machine, changes: list[Change], script: Path | None, start_unix_seconds: float) -> None:
        self._scenario = Scenario(machine, changes, str(script.absolute()) if script else None, time.monotonic())
        self._unheard_since_seconds: float | None = start_unix_seconds
        self._world = World(self._scenario)

    def scenario(self) -> Scenario:
        """For one new worker. The first also hears the Xids from before it was ready."""
        since, self._unheard_since_seconds = self._unheard_since_seconds, None
        return self._scenario._replace(listening_since_seconds=since)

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
