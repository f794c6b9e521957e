"""The exporter's counters that a bill is made of, and how they add up.

An *account* is one owner on one GPU or MIG instance. It has one counter of each kind, which starts at 0. Prometheus
can hold that counter as several series: one for each replica that scraped it, and a new one after each relabelling.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ...catalogue import PREFIX
from .periods import HOUR_SECONDS

NEW_COUNTER_SECONDS = 300
"""A counter whose first sample holds no more than this much time has just started, and that sample is use too."""
LOOKBACK_SECONDS = 600
"""How old a sample may be and still give a counter's value at the start of a period."""
_MAX_WATTS = 3000
_JOULES_PER_KWH = 3.6e6


class BilledCounter(NamedTuple):
    """A counter's metric, and the most that it can grow in a second."""

    metric: str
    max_rate: float = 1
    follows: BilledCounter | None = None
    """The counter with which it starts and ends."""

    @property
    def largest_first_value(self) -> float:
        return self.max_rate * NEW_COUNTER_SECONDS


HELD = BilledCounter(f"{PREFIX}workload_held_seconds_total")
BUSY = BilledCounter(f"{PREFIX}workload_busy_seconds_total", follows=HELD)
IDLE = BilledCounter(f"{PREFIX}workload_idle_seconds_total", follows=HELD)
ENERGY = BilledCounter(f"{PREFIX}workload_energy_joules_total", _MAX_WATTS, HELD)
ALLOCATED = BilledCounter(f"{PREFIX}allocation_seconds_total")
UNUSED = BilledCounter(f"{PREFIX}allocation_unused_seconds_total")
UNUSED_ENERGY = BilledCounter(f"{PREFIX}allocation_unused_energy_joules_total", _MAX_WATTS, UNUSED)
COUNTERS = (HELD, BUSY, IDLE, ENERGY, ALLOCATED, UNUSED, UNUSED_ENERGY)

TENANT_LABELS = ("uuid", "gpu_instance", "namespace", "pod", "slurm_job")
"""What an allocation has in common with the processes that run in it."""


class GpuUsage(NamedTuple):
    """What an owner used. A figure that no GPU could measure is None."""

    gpu_hours: float = 0.0
    busy_gpu_hours: float | None = None
    wasted_gpu_hours: float | None = None
    kwh: float | None = None
    cost: float | None = None

    @classmethod
    def from_growth(cls, growth: Mapping[BilledCounter, float]) -> GpuUsage:
        """From how much each counter grew. Time that was allocated and never used is waste."""

        def total(unit: float, *counters: BilledCounter) -> float | None:
            known = [growth[counter] for counter in counters if counter in growth]
            return sum(known) / unit if known else None

        hours = total(HOUR_SECONDS, HELD, UNUSED) or 0.0
        busy = total(HOUR_SECONDS, BUSY) if growth.get(HELD) else 0.0
        wasted = total(HOUR_SECONDS, IDLE, UNUSED) if growth.get(UNUSED) or IDLE in growth else None
        return cls(hours, busy, wasted, total(_JOULES_PER_KWH, ENERGY, UNUSED_ENERGY))

    @classmethod
    def total(cls, parts: Iterable[GpuUsage]) -> GpuUsage:
        columns = ([value for value in column if value is not None] for column in zip(cls(), *parts, strict=True))
        hours, *others = columns
        return cls(sum(hours), *(sum(known) if known else None for known in others))

    @property
    def unmeasured_gpu_hours(self) -> float:
        """The hours for which the driver gave no utilization. They are neither busy nor wasted."""
        return max(self.gpu_hours - (self.busy_gpu_hours or 0.0) - (self.wasted_gpu_hours or 0.0), 0.0)

    def share(self, hours: float | None) -> float | None:
        """`hours` as a ratio of the busy and wasted hours together."""
        measured = (self.busy_gpu_hours or 0.0) + (self.wasted_gpu_hours or 0.0)
        return hours / measured if hours is not None and measured else None
