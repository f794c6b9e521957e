"""Replaces `libnvidia-ml.so.1`: C-callable functions, each of which a script can make fail."""

from __future__ import annotations

import ctypes
import os
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import pynvml as nvml

from . import device_calls, field_calls, list_calls
from .abi import CallFailed, SimDevice, SimFunction, gpu_number_of, handle_of, put, put_text
from .event_calls import EventCalls
from .gpm_calls import GpmCalls
from .machine import Change
from .world import Scenario, World, is_active

_C_TYPES = {"d": ctypes.c_void_p, "p": ctypes.c_void_p, "u": ctypes.c_uint, "i": ctypes.c_int, "q": ctypes.c_ulonglong}
_HANG_POLL_SECONDS = 0.02
_EVENT_WAIT = "nvmlEventSetWait_v2"  # waits in poll(), where it holds no lock
_IDENTITY_CALLS = tuple(f"nvmlDeviceGet{name}" for name in ("HandleByIndex", "UUID", "Name", "MinorNumber", "PciInfo"))


def install(scenario: Scenario) -> None:
    """From now on, this process's pynvml talks to the simulator."""
    nvml.nvmlLib = SimLibrary(World(scenario))


class SimLibrary:
    """The object that pynvml uses in place of the loaded library. Each attribute is a C function."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._blocking_faults: list[Change] = []
        self._lock = threading.Lock()
        self._gpm_calls_in_flight: list[str] = []
        self._functions: dict[str, SimFunction] = {
            "nvmlInitWithFlags": SimFunction("u", lambda flags: None),
            "nvmlShutdown": SimFunction("", lambda: None),
            "nvmlDeviceGetCount_v2": SimFunction("p", lambda out: put(out, len(world.order))),
            "nvmlDeviceGetHandleByIndex_v2": SimFunction("up", self._handle_by_index),
            "nvmlSystemGetDriverVersion": SimFunction(
                "pu", lambda out, size: put_text(out, size, world.machine["driver_version"])
            ),
            "nvmlSystemGetCudaDriverVersion": SimFunction("p", lambda out: put(out, world.machine["cuda_version"])),
            **device_calls.FUNCTIONS,
            **field_calls.FUNCTIONS,
            **list_calls.FUNCTIONS,
            **EventCalls(world).functions(),
            **GpmCalls().functions(),
        }

    def __getattr__(self, name: str) -> Callable[..., int]:
        function = self._functions.get(name)
        if function is None or any(fault.get("missing") for fault in self._faults(name, None)):
            raise AttributeError(name)
        prototype = ctypes.CFUNCTYPE(ctypes.c_int, *(_C_TYPES[kind] for kind in function.signature))
        return prototype(lambda *arguments: self._call(name, function, arguments))

    def _handle_by_index(self, index: int, out: int) -> None:
        if index >= len(self._world.order):
            raise CallFailed(nvml.NVML_ERROR_INVALID_ARGUMENT)
        put(out, handle_of(self._world.order[index]), ctypes.c_void_p)

    def _call(self, name: str, function: SimFunction, arguments: tuple[Any, ...]) -> int:
        world = self._world
        world.refresh()
        on_device = function.signature.startswith("d")
        gpu_number = gpu_number_of(arguments[0]) if on_device else None
        if name == "nvmlDeviceGetHandleByIndex_v2" and arguments[0] < len(world.order):
            gpu_number = world.order[arguments[0]]
        self._write_journal(name, gpu_number)
        if is_gpm := name.startswith("nvmlGpm"):
            self._gpm_calls_in_flight.append(name)
            if len(self._gpm_calls_in_flight) > 1:
                self._write_journal("overlap", None)
        try:
            partial_faults = self._apply_faults(name, gpu_number) if world.faults or self._blocking_faults else []
            if gpu_number is not None:
                if gpu_number not in world.order:
                    return int(nvml.NVML_ERROR_GPU_IS_LOST)
                gpu = world.gpu(gpu_number)
                if "error" in gpu and not ("uuid" in gpu and name.startswith(_IDENTITY_CALLS)):
                    return gpu["error"]
                if on_device:
                    arguments = (
                        SimDevice(arguments[0], gpu, world.age_seconds, world.machine.get("driver_version", "")),
                        *arguments[1:],
                    )
            function.body(*arguments, *([partial_faults] if function.fails_in_part else []))
        except CallFailed as refusal:
            return refusal.code
        except LookupError:
            return int(nvml.NVML_ERROR_NOT_SUPPORTED)
        except (TypeError, ValueError, AttributeError):  # a script set a value of the wrong type
            return int(nvml.NVML_ERROR_UNKNOWN)
        finally:
            if is_gpm:
                self._gpm_calls_in_flight.pop()
        return int(nvml.NVML_SUCCESS)

    def _faults(self, name: str, gpu_number: int | None) -> list[Change]:
        now = time.time()
        return [
            fault
            for fault in self._world.faults
            if fault.get("gpu", gpu_number) == gpu_number
            and fnmatchcase(name, fault.get("call", "*"))
            and is_active(fault, now)
            and not (fault.get("spares_first_open") and self._world.scenario.is_first)
        ]

    def _apply_faults(self, name: str, gpu_number: int | None) -> list[Change]:
        """Apply the faults of this call, and return those that concern single fields of it."""
        while self._blocking_faults:
            time.sleep(_HANG_POLL_SECONDS)
        faults = self._faults(name, gpu_number)
        for fault in faults:
            if "field" in fault:
                continue
            with self._lock if fault.get("queued") and name != _EVENT_WAIT else nullcontext():
                time.sleep(fault.get("delay_seconds", 0))
            self._hang_or_crash(fault, name, gpu_number)
            if fault.get("missing"):
                raise CallFailed(nvml.NVML_ERROR_FUNCTION_NOT_FOUND)
            if "error" in fault:
                raise CallFailed(fault["error"])
        of_fields = [fault for fault in faults if "field" in fault]
        for call, fields in field_calls.FIELDS_BY_CALL.items() if name == "nvmlDeviceGetFieldValues" else ():
            for fault in self._faults(call, gpu_number):
                if fault not in faults and "field" not in fault:
                    self._hang_or_crash(fault, call, gpu_number)
                    of_fields += [fault | {"field": field} for field in fields]
        return of_fields

    def _hang_or_crash(self, fault: Change, name: str, gpu_number: int | None) -> None:
        if fault.get("hang"):
            self._hang(fault, name, gpu_number)
        if fault.get("crash"):
            ctypes.string_at(0)
        if fault.get("exit"):
            os._exit(1)

    def _hang(self, fault: Change, name: str, gpu_number: int | None) -> None:
        if fault.get("blocks_driver"):
            self._blocking_faults.append(fault)
        while fault in self._faults(name, gpu_number):
            time.sleep(_HANG_POLL_SECONDS)
            self._world.refresh()
        if fault.get("blocks_driver"):
            self._blocking_faults.remove(fault)

    def _write_journal(self, name: str, gpu_number: int | None) -> None:
        if self._world.journal:
            with Path(self._world.journal).open("a") as journal:
                journal.write(f"{name} {'-' if gpu_number is None else gpu_number}\n")
