"""What a start finds in the kernel log, after the cursor that the last run saved."""

import os
import time
from contextlib import closing

import pytest

from nvgpu_exporter.host.kernel_cursor import KernelLogCursor
from nvgpu_exporter.host.kernel_log import KernelLog

XID = "NVRM: Xid (PCI:0000:3b:00): {}, pid=7, name=python\n"
BOOT = "Mar  1 04:00:00 node-a kernel: [    0.000000] Linux version 6.8.0-55-generic (buildd@host)\n"


def syslog(code):
    return "Mar  1 03:00:00 node-a kernel: " + XID.format(code)


def record(sequence, code, seconds_since_boot=1):
    return f"4,{sequence},{int(seconds_since_boot * 1e6)},-;" + XID.format(code)


def catch_up(path, since, boot_id="boot-1"):
    calls = []
    with closing(KernelLog(path, lambda *call: calls.append(call), boot_id, since)):
        events, cursor, is_live = calls[0]
    assert not is_live
    return events, cursor


@pytest.mark.parametrize(
    ("before", "after", "boot_id", "codes"),
    [
        (syslog(13), syslog(13), "boot-1", []),
        (syslog(13), syslog(13) + syslog(48), "boot-1", [48]),
        (syslog(13) + syslog(48)[:50], syslog(13) + syslog(48), "boot-1", [48]),
        (syslog(13), syslog(31) + syslog(48), "boot-1", [31, 48]),
        (syslog(13), syslog(13) + syslog(79) + BOOT + syslog(48), "boot-2", [48]),
        (record(7, 13), record(6, 31) + record(7, 13) + record(8, 48), "boot-1", [48]),
        (record(7, 13), record(3, 48), "boot-2", [48]),
    ],
    ids=["nothing new", "a new line", "half a line", "rotated", "a reboot", "records", "records after a reboot"],
)
def test_a_file_is_read_on_from_the_cursor(tmp_path, before, after, boot_id, codes):
    path = tmp_path / "kern.log"
    path.write_text(before)
    _, cursor = catch_up(path, KernelLogCursor())
    path.write_text(after)
    events, cursor = catch_up(path, cursor, boot_id)
    assert [event.code for event in events] == codes
    assert catch_up(path, cursor, boot_id)[0] == []


def test_a_source_that_replays_all_its_records_gives_only_the_new_ones_with_their_own_times(tmp_path):
    os.mkfifo(tmp_path / "kmsg")
    writer = os.open(tmp_path / "kmsg", os.O_RDWR)
    uptime_seconds = time.monotonic()
    lines = record(7, 13) + record(8, 48, uptime_seconds - 20) + record(9, 48, uptime_seconds - 5)
    os.write(writer, lines.encode())
    events, cursor = catch_up(tmp_path / "kmsg", KernelLogCursor("boot-1", 7))
    os.close(writer)
    first, second = events
    assert (first.code, second.code, cursor) == (48, 48, KernelLogCursor("boot-1", 9))
    assert second.timestamp_seconds - first.timestamp_seconds == pytest.approx(15, abs=0.01)
