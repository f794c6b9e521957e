"""PCI addresses, and NVIDIA's GPUs on the PCI bus."""

from __future__ import annotations

import re
import time
from collections.abc import Collection, Iterable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ..model.raw import RawGpu
from ..runtime.threads import BackgroundCall

_NVIDIA = b"0x10de"
_GPU_CLASSES = (b"0x0300", b"0x0302")  # VGA and 3D controllers. An NVSwitch is a bridge
_REFRESH_SECONDS = 30.0
_ADDRESS = re.compile(r"([0-9a-f]{1,8}):([0-9a-f]{2}):([0-9a-f]{2})", re.IGNORECASE)


class PciDevice(NamedTuple):
    """An NVIDIA GPU as sysfs shows it, whether or not NVML lists it."""

    slot: str
    """Its address, as `0000:3b:00`."""
    driver: str
    """The kernel driver that is bound to it, such as `nvidia` or `vfio-pci`; empty if none is."""
    responds: bool = True
    """False where its configuration space reads as all ones, as that of a device that has dropped off the bus does."""

    @property
    def is_passed_through(self) -> bool:
        """It belongs to a virtual machine."""
        return "vfio" in self.driver or self.driver in ("pci-stub", "pciback")


@lru_cache(maxsize=256)
def slot_of(pci_bus_id: str) -> str:
    """One form for an address: NVML writes `00000000:3B:00.0` where the kernel log has `0000:3b:00`."""
    match = _ADDRESS.match(pci_bus_id)
    return "{:04x}:{:02x}:{:02x}".format(*(int(part, 16) for part in match.groups())) if match else ""


def read_pci_devices(sysfs: Path, listed_slots: Collection[str] = ()) -> tuple[PciDevice, ...]:
    """NVIDIA's GPUs on the bus; none where sysfs cannot be read. Those that NVML lists are not probed."""
    try:
        folders = sorted((sysfs / "bus/pci/devices").iterdir())
    except OSError:
        return ()
    devices = []
    for folder in folders:
        if _read(folder / "vendor") == _NVIDIA and _read(folder / "class").startswith(_GPU_CLASSES):
            slot, driver = slot_of(folder.name), _driver(folder)
            # Without our driver, or asleep, a GPU may be powered off on purpose. Probing would also wake it.
            is_awake = driver == "nvidia" and _read(folder / "power/runtime_status") != b"suspended"
            is_silent = is_awake and slot not in listed_slots and _read(folder / "config", 4) == b"\xff" * 4
            devices.append(PciDevice(slot, driver, not is_silent))
    return tuple(devices)


def _read(path: Path, size: int = 32) -> bytes:
    try:
        with path.open("rb", buffering=0) as file:
            return file.read(size).strip()
    except OSError:
        return b""


def _driver(folder: Path) -> str:
    try:
        return (folder / "driver").readlink().name
    except OSError:
        return ""


class PciBus:
    """The latest list of GPUs on the bus. It is read on a thread, since a sick device can make sysfs hang."""

    def __init__(self, sysfs: Path) -> None:
        self._sysfs = sysfs
        self._devices: tuple[PciDevice, ...] = ()
        self._listed_slots: set[str] = set()
        self._stale_at_seconds = float("-inf")
        self._call = BackgroundCall("the PCI bus")

    def devices(self, gpus: Iterable[RawGpu], deadline_seconds: float) -> tuple[PciDevice, ...]:
        """Returns by the deadline, which is monotonic. A GPU that has just left NVML's list is looked for at once."""
        listed = {slot_of((gpu.info or {}).get("pci_bus_id", "")) for gpu in gpus}
        if (listed != self._listed_slots or time.monotonic() >= self._stale_at_seconds) and not self._call.busy:
            self._listed_slots, self._stale_at_seconds = listed, time.monotonic() + _REFRESH_SECONDS
            self._call.start(lambda: self._refresh(listed))
            self._call.wait(deadline_seconds)
        return self._devices

    def close(self) -> None:
        self._call.close()

    def _refresh(self, listed_slots: Collection[str]) -> None:
        self._devices = read_pci_devices(self._sysfs, listed_slots)
