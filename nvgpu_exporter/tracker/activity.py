"""Turns GPM's averages into counters, which any number of readers can share, and counters into rates."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ..model.raw import Activity

_SHORTEST_RATE_SECONDS = 1.0
_SAMPLE_SPACING_SECONDS = 0.1
"""Closer samples are not kept, so that fast readers cannot make the window large."""


class RateSample(NamedTuple):
    """The values of some counters at one time."""

    seconds: float
    totals: Mapping[str, float]


RateWindow = tuple[RateSample, ...]
"""Oldest first. The first is the latest sample that is at least a second old, if there is one."""


def measure_rates(
    window: RateWindow, totals: Mapping[str, float], now_seconds: float
) -> tuple[RateWindow, dict[str, float]]:
    """Rates over the shortest time between two reads that is at least a second."""
    if window and any(totals.get(key, -1) < total for key, total in window[-1].totals.items()):
        window = ()  # a counter was reset, or could not be read
    if not window or now_seconds - window[-1].seconds >= _SAMPLE_SPACING_SECONDS:
        window = (*window, RateSample(now_seconds, totals))
    while len(window) > 1 and now_seconds - window[1].seconds >= _SHORTEST_RATE_SECONDS:
        window = window[1:]
    seconds, before = now_seconds - window[0].seconds, window[0].totals
    if seconds < _SHORTEST_RATE_SECONDS:
        return window, {}
    return window, {key: (total - before[key]) / seconds for key, total in totals.items() if key in before}


@dataclass(frozen=True, slots=True)
class ActivityCounters:
    """GPM's counters for one GPU or GPU instance."""

    totals: Mapping[str, float] = field(default_factory=dict)
    """All that were ever measured. One that is not measured now keeps its value for later."""
    current: Mapping[str, float] = field(default_factory=dict)
    """The totals that the last read measured."""
    rates: Mapping[str, float] = field(default_factory=dict)
    measured_seconds: float = 0.0
    window: RateWindow = ()


def add_activity(counters: ActivityCounters, activity: Activity | None) -> ActivityCounters:
    """`activity` is None where this read did not measure it."""
    if activity is None:
        return replace(counters, current={}, rates={}, window=())
    if not activity.seconds:
        return counters
    before = {key: counters.totals.get(key, 0.0) for key in activity.rates}
    current = {key: before[key] + rate * activity.seconds for key, rate in activity.rates.items()}
    measured_seconds = counters.measured_seconds + activity.seconds
    window = counters.window or (RateSample(counters.measured_seconds, before),)
    window, rates = measure_rates(window, current, measured_seconds)
    return ActivityCounters({**counters.totals, **current}, current, rates, measured_seconds, window)
