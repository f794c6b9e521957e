"""What `report` asks of a store of the past, and the plain data that it gets back.

A source only looks things up. Prices, teams, sorting, notes, advice and formats are the same for every source.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timezone, tzinfo
from typing import NamedTuple, Protocol

from ...health.job_advice import GpuRun, JobFault, JobRun
from ...model import Health, Owner
from ...model.public_view import PERSONAL_LABELS
from ...runtime.errors import UserError
from .coverage import NodeData
from .periods import Period

Group = tuple[str, ...]
"""The values of the labels that a bill is grouped by."""
Progress = Callable[[int, int], None]
"""Is told how many pieces of the period are done, and of how many."""


class Source(Protocol):
    """A store of the past. Its methods raise UserError, and never return part of an answer in silence."""

    @property
    def gap_causes(self) -> tuple[str, str]:
        """A sentence on why data is likely missing at the start of a range, and one for anywhere else."""

    def usage(self, question: UsageQuestion, progress: Progress) -> PeriodUsage: ...

    def job(self, name: JobName, within: Period) -> JobStory | None:
        """None if the job held no GPU in the period."""

    def health(self, period: Period, progress: Progress) -> HealthHistory: ...


class GpuUsage(NamedTuple):
    """What somebody used. A figure that no GPU could measure is None. The fields are the bill's columns."""

    gpu_hours: float = 0.0
    busy_gpu_hours: float | None = None
    wasted_gpu_hours: float | None = None
    kwh: float | None = None
    cost: float | None = None
    """A source leaves this out."""
    reclaimable_gpu_hours: float | None = None
    failed_gpu_hours: float | None = None

    @classmethod
    def total(cls, parts: Iterable[GpuUsage]) -> GpuUsage:
        columns = ([value for value in column if value is not None] for column in zip(cls(), *parts, strict=True))
        hours, *others = columns
        return cls(sum(hours), *(sum(known) if known else None for known in others))

    @property
    def unmeasured_gpu_hours(self) -> float:
        """The hours for which the driver gave no utilization. They are neither busy nor wasted."""
        return max(self.gpu_hours - (self.busy_gpu_hours or 0.0) - (self.wasted_gpu_hours or 0.0), 0.0)

    def share(self, hours: float | None) -> float | None:
        """`hours` as a ratio of the busy and wasted hours together."""
        measured = (self.busy_gpu_hours or 0.0) + (self.wasted_gpu_hours or 0.0)
        return hours / measured if hours is not None and measured else None


@dataclass(frozen=True)
class UsageQuestion:
    """What to add up, and how to group it."""

    period: Period
    labels: Sequence[str]
    """`name` (the model) is always the first. The others are those of `--by`, without `model` and `team`."""
    zone: tzinfo = timezone.utc
    """For the label `day`, whose values are those of `period.days(zone)`."""


class FleetUsage(NamedTuple):
    """What the GPUs of one model had to give, whether or not somebody held them."""

    gpu_hours: float = 0.0
    kwh: float | None = None
    unallocated_gpu_hours: float | None = None
    """As the exporters counted them. What is neither here nor in a row was held by owners that the source missed."""
    unallocated_failed_gpu_hours: float | None = None


@dataclass(frozen=True)
class PeriodUsage:
    """What each group used, what the fleet had, and when each node has data."""

    by_group: Mapping[Group, GpuUsage]
    fleet_by_model: Mapping[str, FleetUsage]
    nodes: Mapping[str, NodeData]
    unknown_owner_hours: Mapping[str, float] = field(default_factory=dict)
    """The GPU-hours in which an exporter could not list a GPU's processes, by its address or node."""
    notes: Sequence[str] = ()
    """Sentences on what else the figures may lack."""
    hidden_labels: Collection[str] = PERSONAL_LABELS
    """The owner labels that an exporter hid. A source that cannot know names those that are hidden by default."""


class JobName(NamedTuple):
    """A Slurm or PBS job, a Slurm array task such as `1234_7`, pods, or a user's work. `*` stands for any text."""

    title: str
    texts: Mapping[str, str]
    """By owner label: `slurm_job`, `user`, or `namespace` and `pod`."""

    @classmethod
    def parse(cls, job: str, pod: str, user: str = "") -> JobName:
        """Raises UserError."""
        if user:
            return cls(f"user {user}", {"user": user})
        namespace, _, name = pod.partition("/")
        if pod and not (namespace and name):
            raise UserError(f"--pod: write it as NAMESPACE/NAME, not {pod!r:.60}")
        if job:
            return cls(f"job {job}", {"slurm_job": job})
        return cls(f"pod {pod}", {"namespace": namespace, "pod": name})


@dataclass(frozen=True, kw_only=True)
class JobGpu(GpuRun):
    """One GPU or MIG instance of a job, with its part of the bill."""

    usage: GpuUsage


@dataclass(frozen=True, kw_only=True)
class JobStory(JobRun):
    """What happened to a job."""

    gpus: Sequence[JobGpu]
    faults: Sequence[JobFault] = ()
    title: str
    users: Sequence[str]
    period: Period
    began_earlier: bool = False
    """It was running before the range, or before the data begins."""
    is_running: bool = False
    """At the end of the range."""
    faults_watched: bool = True
    """Whether there is a verdict for its GPUs. Without one, finding no fault means nothing."""
    gaps: Sequence[Period] = ()
    """When one of its nodes has no data."""
    unknown_owner_hours: float = 0.0
    """The GPU-hours in which the processes of its GPUs could not be listed."""

    @property
    def usage(self) -> GpuUsage:
        return GpuUsage.total(gpu.usage for gpu in self.gpus)


@dataclass(frozen=True, order=True)
class Card:
    """A GPU in one place. A card that was moved is several of these."""

    uuid: str
    node: str
    slot: str
    """Its PCI address, or else its index. The card that replaces it has the same."""
    index: str
    model: str
    serial: str


class Fault(NamedTuple):
    """A sign that a GPU failed, or with no `uuid`, a node. One failure may give several."""

    seconds: int
    node: str
    uuid: str
    reason: str
    victims: Collection[Owner] = ()
    is_new_failure: bool = False
    """The exporter counted a failure, so an earlier one was over, even if no verdict shows that."""


@dataclass(frozen=True)
class HealthHistory:
    """The verdicts of a period. Time with no verdict is unknown."""

    verdicts: Mapping[Card, Mapping[Health, Sequence[Period]]]
    """The periods may begin before the range, which tells a failure that already stood from a new one."""
    failed_nodes: Mapping[str, Sequence[Period]]
    """When a node had failed as a whole."""
    faults: Sequence[Fault]
    """They give each failure its reason and victims. One at a time with no failed verdict is a short failure."""
    nodes: Mapping[str, NodeData]
