"""Drops power readings that the GPU cannot have drawn. Some laptops report several times their limit while idle."""

from __future__ import annotations

from ..model.raw import RawGpu

_MOST_TIMES_THE_LIMIT = 2.5
"""Short peaks above the limit are real."""
_DRAWS = ("power_watts", "power_average_watts", "power_instant_watts")
_LIMITS = ("power_limit_watts", "power_default_limit_watts", "power_max_limit_watts")
_PEAK = "power_peak_watts"


def without_impossible_power(gpu: RawGpu) -> RawGpu:
    """This looks at a whole read, since the draw and the limits come from different steps."""
    readings, samples = gpu.readings or {}, gpu.samples or {}
    most_watts = _MOST_TIMES_THE_LIMIT * max(readings.get(key, 0) for key in _LIMITS)
    if not most_watts:
        return gpu
    impossible = [key for key in _DRAWS if readings.get(key, 0) > most_watts]
    if any(watts > most_watts for _, watts in samples.get(_PEAK, ())):
        impossible.append(_PEAK)
    if not impossible:
        return gpu
    return gpu._replace(
        readings={key: value for key, value in readings.items() if key not in impossible},
        samples={key: value for key, value in samples.items() if key not in impossible},
        errors=(*gpu.errors, *(f"{key} had an impossible value" for key in impossible)),
        failed_readings=tuple(sorted({*gpu.failed_readings, *impossible})),
    )
