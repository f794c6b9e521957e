"""Makes a host's keys in etcd match a snapshot: one transaction a round, on the first member that takes it.

The keys are those that nvml-monitor writes, below `<base>/<hostname>/`.
"""

from __future__ import annotations

import base64
import json
import math
import posixpath
import re
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

from ..model import Gpu, Snapshot
from ..runtime.errors import UserError
from .etcd_gateway import EtcdError, Gateway
from .rounds import PublishError, Read

_TIMESTAMP = "timestamp"
_GPU_KEY = re.compile(r"[0-9]+/(?:proc|mem/(?:free|used|total))")
"""Any other key below the host is somebody else's."""
Operation = Mapping[str, object]

_TOO_LARGE = ("too many operations", "request is too large", "message larger than max")
_LEASE_GONE = "requested lease not found"
_HINTS = {
    "user name is empty": " (etcd wants a login; set --etcd.username)",
    "permission denied": " (the user needs to read and write the keys below {prefix})",
}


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


class _Stored(NamedTuple):
    """What etcd has for this host."""

    gpu_keys: frozenset[str]
    timestamp_revision: str


class _WriteConflict(PublishError):
    """The timestamp key changed between our read and our write."""


class EtcdSender:
    """Writes one round's keys to etcd."""

    def __init__(self, members: Sequence[Gateway], prefix: str, lease_ttl_seconds: float | None) -> None:
        self._members, self._prefix, self._lease_ttl_seconds = list(members), prefix, lease_ttl_seconds
        self._lease: str | None = None

    def __call__(self, read: Read) -> None:
        reasons = []
        for member in list(self._members):
            try:
                with member.connected():
                    return self._write_with_retry(member, read)
            except UserError as error:
                reasons.append(f"{member.address}: {error}{_HINTS.get(str(error), '').format(prefix=self._prefix)}")
            self._members.append(self._members.pop(0))  # later rounds start with the member that works
        raise PublishError("; ".join(sorted(reasons)))

    def _write_with_retry(self, member: Gateway, read: Read) -> None:
        try:
            return self._write(member, read)
        except _WriteConflict:
            pass
        except EtcdError as error:
            if _LEASE_GONE not in str(error):
                raise
            self._lease = None
        self._write(member, read)

    def _write(self, member: Gateway, read: Read) -> None:
        stored = self._stored(member)
        if self._lease_ttl_seconds and self._lease is None:
            self._lease = member.call("lease/grant", {"TTL": math.ceil(self._lease_ttl_seconds)}).get("ID")
        # A write that we gave up on can still reach etcd, as when a frozen member resumes. This makes it fail.
        guard = {"key": self._key(_TIMESTAMP), "target": "MOD", "mod_revision": stored.timestamp_revision}
        _commit(member, guard, self._changes(read(), stored))
        # Only after a write, so that keys which can no longer be written expire. A dead lease is no error here.
        if self._lease and "TTL" not in member.call("lease/keepalive", {"ID": self._lease}).get("result", ()):
            raise EtcdError(_LEASE_GONE)

    def _stored(self, member: Gateway) -> _Stored:
        """Asked each round, since an earlier run, or a write that was never confirmed, may have left keys."""
        numbered = {"key": self._key("0"), "range_end": self._key(chr(ord("9") + 1))}
        ranges = [{"request_range": {**keys, "keys_only": True}} for keys in (numbered, {"key": self._key(_TIMESTAMP)})]
        answer = member.call("kv/txn", {"success": ranges})
        try:
            found = chain.from_iterable(part["response_range"].get("kvs", ()) for part in answer["responses"])
            revisions = {self._name(item["key"]): item["mod_revision"] for item in found}
        except (LookupError, TypeError, ValueError, AttributeError):
            raise PublishError("its answer is not a list of etcd's keys") from None
        return _Stored(frozenset(filter(_GPU_KEY.fullmatch, revisions)), revisions.get(_TIMESTAMP, "0"))

    def _changes(self, snapshot: Snapshot, stored: _Stored) -> list[list[Operation]]:
        """In groups that are never split: each removal, then each GPU, and the timestamp last."""
        groups = [*gpu_values(snapshot), {_TIMESTAMP: str(int(snapshot.timestamp_seconds))}]
        stale = sorted(stored.gpu_keys.difference(*groups))
        removals: list[list[Operation]] = [[{"request_delete_range": {"key": self._key(name)}}] for name in stale]
        return removals + [[self._put(name, value) for name, value in group.items()] for group in groups]

    def _put(self, name: str, value: str) -> Operation:
        return {"request_put": {"key": self._key(name), "value": _base64(value), "lease": self._lease or "0"}}

    def _key(self, name: str) -> str:
        return _base64(self._prefix + name)

    def _name(self, key: Any) -> str:
        return base64.b64decode(key).decode(errors="surrogateescape").removeprefix(self._prefix)


def _commit(member: Gateway, guard: Operation, groups: Sequence[Sequence[Operation]]) -> None:
    """Each cluster sets its own limits on a transaction, so one that is refused as too large is split."""
    try:
        answer = member.call("kv/txn", {"compare": [guard], "success": list(chain.from_iterable(groups))})
    except EtcdError as error:
        if len(groups) == 1 or not any(words in str(error) for words in _TOO_LARGE):
            raise
        middle = len(groups) // 2
        _commit(member, guard, groups[:middle])
        _commit(member, guard, groups[middle:])
    else:
        if not answer.get("succeeded"):
            raise _WriteConflict("something else writes this node's timestamp; does another agent use its name?")


def _base64(text: str) -> str:
    return base64.b64encode(text.encode(errors="surrogateescape")).decode()
