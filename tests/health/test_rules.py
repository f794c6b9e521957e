# ruff: noqa: E501
import re
from dataclasses import replace

import pytest

from nvgpu_exporter.catalogue import BY_KEY, Priority
from nvgpu_exporter.health.actions import ACTIONS
from nvgpu_exporter.health.config import HealthConfig, Limits
from nvgpu_exporter.health.rules import RULES
from nvgpu_exporter.health.xids import XID_CLASSES
from nvgpu_exporter.model import Gpu, Health, Status
from tests.state.node import Node

OK, DEGRADED, FAILED = Health
ABSOLUTE = {
    "temperature_threshold_celsius.gpu_max": 85,
    "temperature_threshold_celsius.slowdown": 89,
    "temperature_threshold_celsius.shutdown": 92,
    "temperature_threshold_celsius.memory_max": 95,
}
T_LIMIT = {
    "temperature_margin_threshold_celsius.gpu_max": 0,
    "temperature_margin_threshold_celsius.slowdown": -2,
    "temperature_margin_threshold_celsius.shutdown": -8,
}
BUSY = {"utilization_ratio": 1.0}
SLOWED = {"clock_event_active.sw_thermal_slowdown": 1, "clock_hertz.sm": 5e8, "clock_max_hertz.sm": 2e9}
CRAWLING = BUSY | {"clock_events_mask": 0, "clock_hertz.sm": 6e8, "clock_max_hertz.sm": 3e9}
CAPPED = CRAWLING | {"clock_events_mask": 4, "power_limit_watts": 300}
GENERATION, JOINING = "pcie_link_generation", {"fabric_ready": 0, "fabric_state": 2}
COUNTERS = (
    "ecc_errors_total.corrected.volatile",
    "nvlink_errors_total.crc",
    "pcie_replays_total",
    "pcie_errors_total.correctable",
)


def gpu(readings=None, index=0, **fields):
    return Gpu(f"GPU-{index}", index, **{"name": "H100", "readings": readings or {}, **fields})


def events(*reasons):
    return {f"clock_event_active.{reason}": 1 for reason in reasons}


def summary(examined):
    return examined.verdict.health, {problem.reason: problem.action for problem in examined.verdict.problems}


def after(*reads, limits=None):
    """The verdict on a GPU that gave these readings, a minute apart."""
    node = Node(health=HealthConfig(limits or Limits()))
    for minute, read in enumerate(reads):
        (last,) = node.examine([read if isinstance(read, Gpu) else gpu(read)], minute * 60.0)
    return summary(last)


