"""A holder of the health state, for callers that do not keep it themselves."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from ..model import Gpu, Health, Problem
from ..model.raw import LoggedFault, XidEvent
from .config import HealthConfig, Limits
from .evaluate import clear_problems, evaluate
from .events import record_event
from .node_rules import NodeFacts
from .state import GpuHealth, HealthState
from .xids import NOTICE_SECONDS, UNKNOWN_XID, XIDS

log = logging.getLogger(__name__)


class HealthEvaluator:
    """The health rules together with their state. It gives GPUs their verdicts, and any thread may call it."""

    def __init__(
        self,
        limits: Limits | None = None,
        xid_classes: Mapping[int, str] | None = None,
        unix_clock: Callable[[], float] = time.time,
    ) -> None:
        self.config = HealthConfig(limits or Limits(), xid_classes or {})
        self._unix_clock = unix_clock
        self._lock = threading.Lock()
        self._state = HealthState()

    def record_xid(self, event: XidEvent | LoggedFault) -> None:
        with self._lock:
            self._state, device = record_event(self._state, event)
        if device and isinstance(event, XidEvent) and self._unix_clock() - event.timestamp_seconds < NOTICE_SECONDS:
            log.warning("Xid %d (%s) on %s", event.code, XIDS.get(event.code, UNKNOWN_XID).meaning, device)

    def start_afresh(self) -> None:
        """The driver was released, so the GPUs may have been reset or rewired. Only the Xid counts stay."""
        with self._lock:
            self._state = replace(clear_problems(self._state, self.config, lambda *_: True), gpus={})

    def examine(self, gpus: Sequence[Gpu], now_seconds: float) -> tuple[Gpu, ...]:
        """The same GPUs, with their Xids and verdicts. `now_seconds` is monotonic."""
        with self._lock:
            before = self._state
            self._state, judged, _ = evaluate(before, self.config, gpus, NodeFacts(), now_seconds, self._unix_clock())
        for gpu in judged:
            _log_new_problems(gpu, before.gpus.get(gpu.uuid, GpuHealth()).problems)
        return judged


def _log_new_problems(gpu: Gpu, before: Sequence[Problem]) -> None:
    known = {problem.reason for problem in before}
    for problem in gpu.verdict.problems if gpu.verdict else ():
        if problem.health is not Health.OK and problem.reason not in known:
            state, once = problem.health.name.lower(), {"once": (gpu.uuid, problem.reason)}
            log.warning("GPU %d is %s: %s Action: %s", gpu.index, state, problem.detail, problem.action, extra=once)
