"""Which GPUs the node has, or had. They are known by UUID, because indexes shift when one vanishes."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import count

from ..model import STAND_IN_PREFIX, Gpu
from ..model.raw import DriverState, RawGpu, RawRead, Status


class Inventory:
    def __init__(self) -> None:
        self._known: dict[str, Gpu] = {}
        self._down_since: dict[str, tuple[Status, float]] = {}

    def take(self, read: RawRead, now_seconds: float) -> list[tuple[Gpu, RawGpu | None]]:
        """Every GPU's identity and status, by index, with what was read of it."""
        found: dict[str, RawGpu] = {}
        nameless = []
        for raw in read.gpus:
            twin = found.get(raw.uuid)
            if raw.uuid and twin is None:
                found[raw.uuid] = raw
            elif raw.status is not Status.OK:
                nameless.append(raw)
            elif twin is None or twin.info != raw.info:  # else one GPU answered twice, while indexes were shifting
                found[_placeholder(raw)] = raw
        for uuid, raw in found.items():
            if uuid not in self._known:
                self._drop_placeholder(raw, found)
            self._known[uuid] = _identity(uuid, raw, self._known.get(uuid))
        silent = {uuid: gpu for uuid, gpu in self._known.items() if uuid not in found}
        result: list[tuple[Gpu, RawGpu | None]] = [(self._known[uuid], raw) for uuid, raw in found.items()]
        result += self._match(nameless, silent)
        absent = Status.GONE if read.driver.state is DriverState.UP else Status.UNREAD
        result += [(replace(gpu, status=absent), None) for gpu in silent.values()]
        return sorted(self._timed(result, now_seconds), key=lambda pair: (pair[0].index, pair[1] is None))

    def _drop_placeholder(self, newcomer: RawGpu, found: dict[str, RawGpu]) -> None:
        """A UUID that is new to us belongs to a GPU that had not given one, if there is any."""
        unnamed = [gpu for uuid, gpu in self._known.items() if gpu.is_stand_in and uuid not in found]
        if unnamed:
            del self._known[min(unnamed, key=lambda gpu: abs(gpu.index - newcomer.index)).uuid]

    def _match(self, nameless: list[RawGpu], silent: dict[str, Gpu]) -> list[tuple[Gpu, RawGpu | None]]:
        """An index that gave no UUID is taken for the silent GPU that fits it best. Matches leave `silent`."""
        matched: list[tuple[Gpu, RawGpu | None]] = []
        last_indexes = {gpu.index for gpu in silent.values()}
        for raw in sorted(nameless, key=lambda raw: raw.index not in last_indexes):
            gpu = min(silent.values(), key=partial(self._misfit, raw), default=None)
            if gpu is None:
                uuid = next(name for n in count(raw.index) if (name := f"{STAND_IN_PREFIX}{n}") not in self._known)
                gpu = self._known[uuid] = Gpu(uuid, raw.index)
            silent.pop(gpu.uuid, None)
            matched.append((replace(gpu, status=raw.status), raw))
        return matched

    def _misfit(self, raw: RawGpu, gpu: Gpu) -> tuple[bool, bool, int]:
        """Indexes may have shifted, so what a GPU last was counts for more than where."""
        was = self._down_since.get(gpu.uuid, (Status.OK,))[0]
        is_hidden, was_hidden = raw.status is Status.NO_PERMISSION, was is Status.NO_PERMISSION
        return is_hidden != was_hidden, was is Status.GONE, abs(gpu.index - raw.index)

    def _timed(self, gpus: list[tuple[Gpu, RawGpu | None]], now_seconds: float) -> list[tuple[Gpu, RawGpu | None]]:
        """Time in which the driver was down counts apart from time in which the GPU was."""
        before, self._down_since = self._down_since, {}
        timed = []
        for gpu, raw in gpus:
            if not gpu.up:
                status, since = before.get(gpu.uuid, (gpu.status, now_seconds))
                if (status is Status.UNREAD) != (gpu.status is Status.UNREAD):
                    since = now_seconds
                self._down_since[gpu.uuid] = (gpu.status, since)
                gpu = replace(gpu, down_seconds=now_seconds - since)
            timed.append((gpu, raw))
        return timed


def _placeholder(raw: RawGpu) -> str:
    return f"{STAND_IN_PREFIX}{raw.index}"


def _identity(uuid: str, raw: RawGpu, before: Gpu | None) -> Gpu:
    """A call that fails for a moment must not change the labels of every series."""
    before = before or Gpu(uuid, raw.index)
    return Gpu(
        uuid,
        raw.index,
        before.minor_number if raw.minor_number is None else raw.minor_number,
        raw.name or before.name,
        raw.status,
        info={**before.info, **(raw.info or {})},
    )
