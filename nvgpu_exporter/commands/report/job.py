"""The story of one job: what it used on each GPU, and what went wrong."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

from ...catalogue import PREFIX
from ...clients.prometheus import Prometheus
from .counters import HELD, GpuUsage
from .job_faults import JobFault, read_faults
from .job_timeline import GpuKey, JobName, JobTimeline, find_job, gpu_key
from .periods import Period
from .prices import Prices
from .queries import ACCOUNT_LABELS, Selection, label_list
from .targets import RESOLUTION_SECONDS
from .usage import PLACE_LABELS, UsageQuestion, read_usage

TIMELINE_PARTS = 24
_LAST_SECONDS = 600
_LABELS = (*ACCOUNT_LABELS, *PLACE_LABELS)


@dataclass(frozen=True)
class JobGpu:
    """One GPU or MIG instance of a job. A figure that is not known is None."""

    node: str
    index: str
    gpu_instance: str
    uuid: str
    model: str
    usage: GpuUsage
    opened: bool
    shared: bool
    """Another tenant held it at some time during the job."""
    busy_ratios: Sequence[float | None]
    peak_memory_bytes: float | None
    memory_total_bytes: float | None
    mean_power_watts: float | None
    mean_sm_clock_hertz: float | None

    @property
    def busy_ratio(self) -> float | None:
        return self.usage.share(self.usage.busy_gpu_hours)

    @property
    def title(self) -> str:
        return f"{self.node} GPU {self.index or self.uuid}" + (f" MIG {self.gpu_instance}" if self.gpu_instance else "")


@dataclass(frozen=True)
class JobStory:
    """What happened to a job."""

    title: str
    users: Sequence[str]
    period: Period
    began_earlier: bool
    """It was running before the range, or before the data begins."""
    is_running: bool
    """At the end of the range."""
    ends_spinning: bool
    """In its last minutes it looked busy at idle power, as a hung job does."""
    gpus: Sequence[JobGpu]
    busy_ratios: Sequence[float | None]
    faults: Sequence[JobFault]
    faults_watched: bool
    """Whether there is a verdict for its GPUs. Without one, finding no fault means nothing."""
    gaps: Sequence[Period]
    """When one of its nodes has no data."""
    unknown_owner_hours: float
    """The GPU-hours in which the processes of its GPUs could not be listed."""

    @property
    def usage(self) -> GpuUsage:
        return GpuUsage.total(gpu.usage for gpu in self.gpus)


def read_story(
    prometheus: Prometheus, selection: Selection, name: JobName, within: Period, prices: Prices
) -> JobStory | None:
    """None if the job held no GPU in the period. Raises UserError."""
    timeline = find_job(prometheus, selection, name, within)
    if not timeline:
        return None
    found = read_usage(prometheus, UsageQuestion(timeline.sampled, _LABELS, timeline.selection))
    parts: dict[GpuKey, list[GpuUsage]] = defaultdict(list)
    facts, users = {}, set()
    for group, usage in found.by_group.items():
        labels = dict(zip(_LABELS, group, strict=True))
        if name.owns(labels) and (key := gpu_key(labels)) in timeline.gpus:
            parts[key].append(prices.charged(usage, labels["name"]))
            facts[key] = labels
            users.add(labels["user"])
    if not parts:
        return None

    period, peaks = timeline.period, _peak_memory(timeline)
    sizes = _over_job(timeline, "last", "memory_total_bytes") | _over_job(timeline, "last", "mig_memory_total_bytes")
    watts, clocks = _over_job(timeline, "avg", "power_watts"), _over_job(timeline, "avg", "clock_hertz", 'clock="sm"')
    shared = _shared_gpus(timeline)
    gpus = [
        JobGpu(
            node=labels["node"],
            index=labels["index"],
            gpu_instance=key[1],
            uuid=key[0],
            model=labels["name"],
            usage=GpuUsage.total(parts[key]),
            opened=HELD in timeline.gpus[key].growth,
            shared=key[0] in shared,
            busy_ratios=timeline.busy_ratios([timeline.gpus[key]], TIMELINE_PARTS),
            peak_memory_bytes=peaks.get(key),
            memory_total_bytes=sizes.get(key),
            mean_power_watts=watts.get(key),
            mean_sm_clock_hertz=clocks.get(key),
        )
        for key, labels in facts.items()
    ]
    gpus.sort(key=lambda gpu: (gpu.node, len(gpu.index), gpu.index, gpu.gpu_instance.zfill(2), gpu.uuid))
    nodes = {gpu.uuid: gpu.node for gpu in gpus}
    return JobStory(
        title=name.title,
        users=sorted(users - {""}),
        period=period,
        began_earlier=any(gpu.began_earlier for gpu in timeline.gpus.values() if gpu.period.start == period.start),
        is_running=within.end - period.end <= 2 * _sample_seconds(timeline),
        ends_spinning=_ends_spinning(timeline),
        gpus=gpus,
        busy_ratios=timeline.busy_ratios(timeline.gpus.values(), 2 * TIMELINE_PARTS),
        faults=read_faults(timeline, nodes),
        faults_watched=bool(_over_job(timeline, "last", "health_status")),
        gaps=_gaps(timeline, nodes, found.data_by_node),
        unknown_owner_hours=sum(found.unknown_owner_hours.values(), 0.0),
    )


def _over_job(timeline: JobTimeline, how: str, name: str, *matchers: str) -> dict[GpuKey, float]:
    """A GPU's own reading, over the time in which the job ran."""
    period, selector = timeline.period, timeline.selection.of(PREFIX + name, *matchers)
    series = f"{how}_over_time({selector}[{max(period.seconds, 1)}s]) or {selector}"
    answer = timeline.prometheus.query(f"max by (uuid, gpu_instance) ({series})", period.end)
    return {gpu_key(labels): value for labels, value in answer}


