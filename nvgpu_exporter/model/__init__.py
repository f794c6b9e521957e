"""The data that the parts exchange: `snapshot` is what the outputs get, and `raw` is what a worker sends."""

from .history import GpuFailure, GpuHistory, NodeHistory
from .raw import Driver, DriverState, MigDevice, MigInstance, Owner, Process, Status
from .snapshot import (
    ALLOCATION_LABELS,
    POD_LABELS,
    STAND_IN_PREFIX,
    Allocation,
    AllocationTotal,
    Event,
    EventKind,
    Gpu,
    Health,
    Problem,
    Snapshot,
    SnapshotSource,
    Verdict,
    Workload,
    XidCount,
    sum_if_known,
)
from .victims import describe_victims

__all__ = [
    "ALLOCATION_LABELS",
    "POD_LABELS",
    "STAND_IN_PREFIX",
    "Allocation",
    "AllocationTotal",
    "Driver",
    "DriverState",
    "Event",
    "EventKind",
    "Gpu",
    "GpuFailure",
    "GpuHistory",
    "Health",
    "MigDevice",
    "MigInstance",
    "NodeHistory",
    "Owner",
    "Problem",
    "Process",
    "Snapshot",
    "SnapshotSource",
    "Status",
    "Verdict",
    "Workload",
    "XidCount",
    "describe_victims",
    "sum_if_known",
]
