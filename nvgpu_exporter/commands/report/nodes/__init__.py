"""The nodes' own books as a source for `report`: this machine's, or those of a list of exporters."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple, TypeVar

from ....books.answers import TOO_LARGE, BooksAnswer, JobAnswer, NoAnswerError, UsageAnswer, VerdictsAnswer
from ....books.questions import LABELS
from ....model import Health
from ....model.json import decode
from ....runtime.errors import UserError
from ....runtime.logs import printable
from ....runtime.threads import start_or_run
from ..coverage import NodeData
from ..periods import Period, joined
from ..source import (
    Card,
    Fault,
    FleetUsage,
    GpuUsage,
    Group,
    HealthHistory,
    JobName,
    JobStory,
    PeriodUsage,
    Progress,
    UsageQuestion,
)
from .books import NodeBooks
from .job import gpu_usage, story_of

A = TypeVar("A", bound=BooksAnswer)

_AT_ONCE = 64
_SHORTEST_PIECE_SECONDS = 60
_BEFORE_RANGE_SECONDS = 900
"""Verdicts are read from this long before a range, to tell a failure that already stood from a new one."""


class _Asked(NamedTuple):
    """The answers of each node that gave all of them, and the cause for each that did not."""

    answers: dict[str, list[BooksAnswer]]
    causes: dict[str, str]

    def nodes(self) -> dict[str, NodeData]:
        return {place: NodeData([]) for place in self.causes} | {
            node: NodeData(joined(Period(*period) for each in answers for period in each.periods))
            for node, answers in self.answers.items()
        }

    def notes(self) -> list[str]:
        made_up = [node for node, answers in self.answers.items() if answers[0].source != "nvml"]
        return [
            *(f"{place} is left out: {cause}." for place, cause in self.causes.items()),
            *(f"The figures of {node} are from a demo or a replay." for node in made_up),
        ]


class NodesSource:
    """The books of one node or more. `warn` is told of a node that is missing from a job's story or the verdicts."""

    gap_causes = (
        "The exporter was probably not yet running. Its books go back 13 months at most.",
        "The node or its exporter was probably down.",
    )

    def __init__(self, nodes: Sequence[NodeBooks], warn: Callable[[str], None]) -> None:
        self._nodes, self._warn = nodes, warn

    def usage(self, question: UsageQuestion, progress: Progress) -> PeriodUsage:
        labels, period = question.labels, question.period
        if wanted := [label for label in labels if label == "workload" or label.startswith("label:")]:
            raise UserError(f"--by {wanted[0]} needs --prometheus, since only kube-state-metrics knows that")
        days = period.days(question.zone) if "day" in labels else [("", period)]
        by = {"by": ",".join(label for label in labels if label in LABELS)}
        asked = self._ask_all(partial(_ask, UsageAnswer, "usage", by, [part for _, part in days]), progress)

        groups: dict[Group, list[GpuUsage]] = defaultdict(list)
        fleet: dict[str, list[FleetUsage]] = defaultdict(list)
        unknown_owner_hours: dict[str, float] = defaultdict(float)
        for node, found in _of_kind(asked, UsageAnswer):
            day = next(day for day, part in days if found.since < part.end)
            for row in found.rows:
                values = {**row.labels, "node": node, "day": day}
                groups[tuple(values.get(label, "") for label in labels)].append(gpu_usage(row))
            for model, had in found.fleet.items():
                fleet[model].append(
                    FleetUsage(had.gpu_hours, had.kwh, had.unallocated_gpu_hours, had.unallocated_failed_gpu_hours)
                )
            if found.unknown_owner_hours:
                unknown_owner_hours[node] += found.unknown_owner_hours
        totals = ((group, GpuUsage.total(parts)) for group, parts in groups.items())
        return PeriodUsage(
            {group: _with_reclaimable_capped(usage) for group, usage in totals if usage.gpu_hours or usage.kwh},
            {model: _fleet_total(parts) for model, parts in fleet.items()},
            asked.nodes(),
            unknown_owner_hours,
            asked.notes(),
            {label for _, found in _of_kind(asked, UsageAnswer) for label in found.hidden_labels},
        )

    def job(self, name: JobName, within: Period) -> JobStory | None:
        asked = self._ask_all(lambda books: [_answer(JobAnswer, "job", name.texts, within, books)], lambda *_: None)
        self._warn_of_missing(asked)
        return story_of(name, within, dict(_of_kind(asked, JobAnswer)))

    def health(self, period: Period, progress: Progress) -> HealthHistory:
        earlier = Period(period.start - _BEFORE_RANGE_SECONDS, period.end)
        asked = self._ask_all(partial(_ask, VerdictsAnswer, "verdicts", {}, [earlier]), progress)
        self._warn_of_missing(asked)
        verdicts: dict[Card, dict[Health, list[Period]]] = defaultdict(dict)
        failed_nodes: dict[str, list[Period]] = {}
        faults, counts = [], dict[tuple[str, str], int]()
        for node, found in _of_kind(asked, VerdictsAnswer):
            for each in found.cards:
                of_card = verdicts[Card(each.uuid, node, each.slot, str(each.index), each.name, each.serial)]
                for health in Health:
                    periods = (Period(*pair) for pair in each.periods.get(health.name.lower(), ()))
                    if both := joined([*of_card.get(health, ()), *periods]):
                        of_card[health] = both
            if found.node_failed:
                failed_nodes[node] = joined([*failed_nodes.get(node, ()), *(Period(*p) for p in found.node_failed)])
            for fault in found.faults:
                is_new = fault.failures > counts.get((node, fault.uuid), fault.failures)
                counts[node, fault.uuid] = fault.failures
                seconds = round(fault.timestamp_seconds)
                faults.append(Fault(seconds, node, fault.uuid, fault.reason, fault.victims, is_new_failure=is_new))
        nodes = {
            node: NodeData([part for each in data.periods if (part := each.within(period)).seconds])
            for node, data in asked.nodes().items()
        }
        return HealthHistory(verdicts, failed_nodes, faults, nodes)

    def _ask_all(self, ask: Callable[[NodeBooks], Sequence[BooksAnswer]], progress: Progress) -> _Asked:
        """Two addresses of one node count once. Raises UserError if no node answers."""
        asked, seen = _Asked({}, {}), set()
        running: list[Future[Sequence[BooksAnswer]]] = []
        for done, books in enumerate(self._nodes):
            running += (
                start_or_run(partial(ask, each), "report") for each in self._nodes[len(running) : done + _AT_ONCE]
            )
            try:
                answers = running[done].result()
            except UserError as error:
                asked.causes[str(books)] = str(error)
                continue
            finally:
                progress(done + 1, len(self._nodes))
            last = answers[-1]
            identity = (last.node, *last.gpu_uuids) if last.source == "nvml" and last.gpu_uuids else (last.books_id,)
            if identity not in seen:
                seen.add(identity)
                asked.answers[f"{last.node} ({books})" if last.node in asked.answers else last.node] = list(answers)
        if not asked.answers:
            raise UserError("; ".join([*asked.causes.values()][:3]))
        return asked

    def _warn_of_missing(self, asked: _Asked) -> None:
        for place, cause in asked.causes.items():
            self._warn(f"{place} is left out: {cause}")


