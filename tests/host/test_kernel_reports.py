"""The time and the order that lines get. Here the machine booted at 22:00 UTC on 31 December, four hours ago."""

import time
from datetime import datetime, timezone

import pytest

from nvgpu_exporter.host.kernel_reports import KernelReports, LogClock

BOOT = datetime(2025, 12, 31, 22, tzinfo=timezone.utc).timestamp()
NOW = BOOT + 4 * 3600
BACKLOG, LIVE = LogClock(BOOT, BOOT, 0, NOW), LogClock(BOOT, BOOT, NOW, NOW)
XID = "NVRM: Xid (PCI:0000:3b:00): 119, pid=7\n"


@pytest.fixture(autouse=True)
def _one_hour_east_of_utc():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1")
        time.tzset()
        yield
    time.tzset()


def read(text, clock=BACKLOG):
    reports = KernelReports()
    reports.add(text.encode(), clock)
    return reports.take()


def seconds_after_boot(text, clock=BACKLOG):
    return [round(report.timestamp_seconds - BOOT, 3) for report in read(text, clock)]


@pytest.mark.parametrize("clock", [BACKLOG, LIVE], ids=["backlog", "live"])
@pytest.mark.parametrize(
    ("head", "expected"),
    [
        ("Dec 31 23:10:00 node kernel: ", [600.999]),
        ("Jan  1 00:00:00 node kernel: ", [3600.999]),
        ("Dec 31 23:10:00.250000 node kernel: [   17.000000] ", [600.25]),
        ("déc. 31 23:10:00 node kernel: ", [600.999]),
        ("12月 31 23:10:00 node kernel: ", [600.999]),
        ("[Wed Dec 31 23:10:00 2025] ", [600.999]),
        ("2025-12-31T17:10:00.5-05:00 node kernel: ", [600.5]),
        ("2025-12-31T18:40:00-0330 node kernel: ", [600.999]),
        ("2025-12-31T22:10:00,500000+00:00 ", [600.5]),
        ("Wed 2025-12-31 22:10:00 UTC node kernel: ", [600.999]),
        ("192.0.2.7: kern: warning: [2025-12-31T22:10:00.500000000Z]: ", [600.5]),
        (f"{BOOT + 600:.6f} node kernel: ", [600]),
        ("2028-01-01T00:00:00Z node kernel: ", [4 * 3600]),
        ("Dec 31 22:59:00 node kernel: ", []),
        ("Dec 11 23:10:00 node kernel: ", []),
        ("déc. 11 23:10:00 node kernel: ", []),
        ("Mar  1 23:10:00 node kernel: [  600.000000] ", []),
        ("[Tue Dec 31 23:10:00 2024] ", []),
    ],
)
def test_a_date_is_believed_and_one_from_before_the_boot_is_dropped(head, expected, clock):
    assert seconds_after_boot(head + XID, clock) == expected


@pytest.mark.parametrize(
    ("head", "expected"),
    [
        ("[  600.000000] ", 600),
        ("4,9,600000000,-;", 600),
        ("[99999.000000] ", 4 * 3600),
        ("", 4 * 3600),
        ("Dec 31 14:10:00 node kernel: [  600.000000] ", 600),  # the logger is in another time zone
    ],
)
def test_an_old_line_gets_its_stamp_but_is_no_later_than_the_file_and_a_new_one_is_now(head, expected):
    assert seconds_after_boot(head + XID) == [expected]
    assert seconds_after_boot(head + XID, LIVE) == [4 * 3600]


@pytest.mark.parametrize("clock", [BACKLOG, LIVE], ids=["backlog", "live"])
@pytest.mark.parametrize("head", ["", "[  600.000000] ", "[99999.000000] ", "Dec 31 23:10:00 node kernel: "])
def test_the_times_keep_the_order_of_the_lines(head, clock):
    first, load, second = read(f"{head}{XID}{head}NVRM: loading NVIDIA\n{head}{XID}", clock)
    assert (first.code, load.kind, second.code) == (119, "driver_loaded", 119)
    assert first.timestamp_seconds < load.timestamp_seconds < second.timestamp_seconds <= NOW


def test_a_long_storm_becomes_few_reports_that_keep_its_count_and_its_last_time():
    reports = read("".join(f"[{second}.000000] {XID}" for second in range(5000)))
    assert len(reports) <= 500
    assert (sum(report.times for report in reports), reports[-1].timestamp_seconds) == (5000, BOOT + 4999)


def test_a_file_that_has_not_changed_since_the_boot_is_of_an_earlier_one():
    assert read("[  600.000000] " + XID, LogClock(BOOT, BOOT, 0, BOOT - 60)) == []
