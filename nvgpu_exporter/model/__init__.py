"""The data that the parts exchange: `snapshot` is what the outputs get, and `raw` is what a worker sends."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .health import Availability, Event, EventKind, Health, NextStep, Problem, Verdict, XidCount
    from .history import GpuFailure, GpuHistory, NodeHistory
    from .raw import Driver, DriverState, MigDevice, MigInstance, Owner, Process, Status
    from .snapshot import STAND_IN_PREFIX, Gpu, Snapshot, SnapshotSource
    from .victims import describe_victims
    from .workloads import (
        ALLOCATION_LABELS,
        POD_LABELS,
        Allocation,
        AllocationTotal,
        Capacity,
        SlurmJob,
        Workload,
        sum_if_known,
    )

__all__ = [
    "ALLOCATION_LABELS",
    "POD_LABELS",
    "STAND_IN_PREFIX",
    "Allocation",
    "AllocationTotal",
    "Availability",
    "Capacity",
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
    "NextStep",
    "NodeHistory",
    "Owner",
    "Problem",
    "Process",
    "SlurmJob",
    "Snapshot",
    "SnapshotSource",
    "Status",
    "Verdict",
    "Workload",
    "XidCount",
    "describe_victims",
    "sum_if_known",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Imports on first use. The worker process needs only `raw`, and the rest would add 1.5 MiB to it."""
        for module in (".raw", ".health", ".workloads", ".snapshot", ".history", ".victims") if name in __all__ else ():
            if name in (names := vars(importlib.import_module(module, __name__))):
                return names[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
