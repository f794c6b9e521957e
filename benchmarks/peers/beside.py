"""This checkout beside an earlier commit, in one run: time in the driver, CPU and memory."""

import subprocess
import sys
import time
from contextlib import ExitStack
from typing import NamedTuple

from tests.support import stub

from . import machines, measures, process_usage
from .exporters import OUR_EXPORTER, ROOT, BenchmarkError, RunningExporter

RELEASE = "ce9aacd"
_MACHINES = {"idle": machines.IDLE.slow(), "busy": machines.BUSY.slow()}


class Row(NamedTuple):
    text: str
    then: float
    now: float
    most_times: float = 1
    most_added: float = 0

    @property
    def limit(self):
        return self.then * self.most_times + self.most_added


def _unpack(commit, folder):
    archive = subprocess.run(["git", "archive", commit, "nvgpu_exporter"], cwd=ROOT, capture_output=True, check=False)
    if archive.returncode:
        raise BenchmarkError(f"git has no commit {commit}: {archive.stderr.decode().strip()}")
    folder.mkdir()
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    subprocess.run([sys.executable, "-m", "compileall", "-q", "."], cwd=folder, check=True)  # as an install does
    return folder


def compare(commit, folder, call_microseconds, *, intervals, interval_seconds, rounds):
    """All four exporters run side by side, so that noise affects both commits equally."""
    programs = (OUR_EXPORTER._replace(name=commit, folder=_unpack(commit, folder / "earlier")), OUR_EXPORTER)
    running, counters = {}, {}
    with ExitStack() as stack:
        for load, machine in _MACHINES.items():
            environment = stack.enter_context(machines.simulating(machine, folder, call_microseconds))
            for side, program in enumerate(programs):
                counters[load, side] = folder / f"calls-{load}-{side}"
                counted = environment | {"NVML_STUB_COUNTER_FILE": str(counters[load, side])}
                running[load, side] = stack.enter_context(RunningExporter(program, counted))

        def totals():
            return {key: (stub.seconds_in_calls(counters[key]), each.cpu_seconds()) for key, each in running.items()}

        for _ in range(measures.WARM_UP_ROUNDS):
            measures.scrape_each(running.values())
        # At the real interval, so that what an exporter does by the clock counts as much as it does in use.
        before, began = totals(), time.monotonic()
        for number in range(1, intervals + 1):
            time.sleep(max(0, began + number * interval_seconds - time.monotonic()))
            measures.scrape_each(running.values())
        after = totals()
        busy = [running["busy", side] for side in (0, 1)]
        turns = [measures.scrape_each(busy) for _ in range(rounds)]
        for exporter in running.values():
            exporter.assert_all_counted()
        mebibytes = [process_usage.memory_bytes(exporter.pids, "Rss") / 2**20 for exporter in busy]

    def milliseconds(load, part):
        return [(after[load, side][part] - before[load, side][part]) / intervals * 1e3 for side in (0, 1)]

    back_to_back = [sum(turn[side][1] for turn in turns) / rounds * 1e3 for side in (0, 1)]
    return [
        Row("Time in the driver for a scrape, idle GPUs, ms", *milliseconds("idle", 0), most_times=0.65),
        Row("Time in the driver for a scrape, busy GPUs, ms", *milliseconds("busy", 0), most_times=0.85),
        Row("CPU a scrape, one after another, ms", *back_to_back),
        Row(f"CPU for {interval_seconds:g} s with one scrape, ms", *milliseconds("busy", 1)),
        Row("Memory of both processes, MiB", *mebibytes, most_added=5),
    ]
