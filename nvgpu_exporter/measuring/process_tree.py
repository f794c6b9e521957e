"""Which of the driver's processes belong to the run."""

from __future__ import annotations

import os
import resource
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from ..host import pid_namespace, procfs

_MOST_GENERATIONS = 256
_RLIMIT_LOCKS = 10
"""Linux has not enforced this limit since 2.4.25, and a process inherits it through fork, exec and setsid."""


def mark_descendants() -> None:
    """A block of Python cannot adopt orphans, as the command does. So the processes that it starts inherit a mark."""
    with suppress(OSError, ValueError):
        resource.setrlimit(_RLIMIT_LOCKS, (_mark_of(os.getpid()), resource.RLIM_INFINITY))


def _mark_of(pid: int) -> int:
    return 2**62 + pid


def _is_marked_by(root_pid: int, pid: int) -> bool:
    try:
        return resource.prlimit(pid, _RLIMIT_LOCKS)[0] == _mark_of(root_pid)
    except OSError:
        return False


class ProcessTree:
    """One process and its descendants."""

    def __init__(self, root_pid: int, folder: Path, stand_ins: Collection[int] = ()) -> None:
        """`stand_ins` are simulated processes that count as members."""
        self._root_pid, self._folder, self._stand_ins = root_pid, folder, stand_ins
        self._members: dict[int, int] = {}
        """When each began, by pid. A member stays one when it loses its parent."""

    def view(self, driver_version: str) -> pid_namespace.PidView:
        return pid_namespace.view(self._folder, driver_version)

    def has(self, pid: int) -> bool | None:
        """None if there is no such process here: it has ended, or the pid is from another namespace."""
        if self._stand_ins:
            return pid in self._stand_ins
        if (stat := procfs.read_stat(self._folder, pid)) is None:
            return True if pid in self._members else False if procfs.hides_pids(self._folder) else None
        root_pid, began, each = self._root_pid, stat.start_ticks, pid
        for _ in range(_MOST_GENERATIONS):
            if each == root_pid or self._members.get(each) == stat.start_ticks or _is_marked_by(root_pid, each):
                self._members[pid] = began
                return True
            each = stat.parent_pid
            if (stat := procfs.read_stat(self._folder, each)) is None:
                break
        return False

    def keep_only(self, pids: Collection[int]) -> None:
        self._members = {pid: began for pid, began in self._members.items() if pid in pids}
