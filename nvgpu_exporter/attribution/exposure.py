"""How much of an owner the outputs may show."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from ..model import POD_LABELS, Allocation, Gpu, Owner, Snapshot


def limit(owner: Owner, labels: Collection[str]) -> Owner:
    """The owner, with every other label blank."""
    return Owner(*[value if label in labels else "" for label, value in zip(Owner._fields, owner, strict=True)])


def expose(snapshot: Snapshot, labels: Collection[str], with_pids: bool) -> Snapshot:
    """What an HTTP output may show. Workloads are left alone: the `Ledger` has summed them by the same labels."""
    allowed = frozenset(labels)
    return replace(snapshot, gpus=tuple(_expose_gpu(gpu, allowed, with_pids) for gpu in snapshot.gpus))


def _expose_gpu(gpu: Gpu, labels: frozenset[str], with_pids: bool) -> Gpu:
    processes = gpu.processes if with_pids else None
    allocations = gpu.allocations
    if len(labels) < len(Owner._fields):
        processes = processes and tuple(process._replace(owner=limit(process.owner, labels)) for process in processes)
        allocations = tuple(dict.fromkeys(_limit_allocation(allocation, labels) for allocation in allocations))
    return replace(gpu, processes=processes, allocations=allocations)


def _limit_allocation(allocation: Allocation, labels: frozenset[str]) -> Allocation:
    names = {label: getattr(allocation, label) if label in labels else "" for label in POD_LABELS}
    return Allocation(**names, gpu_instance=allocation.gpu_instance)
