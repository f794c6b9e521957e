"""Turns GPM's averages into counters, which any number of readers can share, and counters into rates."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping

from ..model.raw import Activity

_SHORTEST_RATE_SECONDS = 1.0
_MARK_SPACING_SECONDS = 0.1


class RateWindow:
    """Rates over the shortest time between two reads that is at least a second."""

    def __init__(self) -> None:
        self._marks: deque[tuple[float, Mapping[str, float]]] = deque()

    def advance(self, now_seconds: float, totals: Mapping[str, float]) -> dict[str, float]:
        marks = self._marks
        if marks and any(totals.get(key, -1) < total for key, total in marks[-1][1].items()):
            marks.clear()  # a counter was reset, or missed a read
        if not marks or now_seconds - marks[-1][0] >= _MARK_SPACING_SECONDS:
            marks.append((now_seconds, totals))
        while len(marks) > 1 and now_seconds - marks[1][0] >= _SHORTEST_RATE_SECONDS:
            marks.popleft()
        then, before = marks[0]
        if now_seconds - then < _SHORTEST_RATE_SECONDS:
            return {}
        return {key: (total - before[key]) / (now_seconds - then) for key, total in totals.items() if key in before}


class ActivityCounters:
    def __init__(self) -> None:
        self._totals: dict[str, float] = {}
        self._measured: dict[str, float] = {}
        self._seconds = 0.0
        self._window = RateWindow()

    def advance(self, activity: Activity | None) -> tuple[dict[str, float], dict[str, float]]:
        """Totals and rates of what is being measured now. A total that is not keeps its value for later."""
        if activity is None:
            self._measured, self._window = {}, RateWindow()
            return {}, {}
        if activity.seconds:
            before = {key: self._totals.get(key, 0.0) for key in activity.rates}
            if not self._measured:
                self._window.advance(self._seconds, before)
            self._seconds += activity.seconds
            self._measured = {key: before[key] + rate * activity.seconds for key, rate in activity.rates.items()}
            self._totals |= self._measured
        return self._measured, self._window.advance(self._seconds, self._measured) if self._measured else {}
