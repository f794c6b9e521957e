"""The fleet's reliability on a screen, as CSV or as JSON."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from statistics import fmean, median
from typing import Any

from ...model.victims import describe_victims
from ...runtime.wording import length_text, listed
from ..table import Cell, Column, Line, Row, Screen, paragraph, table
from .formats import coverage_json, csv_text, figure, period_json
from .periods import iso_text, period_text
from .reliability import STATES, FailureSpan, Reliability

_MOST_CARDS = 10


def _repair_seconds(failures: Iterable[FailureSpan]) -> list[int]:
    return [each.end_seconds - each.start_seconds for each in failures if each.end_seconds is not None]


def _jobs_hit(failures: Iterable[FailureSpan]) -> list[str]:
    return list(filter(None, dict.fromkeys(describe_victims([owner]) for each in failures for owner in each.victims)))


def _failure_figures(found: Reliability, failures: Sequence[FailureSpan], model: str | None) -> dict[str, Any]:
    seconds = _repair_seconds(failures)
    return {
        "failures": len(failures),
        "failures_per_1000_gpu_days": found.rate(len(failures), model),
        "not_repaired": len(failures) - len(seconds),
        "median_repair_seconds": median(seconds) if seconds else None,
        "mean_repair_seconds": fmean(seconds) if seconds else None,
    }


def _figures(found: Reliability, model: str | None) -> dict[str, Any]:
    """Of one model, or of all."""
    hours = found.hours(model)
    total = sum(hours.values())
    return {
        "gpu_hours": total,
        **{f"{state}_ratio": hours[state] / total if total else None for state in STATES},
        **{f"{state}_gpu_hours": hours[state] for state in STATES},
        **_failure_figures(found, [each for each in found.failures if model in (None, each.model)], model),
    }


def _by_reason(found: Reliability) -> list[dict[str, Any]]:
    return [
        {"reason": reason, "model": model}
        | _failure_figures(
            found,
            [each for each in found.failures if (each.reason, each.model) == (reason, model)],
            model if model in found.models else None,
        )
        for (reason, model), _ in Counter((each.reason, each.model) for each in found.failures).most_common()
    ]


def reliability_page(found: Reliability, screen: Screen) -> list[Line]:
    lines = paragraph(
        Cell(f"GPU reliability from {period_text(found.period, found.zone)} ({found.zone})", "bold"), screen
    )

    def add_table(names: Sequence[str], figures: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        columns = [*map(Column, names), *(Column(title, right=True) for title in figures)]
        if cells := [Row([Cell(text) for text in row]) for row in rows]:
            lines.extend([[], *table(columns, cells, screen)])

    def counts(figures: dict[str, Any]) -> list[str]:
        return [str(figures["failures"]), figure(figures["failures_per_1000_gpu_days"], 2)]

    def model_row(model: str | None) -> list[str]:
        figures = _figures(found, model)
        shares = (f"{figure(100 * (figures[f'{state}_ratio'] or 0), 2)}%" for state in STATES)
        return [
            "ALL" if model is None else model or "unknown",
            figure(figures["gpu_hours"], 0),
            *shares,
            *counts(figures),
        ]

    def reason_row(figures: dict[str, Any]) -> list[str]:
        seconds = figures["median_repair_seconds"]
        return [figures["reason"], figures["model"], *counts(figures), "-" if seconds is None else length_text(seconds)]

    counted = ("FAILURES", "PER 1000 GPU-DAYS")
    models = [*found.models, *[None] * (len(found.models) > 1)]
    add_table(["MODEL"], ["GPU-HOURS", *map(str.upper, STATES), *counted], map(model_row, models))
    add_table(["REASON", "MODEL"], [*counted, "MEDIAN REPAIR"], map(reason_row, _by_reason(found)))
    cards = (
        [card.serial or card.uuid, f"{card.node} GPU {card.index}", str(len(failures)), figure(hours, 1)]
        for card, failures, hours in found.worst_cards[:_MOST_CARDS]
    )
    add_table(["WORST CARDS", "PLACE"], ["FAILURES", "FAILED HOURS"], cards)
    cells = [*map(Cell, _sentences(found) if found.models else ()), *(Cell(note, "yellow") for note in found.notes)]
    return [*lines, [], *(line for cell in cells for line in paragraph(cell, screen))]


def _sentences(found: Reliability) -> Iterable[str]:
    hours, seconds = found.hours(), _repair_seconds(found.failures)
    yield f"GPU-hours lost: {figure(hours['failed'], 1)} on failed GPUs, and {figure(hours['unknown'], 1)} unknown."
    if seconds:
        times = (length_text(how(seconds)) for how in (median, fmean, max))
        yield "Time to repair: median {}, mean {}, longest {}.".format(*times)
    if waiting := len(found.failures) - len(seconds):
        yield f"Not yet repaired: {waiting} of {len(found.failures)}."
    if jobs := _jobs_hit(found.failures):
        yield f"Jobs hit ({len(jobs)}): {listed(jobs)}."


def reliability_csv(found: Reliability) -> str:
    """One row for each model."""
    times = [iso_text(seconds, found.zone) for seconds in found.period]
    rows = ([model, *_figures(found, model).values(), *times, found.coverage.ratio] for model in found.models)
    return csv_text(["model", *_figures(found, None), "from", "to", "covered_ratio"], rows)


def reliability_json(found: Reliability) -> dict[str, Any]:
    def failure_json(failure: FailureSpan) -> dict[str, Any]:
        return {
            "from": iso_text(failure.start_seconds, found.zone),
            "to": None if failure.end_seconds is None else iso_text(failure.end_seconds, found.zone),
            "node": failure.node,
            "uuid": failure.card and failure.card.uuid,
            "model": failure.model,
            "reason": failure.reason,
            "victims": [owner._asdict() for owner in failure.victims],
        }

    return {
        **period_json(found.period, found.zone),
        "timezone": str(found.zone),
        "total": _figures(found, None),
        "by_model": [{"model": model} | _figures(found, model) for model in found.models],
        "by_reason": _by_reason(found),
        "worst_cards": [
            asdict(card) | {"failures": len(failures), "failed_gpu_hours": hours}
            for card, failures, hours in found.worst_cards
        ],
        "jobs_hit": _jobs_hit(found.failures),
        "failures": list(map(failure_json, found.failures)),
        **coverage_json(found.coverage, found.zone),
        "notes": found.notes,
    }
