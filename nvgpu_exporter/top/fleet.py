"""Nodes, their GPUs, and who holds them, whichever source told us. What is not known is None."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from ..model import Owner, sum_if_known

MIB, GIB = 2**20, 2**30
UNITS = {"MiB": MIB, "GiB": GIB}
IDLE_BELOW_RATIO = 0.01
WHOLE_GPU = "nvidia.com/gpu"

READINGS = (
    "utilization_ratio",
    "memory_used_bytes",
    "memory_free_bytes",
    "memory_total_bytes",
    "power_watts",
    "temperature_celsius",
)
"""The catalogue keys that are fields of `FleetGpu`."""
MODES = ("compute_mode", "mig_mode_enabled")
"""Likewise, but 0 unless a source says otherwise."""
PROHIBITED, EXCLUSIVE_PROCESS = 2, 3
MIG_ACTIVITY = "graphics_active_seconds_total"
"""With MIG on, the driver gives no utilization. This counter's rate stands in."""

UNREACHABLE, DRIVER_DOWN, RELEASED, NO_EXPORTER = "unreachable", "driver down", "released", "no exporter"


def mean(values: list[float | None]) -> float | None:
    whole = sum_if_known(values)
    return whole / len(values) if values and whole is not None else None


def is_idle(utilization_ratio: float | None) -> bool:
    return utilization_ratio is not None and utilization_ratio < IDLE_BELOW_RATIO


@dataclass(slots=True)
class Holder:
    """A pod, or any other owner, on one GPU or MIG instance."""

    namespace: str
    pod: str
    gpu_instance: int | None
    owners: list[Owner] = field(default_factory=list)
    """Those of its processes. Empty where it was given the GPU and is not seen running there."""
    memory_used_bytes: float | None = None
    utilization_ratio: float | None = None
    allocated: bool = False
    allocated_bytes: float | None = None
    """None on a time-sliced GPU, where no amount is promised."""

    @property
    def is_pod(self) -> bool:
        return bool(self.namespace and self.pod)

    def names(self, label: str) -> list[str]:
        return sorted({name for owner in self.owners if (name := getattr(owner, label))})


@dataclass(slots=True)
class Slice:
    """A MIG instance."""

    profile: str
    memory_total_bytes: float | None = None
    memory_free_bytes: float | None = None


@dataclass(slots=True)
class SharedGpu:
    """A GPU as a scheduler that shares by memory sees it."""

    index: int
    total_bytes: int
    allocated_bytes: int = 0
    healthy: bool = True


@dataclass(slots=True)
class FleetGpu:
    """One GPU: its readings, its verdict and its holders."""

    uuid: str = ""
    index: int | None = None
    minor_number: int | None = None
    name: str = ""
    measured: bool = True
    """False for a GPU that only Kubernetes has told us of."""
    up: bool = False
    health: str = "unknown"
    problems: list[tuple[str, str]] = field(default_factory=list)
    """(reason, action)"""
    utilization_ratio: float | None = None
    memory_used_bytes: float | None = None
    memory_free_bytes: float | None = None
    memory_total_bytes: float | None = None
    power_watts: float | None = None
    temperature_celsius: float | None = None
    compute_mode: float = 0
    mig_mode_enabled: float = 0
    slices: dict[int, Slice] = field(default_factory=dict)
    holders: dict[object, Holder] = field(default_factory=dict)
    share: SharedGpu | None = None

    # Worked out by `join`, before any filter.
    allocated_bytes: float | None = None
    room_bytes: float | None = None
    """The most that one new job could get."""
    free: bool = False
    """Nobody holds it, or one of its MIG instances, and it can take a job."""
    idle: bool = False
    """It is held, and does nothing."""

    matches: bool = True
    """Filters clear this, and leave the GPU in place, so that its node's totals stay whole."""

    def holder(self, owner: Owner, gpu_instance: int | None) -> Holder:
        """A pod's containers and processes are one holder, since memory is promised to the pod."""
        key = (owner.namespace, owner.pod, gpu_instance) if owner.namespace and owner.pod else (owner, gpu_instance)
        if key not in self.holders:
            self.holders[key] = Holder(owner.namespace, owner.pod, gpu_instance)
        return self.holders[key]

    def add_use(self, owner: Owner, gpu_instance: int | None, used_bytes: float | None, ratio: float | None) -> None:
        holder = self.holder(owner, gpu_instance)
        if holder.owners:
            used_bytes = sum_if_known((holder.memory_used_bytes, used_bytes))
            ratio = sum_if_known((holder.utilization_ratio, ratio))
        holder.owners.append(owner)
        holder.memory_used_bytes, holder.utilization_ratio = used_bytes, ratio and min(ratio, 1.0)


