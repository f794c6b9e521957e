"""The simulated `nvmlDeviceGetFieldValues`: it succeeds even when its fields do not."""

from __future__ import annotations

import ctypes
import struct
import time
from collections.abc import Callable
from typing import Any

import pynvml as nvml

from .abi import CallFailed, SimDevice, SimFunction
from .failing import with_failing_values
from .machine import Change

_ALL_LINKS = 0xFFFFFFFF
_UNDEFINED_VALUE = 0x7FFFFFFFFFFFFFF0  # what a failed field holds is undefined
_REQUEST = struct.Struct("=II")
_ANSWER = struct.Struct("=qqIIQ")  # timestamp, latency, value type, return code, value

Getter = Callable[[Any, int], int]


def _plain(key: str) -> Getter:
    return lambda gpu, scope: gpu[key]


def _within(key: str, part: str | int) -> Getter:
    return lambda gpu, scope: gpu[key][part]


def _traffic(way: str) -> Getter:
    def get(gpu: Any, scope: int) -> int:
        states = gpu["nvlink_states"] if scope == _ALL_LINKS else [gpu["nvlink_states"][scope]]
        return int(gpu["nvlink_kib"][way]) * len(states)

    return get


def _link_errors(kind: str) -> Getter:
    return lambda gpu, link: gpu["nvlink_errors"][kind] * (link == 0)


_EVENT_TIME = "clock_event_nanoseconds"
_FIELDS_WITH_A_CALL: dict[str, dict[str, Getter]] = {
    "EccMode": {"ECC_CURRENT": _within("ecc_mode", 0), "ECC_PENDING": _within("ecc_mode", 1)},
    "TotalEccErrors": {
        "ECC_SBE_VOL_TOTAL": _within("ecc_errors", "corrected.volatile"),
        "ECC_SBE_AGG_TOTAL": _within("ecc_errors", "corrected.aggregate"),
        "ECC_DBE_VOL_TOTAL": _within("ecc_errors", "uncorrected.volatile"),
        "ECC_DBE_AGG_TOTAL": _within("ecc_errors", "uncorrected.aggregate"),
    },
    "RemappedRows": {
        f"REMAPPED_{name}": _within("remapped_rows", index)
        for index, name in enumerate(("COR", "UNC", "PENDING", "FAILURE"))
    },
    "RetiredPagesPendingStatus": {"RETIRED_PENDING": _plain("retirement_pending")},
    "TotalEnergyConsumption": {"TOTAL_ENERGY_CONSUMPTION": _plain("energy")},
    "EnforcedPowerLimit": {"POWER_CURRENT_LIMIT": _plain("power_limit")},
    "PcieReplayCounter": {"PCIE_REPLAY_COUNTER": _plain("pcie_replays")},
}
FIELDS_BY_CALL = {
    f"nvmlDeviceGet{call}": [getattr(nvml, f"NVML_FI_DEV_{name}") for name in fields]
    for call, fields in _FIELDS_WITH_A_CALL.items()
}
"""Fields that give the same values as a call. A fault of that call applies to them too."""
_GETTERS: dict[str, Getter] = {
    **{name: getter for fields in _FIELDS_WITH_A_CALL.values() for name, getter in fields.items()},
    "POWER_AVERAGE": _plain("power_average"),
    "POWER_INSTANT": _plain("power_instant"),
    "MEMORY_TEMP": _plain("memory_temperature"),
    "TEMPERATURE_SHUTDOWN_TLIMIT": _within("margin_thresholds", "shutdown"),
    "TEMPERATURE_SLOWDOWN_TLIMIT": _within("margin_thresholds", "slowdown"),
    "TEMPERATURE_GPU_MAX_TLIMIT": _within("margin_thresholds", "gpu_max"),
    "TEMPERATURE_MEM_MAX_TLIMIT": _within("margin_thresholds", "memory_max"),
    "PERF_POLICY_LOW_UTILIZATION": _within(_EVENT_TIME, "gpu_idle"),
    "PERF_POLICY_POWER": _within(_EVENT_TIME, "sw_power_cap"),
    "PERF_POLICY_THERMAL": _within(_EVENT_TIME, "thermal"),
    "PERF_POLICY_SYNC_BOOST": _within(_EVENT_TIME, "sync_boost"),
    "PERF_POLICY_BOARD_LIMIT": _within(_EVENT_TIME, "board_limit"),
    "PERF_POLICY_RELIABILITY": _within(_EVENT_TIME, "reliability"),
    "CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN": _within(_EVENT_TIME, "sw_thermal_slowdown"),
    "CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN": _within(_EVENT_TIME, "hw_thermal_slowdown"),
    "CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN": _within(_EVENT_TIME, "hw_power_brake_slowdown"),
    "RETIRED_SBE": _within("retired_pages", "single_bit"),
    "RETIRED_DBE": _within("retired_pages", "double_bit"),
    "GET_GPU_RECOVERY_ACTION": _plain("recovery_action"),
    "RESET_STATUS": _plain("reset_required"),
    "DRAIN_AND_RESET_STATUS": _plain("drain_and_reset_recommended"),
    "PCIE_COUNT_CORRECTABLE_ERRORS": _within("pcie_errors", "correctable"),
    "PCIE_COUNT_NON_FATAL_ERROR": _within("pcie_errors", "non_fatal"),
    "PCIE_COUNT_FATAL_ERROR": _within("pcie_errors", "fatal"),
    "NVLINK_LINK_COUNT": lambda gpu, scope: len(gpu["nvlink_states"]),
    "NVLINK_GET_STATE": lambda gpu, link: gpu["nvlink_states"][link],
    "NVLINK_THROUGHPUT_DATA_TX": _traffic("tx"),
    "NVLINK_THROUGHPUT_DATA_RX": _traffic("rx"),
    "NVLINK_ERROR_DL_REPLAY": _link_errors("replay"),
    "NVLINK_ERROR_DL_RECOVERY": _link_errors("recovery"),
    "NVLINK_ERROR_DL_CRC": _link_errors("crc"),
    "NVLINK_COUNT_RCV_ERRORS": _link_errors("receive"),
}
_BY_ID = {getattr(nvml, f"NVML_FI_DEV_{name}"): getter for name, getter in _GETTERS.items()}
# Up to the first driver of the 580 branch, three counters had other ids, and their present ids meant something else.
_BY_OLD_ID = _BY_ID | {old: _BY_ID[old + 18] for old in (251, 252, 253)} | dict.fromkeys((269, 270, 271), lambda *_: 42)


