"""The identities of the GPUs' processes: read once, checked cheaply at every read, and never past the deadline."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from . import procfs
from .errands import Errand
from .procfs import Identity

log = logging.getLogger(__name__)

MAX_STUCK_SCANS = 4
"""The last of them only checks the known processes, which outlive whatever has stopped the others."""
REFRESH_SECONDS = 10.0
"""A process can rename itself, or be moved to another cgroup."""
_REFRESHES_PER_SCAN = 4

_NOT_THE_HOSTS = (
    "owners of GPU processes are unknown: %s does not show the host's pids; "
    "run in the host's pid namespace (--pid=host, hostPID: true), and check --path.procfs"
)
_HIDDEN = (
    "owners of some GPU processes are unknown: their pids are not visible in %s; if it is mounted with hidepid, "
    "run as root or in the group of its gid= option; in a container, use the host's pid namespace"
)


class _Known(NamedTuple):
    inode: tuple[int, int]
    """Of /proc/<pid>/stat. A new process gets a new one, and looking at it costs a fraction of a read."""
    read_seconds: float
    identity: Identity


class _Scan:
    """One pass over the pids, on its own thread. What it has found is good even if it never ends."""

    def __init__(self, root: Path, known: Mapping[int, _Known], read_began_seconds: float) -> None:
        self.errand = Errand("the process table")
        self.found: dict[int, _Known] = {}
        self.missing: set[int] = set()
        self.pid: int | None = None
        """The one being read."""
        self.abandoned = False
        self.on_host = False
        self.hides_pids = False
        self._root = root
        self._known = known
        self._read_began_seconds = read_began_seconds

    def run(self, pids: Collection[int], may_read: bool) -> None:
        if not procfs.shows_host_pids(self._root):
            return
        self.on_host = True
        root = os.open(self._root, os.O_PATH | os.O_DIRECTORY)
        try:
            # Reads come last, since they are what can block: a stuck one then costs no known process its owner.
            unread = self._check(root, pids)
            stale_before = time.monotonic() - REFRESH_SECONDS
            stale = sorted((known.read_seconds, pid) for pid, known in self.found.items())[:_REFRESHES_PER_SCAN]
            unread.update((pid, self.found[pid].inode) for seconds, pid in stale if seconds < stale_before)
            for self.pid, inode in unread.items():
                if self.abandoned or not may_read:
                    return
                self._read(root, self.pid, inode)
        finally:
            os.close(root)
        self.hides_pids = bool(self.missing) and procfs.hides_pids(self._root)

    def _check(self, root: int, pids: Collection[int]) -> dict[int, tuple[int, int]]:
        unread = {}
        for pid in pids:
            self.pid = pid
            try:
                status = os.stat(b"%d/stat" % pid, dir_fd=root)
            except OSError:
                self.missing.add(pid)
                continue
            inode = status.st_ino, status.st_ctime_ns
            known = self._known.get(pid)
            if known and known.inode == inode:
                self.found[pid] = known
            else:
                unread[pid] = inode
        return unread

    def _read(self, root: int, pid: int, inode: tuple[int, int]) -> None:
        try:
            stat, identity = procfs.read_process(root, pid)
        except (OSError, ValueError):
            self.missing.add(pid)
            return
        # One that started after the driver was asked may have taken the pid of the one that the driver meant.
        # A zombie has lost its cgroups.
        if not (stat.is_kernel_thread or stat.is_zombie or procfs.started_since(stat, self._read_began_seconds)):
            self.found[pid] = _Known(inode, time.monotonic(), identity)


class ProcessTable:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._known: dict[int, _Known] = {}
        self._missing: set[int] = set()
        self._stuck: list[_Scan] = []

    def identify(
        self, pids: Collection[int], read_began_seconds: float, deadline_seconds: float
    ) -> tuple[dict[int, Identity], bool]:
        """The processes that could be identified, and whether /proc works."""
        self._stuck = [scan for scan in self._stuck if scan.errand.busy]
        stuck_pids = {scan.pid for scan in self._stuck}
        if not pids:
            self._known, self._missing = {}, set()
            return {}, True
        if None in stuck_pids or len(self._stuck) >= MAX_STUCK_SCANS:
            return {}, False

        scan = _Scan(self._root, self._known, read_began_seconds)
        wanted = [pid for pid in pids if pid not in stuck_pids]
        may_read = len(self._stuck) < MAX_STUCK_SCANS - 1
        scan.errand.start(lambda: scan.run(wanted, may_read))
        finished = scan.errand.wait(deadline_seconds)
        self._known = scan.found.copy()
        identities = {pid: known.identity for pid, known in self._known.items()}
        if not finished:
            scan.abandoned = True
            self._stuck.append(scan)
            log.warning("%s did not answer in time; owners of some GPU processes are unknown until it does", self._root)
            return identities, False

        # A pid that is missing once has just exited.
        hidden = scan.hides_pids or not scan.missing.isdisjoint(self._missing)
        self._missing = scan.missing
        if not scan.on_host or hidden:
            log.warning(_HIDDEN if hidden else _NOT_THE_HOSTS, self._root)
        return identities, scan.on_host and not hidden and may_read and len(wanted) == len(pids)
