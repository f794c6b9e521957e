"""The state, as plain data. Nothing here is changed in place. A name that ends in `_at` is a monotonic time."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from ..billing.accounting import AccountingState
from ..billing.totals import AccountingLimits
from ..health.config import HealthConfig
from ..health.node_rules import NodeFacts
from ..health.problems import EARLIER_BOOT, Cures, OpenProblem
from ..health.reports import Reports
from ..health.rules.rule import Baseline, Trends
from ..host.kernel_cursor import KernelLogCursor
from ..model import Event, Gpu, Owner, Status
from ..model.pci import slot_of
from .counters import GpuCounters

EMPTY: Mapping[Any, Any] = MappingProxyType({})
HIDDEN, REMOVED = "hidden", "removed"


class StateConfig(NamedTuple):
    """All that the steps take from the settings."""

    node: str = ""
    source: str = "nvml"
    health: HealthConfig = HealthConfig()
    accounting: AccountingLimits = AccountingLimits(Owner._fields, 64, 600.0, 900.0)
    peak_window_seconds: float = 60.0
    keeps_pids: bool = False
    failure_reasons: tuple[str, ...] = ()
    host: Mapping[str, str] = EMPTY


class Failure(NamedTuple):
    """One incident: from when a GPU failed until it was seen to work again, however many problems came with it."""

    timestamp_seconds: float
    reason: str
    boot_id: str
    began_at: float
    """By the clock of that boot."""
    ended_at: float | None = None
    excuse: str = ""
    readings: Mapping[str, float] = EMPTY


class Live(NamedTuple):
    """The part of a GPU's record that ends with the process."""

    was_listed: bool = False
    down_since_at: float | None = None
    unread_since_at: float | None = None
    judged_at: float = EARLIER_BOOT
    """The last read that gave its vital readings."""
    counters: GpuCounters = GpuCounters()
    trends: Trends = Trends()
    owners: tuple[Owner, ...] | None = None
    """Who was on it when that could last be seen."""


class GpuRecord(NamedTuple):
    """All that is remembered of one GPU."""

    identity: Gpu
    """Its UUID, index, minor number, name and `info`."""
    status: Status = Status.OK
    """The last one that said something about it, so never UNREAD."""
    absence: str = ""
    """`HIDDEN` or `REMOVED` while it is away through no fault of its own."""
    is_removable: bool = False
    boot_id: str = ""
    """With the next three fields: as it was when the driver last listed it."""
    driver_version: str = ""
    last_seen_seconds: float = 0.0
    error_counts: Mapping[str, float] = EMPTY
    baseline: Baseline = Baseline()
    problems: tuple[OpenProblem, ...] = ()
    failures: tuple[Failure, ...] = ()
    faults_total: Mapping[str, int] = EMPTY

    # These begin again at each boot.
    slot: str = ""
    """The PCI address at which the driver has listed it. An earlier boot's may be another card's by now."""
    arrived_at: float = EARLIER_BOOT
    """When it was new to this node."""
    listed_at: float = EARLIER_BOOT
    uptime_seconds: float | None = None
    uptime_read_at: float = EARLIER_BOOT
    reports: Reports = EMPTY
    cures: Cures = EMPTY

    live: Live = Live()

    @property
    def last_slot(self) -> str:
        """In any boot."""
        return slot_of(self.identity.info.get("pci_bus_id", ""))


class Note(NamedTuple):
    """A `KernelNote` that can excuse a failure."""

    kind: str
    slot: str
    logged_at: float


class NodeRecord(NamedTuple):
    """What is remembered of the node, apart from its GPUs."""

    name: str = ""
    host: Mapping[str, str] = EMPTY
    boot_id: str = ""
    driver_version: str = ""
    kernel_log: KernelLogCursor | None = None
    """Saved in one step with the reports that were read up to it, so none is missed or counted twice."""

    # These begin again at each boot.
    driver_seen_at: float = EARLIER_BOOT
    is_driver_down: bool = False
    problems: tuple[OpenProblem, ...] = ()
    unplaced: Mapping[str, Reports] = EMPTY
    """By PCI address: the reports of an NVSwitch, or of a GPU that has not been listed in this boot."""
    cures: Cures = EMPTY
    notes: tuple[Note, ...] = ()


class History(NamedTuple):
    """What outlives the process."""

    node: NodeRecord = NodeRecord()
    gpus: Mapping[str, GpuRecord] = EMPTY
    """By UUID. A GPU that has never given one has a stand-in, such as `unknown-4`."""
    events: tuple[Event, ...] = ()


class TrackerState(NamedTuple):
    """The fields of `History`, and then what ends with the process."""

    node: NodeRecord = NodeRecord()
    gpus: Mapping[str, GpuRecord] = EMPTY
    events: tuple[Event, ...] = ()

    accounting: AccountingState = AccountingState()
    node_facts: NodeFacts = NodeFacts()
    """With the next two fields: as of the last read."""
    read_at: float = EARLIER_BOOT
    releases: int = 0
    rule_errors: int = 0
    awaiting_victims: tuple[int, ...] = ()
    """The ids of the events to which the next read adds the owners that it finds."""
    last_shown_id: int = 0
    """Events up to this one have been in a snapshot."""

    @property
    def history(self) -> History:
        return History(self.node, self.gpus, self.events)

    def with_gpu(self, record: GpuRecord) -> TrackerState:
        return self._replace(gpus={**self.gpus, record.identity.uuid: record})

    def cures_of(self, record: GpuRecord) -> Cures:
        """A driver that is loaded again starts every GPU afresh."""
        return {**record.cures, "reload": self.node.cures["reload"]} if "reload" in self.node.cures else record.cures
