"""The SQLite file: its format, writing to it, and keeping it small. Every call here can block on a hung disk.

It has a rollback journal, since a reader of a write-ahead log must be able to write in the folder.
"""

from __future__ import annotations

import hashlib
import json
import logging
import os
import sqlite3
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from ..model import Owner
from ..runtime.errors import UserError
from ..state.folder import give_to_owner_of
from .entries import FIRST_STEP_MS, HOUR_MS, READINGS, USAGE, Batch, BookedGpu, BookedOwner, PeriodTable

log = logging.getLogger(__name__)

BOOKS_FILE = "books.sqlite"
FORMAT = 1
MAX_BYTES = 500 * 10**6
KEPT_HOURS = 400 * 24
STEP_MS_BY_AGE_HOURS = {3: FIRST_STEP_MS, 27: 900_000, 8 * 24: HOUR_MS}
"""An hour's age is the number of hours that were written after it. So a wrong clock ages nothing."""
BEFORE_FAULT_MS, AFTER_FAULT_MS = 600_000, 60_000
CHARTED = ("utilization_ratio", "memory_used_bytes", "power_watts", "temperature_celsius")
ACCOUNT_LABELS = (*Owner._fields, "account", "partition", "array_task")

_APPLICATION_ID = 0x4E564750
_BUSY_SECONDS = 5.0
_LIMITS = ("memory_total_bytes", "power_limit_watts", "max_clock_hertz")
_MAX_FAULTS = 20_000
"""So that a storm of Xids cannot push out the bills. Failures go last."""

_Ids = Mapping[BookedGpu | BookedOwner | None, int]


def _periods_table(table: PeriodTable) -> str:
    columns = ", ".join(f"{name} REAL" for name in table.columns)
    return f"""CREATE TABLE {table.name} (subject INTEGER, start INTEGER, stop INTEGER, {columns});
        CREATE INDEX {table.name}_by_start ON {table.name} (start);"""


# `hours` has each hour with data, in the order of writing. `written` is its newest serial at a row's last change.
# `subject` is a card or an account. A fault is listed while the history has its event.
_SCHEMA = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE node (id TEXT, name TEXT, source TEXT, labels TEXT, last_batch INTEGER);
    INSERT INTO node VALUES (lower(hex(randomblob(8))), '', '', '', 0);
    CREATE TABLE hours (serial INTEGER PRIMARY KEY, hour INTEGER UNIQUE, step INTEGER);
    CREATE TABLE cards (id INTEGER PRIMARY KEY, uuid TEXT, "index" INTEGER, slot TEXT, name TEXT, serial TEXT,
        {", ".join(f"{name} REAL" for name in _LIMITS)}, written INTEGER);
    CREATE TABLE accounts (id INTEGER PRIMARY KEY, card INTEGER, gpu_instance TEXT,
        {", ".join(f'"{label}" TEXT' for label in ACCOUNT_LABELS)},
        instance_bytes REAL, start INTEGER, stop INTEGER, written INTEGER);
    {_periods_table(READINGS)}
    {_periods_table(USAGE)}
    CREATE TABLE verdicts (card INTEGER, health INTEGER, start INTEGER, stop INTEGER, written INTEGER);
    CREATE INDEX verdicts_by_stop ON verdicts (stop);
    CREATE TABLE faults (id INTEGER PRIMARY KEY, time INTEGER, uuid TEXT, kind TEXT, reason TEXT, action TEXT,
        health INTEGER, detail TEXT, victims TEXT, failures INTEGER, is_listed INTEGER, written INTEGER);
    CREATE INDEX faults_by_time ON faults (time);
    CREATE TABLE fault_readings (subject INTEGER, start INTEGER, stop INTEGER,
        {", ".join(f"{name} REAL" for name in CHARTED)});
    CREATE INDEX fault_readings_by_stop ON fault_readings (stop);
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {FORMAT};
    COMMIT;
