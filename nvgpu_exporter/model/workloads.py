"""Who was given a GPU, who uses it, and their totals.

An owner is the labels of a process. A tenant is who pays, and may have several owners: a job, else a pod, else a
container, else a user.
"""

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
    """None on a GPU without MIG."""
    processes: int = 0
    """0 where only the totals are left: the owner has gone, or its processes cannot be seen."""
    memory_used_bytes: float | None = None
    utilization_ratio: float | None = None
    held_seconds: float = 0.0
    """Its share of the GPU's time."""
    busy_seconds: float | None = None
    """The part of `held_seconds` with work. None if its utilization is unknown."""
    idle_seconds: float | None = None
    """The part of `held_seconds` with no work."""
    energy_joules: float | None = None
    is_system: bool = False
    """Its processes belong to the desktop or the driver, such as Xorg. They hold nothing."""
    tenant: int | None = None
    """A number that the workloads and allocations of one tenant on this GPU share. None once the owner has gone."""
    working: bool | None = None
    """Whether its tenant has done any work since the last read. None where that is unknown."""
    spinning: bool = False
    """It looks busy, and does no work."""
    idle_duration_seconds: float | None = None
    """The time since its tenant last did work."""
    reclaimable_seconds: float | None = None
    """The part of `idle_seconds` in stretches of 15 minutes or more with no work."""
    spinning_seconds: float | None = None
    """The part of `idle_seconds` in which it was spinning."""
    failed_seconds: float = 0.0
    """The part of `held_seconds` in which the GPU had failed."""


@dataclass(frozen=True, slots=True)
class Allocation:
    """A container or job that a scheduler gave this GPU, or one of its MIG devices, whether or not it uses it."""

    namespace: str = ""
    pod: str = ""
    container: str = ""
    gpu_instance: int | None = None
    user: str = ""
    slurm_job: str = ""
    share_ratio: float | None = 1.0
    """How much of the GPU or GPU instance it was given. None for a part of no stated size."""
    tenant: int | None = None
    """As in `Workload`."""
    working: bool | None = None
    """As in `Workload`."""
    idle_duration_seconds: float | None = None
    """As in `Workload`."""
    is_unused: bool = False
    """Its tenant is known to have no process here."""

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
    unused_failed_seconds: float = 0.0
    """The part of `unused_seconds` in which the GPU had failed."""


@dataclass(frozen=True, slots=True)
class Capacity:
    """A GPU's time and energy since the exporter started, and the part that was billed to nobody."""

    seconds: float = 0.0
    unallocated_seconds: float = 0.0
    unallocated_failed_seconds: float = 0.0
    """The part of `unallocated_seconds` in which the GPU had failed."""
    energy_joules: float | None = None
    unallocated_energy_joules: float | None = None


@dataclass(frozen=True, slots=True)
class SlurmJob:
    """What Slurm's prolog said of a job."""

    slurm_job: str
    account: str = ""
    partition: str = ""
    array_task: str = ""
    """Such as `1234_7`."""
