"""The steps that end problems without a reading: a boot, a reset, a driver that is loaded again, and `clear`.

A cure is remembered with its time. So it also ends an earlier fault that we only learn of afterwards.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ..health.node_rules import UNLISTED_REASONS
from ..health.problems import CURES, EARLIER_BOOT, Cures, Now, OpenProblem, is_permanent
from ..health.reports import is_reported
from ..health.rules.memory import CONTAINED, UNCORRECTED
from ..health.rules.rule import Baseline
from ..model import Event, EventKind, Gpu, Status
from .events import add_events
from .failures import COUNT_LAG_SECONDS, REPEAT_OFFENDER
from .inventory import take_out
from .problems import end_gpu_problems, end_node_problems
from .records import EMPTY, HIDDEN, REMOVED, GpuRecord, NodeRecord, TrackerState

_UPTIME_ERROR_SECONDS = 10.0


class CureRequest(NamedTuple):
    """What `clear` and `reset` leave in the state folder. Carrying one out twice changes nothing more."""

    kind: str
    """`clear` or `reset`."""
    uuid: str
    """Empty for the node's own problems."""
    timestamp_seconds: float
    made_at: float
    note: str = ""
    forgets_failures: bool = False


def note_boot(state: TrackerState, boot_id: str, booted_unix_seconds: float, now: Now) -> TrackerState:
    """Does nothing within one boot. Where either boot's id is unknown, nothing is cleared."""
    node, why = state.node, "Cleared by a reboot."
    if boot_id in ("", node.boot_id):
        return state
    when = max([booted_unix_seconds, *(event.timestamp_seconds for event in state.events[-1:])])
    event = Event(0, min(when, now.unix_seconds), EventKind.BOOT, "The node booted.")
    state = add_events(state._replace(node=node._replace(boot_id=boot_id)), [event], now)
    if not node.boot_id:
        return state
    state = end_node_problems(state, lambda _: True, why, now)
    state = state._replace(node=NodeRecord(node.name, node.host, boot_id, node.driver_version, node.kernel_log))
    for record in state.gpus.values():
        if record.identity.is_stand_in:
            state = take_out(state, record, REMOVED, why, now)
        else:
            state = end_gpu_problems(state, _after_boot(record), _ends_at_boot, why, now)
    return state


def _ends_at_boot(each: OpenProblem) -> bool:
    return not is_permanent(each.problem) and each.problem.reason != "missing"


def _after_boot(record: GpuRecord) -> GpuRecord:
    return record._replace(
        absence="" if record.absence == HIDDEN else record.absence,  # until this boot shows where it is
        baseline=record.baseline.before_training(),
        problems=tuple(OpenProblem(each.problem, EARLIER_BOOT, EARLIER_BOOT) for each in record.problems),
        slot="",
        arrived_at=EARLIER_BOOT,
        listed_at=EARLIER_BOOT,
        uptime_seconds=None,
        uptime_read_at=EARLIER_BOOT,
        reports=EMPTY,
        cures=EMPTY,
    )


def note_release(state: TrackerState, now: Now) -> TrackerState:
    """It cures nothing. But a GPU may be reset now, so its links get time to come up again."""
    gpus = {uuid: record._replace(baseline=record.baseline.before_training()) for uuid, record in state.gpus.items()}
    event = Event(0, now.unix_seconds, EventKind.RELEASE, "The exporter released the driver.")
    return add_events(state._replace(gpus=gpus), [event], now)


def note_reload(state: TrackerState, at: float, now: Now) -> TrackerState:
    return apply_cures(state._replace(node=state.node._replace(cures=_with(state.node.cures, "reload", at))), now)


