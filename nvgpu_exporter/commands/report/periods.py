"""Periods of time, as a user writes and reads them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from datetime import datetime, time, timedelta, timezone, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo

from ...runtime.durations import parse_duration
from ...runtime.errors import UserError

HOUR_SECONDS = 3600
DAY_SECONDS = 24 * HOUR_SECONDS
MAX_DAYS = 1100

_MAX_DAYS_AGO = 36500
_UNIX_TIME = re.compile(r"[0-9]{9,10}(\.[0-9]*)?")
_ISO_TIME = re.compile(
    r"(?P<day>\d{4}-\d\d-\d\d)(?:[T ](?P<time>\d\d:\d\d(?::\d\d)?)(?:\.\d+)? ?(?P<offset>Z|[+-]\d\d:?\d\d)?)?", re.I
)


class Period(NamedTuple):
    """The time after one Unix second, up to and including another."""

    start: int
    end: int

    @property
    def seconds(self) -> int:
        return self.end - self.start

    def split(self, longest_seconds: int) -> list[Period]:
        """Parts of about equal length, none of them longer than `longest_seconds`."""
        count = -(-self.seconds // longest_seconds)
        edges = [self.start + self.seconds * part // count for part in range(count)] + [self.end]
        return list(map(Period, edges, edges[1:]))

    def days(self, zone: tzinfo) -> list[tuple[str, Period]]:
        """Its part of each day in `zone`, with the day's date."""
        parts, start = [], self.start
        while start < self.end:
            day = datetime.fromtimestamp(start, zone).date()
            midnight = datetime.combine(day + timedelta(days=1), time(), zone)
            parts.append((day.isoformat(), Period(start, min(int(midnight.timestamp()), self.end))))
            start = parts[-1][1].end
        return parts

    def within(self, other: Period) -> Period:
        """Its part of the other period, which has no length if they do not overlap."""
        start = max(self.start, other.start)
        return Period(start, max(min(self.end, other.end), start))

    def without(self, others: Iterable[Period]) -> list[Period]:
        """The parts that none of the others covers."""
        left, start = [], self.start
        for other in sorted(others):
            left.append(Period(start, min(other.start, self.end)))
            start = max(start, other.end)
        return [part for part in (*left, Period(start, self.end)) if part.seconds > 0]


def joined(periods: Iterable[Period], pause_seconds: int = 0) -> list[Period]:
    """In order, with those that overlap, or that only a short pause keeps apart, as one."""
    whole: list[Period] = []
    for period in sorted(periods):
        if whole and period.start <= whole[-1].end + pause_seconds:
            whole[-1] = Period(whole[-1].start, max(whole[-1].end, period.end))
        else:
            whole.append(period)
    return whole


def total_seconds(periods: Iterable[Period]) -> int:
    return sum(period.seconds for period in periods)


def time_zone(name: str) -> tzinfo:
    """Raises UserError."""
    try:
        return timezone.utc if name.upper() == "UTC" else ZoneInfo(name)
    except (LookupError, OSError, ValueError):
        raise UserError(f"--timezone: this machine knows no zone {name!r:.60}; write it like Europe/Berlin") from None


def parse_time(text: str, zone: tzinfo, now_seconds: int) -> int:
    """Unix seconds. A time without an offset is in `zone`. Raises UserError."""
    text = text.strip()
    if text == "now":
        return now_seconds
    if _UNIX_TIME.fullmatch(text):
        return round(float(text))
    try:
        if parts := _ISO_TIME.fullmatch(text):
            # Python 3.10 reads neither `Z` nor an offset without a colon.
            offset = re.sub(r"(\d\d):?(\d\d)", r"\1:\2", (parts["offset"] or "").upper().replace("Z", "+0000"))
            moment = datetime.fromisoformat(f"{parts['day']}T{parts['time'] or '00:00'}{offset}")
            if 1970 < moment.year < 9000:
                moment = moment.replace(tzinfo=moment.tzinfo or zone)
                if parts["time"]:  # a day has one start, even where the clocks change at midnight
                    _check_unique(moment)
                return int(moment.timestamp())
        elif text[-1:].isalpha():  # a bare number could be a date
            return now_seconds - round(parse_duration(text.removeprefix("now-"), _MAX_DAYS_AGO))
    except ValueError:
        pass
    raise UserError(f"{text!r:.60} is not a time; write it like 2026-03-01, 2026-03-01T14:30, 7d (ago) or now")


def _check_unique(moment: datetime) -> None:
    """When the clocks change, one hour of local time comes twice, or never."""
    first, second = moment, moment.replace(fold=1)
    if first.timestamp() != second.timestamp():
        how = "comes twice" if first.timestamp() < second.timestamp() else "does not exist"
        raise UserError(
            f"{moment:%Y-%m-%d %H:%M} {how} in {moment.tzinfo}, since the clocks change; "
            f"write it with an offset: {first.isoformat()} or {second.isoformat()}"
        )


def parse_month(text: str, zone: tzinfo, now_seconds: int) -> Period:
    """A calendar month in `zone`: `2026-03`, `this` or `last`. Raises UserError."""
    this = datetime.fromtimestamp(now_seconds, zone).replace(day=1)
    named = {"this": this, "last": this - timedelta(days=1)}
    month = f"{named[text]:%Y-%m}" if text in named else text.strip()
    if not re.fullmatch(r"2\d{3}-(0[1-9]|1[0-2])", month):
        raise UserError(f"--month: {text!r:.60} is not a month; write it like 2026-03, this or last")
    first = datetime(int(month[:4]), int(month[5:]), 1, tzinfo=zone)
    return Period(int(first.timestamp()), int((first + timedelta(days=31)).replace(day=1).timestamp()))


def time_text(seconds: float, zone: tzinfo) -> str:
    return f"{datetime.fromtimestamp(seconds, zone):%Y-%m-%d %H:%M}"


def iso_text(seconds: float, zone: tzinfo) -> str:
    return datetime.fromtimestamp(round(seconds), zone).isoformat()


def period_text(period: Period, zone: tzinfo) -> str:
    return f"{time_text(period.start, zone)} to {time_text(period.end, zone)}"
