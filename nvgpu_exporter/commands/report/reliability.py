"""The fleet's reliability in a period: how its time divides by verdict, its failures, and how long repairs took."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from typing import NamedTuple

from ...model import Health, Owner
from .coverage import Coverage, NodeData
from .periods import HOUR_SECONDS, Period, joined, total_seconds
from .source import Card, Fault, HealthHistory, Progress, Source

STATES = ("ok", "degraded", "failed", "unknown")
_SAME_FAILURE_SECONDS = 330
"""A fault and the verdict that it causes can be a scrape apart."""

_Span = tuple[int, int | None]
"""A failure's start, and its end if it has one."""


class FailureSpan(NamedTuple):
    """One time that a GPU stopped working, or with no `card`, a whole node."""

    start_seconds: int
    end_seconds: int | None
    """When it, or a new card in its slot, worked again. None if that is not in the period."""
    node: str
    card: Card | None
    model: str
    reason: str
    victims: Sequence[Owner]


class CardRecord(NamedTuple):
    """A card that failed."""

    card: Card
    failures: Sequence[FailureSpan]
    failed_hours: float


@dataclass(frozen=True)
class Reliability:
    """What management asks about a period."""

    period: Period
    zone: tzinfo
    models: Mapping[str, Counter[str]]
    """Each model's GPU-seconds in each of STATES."""
    failures: Sequence[FailureSpan]
    """Those that began in the period, oldest first."""
    worst_cards: Sequence[CardRecord]
    coverage: Coverage
    notes: Sequence[str]

    def hours(self, model: str | None = None) -> dict[str, float]:
        """Of one model, or of all."""
        chosen = self.models.values() if model is None else [self.models[model]]
        return {state: sum(seconds[state] for seconds in chosen) / HOUR_SECONDS for state in STATES}

    def rate(self, failures: int, model: str | None = None) -> float | None:
        """For each 1,000 GPU-days with a verdict. Unknown time would make a fleet look better than it is."""
        days = sum(hours for state, hours in self.hours(model).items() if state != "unknown") / 24
        return 1000 * failures / days if days else None


def read_reliability(source: Source, period: Period, zone: tzinfo, progress: Progress) -> Reliability:
    """Raises UserError."""
    history = source.health(period, progress)
    slots: dict[tuple[str, str], list[Card]] = defaultdict(list)
    for card in history.verdicts:
        slots[card.node, card.slot].append(card)
    models: dict[str, Counter[str]] = defaultdict(Counter)
    for (node, _), cards in slots.items():
        expected = history.nodes.get(node, NodeData(())).expected(period)
        _add_slot(models, history, cards, expected)

    failures = sorted(_failures(history, slots, period), key=lambda each: (each.start_seconds, each.node))
    by_uuid: dict[str, list[FailureSpan]] = defaultdict(list)
    for failure in failures:
        if failure.card:
            by_uuid[failure.card.uuid].append(failure)
    records: dict[str, CardRecord] = {}
    for card in sorted(history.verdicts, key=lambda card: _last_seen(history, card)):  # its last place is shown
        seconds = total_seconds(part.within(period) for part in history.verdicts[card].get(Health.FAILED, ()))
        hours = seconds / HOUR_SECONDS + (records[card.uuid].failed_hours if card.uuid in records else 0)
        if hours or card.uuid in by_uuid:
            records[card.uuid] = CardRecord(card, by_uuid.get(card.uuid, []), hours)
    worst = sorted(records.values(), key=lambda each: (-len(each.failures), -each.failed_hours, each.card))
    coverage = Coverage.of(period, history.nodes)
    notes = list(coverage.notes(zone, source.gap_causes))
    return Reliability(period, zone, dict(sorted(models.items())), failures, worst, coverage, notes)


def _last_seen(history: HealthHistory, card: Card) -> int:
    return max((part.end for parts in history.verdicts[card].values() for part in parts), default=0)


