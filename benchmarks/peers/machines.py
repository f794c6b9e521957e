"""The machines that the stub simulates, and the real processes that it lists as users of their GPUs."""

import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from tests.support import stub

LATENCY_MICROSECONDS = 200


class Machine(NamedTuple):
    gpus: int = 8
    latency_microseconds: int = 0
    mig_instances: int = 0
    processes: int = 0
    own_owners: bool = False
    """Each process is another owner. Without it, they are all one."""
    serial: bool = False
    basic: bool = False

    def __str__(self):
        parts = {
            "this machine's GPUs": not self.gpus,
            f"{self.gpus} GPU{'s' * (self.gpus > 1)}": self.gpus,
            f"{self.gpus * self.mig_instances} MIG instances": self.mig_instances,
            f"{self.processes} processes{' of as many owners' * self.own_owners}": self.processes,
            f"{self.latency_microseconds} µs": self.gpus,
            "one call at a time": self.serial,
            "a third of the readings": self.basic,
        }
        return ", ".join(text for text, applies in parts.items() if applies)

    def slow(self):
        return self._replace(latency_microseconds=LATENCY_MICROSECONDS)


REAL = Machine(gpus=0)
NODE = Machine()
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


@contextmanager
def simulating(machine, folder):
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
            latency_microseconds=machine.latency_microseconds,
            serial=machine.serial,
            basic=machine.basic,
            moving=True,
        )
