"""No line of the kernel log is lost, and none is counted twice: while it is followed, and from one run to the next."""

import gzip
import os
import threading
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from nvgpu_exporter.host import kernel_log, kernel_reader
from nvgpu_exporter.host.kernel_cursor import KernelLogCursor
from nvgpu_exporter.host.kernel_log import KernelLog
from tests.support.waiting import wait_for

XID = "NVRM: Xid (PCI:0000:3b:00): {}, pid=7, name=python\n"
BOOT = "[    0.000000] Linux version 6.8.0-55-generic (buildd@host)\n"


def line(code, seconds_since_boot=1):
    return f"[{seconds_since_boot:12.6f}] " + XID.format(code)


def record(sequence, code, seconds_since_boot=1):
    return f"4,{sequence},{int(seconds_since_boot * 1e6)},-;" + XID.format(code)


def append(path, text):
    with path.open("a") as file:
        file.write(text)


class Run:
    """One run of an exporter."""

    def __init__(self, path, since=None, boot_id="boot-1"):
        self.reports, self.live, self.cursor = [], [], None
        self.log = KernelLog(path, self.report, boot_id, since)

    def report(self, reports, cursor, is_live):
        self.cursor = cursor
        self.live += [is_live] * len(reports)
        self.reports += reports

    @property
    def counts(self):
        return Counter(report.code for report in self.reports for _ in range(report.times))

    def close(self):
        self.log.close()
        return self


@pytest.fixture(autouse=True)
def _quick_polls(monkeypatch):
    for module in (kernel_log, kernel_reader):
        monkeypatch.setattr(module, "FILE_POLL_SECONDS", 0.01)
        monkeypatch.setattr(module, "PAUSE_SECONDS", 0.01)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "kern.log").touch()
    return tmp_path / "kern.log"


@pytest.fixture
def follow(servers):
    return lambda *arguments: servers.enter_context(closing(Run(*arguments)))


def test_old_lines_count_and_each_new_one_does_through_long_lines_and_half_lines(path, follow):
    path.write_text(line(48))
    run = follow(path)
    assert (run.counts, run.live, run.log.up, run.log.is_searching) == ({48: 1}, [False], True, False)
    began = time.time()
    append(path, line(48) + "x" * 300_000 + "\n" + line(48) + line(119)[:-24])
    wait_for(lambda: run.counts[48] == 3)
    append(path, line(119)[-24:])
    wait_for(lambda: run.counts[119])
    assert run.counts == {48: 3, 119: 1}
    assert all(run.live[1:])
    assert run.reports[1].timestamp_seconds >= began


def test_a_late_line_in_the_old_file_of_a_rotation_counts(path, follow):
    run = follow(path)
    old = path.rename(path.with_suffix(".log.1"))
    path.write_text(line(13))
    wait_for(lambda: run.counts[13])
    append(old, line(79))
    wait_for(lambda: run.counts[79])
    assert follow(path, run.close().cursor).counts == {}


def test_lines_that_a_copy_took_away_before_we_read_them_count(path, follow):
    path.write_text(line(13))
    run = follow(path)
    path.with_suffix(".log.1").write_text(line(13) + line(79, 2))
    path.write_text("\0" * 500 + line(31, 3))
    wait_for(lambda: run.counts[31])
    assert run.counts == {13: 1, 79: 1, 31: 1}


@pytest.mark.parametrize("is_running", [True, False], ids=["running", "stopped"])
@pytest.mark.parametrize("lines", [2, 100])
@pytest.mark.parametrize("way", ["truncates", "replaces", "appends"])
def test_a_writer_that_starts_again_adds_only_its_new_lines(path, follow, way, lines, is_running):
    old = "".join(line(119, 1 + n / 1000) for n in range(lines))
    path.write_text(BOOT + old)
    run = first = follow(path)
    if not is_running:
        first.close()
    if way == "truncates":
        path.write_text(old + line(48, 2))
    elif way == "replaces":
        path.with_name("new").write_text(old + line(48, 2))
        path.with_name("new").rename(path)
    else:
        append(path, BOOT + old + line(48, 2))
    if not is_running:
        run = follow(path, first.cursor)
    wait_for(lambda: run.counts[48])
    assert sum((each.counts for each in {first, run}), Counter()) == {119: lines, 48: 1}


