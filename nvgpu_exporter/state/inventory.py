"""Which GPUs the node has. A GPU is its UUID, because indexes and PCI addresses shift when one vanishes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count

from ..health.problems import EARLIER_BOOT, Now, OpenProblem
from ..health.rules.rule import Baseline
from ..model import STAND_IN_PREFIX, Gpu, Health
from ..model.pci import PciDevice
from ..model.raw import DriverState, RawGpu, RawRead, Status
from .problems import end_gpu_problems
from .records import HIDDEN, REMOVED, GpuRecord, TrackerState

MAX_REMOVED_GPUS = 64

Records = Mapping[str, GpuRecord]
Listing = list[tuple[Gpu, RawGpu | None]]
"""Each GPU's identity and status, with what was read of it."""


def take_inventory(
    state: TrackerState, read: RawRead, bus: Sequence[PciDevice] | None, now: Now
) -> tuple[TrackerState, Listing]:
    """Every GPU that the node should have, by index. `bus` is None while the PCI bus has not answered."""
    found, without_uuid = _split_by_uuid(read.gpus)
    devices = {device.slot: device for device in bus or ()}
    state = _expect_those_that_left(state, devices)
    has_shifted = _indexes_have_shifted(_expected(state), read.gpus)
    for uuid in found.keys() - _expected(state).keys():
        if stand_in := _nearest_stand_in(_expected(state), found[uuid], found):
            state = take_out(state, stand_in, REMOVED, "The GPU has given its UUID.", now)
    listed = {uuid: _listed(state, uuid, raw, devices, now) for uuid, raw in found.items()}
    state = state._replace(gpus={**state.gpus, **listed})

    silent = {uuid: record for uuid, record in _expected(state).items() if uuid not in found}
    is_foreign = _is_from_another_machine(silent.values(), listed.values(), without_uuid)
    candidates = {uuid: record for uuid, record in silent.items() if record.identity.is_stand_in or not is_foreign}
    matched, unmatched = _match(without_uuid, candidates, has_shifted)
    answers, listing = found | matched, Listing()
    for raw in unmatched:
        taken = {*state.gpus, *(gpu.uuid for gpu, _ in listing)}
        uuid = next(name for number in count(raw.index) if (name := f"{STAND_IN_PREFIX}{number}") not in taken)
        if raw.status is Status.UNREAD:  # nothing is known of it, so nothing is remembered
            listing.append((Gpu(uuid, raw.index, status=Status.UNREAD), raw))
        else:
            state, answers[uuid] = state.with_gpu(GpuRecord(Gpu(uuid, raw.index))), raw
    state = _locate_the_lost_gpu(state, answers, devices)

    shows_absences = answers.keys() != _expected(state).keys() and _shows_absences(read, state.gpus)
    if shows_absences and bus is not None:
        for uuid, (absence, why) in _innocent_absences(_expected(state), answers, bus, is_foreign).items():
            state = take_out(state, state.gpus[uuid]._replace(status=Status.GONE), absence, why, now)
    records = dict(state.gpus)
    for uuid, record in _expected(state).items():
        is_gone = shows_absences and (bus is not None or record.live.was_listed)
        status = answers[uuid].status if uuid in answers else Status.GONE if is_gone else Status.UNREAD
        records[uuid], gpu = _with_status(record, status, now)
        listing.append((gpu, answers.get(uuid)))
    return state._replace(gpus=records), sorted(listing, key=lambda pair: (pair[0].index, pair[1] is None))


def take_out(state: TrackerState, record: GpuRecord, absence: str, why: str, now: Now) -> TrackerState:
    """The GPU is no longer expected. Its record stays, so a fault that it had is still there if it comes back."""
    gpu = record.identity

    def ends(each: OpenProblem) -> bool:
        return gpu.is_stand_in or each.problem.reason in ("gone", "missing")

    record = record._replace(absence=absence, slot=record.slot if absence == HIDDEN else "")
    state = end_gpu_problems(state, record, ends, why, now)
    away = sorted((each for each in state.gpus.values() if each.absence), key=lambda each: -each.last_seen_seconds)
    dropped = {each.identity.uuid for each in away[MAX_REMOVED_GPUS:]} | ({gpu.uuid} if gpu.is_stand_in else set())
    return state._replace(gpus={uuid: each for uuid, each in state.gpus.items() if uuid not in dropped})


def _expected(state: TrackerState) -> Records:
    return {uuid: record for uuid, record in state.gpus.items() if not record.absence}


def _expect_those_that_left(state: TrackerState, devices: Mapping[str, PciDevice]) -> TrackerState:
    """A GPU is only hidden for as long as it is on the bus."""
    for record in state.gpus.values() if devices else ():
        if record.absence == HIDDEN and not record.is_removable and record.last_slot not in ("", *devices):
            state = state.with_gpu(record._replace(absence=""))
    return state


