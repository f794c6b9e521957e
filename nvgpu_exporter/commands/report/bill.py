"""A bill: each group's hours, energy and cost in a period, what nobody held, and what the figures leave out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import tzinfo
from functools import cache
from typing import NamedTuple

from ...model import Owner
from ...model.public_view import PERSONAL_LABELS
from ...runtime.errors import UserError
from ...runtime.wording import listed
from .coverage import Coverage
from .formats import figure
from .periods import Period, time_text
from .prices import Prices
from .source import FleetUsage, GpuUsage, Group, PeriodUsage, Progress, Source, UsageQuestion
from .teams import TEAM_KEYS, Teams

HOW_TO_SHOW_NAMES = f"--workloads.labels {','.join(Owner._fields)}"
HIDDEN_NAMES = (
    "The exporter hides users and programs from a client that is neither on its machine nor logged in. "
    f"To show them from now on, start it with {HOW_TO_SHOW_NAMES}."
)
_NOTABLE_SHARE = 0.005
_MAY_BE_EMPTY = (*Owner._fields, "uuid", "gpu_instance", "name", "node", "index", "workload")
_HINTS = {
    "team": "give --teams FILE",
    **dict.fromkeys(("account", "partition"), "it comes from the Slurm prolog in deploy/slurm"),
}


@dataclass(frozen=True)
class BillRequest:
    """The period, grouping and prices of a bill."""

    period: Period
    zone: tzinfo
    labels: Sequence[str]
    """As `--by` gives them."""
    prices: Prices
    teams: Teams | None = None


class BillRow(NamedTuple):
    """One group's use, and the models that it used."""

    group: Group
    usage: GpuUsage
    models: Sequence[str] = ()


@dataclass(frozen=True)
class Bill:
    """Each group's use and cost, and what is known to be missing from them."""

    request: BillRequest
    rows: Sequence[BillRow]
    """Whoever could have given back the most comes first. Days are in order."""
    unallocated: GpuUsage
    """The rest of what the fleet had."""
    prices_by_model: Mapping[str, float]
    """Of a GPU-hour."""
    coverage: Coverage
    unknown_owner_hours: float = 0.0
    notes: Sequence[str] = ()
    """What a reader must know before they rely on the figures."""

    @property
    def total(self) -> GpuUsage:
        return GpuUsage.total(row.usage for row in self.rows)

    @property
    def fleet(self) -> GpuUsage:
        """Energy or cost that is known only for the held part is not the fleet's."""
        both, rest = GpuUsage.total([self.total, self.unallocated]), self.unallocated
        return both._replace(kwh=None if rest.kwh is None else both.kwh, cost=None if rest.cost is None else both.cost)

    @property
    def has_data(self) -> bool:
        return bool(self.rows) or not self.coverage.is_empty


def read_bill(source: Source, request: BillRequest, now_seconds: int, progress: Progress) -> Bill:
    """Raises UserError."""
    past = Period(request.period.start, min(request.period.end, now_seconds))
    teams = request.teams if "team" in request.labels else None
    shown = ["name" if label == "model" else label for label in request.labels]
    asked = list(dict.fromkeys(("name", *shown, *(TEAM_KEYS if teams else ()))))
    if teams:
        asked.remove("team")
    found = source.usage(UsageQuestion(past, asked, request.zone), progress)
    uses = [(dict(zip(asked, group, strict=True)), usage) for group, usage in found.by_group.items()]
    for label in asked:
        if uses and label not in _MAY_BE_EMPTY and not any(values[label] for values, _ in uses):
            hint = _HINTS.get(label, "try user, namespace, pod, slurm_job, node or model")
            if label.startswith("label:"):
                hint = "kube-state-metrics shows a pod's label only if its --metric-labels-allowlist names it"
            raise UserError(f"--by: no series has the label {label}; {hint}")
    without_team = _add_teams(teams, [values for values, _ in uses]) if teams else []

    parts: dict[Group, list[tuple[str, GpuUsage]]] = defaultdict(list)
    held: dict[str, list[GpuUsage]] = defaultdict(list)
    for values, usage in uses:
        model = values["name"]
        parts[tuple(values[label] for label in shown)].append((model, request.prices.charged(usage, model)))
        held[model].append(usage)
    rows = [
        BillRow(group, GpuUsage.total(usage for _, usage in each), sorted({model for model, _ in each}))
        for group, each in parts.items()
    ]
    rows.sort(key=lambda row: (row.group[shown.index("day")] if "day" in shown else "", *_worst_first(row)))

    rest = {model: _unallocated(fleet, GpuUsage.total(held[model])) for model, fleet in found.fleet_by_model.items()}
    prices = request.prices.by_model(model for row in rows for model in row.models)
    with suppress(UserError):  # a model that nobody held needs no price; the unallocated time then has no cost
        prices |= request.prices.by_model(rest)
        rest = {model: request.prices.charged(usage, model) for model, usage in rest.items()}
    coverage = Coverage.of(past, found.nodes)
    unended = f"The range has not ended. This is the use up to {time_text(past.end, request.zone)}."
    notes = [
        *([unended] if past != request.period else []),
        *coverage.notes(request.zone, source.gap_causes),
        *found.notes,
        *_notes_on_owners(found, uses, rest, without_team, shown),
        *_notes_on_readings([usage for _, usage in uses]),
        *request.prices.notes({*held, *rest}),
    ]
    unknown_owner_hours = sum(found.unknown_owner_hours.values(), 0.0)
    return Bill(request, rows, GpuUsage.total(rest.values()), prices, coverage, unknown_owner_hours, notes)


