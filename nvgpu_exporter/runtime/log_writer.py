"""Writes the log from a thread, so that a service goes on when nobody reads its stderr."""

from __future__ import annotations

import logging
import os
import select
import threading
from collections import deque

from .threads import start_thread

MAX_QUEUED_BYTES = 256 * 1024
_WAIT_SECONDS = 0.1
_FLUSH_SECONDS = 0.3


class QueuedLogHandler(logging.Handler):
    """A log handler that never blocks for long. Lines that do not fit its queue, or cannot be written, are counted.

    It writes to the file descriptor: a thread that is blocked inside `sys.stderr` would abort Python at exit.
    """

    def __init__(self, descriptor: int = 2) -> None:
        super().__init__()
        self.dropped_lines = 0
        self._reported_lines = 0
        self._descriptor = descriptor
        self._changed = threading.Condition()
        self._queue: deque[bytes] = deque()
        self._queued_bytes = 0
        """With the line that is being written."""
        start_thread(self._write_queue, "log")

    def emit(self, record: logging.LogRecord) -> None:
        try:
            line = self._encode(record)
        except Exception:  # logging's own handleError would write to stderr
            line = b""
        with self._changed:
            was_idle = not self._queued_bytes
            if not line or self._queued_bytes + len(line) > MAX_QUEUED_BYTES:
                self.dropped_lines += 1
                return
            self._enqueue(line)
            if was_idle:  # while stderr is read, a line is out before its caller goes on, and a crash cannot lose it
                self._changed.wait_for(lambda: not self._queued_bytes, _WAIT_SECONDS)

    def flush(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._queued_bytes, _FLUSH_SECONDS)

    def _encode(self, record: logging.LogRecord) -> bytes:
        return f"{self.format(record)}\n".encode(errors="backslashreplace")

    def _enqueue(self, line: bytes) -> None:
        self._queue.append(line)
        self._queued_bytes += len(line)
        self._changed.notify_all()

    def _write_queue(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue)
                line = self._queue.popleft()
            is_written = self._write(line)
            with self._changed:
                self._queued_bytes -= len(line)
                self.dropped_lines += not is_written
                if is_written and not self._queue:
                    self._report_dropped_lines()
                self._changed.notify_all()

    def _write(self, line: bytes) -> bool:
        while line:
            try:
                line = line[os.write(self._descriptor, line) :]
            except BlockingIOError:  # another program made our stderr non-blocking
                select.select([], [self._descriptor], [])
            except OSError:
                return False
        return True

    def _report_dropped_lines(self) -> None:
        if count := self.dropped_lines - self._reported_lines:
            self._reported_lines = self.dropped_lines
            text = "%d log lines were dropped, because stderr did not take them"
            self._enqueue(self._encode(logging.LogRecord(__name__, logging.WARNING, "", 0, text, (count,), None)))