def _locate_the_lost_gpu(
    state: TrackerState, answers: Mapping[str, RawGpu], devices: Mapping[str, PciDevice]
) -> TrackerState:
    """A GPU that was lost before our first read gives no address. If one address is silent too, it is that one."""
    lost = [uuid for uuid, raw in answers.items() if raw.status is Status.LOST and not state.gpus[uuid].last_slot]
    if len(lost) != 1:
        return state
    silent = {slot for slot, each in devices.items() if not each.responds}
    silent -= {record.last_slot for record in _expected(state).values()}
    if len(silent) != 1:
        return state
    record, slot = state.gpus[lost[0]], silent.pop()
    identity = replace(record.identity, info={**record.identity.info, "pci_bus_id": f"{slot.upper():0>14}.0"})
    return state.with_gpu(record._replace(identity=identity, slot=slot))


def _listed(state: TrackerState, uuid: str, raw: RawGpu, devices: Mapping[str, PciDevice], now: Now) -> GpuRecord:
    """The record of a GPU that has given its UUID."""
    before = state.gpus.get(uuid) or GpuRecord(Gpu(uuid, raw.index), absence=REMOVED)
    record = before._replace(
        identity=_updated_identity(before.identity, raw),
        absence="",
        boot_id=state.node.boot_id,
        driver_version=state.node.driver_version,
        last_seen_seconds=now.unix_seconds,
        arrived_at=now.at if before.absence == REMOVED else before.arrived_at,
    )
    if "pci_bus_id" not in (raw.info or ()):
        return record
    slot = record.last_slot
    is_removable = devices[slot].is_removable if slot in devices else record.is_removable
    if (slot, is_removable) == (record.slot, record.is_removable):
        return record
    baseline = record.baseline if before.last_slot in ("", slot) else Baseline()  # another slot may have fewer lanes
    return record._replace(slot=slot, is_removable=is_removable, baseline=baseline)


def _split_by_uuid(raws: Iterable[RawGpu]) -> tuple[dict[str, RawGpu], list[RawGpu]]:
    """The GPUs that gave a UUID, and the indexes that gave none."""
    found: dict[str, RawGpu] = {}
    without_uuid = []
    for raw in raws:
        duplicate = found.get(raw.uuid)
        if raw.uuid and duplicate is None:
            found[raw.uuid] = raw
        elif raw.status is not Status.OK:
            without_uuid.append(raw)
        elif duplicate is None or duplicate.info != raw.info:  # else one GPU answered twice, as indexes shifted
            found[f"{STAND_IN_PREFIX}{raw.index}"] = raw
    return found, without_uuid


def _indexes_have_shifted(records: Records, raws: tuple[RawGpu, ...]) -> bool:
    before = {uuid: record.identity.index for uuid, record in records.items() if record.status is not Status.GONE}
    has_moved = any(raw.uuid and before.get(raw.uuid) != raw.index for raw in raws)
    return has_moved or sorted(before.values()) != sorted(raw.index for raw in raws)


def _nearest_stand_in(records: Records, new_gpu: RawGpu, found: Mapping[str, RawGpu]) -> GpuRecord | None:
    """A UUID that is new to us belongs to a GPU that had not given one, if there is any."""
    stand_ins = [record for uuid, record in records.items() if record.identity.is_stand_in and uuid not in found]
    return min(stand_ins, key=lambda record: abs(record.identity.index - new_gpu.index), default=None)


def _updated_identity(before: Gpu, raw: RawGpu) -> Gpu:
    """A call that fails for a moment must not change the labels of every series."""
    minor_number = before.minor_number if raw.minor_number is None else raw.minor_number
    name, info = raw.name or before.name, {**before.info, **(raw.info or {})}
    is_same = (raw.index, minor_number, name, info) == (before.index, before.minor_number, before.name, before.info)
    return before if is_same else Gpu(before.uuid, raw.index, minor_number, name, info=info)


def _match(without_uuid: list[RawGpu], silent: Records, has_shifted: bool) -> tuple[dict[str, RawGpu], list[RawGpu]]:
    """Matches each index that gave no UUID to the known GPU that fits it best. Also returns those left over."""

    def mismatch(raw: RawGpu, gpu: GpuRecord) -> tuple[int, ...]:
        was_gone, distance = gpu.status is Status.GONE, abs(gpu.identity.index - raw.index)
        if not has_shifted:
            return was_gone, distance
        # After a shift, a GPU's last status counts for more than its last index, so a fault stays with its GPU.
        is_unread = raw.status is Status.UNREAD
        is_hidden, was_hidden = raw.status is Status.NO_PERMISSION, gpu.status is Status.NO_PERMISSION
        is_as_before = gpu.status is (Status.OK if is_unread else raw.status)
        return is_hidden != was_hidden, was_gone, is_unread, not is_as_before, distance

    pairs = sorted((mismatch(raw, gpu), raw.index, uuid) for raw in without_uuid for uuid, gpu in silent.items())
    left = {raw.index: raw for raw in without_uuid}
    matched = {}
    for _, index, uuid in pairs:
        if index in left and uuid not in matched:
            matched[uuid] = left.pop(index)
    return matched, list(left.values())


