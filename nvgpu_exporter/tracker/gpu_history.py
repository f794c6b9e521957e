"""Keeps each GPU's `GpuHistory` up to date, and decides which absent GPUs the node should no longer have."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..health.clearing import after_removal, is_permanent, without_link_baseline
from ..host.pci import PciDevice, slot_of
from ..model import STAND_IN_PREFIX, Gpu, GpuHistory, Problem, Status
from .events import MAX_AGE_SECONDS
from .problems import end_problems
from .state import Now, TrackerConfig, TrackerState

MAX_REMOVED_GPUS = 64
_RENEW_SECONDS = 600.0
_ERROR_COUNTS = ("ecc_errors_total.", "remapped_rows_total.", "row_remap_", "retired_pages_total.")
_OFTEN_RISING = "ecc_errors_total.corrected"
"""These wait for the next renewal, since every change is a write to disk."""


def _slot(gpu: Gpu | GpuHistory) -> str:
    return slot_of(gpu.info.get("pci_bus_id", ""))


def note_gpus(state: TrackerState, gpus: Sequence[Gpu], now: Now) -> TrackerState:
    histories, health = dict(state.gpus), state.health
    for gpu in gpus:
        before = histories.get(gpu.uuid)
        if gpu.uuid not in state.inventory or (before and gpu.status in (Status.UNREAD, Status.GONE)):
            continue
        before = before or GpuHistory(gpu.uuid, gpu.index)
        histories[gpu.uuid] = _renewed(before, gpu, state, now)
        if before.info is not histories[gpu.uuid].info and _slot(before) not in ("", _slot(gpu)):
            health = without_link_baseline(health, gpu.uuid)  # another slot may have fewer lanes
    return replace(state, gpus=histories, health=health)


def _renewed(before: GpuHistory, gpu: Gpu, state: TrackerState, now: Now) -> GpuHistory:
    """The same object unless something is new."""
    counts = {key: value for key, value in gpu.readings.items() if key.startswith(_ERROR_COUNTS)}
    known = before.error_counts
    if (
        (before.index, before.minor_number, before.name, before.info)
        == (gpu.index, gpu.minor_number, gpu.name, gpu.info)
        and (before.boot_id, before.driver_version, before.removed) == (state.boot_id, state.driver_version, False)
        and all(
            key in known and (known[key] == count or key.startswith(_OFTEN_RISING)) for key, count in counts.items()
        )
        and abs(now.unix_seconds - before.last_seen_seconds) < _RENEW_SECONDS
    ):
        return before
    return replace(
        before,
        index=gpu.index,
        minor_number=gpu.minor_number,
        name=gpu.name or before.name,
        info={**before.info, **gpu.info},
        driver_version=state.driver_version,
        boot_id=state.boot_id,
        last_seen_seconds=now.unix_seconds,
        error_counts={**known, **counts},
        removed=False,
    )


def removed_on_purpose(state: TrackerState, gpus: Sequence[Gpu], bus: Sequence[PciDevice]) -> dict[str, str]:
    """The GPUs that the driver no longer lists through no fault of theirs, each with a sentence that says why."""
    gone = [gpu for gpu in gpus if gpu.status is Status.GONE and gpu.uuid in state.gpus]
    if not gone:
        return {}
    listed = [gpu for gpu in gpus if gpu.status is not Status.GONE]
    taken_slots = {_slot(gpu) for gpu in listed} - {""}
    on_the_bus = {device.slot: device for device in bus}
    was_here_before = {state.gpus[gpu.uuid].boot_id != state.boot_id for gpu in gone} == {True}
    has_only_new_gpus = bool(listed) and all(gpu.up and gpu.uuid not in state.gpus for gpu in listed)
    removed = {}
    for gpu in gone:
        history, device = state.gpus[gpu.uuid], on_the_bus.get(_slot(gpu))
        was_fine_at_last_exit = (
            state.inventory[gpu.uuid].only_from_disk and history.boot_id == state.boot_id and not history.problems
        )
        if _slot(gpu) in taken_slots:
            removed[gpu.uuid] = "Another GPU has taken its slot."
        elif was_here_before and has_only_new_gpus:  # as when a disk image is copied
            removed[gpu.uuid] = "The history is from another machine."
        elif device and device.is_passed_through:
            removed[gpu.uuid] = "The GPU was passed to a virtual machine."
        elif device and device.responds and was_fine_at_last_exit:
            removed[gpu.uuid] = "The GPU is hidden from this process."
    return removed


def remove_gpus(state: TrackerState, config: TrackerConfig, why: Mapping[str, str], now: Now) -> TrackerState:
    """Their history stays, so one that needs replacing still does if it comes back."""
    if not why:
        return state
    for uuid, sentence in why.items():

        def ends(device: str, problem: Problem, uuid: str = uuid) -> bool:
            return device == uuid and not is_permanent(problem)

        slot = _slot(state.gpus[uuid]) if uuid in state.gpus else ""
        state = end_problems(
            replace(state, health=after_removal(state.health, uuid, slot)), config, ends, sentence, now
        )
        histories = dict(state.gpus)
        if (history := histories.pop(uuid, None)) and not uuid.startswith(STAND_IN_PREFIX):
            histories[uuid] = replace(history, removed=True)
        state = replace(state, gpus=histories)
    former = sorted((gpu for gpu in state.gpus.values() if gpu.removed), key=lambda gpu: -gpu.last_seen_seconds)
    recent = [gpu for gpu in former if now.unix_seconds - gpu.last_seen_seconds < MAX_AGE_SECONDS]
    dropped = {gpu.uuid for gpu in former[min(len(recent), MAX_REMOVED_GPUS) :]}
    return replace(
        state,
        gpus={uuid: gpu for uuid, gpu in state.gpus.items() if uuid not in dropped},
        inventory={uuid: gpu for uuid, gpu in state.inventory.items() if uuid not in why},
    )
