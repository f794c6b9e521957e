"""Which pid namespace the driver's pids are in, and whether /proc shows that one. Any call here can block.

Old drivers give the host's pids to every caller. Current ones translate them into the caller's namespace, and leave
out the processes that are outside it. So in a container without the host's pids, a busy GPU lists no process.
"""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

from . import procfs

_HOST_PID_NAMESPACE = "pid:[4026531836]"  # the kernel's PROC_PID_INIT_INO


class PidView(NamedTuple):
    """What the exporter can know of the driver's pids."""

    can_look_up: bool
    """Whether /proc gives them to the same processes as the driver does."""
    sees_host: bool
    """Whether, besides, they are those of the whole host."""
    lists_own_namespace: bool = False
    """Whether the driver lists only the exporter's namespace, which is not the host's."""


def view(root: Path, driver_version: str) -> PidView:
    shows_host = shows_host_pids(root)
    if _translates_pids(driver_version) and _own_namespace(root) not in (None, _HOST_PID_NAMESPACE):
        return PidView(can_look_up=not shows_host, sees_host=False, lists_own_namespace=True)
    return PidView(shows_host, shows_host)


def shows_host_pids(root: Path) -> bool:
    if not os.path.lexists(root / "self"):
        return root.is_dir()  # no mount of procfs, but a copy that somebody made for us
    # Kernel threads show in the host's namespace alone.
    return _own_namespace(root) == _HOST_PID_NAMESPACE or procfs.is_kernel_thread(root, 2)


def _own_namespace(root: Path) -> str | None:
    try:
        return str((root / "self/ns/pid").readlink())
    except OSError:
        return None


def _translates_pids(driver_version: str) -> bool:
    """From 535.113 on. A driver that gives no version is taken for an old one."""
    version = re.match(r"([0-9]{1,4})\.([0-9]{1,4})", driver_version)
    return version is not None and (int(version[1]), int(version[2])) >= (535, 113)
