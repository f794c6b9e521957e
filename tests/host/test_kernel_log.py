import os
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from nvgpu_exporter.host.kernel_log import KernelLog
from tests.support.waiting import wait_for


def record(code):
    return f"4,1802,812000000,-;NVRM: Xid (PCI:0000:3b:00): {code}, pid=7, name=python\n".encode()


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


@pytest.fixture
def follow(servers):
    def start(path):
        counts = Counter()
        log = KernelLog(path, lambda events, *_: [counts.update({event.code: event.times}) for event in events])
        return servers.enter_context(closing(log)), counts

    return start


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