def _shows_absences(read: RawRead, records: Records) -> bool:
    """Not while an index is unread, which could be any GPU, or while a listed GPU has yet to say which slot it has."""
    if read.driver.state is not DriverState.UP or len(read.gpus) < (read.driver.device_count or 0):
        return False
    for raw in read.gpus:
        is_partly_read = raw.status is Status.UNREAD or bool(raw.skipped_readings)
        if is_partly_read and not (raw.uuid in records and records[raw.uuid].slot):
            return False
    return bool(read.gpus) or read.stalled_seconds is None


def _is_from_another_machine(
    silent: Iterable[GpuRecord], listed: Iterable[GpuRecord], without_uuid: Iterable[RawGpu]
) -> bool:
    """As when a disk image is copied: every GPU that gave its UUID is new, and none of the old ones has."""
    old = [record for record in silent if not record.identity.is_stand_in]
    are_new = [record.arrived_at > EARLIER_BOOT for record in listed]
    have_left = all(record.arrived_at == EARLIER_BOOT and not record.slot for record in old)
    return bool(are_new) and all(are_new) and have_left and all(raw.status is not Status.UNREAD for raw in without_uuid)


def _innocent_absences(
    records: Records, answers: Mapping[str, RawGpu], bus: Sequence[PciDevice], is_foreign: bool
) -> dict[str, tuple[str, str]]:
    """By UUID: how and why a GPU that is not listed is away through no fault of its own."""
    listed = {records[uuid].last_slot: records[uuid] for uuid in answers}
    on_the_bus = {
        each.slot: each for each in bus if each.slot not in listed and (each.responds or each.is_passed_through)
    }

    def explain(record: GpuRecord, slot: str) -> tuple[str, str] | None:
        if slot and slot in listed and listed[slot].arrived_at > record.listed_at:
            return REMOVED, "Another GPU has taken its place."
        if slot in on_the_bus and on_the_bus[slot].is_passed_through:
            return HIDDEN, "The GPU was passed to a virtual machine."
        if slot in on_the_bus and not (record.live.was_listed or _has_failed_in_this_boot(record)):
            return HIDDEN, "The GPU answers on the PCI bus, and is hidden from this process."
        return None

    absent = {uuid: record for uuid, record in records.items() if uuid not in answers}
    spare = sorted((listed.keys() | on_the_bus.keys()) - {record.last_slot for record in absent.values()})
    found = {}
    for uuid, record in absent.items():
        why = explain(record, record.last_slot)
        if not why and record.last_slot in listed:  # the cards have moved, so its place can be at any address
            has_failed = bool(record.failures) and record.failures[-1].ended_at is None
            places = (slot for slot in spare if explain(record, slot) and (slot in listed or not has_failed))
            if place := next(places, ""):
                spare.remove(place)
                why = explain(record, place)
        if not why and record.is_removable and record.last_slot not in on_the_bus:
            why = HIDDEN, "The GPU was unplugged."
        if not why and is_foreign and not record.identity.is_stand_in:
            why = REMOVED, "The history is from another machine."
        if why:
            found[uuid] = why
    return found


def _has_failed_in_this_boot(record: GpuRecord) -> bool:
    failed = (each for each in record.problems if each.problem.health is Health.FAILED)
    return any(each.seen_at > EARLIER_BOOT and each.problem.reason != "missing" for each in failed)


def _with_status(record: GpuRecord, status: Status, now: Now) -> tuple[GpuRecord, Gpu]:
    """Time in which a GPU was not read counts apart from time in which it was down."""
    live = record.live
    if status is Status.UNREAD:
        since_at = now.at if live.unread_since_at is None else live.unread_since_at
        record = record._replace(live=live._replace(down_since_at=None, unread_since_at=since_at))
        return record, replace(record.identity, status=status, down_seconds=now.at - since_at)
    since_at = now.at if live.down_since_at is None else live.down_since_at
    is_listed, is_up = status is not Status.GONE, status is Status.OK
    live = live._replace(
        was_listed=live.was_listed or is_listed, down_since_at=None if is_up else since_at, unread_since_at=None
    )
    record = record._replace(status=status, listed_at=now.at if is_listed else record.listed_at, live=live)
    return record, record.identity if is_up else replace(record.identity, status=status, down_seconds=now.at - since_at)
