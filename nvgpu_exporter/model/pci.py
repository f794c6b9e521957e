"""PCI addresses, and a GPU as the PCI bus shows it."""

import re
from typing import NamedTuple

_ADDRESS = re.compile(r"([0-9a-f]{1,8}):([0-9a-f]{2}):([0-9a-f]{2})", re.IGNORECASE)


class PciDevice(NamedTuple):
    """An NVIDIA GPU as sysfs shows it, whether or not NVML lists it."""

    slot: str
    """Its address, as `0000:3b:00`."""
    driver: str
    """The kernel driver that is bound to it, such as `nvidia` or `vfio-pci`; empty if none is."""
    responds: bool = True
    """False where its configuration space reads as all ones, as that of a device that has dropped off the bus does."""
    is_removable: bool = False
    """It is plugged in from outside, as by Thunderbolt."""

    @property
    def is_passed_through(self) -> bool:
        """It belongs to a virtual machine."""
        return "vfio" in self.driver or self.driver in ("pci-stub", "pciback")


def slot_of(pci_bus_id: str) -> str:
    """One form for an address: NVML writes `00000000:3B:00.0` where the kernel log has `0000:3b:00`."""
    match = _ADDRESS.match(pci_bus_id)
    return "{:04x}:{:02x}:{:02x}".format(*(int(part, 16) for part in match.groups())) if match else ""
