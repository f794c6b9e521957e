"""The C side of a simulated call: handles, output pointers and return codes."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

import pynvml as nvml

from .machine import SimGpu, SimMigDevice

NO_INSTANCE = 0xFFFFFFFF
_SLOT_BITS = 8


class CallFailed(Exception):
    """The error that ends a simulated call, with its NVML return code. A LookupError stands for NOT_SUPPORTED."""

    def __init__(self, code: int) -> None:
        self.code = code


class SimFunction(NamedTuple):
    """One C function of the simulated library."""

    signature: str
    """A letter per argument: device, pointer, unsigned, int, quad. The body gets a `SimDevice` for a device."""
    body: Callable[..., object]
    fails_in_part: bool = False
    """The body takes one more argument: the faults that concern single fields."""


def handle_of(gpu_number: int, mig_slot: int = -1) -> int:
    """A GPU's number is its index in the machine's list. Unlike NVML's index, it stays when another GPU vanishes."""
    return (gpu_number + 1) << _SLOT_BITS | mig_slot + 1


def gpu_number_of(handle: int | None) -> int:
    if not handle:
        ctypes.string_at(0)  # crashes, as the real library does with a null handle
    return ((handle or 0) >> _SLOT_BITS) - 1


class SimDevice(NamedTuple):
    """The GPU or MIG device that a call's handle names, with its values at the time of the call."""

    handle: int
    gpu: SimGpu
    age_seconds: float
    driver_version: str

    @property
    def mig(self) -> SimMigDevice | None:
        """The MIG device that the handle names, if it names one."""
        slot = self.handle % (1 << _SLOT_BITS) - 1
        return None if slot < 0 else self.mig_in(slot, nvml.NVML_ERROR_INVALID_ARGUMENT)

    def mig_in(self, slot: int, code_if_empty: int) -> SimMigDevice:
        for index, device in enumerate(self.gpu.get("mig_devices", [])):
            if device.get("slot", index) == slot:
                return device
        raise CallFailed(code_if_empty)

    @property
    def values(self) -> Any:
        return self.mig or self.gpu


def put(address: int, value: int, c_type: Any = ctypes.c_uint) -> None:
    c_type.from_address(address).value = value


def put_text(address: int, size: int, text: str) -> None:
    """A lone surrogate from U+DC80 to U+DCFF stands for a byte that is not UTF-8."""
    data = text.encode(errors="surrogateescape")[: size - 1] + b"\0"
    ctypes.memmove(address, data, len(data))


def fill(struct_type: Any, address: int, **members: object) -> Any:
    struct = struct_type.from_address(address)
    for name, value in members.items():
        setattr(struct, name, value)
    return struct
