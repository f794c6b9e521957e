"""The calls that give a list. pynvml makes each twice, for the size and then for the entries. Here they are made once.

Each of them takes the driver's global lock, which a training job may be waiting for.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable
from typing import Any

import pynvml as nvml

PROCESS = struct.Struct("=I4xQII")
"""nvmlProcessInfo_t: pid, memory, GPU instance, compute instance."""
PROCESS_SAMPLE = struct.Struct("=I4xQI4xII")
"""nvmlProcessUtilizationSample_t: pid, time in microseconds, percent of the SMs, the encoder and the decoder."""
_SAMPLE_BYTES = ctypes.sizeof(nvml.c_nvmlSample_t)
_FIRST_ROOM, _MOST_ROOM = 256, 2**16


def running_processes(kind: str, handle: object) -> list[tuple[Any, ...]]:
    """`kind` is `Compute`, `Graphics` or `MPSCompute`."""
    try:
        function = nvml._nvmlGetFunctionPointer(f"nvmlDeviceGet{kind}RunningProcesses_v3")
    except nvml.NVMLError:
        function = nvml._nvmlGetFunctionPointer(f"nvmlDeviceGet{kind}RunningProcesses_v2")
    return list(PROCESS.iter_unpack(_fetch(lambda count, buffer: function(handle, count, buffer), PROCESS.size)))


def process_samples(handle: object, since_microseconds: int) -> list[tuple[Any, ...]]:
    function, since = (
        nvml._nvmlGetFunctionPointer("nvmlDeviceGetProcessUtilization"),
        ctypes.c_ulonglong(since_microseconds),
    )
    data = _fetch(lambda count, buffer: function(handle, buffer, count, since), PROCESS_SAMPLE.size)
    return list(PROCESS_SAMPLE.iter_unpack(data))


def samples(handle: object, kind: int, since_microseconds: int) -> tuple[int, bytes]:
    """The type of the values, and the nvmlSample_t records."""
    function, value_type = nvml._nvmlGetFunctionPointer("nvmlDeviceGetSamples"), ctypes.c_uint()
    arguments = (handle, ctypes.c_uint(kind), ctypes.c_ulonglong(since_microseconds), ctypes.byref(value_type))
    data = _fetch(lambda count, buffer: function(*arguments, count, buffer), _SAMPLE_BYTES)
    return value_type.value, data


def _fetch(call: Callable[[object, object], int], record_bytes: int) -> bytes:
    """Asks again, with more room, if the list did not fit or may have been cut off."""
    room = _FIRST_ROOM
    while True:
        # Twice the bytes, since some drivers of the 535 branch write longer process records than nvml.h has.
        count, buffer = ctypes.c_uint(room), ctypes.create_string_buffer(2 * room * record_bytes)
        code = call(ctypes.byref(count), buffer)
        if code not in (nvml.NVML_SUCCESS, nvml.NVML_ERROR_INSUFFICIENT_SIZE):
            raise nvml.NVMLError(code)
        if code == nvml.NVML_SUCCESS and count.value < room:
            return ctypes.string_at(buffer, count.value * record_bytes)
        room *= 16
        if room > _MOST_ROOM:
            raise nvml.NVMLError(nvml.NVML_ERROR_INSUFFICIENT_SIZE)
