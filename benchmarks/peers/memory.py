"""Whether memory levels off over many scrapes, with a new job in each."""

import shutil
import sys
import time
from typing import NamedTuple

from tests.support import stub

from . import process_usage
from .exporters import OUR_EXPORTER, BenchmarkError, RunningExporter

_GPUS = 8
_FIRST_PID = 4_100_000  # of the stub's made-up processes
_MARKS = 10
MOST_GROWTH_MEBIBYTES = 1.0
"""In the second half of the run."""
# A job's totals stay for 20 scrapes, as they do by default at the real interval.
_FLAGS = ("--workloads.linger", "1s")


class Mark(NamedTuple):
    scrapes: int
    seconds: float
    server_mebibytes: float
    worker_mebibytes: float

    @property
    def mebibytes(self):
        return self.server_mebibytes + self.worker_mebibytes


def start_job(procfs, number):
    """In a made-up /proc, a Slurm job takes the place of an earlier one. Gives the job's label."""
    pid, draft = _FIRST_PID + number % _GPUS, procfs / "new"
    files = {
        "stat": f"{pid} (train) S 1 1 1 0 -1 0 {'0 ' * 12}{number + 1} 0 0\n",
        "status": f"Uid:\t{20_000 + number % 50}\t0\t0\t0\n",
        "cgroup": f"0::/system.slice/slurmstepd.scope/job_{number + 1}/step_0/user/task_0\n",
    }
    draft.mkdir(parents=True)
    for name, text in files.items():
        (draft / name).write_text(text)
    shutil.rmtree(procfs / str(pid), ignore_errors=True)
    draft.rename(procfs / str(pid))
    return f'slurm_job="{number + 1}"'


def measure(folder, scrapes):
    procfs, marks, seen = folder / "proc", [], 0
    for number in range(_GPUS):
        start_job(procfs, number)
    flags = (*_FLAGS, "--path.procfs", str(procfs), "--workloads.labels", "user,command,slurm_job")
    program = OUR_EXPORTER._replace(command=(*OUR_EXPORTER.command, *flags))
    with RunningExporter(program, stub.environment(folder, gpus=_GPUS, processes=_GPUS, moving=True)) as exporter:
        began = time.monotonic()
        for done in range(1, scrapes + 1):
            label = start_job(procfs, _GPUS + done)
            seen += any(label in line for line in exporter.scrape().series)
            if done * _MARKS // scrapes > len(marks):
                parts = (exporter.pids[:1], exporter.pids[1:])
                sizes = (process_usage.memory_bytes(pids, "Rss") / 2**20 for pids in parts)
                marks.append(Mark(done, time.monotonic() - began, *sizes))
                print(f"measuring: {marks[-1].mebibytes:.1f} MiB after {done} scrapes", file=sys.stderr)
        exporter.assert_all_counted()
    if seen < scrapes * 0.9:
        raise BenchmarkError(f"only {seen} of {scrapes} scrapes showed their new job")
    return marks
