"""Short log lines on stderr, as text or JSON. A warning or error that repeats is logged once.

A service writes them from a thread, so that it goes on when nobody reads its stderr.
"""

from __future__ import annotations

import json
import logging
import os
import select
import threading
import time
from collections import deque

from .threads import start_thread

MAX_QUEUED_BYTES = 256 * 1024
_WAIT_SECONDS = 0.1
_FLUSH_SECONDS = 0.3

QUIET_SECONDS = 600.0
"""A line is logged again only after it has not occurred for this long."""
_MAX_KEYS = 1024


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


def printable(text: str) -> str:
    """Outside text with its control characters spelled out, safe for a log line or a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


class RepeatFilter(logging.Filter):
    """A log filter that drops repeated warnings and errors: those with the same text, or `extra={"once": key}`."""

    def __init__(self) -> None:
        super().__init__()
        self._last_seen: dict[object, float] = {}
        self._lock = threading.Lock()

    def filter(self, record: logging.LogRecord) -> bool:
        key = getattr(record, "once", None)
        if key is None and record.levelno < logging.WARNING:
            return True
        key = key or record.getMessage()
        now = time.monotonic()
        with self._lock:
            last = self._last_seen.pop(key, None)
            self._last_seen[key] = now
            if len(self._last_seen) > _MAX_KEYS:
                del self._last_seen[next(iter(self._last_seen))]
        return last is None or now - last > QUIET_SECONDS


class _LineFormatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created))
        level = "warn" if record.levelno == logging.WARNING else record.levelname.lower()
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        if self._as_json:
            line = {"time": when, "level": level, "message": record.getMessage()}
            return json.dumps(line | {"traceback": trace} if trace else line)
        return f"{when} {level.upper():5} {printable(record.getMessage())}\n{trace}".rstrip("\n")


def configure(level: str, style: str) -> None:
    """For a command that ends by itself."""
    _install(logging.StreamHandler(), level, style)


def configure_for_service(level: str, style: str) -> QueuedLogHandler:
    """For a command that must go on when nobody reads stderr. Python's own messages go through the log too."""
    handler = QueuedLogHandler()
    _install(handler, level, style)
    logging.captureWarnings(True)
    threading.excepthook = _log_thread_error
    return handler


def _log_thread_error(failure: threading.ExceptHookArgs) -> None:
    name = failure.thread.name if failure.thread else "unknown"
    logging.getLogger(__name__).error("the thread %r failed; please report this", name, exc_info=failure.exc_value)


def _install(handler: logging.Handler, level: str, style: str) -> None:
    handler.setFormatter(_LineFormatter(as_json=style == "json"))
    handler.addFilter(RepeatFilter())
    # Libraries stay at warnings: at debug they log request headers, and with them passwords.
    logging.basicConfig(level=logging.ERROR if level == "error" else logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("nvgpu_exporter").setLevel("WARNING" if level == "warn" else level.upper())