def _peak_memory(timeline: JobTimeline) -> dict[GpuKey, float]:
    """The most that one program used, or that those of one scrape used together. Two peaks are never added."""
    metric, account, gpu = f"{PREFIX}workload_memory_used_bytes", label_list(ACCOUNT_LABELS), "uuid, gpu_instance"
    selectors = [timeline.selection.of(metric, owner) for owner in timeline.owners]
    # A series that has ended can still have a value for 5 minutes, so only the newest samples count.
    times = f"max by ({account}) ({' or '.join(f'timestamp({each})' for each in selectors)})"
    newest = f"{times} == on ({gpu}) group_left () max by ({gpu}) ({times})"
    together = f"sum by ({gpu}) (max by ({account}) ({' or '.join(selectors)}) and {newest})"
    answer = timeline.at_each_step(f"max by ({gpu}) ({together} or {timeline.by_account('max', metric)})")
    return {gpu_key(labels): max(value for _, value in points) for labels, points in answer}


def _shared_gpus(timeline: JobTimeline) -> set[str]:
    """Those on which another owner was billed both before and after the job's middle."""
    half_seconds = max(timeline.period.seconds // 2, 1)
    grew = f"delta({timeline.selection.of(HELD.metric)}[{half_seconds}s]) > 0"
    own = timeline.own_series("last", HELD.metric, f"[{half_seconds}s]")
    halves = [
        {labels.get("uuid", "") for labels, _ in timeline.prometheus.query(f"{grew} unless ({own})", end)}
        for end in (timeline.period.end - half_seconds, timeline.period.end)
    ]
    return halves[0] & halves[1]


def _ends_spinning(timeline: JobTimeline) -> bool:
    """A simple form of the alert GpuJobHung, with its limits, for a Prometheus that may not have that rule."""

    def lately(name: str) -> str:
        return f"max by (uuid) (avg_over_time({timeline.selection.of(PREFIX + name)}[{_LAST_SECONDS}s]))"

    resting = (
        f"{lately('utilization_ratio')} and {lately('power_watts')} < 0.3 * {lately('power_default_limit_watts')}"
        f" unless {lately('memory_utilization_ratio')} > 0.02"
    )
    answer = timeline.prometheus.query(resting, timeline.period.end - round(_sample_seconds(timeline)))
    ratios = [ratio for _, ratio in answer]
    return timeline.period.seconds > _LAST_SECONDS and len(ratios) == len(timeline.gpus) > 1 and max(ratios) >= 0.95


def _sample_seconds(timeline: JobTimeline) -> float:
    """The usual time between two samples: the scrape interval, or the step if that is longer."""
    times = (sorted(steps) for gpu in timeline.gpus.values() for steps in gpu.growth.values())
    intervals = [later - earlier for each in times for earlier, later in pairwise(each)]
    return median(intervals or [timeline.step_seconds])


def _gaps(timeline: JobTimeline, nodes: dict[str, str], data_by_node: dict[str, list[Period]]) -> list[Period]:
    gaps = [
        gap
        for (uuid, _), gpu in timeline.gpus.items()
        if nodes.get(uuid) in data_by_node
        for gap in gpu.period.without(data_by_node[nodes[uuid]])
        if gap.seconds > RESOLUTION_SECONDS
    ]
    return timeline.period.without(timeline.period.without(gaps))
