"""GPUs with no memory of their own: DGX Spark's GB10, and Jetson's. They use the host's, beside the CPU."""

from __future__ import annotations

import re

from .calls import Missing
from .gpu_read import GpuRead

_NAMES = re.compile(r"\bGB10\b|\(nvgpu\)")
_COMPUTE_CAPABILITIES = ("8.7", "11.0", "12.1")  # Orin, Thor and GB10; no card has one of these
_MEMORY_CALLS = ("MemoryInfo(nvmlMemory_v2)", "MemoryInfo")


def mark_unified_memory(read: GpuRead, name: str, compute_capability: str) -> None:
    """The memory calls are then not made. Some drivers refuse them, and others give the host's figures as the GPU's."""
    if "memory" in read.groups and (compute_capability in _COMPUTE_CAPABILITIES or _NAMES.search(name)):
        read.readings["memory_unified"] = 1.0
        read.answers.update(dict.fromkeys(_MEMORY_CALLS, Missing.UNSUPPORTED))
