"""One look into the books: a range, what the asker may see, and limits on the work."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, TypeVar

from ..model import Health, Owner
from ..model.redaction import redact_owner
from .answers import TOO_LARGE, BookedFault, NoAnswerError, Periods, Use
from .entries import HOUR_MS, LONGEST_ROW_MS, USAGE, Values

MAX_ROWS = 5000
"""In one answer."""
BILLED = ("held", "busy", "wasted", "reclaimable", "failed", "joules")
SHARE = "(min(period.stop, :until) - max(period.start, :since)) * 1.0 / (period.stop - period.start)"
"""A row that lies partly in the range counts in proportion, so that two ranges that touch add up to the whole."""
HOUR_SECONDS, JOULES_PER_KWH = 3600, 3.6e6

_JOINS = {  # CROSS keeps this order
    "usage": "CROSS JOIN accounts ON accounts.id = subject CROSS JOIN cards ON cards.id = card",
    "readings": "CROSS JOIN cards ON cards.id = subject",
}
_STEPS_IN_PIECE = 48
_OF_SLURM = ("account", "partition", "array_task")

Rows = TypeVar("Rows", bound=Sized)


class Look:
    """Runs queries over a range. They may use `:since` and `:until`, in milliseconds."""

    def __init__(self, connection: sqlite3.Connection, since: int, until: int, labels: Collection[str]) -> None:
        self.connection, self.since, self.until = connection, since, until
        self._id, self.node, self.source, stored = next(connection.execute("SELECT id, name, source, labels FROM node"))
        self._labels, self._stored = labels, stored.split(",")

    def during(self, since: int, until: int) -> Look:
        return Look(self.connection, since, until, self._labels)

    def may_show(self, label: str) -> bool:
        label = "slurm_job" if label in _OF_SLURM else label
        return label in self._labels or label not in Owner._fields

    def rows(self, query: str, **values: object) -> Iterator[Any]:
        return self.connection.execute(query, {"since": self.since, "until": self.until, **values})

    def few_rows(self, query: str, **values: object) -> list[Any]:
        return limited(list(self.rows(f"{query} LIMIT {MAX_ROWS + 1}", **values)))

    def in_pieces(self, table: str, columns: str, rest: str, **values: object) -> Iterator[Any]:
        """Groups a piece of the range at a time, since SQLite sorts in memory. `rest` goes on with the WHERE clause."""
        query = f"""SELECT {columns} FROM {table} AS period {_JOINS[table]}
            WHERE period.start >= :first AND period.start < :last AND period.stop > :since {rest}"""
        for first, last in self._pieces():
            yield from self.rows(query, first=first, last=min(last, self.until), **values)

    def _pieces(self) -> Iterator[tuple[int, int]]:
        """They cover the hours with data, and each has about as many rows."""
        hours = "SELECT hour, step FROM hours WHERE hour BETWEEN ? AND ? ORDER BY hour"
        piece = None
        for hour, step_ms in self.connection.execute(
            hours, ((self.since - LONGEST_ROW_MS) // HOUR_MS, self.until // HOUR_MS)
        ):
            start, end = hour * HOUR_MS, (hour + 1) * HOUR_MS
            length_ms = _STEPS_IN_PIECE * (step_ms or USAGE.finest_ms)
            if piece and end - piece[0] <= length_ms:
                piece = piece[0], end
                continue
            for first in range(start, end, length_ms):
                if piece:
                    yield piece
                piece = first, min(first + length_ms, end)
        if piece:
            yield piece

    def bins_sql(self, step_ms: float) -> str:
        """The first and last step that a row stands for: that of its middle, and all whose own middle it covers."""
        start, stop = "(period.start - :since)", "(period.stop - :since)"
        middle, half = f"({start} + {stop}) / 2.0", step_ms / 2
        first, last = f"min({middle}, {start} + {half})", f"max({middle}, {stop} - {half})"
        return ", ".join(f"CAST(max({each} / {step_ms}, 0) AS INTEGER)" for each in (first, last))

    def verdicts(self, where: str = "") -> list[tuple[int, int, int, int]]:
        """The card, the health, and the whole run in seconds."""
        query = f"SELECT card, health, start, stop FROM verdicts WHERE stop > :since AND start < :until {where}"
        return [(card, health, seconds(start), seconds(stop)) for card, health, start, stop in self.few_rows(query)]

    def faults(self, where: str = "", newest: int = MAX_ROWS + 1, **values: object) -> tuple[BookedFault, ...]:
        query = f"""SELECT id, time, uuid, kind, reason, action, health, detail, failures, victims FROM faults
            WHERE time BETWEEN :since AND :until {where} ORDER BY time DESC LIMIT {newest}"""
        rows = reversed(limited(list(self.rows(query, **values))))
        return tuple(
            BookedFault(key, ms / 1000, uuid, kind, reason, action, Health(level), detail, count, self._owners(victims))
            for key, ms, uuid, kind, reason, action, level, detail, count, victims in rows
        )

    def _owners(self, text: str) -> tuple[Owner, ...]:
        return tuple(filter(any, dict.fromkeys(redact_owner(Owner(*each), self._labels) for each in json.loads(text))))

    def about(self) -> dict[str, Any]:
        """The fields of `BooksAnswer`."""
        runs = sorted((start, end) for _, _, start, end in self.verdicts("AND card = 0"))
        periods: list[tuple[int, int]] = []
        for start, end in runs:
            if periods and start <= periods[-1][1]:
                periods[-1] = periods[-1][0], max(periods[-1][1], end)
            else:
                periods.append((start, end))
        present = "SELECT DISTINCT uuid FROM cards WHERE written = (SELECT max(written) FROM cards) ORDER BY uuid"
        return {
            "node": self.node,
            "source": self.source,
            "books_id": self._id,
            "since": seconds(self.since),
            "until": seconds(self.until),
            "periods": self._clipped(periods),
            "hidden_labels": tuple(
                each for each in Owner._fields if not self.may_show(each) or each not in self._stored
            ),
            "gpu_uuids": tuple(uuid for (uuid,) in self.few_rows(present)),
        }

    def _clipped(self, periods: Iterable[tuple[int, int]]) -> Periods:
        return tuple((max(start, seconds(self.since)), min(end, seconds(self.until))) for start, end in periods)


def seconds(milliseconds: int) -> int:
    return round(milliseconds / 1000)


def limited(rows: Rows) -> Rows:
    if len(rows) > MAX_ROWS:
        raise NoAnswerError(TOO_LARGE, f"the answer would have more than {MAX_ROWS} rows; ask for a shorter range")
    return rows


def sums_sql(columns: Iterable[str]) -> str:
    return ", ".join(f"sum({column} * {SHARE})" for column in columns)


def added(one: Values | None, other: Values) -> Values:
    if one is None:
        return other
    return [b if a is None else a if b is None else a + b for a, b in zip(one, other, strict=True)]


def in_unit(value: float | None, unit: float) -> float | None:
    return None if value is None else value / unit


def use_of(labels: Mapping[str, str], billed: Sequence[float | None]) -> Use:
    held, busy, wasted, reclaimable, failed = (in_unit(each, HOUR_SECONDS) for each in billed[:5])
    return Use(labels, held or 0.0, busy, wasted, reclaimable, failed, in_unit(billed[5], JOULES_PER_KWH))
