"""The table of health rules, and running them. The docs are generated from it. Xids have their own table, in `xids`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...model import Health, Problem, Status
from ..problems import Now, OpenProblem
from . import evidence, heat, links, memory, rates
from .rule import BUSY_RATIO, UNKNOWN, Finding, Rule, RuleInput, nonzero

SW_SLOWDOWN_SECONDS = 120.0


def _flag(reason: str, health: Health, action: str, key: str, detail: str, when: str, source: str, clears: str) -> Rule:
    """A rule that fires while one reading is not 0."""
    return Rule(reason, health, action, nonzero(key, detail), when, source, clears, (key,))


def _recovery(reason: str, health: Health, action: str, codes: Sequence[int], request: str, old_key: str = "") -> Rule:
    """`old_key` is the flag that drivers before 570 have in place of these codes."""

    def find(given: RuleInput) -> Finding:
        if (code := given.gpu.readings.get("recovery_action")) in codes:
            return f"The driver asks for {request} (recovery action {code:g})."
        return f"The driver asks for {request}." if given.gpu.readings.get(old_key) else None

    source = "field `GET_GPU_RECOVERY_ACTION`" + (f"; before driver 570, the reading `{old_key}`" if old_key else "")
    needs = ("recovery_action", old_key) if old_key else ("recovery_action",)
    return Rule(
        reason, health, action, find, f"the driver asks for {request}", source, "the driver stops asking", needs
    )


_FAILED, _DEGRADED = Health.FAILED, Health.DEGRADED
_status = evidence.has_status
_ANSWERS = "the GPU answers again"
_CLOCK_EVENTS = "`nvmlDeviceGetCurrentClocksEventReasons`"
_THRESHOLDS = "the GPU's own thresholds, absolute or T.Limit"
_VOLATILE_ECC = "`nvmlDeviceGetTotalEccErrors`, volatile"
_RESET = "the GPU is reset, or the driver reloaded"
_REPLACED = "the GPU is replaced, or `clear`"
_STORM = f"more than {rates.STORM_PER_SECOND} a second, over {rates.STORM_WINDOW_SECONDS:g} s"

# fmt: off
RULES: tuple[Rule, ...] = (
    Rule("lost", _FAILED, "reboot_node", _status(Status.LOST, "The GPU has fallen off the bus."),
         "the GPU has fallen off the bus", "`NVML_ERROR_GPU_IS_LOST`", _ANSWERS),
    Rule("gone", _FAILED, "reboot_node",
         evidence.is_absent("The GPU was here, and the driver no longer lists it.", in_this_boot=True),
         "the GPU was here, and the driver no longer lists it", "the exporter's list of known GPUs",
         "the GPU returns, or `clear`"),
    Rule("missing", _FAILED, "check_link",
         evidence.is_absent("The GPU was here before a reboot, and the driver has not listed it since.",
                            in_this_boot=False),
         "after a reboot, the GPU is neither listed nor on the PCI bus, and no new one has taken its place",
         "the [history](history.md)", "the GPU returns, or `clear`"),
    Rule("crashes_library", _FAILED, "reset_gpu", _status(Status.CRASHED, "Reading the GPU crashes the NVML library."),
         "reading the GPU crashes NVML", "the worker's crash report", _ANSWERS),
    Rule("reset_required", _FAILED, "reset_gpu", _status(Status.RESET_REQUIRED, "The GPU is unusable until a reset."),
         "the driver refuses the GPU until it is reset", "`NVML_ERROR_RESET_REQUIRED`", _ANSWERS),
    Rule("unreadable", _FAILED, "check_logs", _status(Status.ERROR, "The driver lists the GPU, but cannot read it."),
         "the driver lists the GPU, but cannot open or read it", "`NVML_ERROR_UNKNOWN` and the like", _ANSWERS),
    Rule("hung", _FAILED, "reboot_node", evidence.hung,
         "one call has been unanswered for `--health.stuck-timeout`, while the driver answered for other GPUs",
         "the time of each call", _ANSWERS),
    Rule("stuck", _DEGRADED, "check_logs", evidence.stuck,
         "the GPU missed the read deadline", "the time of each call", _ANSWERS),
    Rule("sensors_failing", _FAILED, "reset_gpu", evidence.sensors_failing,
         f"{evidence.MANY_SENSORS} sensors give errors, or {evidence.FEW_SENSORS} that are most of those it has",
         ", ".join(evidence.SENSORS), "the sensors work again"),
    Rule("vital_reading_failing", _DEGRADED, "check_logs", evidence.vital_reading_failing,
         "a vital reading that the GPU supports gives an error", "NVML's errors", "the reading works again"),

    _recovery("recovery_reboot", _FAILED, "reboot_node", (2, 7), "a reboot"),
    _recovery("recovery_reset", _FAILED, "reset_gpu", (1, 6), "a GPU reset", "reset_required"),
    _recovery("recovery_drain", _DEGRADED, "reset_gpu", (3, 4), "work to be drained", "drain_and_reset_recommended"),
    _recovery("recovery_imex", _DEGRADED, "check_link", (5,), "recovery of the IMEX domain"),
    _recovery("recovery_unknown", _DEGRADED, "check_logs", range(8, 256), "a step that this version does not know"),

    _flag("row_remap_failed", _FAILED, "replace_gpu", "row_remap_failed",
          "A bad memory row could not be replaced by a spare.",
          "a row remap has failed", "`nvmlDeviceGetRemappedRows`", _REPLACED),
    _flag("sram_threshold_exceeded", _FAILED, "replace_gpu", "sram_threshold_exceeded",
          "Uncorrectable SRAM errors have passed NVIDIA's threshold for replacement.",
          "uncorrectable SRAM errors have passed NVIDIA's threshold",
          "`nvmlDeviceGetSramEccErrorStatus`, which needs root", _REPLACED),
    _flag("memory_unrepairable", _FAILED, "replace_gpu", "memory_unrepairable",
          "The GPU has bad memory that it cannot repair.",
          "the GPU has bad memory that it cannot repair", "`nvmlDeviceGetUnrepairableMemoryFlag_v1`",
          _REPLACED),
    Rule("retired_pages_limit", _FAILED, "replace_gpu", memory.too_many_retired_pages,
         f"{memory.MOST_RETIRED_PAGES} or more pages are retired (DCGM's limit)", "fields `RETIRED_SBE`, `RETIRED_DBE`",
         _REPLACED, memory.RETIRED_PAGES),
    Rule("ecc_uncorrectable", _FAILED, "reset_gpu", memory.uncorrectable_errors(contained=False),
         "an uncorrectable ECC error since the driver loaded", _VOLATILE_ECC, _RESET, (memory.UNCORRECTED,)),
    Rule("ecc_contained", _DEGRADED, "reset_gpu", memory.uncorrectable_errors(contained=True),
         "an uncorrectable ECC error that was contained: Xid 94 came, and neither 95 nor 140", _VOLATILE_ECC, _RESET,
         (memory.UNCORRECTED,)),
    _flag("row_remap_pending", _DEGRADED, "reset_gpu", "row_remap_pending",
          "A bad memory row is still in use, and waits for a reset.",
          "a row remap is pending", "`nvmlDeviceGetRemappedRows`", "the GPU is reset"),
    Rule("repair_pending", _DEGRADED, "reset_gpu", memory.repair_pending,
         "the repair of a memory channel or a TPC is pending", "`nvmlDeviceGetRepairStatus`", "the GPU is reset",
         tuple(memory.REPAIRS)),
    _flag("page_retirement_pending", _DEGRADED, "reboot_node", "page_retirement_pending",
          "A bad memory page is still in use, and waits for a reboot.",
          "a page retirement is pending", "`nvmlDeviceGetRetiredPagesPendingStatus`", "the node reboots"),
    Rule("ecc_corrected_storm", _DEGRADED, "reset_gpu",
         rates.rising(rates.CORRECTED_ECC, "corrected ECC errors", rates.storm_limit_per_second),
         f"corrected ECC errors rise by {_STORM}", _VOLATILE_ECC, "the rate falls", rates.CORRECTED_ECC),
    Rule("memory_without_process", Health.OK, "check_app", memory.held_by_no_process,
         "over 1 GiB and a tenth of the memory is in use, processes can be seen, and none is listed",
         "the memory and the process lists", "the memory is freed"),

    Rule("critically_hot", _FAILED, "check_cooling", heat.at_shutdown,
         "the GPU has reached its shutdown temperature", _THRESHOLDS, "it cools", heat.TEMPERATURES),
    Rule("too_hot", _DEGRADED, "check_cooling", heat.too_hot,
         "the GPU has reached its maximum operating or slowdown temperature", _THRESHOLDS, "it cools",
         heat.TEMPERATURES),
    Rule("memory_too_hot", _DEGRADED, "check_cooling", heat.memory_too_hot,
         "the memory has reached its maximum operating temperature", "the GPU's own threshold", "it cools",
         ("memory_temperature_celsius",)),
    Rule("hw_thermal_slowdown", _DEGRADED, "check_cooling", heat.cut_by_heat,
         "the hardware cuts the clocks because of heat", _CLOCK_EVENTS, "the slowdown ends",
         ("clock_event_active.hw_thermal_slowdown",)),
    Rule("sw_thermal_slowdown", _DEGRADED, "check_cooling", heat.slowed_by_heat,
         f"for {SW_SLOWDOWN_SECONDS / 60:g} minutes, heat holds a busy GPU below {heat.SLOW_CLOCK_RATIO:.0%} of its "
         "maximum SM clock", _CLOCK_EVENTS, "the slowdown ends, or the GPU idles",
         ("clock_event_active.sw_thermal_slowdown",), lambda _: SW_SLOWDOWN_SECONDS),
    Rule("slowed_while_cool", _DEGRADED, "check_power", heat.slowed_while_cool,
         f"one of the two slowdowns above, on a GPU below {heat.COOL_CELSIUS} °C whose memory and margin are fine too. "
         "The driver's must last for `--health.slowdown-timeout`", _CLOCK_EVENTS, "the slowdown ends, or the GPU idles",
         heat.THERMAL_EVENTS, heat.cool_wait_seconds),
    _flag("power_brake", _DEGRADED, "check_power", "clock_event_active.hw_power_brake_slowdown",
          "The system's power brake has cut the clocks.",
          "the system asserts the power brake", _CLOCK_EVENTS, "the slowdown ends"),
    Rule("hw_slowdown", _DEGRADED, "check_power", heat.unexplained_slowdown,
         "for `--health.slowdown-timeout`, the hardware cuts the clocks, with neither heat nor the brake as the cause",
         _CLOCK_EVENTS, "the slowdown ends", ("clock_event_active.hw_slowdown",),
         lambda given: given.limits.slowdown_seconds),
    Rule("slow_clock", Health.OK, "check_power", heat.slow_without_reason,
         f"for {SW_SLOWDOWN_SECONDS / 60:g} minutes, a busy GPU runs below {heat.VERY_SLOW_CLOCK_RATIO:.0%} of its "
         "maximum SM clock with no clock event, or with only a power cap that it is far from. Locked clocks can look "
         "the same", _CLOCK_EVENTS, "the clock rises, or the GPU idles", (), lambda _: SW_SLOWDOWN_SECONDS),

    Rule("pcie_link_narrow", _DEGRADED, "check_link", links.narrow_link,
         f"the GPU is at least {BUSY_RATIO:.0%} busy (with MIG: draws that share of its power limit) in P0 to P4, and "
         "its link is narrower than it has been or than `--health.pcie-width`", "`nvmlDeviceGetCurrPcieLinkWidth`",
         "the link widens, or `clear`", ("pcie_link_width",)),
    Rule("pcie_link_slow", _DEGRADED, "check_link", links.slow_link,
         "the GPU is that busy in P0 to P2, and its link is at a lower generation than it has been, or than a GPU of "
         "the same model and the same maximum", "`nvmlDeviceGetCurrPcieLinkGeneration`",
         "the link speeds up, or `clear`", ("pcie_link_generation",)),
    Rule("pcie_replay_storm", _DEGRADED, "check_link",
         rates.rising(rates.PCIE_REPLAYS, "PCIe replays", rates.replay_limit_per_second),
         f"PCIe replays in a minute exceed {rates.REPLAYS_PER_GIGATRANSFER:g} times the link's GT/s times its lanes "
         "(DCGM's limit)", "`nvmlDeviceGetPcieReplayCounter`", "the rate falls", rates.PCIE_REPLAYS),
    Rule("pcie_errors", _DEGRADED, "check_link", links.pcie_errors,
         f"any fatal PCIe error; a non-fatal one in the last minute; or correctable ones at {_STORM}",
         "fields `PCIE_COUNT_*`", "the rate falls; after a fatal error, the counter is reset",
         ("pcie_errors_total.fatal", *rates.PCIE_UNCORRECTED, *rates.PCIE_CORRECTED)),
    Rule("nvlink_down", _DEGRADED, "check_link", links.nvlink_down,
         "fewer NVLinks are up than have been, or than on a GPU of the same model on the same fabric or baseboard. "
         "After a boot or a release, links get `--health.fabric-timeout` to come up",
         "the state of each link", "the links return, or `clear`",
         ("nvlink_links_up", "mig_mode_enabled"), links.nvlink_wait_seconds),
    Rule("nvlink_error_storm", _DEGRADED, "check_link",
         rates.rising(rates.NVLINK_ERRORS, "NVLink errors", rates.storm_limit_per_second),
         f"NVLink CRC, replay or receive errors rise by {_STORM}", "the error fields of each link", "the rate falls",
         rates.NVLINK_ERRORS),
    Rule("fabric_not_ready", _DEGRADED, "check_link", links.fabric_not_ready,
         "fabric registration failed, was lost, or is not complete after `--health.fabric-timeout`. With "
         "`--health.fabric-partitions`, only a failure counts",
         "`nvmlDeviceGetGpuFabricInfoV`", "registration succeeds", ("fabric_ready",), links.fabric_wait_seconds),
    Rule("fabric_unhealthy", _DEGRADED, "check_link", links.fabric_unhealthy,
         "the fabric's health summary or mask shows a fault", "`nvmlDeviceGetGpuFabricInfoV`", "the fabric is healthy",
         ("fabric_ready",)),

    _flag("vgpu_unlicensed", _DEGRADED, "check_license", "vgpu_license_missing",
          "The vGPU has no licence. It is throttled once its grace period has ended.",
          "an enabled vGPU feature has no licence", "`nvmlDeviceGetGridLicensableFeatures`", "it gets a licence"),
)
# fmt: on

STAGES = (
    ("stuck", "hung", "unreadable", "crashes_library", "reset_required", "lost", "gone", "missing"),
    ("vital_reading_failing", "sensors_failing"),
    ("recovery_drain", "recovery_reset", "recovery_reboot"),
    ("ecc_contained", "ecc_uncorrectable"),
    ("too_hot", "critically_hot"),
    ("slowed_while_cool", "sw_thermal_slowdown", "hw_thermal_slowdown"),
    ("fell_off_bus", "xid_79"),
)
"""Each row is one trouble under several reasons. If it passes to another that is no better, it is not over."""


class RuleResults(NamedTuple):
    """What the rules say of one GPU in one read."""

    found: list[OpenProblem]
    undecided: set[str]
    """The reasons of the rules that could tell nothing. Their open problems stay."""
    found_at: dict[str, float]
    """For `Trends`."""
    errors: dict[str, Exception]
    """By reason: what a rule raised. That is a bug of ours, and the rule is undecided."""


def apply_rules(given: RuleInput, now: Now) -> RuleResults:
    results = RuleResults([], set(), {}, {})
    for rule in RULES:
        reason = rule.reason
        try:
            if (finding := rule.apply(given)) is None:
                continue
            wait_seconds = 0.0 if finding is UNKNOWN else rule.wait_seconds(given)
        except Exception as error:
            finding, results.errors[reason] = UNKNOWN, error
        if finding is UNKNOWN:
            results.undecided.add(reason)
            if reason in given.trends.found_at:
                results.found_at[reason] = given.trends.found_at[reason]
            continue
        silent_seconds = given.gpu.stuck_seconds if reason in ("stuck", "hung") else 0.0
        began_at = results.found_at[reason] = given.trends.found_at.get(reason, now.at - silent_seconds)
        if reason in given.open_problems or now.at - began_at >= wait_seconds:
            times = now.unix_of(began_at), False, now.unix_seconds
            problem = Problem(reason, rule.action, rule.health, finding, (), *times)
            results.found.append(OpenProblem(problem, began_at, now.at))
    return results
