"""Our place in the kernel log, so that the next start reads on from there: nothing missed, and nothing twice."""

from __future__ import annotations

import os
import re
import time
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

_CHECKED_BYTES = 256
_MOST_GROUPS = 200
_LEAST_GROUP_SECONDS = 1.0

_RECORD = re.compile(rb"\d{1,4},(\d{1,20}),(\d{1,20})[^;]{0,100};")  # priority, sequence, microseconds since the boot
_STAMP = re.compile(rb"\[ *(\d{1,10}\.\d{6})\]")
_FIRST_LINE_OF_A_BOOT = re.compile(rb"(?:^|[;\]:] ?)Linux version \d+\.\d+")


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


def checksum_before(descriptor: int, offset: int) -> int:
    length = min(offset, _CHECKED_BYTES)
    return zlib.crc32(os.pread(descriptor, length, offset - length))


def is_same_file(descriptor: int, cursor: KernelLogCursor) -> bool:
    return (
        0 < cursor.offset <= os.fstat(descriptor).st_size
        and checksum_before(descriptor, cursor.offset) == cursor.checksum
    )


def sequence_of(line: bytes) -> int | None:
    """None for a line that is no record of /dev/kmsg."""
    record = _RECORD.match(line)
    return int(record[1]) if record else None


def begins_a_boot(line: bytes) -> bool:
    return b"Linux version " in line and bool(_FIRST_LINE_OF_A_BOOT.search(line, 0, 200))


def by_time(lines: Iterable[bytes]) -> Iterator[tuple[float, list[bytes]]]:
    """This boot's lines in groups, each with its Unix time. A line that does not say when it came counts as new."""
    now_seconds, uptime_seconds = time.time(), time.monotonic()  # like the kernel's stamps, it stops in a suspend
    ages = [(max(0.0, uptime_seconds - (_seconds_since_boot(line) or uptime_seconds)), line) for line in lines]
    span_seconds = max((age for age, _ in ages), default=0.0)
    width_seconds = _LEAST_GROUP_SECONDS if len(ages) <= _MOST_GROUPS else span_seconds / _MOST_GROUPS
    group: list[bytes] = []
    group_age = 0.0
    for age, line in ages:
        if group and group_age - age > width_seconds:
            yield now_seconds - group_age, group
            group = []
        group_age = group_age if group else age
        group.append(line)
    if group:
        yield now_seconds - group_age, group


def _seconds_since_boot(line: bytes) -> float | None:
    if record := _RECORD.match(line):
        return int(record[2]) / 1e6
    stamp = _STAMP.search(line, 0, 200)
    return float(stamp[1]) if stamp else None
