"""NVLink state and errors, which the driver gives only per link, and the fabric."""

from __future__ import annotations

import ctypes
import uuid
from itertools import product
from typing import Any

import pynvml as nvml

from ..catalogue import BY_KEY, units
from .calls import UNSUPPORTED_CODES, Missing, Skipped
from .computed import store_members
from .fields import field_id
from .gpu_read import GpuRead

_MAX_LINKS = 64
LINK_COUNT = field_id("NVLINK_LINK_COUNT")
_STATE, _ = field_id("NVLINK_GET_STATE")
_IS_UP = {0: 0, 1: 1, 2: 1, 3: 0}  # inactive, active, asleep, up but closed to traffic
_TRAFFIC = {way: field_id(f"NVLINK_THROUGHPUT_DATA_{way.upper()}")[0] for way in ("tx", "rx")}
# Blackwell has the second of each pair in place of the first.
_ERRORS = {
    kind: [field_id(f"NVLINK_{name}")[0] for name in names]
    for kind, names in {
        "replay": ["ERROR_DL_REPLAY"],
        "recovery": ["ERROR_DL_RECOVERY", "COUNT_LINK_RECOVERY_EVENTS"],
        "crc": ["ERROR_DL_CRC"],
        "receive": ["COUNT_RCV_ERRORS"],
    }.items()
}
_PER_LINK = [_STATE, *(field for fields in _ERRORS.values() for field in fields)]


def read_links(read: GpuRead) -> None:
    calls, fields, handle, readings = read.calls, read.fields, read.handle, read.readings
    each_link = "nvlink_links" in read.groups
    count = read.field_values.get(LINK_COUNT, Missing.SKIPPED)
    if count is Missing.SKIPPED:
        raise Skipped
    if count in (Missing.UNSUPPORTED, Missing.UNANSWERED):
        count = calls.ask("NvLinkState of each link", _count_links, handle, keep=True)
    if count is Missing.ABSENT:
        calls.fail("the number of NVLinks could not be read")
    if isinstance(count, Missing) or count == 0:
        return
    if not 0 < count <= _MAX_LINKS:
        calls.fail("nvlink_links had an impossible value")
        return
    readings["nvlink_links"] = float(count)
    links = range(int(count))
    wanted = [*_PER_LINK, *_TRAFFIC.values()] if each_link else _PER_LINK
    answers = list(fields.fetch("NVLink FieldValues", handle, product(wanted, links)).values())
    if Missing.SKIPPED in answers:
        raise Skipped
    values = {field: answers[row * len(links) : (row + 1) * len(links)] for row, field in enumerate(wanted)}

    def total(key: str, link_key: str, numbers: list[Any]) -> None:
        """A sum that lacked a link that failed would fall, and look like a reset."""
        if Missing.UNANSWERED in numbers:
            fields.fail()
        unit = units.FLAG if key == "nvlink_links_up" else units.COUNT
        high = unit.high
        valid = [number for number in numbers if type(number) is not Missing and 0 <= number <= high]
        if valid and (len(valid) == len(numbers) or len(valid) == len(numbers) - numbers.count(Missing.UNSUPPORTED)):
            readings[key] = float(sum(valid))
        if each_link or len(valid) < len(numbers):
            for link, number in enumerate(numbers):
                calls.store(readings if each_link else {}, link_key.format(link), unit, number)

    states = [_IS_UP.get(state, state) for state in values[_STATE]]
    for link, state in enumerate(states):
        if state in (Missing.UNSUPPORTED, Missing.UNANSWERED):
            states[link] = calls.ask(f"NvLinkState({link})", nvml.nvmlDeviceGetNvLinkState, handle, link)
    total("nvlink_links_up", "nvlink_link_up.{}", states)
    for kind, sources in _ERRORS.items():
        for field in sources:
            if any(number is not Missing.UNSUPPORTED for number in values[field]):
                total(f"nvlink_errors_total.{kind}", f"nvlink_link_errors_total.{{}}.{kind}", values[field])
                break
    for way, field in _TRAFFIC.items() if each_link else ():
        if Missing.UNANSWERED in values[field]:
            fields.fail()
        for link in links:
            calls.store(readings, f"nvlink_link_bytes_total.{link}.{way}", units.TRAFFIC_KIB, values[field][link])


def _count_links(handle: object) -> int:
    """Without the field: the links are those whose state can be asked for."""
    for link in range(nvml.NVML_NVLINK_MAX_LINKS):
        try:
            nvml.nvmlDeviceGetNvLinkState(handle, link)
        except nvml.NVMLError as error:
            if link == 0 or error.value not in UNSUPPORTED_CODES:
                raise
            return link
    return int(nvml.NVML_NVLINK_MAX_LINKS)


_STATE_BITS = 0xFF  # the state is one byte in C, and four in pynvml
_FABRIC_CALLS = (  # newest first: the second lacks the health summary, and the third also the mask
    ("GpuFabricInfoV(3)", nvml.nvmlDeviceGetGpuFabricInfoV, nvml.c_nvmlGpuFabricInfo_v3_t),
    ("GpuFabricInfoV", nvml.nvmlDeviceGetGpuFabricInfoV, nvml.c_nvmlGpuFabricInfoV_t),
    ("GpuFabricInfo", nvml.nvmlDeviceGetGpuFabricInfo, nvml.c_nvmlGpuFabricInfo_t),
)


def read_fabric(read: GpuRead) -> None:
    calls, readings = read.calls, read.readings
    for name, function, struct_type in _FABRIC_CALLS:
        if (info := calls.ask(name, _fabric, function, struct_type, read.handle)) is not Missing.UNSUPPORTED:
            break
    if isinstance(info, Missing):
        return
    state = info.state & _STATE_BITS
    calls.store(readings, "fabric_state", BY_KEY["fabric_state"].unit, state)
    if "fabric_state" in readings:
        is_complete = state == nvml.NVML_GPU_FABRIC_STATE_COMPLETED
        readings["fabric_ready"] = float(is_complete and info.status == nvml.NVML_SUCCESS)
    store_members(read, info, {"fabric_clique_id": "cliqueId"})
    # A fabric within one machine gives a UUID of zeros, and one that is not ready gives nothing of use.
    if readings.get("fabric_ready") and any(cluster := bytes(info.clusterUuid)):
        names = {"fabric_cluster_uuid": str(uuid.UUID(bytes=cluster)), "fabric_clique_id": str(info.cliqueId)}
        read.parts["info"] = read.parts["info"] | names
    for key, member in (("fabric_health", "healthSummary"), ("fabric_health_mask", "healthMask")):
        if value := getattr(info, member, 0):  # 0 is "not supported"
            calls.store(readings, key, BY_KEY[key].unit, value)


def _fabric(function: Any, struct_type: Any, handle: object) -> Any:
    info = struct_type()
    function(handle, ctypes.byref(info))
    return Missing.UNSUPPORTED if info.state & _STATE_BITS == nvml.NVML_GPU_FABRIC_STATE_NOT_SUPPORTED else info
