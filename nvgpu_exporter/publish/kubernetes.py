"""Tells a Kubernetes cluster about this node's GPUs: node conditions, and events. It never cordons."""

from __future__ import annotations

import contextlib
import threading
import time
from concurrent.futures import wait

from ..clients.kubernetes import KubernetesApi
from ..runtime.threads import JOIN_SECONDS, ThreadLimitError, start
from .kubernetes_condition import STOPPED, ConditionWriter, conditions_of
from .kubernetes_events import EventWriter
from .rounds import Read

_OPENING_SECONDS = 20.0
"""While the driver opens, the previous run's condition is kept for this long. A controller times a failure from
the condition's last change, so a restart of the exporter should not change it."""
_EVENT_SECONDS = 3.0
"""A round's time for events, so that a slow server does not delay the next change of the condition."""


class KubernetesSender:
    """Writes one round's condition and events. A round in which nothing has changed makes no request."""

    def __init__(self, api: KubernetesApi, node: str) -> None:
        self._condition, self._events = ConditionWriter(api, node), EventWriter(api, node)
        self._opening_until_seconds = time.monotonic() + _OPENING_SECONDS
        self._lock = threading.Lock()
        self._stopped = False

    def __call__(self, read: Read) -> None:
        snapshot = read()
        self._events.collect(snapshot)
        if snapshot.driver.reason == "starting" and time.monotonic() < self._opening_until_seconds:
            return
        with self._lock:
            if self._stopped:
                return
            self._condition.write(conditions_of(snapshot))
        self._events.write(time.monotonic() + _EVENT_SECONDS)

    def stop(self) -> None:
        """A condition outlives its writer, so "no GPU has failed" is withdrawn. A failure stays."""
        self._stopped = True
        with contextlib.suppress(ThreadLimitError):
            wait([start(self._withdraw, "kubernetes-stop")], JOIN_SECONDS)

    def _withdraw(self) -> None:
        with self._lock:
            if self._condition.stored_status == "False":
                self._condition.write(STOPPED)
