"""Findings about temperature, and about lowered clocks."""

from __future__ import annotations

import math
from collections.abc import Mapping

from ...catalogue import CLOCK_EVENT_BITS
from ...model import Gpu
from .rule import UNKNOWN, Finder, Finding, RuleInput, is_busy

SLOW_CLOCK_RATIO = 0.7
VERY_SLOW_CLOCK_RATIO = 0.5
COOL_CELSIUS = 58
_COOL_MEMORY_CELSIUS = 80
_COOL_MARGIN_CELSIUS = 10
_FAR_BELOW_CAP_RATIO = 0.5
"""A GPU that draws less than this share of its power limit is not slow because of that limit."""
THERMAL_EVENTS = ("clock_event_active.sw_thermal_slowdown", "clock_event_active.hw_thermal_slowdown")
_SW_THERMAL, _HW_THERMAL = THERMAL_EVENTS
_LOWEST_REAL_THRESHOLD_CELSIUS = 40  # anything below is a T.Limit margin in an absolute threshold's place
_NEAR_LIMITS = (
    # The reading, its threshold, that threshold where the GPU gives none, and how many degrees below it are near.
    ("temperature_celsius", "gpu_max", 85, 10),
    ("memory_temperature_celsius", "memory_max", 95, 5),
)
_THRESHOLD_WORDS = {"shutdown": "shutdown point", "slowdown": "slowdown point", "gpu_max": "operating limit"}
_HARDWARE_SLOWDOWNS = ("hw_slowdown", "hw_thermal_slowdown", "hw_power_brake_slowdown")

TEMPERATURES = ("temperature_celsius", "temperature_margin_celsius")
"""With `THRESHOLDS`, all that can show that a GPU has cooled."""
THRESHOLDS = tuple(
    f"temperature{kind}_threshold_celsius.{name}" for kind in ("", "_margin") for name in _THRESHOLD_WORDS
)


def _threshold(readings: Mapping[str, float], name: str) -> float | None:
    limit = readings.get(f"temperature_threshold_celsius.{name}", 0)
    return limit if limit >= _LOWEST_REAL_THRESHOLD_CELSIUS else None


def _is_clearly_cool(readings: Mapping[str, float]) -> bool:
    """Some healthy GPUs report a margin of 0, so the margin is ignored where all other readings disagree."""
    if "temperature_celsius" not in readings:
        return False
    if any(map(readings.get, THERMAL_EVENTS)):
        return False
    return all(
        readings.get(key, 0) < (_threshold(readings, name) or usual_celsius) - near_celsius
        for key, name, usual_celsius, near_celsius in _NEAR_LIMITS
    )


def _thermal_limit(*thresholds: str) -> Finder:
    """Older GPUs give their thresholds as temperatures, newer ones as margins (T.Limit), and some give both."""

    def find(given: RuleInput) -> Finding:
        readings = given.gpu.readings
        celsius, margin = map(readings.get, TEMPERATURES)
        for name in thresholds:
            words, limit = _THRESHOLD_WORDS[name], _threshold(readings, name)
            if celsius is not None and limit is not None and celsius >= limit:
                return f"The GPU is at {celsius:g} °C; its {words} is {limit:g} °C."
            # The margin is counted from the maximum operating temperature, so that threshold is 0 unless told.
            least = readings.get(f"temperature_margin_threshold_celsius.{name}", 0 if name == "gpu_max" else None)
            if margin is not None and least is not None and margin <= least <= 0 and not _is_clearly_cool(readings):
                return f"The GPU's temperature margin is {margin:g} °C; it reaches its {words} at {least:g} °C."
        missed = given.gpu.skipped_readings
        return UNKNOWN if any(key in missed for key in THRESHOLDS) else None

    return find


at_shutdown = _thermal_limit("shutdown")
_past_operating_limit = _thermal_limit("slowdown", "gpu_max")


def too_hot(given: RuleInput) -> Finding:
    return None if isinstance(at_shutdown(given), str) else _past_operating_limit(given)


def memory_too_hot(given: RuleInput) -> Finding:
    readings = given.gpu.readings
    celsius, limit = readings.get("memory_temperature_celsius", 0), _threshold(readings, "memory_max")
    if limit is not None and celsius >= limit:
        return f"The memory is at {celsius:g} °C; its operating limit is {limit:g} °C."
    return None


