"""The processes on a GPU: the driver's three lists merged by pid, with each one's utilization."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from ..catalogue import units
from ..model.raw import Process
from . import lists
from .calls import Calls, Missing

_LISTS = {"compute": "Compute", "graphics": "Graphics", "mps": "MPSCompute"}
_NO_INSTANCE, _UNKNOWN_BYTES = 2**32 - 1, 2**64 - 1
_MAX_PID = 2**22
# The driver samples about once a second, so a shorter window could miss a busy process and call it idle.
_SHORTEST_WINDOW_SECONDS, _LONGEST_WINDOW_SECONDS = 2.0, 120.0
# Each sample names one process. On a shared GPU, a busy process's newest can be 9 s old (NVIDIA/go-nvml#51).
_SHORTEST_SHARED_WINDOW_SECONDS = 20.0


class ProcessReader:
    """Reads the processes of one GPU."""

    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._last_read_at: float | None = None

    def read(
        self, handle: object, mig_handles: Sequence[object], gpu_utilization: float | None
    ) -> tuple[Process, ...] | None:
        listed = self._list([handle], "")
        if listed is Missing.UNSUPPORTED and mig_handles:  # the parent needs a privilege that its devices do not
            listed = self._list(mig_handles, "MIG ")
        now, last = time.monotonic(), self._last_read_at
        self._last_read_at = now
        if isinstance(listed, Missing):
            return None
        kinds_by_pid = {pid: entry[0] for (pid, _), entry in listed.items()}
        shortest_seconds = _SHORTEST_SHARED_WINDOW_SECONDS if len(listed) > 1 else _SHORTEST_WINDOW_SECONDS
        window_seconds = min(max(now - (last or now), shortest_seconds), _LONGEST_WINDOW_SECONDS)
        is_sampled = listed and not mig_handles
        ratios = self._utilization(handle, kinds_by_pid, window_seconds, gpu_utilization) if is_sampled else {}
        return tuple(
            Process(pid, kinds, memory, ratios.get(pid), instance, compute_instance)
            for (pid, instance), (kinds, memory, compute_instance) in listed.items()
        )

    def _list(self, handles: Sequence[object], prefix: str) -> dict[tuple[int, int | None], Any] | Missing:
        """Where one list fails there is no answer, since part of one would give its time to the wrong owners."""
        merged: dict[tuple[int, int | None], Any] = {}
        supported = False
        for handle in handles:
            for kind, name in _LISTS.items():
                entries = self._calls.ask(
                    f"{prefix}{name}RunningProcesses", lists.running_processes, name, handle, remember=not prefix
                )
                if entries is Missing.ABSENT:
                    return Missing.ABSENT
                if entries is Missing.UNSUPPORTED:
                    continue
                supported = True
                if entries is not Missing.NOTHING and not self._merge(merged, kind, entries):
                    return self._calls.fail(f"{name}RunningProcesses gave an impossible pid")
        return merged if supported else Missing.UNSUPPORTED

    def _merge(self, merged: dict[tuple[int, int | None], Any], kind: str, entries: Sequence[Any]) -> bool:
        """False if the driver's records do not have the size that nvml.h gives."""
        only_this, most_bytes = (kind,), units.BYTES.high
        for pid, memory, instance, compute_instance in entries:
            if not 0 < pid <= _MAX_PID:
                return False
            if memory > most_bytes:
                if memory != _UNKNOWN_BYTES:
                    self._calls.fail("a process's memory had an impossible value")
                memory = None
            key = (pid, None if instance == _NO_INSTANCE else instance)
            kinds: tuple[str, ...] = only_this
            if earlier := merged.get(key):
                kinds = earlier[0] if kind in earlier[0] else (*earlier[0], kind)
                memory = max((known for known in (memory, earlier[1]) if known is not None), default=None)
            merged[key] = (kinds, memory, None if compute_instance == _NO_INSTANCE else compute_instance)
        return True

    def _utilization(
        self,
        handle: object,
        kinds_by_pid: dict[int, Sequence[str]],
        window_seconds: float,
        gpu_utilization: float | None,
    ) -> dict[int, float]:
        since_microseconds = int((time.time() - window_seconds) * 1e6)
        samples = self._calls.ask("ProcessUtilization", lists.process_samples, handle, since_microseconds)
        if samples is Missing.NOTHING:
            samples = []
        if isinstance(samples, Missing):
            return {}
        percents: dict[int, list[int]] = {}
        for pid, _, percent in samples:
            if pid in kinds_by_pid:
                percents.setdefault(pid, []).append(percent)
        # The driver leaves idle processes out. But a busy GPU with no sample for any of its processes means that the
        # two calls use different pid namespaces, or that there are no samples to be had.
        if not percents and gpu_utilization != 0:
            return {}
        # The work of an MPS client can be put down to its server, so it is known to be idle only if all are.
        ratios = {pid: 0.0 for pid, kinds in kinds_by_pid.items() if not percents or "mps" not in kinds}
        for pid, values in percents.items():
            if max(values) <= 100:
                ratios[pid] = sum(values) / len(values) / 100
            else:
                ratios.pop(pid, None)
                self._calls.fail("a process's utilization had an impossible value")
        return ratios
