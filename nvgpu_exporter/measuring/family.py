"""Which of the driver's processes belong to the run."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from ..host import pid_namespace, procfs

_MOST_GENERATIONS = 256


class Family:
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
        began, each = stat.start_ticks, pid
        for _ in range(_MOST_GENERATIONS):
            if each == self._root_pid or self._members.get(each) == stat.start_ticks:
                self._members[pid] = began
                return True
            each = stat.parent_pid
            if (stat := procfs.read_stat(self._folder, each)) is None:
                break
        return False

    def keep_only(self, pids: Collection[int]) -> None:
        self._members = {pid: began for pid, began in self._members.items() if pid in pids}
