"""The exporters of a period: when they have data, which GPUs they have, and the labels that Prometheus gives them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from ....catalogue import PREFIX
from ....clients.prometheus import Labels, Points, Prometheus, exported_label, exported_owner
from ....model import Owner
from ..coverage import NodeData
from ..periods import HOUR_SECONDS, Period, joined
from ..source import Card
from .counters import PAUSE_SECONDS
from .queries import Selection, at_steps, label_list, starts_like

NODE_INFO, GPU_INFO, GPU_UP, OWNERS_KNOWN = (f"{PREFIX}{name}" for name in ("node_info", "info", "up", "owners_known"))
RESOLUTION_SECONDS = 300
"""Data is looked for this often."""
_LEAST_STEPS = 100

Target = tuple[str, str, str]
"""The labels `job`, `cluster` and `instance`."""


def target_of(labels: Labels) -> Target:
    return labels.get("job", ""), labels.get("cluster", ""), labels.get("instance", "")


def node_of(labels: Labels) -> str:
    return exported_label(labels, "node") or labels.get("instance", "")


@dataclass
class Targets:
    """The scrape targets of a period."""

    periods_by_node: dict[str, list[Period]] = field(default_factory=lambda: defaultdict(list))
    """When each node has data."""
    nodes: dict[Target, set[str]] = field(default_factory=lambda: defaultdict(set))
    """Agents that push can give many nodes the same labels."""
    owner_labels: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """The values of `namespace`, `pod` and so on that Prometheus adds to the series: those of the exporters' pods."""

    def add(self, labels: Labels, periods: Iterable[Period]) -> None:
        """`labels` are those of a series that belongs to no owner."""
        self.periods_by_node[node_of(labels)] += periods
        self.nodes[target_of(labels)].add(node_of(labels))
        for name in labels.keys() & Owner._fields:
            self.owner_labels[name].add(labels[name])

    def update(self, other: Targets) -> None:
        """Adds when its nodes have data."""
        for node, periods in other.periods_by_node.items():
            self.periods_by_node[node] += periods
        for target, nodes in other.nodes.items():
            self.nodes[target] |= nodes

    def owner(self, labels: Labels) -> Owner:
        added = {name: labels[name] for name, values in self.owner_labels.items() if labels.get(name) in values}
        return exported_owner(labels, added)


def read_targets(prometheus: Prometheus, selection: Selection, metric: str, period: Period, *more: str) -> Targets:
    """`metric` is one that every exporter serves at all times. It looks past the edges, to tell a pause from a gap."""
    step = _step(period)
    owned = Owner._fields if metric in (NODE_INFO, GPU_UP) else ()
    seen = f"last_over_time({selection.targets.of(metric, *more)}[{RESOLUTION_SECONDS}s])"
    query = f"count by ({label_list(('node', 'instance', *owned))}, job, cluster) ({seen})"
    wider, targets = Period(period.start - PAUSE_SECONDS, period.end + PAUSE_SECONDS), Targets()
    for labels, points in at_steps(prometheus, query, wider, step):
        targets.add(labels, periods_of(points, step))
    return targets


def periods_of(points: Points, step_seconds: int) -> list[Period]:
    """Each point stands for the step that ends with it."""
    edges: list[list[int]] = []
    for time, _ in points:
        if edges and time - edges[-1][1] < 1.5 * step_seconds:
            edges[-1][1] = round(time)
        else:
            edges.append([round(time) - step_seconds, round(time)])
    return [Period(*pair) for pair in edges]