def _field_values(device: SimDevice, count: int, out: int, faults: list[Change]) -> None:
    size = ctypes.sizeof(nvml.c_nvmlFieldValue_t)
    buffer = (ctypes.c_char * (size * count)).from_address(out)
    getters = _BY_OLD_ID if device.driver_version.startswith(("575.", "580.65")) else _BY_ID
    now_microseconds = int(time.time() * 1e6)
    for offset in range(0, size * count, size):
        field, scope = _REQUEST.unpack_from(buffer, offset)
        code, delay_seconds = nvml.NVML_SUCCESS, 0.0
        try:
            value = getters[field](device.gpu, scope)
        except LookupError:
            code, value = nvml.NVML_ERROR_NOT_SUPPORTED, _UNDEFINED_VALUE
        except CallFailed as refusal:
            code, value = refusal.code, _UNDEFINED_VALUE
        for fault in faults:
            if fault["field"] == field:
                code, delay_seconds = fault.get("error", code), fault.get("delay_seconds", 0)
                time.sleep(delay_seconds)
        kind = nvml.NVML_VALUE_TYPE_SIGNED_INT if value < 0 else nvml.NVML_VALUE_TYPE_UNSIGNED_LONG_LONG
        bits = value % (2**32 if value < 0 else 2**64)
        _ANSWER.pack_into(buffer, offset + _REQUEST.size, now_microseconds, int(delay_seconds * 1e6), kind, code, bits)


FUNCTIONS = {"nvmlDeviceGetFieldValues": with_failing_values(SimFunction("dip", _field_values, fails_in_part=True))}
