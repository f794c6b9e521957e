"""Reads the time at the head of a kernel log's line: the kernel's own stamp, or the date that a logger gave it."""

from __future__ import annotations

import re
from datetime import datetime, timedelta, timezone
from typing import NamedTuple

_RECORD = re.compile(rb"\d{1,4},\d{1,20},(\d{1,20})[^;]{0,100};")  # priority, sequence, microseconds since the boot
_STAMP = re.compile(rb"\[ *(\d{1,9}\.\d{1,9})(?:\]| <)")
_CLOCK = rb"(?P<hour>\d\d):(?P<minute>\d\d):(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?"
_ISO_DATE = re.compile(rb"(\d{4})-(\d\d)-(\d\d)[T ]%s(?P<zone>Z| UTC| ?[+-]\d\d:?\d\d)?" % _CLOCK)
_SYSLOG_DATE = re.compile(rb"(?P<month>[^\s\[>]+) +(?P<day>\d{1,2}) %s(?: (?P<year>\d{4})\])?" % _CLOCK)
_UNIX_DATE = re.compile(rb"\d{10}\.\d{6}(?= )")  # journalctl -o short-unix
_MONTHS = (b"jan", b"feb", b"mar", b"apr", b"may", b"jun", b"jul", b"aug", b"sep", b"oct", b"nov", b"dec")
_DAY_SECONDS = 86400


class LineDate(NamedTuple):
    """The date of a line."""

    unix_seconds: float
    """The latest time that the date allows: 10:30:06 can be 10:30:06.999."""
    has_zone: bool


def stamp_of(head: bytes) -> float | None:
    """In seconds since the boot, without the time that the machine has slept."""
    if record := _RECORD.match(head):
        return int(record[1]) / 1e6
    stamp = _STAMP.search(head)
    return float(stamp[1]) if stamp else None


def date_of(head: bytes, now_seconds: float) -> LineDate | None:
    """A date with no zone is in local time. One with no year is the latest that is not in the future."""
    if unix := _UNIX_DATE.match(head):
        return LineDate(float(unix[0]), True)
    try:
        if iso := _ISO_DATE.search(head):
            day = datetime(int(iso[1]), int(iso[2]), int(iso[3]), tzinfo=_zone(iso["zone"]))
            return LineDate(_at_clock(day, iso), bool(iso["zone"]))
        if b":" in head and (syslog := _SYSLOG_DATE.search(head)):
            return _syslog_date(syslog, now_seconds)
    except (ValueError, OverflowError):  # no such day
        pass
    return None


def _syslog_date(date: re.Match[bytes], now_seconds: float) -> LineDate | None:
    """A month in another language can be any month."""
    name, day = date["month"][:3].lower(), int(date["day"])
    today = datetime.fromtimestamp(now_seconds + _DAY_SECONDS)  # the logger's zone can be ahead of ours
    last_month = int(date["year"]) * 12 + 11 if date["year"] else today.year * 12 + today.month - 1
    for months in range(last_month, last_month - 13, -1):
        year, month = divmod(months, 12)
        if name == _MONTHS[month] or name not in _MONTHS:
            midnight = datetime(year, month + 1, 1) + timedelta(days=day - 1)
            if midnight.day == day and (midnight <= today or (date["year"] and name in _MONTHS)):
                return LineDate(_at_clock(midnight, date), False)
    return None


def _at_clock(day: datetime, clock: re.Match[bytes]) -> float:
    moment = day.replace(hour=int(clock["hour"]), minute=int(clock["minute"]), second=int(clock["second"]))
    return moment.timestamp() + float(b"0." + (clock["fraction"] or b"999"))


def _zone(text: bytes | None) -> timezone | None:
    if not text:
        return None
    digits = text.strip().replace(b":", b"")
    if digits.isalpha():
        return timezone.utc
    return timezone(timedelta(hours=int(digits[:3]), minutes=int(digits[:1] + digits[3:])))
