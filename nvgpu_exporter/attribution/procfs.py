"""What /proc says of one process. Any call here can block."""

from __future__ import annotations

import os
import re
import time
from pathlib import Path
from typing import NamedTuple

from . import cgroups

_HOST_PID_NAMESPACE = "pid:[4026531836]"  # the kernel's PROC_PID_INIT_INO
_KERNEL_THREAD = 0x00200000  # PF_KTHREAD
_COMM_BYTES = 15
_MAX_FILE_BYTES = 64 * 1024
_UID = re.compile(rb"^Uid:\s+(\d+)", re.MULTILINE)
# A process that sets its title to its command line puts the start of its arguments in its name.
_ARGUMENTS = re.compile(rb"\s(?:-|\S*[=/]).*", re.DOTALL)


class Identity(NamedTuple):
    uid: int
    command: str
    placement: cgroups.Placement


class Stat(NamedTuple):
    name: bytes
    is_kernel_thread: bool
    is_zombie: bool
    start_ticks: int


def shows_host_pids(procfs: Path) -> bool:
    """The driver's pids are the host's. In another pid namespace the same numbers name other processes."""
    if not os.path.lexists(procfs / "self"):
        return procfs.is_dir()  # no mount of procfs, but a copy that somebody made for us
    try:
        if str((procfs / "self/ns/pid").readlink()) == _HOST_PID_NAMESPACE:
            return True
    except OSError:
        pass
    try:
        # Kernel threads show in the host's namespace alone.
        return _parse_stat((procfs / "2/stat").read_bytes()).is_kernel_thread
    except (OSError, ValueError):
        return False


def hides_pids(procfs: Path) -> bool:
    """Whether it is mounted with `hidepid`, and that applies to us."""
    return os.path.lexists(procfs / "self") and not os.access(procfs / "1/stat", os.R_OK)


def started_since(stat: Stat, monotonic_seconds: float) -> bool:
    uptime_seconds = time.clock_gettime(time.CLOCK_BOOTTIME)
    age_seconds = uptime_seconds - stat.start_ticks / os.sysconf("SC_CLK_TCK")
    return 0 <= age_seconds < time.monotonic() - monotonic_seconds


def read_process(procfs_fd: int, pid: int) -> tuple[Stat, Identity]:
    """Raises OSError or ValueError if the process is gone or hidden."""
    # An open folder stays bound to its process, so no file below can be of a later one with the same pid.
    folder = os.open(str(pid), os.O_RDONLY | os.O_DIRECTORY, dir_fd=procfs_fd)
    try:
        stat = _parse_stat(_read(folder, "stat"))
        uid = _UID.search(_read(folder, "status"))
        if not uid:
            raise ValueError("no uid")
        placement = cgroups.parse(_read_if_there(folder, "cgroup").decode(errors="replace"))
        return stat, Identity(int(uid[1]), _command(folder, stat.name), placement)
    finally:
        os.close(folder)


def _parse_stat(data: bytes) -> Stat:
    # The name is in brackets, and may hold brackets, spaces and newlines.
    head, _, tail = data.rpartition(b")")
    fields = tail.split()
    if len(fields) < 20:
        raise ValueError("too few fields")
    return Stat(head.partition(b"(")[2], bool(int(fields[6]) & _KERNEL_THREAD), fields[0] == b"Z", int(fields[19]))


def _command(folder: int, name: bytes) -> str:
    is_cut = len(name) == _COMM_BYTES
    if is_cut or b" " in name:
        # Only then is the command line read, which blocks while the process's memory is locked.
        line = _read_if_there(folder, "cmdline")
        program = re.split(rb"[\0\s]", line, maxsplit=1)[0].rpartition(b"/")[2]
        # The other words of a title may be arguments. A process that is exiting has no line left to tell by.
        if b" " in name and (line.startswith(name) or not line):
            name = name.partition(b" ")[0].rpartition(b"/")[2].removesuffix(b":")
        elif is_cut and program.startswith(name):
            name = program[:64]
    return _ARGUMENTS.sub(b"", name).decode(errors="replace")


def _read(folder: int, name: str) -> bytes:
    file = os.open(name, os.O_RDONLY, dir_fd=folder)
    try:
        return os.read(file, _MAX_FILE_BYTES)
    finally:
        os.close(file)


def _read_if_there(folder: int, name: str) -> bytes:
    try:
        return _read(folder, name)
    except FileNotFoundError:
        os.stat("stat", dir_fd=folder)  # raises if it is the process that is missing
        return b""
