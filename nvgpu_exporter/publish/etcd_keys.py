"""The keys that nvml-monitor writes, below `<base>/<hostname>/`."""

from __future__ import annotations

import json
import posixpath
import re

from ..model import Gpu, Snapshot
from ..runtime.errors import UserError

TIMESTAMP = "timestamp"
GPU_KEY = re.compile(r"[0-9]+/(?:proc|mem/(?:free|used|total))")
"""Any other key below the host is somebody else's."""


def host_prefix(base: str, host: str) -> str:
    """As Go's `path.Join` spells it. The last slash keeps `node-1` out of the keys of `node-10`."""
    if "/" in host or host in (".", ".."):
        raise UserError(f"the node name {host!r} cannot be one part of an etcd key; set another with --node-name")
    return re.sub("^/+", "/", posixpath.normpath(posixpath.join(base, host))) + "/"


def gpu_values(snapshot: Snapshot) -> list[dict[str, str]]:
    """The keys of each GPU that has any. One that cannot be read has none."""
    return [values for gpu in snapshot.gpus if (values := _values(gpu))]


def _values(gpu: Gpu) -> dict[str, str]:
    free, total = gpu.readings.get("memory_free_bytes"), gpu.readings.get("memory_total_bytes")
    memory = {"free": free, "used": None if free is None or total is None else total - free, "total": total}
    values = {f"{gpu.index}/mem/{name}": str(int(size)) for name, size in memory.items() if size is not None}
    if gpu.processes is not None:
        listed = [
            {"pid": process.pid, "usedMemory": process.memory_used_bytes, "username": process.owner.user}
            for process in gpu.processes
            if "compute" in process.kinds
        ]
        values[f"{gpu.index}/proc"] = json.dumps(listed or None, separators=(",", ":"))
    return values
