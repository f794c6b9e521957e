"""The story of one job, from what each node's books say of it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ....books.answers import JobAnswer, JobPart, Use
from ....books.jobs import AFTER_END_SECONDS, PARTS
from ....health.job_advice import JobFault, problem_fault, xid_fault
from ....health.xids import UNKNOWN_XID, XIDS
from ....model import Health
from ..periods import Period, joined
from ..source import GpuUsage, JobGpu, JobName, JobStory

_LAG_SECONDS = 60
"""The books are at most this far behind, and a shorter pause in them is no gap."""

Timeline = tuple[Period, JobPart]
"""A GPU's part, with the job's period on its node."""


def gpu_usage(use: Use) -> GpuUsage:
    return GpuUsage(
        gpu_hours=use.gpu_hours,
        busy_gpu_hours=use.busy_gpu_hours,
        wasted_gpu_hours=use.wasted_gpu_hours,
        kwh=use.kwh,
        reclaimable_gpu_hours=use.reclaimable_gpu_hours,
        failed_gpu_hours=use.failed_gpu_hours,
    )


def story_of(name: JobName, within: Period, answers: Mapping[str, JobAnswer]) -> JobStory | None:
    """`answers` are by node."""
    answers = {node: found for node, found in answers.items() if found.gpus}
    parts = [(node, part) for node, found in answers.items() for part in found.gpus]
    if not parts:
        return None
    period, on_node = _period([part for _, part in parts]), {node: _period(each.gpus) for node, each in answers.items()}
    gpus = [_gpu(node, (on_node[node], part), period) for node, part in parts]
    gpus.sort(key=lambda gpu: (gpu.node, len(gpu.index), gpu.index, gpu.gpu_instance.zfill(2), gpu.uuid))
    data = {node: [Period(*each) for each in found.periods] for node, found in answers.items()}
    gaps = (gap for node in answers for gap in on_node[node].without(data[node]))
    latest = {node: max((each.end for each in periods), default=0) for node, periods in data.items()}
    return JobStory(
        title=name.title,
        users=sorted({user for found in answers.values() for user in found.users}),
        period=period,
        seconds=period.seconds,
        began_earlier=any(part.began_earlier for _, part in parts if part.start == period.start),
        is_running=any(
            max(min(latest[node], within.end), within.end - _LAG_SECONDS) <= on_node[node].end for node in answers
        ),
        ends_spinning=any(part.last_spinning_ratio > 0.9 for _, part in parts)
        and not any(part.last_busy_ratio > 0.1 for _, part in parts),
        gpus=gpus,
        busy_ratios=_busy_ratios([(on_node[node], part) for node, part in parts], period, PARTS),
        faults=sorted(fault for node, found in answers.items() for fault in _faults(node, found)),
        faults_watched=any(part.has_verdict for _, part in parts),
        gaps=joined(gap for gap in gaps if gap.seconds > _LAG_SECONDS),
        unknown_owner_hours=sum({(node, p.use.labels["uuid"]): p.unknown_owner_hours for node, p in parts}.values()),
    )


def _period(parts: Sequence[JobPart]) -> Period:
    return Period(min(part.start for part in parts), max(part.end for part in parts))


def _gpu(node: str, timeline: Timeline, period: Period) -> JobGpu:
    _, part = timeline
    labels, usage = part.use.labels, gpu_usage(part.use)
    return JobGpu(
        node=node,
        index=labels["index"],
        gpu_instance=labels["gpu_instance"],
        uuid=labels["uuid"],
        model=labels["name"],
        usage=usage,
        opened=part.opened,
        shared=part.shared,
        busy_ratio=usage.share(usage.busy_gpu_hours),
        busy_ratios=_busy_ratios([timeline], period, PARTS // 2),
        reclaimable_ratio=usage.share(usage.reclaimable_gpu_hours),
        spinning_ratio=usage.share(part.spinning_gpu_hours),
        sm_active_ratio=part.sm_active_ratio,
        throttled_ratios=part.throttled_ratios,
        was_cool=part.was_cool,
        peak_memory_bytes=part.peak_memory_bytes,
        memory_total_bytes=part.memory_total_bytes,
        mean_power_watts=part.mean_power_watts,
        mean_sm_clock_hertz=part.mean_sm_clock_hertz,
        max_sm_clock_hertz=part.max_sm_clock_hertz,
    )


def _busy_ratios(timelines: Sequence[Timeline], period: Period, count: int) -> list[float | None]:
    """In equal parts of the whole job. A node's own parts can be shorter, and each counts where its middle is."""
    busy, measured = [0.0] * count, [0.0] * count
    for own, part in timelines:
        for number, (seconds, wasted_seconds) in enumerate(zip(part.busy_seconds, part.wasted_seconds, strict=False)):
            ratio = (number + 0.5) / len(part.busy_seconds)
            if period.seconds:
                ratio = (own.start - period.start + own.seconds * ratio) / period.seconds
            at = min(int(ratio * count), count - 1)
            busy[at], measured[at] = busy[at] + seconds, measured[at] + seconds + wasted_seconds
    return [seconds / whole if whole else None for seconds, whole in zip(busy, measured, strict=True)]


def _faults(node: str, found: JobAnswer) -> Iterator[JobFault]:
    """The first of each kind on each GPU, and on the node. An Xid goes before the problem that it causes."""
    first: dict[tuple[str, str], JobFault] = {}
    for event in sorted(found.faults, key=lambda event: (event.kind != "xid", -event.health, event.timestamp_seconds)):
        seconds, code = event.timestamp_seconds, event.reason.removeprefix("xid_")
        if event.kind == "xid" and code.isdecimal():
            fault = xid_fault(int(code), seconds, node, event.uuid)
            counts = bool(event.uuid) and XIDS.get(int(code), UNKNOWN_XID).class_name != "ignore"
            late_seconds = AFTER_END_SECONDS if fault.blame == "hardware" else 0  # a later bug is the next job's
        else:
            fault = problem_fault(event.reason, event.action, seconds, node, event.uuid, event.health is Health.FAILED)
            counts, late_seconds = event.action != "check_app", AFTER_END_SECONDS
        held = (part for part in found.gpus if event.uuid in ("", part.use.labels["uuid"]))
        if counts and any(part.start - 1 <= seconds <= part.end + 1 + late_seconds for part in held):
            first.setdefault((event.uuid, event.reason), fault)
    return iter(first.values())
