"""Reads usage from the 5-minute roll-ups of deploy/prometheus/records.yml. Their cost does not grow with the GPUs."""

from __future__ import annotations

from ....clients.prometheus import Vector
from ..periods import DAY_SECONDS, HOUR_SECONDS, Period
from . import counters
from .joins import SLURM_LABELS
from .piece import PIECE_SECONDS, PieceUsage, UsageRead
from .queries import at_steps, starts_like
from .targets import NODE_INFO, Targets, periods_of, read_targets

FLEET_COVERED, _NODE_COVERED = (f"{level}:nvidia_gpu_covered_seconds:increase5m" for level in ("fleet", "node"))
_LABELS = {label: label for label in ("cluster", "name", "user", "namespace")} | SLURM_LABELS
_KINDS = {
    "tenant:nvidia_gpu_seconds:increase5m": {
        "held": counters.HELD,
        "busy": counters.BUSY,
        "idle": counters.IDLE,
        "reclaimable": counters.RECLAIMABLE,
        "failed": counters.FAILED,
        "unused": counters.UNUSED,
        "unused_failed": counters.UNUSED_FAILED,
    },
    "tenant:nvidia_gpu_joules:increase5m": {"held": counters.ENERGY, "unused": counters.UNUSED_ENERGY},
}
_FLEET_KINDS = {
    "fleet:nvidia_gpu_seconds:increase5m": {
        "capacity": counters.CAPACITY,
        "unallocated": counters.UNALLOCATED,
        "unallocated_failed": counters.UNALLOCATED_FAILED,
    },
    "fleet:nvidia_gpu_joules:increase5m": {"unallocated": counters.CAPACITY_ENERGY},
}
_STEP_SECONDS = 300
_DELAY_SECONDS = 210
"""A sample stands for the time from 6 minutes to 1 minute before it."""
_SHORTEST_SECONDS = 12 * HOUR_SECONDS
"""Each edge is off by up to 150 s, which is under 1% of this."""
_MARGIN_SECONDS = 900
_LONGEST_QUERY_SECONDS = 30 * DAY_SECONDS


def rolled_up_periods(read: UsageRead) -> list[Period]:
    """The parts of the period for which the roll-ups have the answer. Near a gap, only the counters have it."""
    selection, period = read.selection, read.period
    fits = (
        FLEET_COVERED in read.stored
        and set(read.labels) <= _LABELS.keys()
        and selection.gpus is None
        and all(matcher.startswith("cluster=") for matcher in selection.matchers)
        and (counters.UNUSED.metric in read.stored or counters.ALLOCATED.metric not in read.stored)
    )
    if not fits or period.seconds < _SHORTEST_SECONDS:
        return []
    query = f"max by (cluster) (max_over_time({selection.of(FLEET_COVERED)}[{_STEP_SECONDS}s])) > 0"
    by_cluster: dict[str, list[Period]] = {}
    for part in period.split(_LONGEST_QUERY_SECONDS):
        for labels, points in at_steps(read.prometheus, query, part, _STEP_SECONDS):
            by_cluster.setdefault(labels.get("cluster", ""), []).extend(periods_of(points, _STEP_SECONDS))
    gaps = [gap for periods in by_cluster.values() or [[]] for gap in period.without(periods)]
    last_sample = f"count_over_time({selection.of(FLEET_COVERED)}[{_STEP_SECONDS}s])"
    if not read.prometheus.query(last_sample, period.end + _DELAY_SECONDS):  # as for a range that ends now
        gaps.append(Period(period.end, period.end))
    wider = (Period(gap.start - _MARGIN_SECONDS, gap.end + _MARGIN_SECONDS) for gap in gaps)
    return [part for part in period.without(wider) if part.seconds >= _SHORTEST_SECONDS]


def read_rolled_up(read: UsageRead, piece: Period) -> PieceUsage | None:
    """None if the roll-ups would bill the exporters' own namespace, as Prometheus's label for work outside any pod."""
    prometheus, selection = read.prometheus, read.selection

    def totals(series: str, *labels: str) -> Vector:
        # Two servers may each have run the rules. Prometheus 2 includes both ends of a range.
        summed = f"sum_over_time({selection.of(series)}[{piece.seconds * 1000 - 1}ms])"
        query = f"sum by ({', '.join(labels)}) (max without (replica, prometheus_replica) ({summed}))"
        return prometheus.query(query, piece.end + _DELAY_SECONDS)

    usage = PieceUsage(_targets(read, piece, totals(_NODE_COVERED, "cluster", "node")))
    names = [_LABELS[label] for label in read.labels]
    own_namespaces = usage.targets.owner_labels.get("namespace", ())
    for series, kinds in _KINDS.items():
        for labels, value in totals(series, "kind", *names):
            if value and labels.get("namespace") in own_namespaces:
                return None
            if counter := kinds.get(labels.get("kind", "")):
                usage.growth[tuple(labels.get(name, "") for name in names)][counter] += value
    if read.has_older_exporters(piece):
        for part in piece.split(PIECE_SECONDS):
            read.add_fleet_from_readings(usage, part)
        return usage

    held_joules: dict[str, float] = {}
    for (model, *_), growth in usage.growth.items():
        joules = growth.get(counters.ENERGY, 0.0) + growth.get(counters.UNUSED_ENERGY, 0.0)
        held_joules[model] = held_joules.get(model, 0.0) + joules
    for series, kinds in _FLEET_KINDS.items():
        for labels, value in totals(series, "kind", "name"):
            if counter := kinds.get(labels.get("kind", "")):
                model = labels.get("name", "")
                held = held_joules.get(model, 0.0) if counter == counters.CAPACITY_ENERGY else 0.0
                usage.growth[model,][counter] += value + held
    return usage


def _targets(read: UsageRead, piece: Period, covered: Vector) -> Targets:
    """Only the nodes that lack some of the piece are looked at more closely."""
    prometheus, selection = read.prometheus, read.selection
    short = {labels.get("node", "") for labels, seconds in covered if seconds < piece.seconds - 2 * _STEP_SECONDS}
    targets = Targets()
    if short:
        targets = read_targets(prometheus, selection, NODE_INFO, piece, f"node=~{starts_like(short)}")
    for labels, _ in prometheus.query(f"last_over_time({selection.of(NODE_INFO)}[{_MARGIN_SECONDS}s])", piece.end):
        if labels.get("node", "") not in short:
            targets.add(labels, [piece])
    for labels, _ in covered if not targets.nodes else ():  # the counters are gone, and only the roll-ups are kept
        targets.add(labels, [piece])
    return targets
