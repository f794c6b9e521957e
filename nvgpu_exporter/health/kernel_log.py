"""Follows the kernel log for Xids, since the worst ones can leave the driver unable to send an event."""

from __future__ import annotations

import logging
import os
import select
import stat
import threading
import time
from collections.abc import Callable
from pathlib import Path

from ..model.raw import LoggedFault, XidEvent
from .kernel_lines import SOURCE, KernelLineParser

log = logging.getLogger(__name__)

_READ_BYTES = 8192  # /dev/kmsg refuses a buffer smaller than its record
_MAX_LINE_BYTES = 8192
_ROUND_BYTES = 128 * 1024
_PAUSE_SECONDS = 0.1
"""After each round, which bounds the cost of a storm."""
_FILE_POLL_SECONDS = 0.5
"""The device wakes us; a plain file cannot."""


class KernelLog:
    """Reports the Xids and other faults that are written to /dev/kmsg, a pipe or a log file from now on."""

    def __init__(self, path: Path, report: Callable[[XidEvent | LoggedFault], None]) -> None:
        self._path = path
        self._report = report
        self._parser = KernelLineParser()
        self._descriptor: int | None = None
        self._is_file = False
        self._was_missing = False
        self._partial_line = b""
        self._closing = threading.Event()
        self._wake_reader, self._wake_writer = os.pipe()
        self._open(os.SEEK_END)
        self._thread = threading.Thread(target=self._follow, name="kernel-log", daemon=True)
        self._thread.start()

    @property
    def up(self) -> bool:
        return self._descriptor is not None

    def close(self) -> None:
        if not self._closing.is_set():
            self._closing.set()
            os.close(self._wake_writer)
            self._thread.join(1)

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

    def _follow(self) -> None:
        # A log file may be made later. Access to a device does not come by waiting.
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
        self._count(data)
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

    def _count(self, data: bytes) -> None:
        *lines, rest = (self._partial_line + data).split(b"\n")
        self._partial_line = rest[:_MAX_LINE_BYTES]
        for event in self._parser.parse(lines, time.time()):
            self._report(event)

    def _notice_rotation(self, descriptor: int) -> None:
        held = os.fstat(descriptor)
        try:
            is_replaced = not os.path.samestat(held, self._path.stat())
        except FileNotFoundError:  # moved away, and its writer may not have let go yet
            return
        if is_replaced or held.st_size < os.lseek(descriptor, 0, os.SEEK_CUR):
            self._open(os.SEEK_SET)
            os.close(descriptor)
