"""Reads how much the counters grew in one piece of a period, which is short enough for a server's limits."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

from ....catalogue import PREFIX
from ....clients.prometheus import Labels, Points, Prometheus, exported_label
from ....model import Owner
from ..periods import DAY_SECONDS, HOUR_SECONDS, Period
from ..source import Group
from . import samples
from .counters import (
    ALLOCATED,
    CAPACITY,
    CAPACITY_ENERGY,
    ENERGY,
    FLEET_COUNTERS,
    HELD,
    OWNER_COUNTERS,
    PAUSE_SECONDS,
    TENANT_LABELS,
    UNUSED,
    BilledCounter,
)
from .joins import join_keys, read_join
from .queries import ACCOUNT_LABELS, PeriodQueries, Selection, label_list
from .targets import (
    GPU_INFO,
    GPU_UP,
    NODE_INFO,
    OWNERS_KNOWN,
    RESOLUTION_SECONDS,
    Target,
    Targets,
    node_of,
    read_cards,
    read_targets,
    read_unknown_owners,
    subquery,
    target_of,
)

PIECE_SECONDS = 3 * DAY_SECONDS
"""Each query costs Prometheus a look at every series of a block, so pieces of one day take half as long again."""
PLACE_LABELS = ("node", "index")
LONGEST_GAP_SECONDS = 7 * DAY_SECONDS
OLD_MAX_GAP_SECONDS = 180
"""Up to version 0.2, an exporter that nobody read for longer than this billed nobody for that time."""
_SMALLER_PIECE_SECONDS = (DAY_SECONDS, 6 * HOUR_SECONDS)
_GPU_SECONDS_PER_DOWNLOAD = 192 * HOUR_SECONDS
_MOST_GPUS_PER_DOWNLOAD = 100
_MOST_DOWNLOADS = 4

GrowthByGroup = dict[Group, dict[BilledCounter, float]]


def growth_by_group() -> GrowthByGroup:
    return defaultdict(partial(defaultdict, float))


class FirstValue(NamedTuple):
    """What a counter held when Prometheus first saw it. It is use if the counter began while its node had no data."""

    group: Group
    counter: BilledCounter
    value: float
    seconds: float
    target: Target


@dataclass
class PieceUsage:
    """The growth of the counters in one piece, by group. The group of one of FLEET_COUNTERS is its model."""

    targets: Targets
    growth: GrowthByGroup = field(default_factory=growth_by_group)
    first_values: list[FirstValue] = field(default_factory=list)
    unknown_owner_hours: Mapping[str, float] = field(default_factory=dict)
    paused_nodes: set[str] = field(default_factory=set)
    """Those of an older version whose scrapes paused for longer than OLD_MAX_GAP_SECONDS."""


@dataclass(frozen=True)
class UsageRead:
    """What all the pieces of one question have in common."""

    prometheus: Prometheus
    selection: Selection
    period: Period
    labels: Sequence[str]
    """Those of the question, without `day`."""
    stored: Collection[str]
    """The metrics that the server has."""

    def has_older_exporters(self, piece: Period) -> bool:
        """Whether a GPU at either end of the piece lacks FLEET_COUNTERS."""
        without = f"count({self.selection.of(GPU_INFO)} unless on (uuid) {self.selection.of(CAPACITY.metric)})"
        return CAPACITY.metric not in self.stored or any(self.prometheus.query(without, edge) for edge in piece)

    def add_fleet_from_readings(self, usage: PieceUsage, piece: Period) -> None:
        """For older exporters. A GPU counts while it has data, and its energy is the driver's own counter."""
        seen = f"last_over_time({self.selection.of(GPU_INFO)}[{RESOLUTION_SECONDS}s])"
        steps, seconds = subquery(f"group by (uuid, name) ({seen})", piece)
        energy = f"increase({self.selection.of(f'{PREFIX}energy_joules_total')}[{piece.seconds}s])"
        plausible = f"max by (uuid, name) ({energy} < {CAPACITY_ENERGY.max_rate * piece.seconds})"
        for counter, query in ((CAPACITY, f"{seconds} * count_over_time({steps})"), (CAPACITY_ENERGY, plausible)):
            for labels, value in self.prometheus.query(f"sum by (name) ({query})", piece.end):
                usage.growth[labels.get("name", ""),][counter] += value

        def nodes(seconds: int) -> str:
            info = self.selection.of(NODE_INFO)
            return f"group by ({label_list(['node'])}) (last_over_time({info}[{seconds}s]))"

        paused = f"({nodes(PAUSE_SECONDS)} unless {nodes(OLD_MAX_GAP_SECONDS)})[{piece.seconds}s:1m]"
        answer = self.prometheus.query(f"count_over_time({paused})", piece.end)
        usage.paused_nodes |= {node_of(labels) for labels, _ in answer}


