"""The fleet as JSON, for scripts. Fields are only ever added, and what is not known is null."""

from __future__ import annotations

from typing import Any

from ..fleet import READINGS, Fleet, FleetGpu, Node, NodeAllocation, Pod, Tenant
from .problems import next_steps

Json = dict[str, Any]
_GPU_FIELDS = ("index", "minor_number", "uuid", "name", "health", *READINGS, "allocated_bytes", "room_bytes", "idle")


def _fields(record: object, *names: str) -> Json:
    """Sizes are whole numbers whichever source gave them: a typed reader refuses `1024.0`."""
    fields = {}
    for name in names:
        value = getattr(record, name)
        if value == "":
            value = None
        elif type(value) is float and name.endswith("_bytes"):
            value = round(value)
        fields[name] = value
    return fields


def document(fleet: Fleet) -> Json:
    return {
        "nodes": [_node(node) for node in fleet.nodes],
        "unscheduled_pods": [
            _fields(pod, "namespace", "name") | {"resources": pod.counts} for pod in fleet.unscheduled
        ],
        "warnings": fleet.warnings,
    }


def _node(node: Node) -> Json:
    return {
        **_fields(node, "name", "endpoint", "source", "fault", "cause", "health"),
        "problems": _problems(node),
        "next_steps": list(next_steps(node)),
        "gpus": [_gpu(gpu) for gpu in node.gpus if gpu.matches],
        "kubernetes": node.allocation and _allocation(node.allocation),
    }


def _problems(subject: Node | FleetGpu) -> list[Json]:
    return [
        {"reason": reason, "action": action, "since_seconds": subject.since_seconds.get(reason)}
        for reason, action in subject.problems
    ]


def _gpu(gpu: FleetGpu) -> Json:
    return _fields(gpu, *_GPU_FIELDS) | {
        "free": gpu.free,
        "free_slices": [
            {"gpu_instance": number} | _fields(part, "profile", "memory_total_bytes", "uuids")
            for number, part in gpu.free_slices.items()
        ],
        "owners_known": gpu.owners_known,
        "problems": _problems(gpu),
        "next_steps": list(next_steps(gpu)),
        "victims": [_fields(victim, *victim._fields) for victim in gpu.victims],
        "share": gpu.share and _fields(gpu.share, "index", "allocated_bytes", "total_bytes", "healthy"),
        "holders": [_tenant(tenant) for tenant in gpu.tenants.values()],
    }


def _tenant(tenant: Tenant) -> Json:
    return {
        **_fields(tenant, "namespace", "pod", "gpu_instance"),
        **{f"{label}s": tenant.names(label) for label in ("user", "command", "container", "slurm_job")},
        **_fields(tenant, "allocated", "allocated_bytes", "memory_used_bytes", "utilization_ratio"),
        "idle": tenant.is_idle,
        **_fields(tenant, "spinning", "idle_duration_seconds", "pids"),
    }


def _allocation(allocation: NodeAllocation) -> Json:
    sharing = allocation.sharing
    return {
        **_fields(allocation, "address", "unschedulable"),
        "sharing": sharing and sharing._asdict() | _fields(allocation, "allocated_bytes", "pending_bytes"),
        "resources": {name: _fields(each, "kind", "allocated", "total") for name, each in allocation.resources.items()},
        "pods": [_pod(pod) for pod in allocation.pods],
    }


def _pod(pod: Pod) -> Json:
    return {
        **_fields(pod, "namespace", "name", "pending", "pending_bytes", "memory_used_bytes", "utilization_ratio"),
        "shares": [{"index": index, "allocated_bytes": size} for index, size in sorted(pod.shares.items())],
        "resources": pod.counts,
    }
