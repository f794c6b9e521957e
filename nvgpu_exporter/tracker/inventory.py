"""Which GPUs the node has, or had. They are known by UUID, because indexes shift when one vanishes."""

from __future__ import annotations

from dataclasses import replace

from ..model import Gpu
from ..raw import DriverState, RawGpu, RawRead, Status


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
            self._known[uuid] = _identity(uuid, raw, self._known.get(uuid))
            if uuid == raw.uuid and _placeholder(raw) not in found:
                self._known.pop(_placeholder(raw), None)
        silent = {uuid: gpu for uuid, gpu in self._known.items() if uuid not in found}
        result: list[tuple[Gpu, RawGpu | None]] = [(self._known[uuid], raw) for uuid, raw in found.items()]
        result += self._match(nameless, silent)
        absent = Status.GONE if read.driver.state is DriverState.UP else Status.UNREAD
        result += [(replace(gpu, status=absent), None) for gpu in silent.values()]
        return sorted(self._timed(result, now_seconds), key=lambda pair: (pair[0].index, pair[1] is None))

    def _match(self, nameless: list[RawGpu], silent: dict[str, Gpu]) -> list[tuple[Gpu, RawGpu | None]]:
        """An index that gave no UUID is taken for the silent GPU that last had it. Matches leave `silent`."""
        matched: list[tuple[Gpu, RawGpu | None]] = []
        last_indexes = {gpu.index for gpu in silent.values()}
        for raw in sorted(nameless, key=lambda raw: raw.position not in last_indexes):
            # If none had it, indexes have shifted, and it is the nearest one that was not already gone.
            candidates = [
                gpu
                for gpu in silent.values()
                if gpu.index == raw.position or self._down_since.get(gpu.uuid, (None,))[0] is not Status.GONE
            ]
            gpu = min(
                candidates, key=lambda gpu: self._distance(gpu, raw), default=Gpu(_placeholder(raw), raw.position)
            )
            silent.pop(gpu.uuid, None)
            matched.append((replace(gpu, status=raw.status), raw))
        return matched

    def _distance(self, gpu: Gpu, raw: RawGpu) -> tuple[bool, int]:
        return self._down_since.get(gpu.uuid, (None,))[0] is Status.GONE, abs(gpu.index - raw.position)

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
    return f"unknown-{raw.position}"


def _identity(uuid: str, raw: RawGpu, before: Gpu | None) -> Gpu:
    """A call that fails for a moment must not change the labels of every series."""
    before = before or Gpu(uuid, raw.position)
    return Gpu(
        uuid,
        raw.position,
        before.minor_number if raw.minor_number is None else raw.minor_number,
        raw.name or before.name,
        raw.status,
        info={**before.info, **(raw.info or {})},
    )
