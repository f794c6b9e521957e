"""One GPU of a report: the table of `layout`, and the values that take more than one field."""

from typing import cast
from xml.etree.ElementTree import Element

from ...catalogue import CLOCK_EVENT_BITS, FABRIC_HEALTH_SHIFTS
from ..machine import SimGpu, SimMigDevice
from . import layout
from . import values as v
from .processes import read_processes
from .tree import find_all, text_of

UNKNOWN_ERROR = 999
GPU_ERRORS = {"GPU is lost": 15, "GPU requires reset": 16, "GPU requires restart": 16}
"""NVML's return codes that concern the whole GPU, by what nvidia-smi prints for them."""

_ECC_KINDS = {
    "corrected": ("single_bit/total", "sram_correctable|dram_correctable"),
    "uncorrected": (
        "double_bit/total",
        "sram_uncorrectable|sram_uncorrectable_parity|sram_uncorrectable_secded|sram_uncorrectable_sec_ded"
        "|dram_uncorrectable",
    ),
}
_ECC_PATHS = {
    f"{kind}.{span}": " ".join(f"ecc_errors/{span}/{path}" for path in paths)
    for span in ("volatile", "aggregate")
    for kind, paths in _ECC_KINDS.items()
}
_IDENTITY = (
    "uuid",
    "name",
    "minor_number",
    "serial",
    "part_number",
    "vbios_version",
    "pci_bus_id",
    "pci_device_id",
    "pci_subsystem_id",
)
_MEASURED = {key: item for key, item in layout.GPU.items() if key not in _IDENTITY and key != "vgpu_unrestricted"}
_FABRIC_STATE = v.one_of(not_started=1, in_progress=2, completed=3)
_FABRIC_STATUS = v.one_of(success=0, n_a=3, not_supported=3)


def read_gpu(section: Element) -> SimGpu:
    parts = {
        "pci_bus_id": v.bus_id(section.get("id", "")),
        **(layout.read(section, layout.GPU) or {}),
        **_clock_events(section),
        "ecc_errors": _ecc_errors(section) or None,
        "fabric": _fabric(section),
        "fabric_health_mask": _fabric_health_mask(section),
        "repair_pending": _repairs(section),
        "failing": _failing(section) or None,
        "mig_devices": _mig_devices(section) or None,
        "processes": read_processes(section),
        "error": _error(section),
    }
    return cast(SimGpu, {key: value for key, value in parts.items() if value is not None})


def _clock_events(section: Element) -> dict[str, int]:
    shown = layout.read(section, layout.CLOCK_EVENTS)
    if not shown:
        return {}
    return {
        "clock_events": sum(CLOCK_EVENT_BITS[reason] for reason, active in shown.items() if active),
        "clock_events_supported": sum(CLOCK_EVENT_BITS[reason] for reason in shown),
    }


def _ecc_errors(section: Element) -> dict[str, int]:
    """Up to Volta a report has the total. Later ones have only its parts, and a part that failed leaves it unknown."""
    totals = {}
    for key, paths in _ECC_PATHS.items():
        fields = find_all(section, paths)
        counts = [v.long_count(text) for text in map(text_of, fields) if text != "N/A"]
        is_whole = fields and not fields[-1].tag.startswith("sram")  # an excerpt can stop before DRAM
        if counts and None not in counts and is_whole:
            totals[key] = min(sum(filter(None, counts)), 2**64 - 1)
    return totals


def _repairs(section: Element) -> list[int] | None:
    shown = layout.read(section, layout.REPAIRS)
    return [shown.get(part, 0) for part in layout.REPAIRS] if shown else None


def _fabric_health_mask(section: Element) -> int | None:
    shown = layout.read(section, layout.FABRIC_HEALTH) or {}
    return sum(code << FABRIC_HEALTH_SHIFTS[part] for part, code in shown.items()) or None


def _failing(section: Element) -> dict[str, int]:
    """An identity field with an error is only left out, since an error for the UUID would fail the whole GPU."""
    paths = {
        **{f"ecc_errors/{key}": paths for key, paths in _ECC_PATHS.items()},
        "clock_events": " ".join(at.path for at in layout.CLOCK_EVENTS.values()) + f" {layout.REASONS}",
    }
    codes = {key: code for key, path in paths.items() if (code := v.first(section, path, v.error_code))}
    return codes | layout.error_codes(section, _MEASURED)


def _fabric(section: Element) -> list[int] | None:
    state = v.first(section, "fabric/state", _FABRIC_STATE)
    status = v.first(section, "fabric/status", _FABRIC_STATUS)
    return None if state is None else [state, UNKNOWN_ERROR if status is None else status]


def _mig_devices(section: Element) -> list[SimMigDevice]:
    shown = (
        layout.read(device, layout.MIG_DEVICE) for device in find_all(section, "mig_devices/mig_device mig_device")
    )
    devices: list[SimMigDevice] = [device for device in shown if device and "gpu_instance" in device]
    return [{**device, "slot": slot} for slot, device in enumerate(devices)]


def _error(section: Element) -> int | None:
    shown = {text_of(field).strip("[]") for field in section.iter() if field.tag not in ("process_name", "name")}
    return next((code for text, code in GPU_ERRORS.items() if text in shown), None)
