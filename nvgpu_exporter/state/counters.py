"""Adds to a GPU's readings what takes more than one read to know: totals, rates and peaks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ..model import Gpu
from ..model.raw import Activity, RawGpu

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
    """The highest sample in a trailing window. Reading it resets nothing, so every reader sees the same peak.

    A peak is given only where the driver's buffer was read, and is never below the current reading.
    """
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


_NVLINK_TRAFFIC = ("nvlink_bytes_total.tx", "nvlink_bytes_total.rx")
_NO_ACTIVITY = ActivityCounters()


@dataclass(frozen=True, slots=True)
class GpuCounters:
    """One GPU's running values. They last as long as the exporter, so that no counter falls."""

    read_errors: int = 0
    peaks: PeakCandidates = field(default_factory=dict)
    nvlink_window: RateWindow = ()
    activity: ActivityCounters = _NO_ACTIVITY
    mig_activity: Mapping[tuple[int, str], ActivityCounters] = field(default_factory=dict)
    """By GPU instance and its profile, since the driver gives an old instance's id to a new one."""


def add_readings(
    counters: GpuCounters, gpu: Gpu, raw: RawGpu | None, now_seconds: float, peak_window_seconds: float
) -> tuple[GpuCounters, Gpu]:
    """`gpu` has its identity and status, and `raw` is what was read of it."""
    read_errors = counters.read_errors + (len(raw.errors) if raw else 0)
    if raw is None or not gpu.up:
        down = replace(gpu, read_errors=read_errors, stuck_seconds=raw.stuck_seconds if raw else 0.0)
        return replace(counters, read_errors=read_errors, nvlink_window=()), down

    readings, measured = raw.readings or {}, raw.activity or {}
    candidates, peaks = find_peaks(counters.peaks, raw.samples or {}, readings, now_seconds, peak_window_seconds)
    activity = add_activity(counters.activity, measured.get(None))

    nvlink_window = counters.nvlink_window
    nvlink_rates: dict[str, float] = {}
    if not any(key in raw.skipped_readings for key in _NVLINK_TRAFFIC):
        traffic = {key: readings[key] for key in _NVLINK_TRAFFIC if key in readings}
        nvlink_window, nvlink_rates = measure_rates(nvlink_window, traffic, now_seconds)

    # Only a whole list shows that an instance is gone.
    is_whole_list = "mig_devices" not in (*raw.skipped_readings, *raw.failed_readings)
    mig_activity = {} if is_whole_list else {key: add_activity(old, None) for key, old in counters.mig_activity.items()}
    instances = []
    for instance in raw.mig_instances:
        key = (instance.gpu_instance, instance.profile)
        own = add_activity(counters.mig_activity.get(key, _NO_ACTIVITY), measured.get(instance.gpu_instance))
        mig_activity[key] = own
        instances.append(instance._replace(readings={**instance.readings, **own.current}, rates=dict(own.rates)))

    return GpuCounters(read_errors, candidates, nvlink_window, activity, mig_activity), replace(
        gpu,
        readings={**readings, **activity.current, **peaks},
        rates={**activity.rates, **nvlink_rates},
        mig_devices=raw.mig_devices,
        mig_instances=tuple(instances),
        processes=raw.processes,
        read_errors=read_errors,
        xids_watched=raw.xids_watched,
        failed_readings=raw.failed_readings,
        skipped_readings=raw.skipped_readings,
        stuck_seconds=raw.stuck_seconds,
    )