def _add_teams(teams: Teams, owners: Iterable[dict[str, str]]) -> list[str]:
    """Returns the namespaces and users that are in no team."""
    team_of, without_team = cache(teams.team), set()
    for values in owners:
        values["team"] = team_of(*(values.get(key, "") for key in TEAM_KEYS))
        if not values["team"]:
            without_team.add(next((f"{key} {values[key]}" for key in TEAM_KEYS if values.get(key)), "unnamed owners"))
    return sorted(without_team)


def _worst_first(row: BillRow) -> tuple[float, float, float, Group]:
    """Where nothing is known to be reclaimable, as in older data, the waste stands in."""
    usage, wasted = row.usage, row.usage.wasted_gpu_hours or 0.0
    reclaimable = wasted if usage.reclaimable_gpu_hours is None else usage.reclaimable_gpu_hours
    return -reclaimable, -wasted, -usage.gpu_hours, row.group


def _unallocated(fleet: FleetUsage, held: GpuUsage) -> GpuUsage:
    return GpuUsage(
        gpu_hours=max(round(fleet.gpu_hours - held.gpu_hours, 9), 0.0),
        kwh=None if fleet.kwh is None else max(round(fleet.kwh - (held.kwh or 0.0), 9), 0.0),
        failed_gpu_hours=fleet.unallocated_failed_gpu_hours,
    )


def _notes_on_owners(
    found: PeriodUsage,
    uses: Sequence[tuple[Mapping[str, str], GpuUsage]],
    unallocated: Mapping[str, GpuUsage],
    without_team: Sequence[str],
    shown: Sequence[str],
) -> Iterator[str]:
    notable_hours = _NOTABLE_SHARE * sum(usage.gpu_hours for _, usage in uses)
    if (hours := sum(found.unknown_owner_hours.values())) > notable_hours:
        most = sorted(found.unknown_owner_hours, key=lambda place: (-found.unknown_owner_hours[place], place))
        yield (
            f"The owners are unknown for {figure(hours, 1)} GPU-hours, on {listed(most)}. "
            "Use that no scheduler reported is then missing, or has no name. The exporter's log says why."
        )
    counted = ((model, fleet.unallocated_gpu_hours) for model, fleet in found.fleet_by_model.items())
    hours = sum(unallocated[model].gpu_hours - free for model, free in counted if free is not None)
    if hours > max(notable_hours, 0.05):
        yield f"{figure(hours, 1)} of the unallocated GPU-hours were held, by owners of whom there is no data."
    needed = {*shown, "user"} if without_team else {*shown}
    for label in (label for label in PERSONAL_LABELS if label in needed and label in found.hidden_labels):
        nameless = GpuUsage.total(usage for values, usage in uses if values.get(label) == "")
        # An allocation that was never opened has no program, and in Kubernetes no user. All its time is reclaimable.
        was_opened = nameless.gpu_hours - (nameless.reclaimable_gpu_hours or 0.0) > notable_hours
        if was_opened or (nameless.gpu_hours and not any(values.get(label) for values, _ in uses)):
            yield f"{figure(nameless.gpu_hours, 1)} GPU-hours have no {label}. {HIDDEN_NAMES}"
            break
    if without_team:
        yield f"These are in no team: {listed(without_team)}."


def _notes_on_readings(usages: Sequence[GpuUsage]) -> Iterator[str]:
    total = GpuUsage.total(usages)
    if (hours := total.unmeasured_gpu_hours) > _NOTABLE_SHARE * total.gpu_hours:
        yield f"{figure(hours, 1)} GPU-hours are neither busy nor wasted: the driver gave no utilization for them."
    if (hours := sum(usage.gpu_hours for usage in usages if usage.kwh is None)) > _NOTABLE_SHARE * total.gpu_hours:
        yield f"The energy of {figure(hours, 1)} GPU-hours is unknown, and is not in the kWh."
