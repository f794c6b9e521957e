"""How much a counter grew, from its samples. This is for the GPUs and hours that the sums of `queries` cannot cover."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import inf

from ....clients.prometheus import Points
from .counters import PAUSE_SECONDS, BilledCounter


def value_at_start(series: Sequence[Points], start_seconds: float) -> float | None:
    """The newest sample of any of the series, up to the start."""
    before = [points[at - 1] for points in series if (at := bisect_right(points, (start_seconds, inf)))]
    return max(before)[1] if before else None


def growth(counter: BilledCounter, series: Sequence[Points], start_seconds: float, start_value: float | None) -> float:
    """The growth of one account's counter after the start. No time counts twice, however the series overlap."""
    runs = [run for points in series for run in _runs(counter, points[bisect_right(points, (start_seconds, inf)) :])]
    total, counted_until, last_value = 0.0, start_seconds, start_value
    for run in sorted(runs, key=lambda run: run[0]):
        (first_time, first_value), (end_time, end_value) = run[0], run[-1]
        if end_time <= counted_until:
            continue
        possible = counter.max_rate * (first_time - counted_until + PAUSE_SECONDS)
        if first_time <= counted_until:  # another replica has given the first part
            base = _interpolated(run, counted_until)
        elif last_value is None:
            base = 0.0 if first_value <= counter.largest_first_value else first_value
        elif first_value >= last_value:  # it went on, under other labels or while nobody scraped it
            base = last_value if first_value - last_value <= possible else first_value
        else:  # it started again
            base = 0.0 if first_value <= possible else first_value
        total += end_value - base
        counted_until, last_value = end_time, end_value
    return total


def _runs(counter: BilledCounter, points: Points) -> Iterator[Points]:
    """Cuts a series where it falls, pauses or grows faster than it can."""
    first, largest_step = 0, counter.max_rate * 2 * PAUSE_SECONDS
    for at, ((time, value), (next_time, next_value)) in enumerate(pairwise(points), 1):
        if not 0 <= next_value - value <= largest_step or next_time - time > PAUSE_SECONDS:
            yield points[first:at]
            first = at
    if points:
        yield points[first:]


def _interpolated(run: Points, seconds: float) -> float:
    at = max(bisect_left(run, (seconds, -inf)), 1)
    (time, value), (next_time, next_value) = run[at - 1 : at + 1]
    return value + (next_value - value) * (seconds - time) / (next_time - time)
