"""Nodes, their GPUs, and who holds them, whichever source told us. What is not known is None."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from ...health.availability import REASONS
from ...model import Allocation, Owner, Workload, sum_if_known

MIB, GIB = 2**20, 2**30
UNITS = {"MiB": MIB, "GiB": GIB}
WHOLE_GPU = "nvidia.com/gpu"

READINGS = (
    "utilization_ratio",
    "memory_used_bytes",
    "memory_free_bytes",
    "memory_total_bytes",
    "host_memory_gpu_used_bytes",
    "host_memory_available_bytes",
    "host_memory_total_bytes",
    "power_watts",
    "temperature_celsius",
)
"""The catalogue keys that are fields of `FleetGpu`."""
MODES = ("compute_mode",)
"""Likewise, but 0 unless a source says otherwise."""
EXCLUSIVE_PROCESS = 3
MIG_ACTIVITY = "graphics_active_seconds_total"
"""With MIG on, the driver gives no utilization. This counter's rate stands in."""

UNREACHABLE, DRIVER_DOWN, RELEASED, NO_EXPORTER = "unreachable", "driver down", "released", "no exporter"
ASLEEP = "asleep"
"""A laptop's unused GPU. It has no readings, and nothing is wrong with it."""


def mean(values: list[float | None]) -> float | None:
    whole = sum_if_known(values)
    return whole / len(values) if values and whole is not None else None


@dataclass(slots=True)
class Tenant:
    """Who pays for a part of one GPU or MIG instance, as the exporter has decided."""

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
    allocated_to: Owner = field(default_factory=Owner)
    """The job and user that a batch scheduler named."""
    working: bool | None = None
    spinning: bool = False
    idle_duration_seconds: float | None = None
    pids: list[int] = field(default_factory=list)
    """Empty unless the exporter shows them."""

    @property
    def is_idle(self) -> bool:
        return self.working is False

    @property
    def is_pod(self) -> bool:
        return bool(self.namespace and self.pod)

    def names(self, label: str) -> list[str]:
        return sorted({name for owner in (*self.owners, self.allocated_to) if (name := getattr(owner, label))})


@dataclass(slots=True)
class Slice:
    """A MIG instance."""

    profile: str
    memory_total_bytes: float | None = None
    memory_free_bytes: float | None = None
    uuids: list[str] = field(default_factory=list)
    """Those of its MIG devices, which a job names in CUDA_VISIBLE_DEVICES."""


@dataclass(slots=True)
class SharedGpu:
    """A GPU as a scheduler that shares by memory sees it."""

    index: int
    total_bytes: int
    allocated_bytes: int = 0
    healthy: bool = True