"""
_TABLES = _SCHEMA.count("CREATE TABLE")
_NEAR_A_FAULT = f"""EXISTS (SELECT 1 FROM faults WHERE is_listed
    AND time BETWEEN stop - {AFTER_FAULT_MS} AND stop + {BEFORE_FAULT_MS}
    AND uuid IN ('', (SELECT uuid FROM cards WHERE cards.id = subject)))"""


class NewerBooksError(UserError):
    """The error for books in the format of a later version."""


def is_damage(error: BaseException) -> bool:
    """SQLite's errors for a busy, full, read-only or failing disk are all of a subclass."""
    return type(error) is sqlite3.DatabaseError


def connect(path: Path | None) -> sqlite3.Connection:
    """To a file that exists, or with None, to memory. It is read-only if we may not write. Raises NewerBooksError."""
    name = f"{path.absolute().as_uri()}?mode=rw" if path else ":memory:"
    connection = sqlite3.connect(name, timeout=_BUSY_SECONDS, isolation_level=None, uri=True, cached_statements=24)
    try:
        connection.executescript("PRAGMA cache_size = -256; PRAGMA temp_store = MEMORY; PRAGMA trusted_schema = OFF")
        application, version, tables = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master WHERE type = 'table') "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if version > FORMAT:
            raise NewerBooksError(f"{path} is from a newer version (format {version}); upgrade this one")
        if tables and (application != _APPLICATION_ID or tables < _TABLES):
            raise sqlite3.DatabaseError("it does not have our tables")
    except BaseException:
        connection.close()
        raise
    return connection


def is_empty(connection: sqlite3.Connection) -> bool:
    return not connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]


def set_aside(path: Path) -> Path:
    """Give damaged books a name that is never overwritten."""
    stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    aside = path.with_name(f"{path.name}.damaged-{stamp}-{os.urandom(2).hex()}")
    with suppress(FileNotFoundError):
        Path(f"{path}-journal").rename(f"{aside}-journal")
    return path.rename(aside)


def _id(subject: BookedGpu | BookedOwner | None, size: int = 8) -> int:
    """A hash, so that the names need no index. The node's is 0."""
    if isinstance(subject, BookedOwner):
        text = json.dumps([subject.card, subject.gpu_instance, *_labels(subject)])
    else:
        text, size = json.dumps(subject), 6
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=size).digest(), "big") >> 1 if subject else 0


def _labels(account: BookedOwner) -> list[str]:
    job = account.job
    return [*map(_text, (*account.owner, *((job.account, job.partition, job.array_task) if job else ("", "", ""))))]


def _text(text: str) -> str:
    """A name that is not valid Unicode would fail its whole batch."""
    return text.encode(errors="replace").decode()


