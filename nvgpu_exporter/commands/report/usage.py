"""Reads what each owner used in a period. It asks about a few days at a time, to stay under a server's limits."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cache, partial

from ...clients.prometheus import Labels, Points, Prometheus, exported_label
from ...model import Owner
from ...runtime.threads import start_or_run
from . import samples
from .counters import (
    ALLOCATED,
    COUNTERS,
    ENERGY,
    HELD,
    LOOKBACK_SECONDS,
    TENANT_LABELS,
    UNUSED,
    BilledCounter,
    GpuUsage,
)
from .periods import DAY_SECONDS, HOUR_SECONDS, Period
from .queries import ACCOUNT_LABELS, PeriodQueries, Selection, any_of, label_list
from .targets import GPU_UP, NODE_INFO, OWNERS_KNOWN, Targets, read_places, read_targets, read_unknown_owners

Group = tuple[str, ...]
"""The values of the labels that the report is grouped by."""
Progress = Callable[[int, int], None]
"""Is told how many pieces of the period are done, and of how many."""

_PIECES_AT_ONCE = 4
_PIECE_SECONDS = 3 * DAY_SECONDS
"""Each query costs Prometheus a look at every series of a block, so pieces of one day take half as long again."""
_SMALLER_PIECE_SECONDS = (DAY_SECONDS, 6 * HOUR_SECONDS)
_GPU_SECONDS_PER_DOWNLOAD = 192 * HOUR_SECONDS
_MOST_GPUS_PER_DOWNLOAD = 200
_MOST_DOWNLOADS = 4
_LONGEST_GAP_SECONDS = 7 * DAY_SECONDS
PLACE_LABELS = ("node", "index")


@dataclass
class PeriodUsage:
    """What each group used, and when each node has data."""

    by_group: dict[Group, GpuUsage] = field(default_factory=dict)
    data_by_node: dict[str, list[Period]] = field(default_factory=dict)
    unknown_owner_hours: dict[str, float] = field(default_factory=dict)
    """The GPU-hours in which an exporter could not list a GPU's processes, by its `instance`."""


@dataclass(frozen=True)
class UsageQuestion:
    """What to add up, and how to group it."""

    period: Period
    labels: Sequence[str]
    """Those of the counters or of their targets, or `node` and `index`."""
    selection: Selection


def read_usage(prometheus: Prometheus, question: UsageQuestion, progress: Progress = lambda *_: None) -> PeriodUsage:
    """Raises RemoteError if any query fails, so the result is never partial."""
    names = any_of([NODE_INFO, GPU_UP, OWNERS_KNOWN, *(counter.metric for counter in COUNTERS)])
    stored = prometheus.label_values(
        "__name__", question.selection.targets.of("", f"__name__=~{names}"), *question.period
    )
    pieces = question.period.split(_PIECE_SECONDS) if stored else []
    growth: dict[Group, dict[BilledCounter, float]] = defaultdict(partial(defaultdict, float))
    data_by_node: dict[str, list[Period]] = defaultdict(list)
    unknown_owner_hours: dict[str, float] = defaultdict(float)
    calls = (partial(_PieceUsage, prometheus, question, stored, piece) for piece in pieces)
    for done, piece in enumerate(_a_few_at_once(calls), 1):
        for group, counters in piece.growth.items():
            for counter, value in counters.items():
                growth[group][counter] += value
        for node, periods in piece.targets.data_by_node.items():
            data_by_node[node] += periods
        for instance, hours in piece.unknown_owner_hours.items():
            unknown_owner_hours[instance] += hours
        progress(done, len(pieces))
    usages = ((group, GpuUsage.from_growth(counters)) for group, counters in growth.items())
    by_group = {group: usage for group, usage in usages if usage.gpu_hours or usage.kwh}
    return PeriodUsage(by_group, data_by_node, unknown_owner_hours)


def _a_few_at_once(calls: Iterable[Callable[[], _PieceUsage]]) -> Iterator[_PieceUsage]:
    running: deque[Future[_PieceUsage]] = deque()
    for call in calls:
        running.append(start_or_run(call, "report"))
        if len(running) == _PIECES_AT_ONCE:
            yield running.popleft().result()
    yield from (future.result() for future in running)


