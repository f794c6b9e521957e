"""The messages between the supervisor and a worker."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from .raw import Driver, RawGpu, Status

GPU_FRAME = "reading_gpu_"
"""A GPU's calls run under a function of this name plus its index, so the traceback of a crash names the GPU."""
XID_FRAME = "listening_for_xids"


class Setup(NamedTuple):
    """What a worker is told when it starts."""

    groups: frozenset[str]
    budget_seconds: float
    """How long one read may take."""
    scenario: Any = None
    """Its `install()` puts a simulation, a replay or a journal below pynvml. None reads the driver directly."""


class Wanted(NamedTuple):
    """The part of one GPU that a read is to cover. The rest counts as skipped."""

    keys: frozenset[str]
    """Keys of the catalogue, `mig_devices` and `processes`. The processes come without their utilization."""
    peak_pids: tuple[int, ...] = ()
    """The processes whose peak memory to ask the driver's accounting for."""


class ReadRequest(NamedTuple):
    """Asks a worker for one `Answer`. A worker has one request at a time."""

    deadline: float | None
    """On the monotonic clock. None opens the driver and identifies the GPUs, however long that takes."""
    excluded: frozenset[int] = frozenset()
    disabled: frozenset[tuple[int | None, str]] = frozenset()
    """Groups not to read, each with the index of its GPU, or with None for all GPUs."""
    gpu_count: int | None = None
    """If the driver lists another number, the indexes above may mean other GPUs, and are ignored."""
    trace: bool = False
    """Read one GPU at a time and send its index first, so that an exit with no traceback still names the GPU."""
    wanted: Mapping[int, Wanted] | None = None
    """By index. A GPU that is not in it is read in full."""


class Answer(NamedTuple):
    """What a worker had read when it finished, or at the deadline."""

    driver: Driver
    gpus: tuple[RawGpu, ...] = ()
    unanswered: tuple[tuple[int, float], ...] = ()
    """Indexes of the GPUs with a call that has taken unusually long, with its age in seconds, oldest first."""
    has_lost_threads: bool = False
    """Calls that no read waits for are stuck, so a new worker would do better."""
    tracebacks: tuple[str, ...] = ()
    call_seconds: float = 0.0
    """The time in the driver since the worker's last answer."""

    @property
    def working(self) -> set[int]:
        """The GPUs that were read, with no call left hanging."""
        return {gpu.index for gpu in self.gpus if gpu.status is Status.OK} - dict(self.unanswered).keys()

    @property
    def oldest_unanswered(self) -> set[int]:
        return {index for index, _ in self.unanswered[:1]}

    @property
    def stalled_seconds(self) -> float | None:
        is_stalled = self.unanswered and all(gpu.status is not Status.OK for gpu in self.gpus)
        return self.unanswered[-1][1] if is_stalled else None
