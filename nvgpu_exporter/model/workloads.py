"""Who was given a GPU, who uses it, and their totals."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

from .raw import Owner

POD_LABELS = ("namespace", "pod", "container")
"""The labels of an `Owner` that Kubernetes gives."""


def sum_if_known(values: Sequence[float | None]) -> float | None:
    """A sum with a part missing would pass for the whole."""
    return None if None in values else sum(values)  # type: ignore[arg-type]


@dataclass(frozen=True, slots=True)
class Workload:
    """One owner's use of one GPU or GPU instance. The totals run from when the owner was first seen."""

    owner: Owner
    gpu_instance: int | None = None
    processes: int = 0
    """0 where only the totals are left: the owner has gone, or its processes cannot be seen."""
    memory_used_bytes: float | None = None
    utilization_ratio: float | None = None
    held_seconds: float = 0.0
    busy_seconds: float | None = None
    idle_seconds: float | None = None
    energy_joules: float | None = None
    is_system: bool = False
    """Its processes belong to the desktop or the driver, such as Xorg. They hold nothing."""


@dataclass(frozen=True, slots=True)
class Allocation:
    """A container or job that a scheduler gave this GPU, or one of its MIG devices, whether or not it uses it."""

    namespace: str = ""
    pod: str = ""
    container: str = ""
    gpu_instance: int | None = None
    user: str = ""
    slurm_job: str = ""

    @property
    def owner(self) -> Owner:
        return Owner(**{label: getattr(self, label) for label in ALLOCATION_LABELS})


ALLOCATION_LABELS = tuple(label for label in Owner._fields if label in {each.name for each in fields(Allocation)})
"""The labels of an `Owner` that a scheduler can know."""


@dataclass(frozen=True, slots=True)
class AllocationTotal:
    """The GPU time that a scheduler gave one owner on one GPU or GPU instance, since it was first seen."""

    owner: Owner
    gpu_instance: int | None = None
    allocated_seconds: float = 0.0
    unused_seconds: float = 0.0
    """The part in which the tenant had no process there. The rest is in its workloads' `held_seconds`."""
    unused_energy_joules: float | None = None
