"""The message that YAO's scheduler expects from each node."""

from __future__ import annotations

import json
import logging
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from ..model import DriverState, Gpu, Snapshot
from .rounds import PublishError

log = logging.getLogger(__name__)


def _mebibytes(size_bytes: float) -> int:
    return int(size_bytes) // 2**20


def _percent(ratio: float) -> int:
    return round(ratio * 100)


# The scheduler drops a whole message over one `71.0` where it wants an integer.
_GPU_FIELDS: Mapping[str, tuple[str, Callable[[float], object]]] = {
    "performance_state": ("performance_state", lambda state: f"P{state:.0f}"),
    "memory_total": ("memory_total_bytes", _mebibytes),
    "memory_free": ("memory_free_bytes", _mebibytes),
    "memory_used": ("memory_used_bytes", _mebibytes),
    "utilization_gpu": ("utilization_ratio", _percent),
    "utilization_mem": ("memory_utilization_ratio", _percent),
    "temperature_gpu": ("temperature_celsius", int),
    "power_draw": ("power_watts", int),
}
_HOST_FIELDS: Mapping[str, tuple[str, str, Callable[[str], float]]] = {
    "cpu_load": ("loadavg", r"^(\d+\.\d+) ", float),
    "mem_total": ("meminfo", r"^MemTotal: +(\d+) kB", lambda kibibytes: int(kibibytes) // 2**20),
    "mem_available": ("meminfo", r"^MemAvailable: +(\d+) kB", lambda kibibytes: int(kibibytes) // 2**20),
}


class YaoReport:
    """Builds YAO's message. Each GPU keeps its slot in the list.

    The scheduler crashes if the list gets shorter, and loses its bookings if the order changes.
    """

    def __init__(self, client_id: str, client_host: str, procfs: Path) -> None:
        self._sender, self._procfs = {"id": client_id, "host": client_host}, procfs
        self._slots: list[Gpu] = []
        """Each GPU that was ever listed, without its readings."""

    def message(self, snapshot: Snapshot) -> bytes:
        """Raises PublishError while the list is unknown: an empty one may be shorter than an earlier run's."""
        present = {gpu.uuid: gpu for gpu in snapshot.gpus}
        self._assign_slots(present)
        if not self._slots and snapshot.driver.state is not DriverState.UP:
            raise PublishError("the driver has not listed the GPUs yet, and an empty list could crash the scheduler")
        status = [_entry(slot, present.get(slot.uuid, slot).readings) for slot in self._slots]
        return json.dumps({**self._sender, "status": status, **_host_figures(self._procfs)}).encode()

    def _assign_slots(self, present: Mapping[str, Gpu]) -> None:
        assigned = {slot.uuid for slot in self._slots}
        new_gpus = [gpu for gpu in present.values() if gpu.uuid not in assigned]
        # A placeholder leaves the snapshot when its GPU first gives a UUID, so GPUs with a UUID get such slots first.
        replacements = iter(sorted(new_gpus, key=lambda gpu: gpu.is_stand_in))
        for at, slot in enumerate(self._slots):
            if gpu := present.get(slot.uuid) or (next(replacements, None) if slot.is_stand_in else None):
                self._slots[at] = Gpu(gpu.uuid, gpu.index, name=gpu.name or slot.name)
        unassigned = {gpu.uuid for gpu in replacements}
        for gpu in new_gpus:
            # After a release, a GPU that has a slot can come back without its UUID.
            if gpu.uuid in unassigned and (not gpu.is_stand_in or len(self._slots) < len(present)):
                self._slots.append(Gpu(gpu.uuid, gpu.index, name=gpu.name))


def _entry(slot: Gpu, readings: Mapping[str, float]) -> dict[str, object]:
    known = {name: convert(readings[key]) for name, (key, convert) in _GPU_FIELDS.items() if key in readings}
    return {"uuid": slot.uuid, **({"product_name": slot.name} if slot.name else {}), **known}


def _host_figures(procfs: Path) -> dict[str, float]:
    figures: dict[str, float] = {"cpu_num": count} if (count := os.cpu_count()) else {}
    for name, (file, pattern, convert) in _HOST_FIELDS.items():
        try:
            text = (procfs / file).read_text(errors="replace")
        except OSError:
            text = ""
        if found := re.search(pattern, text, re.MULTILINE):
            figures[name] = convert(found[1])
        else:
            log.warning("the Kafka message lacks %s, which cannot be read from %s", name, procfs / file)
    return figures
