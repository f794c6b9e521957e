"""The step for an Xid, a logged fault or a kernel note. It judges at once, so that a failure needs no read."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from ..health.node_rules import is_of_address
from ..health.problems import Now
from ..health.reports import (
    HARMLESS,
    USUAL,
    Burst,
    add_burst,
    burst_of,
    describe,
    merge_reports,
    reason_of,
    reported_problem,
)
from ..model import Event, EventKind, Health, Status
from ..model.pci import slot_of
from ..model.raw import KernelNote, KernelReport, LoggedFault, XidEvent
from ..model.redaction import redact_line
from .cures import note_reload
from .events import add_events, place_events, recent_owners
from .failures import excuse_last
from .problems import end_node_problems, excuse, update_gpu, update_node
from .records import HIDDEN, GpuRecord, Note, StateConfig, TrackerState

MAX_UNPLACED = 256
_MAX_NOTES = 32
_MAX_LINE_LENGTH = 400
_CLOCK_ERROR_SECONDS = 1.0
"""How far in the future a report's time may be. With a later one, no cure could follow it."""


def note_report(
    state: TrackerState, config: StateConfig, report: KernelReport, now: Now, *, is_live: bool = True
) -> TrackerState:
    """If it is not live, nobody knows whom it affected."""
    at, slot = min(now.at_of(report.timestamp_seconds), now.at + _CLOCK_ERROR_SECONDS), slot_of(report.pci_bus_id)
    if isinstance(report, KernelNote):
        return _note(state, Note(report.kind, slot, at), now)
    uuid = report.uuid if isinstance(report, XidEvent) else ""
    if uuid in state.gpus and slot and not state.gpus[uuid].slot:  # NVML has just said where this GPU is
        state = place_reports(state.with_gpu(state.gpus[uuid]._replace(slot=slot)), config, now)
    if record := state.gpus.get(uuid) if uuid else _record_at(state, slot):
        return _for_gpu(state, config, record, report, at, now, is_live)
    return _for_address(state, config, slot or uuid, report, at, now, is_live)


def _record_at(state: TrackerState, slot: str) -> GpuRecord | None:
    there = (record for record in state.gpus.values() if record.slot == slot != "")
    return max(there, key=lambda record: record.listed_at, default=None)


def _note(state: TrackerState, note: Note, now: Now) -> TrackerState:
    if note.kind != "driver_loaded":
        return excuse(state._replace(node=state.node._replace(notes=(*state.node.notes, note)[-_MAX_NOTES:])), now)
    known_at = [record.listed_at for record in state.gpus.values() if record.slot]
    if note.logged_at > state.node.cures.get("reload", note.logged_at - 1) and (
        "reload" in state.node.cures or (known_at and state.node.driver_seen_at < note.logged_at)
    ):
        event = Event(0, now.unix_of(note.logged_at), EventKind.DRIVER, "The driver was loaded again.")
        state = add_events(state, [event], now)
    return note_reload(state, note.logged_at, now)


def _for_gpu(
    state: TrackerState,
    config: StateConfig,
    record: GpuRecord,
    report: XidEvent | LoggedFault,
    at: float,
    now: Now,
    is_live: bool,
) -> TrackerState:
    config = config._replace(health=config.health.for_model(record.identity.name))
    reason, cures = reason_of(report, record.reports), state.cures_of(record)
    bursts, burst, times_before = add_burst(record.reports.get(reason, ()), burst_of(report, at), cures)
    record = record._replace(reports={**record.reports, reason: bursts})
    victims = recent_owners(state, record, now) if is_live else ()
    event = replace(_event(config, report, reason, burst), uuid=record.identity.uuid, victims=victims)
    state = _recorded(state, event, times_before, now, is_live)
    began_it = record.failures and record.failures[-1].began_at >= burst.first_at
    if burst.severity == HARMLESS and began_it:  # NVML reported it first, without the line that says so
        record = excuse_last(record, reason, "Its Xid was harmless.")
    found = reported_problem(config.health, reason, bursts, cures, now)
    if found and found.problem.health is Health.FAILED and record.absence == HIDDEN:
        record = record._replace(absence="")
    return update_gpu(state, config, record, now, victims={reason: victims}, is_live=is_live)


