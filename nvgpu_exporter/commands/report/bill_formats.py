"""A bill as a table, as CSV or as JSON. Only the table is rounded."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..table import Cell, Column, Line, Row, Screen, paragraph, table
from .bill import Bill, BillRow
from .formats import coverage_json, csv_text, figure, percent, period_json
from .periods import iso_text, period_text
from .source import GpuUsage

_FIGURES = ("GPU-HOURS", "BUSY", "WASTED", "WASTED %", "RECLAIMABLE", "FAILED", "KWH", "COST")


def bill_table(bill: Bill, screen: Screen) -> list[Line]:
    request = bill.request
    title = f"GPU use from {period_text(request.period, request.zone)} ({request.zone})"
    lines = paragraph(Cell(title, "bold"), screen)
    if bill.has_data:
        if not bill.rows:
            is_sure = not (bill.notes or bill.unknown_owner_hours)
            lines += paragraph(Cell("Nobody held a GPU." if is_sure else "Nobody is known to have held a GPU."), screen)
        rows = _table(bill, screen, joins_labels=False)
        # A table that is too wide goes on below, and repeats only its first column there. So that gets all the names.
        lines += [[], *(_table(bill, screen, joins_labels=True) if [] in rows else rows)]
    cells = [Cell(bill.coverage.summary())]
    if prices := _prices_text(bill.prices_by_model, request.prices.per_kwh):
        currency = request.prices.currency
        cells.append(Cell(f"Prices in {currency}: {prices}." if currency else f"Prices: {prices}."))
    cells += [Cell(note, "yellow") for note in bill.notes]
    return [*lines, [], *(line for cell in cells for line in paragraph(cell, screen))]


def _prices_text(by_model: Mapping[str, float], per_kwh: float | None) -> str:
    prices = {**dict(sorted(by_model.items())), **({} if per_kwh is None else {"kWh": per_kwh})}
    return ", ".join(f"{name}={price:.10g}" for name, price in prices.items())


def _table(bill: Bill, screen: Screen, joins_labels: bool) -> list[Line]:
    labels, fleet = bill.request.labels, bill.fleet
    decimals = 1 if (bill.total.gpu_hours or fleet.gpu_hours) >= 10 else 3

    def joined(names: Sequence[str]) -> list[str]:
        return [" ".join(names).strip()] if joins_labels else [*names, *[""] * (len(labels) - len(names))]

    def row(names: Sequence[str], usage: GpuUsage, style: str = "", is_held: bool = True) -> Row:
        use = (
            figure(usage.busy_gpu_hours, decimals),
            figure(usage.wasted_gpu_hours, decimals),
            percent(usage.share(usage.wasted_gpu_hours)),
            figure(usage.reclaimable_gpu_hours, decimals),
        )
        texts = (
            figure(usage.gpu_hours, decimals),
            *(text if is_held else "" for text in use),
            figure(usage.failed_gpu_hours, decimals) if fleet.failed_gpu_hours else "",
            figure(usage.kwh, decimals),
            "" if usage.cost is None else figure(usage.cost, 2),
        )
        return Row([Cell(text, style) for text in (*joined(names), *texts)])

    columns = [*map(Column, joined([label.upper() for label in labels])), *(Column(t, right=True) for t in _FIGURES)]
    rows = [row([name or "-" for name in each.group], each.usage) for each in bill.rows]
    rows.append(row(["TOTAL"], bill.total, "bold"))
    rows += [row(["UNALLOCATED"], bill.unallocated, is_held=False), row(["FLEET"], fleet, "bold", is_held=False)]
    return table(columns, rows, screen)


def bill_csv(bill: Bill, with_unallocated: bool) -> str:
    """Each row has the period, the coverage and its prices, so that they stay with it when files are joined."""
    request, rows = bill.request, list(bill.rows)
    if with_unallocated and bill.has_data:
        group = ("(unallocated)", *[""] * (len(request.labels) - 1))
        rows.append(BillRow(group, bill.unallocated, list(bill.prices_by_model)))
    times = [iso_text(seconds, request.zone) for seconds in bill.coverage.period]

    def cells(row: BillRow) -> Sequence[str | float | None]:
        by_model = {model: price for model, price in bill.prices_by_model.items() if model in row.models}
        return *row.group, *row.usage, *times, bill.coverage.ratio, _prices_text(by_model, request.prices.per_kwh)

    return csv_text([*request.labels, *GpuUsage._fields, "from", "to", "covered_ratio", "prices"], map(cells, rows))


def bill_json(bill: Bill) -> dict[str, Any]:
    request = bill.request
    return {
        **period_json(request.period, request.zone),
        "timezone": str(request.zone),
        "by": list(request.labels),
        "rows": [dict(zip(request.labels, row.group, strict=True)) | row.usage._asdict() for row in bill.rows],
        "total": bill.total._asdict(),
        "unallocated": bill.unallocated._asdict(),
        "fleet": bill.fleet._asdict(),
        "prices": {
            "currency": request.prices.currency or None,
            "per_gpu_hour": bill.prices_by_model,
            "per_kwh": request.prices.per_kwh,
        },
        **coverage_json(bill.coverage, request.zone),
        "unknown_owner_gpu_hours": bill.unknown_owner_hours,
        "notes": bill.notes,
    }
