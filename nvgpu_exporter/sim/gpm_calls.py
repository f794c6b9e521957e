"""Simulated GPM: averages over the time between two samples."""

from __future__ import annotations

import ctypes
import itertools
from typing import NamedTuple

import pynvml as nvml

from . import motion
from .abi import Device, Function, Refusal, fill, put
from .machine import Change

_MIN_INTERVAL_SECONDS = 0.1


class _Sample(NamedTuple):
    age_seconds: float
    busy_seconds: float
    full_load: dict[str, float]


class Gpm:
    def __init__(self) -> None:
        self._ids = itertools.count(1)
        self._samples: dict[int, _Sample | None] = {}

    def functions(self) -> dict[str, Function]:
        return {
            "nvmlGpmQueryDeviceSupport": Function("dp", self._support),
            "nvmlGpmSampleAlloc": Function("p", self._allocate),
            "nvmlGpmSampleFree": Function("p", self._samples.pop),
            "nvmlGpmSampleGet": Function("dp", lambda device, sample: self._take(device, device.gpu["gpm"], sample)),
            "nvmlGpmMigSampleGet": Function("dup", self._take_instance),
            "nvmlGpmMetricsGet": Function("p", self._metrics, fails_in_part=True),
        }

    def _support(self, device: Device, out: int) -> None:
        fill(nvml.c_nvmlGpmSupport_t, out, isSupportedDevice="gpm" in device.gpu)

    def _allocate(self, out: int) -> None:
        self._samples[sample := next(self._ids)] = None
        put(out, sample, ctypes.c_void_p)

    def _take(self, device: Device, full_load: dict[str, float], sample: int) -> None:
        if sample not in self._samples:
            ctypes.string_at(0)  # use after free
        age = device.age_seconds
        busy = motion.busy_seconds(device.gpu["load"], age) if "load" in device.gpu else age
        self._samples[sample] = _Sample(age, busy, full_load)

    def _take_instance(self, device: Device, gpu_instance: int, sample: int) -> None:
        for mig in device.gpu["mig_devices"]:
            if mig["gpu_instance"] == gpu_instance:
                return self._take(device, mig["gpm"], sample)
        raise Refusal(nvml.NVML_ERROR_INVALID_ARGUMENT)

    def _metrics(self, out: int, faults: list[Change]) -> None:
        request = nvml.c_nvmlGpmMetricsGet_t.from_address(out)
        first, second = (
            self._samples[ctypes.cast(sample, ctypes.c_void_p).value or 0]
            for sample in (request.sample1, request.sample2)
        )
        if (
            request.version != 1
            or not first
            or not second
            or second.age_seconds - first.age_seconds <= _MIN_INTERVAL_SECONDS
        ):
            raise Refusal(nvml.NVML_ERROR_INVALID_ARGUMENT)
        level = min(1, max(0, (second.busy_seconds - first.busy_seconds) / (second.age_seconds - first.age_seconds)))
        values = {getattr(nvml, f"NVML_GPM_METRIC_{name}"): value for name, value in second.full_load.items()}
        errors = {fault["field"]: fault["error"] for fault in faults if "error" in fault}
        for metric in request.metrics[: request.numMetrics]:
            wanted = metric.metricId
            code = errors.get(wanted, nvml.NVML_SUCCESS if wanted in values else nvml.NVML_ERROR_NOT_SUPPORTED)
            metric.nvmlReturn, metric.value = code, 9.2e18 if code else values[wanted] * level
