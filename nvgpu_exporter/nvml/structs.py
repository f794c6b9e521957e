"""Gets numbers into and out of pynvml's structs quickly."""

from __future__ import annotations

import ctypes
from typing import Any

import pynvml as nvml

VALUE_FORMATS = ("d", "I4x", "Q", "Q", "q", "i4x", "H6x")
"""An nvmlValue_t for the `struct` module, by nvmlValueType_t."""

_ONLY_NUMBERS = (
    "c_nvmlFieldValue_t",
    "c_nvmlGpmMetric_t",
    "c_nvmlProcessInfo_v2_t",
    "c_nvmlProcessInfo_v3_t",
    "c_nvmlProcessUtilizationSample_t",
)


class _ProcessRecord:
    __slots__ = ("computeInstanceId", "gpuInstanceId", "pid", "usedGpuMemory")

    def __init__(self, struct: Any) -> None:
        self.pid, self.usedGpuMemory = struct.pid, struct.usedGpuMemory
        self.gpuInstanceId, self.computeInstanceId = struct.gpuInstanceId, struct.computeInstanceId


def drop_text_hooks() -> None:
    """pynvml runs Python code on each member, in case it is text. That took a quarter of a read."""
    for name in _ONLY_NUMBERS:
        struct_type = getattr(nvml, name)
        struct_type.__getattribute__ = ctypes.Structure.__getattribute__
        struct_type.__setattr__ = ctypes.Structure.__setattr__
    copy, process_type = nvml.nvmlStructToFriendlyObject, nvml.c_nvmlProcessInfo_v2_t
    nvml.nvmlStructToFriendlyObject = lambda each: _ProcessRecord(each) if type(each) is process_type else copy(each)
