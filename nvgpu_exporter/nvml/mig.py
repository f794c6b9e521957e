"""MIG devices. Their handles die when the GPU is sliced anew, so they are listed afresh on every read."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import pynvml as nvml

from ..catalogue import READINGS
from ..model.raw import MigDevice, MigInstance
from .calls import Calls, Missing, text_of
from .fields import Fields
from .table import Table

_MAX_SLOTS = 64
_PRIVILEGE_NOTE = (
    "MIG is on, but some of its readings are denied; a container needs root with CAP_SYS_ADMIN, and /dev/nvidia-caps "
    "from NVIDIA_MIG_MONITOR_DEVICES=all or, with CDI, from the device management.nvidia.com/gpu=all"
)


class Slices(NamedTuple):
    """What one GPU is divided into."""

    devices: tuple[MigDevice, ...] = ()
    instances: tuple[MigInstance, ...] = ()
    handles: tuple[object, ...] = ()
    notes: tuple[str, ...] = ()


class MigReader:
    """Lists one GPU's MIG devices, with their memory."""

    def __init__(self, calls: Calls, fields: Fields, *, with_memory: bool) -> None:
        self._calls, self._fields = calls, fields
        self._memory = Table((row for row in READINGS if with_memory and row.group == "memory"), "")
        self._described: dict[tuple[str, int], tuple[MigDevice, int | None]] = {}

    def read(self, gpu: object, readings: dict[str, float]) -> Slices:
        slots = self._ask("MaxMigDeviceCount", nvml.nvmlDeviceGetMaxMigDeviceCount, gpu) or 0
        if 0 < slots <= _MAX_SLOTS:
            readings["mig_slots"] = float(slots)
        described: dict[tuple[str, int], tuple[MigDevice, int | None]] = {}
        devices: dict[MigDevice, object] = {}
        instances: dict[int, MigInstance] = {}
        for slot in range(min(slots, _MAX_SLOTS)):
            handle = self._ask("MigDeviceHandleByIndex", nvml.nvmlDeviceGetMigDeviceHandleByIndex, gpu, slot)
            instance = self._ask("GpuInstanceId", nvml.nvmlDeviceGetGpuInstanceId, handle) if handle else None
            if instance is None:
                continue
            uuid = self._ask("UUID", text_of, nvml.nvmlDeviceGetUUID, handle) or ""
            device, slices = self._described.get((uuid, instance)) or self._describe(handle, uuid, instance)
            if uuid and device.profile and slices and device.compute_instance is not None:
                described[uuid, instance] = device, slices
            devices[device] = handle
            if instance not in instances:
                memory = self._memory.read_mig_device(self._calls, self._fields, handle)
                instances[instance] = MigInstance(instance, re.sub(r"^\d+c\.", "", device.profile), slices, memory, {})
        self._described = described
        notes = (_PRIVILEGE_NOTE,) if self._calls.denied else ()
        return Slices(tuple(devices), tuple(instances.values()), tuple(devices.values()), notes)

    def _describe(self, handle: object, uuid: str, instance: int) -> tuple[MigDevice, int | None]:
        compute_instance = self._ask("ComputeInstanceId", nvml.nvmlDeviceGetComputeInstanceId, handle)
        name = self._ask("Name", text_of, nvml.nvmlDeviceGetName, handle) or ""
        attributes = self._ask("Attributes", nvml.nvmlDeviceGetAttributes, handle)
        slices = attributes.gpuInstanceSliceCount if attributes else 0
        device = MigDevice(uuid, instance, compute_instance, name.partition("MIG ")[2])
        return device, slices if 0 < slices <= _MAX_SLOTS else None

    def _ask(self, name: str, function: Any, *arguments: object) -> Any:
        result = self._calls.ask(f"MIG {name}", function, *arguments, remember=False)
        return None if isinstance(result, Missing) else result
