"""The devices as Nomad's scheduler sees them. Names and units are those of HashiCorp's plugin."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from .devices import MIB, TYPE, VENDOR, NomadDevice, by_model
from .messages import messages

# HashiCorp's figures, not PCIe's real rates, since job constraints were written against them.
_LANE_MB_PER_SECOND = {3: 1024, 4: 2048, 5: 3072, 6: 4096}


class _Attribute(NamedTuple):
    """A device attribute that a job's constraints can use."""

    value: Callable[[NomadDevice], int | str | None]
    unit: str = ""
    """Nomad shuts down a plugin that sends a unit outside its own list."""


def _number(key: str, per_unit: float = 1) -> Callable[[NomadDevice], int | None]:
    return lambda device: int(device.last_known[key] // per_unit) if key in device.last_known else None


def _switch(*keys: str) -> Callable[[NomadDevice], str | None]:
    return lambda device: next((f"{device.last_known[key]:.0f}" for key in keys if key in device.last_known), None)


def _memory_mib(device: NomadDevice) -> int | None:
    if device.shares_host_memory:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // MIB
    return _number("memory_total_bytes", MIB)(device)


def _pci_bandwidth(device: NomadDevice) -> int | None:
    lane = _LANE_MB_PER_SECOND.get(int(device.last_known.get("pcie_link_generation_max", 0)), 0)
    return lane * int(device.last_known.get("pcie_link_width_max", 0)) or None


_ATTRIBUTES = {
    "memory": _Attribute(_memory_mib, "MiB"),
    "memory_source": _Attribute(lambda device: "host" if device.shares_host_memory else None),
    "bar1": _Attribute(_number("bar1_memory_total_bytes", MIB), "MiB"),
    "power": _Attribute(_number("power_limit_watts"), "W"),
    "cores_clock": _Attribute(_number("clock_max_hertz.graphics", 1e6), "MHz"),
    "memory_clock": _Attribute(_number("clock_max_hertz.memory", 1e6), "MHz"),
    "pci_bandwidth": _Attribute(_pci_bandwidth, "MB/s"),
    "driver_version": _Attribute(lambda device: device.driver_version or None),
    "display_state": _Attribute(_switch("display_attached", "display_active")),
    "persistence_mode": _Attribute(_switch("persistence_mode_enabled")),
}


def fingerprint(devices: Iterable[NomadDevice]) -> Any:
    return messages.Fingerprint(
        groups=[
            messages.Group(
                vendor=VENDOR,
                type=TYPE,
                model=model,
                devices=[_described(device) for device in group],
                attributes=_attributes(group),
            )
            for model, group in by_model(devices).items()
        ]
    )


def _described(device: NomadDevice) -> Any:
    locality = {"pci_bus_id": device.pci_bus_id} if device.pci_bus_id else None
    return messages.Device(
        id=device.id, healthy=not device.unhealthy_reason, description=device.unhealthy_reason, locality=locality
    )


def _attributes(group: Sequence[NomadDevice]) -> dict[str, Any]:
    """Nomad keeps one set for the group. We give the lowest values, so a `>=` constraint holds for each device."""
    attributes = {}
    for name, (value_of, unit) in _ATTRIBUTES.items():
        if values := [value for device in group if (value := value_of(device)) is not None]:
            least = min(values)
            attributes[name] = messages.Attribute(unit=unit, **{"text" if isinstance(least, str) else "number": least})
    return attributes
