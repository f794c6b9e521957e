"""The identities of the GPUs' processes: read once, checked cheaply at every read, and never past the deadline."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from . import pid_namespace, procfs, timeouts
from .pid_namespace import PidView
from .procfs import Identity

log = logging.getLogger(__name__)

MAX_STUCK_SCANS = 64
"""Each process whose files block costs one thread. The last scan only checks the processes that are known."""
MAX_STUCK_COMMAND_LINES = 4
"""With this many scans stuck, no command line is read, and long program names stay cut."""
REFRESH_SECONDS = 10.0
"""A process can rename itself, or be moved to another cgroup."""
_REFRESHES_PER_SCAN = 4

_NOT_THE_HOSTS = (
    "owners of GPU processes are unknown: %s does not show the host's pids; "
    "run in the host's pid namespace (--pid=host, hostPID: true), and check --path.procfs"
)
_OWN_NAMESPACE = (
    "owners of GPU processes are unknown, unless they share the exporter's pid namespace: the driver lists no others, "
    "whatever %s shows; run in the host's pid namespace (--pid=host, hostPID: true)"
)
_HIDDEN = (
    "owners of some GPU processes are unknown: their pids are not visible in %s; if it is mounted with hidepid, "
    "run as root or in the group of its gid= option; in a container, use the host's pid namespace"
)

_Inode = tuple[int, int]


class ProcessIdentities(NamedTuple):
    """The identities that one read found, by pid, and whether they are complete."""

    identities: dict[int, Identity]
    works: bool
    """Whether /proc answered for every process."""
    sees_host_pids: bool


class _KnownProcess(NamedTuple):
    inode: _Inode
    """Of /proc/<pid>/stat. A new process gets a new one, and looking at it costs a fraction of a read."""
    read_seconds: float
    name: bytes
    """The kernel's name for it."""
    identity: Identity
    needs_command_line: bool


class _ProcScan:
    """One pass over the pids, on its own thread. What it has found is good even if it never ends.

    The steps that are most likely to block come last, so that they cost the fewest processes their owners.
    """

    def __init__(self, root: Path, known: Mapping[int, _KnownProcess], read_began_seconds: float) -> None:
        self.call = timeouts.background_call("the process table")
        self.found: dict[int, _KnownProcess] = {}
        self.missing: set[int] = set()
        self.pid: int | None = None
        """The one whose files are being read."""
        self.abandoned = False
        self.view: PidView | None = None
        self.hides_pids = False
        self._root = root
        self._known = known
        self._read_began_seconds = read_began_seconds

    def run(self, pids: Collection[int], driver_version: str, stuck_pids: Collection[int | None]) -> None:
        self.view = pid_namespace.view(self._root, driver_version)
        if not (pids and self.view.can_look_up):
            return
        root = os.open(self._root, os.O_PATH | os.O_DIRECTORY)
        try:
            unread = self._check(root, pids)
            stale_before = time.monotonic() - REFRESH_SECONDS
            stale = sorted((each.read_seconds, pid) for pid, each in self.found.items() if pid not in stuck_pids)
            unread |= {pid: self.found[pid].inode for at, pid in stale[:_REFRESHES_PER_SCAN] if at < stale_before}
            if len(stuck_pids) < MAX_STUCK_SCANS - 1:
                for pid, inode in unread.items():
                    if not (self.abandoned or pid in stuck_pids):
                        self._read(root, pid, inode)
            if len(stuck_pids) < MAX_STUCK_COMMAND_LINES:
                for pid, process in list(self.found.items()):
                    if process.needs_command_line and not (self.abandoned or pid in stuck_pids):
                        self._read_command_line(root, pid, process)
            self.pid = None
        finally:
            os.close(root)
        self.hides_pids = bool(self.missing) and procfs.hides_pids(self._root)

    def _check(self, root: int, pids: Collection[int]) -> dict[int, _Inode]:
        unread = {}
        for pid in pids:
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

    def _read(self, root: int, pid: int, inode: _Inode) -> None:
        self.pid = pid
        try:
            stat, identity = procfs.read_process(root, pid)
        except (OSError, ValueError):
            self.missing.add(pid)
            return
        # One that started after the driver was asked may have taken the pid of the one that the driver meant.
        # A zombie has lost its cgroups.
        if stat.is_kernel_thread or stat.is_zombie or procfs.started_since(stat, self._read_began_seconds):
            return
        needs_command_line = procfs.needs_command_line(stat.name)
        if (before := self.found.get(pid)) and before.name == stat.name:
            identity = identity._replace(command=before.identity.command)
            needs_command_line = before.needs_command_line
        self.found[pid] = _KnownProcess(inode, time.monotonic(), stat.name, identity, needs_command_line)

    def _read_command_line(self, root: int, pid: int, process: _KnownProcess) -> None:
        self.pid = pid
        identity = process.identity._replace(command=procfs.read_command(root, pid, process.name))
        self.found[pid] = process._replace(identity=identity, needs_command_line=False)


class ProcessTable:
    """The user, program and cgroup of each pid that the driver lists. A process whose files block costs no other."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._known: dict[int, _KnownProcess] = {}
        self._missing: set[int] = set()
        self._asked: Collection[int] = ()
        self._stuck: list[_ProcScan] = []
        self._view: PidView | None = None
        self._driver_version = ""

    def identify(
        self, pids: Collection[int], driver_version: str, read_began_seconds: float, deadline_seconds: float
    ) -> ProcessIdentities:
        if driver_version not in ("", self._driver_version):
            self._driver_version, self._view = driver_version, None
        self._stuck = [scan for scan in self._stuck if scan.call.busy]
        stuck_pids = [scan.pid for scan in self._stuck]
        if not pids and self._sees_host_pids:
            self._known, self._missing = {}, set()
            return ProcessIdentities({}, True, True)
        if None in stuck_pids or len(stuck_pids) >= MAX_STUCK_SCANS:
            return ProcessIdentities({}, False, self._sees_host_pids)

        # New pids come first: one that is still unread from an earlier scan is more likely to block.
        ordered, self._asked = sorted(pids, key=self._asked.__contains__), pids
        scan = _ProcScan(self._root, self._known, read_began_seconds)
        scan.call.start(lambda: scan.run(ordered, self._driver_version, stuck_pids))
        finished = scan.call.wait(deadline_seconds)
        self._known, self._view = scan.found.copy(), scan.view or self._view
        identities = {pid: known.identity for pid, known in self._known.items()}
        if not finished:
            scan.abandoned = True
            self._stuck.append(scan)
            log.warning("%s did not answer in time; owners of some GPU processes are unknown until it does", self._root)
            return ProcessIdentities(identities, False, self._sees_host_pids)

        # A pid that is missing once has just exited.
        hidden = scan.hides_pids or not scan.missing.isdisjoint(self._missing)
        self._missing = scan.missing
        if hidden:
            log.warning(_HIDDEN, self._root)
        elif self._view and not self._view.sees_host:
            log.warning(_OWN_NAMESPACE if self._view.lists_own_namespace else _NOT_THE_HOSTS, self._root)
        blocked = any(pid in pids for pid in stuck_pids) or len(stuck_pids) >= MAX_STUCK_SCANS - 1
        return ProcessIdentities(identities, self._sees_host_pids and not hidden and not blocked, self._sees_host_pids)

    def close(self) -> None:
        for scan in self._stuck:
            scan.call.close()

    @property
    def _sees_host_pids(self) -> bool:
        return self._view is not None and self._view.sees_host