class Writer:
    """The one connection that writes. Its methods raise sqlite3.Error, OSError and NewerBooksError."""

    def __init__(self, path: Path | None, labels: Collection[str], max_bytes: int = MAX_BYTES) -> None:
        self.path, self._labels = path, ",".join(labels)
        if path and not path.exists():
            with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o640)) as file:
                os.fchmod(file.fileno(), 0o640)  # whatever the umask is
                give_to_owner_of(path.parent, file.fileno())
        self._file = path and path.stat()
        self.connection = connect(path)
        try:
            if is_empty(self.connection):
                self.connection.executescript(_SCHEMA)
            elif (found := self.connection.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(" ".join(str(found).split()))
            self._max_pages = max_bytes // self._one("PRAGMA page_size")
            self.connection.execute(f"PRAGMA max_page_count = {self._max_pages}")
        except BaseException:
            self.connection.close()
            raise
        self._tidied_serial = -1
        self._has_warned = False

    def is_in_place(self) -> bool:
        """False if somebody has deleted or replaced the file."""
        return not (self.path and self._file) or (self.path.exists() and os.path.samestat(self._file, self.path.stat()))

    def write(self, batch: Batch, number: int) -> None:
        """All of it or nothing. A commit can succeed and still report an error, so a number is taken only once."""
        run = self.connection.execute
        with self._transaction():
            if self._one("SELECT last_batch FROM node") == number:
                return
            names = _text(batch.node), batch.source, self._labels, number
            run("UPDATE node SET name = ?, source = ?, labels = ?, last_batch = ?", names)
            rows = [row for each in batch.rows.values() for row in each.values()]
            times = [row.start for row in rows] + [each.end for each in batch.verdicts.get(None, ())]
            for hour in sorted({each // HOUR_MS for each in times}):
                run("DELETE FROM hours WHERE hour = ? AND step > 0", (hour,))  # the clock has come back to it
                run("INSERT OR IGNORE INTO hours (hour, step) VALUES (?, 0)", (hour,))
            serial = self._newest_serial()
            ids = {subject: _id(subject) for subject in {None, *batch.limits, *(row.subject for row in rows)}}
            self._write_cards(batch, ids, serial)
            self._write_accounts(batch, ids, serial)
            for table in (READINGS, USAGE):
                self.connection.executemany(
                    f"INSERT INTO {table.name} VALUES ({_marks(len(table.columns) + 3)})",
                    ((ids[row.subject], row.start, row.end, *row.values) for row in batch.rows[table.name].values()),
                )
            for card, health, start, end in (each for runs in batch.verdicts.values() for each in runs):
                before = "SELECT rowid FROM verdicts WHERE card = ? AND health = ? AND stop = ?"
                longer = f"UPDATE verdicts SET stop = ?, written = ? WHERE rowid = ({before})"
                if not run(longer, (end, serial, ids[card], health, start)).rowcount:
                    run("INSERT INTO verdicts VALUES (?, ?, ?, ?, ?)", (ids[card], health, start, end, serial))
            for each, failures in batch.faults:
                when = each.id, round(each.timestamp_seconds * 1000), _text(each.uuid)
                what = each.kind.value, each.reason, each.action, int(each.health or 0), _text(each.detail)
                fault = *when, *what, json.dumps(each.victims), failures, True, serial
                run(f"INSERT OR IGNORE INTO faults VALUES ({_marks(len(fault))})", fault)

    def _write_cards(self, batch: Batch, ids: _Ids, serial: int) -> None:
        limits = ", ".join(f"{name} = ifnull(excluded.{name}, {name})" for name in _LIMITS)
        self.connection.executemany(
            f"""INSERT INTO cards VALUES ({_marks(10)})
            ON CONFLICT (id) DO UPDATE SET {limits}, written = excluded.written""",
            (
                (ids[card], _text(card.uuid), card.number, *map(_text, card[2:]), *values, serial)
                for card, values in batch.limits.items()
            ),
        )

    def _write_accounts(self, batch: Batch, ids: _Ids, serial: int) -> None:
        spans: dict[BookedOwner, tuple[int, int]] = {}
        for subject, start, end, _ in batch.rows[USAGE.name].values():
            assert isinstance(subject, BookedOwner)
            first, last = spans.get(subject, (start, end))
            spans[subject] = min(first, start), max(last, end)
        for each, span in spans.items():
            place = ids[each], ids[each.card], "" if each.gpu_instance is None else str(each.gpu_instance)
            account = *place, *_labels(each), batch.instance_bytes.get((each.card, each.gpu_instance)), *span, serial
            self.connection.execute(
                f"""INSERT INTO accounts VALUES ({_marks(len(account))}) ON CONFLICT (id) DO UPDATE SET
                start = min(start, excluded.start), stop = max(stop, excluded.stop), written = excluded.written""",
                account,
            )

    def tidy(self, listed_event_ids: Collection[int]) -> None:
        """Makes older hours coarser, and drops the oldest. It has work once an hour, or in a nearly full file."""
        newest = self._newest_serial()
        while self._is_nearly_full() and (oldest := self._oldest_serial()) < newest:
            if not self._has_warned:
                log.warning("the books have reached their size limit, so their oldest hours are dropped")
            self._has_warned = True
            self._drop(oldest + (newest - oldest) // 100)
        if newest != self._tidied_serial:
            self._unlist_faults(listed_event_ids)
            for age, step_ms in reversed(STEP_MS_BY_AGE_HOURS.items()):
                due = "SELECT hour, step FROM hours WHERE serial <= ? AND step < ? ORDER BY serial"
                for hour, old_step_ms in self.connection.execute(due, (newest - age, step_ms)).fetchall():
                    self._coarsen(hour, step_ms, is_whole=not old_step_ms)
            if self._oldest_serial() <= newest - KEPT_HOURS - 24:
                self._drop(newest - KEPT_HOURS)
            self._tidied_serial = newest

    def age_by_the_clock(self) -> None:
        """For the demo, whose past is written after its first reads."""
        self.connection.execute("UPDATE hours SET serial = hour")
        for name in ("cards", "accounts", "verdicts", "faults"):
            self.connection.execute(f"UPDATE {name} SET written = ?", (self._newest_serial(),))

    def _is_nearly_full(self) -> bool:
        return self._one("PRAGMA page_count") - self._one("PRAGMA freelist_count") > 0.9 * self._max_pages

    def _unlist_faults(self, listed_ids: Collection[int]) -> None:
        gone = [
            row for row in self.connection.execute("SELECT id FROM faults WHERE is_listed") if row[0] not in listed_ids
        ]
        if gone:
            with self._transaction():
                self.connection.executemany("UPDATE faults SET is_listed = 0 WHERE id = ?", gone)
                self.connection.execute(f"DELETE FROM fault_readings WHERE NOT {_NEAR_A_FAULT}")
                self.connection.execute(
                    f"""DELETE FROM faults WHERE id IN (SELECT id FROM faults WHERE NOT is_listed
                    ORDER BY kind = 'problem' AND health = 2 DESC, id DESC LIMIT -1 OFFSET {_MAX_FAULTS})"""
                )

    def _coarsen(self, hour: int, step_ms: int, is_whole: bool) -> None:
        run, in_hour = self.connection.execute, _in_hour(hour)
        with self._transaction():
            if is_whole:
                columns = f"subject, start, stop, {', '.join(CHARTED)}"
                run(f"INSERT INTO fault_readings SELECT {columns} FROM readings WHERE {in_hour} AND {_NEAR_A_FAULT}")
            for table in (READINGS, USAGE):
                last_row = self._one(f"SELECT ifnull(max(rowid), 0) FROM {table.name}")
                self.connection.executemany(  # a step at a time, since SQLite sorts in memory
                    f"""INSERT INTO {table.name} SELECT subject, min(start), max(stop),
                    {", ".join(joined_sql(table, name) for name in table.columns)}
                    FROM {table.name} WHERE start >= ? AND start < ? GROUP BY subject""",
                    ((start, start + step_ms) for start in range(hour * HOUR_MS, (hour + 1) * HOUR_MS, step_ms)),
                )
                run(f"DELETE FROM {table.name} WHERE {in_hour} AND +rowid <= {last_row}")
            run("UPDATE hours SET step = ? WHERE hour = ?", (step_ms, hour))

    def _drop(self, last_serial: int) -> None:
        run = self.connection.execute
        with self._transaction():
            for (hour,) in run("SELECT hour FROM hours WHERE serial <= ?", (last_serial,)).fetchall():
                for table in (READINGS, USAGE):
                    run(f"DELETE FROM {table.name} WHERE {_in_hour(hour)}")
                end = (hour + 1) * HOUR_MS
                run(f"UPDATE verdicts SET start = {end} WHERE {_in_hour(hour)} AND +stop > {end}")
            run("DELETE FROM hours WHERE serial <= ?", (last_serial,))
            for name in ("accounts", "verdicts"):
                run(f"DELETE FROM {name} WHERE written <= ?", (last_serial,))
            run("DELETE FROM faults WHERE written <= ? AND NOT is_listed", (last_serial,))

    def _newest_serial(self) -> int:
        return self._one("SELECT ifnull(max(serial), 0) FROM hours")

    def _oldest_serial(self) -> int:
        return self._one("SELECT ifnull(min(serial), 0) FROM hours")

    def _one(self, query: str) -> int:
        return self.connection.execute(query).fetchone()[0]  # type: ignore[no-any-return]

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        self.connection.execute("BEGIN IMMEDIATE")
        try:
            yield
            self.connection.commit()
        finally:
            self.connection.rollback()


def joined_sql(table: PeriodTable, column: str) -> str:
    """The column's value for a group of rows. A mean is weighted by time."""
    if table.columns[column] == "avg":
        return f"sum({column} * (stop - start)) / sum(({column} IS NOT NULL) * (stop - start))"
    return f"{table.columns[column]}({column})"


def _in_hour(hour: int) -> str:
    return f"start >= {hour * HOUR_MS} AND start < {(hour + 1) * HOUR_MS}"


def _marks(count: int) -> str:
    return ", ".join("?" * count)
