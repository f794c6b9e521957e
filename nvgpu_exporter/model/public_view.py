"""The snapshot for a client that may not see who runs what: owners that differ only in a name are summed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from .raw import Owner
from .redaction import redact, redact_owner
from .snapshot import Snapshot
from .workloads import AllocationTotal, Workload, sum_if_known

PERSONAL_LABELS = ("user", "command")

Totals = TypeVar("Totals", Workload, AllocationTotal)
_COUNTERS = {
    Workload: (
        *("held_seconds", "busy_seconds", "idle_seconds", "energy_joules"),
        *("reclaimable_seconds", "spinning_seconds", "failed_seconds"),
    ),
    AllocationTotal: ("allocated_seconds", "unused_seconds", "unused_energy_joules", "unused_failed_seconds"),
}


class _Sum:
    """The counters of several owners. It never falls, which Prometheus would take for a restart and count twice."""

    def __init__(self) -> None:
        self._totals: dict[str, float] = defaultdict(float)
        self._last: dict[tuple[Owner, str], float] = {}

    def update(self, parts: Sequence[Totals]) -> dict[str, Any]:
        owners, known = {part.owner for part in parts}, set()
        self._last = {key: value for key, value in self._last.items() if key[0] in owners}
        for part in parts:
            for name in _COUNTERS[type(part)]:
                if (value := getattr(part, name)) is not None:
                    last = self._last.get((part.owner, name), 0.0)
                    self._totals[name] += value - last if value >= last else value
                    self._last[part.owner, name] = value
                    known.add(name)
        return {name: self._totals[name] for name in known}


class PublicView:
    """Call it with each snapshot, in order, and from one thread at a time."""

    def __init__(self, labels: Collection[str], with_pids: bool) -> None:
        self.labels = tuple(label for label in labels if label not in PERSONAL_LABELS)
        self._with_pids = with_pids
        self._sums: dict[tuple[object, ...], _Sum] = {}

    def __call__(self, snapshot: Snapshot) -> Snapshot:
        # A GPU is not listed while the driver is released or down. Its accounts go on afterwards, and so must its sums.
        earlier, listed = self._sums, {gpu.uuid for gpu in snapshot.gpus}
        self._sums = {key: each for key, each in earlier.items() if key[0] not in listed}
        gpus = []
        for gpu in snapshot.gpus:
            workloads = (_one_workload(*each) for each in self._summed(gpu.uuid, gpu.workloads, earlier))
            totals = (total for total, _ in self._summed(gpu.uuid, gpu.allocation_totals, earlier))
            gpus.append(replace(gpu, workloads=tuple(workloads), allocation_totals=tuple(totals)))
        return redact(replace(snapshot, gpus=tuple(gpus), hidden_labels=PERSONAL_LABELS), self.labels, self._with_pids)

    def _summed(
        self, uuid: str, totals: Iterable[Totals], earlier: dict[tuple[object, ...], _Sum]
    ) -> Iterable[tuple[Totals, Sequence[Totals]]]:
        groups: dict[tuple[Owner, int | None], list[Totals]] = {}
        for each in totals:
            groups.setdefault((redact_owner(each.owner, self.labels), each.gpu_instance), []).append(each)
        for (owner, instance), parts in groups.items():
            key = (uuid, type(parts[0]), owner, instance)
            self._sums[key] = earlier.get(key) or _Sum()
            yield replace(parts[0], owner=owner, **self._sums[key].update(parts)), parts


def _one_workload(summed: Workload, parts: Sequence[Workload]) -> Workload:
    if len(parts) == 1:
        return summed
    present = [part for part in parts if part.processes] or parts
    tenants = [part for part in present if not part.is_system] or present
    working = {part.working for part in tenants}
    utilization = sum_if_known([part.utilization_ratio for part in present])
    idle = [part.idle_duration_seconds for part in tenants]
    return replace(
        summed,
        processes=sum(part.processes for part in parts),
        memory_used_bytes=sum_if_known([part.memory_used_bytes for part in present]),
        utilization_ratio=utilization and min(utilization, 1.0),
        is_system=all(part.is_system for part in present),
        tenant=min((part.tenant for part in tenants if part.tenant is not None), default=None),
        working=True if True in working else None if None in working else False,
        spinning=all(part.spinning for part in tenants),
        idle_duration_seconds=None if None in idle else min(seconds or 0.0 for seconds in idle),
    )
