"""The thread that writes the books and answers questions about them, so that nothing else waits for the disk."""

from __future__ import annotations

import json
import logging
import math
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future
from contextlib import closing, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import NamedTuple, Protocol

from ..model import Snapshot
from ..runtime.errors import ClosedError, UserError
from ..runtime.threads import running_future, start_thread
from .answers import UNAVAILABLE, NoAnswerError
from .database import BOOKS_FILE, MAX_BYTES, NewerBooksError, Writer, connect, is_damage, is_empty, set_aside
from .entries import Batch, Entries

log = logging.getLogger(__name__)

WRITE_SECONDS = 25.0
"""With a read every 30 s, a kill then loses less than a minute."""
ANSWER_SECONDS = 5.0
MAX_WAITING = 16
_FIRST_WRITE_SECONDS = 2.0
_ENTRY_SECONDS = 1.0
"""Reads that come faster are entered together. Their totals lose nothing by that."""
_HUNG_SECONDS = 3.0
_MAX_BYTES_IN_MEMORY = 20 * 10**6


class Folder(Protocol):
    """The state folder, as its lock's holder sees it."""

    path: Path | None
    is_writer: bool
    is_locked_out: bool


class _Question(NamedTuple):
    topic: str
    given: Mapping[str, str]
    labels: Collection[str]
    reply: Future[bytes]


