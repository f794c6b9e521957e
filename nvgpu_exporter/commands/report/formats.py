"""What the bill, the job's story and the reliability report share: rounded figures, safe CSV, and periods in JSON."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Sequence
from datetime import tzinfo
from typing import Any

from ...runtime.logs import printable
from .coverage import Coverage
from .periods import Period, iso_text

_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # the last four are the full-width forms


def figure(value: float | None, decimals: int) -> str:
    """An amount that would round to nothing shows that it is there."""
    if value is None:
        return "-"
    return f"<{10**-decimals:.{decimals}f}" if 1e-9 < value < 0.5 * 10**-decimals else f"{value:,.{decimals}f}"


def percent(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.0%}"


def csv_text(header: Sequence[str], rows: Iterable[Sequence[str | float | None]]) -> str:
    text = io.StringIO()
    plain = csv.writer(text, lineterminator="\n")
    # A spreadsheet that splits at semicolons would start a new cell inside a name that has no quotes around it.
    quoting = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    plain.writerow(header)
    for row in rows:
        cells = [_as_text(cell) if isinstance(cell, str) else cell for cell in row]
        (quoting if any(";" in str(cell) for cell in cells) else plain).writerow(cells)
    return text.getvalue()


def _as_text(name: str) -> str:
    """An apostrophe keeps a spreadsheet from running a name as a formula, also after a semicolon inside it."""
    parts = printable(name).split(";")
    return ";".join(f"'{part}" if part.lstrip(' "').startswith(_FORMULA_STARTS) else part for part in parts)


def coverage_json(coverage: Coverage, zone: tzinfo) -> dict[str, Any]:
    return {
        "covered_ratio": coverage.ratio,
        "is_partial": coverage.is_partial,
        "gaps": [period_json(gap, zone) for gap in coverage.gaps],
        "missing_seconds_by_node": coverage.missing_seconds_by_node,
    }


def period_json(period: Period, zone: tzinfo) -> dict[str, str]:
    return {"from": iso_text(period.start, zone), "to": iso_text(period.end, zone)}
