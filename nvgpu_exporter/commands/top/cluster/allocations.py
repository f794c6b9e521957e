"""A cluster's allocations, from its lists of Nodes and Pods."""

from __future__ import annotations

from collections.abc import Iterable

from ..fleet import Fleet, Pod
from .nodes import read_node
from .pods import FINISHED, Item, add_pod, asked_for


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
