"""The machines that the stub simulates, and the real processes that it lists as users of their GPUs."""

import shutil
import statistics
import subprocess
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from nvgpu_exporter.recording.format import load_recording
from nvgpu_exporter.recording.verdict import call_times
from tests.support import stub


class Machine(NamedTuple):
    gpus: int = 8
    timed: bool = False
    """Each call takes its time. Without it, calls take none."""
    mig_instances: int = 0
    processes: int = 0
    own_owners: bool = False
    """Each process is another owner. Without it, they are all one."""
    serial: bool = False
    basic: bool = False
    idle: bool = False

    def __str__(self):
        parts = {
            "this machine's GPUs": not self.gpus,
            f"{self.gpus} GPU{'s' * (self.gpus > 1)}": self.gpus,
            f"{self.gpus * self.mig_instances} MIG instances": self.mig_instances,
            f"{self.processes} processes{' of as many owners' * self.own_owners}": self.processes,
            "timed calls" if self.timed else "instant calls": self.gpus,
            "one call at a time": self.serial,
            "a third of the readings": self.basic,
        }
        return ", ".join(text for text, applies in parts.items() if applies)

    def slow(self):
        return self._replace(timed=True)


REAL = Machine(gpus=0)
NODE = Machine()
IDLE, BUSY = Machine(idle=True), Machine(processes=8, own_owners=True)
MANY_GPUS = Machine(gpus=80)
MIG = Machine(mig_instances=7)
FEW_PROCESSES, MANY_PROCESSES = Machine(processes=50), Machine(processes=500)
SERIAL, BASIC = NODE.slow()._replace(serial=True), NODE.slow()._replace(basic=True)
GROWING = (NODE, MANY_GPUS, NODE.slow(), MANY_GPUS.slow(), FEW_PROCESSES, MANY_PROCESSES)
QUICK = (NODE, NODE.slow())
FULL = (
    Machine(gpus=1).slow(), NODE, NODE.slow(), SERIAL, BASIC, MANY_GPUS.slow(), MIG.slow(),
    FEW_PROCESSES, MANY_PROCESSES, MANY_PROCESSES._replace(own_owners=True),
)  # fmt: skip


def recorded_microseconds(path):
    """The median time of each function in a recording. A function that it lacks gets the median of those."""
    recording = load_recording(path)
    times = {
        each.function: each.median_microseconds
        for calls in (recording.survey, recording.calls)
        for each in call_times(calls)
    }
    return times | {"*": statistics.median(times.values() or [0])}


@contextmanager
def simulating(machine, folder, call_microseconds=None):
    """Gives the environment in which an exporter sees this machine. `folder` holds the stub."""
    if machine == REAL:
        yield {}
        return
    with ExitStack() as stack:
        pids = []
        for number in range(machine.processes):
            program = folder / f"job-{number if machine.own_owners else 0}"
            if not program.exists():
                program.symlink_to(shutil.which("sleep"))
            process = stack.enter_context(subprocess.Popen([program, "900"]))
            stack.callback(process.kill)
            pids.append(process.pid)
        yield stub.environment(
            folder,
            gpus=machine.gpus,
            mig_instances=machine.mig_instances,
            pids=pids,
            call_microseconds=(call_microseconds or stub.UNEVEN_MICROSECONDS) if machine.timed else None,
            idle=machine.idle,
            serial=machine.serial,
            basic=machine.basic,
            moving=True,
        )
