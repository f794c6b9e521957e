"""Reads the kernel log from a cursor on: first what is there already, then each new line, through rotations."""

from __future__ import annotations

import os
import re
import select
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from .kernel_cursor import KernelLogCursor
from .kernel_files import CHUNK_BYTES, LogFile, Truncated, holds, read_rotated, rotated_files
from .kernel_lines import begins_a_boot
from .kernel_reports import KernelReports, LogClock

PAUSE_SECONDS = 0.1
"""After each round, which bounds the cost of a storm."""
FILE_POLL_SECONDS = 0.5
"""A plain file must be polled; the device need not be."""
_DELETED_FILE_SECONDS = 60.0
"""How long a rotated file is read on once it is deleted. While we hold it, it takes space on the disk."""
_MAX_STREAM_BACKLOG_BYTES = 64 * 2**20
_SMALLEST_BUFFER_BYTES = 16 * 1024
"""A full buffer of the kernel holds more than this, and one that is not full begins with the boot."""
_SEQUENCE = re.compile(rb"^\d{1,4},(\d{1,20}),\d{1,20}[^;\n]{0,100};.*\n", re.MULTILINE)


class LogReader:
    """Collects what it reads in `reports`. Raises OSError."""

    def __init__(self, path: Path, boot_id: str, since: KernelLogCursor, stop: threading.Event) -> None:
        self._path, self._boot_id, self._since, self._stop = path, boot_id, since, stop
        self._is_same_boot = since.boot_id == boot_id and since != KernelLogCursor()
        self.reports = KernelReports(since.recent_lines if self._is_same_boot else "")
        self._sequence = since.sequence if self._is_same_boot else -1
        self._read_at_seconds = since.read_at_seconds if since.read_at_seconds <= time.time() else 0.0
        self._file = LogFile(path)
        self._rotated: LogFile | None = None
        self._rotated_exists_seconds = 0.0

    @property
    def is_file(self) -> bool:
        return self._file.is_regular

    def close(self) -> None:
        self._file.close()
        self._keep_rotated(None)

    def cursor(self) -> KernelLogCursor:
        offset, checksum, recent_lines = self._file.offset, self._file.checksum, self.reports.recent.saved()
        return KernelLogCursor(self._boot_id, self._sequence, offset, checksum, self._read_at_seconds, recent_lines)

    def look_back(self, missing_at_seconds: float) -> None:
        """Read up to the present end. `missing_at_seconds` is when the file was last seen not to exist, or 0."""
        began_seconds, file, seen_sequence = time.time(), self._file, -1
        self.reports.may_hold_earlier_boots = not self._is_same_boot
        if not file.resume(self._since):
            seen_sequence = self._sequence
            self._read_rotated_files(replace(self._since, read_at_seconds=self._read_at_seconds))
        bytes_left = file.stat().st_size - file.offset if file.is_regular else _MAX_STREAM_BACKLOG_BYTES
        earliest_seconds = max(self._read_at_seconds, missing_at_seconds)
        while not self._stop.is_set() and (text := file.read()):
            if missing_at_seconds and (
                len(text) > _SMALLEST_BUFFER_BYTES or any(map(begins_a_boot, text.split(b"\n")))
            ):
                earliest_seconds = self._read_at_seconds  # the file is new, but it is a copy of the kernel's buffer
            clock = _clock(earliest_seconds, file.stat().st_mtime if file.is_regular else time.time())
            if self._is_same_boot:
                clock = clock._replace(latest_stamp_seconds=time.time())
            self._add(_without_records(text, seen_sequence), clock)
            if (bytes_left := bytes_left - len(text)) <= 0:  # the writer may be faster than we are
                break
        self._read_at_seconds, self.reports.may_hold_earlier_boots = began_seconds, False

    def follow(self, wake_descriptor: int) -> float:
        """Read one round of new lines. Returns the seconds to wait before the next."""
        file = self._file
        if not file.is_regular:
            waiting = select.poll()
            waiting.register(file.descriptor, select.POLLIN)
            waiting.register(wake_descriptor, select.POLLIN)
            waiting.poll()
        began_seconds, before = time.time(), self.cursor()
        self._follow_rotated()
        try:
            text = file.read()
        except Truncated:  # logrotate's `copytruncate` leaves the lines that we have not read in the copy
            self._read_rotated_files(before)
            return 0.0
        self._add(text, _live_clock())
        if len(text) > CHUNK_BYTES / 2:
            return 0.0 if file.is_regular else PAUSE_SECONDS
        self._read_at_seconds = time.time() if text else began_seconds
        if text or not file.is_regular:
            return PAUSE_SECONDS
        with suppress(FileNotFoundError):  # moved away, and the new file is not there yet
            if not os.path.samestat(file.stat(), self._path.stat()):
                self._file = LogFile(self._path)
                self._keep_rotated(file)
                self.reports.recent.expect_replay()
                return 0.0
        return FILE_POLL_SECONDS

    def _add(self, text: bytes, clock: LogClock) -> None:
        if sequences := _SEQUENCE.findall(text, max(0, len(text) - CHUNK_BYTES // 8)):
            self._sequence = int(sequences[-1])
        self.reports.add(text, clock)

    def _read_rotated_files(self, since: KernelLogCursor) -> None:
        """For a cursor that is not in the log itself. What follows may repeat lines that were read."""
        self.reports.recent.expect_replay()
        files = rotated_files(self._path, _live_clock().boot_seconds) if self._file.is_regular else []
        first = next((n for n in reversed(range(len(files))) if holds(files[n][1], since)), None)
        for position, (changed_seconds, path) in enumerate(files):
            if changed_seconds >= since.read_at_seconds if first is None else position >= first:
                for text in read_rotated(path, since.offset if position == first else 0):
                    if self._stop.is_set():
                        return
                    self._add(text, _clock(since.read_at_seconds, changed_seconds))

    def _keep_rotated(self, file: LogFile | None) -> None:
        if self._rotated:
            self._rotated.close()
        self._rotated, self._rotated_exists_seconds = file, time.monotonic()

    def _follow_rotated(self) -> None:
        """The logger writes to the old file until it is told to open the new one."""
        if file := self._rotated:
            with suppress(Truncated):
                self.reports.add(file.read(), _live_clock())
                if file.stat().st_nlink:
                    self._rotated_exists_seconds = time.monotonic()
                if time.monotonic() - self._rotated_exists_seconds < _DELETED_FILE_SECONDS:
                    return
            self._keep_rotated(None)


def _without_records(text: bytes, last_sequence: int) -> bytes:
    """Without the records of /dev/kmsg up to that number."""
    if last_sequence < 0:
        return text
    return _SEQUENCE.sub(lambda record: record[0] if int(record[1]) > last_sequence else b"", text)


def _clock(earliest_seconds: float, latest_seconds: float) -> LogClock:
    now_seconds = time.time()
    boot_seconds = now_seconds - time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))
    return LogClock(boot_seconds, now_seconds - time.monotonic(), earliest_seconds, min(latest_seconds, now_seconds))


def _live_clock() -> LogClock:
    return _clock(time.time(), time.time())