@pytest.mark.parametrize(
    ("before", "after", "boot_id", "codes"),
    [
        (line(13), line(13), "boot-1", []),
        (line(13), line(13) + line(13), "boot-1", [13]),
        (line(13) + line(48)[:50], line(13) + line(48), "boot-1", [48]),
        (line(13), line(31) + line(48), "boot-1", [31, 48]),
        (line(13), line(13) + line(79) + BOOT + line(48), "boot-2", [48]),
        (line(13), line(13), "boot-2", []),
        (line(13), BOOT + line(13), "boot-2", [13]),
        (record(7, 13), record(6, 31) + record(7, 13) + record(8, 48), "boot-1", [48]),
        (record(7, 13), record(3, 48), "boot-2", [48]),
    ],
    ids=[
        "nothing new", "a new line", "half a line", "rotated", "a reboot", "a reboot and nothing new",
        "the same fault after a reboot", "records", "records after a reboot",
    ],
)  # fmt: skip
def test_a_file_is_read_on_from_the_cursor(path, before, after, boot_id, codes):
    path.write_text(before)
    cursor = Run(path).close().cursor
    path.write_text(after)
    run = Run(path, cursor, boot_id).close()
    assert list(run.counts.elements()) == codes
    assert Run(path, run.cursor, boot_id).close().counts == {}


def test_files_that_were_rotated_while_nobody_looked_are_read(path):
    path.write_text(line(13))
    cursor = Run(path).close().cursor
    for age, name, data in [
        (time.time() - 86400, "kern.log.3", line(95).encode()),
        (0.2, "kern.log.2.gz", gzip.compress((line(13) + line(79, 2)).encode())),
        (0.1, "kern.log.1", line(48, 3).encode()),
    ]:
        path.with_name(name).write_bytes(data)
        os.utime(path.with_name(name), (0, time.time() - age))
    path.write_text(line(31, 4))
    assert list(Run(path, cursor).close().counts.elements()) == [79, 48, 31]
    assert list(Run(path).close().counts.elements()) == [13, 79, 48, 31]


def test_a_line_from_between_two_runs_is_dated_between_them_whatever_its_stamp(path):
    began = time.time()
    cursor = Run(path).close().cursor
    append(path, line(48, 1) + line(79, 99_999_999))
    os.utime(path, (0, written := time.time()))
    first, second = Run(path, cursor).close().reports
    assert began < first.timestamp_seconds < second.timestamp_seconds <= written + 1e-6


@pytest.mark.parametrize("earlier", ["", line(13)])
@pytest.mark.parametrize("set_forward_seconds", [30, 10**8])
def test_a_clock_that_was_set_forward_between_two_runs_does_not_age_a_line(path, earlier, set_forward_seconds):
    """Or an earlier repair would seem to have followed it."""
    path.write_text(earlier)
    cursor, began = Run(path).close().cursor, time.time()
    append(path, line(48, time.monotonic()))
    os.utime(path, (0, time.time() - set_forward_seconds))
    (report,) = Run(path, cursor).close().reports
    assert began - 1 < report.timestamp_seconds <= time.time()


def test_a_source_that_replays_all_its_records_gives_only_the_new_ones_with_their_own_times(tmp_path):
    os.mkfifo(tmp_path / "kmsg")
    writer = os.open(tmp_path / "kmsg", os.O_RDWR)
    os.write(writer, (record(7, 13) + record(8, 48, 2) + record(9, 48, 7)).encode())
    run = Run(tmp_path / "kmsg", KernelLogCursor("boot-1", 7)).close()
    os.close(writer)
    first, second = run.reports
    assert (first.code, second.code, run.cursor.sequence) == (48, 48, 9)
    assert second.timestamp_seconds - first.timestamp_seconds == pytest.approx(5, abs=0.01)


