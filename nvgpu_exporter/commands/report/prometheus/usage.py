"""Reads what each owner used in a period: a few days at a time, from the roll-ups or else from the counters."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import pairwise
from typing import TypeVar

from ....clients.prometheus import Prometheus
from ....runtime.errors import UserError
from ....runtime.threads import start_or_run
from ....runtime.wording import listed
from ..coverage import NodeData
from ..periods import DAY_SECONDS, Period, total_seconds
from ..source import Group, PeriodUsage, Progress, UsageQuestion
from .counters import FLEET_COUNTERS, OWNER_COUNTERS, PAUSE_SECONDS, BilledCounter, fleet_usage, gpu_usage
from .piece import LONGEST_GAP_SECONDS, PIECE_SECONDS, FirstValue, PieceUsage, UsageRead, growth_by_group, read_piece
from .queries import Selection
from .rollups import FLEET_COVERED, read_rolled_up, rolled_up_periods
from .targets import GPU_UP, NODE_INFO, OWNERS_KNOWN, Targets, read_node_data

T = TypeVar("T")

_PIECES_AT_ONCE = 4
_ROLLED_UP_PIECE_SECONDS = 10 * DAY_SECONDS
_METRICS = (NODE_INFO, GPU_UP, OWNERS_KNOWN, FLEET_COVERED, *(each.metric for each in OWNER_COUNTERS + FLEET_COUNTERS))


def read_usage(
    prometheus: Prometheus, selection: Selection, question: UsageQuestion, progress: Progress = lambda *_: None
) -> PeriodUsage:
    """Raises RemoteError if any query fails."""
    period, labels = question.period, question.labels
    stored = selection.stored(prometheus, _METRICS, period)
    if "workload" in labels and stored and not Selection().stored(prometheus, ["kube_pod_owner"], period):
        raise UserError("--by workload needs kube_pod_owner from kube-state-metrics, and this server has none")
    read = UsageRead(prometheus, selection, period, [label for label in labels if label != "day"], stored)
    pieces = list(_pieces(read, period.days(question.zone) if "day" in labels else [("", period)])) if stored else []

    by_group, by_model, targets = growth_by_group(), growth_by_group(), Targets()
    unknown_owner_hours: dict[str, float] = defaultdict(float)
    first_values: list[tuple[str, FirstValue]] = []
    paused: set[str] = set()

    def add(day: str, group: Group, counter: BilledCounter, value: float) -> None:
        if counter in FLEET_COUNTERS:
            by_model[group][counter] += value
        else:
            at = labels.index("day") if day else 0
            by_group[(*group[:at], day, *group[at:]) if day else group][counter] += value

    for (day, _), parts in zip(pieces, a_few_at_once([call for _, call in pieces], progress), strict=True):
        for piece in parts:
            for group, counters in piece.growth.items():
                for counter, value in counters.items():
                    add(day, group, counter, value)
            targets.update(piece.targets)
            first_values += [(day, each) for each in piece.first_values]
            paused.update(piece.paused_nodes)
            for instance, hours in piece.unknown_owner_hours.items():
                unknown_owner_hours[instance] += hours
    nodes = read_node_data(prometheus, targets, period)
    for day, first in first_values:
        if any(_began_in_gap(first, nodes[node]) for node in targets.nodes.get(first.target, ()) if node in nodes):
            add(day, first.group, first.counter, first.value)
    usages = ((group, gpu_usage(growth)) for group, growth in by_group.items())
    return PeriodUsage(
        {group: usage for group, usage in usages if usage.gpu_hours or usage.kwh},
        {model: fleet_usage(growth) for (model,), growth in by_model.items()},
        nodes,
        unknown_owner_hours,
        list(_note_on_pauses(paused, nodes, period)),
    )


def _pieces(
    read: UsageRead, days: Iterable[tuple[str, Period]]
) -> Iterator[tuple[str, Callable[[], list[PieceUsage]]]]:
    def from_counters(period: Period) -> list[PieceUsage]:
        return [read_piece(read, part) for part in period.split(PIECE_SECONDS)]

    def from_roll_ups(period: Period) -> list[PieceUsage]:
        return [usage] if (usage := read_rolled_up(read, period)) else from_counters(period)

    rolled_up = rolled_up_periods(read)
    for day, whole in days:
        for part in whole.without(rolled_up):
            yield from ((day, partial(from_counters, piece)) for piece in part.split(PIECE_SECONDS))
        for part in whole.without(whole.without(rolled_up)):
            yield from ((day, partial(from_roll_ups, piece)) for piece in part.split(_ROLLED_UP_PIECE_SECONDS))


def a_few_at_once(calls: Sequence[Callable[[], T]], progress: Progress) -> Iterator[T]:
    """Their results, in order."""
    running: deque[Future[T]] = deque()
    for done in range(len(calls)):
        for call in calls[done + len(running) : done + _PIECES_AT_ONCE]:
            running.append(start_or_run(call, "report"))
        result = running.popleft().result()
        progress(done + 1, len(calls))
        yield result


def _began_in_gap(first: FirstValue, node: NodeData) -> bool:
    """It was not there at the last scrape before a gap, is there at the first one after, and fits in between."""
    gaps = (Period(before.end, after.start) for before, after in pairwise(node.periods))
    return any(
        gap.end <= first.seconds <= gap.end + PAUSE_SECONDS
        and first.value <= first.counter.max_rate * (gap.seconds + PAUSE_SECONDS)
        and gap.seconds <= LONGEST_GAP_SECONDS
        for gap in gaps
    )


def _note_on_pauses(paused: set[str], nodes: Mapping[str, NodeData], period: Period) -> Iterator[str]:
    """A node with a gap is named for that already."""
    if whole := sorted(node for node in paused & nodes.keys() if total_seconds(nodes[node].periods) == period.seconds):
        yield (
            f"Scrapes paused for over 3 min on {listed(whole)}. Up to version 0.2, an exporter billed nobody for such "
            "a pause, unless something else read it, and forgot an owner 5 min after it had left."
        )
