"""A cluster's allocations, from its lists of Nodes and Pods."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from ..fleet import MIB, UNITS, WHOLE_GPU, Fleet, Node, Pod
from .annotations import GPUSHARE_INDEX, GPUSHARE_SPREAD, HAMI_POD, gpushare_index, gpushare_spread, hami_containers
from .nodes import GPUSHARE_MEMORY, NVIDIA, read_node
from .quantities import parse_quantity

FINISHED = ("Succeeded", "Failed")
Item = Mapping[str, Any]
T = TypeVar("T")


def allocations(nodes: Iterable[Item], pods: Iterable[Item], unit: str | None = None) -> Fleet:
    """Each item is dropped once it is read, so that only a page of them is in memory."""
    fleet = Fleet()
    warn = fleet.warnings.append
    by_name = {}
    for item in nodes:
        try:
            if node := read_node(item, unit, warn):
                by_name[node.name] = node
        except ValueError as error:
            warn(f"node {item['metadata']['name']}: {error}; it is left out")
    for item in pods:
        if (item.get("status") or {}).get("phase") in FINISHED:
            continue
        name, node_name = (item["metadata"]["namespace"], item["metadata"]["name"]), item["spec"].get("nodeName")
        try:
            pod = Pod(*name, counts=asked_for(item["spec"]))
        except ValueError as error:
            warn(f"pod {'/'.join(name)}: {error}; it is left out")
            continue
        if node_name in by_name:
            add_pod(pod, item, by_name[node_name], warn)
        elif pod.counts and not node_name:
            pod.pending = True
            fleet.unscheduled.append(pod)
    fleet.nodes = list(by_name.values())
    return fleet


def _limits(container: Item) -> dict[str, int]:
    limits = (container.get("resources") or {}).get("limits") or {}
    return {name: parse_quantity(limits[name]) for name in limits if name.startswith(NVIDIA) or name == GPUSHARE_MEMORY}


def _peak(spec: Item, amounts: Sequence[Mapping[T, int]]) -> dict[T, int]:
    """The scheduler's rule. `amounts` are by container, init containers first: those end, unless they are sidecars."""
    ends = [container.get("restartPolicy") != "Always" for container in spec.get("initContainers") or ()]
    running: dict[T, int] = {}
    peak: dict[T, int] = {}
    for index, container in enumerate(amounts):
        for key, amount in container.items():
            needed = running.get(key, 0) + amount
            peak[key] = max(peak.get(key, 0), needed)
            if index >= len(ends) or not ends[index]:
                running[key] = needed
    return {key: amount for key, amount in peak.items() if amount}


def asked_for(spec: Item) -> dict[str, int]:
    """By GPU resource."""
    limits = [_limits(container) for container in spec["containers"]]
    counts = _peak(spec, [*map(_limits, spec.get("initContainers") or ()), *limits])
    counts.pop(GPUSHARE_MEMORY, None)
    if amount := sum(each.get(GPUSHARE_MEMORY, 0) for each in limits):  # gpushare overlooks init containers
        counts[GPUSHARE_MEMORY] = amount
    return counts


def add_pod(pod: Pod, item: Item, node: Node, warn: Callable[[str], None]) -> None:
    """The pod comes with all that it asks for as `counts`, and keeps those that the node counts."""
    allocation = node.allocation
    assert allocation
    allocation.unfinished.add((pod.namespace, pod.name))
    asked, pod.counts = pod.counts, {name: n for name, n in pod.counts.items() if name in allocation.resources}
    for name, count in pod.counts.items():
        allocation.resources[name].allocated += count
    if sharing := allocation.sharing:
        is_hami = sharing.scheduler == "hami"
        unit_bytes = UNITS[sharing.unit]
        amount = asked.get(GPUSHARE_MEMORY, 0)
        try:
            amounts = _hami_amounts(item, node) if is_hami else _gpushare_amounts(item, node, amount)
        except ValueError as error:
            warn(f"pod {pod.namespace}/{pod.name}: {error}; it is shown as pending")
            amounts = {}
        pod.shares = {index: each * unit_bytes for index, each in amounts.items() if each}
        if not pod.shares:
            pod.pending_bytes = _hami_asked_bytes(item, node) if is_hami else amount * unit_bytes
            pod.pending = pod.pending_bytes > 0
        for gpu in node.gpus:
            if gpu.share:
                gpu.share.allocated_bytes += pod.shares.get(gpu.share.index, 0)
        allocation.allocated_bytes += pod.allocated_bytes
        allocation.pending_bytes += pod.pending_bytes
    if pod.shares or pod.pending or pod.counts:
        allocation.pods.append(pod)


def _annotation(item: Item, name: str, parse: Callable[[str], T]) -> T:
    try:
        return parse((item["metadata"].get("annotations") or {}).get(name, ""))
    except ValueError as error:
        raise ValueError(f"cannot read {name}: {error}") from None


def _gpushare_amounts(item: Item, node: Node, amount: int) -> dict[int, int]:
    amounts = _annotation(item, GPUSHARE_SPREAD, gpushare_spread)
    if not amounts and (index := _annotation(item, GPUSHARE_INDEX, gpushare_index)) is not None:
        amounts = {index: amount}
    if amounts and max(amounts) >= len(node.gpus):
        raise ValueError(f"it is on GPU {max(amounts)}, which node {node.name} does not have")
    return amounts


def _hami_amounts(item: Item, node: Node) -> dict[int, int]:
    spec, containers = item["spec"], _annotation(item, HAMI_POD, hami_containers)
    if len(containers) <= len(spec["containers"]):  # before HAMi 2.9, init containers have no place in the list
        spec = {}
    indexes = {gpu.uuid: gpu.share.index for gpu in node.gpus if gpu.share}
    amounts = _peak(spec, containers)
    if unknown := amounts.keys() - indexes.keys():
        raise ValueError(f"it is on {min(unknown):.60}, which node {node.name} does not have")
    return {indexes[uuid]: mib for uuid, mib in amounts.items()}


def _hami_asked_bytes(item: Item, node: Node) -> int:
    """Each of a container's GPUs gets its `gpumem` in MiB, else its `gpumem-percentage`, else all."""
    gpu_bytes = min(share.total_bytes for share, _ in node.shared_gpus.values())
    asked_bytes = 0
    for limits in map(_limits, item["spec"]["containers"]):
        mib, percent = limits.get(f"{WHOLE_GPU}mem", 0), limits.get(f"{WHOLE_GPU}mem-percentage", 0)
        count = limits.get(WHOLE_GPU, int(bool(mib or percent)))
        asked_bytes += count * (mib * MIB or gpu_bytes * (percent or 100) // 100)
    return asked_bytes