SICK = [
    ([gpu(status=Status.LOST)], FAILED, {"lost": "reboot_node"}),
    ([{}, gpu(status=Status.GONE)], FAILED, {"gone": "reboot_node"}),
    ([gpu(status=Status.CRASHED)], FAILED, {"crashes_library": "reset_gpu"}),
    ([gpu(status=Status.RESET_REQUIRED)], FAILED, {"reset_required": "reset_gpu"}),
    ([gpu(status=Status.ERROR)], FAILED, {"unreadable": "check_logs"}),
    ([gpu(status=Status.STUCK, stuck_seconds=59)], DEGRADED, {"stuck": "check_logs"}),
    ([gpu(status=Status.STUCK, stuck_seconds=60)], FAILED, {"hung": "reboot_node"}),
    ([{"recovery_action": 1}], FAILED, {"recovery_reset": "reset_gpu"}),
    ([{"recovery_action": 2}], FAILED, {"recovery_reboot": "reboot_node"}),
    ([{"recovery_action": 4}], DEGRADED, {"recovery_drain": "reset_gpu"}),
    ([{"recovery_action": 5}], DEGRADED, {"recovery_imex": "check_link"}),
    ([{"recovery_action": 9}], DEGRADED, {"recovery_unknown": "check_logs"}),
    ([{"ecc_errors_total.uncorrected.volatile": 1}], FAILED, {"ecc_uncorrectable": "reset_gpu"}),
    ([{"row_remap_failed": 1}], FAILED, {"row_remap_failed": "replace_gpu"}),
    ([{"row_remap_pending": 1}], DEGRADED, {"row_remap_pending": "reset_gpu"}),
    ([{"page_retirement_pending": 1}], DEGRADED, {"page_retirement_pending": "reboot_node"}),
    ([ABSOLUTE | {"temperature_celsius": 85}], DEGRADED, {"too_hot": "check_cooling"}),
    ([ABSOLUTE | {"temperature_celsius": 92}], FAILED, {"critically_hot": "check_cooling"}),
    ([{"temperature_threshold_celsius.slowdown": 100, "temperature_celsius": 100}], DEGRADED, {"too_hot": "check_cooling"}),
    ([T_LIMIT | {"temperature_margin_celsius": 0}], DEGRADED, {"too_hot": "check_cooling"}),
    ([T_LIMIT | {"temperature_margin_celsius": -8}], FAILED, {"critically_hot": "check_cooling"}),
    ([{"temperature_margin_celsius": -3}], DEGRADED, {"too_hot": "check_cooling"}),
    ([ABSOLUTE | {"memory_temperature_celsius": 95}], DEGRADED, {"memory_too_hot": "check_cooling"}),
    ([events("hw_slowdown", "hw_thermal_slowdown")], DEGRADED, {"hw_thermal_slowdown": "check_cooling"}),
    ([events("hw_slowdown", "hw_power_brake_slowdown")], DEGRADED, {"power_brake": "check_power"}),
    ([events("hw_slowdown")] * 2, DEGRADED, {"hw_slowdown": "check_power"}),
    ([events("hw_slowdown") | ABSOLUTE | {"temperature_celsius": 90}], DEGRADED, {"too_hot": "check_cooling"}),
    ([{"pcie_link_width": 16}, BUSY | {"pcie_link_width": 8}], DEGRADED, {"pcie_link_narrow": "check_link"}),
    ([{"pcie_link_width": 16}, {"pcie_link_width": 8, "power_watts": 300, "power_limit_watts": 400}], DEGRADED, {"pcie_link_narrow": "check_link"}),
    ([{"pcie_link_width": 16}, BUSY | {"pcie_link_width": 8}, {"utilization_ratio": 0, "pcie_link_width": 8}], DEGRADED, {"pcie_link_narrow": "check_link"}),
    ([{"nvlink_links_up": 12}, {"nvlink_links_up": 0}], DEGRADED, {"nvlink_down": "check_link"}),
    ([{"temperature_margin_celsius": 0, "temperature_celsius": 45, "memory_temperature_celsius": 92}], DEGRADED, {"too_hot": "check_cooling"}),
    ([{"nvlink_links_up": 12}, {"nvlink_links_up": 11}], DEGRADED, {"nvlink_down": "check_link"}),
    ([{"fabric_ready": 0, "fabric_state": 3}], DEGRADED, {"fabric_not_ready": "check_link"}),
    ([{"fabric_ready": 0, "fabric_state": 2}] * 3, DEGRADED, {"fabric_not_ready": "check_link"}),
    ([{"fabric_ready": 1}, {"fabric_ready": 0, "fabric_state": 2}], DEGRADED, {"fabric_not_ready": "check_link"}),
    ([gpu(failed_readings=("temperature_celsius",))], DEGRADED, {"vital_reading_failing": "check_logs"}),
    ([gpu(failed_readings=("temperature_celsius", "power_watts", "utilization_ratio"))], FAILED, {"sensors_failing": "reset_gpu"}),
    ([{"ecc_errors_total.corrected.volatile": n} for n in (0, 10**6)], DEGRADED, {"ecc_corrected_storm": "reset_gpu"}),
    ([{"pcie_replays_total": n} for n in (0, 100)], DEGRADED, {"pcie_replay_storm": "check_link"}),
    ([{"nvlink_errors_total.crc": n} for n in (0, 10**4)], DEGRADED, {"nvlink_error_storm": "check_link"}),
    ([BUSY | SLOWED] * 3, DEGRADED, {"sw_thermal_slowdown": "check_cooling"}),
    ([BUSY | SLOWED | {"temperature_celsius": 68}] * 3, DEGRADED, {"sw_thermal_slowdown": "check_cooling"}),
    ([BUSY | SLOWED | {"temperature_celsius": 45, "memory_temperature_celsius": 94}] * 3, DEGRADED, {"sw_thermal_slowdown": "check_cooling"}),
    ([BUSY | SLOWED | {"temperature_celsius": celsius} for celsius in (59, 57, 59)], DEGRADED, {"sw_thermal_slowdown": "check_cooling"}),
    ([BUSY | SLOWED | {"temperature_celsius": 40}] * 3, DEGRADED, {"slowed_while_cool": "check_power"}),
    ([events("hw_slowdown", "hw_thermal_slowdown") | {"temperature_celsius": 40}], DEGRADED, {"slowed_while_cool": "check_power"}),
    ([CRAWLING] * 3, OK, {"slow_clock": "check_power"}),
    ([CAPPED | {"power_watts": 35}] * 3, OK, {"slow_clock": "check_power"}),
    ([{GENERATION: 4}, BUSY | {GENERATION: 1}], DEGRADED, {"pcie_link_slow": "check_link"}),
    ([{GENERATION: 4}, BUSY | {GENERATION: 3}, {"utilization_ratio": 0, GENERATION: 1}], DEGRADED, {"pcie_link_slow": "check_link"}),
    ([{"reset_required": 1}], FAILED, {"recovery_reset": "reset_gpu"}),
    ([{"drain_and_reset_recommended": 1}], DEGRADED, {"recovery_drain": "reset_gpu"}),
    ([{"sram_threshold_exceeded": 1}], FAILED, {"sram_threshold_exceeded": "replace_gpu"}),
    ([{"memory_unrepairable": 1}], FAILED, {"memory_unrepairable": "replace_gpu"}),
    ([{"retired_pages_total.single_bit": 60, "retired_pages_total.double_bit": 3}], FAILED, {"retired_pages_limit": "replace_gpu"}),
    ([{"repair_pending.tpc": 1}], DEGRADED, {"repair_pending": "reset_gpu"}),
    ([{"pcie_errors_total.fatal": 1}], DEGRADED, {"pcie_errors": "check_link"}),
    ([{"pcie_errors_total.non_fatal": n} for n in (4, 5)], DEGRADED, {"pcie_errors": "check_link"}),
    ([{"pcie_errors_total.correctable": n} for n in (4, 9000)], DEGRADED, {"pcie_errors": "check_link"}),
    ([{"fabric_ready": 1, "fabric_health": 3}], DEGRADED, {"fabric_unhealthy": "check_link"}),
    ([{"fabric_ready": 1, "fabric_health_mask": 0xA9}], DEGRADED, {"fabric_unhealthy": "check_link"}),
    ([{"fabric_ready": 1, "fabric_health_mask": 0x5AA}], DEGRADED, {"fabric_unhealthy": "check_link"}),
    ([{"vgpu_license_missing": 1}], DEGRADED, {"vgpu_unlicensed": "check_license"}),
    ([gpu({"memory_used_bytes": 2**33}, processes=())], OK, {"memory_without_process": "check_app"}),
    ([gpu(stuck_seconds=300)], DEGRADED, {"stuck": "check_logs"}),
]  # fmt: skip

