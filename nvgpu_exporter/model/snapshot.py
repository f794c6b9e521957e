"""The snapshot: all that reaches the outputs. What could not be read is a missing key or None."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from enum import Enum, IntEnum
from typing import TYPE_CHECKING, Protocol

from .raw import Driver, MigDevice, MigInstance, Owner, Process, Status

if TYPE_CHECKING:
    from concurrent.futures import Future

STAND_IN_PREFIX = "unknown-"


POD_LABELS = ("namespace", "pod", "container")
"""The labels of an `Owner` that Kubernetes gives."""


def sum_if_known(values: Sequence[float | None]) -> float | None:
    """A sum with a part missing would pass for the whole."""
    return None if None in values else sum(values)  # type: ignore[arg-type]


class Health(IntEnum):
    """How well a GPU or a node is. The number is the value of `health_status`."""

    OK = 0
    DEGRADED = 1
    FAILED = 2


@dataclass(frozen=True, slots=True)
class Problem:
    """One thing that is wrong with a GPU or a node, and what to do about it."""

    reason: str
    action: str
    health: Health
    detail: str
    """One sentence for a person, with the figures that tripped the rule."""
    victims: tuple[Owner, ...] = ()
    """Who was on the GPU when the problem began."""


@dataclass(frozen=True, slots=True)
class Verdict:
    """The health of a GPU or a node, with the problems that explain it."""

    health: Health
    problems: tuple[Problem, ...] = ()
    """Worst first."""


class EventKind(str, Enum):
    """What an `Event` records."""

    PROBLEM = "problem"  # a degraded or failed problem began, or got worse
    RESOLVED = "resolved"  # it ended
    XID = "xid"
    BOOT = "boot"
    RELEASE = "release"  # the exporter let go of the driver
    DRIVER = "driver"  # the driver's version changed
    CLEAR = "clear"  # somebody ran `nvgpu-exporter clear`


@dataclass(frozen=True, slots=True)
class Event:
    """One entry in the node's history."""

    id: int
    """Greater than that of every earlier event of this node, also after a restart. Not consecutive."""
    timestamp_seconds: float
    kind: EventKind
    detail: str
    """One sentence for a person. It never names an owner."""
    uuid: str = ""
    """The GPU's. Empty for an event of the node."""
    index: int | None = None
    reason: str = ""
    """As in `Problem`; an Xid's is such as `xid_79`."""
    action: str = ""
    health: Health | None = None
    """How bad the problem or the Xid is, or was. None for the other kinds."""
    victims: tuple[Owner, ...] = ()
    """Who was on the GPU at that moment."""
    kernel_line: str = ""
    """What the kernel logged. It can name a pid and a command, so it is redacted like an owner."""
    boot_id: str = ""
    times: int = 1
    """How many Xids a burst had."""
    pci_address: str = ""
    """Of an Xid or a logged fault, as `0000:3b:00`. It alone names an NVSwitch, or a GPU that was never listed."""


@dataclass(frozen=True, slots=True)
class XidCount:
    """How often a GPU has had one Xid, and when it last did."""

    code: int
    count: int
    last_timestamp_seconds: float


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


@dataclass(frozen=True, slots=True)
class Gpu:
    """One GPU. If it is not `up`, it has its last known identity, and no readings, MIG devices or processes."""

    uuid: str
    index: int
    minor_number: int | None = None
    name: str = ""
    status: Status = Status.OK
    down_seconds: float = 0.0
    """How long it has had a status other than OK."""
    info: Mapping[str, str] = field(default_factory=dict)
    """Facts in words, by the keys of `catalogue.INFO`."""
    readings: Mapping[str, float] = field(default_factory=dict)
    """By the keys of `catalogue.READINGS`, in base units."""
    rates: Mapping[str, float] = field(default_factory=dict)
    """Per-second rates of the GPM and NVLink traffic counters, by the counter's key, over at least one second."""
    mig_devices: tuple[MigDevice, ...] = ()
    mig_instances: tuple[MigInstance, ...] = ()
    processes: tuple[Process, ...] | None = None
    """None where the driver gave no list; empty where it says that nothing runs."""
    read_errors: int = 0
    xids_watched: bool = False
    xids: tuple[XidCount, ...] = ()
    verdict: Verdict | None = None
    workloads: tuple[Workload, ...] = ()
    allocations: tuple[Allocation, ...] = ()
    failed_readings: tuple[str, ...] = ()
    """Keys of the readings that the GPU supports, and that gave an error or an impossible value in this read."""
    skipped_readings: tuple[str, ...] = ()
    """Keys of the readings that were not asked for in this read, because the driver was too slow."""
    stuck_seconds: float = 0.0
    """While STUCK: how long one call has been unanswered while the driver answered for other GPUs."""
    owners_known: bool = True
    """False where the GPU's processes cannot be listed or seen. No workload then does not mean no user."""
    allocation_totals: tuple[AllocationTotal, ...] = ()
    faults_total: Mapping[str, int] = field(default_factory=dict)
    """How often it has gone from working to failed, over restarts and reboots, by reason."""

    def is_held(self, gpu_instance: int | None = None) -> bool | None:
        """Whether a tenant was given it or runs on it; None if that is unknown. Without an instance: any part of it."""
        running = (each for each in self.workloads if each.processes and not each.is_system)
        held = {each.gpu_instance for each in running} | {each.gpu_instance for each in self.allocations}
        if gpu_instance in held or (held and gpu_instance is None):
            return True
        # A tenant whose instance is not known may be on this one.
        return False if self.up and self.owners_known and None not in held else None

    @property
    def up(self) -> bool:
        return self.status is Status.OK

    @property
    def is_stand_in(self) -> bool:
        """It has never given a UUID of its own."""
        return self.uuid.startswith(STAND_IN_PREFIX)


@dataclass(frozen=True, slots=True)
class Snapshot:
    """The node at one moment: its driver, its GPUs, their health and their owners."""

    node: str
    source: str
    """`nvml`, `demo` or `replay`."""
    timestamp_seconds: float
    """Unix time at which the read began."""
    duration_seconds: float
    driver: Driver
    gpus: tuple[Gpu, ...] = ()
    """By index. A GPU that is gone keeps its last index, which another may now have."""
    sources: Mapping[str, bool] = field(default_factory=dict)
    """Whether each side source in use works: `xid_events`, `kernel_log`, `processes`, `kubelet`, `slurm`, `history`."""
    worker_restarts: int = 0
    worker_errors: int = 0
    """Errors in our own code in the worker, and deaths of the worker that no GPU caused."""
    stalled_seconds: float | None = None
    """How long the driver has answered for no GPU. None while it answers."""
    verdict: Verdict | None = None
    """The node's own: problems that belong to no listed GPU. None where nothing can be said."""
    events: tuple[Event, ...] = ()
    """The latest of the node's history, oldest first. `/api/v1/events` has all of it."""


class SnapshotSource(Protocol):
    """What an output knows of the sampler. Any thread may call it; it answers within the read timeout."""

    def request(self, max_age_seconds: float = 0.0) -> Future[Snapshot]:
        """Reuse a snapshot at most this old, else join the read in flight, else start one. Cannot be cancelled."""

    def snapshot(self, max_age_seconds: float = 0.0) -> Snapshot:
        """`request`, and wait for it."""
