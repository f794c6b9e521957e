"""The processes on a GPU: the driver's three lists merged by pid, with each one's utilization.

A list costs some milliseconds under the driver's global lock, and most other calls cost microseconds. Every process
holds memory. So an empty GPU, or an empty MPS list, is not listed again while the memory shows that nobody has come.
"""

from __future__ import annotations

import ctypes
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pynvml as nvml

from ..catalogue import units
from ..model.raw import Process, ProcessPeak
from . import lists
from .calls import Calls, Missing

_LISTS = {"compute": "Compute", "graphics": "Graphics", "mps": "MPSCompute"}
_NO_INSTANCE, _UNKNOWN_BYTES = 2**32 - 1, 2**64 - 1
_MAX_PID = 2**22
# The driver samples about once a second, so a shorter window could miss a busy process and call it idle.
_SHORTEST_WINDOW_SECONDS, _LONGEST_WINDOW_SECONDS = 2.0, 120.0
# Each sample names one process. On a shared GPU, a busy process's newest can be 9 s old (NVIDIA/go-nvml#51).
_SHORTEST_SHARED_WINDOW_SECONDS = 20.0
_MOST_BYTES_WHEN_EMPTY = 64 * 2**20
"""Less than any CUDA context takes."""
_LIST_ALL_SECONDS = 300.0
"""All lists are asked for this often anyway, in case a driver lists a process that holds no memory."""

Listed = dict[tuple[int, int | None], Any]
"""By pid and GPU instance: its kinds, its memory and its compute instance."""


class _Occupancy(NamedTuple):
    """The compute and graphics processes of a GPU, and the memory in use that is not theirs."""

    processes: frozenset[tuple[int, int | None]]
    other_bytes: float


def _occupancy(listed: Listed, used_bytes: float | None) -> _Occupancy | None:
    """None where the memory in use is no evidence: a figure is missing, or it does not count these processes."""
    sizes = [memory for _, memory, _ in listed.values()]
    if used_bytes is None or None in sizes or sum(sizes) > used_bytes:
        return None
    return _Occupancy(frozenset(listed), used_bytes - sum(sizes))


def _lists_to_spare(used_bytes: float | None, gpu_utilization: float | None) -> tuple[str, ...]:
    """Those that need not be asked for while they are known to be empty."""
    if gpu_utilization != 0 or used_bytes is None or used_bytes > _MOST_BYTES_WHEN_EMPTY:
        return ("mps",)
    # From driver 615 on, the figure can be that of our own cgroup's partition, which stays 0 whoever comes.
    return ("compute", "graphics", "mps") if used_bytes else ("graphics", "mps")


def _accounting_stats(handle: object, pid: int) -> Any:
    """pynvml's wrapper raises a TypeError where the peak is not available."""
    stats, function = nvml.c_nvmlAccountingStats_t(), nvml._nvmlGetFunctionPointer("nvmlDeviceGetAccountingStats")
    nvml._nvmlCheckReturn(function(handle, ctypes.c_uint(pid), ctypes.byref(stats)))
    return stats


def read_peaks(calls: Calls, handle: object, pids: Sequence[int]) -> tuple[ProcessPeak, ...]:
    """Nothing unless accounting mode is on."""
    stats = {pid: calls.ask("AccountingStats", _accounting_stats, handle, pid) for pid in pids}
    return tuple(
        ProcessPeak(pid, each.maxMemoryUsage, each.startTime / 1e6)
        for pid, each in stats.items()
        if not isinstance(each, Missing) and 0 < each.maxMemoryUsage <= units.BYTES.high
    )


