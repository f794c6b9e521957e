import os
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nvgpu_exporter.health.kernel_log import KernelLog, parse_xid
from tests.support.waiting import wait_for

MESSAGE = "NVRM: Xid (PCI:0000:3b:00): 79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus."


def record(code):
    return f"4,1802,812000000,-;NVRM: Xid (PCI:0000:3b:00): {code}, pid=7, name=python\n".encode()


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


@pytest.fixture
def follow(servers):
    def start(path):
        counts = Counter()
        log = KernelLog(path, lambda event: counts.update({event.code: event.times}))
        return servers.enter_context(closing(log)), counts

    return start


@pytest.mark.parametrize(
    "line",
    [
        MESSAGE,
        f"4,1802,812000000,-;{MESSAGE}",
        f"4,1802,812000000,-,caller=T77;{MESSAGE}",
        f"[  812.000000] {MESSAGE}",
        f"<4>[  812.000000] {MESSAGE}",
        f"[Mon Sep 14 04:48:45 2026] {MESSAGE}",
        f"Sep 19 10:30:06 node-7 kernel: [  812.000000] {MESSAGE}\r",
        f"2026-09-19T10:30:06.1+00:00 node-7 kernel: {MESSAGE}",
        f"2026-09-19T10:30:06.1+00:00 node-7 kernel: [  812.000000][   T77] {MESSAGE}",
        f"Sep 19 10:30:06 node-7 kernel: [  812.000000] [    C3] {MESSAGE}",
        f"déc. 19 10:30:06 node-7 kernel: {MESSAGE}",
        f"[  812.000000] node-7 kernel: {MESSAGE}",
        f"Sep 19 10:30:06 node-7 kern.warn kernel: [  812.000000] {MESSAGE}",
        f"<4>1 2026-09-19T10:30:06.1+00:00 node-7 kernel - - - [  812.000000] {MESSAGE}",
        f"2026-09-19T10:30:06,100000+00:00 {MESSAGE}",
        f"kern  :warn  : [  812.000000] {MESSAGE}",
        f"192.0.2.7: kern: warning: [2026-09-19T10:30:06.505406921Z]: {MESSAGE}",
        "NVRM: Xid (PCI:0000:3b:00 GPU-I:05 GPU-CI:00): 79, pid=7",
        "NVRM: Xid (0000:3b:00): 79, GPU has fallen off the bus.",
        "NVRM: Xid (PCI:0000:3b:00 GPU-I:05): 79, pid=7",
    ],
)
def test_an_xid_is_read_in_each_form_of_the_log(line):
    assert parse_xid(line.encode()) == ("0000:3b:00", 79)


@pytest.mark.parametrize(
    "line",
    [
        "4,1803,812000001,-;NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.",
        "4,1803,812000001,-;nvidia-nvswitch3: SXid (PCI:0000:3b:00.0): 12028, Non-fatal",
        f'5,1803,812000001,-;audit: apparmor="DENIED" name="/tmp/{MESSAGE}"',
        f'5,1803,812000001,-;audit: apparmor="DENIED" name="/tmp/ kernel: {MESSAGE}"',
        f"4,1803,812000001,-;process '/tmp/a kernel: {MESSAGE}' started with executable stack",
        f"[  812.000000] process '/tmp/a kernel: {MESSAGE}' started with executable stack",
        f"4,1803,812000001,-;a kernel: {MESSAGE}",
        "3,1803,812000001,-;NVRM: The NVIDIA GPU 0000:3b:00.0\\x0aNVRM: fallen off the bus and is not responding",
        # Written at any later time, when the events have long told of the same Xids.
        f"Sep 19 10:30:06 node-7 kernel: message repeated 8 times: [ {MESSAGE}]",
        f"Sep 19 10:30:06 node-7 mallory[77]: kernel: {MESSAGE}",
    ],
)
def test_other_lines_and_quoted_xids_are_not_counted(line):
    assert parse_xid(line.encode()) is None


@given(st.binary(max_size=200), st.integers(0, len(MESSAGE)))
def test_no_damaged_line_breaks_the_parser(junk, position):
    found = parse_xid(MESSAGE[:position].encode() + junk + MESSAGE[position:].encode())
    assert found is None or 0 <= found[1] < 10_000


def test_only_new_lines_count_through_half_lines_rotation_and_truncation(tmp_path, follow):
    path = tmp_path / "kern.log"
    path.write_bytes(record(48))
    log, counts = follow(path)
    append(path, record(13) + b"\xff" * 300_000 + b"\n" + record(13) + record(119)[:-24])
    wait_for(lambda: counts[13] == 2)
    append(path, record(119)[-24:])
    wait_for(lambda: counts[119])
    path.rename(tmp_path / "kern.log.1")
    path.write_bytes(record(31) * 2)
    wait_for(lambda: counts[31] == 2)
    path.write_bytes(record(43))
    wait_for(lambda: counts[43])
    assert (counts, log.up) == ({13: 2, 119: 1, 31: 2, 43: 1}, True)


def test_a_storm_through_a_pipe_is_counted_and_the_pipe_outlives_its_writers(tmp_path, follow):
    os.mkfifo(tmp_path / "kmsg")
    log, counts = follow(tmp_path / "kmsg")
    append(tmp_path / "kmsg", record(13) * 5000)
    append(tmp_path / "kmsg", record(79))
    wait_for(lambda: counts[79])
    assert (counts, log.up) == ({13: 5000, 79: 1}, True)
    log.close()
    wait_for(lambda: not log.up)


def test_a_missing_file_is_down_until_it_appears(tmp_path, follow, caplog):
    caplog.set_level("INFO")
    log, counts = follow(tmp_path / "kern.log")
    assert not log.up
    assert "No such file or directory" in caplog.text
    append(tmp_path / "kern.log", record(79))
    wait_for(lambda: counts[79])
    assert log.up


def test_what_is_no_log_is_down(tmp_path, follow):
    assert not follow(tmp_path)[0].up
    masked, _ = follow(Path(os.devnull))  # as some container runtimes mask the device
    wait_for(lambda: not masked.up)
