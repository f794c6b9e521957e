"""A host's /proc and /, as plain files."""

import json
import os
import shutil
import time

from nvgpu_exporter.host.owners import HostOwners
from nvgpu_exporter.model.raw import Process, RawGpu, Status

ID = "0123456789abcdef" * 4
OTHER_ID = "fedcba9876543210" * 4
POD_UID = "11111111-2222-3333-4444-555555555555"
POD = f"/kubepods/burstable/pod{POD_UID}/{ID}"


class Host:
    def __init__(self, root):
        self.root = root
        self.procfs = root / "proc"
        self.procfs.mkdir()
        self.write("etc/passwd", "root:x:0:0::/root:/bin/sh\nalice:x:1000:1000::/home/alice:/bin/sh\n")
        self.owners = HostOwners(self.procfs, root)
        self._pipes = []

    def write(self, name, content=""):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else json.dumps(content)
        path.write_text(text, errors="surrogateescape")

    def start(self, pid, name="python", uid=1000, cgroup="/", cmdline="", start_ticks=1, state="S", flags=0):
        # The old folder is kept aside, so that the new files cannot get its inodes. Nor would they in /proc.
        if (self.procfs / str(pid)).exists():
            (self.procfs / str(pid)).rename(self.root / f"exited-{time.monotonic_ns()}")
        self.write(f"proc/{pid}/stat", f"{pid} ({name}) {state} 1 1 1 0 -1 {flags} {'0 ' * 12}{start_ticks} 0 0\n")
        self.write(f"proc/{pid}/status", f"Name:\tx\nUid:\t{uid}\t0\t0\t0\n")
        self.write(f"proc/{pid}/cgroup", f"0::{cgroup}\n")
        self.write(f"proc/{pid}/cmdline", cmdline)

    def exit(self, pid):
        shutil.rmtree(self.procfs / str(pid))

    def hang(self, name):
        """Opening the file blocks until `heal`, as a pipe with no writer does."""
        path = self.root / name
        self._pipes.append((path, path.read_bytes()))
        path.unlink()
        os.mkfifo(path)

    def heal(self):
        while self._pipes:
            path, content = self._pipes.pop()
            pipe = os.open(path, os.O_RDWR)
            path.unlink()
            path.write_bytes(content)
            os.close(pipe)

    def lookup(self, *pids, **options):
        return lookup(self.owners, *pids, **options)


def lookup(owners, *pids, gpus=None, within_seconds=60.0, began_seconds_ago=0.0, driver_version=""):
    gpus = gpus or [RawGpu(0, Status.OK, "GPU-a", processes=tuple(Process(pid, ("compute",)) for pid in pids))]
    now = time.monotonic()
    return owners.lookup(gpus, now - began_seconds_ago, now + within_seconds, driver_version)
