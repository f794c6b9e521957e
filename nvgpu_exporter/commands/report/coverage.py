"""How much of a range has data."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from typing import NamedTuple

from ...runtime.wording import length_text, listed
from .periods import Period, period_text, total_seconds

_SHORTEST_GAP_SECONDS = 60
_SHORTEST_NODE_GAP_SECONDS = 300
_LEAST_NODE_RATIO = 0.999
"""In a large fleet, some node is always rebooting. That is named, but does not make a bill partial."""


class NodeData(NamedTuple):
    """When one node has data."""

    periods: Sequence[Period]
    """A pause in which nothing was lost is no gap. With no period, the node did not answer at all."""
    joined: bool = False
    """It is known not to have been in the fleet before its first data."""
    left: bool = False
    """Likewise, after its last data."""

    def expected(self, period: Period) -> Period:
        """The part of the period in which it was in the fleet."""
        start = min(self.periods).start if self.joined else period.start
        return Period(start, max(self.periods).end if self.left else period.end).within(period)


@dataclass(frozen=True)
class Coverage:
    """The parts of a period that have no data."""

    period: Period
    gaps: Sequence[Period]
    """When no node has data."""
    missing_seconds_by_node: Mapping[str, int]
    """For how long, outside the gaps, a node of the fleet has no data. The longest first."""
    node_ratio: float
    """The share of the nodes' time outside the gaps that has data."""

    @classmethod
    def of(cls, period: Period, nodes: Mapping[str, NodeData]) -> Coverage:
        holes = period.without(part for node in nodes.values() for part in node.periods)
        gaps = _gaps(period, holes)
        missing, expected_seconds = {}, 0
        for name, node in nodes.items():
            expected = node.expected(period)
            expected_seconds += total_seconds(expected.without(holes))
            seconds = total_seconds(expected.without([*node.periods, *holes]))
            if seconds > _SHORTEST_NODE_GAP_SECONDS or not node.periods:
                missing[name] = seconds
        longest = dict(sorted(missing.items(), key=lambda item: (-item[1], item[0])))
        return cls(period, gaps, longest, 1 - sum(missing.values()) / max(expected_seconds, 1))

    @property
    def ratio(self) -> float:
        return (1 - total_seconds(self.gaps) / self.period.seconds) * self.node_ratio

    @property
    def is_empty(self) -> bool:
        return self.gaps == [self.period]

    @property
    def is_partial(self) -> bool:
        return bool(self.gaps) or self.node_ratio < _LEAST_NODE_RATIO

    def summary(self) -> str:
        """Rounded down, so that only a whole range is 100%."""
        percent = int(self.ratio * 1000 + 1e-9) / 10
        return f"The data covers {'under 0.1' if self.ratio and not percent else f'{percent:g}'}% of the range."

    def notes(self, zone: tzinfo, causes: tuple[str, str]) -> Iterator[str]:
        """`causes` are those of the source."""
        if self.is_empty:
            yield f"There is no data for this range. {' '.join(causes)}"
        elif self.gaps:
            whole, missing = length_text(self.period.seconds), length_text(total_seconds(self.gaps))
            some = listed([period_text(gap, zone) for gap in self.gaps])
            cause = causes[max(self.gaps, key=lambda gap: gap.seconds).start != self.period.start]
            yield f"There is no data for {'nearly all' if missing == whole else missing} of {whole}: {some}. {cause}"
        if not self.is_empty and (nodes := self.missing_seconds_by_node):
            some = listed([f"{node} for {length_text(seconds)}" for node, seconds in nodes.items()])
            yield f"While other nodes have data, these have none: {some}. The node or its exporter was probably down."


def _gaps(period: Period, holes: Sequence[Period]) -> list[Period]:
    """A short hole is no gap if it is at an end of the period, or if all the others, such as restarts, are few."""
    short = {hole for hole in holes if hole.seconds <= _SHORTEST_GAP_SECONDS and hole != period}
    inside = {hole for hole in short if period.start < hole.start and hole.end < period.end}
    are_many = total_seconds(inside) > max(_SHORTEST_GAP_SECONDS, (1 - _LEAST_NODE_RATIO) * period.seconds)
    return [hole for hole in holes if hole not in short or (are_many and hole in inside)]