def read_node_data(prometheus: Prometheus, targets: Targets, period: Period) -> dict[str, NodeData]:
    """A node whose data begins late or ends early was not in the fleet, if Prometheus scraped the others and not it."""
    whole = {node: joined(parts, PAUSE_SECONDS - RESOLUTION_SECONDS) for node, parts in targets.periods_by_node.items()}
    data = {
        node: [part.within(period) for part in parts if part.within(period).seconds] for node, parts in whole.items()
    }
    data = {node: parts for node, parts in data.items() if parts}
    first = min((parts[0].start for parts in data.values()), default=period.start)
    last = max((parts[-1].end for parts in data.values()), default=period.end)

    def not_scraped(nodes: set[str], at_seconds: int) -> set[str]:
        if not nodes:
            return nodes
        jobs = starts_like({job for job, _, _ in targets.nodes})
        up = {target_of(labels): value for labels, value in prometheus.query(f"up{{job=~{jobs}}}", at_seconds)}
        scraped = {target[:2] for target in up}
        down = (each for target, each in targets.nodes.items() if up.get(target) == 0 or target[:2] not in scraped)
        return nodes.difference(*down)

    late = not_scraped({node for node, parts in data.items() if parts[0].start > first}, first + RESOLUTION_SECONDS)
    early = not_scraped({node for node, parts in data.items() if parts[-1].end < last}, last - RESOLUTION_SECONDS)
    return {node: NodeData(parts, node in late, node in early) for node, parts in data.items()}


def read_unknown_owners(prometheus: Prometheus, selection: Selection, period: Period) -> dict[str, float]:
    """The GPU-hours in which an exporter could not list a GPU's processes, by its `instance`."""
    unknown = f"min_over_time({selection.of(OWNERS_KNOWN)}[{period.seconds}s]) == 0"
    # This first query costs a quarter of the second, and mostly finds nothing.
    found = prometheus.query(f"count by (uuid) ({unknown})", period.end)
    selection = selection.only(labels.get("uuid", "") for labels, _ in found if selection.has(labels))
    hours: dict[str, float] = defaultdict(float)
    if selection.gpus:
        steps, step = subquery(f"max by (instance, uuid) ({selection.of(OWNERS_KNOWN)}) == 0", period)
        for labels, count in prometheus.query(f"count_over_time({steps})", period.end):
            hours[labels.get("instance", "")] += selection.has(labels) * count * step / HOUR_SECONDS
    return {instance: each for instance, each in hours.items() if each}


def subquery(query: str, period: Period) -> tuple[str, float]:
    """The query's values over a period, to be asked for at its end, and the seconds for which each value stands."""
    step = _step(period)
    count = period.end // step - period.start // step
    return f"({query})[{period.seconds * 1000 - 1}ms:{step}s]", period.seconds / count


def _step(period: Period) -> int:
    return max(min(RESOLUTION_SECONDS, period.seconds // _LEAST_STEPS), 1)


def with_node(selection: Selection, series: str) -> str:
    """Gives series of a whole node its name. If several nodes share their target labels, nobody knows which it is."""
    same_target, info = "ignoring (node, exported_node, reason, action)", selection.targets.of(NODE_INFO)
    only_node = f"{info} and {same_target} count without (node, exported_node) ({info}) == 1"
    return f"({series}) * {same_target} group_left (node, exported_node) ({only_node})"


def read_cards(prometheus: Prometheus, selection: Selection, period: Period) -> dict[str, Card]:
    """Which card each UUID is, and where."""

    def last(chosen: Selection, metric: str) -> list[Labels]:
        query = f"last_over_time({chosen.of(metric)}[{period.seconds + RESOLUTION_SECONDS}s])"
        return [labels for labels, _ in prometheus.query(query, period.end)]

    # Version 0.1.0 names the node only in node_info.
    nodes = defaultdict(set)
    for labels in last(selection.targets, NODE_INFO):
        nodes[target_of(labels)].add(exported_label(labels, "node"))
    cards: dict[str, Card] = {}
    # A GPU that cannot be read has fewer facts, so the series with the most labels goes last, and stays.
    for labels in sorted(last(selection, GPU_INFO) or last(selection, GPU_UP), key=len):
        names, uuid, index = nodes[target_of(labels)], labels.get("uuid", ""), labels.get("index", "")
        node = exported_label(labels, "node") or (min(names) if len(names) == 1 else labels.get("instance", ""))
        slot = labels.get("pci_bus_id") or index or uuid
        cards[uuid] = Card(uuid, node, slot, index, exported_label(labels, "name"), labels.get("serial", ""))
    return cards
