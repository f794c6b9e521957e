"""A bill as a table, as CSV or as JSON. Only the table is rounded."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Sequence
from datetime import tzinfo
from typing import Any

from ...runtime.logs import printable
from ..table import Cell, Column, Line, Row, Screen, paragraph, table
from .bill import Bill
from .counters import GpuUsage
from .periods import Period, iso_text, period_text

_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # the last four are the full-width forms
_FIGURES = ("GPU-HOURS", "BUSY", "WASTED", "WASTED %", "KWH", "COST")


def figure(value: float | None, decimals: int) -> str:
    """An amount that would round to nothing shows that it is there."""
    if value is None:
        return "-"
    return f"<{10**-decimals:.{decimals}f}" if 1e-9 < value < 0.5 * 10**-decimals else f"{value:,.{decimals}f}"


def percent(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.0%}"


def bill_table(bill: Bill, screen: Screen) -> list[Line]:
    request = bill.request
    title = f"GPU use from {period_text(request.period, request.zone)} ({request.zone})"
    lines = paragraph(Cell(title, "bold"), screen)
    if bill.rows:
        rows = _table(bill, screen, joins_labels=False)
        # A table that is too wide goes on below, and repeats only its first column there. So that gets all the names.
        lines += [[], *(_table(bill, screen, joins_labels=True) if [] in rows else rows)]
    elif bill.has_data:
        nobody = "Nobody is known to have held a GPU." if bill.unknown_owner_hours else "Nobody held a GPU."
        lines += paragraph(Cell(nobody), screen)
    notes = [line for note in bill.notes() for line in paragraph(Cell(note, "yellow"), screen)]
    return [*lines, [], *notes] if notes else lines


def _table(bill: Bill, screen: Screen, joins_labels: bool) -> list[Line]:
    labels, total = bill.request.labels, bill.total
    decimals = 1 if total.gpu_hours >= 10 else 3

    def joined(names: list[str]) -> list[str]:
        return [" ".join(names).strip()] if joins_labels else names

    def row(names: list[str], usage: GpuUsage, style: str = "") -> Row:
        share = usage.share(usage.wasted_gpu_hours)
        before = (figure(hours, decimals) for hours in (usage.gpu_hours, usage.busy_gpu_hours, usage.wasted_gpu_hours))
        after = (figure(usage.kwh, decimals), "" if usage.cost is None else figure(usage.cost, 2))
        cells = [Cell(text, style) for text in (*joined(names), *before, percent(share), *after)]
        return Row(cells)

    columns = [*map(Column, joined([label.upper() for label in labels])), *(Column(t, right=True) for t in _FIGURES)]
    rows = [row([name or "-" for name in group], usage) for group, usage in bill.rows]
    return table(columns, [*rows, row(["TOTAL", *[""] * (len(labels) - 1)], total, "bold")], screen)


def usage_csv(labels: Sequence[str], rows: Iterable[tuple[Sequence[str], GpuUsage]]) -> str:
    text = io.StringIO()
    plain = csv.writer(text, lineterminator="\n")
    # A spreadsheet that splits at semicolons would start a new cell inside a name that has no quotes around it.
    quoting = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    plain.writerow([*labels, *GpuUsage._fields])
    for group, usage in rows:
        (quoting if any(";" in name for name in group) else plain).writerow([*map(_as_text, group), *usage])
    return text.getvalue()


def _as_text(name: str) -> str:
    """An apostrophe keeps a spreadsheet from running a name as a formula, also after a semicolon inside it."""
    parts = printable(name).split(";")
    return ";".join(f"'{part}" if part.lstrip(' "').startswith(_FORMULA_STARTS) else part for part in parts)


def bill_json(bill: Bill) -> dict[str, Any]:
    request = bill.request
    return {
        "from": iso_text(request.period.start, request.zone),
        "to": iso_text(request.period.end, request.zone),
        "timezone": str(request.zone),
        "by": list(request.labels),
        "rows": [dict(zip(request.labels, group, strict=True)) | usage._asdict() for group, usage in bill.rows],
        "total": bill.total._asdict(),
        "gaps": periods_json(bill.gaps, request.zone),
        "missing_seconds_by_node": bill.missing_seconds_by_node,
        "unknown_owner_gpu_hours": sum(bill.unknown_owner_hours.values(), 0.0),
        "notes": list(bill.notes()),
    }


def periods_json(periods: Iterable[Period], zone: tzinfo) -> list[dict[str, str]]:
    return [{"from": iso_text(start, zone), "to": iso_text(end, zone)} for start, end in periods]
