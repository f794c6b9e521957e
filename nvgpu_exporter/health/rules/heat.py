"""Findings about temperature, and about lowered clocks."""

from __future__ import annotations

from collections.abc import Mapping

from .rule import UNKNOWN, Finder, Finding, RuleInput, is_busy

SLOW_CLOCK_RATIO = 0.7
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
    if any(readings.get(f"clock_event_active.{kind}_thermal_slowdown") for kind in ("sw", "hw")):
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


def slowed_by_heat(given: RuleInput) -> Finding:
    readings = given.gpu.readings
    if not readings.get("clock_event_active.sw_thermal_slowdown"):
        return None
    hertz, most, busy = readings.get("clock_hertz.sm"), readings.get("clock_max_hertz.sm"), is_busy(given.gpu)
    if hertz is None or not most or busy is None:
        return UNKNOWN
    if busy and hertz < SLOW_CLOCK_RATIO * most:
        return f"Heat holds the busy GPU at {hertz / 1e6:.0f} MHz, of {most / 1e6:.0f} MHz."
    return None
