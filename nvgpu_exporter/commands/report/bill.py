"""A bill: each group's hours, energy and cost in a period, and what the figures leave out."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from functools import cache

from ...clients.prometheus import Prometheus
from ...runtime.errors import UserError
from .counters import GpuUsage
from .periods import Period, length_text, period_text, time_text
from .prices import Prices
from .queries import ACCOUNT_LABELS, Selection
from .targets import RESOLUTION_SECONDS
from .teams import TEAM_KEYS, Teams
from .usage import PLACE_LABELS, Group, Progress, UsageQuestion, read_usage

_MOST_LISTED = 5
_NOTABLE_SHARE = 0.005


@dataclass(frozen=True)
class BillRequest:
    """The period, grouping and prices of a bill."""

    period: Period
    zone: tzinfo
    labels: Sequence[str]
    """Those of the series, or `node`, `index`, `model` and `team`."""
    selection: Selection
    prices: Prices
    teams: Teams | None


@dataclass(frozen=True)
class Bill:
    """Each group's use and cost, and what is known to be missing from them."""

    request: BillRequest
    past: Period
    """The requested period, up to now."""
    rows: Sequence[tuple[Group, GpuUsage]]
    """The worst waster first."""
    gaps: Sequence[Period]
    """When no node has data."""
    missing_seconds_by_node: Mapping[str, int]
    """For how long, outside the gaps, a node has no data. The longest first."""
    hours_without_energy: float
    unknown_owner_hours: Mapping[str, float]
    """The GPU-hours in which an exporter could not list a GPU's processes, by its `instance`. The most first."""
    without_team: Sequence[str]
    """The namespaces and users that the file of teams leaves out."""

    @property
    def total(self) -> GpuUsage:
        return GpuUsage.total(usage for _, usage in self.rows)

    @property
    def has_data(self) -> bool:
        return bool(self.rows) or self.gaps != [self.past]

    def notes(self) -> Iterator[str]:
        """What a reader must know before they rely on the figures."""
        period, zone = self.past, self.request.zone
        if period != self.request.period:
            yield f"The range has not ended. This is the use up to {time_text(period.end, zone)}."
        if not self.has_data:
            yield "There is no data for this range. Check that this server scrapes nvgpu-exporter, and its retention."
        elif self.gaps:
            missing = length_text(sum(gap.seconds for gap in self.gaps))
            missing = "nearly all" if missing == length_text(period.seconds) else missing
            some = listed([period_text(gap, zone) for gap in self.gaps])
            yield f"There is no data for {missing} of {length_text(period.seconds)}: {some}. Nothing is estimated."
        if nodes := self.missing_seconds_by_node:
            some = listed([f"{node} for {length_text(seconds)}" for node, seconds in nodes.items()])
            yield f"While other nodes have data, these have none: {some}."
        total = self.total
        if (hours := sum(self.unknown_owner_hours.values())) > _NOTABLE_SHARE * total.gpu_hours:
            yield (
                f"The owners are unknown for {hours:,.1f} GPU-hours, on {listed(list(self.unknown_owner_hours))}. "
                "Use that no scheduler reported is then missing, or has no name. The exporter's log says why."
            )
        if self.without_team:
            yield f"These are in no team: {listed(self.without_team)}."
        if (hours := total.unmeasured_gpu_hours) > _NOTABLE_SHARE * total.gpu_hours:
            yield f"{hours:,.1f} GPU-hours are neither busy nor wasted: the driver gave no utilization for them."
        if (hours := self.hours_without_energy) > _NOTABLE_SHARE * total.gpu_hours:
            yield f"The energy of {hours:,.1f} GPU-hours is unknown, and is not in the kWh."


def listed(items: Sequence[str], most_characters: float = math.inf) -> str:
    """The first few, and how many more there are. The first is shown however long it is."""
    count = _MOST_LISTED
    while count > 1 and len(", ".join(items[:count])) > most_characters:
        count -= 1
    return ", ".join(items[:count]) + (f" and {len(items) - count} more" if len(items) > count else "")


def read_bill(prometheus: Prometheus, request: BillRequest, now_seconds: int, progress: Progress) -> Bill:
    """Raises UserError."""
    past = Period(request.period.start, min(request.period.end, now_seconds))
    by_team = request.teams if "team" in request.labels else None
    shown = ["name" if label == "model" else label for label in request.labels]
    asked = list(dict.fromkeys(("name", *shown, *(TEAM_KEYS if by_team else ()))))
    if by_team:
        asked.remove("team")
    found = read_usage(prometheus, UsageQuestion(past, asked, request.selection), progress)

    team_of = cache(by_team.team) if by_team else None
    parts: dict[Group, list[GpuUsage]] = defaultdict(list)
    without_team = set()
    for group, usage in found.by_group.items():
        values = dict(zip(asked, group, strict=True))
        if team_of:
            values["team"] = team_of(values["namespace"], values["user"])
            if not values["team"]:
                without_team.add(next((f"{key} {values[key]}" for key in TEAM_KEYS if values[key]), "unnamed owners"))
        parts[tuple(values[label] for label in shown)].append(request.prices.charged(usage, values["name"]))
    rows = [(group, GpuUsage.total(usages)) for group, usages in parts.items()]
    rows.sort(key=lambda row: (-(row[1].wasted_gpu_hours or 0), -row[1].gpu_hours, row[0]))
    for column, label in enumerate(shown):
        if label in asked and label not in (*ACCOUNT_LABELS, *PLACE_LABELS) and rows:
            _check_label(label, [group[column] for group in parts])

    gaps = past.without(period for periods in found.data_by_node.values() for period in periods)
    missing = {
        node: sum(part.seconds for part in past.without([*periods, *gaps]))
        for node, periods in found.data_by_node.items()
    }
    longest = sorted(missing.items(), key=lambda item: (-item[1], item[0]))
    without_energy = sum(usage.gpu_hours for usage in found.by_group.values() if usage.kwh is None)
    absent = {node: seconds for node, seconds in longest if seconds > RESOLUTION_SECONDS}
    unknown = dict(sorted(found.unknown_owner_hours.items(), key=lambda item: (-item[1], item[0])))
    return Bill(request, past, rows, gaps, absent, without_energy, unknown, sorted(without_team))


def _check_label(label: str, values: Sequence[str]) -> None:
    if not any(values):
        hint = "give --teams FILE" if label == "team" else "try user, namespace, pod, slurm_job, node or model"
        raise UserError(f"--by: no series has the label {label}; {hint}")