class _PieceUsage:
    """The growth of the counters in one piece of the period, by group. Making one runs its queries."""

    def __init__(self, prometheus: Prometheus, question: UsageQuestion, stored: Collection[str], piece: Period) -> None:
        self._prometheus, self._question = prometheus, question
        self._counters = [counter for counter in COUNTERS if counter.metric in stored]
        if UNUSED in self._counters and ALLOCATED in self._counters:
            self._counters.remove(ALLOCATED)
        self._extra_labels = [name for name in question.labels if name not in (*ACCOUNT_LABELS, *PLACE_LABELS)]
        always_there = next(name for name in (NODE_INFO, GPU_UP, HELD.metric, *stored) if name in stored)
        self.targets: Targets = read_targets(prometheus, question.selection.targets, always_there, piece)
        self.unknown_owner_hours = (
            read_unknown_owners(prometheus, question.selection, piece) if OWNERS_KNOWN in stored else {}
        )
        self._summed_by = [name for name in question.labels if name not in PLACE_LABELS]
        self._places: dict[str, tuple[str, str]] = {}
        if set(PLACE_LABELS) & set(question.labels):
            self._places = read_places(prometheus, question.selection, piece)
            self._summed_by.append("uuid")
        if "namespace" in question.labels and "namespace" in self.targets.owner_labels:
            self._summed_by.append("pod")  # only the pod tells a neighbour of the exporter from work outside any pod
        self.growth: dict[Group, dict[BilledCounter, float]] = defaultdict(partial(defaultdict, float))
        self._add(question.selection, piece)

    def _add(self, selection: Selection, period: Period) -> None:
        """Prometheus sums the GPUs whose counters only grew. The samples of the other, irregular GPUs are downloaded.

        If those are many, the period is split first, since most are irregular in only one part of it.
        """
        irregular = self._irregular_gpus(selection, period)
        if selection.only_gpus is None or irregular != set(selection.only_gpus):
            self._add_sums(selection.without(irregular), period)
        per_download = min(_GPU_SECONDS_PER_DOWNLOAD // period.seconds, _MOST_GPUS_PER_DOWNLOAD)
        smaller = [seconds for seconds in _SMALLER_PIECE_SECONDS if seconds < period.seconds]
        if smaller and len(irregular) > _MOST_DOWNLOADS * per_download:
            for part in period.split(smaller[0]):
                self._add(selection.only(irregular), part)
            return
        uuids = sorted(irregular)
        for first in range(0, len(uuids), per_download):
            self._add_samples(selection.only(uuids[first : first + per_download]), period)

    def _irregular_gpus(self, selection: Selection, period: Period) -> set[str]:
        def gpus(query: str) -> set[str]:
            return {labels.get("uuid", "") for labels, _ in self._prometheus.query(query, period.end)}

        def about(uuids: set[str]) -> PeriodQueries:
            return PeriodQueries(selection.only(uuids), period.seconds, self._extra_labels)

        # The time goes into passes over the samples. So a quick query first narrows the GPUs wherever one can.
        queries = PeriodQueries(selection, period.seconds, self._extra_labels)
        found = gpus(queries.impossible_energy()) if ENERGY in self._counters else set()
        for counter in self._counters:
            if counter.follows and counter.follows in self._counters:
                if suspects := gpus(queries.absent_at_start(counter, counter.follows)) - found:
                    found |= gpus(about(suspects).unknown_start(counter))
                continue
            found |= gpus(queries.unknown_start(counter))
            if suspects := gpus(queries.reset_or_repeated(counter)) - found:
                found |= gpus(about(suspects).restarted(counter))
        return found

    def _add_sums(self, selection: Selection, period: Period) -> None:
        queries = PeriodQueries(selection, period.seconds, self._extra_labels)
        for counter in self._counters:
            if counter == ALLOCATED:
                kind, query = UNUSED, queries.unused_from_allocated(self._summed_by)
            else:
                kind, query = counter, queries.growth(counter, self._summed_by)
            for labels, value in self._prometheus.query(query, period.end):
                self.growth[self._values(labels, self._question.labels)][kind] += max(value, 0.0)

    def _add_samples(self, selection: Selection, period: Period) -> None:
        held_by_tenant: dict[Group, float] = defaultdict(float)
        for counter in self._counters:
            for labels, value in self._growth_by_account(counter, selection, period):
                kind, tenant = counter, self._values(labels, TENANT_LABELS)
                if counter == HELD:
                    held_by_tenant[tenant] += value
                elif counter == ALLOCATED:
                    kind, value = UNUSED, max(value - held_by_tenant[tenant], 0.0)
                self.growth[self._values(labels, self._question.labels)][kind] += value

    def _growth_by_account(
        self, counter: BilledCounter, selection: Selection, period: Period
    ) -> Iterator[tuple[Labels, float]]:
        account_labels = (*ACCOUNT_LABELS, *self._extra_labels)
        selector = selection.of(counter.metric)
        accounts: dict[Group, tuple[Labels, list[Points]]] = {}
        for labels, points in self._prometheus.samples(f"{selector}[{period.seconds + LOOKBACK_SECONDS}s]", period.end):
            accounts.setdefault(self._values(labels, account_labels), (labels, []))[1].append(points)
        earlier = cache(partial(self._values_before_gap, selector, period.start, account_labels))
        for account, (labels, series) in accounts.items():
            start_value = samples.value_at_start(series, period.start)
            growth = samples.growth(counter, series, period.start, start_value)
            first_value = min(points[0] for points in series)[1]
            if start_value is None and first_value > counter.largest_first_value:
                growth += max(first_value - earlier().get(account, first_value), 0.0)
            yield labels, growth

    def _values_before_gap(self, selector: str, gap_end: int, account_labels: Sequence[str]) -> dict[Group, float]:
        """A counter goes on while nobody scrapes it. That growth counts, but only if the gap is inside the report."""
        seconds = min(gap_end - self._question.period.start, _LONGEST_GAP_SECONDS)
        query = f"max by ({label_list(account_labels)}) (last_over_time({selector}[{seconds}s]))"
        values: dict[Group, float] = defaultdict(float)
        for labels, value in self._prometheus.query(query, gap_end) if seconds else ():
            account = self._values(labels, account_labels)
            values[account] = max(values[account], value)
        return values

    def _values(self, labels: Labels, names: Sequence[str]) -> Group:
        known = dict(zip(Owner._fields, self.targets.owner(labels), strict=True))
        known["node"], known["index"] = self._places.get(labels.get("uuid", ""), ("", ""))
        return tuple(known[name] if name in known else exported_label(labels, name) for name in names)
