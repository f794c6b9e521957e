"""The highest sample in a trailing window. Reading it resets nothing, so every reader sees the same peak."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

_CURRENT = {"utilization_peak_ratio": "utilization_ratio", "power_peak_watts": "power_watts"}

PeakCandidates = Mapping[str, tuple[tuple[float, float], ...]]
"""By the peak's key: the (time, value) of each sample in the window that no later sample is as high as."""


def find_peaks(
    candidates: PeakCandidates,
    samples: Mapping[str, Sequence[tuple[float, float]]],
    readings: Mapping[str, float],
    now_seconds: float,
    window_seconds: float,
) -> tuple[PeakCandidates, dict[str, float]]:
    """A peak is given only where the driver's buffer was read, and is never below the current reading."""
    candidates, peaks = dict(candidates), {}
    for key, new in samples.items():
        points = [*candidates.get(key, ()), *((now_seconds - age_seconds, value) for age_seconds, value in new)]
        if _CURRENT[key] in readings:
            points.append((now_seconds, readings[_CURRENT[key]]))
        kept: list[tuple[float, float]] = []
        for when, value in sorted(points, reverse=True):
            if now_seconds - when <= window_seconds and (not kept or value > kept[-1][1]):
                kept.append((when, value))
        candidates[key] = tuple(kept)
        if kept:
            peaks[key] = kept[-1][1]
    return candidates, peaks
