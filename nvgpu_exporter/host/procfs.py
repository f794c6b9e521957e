"""What /proc says of one process. Any call here can block."""

from __future__ import annotations

import os
import re
import time
from pathlib import Path
from typing import NamedTuple

from . import cgroups

_KERNEL_THREAD = 0x00200000  # PF_KTHREAD
_COMM_BYTES = 15
_MAX_FILE_BYTES = 64 * 1024
_UID = re.compile(rb"^Uid:\s+(\d+)", re.MULTILINE)
# A process that sets its title to its command line puts the start of its arguments in its name.
_ARGUMENTS = re.compile(rb"\s(?:-|\S*[=/]).*", re.DOTALL)


class Identity(NamedTuple):
    """Who runs a process, before any id has been turned into a name."""

    uid: int
    command: str
    placement: cgroups.Placement


class Stat(NamedTuple):
    """The fields of /proc/<pid>/stat that we use."""

    name: bytes
    is_kernel_thread: bool
    is_zombie: bool
    start_ticks: int
    parent_pid: int


def read_stat(procfs: Path, pid: int) -> Stat | None:
    """None if the process is gone or hidden."""
    try:
        return _parse_stat((procfs / f"{pid}/stat").read_bytes())
    except (OSError, ValueError):
        return None


def is_kernel_thread(procfs: Path, pid: int) -> bool:
    stat = read_stat(procfs, pid)
    return stat is not None and stat.is_kernel_thread


def hides_pids(procfs: Path) -> bool:
    """Whether it is mounted with `hidepid`, and that applies to us."""
    return os.path.lexists(procfs / "self") and not os.access(procfs / "1/stat", os.R_OK)


def age_seconds(stat: Stat) -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME) - stat.start_ticks / os.sysconf("SC_CLK_TCK")


def started_since(stat: Stat, monotonic_seconds: float) -> bool:
    return 0 <= age_seconds(stat) < time.monotonic() - monotonic_seconds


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
        return stat, Identity(int(uid[1]), _command(stat.name, b""), placement)
    finally:
        os.close(folder)


def _parse_stat(data: bytes) -> Stat:
    # The name is in brackets, and may hold brackets, spaces and newlines.
    head, _, tail = data.rpartition(b")")
    fields = tail.split()
    if len(fields) < 20:
        raise ValueError("too few fields")
    name, flags = head.partition(b"(")[2], int(fields[6])
    return Stat(name, bool(flags & _KERNEL_THREAD), fields[0] == b"Z", int(fields[19]), int(fields[1]))


def needs_command_line(name: bytes) -> bool:
    """Whether the kernel's name for a process may be cut, or may be a title with arguments."""
    return len(name) == _COMM_BYTES or b" " in name


def read_command(procfs_fd: int, pid: int, name: bytes) -> str:
    """The program's name, with the help of its command line. That blocks while the process's memory is locked."""
    try:
        return _command(name, _read(procfs_fd, f"{pid}/cmdline"))
    except OSError:
        return _command(name, b"")


def _command(name: bytes, line: bytes) -> str:
    program = re.split(rb"[\0\s]", line, maxsplit=1)[0].rpartition(b"/")[2]
    # The other words of a title may be arguments. Without a command line, any name with a space may be a title.
    if b" " in name and (line.startswith(name) or not line):
        name = name.partition(b" ")[0].rpartition(b"/")[2].removesuffix(b":")
    elif len(name) == _COMM_BYTES and program.startswith(name):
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
