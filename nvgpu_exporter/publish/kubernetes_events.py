"""Kubernetes events for the node's history: which to write, on what, and how many."""

from __future__ import annotations

import hashlib
import time
from typing import Any, NamedTuple
from urllib.parse import quote

from ..clients.kubernetes import KubernetesApi, KubernetesError
from ..model import Event, EventKind, Health, Snapshot
from .kubernetes_condition import message_for, rfc3339

BURST = 30
REFILL_SECONDS = 20.0
"""After BURST events, one is written in each such time."""
REPEAT_SECONDS = 600.0
"""An event with the same reason and GPU is written on one object at most this often."""
_MAX_WAITING = 256
_MAX_AGE_SECONDS = 3600.0  # the API server keeps an event this long by default
_MAX_NAME = 253
_TRY_AGAIN = (401, 408, 429)


class PendingEvent(NamedTuple):
    """One event of our history, to be written on the node or on one pod."""

    event: Event
    reason: str
    message: str
    namespace: str = ""
    pod: str = ""

    @property
    def repeat_key(self) -> tuple[str, ...]:
        """Events with the same key count as repeats of each other."""
        return self.namespace, self.pod, self.event.uuid, self.reason, self.event.reason

    @property
    def urgency(self) -> tuple[bool, Health, bool, int]:
        """Faults before recoveries, the worst first, problems before Xids, and then the newest."""
        kind = self.event.kind
        return kind is not EventKind.RESOLVED, self.event.health or Health.OK, kind is EventKind.PROBLEM, self.event.id


def pending_events(event: Event, snapshot: Snapshot) -> list[PendingEvent]:
    """No message names an owner, since whoever can read the event may not be allowed to know of other pods."""
    failed = event.health is Health.FAILED
    reason = {
        EventKind.PROBLEM: "GpuFailed" if failed else "GpuDegraded",
        EventKind.RESOLVED: "GpuProblemResolved",
        EventKind.XID: "GpuXid",
    }.get(event.kind)
    if not reason:
        return []
    gpu = event.uuid if event.index is None else f"GPU {event.index} ({event.uuid})"
    subject = f"{gpu} on {snapshot.node}" if gpu else snapshot.node
    action = f", action: {event.action}" if event.action and event.kind is not EventKind.RESOLVED else ""
    message = message_for(snapshot, f"{subject}: {event.detail.rstrip('.')}. Problem: {event.reason}{action}.")
    victims = () if event.kind is EventKind.RESOLVED else event.victims
    pods = dict.fromkeys((owner.namespace, owner.pod) for owner in victims if owner.namespace and owner.pod)
    return [PendingEvent(event, reason, message, *pod) for pod in (("", ""), *pods)]


class EventWriter:
    """Keeps the events that wait for the API server, and writes them under a rate limit. For one thread."""

    def __init__(self, api: KubernetesApi, node: str) -> None:
        self._api, self._node = api, node
        self._last_id = -1
        self._waiting: list[PendingEvent] = []
        self._reported_at: dict[tuple[str, ...], float] = {}
        self._tokens, self._refilled_at_seconds = float(BURST), time.monotonic()

    def collect(self, snapshot: Snapshot) -> None:
        for event in snapshot.events:
            if event.id <= self._last_id:
                continue
            self._last_id = event.id
            for pending in pending_events(event, snapshot):
                if abs(event.timestamp_seconds - self._reported_at.get(pending.repeat_key, 0.0)) >= REPEAT_SECONDS:
                    self._reported_at[pending.repeat_key] = event.timestamp_seconds
                    self._waiting.append(pending)
        oldest = snapshot.timestamp_seconds - _MAX_AGE_SECONDS
        self._reported_at = {key: at for key, at in self._reported_at.items() if at > oldest}
        recent = (pending for pending in self._waiting if pending.event.timestamp_seconds > oldest)
        self._waiting = sorted(recent, key=lambda pending: pending.urgency, reverse=True)[:_MAX_WAITING]

    def write(self, deadline_seconds: float) -> None:
        """Starts no request after the monotonic deadline. Raises UserError."""
        now = time.monotonic()
        self._tokens = min(BURST, self._tokens + (now - self._refilled_at_seconds) / REFILL_SECONDS)
        self._refilled_at_seconds = now
        while self._waiting and self._tokens >= 1 and time.monotonic() < deadline_seconds:
            try:
                self._post(self._waiting[0])
            except KubernetesError as error:
                if error.status in _TRY_AGAIN or error.status >= 500:
                    raise
                if error.status not in (404, 409):  # its namespace is gone, or it is written already
                    self._finish_first()  # it would be refused again, and hold up the others
                    raise
            self._finish_first()

    def _finish_first(self) -> None:
        del self._waiting[0]
        self._tokens -= 1

    def _post(self, pending: PendingEvent) -> None:
        # The kubelet too gives a node's name as its UID, and kubectl looks for that.
        target = (
            self._pod_reference(pending) if pending.pod else {"kind": "Node", "name": self._node, "uid": self._node}
        )
        event, namespace = pending.event, pending.namespace or "default"
        # The name follows from the event, so that neither a retry nor a restart writes it twice.
        digest = hashlib.sha256(f"{self._node} {event.id} {event.timestamp_seconds:.0f}".encode()).hexdigest()[:16]
        name = f"{target['name'][: _MAX_NAME - len(digest) - 1].rstrip('.-')}.{digest}"
        body = {
            "metadata": {"name": name},
            "involvedObject": {"apiVersion": "v1", **target},
            "type": "Normal" if event.kind is EventKind.RESOLVED else "Warning",
            "reason": pending.reason,
            "message": pending.message,
            "source": {"component": "nvgpu-exporter", "host": self._node},
            "count": 1,
            **dict.fromkeys(("firstTimestamp", "lastTimestamp"), rfc3339(event.timestamp_seconds)),
        }
        self._api.request("POST", f"/api/v1/namespaces/{quote(namespace, safe='')}/events", body)

    def _pod_reference(self, pending: PendingEvent) -> dict[str, str]:
        """`kubectl describe pod` shows only events that have the pod's UID. `kubectl get events` needs none."""
        reference = {"kind": "Pod", "namespace": pending.namespace, "name": pending.pod}
        path = f"/api/v1/namespaces/{quote(pending.namespace, safe='')}/pods/{quote(pending.pod, safe='')}"
        try:
            pod: dict[str, Any] = self._api.request("GET", path)["metadata"]
        except KubernetesError as error:
            if error.status in (403, 404):
                return reference
            raise
        is_successor = pod["creationTimestamp"] > rfc3339(pending.event.timestamp_seconds)  # as in a StatefulSet
        return reference if is_successor else reference | {"uid": pod["uid"]}