def read_piece(read: UsageRead, piece: Period) -> PieceUsage:
    """From the counters themselves. The fleet is left out if only some GPUs are selected."""
    prometheus, selection = read.prometheus, read.selection
    always_there = next(name for name in (NODE_INFO, GPU_UP, HELD.metric, *read.stored) if name in read.stored)
    usage = PieceUsage(read_targets(prometheus, selection, always_there, piece))
    if OWNERS_KNOWN in read.stored:
        usage.unknown_owner_hours = read_unknown_owners(prometheus, selection, piece)
    counters = [counter for counter in OWNER_COUNTERS if counter.metric in read.stored]
    if UNUSED in counters and ALLOCATED in counters:
        counters.remove(ALLOCATED)
    if selection.gpus is None and read.has_older_exporters(piece):
        read.add_fleet_from_readings(usage, piece)
    elif selection.gpus is None:
        counters += [counter for counter in FLEET_COUNTERS if counter.metric in read.stored]

    own_labels = list(dict.fromkeys(name for label in read.labels for name in join_keys(label) or (label,)))
    _CounterSums(read, piece, own_labels, counters, usage).add(selection, piece)
    if own_labels != list(read.labels):
        _join(read, piece, own_labels, usage)
    return usage


def _join(read: UsageRead, piece: Period, own_labels: Sequence[str], usage: PieceUsage) -> None:
    """Regroups the owners' counters from their own labels to those of the question."""
    groups = {group for group, counters in usage.growth.items() if counters.keys() - FLEET_COUNTERS}
    owners = {group: dict(zip(own_labels, group, strict=True)) for group in groups}
    look_up = {
        label: read_join(read.prometheus, read.selection, label, owners.values(), piece)
        for label in read.labels
        if join_keys(label)
    }
    new_groups = {
        group: tuple(look_up[label](owner) if label in look_up else owner[label] for label in read.labels)
        for group, owner in owners.items()
    }
    before, usage.growth = usage.growth, growth_by_group()
    for group, counters in before.items():
        for counter, value in counters.items():
            usage.growth[new_groups.get(group, group)][counter] += value
    usage.first_values = [each._replace(group=new_groups.get(each.group, each.group)) for each in usage.first_values]


