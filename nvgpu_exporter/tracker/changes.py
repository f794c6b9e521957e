"""The tracker's steps that need no read: an Xid, a release, a boot, and a request from `clear`."""

from __future__ import annotations

from dataclasses import replace

from ..health import clearing
from ..health.evaluate import evaluate
from ..health.events import OTHER_CODE, fault_problem, record_event, xid_problem
from ..health.state import XidTally
from ..health.xids import UNKNOWN_XID, XIDS
from ..history.saved import ClearRequest
from ..host.pci import slot_of
from ..model import Event, EventKind, Health, Problem, Status
from ..model.raw import LoggedFault, XidEvent
from .events import MAX_LINE_LENGTH, add_event, latest_xid
from .gpu_history import remove_gpus
from .problems import end_problems, note_verdicts
from .state import Now, TrackerConfig, TrackerState

_REMEMBERED_REQUESTS = 64


def note_report(
    state: TrackerState, config: TrackerConfig, report: XidEvent | LoggedFault, now: Now, *, is_live: bool = True
) -> TrackerState:
    """Counts an Xid or a logged fault, and judges it at once. If it is not live, nobody knows who it hit."""
    before = state.health
    health, begins_burst = record_event(before, report)
    state = replace(state, health=health)
    slot = slot_of(report.pci_bus_id)
    device = (report.uuid if isinstance(report, XidEvent) else "") or health.uuid_by_slot.get(slot, slot)
    event = Event(0, report.timestamp_seconds, EventKind.XID, "", kernel_line=report.line, pci_address=slot)
    event = replace(event, uuid="" if device == slot else device)

    if isinstance(report, LoggedFault):
        if not begins_burst:
            return state
        event = _describing(event, fault_problem(report))
    else:
        tallies = health.xids.get(device, {})
        code = report.code if report.code in tallies else OTHER_CODE
        if code not in tallies:
            return state
        earlier = {**before.xids.get(slot, {}), **before.xids.get(device, {})}  # this report may have placed the slot
        old, new = earlier.get(code, XidTally()), tallies[code]
        only_counted = Problem(f"xid_{code}", "", Health.OK, "")
        problem = xid_problem(config.health, code, new) or only_counted
        meaning = XIDS.get(code, UNKNOWN_XID).meaning
        event = _describing(
            replace(event, times=new.count - old.count), replace(problem, detail=f"Xid {code}: {meaning}.")
        )
        is_first_since_cleared = old.count <= old.cleared < new.count
        has_turned_fatal = old.fatal_count <= old.cleared < new.fatal_count
        if not (begins_burst or is_first_since_cleared or has_turned_fatal):
            return _add_to_burst(state, event)
        event = replace(event, times=report.times)
    state = add_event(state, event, now, is_live=is_live)
    return _judge_without_a_read(state, config, now)


def _describing(event: Event, problem: Problem) -> Event:
    return replace(event, detail=problem.detail, reason=problem.reason, action=problem.action, health=problem.health)


def _add_to_burst(state: TrackerState, more: Event) -> TrackerState:
    """A burst is one event, however many Xids it has and however many sources report them."""
    first = latest_xid(state, more.uuid, more.reason, more.pci_address)
    if first is None:
        return state
    line = first.kernel_line or more.kernel_line[:MAX_LINE_LENGTH]
    burst = replace(first, times=first.times + more.times, kernel_line=line)
    return replace(state, events=tuple([burst if event is first else event for event in state.events]))


def _judge_without_a_read(state: TrackerState, config: TrackerConfig, now: Now) -> TrackerState:
    """So that a problem is on disk at once, even if nobody reads the GPUs, or the next read hangs."""
    unread = [replace(gpu.identity, status=Status.UNREAD) for gpu in state.inventory.values()]
    _, gpus, verdict = evaluate(state.health, config.health, unread, state.node_facts, *now)
    return note_verdicts(state, config, gpus, verdict, now)


def note_release(state: TrackerState, config: TrackerConfig, now: Now) -> TrackerState:
    """The GPUs may be reset now. An Xid that comes afterwards stands, since the reset may have failed."""
    event = Event(0, now.unix_seconds, EventKind.RELEASE, "The exporter released the driver.")
    state = add_event(
        replace(state, repairs=state.repairs + 1, health=clearing.after_release(state.health)), event, now
    )
    return end_problems(
        state, config, lambda _, problem: clearing.ends_at_release(problem), "Cleared by a release.", now
    )


def note_first_start(state: TrackerState, config: TrackerConfig, now: Now, recent_seconds: float) -> TrackerState:
    """Call it after reading what the kernel logged before there was a history.

    Nothing says whether a GPU was reset since. So an Xid that asks for a reset stands only if it is recent.
    """

    def ends(device: str, problem: Problem) -> bool:
        xid = latest_xid(state, device, problem.reason, device)
        is_recent = xid is not None and abs(now.unix_seconds - xid.timestamp_seconds) < recent_seconds
        return clearing.ends_at_release(problem) and not is_recent

    return end_problems(state, config, ends, "The GPU may have been reset since.", now)


def note_boot(
    state: TrackerState, config: TrackerConfig, boot_id: str, booted_unix_seconds: float, now: Now
) -> TrackerState:
    """Does nothing within one boot. Where either boot's id is unknown, nothing is cleared."""
    last_boot_id = state.boot_id
    if boot_id in ("", last_boot_id):
        return state
    when = max([booted_unix_seconds, *(event.timestamp_seconds for event in state.events[-1:])])
    event = Event(0, min(when, now.unix_seconds), EventKind.BOOT, "The node booted.")
    state = add_event(replace(state, boot_id=boot_id), event, now)
    if not last_boot_id:
        return state
    state = end_problems(state, config, lambda _, problem: clearing.ends_at_boot(problem), "Cleared by a reboot.", now)
    stand_ins = [uuid for uuid, gpu in state.inventory.items() if gpu.identity.is_stand_in]
    state = remove_gpus(state, config, dict.fromkeys(stand_ins, "Cleared by a reboot."), now)
    return replace(state, repairs=state.repairs + 1, health=clearing.after_boot(state.health))


def note_clear(state: TrackerState, config: TrackerConfig, request: ClearRequest, now: Now) -> TrackerState:
    """Withdraws all problems of a GPU, or of the node. What a reading still shows comes back."""
    if request.id in state.done_requests:
        return state
    uuid, now = request.uuid, now._replace(unix_seconds=request.timestamp_seconds)
    detail = "An operator ran `clear`" + (f": {request.note[:200]}" if request.note else ".")
    state = add_event(state, Event(0, now.unix_seconds, EventKind.CLEAR, detail, uuid), now)
    state = replace(state, done_requests=(*state.done_requests[-_REMEMBERED_REQUESTS:], request.id))
    history = state.gpus.get(uuid)
    gpu_uuids = {*state.gpus, *state.health.uuid_by_slot.values()}

    def ends(device: str, _: Problem) -> bool:
        return device == uuid if uuid else device not in gpu_uuids

    state = end_problems(state, config, ends, "Cleared by an operator.", now)
    if history is None:
        return state
    gpus = {**state.gpus, uuid: replace(state.gpus[uuid], recent_failures=())}
    state = replace(state, gpus=gpus, health=clearing.without_link_baseline(state.health, uuid))
    if any(problem.reason in clearing.ABSENT_REASONS for problem in history.problems):
        state = remove_gpus(state, config, {uuid: "Cleared by an operator."}, now)
    return state
