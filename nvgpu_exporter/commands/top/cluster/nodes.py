"""What a Kubernetes Node offers."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ..fleet import GIB, MIB, UNITS, FleetGpu, Node, NodeAllocation, Resource, SharedGpu, Sharing
from .annotations import HAMI_NODE, MAX_GPUS, HamiDevice, hami_devices
from .quantities import parse_quantity

GPUSHARE_MEMORY, GPUSHARE_COUNT = "aliyun.com/gpu-mem", "aliyun.com/gpu-count"
NVIDIA = "nvidia.com/"

# No GPU has 1,000 GiB, and none that CUDA still runs on has under 1,000 MiB.
_LEAST_MIB = 1000
_USUAL_GPUS = 8
_MIG_SIZE = re.compile(r"mig-.*?\.([0-9]{1,4})gb")


class _Count(NamedTuple):
    """How much of a resource a Node has, and how much of that it offers to pods."""

    capacity: int
    allocatable: int


def read_node(item: Mapping[str, Any], unit: str | None, warn: Callable[[str], None]) -> Node | None:
    """None for a node without GPUs. `unit` is gpushare's, if the user gave it."""
    metadata, status = item["metadata"], item.get("status") or {}
    addresses = (each["address"] for each in status.get("addresses") or () if each["type"] == "InternalIP")
    allocation = NodeAllocation(next(addresses, ""), _why_unschedulable(item))
    node = Node(metadata["name"], allocation=allocation)
    capacity, allocatable = status.get("capacity") or {}, status.get("allocatable") or {}
    counts = {
        name: _Count(parse_quantity(capacity.get(name, "0")), parse_quantity(allocatable.get(name, "0")))
        for name in sorted(name for name in capacity | allocatable if name.startswith(NVIDIA))
    }
    register = (metadata.get("annotations") or {}).get(HAMI_NODE)
    try:
        allocation.sharing, node.gpus = _gpushare(capacity, allocatable, unit)
        if not allocation.sharing and register:
            devices = _registered(register)
            if _is_left_over(devices, counts):
                warn(f"node {node.name}: it offers whole GPUs, not HAMi's shares, so {HAMI_NODE} is ignored")
                register = None
            else:
                allocation.sharing, node.gpus = _hami(devices, counts)
        if allocation.sharing and not node.gpus:
            warn(f"node {node.name}: it has no {GPUSHARE_COUNT}, so its memory cannot be shown by GPU")
    except ValueError as error:
        warn(f"node {node.name}: {error}")
    # HAMi offers its shares as nvidia.com/gpu too, which would count the same GPUs twice.
    if not allocation.sharing or allocation.sharing.scheduler != "hami":
        labels = metadata.get("labels") or {}
        for name, count in counts.items():
            if any(count):
                kind = "shared" if register else _kind(name, labels)
                allocation.resources[name] = Resource(kind, count.allocatable, memory_bytes=_size(name, labels))
    return node if allocation.sharing or allocation.resources else None


def _why_unschedulable(item: Mapping[str, Any]) -> str:
    conditions = (item.get("status") or {}).get("conditions") or ()
    if any(each["type"] == "Ready" and each["status"] != "True" for each in conditions):
        return "not ready"
    return "cordoned" if (item.get("spec") or {}).get("unschedulable") else ""


def _gpushare(
    capacity: Mapping[str, str], allocatable: Mapping[str, str], unit: str | None
) -> tuple[Sharing | None, list[FleetGpu]]:
    resources = {**allocatable, **capacity}  # allocatable shrinks when a GPU falls sick, as if every GPU were smaller
    amount, count = (parse_quantity(resources.get(name, "0")) for name in (GPUSHARE_MEMORY, GPUSHARE_COUNT))
    if not amount:
        return None, []
    if count > MAX_GPUS:
        raise ValueError(f"{GPUSHARE_COUNT} is {count}, more than the limit of {MAX_GPUS}")
    unit = unit or ("MiB" if amount / (count or _USUAL_GPUS) >= _LEAST_MIB else "GiB")
    gpus = [
        FleetGpu(minor_number=minor, measured=False, share=SharedGpu(minor, amount // count * UNITS[unit]))
        for minor in range(count)
    ]
    unhealthy = max(amount - parse_quantity(allocatable.get(GPUSHARE_MEMORY, str(amount))), 0)
    return Sharing("gpushare", unit, amount * UNITS[unit], unhealthy * UNITS[unit]), gpus


def _registered(register: str) -> list[HamiDevice]:
    try:
        return hami_devices(register)
    except ValueError as error:
        raise ValueError(f"cannot read {HAMI_NODE}: {error}") from None


def _is_left_over(devices: list[HamiDevice], counts: Mapping[str, _Count]) -> bool:
    """Removing HAMi leaves its annotation behind. NVIDIA's plugin then offers one of each GPU, where HAMi had many."""
    most = max((count.capacity for count in counts.values()), default=0)
    return most == len(devices) < sum(device.shares for device in devices)


def _hami(devices: list[HamiDevice], counts: Mapping[str, _Count]) -> tuple[Sharing | None, list[FleetGpu]]:
    gpus = [
        FleetGpu(uuid, index, measured=False, share=SharedGpu(index, mib * MIB, healthy=healthy))
        for uuid, index, mib, _, healthy in devices
    ]
    total_bytes = sum(device.mib for device in devices) * MIB
    plugin_is_down = bool(counts) and not any(count.allocatable for count in counts.values())
    return Sharing("hami", "MiB", total_bytes, total_bytes if plugin_is_down else 0) if devices else None, gpus


def _kind(name: str, labels: Mapping[str, str]) -> str:
    """The labels are those of NVIDIA's GPU feature discovery, and GKE's."""
    plain = name.removesuffix(".shared")
    if (
        name != plain
        or labels.get(f"{name}.replicas", "1") not in ("0", "1")
        or "cloud.google.com/gke-gpu-sharing-strategy" in labels
    ):
        return "shared"
    is_mig = "-MIG-" in labels.get(f"{name}.product", "") or "cloud.google.com/gke-gpu-partition-size" in labels
    return "mig" if is_mig or name.startswith(f"{NVIDIA}mig-") else "whole"


def _size(name: str, labels: Mapping[str, str]) -> int | None:
    mib = labels.get(f"{name.removesuffix('.shared')}.memory", "")
    if mib.isdecimal():
        return int(mib) * MIB
    profile = _MIG_SIZE.search(name)
    return int(profile[1]) * GIB if profile else None
