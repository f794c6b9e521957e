"""What to read of each GPU, and when, so that the run is not slowed.

Memory and utilization cost microseconds, and are read several times a second. The counters of energy and throttling
cost milliseconds, and are read seldom. So does a list of processes, which also holds the driver's global lock. Every
process holds memory, so a GPU is listed only when its memory has changed, and only while an allowance lasts.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass

from ..catalogue import BY_KEY
from ..model.raw import RawGpu
from .totals import CONTEXT_BYTES, VIDEO_KEYS

GROUPS = frozenset(
    (
        *("modes", "memory", "utilization", "power", "temperature", "clocks", "pcie", "ecc", "nvlink"),
        *("mig", "gpm", "peaks", "xids", "workloads"),
    )
)
GLANCE = frozenset(("memory_used_bytes", "utilization_ratio"))
ACTIVITY = GLANCE | {
    *("power_watts", "temperature_celsius", "clock_hertz.sm", "utilization_peak_ratio", *VIDEO_KEYS),
    *("clock_events_mask", "clock_events_supported_mask", "clock_event_active.gpu_idle"),
}
FULL = frozenset((*BY_KEY, "mig_devices"))
LIST = frozenset(("processes", "mig_devices"))

_ACTIVITY_SECONDS, _FULL_SECONDS = 1.0, 10.0
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS, _PAUSE_PER_GPU_SECONDS = 0.2, 0.5, 0.06
_SECONDS_PER_LIST, _SECONDS_PER_OTHER_LIST = 5.0, 20.0
"""For each GPU in use, and for all other GPUs together. While none is in use, the others get the first."""
_SPARE_LISTS = 4
_LIST_ANYWAY_SECONDS = 300.0
_FIRST_LIST_ANYWAY_SECONDS = 1.0


class Allowance:
    """A token bucket."""

    def __init__(self, most: float) -> None:
        self._most, self._left, self._at = most, most, 0.0

    def take(self, at: float, seconds_each: float = _SECONDS_PER_LIST) -> bool:
        self._left, self._at = min(self._left + (at - self._at) / seconds_each, self._most), at
        if self._left < 1:
            return False
        self._left -= 1
        return True


@dataclass
class _Clocks:
    lists: Allowance
    activity_at: float = -math.inf
    full_at: float = 0.0
    listed_at: float = -math.inf
    used_bytes: float | None = None
    listed_bytes: float | None = None
    """The memory in use at the last list. Before the first list, at the start."""
    grew_at: float | None = None
    largest_step_bytes: float = 0.0

    @property
    def growth_bytes(self) -> float:
        return (self.used_bytes or 0) - (self.listed_bytes or 0)


class Plan:
    """Times are in seconds since the start of the run. GPUs go by index."""

    def __init__(self, count: int) -> None:
        self._gpus = {index: _Clocks(Allowance(_SPARE_LISTS)) for index in range(count)}
        self._other_lists = Allowance(max(_SPARE_LISTS, count))

    def pause_seconds(self, in_use: Collection[int]) -> float:
        seconds = _PAUSE_PER_GPU_SECONDS * len(self._gpus) / max(len(in_use), 1)
        return min(max(seconds, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS) if in_use else _SHORTEST_PAUSE_SECONDS

    def keys(self, at: float, in_use: Collection[int]) -> dict[int, frozenset[str]]:
        """For the regular read at this time."""
        keys = dict.fromkeys(self._gpus, GLANCE)
        for index in self._gpus.keys() & in_use:
            gpu = self._gpus[index]
            if at - gpu.full_at >= _FULL_SECONDS:
                keys[index], gpu.full_at, gpu.activity_at = FULL, at, at
            elif at - gpu.activity_at >= _ACTIVITY_SECONDS:
                keys[index], gpu.activity_at = ACTIVITY, at
        return keys

    def note(self, read: RawGpu, at: float) -> None:
        gpu = self._gpus[read.index]
        before, gpu.used_bytes = gpu.used_bytes, (read.readings or {}).get("memory_used_bytes")
        step_bytes = 0.0 if before is None else (gpu.used_bytes or 0) - before
        if before is None:
            gpu.listed_bytes = gpu.used_bytes
        if "processes" not in read.skipped_readings:
            gpu.listed_at, gpu.listed_bytes, gpu.grew_at, gpu.largest_step_bytes = at, gpu.used_bytes, None, 0.0
        elif step_bytes > gpu.largest_step_bytes:
            gpu.grew_at, gpu.largest_step_bytes = at, step_bytes

    def grew_at(self, index: int) -> float | None:
        """When its memory grew most since the last list. That is the likeliest time for a process to have come."""
        return self._gpus[index].grew_at

    def to_list(self, at: float, in_use: Collection[int], in_doubt: Collection[int] = ()) -> list[int]:
        """Those whose memory has grown most come first, then those that have waited longest."""
        chosen = []
        for index, gpu in sorted(self._gpus.items(), key=lambda item: (-item[1].growth_bytes, item[1].listed_at)):
            was_empty = gpu.listed_bytes is not None and gpu.listed_bytes <= CONTEXT_BYTES
            if index in in_doubt:
                is_chosen = gpu.lists.take(at)
            elif index in in_use:
                is_chosen = self._is_due(gpu, at, bool(gpu.growth_bytes)) and gpu.lists.take(at)
            elif was_empty and gpu.growth_bytes > CONTEXT_BYTES and gpu.lists.take(at):
                is_chosen = True  # busy neighbours on other GPUs must not hide the run's first use of this one
            else:
                seconds_each = _SECONDS_PER_OTHER_LIST if in_use else _SECONDS_PER_LIST
                is_chosen = self._is_due(gpu, at, gpu.grew_at is not None) and self._other_lists.take(at, seconds_each)
            chosen += [index] * is_chosen
        return chosen

    @staticmethod
    def _is_due(gpu: _Clocks, at: float, has_changed: bool) -> bool:
        if not gpu.used_bytes:  # MIG and unified memory give no figure, and a cgroup's partition gives 0
            return at - gpu.listed_at >= _ACTIVITY_SECONDS
        if gpu.listed_at == -math.inf:
            return has_changed or (gpu.used_bytes > CONTEXT_BYTES and at >= _FIRST_LIST_ANYWAY_SECONDS)
        return has_changed or at - gpu.listed_at >= _LIST_ANYWAY_SECONDS
