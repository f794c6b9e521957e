"""`faults_total`, and repeat offenders."""

import pytest

from nvgpu_exporter.health.config import HealthConfig
from nvgpu_exporter.model import Health, Status
from nvgpu_exporter.model.raw import LoggedFault
from tests.state.node import DAY, Node, on_the_bus, started


def fail_and_repair(node, times, code=48, repair=Node.reset, days=1):
    for _ in range(times):
        node.wait(days * DAY)
        node.xid("a", code)
        node.read()
        repair(node)


@pytest.mark.parametrize(("code", "repair"), [(48, Node.reset), (48, lambda node: node.clear("a")), (79, Node.reboot)])
def test_the_third_failure_asks_for_a_replacement_and_the_working_gpu_is_degraded(code, repair):
    node = started()
    fail_and_repair(node, 2, code, repair)
    assert node.problems() == {}
    fail_and_repair(node, 1, code, repair)
    node.wait(100 * DAY)
    node.reboot()
    assert node.problems() == {"a": ["repeat_offender"]}
    gpu = node.gpus["a"]
    assert (gpu.verdict.health, gpu.verdict.problems[0].action) == (Health.DEGRADED, "replace_gpu")
    assert gpu.faults_total == {f"xid_{code}": 3}


def test_only_forgetting_its_failures_starts_the_count_again_and_the_total_stays():
    node = started()
    fail_and_repair(node, 3)
    node.clear("a")
    assert node.problems() == {"a": ["repeat_offender"]}
    node.clear("a", forgets_failures=True)
    fail_and_repair(node, 2)
    assert (node.problems(), node.gpus["a"].faults_total) == ({}, {"xid_48": 5})


@pytest.mark.parametrize(("days", "problems"), [(13.9, {"a": ["repeat_offender"]}), (14.1, {})])
def test_only_the_last_28_days_count(days, problems):
    node = started()
    fail_and_repair(node, 5, days=days)
    assert node.problems() == problems


@pytest.mark.parametrize(("threshold", "is_offender"), [(0, False), (2, True), (3, False)])
def test_the_threshold_is_a_setting(threshold, is_offender):
    node = started(health=HealthConfig(repeat_threshold=threshold))
    fail_and_repair(node, 2)
    assert bool(node.problems()) == is_offender


def test_one_fault_with_many_xids_and_problems_counts_once_however_often_the_exporter_restarts_or_releases():
    node = started()
    for code in (79, 119, 120, 79, 154, 48):
        node.xid("a", code)
        node.faults["a"] = Status.LOST
        node.read()
        node.release()
        node.restart()
    assert "repeat_offender" not in node.problems()["a"]
    assert node.gpus["a"].faults_total == {"xid_79": 1}


def test_repairs_that_fail_do_not_make_one_memory_error_three():
    node = started()
    node.faults["a"] = {"ecc_errors_total.uncorrected.volatile": 1}
    fail_and_repair(node, 4)
    assert node.problems() == {"a": ["ecc_uncorrectable"]}


def test_failures_with_no_repair_between_them_are_no_repeat_offence():
    node = started()
    for _ in range(4):
        node.faults["a"] = Status.ERROR
        node.read()
        node.faults.clear()
        assert node.problems() == {}
    assert node.gpus["a"].faults_total == {"unreadable": 4}


@pytest.mark.parametrize(("classes", "total"), [({}, {}), ({31: "reset"}, {"xid_31": 4})])
def test_an_applications_xids_never_count_even_where_the_operator_lets_them_fail_the_gpu(classes, total):
    node = started(health=HealthConfig(xid_classes=classes))
    fail_and_repair(node, 4, code=31)
    assert (node.problems(), node.gpus["a"].faults_total) == ({}, total)


def test_a_hot_room_does_not_condemn_a_gpu():
    node = started()
    for _ in range(3):
        node.faults["a"] = {"temperature_celsius": 99, "temperature_threshold_celsius.shutdown": 95}
        assert node.problems() == {"a": ["critically_hot"]}
        node.faults.clear()
        node.reboot()
    assert node.problems() == {}


def unplugged(node):
    node.note("unplugged")
    node.xid("a", 79)


