"""The Nomad process that started this one: how to know it, log to it, and notice that it has gone."""

from __future__ import annotations

import json
import logging
import os
import select
import sys
from collections.abc import Callable
from datetime import datetime, timezone

from ...runtime.logs import printable
from ...runtime.threads import start_thread

_COOKIE = "e4327c2e01eabfd75a8a67adb114fb34a757d57eee7728d857a8cec6e91a7255"  # public, and the same in every Nomad
_LEVELS = {logging.DEBUG: "debug", logging.INFO: "info", logging.WARNING: "warn"}


def started_by_nomad() -> bool:
    return os.environ.get("NOMAD_PLUGIN_MAGIC_COOKIE") == _COOKIE


def call_when_gone(callback: Callable[[], None]) -> None:
    """Nomad keeps our stdout open until it ends. Unlike the parent's pid, this also works behind a wrapper script."""

    def watch() -> None:
        poller = select.poll()
        poller.register(sys.stdout, 0)  # poll always reports errors and hang-ups
        poller.poll()
        callback()

    start_thread(watch, "nomad-watch")


class LogLines(logging.Formatter):
    """Formats log lines as the JSON that Nomad copies to its log. It shows other lines only at DEBUG."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "@timestamp": datetime.fromtimestamp(record.created, timezone.utc).isoformat(timespec="microseconds"),
            "@level": _LEVELS.get(record.levelno, "error"),
            "@message": printable(record.getMessage()),
        }
        return json.dumps(line | {"traceback": self.formatException(record.exc_info)} if record.exc_info else line)
