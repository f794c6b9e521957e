"""Counts and times each NVML call of a read: `python -m benchmarks.peers.call_times [--demo]`.

The production reader runs in this process, on one GPU at a time, so that no call waits behind another of ours.
"""

import statistics
import sys
import time
from collections import defaultdict

import pynvml as nvml

from nvgpu_exporter.catalogue import GROUPS_ON
from nvgpu_exporter.model.messages import ReadRequest, Setup
from nvgpu_exporter.nvml.node import NodeReader
from nvgpu_exporter.sim.demo import demo_machine
from nvgpu_exporter.sim.library import install
from nvgpu_exporter.sim.simulation import Simulation

READS = 5
_BUDGET_SECONDS = 60
_PAUSE_SECONDS = 0.25  # GPM and the sample buffers have nothing new any sooner


def _time_calls(seconds_by_name):
    find = nvml._nvmlGetFunctionPointer

    def timed(name):
        function = find(name)

        def call(*arguments):
            began = time.perf_counter()
            code = function(*arguments)
            seconds_by_name[name].append(time.perf_counter() - began)
            return code

        return function if "EventSetWait" in name else call

    nvml._nvmlGetFunctionPointer = timed


def measure():
    """The times of each function, while the driver was opened and in the later reads."""
    seconds_by_name = defaultdict(list)
    _time_calls(seconds_by_name)
    reader = NodeReader(Setup(frozenset(GROUPS_ON), _BUDGET_SECONDS), lambda message: None)
    driver = reader.answer(ReadRequest(None)).driver
    if driver.device_count is None:
        sys.exit(f"benchmarks/run: {driver.cause}")
    opening = dict(seconds_by_name)
    for number in range(1 + READS):
        if number <= 1:  # the first read also finds out what is unsupported
            seconds_by_name.clear()
        reader.answer(ReadRequest(time.monotonic() + _BUDGET_SECONDS, trace=True))
        time.sleep(_PAUSE_SECONDS)
    reads = dict(seconds_by_name)
    seconds_by_name.clear()
    reader.close()
    return opening, reads


def _rows(seconds_by_name, repeats):
    for name, seconds in sorted(seconds_by_name.items(), key=lambda pair: -sum(pair[1])):
        figures = (len(seconds) / repeats, statistics.median(seconds) * 1e3, max(seconds) * 1e3)
        yield f"| {name} | {' | '.join(f'{figure:.3g}' for figure in figures)} |"


def main():
    if "--demo" in sys.argv:
        install(Simulation(demo_machine("node"), [], None, time.time()).scenario())
    opening, reads = measure()
    head = "| call | times | median, ms | longest, ms |\n| --- | ---: | ---: | ---: |"
    print(f"### NVML calls while opening\n\n{head}", *_rows(opening, 1), sep="\n")
    print(f"\n### NVML calls in a read: {sum(map(len, reads.values())) / READS:.0f}\n\n{head}")
    print(*_rows(reads, READS), sep="\n")


if __name__ == "__main__":
    main()
