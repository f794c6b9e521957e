"""What can be read from a GPU: one row per reading."""

from .groups import GROUPS, GROUPS_OFF, GROUPS_ON
from .readings import ALL_ECC_LOCATIONS, CLOCK_EVENT_BITS, FABRIC_HEALTH_SHIFTS, READINGS, SRAM_ERRORS
from .rows import Call, Field, Gpm, Priority, Reading, Source, Unit, kind_of

__all__ = [
    "ALL_ECC_LOCATIONS",
    "BY_KEY",
    "CLOCK_EVENT_BITS",
    "FABRIC_HEALTH_SHIFTS",
    "GROUPS",
    "GROUPS_OFF",
    "GROUPS_ON",
    "INFO",
    "PREFIX",
    "READINGS",
    "SRAM_ERRORS",
    "Call",
    "Field",
    "Gpm",
    "Priority",
    "Reading",
    "Source",
    "Unit",
    "kind_of",
    "priority_of",
    "row_and_labels",
]

PREFIX = "nvidia_gpu_"

BY_KEY = {reading.key: reading for reading in READINGS}

INFO = {
    "pci_bus_id": "PCI address, as `00000000:3B:00.0`",
    "pci_device_id": "PCI device and vendor ids, as `0x233010DE`",
    "pci_subsystem_id": "PCI subsystem id, as `0x16C110DE`",
    "serial": "the board's serial number",
    "part_number": "the board's part number",
    "vbios_version": "VBIOS version",
    "architecture": "such as `Hopper`",
    "compute_capability": "such as `9.0`",
    "virtualization": "`none`, `passthrough`, `vgpu`, `host_vgpu` or `host_vsga`",
    "driver_model": "`WDDM`, `TCC` or `MCDM`; only on Windows",
    "driver_model_pending": "the same, after the next reboot",
}


def priority_of(key: str) -> Priority:
    """For a key of a GPU's skipped or failed readings. The lists `processes` and `mig_devices` have no row."""
    return BY_KEY[key].priority if key in BY_KEY else Priority.CORE


def row_and_labels(key: str) -> tuple[Reading, dict[str, str]]:
    """For any key of a GPU's readings, also one per fan or link."""
    metric, *values = key.split(".")
    row = BY_KEY.get(key) or BY_KEY[metric]
    return row, dict(zip(row.labels, values, strict=True))
