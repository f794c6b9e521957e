"""The story of one job, from Prometheus: what it used on each GPU, and what went wrong."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise
from statistics import median

from ....catalogue import PREFIX
from ....clients.prometheus import Prometheus, Vector
from ....health.job_advice import THROTTLE_REASONS
from ....health.rules.heat import is_cool
from ..coverage import NodeData
from ..periods import HOUR_SECONDS, Period, joined
from ..source import GpuUsage, JobGpu, JobName, JobStory, UsageQuestion
from .counters import HELD, SPINNING
from .job_faults import read_faults
from .job_timeline import GpuKey, JobPattern, JobTimeline, find_job, gpu_key
from .piece import PLACE_LABELS
from .queries import ACCOUNT_LABELS, Selection, at_steps, label_list
from .targets import RESOLUTION_SECONDS
from .usage import read_usage

TIMELINE_PARTS = 24
_LAST_SECONDS = 600
_LABELS = (*ACCOUNT_LABELS, *PLACE_LABELS)


def read_story(prometheus: Prometheus, selection: Selection, name: JobName, within: Period) -> JobStory | None:
    """None if the job held no GPU in the period. Raises UserError."""
    pattern = JobPattern.find(prometheus, selection, name, within)
    timeline = find_job(prometheus, selection, name, pattern, within)
    if not timeline:
        return None
    found = read_usage(prometheus, timeline.selection, UsageQuestion(timeline.sampled, _LABELS))
    parts: dict[GpuKey, list[GpuUsage]] = defaultdict(list)
    facts, users = {}, set()
    for group, usage in found.by_group.items():
        labels = dict(zip(_LABELS, group, strict=True))
        if pattern.owns(labels) and (key := gpu_key(labels)) in timeline.gpus:
            parts[key].append(usage)
            facts[key] = labels
            users.add(labels["user"])
    if not parts:
        return None

    period, peaks = timeline.period, _peak_memory(timeline)
    sizes = _over_job(timeline, "last", "memory_total_bytes") | _over_job(timeline, "last", "mig_memory_total_bytes")
    watts, clocks = _over_job(timeline, "avg", "power_watts"), _clocks_in_use(timeline)
    max_clocks = _over_job(timeline, "last", "clock_max_hertz", 'clock="sm"')
    activity = _rates(timeline, "sm_active_seconds_total") + _rates(timeline, "mig_sm_active_seconds_total")
    sm_ratios, throttled = {gpu_key(labels): ratio for labels, ratio in activity}, _throttled(timeline)
    shared, cool = _shared_gpus(timeline), _cool_gpus(timeline) if throttled else set()

    def job_gpu(key: GpuKey) -> JobGpu:
        (uuid, gpu_instance), usage, own = key, GpuUsage.total(parts[key]), timeline.gpus[key]
        spinning_hours = sum(own.growth[SPINNING].values()) / HOUR_SECONDS if SPINNING in own.growth else None
        return JobGpu(
            node=facts[key]["node"],
            index=facts[key]["index"],
            gpu_instance=gpu_instance,
            uuid=uuid,
            model=facts[key]["name"],
            usage=usage,
            opened=HELD in own.growth,
            shared=uuid in shared,
            busy_ratio=usage.share(usage.busy_gpu_hours),
            busy_ratios=timeline.busy_ratios([own], TIMELINE_PARTS),
            reclaimable_ratio=usage.share(usage.reclaimable_gpu_hours),
            spinning_ratio=usage.share(spinning_hours),
            sm_active_ratio=sm_ratios.get(key),
            throttled_ratios=throttled.get(uuid, {}),
            was_cool=uuid in cool,
            peak_memory_bytes=peaks.get(key),
            memory_total_bytes=sizes.get(key),
            mean_power_watts=watts.get(key),
            mean_sm_clock_hertz=clocks.get((uuid, "")),
            max_sm_clock_hertz=max_clocks.get((uuid, "")),
        )

    gpus = list(map(job_gpu, facts))
    gpus.sort(key=lambda gpu: (gpu.node, len(gpu.index), gpu.index, gpu.gpu_instance.zfill(2), gpu.uuid))
    nodes = {gpu.uuid: gpu.node for gpu in gpus}
    return JobStory(
        title=name.title,
        users=sorted(users - {""}),
        period=period,
        seconds=period.seconds,
        began_earlier=any(gpu.began_earlier for gpu in timeline.gpus.values() if gpu.period.start == period.start),
        is_running=within.end - period.end <= 2 * _sample_seconds(timeline),
        ends_spinning=_ends_spinning(timeline),
        gpus=gpus,
        busy_ratios=timeline.busy_ratios(timeline.gpus.values(), 2 * TIMELINE_PARTS),
        faults=read_faults(timeline, nodes),
        faults_watched=bool(_over_job(timeline, "last", "health_status")),
        gaps=_gaps(timeline, nodes, found.nodes),
        unknown_owner_hours=sum(found.unknown_owner_hours.values(), 0.0),
    )


def _at_end(timeline: JobTimeline, query: str) -> Vector:
    answer = timeline.prometheus.query(query, timeline.period.end)
    return [(labels, value) for labels, value in answer if timeline.selection.has(labels)]


def _over_job(timeline: JobTimeline, how: str, name: str, *matchers: str) -> dict[GpuKey, float]:
    """A GPU's own reading, over the time in which the job ran."""
    selector = timeline.selection.of(PREFIX + name, *matchers)
    series = f"{how}_over_time({selector}[{timeline.seconds}s]) or {selector}"
    return {gpu_key(labels): value for labels, value in _at_end(timeline, f"max by (uuid, gpu_instance) ({series})")}