def note_request(state: TrackerState, request: CureRequest, now: Now) -> TrackerState:
    """What a reading still shows comes back at the next read."""
    words = "An operator ran `clear`" if request.kind == "clear" else "An operator reset the GPU"
    detail = words + (f": {request.note}" if request.note else ".")
    event = Event(0, request.timestamp_seconds, EventKind(request.kind), detail, uuid=request.uuid)
    if any(replace(each, id=0, index=None, boot_id="") == event for each in state.events if each.kind is event.kind):
        return state
    state = add_events(state, [event], now)
    at = min(request.made_at, now.at)
    if not request.uuid:
        return apply_cures(state._replace(node=state.node._replace(cures=_with(state.node.cures, "clear", at))), now)
    # `check` can show, and `reset` can repair, a GPU that no exporter has recorded yet.
    record = state.gpus.get(request.uuid) or GpuRecord(Gpu(request.uuid, 0), Status.GONE, HIDDEN)
    baseline = Baseline() if request.kind == "clear" else record.baseline.before_training()
    record = record._replace(cures=_with(record.cures, request.kind, at), baseline=baseline)
    if request.forgets_failures:
        failures = (each._replace(excuse=each.excuse or "An operator forgave it.") for each in record.failures)
        record = record._replace(failures=tuple(failures), cures=_with(record.cures, "forgive", at))
    is_absent = any(each.problem.reason in ("gone", "missing") for each in record.problems)
    if request.kind == "clear" and is_absent:
        state = take_out(state, record, REMOVED, CURES["clear"].sentence, now)
    else:
        state = state.with_gpu(record)
    return apply_cures(state, now)


def note_signs_of_reset(state: TrackerState, record: GpuRecord, gpu: Gpu, now: Now) -> TrackerState:
    """Stores the record, with what these readings show of a reset. Call it before the record takes them."""
    cures, errors = record.cures, gpu.readings.get(UNCORRECTED)
    if errors is not None and CONTAINED in record.reports:
        if errors < record.error_counts.get(UNCORRECTED, 0):
            cures = _with(cures, "ecc_zero", max(record.live.judged_at, record.reports[CONTAINED][0].last_at))
        elif not errors and record.reports[CONTAINED][-1].last_at < now.at - COUNT_LAG_SECONDS:
            cures = _with(cures, "ecc_zero", record.reports[CONTAINED][-1].last_at)
    if (uptime := gpu.readings.get("uptime_seconds")) is None:
        return state if cures == record.cures else state.with_gpu(record._replace(cures=cures))
    before, started_at = record.uptime_seconds, now.at - uptime
    # After a long pause, an uptime can have gone back and still be longer than it was.
    is_too_short = uptime != before and started_at > record.uptime_read_at + _UPTIME_ERROR_SECONDS
    if before is None:
        cures = _with(cures, "reset", started_at - _UPTIME_ERROR_SECONDS)
    elif uptime < before or is_too_short:
        cures = _with(cures, "reset", max(record.uptime_read_at, started_at))
        record = record._replace(baseline=record.baseline.before_training())
        event = Event(0, now.unix_of(cures["reset"]), EventKind.RESET, "The GPU's uptime went back.", uuid=gpu.uuid)
        state = add_events(state, [event], now)
    state = state.with_gpu(record._replace(cures=cures, uptime_seconds=uptime, uptime_read_at=now.at))
    return state if cures == record.cures else apply_cures(state, now)


def _with(cures: Cures, kind: str, at: float) -> Cures:
    return {**cures, kind: max(at, cures.get(kind, at))}


def apply_cures(state: TrackerState, now: Now) -> TrackerState:
    """Ends each open problem that a cure has followed."""
    for kind, at in state.node.cures.items():
        state = end_node_problems(state, partial(_cures, kind, at), CURES[kind].sentence, now)
    for uuid, record in state.gpus.items():
        for kind, at in state.cures_of(record).items() if record.problems else ():
            state = end_gpu_problems(state, state.gpus[uuid], partial(_cures, kind, at), CURES[kind].sentence, now)
    return state


def _cures(kind: str, at: float, each: OpenProblem) -> bool:
    reason = each.problem.reason
    if each.seen_at > at:
        return False
    if reason == REPEAT_OFFENDER:
        return kind == "forgive"
    is_from_a_report = is_reported(reason) or reason in UNLISTED_REASONS
    return kind == "clear" or (is_from_a_report and each.problem.action in CURES[kind].actions)
