"""Whether a GPU does work, and for how long a tenant has done none. No output decides this again."""

from __future__ import annotations

from typing import NamedTuple

from ..model import Gpu, MigInstance

RECLAIMABLE_AFTER_SECONDS = 15 * 60
WORKING_ABOVE_RATIO = 0.001
"""Below one sample of 1%, and above the noise in the activity counters of an idle MIG instance."""

_VIDEO_ENGINES = tuple(f"{engine}_utilization_ratio" for engine in ("encoder", "decoder", "jpeg", "optical_flow"))
_SPINNING_UTILIZATION = 0.95
_SPINNING_POWER_SHARE = 0.3
"""Of the default limit. An H100 that waits for another rank draws 100 to 155 W of 700."""
_MOVED_MEMORY_BYTES = 256 * 2**20
_PCIE_TRAFFIC = {
    f"{key}.{way}": 100e6 for key in ("pcie_bytes_total", "pcie_throughput_bytes_per_second") for way in ("tx", "rx")
}
_SIGNS_OF_WORK = {
    "memory_utilization_ratio": 0.02,
    "dram_active_seconds_total": 0.02,
    **{f"pipe_active_seconds_total.{pipe}": 0.01 for pipe in ("tensor", "fp64", "fp32", "fp16")},
    **{f"nvlink_bytes_total.{way}": 10e6 for way in ("tx", "rx")},
    **_PCIE_TRAFFIC,
}
"""A GPU is not spinning if one of these readings, or the rate of one of these counters, reaches its value."""


class Load(NamedTuple):
    """What a whole GPU or GPU instance does."""

    kernel_ratio: float | None
    video_ratio: float = 0.0
    """Of its busiest video engine."""
    is_spinning: bool = False
    """A kernel always runs, but it only waits, as in a collective operation that never ends."""
    had_burst: bool = False
    """The driver's samples show a kernel within the peak window."""
    is_copying: bool = False
    """It runs no kernel, and moves data over PCIe, as when a checkpoint is written."""


class IdleClock(NamedTuple):
    """How long one tenant has done no work."""

    read_seconds: float
    idle_since_seconds: float | None = None
    """None while it works, and before that is known."""
    pending_seconds: float = 0.0
    """GPU time of this stretch that becomes reclaimable if the stretch lasts."""


def load_of(gpu: Gpu, mean_watts: float | None, memory_before_bytes: float | None) -> Load:
    """The last two are the mean power since the last read, and the used memory at that read."""
    kernel_ratio = gpu.readings.get("utilization_ratio")
    is_spinning = (
        (kernel_ratio or 0) >= _SPINNING_UTILIZATION
        and _is_near_idle_power(gpu, mean_watts)
        and _moves_no_data(gpu, memory_before_bytes)
    )
    video_ratio = max(gpu.readings.get(key, 0.0) for key in _VIDEO_ENGINES)
    return Load(
        kernel_ratio, video_ratio, is_spinning, bool(gpu.readings.get("utilization_peak_ratio")), _is_copying(gpu)
    )


def load_of_instance(instance: MigInstance | None) -> Load:
    """An instance has no power reading of its own, so it is never called spinning."""
    return Load(instance.rates.get("graphics_active_seconds_total") if instance else None)


def tick(clock: IdleClock, working: bool | None, held_ratio: float, now_seconds: float) -> tuple[IdleClock, float]:
    """The clock after one more read, and the GPU time that has just become reclaimable.

    A read that cannot tell whether the tenant works does not end a stretch, and adds nothing to it.
    """
    if working:
        return IdleClock(now_seconds), 0.0
    if working is None:
        return clock._replace(read_seconds=now_seconds), 0.0
    since_seconds = clock.read_seconds if clock.idle_since_seconds is None else clock.idle_since_seconds
    pending_seconds = clock.pending_seconds + held_ratio * (now_seconds - clock.read_seconds)
    if now_seconds - since_seconds >= RECLAIMABLE_AFTER_SECONDS:
        return IdleClock(now_seconds, since_seconds), pending_seconds
    return IdleClock(now_seconds, since_seconds, pending_seconds), 0.0


def _level(gpu: Gpu, key: str) -> float | None:
    """A reading, or the rate of a counter."""
    return (gpu.rates if "_total" in key else gpu.readings).get(key)


def _is_copying(gpu: Gpu) -> bool:
    if (_level(gpu, "graphics_active_seconds_total") or 0) >= 0.01:
        return False
    return any((_level(gpu, key) or 0) >= limit for key, limit in _PCIE_TRAFFIC.items())


def _is_near_idle_power(gpu: Gpu, mean_watts: float | None) -> bool:
    watts = gpu.readings.get("power_watts")
    limit_watts = gpu.readings.get("power_default_limit_watts") or gpu.readings.get("power_limit_watts")
    if watts is None or not limit_watts:
        return False
    # Healthy training waits too, for moments. The mean shows the work between two such reads.
    return max(watts, mean_watts or 0) < _SPINNING_POWER_SHARE * limit_watts


def _moves_no_data(gpu: Gpu, memory_before_bytes: float | None) -> bool:
    values = {key: _level(gpu, key) for key in _SIGNS_OF_WORK}
    if values["memory_utilization_ratio"] is None and values["dram_active_seconds_total"] is None:
        return False
    used_bytes = gpu.readings.get("memory_used_bytes")
    if used_bytes and memory_before_bytes and abs(used_bytes - memory_before_bytes) >= _MOVED_MEMORY_BYTES:
        return False
    return all((values[key] or 0) < limit for key, limit in _SIGNS_OF_WORK.items())
