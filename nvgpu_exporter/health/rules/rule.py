"""The shape of a health rule, and the parts that many rules share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from types import MappingProxyType
from typing import Final, NamedTuple

from ...model import Gpu, Health
from ..config import Limits
from ..problems import Cures, OpenProblem
from ..reports import Reports

BUSY_RATIO = 0.5


class Baseline(NamedTuple):
    """The best that a GPU's links have been in its slot. It lasts over reboots."""

    pcie_width: float = 0
    nvlinks_up: float = 0
    fabric_was_ready: bool = False
    nvlink_was_up: bool = False
    """All of them. This and the field before it are since the last boot or release."""
    pcie_generation: float = 0

    def raised_by(self, readings: Mapping[str, float]) -> Baseline:
        present = Baseline(
            pcie_width=readings.get("pcie_link_width", 0),
            nvlinks_up=readings.get("nvlink_links_up", 0),
            fabric_was_ready=bool(readings.get("fabric_ready")),
            nvlink_was_up=readings.get("nvlink_links_up", 0) >= max(1, self.nvlinks_up),
            pcie_generation=readings.get("pcie_link_generation", 0),
        )
        return self.best(present)

    def best(self, other: Baseline) -> Baseline:
        return Baseline._make(map(max, self, other))

    def before_training(self) -> Baseline:
        """A boot or a reset takes a GPU off the NVLink fabric, so it gets time to join again."""
        return self._replace(fabric_was_ready=False, nvlink_was_up=False)


class Trends(NamedTuple):
    """What this process has seen of a GPU over its latest reads."""

    found_at: Mapping[str, float] = MappingProxyType({})
    """By reason: since when a rule has had its finding."""
    counter_samples: Mapping[str, tuple[tuple[float, float], ...]] = MappingProxyType({})
    """By key: recent (time, value) pairs of an error counter, oldest first."""
    reads_up: int = 0
    """For how many reads in a row the GPU has been up."""


class RuleInput(NamedTuple):
    """All that a rule may look at: this read, and parts of the GPU's record."""

    gpu: Gpu
    all_gpus: Sequence[Gpu]
    limits: Limits
    now_at: float
    baseline: Baseline
    trends: Trends
    open_problems: Mapping[str, OpenProblem]
    reports: Reports
    cures: Cures
    was_listed_in_this_boot: bool


class Unknown(Enum):
    """The type of `UNKNOWN`: this read shows neither the problem nor its end, so the last finding stands."""

    UNKNOWN = "unknown"


UNKNOWN: Final = Unknown.UNKNOWN

Finding = str | Unknown | None
"""What is wrong, in a sentence in the present tense; None if nothing is."""
Finder = Callable[[RuleInput], Finding]


class Rule(NamedTuple):
    """One row of the table of rules. `when`, `source` and `clears` are its words in the docs."""

    reason: str
    health: Health
    action: str
    find: Finder
    when: str
    source: str
    clears: str
    needs: tuple[str, ...] = ()
    """The keys of the readings that can show that the problem is over."""
    wait_seconds: Callable[[RuleInput], float] = lambda _: 0.0
    """How long the finding must last to be a problem."""

    def apply(self, given: RuleInput) -> Finding:
        found = self.find(given)
        could_end_something = found is None and self.needs and (given.open_problems or given.trends.found_at)
        return UNKNOWN if could_end_something and not _was_read(given.gpu, self.needs) else found


def _was_read(gpu: Gpu, keys: Sequence[str]) -> bool:
    """A GPU need not support each of the keys, but it must give one, and all that it supports."""
    missed = gpu.failed_readings + gpu.skipped_readings
    return any(key in gpu.readings for key in keys) and not any(key in missed for key in keys)


def nonzero(key: str, detail: str) -> Finder:
    """`detail` may hold `{}` for the reading."""
    return lambda given: detail.format(value) if (value := given.gpu.readings.get(key)) else None


def is_busy(gpu: Gpu) -> bool | None:
    """None where nothing that could tell was read."""
    readings = gpu.readings
    if "utilization_ratio" in readings:
        return readings["utilization_ratio"] >= BUSY_RATIO
    # With MIG on, the driver gives no utilization.
    if "power_watts" in readings and readings.get("power_limit_watts"):
        return readings["power_watts"] >= BUSY_RATIO * readings["power_limit_watts"]
    return None
