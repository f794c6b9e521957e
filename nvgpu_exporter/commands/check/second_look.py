"""When a command such as `check` must read a second time, because one read cannot show a rate or a duration."""

from __future__ import annotations

from ...health.rules.rates import WINDOW_SECONDS
from ...model import Snapshot

SLOWDOWN_SECONDS = 2.0
"""How long a slowdown must last for such a command, which cannot wait as long as the exporter does."""
_SLOWDOWNS = ("clock_event_active.hw_slowdown", "clock_event_active.sw_thermal_slowdown")
_RATE_SECONDS = 1.0
_LARGE_COUNT = 1000


def seconds_to_watch(snapshot: Snapshot) -> float:
    """How long after this read to read again; 0 on a node that shows no sign of a storm or a slowdown."""
    if snapshot.source == "replay":  # a saved report is one moment, however often it is read
        return 0.0
    if any(gpu.readings.get(key) for gpu in snapshot.gpus for key in _SLOWDOWNS):
        return SLOWDOWN_SECONDS
    if any(gpu.readings.get(key, 0) >= _LARGE_COUNT for gpu in snapshot.gpus for key in WINDOW_SECONDS):
        return _RATE_SECONDS
    return 0.0