def test_a_storm_through_a_pipe_is_counted_and_the_pipe_outlives_its_writers(tmp_path, follow):
    os.mkfifo(tmp_path / "kmsg")
    run = follow(tmp_path / "kmsg")
    append(tmp_path / "kmsg", record(1, 13) * 5000)
    append(tmp_path / "kmsg", record(1, 79))
    wait_for(lambda: run.counts[79])
    assert (run.counts, run.log.up) == ({13: 5000, 79: 1}, True)
    assert not run.close().log.up


@pytest.mark.parametrize(
    ("text", "is_new"),
    [(record(9, 79), True), (BOOT + line(79), False), ("6,8,1,-;usb 1-1: new device\n" * 2000 + record(9, 79), False)],
    ids=["new lines", "a whole boot", "a full buffer"],
)
def test_a_missing_file_is_down_until_it_appears_and_a_copy_of_the_buffer_keeps_its_times(path, follow, text, is_new):
    path.unlink()
    began = time.time()
    run = follow(path)
    assert (run.log.up, run.log.is_searching) == (False, False)
    assert "No such file or directory" in run.log.cause
    path.with_name("new").write_text(text)
    path.with_name("new").rename(path)
    wait_for(lambda: run.log.up)
    assert (run.counts, run.log.cause, run.reports[0].timestamp_seconds > began - 1) == ({79: 1}, "", is_new)


@pytest.mark.parametrize("name", ["/", os.devnull])  # some container runtimes mask the device
def test_what_is_no_log_is_down(name, follow):
    run = follow(Path(name))
    assert (run.log.up, run.log.is_searching, run.cursor) == (False, False, None)
    assert name in run.log.cause


def test_after_an_exception_the_log_is_down_and_its_lines_are_read_again(path, servers):
    is_broken, codes = threading.Event(), []

    def report(reports, *_):
        if is_broken.is_set():
            raise ZeroDivisionError
        codes.extend(report.code for report in reports)

    path.write_text(line(13))
    log = servers.enter_context(closing(KernelLog(path, report, "boot-1")))
    is_broken.set()
    append(path, line(79))
    wait_for(lambda: not log.up)
    assert "ZeroDivisionError" in log.cause
    is_broken.clear()
    wait_for(lambda: log.up)
    assert codes == [13, 79]


@pytest.mark.parametrize("is_stopped", [False, True])
def test_a_hung_file_does_not_hold_the_start_and_half_a_search_leaves_no_cursor(path, follow, monkeypatch, is_stopped):
    disk_returns, pread = threading.Event(), os.pread
    monkeypatch.setattr(kernel_log, "_START_SECONDS", 0.01)
    monkeypatch.setattr(os, "pread", lambda *arguments: disk_returns.wait() and pread(*arguments))
    path.write_text(line(79))
    run = follow(path)
    assert (run.log.up, run.log.is_searching, run.cursor) == (False, True, None)
    if is_stopped:
        run.close()
    disk_returns.set()
    wait_for(lambda: not run.log._thread.is_alive() if is_stopped else run.log.up)
    assert (run.counts, run.cursor is None) == (({}, True) if is_stopped else ({79: 1}, False))


def test_a_file_that_hangs_later_is_down_until_it_answers_and_a_quiet_pipe_is_not(path, follow, monkeypatch):
    disk_returns, pread = threading.Event(), os.pread
    monkeypatch.setattr(kernel_log, "_HUNG_SECONDS", 0.2)
    os.mkfifo(pipe := path.with_name("pipe"))
    quiet, run = follow(pipe), follow(path)
    monkeypatch.setattr(os, "pread", lambda *arguments: disk_returns.wait() and pread(*arguments))
    append(path, line(79))
    wait_for(lambda: "does not answer" in run.log.cause)
    assert quiet.log.up
    disk_returns.set()
    wait_for(lambda: run.log.up and run.counts == {79: 1})
