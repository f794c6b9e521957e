"""Removes the pids and owner labels that the outputs may not show."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from ..model import ALLOCATION_LABELS, Allocation, Gpu, Owner, Snapshot


def redact_owner(owner: Owner, labels: Collection[str]) -> Owner:
    """The owner with only these labels; the others are empty."""
    return Owner(*[value if label in labels else "" for label, value in zip(Owner._fields, owner, strict=True)])


def redact(snapshot: Snapshot, labels: Collection[str], with_pids: bool) -> Snapshot:
    """The snapshot as an output may show it. Totals are not changed: `account` has summed them by the same labels."""
    allowed = frozenset(labels)
    return replace(snapshot, gpus=tuple(_redact_gpu(gpu, allowed, with_pids) for gpu in snapshot.gpus))


def _redact_gpu(gpu: Gpu, labels: frozenset[str], with_pids: bool) -> Gpu:
    processes = gpu.processes if with_pids else None
    allocations = gpu.allocations
    if len(labels) < len(Owner._fields):
        processes = processes and tuple(each._replace(owner=redact_owner(each.owner, labels)) for each in processes)
        allocations = tuple(dict.fromkeys(_redact_allocation(allocation, labels) for allocation in allocations))
    return replace(gpu, processes=processes, allocations=allocations)


def _redact_allocation(allocation: Allocation, labels: frozenset[str]) -> Allocation:
    shown = {label: getattr(allocation, label) for label in ALLOCATION_LABELS if label in labels}
    return Allocation(**shown, gpu_instance=allocation.gpu_instance)
