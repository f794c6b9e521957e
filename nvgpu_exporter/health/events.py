"""Xids and logged faults: how they are counted in the state, and which problems they are."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from ..host.pci import slot_of
from ..model import Gpu, Health, Problem, Status, XidCount
from ..model.raw import LoggedFault, XidEvent
from .config import HealthConfig
from .state import HealthState, XidTally
from .xids import NOTICE_SECONDS, UNKNOWN_XID, XID_CLASSES, XIDS

BURST_GAP_SECONDS = 10.0
"""Reports of one code on one GPU that are closer than this may be the same Xids, from both sources."""
MAX_DEVICES = 256
MAX_UNKNOWN_CODES = 16
"""Per GPU. Further ones count as `OTHER_CODE`; a code that we know always gets its own count."""
OTHER_CODE = 999  # also what NVML sends for an Xid that it cannot name


class FaultKind(NamedTuple):
    """What one kind of `LoggedFault` does to a verdict."""

    health: Health
    action: str
    detail: str


FAULT_KINDS = {
    "fell_off_bus": FaultKind(Health.FAILED, "reboot_node", "The kernel log says that the GPU has fallen off the bus."),
    "init_failed": FaultKind(
        Health.FAILED, "reboot_node", "The driver could not start the GPU (RmInitAdapter failed)."
    ),
    "nvswitch_fatal": FaultKind(Health.FAILED, "reboot_node", "The NVSwitch reported a fatal error."),
    "nvswitch_error": FaultKind(Health.OK, "check_logs", "The NVSwitch reported an error that is not fatal."),
}


def record_event(state: HealthState, event: XidEvent | LoggedFault) -> tuple[HealthState, str | None]:
    """The new state, and the event's device if the event is new: the first of a burst, with a count of its own."""
    slot = slot_of(event.pci_bus_id)
    uuid = event.uuid if isinstance(event, XidEvent) else ""
    if uuid:
        state = _place(state, uuid, slot)
    device = uuid or state.uuid_by_slot.get(slot, slot)
    devices = state.xids if isinstance(event, XidEvent) else state.logged_faults
    if not device or (device == slot and device not in devices and len(devices) >= MAX_DEVICES):
        return state, None
    if isinstance(event, XidEvent):
        state, is_new = _count_xid(state, device, event)
    else:
        faults = state.logged_faults.get(device, {})
        is_new = event.reason not in faults or _is_apart(event, faults[event.reason].timestamp_seconds)
        state = replace(state, logged_faults={**state.logged_faults, device: {**faults, event.reason: event}})
    return state, device if is_new else None


def _is_apart(event: XidEvent | LoggedFault, last_timestamp_seconds: float) -> bool:
    return abs(event.timestamp_seconds - last_timestamp_seconds) > BURST_GAP_SECONDS


def _count_xid(state: HealthState, device: str, event: XidEvent) -> tuple[HealthState, bool]:
    tallies, code = state.xids.get(device, {}), event.code
    if code not in XIDS and code not in tallies and len(tallies.keys() - XIDS) >= MAX_UNKNOWN_CODES:
        code = OTHER_CODE
    tally = tallies.get(code, XidTally())
    begins_burst = code not in tallies or _is_apart(event, tally.last_timestamp_seconds)
    if begins_burst:
        tally = replace(tally, before_burst=tally.count, burst={})
    tally = replace(
        tally,
        last_timestamp_seconds=event.timestamp_seconds,
        burst={**tally.burst, event.source: tally.burst.get(event.source, 0) + event.times},
        line=event.line or tally.line,
    )
    if event.fatal:
        tally = replace(tally, fatal_count=tally.count)
    return replace(state, xids={**state.xids, device: {**tallies, code: tally}}), begins_burst and code == event.code


def learn_slots(state: HealthState, gpus: Iterable[Gpu]) -> HealthState:
    """Gives each GPU what was recorded under its PCI address before we knew whose address it is."""
    # A GPU that is gone may have been replaced: its successor comes last, and gets the slot.
    for gpu in sorted(gpus, key=lambda gpu: gpu.status is not Status.GONE):
        state = _place(state, gpu.uuid, slot_of(gpu.info.get("pci_bus_id", "")))
    return state


def _place(state: HealthState, uuid: str, slot: str) -> HealthState:
    if not slot or state.uuid_by_slot.get(slot) == uuid:
        return state
    xids, faults = dict(state.xids), dict(state.logged_faults)
    if early := xids.pop(slot, None):
        own = xids.get(uuid, {})
        xids[uuid] = {**own, **{code: _joined(own.get(code), tally) for code, tally in early.items()}}
    if early_faults := faults.pop(slot, None):
        faults[uuid] = {**faults.get(uuid, {}), **early_faults}
    return replace(state, xids=xids, logged_faults=faults, uuid_by_slot={**state.uuid_by_slot, slot: uuid})


def _joined(own: XidTally | None, early: XidTally) -> XidTally:
    if own is None:
        return early
    return replace(
        own,
        last_timestamp_seconds=max(own.last_timestamp_seconds, early.last_timestamp_seconds),
        before_burst=own.before_burst + early.count,
        cleared=own.cleared + early.cleared,
        fatal_count=own.count + early.count if early.fatal_count > early.cleared else own.fatal_count,
        line=early.line or own.line,
    )


def xid_counts(state: HealthState, device: str) -> tuple[XidCount, ...]:
    tallies = sorted(state.xids.get(device, {}).items())
    return tuple(XidCount(code, tally.count, tally.last_timestamp_seconds) for code, tally in tallies)


def standing_xids(state: HealthState, device: str) -> Mapping[int, XidTally]:
    """The codes that have come since they were last cleared."""
    return {code: tally for code, tally in sorted(state.xids.get(device, {}).items()) if tally.stands}


def xid_problem(config: HealthConfig, code: int, tally: XidTally) -> Problem | None:
    """None for a code that is only counted."""
    known, is_fatal = XIDS.get(code, UNKNOWN_XID), tally.fatal_count > tally.cleared
    usual = "reset" if is_fatal and XID_CLASSES[known.class_name].health is not Health.FAILED else known.class_name
    health, action, _ = XID_CLASSES[config.xid_classes.get(code, usual)]
    words = [known.meaning, *["fatal"] * is_fatal, *[f"{tally.count} times"] * (tally.count > 1)]
    return Problem(f"xid_{code}", action, health, f"Xid {code}: {', '.join(words)}.") if action else None


def fault_problem(fault: LoggedFault) -> Problem:
    health, action, detail = FAULT_KINDS[fault.reason]
    return Problem(fault.reason, action, health, detail)


def event_problems(state: HealthState, config: HealthConfig, device: str, unix_seconds: float) -> Iterator[Problem]:
    """A device's problems from events. One that leaves it ok is a notice, and is listed only for a while."""
    xids = standing_xids(state, device)
    found = [(xid_problem(config, code, tally), tally.last_timestamp_seconds) for code, tally in xids.items()]
    for fault in state.logged_faults.get(device, {}).values():
        if not (fault.reason == "fell_off_bus" and 79 in xids):  # the driver logs both lines for one fault
            found.append((fault_problem(fault), fault.timestamp_seconds))
    for problem, timestamp_seconds in found:
        if problem and (problem.health is not Health.OK or unix_seconds - timestamp_seconds < NOTICE_SECONDS):
            yield problem
