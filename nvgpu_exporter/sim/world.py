"""The simulated machine as it is right now: its description, changed by its load and by the script."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, cast

from ..runtime.errors import UserError
from .load_model import under_load
from .machine import Change, Machine, Script, SimGpu
from .script_file import read_script

_LOAD_STEP_SECONDS = 0.02


class Scenario(NamedTuple):
    """All that a process needs to simulate the same machine as any other."""

    machine: Machine
    changes: list[Change]
    script_path: str | None
    start_seconds: float
    """On the monotonic clock, which all processes share."""
    listening_since_seconds: float | None = None
    """Unix time from which Xids are delivered, if that is before registration."""

    @property
    def is_first(self) -> bool:
        """No other process has opened the driver before this one."""
        return self.listening_since_seconds is not None

    def install(self) -> None:
        """From now on, this process's pynvml talks to the simulator."""
        from .library import install  # only a worker needs pynvml

        install(self)


def is_active(change: Change, now_unix_seconds: float) -> bool:
    return change.get("at", 0) <= now_unix_seconds < change.get("until", float("inf"))


class World:
    """The simulated machine, with the changes that are active at this moment."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self._script_path = Path(scenario.script_path) if scenario.script_path else None
        self._script_stamp: tuple[int, int, int] | None = None
        self._apply_script({})
        self.refresh()

    def refresh(self) -> None:
        """Read the script again if it has changed. If it is missing or half written, the last version stays."""
        if self._script_path is None:
            return
        try:
            status = self._script_path.stat()
            stamp = (status.st_ino, status.st_mtime_ns, status.st_size)
            if stamp != self._script_stamp:
                self._apply_script(read_script(self._script_path))
                self._script_stamp = stamp
        except (OSError, UserError):
            pass

    def _apply_script(self, script: Script) -> None:
        machine = self.scenario.machine | script.get("machine", {})
        changes = self.scenario.changes + script.get("changes", [])
        self.faults = [change for change in changes if "set" not in change and "xid" not in change]
        self.xids = [change for change in changes if "xid" in change]
        self._settings = [change for change in changes if "set" in change]
        self.machine = machine
        gpu_numbers = range(len(machine.get("gpus", [])))
        self.order = [gpu_number for gpu_number in script.get("order", gpu_numbers) if gpu_number in gpu_numbers]
        self.journal = script.get("journal")
        self._cached_gpus: dict[int, tuple[int, SimGpu]] = {}

    def xids_since(self, since_by_gpu: Mapping[int, float]) -> Counter[tuple[int, int, float]]:
        """How many Xids each of these GPUs has had since its Unix time, by GPU, code and time."""
        now, due = time.time(), Counter[tuple[int, int, float]]()
        for change in self.xids:
            for gpu_number, since in since_by_gpu.items():
                if change.get("gpu", gpu_number) == gpu_number and since <= change.get("at", 0) <= now:
                    due[gpu_number, change["xid"], change["at"]] += change.get("times", 1)
        return due

    @property
    def age_seconds(self) -> float:
        return time.monotonic() - self.scenario.start_seconds

    def gpu(self, gpu_number: int) -> SimGpu:
        age_seconds = self.age_seconds
        step = int(age_seconds / _LOAD_STEP_SECONDS)
        cached_gpus = self._cached_gpus  # if the script changes meanwhile, this result is dropped with the old cache
        if (cached := cached_gpus.get(gpu_number)) and cached[0] == step:
            return cached[1]
        now = time.time()
        overrides: dict[str, Any] = {}
        for change in self._settings:
            if change.get("gpu", gpu_number) == gpu_number and is_active(change, now):
                overrides |= change["set"]
        gpu = _overridden(under_load(_overridden(self.machine["gpus"][gpu_number], overrides), age_seconds), overrides)
        cached_gpus[gpu_number] = (step, gpu)
        return gpu


def _overridden(gpu: SimGpu, overrides: dict[str, Any]) -> SimGpu:
    if not overrides:
        return gpu
    return cast(SimGpu, {key: value for key, value in {**gpu, **overrides}.items() if value is not None})
