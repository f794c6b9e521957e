"""The list of events: adding to it, keeping it small, joining two of them, and naming the victims."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from ..health.problems import Now
from ..health.reports import BURST_GAP_SECONDS
from ..model import Event, EventKind, Gpu, Health, Owner, Status
from ..model.redaction import redact_owner
from .records import GpuRecord, TrackerState

MAX_EVENTS = 1000
EVENTS_IN_SNAPSHOT = 50
MAX_VICTIMS = 16
_OWNERS_VALID_SECONDS = 300.0
"""After this long without a read, the owners of the last read are no longer taken to be on the GPU."""
_FIRST_READ_WAIT_SECONDS = 30.0
"""How long an event waits for its victims if its GPU has never been read."""


def add_events(state: TrackerState, events: Iterable[Event], now: Now, *, is_live: bool = False) -> TrackerState:
    """Fills in the id, the index and the boot. If they are live, the next read adds its owners to their victims."""
    last_id, added = state.events[-1].id if state.events else 0, []
    for event in events:
        last_id, record = max(last_id + 1, int(now.unix_seconds * 1e6)), state.gpus.get(event.uuid)
        index = record.identity.index if record else None
        added.append(replace(event, id=last_id, index=index, boot_id=state.node.boot_id))
    if not added:
        return state
    waiting = [event.id for event in added if is_live and event.kind in (EventKind.XID, EventKind.PROBLEM)]
    awaiting = (*state.awaiting_victims, *waiting)[-MAX_EVENTS:]
    return state._replace(events=_trimmed((*state.events, *added)), awaiting_victims=awaiting)


def _is_failure(event: Event) -> bool:
    return event.health is Health.FAILED and event.kind is EventKind.PROBLEM


def _trimmed(events: tuple[Event, ...]) -> tuple[Event, ...]:
    """By number and never by age, since the clock can be wrong. A tenth goes at once, so that a storm costs little.

    Minor events go first: an application's Xids, or a GPU that is often hot, must not push out a failure.
    """
    if len(events) <= MAX_EVENTS:
        return events
    excess = len(events) - MAX_EVENTS * 9 // 10
    older = events[: -EVENTS_IN_SNAPSHOT * 2]
    is_minor = (Health.OK, Health.DEGRADED).__contains__
    by_worth = sorted(older, key=lambda event: (not is_minor(event.health), _is_failure(event)))
    dropped = {event.id for event in by_worth[:excess]}
    return tuple(event for event in events if event.id not in dropped)


def merge_events(ours: Sequence[Event], theirs: Sequence[Event]) -> tuple[Event, ...]:
    """What both lists have stays once, as `theirs` has it."""
    our_ids = {event.id for event in ours}
    unmatched: dict[tuple[object, ...], list[Event]] = {}
    for event in theirs:
        if event.id not in our_ids:
            unmatched.setdefault((event.kind, event.reason, event.boot_id), []).append(event)
    merged = {event.id: event for event in theirs}
    for event in ours:
        similar = [] if event.id in merged else unmatched.get((event.kind, event.reason, event.boot_id), [])
        if twin := next((other for other in similar if _is_twin(event, other)), None):
            similar.remove(twin)
        else:
            merged[event.id] = event
    return _trimmed(tuple(merged[number] for number in sorted(merged)))


def _is_twin(one: Event, other: Event) -> bool:
    """Whether two exporters have each recorded the same thing."""
    is_same_device = one.uuid == other.uuid if one.uuid and other.uuid else one.pci_address == other.pci_address
    is_same_time = abs(one.timestamp_seconds - other.timestamp_seconds) <= BURST_GAP_SECONDS
    return is_same_device and (is_same_time or one.kind is EventKind.BOOT)


def place_events(state: TrackerState, record: GpuRecord) -> TrackerState:
    """Names the GPU in the events of this boot that came before it was first listed."""
    gpu = record.identity

    def placed(event: Event) -> Event:
        if event.index is not None or event.boot_id != state.node.boot_id:
            return event
        is_its_own = event.uuid == gpu.uuid if event.uuid else event.pci_address == record.slot != ""
        return replace(event, uuid=gpu.uuid, index=gpu.index) if is_its_own else event

    return state._replace(events=tuple(map(placed, state.events)))


def finished_events(state: TrackerState) -> tuple[Event, ...]:
    """Those before the first that waits for its victims, so that an output that handles each id once sees them."""
    if not state.awaiting_victims:
        return state.events
    return tuple(event for event in state.events if event.id < state.awaiting_victims[0])


def events_for_snapshot(state: TrackerState) -> tuple[Event, ...]:
    """The latest. The start of a failure that is still open is never pushed out."""
    events = finished_events(state)
    records = {"": state.node.problems} | {uuid: record.problems for uuid, record in state.gpus.items()}
    failed = {
        (uuid, each.problem.reason)
        for uuid, problems in records.items()
        for each in problems
        if each.problem.health is Health.FAILED
    }
    if not failed or len(events) <= EVENTS_IN_SNAPSHOT:
        return events[-EVENTS_IN_SNAPSHOT:]
    starts = {(event.uuid, event.reason): event for event in events if _is_failure(event)}
    kept = sorted((event for key, event in starts.items() if key in failed), key=lambda event: event.id)
    shown = {event.id: event for event in kept[-EVENTS_IN_SNAPSHOT // 2 :]}
    for event in reversed(events):
        if len(shown) < EVENTS_IN_SNAPSHOT:
            shown[event.id] = event
    return tuple(shown[number] for number in sorted(shown))


def recent_owners(state: TrackerState, record: GpuRecord | None, now: Now) -> tuple[Owner, ...]:
    """Those of the last read, unless that was long ago."""
    is_recent = record and now.at - state.read_at <= _OWNERS_VALID_SECONDS
    return (record.live.owners or ()) if record and is_recent else ()


def owners_now(
    state: TrackerState, record: GpuRecord, gpu: Gpu, labels: Collection[str], now: Now
) -> tuple[Owner, ...] | None:
    """A GPU whose processes cannot be listed keeps its last owners: they are the ones to warn."""
    running = [workload.owner for workload in gpu.workloads if workload.processes and not workload.is_system]
    seen = running + [redact_owner(allocation.owner, labels) for allocation in gpu.allocations]
    if gpu.processes is not None:
        return joined(seen)
    return joined([*recent_owners(state, record, now), *seen]) if seen or record.live.owners is not None else None


def joined(owners: Iterable[Owner]) -> tuple[Owner, ...]:
    """Without an owner that says no more than another does, such as the allocation of a pod that has a process."""
    named = [owner for owner in dict.fromkeys(owners) if any(owner)][: 2 * MAX_VICTIMS]
    if len(named) <= 1:
        return tuple(named)
    labels = {owner: {(number, value) for number, value in enumerate(owner) if value} for owner in named}
    fullest = (owner for owner, own in labels.items() if not any(own < other for other in labels.values()))
    return tuple(fullest)[:MAX_VICTIMS]


def name_victims(state: TrackerState, gpus: Sequence[Gpu], now: Now) -> TrackerState:
    """Adds the owners of this read to the events that wait for them, and to their problems.

    The owners of the read before count too, since a fault often ends the job that it hit.
    """
    if not state.awaiting_victims:
        return state
    unread = {gpu.uuid for gpu in gpus if gpu.status is Status.UNREAD or "processes" in gpu.skipped_readings}
    is_starting = state.node_facts.driver.reason == "starting"
    events, records, waiting, still_waiting = list(state.events), dict(state.gpus), set(state.awaiting_victims), []
    for number, event in enumerate(events):
        if event.id not in waiting:
            continue
        record = records.get(event.uuid)
        owners = record.live.owners if record else None
        is_early = abs(now.unix_seconds - event.timestamp_seconds) < _FIRST_READ_WAIT_SECONDS
        if owners is None and is_early and (is_starting or event.uuid in unread):
            still_waiting.append(event.id)
        elif record and owners:
            events[number] = replace(event, victims=joined([*event.victims, *owners]))
            problems = (
                each._replace(problem=replace(each.problem, victims=joined([*each.problem.victims, *owners])))
                if each.problem.reason == event.reason
                else each
                for each in record.problems
            )
            records[event.uuid] = record._replace(problems=tuple(problems))
    return state._replace(events=tuple(events), gpus=records, awaiting_victims=tuple(still_waiting))
