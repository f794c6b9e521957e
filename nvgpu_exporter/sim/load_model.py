"""How a simulated GPU's readings follow its load. Counters are exact integrals, so they agree with the gauges."""

from __future__ import annotations

import math
from typing import Any, cast

from ..catalogue import CLOCK_EVENT_BITS
from .machine import SimGpu, SimLoad

_IDLE_POWER_SHARE = 0.11
_IDLE_CELSIUS = 31
_IDLE_FAN_PERCENT = 30
_FULL_LINK_KIB_PER_SECOND = 6_000_000
_PERCENTAGES = (
    "utilization",
    "memory_utilization",
    "encoder_utilization",
    "decoder_utilization",
    "jpeg_utilization",
    "ofa_utilization",
)


def level(load: SimLoad, age_seconds: float) -> float:
    return load["mean"] + load["swing"] * math.sin(math.tau * age_seconds / load["period_seconds"] + load["phase"])


def busy_seconds(load: SimLoad, age_seconds: float) -> float:
    """The integral of `level` since the start."""
    speed = math.tau / load["period_seconds"]
    wave = math.cos(load["phase"]) - math.cos(speed * age_seconds + load["phase"])
    return load["mean"] * age_seconds + load["swing"] * wave / speed


def power_share(load_level: float) -> float:
    return _IDLE_POWER_SHARE + (1 - _IDLE_POWER_SHARE) * load_level


def under_load(gpu: SimGpu, age_seconds: float) -> SimGpu:
    """The GPU at this age. What it had at full load stays under `full_load`, for the sample buffers."""
    if "load" not in gpu:
        return gpu
    working_seconds = min(age_seconds, gpu.get("work_ends_seconds", math.inf))
    now = level(gpu["load"], age_seconds) if working_seconds == age_seconds else 0.0
    busy = busy_seconds(gpu["load"], working_seconds)
    full: dict[str, Any] = dict(gpu)
    values = {key: round(full[key] * now) for key in _PERCENTAGES if key in full}
    for key in ("power_usage", "power_average", "power_instant"):
        if key in full:
            values[key] = round(full[key] * power_share(now))
    if "energy" in gpu and "power_average" in gpu:
        seconds_at_full_power = _IDLE_POWER_SHARE * age_seconds + (1 - _IDLE_POWER_SHARE) * busy
        values["energy"] = gpu["energy"] + int(gpu["power_average"] * seconds_at_full_power)
    for key in ("temperature", "memory_temperature"):
        if key in full:
            values[key] = round(_IDLE_CELSIUS + (full[key] - _IDLE_CELSIUS) * now)
    if "temperature_margin" in gpu and "temperature" in gpu:
        values["temperature_margin"] = gpu["temperature_margin"] + gpu["temperature"] - values["temperature"]
    result = cast(SimGpu, full | values)
    peak_power = (gpu if working_seconds == age_seconds else result).get("power_instant", 0)
    result["full_load"] = {"utilization": gpu.get("utilization", 0), "power": peak_power}
    if "fans" in gpu:
        result["fans"] = [round(_IDLE_FAN_PERCENT + (fan - _IDLE_FAN_PERCENT) * now) for fan in gpu["fans"]]
    if "nvlink_kib" in gpu:
        traffic_kib = int(busy * _FULL_LINK_KIB_PER_SECOND)
        result["nvlink_kib"] = {way: start + traffic_kib for way, start in gpu["nvlink_kib"].items()}
    is_capped = gpu.get("clock_events", 0) & CLOCK_EVENT_BITS["sw_power_cap"]
    if is_capped and "sw_power_cap" in gpu.get("clock_event_nanoseconds", {}):
        held = gpu["clock_event_nanoseconds"]
        result["clock_event_nanoseconds"] = held | {"sw_power_cap": held["sw_power_cap"] + int(age_seconds * 1e9)}
    return result
