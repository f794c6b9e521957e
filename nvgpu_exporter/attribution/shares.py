"""How one GPU is divided among its owners at one moment."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ..model import Gpu, MigInstance, Owner, Process, sum_if_known

Holder = tuple[Owner, int | None]
"""An owner, and the GPU instance that it is on."""


class Share(NamedTuple):
    processes: int
    memory_used_bytes: float | None
    utilization_ratio: float | None
    """Of the GPU, or of the GPU instance that the owner is on."""
    held_ratio: float
    """Of the whole GPU, like the two below."""
    busy_ratio: float | None
    energy_ratio: float


def divide(gpu: Gpu, holders: Mapping[Holder, Sequence[Process]]) -> dict[Holder, Share]:
    """The held ratios add up to at most 1, and so do the energy ratios."""
    crowds = Counter(instance for _, instance in holders)
    sizes = _sizes(gpu, crowds)
    utilizations = {}
    totals: dict[int | None, float | None] = dict.fromkeys(crowds, 0.0)
    for holder, processes in holders.items():
        instance = holder[1]
        utilization = sum_if_known([process.utilization_ratio for process in processes])
        if utilization is None and crowds[instance] == 1:
            utilization = _utilization(gpu, instance)
        utilizations[holder] = utilization = utilization and min(utilization, 1.0)
        totals[instance] = sum_if_known([totals[instance], utilization])

    shares = {}
    for holder, processes in holders.items():
        instance = holder[1]
        size, total, utilization = sizes[instance], totals[instance], utilizations[holder]
        held = energy = size / crowds[instance]
        # Two owners at 50% each fill the GPU, and neither wastes its half.
        busy = None if utilization is None else min(held, size * utilization)
        if total is not None and utilization is not None:
            energy = size * utilization / max(total, 1.0) + held * max(1.0 - total, 0.0)
        memory = sum_if_known([process.memory_used_bytes for process in processes])
        shares[holder] = Share(len(processes), memory, utilization, held, busy, energy)
    return shares


def combine(shares: Sequence[Share]) -> Share:
    """The one share of several owners on the same GPU or GPU instance."""
    processes, memory, utilization, held, busy, energy = zip(*shares, strict=True)
    used = sum_if_known(utilization)
    return Share(
        sum(processes), sum_if_known(memory), used and min(used, 1.0), sum(held), sum_if_known(busy), sum(energy)
    )


def _utilization(gpu: Gpu, gpu_instance: int | None) -> float | None:
    if gpu_instance is None:
        return gpu.readings.get("utilization_ratio")
    instance = _instance(gpu, gpu_instance)
    return instance.rates.get("graphics_active_seconds_total") if instance else None


def _instance(gpu: Gpu, gpu_instance: int | None) -> MigInstance | None:
    return next((instance for instance in gpu.mig_instances if instance.gpu_instance == gpu_instance), None)


def _sizes(gpu: Gpu, held: Iterable[int | None]) -> dict[int | None, float]:
    sizes = {gpu_instance: _size(gpu, _instance(gpu, gpu_instance)) for gpu_instance in held}
    whole = max(sum(sizes.values()), 1.0)
    return {gpu_instance: size / whole for gpu_instance, size in sizes.items()}


def _size(gpu: Gpu, instance: MigInstance | None) -> float:
    """By slices, else by memory, else evenly. Without MIG, that is the whole GPU."""
    if instance:
        for part, whole in (
            (instance.slices, gpu.readings.get("mig_slots")),
            (instance.readings.get("memory_total_bytes"), gpu.readings.get("memory_total_bytes")),
        ):
            if part and whole:
                return part / whole
    return 1 / max(len(gpu.mig_instances), 1)
