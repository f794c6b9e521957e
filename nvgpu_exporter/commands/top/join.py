"""Sets real use beside each allocation, and works out what is free and what is idle."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from ...health.availability import REASONS
from ...model import Owner, sum_if_known
from .fleet import (
    EXCLUSIVE_PROCESS,
    MIB,
    NO_EXPORTER,
    UNREACHABLE,
    WHOLE_GPU,
    Fleet,
    FleetGpu,
    Node,
    NodeAllocation,
    Tenant,
    mean,
)

_OVERHEAD_BYTES = 512 * MIB
"""Used memory that no process accounts for, on a GPU whose processes are all known."""
_DIGITS = re.compile(r"[0-9]+")


def join(measured: list[Node] | None, cluster: Fleet | None) -> Fleet:
    """One fleet from both sources, which it changes in place. Either is None if no such source was asked."""
    fleet = cluster or Fleet()
    fleet.has_use = measured is not None
    if measured is not None:
        fleet.nodes = _pair(measured, fleet.nodes)
    names = Counter(node.name for node in fleet.nodes)
    for node in fleet.nodes:
        if names[node.name] > 1 and not node.allocation:
            node.name = f"{node.name}@{node.endpoint}"
        _complete(node)
    fleet.nodes.sort(key=lambda node: _DIGITS.sub(lambda digits: digits[0].zfill(12), node.name))  # gpu-9, gpu-10
    fleet.unscheduled.sort(key=lambda pod: (pod.namespace, pod.name))
    return fleet


def _pair(measured: list[Node], listed: list[Node]) -> list[Node]:
    """Matches each exporter's node with the Kubernetes node of that name.

    An exporter in a container may not know its node's name, and a dead one gives none. Those match by UUID or address.
    """
    waiting = {node.name: node for node in listed}
    aliases = {gpu.uuid: node.name for node in listed for gpu in node.gpus if gpu.uuid}
    aliases |= {node.allocation.address: node.name for node in listed if node.allocation and node.allocation.address}
    hosts = Counter(name.partition(".")[0] for name in waiting)
    aliases |= {host: name for name in waiting if hosts[host := name.partition(".")[0]] == 1}
    measured = sorted(measured, key=lambda node: (node.fault == UNREACHABLE, node.name not in waiting))
    for node in measured:
        host = node.endpoint.rpartition(":")[0].strip("[]")
        own = node.name.lower()  # as the kubelet writes a host's name
        names = (own, host, *map(aliases.get, (*(gpu.uuid for gpu in node.gpus), host, own)))
        if name := next((name for name in names if name in waiting), None):
            _merge(node, waiting.pop(name))
    for node in waiting.values():
        node.fault, node.cause = NO_EXPORTER, "nothing reports this node's use"
    return [*measured, *waiting.values()]


def _merge(node: Node, listed: Node) -> None:
    node.name, node.allocation = listed.name, listed.allocation
    # HAMi names a GPU by UUID, and gpushare by minor number, which need not be NVML's index.
    gpus: dict[object, FleetGpu] = {}
    for gpu in sorted(node.gpus, key=lambda gpu: gpu.up):
        gpus[gpu.uuid] = gpus[gpu.minor_number] = gpu
    for shared in listed.gpus:
        if same := gpus.get(shared.uuid or shared.minor_number):
            same.share = shared.share
        else:
            node.gpus.append(shared)


def _complete(node: Node) -> None:
    node.gpus.sort(key=lambda gpu: (not gpu.measured, gpu.index or 0, gpu.minor_number or 0))
    allocation = node.allocation
    if allocation:
        _mark_allocations(node, allocation)
        _correct_kind(node, allocation)
    is_time_sliced = bool(allocation and any(each.kind == "shared" for each in allocation.resources.values()))
    is_closed = bool(node.obstacle or (allocation and _takes_no_pods(allocation)))
    for gpu in node.gpus:
        gpu.tenants = dict(sorted(gpu.tenants.items(), key=lambda item: _rank(item[1])))
        gpu.owners_known &= gpu.up or not gpu.measured
        _fill_in_use(gpu)
        _size_allocations(gpu, is_time_sliced)
        _find_room(gpu, allocation, is_time_sliced, is_closed)
        gpu.idle = bool(gpu.tenants) and all(tenant.is_idle for tenant in gpu.tenants.values())
    if allocation:
        _sum_pods(node, allocation)


def _rank(tenant: Tenant) -> tuple[object, ...]:
    return tenant.gpu_instance or 0, -(tenant.memory_used_bytes or 0), tenant.namespace, tenant.pod, tenant.owners


def _mark_allocations(node: Node, allocation: NodeAllocation) -> None:
    allocation.pods.sort(key=lambda pod: (pod.namespace, pod.name))
    pods = {(pod.namespace, pod.name): pod for pod in allocation.pods}
    for gpu in node.gpus:
        held_before = {tenant.gpu_instance for tenant in gpu.tenants.values()}
        if gpu.share:  # the scheduler chose the GPU; the ids that the kubelet handed out may name another
            gpu.tenants = {key: tenant for key, tenant in gpu.tenants.items() if tenant.owners}
            present = {(tenant.namespace, tenant.pod) for tenant in gpu.tenants.values()}
            for pod in allocation.pods:
                if gpu.share.index in pod.shares and (pod.namespace, pod.name) not in present:
                    gpu.tenant(Owner(namespace=pod.namespace, pod=pod.name), None)
        promised = set()
        for key, tenant in list(gpu.tenants.items()):
            name = tenant.namespace, tenant.pod
            if not (owner := pods.get(name)):
                if tenant.is_pod and not tenant.owners and name not in allocation.unfinished:  # the kubelet lags
                    del gpu.tenants[key]
                tenant.allocated &= not gpu.share
                continue
            owner.places.append((gpu, tenant))
            tenant.allocated = gpu.share.index in owner.shares if gpu.share else bool(owner.counts)
            if gpu.share and tenant.allocated and name not in promised:
                tenant.allocated_bytes = owner.shares[gpu.share.index]
                promised.add(name)
        _correct_held(gpu, held_before)


def _correct_held(gpu: FleetGpu, held_before: set[int | None]) -> None:
    """The API server knows of pods that the kubelet does not list, and that some which it lists have finished."""
    held = {tenant.gpu_instance for tenant in gpu.tenants.values()}
    reasons = gpu.why_not_free if gpu.measured else {None: ""}
    for part, reason in reasons.items():
        if not reason and held & {part, None}:
            reason = "held"
        elif reason == "held" and part in held_before - held and _has_no_unseen_user(gpu):
            reason = ""
        gpu.why_not_free[part] = reason


def _correct_kind(node: Node, allocation: NodeAllocation) -> None:
    """A node that offers twice as many `nvidia.com/gpu` as it has GPUs offers parts, even if no label says so."""
    resource = allocation.resources.get(WHOLE_GPU)
    if resource and resource.kind == "whole" and 0 < 2 * len(node.gpus) <= resource.total:
        resource.kind = "mig" if resource.total <= sum(len(gpu.slices) for gpu in node.gpus) else "shared"


def _all_use_is_named(gpu: FleetGpu) -> bool:
    """Whether known pods and jobs account for all used memory. Only then does one with no workload use nothing."""
    running = [tenant for tenant in gpu.tenants.values() if tenant.owners]
    named_bytes = sum_if_known([tenant.memory_used_bytes for tenant in running])
    if gpu.memory_used_bytes is None or named_bytes is None or not gpu.owners_known:
        return False
    return all(tenant.is_pod or tenant.names("slurm_job") for tenant in running) and _has_no_unseen_user(gpu)


def _fill_in_use(gpu: FleetGpu) -> None:
    for tenant in gpu.tenants.values():
        if not tenant.owners and _all_use_is_named(gpu):
            tenant.memory_used_bytes = tenant.utilization_ratio = 0.0
            tenant.working = False  # the exporter does not know a pod that has no process and no allocation
        elif tenant.utilization_ratio is None and gpu.utilization_ratio == 0:
            tenant.utilization_ratio = 0.0


def _size_allocations(gpu: FleetGpu, is_time_sliced: bool) -> None:
    """Whoever alone was given a GPU or a MIG instance was given all its memory."""
    if gpu.share:
        gpu.allocated_bytes = gpu.share.allocated_bytes
        return
    given = [tenant for tenant in gpu.tenants.values() if tenant.allocated]
    tenant_counts = Counter(tenant.gpu_instance for tenant in given)
    for tenant in given:
        device = gpu if tenant.gpu_instance is None else gpu.slices.get(tenant.gpu_instance)
        if device and tenant_counts[tenant.gpu_instance] == 1 and not is_time_sliced:
            tenant.allocated_bytes = device.memory_total_bytes
    gpu.allocated_bytes = sum_if_known([tenant.allocated_bytes for tenant in given]) if given else None


def _find_room(gpu: FleetGpu, allocation: NodeAllocation | None, is_time_sliced: bool, is_closed: bool) -> None:
    """Sets how large a new job on it could be, and whether it or its slices are free. What is unknown stays unset."""
    if gpu.measured and not gpu.up and gpu.health != "failed":
        return
    if is_closed or _is_unusable(gpu):
        gpu.room_bytes = 0.0
        return
    free = [part for part, reason in gpu.why_not_free.items() if not reason]
    if gpu.share and allocation and allocation.sharing:
        sharing = allocation.sharing
        left_on_gpu = gpu.share.total_bytes - gpu.share.allocated_bytes
        left_on_node = sharing.total_bytes - sharing.unhealthy_bytes - allocation.allocated_bytes
        limits = [limit for limit in (left_on_gpu, left_on_node, gpu.available_bytes) if limit is not None]
        gpu.room_bytes = max(min(limits), 0)
        gpu.free = gpu.room_bytes > 0 and None in free
    elif gpu.why_not_free:
        free_bytes = {number: part.memory_free_bytes for number, part in gpu.slices.items()}
        gpu.room_bytes = _largest_room(gpu, free_bytes or {None: gpu.available_bytes}, is_time_sliced)
        gpu.free = None in free
        gpu.free_slices = {number: part for number, part in sorted(gpu.slices.items()) if number in free}


def _is_unusable(gpu: FleetGpu) -> bool:
    states = {REASONS[reason][0] for reason in gpu.why_not_free.values() if reason in REASONS}
    return "unusable" in states or bool(gpu.share and not gpu.share.healthy)


def _largest_room(gpu: FleetGpu, free_bytes: Mapping[Any, float | None], is_time_sliced: bool) -> float | None:
    """The most free memory of any part that takes another job. A part is a MIG instance, or None for the whole GPU."""
    is_exclusive = gpu.compute_mode == EXCLUSIVE_PROCESS
    if is_exclusive and not gpu.owners_known:
        return None
    blocking = [] if is_time_sliced else [each for each in gpu.tenants.values() if each.allocated or is_exclusive]
    taken = {tenant.gpu_instance for tenant in blocking}
    rooms = [room for part, room in free_bytes.items() if part not in taken]
    return None if None in rooms else max(filter(None, rooms), default=0.0)


def _has_no_unseen_user(gpu: FleetGpu) -> bool:
    """Whether nobody but the listed tenants uses it. Memory that none of them has shows an unseen process."""
    named_bytes = gpu.system_bytes + sum(tenant.memory_used_bytes or 0 for tenant in gpu.tenants.values())
    return gpu.owners_known and (gpu.memory_used_bytes or 0) - named_bytes < _OVERHEAD_BYTES


def _takes_no_pods(allocation: NodeAllocation) -> bool:
    """The scheduler would put no further GPU pod there."""
    all_given = all(each.allocated >= each.total for each in allocation.resources.values())
    return bool(allocation.unschedulable) or (all_given and not allocation.sharing)


def _sum_pods(node: Node, allocation: NodeAllocation) -> None:
    all_named = bool(node.gpus) and all(map(_all_use_is_named, node.gpus))
    for pod in allocation.pods:
        if pod.places:
            pod.memory_used_bytes = sum_if_known([tenant.memory_used_bytes for _, tenant in pod.places])
            pod.utilization_ratio = mean([tenant.utilization_ratio for _, tenant in pod.places])
            pod.is_idle = all(tenant.is_idle for _, tenant in pod.places)
        elif all_named and not pod.pending:
            pod.memory_used_bytes = pod.utilization_ratio = 0.0
            pod.is_idle = True