class Bookkeeper:
    """Keeps the books in the folder while this exporter has its lock, or with no folder, in memory.

    `made_up_past` writes the demo's week, when it is first asked for. It returns the ids of its faults.
    """

    def __init__(
        self,
        folder: Folder | None,
        entries: Entries,
        labels: Collection[str],
        listed_event_ids: Callable[[], Collection[int]],
        made_up_past: Callable[[Writer], Collection[int]] | None = None,
    ) -> None:
        self._folder, self._entries, self._labels = folder, entries, labels
        self._listed_event_ids, self._made_up_past = listed_event_ids, made_up_past
        self._made_up_ids: Collection[int] = ()
        self._lock = threading.Lock()
        """Never held during I/O."""
        self._batch = Batch()
        self._skipped: tuple[Snapshot, float] | None = None
        self._entered_at = -math.inf
        self._was_locked_out = False
        self._unwritten: tuple[Batch, int] | None = None
        self._writer: Writer | None = None
        self._error = ""
        self._busy_since_at = math.inf
        self._is_closed = False
        self._questions: SimpleQueue[_Question | None] = SimpleQueue()
        self._thread = start_thread(self._run, "books")

    def add(self, snapshot: Snapshot, read_at: float) -> None:
        """It only changes memory."""
        with self._lock:
            if self._skipped and len(self._skipped[0].gpus) != len(snapshot.gpus):  # its totals may be the last
                self._enter()
            self._skipped = snapshot, read_at
            if read_at - self._entered_at >= _ENTRY_SECONDS:
                self._enter()

    def ask(self, topic: str, given: Mapping[str, str], labels: Collection[str]) -> Future[bytes]:
        """The answer as JSON, with all that was read so far. It and this call raise NoAnswerError."""
        if self._is_closed:
            raise ClosedError("the books are closed")
        if self._questions.qsize() >= MAX_WAITING or time.monotonic() - self._busy_since_at > 2 * ANSWER_SECONDS:
            raise NoAnswerError(UNAVAILABLE, "the books are busy, or their disk does not answer; try again later")
        reply: Future[bytes] = running_future()
        self._questions.put(_Question(topic, given, labels, reply))
        return reply

    @property
    def cause(self) -> str:
        """Why the books are not written. Empty while they are."""
        is_hung = time.monotonic() - self._busy_since_at > 2 * ANSWER_SECONDS
        return "their disk does not answer" if is_hung else self._error

    def close(self) -> None:
        self._is_closed = True
        is_hung = time.monotonic() - self._busy_since_at > _HUNG_SECONDS
        self._questions.put(None)
        self._thread.join(0.2 if is_hung else _HUNG_SECONDS)

    def _enter(self) -> None:
        """Time in which another exporter had the lock is in that one's books, so it is thrown away."""
        if not self._skipped:
            return
        (snapshot, self._entered_at), self._skipped = self._skipped, None
        is_locked_out = bool(self._folder and self._folder.is_locked_out)
        try:
            self._entries.enter(snapshot, self._entered_at, self._batch)
        except Exception:  # a bug here must not fail the read
            log.exception("a read could not be entered in the books; please report this")
        if is_locked_out or self._was_locked_out:
            self._batch = Batch()
        self._was_locked_out = is_locked_out

    def _run(self) -> None:
        due_at = time.monotonic() + (_FIRST_WRITE_SECONDS if self._folder else WRITE_SECONDS)
        while not self._is_closed:
            question = None
            with suppress(Empty):
                question = self._questions.get(timeout=max(due_at - time.monotonic(), 0))
            self._busy_since_at = time.monotonic()
            if not self._is_closed:
                self._save(is_asked=question is not None)
            due_at = self._busy_since_at + WRITE_SECONDS
            if question:
                self._reply(question)
            self._busy_since_at = math.inf
        if self._folder:
            self._save(is_asked=False)
        self._disconnect()

    def _save(self, is_asked: bool, may_retry: bool = True) -> None:
        folder = self._folder
        if folder and not folder.is_writer:
            self._disconnect()
            self._unwritten = None if folder.is_locked_out else self._unwritten
            return
        try:
            writer = self._open()
            if is_asked and (made_up_past := self._made_up_past):
                self._made_up_past = None
                self._made_up_ids = made_up_past(writer)
            if not self._is_closed:
                writer.tidy({*self._listed_event_ids(), *self._made_up_ids})
            for _ in range(2 if self._unwritten else 1):
                self._unwritten = self._unwritten or self._take_batch()
                if self._unwritten:
                    writer.write(*self._unwritten)
                self._unwritten = None
        except Exception as error:
            if self._handle(error) and may_retry:
                self._save(is_asked, may_retry=False)
        else:
            if self._error:
                log.info("the books are written again")
            self._error = ""

    def _take_batch(self) -> tuple[Batch, int] | None:
        with self._lock:
            self._enter()
            batch, self._batch = self._batch, Batch()
        return (batch, int.from_bytes(os.urandom(7), "big")) if batch.verdicts else None

    def _path(self) -> Path | None:
        return self._folder.path / BOOKS_FILE if self._folder and self._folder.path else None

    def _open(self) -> Writer:
        if self._writer and not self._writer.is_in_place():
            self._disconnect()
        if not self._writer:
            self._writer = Writer(self._path(), self._labels, MAX_BYTES if self._folder else _MAX_BYTES_IN_MEMORY)
        return self._writer

    def _disconnect(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            writer.connection.close()

    def _handle(self, error: Exception) -> bool:
        """Whether it has set damaged books aside."""
        path, why = self._path(), getattr(error, "strerror", None) or str(error)
        if is_damage(error) and path and self._folder and self._folder.is_writer:
            self._disconnect()
            with suppress(OSError):
                log.error("%s is damaged: %s. It is now %s, and new books begin", path, why, set_aside(path).name)
                return True
        if "readonly" in why:  # SQLite opens such a file for reading, and would never try again
            self._disconnect()
        if is_bug := not (is_damage(error) or isinstance(error, OSError | UserError | sqlite3.OperationalError)):
            self._unwritten = None  # or it would hold up every later batch
        if why != self._error:
            what = "the books are not kept" if isinstance(error, NewerBooksError) else f"cannot write {path}"
            log.warning("%s: %s", what, why, exc_info=is_bug)
        self._error = why
        return False

    def _reply(self, question: _Question) -> None:
        """An error is made anew. Its traceback would hand a cursor to another thread, which could then wait on it."""
        try:
            question.reply.set_result(json.dumps(self._answer(question), separators=(",", ":")).encode() + b"\n")
        except NoAnswerError as error:
            question.reply.set_exception(NoAnswerError(error.status, str(error)))
        except Exception as error:
            if is_damage(error):
                self._handle(error)
            elif not isinstance(error, sqlite3.Error | NewerBooksError):
                log.exception("a question to the books failed; please report this")
            why = "they are from a newer version" if isinstance(error, NewerBooksError) else error
            question.reply.set_exception(NoAnswerError(UNAVAILABLE, f"the exporter cannot read its books: {why}"))

    def _answer(self, question: _Question) -> object:
        from .questions import answer  # an exporter that only Prometheus asks does not need the memory

        if self._writer:
            return answer(self._writer.connection, *question[:3], ANSWER_SECONDS)
        with closing(connect(self._path())) as connection:
            if is_empty(connection):
                raise NoAnswerError(UNAVAILABLE, "the exporter has no books yet; its log says why")
            return answer(connection, *question[:3], ANSWER_SECONDS)
