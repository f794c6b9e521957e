"""Findings about whether a GPU answers, and whether its answers are enough to call it ok."""

from __future__ import annotations

from ...catalogue import READINGS, Priority
from ...model import Gpu, Status
from .rule import UNKNOWN, Finder, Finding, RuleInput

_VITAL = frozenset(reading.key for reading in READINGS if reading.priority is Priority.VITAL)
# Many healthy GPUs give nonsense for a threshold that they do not have.
_VITAL_MEASUREMENTS = frozenset(key for key in _VITAL if "threshold_celsius" not in key) - {"uptime_seconds"}
TOO_SLOW = "The readings that a verdict needs were not taken in time."
NO_READINGS = "The driver gave no readings for this GPU."

SENSORS = {
    "temperature": "temperature_celsius",
    "power": "power_watts",
    "fan": "fan_speed_ratio",
    "clock": "clock_hertz",
    "P-state": "performance_state",
    "utilization": "utilization_ratio",
    "encoder": "encoder_utilization_ratio",
    "decoder": "decoder_utilization_ratio",
    "ECC": "ecc_errors_total",
}
"""Metrics that come from separate parts of a GPU, so that no single broken part makes several of them fail."""
_READS_TO_RECOVER = 3
MANY_SENSORS = 4
FEW_SENSORS = 3
"""This many are enough to fail a GPU if they are more than half of those that it has."""


def has_vital_readings(gpu: Gpu) -> bool:
    """Whether each vital reading that the GPU supports was asked for."""
    return gpu.up and _VITAL.isdisjoint(gpu.skipped_readings)


def why_unjudged(gpu: Gpu) -> str:
    """Why this read cannot show that the GPU is ok; empty if it can."""
    if has_vital_readings(gpu):
        return ""
    if gpu.status is Status.NO_PERMISSION:
        return "The exporter is not allowed to read this GPU."
    return TOO_SLOW if gpu.up else NO_READINGS


def has_status(status: Status, detail: str) -> Finder:
    def find(given: RuleInput) -> Finding:
        if given.gpu.status is status:
            return detail
        return (
            UNKNOWN if _was_not_read(given.gpu) or (given.gpu.status is Status.STUCK and not _is_hung(given)) else None
        )

    return find


def is_absent(detail: str, *, in_this_boot: bool) -> Finder:
    """`in_this_boot` says when the GPU was last listed."""
    find = has_status(Status.GONE, detail)
    return lambda given: find(given) if given.was_listed_in_this_boot == in_this_boot else None


def _was_not_read(gpu: Gpu) -> bool:
    return gpu.status in (Status.UNREAD, Status.NO_PERMISSION)


def _is_hung(given: RuleInput) -> bool:
    return given.gpu.stuck_seconds >= given.limits.stuck_seconds or "hung" in given.open_problems


def _silence(given: RuleInput) -> str:
    """A new worker has waited less for the GPU than the problem has lasted."""
    earlier = (given.open_problems[reason] for reason in ("stuck", "hung") if reason in given.open_problems)
    seconds = max([given.gpu.stuck_seconds, *(given.now_at - problem.began_at for problem in earlier)])
    return f"The GPU has not answered {f'for {seconds:.0f} s' if seconds >= 1 else 'in time'}."


def hung(given: RuleInput) -> Finding:
    if given.gpu.status is Status.STUCK:
        return _silence(given) if _is_hung(given) else None
    # After a restart or a release, the GPU is up until the new worker has come to the call that hangs.
    may_hang_again = bool(given.gpu.skipped_readings) and given.trends.reads_up < _READS_TO_RECOVER
    if _was_not_read(given.gpu) or given.gpu.stuck_seconds or may_hang_again:
        return _silence(given) if "hung" in given.open_problems and given.gpu.stuck_seconds else UNKNOWN
    return None


def stuck(given: RuleInput) -> Finding:
    if given.gpu.up and given.gpu.stuck_seconds and "hung" not in given.open_problems:
        return f"One call on the GPU has been unanswered for {given.gpu.stuck_seconds:.0f} s."
    if given.gpu.status is Status.STUCK:
        return None if _is_hung(given) else _silence(given)
    return UNKNOWN if _was_not_read(given.gpu) else None


def _sensors_among(keys: tuple[str, ...]) -> set[str]:
    metrics = {key.partition(".")[0] for key in keys}
    return {sensor for sensor, metric in SENSORS.items() if metric in metrics}


def sensors_failing(given: RuleInput) -> Finding:
    gpu = given.gpu
    if not gpu.up:
        return UNKNOWN
    if not (gpu.failed_readings or gpu.skipped_readings):
        return None
    working = _sensors_among(tuple(gpu.readings))
    failing = _sensors_among(gpu.failed_readings) - working
    skipped = _sensors_among(gpu.skipped_readings) - working - failing

    def are_too_many(count: int) -> bool:
        return count >= MANY_SENSORS or (count >= FEW_SENSORS and count > len(working | failing | skipped) / 2)

    if are_too_many(len(failing)):
        return f"These sensors give errors: {', '.join(sensor for sensor in SENSORS if sensor in failing)}."
    return UNKNOWN if are_too_many(len(failing | skipped)) else None


def vital_reading_failing(given: RuleInput) -> Finding:
    if isinstance(sensors_failing(given), str):
        return None  # that problem says more
    if failing := sorted(_VITAL_MEASUREMENTS.intersection(given.gpu.failed_readings)):
        names = dict.fromkeys(_in_words(key) for key in failing)
        return f"A fault could go unseen, because these readings give errors: {', '.join(names)}."
    return None if has_vital_readings(given.gpu) else UNKNOWN


def _in_words(key: str) -> str:
    """Such as `ECC errors` for `ecc_errors_total.uncorrected.volatile`."""
    words = (word for word in key.partition(".")[0].split("_") if word not in ("total", "celsius", "active"))
    return " ".join(word.upper() if word in ("ecc", "sram") else word for word in words)