WELL = {
    "nothing can be read": [{}],
    "idle, with its link slowed down": [
        BUSY | {"pcie_link_width": 16, "pcie_link_generation": 4},
        events("gpu_idle") | {"utilization_ratio": 0.02, "pcie_link_width": 2, "pcie_link_generation": 1},
    ],
    "a desktop that keeps a power-saving GPU busy": [
        {"pcie_link_width": 16},
        BUSY | {"pcie_link_width": 8, "performance_state": 8},
    ],
    "a link that is fast again": [BUSY | {GENERATION: generation} for generation in (4, 2, 4)],
    "a slow link in a power-saving state": [{GENERATION: 4}, BUSY | {GENERATION: 2, "performance_state": 3}],
    "a link that was always slow": [BUSY | {GENERATION: 3, "pcie_link_generation_max": 4}] * 2,
    "a minute at a low clock": [CRAWLING] * 2,
    "a low clock while idle": [CRAWLING | {"utilization_ratio": 0.1}] * 5,
    "clocks that an operator has set": [CRAWLING | {"clock_events_mask": 2}] * 5,
    "a low clock at the power cap": [CAPPED | {"power_watts": 295}] * 5,
    "a cool and idle laptop with its thermal flag set": [SLOWED | {"utilization_ratio": 0, "temperature_celsius": 40}]
    * 5,
    "NVLinks that train after a reset": [{"nvlink_links_up": 12}, {"nvlink_links_up": 7, "uptime_seconds": 20}],
    "a link that is wide again": [BUSY | {"pcie_link_width": width} for width in (16, 8, 16)],
    "a margin of 0 on a cool GPU with warm memory": [
        {"temperature_margin_celsius": 0, "temperature_celsius": 45, "memory_temperature_celsius": 86}
    ],
    "idle with MIG on": [{"pcie_link_width": 16}, {"pcie_link_width": 8, "power_watts": 60, "power_limit_watts": 400}],
    "at its software power cap": [BUSY | events("sw_power_cap") | {"power_watts": 702, "power_limit_watts": 700}],
    "busy in a narrow slot": [BUSY | {"pcie_link_width": 8, "pcie_link_width_max": 16}] * 2,
    "unified memory that shows as x1": [BUSY | {"pcie_link_width": 1, "pcie_link_width_max": 16}] * 2,
    "a stopped fan on a cool GPU": [ABSOLUTE | {"fan_speed_ratio.0": 0, "temperature_celsius": 35}],
    "a degree below its limits": [ABSOLUTE | T_LIMIT | {"temperature_celsius": 84, "temperature_margin_celsius": 1}],
    "a margin given as a threshold": [{"temperature_threshold_celsius.slowdown": 2, "temperature_celsius": 45}],
    "a threshold given as a margin": [
        {"temperature_margin_threshold_celsius.shutdown": 96, "temperature_margin_celsius": 40}
    ],
    "old errors": [
        {
            "ecc_errors_total.corrected.volatile": 7,
            "ecc_errors_total.corrected.aggregate": 9000,
            "ecc_errors_total.uncorrected.aggregate": 3,
            "ecc_errors_total.uncorrected.volatile": 0,
            "remapped_rows_total.uncorrectable": 3,
            "retired_pages_total.double_bit": 2,
        }
    ],
    "NVLinks that were never up": [{"nvlink_links": 12, "nvlink_links_up": 0}] * 2,
    "NVLinks that MIG switched off": [{"nvlink_links_up": 12}, {"nvlink_links_up": 0, "mig_mode_enabled": 1}],
    "joining the fabric at boot": [{"fabric_ready": 0, "fabric_state": 2}] * 2,
    "cooled down": [ABSOLUTE | {"temperature_celsius": 93}, ABSOLUTE | {"temperature_celsius": 70}],
    "a moment of hardware slowdown, twice": [
        events("hw_slowdown"),
        {"clock_event_active.hw_slowdown": 0},
        events("hw_slowdown"),
    ],
    "a minute of thermal slowdown": [BUSY | SLOWED] * 2,
    "thermal slowdown near the full clock": [BUSY | SLOWED | {"clock_hertz.sm": 1.8e9}] * 5,
    "thermal slowdown while idle": [SLOWED | {"utilization_ratio": 0}] * 5,
    "a margin below 0 on a cool GPU": [T_LIMIT | {"temperature_margin_celsius": -9, "temperature_celsius": 45}],
    "a threshold that fails": [gpu({"temperature_celsius": 45}, failed_readings=tuple(ABSOLUTE))],
    "three failing sensors among many": [
        gpu(
            dict.fromkeys(("temperature_celsius", "clock_hertz.sm", "performance_state", "utilization_ratio"), 1),
            failed_readings=("power_watts", "encoder_utilization_ratio", "decoder_utilization_ratio"),
        )
    ],
    "large counters that creep": [dict.fromkeys(COUNTERS, 10**9 + count) for count in (0, 20, 40)],
    "counters that were reset": [dict.fromkeys(COUNTERS, count) for count in (10**9, 0, 10)],
    "a storm that has ended": [dict.fromkeys(COUNTERS, count) for count in (0, 10**6, 10**6)],
    "old non-fatal PCIe errors": [{"pcie_errors_total.non_fatal": 9, "pcie_errors_total.fatal": 0}] * 2,
    "nearly all pages retired": [{"retired_pages_total.single_bit": 62}],
    "a healthy fabric that recovers a route": [{"fabric_ready": 1, "fabric_health": 1, "fabric_health_mask": 0x1A6}],
    "an unhealthy fabric that it has yet to join": [{"fabric_ready": 0, "fabric_state": 1, "fabric_health": 2}],
    "the driver's reserve, counted as used": [
        gpu({"memory_used_bytes": 2**31, "memory_total_bytes": 2**36}, processes=())
    ],
    "memory of processes that we cannot see": [gpu({"memory_used_bytes": 2**33}, processes=(), owners_known=False)],
    "answering again": [gpu(status=Status.STUCK, stuck_seconds=600), {}],
    "reset after an ECC error": [{"ecc_errors_total.uncorrected.volatile": count} for count in (1, 0)],
}