@dataclass(slots=True)
class FleetGpu:
    """One GPU: its readings, its verdict and its tenants."""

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
    steps: dict[str, float] = field(default_factory=dict)
    """The place of each action among the exporter's next steps."""
    advice: dict[str, str] = field(default_factory=dict)
    """The words for each, with this GPU's own command."""
    since_seconds: dict[str, float] = field(default_factory=dict)
    """By reason, the Unix time at which a problem began or was first noticed."""
    why_not_free: dict[int | None, str] = field(default_factory=dict)
    """The exporter's reason for each slice, or for None, the whole GPU. It is empty for one that is free."""
    victims: list[Owner] = field(default_factory=list)
    """Who was on it when its problems began."""
    utilization_ratio: float | None = None
    memory_used_bytes: float | None = None
    memory_free_bytes: float | None = None
    memory_total_bytes: float | None = None
    host_memory_gpu_used_bytes: float | None = None
    host_memory_available_bytes: float | None = None
    host_memory_total_bytes: float | None = None
    """A GPU with unified memory has these three in place of the three before."""
    power_watts: float | None = None
    temperature_celsius: float | None = None
    compute_mode: float = 0
    slices: dict[int, Slice] = field(default_factory=dict)
    tenants: dict[object, Tenant] = field(default_factory=dict)
    owners_known: bool = True
    """False where its processes cannot be seen. It may then have tenants that are not listed."""
    system_bytes: float = 0.0
    """The memory of the desktop's and the driver's own processes, which are no tenants."""
    share: SharedGpu | None = None

    # Worked out by `join`, before any filter.
    allocated_bytes: float | None = None
    room_bytes: float | None = None
    """The most that one new job could get."""
    free: bool = False
    """Nobody holds the whole GPU, and it can take a job."""
    free_slices: dict[int, Slice] = field(default_factory=dict)
    """Its MIG instances of which the same is true."""
    idle: bool = False
    """It is held, and does nothing."""

    matches: bool = True
    """Filters clear this, and leave the GPU in place, so that its node's totals stay whole."""

    @property
    def available_bytes(self) -> float | None:
        """The memory that a process on it could still allocate."""
        return self.host_memory_available_bytes if self.memory_free_bytes is None else self.memory_free_bytes

    @property
    def is_sick(self) -> bool:
        """An exporter has told of it, and does not call it ok."""
        return self.measured and self.health != "ok"

    def tenant(self, owner: Owner, gpu_instance: int | None, number: int | None = None) -> Tenant:
        """`number` is the exporter's. A pod that only Kubernetes has told us of has none."""
        key = number or (owner.namespace, owner.pod, owner.slurm_job), gpu_instance
        if key not in self.tenants:
            self.tenants[key] = Tenant(owner.namespace, owner.pod, gpu_instance)
        return self.tenants[key]

    def add_allocation(self, given: Allocation) -> None:
        """Call it after the GPU's workloads are added."""
        tenant = self.tenant(given.owner, given.gpu_instance, given.tenant)
        tenant.allocated, tenant.allocated_to = True, given.owner._replace(container="")
        if not tenant.owners:
            tenant.working, tenant.idle_duration_seconds = given.working, given.idle_duration_seconds

    def add_workload(self, workload: Workload) -> None:
        used_bytes, ratio = workload.memory_used_bytes, workload.utilization_ratio
        if workload.is_system:
            self.system_bytes += used_bytes or 0
            return
        tenant = self.tenant(workload.owner, workload.gpu_instance, workload.tenant)
        if tenant.owners:
            used_bytes = sum_if_known((tenant.memory_used_bytes, used_bytes))
            ratio = sum_if_known((tenant.utilization_ratio, ratio))
        tenant.owners.append(workload.owner)
        tenant.memory_used_bytes, tenant.utilization_ratio = used_bytes, ratio and min(ratio, 1.0)
        tenant.working, tenant.spinning = workload.working, workload.spinning
        tenant.idle_duration_seconds = workload.idle_duration_seconds

    def add_process(self, pid: int, owner: Owner, gpu_instance: int | None) -> None:
        """Its workload may have more labels, which the exporter took from the allocation."""
        here = [tenant for tenant in self.tenants.values() if tenant.gpu_instance == gpu_instance and tenant.owners]
        if tenants := [tenant for tenant in here if owner in tenant.owners] or [
            tenant
            for tenant in here
            if tenant.allocated and any(each.command == owner.command for each in tenant.owners)
        ]:
            tenants[0].pids = sorted({*tenants[0].pids, pid})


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
    places: list[tuple[FleetGpu, Tenant]] = field(default_factory=list)
    memory_used_bytes: float | None = None
    utilization_ratio: float | None = None
    is_idle: bool = False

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
    health: str = "unknown"
    problems: list[tuple[str, str]] = field(default_factory=list)
    steps: dict[str, float] = field(default_factory=dict)
    advice: dict[str, str] = field(default_factory=dict)
    since_seconds: dict[str, float] = field(default_factory=dict)
    """Its own verdict, as in `FleetGpu`: what belongs to no listed GPU."""

    @property
    def is_sick(self) -> bool:
        return self.health in ("degraded", "failed")

    @property
    def obstacle(self) -> str:
        """Why none of its GPUs should get new work, if that is so."""
        reasons = (reason for gpu in self.gpus for reason in gpu.why_not_free.values())
        return next((REASONS[reason][1] for reason in reasons if reason in ("node_reboot", "node_failed")), "")

    @property
    def is_unread(self) -> bool:
        """It has an exporter, which should have given readings and gave none."""
        return self.fault not in ("", NO_EXPORTER, ASLEEP)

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
