"""The node condition GpuFailed: what a snapshot says it should be, and keeping it so."""

from __future__ import annotations

import time
from typing import Any, NamedTuple
from urllib.parse import quote

from ..clients.kubernetes import KubernetesApi
from ..health.actions import next_step
from ..model import DriverState, Health, Snapshot, Verdict

CONDITION_TYPE = "GpuFailed"
HEARTBEAT_SECONDS = 300.0
_MAX_MESSAGE = 1024


class Condition(NamedTuple):
    """A value of the node condition."""

    status: str
    reason: str
    message: str


STOPPED = Condition("Unknown", "ExporterStopped", "nvgpu-exporter has stopped, so nothing watches the GPUs.")


def rfc3339(timestamp_seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(timestamp_seconds))


def message_for(snapshot: Snapshot, text: str) -> str:
    """Cut to the length that Kubernetes takes, and marked if the GPUs are not real."""
    return (text if snapshot.source == "nvml" else f"[{snapshot.source}] {text}")[:_MAX_MESSAGE]


def condition_of(snapshot: Snapshot) -> Condition:
    """The message has no figures, so it changes only when the problems do."""
    verdicts = [("Node", snapshot.verdict), *((f"GPU {gpu.index} ({gpu.uuid})", gpu.verdict) for gpu in snapshot.gpus)]
    failures = [f"{name}: {problems}." for name, verdict in verdicts if (problems := _failures(verdict))]
    if failures:
        return Condition("True", "GpuHasFailed", message_for(snapshot, " ".join(failures)))
    if missing := _why_no_verdict(snapshot):
        return Condition("Unknown", "NoVerdict", message_for(snapshot, missing))
    return Condition("False", "NoGpuHasFailed", message_for(snapshot, "No GPU has failed."))


def _failures(verdict: Verdict | None) -> str:
    problems = verdict.problems if verdict else ()
    failed = (problem for problem in problems if problem.health is Health.FAILED)
    return ", ".join(sorted({f"{problem.reason} (action: {next_step(problem, problems)})" for problem in failed}))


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
    """Writes the condition when it changes, and renews its heartbeat. For one thread at a time."""

    def __init__(self, api: KubernetesApi, node: str) -> None:
        self._api, self._path = api, f"/api/v1/nodes/{quote(node, safe='')}/status"
        self._stored: dict[str, Any] | None = None
        """The condition as the server has it; empty if it has none, and None if we do not know."""
        self._renew_at_seconds = 0.0

    @property
    def stored_status(self) -> str | None:
        return (self._stored or {}).get("status")

    def write(self, condition: Condition) -> None:
        """Raises UserError."""
        # An empty patch changes nothing and answers with the node, so we need no right to read nodes.
        stored = self._patch({}) if self._stored is None else self._stored
        wanted = condition._asdict()
        if wanted.items() <= stored.items() and time.monotonic() < self._renew_at_seconds:
            return
        now = rfc3339(time.time())
        since = stored.get("lastTransitionTime") if stored.get("status") == condition.status else None
        wanted |= {"type": CONDITION_TYPE, "lastHeartbeatTime": now, "lastTransitionTime": since or now}
        self._patch({"status": {"conditions": [wanted]}})
        self._renew_at_seconds = time.monotonic() + HEARTBEAT_SECONDS

    def _patch(self, change: dict[str, object]) -> dict[str, Any]:
        self._stored = None  # a write that times out may still be applied
        conditions = self._api.request("PATCH", self._path, change).get("status", {}).get("conditions", ())
        stored: dict[str, Any] = next((each for each in conditions if each["type"] == CONDITION_TYPE), {})
        self._stored = stored
        return stored
