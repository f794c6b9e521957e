"""The table of health rules. The docs are generated from it. Xids have their own table, in `xids`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..model import Gpu, Health, Status
from .history import History, Limits

BUSY_RATIO = 0.5
_FABRIC_COMPLETE = 3
_LOWEST_REAL_THRESHOLD_CELSIUS = 40  # anything below is a T.Limit margin in an absolute threshold's place


class Case(NamedTuple):
    gpu: Gpu
    history: History
    limits: Limits
    neighbours: Sequence[Gpu]
    now_seconds: float


Finding = Callable[[Case], "str | None"]
"""Says what is wrong, in a sentence, or returns None."""


class Rule(NamedTuple):
    reason: str
    health: Health
    action: str
    find: Finding
    when: str
    source: str
    clears: str
    holds_without: str = ""
    """A reading of lasting damage. While that cannot be read, the last finding stands."""


def _status(status: Status, detail: str) -> Finding:
    return lambda case: detail if case.gpu.status is status else None


def _stuck(*, for_long: bool) -> Finding:
    def find(case: Case) -> str | None:
        gpu = case.gpu
        if gpu.status is not Status.STUCK or (gpu.down_seconds >= case.limits.stuck_seconds) != for_long:
            return None
        return f"The GPU has not answered {f'for {gpu.down_seconds:.0f} s' if gpu.down_seconds >= 1 else 'in time'}."

    return find


def _nonzero(key: str, detail: str) -> Finding:
    return lambda case: detail.format(value) if (value := case.gpu.readings.get(key)) else None


def _thermal_limit(*thresholds: str) -> Finding:
    """Older cards give their thresholds as temperatures, newer ones as margins (T.Limit), and some give both."""

    def find(case: Case) -> str | None:
        readings = case.gpu.readings
        celsius, margin = readings.get("temperature_celsius"), readings.get("temperature_margin_celsius")
        for name, words in ((name, _THRESHOLD_WORDS[name]) for name in thresholds):
            limit = readings.get(f"temperature_threshold_celsius.{name}", 0)
            if celsius is not None and celsius >= limit >= _LOWEST_REAL_THRESHOLD_CELSIUS:
                return f"The GPU is at {celsius:g} °C; its {words} is {limit:g} °C."
            # The margin is counted from the maximum operating temperature, so that threshold is 0 unless told.
            least = readings.get(f"temperature_margin_threshold_celsius.{name}", 0 if name == "gpu_max" else None)
            if margin is not None and least is not None and margin <= least <= 0:
                return f"The GPU's temperature margin is {margin:g} °C; it reaches its {words} at {least:g} °C."
        return None

    return find


_THRESHOLD_WORDS = {"shutdown": "shutdown point", "slowdown": "slowdown point", "gpu_max": "operating limit"}
_at_shutdown = _thermal_limit("shutdown")
_past_operating_limit = _thermal_limit("slowdown", "gpu_max")


def _too_hot(case: Case) -> str | None:
    return None if _at_shutdown(case) else _past_operating_limit(case)


def _memory_too_hot(case: Case) -> str | None:
    celsius = case.gpu.readings.get("memory_temperature_celsius", 0)
    limit = case.gpu.readings.get("temperature_threshold_celsius.memory_max", 0)
    if celsius >= limit >= _LOWEST_REAL_THRESHOLD_CELSIUS:
        return f"The memory is at {celsius:g} °C; its operating limit is {limit:g} °C."
    return None


def _unexplained_slowdown(case: Case) -> str | None:
    active = {name for name in _SLOWDOWNS if case.gpu.readings.get(f"clock_event_active.{name}")}
    if active == {"hw_slowdown"} and not _past_operating_limit(case):
        return "The hardware has cut the clocks, and heat is not the cause."
    return None


_SLOWDOWNS = ("hw_slowdown", "hw_thermal_slowdown", "hw_power_brake_slowdown")


def _is_busy(gpu: Gpu) -> bool:
    readings = gpu.readings
    if "utilization_ratio" in readings:
        return readings["utilization_ratio"] >= BUSY_RATIO
    # With MIG on, the driver gives no utilization.
    limit_watts = readings.get("power_limit_watts", 0)
    return readings.get("power_watts", 0) >= BUSY_RATIO * limit_watts > 0


def _narrow_link(case: Case) -> str | None:
    width, widest = case.gpu.readings.get("pcie_link_width"), case.history.widest_pcie_link
    if width is None or width >= max(widest, case.limits.pcie_width) or not _is_busy(case.gpu):
        return None
    expected = f"it has been x{widest:g}" if width < widest else f"it should be x{case.limits.pcie_width}"
    return f"The PCIe link is x{width:g} under load; {expected}."


def _nvlink_down(case: Case) -> str | None:
    gpu = case.gpu
    up = gpu.readings.get("nvlink_links_up")
    if up is None or gpu.readings.get("mig_mode_enabled"):  # MIG switches NVLink off
        return None
    if up < case.history.most_nvlinks_up:
        return f"{up:g} NVLinks are up; {case.history.most_nvlinks_up:g} have been."
    # Bridges join some cards and not others, but a switch fabric wires every GPU alike.
    if gpu.readings.get("fabric_ready"):
        peers = (other for other in case.neighbours if other.name == gpu.name and other.readings.get("fabric_ready"))
        if up < (most := max(peer.readings.get("nvlink_links_up", 0) for peer in peers)):
            return f"{up:g} NVLinks are up; another GPU on the fabric has {most:g}."
    return None


def _fabric_not_ready(case: Case) -> str | None:
    readings, since_seconds = case.gpu.readings, case.history.fabric_waiting_since_seconds
    if readings.get("fabric_ready") != 0 or since_seconds is None:
        return None
    if readings.get("fabric_state") == _FABRIC_COMPLETE:
        return "Registration with the NVLink fabric failed."
    if case.history.fabric_was_ready or case.now_seconds - since_seconds >= case.limits.fabric_seconds:
        return "The GPU is not registered with the NVLink fabric."
    return None


def _lasting(
    reason: str, health: Health, action: str, key: str, detail: str, when: str, source: str, clears: str
) -> Rule:
    return Rule(reason, health, action, _nonzero(key, detail), when, source, clears, holds_without=key)


def _recovery(reason: str, health: Health, action: str, codes: Sequence[int], wish: str) -> Rule:
    def find(case: Case) -> str | None:
        code = case.gpu.readings.get("recovery_action")
        return f"The driver asks for {wish} (recovery action {code:g})." if code in codes else None

    source, clears = "field `GET_GPU_RECOVERY_ACTION`", "the driver stops asking"
    return Rule(reason, health, action, find, f"the driver asks for {wish}", source, clears, "recovery_action")


_FAILED, _DEGRADED = Health.FAILED, Health.DEGRADED
_ANSWERS = "the GPU answers again"
_CLOCK_EVENTS = "`nvmlDeviceGetCurrentClocksEventReasons`"
_THRESHOLDS = "the card's own thresholds, absolute or T.Limit"

# fmt: off
RULES: tuple[Rule, ...] = (
    Rule("lost", _FAILED, "reboot_node", _status(Status.LOST, "The GPU has fallen off the bus."),
         "the GPU has fallen off the bus", "`NVML_ERROR_GPU_IS_LOST`", _ANSWERS),
    Rule("gone", _FAILED, "reboot_node", _status(Status.GONE, "The GPU was here, and the driver no longer lists it."),
         "the GPU was here, and the driver no longer lists it", "the exporter's list of known GPUs",
         "the GPU returns, or the driver is released"),
    Rule("crashes_library", _FAILED, "reset_gpu", _status(Status.CRASHED, "Reading the GPU crashes the NVML library."),
         "reading the GPU crashes NVML", "the worker's crash report", _ANSWERS),
    Rule("reset_required", _FAILED, "reset_gpu", _status(Status.RESET_REQUIRED, "The GPU is unusable until a reset."),
         "the driver refuses the GPU until it is reset", "`NVML_ERROR_RESET_REQUIRED`", _ANSWERS),
    Rule("unreadable", _FAILED, "check_logs", _status(Status.ERROR, "The driver lists the GPU, but cannot read it."),
         "the driver lists the GPU, but cannot open or read it", "`NVML_ERROR_UNKNOWN` and the like", _ANSWERS),
    Rule("hung", _FAILED, "reboot_node", _stuck(for_long=True),
         "the GPU has been stuck for `--health.stuck-timeout`", "the read deadline", _ANSWERS),
    Rule("stuck", _DEGRADED, "check_logs", _stuck(for_long=False),
         "the GPU missed the read deadline", "the read deadline", _ANSWERS),

    _recovery("recovery_reboot", _FAILED, "reboot_node", (2, 7), "a reboot"),
    _recovery("recovery_reset", _FAILED, "reset_gpu", (1, 6), "a GPU reset"),
    _recovery("recovery_drain", _DEGRADED, "reset_gpu", (3, 4), "work to be drained"),
    _recovery("recovery_imex", _DEGRADED, "check_link", (5,), "recovery of the IMEX domain"),
    _recovery("recovery_unknown", _DEGRADED, "check_logs", range(8, 256), "a step that this version does not know"),

    _lasting("row_remap_failed", _FAILED, "replace_gpu", "row_remap_failed",
             "A bad memory row could not be replaced by a spare.",
             "a row remap has failed", "`nvmlDeviceGetRemappedRows`", "the card is replaced"),
    _lasting("ecc_uncorrectable", _FAILED, "reset_gpu", "ecc_errors_total.uncorrected.volatile",
             "Uncorrectable ECC errors since the driver loaded: {:.0f}.",
             "an uncorrectable ECC error since the driver loaded", "`nvmlDeviceGetTotalEccErrors`, volatile",
             "the GPU is reset, or the driver reloaded"),
    _lasting("row_remap_pending", _DEGRADED, "reset_gpu", "row_remap_pending",
             "A bad memory row stays in use until the GPU is reset.",
             "a row remap is pending", "`nvmlDeviceGetRemappedRows`", "the GPU is reset"),
    _lasting("page_retirement_pending", _DEGRADED, "reboot_node", "page_retirement_pending",
             "A bad memory page stays in use until the node restarts.",
             "a page retirement is pending", "`nvmlDeviceGetRetiredPagesPendingStatus`", "the node reboots"),

    Rule("critically_hot", _FAILED, "check_cooling", _at_shutdown,
         "the GPU has reached its shutdown temperature", _THRESHOLDS, "it cools"),
    Rule("too_hot", _DEGRADED, "check_cooling", _too_hot,
         "the GPU has reached its maximum operating or slowdown temperature", _THRESHOLDS, "it cools"),
    Rule("memory_too_hot", _DEGRADED, "check_cooling", _memory_too_hot,
         "the memory has reached its maximum operating temperature", "the card's own threshold", "it cools"),
    Rule("hw_thermal_slowdown", _DEGRADED, "check_cooling",
         _nonzero("clock_event_active.hw_thermal_slowdown", "The hardware has cut the clocks because of heat."),
         "the hardware cuts the clocks because of heat", _CLOCK_EVENTS, "the slowdown ends"),
    Rule("power_brake", _DEGRADED, "check_power",
         _nonzero("clock_event_active.hw_power_brake_slowdown", "The system's power brake has cut the clocks."),
         "the system asserts the power brake", _CLOCK_EVENTS, "the slowdown ends"),
    Rule("hw_slowdown", _DEGRADED, "check_power", _unexplained_slowdown,
         "the hardware cuts the clocks, with neither heat nor the brake as the cause", _CLOCK_EVENTS,
         "the slowdown ends"),

    Rule("pcie_link_narrow", _DEGRADED, "check_link", _narrow_link,
         f"the GPU is at least {BUSY_RATIO:.0%} busy (with MIG: draws that share of its power limit), and its link is "
         "narrower than it has been or than `--health.pcie-width`", "`nvmlDeviceGetCurrPcieLinkWidth`",
         "the link widens, the GPU idles, or the driver is released"),
    Rule("nvlink_down", _DEGRADED, "check_link", _nvlink_down,
         "fewer NVLinks are up than have been, or than on a GPU of the same model on the same switch fabric",
         "the state of each link", "the links return, or the driver is released"),
    Rule("fabric_not_ready", _DEGRADED, "check_link", _fabric_not_ready,
         "fabric registration failed, was lost, or is not complete after `--health.fabric-timeout`",
         "`nvmlDeviceGetGpuFabricInfoV`", "registration succeeds"),
)
# fmt: on
