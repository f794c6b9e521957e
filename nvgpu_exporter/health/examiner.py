"""Applies the rules to each GPU, and remembers what they need."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from ..model import Gpu, Health, Problem, Status, Verdict, XidCount
from ..model.raw import XidEvent
from .history import History, Limits
from .ledger import XidLedger
from .rules import RULES, Case
from .xids import NOTICE_SECONDS, UNKNOWN_XID, XID_CLASSES, XIDS

log = logging.getLogger(__name__)

_NO_VERDICT = (Status.UNREAD, Status.NO_PERMISSION)


class Examiner:
    """Any thread may call `record_xid` and `start_afresh`; one at a time calls `examine`."""

    def __init__(
        self,
        limits: Limits | None = None,
        xid_classes: Mapping[int, str] | None = None,
        unix_clock: Callable[[], float] = time.time,
    ) -> None:
        self._limits = limits or Limits()
        self._xid_classes = xid_classes or {}
        self._unix_clock = unix_clock
        self._ledger = XidLedger()
        self._histories: dict[str, History] = {}

    def record_xid(self, event: XidEvent) -> None:
        if (gpu := self._ledger.record(event)) and self._is_recent(event.timestamp_seconds):
            log.warning("Xid %d (%s) on %s", event.code, XIDS.get(event.code, UNKNOWN_XID).meaning, gpu)

    def start_afresh(self) -> None:
        """The driver was released, so the GPUs may have been reset or rewired. Only the Xid counts stay."""
        self._ledger.forgive()
        self._histories = {}

    def examine(self, gpus: Sequence[Gpu], now_seconds: float) -> tuple[Gpu, ...]:
        """The same GPUs, with their Xids and verdicts. `now_seconds` is monotonic."""
        self._ledger.learn_slots(gpus)
        histories = self._histories
        for uuid in histories.keys() - {gpu.uuid for gpu in gpus}:
            del histories[uuid]
        examined = []
        for gpu in gpus:
            xids, open_xids = self._ledger.counts(gpu.uuid)
            history = histories.setdefault(gpu.uuid, History())
            verdict = None
            if gpu.status not in _NO_VERDICT:
                history.note(gpu, now_seconds)
                verdict = self._judge(Case(gpu, history, self._limits, gpus, now_seconds), open_xids)
            examined.append(replace(gpu, xids=xids, verdict=verdict))
        return tuple(examined)

    def _is_recent(self, timestamp_seconds: float) -> bool:
        return self._unix_clock() - timestamp_seconds < NOTICE_SECONDS

    def _judge(self, case: Case, xids: Iterable[XidCount]) -> Verdict:
        found = [*_rule_problems(case), *self._xid_problems(xids)]
        problems = tuple(sorted(found, key=lambda problem: -problem.health))
        _log_news(case.gpu, case.history.problems, problems)
        case.history.problems = problems
        return Verdict(problems[0].health if problems else Health.OK, problems)

    def _xid_problems(self, xids: Iterable[XidCount]) -> Iterator[Problem]:
        for xid in xids:
            known = XIDS.get(xid.code, UNKNOWN_XID)
            health, action, _ = XID_CLASSES[self._xid_classes.get(xid.code, known.class_name)]
            if action and (health is not Health.OK or self._is_recent(xid.last_timestamp_seconds)):
                times = f", {xid.count} times" if xid.count > 1 else ""
                yield Problem(f"xid_{xid.code}", action, health, f"Xid {xid.code}: {known.meaning}{times}.")


def _rule_problems(case: Case) -> Iterator[Problem]:
    for rule in RULES:
        if rule.holds_without and rule.holds_without not in case.gpu.readings:
            yield from (problem for problem in case.history.problems if problem.reason == rule.reason)
        elif detail := rule.find(case):
            yield Problem(rule.reason, rule.action, rule.health, detail)


def _log_news(gpu: Gpu, before: Sequence[Problem], now: Sequence[Problem]) -> None:
    known = {problem.reason for problem in before}
    for problem in now:
        if problem.health is not Health.OK and problem.reason not in known:
            state, once = problem.health.name.lower(), {"once": (gpu.uuid, problem.reason)}
            log.warning("GPU %d is %s: %s Action: %s", gpu.index, state, problem.detail, problem.action, extra=once)
