"""Which of the driver's processes belong to the run."""

from __future__ import annotations

import os
import time
from collections.abc import Collection
from pathlib import Path

from ..host import pid_namespace, procfs

_MOST_GENERATIONS = 256


class ProcessTree:
    """One process and its descendants."""

    def __init__(self, root_pid: int, folder: Path, stand_ins: Collection[int] = ()) -> None:
        """`stand_ins` are simulated processes that count as members."""
        self._root_pid, self._folder, self._stand_ins = root_pid, folder, stand_ins
        self._made_at = time.monotonic()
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
        began, each = stat.start_ticks, pid
        for _ in range(_MOST_GENERATIONS):
            if each == self._root_pid or self._members.get(each) == stat.start_ticks or self._has_strayed(each, stat):
                self._members[pid] = began
                return True
            each = stat.parent_pid
            if (stat := procfs.read_stat(self._folder, each)) is None:
                break
        return False

    def _has_strayed(self, pid: int, stat: procfs.Stat) -> bool:
        """A block of Python cannot adopt orphans, as the command does. They keep its process group, though."""
        if self._root_pid != os.getpid() or stat.parent_pid in (0, os.getppid()):
            return False
        try:
            is_orphan = os.getpgid(pid) == os.getpgrp() and os.getsid(stat.parent_pid) != os.getsid(0)
        except OSError:
            return False
        return is_orphan and procfs.started_since(stat, self._made_at)

    def keep_only(self, pids: Collection[int]) -> None:
        self._members = {pid: began for pid, began in self._members.items() if pid in pids}
