"""Tells which node each series in Prometheus belongs to.

Mostly `job` and `instance` say so. But agents that push can give many nodes the same, such as `localhost:9445`.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from ...catalogue import PREFIX
from ...clients.prometheus import Labels, Vector, exported_label
from .fleet import FleetGpu, Node

_Key = tuple[str | None, ...]


@dataclass(slots=True)
class ScrapeTarget:
    """One exporter, as one job scrapes it."""

    node: Node
    labels: Labels
    """Those that Prometheus adds to each of its series."""
    gpus: dict[str, FleetGpu] = field(default_factory=dict)


def metric_name(labels: Labels) -> str:
    return labels.get("__name__", "").removeprefix(PREFIX)


def target_labels(node_info: Labels) -> Labels:
    own = ("__name__", "exported_node" if "exported_node" in node_info else "node")
    return {label: value for label, value in node_info.items() if label not in own}


def _key(labels: Labels) -> _Key:
    """Where one Prometheus holds several clusters, their addresses can repeat."""
    return labels.get("job"), labels.get("instance"), labels.get("cluster")


class ScrapeTargets:
    """The targets that have a `node_info` series. Other exporters use some of our metric names, but not that one."""

    def __init__(self, series: Vector) -> None:
        """`series` has every `node_info` and `info`."""
        self.all: list[ScrapeTarget] = []
        self._by_key: dict[_Key, list[ScrapeTarget]] = {}
        self._by_uuid: dict[tuple[_Key, str], list[ScrapeTarget]] = {}
        self._unattributed: dict[_Key, ScrapeTarget] = {}
        for labels, _ in series:
            if metric_name(labels) == "node_info":
                node = Node(exported_label(labels, "node"), labels.get("instance", ""))
                self.all.append(ScrapeTarget(node, target_labels(labels)))
                self._by_key.setdefault(_key(labels), []).append(self.all[-1])
        for labels, _ in series:
            if metric_name(labels) == "info" and len(targets := self._by_key.get(_key(labels), [])) > 1:
                named = [target for target in targets if target.node.name == exported_label(labels, "node")]
                self._by_uuid.setdefault((_key(labels), labels.get("uuid", "")), []).extend(named)

    def candidates(self, labels: Labels) -> list[ScrapeTarget]:
        """The targets that the series may come from."""
        key = _key(labels)
        targets = self._by_key.get(key, [])
        if len(targets) > 1:
            targets = self._by_uuid.get((key, labels.get("uuid", ""))) or targets
        if len(targets) > 1:
            targets = [target for target in targets if target.labels.items() <= labels.items()] or targets
        return targets

    def attribute(self, series: Vector) -> Iterator[tuple[ScrapeTarget, str, Labels, float]]:
        """Each of our series with its target and name. One that fits several nodes goes to a node of its own."""
        for labels, value in series:
            if targets := self.candidates(labels):
                yield targets[0] if len(targets) == 1 else self._unknown(labels), metric_name(labels), labels, value

    def _unknown(self, labels: Labels) -> ScrapeTarget:
        if (key := _key(labels)) not in self._unattributed:
            instance = labels.get("instance", "")
            self._unattributed[key] = ScrapeTarget(Node(f"one of {instance}", instance), {"cluster": key[2] or ""})
            self.all.append(self._unattributed[key])
        return self._unattributed[key]
