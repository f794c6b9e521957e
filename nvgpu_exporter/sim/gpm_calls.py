"""Simulated GPM: averages over the time between two samples."""

from __future__ import annotations

import ctypes
import itertools
from typing import NamedTuple

import pynvml as nvml

from . import load_model
from .abi import CallFailed, SimDevice, SimFunction, fill, put
from .machine import Change

_MIN_INTERVAL_SECONDS = 0.1


class _GpmSample(NamedTuple):
    """What a GPU had done up to one moment."""

    age_seconds: float
    busy_seconds: float
    full_load: dict[str, float]


class GpmCalls:
    """The simulated GPM functions, and the samples that they have allocated."""

    def __init__(self) -> None:
        self._ids = itertools.count(1)
        self._samples: dict[int, _GpmSample | None] = {}

    def functions(self) -> dict[str, SimFunction]:
        return {
            "nvmlGpmQueryDeviceSupport": SimFunction("dp", self._support),
            "nvmlGpmSampleAlloc": SimFunction("p", self._allocate),
            "nvmlGpmSampleFree": SimFunction("p", self._samples.pop),
            "nvmlGpmSampleGet": SimFunction("dp", lambda device, sample: self._take(device, device.gpu["gpm"], sample)),
            "nvmlGpmMigSampleGet": SimFunction("dup", self._take_instance),
            "nvmlGpmMetricsGet": SimFunction("p", self._metrics, fails_in_part=True),
        }

    def _support(self, device: SimDevice, out: int) -> None:
        fill(nvml.c_nvmlGpmSupport_t, out, isSupportedDevice="gpm" in device.gpu)

    def _allocate(self, out: int) -> None:
        self._samples[sample := next(self._ids)] = None
        put(out, sample, ctypes.c_void_p)

    def _take(self, device: SimDevice, full_load: dict[str, float], sample: int) -> None:
        if sample not in self._samples:
            ctypes.string_at(0)  # use after free
        age = device.age_seconds
        busy = load_model.busy_seconds(device.gpu["load"], age) if "load" in device.gpu else age
        self._samples[sample] = _GpmSample(age, busy, full_load)

    def _take_instance(self, device: SimDevice, gpu_instance: int, sample: int) -> None:
        for mig in device.gpu["mig_devices"]:
            if mig["gpu_instance"] == gpu_instance:
                return self._take(device, mig["gpm"], sample)
        raise CallFailed(nvml.NVML_ERROR_INVALID_ARGUMENT)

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
            raise CallFailed(nvml.NVML_ERROR_INVALID_ARGUMENT)
        level = min(1, max(0, (second.busy_seconds - first.busy_seconds) / (second.age_seconds - first.age_seconds)))
        values = {getattr(nvml, f"NVML_GPM_METRIC_{name}"): value for name, value in second.full_load.items()}
        errors = {fault["field"]: fault["error"] for fault in faults if "error" in fault}
        for metric in request.metrics[: request.numMetrics]:
            wanted = metric.metricId
            code = errors.get(wanted, nvml.NVML_SUCCESS if wanted in values else nvml.NVML_ERROR_NOT_SUPPORTED)
            metric.nvmlReturn, metric.value = code, 9.2e18 if code else values[wanted] * level
