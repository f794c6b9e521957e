"""All that the health rules remember, as plain data. Nothing here is changed in place.

It is saved to disk by these field names, so none may be renamed.

A *device* is a GPU's UUID. Where no known GPU has the PCI address that the kernel log names, it is that address.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from ..model import Problem
from ..model.raw import LoggedFault


@dataclass(frozen=True, slots=True)
class GpuHealth:
    """One GPU's past."""

    problems: tuple[Problem, ...] = ()
    """Those of the last evaluation. Each stands until a reading shows that it is over."""
    widest_pcie_link: float = 0
    most_nvlinks_up: float = 0
    fabric_was_ready: bool = False
    nvlink_was_up: bool = False
    """Like the field before it: since the last boot or release."""
    listed_in_this_boot: bool = True
    # These two hold monotonic times, which mean nothing to another process.
    since_seconds: Mapping[str, float] = field(default_factory=dict)
    """By reason: when a condition began that is a problem only if it lasts."""
    counter_samples: Mapping[str, tuple[tuple[float, float], ...]] = field(default_factory=dict)
    """By key: recent (time, value) pairs of an error counter, oldest first."""
    reads_up: int = 0
    """For how many reads in a row the GPU has been up. It is not saved either."""


@dataclass(frozen=True, slots=True)
class XidTally:
    """The Xids of one code on one device.

    Either source can miss Xids, and neither numbers them. So a burst counts as what its fuller source reported.
    """

    last_timestamp_seconds: float = 0.0
    before_burst: int = 0
    burst: Mapping[str, int] = field(default_factory=dict)
    """By source: how many it has reported in the latest burst."""
    cleared: int = 0
    """The count when the problem was last cleared. Only a higher count is a problem."""
    fatal_count: int = 0
    """The count when a line last said `Fatal`."""
    line: str = ""
    """The latest line of the kernel log."""

    @property
    def count(self) -> int:
        return self.before_burst + max(self.burst.values(), default=0)

    @property
    def stands(self) -> bool:
        """Whether one has come since the problem was last cleared."""
        return self.count > self.cleared


@dataclass(frozen=True, slots=True)
class HealthState:
    """What is remembered of the node and its GPUs."""

    gpus: Mapping[str, GpuHealth] = field(default_factory=dict)
    """By UUID."""
    xids: Mapping[str, Mapping[int, XidTally]] = field(default_factory=dict)
    """By device, then by code."""
    logged_faults: Mapping[str, Mapping[str, LoggedFault]] = field(default_factory=dict)
    """By device, then by reason: the latest that has not been cleared."""
    uuid_by_slot: Mapping[str, str] = field(default_factory=dict)
    """By PCI address, as `0000:3b:00`."""
    node_problems: tuple[Problem, ...] = ()
    """Those of the last evaluation."""
