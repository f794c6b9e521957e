"""The shape of a catalogue row, and the ways in which a row can name its NVML source."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple


class Call(NamedTuple):
    """`pynvml.nvmlDeviceGet<function>(handle, *args)`. A string in `args` names a pynvml constant."""

    function: str
    args: tuple[int | str, ...] = ()
    pick: str | int | None = None
    """An attribute or index in the result."""


class Field(NamedTuple):
    """`NVML_FI_DEV_<name>`. All of a GPU's fields are fetched in one call."""

    name: str
    scope: int = 0
    drivers: tuple[tuple[int, ...], tuple[int, ...]] | None = None
    """The first driver version that gives the id this meaning, and the first that does not."""
    id: int | None = None
    """Where it is not the id that pynvml has for the name."""


class Gpm(NamedTuple):
    """`NVML_GPM_METRIC_<name>`: a rate, which the tracker integrates into a counter."""

    name: str


class Computed(NamedTuple):
    """Needs more than one call, so a module of `nvml/` reads it."""

    description: str


Source = Call | Field | Gpm | Computed


class Unit(NamedTuple):
    """Turns the driver's number into a base unit, and says which of its numbers are possible."""

    name: str
    low: float
    high: float
    times: float = 1
    per: float = 1
    zero_is_absent: bool = False
    """Some GPUs give 0 for a sensor or counter that they lack. That is no error."""


def kind_of(metric: str) -> str:
    return "counter" if metric.endswith("_total") else "gauge"


class Priority(IntEnum):
    """The order of a read. When the driver is slow, every GPU gets its readings of one priority before the next."""

    VITAL = 0  # what the rules that fail a GPU need, and what shows that it was reset
    CORE = 1  # the gauges of mindprince's exporter, and what billing needs
    EXTRA = 2


class Reading(NamedTuple):
    """One row of the catalogue: a number that a GPU can give, and how to ask for it."""

    key: str
    """The metric's name without its prefix, then a dot and a value for each of `labels`.

    A key without those values stands for one reading per fan or link: `fan_speed_ratio.0`, `fan_speed_ratio.1`.
    """
    unit: Unit
    help: str
    group: str
    sources: tuple[Source, ...]
    """The first that the GPU supports is used."""
    labels: tuple[str, ...] = ()
    static: bool = False
    """Fixed in the hardware, so not asked on every read."""
    exported: bool = True
    """False for what is only in the JSON snapshot and the other naming schemes."""
    priority: Priority = Priority.EXTRA

    @property
    def metric(self) -> str:
        return self.key.partition(".")[0]

    @property
    def kind(self) -> str:
        return kind_of(self.metric)