@pytest.mark.parametrize(("reads", "health", "problems"), SICK, ids=["+".join(case[2]) for case in SICK])
def test_a_sick_gpu_gets_its_reason_and_action(reads, health, problems):
    assert after(*reads) == (health, problems)


@pytest.mark.parametrize("story", WELL)
def test_a_well_gpu_raises_no_alarm(story):
    assert after(*WELL[story]) == (OK, {})


def test_a_rule_needs_only_readings_that_exist():
    assert {key for rule in RULES for key in rule.needs} <= BY_KEY.keys()


def test_what_can_fail_a_gpu_is_read_before_it_is_called_ok():
    needed = {key for rule in RULES if rule.health is FAILED for key in rule.needs}
    assert {key for key in needed if BY_KEY[key].priority is not Priority.VITAL} == set()


def test_every_rule_is_tried_above_and_every_action_has_a_next_step():
    assert sorted(rule.reason for rule in RULES) == sorted(
        {reason for case in SICK for reason in case[2]}
        | {"ecc_contained", "missing"}  # the second needs a reboot: tests/state
    )
    assert {row.action for row in (*RULES, *XID_CLASSES.values())} - {None} == set(ACTIONS)


@pytest.mark.parametrize("status", [Status.UNREAD, Status.NO_PERMISSION])
def test_a_gpu_that_we_may_not_look_at_has_no_verdict(status):
    assert Node().examine([gpu(status=status)], 0)[0].verdict is None


