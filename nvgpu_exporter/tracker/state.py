"""All that the exporter remembers from one read to the next, as plain data. Nothing here is changed in place."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ..billing.accounting import AccountingState
from ..billing.accounts import AccountingLimits
from ..health.config import HealthConfig
from ..health.node_rules import NodeFacts
from ..health.state import HealthState
from ..host.kernel_cursor import KernelLogCursor
from ..model import Driver, DriverState, Event, GpuHistory, Owner, Problem
from .counters import GpuCounters
from .inventory import KnownGpu


class TrackerConfig(NamedTuple):
    """All that the tracker takes from the settings."""

    node: str = ""
    source: str = "nvml"
    health: HealthConfig = HealthConfig()
    accounting: AccountingLimits = AccountingLimits(Owner._fields, 64, 180.0, 300.0)
    peak_window_seconds: float = 60.0
    repeat_threshold: int = 3
    """0 turns `repeat_offender` off."""


class Now(NamedTuple):
    """One moment by both clocks. Durations use the monotonic one, and the history uses Unix time."""

    monotonic_seconds: float
    unix_seconds: float


@dataclass(frozen=True, slots=True)
class TrackerState:
    """All that is remembered between two reads. The key of every mapping is a GPU's UUID."""

    # These are saved to disk.
    boot_id: str = ""
    driver_version: str = ""
    repairs: int = 0
    """How many releases and boots there have been."""
    gpus: Mapping[str, GpuHistory] = field(default_factory=dict)
    node_problems: tuple[Problem, ...] = ()
    events: tuple[Event, ...] = ()
    health: HealthState = field(default_factory=HealthState)
    kernel_log: KernelLogCursor | None = None
    done_requests: tuple[int, ...] = ()
    """The ids of the latest requests from `clear`."""

    # These end with the process.
    inventory: Mapping[str, KnownGpu] = field(default_factory=dict)
    counters: Mapping[str, GpuCounters] = field(default_factory=dict)
    accounting: AccountingState = field(default_factory=AccountingState)
    owners: Mapping[str, tuple[Owner, ...]] = field(default_factory=dict)
    """Who was on each GPU when that could last be seen."""
    last_read_seconds: float = 0.0
    node_facts: NodeFacts = NodeFacts(Driver(DriverState.DOWN, reason="starting"))  # noqa: RUF009  # immutable
    releases: int = 0
    """As in the last `RawRead`."""
    awaiting_victims: tuple[int, ...] = ()
    """The ids of the events to which the next read adds the owners that it finds."""
    last_reported_id: int = 0
    """Events up to this one have been in a snapshot."""
