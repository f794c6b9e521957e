"""What was measured of a run. The fields are the keys of the JSON. A figure that is not known is None."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from ..runtime.errors import UserError


class Ending(NamedTuple):
    """How a run ended."""

    at: float
    """On the monotonic clock."""
    exit_status: int | None = None
    has_failed: bool = False


@dataclass(frozen=True, kw_only=True)
class MeasuredGpu:
    """One GPU that the run used. Means are over the whole run."""

    uuid: str
    index: int
    name: str
    mig_profile: str = ""
    """Of the slice that the run used. Activity and memory are then the slice's."""
    shared: bool | None = False
    """Someone else was on it, so all but the memory includes their work. None where processes cannot be told apart."""
    utilization_ratio: float | None = None
    utilization_ratios: tuple[float | None, ...] = ()
    """In equal parts of the run."""
    spinning_ratio: float | None = None
    """The share of the run in which its kernels only waited, which `utilization_ratio` includes."""
    peak_utilization_ratio: float | None = None
    sm_active_ratio: float | None = None
    tensor_active_ratio: float | None = None
    peak_memory_bytes: int | None = None
    peak_memory_is_exact: bool = False
    """If not, the true peak is at least this."""
    memory_total_bytes: int | None = None
    energy_joules: float | None = None
    energy_is_rough: bool = False
    peak_power_watts: float | None = None
    throttled_seconds: Mapping[str, float] | None = None
    """By the driver's name for the reason."""
    throttled_while_cool: bool = False
    """The driver named heat as a reason, but the GPU was cool."""


@dataclass(frozen=True, kw_only=True)
class MeasuredFault:
    """Something that went wrong during the run, on one of its GPUs or, with no `uuid`, on the node."""

    after_seconds: float
    uuid: str
    index: int | None
    reason: str
    description: str
    blame: str
    """`hardware`, `code` or `unclear`."""


@dataclass(kw_only=True, repr=False)
class Measurement:
    """The figures of one run. `str` gives the summary."""

    seconds: float = 0.0
    exit_status: int | None = None
    """As a shell gives it: 128 plus the number of a fatal signal. None for a block of Python."""
    first_gpu_use_seconds: float | None = None
    gpus: list[MeasuredGpu] = field(default_factory=list)
    faults: list[MeasuredFault] = field(default_factory=list)
    faults_watched: bool = False
    """Whether no fault in the list means that there was none."""
    advice: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What could not be measured, and what was wrong before the run."""
    is_measured: bool = False
    """Whether every GPU answered at some time, so that no GPU in the list means that none was used."""
    whole_gpus: bool = False
    """The run's processes could not be told from others, so `gpus` has all that are visible, each as a whole."""
    simulated: bool = False

    @property
    def energy_joules(self) -> float | None:
        """Of all its GPUs. None unless each has a figure."""
        joules = [gpu.energy_joules for gpu in self.gpus if gpu.energy_joules is not None]
        return sum(joules) if joules and len(joules) == len(self.gpus) else None

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "energy_joules": self.energy_joules}

    def __repr__(self) -> str:
        from .summary import summary

        return summary(self)

    def _repr_html_(self) -> str:
        import html

        return f"<pre>{html.escape(repr(self))}</pre>"


def unmeasured(cause: Exception | str) -> Measurement:
    """For when the measuring itself has failed."""
    if isinstance(cause, Exception) and not isinstance(cause, UserError):
        cause = f"nvgpu-exporter has a bug ({type(cause).__name__}: {cause}); please report it"
    return Measurement(notes=[f"Nothing was measured: {cause}."])


def patience_seconds(read_timeout_seconds: float) -> float:
    """How long to wait for the figures after a run: for the read in flight, and for the last ones."""
    return 3 * read_timeout_seconds + 1
