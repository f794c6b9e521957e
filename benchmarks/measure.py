"""What `measure` costs a run: time in the driver, the delay of its start, and memory."""

import argparse
import json
import logging
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from nvgpu_exporter.health.problems import Now
from nvgpu_exporter.measuring.result import Ending
from nvgpu_exporter.settings.monitor import SamplerSettings
from nvgpu_exporter.wiring.measuring import open_meter
from tests.support import gpu_job, stub
from tests.support.exporter import COMMAND, environment

_PAGE = Path(__file__).parents[1] / "docs/performance.md"
_WEEK_SECONDS = 7 * 86400
_MOST_DRIVER_RATIO, _MOST_START_SECONDS, _MOST_GROWTH_MEBIBYTES = 0.01, 1.0, 1.0
_NODES = {
    # The GPUs of the node, those of the run, and those of a neighbour.
    "1 GPU of 1": (1, [0], []),
    "8 GPUs of 8": (8, list(range(8)), []),
    "1 GPU of 8, the others idle": (8, [0], []),
    "1 GPU of 8, a neighbour on all 8": (8, [0], list(range(8))),
}
_JOB = """
contexts, end = [Context(gpu, 1, waits=False) for gpu in {gpus}], time.monotonic() + {seconds}
while time.monotonic() < end:
    time.sleep(0.1)
    for context in contexts:
        context.hold(10 + time.monotonic() % 7, waits=False)
"""


def _variables(library, folder, gpus):
    options = {"call_microseconds": stub.UNEVEN_MICROSECONDS, "counter_file": Path(folder, "counter")}
    return environment(gpu_job.environment(library, Path(folder), gpus=gpus, **options))


def driver_ratio(library, node, seconds):
    """For each GPU in use, with the reads at both ends. Memory never rests, so the most lists are asked for."""
    count, used, neighbours = node
    with tempfile.TemporaryDirectory() as folder:
        variables = _variables(library, folder, count)
        with subprocess.Popen(gpu_job.command(_JOB.format(gpus=neighbours, seconds=seconds)), env=variables):
            job = gpu_job.command(_JOB.format(gpus=used, seconds=seconds))
            command = [*COMMAND, "measure", "--format", "json", "--", *job]
            found = json.loads(subprocess.run(command, env=variables, check=True, capture_output=True).stderr)
        assert [gpu["index"] for gpu in found["gpus"]] == used, found
        return stub.seconds_in_calls(Path(folder, "counter")) / found["seconds"] / len(used)


def start_seconds(library):
    with tempfile.TemporaryDirectory() as folder:
        variables = _variables(library, folder, 8) | {"NVML_STUB_OPEN_MICROSECONDS": "100000"}
        began, command = time.time(), [*COMMAND, "measure", "--", "date", "+%s.%N"]
        return float(subprocess.run(command, env=variables, check=True, capture_output=True).stdout) - began


def _mebibytes():
    """Of this process and its worker."""
    children = [pid for task in Path("/proc/self/task").iterdir() for pid in (task / "children").read_text().split()]
    workers = [pid for pid in children if b"isolation.worker" in Path(f"/proc/{pid}/cmdline").read_bytes()]
    pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in ("self", *workers))
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def week_mebibytes(library, reads):
    """After a minute, half a week and a week, on a clock that jumps. Every tenth read has a new process."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(gpu_job.environment(library, Path(folder), gpus=2))
        steps, sizes, process, context = [0.2] * 300 + [(_WEEK_SECONDS - 60) / reads] * reads, [], None, None
        done, now = 0, Now(0.0, time.time())

        def wait(_):
            nonlocal done, now, process, context
            if done in (300, 300 + reads // 2, len(steps)):
                sizes.append(_mebibytes())
            if process and (done % 10 == 0 or done == len(steps)):
                context.close()
                process.communicate()
                for path in Path(folder).glob(f"*-0-{process.pid}*"):
                    path.unlink()
            if done == len(steps):
                return Ending(now.at)
            if done % 10 == 0:
                process = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
                context = gpu_job.Context(0, 1 + done % 7, process.pid, waits=False)
            done, now = done + 1, Now(now.at + steps[done], now.unix_seconds)
            return None

        with open_meter(SamplerSettings(), os.getpid(), lambda: now) as meter:
            meter.prepare()
            run = meter.follow(now, os.getpid(), wait)
    assert round(run.seconds) == _WEEK_SECONDS, run
    assert run.gpus[0].utilization_ratio == 0.8, run
    return sizes


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="of each run whose time in the driver is counted")
    parser.add_argument("--reads", type=int, default=3000, help="that stand for the week")
    parser.add_argument("--write", action="store_true", help=f"put the table into docs/{_PAGE.name}")
    options = parser.parse_args(arguments)
    logging.disable()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(_NODES)) as pool:
        library = gpu_job.build(Path(folder))
        start = median(start_seconds(library) for _ in range(5))
        ratios = {name: pool.submit(driver_ratio, library, node, options.seconds) for name, node in _NODES.items()}
        minute, half, week = week_mebibytes(library, options.reads)
        ratios = {name: future.result() for name, future in ratios.items()}
    rows = [
        *(
            (f"time in the driver for each GPU in use: {name}", f"{ratio:.2%}", "under 1%", ratio < _MOST_DRIVER_RATIO)
            for name, ratio in ratios.items()
        ),
        ("until the command starts, with 8 GPUs", f"{start:.2f} s", "under 1 s", start < _MOST_START_SECONDS),
        (
            "memory after a minute, half a week and a week",
            f"{minute:.1f}, {half:.1f} and {week:.1f} MiB",
            "within 1 MiB",
            week - minute <= _MOST_GROWTH_MEBIBYTES,
        ),
    ]
    lines = [
        f"| {name} | {figure} | {target}: {'met' if is_met else 'MISSED'} |" for name, figure, target, is_met in rows
    ]
    table = "\n".join(["| figure | measured | target |", "| --- | ---: | --- |", *lines, ""])
    print(table)
    if options.write:
        between_marks = re.compile(r"(?<=<!-- measure -->\n).*(?=<!-- end of measure -->)", re.DOTALL)
        _PAGE.write_text(between_marks.sub(lambda _: table, _PAGE.read_text()))
    return int(not all(is_met for *_, is_met in rows))


if __name__ == "__main__":
    sys.exit(main())
