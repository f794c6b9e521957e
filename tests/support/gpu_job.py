"""What a real process does to the GPUs of tests/stub/job_driver.c. It imports little, so that a job starts quickly."""

import fcntl
import os
import sys
import time
from pathlib import Path

GIB = 2**30
_HERE = Path(__file__).parent


def build(folder):
    from tests.support import stub

    stub.compile_c(_HERE.parent / "stub/job_driver.c", folder / stub.LIBRARY_NAME, "-shared", "-fPIC", "-pthread")
    return folder


def environment(library, folder, **options):
    """The options are those of the plain stub."""
    from tests.support import stub

    ours = {"NVML_STUB_JOB_FOLDER": str(folder), "NVGPU_KERNEL_LOG": "false", "NVGPU_STATE_DIR": str(folder / "state")}
    return stub.environment(library, **options) | ours


def command(code):
    """Runs the code with this module's names."""
    return [sys.executable, "-S", "-c", f"import sys; sys.path.append({str(_HERE)!r})\nfrom gpu_job import *\n{code}"]


def file(name):
    return Path(os.environ["NVML_STUB_JOB_FOLDER"], name)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "the job gave up waiting"
        time.sleep(0.01)


class Context:
    """Has a GPU open, until it is closed or its process ends. `pid` is the one that the driver gives."""

    def __init__(self, gpu, gib, pid=None, *, waits=True):
        self._gpu, self._pid, self._peak_bytes = gpu, pid or os.getpid(), 0
        if waits:  # until the counters have been read, however busy the machine is
            until(file(f"joules-{gpu}").exists)
        self._opened_at = int(time.time() * 1e6)
        self._descriptor = os.open(file(f"process-{gpu}-{self._pid}"), os.O_WRONLY | os.O_CREAT)
        fcntl.flock(self._descriptor, fcntl.LOCK_EX)
        self.hold(gib, waits=waits)

    def hold(self, gib, *, peak_gib=0, waits=True):
        """Waits until it has been listed. The peak is too short for any read to see."""
        size = int(gib * GIB)
        self._peak_bytes = max(self._peak_bytes, size, int(peak_gib * GIB))
        os.pwrite(self._descriptor, f"{self._pid} {size:20} {self._peak_bytes:20} {self._opened_at}".encode(), 0)
        if waits:
            until(file(f"seen-{self._gpu}-{self._pid}-{size}").exists)

    def burn(self, joules):
        with file(f"joules-{self._gpu}").open("ab") as counter:
            counter.write(bytes(joules))

    def xid(self, code):
        file("next-xid").write_text(f"{self._gpu} {code}")
        file("next-xid").rename(file("xid"))

    def close(self):
        os.close(self._descriptor)
