"""NVIDIA's GPUs on the PCI bus."""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Iterable
from pathlib import Path

from ..model.pci import PciDevice, slot_of
from ..model.raw import RawGpu
from ..runtime.threads import BackgroundCall

_NVIDIA = b"0x10de"
_GPU_CLASSES = (b"0x0300", b"0x0302")  # VGA and 3D controllers. An NVSwitch is a bridge
_REFRESH_SECONDS = 30.0


def read_pci_devices(sysfs: Path, listed_slots: Collection[str] = ()) -> tuple[PciDevice, ...]:
    """NVIDIA's GPUs on the bus; none where sysfs cannot be read. Those that NVML lists are not probed."""
    try:
        folders = sorted((sysfs / "bus/pci/devices").iterdir())
    except OSError:
        return ()
    devices = []
    for folder in folders:
        is_gpu = read_attribute(folder / "vendor") == _NVIDIA and read_attribute(folder / "class").startswith(
            _GPU_CLASSES
        )
        # A virtual function of a vGPU host is no GPU of its own, and always reads as all ones.
        if is_gpu and not os.path.lexists(folder / "physfn"):
            slot, driver = slot_of(folder.name), bound_driver(folder)
            # Without our driver, or asleep, a GPU may be powered off on purpose. Probing would also wake it.
            is_awake = driver == "nvidia" and read_attribute(folder / "power/runtime_status") != b"suspended"
            is_silent = is_awake and slot not in listed_slots and read_attribute(folder / "config", 4) == b"\xff" * 4
            devices.append(PciDevice(slot, driver, not is_silent, read_attribute(folder / "removable") == b"removable"))
    return tuple(devices)


def read_attribute(path: Path, size: int = 32) -> bytes:
    try:
        with path.open("rb", buffering=0) as file:
            return file.read(size).strip()
    except OSError:
        return b""


def bound_driver(folder: Path) -> str:
    try:
        return (folder / "driver").readlink().name
    except OSError:
        return ""


class PciBus:
    """The latest list of GPUs on the bus. It is read on a thread, since a sick device can make sysfs hang."""

    def __init__(self, sysfs: Path) -> None:
        self._sysfs = sysfs
        self._devices: tuple[PciDevice, ...] | None = None
        self._listed_slots: set[str] = set()
        self._stale_at_seconds = float("-inf")
        self._call = BackgroundCall("the PCI bus")

    def devices(self, gpus: Iterable[RawGpu], deadline_seconds: float) -> tuple[PciDevice, ...] | None:
        """Returns by the deadline, which is monotonic; with None if the bus has not answered yet.

        A GPU that has just left NVML's list is looked for at once.
        """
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