def unplugged_and_logged_later(node):
    node.xid("a", 79)
    node.note("unplugged")


def resumed(node):
    node.note("resumed")
    node.wait(6)
    node.xid("a", 119)


def listed_late(node):
    node.reboot()
    slot = node.slots.pop("a")
    node.read()
    node.slots["a"] = slot


def switch_failed(node):
    node.xid("a", 74)
    node.report(LoggedFault("nvswitch_fatal", "0000:c5:00.0", node.now.unix_seconds))


def all_failed(node):
    for name in node.slots:
        node.xid(name, 74)


def listed_late_after_a_reload(node):
    node.note("driver_loaded")
    slot = node.slots.pop("a")
    node.read()
    node.slots["a"] = slot


def readable_late(node):
    node.faults["a"] = Status.ERROR
    node.read()
    del node.faults["a"]


def unbound_on_its_way_to_a_virtual_machine(node):
    slot = node.slots.pop("a")
    node.bus = (on_the_bus(slot, driver=""),)
    node.read()
    node.wait(600)
    node.slots["a"], node.bus = slot, ()


def told_to_reboot_for_a_neighbour(node):
    node.xid("bc"[node.boots % 2], 79)
    node.faults["a"] = {"recovery_action": 2}
    node.read()
    node.faults["a"] = {"recovery_action": 0}


@pytest.mark.parametrize(
    "story",
    [
        *(unplugged, unplugged_and_logged_later, resumed, listed_late, listed_late_after_a_reload, readable_late),
        *(unbound_on_its_way_to_a_virtual_machine, told_to_reboot_for_a_neighbour, switch_failed, all_failed),
    ],
)
def test_a_failure_that_was_not_the_cards_fault_makes_no_offender(story):
    node = started()
    for _ in range(4):
        story(node)
        node.read()
        node.reboot()
        assert node.problems() == {}
    assert sum(node.gpus["a"].faults_total.values()) == 4


def test_a_gpu_that_needs_a_reset_to_be_read_again_is_not_only_late():
    node = started()
    for _ in range(3):
        node.faults["a"] = Status.ERROR
        node.read()
        node.reset("a")
        del node.faults["a"]
        node.read()
    assert node.problems() == {"a": ["repeat_offender"]}


def test_errors_that_are_counted_just_after_their_xid_are_its_evidence_and_later_ones_are_not():
    node = started()
    node.xid("a", 48)
    for errors, seconds in ((0, 0), (2, 0), (9, 600)):
        node.wait(seconds)
        node.faults["a"] = {"ecc_errors_total.uncorrected.volatile": errors}
        node.read()
    assert node.state.gpus["a"].failures[0].readings == {"ecc_errors_total.uncorrected.volatile": 2}


def test_a_failure_keeps_the_readings_of_its_own_time():
    node = started()
    for errors in (0, 3, 0):
        node.faults["a"] = {"ecc_errors_total.uncorrected.volatile": errors}
        node.read()
    node.restart()
    (failure,) = node.tracker.history().gpus[0].failures
    assert (failure.reason, failure.readings) == ("ecc_uncorrectable", {"ecc_errors_total.uncorrected.volatile": 3})


@pytest.mark.parametrize(
    "fault", [Status.RESET_REQUIRED, {"recovery_action": 1}, {"ecc_errors_total.uncorrected.volatile": 1}]
)
def test_a_fault_that_only_a_reset_ends_makes_an_offender_even_if_nobody_told_us_of_the_resets(fault):
    node = started()
    for _ in range(3):
        node.faults["a"] = fault
        node.read()
        node.faults["a"] = {"recovery_action": 0, "ecc_errors_total.uncorrected.volatile": 0}
        node.read()
    assert node.problems() == {"a": ["repeat_offender"]}


def test_a_harmless_xid_does_not_excuse_an_earlier_one_that_did_harm():
    node = started()
    node.xid("a", 74, line="NVRM: Xid 74")
    node.wait(60)
    node.xid("a", 74, line="NVRM: Xid 74", harmless=True)
    assert [failure.excuse for failure in node.state.gpus["a"].failures] == [""]
