import logging
import os
from pathlib import Path

from nvgpu_exporter.runtime.logs import QueuedLogHandler
from tests.support.waiting import wait_for


def write(handler, text):
    handler.handle(logging.LogRecord("test", logging.INFO, "", 0, text, (), None))


def test_each_line_is_either_written_whole_and_in_order_or_counted():
    read_end, write_end = os.pipe()
    handler = QueuedLogHandler(write_end)
    for number in range(1000):
        write(handler, f"{number} {'x' * 1000}")
    assert 0 < handler.dropped_lines < 1000
    with os.fdopen(read_end) as reader:
        numbers = [int(reader.readline().split()[0]) for _ in range(1000 - handler.dropped_lines)]
        assert numbers == sorted(set(numbers))
        assert reader.readline().startswith(f"{handler.dropped_lines} log lines were dropped")
        write(handler, "not UTF-8: \udcff")
        assert reader.readline() == "not UTF-8: \\udcff\n"
    os.close(write_end)


def test_a_line_that_cannot_be_written_is_counted():
    with Path("/dev/full").open("wb") as full:
        handler = QueuedLogHandler(full.fileno())
        write(handler, "lost")
        wait_for(lambda: handler.dropped_lines == 1)
