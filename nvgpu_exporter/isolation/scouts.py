"""Tries GPUs in quarantine again in a short-lived second worker, so that a crash or hang costs the others nothing."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from ..model.raw import DriverState, Status
from .brood import Brood
from .child import Child
from .quarantine import SPARED_IN_TURN, Quarantine
from .wire import Setup


class _Mission(NamedTuple):
    child: Child
    position: int
    give_up_at: float


class Scouts:
    """One is out at a time. The caller holds the brood's lock."""

    def __init__(
        self, brood: Brood, quarantine: Quarantine, setup: Callable[[], Setup], patience_seconds: float
    ) -> None:
        self._brood, self._quarantine, self._setup = brood, quarantine, setup
        self._patience_seconds = patience_seconds
        self._mission: _Mission | None = None

    @property
    def child(self) -> Child | None:
        return self._mission.child if self._mission else None

    def send(self, gpu_count: int, now: float) -> None:
        due = self._quarantine.due(now)
        if self._mission or not due:
            return
        if self._brood.has_room:
            with suppress(OSError):
                self._launch(due[0], gpu_count, now)
        elif unkillable := self._brood.unkillable:
            # No scout will fit until that child dies, so the serving worker takes the risk, except for the GPUs whose
            # calls hold the child in the kernel.
            held = {position for child in unkillable for position in child.surviving_gpu_calls()}
            for position in set(due) - held:
                self._quarantine.parole(position, now)

    def debrief(self, now: float) -> bool:
        """True if the scout found that the driver cannot be opened at all."""
        if self._mission is None:
            return False
        child, position, give_up_at = self._mission
        if position not in self._quarantine:
            pass  # the serving worker has read it meanwhile
        elif answer := child.answers.get(position):
            self._quarantine.scouted(position, answer.status, now)
        elif child.answered or child.ended or now > give_up_at:
            self._quarantine.strike(position, now, Status.CRASHED if child.culprit == position else None)
        else:
            return False
        self.recall()
        return child.driver is not None and child.driver.state is DriverState.DOWN

    def recall(self) -> None:
        if self._mission:
            self._mission.child.stop()
            self._mission = None

    def _launch(self, position: int, gpu_count: int, now: float) -> None:
        setup = self._setup()
        # It must not count Xids twice, nor overlap the serving worker's GPM calls.
        child = self._brood.spawn(setup._replace(groups=setup.groups - set(SPARED_IN_TURN)))
        give_up_at = now + self._patience_seconds * (1 << min(self._quarantine.strikes(position) - 1, 3))
        child.ask(frozenset(range(gpu_count)) - {position}, give_up_at)
        self._mission = _Mission(child, position, give_up_at)
