"""Small readings that take more than a catalogue row can say: fans, clock events, uptime, licence, memory damage."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from typing import Any

import pynvml as nvml

from ..catalogue import BY_KEY, CLOCK_EVENT_BITS, SRAM_ERRORS
from .calls import Missing, Skipped
from .gpu_read import GpuRead

_NOT_AVAILABLE = (2**32 - 1, 2**64 - 1)
_SRAM_MEMBERS = {
    "sram_threshold_exceeded": "bThresholdExceeded",
    **{f"sram_errors_total.{part}": member for part, member in SRAM_ERRORS.items()},
}
_INACTIVE_REMAP_MEMBERS = {
    "remapped_rows_inactive.correctable": "corrInactiveRemaps",
    "remapped_rows_inactive.uncorrectable": "uncInactiveRemaps",
}
_SRAM_NOTE = "the SRAM error threshold is not watched, because the driver shows it only to root"
_UNREPAIRABLE_VERSION = 1 << 24 | 8  # as NVML writes one: version 1 of a struct of 8 bytes
_MAX_FANS = 16
_REASONS_OF_EVERY_DRIVER = 0x1FF
_REASON_KEYS = [(f"clock_event_active.{reason}", bit) for reason, bit in CLOCK_EVENT_BITS.items()]


def read_fans(read: GpuRead) -> None:
    calls, handle, unit = read.calls, read.handle, BY_KEY["fan_speed_ratio"].unit
    count = calls.ask("NumFans", nvml.nvmlDeviceGetNumFans, handle, keep=True)
    for fan in range(1 if isinstance(count, Missing) else min(count, _MAX_FANS)):
        percent = calls.ask(f"FanSpeed_v2({fan})", nvml.nvmlDeviceGetFanSpeed_v2, handle, fan)
        if percent is Missing.UNSUPPORTED and fan == 0:
            percent = calls.ask("FanSpeed", nvml.nvmlDeviceGetFanSpeed, handle)
        calls.store(read.readings, f"fan_speed_ratio.{fan}", unit, percent)


def split_clock_events(read: GpuRead) -> None:
    """A reason that the GPU cannot report is absent, not inactive."""
    readings = read.readings
    if not {"clock_events_mask", "clock_events_supported_mask"} <= read.asked:
        raise Skipped
    if "clock_events_mask" in read.failed:
        read.failed.update(key for key, _ in _REASON_KEYS)
    elif "clock_events_mask" in readings:
        active = int(readings["clock_events_mask"])
        known = active | int(readings.get("clock_events_supported_mask", _REASONS_OF_EVERY_DRIVER))
        readings.update({key: 1.0 if active & bit else 0.0 for key, bit in _REASON_KEYS if known & bit})


def read_uptime(read: GpuRead) -> None:
    store_members(read, read.calls.ask("GpuUptime_v1", _uptime, read.handle), {"uptime_seconds": "uptime"})


def _uptime(handle: object) -> Any:
    """The oldest pynvml that we support lacks it."""
    return nvml.nvmlDeviceGetGpuUptime_v1(handle) if hasattr(nvml, "nvmlDeviceGetGpuUptime_v1") else Missing.UNSUPPORTED


def read_licence(read: GpuRead) -> None:
    answer = read.calls.ask("GridLicensableFeatures", _licensable_features, read.handle)
    if not isinstance(answer, Missing):
        licensed = any(feature.featureState for feature in answer)
        read.readings["vgpu_licensed"] = float(licensed)
        read.readings["vgpu_license_missing"] = float(not licensed and any(each.featureEnabled for each in answer))


def _licensable_features(handle: object) -> Any:
    answer = nvml.nvmlDeviceGetGridLicensableFeatures(handle)
    if not answer.isGridLicenseSupported:
        return Missing.UNSUPPORTED
    return answer.gridLicensableFeatures[: answer.licensableFeaturesCount]


def read_sram_errors(read: GpuRead) -> None:
    call = "SramEccErrorStatus"
    status = read.calls.ask(call, _filled, f"nvmlDeviceGet{call}", "c_nvmlEccSramErrorStatus_v1_t", read.handle)
    store_members(read, status, _SRAM_MEMBERS)
    if call in read.calls.denied:
        read.parts["notes"] = (*read.parts.get("notes", ()), _SRAM_NOTE)


def read_inactive_remaps(read: GpuRead) -> None:
    call = "RemappedRows_v2"
    rows = read.calls.ask(call, _filled, f"nvmlDeviceGet{call}", "c_nvmlRemappedRowsInfo_v2_t", read.handle)
    store_members(read, rows, _INACTIVE_REMAP_MEMBERS)


def store_members(read: GpuRead, struct: Any, member_by_key: Mapping[str, str]) -> None:
    """Store the members of a call's answer, for the readings whose group is on."""
    if isinstance(struct, Missing):
        return
    for key, member in member_by_key.items():
        if BY_KEY[key].group in read.groups and (value := getattr(struct, member)) not in _NOT_AVAILABLE:
            read.calls.store(read.readings, key, BY_KEY[key].unit, value)


def _filled(function: str, struct_type: str, handle: object) -> Any:
    """Both go by name, since the oldest pynvml that we support lacks some."""
    if not hasattr(nvml, function):
        return Missing.UNSUPPORTED
    struct = getattr(nvml, struct_type)()
    getattr(nvml, function)(handle, ctypes.byref(struct))
    return struct


def read_unrepairable_memory(read: GpuRead) -> None:
    key, answer = "memory_unrepairable", read.calls.ask("UnrepairableMemoryFlag_v1", _unrepairable, read.handle)
    read.calls.store(read.readings, key, BY_KEY[key].unit, answer)


def _unrepairable(handle: object) -> int:
    """nvml.h has the flag first. pynvml's wrapper has a version there, and would miss it. This reads both layouts."""
    version = _UNREPAIRABLE_VERSION
    words = (ctypes.c_uint * 2)(version, 0)
    function = nvml._nvmlGetFunctionPointer("nvmlDeviceGetUnrepairableMemoryFlag_v1")
    nvml._nvmlCheckReturn(function(handle, ctypes.byref(words)))
    return int(words[1] if words[0] == version else words[0])
