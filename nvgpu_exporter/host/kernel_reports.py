"""Turns the text of a kernel log into reports, each once, in order, and with its time. It does no I/O."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from ..model.raw import KernelNote, KernelReport, XidEvent
from .kernel_cursor import RecentLines
from .kernel_lines import KernelLineParser, begins_a_boot, may_matter
from .kernel_times import date_of, stamp_of

_STEP_SECONDS = 1e-6
"""Keeps two reports in order when their lines give no order."""
_BURST_SECONDS = 1.0
_MAX_REPORTS = 500
_ZONE_STEP_SECONDS = 900
_MAX_ZONE_SECONDS = 26 * 3600
_LOGGER_DELAY_SECONDS = 60


class LogClock(NamedTuple):
    """The Unix times by which the lines of one piece of text are dated."""

    boot_seconds: float
    stamp_zero_seconds: float
    """When the kernel's stamps were 0. They stop in a suspend, so it can be later than the boot."""
    earliest_seconds: float
    """For a line with no date."""
    latest_seconds: float
    latest_stamp_seconds: float = 0.0
    """For text that is surely of this boot: now. A stamp then beats the file's date, which a set clock makes wrong."""


class KernelReports:
    """The reports in the text that has been added since the last `take`."""

    def __init__(self, recent_lines: str = "") -> None:
        self.recent = RecentLines(recent_lines)
        self.may_hold_earlier_boots = False
        """If not, the first line of a boot means that the writer has started again."""
        self._parser = KernelLineParser()
        self._reports: list[KernelReport] = []
        self._burst_seconds = _BURST_SECONDS
        self._last_seconds = self._latest_seconds = 0.0

    def add(self, text: bytes, clock: LogClock) -> None:
        """The text is whole lines."""
        latest_seconds = max(clock.latest_seconds, clock.latest_stamp_seconds)
        if latest_seconds < clock.boot_seconds or not may_matter(text):
            return
        self._latest_seconds = max(self._latest_seconds, latest_seconds)
        self._last_seconds = min(self._last_seconds, self._latest_seconds + 1)  # the clock can be set back
        # A writer that keeps its position in a truncated file leaves zeros before its next line.
        for line in text.replace(b"\0", b"").split(b"\n"):
            head, reports = self._parser.parse(line)
            for report in reports:
                self._add_report(head, report, clock)
            if begins_a_boot(line):
                if self.may_hold_earlier_boots:
                    self.recent, self._reports, self._last_seconds = RecentLines(), [], 0.0
                self.recent.expect_replay()
        self._reports = _merged(self._reports, self._burst_seconds)
        while len(self._reports) > _MAX_REPORTS and self._burst_seconds < clock.latest_seconds - clock.boot_seconds:
            self._burst_seconds *= 4
            self._reports = _merged(self._reports, self._burst_seconds)

    def take(self) -> list[KernelReport]:
        reports, limit_seconds = self._reports, self._latest_seconds
        for position in reversed(range(len(reports))):  # the steps between them must not lead past the limit
            if reports[position].timestamp_seconds >= limit_seconds:
                reports[position] = reports[position]._replace(timestamp_seconds=limit_seconds)
                limit_seconds -= _STEP_SECONDS
        self._last_seconds = min(self._last_seconds, self._latest_seconds)
        self._reports, self._burst_seconds, self._latest_seconds = [], _BURST_SECONDS, 0.0
        return reports

    def _add_report(self, head: bytes, report: KernelReport, clock: LogClock) -> None:
        stamp, date = stamp_of(head), date_of(head, clock.latest_seconds)
        seconds = clock.latest_seconds if stamp is None else clock.stamp_zero_seconds + stamp
        if date and stamp is not None and not date.has_zone and _is_another_zone(date.unix_seconds - seconds):
            date = None
        if date and date.unix_seconds < clock.boot_seconds:
            return
        since_boot = date.unix_seconds - clock.boot_seconds if date and stamp is None else stamp
        if since_boot is not None and not self.recent.add(head + repr(report).encode(), since_boot):
            return
        is_exact = stamp is not None and not date and seconds <= clock.latest_stamp_seconds
        latest_seconds = clock.latest_stamp_seconds if is_exact else clock.latest_seconds
        seconds = min(date.unix_seconds if date else max(seconds, clock.earliest_seconds), latest_seconds)
        if not date or seconds > self._last_seconds - 1:  # a date is often only exact to a second
            seconds = self._last_seconds = max(seconds, self._last_seconds + _STEP_SECONDS)
        self._reports.append(report._replace(timestamp_seconds=seconds))


def _is_another_zone(error_seconds: float) -> bool:
    """Whether a date is off by the distance between two time zones, as when a container does not know its host's."""
    zone_seconds = round(error_seconds / _ZONE_STEP_SECONDS) * _ZONE_STEP_SECONDS
    return 0 < abs(zone_seconds) <= _MAX_ZONE_SECONDS and abs(error_seconds - zone_seconds) < _LOGGER_DELAY_SECONDS


def _merged(reports: list[KernelReport], burst_seconds: float) -> list[KernelReport]:
    """Reports that say the same in one burst become one, with the place and time of the last. So a storm is cheap."""
    merged: dict[Hashable, KernelReport] = {}
    notes = 0
    for report in reports:
        # No burst reaches across a note, unless there are too many reports to keep them apart.
        notes += isinstance(report, KernelNote) and burst_seconds == _BURST_SECONDS
        severity = (report.fatal, report.harmless) if isinstance(report, XidEvent) else ()
        key = (report[0], report.pci_bus_id, severity, notes, report.timestamp_seconds // burst_seconds)
        earlier = merged.pop(key, None)
        if isinstance(report, XidEvent) and isinstance(earlier, XidEvent):
            merged[key] = report._replace(times=report.times + earlier.times)
        else:
            merged[key] = report
    return list(merged.values())
