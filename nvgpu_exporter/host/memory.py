"""The host's memory, for a GPU that has none of its own. The readings' names say whose it is."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..model import Gpu, sum_if_known

_KEYS = {"MemTotal": "host_memory_total_bytes", "MemAvailable": "host_memory_available_bytes"}


def with_host_memory(gpu: Gpu, procfs: Path | None) -> Gpu:
    """`procfs` is None where the GPU is another machine's, as in a replay."""
    if "memory_unified" not in gpu.readings:
        return gpu
    readings = {**gpu.readings, **(_meminfo(procfs) if procfs else {})}
    if gpu.owners_known and gpu.processes is not None:
        used_bytes = sum_if_known([process.memory_used_bytes for process in gpu.processes])
        if used_bytes is not None:
            readings["host_memory_gpu_used_bytes"] = float(used_bytes)
    return replace(gpu, readings=readings)


def _meminfo(procfs: Path) -> dict[str, float]:
    """Unlike the files of a process, this one never blocks."""
    with suppress(OSError):
        lines = re.findall(r"^(\w+): +([0-9]+) kB$", (procfs / "meminfo").read_text(errors="replace"), re.MULTILINE)
        return {_KEYS[name]: float(kib) * 1024 for name, kib in lines if name in _KEYS}
    return {}
