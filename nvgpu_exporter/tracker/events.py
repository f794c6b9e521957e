"""The list of events: adding to it, keeping it small, and naming the victims."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from ..model import Event, EventKind, Gpu, Health, Owner, Status
from ..model.redaction import redact_owner
from .state import Now, TrackerState

MAX_EVENTS = 1000
MAX_AGE_SECONDS = 365 * 86400
MAX_VICTIMS = 16
MAX_LINE_LENGTH = 400
OWNERS_VALID_SECONDS = 300.0
"""After this long without a read, the owners of the last read are no longer taken to be on the GPU."""
_FIRST_READ_WAIT_SECONDS = 30.0
"""How long an event waits for its victims if its GPU has never been read."""


def add_event(state: TrackerState, event: Event, now: Now, *, is_live: bool = False) -> TrackerState:
    """Fills in the id, the index and the boot.

    A fault that `is_live` has as victims the owners of the last read, and later those of the next read too. Both
    count, since a fault often ends the job that it hit.
    """
    last_id = state.events[-1].id if state.events else 0
    gpu = state.gpus.get(event.uuid)
    event = replace(
        event,
        id=max(last_id + 1, int(now.unix_seconds * 1e6)),
        index=gpu.index if gpu else None,
        victims=_recent_owners(state, event.uuid, now) if is_live else event.victims,
        kernel_line=event.kernel_line[:MAX_LINE_LENGTH],
        boot_id=state.boot_id,
    )
    events = (*_trimmed(state.events, now.unix_seconds), event)
    awaiting = (*state.awaiting_victims[-MAX_EVENTS:], event.id) if is_live else state.awaiting_victims
    return replace(state, events=events, awaiting_victims=awaiting)


def _trimmed(events: Sequence[Event], unix_seconds: float) -> Sequence[Event]:
    """Minor events go first, so that an application's Xids or a GPU that is often hot cannot push out a failure."""
    kept = [event for event in events if unix_seconds - event.timestamp_seconds < MAX_AGE_SECONDS]
    if len(kept) >= MAX_EVENTS:
        minor = [index for index, event in enumerate(kept) if event.health in (Health.OK, Health.DEGRADED)]
        del kept[minor[0] if len(minor) > MAX_EVENTS / 4 else 0]
    return kept[-(MAX_EVENTS - 1) :]


def latest_xid(state: TrackerState, uuid: str, reason: str, pci_address: str = "") -> Event | None:
    """The address is for a GPU that had no known UUID at the time."""
    for event in reversed(state.events):
        is_same_gpu = event.uuid == uuid if event.uuid else event.pci_address == pci_address
        if event.kind is EventKind.XID and event.reason == reason and is_same_gpu:
            return event
    return None


def _recent_owners(state: TrackerState, uuid: str, now: Now) -> tuple[Owner, ...]:
    is_recent = now.monotonic_seconds - state.last_read_seconds <= OWNERS_VALID_SECONDS
    return state.owners.get(uuid, ()) if is_recent else ()


def note_owners(state: TrackerState, gpus: Iterable[Gpu], labels: Collection[str], now: Now) -> TrackerState:
    """A GPU whose processes cannot be listed keeps its last owners: they are the ones to warn."""
    owners = {}
    for gpu in gpus:
        seen = _owners_of(gpu, labels)
        if gpu.processes is not None:
            owners[gpu.uuid] = _joined(seen)
        elif seen or gpu.uuid in state.owners:
            owners[gpu.uuid] = _joined([*_recent_owners(state, gpu.uuid, now), *seen])
    return replace(state, owners=owners, last_read_seconds=now.monotonic_seconds)


def _owners_of(gpu: Gpu, labels: Collection[str]) -> list[Owner]:
    running = [workload.owner for workload in gpu.workloads if workload.processes and not workload.is_system]
    return running + [redact_owner(allocation.owner, labels) for allocation in gpu.allocations]


def _joined(owners: Sequence[Owner]) -> tuple[Owner, ...]:
    """Without an owner that says no more than another does, such as the allocation of a pod that has a process."""
    named = [owner for owner in dict.fromkeys(owners) if any(owner)][: 2 * MAX_VICTIMS]
    labels = {owner: {(name, value) for name, value in owner._asdict().items() if value} for owner in named}
    fullest = (owner for owner, own in labels.items() if not any(own < other for other in labels.values()))
    return tuple(fullest)[:MAX_VICTIMS]


def name_victims(state: TrackerState, gpus: Sequence[Gpu], now: Now) -> TrackerState:
    """Adds the owners of this read to the events that wait for them, and to their problems."""
    if not state.awaiting_victims:
        return state
    read = {gpu.uuid for gpu in gpus if gpu.status is not Status.UNREAD and "processes" not in gpu.skipped_readings}
    is_starting = state.node_facts.driver.reason == "starting"
    listed = {gpu.uuid for gpu in gpus}
    events, histories, awaiting = list(state.events), dict(state.gpus), []
    waiting = set(state.awaiting_victims)
    for index, event in enumerate(events):
        if event.id not in waiting:
            continue
        is_unread = event.uuid not in state.owners and event.uuid not in read and (is_starting or event.uuid in listed)
        if is_unread and abs(now.unix_seconds - event.timestamp_seconds) < _FIRST_READ_WAIT_SECONDS:
            awaiting.append(event.id)
            continue
        victims = _joined([*event.victims, *state.owners.get(event.uuid, ())])
        events[index] = replace(event, victims=victims)
        if event.kind is EventKind.PROBLEM and (gpu := histories.get(event.uuid)):
            problems = tuple(replace(p, victims=victims) if p.reason == event.reason else p for p in gpu.problems)
            histories[gpu.uuid] = replace(gpu, problems=problems)
    return replace(state, events=tuple(events), gpus=histories, awaiting_victims=tuple(awaiting))


def place_events(state: TrackerState) -> TrackerState:
    """Names the GPU in the events of this boot that came before it was first read, such as by its PCI address."""

    def placed(event: Event) -> Event:
        if event.index is not None or event.boot_id != state.boot_id:
            return event
        gpu = state.gpus.get(event.uuid or state.health.uuid_by_slot.get(event.pci_address, ""))
        return replace(event, uuid=gpu.uuid, index=gpu.index) if gpu else event

    return replace(state, events=tuple(map(placed, state.events)))


def finished_events(state: TrackerState) -> tuple[Event, ...]:
    """Those before the first that waits for its victims, so that an output that handles each id once sees them."""
    if not state.awaiting_victims:
        return state.events
    return tuple(event for event in state.events if event.id < state.awaiting_victims[0])
