"""GPUs that are in trouble, and when to try each of them again."""

from __future__ import annotations

from dataclasses import dataclass

from ..raw import Status

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 1.0, 60.0


@dataclass
class _Case:
    strikes: int = 0
    retry_at: float = 0.0
    barred_as: Status | None = None
    """Set while the serving worker must not touch the GPU."""
    cleared: bool = False
    """A scout could read it, and the serving worker has not tried since."""


class Quarantine:
    """By NVML index. A GPU's strikes are wiped only when the serving worker reads it."""

    def __init__(self) -> None:
        self._cases: dict[int, _Case] = {}

    def __contains__(self, position: int) -> bool:
        return position in self._cases

    @property
    def barred(self) -> dict[int, Status]:
        return {position: case.barred_as for position, case in self._cases.items() if case.barred_as}

    @property
    def has_open_cases(self) -> bool:
        return any(not case.cleared for case in self._cases.values())

    def strikes(self, position: int) -> int:
        return self._cases[position].strikes

    def strike(self, position: int, now: float, bar_as: Status | None = None) -> None:
        case = self._cases.setdefault(position, _Case())
        case.retry_at = now + min(_FIRST_PAUSE_SECONDS * 2 ** min(case.strikes, 16), _LONGEST_PAUSE_SECONDS)
        case.strikes += 1
        case.barred_as, case.cleared = bar_as or case.barred_as, False

    def scouted(self, position: int, status: Status, now: float) -> None:
        """A scout got an answer, so the GPU neither hangs nor crashes."""
        if status is not Status.OK:
            self.strike(position, now)
        case = self._cases[position]
        case.barred_as, case.cleared = None, status is Status.OK

    def served(self, position: int, status: Status, now: float) -> bool:
        """Note the serving worker's answer. True if it fails where a fresh process did not."""
        case = self._cases.get(position)
        if status in (Status.OK, Status.NO_PERMISSION):
            self._cases.pop(position, None)
            return False
        contradicted = case is not None and case.cleared
        if case is None or contradicted:
            self.strike(position, now)
        return contradicted

    def next_due(self, now: float) -> int | None:
        """Fewest strikes first, so that GPUs which only waited behind a hung one are soon back."""
        due = [
            (case.strikes, position)
            for position, case in self._cases.items()
            if not case.cleared and case.retry_at <= now
        ]
        return min(due)[1] if due else None
