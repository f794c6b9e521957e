"""What is known of owners at one read, and who supplies it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple, Protocol

from . import Allocation, SlurmJob
from .raw import Owner, RawGpu


class OwnerFacts(NamedTuple):
    """The owners of the processes and the schedulers' allocations, at one read."""

    owners: Mapping[int, Owner] = MappingProxyType({})
    """By pid. A pid that is missing has an unknown owner."""
    allocations: Mapping[str, tuple[Allocation, ...]] = MappingProxyType({})
    """By the UUID of the GPU, also for its MIG devices. While the kubelet answers, every GPU has an entry."""
    sources: Mapping[str, bool] = MappingProxyType({})
    """Whether each source in use works: `processes`, `kubelet`, `slurm`."""
    sees_host_pids: bool = True
    """False in a pid namespace of our own, where the driver's lists can lack the processes outside it."""
    slurm_jobs: Mapping[str, SlurmJob] = MappingProxyType({})
    """By the job's number."""


class OwnerSource(Protocol):
    """Finds the `OwnerFacts` of a read."""

    def lookup(
        self, gpus: Sequence[RawGpu], read_began_seconds: float, deadline_seconds: float, driver_version: str = ""
    ) -> OwnerFacts:
        """Called once per read, right after the driver has answered. Both times are `time.monotonic()`'s."""
