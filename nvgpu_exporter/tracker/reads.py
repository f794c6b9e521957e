"""The tracker's main step: from the state and one read to the next state, the snapshot and the new events."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ..billing.accounting import account
from ..health.evaluate import evaluate
from ..health.node_rules import NodeFacts
from ..host.pci import PciDevice
from ..model import DriverState, Event, EventKind, Gpu, Snapshot
from ..model.owner_facts import OwnerFacts
from ..model.raw import RawRead
from .counters import GpuCounters, add_readings
from .events import add_event, finished_events, name_victims, note_owners, place_events
from .gpu_history import note_gpus, remove_gpus, removed_on_purpose
from .inventory import take_inventory
from .problems import note_verdicts, with_history
from .state import Now, TrackerConfig, TrackerState

EVENTS_IN_SNAPSHOT = 50


class Observation(NamedTuple):
    """One read of the driver, and what the host said at the same time."""

    read: RawRead
    owners: OwnerFacts = OwnerFacts()
    pci_devices: tuple[PciDevice, ...] = ()


def advance(
    state: TrackerState, config: TrackerConfig, seen: Observation, now: Now
) -> tuple[TrackerState, Snapshot, tuple[Event, ...]]:
    """The events are those that no earlier call has returned. The caller fills in the read's duration and sources."""
    read, before = seen.read, state
    state = replace(state, node_facts=NodeFacts(read.driver, read.stalled_seconds, seen.pci_devices))
    state = _note_driver_version(state, read.driver.version, now)
    state, gpus = _list_gpus(state, config, seen, now)

    was_released = read.releases != state.releases
    accounting, gpus = account(
        state.accounting, gpus, seen.owners, now.monotonic_seconds, config.accounting, released=was_released
    )
    health, gpus, verdict = evaluate(state.health, config.health, gpus, state.node_facts, *now)
    state = replace(state, accounting=accounting, health=health, releases=read.releases)
    if state.gpus.keys() != before.gpus.keys() or health.uuid_by_slot != before.health.uuid_by_slot:
        state = place_events(state)
    state = note_verdicts(state, config, gpus, verdict, now)
    state = name_victims(note_owners(state, gpus, config.accounting.labels, now), gpus, now)

    gpus = tuple(with_history(gpu, state) for gpu in gpus)
    if read.driver.state is DriverState.RELEASED:  # a problem that stands must not seem to end, and then page again
        gpus = tuple(gpu for gpu in gpus if gpu.verdict)
    events = finished_events(state)
    snapshot = Snapshot(
        config.node,
        config.source,
        now.unix_seconds,
        0.0,
        read.driver,
        gpus,
        seen.owners.sources,
        read.worker_restarts,
        read.worker_errors,
        read.stalled_seconds,
        verdict,
        events[-EVENTS_IN_SNAPSHOT:],
    )
    if not events or events[-1].id <= state.last_reported_id:
        return state, snapshot, ()
    new = tuple(event for event in events if event.id > state.last_reported_id)
    return replace(state, last_reported_id=events[-1].id), snapshot, new


def _note_driver_version(state: TrackerState, version: str, now: Now) -> TrackerState:
    if version and state.driver_version not in ("", version):
        detail = f"The driver changed from {state.driver_version} to {version}."
        state = add_event(state, Event(0, now.unix_seconds, EventKind.DRIVER, detail), now)
    return replace(state, driver_version=version or state.driver_version)


def _list_gpus(
    state: TrackerState, config: TrackerConfig, seen: Observation, now: Now
) -> tuple[TrackerState, Sequence[Gpu]]:
    """Every GPU that the node should have, with its readings."""
    inventory, pairs = take_inventory(state.inventory, seen.read, now.monotonic_seconds)
    removed = dict.fromkeys(state.inventory.keys() - inventory.keys(), "The GPU has given its UUID.")
    state = replace(state, inventory=inventory)
    removed |= removed_on_purpose(state, [gpu for gpu, _ in pairs], seen.pci_devices)
    counters, gpus = dict(state.counters), []
    for gpu, raw in pairs:
        if gpu.uuid not in removed:
            own = counters.get(gpu.uuid) or GpuCounters()
            counters[gpu.uuid], gpu = add_readings(own, gpu, raw, now.monotonic_seconds, config.peak_window_seconds)
            gpus.append(gpu)
    state = remove_gpus(replace(state, counters=counters), config, removed, now)
    return note_gpus(state, gpus, now), gpus
