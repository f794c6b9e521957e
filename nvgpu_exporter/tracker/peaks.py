"""The highest sample in a trailing window. Reading it resets nothing, so every reader sees the same peak."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence

_CURRENT = {"utilization_peak_ratio": "utilization_ratio", "power_peak_watts": "power_watts"}


class Peaks:
    def __init__(self, window_seconds: float) -> None:
        self._window_seconds = window_seconds
        self._falling: dict[str, deque[tuple[float, float]]] = {key: deque() for key in _CURRENT}

    def advance(
        self, samples: Mapping[str, Sequence[tuple[float, float]]], readings: Mapping[str, float], now_seconds: float
    ) -> dict[str, float]:
        """A peak is given only where the driver's buffer was read, and is never below the current reading."""
        peaks = {}
        for key, new in samples.items():
            falling = self._falling[key]
            current = [(0.0, readings[_CURRENT[key]])] if _CURRENT[key] in readings else []
            for age_seconds, value in (*new, *current):
                when = now_seconds - age_seconds
                while falling and falling[-1][1] <= value and falling[-1][0] <= when:
                    falling.pop()
                falling.append((when, value))
            while falling and now_seconds - falling[0][0] > self._window_seconds:
                falling.popleft()
            # A sample can be older than the last read's current value, so the order is only nearly falling.
            if recent := [value for when, value in falling if now_seconds - when <= self._window_seconds]:
                peaks[key] = max(recent)
        return peaks