def test_a_gpu_has_no_verdict_while_a_vital_reading_is_skipped():
    gpus = [gpu(skipped_readings=("row_remap_failed",)), gpu(index=1, skipped_readings=("pcie_link_width",))]
    assert [each.verdict and each.verdict.health for each in Node().examine(gpus, 0)] == [None, OK]


BLIND = {
    "unread": gpu(status=Status.UNREAD),
    "skipped": gpu(skipped_readings=(*BY_KEY, "processes")),
}


@pytest.mark.parametrize("blind", BLIND)
def test_every_problem_stands_through_a_read_that_shows_nothing(blind):
    for reads, health, problems in SICK:
        is_about_answering = problems.keys() & {"stuck"} or not getattr(reads[-1], "up", True)
        if health is not OK and not (is_about_answering and blind == "skipped"):
            assert after(*reads, BLIND[blind]) == (health, problems)


def test_a_failed_gpu_does_not_get_better_when_a_new_worker_has_waited_less_for_it():
    briefly = gpu(status=Status.STUCK, stuck_seconds=2)
    assert after(gpu(status=Status.STUCK, stuck_seconds=60), briefly) == (FAILED, {"hung": "reboot_node"})
    assert after(gpu(status=Status.LOST), briefly)[0] is FAILED


def test_time_without_readings_does_not_make_a_hang():
    assert after(gpu(status=Status.STUCK, stuck_seconds=2, down_seconds=600)) == (DEGRADED, {"stuck": "check_logs"})


def test_a_rate_is_the_same_however_often_it_is_read():
    for per_second, health in ((90, OK), (110, DEGRADED)):
        for step_seconds in (0.05, 1, 15, 300):
            node, times = Node(), [step * step_seconds for step in range(int(30 / step_seconds) + 2)]
            verdicts = [node.examine([gpu({COUNTERS[0]: per_second * now})], now)[0].verdict for now in times]
            assert max(verdict.health for verdict in verdicts) == verdicts[-1].health == health