class ProcessReader:
    """Reads the processes of one GPU."""

    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._last_read_at: float | None = None
        self._without_mps: _Occupancy | None = None
        """As it was when all lists were last asked for, if that of MPS was empty."""
        self._listed_all_at = 0.0

    def read(
        self, handle: object, mig_handles: Sequence[object], readings: Mapping[str, float], *, with_utilization: bool
    ) -> tuple[Process, ...] | None:
        """`readings` are those that this read has found so far."""
        used_bytes, gpu_utilization = readings.get("memory_used_bytes"), readings.get("utilization_ratio")
        if time.monotonic() - self._listed_all_at > _LIST_ALL_SECONDS:
            self._without_mps = None
        listed = self._list([handle], "", used_bytes, _lists_to_spare(used_bytes, gpu_utilization))
        if listed is Missing.UNSUPPORTED and mig_handles:  # the parent needs a privilege that its devices do not
            listed = self._list(mig_handles, "MIG ")
        now, last = time.monotonic(), self._last_read_at
        self._last_read_at = now
        if isinstance(listed, Missing):
            self._without_mps = None
            return None
        kinds_by_pid = {pid: entry[0] for (pid, _), entry in listed.items()}
        shortest_seconds = _SHORTEST_SHARED_WINDOW_SECONDS if len(listed) > 1 else _SHORTEST_WINDOW_SECONDS
        window_seconds = min(max(now - (last or now), shortest_seconds), _LONGEST_WINDOW_SECONDS)
        is_sampled = with_utilization and listed and not mig_handles
        ratios = self._utilization(handle, kinds_by_pid, window_seconds, gpu_utilization) if is_sampled else {}
        processes = []
        for (pid, instance), (kinds, memory, compute_instance) in listed.items():
            kernels, video = ratios.get(pid, (None, None))
            processes.append(Process(pid, kinds, memory, kernels, instance, compute_instance, video_ratio=video))
        return tuple(processes)

    def _list(
        self, handles: Sequence[object], prefix: str, used_bytes: float | None = None, spared: Sequence[str] = ()
    ) -> Listed | Missing:
        """Where one list fails there is no answer, since part of one would give its time to the wrong owners."""
        merged: Listed = {}
        supported = False
        for handle in handles:
            for kind, name in _LISTS.items():
                occupancy = _occupancy(merged, used_bytes) if kind in spared else None
                if occupancy and occupancy == self._without_mps and (kind == "mps" or not merged):
                    supported = True
                    continue
                entries = self._calls.ask(
                    f"{prefix}{name}RunningProcesses", lists.running_processes, name, handle, remember=not prefix
                )
                if entries is Missing.ABSENT:
                    return Missing.ABSENT
                supported |= entries is not Missing.UNSUPPORTED
                if isinstance(entries, Missing):
                    entries = ()
                if not self._merge(merged, kind, entries):
                    return self._calls.fail(f"{name}RunningProcesses gave an impossible pid")
                if kind == "mps":
                    self._without_mps, self._listed_all_at = None if entries else occupancy, time.monotonic()
        return merged if supported else Missing.UNSUPPORTED

    def _merge(self, merged: Listed, kind: str, entries: Sequence[Any]) -> bool:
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
    ) -> dict[int, tuple[float, float]]:
        """By pid, its share of the time with a kernel, and with a video engine."""
        since_microseconds = int((time.time() - window_seconds) * 1e6)
        samples = self._calls.ask("ProcessUtilization", lists.process_samples, handle, since_microseconds)
        if samples is Missing.NOTHING:
            samples = []
        if isinstance(samples, Missing):
            return {}
        percents: dict[int, list[tuple[int, int]]] = {}
        for pid, _, kernels, encoder, decoder in samples:
            if pid in kinds_by_pid:
                percents.setdefault(pid, []).append((kernels, max(encoder, decoder)))
        # The driver leaves idle processes out. But a busy GPU with no sample for any of its processes means that the
        # two calls use different pid namespaces, or that there are no samples to be had.
        if not percents and gpu_utilization != 0:
            return {}
        # The work of an MPS client can be put down to its server, so it is known to be idle only if all are.
        ratios = {pid: (0.0, 0.0) for pid, kinds in kinds_by_pid.items() if not percents or "mps" not in kinds}
        for pid, values in percents.items():
            kernels, video = zip(*values, strict=True)
            if max(*kernels, *video) <= 100:
                ratios[pid] = sum(kernels) / len(values) / 100, sum(video) / len(values) / 100
            else:
                ratios.pop(pid, None)
                self._calls.fail("a process's utilization had an impossible value")
        return ratios