@dataclass(slots=True)
class Pod:
    """A Kubernetes pod that asks for GPUs, with what it was given."""

    namespace: str
    name: str
    shares: dict[int, int] = field(default_factory=dict)
    """Bytes, by `SharedGpu.index`."""
    counts: dict[str, int] = field(default_factory=dict)
    """By resource name."""
    pending: bool = False
    pending_bytes: int = 0

    # Worked out by `join`.
    places: list[tuple[FleetGpu, Holder]] = field(default_factory=list)
    memory_used_bytes: float | None = None
    utilization_ratio: float | None = None

    @property
    def allocated_bytes(self) -> int:
        return sum(self.shares.values()) + self.pending_bytes


@dataclass(slots=True)
class Resource:
    """An `nvidia.com/*` resource, which Kubernetes only counts."""

    kind: str
    """`whole`, `mig` or `shared`."""
    total: int
    allocated: int = 0
    memory_bytes: int | None = None
    """Of one of them."""


class Sharing(NamedTuple):
    """The GPU memory of a node whose scheduler shares GPUs by memory."""

    scheduler: str
    """`gpushare` or `hami`."""
    unit: str
    total_bytes: int
    unhealthy_bytes: int
    """What the kubelet no longer offers, because a GPU is sick or the device plugin is down. It names no GPU."""


@dataclass(slots=True)
class NodeAllocation:
    """What Kubernetes knows of a node."""

    address: str
    """Its InternalIP, if it has one."""
    unschedulable: str = ""
    """Why it takes no new pods."""
    sharing: Sharing | None = None
    allocated_bytes: int = 0
    """With what is pending."""
    pending_bytes: int = 0
    resources: dict[str, Resource] = field(default_factory=dict)
    pods: list[Pod] = field(default_factory=list)
    unfinished: set[tuple[str, str]] = field(default_factory=set)
    """Namespace and name of every pod there, with those that ask for no GPU, or claim one through DRA."""


@dataclass(slots=True)
class Node:
    """One machine: what its exporter read, and what Kubernetes allocated there."""

    name: str
    endpoint: str = ""
    """The exporter's `host:port`."""
    source: str = ""
    """`nvml`, `demo` or `replay`."""
    fault: str = ""
    """Why it has no readings."""
    cause: str = ""
    gpus: list[FleetGpu] = field(default_factory=list)
    allocation: NodeAllocation | None = None

    @property
    def is_unread(self) -> bool:
        """It has an exporter, which gave no readings."""
        return self.fault not in ("", NO_EXPORTER)

    @property
    def shared_gpus(self) -> dict[int, tuple[SharedGpu, FleetGpu]]:
        return {gpu.share.index: (gpu.share, gpu) for gpu in self.gpus if gpu.share}


@dataclass(slots=True)
class Fleet:
    """All that one run of `top` shows."""

    nodes: list[Node] = field(default_factory=list)
    unscheduled: list[Pod] = field(default_factory=list)
    """Pods that ask for GPUs and have no node."""
    warnings: list[str] = field(default_factory=list)
    has_use: bool = False
    """Whether a source of readings was asked."""
    nothing_matches: bool = False
    """The filters took away nodes, and left none, or only those that could not be read."""
