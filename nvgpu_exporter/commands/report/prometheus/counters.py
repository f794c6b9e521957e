"""The exporter's counters that a bill is made of, and how they add up.

An *account* is one owner on one GPU or MIG instance. It has one counter of each kind, which starts at 0. Prometheus
can hold that counter as several series: one for each replica that scraped it, and a new one after each relabelling.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ....catalogue import PREFIX
from ..periods import HOUR_SECONDS
from ..source import FleetUsage, GpuUsage

PAUSE_SECONDS = 900
"""The longest usual time between two samples: an exporter shows an owner for this long after it has left.

A sample this old still gives a counter's value at the start of a period. A counter whose first sample holds no more
than this much time has just started, and that sample is use too.
"""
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
        return self.max_rate * PAUSE_SECONDS


HELD = BilledCounter(f"{PREFIX}workload_held_seconds_total")
BUSY = BilledCounter(f"{PREFIX}workload_busy_seconds_total", follows=HELD)
IDLE = BilledCounter(f"{PREFIX}workload_idle_seconds_total", follows=HELD)
ENERGY = BilledCounter(f"{PREFIX}workload_energy_joules_total", _MAX_WATTS, HELD)
ALLOCATED = BilledCounter(f"{PREFIX}allocation_seconds_total")
UNUSED = BilledCounter(f"{PREFIX}allocation_unused_seconds_total")
UNUSED_ENERGY = BilledCounter(f"{PREFIX}allocation_unused_energy_joules_total", _MAX_WATTS, UNUSED)
RECLAIMABLE = BilledCounter(f"{PREFIX}workload_reclaimable_seconds_total", follows=HELD)
FAILED = BilledCounter(f"{PREFIX}workload_failed_seconds_total", follows=HELD)
UNUSED_FAILED = BilledCounter(f"{PREFIX}allocation_unused_failed_seconds_total", follows=UNUSED)
SPINNING = BilledCounter(f"{PREFIX}workload_spinning_seconds_total", follows=HELD)
OWNER_COUNTERS = (HELD, BUSY, IDLE, ENERGY, RECLAIMABLE, FAILED, ALLOCATED, UNUSED, UNUSED_ENERGY, UNUSED_FAILED)

CAPACITY = BilledCounter(f"{PREFIX}capacity_seconds_total")
CAPACITY_ENERGY = BilledCounter(f"{PREFIX}capacity_energy_joules_total", _MAX_WATTS, CAPACITY)
UNALLOCATED = BilledCounter(f"{PREFIX}unallocated_seconds_total", follows=CAPACITY)
UNALLOCATED_FAILED = BilledCounter(f"{PREFIX}unallocated_failed_seconds_total", follows=CAPACITY)
FLEET_COUNTERS = (CAPACITY, CAPACITY_ENERGY, UNALLOCATED, UNALLOCATED_FAILED)

TENANT_LABELS = ("uuid", "gpu_instance", "namespace", "pod", "slurm_job")
"""What an allocation has in common with the processes that run in it."""

Growth = Mapping[BilledCounter, float]
"""How much each counter grew."""


def _total(growth: Growth, unit: float, *counters: BilledCounter) -> float | None:
    known = [growth[counter] for counter in counters if counter in growth]
    return sum(known) / unit if known else None


def gpu_usage(growth: Growth) -> GpuUsage:
    """Time that was allocated and never used is waste, and could have been given back."""

    def with_unused(counter: BilledCounter) -> float | None:
        return _total(growth, HOUR_SECONDS, counter, UNUSED) if growth.get(UNUSED) or counter in growth else None

    wasted, reclaimable = with_unused(IDLE), with_unused(RECLAIMABLE)
    return GpuUsage(
        gpu_hours=_total(growth, HOUR_SECONDS, HELD, UNUSED) or 0.0,
        busy_gpu_hours=_total(growth, HOUR_SECONDS, BUSY) if growth.get(HELD) else 0.0,
        wasted_gpu_hours=wasted,
        kwh=_total(growth, _JOULES_PER_KWH, ENERGY, UNUSED_ENERGY),
        # The first 15 minutes of a pause are counted at their end, so they can be from before the period.
        reclaimable_gpu_hours=reclaimable and min(reclaimable, wasted or 0.0),
        failed_gpu_hours=_total(growth, HOUR_SECONDS, FAILED, UNUSED_FAILED),
    )


def fleet_usage(growth: Growth) -> FleetUsage:
    return FleetUsage(
        _total(growth, HOUR_SECONDS, CAPACITY) or 0.0,
        _total(growth, _JOULES_PER_KWH, CAPACITY_ENERGY),
        _total(growth, HOUR_SECONDS, UNALLOCATED),
        _total(growth, HOUR_SECONDS, UNALLOCATED_FAILED),
    )