def _for_address(
    state: TrackerState,
    config: StateConfig,
    address: str,
    report: XidEvent | LoggedFault,
    at: float,
    now: Now,
    is_live: bool,
) -> TrackerState:
    node = state.node
    if not address or (address not in node.unplaced and len(node.unplaced) >= MAX_UNPLACED):
        return state
    reports = node.unplaced.get(address, {})
    reason = reason_of(report, reports)
    bursts, burst, times_before = add_burst(reports.get(reason, ()), burst_of(report, at), node.cures)
    state = state._replace(node=node._replace(unplaced={**node.unplaced, address: {**reports, reason: bursts}}))
    event = _event(config, report, reason, burst)
    state = _recorded(state, event, times_before, now, is_live)
    if reason != "nvswitch_fatal":  # only a read can tell whether a GPU at this address is unlisted
        return state
    expected = [record.identity for record in state.gpus.values() if not record.absence]
    unread = [replace(gpu, status=Status.UNREAD) for gpu in expected]
    return excuse(update_node(state, config, unread, now), now)


def _event(config: StateConfig, report: XidEvent | LoggedFault, reason: str, burst: Burst) -> Event:
    """What is hidden from the outputs is not stored."""
    problem = describe(config.health, reason, burst.severity or USUAL)
    return Event(
        0,
        report.timestamp_seconds,
        EventKind.XID,
        problem.detail,
        uuid=report.uuid if isinstance(report, XidEvent) else "",
        reason=reason,
        action=problem.action,
        health=problem.health,
        kernel_line=redact_line(report.line, config.accounting.labels, config.keeps_pids)[:_MAX_LINE_LENGTH],
        times=burst.times,
        pci_address=slot_of(report.pci_bus_id),
    )


def _recorded(state: TrackerState, event: Event, times_before: int, now: Now, is_live: bool) -> TrackerState:
    """A burst is one event, however many Xids it has and however many sources report them."""
    for number in reversed(range(len(state.events) if times_before else 0)):
        first = state.events[number]
        is_same_device = first.uuid == event.uuid != "" or first.pci_address == event.pci_address != ""
        if first.kind is EventKind.XID and first.reason == event.reason and is_same_device:
            line = event.kernel_line if event.health != first.health else first.kernel_line or event.kernel_line
            words = {"detail": event.detail, "action": event.action, "health": event.health, "kernel_line": line}
            burst = replace(first, times=first.times + event.times - times_before, **words)  # type: ignore[arg-type]
            return state._replace(events=(*state.events[:number], burst, *state.events[number + 1 :]))
    return add_events(state, [event], now, is_live=is_live)


def started_after_all(record: GpuRecord) -> GpuRecord:
    """The driver tries to start a GPU at each open, so one that answers has recovered from a failed start."""
    if "init_failed" not in record.reports:
        return record
    reports = {reason: bursts for reason, bursts in record.reports.items() if reason != "init_failed"}
    return excuse_last(record._replace(reports=reports), "init_failed", "The GPU only started late.")


def place_reports(state: TrackerState, config: StateConfig, now: Now) -> TrackerState:
    """Gives each GPU what was reported for its address before it was listed there in this boot."""
    for address, reports in state.node.unplaced.items():
        if not (record := state.gpus.get(address) or _record_at(state, address)):
            continue
        unplaced = {other: each for other, each in state.node.unplaced.items() if other != address}
        state = place_events(state._replace(node=state.node._replace(unplaced=unplaced)), record)
        state = end_node_problems(state, partial(is_of_address, address), "It is a listed GPU's.", now)
        if "clear" in state.node.cures:  # while they were the node's own problem
            after_at = state.node.cures["clear"]
            reports = {reason: bursts for reason, bursts in reports.items() if bursts[-1].last_at > after_at}
        is_live = any(each.uuid == record.identity.uuid and each.id in state.awaiting_victims for each in state.events)
        record = record._replace(reports=merge_reports(record.reports, reports))
        if record.status is Status.OK and record.live.was_listed:
            record = started_after_all(record)
        state = update_gpu(state, config, record, now, is_live=is_live)
    return state