def _rates(timeline: JobTimeline, name: str) -> Vector:
    """The share of the job's time that a GPU's own counter of seconds counted."""
    rate = f"rate({timeline.selection.of(PREFIX + name)}[{timeline.seconds}s])"
    return _at_end(timeline, f"clamp_max(max by (uuid, gpu_instance, reason) ({rate}), 1)")


def _clocks_in_use(timeline: JobTimeline) -> dict[GpuKey, float]:
    """The mean of the times at which the GPU ran a kernel, if there are any."""
    clock = timeline.selection.of(f"{PREFIX}clock_hertz", 'clock="sm"')
    in_use = f"max by (uuid) ({clock} and on (uuid) {timeline.selection.of(f'{PREFIX}utilization_ratio')} > 0.1)"
    mean = f"avg_over_time(({in_use})[{timeline.seconds}s:{timeline.step_seconds}s])"
    while_used = {gpu_key(labels): hertz for labels, hertz in _at_end(timeline, mean)}
    return _over_job(timeline, "avg", "clock_hertz", 'clock="sm"') | while_used


def _throttled(timeline: JobTimeline) -> dict[str, dict[str, float]]:
    """Where the driver does not count the time of a reason, the share of the scrapes that saw it stands in."""
    active = f"avg_over_time({timeline.selection.of(f'{PREFIX}clock_event_active')}[{timeline.seconds}s])"
    sampled = _at_end(timeline, f"max by (uuid, reason) ({active})")
    ratios: dict[str, dict[str, float]] = defaultdict(dict)
    for labels, ratio in (*sampled, *_rates(timeline, "clock_event_seconds_total")):
        if ratio * timeline.period.seconds >= 1 and labels.get("reason") in THROTTLE_REASONS:
            ratios[labels["uuid"]][labels["reason"]] = ratio
    return ratios


def _cool_gpus(timeline: JobTimeline) -> set[str]:
    """By the worst readings under a thermal alarm, or of the whole job if no scrape saw one."""
    alarm = timeline.selection.of(f"{PREFIX}clock_event_active", 'reason=~".w_thermal_slowdown"')
    window = f"[{timeline.seconds}s:{timeline.step_seconds}s]"
    worst = {"temperature_celsius": "max", "memory_temperature_celsius": "max", "temperature_margin_celsius": "min"}
    readings: dict[str, dict[str, float]] = defaultdict(dict)
    for name, how in worst.items():
        under_alarm = f"{timeline.selection.of(PREFIX + name)} and on (uuid) {alarm} > 0"
        found = _at_end(timeline, f"{how} by (uuid) ({how}_over_time(({under_alarm}){window}))")
        values = _over_job(timeline, how, name) | {gpu_key(labels): value for labels, value in found}
        for (uuid, _), value in values.items():
            readings[uuid][name] = value
    return {uuid for uuid, each in readings.items() if is_cool(each)}


def _peak_memory(timeline: JobTimeline) -> dict[GpuKey, float]:
    """The most that one program used, or that those of one scrape used together. Two peaks are never added."""
    metric, account, gpu = f"{PREFIX}workload_memory_used_bytes", label_list(ACCOUNT_LABELS), "uuid, gpu_instance"
    selectors = timeline.own_selectors(metric)
    # A series that has ended can still have a value for 5 minutes, so only the newest samples count.
    times = f"max by ({account}) ({' or '.join(f'timestamp({each})' for each in selectors)})"
    newest = f"{times} == on ({gpu}) group_left () max by ({gpu}) ({times})"
    together = f"sum by ({gpu}) (max by ({account}) ({' or '.join(selectors)}) and {newest})"
    # This is the dearest query, and two steps for each scrape see every sample.
    step = max(timeline.step_seconds, min(int(_sample_seconds(timeline)), RESOLUTION_SECONDS) // 2)
    query = f"max by ({gpu}) ({together} or {timeline.by_account('max', metric)})"
    answer = at_steps(timeline.prometheus, query, timeline.sampled, step)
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
    """In its last minutes one of its GPUs spun, and the exporter saw none work, be it only by copying a checkpoint."""
    last = Period(timeline.period.end - max(_LAST_SECONDS, 2 * timeline.step_seconds), timeline.period.end)
    if not any(gpu.seconds(SPINNING, last) > 0.9 * gpu.seconds(HELD, last) for gpu in timeline.gpus.values()):
        return False
    working = _at_end(timeline, timeline.own_series("avg", f"{PREFIX}workload_working", f"[{last.seconds}s]"))
    return bool(working) and all(ratio <= 0.1 for _, ratio in working)


def _sample_seconds(timeline: JobTimeline) -> float:
    """The usual time between two samples: the scrape interval, or the step if that is longer."""
    times = (sorted(steps) for gpu in timeline.gpus.values() for steps in gpu.growth.values())
    intervals = [later - earlier for each in times for earlier, later in pairwise(each)]
    return median(intervals or [timeline.step_seconds])


def _gaps(timeline: JobTimeline, nodes: dict[str, str], data_by_node: Mapping[str, NodeData]) -> list[Period]:
    gaps = [
        gap
        for (uuid, _), gpu in timeline.gpus.items()
        if nodes.get(uuid) in data_by_node
        for gap in gpu.period.without(data_by_node[nodes[uuid]].periods)
        if gap.seconds > RESOLUTION_SECONDS
    ]
    return joined(gaps)
