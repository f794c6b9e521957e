"""What one read of the driver yields, before anything remembered is added.

These cross the pipe from the worker, so they are named tuples: quick to pickle, and light to import.
"""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum
from types import MappingProxyType
from typing import NamedTuple


class Status(str, Enum):
    """Why a GPU has no readings, or `ok`."""

    OK = "ok"
    STUCK = "stuck"  # a call on it has not returned, while the driver answers for other GPUs
    LOST = "lost"  # the driver says that it fell off the bus
    RESET_REQUIRED = "reset_required"
    CRASHED = "crashed"  # reading it crashes the library
    GONE = "gone"  # it was here, and the driver no longer lists it
    ERROR = "error"  # the driver lists it, but cannot open or read it
    NO_PERMISSION = "no_permission"  # hidden from this process; says nothing of the hardware
    UNREAD = "unread"  # the driver is down, released, stalled or too slow; says nothing of the hardware


class DriverState(str, Enum):
    """Whether the driver answers. `released` means that the exporter has closed it, on request or for sleep."""

    UP = "up"
    DOWN = "down"
    RELEASED = "released"


ASLEEP = "asleep"


class Driver(NamedTuple):
    """The driver's state: its version while it is up, and the cause while it is down."""

    state: DriverState
    device_count: int | None = None
    """How many GPUs it lists."""
    version: str = ""
    cuda_version: str = ""
    reason: str = ""
    """While down, a short fixed word such as `library_not_found`. While released, `asleep` or empty."""
    cause: str = ""
    """While it is not up: why, in a sentence."""
    cure: str = ""
    """What to try, in a sentence."""
    error_code: int | None = None
    """While down, NVML's return code, if it gave one."""
    cures: tuple[str, ...] = ()
    """The alternatives that `cure` joins."""
    released_until_seconds: float | None = None
    """While released, the Unix time at which the exporter takes the driver back."""

    @property
    def is_asleep(self) -> bool:
        """It is closed so that a laptop's unused GPU can sleep. That is no fault."""
        return self.reason == ASLEEP


def driver_down(reason: str, cause: str, *cures: str, error_code: int | None = None) -> Driver:
    return Driver(DriverState.DOWN, None, "", "", reason, cause, "; or ".join(cures), error_code, cures)


class Owner(NamedTuple):
    """Who runs a process. Each field is a label; one that does not apply, or is not known, is empty."""

    user: str = ""
    command: str = ""
    container: str = ""
    namespace: str = ""
    pod: str = ""
    slurm_job: str = ""


class Process(NamedTuple):
    """A process that has a GPU open."""

    pid: int
    kinds: tuple[str, ...]
    """The driver's lists that name it: `compute`, `graphics`, `mps`."""
    memory_used_bytes: int | None = None
    utilization_ratio: float | None = None
    """Share of the time since the last read in which it ran a kernel. None where the driver cannot say."""
    gpu_instance: int | None = None
    compute_instance: int | None = None
    owner: Owner = Owner()
    video_ratio: float | None = None
    """Likewise, of the video encoder or decoder, whichever it used more."""


class ProcessPeak(NamedTuple):
    """What the driver's accounting remembers of a process, also after it has ended."""

    pid: int
    memory_bytes: int
    started_seconds: float
    """The Unix time at which it opened the GPU."""


class MigDevice(NamedTuple):
    """A compute instance: what a job is given. Several can share one GPU instance."""

    uuid: str
    gpu_instance: int
    compute_instance: int | None
    profile: str
    """Such as `1g.10gb` or `1c.3g.40gb`; empty where the driver gives none."""


class MigInstance(NamedTuple):
    """A GPU instance: a MIG slice with its own memory."""

    gpu_instance: int
    profile: str
    slices: int | None
    """Its size, out of the GPU's `mig_slots` reading."""
    readings: Mapping[str, float]
    """Memory, BAR1 and GPM, by the same keys as a GPU's."""
    rates: Mapping[str, float] = MappingProxyType({})
    """As in `Gpu`."""


class Activity(NamedTuple):
    """GPM's averages, per second, over the time since its last sample."""

    seconds: float
    """0 where the last sample is too recent for a new one; `rates` is then empty."""
    rates: Mapping[str, float]


class RawGpu(NamedTuple):
    """What a worker read from one GPU in one read."""

    index: int  # type: ignore[assignment]  # hides tuple.index, which nobody needs here
    status: Status
    uuid: str = ""
    minor_number: int | None = None
    name: str = ""
    info: Mapping[str, str] | None = None
    readings: Mapping[str, float] | None = None
    errors: tuple[str, ...] = ()
    """A line for each reading that failed."""
    notes: tuple[str, ...] = ()
    """Lines for the log that are no failure, such as a missing privilege."""
    activity: Mapping[int | None, Activity] | None = None
    """By GPU instance; None is the whole GPU."""
    samples: Mapping[str, tuple[tuple[float, float], ...]] | None = None
    """By peak key: (age in seconds, value) of the driver's new samples, oldest first."""
    mig_devices: tuple[MigDevice, ...] = ()
    mig_instances: tuple[MigInstance, ...] = ()
    processes: tuple[Process, ...] | None = None
    xids_watched: bool = False
    failed_readings: tuple[str, ...] = ()
    """As in `Gpu`. Beside the catalogue's keys, this and the next can hold `processes` and `mig_devices`."""
    skipped_readings: tuple[str, ...] = ()
    stuck_seconds: float = 0.0
    process_peaks: tuple[ProcessPeak, ...] = ()


class RawRead(NamedTuple):
    """The supervisor's reply to a read: the driver's state, and each GPU that it lists."""

    driver: Driver
    gpus: tuple[RawGpu, ...] = ()
    releases: int = 0
    """How often the driver has been released. After each time, what was known of the GPUs no longer holds."""
    worker_restarts: int = 0
    worker_errors: int = 0
    stalled_seconds: float | None = None
    driver_call_seconds: float = 0.0
    """These two are as in `Snapshot`."""


class XidEvent(NamedTuple):
    """One or more Xids of one code. NVML's events name the GPU both ways, the kernel log only by PCI address."""

    code: int
    times: int
    timestamp_seconds: float
    source: str
    """`xid_events` or `kernel_log`."""
    uuid: str = ""
    pci_bus_id: str = ""
    line: str = ""
    """The kernel's own words, if they came from its log."""
    fatal: bool = False
    """The line says `Fatal`, as those of NVLink 5 errors can."""
    harmless: bool = False
    """The line shows that this one needs no repair, although its code usually does."""


class LoggedFault(NamedTuple):
    """A fault that the kernel log reports without an Xid. The address is that of a GPU or an NVSwitch."""

    reason: str
    """`fell_off_bus`, `init_failed`, `nvswitch_fatal` or `nvswitch_error`."""
    pci_bus_id: str
    timestamp_seconds: float
    line: str = ""


class KernelNote(NamedTuple):
    """A line of the kernel log that is no fault, but cures or explains one."""

    kind: str
    """`driver_loaded`, `unplugged` or `resumed`."""
    pci_bus_id: str
    """Empty where it concerns every GPU."""
    timestamp_seconds: float


KernelReport = XidEvent | LoggedFault | KernelNote
