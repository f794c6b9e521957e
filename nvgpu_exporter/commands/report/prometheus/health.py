"""Reads every GPU's verdicts and faults in a period. Only a GPU that was not always ok is looked at step by step."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from ....catalogue import PREFIX
from ....clients.prometheus import Labels, Matrix, Points, Prometheus, exported_label
from ....health.actions import ACTIONS
from ....model import Health, Owner
from ..periods import DAY_SECONDS, HOUR_SECONDS, Period, joined
from ..source import Card, Fault, HealthHistory, Progress
from .counters import PAUSE_SECONDS
from .queries import Selection, at_steps, label_list
from .targets import NODE_INFO, Targets, node_of, periods_of, read_cards, read_node_data, read_targets, with_node
from .usage import a_few_at_once

_STATUS, _PROBLEM, _FAULTS, _VICTIM, _NODE_STATUS, _NODE_PROBLEM = (
    PREFIX + name
    for name in (
        "health_status",
        "health_problem",
        "faults_total",
        "problem_victim",
        "node_health_status",
        "node_problem",
    )
)
_STRENGTH = {action: strength for strength, action in enumerate(ACTIONS)}
_GPUS_PER_DOWNLOAD = 100
_STEPS_PER_PIECE = 1440
_STEP_SECONDS_BY_RANGE = {HOUR_SECONDS // 2: 1, 6 * HOUR_SECONDS: 15, 62 * DAY_SECONDS: 60}
_LONGEST_STEP_SECONDS = 300


@dataclass
class _Piece:
    period: Period
    targets: Targets
    cards: dict[str, Card]
    verdicts: list[tuple[str, Health, list[Period]]] = field(default_factory=list)
    failed_nodes: list[tuple[str, list[Period]]] = field(default_factory=list)
    counts: Matrix = field(default_factory=list)
    """Of `faults_total`."""
    problems: list[Fault] = field(default_factory=list)
    """Those that began on a failed GPU or node."""


def read_health(prometheus: Prometheus, selection: Selection, period: Period, progress: Progress) -> HealthHistory:
    """Raises RemoteError if any query fails."""
    steps = (step for longest, step in _STEP_SECONDS_BY_RANGE.items() if period.seconds <= longest)
    step = next(steps, _LONGEST_STEP_SECONDS)
    in_steps = Period((period.start - PAUSE_SECONDS) // step, -(-period.end // step))
    pieces = [Period(start * step, end * step) for start, end in in_steps.split(_STEPS_PER_PIECE)]
    if not selection.stored(prometheus, [NODE_INFO], period):
        pieces = []

    targets, cards = Targets(), dict[str, Card]()
    verdicts: dict[Card, dict[Health, list[Period]]] = defaultdict(partial(defaultdict, list))
    failed_nodes: dict[str, list[Period]] = defaultdict(list)
    counts: dict[tuple[str, str], float] = {}
    first_seen: dict[str, int] = {}
    faults, problems = [], []
    for piece in a_few_at_once([partial(_read_piece, prometheus, selection, each, step) for each in pieces], progress):
        targets.update(piece.targets)
        for uuid, card in piece.cards.items():
            known = cards.get(uuid)
            if not known or known.node != card.node or (card.serial and known.slot != card.slot):
                cards[uuid] = card
            verdicts.setdefault(cards[uuid], defaultdict(list))
        for uuid, health, periods in piece.verdicts:
            if uuid in cards:
                verdicts[cards[uuid]][health] += periods
                first_seen[uuid] = min(first_seen.get(uuid, periods[0].start), periods[0].start)
        for node, periods in piece.failed_nodes:
            failed_nodes[node] += periods
        for labels, points in piece.counts:
            uuid, reason = labels.get("uuid", ""), labels.get("reason", "")
            if uuid in first_seen:
                # A series that appears has risen from 0, unless it was there before, or the GPU came with it.
                is_new = points[0][0] > max(piece.period.start, first_seen[uuid] + 2 * step)
                before = counts.get((uuid, reason), 0 if is_new else points[0][1])
                times = (time - step for time in _rises(before, points))
                faults += [Fault(time, cards[uuid].node, uuid, reason, is_new_failure=True) for time in times]
                counts[uuid, reason] = points[-1][1]
        problems += [
            each._replace(node=cards[each.uuid].node) if each.uuid in cards else each for each in piece.problems
        ]

    nodes = read_node_data(prometheus, targets, period)
    return HealthHistory(
        {
            card: {health: joined(periods) for health, periods in each.items()}
            for card, each in verdicts.items()
            if card.node in nodes
        },
        {node: joined(periods) for node, periods in failed_nodes.items()},
        faults + problems,  # the counter names the one reason that failed the GPU, so it goes first
        nodes,
    )


def _rises(before: float, points: Points) -> Iterator[int]:
    for time, count in points:
        if count > before:
            yield round(time)
        before = count


def _read_piece(prometheus: Prometheus, selection: Selection, period: Period, step: int) -> _Piece:
    piece = _Piece(
        period, read_targets(prometheus, selection, NODE_INFO, period), read_cards(prometheus, selection, period)
    )

    def gpus(query: str) -> set[str]:
        return {labels.get("uuid", "") for labels, _ in prometheus.query(query, period.end)}

    ok = f"(max by (uuid) ({selection.of(_STATUS)}) == 0)[{period.seconds * 1000 - 1}ms:{step}s]"
    now, before = (
        f"max by (uuid, reason) ({selection.of(_FAULTS)}{at} > 0)" for at in ("", f" offset {period.seconds}s")
    )
    quiet = gpus(f"count_over_time({ok}) >= {period.seconds // step}") - gpus(f"{now} unless {now} == {before}")
    piece.verdicts += [(uuid, Health.OK, [period]) for uuid in quiet]
    others = sorted(piece.cards.keys() - quiet)
    for first in range(0, len(others), _GPUS_PER_DOWNLOAD):
        _add_gpus(prometheus, selection.only(others[first : first + _GPUS_PER_DOWNLOAD]), period, step, piece)

    failed = f"{selection.of(_NODE_STATUS)} == {Health.FAILED.value}"
    problems = f"{selection.of(_NODE_PROBLEM)} and ignoring (reason, action) {failed}"
    node = label_list(["node"])
    for labels, points in at_steps(prometheus, f"group by ({node}) ({with_node(selection, failed)})", period, step):
        piece.failed_nodes.append((node_of(labels), periods_of(points, step)))
    if piece.failed_nodes:
        query = f"group by ({node}, reason) ({with_node(selection, problems)})"
        for labels, points in at_steps(prometheus, query, period, step):
            starts = (part.start for part in periods_of(points, step))
            piece.problems += [Fault(start, node_of(labels), "", labels.get("reason", "")) for start in starts]
    return piece


def _add_gpus(prometheus: Prometheus, selection: Selection, period: Period, step: int, piece: _Piece) -> None:
    def ask(query: str, steps: Period = period) -> Matrix:
        return [
            (labels, points) for labels, points in at_steps(prometheus, query, steps, step) if selection.has(labels)
        ]

    def starts(labels: Labels, points: Points, victims: tuple[Owner, ...] = ()) -> Iterator[Fault]:
        for part in periods_of(points, step):
            yield Fault(part.start, "", labels.get("uuid", ""), exported_label(labels, "reason"), victims)

    status = selection.of(_STATUS)
    for labels, points in ask(f"max by (uuid) ({status})"):
        for health in Health:
            if periods := periods_of([point for point in points if point[1] == health], step):
                piece.verdicts.append((labels.get("uuid", ""), health, periods))
    counts = f"max by (uuid, reason) ({selection.of(_FAULTS)} > 0)"
    piece.counts += ask(counts, Period(period.start - step, period.end))

    while_failed = f"and on (uuid) {status} == {Health.FAILED.value}"
    problems = ask(f"group by (uuid, reason, action) ({selection.of(_PROBLEM)} {while_failed})")
    # Of the problems that begin together, the one that needs the strongest repair is the reason.
    for labels, points in sorted(problems, key=lambda each: -_STRENGTH.get(each[0].get("action", ""), 0)):
        piece.problems += starts(labels, points)
    victims = f"group by (uuid, reason, {label_list(Owner._fields)}) ({selection.of(_VICTIM)} {while_failed})"
    for labels, points in ask(victims):
        piece.problems += starts(labels, points, (piece.targets.owner(labels),))
