"""The faults that hit a job, and what is to blame for each."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from ...catalogue import PREFIX
from ...clients.prometheus import exported_label
from ...health.xids import UNKNOWN_XID, XIDS
from .job_timeline import JobTimeline
from .periods import Period
from .queries import label_list
from .targets import NODE_INFO

Blame = Literal["hardware", "code", "unclear"]

_BLAME_BY_XID_CLASS: dict[str, Blame] = {"app": "code", "watch": "unclear", "unknown": "unclear"}
_CONTAINED_MEMORY_ERROR = 94  # only the application has to restart, but the memory is at fault
_DEGRADED, _FAILED = 1, 2  # values of health_status
_AFTER_END_SECONDS = 120
"""A GPU that fails stops counting at its last good read, so the fault comes just after the job's end."""


class JobFault(NamedTuple):
    """Something that went wrong on one of a job's GPUs, or with no `uuid`, on one of its nodes."""

    timestamp_seconds: float
    node: str
    uuid: str
    reason: str
    description: str
    blame: Blame
    can_crash: bool
    """Whether it can end a program. One that only degrades the GPU, as heat does, cannot explain a crash."""


def read_faults(timeline: JobTimeline, nodes: Mapping[str, str]) -> list[JobFault]:
    """The first of each kind on each GPU or node, oldest first. `nodes` has the node of each UUID."""
    periods: dict[str, Period] = {}
    for (uuid, _), gpu in timeline.gpus.items():
        known = periods.get(uuid, gpu.period)
        periods[uuid] = Period(min(known.start, gpu.period.start), max(known.end, gpu.period.end))
    first: dict[tuple[str, str, str], JobFault] = {}
    # An Xid has its exact time, so it goes before the problem that it causes.
    for fault in (*sorted(_xids(timeline, nodes, periods)), *sorted(_problems(timeline, nodes, periods))):
        first.setdefault((fault.node, fault.uuid, fault.reason), fault)
    return sorted(first.values())


def xid_blame(code: int) -> Blame:
    if code == _CONTAINED_MEMORY_ERROR:
        return "hardware"
    return _BLAME_BY_XID_CLASS.get(XIDS.get(code, UNKNOWN_XID).class_name, "hardware")


def _xid_fault(code: int, seconds: float, node: str, uuid: str, can_crash: bool = True) -> JobFault:
    description = f"Xid {code}, {XIDS.get(code, UNKNOWN_XID).meaning}"
    return JobFault(seconds, node, uuid, f"xid_{code}", description, xid_blame(code), can_crash)


def _xids(timeline: JobTimeline, nodes: Mapping[str, str], periods: Mapping[str, Period]) -> Iterator[JobFault]:
    latest = f"max_over_time({timeline.selection.of(f'{PREFIX}xid_last_timestamp_seconds')}{timeline.window})"
    for labels, points in timeline.at_each_step(f"max by (uuid, xid) ({latest})"):
        uuid, code = labels.get("uuid", ""), labels.get("xid", "")
        if uuid not in periods or not code.isdecimal() or XIDS.get(int(code), UNKNOWN_XID).class_name == "ignore":
            continue
        for seconds in {seconds for _, seconds in points}:
            fault = _xid_fault(int(code), seconds, nodes.get(uuid, ""), uuid)
            late_seconds = _AFTER_END_SECONDS if fault.blame == "hardware" else 0  # a later bug is the next job's
            if periods[uuid].start <= seconds <= periods[uuid].end + late_seconds:
                yield fault


def _problems(timeline: JobTimeline, nodes: Mapping[str, str], periods: Mapping[str, Period]) -> Iterator[JobFault]:
    """Those of a GPU or node that was not ok. A notice can be left over from the job before."""
    gpus, targets, step = timeline.selection, timeline.selection.targets, f"[{timeline.step_seconds}s]"

    def highest(selector: str) -> str:
        return f"(max_over_time({selector}{step}) or {selector})"

    problem, status = (highest(gpus.of(f"{PREFIX}health_{name}")) for name in ("problem", "status"))
    node_problem, node_status = (highest(targets.of(f"{PREFIX}node_{name}")) for name in ("problem", "health_status"))
    same_target = "ignoring (node, exported_node, reason, action)"
    info = targets.of(NODE_INFO)
    only_node = f"{info} and {same_target} count without (node, exported_node) ({info}) == 1"

    def with_status(level: int) -> str:
        """The problems of those whose status is at least `level`, with that as their value."""
        of_gpus = f"group by (uuid, reason, action) ({problem} and on (uuid) {status} >= {level})"
        of_nodes = (
            f"group by ({label_list(['node'])}, reason, action)"
            f" (({node_problem} and {same_target} {node_status} >= {level})"
            f" * {same_target} group_left (node, exported_node) ({only_node}))"
        )
        return f"{level} * ({of_gpus} or {of_nodes})"

    for labels, points in timeline.at_each_step(f"{with_status(_FAILED)} or {with_status(_DEGRADED)}"):
        uuid, reason = labels.get("uuid", ""), labels.get("reason", "")
        node = nodes.get(uuid, "") if uuid else exported_label(labels, "node")
        held = [period for each, period in periods.items() if each == uuid or (not uuid and nodes.get(each) == node)]
        late_seconds = _AFTER_END_SECONDS + timeline.step_seconds
        during = [point for point in points if any(start <= point[0] <= end + late_seconds for start, end in held)]
        if not during or labels.get("action") == "check_app":
            continue
        first_seconds, has_failed = during[0][0], any(level == _FAILED for _, level in during)
        if (code := reason.removeprefix("xid_")).isdecimal():
            yield _xid_fault(int(code), first_seconds, node, uuid, has_failed)
        else:
            blame: Blame = "unclear" if labels.get("action") == "check_logs" else "hardware"
            yield JobFault(first_seconds, node, uuid, reason, reason.replace("_", " "), blame, has_failed)
