"""Which GPUs the node has, or had. They are known by UUID, because indexes shift when one vanishes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import count

from ..model import STAND_IN_PREFIX, Gpu
from ..model.raw import DriverState, RawGpu, RawRead, Status


@dataclass(frozen=True, slots=True)
class KnownGpu:
    """A GPU that the node is expected to have."""

    identity: Gpu
    """Its UUID, index, minor number, name and `info`."""
    status: Status = Status.OK
    """The last one that said something about it, so never UNREAD."""
    down_since_seconds: float | None = None
    unread_since_seconds: float | None = None
    only_from_disk: bool = False
    """The history names it, and the driver has not yet listed it to this process."""


Inventory = Mapping[str, KnownGpu]
"""By UUID. A GPU that has never given one has a stand-in, such as `unknown-4`."""


def take_inventory(
    inventory: Inventory, read: RawRead, now_seconds: float
) -> tuple[Inventory, list[tuple[Gpu, RawGpu | None]]]:
    """The new inventory, and every GPU's identity and status, by index, with what was read of it."""
    found, without_uuid = _split_by_uuid(read.gpus)
    has_shifted = _indexes_have_shifted(inventory, read.gpus)
    known = dict(inventory)
    for uuid, raw in found.items():
        if uuid not in known and (stand_in := _nearest_stand_in(known, raw, found)):
            del known[stand_in]
        before = known.get(uuid) or KnownGpu(Gpu(uuid, raw.index))
        known[uuid] = replace(before, identity=_updated_identity(before.identity, raw))

    silent = {uuid: gpu for uuid, gpu in known.items() if uuid not in found}
    matched, unmatched = _match(without_uuid, silent, has_shifted)
    answers = found | matched
    gpus: list[tuple[Gpu, RawGpu | None]] = []
    for raw in unmatched:
        taken = {*known, *(gpu.uuid for gpu, _ in gpus)}
        stand_in = next(name for number in count(raw.index) if (name := f"{STAND_IN_PREFIX}{number}") not in taken)
        if raw.status is Status.UNREAD:  # nothing is known of it, so nothing is remembered
            gpus.append((Gpu(stand_in, raw.index, status=Status.UNREAD), raw))
        else:
            known[stand_in], answers[stand_in] = KnownGpu(Gpu(stand_in, raw.index)), raw

    absent = Status.GONE if _shows_absences(read, inventory) else Status.UNREAD
    for uuid, gpu in known.items():
        answer = answers.get(uuid)
        known[uuid], now = _with_status(gpu, answer.status if answer else absent, now_seconds)
        gpus.append((now, answer))
    return known, sorted(gpus, key=lambda pair: (pair[0].index, pair[1] is None))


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


def _indexes_have_shifted(inventory: Inventory, raws: tuple[RawGpu, ...]) -> bool:
    before = {uuid: gpu.identity.index for uuid, gpu in inventory.items() if gpu.status is not Status.GONE}
    has_moved = any(raw.uuid and before.get(raw.uuid) != raw.index for raw in raws)
    return has_moved or sorted(before.values()) != sorted(raw.index for raw in raws)


def _nearest_stand_in(known: Inventory, new_gpu: RawGpu, found: Mapping[str, RawGpu]) -> str | None:
    """A UUID that is new to us belongs to a GPU that had not given one, if there is any."""
    stand_ins = [gpu.identity for uuid, gpu in known.items() if gpu.identity.is_stand_in and uuid not in found]
    return min(stand_ins, key=lambda gpu: abs(gpu.index - new_gpu.index)).uuid if stand_ins else None


def _updated_identity(before: Gpu, raw: RawGpu) -> Gpu:
    """A call that fails for a moment must not change the labels of every series."""
    minor_number = before.minor_number if raw.minor_number is None else raw.minor_number
    return Gpu(before.uuid, raw.index, minor_number, raw.name or before.name, info={**before.info, **(raw.info or {})})


def _match(without_uuid: list[RawGpu], silent: Inventory, has_shifted: bool) -> tuple[dict[str, RawGpu], list[RawGpu]]:
    """Matches each index that gave no UUID to the known GPU that fits it best. Also returns those left over."""

    def mismatch(raw: RawGpu, gpu: KnownGpu) -> tuple[int, ...]:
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


def _shows_absences(read: RawRead, inventory: Inventory) -> bool:
    """Not while an index is unread, which could be any GPU, or while a new GPU has yet to say whose slot it has."""
    if read.driver.state is not DriverState.UP or len(read.gpus) < (read.driver.device_count or 0):
        return False
    for raw in read.gpus:
        is_partly_read = raw.status is Status.UNREAD or bool(raw.skipped_readings)
        known_info = inventory[raw.uuid].identity.info if raw.uuid in inventory else {}
        if is_partly_read and "pci_bus_id" not in {**known_info, **(raw.info or {})}:
            return False
    return bool(read.gpus) or read.stalled_seconds is None


def _with_status(known: KnownGpu, status: Status, now_seconds: float) -> tuple[KnownGpu, Gpu]:
    """Time in which a GPU was not read counts apart from time in which it was down."""
    if status is Status.OK:
        return KnownGpu(known.identity), known.identity
    if status is Status.UNREAD:
        since = now_seconds if known.unread_since_seconds is None else known.unread_since_seconds
        known = replace(known, down_since_seconds=None, unread_since_seconds=since)
    else:
        since = now_seconds if known.down_since_seconds is None else known.down_since_seconds
        known = KnownGpu(known.identity, status, since, None, known.only_from_disk and status is Status.GONE)
    return known, replace(known.identity, status=status, down_seconds=now_seconds - since)
