"""The steps of a GPU's read, and their order. A step is a call, or a few calls that are of use only together."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from enum import IntEnum
from functools import partial
from typing import NamedTuple

from ..catalogue import READINGS, Priority, Reading
from . import computed, nvlink
from .gpu_read import GpuRead
from .table import Table

ReadStep = Callable[[GpuRead], None]

COMPUTED: dict[ReadStep, tuple[str, ...]] = {
    computed.split_clock_events: ("clock_event_active",),
    computed.read_uptime: ("uptime_seconds",),
    computed.read_fans: ("fan_speed_ratio",),
    computed.read_licence: ("vgpu_licensed", "vgpu_license_missing"),
    computed.read_sram_errors: ("sram_threshold_exceeded", "sram_errors_total"),
    computed.read_inactive_remaps: ("remapped_rows_inactive",),
    computed.read_unrepairable_memory: ("memory_unrepairable",),
    nvlink.read_links: (
        *("nvlink_links", "nvlink_links_up", "nvlink_errors_total"),
        *("nvlink_link_up", "nvlink_link_bytes_total", "nvlink_link_errors_total"),
    ),
    nvlink.read_fabric: ("fabric_state", "fabric_ready", "fabric_health", "fabric_health_mask", "fabric_clique_id"),
}
"""The function that reads each `Computed` row of the catalogue, with the metrics that it gives."""


class Stage(IntEnum):
    """A part of a read. Every GPU finishes one stage before any starts the next."""

    TEMPERATURE = 0  # after the GPU's identity; on the slowest driver, the one reading that is worth most
    VITAL = 1
    CORE = 2
    EXTRA = 3


class Step(NamedTuple):
    """A step, with the keys of the readings that it gives."""

    stage: Stage
    keys: tuple[str, ...]
    run: ReadStep
    static: bool = False


def plan(table: Table) -> list[Step]:
    """The steps for a table's rows."""
    return [
        _step([row.reading for row in rows], partial(table.read, batch), static=rows[0].reading.static)
        for batch, rows in table.batches.items()
    ]


def computed_steps(metrics_by_function: dict[ReadStep, tuple[str, ...]], groups: Set[str]) -> Iterator[Step]:
    for function, metrics in metrics_by_function.items():
        rows = [row for row in READINGS if row.metric in metrics and row.group in groups]
        if any(row.metric == metrics[0] for row in rows):
            yield _step(rows, partial(run_as_one, function, tuple(row.key for row in rows)))


def run_as_one(function: ReadStep, keys: Iterable[str], read: GpuRead) -> None:
    """Run a function that gives several readings. If a call fails, so have the readings that it left out."""
    errors_before = len(read.calls.errors)
    function(read)
    if len(read.calls.errors) > errors_before:
        read.failed.update(key for key in keys if key not in read.readings and read.parts.get(key) is None)
    read.asked.update(keys)


def _step(rows: Sequence[Reading], run: ReadStep, *, static: bool = False) -> Step:
    keys = tuple(row.key for row in rows)
    priority: Priority = min(row.priority for row in rows)
    return Step(Stage.TEMPERATURE if "temperature_celsius" in keys else Stage[priority.name], keys, run, static)
