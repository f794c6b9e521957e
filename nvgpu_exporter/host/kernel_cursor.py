"""Our place in the kernel log, so that the next start reads on from there: nothing missed, and nothing twice."""

from __future__ import annotations

import re
import zlib
from collections import deque
from dataclasses import dataclass

_RECENT_LINES = 32
_RECENT_LINE = re.compile(r"([0-9a-f]{8})@(-?\d{1,20})")


@dataclass(frozen=True, slots=True)
class KernelLogCursor:
    """How far the kernel log has been read."""

    boot_id: str = ""
    sequence: int = -1
    """The number of the last record of /dev/kmsg. The numbers begin again at each boot."""
    offset: int = 0
    """In a file, the end of the last line."""
    checksum: int = 0
    """Of the bytes just before `offset`. It shows whether the file is still the same one."""
    read_at_seconds: float = 0.0
    """The Unix time at which the log had no more lines. Any further line is later."""
    recent_lines: str = ""
    """The saved form of `RecentLines`."""


class RecentLines:
    """The last lines that were counted. It tells them from new ones when a writer such as `dmesg -w` starts again."""

    def __init__(self, saved: str = "") -> None:
        lines = ((int(checksum, 16), int(stamp)) for checksum, stamp in _RECENT_LINE.findall(saved))
        self._lines = deque(lines, _RECENT_LINES)
        self._expected: list[tuple[int, int]] = []

    def saved(self) -> str:
        return " ".join(f"{checksum:08x}@{stamp}" for checksum, stamp in self._lines)

    def expect_replay(self) -> None:
        self._expected = list(self._lines)

    def add(self, line: bytes, seconds_since_boot: float) -> bool:
        """Whether the line is new. Outside a replay each line is, even one that equals the last."""
        checksum, stamp = zlib.crc32(line), round(seconds_since_boot * 1e6)
        if self._expected:
            checksums = [checksum for checksum, _ in self._expected]
            if checksum in checksums:
                del self._expected[: checksums.index(checksum) + 1]
                return False
            if len(self._expected) == _RECENT_LINES and stamp < self._expected[0][1]:
                return False  # older than all that we keep
            if stamp > self._expected[-1][1]:
                self._expected = []
        self._lines.append((checksum, stamp))
        return True
