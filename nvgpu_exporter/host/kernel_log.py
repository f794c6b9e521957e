"""Follows the kernel log for Xids, since the worst ones can leave the driver unable to send an event."""

from __future__ import annotations

import logging
import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from ..model.raw import KernelReport
from ..runtime.threads import join, start_thread
from .kernel_cursor import KernelLogCursor
from .kernel_lines import SOURCE
from .kernel_reader import FILE_POLL_SECONDS, PAUSE_SECONDS, LogReader

log = logging.getLogger(__name__)

_START_SECONDS = 3.0
"""How long the constructor waits for the first look back."""
_HUNG_SECONDS = 5.0
_MAX_RETRY_SECONDS = 60.0
_LIVE_SECONDS = 10.0

Report = Callable[[Sequence[KernelReport], KernelLogCursor, bool], None]
"""Gets what was found, how far the log has now been read, and whether the lines were written just now."""


class KernelLog:
    """A thread that reports the Xids and other faults that are written to /dev/kmsg, a pipe or a log file.

    It first looks back: it reports what this boot has logged after `since`, or all of it. After an error it starts
    again from the last cursor that it has reported.
    """

    def __init__(self, path: Path, report: Report, boot_id: str = "", since: KernelLogCursor | None = None) -> None:
        self._path, self._report, self._boot_id = path, report, boot_id
        self._reported = since or KernelLogCursor()
        self._missing_at_seconds = 0.0
        self.is_searching = True
        """Whether the look back is under way. A fault of this boot may then still be unknown."""
        self._cause = f"The kernel log {path} is still being searched; if this lasts, check the disk that holds it."
        self._hung_at = math.inf
        self._tried, self._closing = threading.Event(), threading.Event()
        self._wake_reader, self._wake_writer = os.pipe()
        self._thread: threading.Thread | None = None
        try:
            self._thread = start_thread(self._run, "kernel-log")
            self._tried.wait(_START_SECONDS)
        except BaseException:
            self.close()
            raise

    @property
    def cause(self) -> str:
        """Why the log is not up, and what to do. Empty while it is up."""
        is_hung = time.monotonic() >= self._hung_at
        return self._cause or f"The disk with the kernel log {self._path} does not answer." * is_hung

    @property
    def up(self) -> bool:
        return not self.cause

    def close(self) -> None:
        if not self._closing.is_set():
            self._closing.set()
            os.write(self._wake_writer, b"x")
            join(self._thread)
            os.close(self._wake_writer)
            os.close(self._wake_reader)
            self._cause = "The kernel log has been closed."

    def _run(self) -> None:
        retry_seconds = FILE_POLL_SECONDS
        while not self._closing.is_set():
            began_seconds = time.time()
            try:
                with closing(LogReader(self._path, self._boot_id, self._reported, self._closing)) as reader:
                    self._read(reader)
            except Exception as error:
                if isinstance(error, FileNotFoundError):
                    self._missing_at_seconds = began_seconds
                # A log file may be made, or made readable, at any moment. Other errors tend to last.
                is_device = self._path.parent == Path("/dev")
                is_quick = self.up or (isinstance(error, FileNotFoundError | PermissionError) and not is_device)
                retry_seconds = FILE_POLL_SECONDS if is_quick else min(2 * retry_seconds, _MAX_RETRY_SECONDS)
                self._go_down(error)
                self._closing.wait(retry_seconds)

    def _read(self, reader: LogReader) -> None:
        self.is_searching = True
        reader.look_back(self._missing_at_seconds)
        if self._closing.is_set():  # half a look back must not leave a cursor
            return
        self._deliver(reader, reader.reports.take(), may_be_live=bool(self._missing_at_seconds))
        self._missing_at_seconds, self._hung_at, self._cause, self.is_searching = 0.0, math.inf, "", False
        self._tried.set()
        while not self._closing.is_set():
            self._hung_at = time.monotonic() + _HUNG_SECONDS if reader.is_file else math.inf  # a device waits for lines
            pause_seconds = reader.follow(self._wake_reader)
            if reports := reader.reports.take():
                self._deliver(reader, reports, may_be_live=True)
            self._closing.wait(max(pause_seconds, PAUSE_SECONDS if reports else 0.0))
        reader.follow(self._wake_reader)  # so that the cursor says how long the log was watched
        self._deliver(reader, reader.reports.take(), may_be_live=True)

    def _deliver(self, reader: LogReader, reports: list[KernelReport], *, may_be_live: bool) -> None:
        is_live = may_be_live and any(time.time() - report.timestamp_seconds < _LIVE_SECONDS for report in reports)
        cursor = reader.cursor()
        self._report(reports, cursor, is_live)
        self._reported = cursor

    def _go_down(self, error: Exception) -> None:
        if isinstance(error, OSError):
            cure = "let the exporter read it"
            if self._path.name == "kmsg":
                cure = "give the exporter the device and CAP_SYSLOG"
            self._cause = (
                f"Cannot read the kernel log {self._path} ({error.strerror}); {cure}, or pass --no-kernel-log."
            )
            log.info("Xids that reach only the kernel log are missed. %s", self.cause, extra={"once": SOURCE})
        else:
            self._cause = f"Reading the kernel log failed with {type(error).__name__}; please report this as a bug."
            log.error("reading the kernel log failed; trying again", exc_info=error)
        self.is_searching = False
        self._tried.set()
