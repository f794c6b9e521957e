"""The node conditions: what a snapshot says they should be, and keeping them so."""

from __future__ import annotations

import time
from typing import Any, NamedTuple
from urllib.parse import quote

from ..clients.kubernetes import KubernetesApi
from ..model import DriverState, Health, Snapshot, Verdict

CONDITION_TYPE = "GpuFailed"
REPAIR_TYPES = {"replace_gpu": "GpuNeedsReplacement", "reboot_node": "GpuNeedsReboot", "reset_gpu": "GpuNeedsReset"}
"""A condition for each repair, strongest first. Controllers match on a type and a status, and ignore the reason."""
HEARTBEAT_SECONDS = 300.0
_MAX_MESSAGE = 1024


class Condition(NamedTuple):
    """The value of a node condition."""

    status: str
    reason: str
    message: str


STOPPED = dict.fromkeys(
    (CONDITION_TYPE, *REPAIR_TYPES.values()),
    Condition("Unknown", "ExporterStopped", "nvgpu-exporter has stopped, so nothing watches the GPUs."),
)


def rfc3339(timestamp_seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(timestamp_seconds))


def message_for(snapshot: Snapshot, text: str) -> str:
    """Cut to the length that Kubernetes takes, and marked if the GPUs are not real."""
    return (text if snapshot.source == "nvml" else f"[{snapshot.source}] {text}")[:_MAX_MESSAGE]


def conditions_of(snapshot: Snapshot) -> dict[str, Condition]:
    """Each condition, by its type.

    Only the node's strongest repair is True, so a node with a card to replace never asks for a reboot.
    """
    named = [("Node", snapshot.verdict), *((f"GPU {gpu.index} ({gpu.uuid})", gpu.verdict) for gpu in snapshot.gpus)]
    failed = {name: verdict for name, verdict in named if verdict and verdict.health is Health.FAILED}
    overall = _overall(snapshot, failed)
    others = Condition("False", "NotTheNextStep", f"See {CONDITION_TYPE}.") if failed else overall
    conditions = {CONDITION_TYPE: overall, **dict.fromkeys(REPAIR_TYPES.values(), others)}
    actions = {step.action for verdict in failed.values() for step in verdict.next_steps}
    if repair := next((kind for action, kind in REPAIR_TYPES.items() if action in actions), None):
        conditions[repair] = overall
    return conditions


def _overall(snapshot: Snapshot, failed: dict[str, Verdict]) -> Condition:
    """The message has no figures, so it changes only when the problems do."""
    failures = [f"{name}: {_failures(verdict)}." for name, verdict in failed.items()]
    if failures:
        return Condition("True", "GpuHasFailed", message_for(snapshot, " ".join(failures)))
    if missing := _why_no_verdict(snapshot):
        return Condition("Unknown", "NoVerdict", message_for(snapshot, missing))
    return Condition("False", "NoGpuHasFailed", message_for(snapshot, "No GPU has failed."))


def _failures(verdict: Verdict) -> str:
    failed = (problem for problem in verdict.problems if problem.health is Health.FAILED)
    return ", ".join(sorted({f"{problem.reason} (action: {verdict.action_for(problem)})" for problem in failed}))


def _why_no_verdict(snapshot: Snapshot) -> str:
    if snapshot.driver.state is DriverState.RELEASED:
        return "The driver is released."
    if snapshot.driver.state is DriverState.DOWN:
        return f"The driver is down: {snapshot.driver.reason}."
    if not snapshot.gpus:
        return "The driver lists no GPU."
    indexes = [str(gpu.index) for gpu in snapshot.gpus if gpu.verdict is None]
    return f"No verdict for GPU {', '.join(indexes)}." if indexes else ""


class ConditionWriter:
    """Writes the conditions when one changes, and renews their heartbeat. For one thread at a time."""

    def __init__(self, api: KubernetesApi, node: str) -> None:
        self._api, self._path = api, f"/api/v1/nodes/{quote(node, safe='')}/status"
        self._stored: dict[str, dict[str, Any]] | None = None
        """The node's conditions as the server has them, by type. None if we do not know."""
        self._renew_at_seconds = 0.0

    @property
    def stored_status(self) -> str | None:
        return (self._stored or {}).get(CONDITION_TYPE, {}).get("status")

    def write(self, conditions: dict[str, Condition]) -> None:
        """Raises UserError."""
        # An empty patch changes nothing and answers with the node, so we need no right to read nodes.
        stored = self._patch({}) if self._stored is None else self._stored
        wanted = {kind: condition._asdict() for kind, condition in conditions.items()}
        is_current = all(fields.items() <= stored.get(kind, {}).items() for kind, fields in wanted.items())
        if is_current and time.monotonic() < self._renew_at_seconds:
            return
        now = rfc3339(time.time())
        for kind, fields in wanted.items():
            old = stored.get(kind, {})
            since = old.get("lastTransitionTime") if old.get("status") == fields["status"] else None
            fields |= {"type": kind, "lastHeartbeatTime": now, "lastTransitionTime": since or now}
        self._patch({"status": {"conditions": list(wanted.values())}})
        self._renew_at_seconds = time.monotonic() + HEARTBEAT_SECONDS

    def _patch(self, change: dict[str, object]) -> dict[str, dict[str, Any]]:
        self._stored = None  # a write that times out may still be applied
        conditions = self._api.request("PATCH", self._path, change).get("status", {}).get("conditions", ())
        self._stored = {each["type"]: each for each in conditions}
        return self._stored
