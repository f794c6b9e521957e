"""Reads whole lines from the device, a pipe or a log file, and from the files that a rotation leaves beside it."""

from __future__ import annotations

import glob
import gzip
import logging
import os
import stat
import zlib
from collections.abc import Iterator
from pathlib import Path

from .kernel_cursor import KernelLogCursor

log = logging.getLogger(__name__)

CHUNK_BYTES = 128 * 1024
_RECORD_BYTES = 8192  # /dev/kmsg refuses a buffer smaller than its record
_CHECKED_BYTES = 256


class Truncated(Exception):
    """The file no longer holds what was read from it."""


class LogFile:
    """An open log, and the position in it. Raises OSError."""

    def __init__(self, path: Path) -> None:
        # A pipe that we also hold for writing does not end when its writer does.
        access = os.O_RDWR if path.is_fifo() else os.O_RDONLY
        self.descriptor = os.open(path, access | os.O_NONBLOCK | os.O_NOCTTY)
        self.is_regular = stat.S_ISREG(self.stat().st_mode)
        self.offset = 0
        self._before_offset = self._partial_line = b""

    @property
    def checksum(self) -> int:
        return zlib.crc32(self._before_offset)

    def stat(self) -> os.stat_result:
        return os.fstat(self.descriptor)

    def close(self) -> None:
        os.close(self.descriptor)

    def resume(self, cursor: KernelLogCursor) -> bool:
        """Move to the cursor, if it is a place in this file."""
        if not (self.is_regular and cursor.offset > 0):
            return False
        length = min(cursor.offset, _CHECKED_BYTES)
        before = os.pread(self.descriptor, length, cursor.offset - length)
        if zlib.crc32(before) != cursor.checksum:
            return False
        self.offset, self._before_offset = cursor.offset, before
        return True

    def read(self) -> bytes:
        """The next lines; none at the end. Raises Truncated, and then begins again at the start."""
        return self._read_file() if self.is_regular else self._read_stream()

    def _read_file(self) -> bytes:
        known = len(self._before_offset)
        data = os.pread(self.descriptor, known + CHUNK_BYTES, self.offset - known)
        if not data.startswith(self._before_offset):  # the size would miss a file that has grown again
            self.offset, self._before_offset = 0, b""
            raise Truncated
        data = data[known:]
        lines = data[: data.rfind(b"\n") + 1]
        if not lines and len(data) == CHUNK_BYTES:  # no kernel writes so long a line
            lines = data[:-_RECORD_BYTES]
        self.offset += len(lines)
        self._before_offset = (self._before_offset + lines[-_CHECKED_BYTES:])[-_CHECKED_BYTES:]
        return lines

    def _read_stream(self) -> bytes:
        data = bytearray(self._partial_line)
        while len(data) < CHUNK_BYTES:
            try:
                chunk = os.read(self.descriptor, _RECORD_BYTES)
            except BlockingIOError:
                break
            except BrokenPipeError:  # the kernel overwrote records before we came to them
                continue
            if not chunk:
                raise OSError(0, "it has ended")
            data += chunk
        end = data.rfind(b"\n") + 1
        self._partial_line = bytes(data[end : end + _RECORD_BYTES])
        return bytes(data[:end])


def rotated_files(path: Path, since_seconds: float) -> list[tuple[float, Path]]:
    """Files such as kern.log.1 or messages-20260301.gz that changed after that time, with their times, oldest first."""
    files = [file for file in path.parent.glob(f"{glob.escape(path.name)}[.-][0-9]*") if file.is_file()]
    return sorted(dated for file in files if (dated := (file.stat().st_mtime, file))[0] >= since_seconds)


def holds(path: Path, cursor: KernelLogCursor) -> bool:
    """Whether the cursor is a place in this rotated file."""
    length = min(cursor.offset, _CHECKED_BYTES)
    return length > 0 and zlib.crc32(next(read_rotated(path, cursor.offset - length), b"")[:length]) == cursor.checksum


def read_rotated(path: Path, offset: int) -> Iterator[bytes]:
    """Its text, in pieces of whole lines. An old file that cannot be read does not stop the reading of the log."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            file.seek(offset)
            while text := file.read(CHUNK_BYTES):
                yield text + file.readline(_RECORD_BYTES)
    except (OSError, EOFError, zlib.error) as error:
        log.warning("cannot read the rotated kernel log %s: %s", path, error)
