"""The readings of a range, or of the minutes before a fault, as lines to draw."""

from __future__ import annotations

import math
from array import array
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..model.json import encode
from .answers import NOT_FOUND, BookedFault, NoAnswerError
from .database import AFTER_FAULT_MS, BEFORE_FAULT_MS, CHARTED
from .entries import HOUR_MS, LONGEST_ROW_MS, Values
from .look import Look, seconds

POINTS = 240
_MAX_FAULTS = 200
_DIGITS = (3, None, 1, 1)
_MEANS = ", ".join(
    f"total({name} * (stop - start)), total(({name} IS NOT NULL) * (stop - start))" for name in CHARTED[:3]
)

Line = Iterable[float | None]


def chart(look: Look, uuid: str) -> dict[str, Any]:
    """The steps lie on whole multiples, so that a line keeps its shape from one request to the next."""
    step_ms = -(-(look.until - look.since) // (POINTS * 1000)) * 1000
    look = look.during(look.since // step_ms * step_ms, look.until)
    count = -(-(look.until - look.since) // step_ms)
    sums: dict[str, list[array[float]]] = {}
    columns = f"uuid, {look.bins_sql(step_ms)}, max(temperature_celsius), {_MEANS}"
    rows = look.in_pieces("readings", columns, "AND :uuid IN ('', uuid) GROUP BY 1, 2, 3", uuid=uuid)
    for gpu, first, last, celsius, *amounts in rows:
        if gpu not in sums:
            sums[gpu] = [array("d", [start]) * count for start in (-math.inf, *[0.0] * len(amounts))]
        hottest, *totals = sums[gpu]
        for at in range(min(first, count - 1), min(last + 1, count)):
            if celsius is not None and celsius > hottest[at]:
                hottest[at] = celsius
            for total, amount in zip(totals, amounts, strict=True):
                total[at] += amount / (last - first + 1)
    lines = {
        gpu: [*map(_means, totals[::2], totals[1::2]), (None if each == -math.inf else each for each in hottest)]
        for gpu, (hottest, *totals) in sums.items()
    }
    middles = (min(look.since + step_ms * number + step_ms // 2, look.until) for number in range(count))
    faults = look.faults("AND (uuid = '' OR :uuid IN ('', uuid))", _MAX_FAULTS, uuid=uuid)
    return _answer(look, step_ms // 1000, [*map(seconds, middles)], lines, faults)


def _means(totals: Iterable[float], weights: Iterable[float]) -> Line:
    return (total / weight if weight else None for total, weight in zip(totals, weights, strict=True))


def chart_of_event(look: Look, event_id: int) -> dict[str, Any]:
    """Every read. They are in `readings` until their hour is made coarser, and in `fault_readings` from then on."""
    found = next(look.rows("SELECT time, uuid FROM faults WHERE id = :id", id=event_id), None)
    if not found:
        raise NoAnswerError(NOT_FOUND, "the books have no fault with this id")
    look = look.during(found[0] - BEFORE_FAULT_MS, found[0] + AFTER_FAULT_MS)
    columns = f"subject, start, stop, {', '.join(CHARTED)}"
    rows = look.rows(
        f"""SELECT uuid, start, stop, {", ".join(CHARTED)} FROM (
            SELECT {columns} FROM fault_readings WHERE stop BETWEEN :since AND :until UNION ALL
            SELECT {columns} FROM readings WHERE start BETWEEN :since - {LONGEST_ROW_MS} AND :until
            AND stop BETWEEN :since AND :until AND start / {HOUR_MS} IN (SELECT hour FROM hours WHERE step = 0)
        ) JOIN cards ON cards.id = subject WHERE :uuid IN ('', uuid) ORDER BY stop""",
        uuid=found[1],
    )
    times: list[int] = []
    reads: dict[str, dict[int, Values]] = {}
    for uuid, start, stop, *values in rows:
        if not times or stop != times[-1]:
            times += [(times[-1] + start) // 2, stop] if times and start > times[-1] + 1000 else [stop]
        reads.setdefault(uuid, {})[stop] = values
    if not reads:
        raise NoAnswerError(NOT_FOUND, "no readings were kept from the minutes before this event")
    nothing = [None] * len(CHARTED)
    lines = {uuid: [*zip(*(own.get(time, nothing) for time in times), strict=True)] for uuid, own in reads.items()}
    faults = look.faults("AND id = :id", id=event_id)
    return _answer(look, max(seconds(times[-1] - times[0]) // len(times), 1), [t / 1000 for t in times], lines, faults)


def _answer(
    look: Look, step_seconds: int, times: Values, lines: Mapping[str, Sequence[Line]], faults: tuple[BookedFault, ...]
) -> dict[str, Any]:
    names = ("uuid", "index", "name", "memory_total_bytes", "power_limit_watts")
    query = 'SELECT uuid, "index", name, memory_total_bytes, power_limit_watts FROM cards ORDER BY written'
    cards = {row[0]: dict(zip(names, row, strict=True)) for row in look.rows(query) if row[0] in lines}
    for uuid, own in lines.items():
        for name, digits, line in zip(CHARTED, _DIGITS, own, strict=True):
            cards[uuid][name] = [None if value is None else round(value, digits) for value in line]
    return {
        "since": seconds(look.since),
        "until": seconds(look.until),
        "step_seconds": step_seconds,
        "times": times,
        "gpus": sorted(cards.values(), key=lambda card: (card["index"], card["uuid"])),
        "faults": [*map(encode, faults)],
    }
