"""Short log lines on stderr, as text or JSON. A warning or error that repeats is logged once."""

import json
import logging
import threading
import time

from .log_writer import QueuedLogHandler

QUIET_SECONDS = 600.0
"""A line is logged again only after it has not occurred for this long."""
_MAX_KEYS = 1024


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