def test_the_worst_problem_comes_first_and_each_gives_its_figures():
    readings = ABSOLUTE | {"temperature_celsius": 90, "row_remap_pending": 1, "row_remap_failed": 1}
    verdict = Node().examine([gpu(readings)], 0)[0].verdict
    assert [problem.reason for problem in verdict.problems] == ["row_remap_failed", "row_remap_pending", "too_hot"]
    assert verdict.problems[-1].detail == "The GPU is at 90 °C; its slowdown point is 89 °C."


def test_a_gpu_with_broken_memory_does_not_get_better_by_hanging():
    problems = {"row_remap_failed": "replace_gpu", "stuck": "check_logs"}
    assert after({"row_remap_failed": 1}, gpu(status=Status.STUCK)) == (FAILED, problems)
    assert after({"row_remap_failed": 1}, gpu(status=Status.UNREAD), {})[0] is FAILED


def test_a_configured_width_catches_a_link_that_was_always_narrow():
    limits = Limits(pcie_width=16)
    assert after(BUSY | {"pcie_link_width": 8}, limits=limits) == (DEGRADED, {"pcie_link_narrow": "check_link"})
    assert after(BUSY | {"pcie_link_width": 16}, limits=limits) == (OK, {})
    assert after({"utilization_ratio": 0, "pcie_link_width": 8}, limits=limits) == (OK, {})


@pytest.mark.parametrize(
    ("fabric", "healths"), [({"fabric_ready": 1}, [OK, DEGRADED, OK]), ({}, [OK] * 3)], ids=["switch", "bridges"]
)
def test_only_on_a_switch_fabric_are_like_gpus_expected_to_have_like_links(fabric, healths):
    gpus = [gpu(fabric | {"nvlink_links_up": up}, index) for index, up in enumerate((18, 17, 8))]
    gpus[2] = replace(gpus[2], name="H800")
    assert [examined.verdict.health for examined in Node().examine(gpus, 0)] == healths


@pytest.mark.parametrize(("slot", "health"), [(5, DEGRADED), (3, OK)])
def test_a_link_is_compared_with_those_of_like_gpus_in_like_slots(slot, health):
    gpus = [gpu(BUSY | {GENERATION: now, "pcie_link_generation_max": most}, n) for n, (now, most) in enumerate([(5, 5), (3, slot)])]  # fmt: skip
    assert [examined.verdict.health for examined in Node().examine(gpus, 0)] == [OK, health]


def test_some_nvlinks_may_be_down_until_the_fabric_is_ready_or_its_time_is_up():
    def problems(node, fabric, seconds):
        gpus = [gpu(fabric | {"nvlink_links_up": up}, n, name="H100 SXM") for n, up in enumerate((18, 15))]
        return set(summary(node.examine(gpus, seconds)[1])[1])

    node = Node()
    assert problems(node, JOINING, 0) == problems(node, JOINING, 119) == set()
    assert problems(node, JOINING, 120) == {"nvlink_down", "fabric_not_ready"}
    assert problems(Node(), {"fabric_ready": 1, "fabric_state": 3}, 0) == {"nvlink_down"}


def test_on_a_node_with_partitions_a_gpu_may_wait_for_one_but_not_fail_to_join():
    limits, active = Limits(fabric_partitions=True), {"fabric_ready": 1, "nvlink_links_up": 18}
    assert after(active, *[JOINING | {"nvlink_links_up": 0}] * 5, limits=limits) == (OK, {})
    assert after({"fabric_ready": 0, "fabric_state": 3}, limits=limits)[1] == {"fabric_not_ready": "check_link"}
    assert after(active, active | {"nvlink_links_up": 16}, limits=limits)[1] == {"nvlink_down": "check_link"}


def test_no_sentence_of_a_rule_shows_a_raw_key_or_an_old_reading_as_current():
    for reads, health, _ in SICK:
        node = Node()
        for minute, read in enumerate([*reads, BLIND["unread"]]):
            (last,) = node.examine([read if isinstance(read, Gpu) else gpu(read)], minute * 60.0)
        for problem in last.verdict.problems if health is not OK else ():
            assert not re.search(r"_|\b(is|are|has|have|asks|holds|gives?)\b", problem.detail), problem.detail


def test_a_problem_is_logged_when_it_begins(caplog):
    after({}, *[{"recovery_action": 2}] * 3)
    assert caplog.messages == [
        "GPU 0 is failed: The driver asked for a reboot (recovery action 2). Action: reboot_node"
    ]
