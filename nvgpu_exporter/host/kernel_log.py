"""Follows the kernel log for Xids, since the worst ones can leave the driver unable to send an event."""

from __future__ import annotations

import logging
import os
import select
import stat
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from ..model.raw import LoggedFault, XidEvent
from ..runtime.threads import join, start_thread
from .kernel_cursor import KernelLogCursor, begins_a_boot, by_time, checksum_before, is_same_file, sequence_of
from .kernel_lines import SOURCE, KernelLineParser, may_report_a_fault

log = logging.getLogger(__name__)

_READ_BYTES = 8192  # /dev/kmsg refuses a buffer smaller than its record
_MAX_LINE_BYTES = 8192
_ROUND_BYTES = 128 * 1024
_PAUSE_SECONDS = 0.1
"""After each round, which bounds the cost of a storm."""
_FILE_POLL_SECONDS = 0.5
"""A plain file must be polled; the device need not be."""
_MAX_BACKLOG_BYTES = 16 * 2**20

Report = Callable[[Sequence[XidEvent | LoggedFault], KernelLogCursor, bool], None]
"""Gets what was found, how far the log has now been read, and whether the lines were written just now."""


class KernelLog:
    """A thread that reports the Xids and other faults that are written to /dev/kmsg, a pipe or a log file.

    It begins with the next line. Given `since`, it first reports what this boot has logged after that cursor.
    """

    def __init__(self, path: Path, report: Report, boot_id: str = "", since: KernelLogCursor | None = None) -> None:
        self._path, self._boot_id = path, boot_id
        self._sequence = self._seen_sequence = -1
        self._report = report
        self._parser = KernelLineParser()
        self._descriptor: int | None = None
        self._is_file = False
        self._was_missing = False
        self._partial_line = b""
        self._closing = threading.Event()
        self._wake_reader, self._wake_writer = os.pipe()
        self._open(os.SEEK_SET)
        if (descriptor := self._descriptor) is not None:
            try:
                self._catch_up(descriptor, since)
            except OSError as error:
                self._give_up(descriptor, error.strerror)
        self._thread = start_thread(self._follow, "kernel-log")

    @property
    def up(self) -> bool:
        return self._descriptor is not None

    def close(self) -> None:
        if not self._closing.is_set():
            self._closing.set()
            os.close(self._wake_writer)
            join(self._thread)

    def _open(self, whence: int) -> None:
        descriptor = None
        try:
            # A pipe that we also hold for writing does not end when its writer does.
            access = os.O_RDWR if self._path.is_fifo() else os.O_RDONLY
            descriptor = os.open(self._path, access | os.O_NONBLOCK | os.O_NOCTTY)
            mode = os.fstat(descriptor).st_mode
            if stat.S_ISDIR(mode):
                raise IsADirectoryError(0, "it is a folder")
            if not stat.S_ISFIFO(mode):
                os.lseek(descriptor, 0, whence)
        except OSError as error:
            self._was_missing = isinstance(error, FileNotFoundError)
            self._give_up(descriptor, error.strerror)
        else:
            self._descriptor, self._is_file = descriptor, stat.S_ISREG(mode)
            self._was_missing, self._partial_line = False, b""

    def _give_up(self, descriptor: int | None, why: str | None) -> None:
        self._descriptor = None
        if descriptor is not None:
            os.close(descriptor)
        log.info(
            "cannot read the kernel log %s (%s), so Xids that reach only that log are missed; "
            "give the exporter the device and CAP_SYSLOG, or pass --no-kernel-log",
            self._path, why, extra={"once": SOURCE},
        )  # fmt: skip

    def _catch_up(self, descriptor: int, since: KernelLogCursor | None) -> None:
        is_same_boot = since is not None and since.boot_id == self._boot_id
        can_resume = since is not None and self._is_file and is_same_file(descriptor, since)
        if since and is_same_boot:
            self._sequence, self._seen_sequence = since.sequence, -1 if can_resume else since.sequence
        if self._is_file:
            size = os.fstat(descriptor).st_size
            start = size if since is None else since.offset if can_resume else 0
            os.lseek(descriptor, max(start, size - _MAX_BACKLOG_BYTES), os.SEEK_SET)
        backlog: list[bytes] = []
        # The device is read through even without `since`, since only its records give a cursor.
        for _ in range(_MAX_BACKLOG_BYTES // _ROUND_BYTES):
            if not (data := self._read(descriptor)):
                break
            for line in self._new_lines(data):
                if begins_a_boot(line) and not is_same_boot:
                    backlog.clear()
                elif since and may_report_a_fault(line):
                    backlog.append(line)
        found = [event for when, lines in by_time(backlog) for event in self._parser.parse(lines, when)]
        if self._is_file:
            self._seen_sequence = -1
        self._report(found, self._cursor(descriptor), False)

    def _new_lines(self, data: bytes) -> list[bytes]:
        """The lines that are now whole, without the records that an earlier run has read."""
        *lines, rest = (self._partial_line + data).split(b"\n")
        self._partial_line = rest[:_MAX_LINE_BYTES]
        self._sequence = next((n for n in map(sequence_of, reversed(lines)) if n is not None), self._sequence)
        if self._seen_sequence < 0:
            return lines
        new = [line for line in lines if (number := sequence_of(line)) is None or number > self._seen_sequence]
        if self._sequence > self._seen_sequence:
            self._seen_sequence = -1
        return new

    def _cursor(self, descriptor: int) -> KernelLogCursor:
        if not self._is_file:
            return KernelLogCursor(self._boot_id, self._sequence)
        offset = max(0, os.lseek(descriptor, 0, os.SEEK_CUR) - len(self._partial_line))
        return KernelLogCursor(self._boot_id, self._sequence, offset, checksum_before(descriptor, offset))

    def _follow(self) -> None:
        # A log file may be made later. A device that we may not read stays so.
        while not self._closing.is_set() and (self.up or not self._path.is_relative_to("/dev")):
            if self._descriptor is None:
                self._closing.wait(_FILE_POLL_SECONDS)
                # A file that appears holds only new lines; one that merely became readable holds old ones too.
                self._open(os.SEEK_SET if self._was_missing else os.SEEK_END)
                continue
            try:
                self._take_round(self._descriptor)
            except OSError as error:
                self._give_up(self._descriptor, error.strerror)
        os.close(self._wake_reader)
        if (descriptor := self._descriptor) is not None:
            self._descriptor = None
            os.close(descriptor)

    def _take_round(self, descriptor: int) -> None:
        if not self._is_file:
            waiting = select.poll()
            waiting.register(descriptor, select.POLLIN)
            waiting.register(self._wake_reader, select.POLLIN)
            waiting.poll()
        data = self._read(descriptor)
        if found := self._parser.parse(self._new_lines(data), time.time()):
            self._report(found, self._cursor(descriptor), True)
        if self._is_file and not data:
            self._notice_rotation(descriptor)
        self._closing.wait(_FILE_POLL_SECONDS if self._is_file and not data else _PAUSE_SECONDS)

    def _read(self, descriptor: int) -> bytes:
        data = bytearray()
        while len(data) < _ROUND_BYTES:
            try:
                chunk = os.read(descriptor, _READ_BYTES)
            except BlockingIOError:
                break
            except BrokenPipeError:  # the kernel overwrote records before we came to them
                continue
            if not chunk:
                if self._is_file:
                    break
                raise OSError(0, "it has ended")
            data += chunk
        return bytes(data)

    def _notice_rotation(self, descriptor: int) -> None:
        held = os.fstat(descriptor)
        try:
            is_replaced = not os.path.samestat(held, self._path.stat())
        except FileNotFoundError:  # moved away, and its writer may not have let go yet
            return
        if is_replaced or held.st_size < os.lseek(descriptor, 0, os.SEEK_CUR):
            self._open(os.SEEK_SET)
            os.close(descriptor)
