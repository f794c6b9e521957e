"""Adds to a GPU's readings what takes more than one read to know: totals, rates and peaks."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ..model import Gpu
from ..model.raw import RawGpu
from .activity import ActivityCounters, RateWindow, add_activity, measure_rates
from .peaks import PeakCandidates, find_peaks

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
        instances.append(instance._replace(readings={**instance.readings, **own.current}, rates=own.rates))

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
