"""The energy that a GPU has used, from a driver's counter that can restart or give a wrong value."""

from __future__ import annotations

from typing import NamedTuple

_MAX_WATTS = 5000.0
"""Several times what any GPU draws."""
_LATE_SECONDS = 60.0
"""A slow driver gives the counter's value some time before or after the time of the read."""


class _CounterSample(NamedTuple):
    joules: float
    at_seconds: float


class EnergyMeter(NamedTuple):
    """The sum of the counter's plausible increases."""

    total_joules: float = 0.0
    trusted: _CounterSample | None = None
    doubted: _CounterSample | None = None
    """A value that does not follow from the trusted one. The next value shows which of the two is right."""


def measure(
    meter: EnergyMeter, counter_joules: float | None, now_seconds: float, max_gap_seconds: float
) -> EnergyMeter:
    """The meter after one more value of the counter. A zero is a failed reading, so it is ignored."""
    if not counter_joules:
        return meter
    now = _CounterSample(counter_joules, now_seconds)
    earlier = [
        each for each in (meter.trusted, meter.doubted) if each and now_seconds - each.at_seconds <= max_gap_seconds
    ]
    for point in earlier:
        joules = counter_joules - point.joules
        if 0 <= joules <= _MAX_WATTS * (now_seconds - point.at_seconds + _LATE_SECONDS):
            return EnergyMeter(meter.total_joules + joules, now)
    return meter._replace(doubted=now) if earlier else EnergyMeter(meter.total_joules, now)


def mean_watts(before: EnergyMeter, after: EnergyMeter) -> float | None:
    """Between two states of the meter. The counter moves in steps, so a time under a second gives no figure."""
    if not (before.trusted and after.trusted) or (seconds := after.trusted.at_seconds - before.trusted.at_seconds) < 1:
        return None
    return (after.total_joules - before.total_joules) / seconds
