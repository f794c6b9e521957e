"""Whether each GPU or MIG slice is free for a new job, or why not. Every output shows this one decision."""

from __future__ import annotations

from collections.abc import Iterable

from ..model import Availability, Gpu, Health, Snapshot, Verdict, describe_victims

_OVERHEAD_BYTES = 512 * 2**20
"""Used memory that no process accounts for, on a GPU whose processes are all known."""
_PROHIBITED = 2  # a compute mode

REASONS = {
    "failed": ("unusable", "the GPU has failed"),
    "node_reboot": ("unusable", "the node needs a reboot"),
    "node_failed": ("unusable", "the node has failed"),
    "degraded": ("unusable", "the GPU is degraded"),
    "prohibited": ("unusable", "its compute mode admits no process"),
    "no_slices": ("unusable", "it is in MIG mode, and no slice can be seen"),
    "held": ("held", "a tenant was given it, or runs on it"),
    "owners_unknown": ("unknown", "it cannot be seen who uses it"),
    "unnamed_memory": ("unknown", "memory is in use by no known process"),
    "no_verdict": ("unknown", "the GPU has no verdict"),
    "": ("free", ""),
}
"""By reason: the state, and the reason in words."""


def node_obstacle(node: Verdict | None, gpus: Iterable[Verdict | None]) -> str:
    """The reason why no GPU of this node should get new work; empty if there is none."""
    problems = (problem for verdict in (node, *gpus) if verdict for problem in verdict.problems)
    if any(problem.action == "reboot_node" for problem in problems):
        return "node_reboot"
    return "node_failed" if node and node.health is Health.FAILED else ""


def availability(gpu: Gpu, verdict: Verdict | None, obstacle: str) -> tuple[Availability, ...]:
    """Of each MIG slice, or of the whole GPU if it has none."""
    instances: list[int | None] = [each.gpu_instance for each in gpu.mig_instances]
    found = []
    for instance in instances or [None]:
        reason = _why_not_free(gpu, instance, verdict.health if verdict else None, obstacle)
        state, detail = REASONS[reason]
        found.append(Availability(instance, state, reason, detail))
    return tuple(found)


def why_not_reset(snapshot: Snapshot, uuid: str) -> str:
    """Empty unless a job is known to be on the GPU. Where its processes cannot be listed, nvidia-smi decides."""
    for gpu in snapshot.gpus:
        if gpu.uuid == uuid and gpu.is_held():
            return f"it is in use by {describe_victims(gpu.occupants) or 'a job'}; stop that first"
    return ""


def _why_not_free(gpu: Gpu, instance: int | None, health: Health | None, obstacle: str) -> str:
    if health is Health.FAILED:
        return "failed"
    if obstacle or health is Health.DEGRADED:
        return obstacle or "degraded"
    if gpu.readings.get("compute_mode") == _PROHIBITED:
        return "prohibited"
    if instance is None and gpu.readings.get("mig_mode_enabled"):
        return "no_slices"
    if (is_held := gpu.is_held(instance)) is not False:
        return "held" if is_held else "owners_unknown"
    named_bytes = sum(each.memory_used_bytes or 0 for each in gpu.workloads if each.processes)
    if gpu.readings.get("memory_used_bytes", 0) - named_bytes >= _OVERHEAD_BYTES:
        return "unnamed_memory"
    return "no_verdict" if health is None else ""
