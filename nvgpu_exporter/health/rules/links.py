"""Findings about PCIe, NVLink and the NVLink fabric."""

from __future__ import annotations

import math
import re

from ...catalogue import FABRIC_HEALTH_SHIFTS
from ...model import Gpu
from . import rates
from .rule import UNKNOWN, Finding, RuleInput, is_busy

_BASEBOARD_MODEL = re.compile(r"SXM|HBM3|B[123]00|\bH(20|200|800)(-3e)?$")
_FIRST_POWER_SAVING_STATE = 5
_LAST_FULL_SPEED_STATE = 2
_FABRIC_COMPLETE = 3
_FABRIC_HEALTHY = 1
_FABRIC_SUMMARIES = {2: "unhealthy", 3: "of limited capacity"}
_FABRIC_RECOVERIES = ("route_recovery", "access_timeout_recovery")
_PCIE_ERROR_RATES = (
    rates.rising(rates.PCIE_UNCORRECTED, "uncorrected PCIe errors", lambda _: 0),
    rates.rising(rates.PCIE_CORRECTED, "corrected PCIe errors", rates.storm_limit_per_second),
)


def narrow_link(given: RuleInput) -> Finding:
    """A GPU may narrow its link to save power, so an idle one shows neither this problem nor its end."""
    readings = given.gpu.readings
    width, widest = readings.get("pcie_link_width"), given.baseline.pcie_width
    if width is None or width >= max(widest, given.limits.pcie_width):
        return None
    if not is_busy(given.gpu) or readings.get("performance_state", 0) >= _FIRST_POWER_SAVING_STATE:
        return UNKNOWN
    expected = f"it has been x{widest:g}" if width < widest else f"it should be x{given.limits.pcie_width}"
    return f"The PCIe link is x{width:g} under load; {expected}."


def slow_link(given: RuleInput) -> Finding:
    """The maximum alone is no evidence: behind a riser or a bridge, a link may never have reached it."""
    gpu = given.gpu
    generation, most = gpu.readings.get("pcie_link_generation"), gpu.readings.get("pcie_link_generation_max")
    if generation is None:
        return None
    if generation < given.baseline.pcie_generation:
        expected = f"it has been at {given.baseline.pcie_generation:g}"
    elif most is None or generation >= most:
        return None
    else:
        alike = (
            other.readings
            for other in given.all_gpus
            if (other.name, other.readings.get("pcie_link_generation_max")) == (gpu.name, most)
        )
        if (best := max(readings.get("pcie_link_generation", 0) for readings in alike)) <= generation:
            return UNKNOWN  # the others may only be idle
        expected = f"a GPU of the same model in the same kind of slot is at {best:g}"
    is_state_missing = "performance_state" in gpu.failed_readings + gpu.skipped_readings
    if not is_busy(gpu) or is_state_missing or gpu.readings.get("performance_state", 0) > _LAST_FULL_SPEED_STATE:
        return UNKNOWN  # the GPU lowers the speed to save power
    return f"The PCIe link is at generation {generation:g} under load; {expected}."


def pcie_errors(given: RuleInput) -> Finding:
    if fatal := given.gpu.readings.get("pcie_errors_total.fatal"):
        return f"Fatal PCIe errors: {fatal:.0f}."
    findings = [find(given) for find in _PCIE_ERROR_RATES]
    return next((found for found in findings if isinstance(found, str)), UNKNOWN if UNKNOWN in findings else None)


def nvlink_down(given: RuleInput) -> Finding:
    gpu = given.gpu
    up = gpu.readings.get("nvlink_links_up")
    if up is None or gpu.readings.get("mig_mode_enabled"):  # MIG switches NVLink off
        return None
    if "mig_mode_enabled" in gpu.failed_readings + gpu.skipped_readings:
        return UNKNOWN
    if given.limits.fabric_partitions and not (up and gpu.readings.get("fabric_ready")):
        return None  # the links are off in a partition that is not active, or that has one GPU
    if up < given.baseline.nvlinks_up:
        return f"{up:g} NVLinks are up; {given.baseline.nvlinks_up:g} have been."
    # Bridges join some GPUs and not others, but a switch fabric or a baseboard wires every GPU alike.
    if not (gpu.readings.get("fabric_ready") or _BASEBOARD_MODEL.search(gpu.name)):
        return None
    most = max(_links_up(other) for other in given.all_gpus if other.name == gpu.name)
    return f"{up:g} NVLinks are up; another GPU of the same model has {most:g}." if up < most else None


def nvlink_wait_seconds(given: RuleInput) -> float:
    """After a boot or a reset, the links are down until the fabric manager has trained them."""
    readings, baseline, timeout_seconds = given.gpu.readings, given.baseline, given.limits.fabric_seconds
    if "fabric_ready" in readings:
        is_training = not (baseline.fabric_was_ready or readings.get("fabric_state") == _FABRIC_COMPLETE)
    else:  # they come up one by one, so a wait that has begun goes on
        is_waiting = not any(map(_links_up, given.all_gpus)) or "nvlink_down" in given.trends.found_at
        is_new = readings.get("uptime_seconds", timeout_seconds) < timeout_seconds
        is_training = is_new or (is_waiting and not baseline.nvlink_was_up)
    return _training_seconds(given) if is_training else 0.0


def _training_seconds(given: RuleInput) -> float:
    """The exporter counts from when it first sees the links down. One look counts from when the GPU last started."""
    limits = given.limits
    if limits.booted_at is None:
        return limits.fabric_seconds
    started_at = max([limits.booted_at, *(given.cures[kind] for kind in ("reset", "reload") if kind in given.cures)])
    return math.inf if given.now_at - started_at < limits.fabric_seconds else 0.0


def _links_up(gpu: Gpu) -> float:
    return gpu.readings.get("nvlink_links_up", 0)


def fabric_not_ready(given: RuleInput) -> Finding:
    readings = given.gpu.readings
    if readings.get("fabric_ready") != 0:
        return None
    if readings.get("fabric_state") == _FABRIC_COMPLETE:
        return "Registration with the NVLink fabric failed."
    return None if given.limits.fabric_partitions else "The GPU is not registered with the NVLink fabric."


def fabric_wait_seconds(given: RuleInput) -> float:
    """Only a first registration that is still under way gets time."""
    has_ended = given.baseline.fabric_was_ready or given.gpu.readings.get("fabric_state") == _FABRIC_COMPLETE
    return 0.0 if has_ended else _training_seconds(given)


def fabric_unhealthy(given: RuleInput) -> Finding:
    readings = given.gpu.readings
    if not readings.get("fabric_ready"):  # its health means nothing yet, and `fabric_not_ready` says so
        return None
    summary, mask = int(readings.get("fabric_health", 0)), int(readings.get("fabric_health_mask", 0))
    faults = [
        part.replace("_", " ")
        for part, shift in FABRIC_HEALTH_SHIFTS.items()
        if ((mask >> shift) & 0xF > 1 if part == "incorrect_configuration" else (mask >> shift) & 0x3 == 1)
        and not (part in _FABRIC_RECOVERIES and summary == _FABRIC_HEALTHY)
    ]
    if not faults and summary not in _FABRIC_SUMMARIES:
        return None
    causes = f": {', '.join(faults)}" if faults else ""
    return f"The GPU's link to the NVLink fabric is {_FABRIC_SUMMARIES.get(summary, 'unhealthy')}{causes}."
