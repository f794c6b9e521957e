"""Simulated Xid events. As with the driver, nothing from before registration is delivered."""

from __future__ import annotations

import ctypes
import time

import pynvml as nvml

from .abi import NO_INSTANCE, Device, Function, Refusal, fill, handle_of, position_of, put
from .world import World

_POLL_SECONDS = 0.05


class Events:
    """The one event set that a process has."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._registered_at: dict[int, float] = {}
        self._delivered: dict[tuple[int, int, float], int] = {}

    def functions(self) -> dict[str, Function]:
        return {
            "nvmlEventSetCreate": Function("p", lambda out: put(out, 1, ctypes.c_void_p)),
            "nvmlEventSetFree": Function("p", lambda events: None),
            "nvmlDeviceRegisterEvents": Function("dqp", self._register),
            "nvmlEventSetWait_v2": Function("ppu", self._wait),
        }

    def _register(self, device: Device, mask: int, events: int) -> None:
        if mask != nvml.nvmlEventTypeXidCriticalError or not device.gpu.get("has_xid_events"):
            raise Refusal(nvml.NVML_ERROR_NOT_SUPPORTED)
        since = self._world.scenario.listening_since_seconds or time.time()
        self._registered_at.setdefault(position_of(device.handle), since)

    def _wait(self, events: int, out: int, timeout_milliseconds: int) -> None:
        deadline = time.monotonic() + timeout_milliseconds / 1000
        while (event := self._next()) is None:
            if time.monotonic() >= deadline:
                raise Refusal(nvml.NVML_ERROR_TIMEOUT)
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
