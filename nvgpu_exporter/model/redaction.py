"""Removes the pids and owner labels that the outputs may not show."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any, TypeVar

from . import ALLOCATION_LABELS, Allocation, Event, Gpu, NodeHistory, Owner, Problem, Snapshot, Verdict

_PID = re.compile(r"\b(pid[= ])\d+")
_COMMAND = re.compile(r"\b(name=)(?:.{0,15}(?=,|$)|[^,]*)")  # a command has at most 15 bytes, which may be commas

WithVictims = TypeVar("WithVictims", Problem, Event, Verdict)


def redact_owner(owner: Owner, labels: Collection[str]) -> Owner:
    """The owner with only these labels; the others are empty."""
    return Owner(*[value if label in labels else "" for label, value in zip(Owner._fields, owner, strict=True)])


def redact(snapshot: Snapshot, labels: Collection[str], with_pids: bool) -> Snapshot:
    """The snapshot as an output may show it. Totals are not changed: `account` has summed them by the same labels."""
    allowed = frozenset(labels)
    return replace(
        snapshot,
        gpus=tuple(_redact_gpu(gpu, allowed, with_pids) for gpu in snapshot.gpus),
        events=tuple(_redact_event(event, allowed, with_pids) for event in snapshot.events),
    )


def redact_history(history: NodeHistory, labels: Collection[str], with_pids: bool) -> NodeHistory:
    """The history as an output may show it. It may have been recorded under other settings."""
    allowed = frozenset(labels)
    return replace(
        history,
        gpus=tuple(replace(gpu, problems=_redact_problems(gpu.problems, allowed)) for gpu in history.gpus),
        events=tuple(_redact_event(event, allowed, with_pids) for event in history.events),
    )


def _redact_victims(hit: WithVictims, labels: frozenset[str]) -> WithVictims:
    if not hit.victims or len(labels) == len(Owner._fields):
        return hit
    return replace(hit, victims=_redact_owners(hit.victims, labels))


def _redact_owners(owners: tuple[Owner, ...], labels: frozenset[str]) -> tuple[Owner, ...]:
    return tuple(owner for owner in dict.fromkeys(redact_owner(each, labels) for each in owners) if any(owner))


def _redact_problems(problems: tuple[Problem, ...], labels: frozenset[str]) -> tuple[Problem, ...]:
    return tuple(_redact_victims(problem, labels) for problem in problems)


def redact_line(line: str, labels: Collection[str], with_pids: bool) -> str:
    """A line of the kernel log can name a pid and a command."""
    line = line if with_pids else _PID.sub(r"\1(hidden)", line)
    return line if "command" in labels else _COMMAND.sub(r"\1(hidden)", line)


def _redact_event(event: Event, labels: frozenset[str], with_pids: bool) -> Event:
    line = event.kernel_line and redact_line(event.kernel_line, labels, with_pids)
    return _redact_victims(event if line == event.kernel_line else replace(event, kernel_line=line), labels)


def _redact_gpu(gpu: Gpu, labels: frozenset[str], with_pids: bool) -> Gpu:
    processes = gpu.processes if with_pids else None
    allocations, verdict = gpu.allocations, gpu.verdict
    if len(labels) < len(Owner._fields):
        processes = processes and tuple(each._replace(owner=redact_owner(each.owner, labels)) for each in processes)
        allocations = _redact_allocations(allocations, labels)
        verdict = verdict and _redact_victims(verdict, labels)
        verdict = verdict and replace(verdict, problems=_redact_problems(verdict.problems, labels))
        gpu = replace(gpu, occupants=_redact_owners(gpu.occupants, labels))
    jobs = gpu.slurm_jobs if "slurm_job" in labels else ()
    return replace(gpu, processes=processes, allocations=allocations, slurm_jobs=jobs, verdict=verdict)


def _redact_allocations(allocations: tuple[Allocation, ...], labels: frozenset[str]) -> tuple[Allocation, ...]:
    """Of those that differ only in a hidden label, the one that is most in use stands for all."""
    hidden: dict[str, Any] = {label: "" for label in ALLOCATION_LABELS if label not in labels}
    groups: dict[tuple[Owner, int | None], list[Allocation]] = {}
    for allocation in (replace(each, **hidden) for each in allocations):
        groups.setdefault((allocation.owner, allocation.gpu_instance), []).append(allocation)
    return tuple(min(group, key=lambda each: (each.is_unused, each.tenant or 0)) for group in groups.values())