def _answer(kind: type[A], topic: str, given: Mapping[str, str], period: Period, books: NodeBooks) -> A:
    data = books.ask(topic, {**given, "since": str(max(period.start, 0)), "until": str(period.end)})
    try:
        return decode(kind, data, topic)
    except ValueError as error:
        raise UserError(f"{books} sent no answer of nvgpu-exporter's: {printable(str(error))}") from None


def _ask(kind: type[A], topic: str, given: Mapping[str, str], periods: Sequence[Period], books: NodeBooks) -> list[A]:
    """A period whose answer is too large for one request is asked for in halves."""
    answers = []
    for period in periods:
        try:
            answers.append(_answer(kind, topic, given, period, books))
        except NoAnswerError as error:
            if error.status != TOO_LARGE or period.seconds <= _SHORTEST_PIECE_SECONDS:
                raise
            answers += _ask(kind, topic, given, period.split((period.seconds + 1) // 2), books)
    return answers


def _of_kind(asked: _Asked, kind: type[A]) -> Iterator[tuple[str, A]]:
    return ((node, each) for node, answers in asked.answers.items() for each in answers if isinstance(each, kind))


def _with_reclaimable_capped(usage: GpuUsage) -> GpuUsage:
    """The first 15 minutes of an idle stretch are spread evenly, although the tenant's share can have changed."""
    hours = usage.reclaimable_gpu_hours
    return usage._replace(reclaimable_gpu_hours=hours and min(hours, usage.wasted_gpu_hours or 0.0))


def _fleet_total(parts: Sequence[FleetUsage]) -> FleetUsage:
    hours, *others = ([value for value in column if value is not None] for column in zip(*parts, strict=True))
    return FleetUsage(sum(hours), *(sum(known) if known else None for known in others))
