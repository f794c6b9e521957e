"""The faults that hit a job, and what is to blame for each."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ....catalogue import PREFIX
from ....clients.prometheus import exported_label
from ....health.job_advice import JobFault, problem_fault, xid_fault
from ....health.xids import UNKNOWN_XID, XIDS
from ....model import Health
from ..periods import Period
from .job_timeline import JobTimeline
from .queries import label_list
from .targets import with_node

_AFTER_END_SECONDS = 120
"""A GPU that fails stops counting at its last good read, so the fault comes just after the job's end."""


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


def _xids(timeline: JobTimeline, nodes: Mapping[str, str], periods: Mapping[str, Period]) -> Iterator[JobFault]:
    latest = f"max_over_time({timeline.selection.of(f'{PREFIX}xid_last_timestamp_seconds')}{timeline.window})"
    for labels, points in timeline.at_each_step(f"max by (uuid, xid) ({latest})"):
        uuid, code = labels.get("uuid", ""), labels.get("xid", "")
        if uuid not in periods or not code.isdecimal() or XIDS.get(int(code), UNKNOWN_XID).class_name == "ignore":
            continue
        for seconds in {seconds for _, seconds in points}:
            fault = xid_fault(int(code), seconds, nodes.get(uuid, ""), uuid)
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

    def with_status(level: int) -> str:
        """The problems of those whose status is at least `level`, with that as their value."""
        of_gpus = f"group by (uuid, reason, action) ({problem} and on (uuid) {status} >= {level})"
        not_ok = f"{node_problem} and {same_target} {node_status} >= {level}"
        of_nodes = f"group by ({label_list(['node'])}, reason, action) ({with_node(targets, not_ok)})"
        return f"{level} * ({of_gpus} or {of_nodes})"

    for labels, points in timeline.at_each_step(
        f"{with_status(Health.FAILED.value)} or {with_status(Health.DEGRADED.value)}"
    ):
        uuid, reason = labels.get("uuid", ""), labels.get("reason", "")
        node = nodes.get(uuid, "") if uuid else exported_label(labels, "node")
        held = [period for each, period in periods.items() if each == uuid or (not uuid and nodes.get(each) == node)]
        late_seconds = _AFTER_END_SECONDS + timeline.step_seconds
        during = [point for point in points if any(start <= point[0] <= end + late_seconds for start, end in held)]
        if not during or labels.get("action") == "check_app":
            continue
        has_failed = any(level == Health.FAILED for _, level in during)
        yield problem_fault(reason, labels.get("action", ""), during[0][0], node, uuid, has_failed)
