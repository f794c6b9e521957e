"""The program that copies the kernel log, on a pipe in place of the device. test_image.py runs it in its container."""

import os
from concurrent.futures import ThreadPoolExecutor

from deploy.container import copy_kernel_log
from tests.support.waiting import wait_for


def test_a_copy_replaces_the_last_one_whole_follows_the_log_and_ends_when_it_is_full(tmp_path, monkeypatch):
    monkeypatch.setattr(copy_kernel_log, "COPY", copy := tmp_path / "kmsg")
    monkeypatch.setattr(copy_kernel_log, "GROWTH_BYTES", 20)
    copy.write_bytes(b"the last copy\n")
    device, kernel = os.pipe2(os.O_NONBLOCK)
    with ThreadPoolExecutor() as pool, os.fdopen(kernel, "wb", buffering=0) as log, copy.open("rb") as held:
        log.write(b"4,1,1,-;before the start\n")
        copying = pool.submit(copy_kernel_log.copy_until_full, device)
        wait_for(lambda: copy.read_bytes() == b"4,1,1,-;before the start\n")
        assert held.read() == b"the last copy\n"
        log.write(b"4,2,2,-;later\n")
        wait_for(lambda: copy.read_bytes().endswith(b"later\n"))
        assert not copying.done()
        log.write(b"4,3,3,-;too much\n")
        copying.result(60)
    os.close(device)
    assert copy.read_bytes().count(b"\n") == 3
