"""The shape of a health rule, and the parts that many rules share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from typing import Final, NamedTuple

from ...model import Gpu, Health
from ..config import Limits
from ..state import GpuHealth, XidTally

BUSY_RATIO = 0.5


class RuleInput(NamedTuple):
    """All that a rule may look at."""

    gpu: Gpu
    past: GpuHealth
    limits: Limits
    all_gpus: Sequence[Gpu]
    xids: Mapping[int, XidTally]
    """The GPU's Xids in this boot, by code."""
    now_seconds: float


class Unknown(Enum):
    """The type of `UNKNOWN`: this read shows neither the problem nor its end, so the last finding stands."""

    UNKNOWN = "unknown"


UNKNOWN: Final = Unknown.UNKNOWN

Finding = str | Unknown | None
"""What is wrong, in a sentence; None if nothing is."""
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
        could_end_something = found is None and self.needs and (given.past.problems or given.past.since_seconds)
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
