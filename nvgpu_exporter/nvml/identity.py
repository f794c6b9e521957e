"""What a GPU is. None of it changes, so each call is made once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pynvml as nvml

from .calls import Calls, Missing, Skipped, text_of

_ARCHITECTURES = {
    2: "Kepler",
    3: "Maxwell",
    4: "Pascal",
    5: "Volta",
    6: "Turing",
    7: "Ampere",
    8: "Ada Lovelace",
    9: "Hopper",
    10: "Blackwell",
    13: "Rubin",
}
_VIRTUALIZATION = {0: "none", 1: "passthrough", 2: "vgpu", 3: "host_vgpu", 4: "host_vsga"}
_DRIVER_MODELS = {0: "WDDM", 1: "TCC", 2: "MCDM"}
_MAX_MINOR_NUMBER = 2**20


def _pci(handle: object) -> dict[str, str]:
    pci = nvml.nvmlDeviceGetPciInfo(handle)
    ids = {"pci_device_id": pci.pciDeviceId, "pci_subsystem_id": pci.pciSubSystemId}
    return {"pci_bus_id": pci.busId} | {key: f"0x{number:08X}" for key, number in ids.items() if number}


def _driver_model(handle: object) -> dict[str, str]:
    current, pending = (_DRIVER_MODELS.get(model, "") for model in nvml.nvmlDeviceGetDriverModel(handle))
    return {"driver_model": current, "driver_model_pending": pending}


_FACTS: dict[str, Callable[[Any], dict[str, str]]] = {
    "PciInfo": _pci,
    "Serial": lambda gpu: {"serial": text_of(nvml.nvmlDeviceGetSerial, gpu)},
    "BoardPartNumber": lambda gpu: {"part_number": text_of(nvml.nvmlDeviceGetBoardPartNumber, gpu)},
    "VbiosVersion": lambda gpu: {"vbios_version": text_of(nvml.nvmlDeviceGetVbiosVersion, gpu)},
    "Architecture": lambda gpu: {"architecture": _ARCHITECTURES.get(nvml.nvmlDeviceGetArchitecture(gpu), "")},
    "CudaComputeCapability": lambda gpu: {
        "compute_capability": "{}.{}".format(*nvml.nvmlDeviceGetCudaComputeCapability(gpu))
    },
    "VirtualizationMode": lambda gpu: {
        "virtualization": _VIRTUALIZATION.get(nvml.nvmlDeviceGetVirtualizationMode(gpu), "")
    },
    "DriverModel": _driver_model,
}


def _constant(calls: Calls, name: str, *call: Any) -> Any:
    try:
        return calls.ask(name, *call, keep=True)
    except Skipped:
        return Missing.SKIPPED


def read_identity(calls: Calls, handle: object) -> tuple[int | None, str, dict[str, str]]:
    """Minor number, name and `catalogue.INFO`."""
    minor = _constant(calls, "MinorNumber", nvml.nvmlDeviceGetMinorNumber, handle)
    name = _constant(calls, "Name", text_of, nvml.nvmlDeviceGetName, handle)
    info: dict[str, str] = {}
    for call, read in _FACTS.items():
        if not isinstance(facts := _constant(calls, call, read, handle), Missing):
            info |= facts
    return (
        None if isinstance(minor, Missing) or minor > _MAX_MINOR_NUMBER else minor,
        "" if isinstance(name, Missing) else name,
        {key: text for key, text in info.items() if text},
    )
