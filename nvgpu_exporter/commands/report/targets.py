"""The exporters of a period: when they have data, which GPUs they have, and the labels that Prometheus gives them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ...catalogue import PREFIX
from ...clients.prometheus import Labels, Prometheus, exported_label, exported_owner
from ...model import Owner
from .periods import HOUR_SECONDS, Period
from .queries import Selection, label_list

NODE_INFO, GPU_INFO, GPU_UP, OWNERS_KNOWN = (f"{PREFIX}{name}" for name in ("node_info", "info", "up", "owners_known"))
RESOLUTION_SECONDS = 300
"""Data is looked for this often. A shorter gap goes unnoticed, and costs nothing: the counters go on through it."""
_LEAST_STEPS = 100


@dataclass(frozen=True)
class Targets:
    """The scrape targets of a period."""

    data_by_node: Mapping[str, list[Period]]
    """When each node has data."""
    owner_labels: Mapping[str, set[str]]
    """The values of `namespace`, `pod` and so on that Prometheus adds to the series: those of the exporters' pods."""

    def owner(self, labels: Labels) -> Owner:
        added = {name: labels[name] for name, values in self.owner_labels.items() if labels.get(name) in values}
        return exported_owner(labels, added)


def read_targets(prometheus: Prometheus, selection: Selection, metric: str, period: Period) -> Targets:
    """`metric` is one that every exporter serves at all times."""
    first, step = _steps(period)
    owned = Owner._fields if metric in (NODE_INFO, GPU_UP) else ()
    seen = f"last_over_time({selection.of(metric)}[{RESOLUTION_SECONDS}s])"
    query = f"count by ({label_list(('node', 'instance', *owned))}) ({seen})"
    data_by_node: dict[str, list[Period]] = defaultdict(list)
    owner_labels = defaultdict(set)
    for labels, points in prometheus.query_range(query, first, period.end, step):
        node = exported_label(labels, "node") or labels.get("instance", "")
        data_by_node[node] += _joined((max(round(time) - step, period.start), round(time)) for time, _ in points)
        for name in labels.keys() & owned:
            owner_labels[name].add(labels[name])
    return Targets(data_by_node, owner_labels)


def read_unknown_owners(prometheus: Prometheus, selection: Selection, period: Period) -> dict[str, float]:
    """The GPU-hours in which an exporter could not list a GPU's processes, by its `instance`."""
    # This first query costs a quarter of the second, and mostly finds nothing.
    ever = f"count by (uuid) (min_over_time({selection.of(OWNERS_KNOWN)}[{period.seconds}s]) == 0)"
    uuids = {labels.get("uuid", "") for labels, _ in prometheus.query(ever, period.end)}
    if not uuids:
        return {}
    first, step = _steps(period)
    query = f"count by (instance) (max by (instance, uuid) ({selection.only(uuids).of(OWNERS_KNOWN)}) == 0)"
    return {
        labels.get("instance", ""): sum(gpus for _, gpus in points) * step / HOUR_SECONDS
        for labels, points in prometheus.query_range(query, first, period.end, step)
    }


def _steps(period: Period) -> tuple[int, int]:
    """The first time to look at, and the seconds between two."""
    step = max(min(RESOLUTION_SECONDS, period.seconds // _LEAST_STEPS), 1)
    return period.end - (period.seconds - 1) // step * step, step


def _joined(steps: Iterable[tuple[int, int]]) -> list[Period]:
    joined: list[list[int]] = []
    for start, end in steps:
        if joined and start <= joined[-1][1]:
            joined[-1][1] = end
        else:
            joined.append([start, end])
    return [Period(*edges) for edges in joined]


def read_places(prometheus: Prometheus, selection: Selection, period: Period) -> dict[str, tuple[str, str]]:
    """Each GPU's node and index, by UUID."""

    def last(chosen: Selection, metric: str) -> list[Labels]:
        query = f"last_over_time({chosen.of(metric)}[{period.seconds + RESOLUTION_SECONDS}s])"
        return [labels for labels, _ in prometheus.query(query, period.end)]

    def target(labels: Labels) -> tuple[str | None, ...]:
        return labels.get("job"), labels.get("instance"), labels.get("cluster")

    # Version 0.1.0 names the node only in node_info. If several nodes share an instance, nobody knows which it is.
    nodes = defaultdict(set)
    for labels in last(selection.targets, NODE_INFO):
        nodes[target(labels)].add(exported_label(labels, "node"))
    places = {}
    for labels in last(selection, GPU_INFO) or last(selection, GPU_UP):
        names = nodes[target(labels)]
        node = exported_label(labels, "node") or (min(names) if len(names) == 1 else labels.get("instance", ""))
        places[labels.get("uuid", "")] = node, labels.get("index", "")
    return places
