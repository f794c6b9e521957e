"""GPUs that are in trouble, what the serving worker may still ask of them, and when to try each again."""

from __future__ import annotations

from dataclasses import dataclass

from ..model.raw import Status

SPARED_IN_TURN = ("gpm", "xids")
"""The groups that a scout leaves out. If a GPU fails only in the serving worker, it is read without them in turn."""
_SPARE_SECONDS = 300.0
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 1.0, 60.0


@dataclass
class _Case:
    strikes: int = 0
    retry_at: float = 0.0
    barred_as: Status | None = None
    """Set while the serving worker must not touch the GPU."""
    cleared: bool = False
    """A scout could read it, and the serving worker has not done so since."""


class Quarantine:
    """By NVML index. A GPU's strikes are wiped only when the serving worker reads it."""

    def __init__(self) -> None:
        self._cases: dict[int, _Case] = {}
        self._spared_until: dict[tuple[int, str], float] = {}

    def __contains__(self, position: int) -> bool:
        return position in self._cases

    def clear(self) -> None:
        self._cases.clear()
        self._spared_until.clear()

    @property
    def barred(self) -> dict[int, Status]:
        return {position: case.barred_as for position, case in self._cases.items() if case.barred_as}

    @property
    def has_open_cases(self) -> bool:
        return any(not case.cleared for case in self._cases.values())

    def spared(self, now: float) -> frozenset[tuple[int, str]]:
        """The GPUs and groups that the serving worker is to leave out."""
        return frozenset(spared for spared, until in self._spared_until.items() if now < until)

    def spare(self, position: int, group: str, now: float) -> None:
        self._spared_until[position, group] = now + _SPARE_SECONDS

    def strikes(self, position: int) -> int:
        return self._cases[position].strikes

    def strike(self, position: int, now: float, bar_as: Status | None = None) -> None:
        case = self._cases.setdefault(position, _Case())
        if bar_as and case.cleared:
            spared = self.spared(now)
            if group := next((group for group in SPARED_IN_TURN if (position, group) not in spared), None):
                self.spare(position, group, now)
        case.retry_at = now + min(_FIRST_PAUSE_SECONDS * (1 << min(case.strikes, 16)), _LONGEST_PAUSE_SECONDS)
        case.strikes += 1
        case.barred_as, case.cleared = bar_as or case.barred_as, False

    def parole(self, position: int, now: float) -> None:
        """Let the serving worker try it, though no scout has found it well."""
        self.strike(position, now)
        self._cases[position].barred_as = None

    def scouted(self, position: int, status: Status, now: float) -> None:
        """A scout got an answer, so the GPU neither hangs nor crashes."""
        if status is Status.OK:
            self._cases[position].barred_as, self._cases[position].cleared = None, True
        else:
            self.parole(position, now)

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

    def due(self, now: float) -> list[int]:
        """Fewest strikes first, so that GPUs which only waited behind a hung one are soon back."""
        due = [position for position, case in self._cases.items() if not case.cleared and case.retry_at <= now]
        return sorted(due, key=self.strikes)
