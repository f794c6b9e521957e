"""Simulated Xid events. As with the driver, nothing from before registration is delivered."""

from __future__ import annotations

import ctypes
import time

import pynvml as nvml

from .abi import NO_INSTANCE, CallFailed, SimDevice, SimFunction, fill, gpu_number_of, handle_of, put
from .world import World

_POLL_SECONDS = 0.05


class EventCalls:
    """The simulated event functions. They share one event set."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._registered_at: dict[int, float] = {}
        self._delivered: dict[tuple[int, int, float], int] = {}

    def functions(self) -> dict[str, SimFunction]:
        return {
            "nvmlEventSetCreate": SimFunction("p", lambda out: put(out, 1, ctypes.c_void_p)),
            "nvmlEventSetFree": SimFunction("p", lambda events: None),
            "nvmlDeviceRegisterEvents": SimFunction("dqp", self._register),
            "nvmlEventSetWait_v2": SimFunction("ppu", self._wait),
        }

    def _register(self, device: SimDevice, mask: int, events: int) -> None:
        if mask != nvml.nvmlEventTypeXidCriticalError or not device.gpu.get("has_xid_events"):
            raise CallFailed(nvml.NVML_ERROR_NOT_SUPPORTED)
        since = self._world.scenario.listening_since_seconds or time.time()
        self._registered_at.setdefault(gpu_number_of(device.handle), since)

    def _wait(self, events: int, out: int, timeout_milliseconds: int) -> None:
        deadline = time.monotonic() + timeout_milliseconds / 1000
        while (event := self._next()) is None:
            if time.monotonic() >= deadline:
                raise CallFailed(nvml.NVML_ERROR_TIMEOUT)
            time.sleep(_POLL_SECONDS)
            self._world.refresh()
        gpu_number, code = event
        put(out, handle_of(gpu_number), ctypes.c_void_p)
        members = {"eventData": code, "gpuInstanceId": NO_INSTANCE, "computeInstanceId": NO_INSTANCE}
        fill(nvml.c_nvmlEventData_t, out, eventType=nvml.nvmlEventTypeXidCriticalError, **members)

    def _next(self) -> tuple[int, int] | None:
        for key, times in self._world.xids_since(self._registered_at.copy()).items():
            if self._delivered.get(key, 0) < times:
                self._delivered[key] = self._delivered.get(key, 0) + 1
                return key[:2]
        return None
