"""Calls that may block for ever, made on a thread that can be left behind."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable

log = logging.getLogger(__name__)

PATIENCE_SECONDS = 1.0
"""The longest that a read waits for a source, however far its deadline is."""


class Errand:
    """Runs one job at a time. Once a job has outlasted our patience, none is waited for until one has been quick.

    So a source that hangs costs one thread, and delays one read. A job hands over its results by itself.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._thread: threading.Thread | None = None
        self._patience_ends_seconds = 0.0
        self._slow = False

    @property
    def busy(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def start(self, job: Callable[[], None]) -> None:
        """Does nothing while the last job still runs."""
        if not self.busy:
            self._patience_ends_seconds = time.monotonic() + PATIENCE_SECONDS
            self._thread = threading.Thread(target=self._run, args=(job,), name=self._name, daemon=True)
            self._thread.start()

    def wait(self, deadline_seconds: float) -> bool:
        """Whether the job has ended."""
        if self._thread and not self._slow:
            self._thread.join(min(deadline_seconds, self._patience_ends_seconds) - time.monotonic())
        return not self.busy

    def _run(self, job: Callable[[], None]) -> None:
        try:
            job()
        except Exception:
            log.exception("reading %s failed", self._name)
        self._slow = time.monotonic() > self._patience_ends_seconds
