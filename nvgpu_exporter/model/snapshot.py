"""The snapshot: all that reaches the outputs. What could not be read is a missing key or None."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from .health import Availability, Event, Verdict, XidCount
from .raw import Driver, MigDevice, MigInstance, Owner, Process, Status
from .workloads import Allocation, AllocationTotal, Capacity, SlurmJob, Workload

if TYPE_CHECKING:
    from concurrent.futures import Future

STAND_IN_PREFIX = "unknown-"


@dataclass(frozen=True, slots=True)
class Gpu:
    """One GPU. If it is not `up`, it has its last known identity, and no readings, MIG devices or processes."""

    uuid: str
    """Join on this, because another GPU can take the index of one that is gone."""
    index: int
    """As `nvidia-smi` numbers it."""
    minor_number: int | None = None
    """N in `/dev/nvidiaN`."""
    name: str = ""
    """The model."""
    status: Status = Status.OK
    down_seconds: float = 0.0
    """How long its status has not been `ok`."""
    info: Mapping[str, str] = field(default_factory=dict)
    """Facts in words, by the labels of the metric `info`."""
    readings: Mapping[str, float] = field(default_factory=dict)
    """By the metric's name, with a dot before each label's value, such as `clock_hertz.sm`."""
    rates: Mapping[str, float] = field(default_factory=dict)
    """Per-second rates of the GPM and NVLink traffic counters, by the counter's key, over at least one second."""
    mig_devices: tuple[MigDevice, ...] = ()
    mig_instances: tuple[MigInstance, ...] = ()
    processes: tuple[Process, ...] | None = None
    """None where the driver gave no list, and in the outputs without `--collector.processes`."""
    read_errors: int = 0
    """How many of its readings have failed since the exporter started."""
    xids_watched: bool = False
    """Whether NVML reports its Xids."""
    xids: tuple[XidCount, ...] = ()
    verdict: Verdict | None = None
    """None where there is too little evidence; `no_verdict_reason` then says why."""
    workloads: tuple[Workload, ...] = ()
    allocations: tuple[Allocation, ...] = ()
    failed_readings: tuple[str, ...] = ()
    """Keys of the readings that the GPU supports, and that gave an error or an impossible value in this read."""
    skipped_readings: tuple[str, ...] = ()
    """Keys of the readings that were not asked for in this read, because the driver was too slow."""
    stuck_seconds: float = 0.0
    """While `stuck`: how long one call has been unanswered while the driver answered for other GPUs."""
    owners_known: bool = True
    """False where the GPU's processes cannot be listed or seen. No workload then does not mean no user."""
    allocation_totals: tuple[AllocationTotal, ...] = ()
    faults_total: Mapping[str, int] = field(default_factory=dict)
    """How often it has gone from working to failed, over restarts and reboots, by reason."""
    no_verdict_reason: str = ""
    """Without a verdict: why, in a sentence."""
    availability: tuple[Availability, ...] = ()
    """Of each MIG slice, or of the whole GPU if it has none."""
    occupants: tuple[Owner, ...] = ()
    """Who is on it, or was when that could last be seen. Warn them before a repair."""
    capacity: Capacity | None = None
    slurm_jobs: tuple[SlurmJob, ...] = ()
    is_reserved: bool = False
    """A placeholder pod was given it, so that its scheduler can share it. The placeholder is not in `allocations`."""

    def is_held(self, gpu_instance: int | None = None) -> bool | None:
        """Whether a tenant was given it or runs on it; None if that is unknown. Without an instance: any part of it."""
        running = (each for each in self.workloads if each.processes and not each.is_system)
        held = {each.gpu_instance for each in running} | {each.gpu_instance for each in self.allocations}
        if self.is_reserved or gpu_instance in held or (held and gpu_instance is None):
            return True
        # A tenant whose instance is not known may be on this one.
        return False if self.up and self.owners_known and None not in held else None

    @property
    def up(self) -> bool:
        """Whether its status is `ok`."""
        return self.status is Status.OK

    @property
    def is_stand_in(self) -> bool:
        """It has never given a UUID of its own."""
        return self.uuid.startswith(STAND_IN_PREFIX)


@dataclass(frozen=True, slots=True)
class Snapshot:
    """The node at one moment: its driver, its GPUs, their health and their owners."""

    node: str
    """The node's name."""
    source: str
    """`nvml`, `demo` or `replay`."""
    timestamp_seconds: float
    """Unix time at which the read began."""
    duration_seconds: float
    """How long the read took."""
    driver: Driver
    gpus: tuple[Gpu, ...] = ()
    """By index. A GPU that is gone keeps its last index, which another may now have."""
    sources: Mapping[str, bool] = field(default_factory=dict)
    """Whether each source in use works: `xid_events`, `kernel_log`, `processes`, `kubelet`, `slurm`, `history`,
    `books`."""
    worker_restarts: int = 0
    """How often the child process that reads the driver has been replaced."""
    worker_errors: int = 0
    """Errors in our own code in the worker, and deaths of the worker that no GPU caused."""
    stalled_seconds: float | None = None
    """How long the driver has answered for no GPU. None while it answers."""
    verdict: Verdict | None = None
    """The node's own: problems that belong to no listed GPU. None where nothing can be said."""
    events: tuple[Event, ...] = ()
    """The latest of the node's history, oldest first. `/api/v1/events` has all of it."""
    blind_spots: tuple[str, ...] = ()
    """A sentence for each source that does not work, such as the kernel log."""
    hidden_labels: tuple[str, ...] = ()
    """The owner labels that are hidden from this client, since it is neither on this machine nor logged in."""
    rule_errors: int = 0
    """How often a health rule has raised an exception."""
    failure_reasons: tuple[str, ...] = ()
    """Every key that `faults_total` can get."""
    driver_call_seconds: float = 0.0
    """Time in driver calls since the exporter started, added up over its threads."""


class SnapshotSource(Protocol):
    """What an output knows of the sampler. Any thread may call it; it answers within the read timeout."""

    def request(self, max_age_seconds: float = 0.0) -> Future[Snapshot]:
        """Reuse a snapshot at most this old, else join the read in flight, else start one. Cannot be cancelled."""

    def snapshot(self, max_age_seconds: float = 0.0) -> Snapshot:
        """`request`, and wait for it."""


def unique_name(gpu: Gpu, all_gpus: Iterable[Gpu]) -> str:
    """Its index, or its UUID where a GPU that is gone shares that index with the one that moved up."""
    return gpu.uuid if any(each.index == gpu.index and each is not gpu for each in all_gpus) else str(gpu.index)