def unexplained_slowdown(given: RuleInput) -> Finding:
    active = {name for name in _HARDWARE_SLOWDOWNS if given.gpu.readings.get(f"clock_event_active.{name}")}
    if active == {"hw_slowdown"} and not isinstance(_past_operating_limit(given), str):
        return "The hardware has cut the clocks, and heat is not the cause."
    return None


def cut_by_heat(given: RuleInput) -> Finding:
    if given.gpu.readings.get(_HW_THERMAL) and not _is_too_cool_to_throttle(given):
        return "The hardware has cut the clocks because of heat."
    return None


def slowed_by_heat(given: RuleInput) -> Finding:
    if not given.gpu.readings.get(_SW_THERMAL) or _is_too_cool_to_throttle(given):
        return None
    clock = _slow_clock(given.gpu, SLOW_CLOCK_RATIO)
    return f"Heat holds the busy GPU at {clock}." if isinstance(clock, str) else clock


def slowed_while_cool(given: RuleInput) -> Finding:
    """A board can raise the thermal alarm for other reasons, such as a weak power supply or a failed regulator."""
    readings = given.gpu.readings
    if not any(map(readings.get, THERMAL_EVENTS)) or not _is_too_cool_to_throttle(given):
        return None
    cool = f"although it is at only {readings['temperature_celsius']:g} °C"
    if readings.get(_HW_THERMAL):
        return f"The hardware has cut the GPU's clocks, {cool}."
    clock = _slow_clock(given.gpu, SLOW_CLOCK_RATIO)
    return f"The driver holds the busy GPU at {clock}, {cool}." if isinstance(clock, str) else clock


def cool_wait_seconds(given: RuleInput) -> float:
    return 0.0 if given.gpu.readings.get(_HW_THERMAL) else given.limits.slowdown_seconds


def slow_without_reason(given: RuleInput) -> Finding:
    """NVML does not show `nvidia-smi --lock-gpu-clocks` on every driver, so this can only be a notice."""
    readings = given.gpu.readings
    if "clock_events_mask" not in readings:
        return UNKNOWN
    events = int(readings["clock_events_mask"]) & ~CLOCK_EVENT_BITS["reliability"]  # it only limits the boost
    if readings.get("power_watts", math.inf) < _FAR_BELOW_CAP_RATIO * readings.get("power_limit_watts", 0):
        events &= ~CLOCK_EVENT_BITS["sw_power_cap"]
    clock = None if events else _slow_clock(given.gpu, VERY_SLOW_CLOCK_RATIO)
    if isinstance(clock, str):
        return f"The busy GPU runs at {clock}, and no reading says why. Ignore this if someone locked its clocks."
    return clock


def _slow_clock(gpu: Gpu, ratio: float) -> Finding:
    """The SM clock in words, if the GPU is busy at less than this share of its maximum."""
    hertz, most, busy = gpu.readings.get("clock_hertz.sm"), gpu.readings.get("clock_max_hertz.sm"), is_busy(gpu)
    if hertz is None or not most or busy is None:
        return UNKNOWN
    return f"{hertz / 1e6:.0f} MHz, of {most / 1e6:.0f} MHz" if busy and hertz < ratio * most else None


def _is_too_cool_to_throttle(given: RuleInput) -> bool:
    found = given.trends.found_at
    # Without this band, a GPU at the limit would switch between two findings, and neither would last.
    limit_celsius = COOL_CELSIUS + 3 * (("slowed_while_cool" in found) - ("sw_thermal_slowdown" in found))
    return is_cool(given.gpu.readings, limit_celsius)


def is_cool(readings: Mapping[str, float], limit_celsius: float = COOL_CELSIUS) -> bool:
    """Too cool for heat to slow it. Above this, a part with no sensor can be hot, such as a GeForce card's memory."""
    return (
        readings.get("temperature_celsius", math.inf) < limit_celsius
        and readings.get("memory_temperature_celsius", 0) < _COOL_MEMORY_CELSIUS
        and readings.get("temperature_margin_celsius", math.inf) > _COOL_MARGIN_CELSIUS
    )