def _add_slot(models: dict[str, Counter[str]], history: HealthHistory, cards: Sequence[Card], period: Period) -> None:
    """Each second of a slot counts once, with the worst verdict of its cards and its node."""
    last = max(cards, key=lambda card: _last_seen(history, card))
    claims = [(Health.FAILED, last.model, history.failed_nodes.get(last.node, ()))]
    for health in (Health.FAILED, Health.DEGRADED, Health.OK):
        claims += [(health, card.model, history.verdicts[card].get(health, ())) for card in cards]
    taken: list[Period] = []
    left_seconds = period.seconds
    for health, model, periods in claims:
        taken += periods
        seconds = total_seconds(period.without(taken))
        models[model][health.name.lower()] += left_seconds - seconds
        left_seconds = seconds
    models[last.model]["unknown"] += left_seconds


def _failures(
    history: HealthHistory, slots: Mapping[tuple[str, str], Sequence[Card]], period: Period
) -> Iterator[FailureSpan]:
    faults: dict[tuple[str, str], list[Fault]] = defaultdict(list)
    for fault in sorted(history.faults, key=lambda fault: fault.seconds):
        faults[fault.node, fault.uuid].append(fault)

    def working(cards: Iterable[Card]) -> list[Period]:
        verdicts = (history.verdicts[card] for card in cards)
        return [part for each in verdicts for health in (Health.OK, Health.DEGRADED) for part in each.get(health, ())]

    found = [
        FailureSpan(start, end, card.node, card, card.model, reason, victims)
        for card, verdicts in history.verdicts.items()
        for start, end, reason, victims in _episodes(
            verdicts.get(Health.FAILED, ()), working(slots[card.node, card.slot]), faults[card.node, card.uuid]
        )
    ]
    for node, failed in history.failed_nodes.items():
        has_data = joined(history.nodes.get(node, NodeData(())).periods)
        # A node's data lasts a little longer than its last verdict, which is no repair.
        works = [part for each in has_data for part in each.without(failed) if part.seconds > _SAME_FAILURE_SECONDS]
        model = next((card.model for card in history.verdicts if card.node == node), "")
        for start, end, reason, victims in _episodes(failed, works, faults[node, ""]):
            found.append(FailureSpan(start, end, node, None, model, reason, victims))
    for failure in found:
        if period.start <= failure.start_seconds < period.end:
            is_open = failure.end_seconds is None or failure.end_seconds > period.end
            yield failure._replace(end_seconds=None) if is_open else failure


def _episodes(
    failed: Sequence[Period], working: Sequence[Period], faults: Sequence[Fault]
) -> Iterator[tuple[int, int | None, str, list[Owner]]]:
    """Each failure's start, end, reason and victims. `faults` are in order of time."""
    spans = _failed_spans(failed, working, [fault.seconds for fault in faults if fault.is_new_failure])
    signs: dict[_Span, list[Fault]] = {span: [] for span in spans}
    short: _Span | None = None
    for fault in faults:
        at = bisect_right(spans, float(fault.seconds), key=lambda span: math.inf if span[1] is None else span[1])
        if at < len(spans) and spans[at][0] - _SAME_FAILURE_SECONDS <= fault.seconds:
            signs[spans[at]].append(fault)
        elif at and spans[at - 1][1] == fault.seconds:
            signs[spans[at - 1]].append(fault)
        else:  # it was over before the next verdict
            if not short or fault.seconds - short[0] > _SAME_FAILURE_SECONDS:
                short = fault.seconds, fault.seconds
            signs.setdefault(short, []).append(fault)
    for (start, end), own in signs.items():
        victims = sorted({victim for fault in own for victim in fault.victims})
        yield start, end, own[0].reason if own else "unknown", victims


def _failed_spans(failed: Sequence[Period], working: Sequence[Period], new_failures: Sequence[int]) -> list[_Span]:
    """A failure ends at the next working verdict, or where the exporter counted another. Unknown time ends none."""
    repairs = sorted(part.start for part in working)
    start_by_end: dict[int | None, int] = {}
    for part in sorted(failed):
        after = bisect_right(repairs, part.start)
        start_by_end.setdefault(repairs[after] if after < len(repairs) else None, part.start)
    spans: list[_Span] = []
    for end, start in start_by_end.items():
        for seconds in new_failures[bisect_right(new_failures, start) :]:
            if end is not None and seconds >= end:
                break
            if seconds - start > _SAME_FAILURE_SECONDS:
                spans.append((start, seconds))
                start = seconds
        spans.append((start, end))
    return spans