class _CounterSums:
    """Adds the growth of counters to a piece's usage, grouped by labels that the counters or their targets have."""

    def __init__(
        self,
        read: UsageRead,
        piece: Period,
        labels: Sequence[str],
        counters: Sequence[BilledCounter],
        usage: PieceUsage,
    ) -> None:
        self._prometheus, self._report_start = read.prometheus, read.period.start
        self._labels, self._counters, self._usage = labels, counters, usage
        self._extra_labels = [name for name in labels if name not in (*ACCOUNT_LABELS, *PLACE_LABELS)]
        self._summed_by = [name for name in labels if name not in PLACE_LABELS]
        self._cards = read_cards(read.prometheus, read.selection, piece) if {*PLACE_LABELS} & {*labels} else {}
        if self._cards:
            self._summed_by.append("uuid")
        if "namespace" in labels and "namespace" in usage.targets.owner_labels:
            self._summed_by.append("pod")  # only the pod tells a neighbour of the exporter from work outside any pod

    def add(self, selection: Selection, period: Period) -> None:
        """Prometheus sums the GPUs whose counters only grew. The samples of the other, irregular GPUs are downloaded.

        If those are many, the period is split first, since most are irregular in only one part of it.
        """
        irregular = self._irregular_gpus(selection, period)
        if selection.gpus is None or selection.gpus - irregular:
            self._add_sums(selection, irregular, period)
        per_download = min(_GPU_SECONDS_PER_DOWNLOAD // period.seconds, _MOST_GPUS_PER_DOWNLOAD)
        smaller = [seconds for seconds in _SMALLER_PIECE_SECONDS if seconds < period.seconds]
        if smaller and len(irregular) > _MOST_DOWNLOADS * per_download:
            for part in period.split(smaller[0]):
                self.add(selection.only(irregular), part)
            return
        uuids = sorted(irregular)
        for first in range(0, len(uuids), per_download):
            self._add_samples(selection.only(uuids[first : first + per_download]), period)

    def _irregular_gpus(self, selection: Selection, period: Period) -> set[str]:
        def gpus(query: str) -> set[str]:
            answer = self._prometheus.query(query, period.end)
            return {labels.get("uuid", "") for labels, _ in answer if selection.has(labels)}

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

    def _add_sums(self, selection: Selection, irregular: Collection[str], period: Period) -> None:
        queries = PeriodQueries(selection, period.seconds, self._extra_labels)
        by_gpu = ["uuid"] if irregular or selection.gpus is not None else []
        for counter in self._counters:
            summed_by = [*(["name"] if counter in FLEET_COUNTERS else self._summed_by), *by_gpu]
            if counter == ALLOCATED:
                kind, query = UNUSED, queries.unused_from_allocated(summed_by)
            else:
                kind, query = counter, queries.growth(counter, summed_by)
            for labels, value in self._prometheus.query(query, period.end):
                if selection.has(labels) and labels.get("uuid", "") not in irregular:
                    self._usage.growth[self._group(counter, labels)][kind] += max(value, 0.0)

    def _add_samples(self, selection: Selection, period: Period) -> None:
        held_by_tenant: dict[Group, float] = defaultdict(float)
        for counter in self._counters:
            for labels, value in self._growth_by_account(counter, selection, period):
                kind, tenant = counter, self._values(labels, TENANT_LABELS)
                if counter == HELD:
                    held_by_tenant[tenant] += value
                elif counter == ALLOCATED:
                    kind, value = UNUSED, max(value - held_by_tenant[tenant], 0.0)
                self._usage.growth[self._group(counter, labels)][kind] += value

    def _growth_by_account(
        self, counter: BilledCounter, selection: Selection, period: Period
    ) -> Iterator[tuple[Labels, float]]:
        account_labels = (*ACCOUNT_LABELS, *self._extra_labels)
        selector = selection.of(counter.metric)
        accounts: dict[Group, tuple[Labels, list[Points]]] = {}
        for labels, points in self._prometheus.samples(f"{selector}[{period.seconds + PAUSE_SECONDS}s]", period.end):
            if selection.has(labels):
                accounts.setdefault(self._values(labels, account_labels), (labels, []))[1].append(points)
        earlier = cache(partial(self._values_before_gap, selector, period.start, account_labels))
        for account, (labels, series) in accounts.items():
            start_value = samples.value_at_start(series, period.start)
            growth = samples.growth(counter, series, period.start, start_value)
            first_seconds, first_value = min(points[0] for points in series)
            if start_value is None and first_value > counter.largest_first_value:
                if account in earlier():
                    growth += max(first_value - earlier()[account], 0.0)
                elif counter != ALLOCATED:
                    group = self._group(counter, labels)
                    self._usage.first_values.append(
                        FirstValue(group, counter, first_value, first_seconds, target_of(labels))
                    )
            yield labels, growth

    def _values_before_gap(self, selector: str, gap_end: int, account_labels: Sequence[str]) -> dict[Group, float]:
        """A counter goes on while nobody scrapes it. That growth counts, but only if the gap is inside the report."""
        seconds = min(gap_end - self._report_start, LONGEST_GAP_SECONDS)
        query = f"max by ({label_list(account_labels)}) (last_over_time({selector}[{seconds}s]))"
        values: dict[Group, float] = defaultdict(float)
        for labels, value in self._prometheus.query(query, gap_end) if seconds else ():
            account = self._values(labels, account_labels)
            values[account] = max(values[account], value)
        return values

    def _group(self, counter: BilledCounter, labels: Labels) -> Group:
        return self._values(labels, ["name"] if counter in FLEET_COUNTERS else self._labels)

    def _values(self, labels: Labels, names: Sequence[str]) -> Group:
        known = dict(zip(Owner._fields, self._usage.targets.owner(labels), strict=True))
        card = self._cards.get(labels.get("uuid", ""))
        known["node"], known["index"] = (card.node, card.index) if card else ("", "")
        return tuple(known[name] if name in known else exported_label(labels, name) for name in names)
