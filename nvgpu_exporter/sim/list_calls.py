"""The simulated calls that are asked twice, for a size and then for a list: processes and samples."""

from __future__ import annotations

import ctypes
import time
from typing import Any

import pynvml as nvml

from . import load_model
from .abi import NO_INSTANCE, CallFailed, SimDevice, SimFunction, fill, put

_SAMPLE_PERIOD_SECONDS = 0.2
_BUFFERED_SAMPLES = 100
_SAMPLE_KINDS = {nvml.NVML_TOTAL_POWER_SAMPLES: "power", nvml.NVML_GPU_UTILIZATION_SAMPLES: "utilization"}


def _put_list(struct_type: Any, rows: list[dict[str, int]], count: int, out: int | None) -> None:
    capacity = ctypes.c_uint.from_address(count).value
    put(count, len(rows))
    if len(rows) > capacity:
        raise CallFailed(nvml.NVML_ERROR_INSUFFICIENT_SIZE)
    for index, row in enumerate(rows):
        fill(struct_type, (out or 0) + index * ctypes.sizeof(struct_type), **row)


def _processes(kind: str) -> SimFunction:
    def body(device: SimDevice, count: int, out: int | None) -> None:
        mig = device.mig
        rows = [
            {
                "pid": process["pid"],
                "usedGpuMemory": process.get("memory_bytes", 2**64 - 1),
                "gpuInstanceId": process.get("gpu_instance", NO_INSTANCE),
                "computeInstanceId": process.get("compute_instance", NO_INSTANCE),
            }
            for process in device.gpu["processes"]
            if kind in process.get("kinds", ["compute"])
        ]
        if mig:
            instance = (mig["gpu_instance"], mig["compute_instance"])
            rows = [row for row in rows if (row["gpuInstanceId"], row["computeInstanceId"]) == instance]
        _put_list(nvml.c_nvmlProcessInfo_v3_t, rows, count, out)

    return SimFunction("dpp", body)


def _process_utilization(device: SimDevice, out: int | None, count: int, since_microseconds: int) -> None:
    processes, utilization = device.gpu["processes"], device.gpu["utilization"]
    if processes and not any("utilization_share" in process for process in processes):
        raise CallFailed(nvml.NVML_ERROR_NOT_SUPPORTED)
    rows = []
    for process in processes:
        percents = {
            "smUtil": round(process.get("utilization_share", 0) * utilization),
            "encUtil": round(process.get("video_share", 0) * device.gpu.get("encoder_utilization", 0)),
            "decUtil": round(process.get("video_share", 0) * device.gpu.get("decoder_utilization", 0)),
        }
        stamp = int((time.time() - process.get("sample_age_seconds", 0)) * 1e6)
        if any(percents.values()) and stamp > since_microseconds:
            rows.append({"pid": process["pid"], "timeStamp": stamp, **percents})
    if not rows:
        raise CallFailed(nvml.NVML_ERROR_NOT_FOUND)
    _put_list(nvml.c_nvmlProcessUtilizationSample_t, rows, count, out)


def _buffer(device: SimDevice, kind: str, since_seconds: float) -> list[list[float]]:
    gpu, now = device.gpu, time.time()
    scripted = gpu.get("samples", {}).get(kind)
    full = gpu.get("full_load", {}).get(kind)
    if scripted is None and not full:
        raise CallFailed(nvml.NVML_ERROR_NOT_SUPPORTED)
    samples = [sample for sample in scripted or [] if since_seconds < sample[0] <= now]
    if full:
        newest = int(now / _SAMPLE_PERIOD_SECONDS)
        oldest = max(newest - _BUFFERED_SAMPLES, int((since_seconds + 1e-3) / _SAMPLE_PERIOD_SECONDS))
        for tick in range(oldest + 1, newest + 1):
            when = tick * _SAMPLE_PERIOD_SECONDS
            level = load_model.level(gpu["load"], device.age_seconds - (now - when))
            samples.append([when, full * (load_model.power_share(level) if kind == "power" else level)])
    return sorted(samples)


def _samples(
    device: SimDevice, kind: int, since_microseconds: int, value_type: int, count: int, out: int | None
) -> None:
    samples = _buffer(device, _SAMPLE_KINDS[kind], since_microseconds / 1e6)
    if not samples:
        raise CallFailed(nvml.NVML_ERROR_NOT_FOUND)
    put(value_type, nvml.NVML_VALUE_TYPE_UNSIGNED_INT)
    if out:
        samples = samples[: ctypes.c_uint.from_address(count).value]
        for slot, (when, value) in zip((nvml.c_nvmlSample_t * len(samples)).from_address(out), samples, strict=True):
            slot.timeStamp, slot.sampleValue.uiVal = int(when * 1e6) + 1, round(value)
    put(count, len(samples))


FUNCTIONS = {
    **{
        f"nvmlDeviceGet{name}RunningProcesses_v{version}": _processes(kind)
        for name, kind in (("Compute", "compute"), ("Graphics", "graphics"), ("MPSCompute", "mps"))
        for version in (2, 3)
    },
    "nvmlDeviceGetProcessUtilization": SimFunction("dppq", _process_utilization),
    "nvmlDeviceGetSamples": SimFunction("duqppp", _samples),
}
