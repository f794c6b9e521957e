"""What ends a problem, and what does not."""

import pytest

from nvgpu_exporter.model import DriverState, Health, Status
from nvgpu_exporter.model.pci import PciDevice
from nvgpu_exporter.model.raw import LoggedFault
from tests.state.node import DAY, Node, on_the_bus, started

RESET, REBOOT, REPLACE, POWER = 48, 79, 142, 54


@pytest.mark.parametrize(
    ("step", "left"),
    [
        (Node.restart, {RESET, POWER, REBOOT, REPLACE}),
        (Node.release, {RESET, POWER, REBOOT, REPLACE}),
        (lambda node: node.reset("b"), {REBOOT, REPLACE}),
        (lambda node: node.reset("a"), {RESET, POWER, REBOOT, REPLACE}),
        (lambda node: node.note("driver_loaded"), {REBOOT, REPLACE}),
        (Node.reboot, {REPLACE}),
        (lambda node: node.clear("b"), set()),
        (lambda node: node.clear("a"), {RESET, POWER, REBOOT, REPLACE}),
        (lambda node: node.clear(""), {RESET, POWER, REBOOT, REPLACE}),
    ],
    ids=[
        "restart",
        "release",
        "reset",
        "reset another GPU",
        "reload",
        "reboot",
        "clear",
        "clear another GPU",
        "clear the node",
    ],
)
@pytest.mark.parametrize("was_read", [True, False])
def test_each_step_ends_only_what_asked_for_it(step, left, was_read):
    node = started()
    for code in (RESET, POWER, REBOOT, REPLACE):
        node.xid("b", code)
    if was_read:
        node.read()
    step(node)
    for _ in range(2):
        assert set(node.problems().get("b", ())) == {f"xid_{code}" for code in left}
        node.restart()


def test_a_problem_stands_while_the_driver_starts_or_is_released():
    node = started()
    node.faults["b"] = {"ecc_errors_total.uncorrected.volatile": 2}
    node.read()
    node.restart()
    assert node.problems(DriverState.DOWN) == {"b": ["ecc_uncorrectable"]}
    node.release()
    assert node.problems(DriverState.RELEASED) == {"b": ["ecc_uncorrectable"]}
    assert list(node.gpus) == ["b"]
    node.faults["b"] = {"ecc_errors_total.uncorrected.volatile": 0}
    assert node.problems() == {}


def test_an_xid_just_after_a_reset_stands_but_the_other_sources_copy_of_an_earlier_one_does_not():
    node = started()
    node.xid("a", RESET, "xid_events")
    node.reset("a")
    node.xid("a", RESET, "kernel_log")
    assert node.state.gpus["a"].problems == ()
    node.xid("a", RESET, "kernel_log")
    assert node.problems() == {"a": ["xid_48"]}
    assert [event.times for event in node.events("xid")] == [1, 1]


def test_a_gpu_that_must_be_replaced_stays_failed_whatever_it_reads_later_and_wherever_it_has_been():
    node = started()
    node.faults["a"] = {"row_remap_failed": 1}
    node.read()
    node.faults["a"] = {"row_remap_failed": 0}
    node.release()
    node.reboot()
    assert node.problems() == {"a": ["row_remap_failed"]}
    node.slots["new"] = node.slots.pop("a")
    node.reboot()
    assert (node.problems(), sorted(node.gpus)) == ({}, ["b", "c", "new"])
    node.slots["a"] = 7
    node.reboot()
    assert node.problems() == {"a": ["row_remap_failed"]}
    node.clear("a")
    assert node.problems() == {}


def test_clear_does_not_hide_what_the_gpu_still_shows():
    node = started()
    node.faults["a"] = Status.LOST
    node.read()
    node.clear("a")
    assert node.problems() == {"a": ["lost"]}


@pytest.mark.parametrize("step", [Node.release, Node.restart])
def test_a_lost_gpu_keeps_its_uuid_and_name_and_is_no_new_problem(step):
    node = started()
    node.faults["b"] = Status.LOST
    node.read()
    step(node)
    node.read(DriverState.DOWN)
    assert node.problems() == {"b": ["lost"]}
    assert node.gpus["b"].name == "model b"
    assert (len(node.events("problem", "resolved")), node.gpus["b"].faults_total) == (1, {"lost": 1})


def test_a_gpu_that_never_gave_its_uuid_stays_failed_over_a_restart_and_is_forgotten_at_a_reboot():
    node = Node()
    node.faults["b"] = Status.LOST
    node.read()
    node.restart()
    assert node.problems(DriverState.DOWN) == {"unknown-1": ["lost"]}
    node.faults.clear()
    node.reboot()
    assert (node.problems(), list(node.state.gpus)) == ({}, ["a", "c", "b"])


def test_a_gpu_that_is_missing_after_a_reboot_is_one_problem_until_it_returns_or_is_cleared():
    node = started()
    slot = node.slots.pop("b")
    for _ in range(3):
        node.reboot()
        assert node.problems() == {"b": ["missing"]}
    assert node.gpus["b"].faults_total == {"missing": 1}
    node.slots["b"] = slot
    assert node.problems() == {}
    del node.slots["b"]
    node.release()
    assert node.problems() == {"b": ["gone"]}
    node.clear("b")
    node.reboot()
    assert (node.problems(), list(node.gpus)) == ({}, ["a", "c"])


@pytest.mark.parametrize(
    ("step", "device", "problems"),
    [
        (Node.restart, PciDevice("0000:02:00", "nvidia"), {}),
        (Node.restart, PciDevice("0000:02:00", "nvidia", responds=False), {"b": ["gone"]}),
        (Node.release, PciDevice("0000:02:00", "nvidia"), {"b": ["gone"]}),
        (Node.reboot, PciDevice("0000:02:00", "nvidia"), {}),
        (Node.reboot, PciDevice("0000:02:00", "nvidia", responds=False), {"b": ["missing"]}),
        (Node.release, PciDevice("0000:02:00", "vfio-pci"), {}),
        (Node.reboot, PciDevice("0000:02:00", "vfio-pci"), {}),
    ],
    ids=[
        "hidden from a new container",
        "dead",
        "dropped by the driver",
        "hidden after a boot",
        "dead after a boot",
        "in a VM",
        "in a VM at boot",
    ],
)
def test_a_gpu_that_is_on_the_bus_and_not_listed(step, device, problems):
    node = started()
    del node.slots["b"]
    node.bus = (device,)
    step(node)
    assert node.problems() == problems


def test_a_failed_gpu_is_not_taken_for_a_hidden_one():
    node = started()
    node.restart()
    node.xid("b", REBOOT, is_live=False)
    del node.slots["b"]
    node.bus = (PciDevice("0000:02:00", "nvidia"),)
    assert set(node.problems()["b"]) == {"gone", "xid_79"}


def test_an_xid_from_before_the_first_read_of_a_boot_is_held_against_the_gpu_that_has_the_slot_now():
    node = started()
    node.slots["new"] = node.slots.pop("b")
    node.reboot()
    node.xid("new", RESET, is_live=False)
    assert node.problems() == {"new": ["xid_48"]}
    assert node.read().verdict.problems == ()


def test_a_history_that_was_copied_to_another_machine_blames_nothing_there():
    node = started()
    node.slots = {"x": 20}
    node.reboot()
    assert (node.problems(), list(node.gpus)) == ({}, ["x"])


@pytest.mark.parametrize(
    ("reading", "reason"), [({"pcie_link_width": 8}, "pcie_link_narrow"), ({"nvlink_links_up": 16}, "nvlink_down")]
)
def test_a_link_that_comes_back_narrower_is_seen_until_it_is_cleared_or_the_gpu_is_moved(reading, reason):
    node = started()
    node.faults = {"a": reading, "b": reading}
    node.release()
    node.reboot()
    assert node.problems() == {"a": [reason], "b": [reason]}
    node.clear("a")
    node.slots["b"] = 9
    assert node.problems() == {}


@pytest.mark.parametrize(
    ("step", "health"),
    [
        (Node.restart, Health.FAILED),
        (Node.release, Health.FAILED),
        (Node.reboot, Health.OK),
        (lambda node: node.clear(""), Health.OK),
    ],
)
def test_the_nodes_own_problem_is_remembered_too(step, health):
    node = started()
    node.report(LoggedFault("nvswitch_fatal", "0000:c5:00.0", node.now.unix_seconds, "SXid"))
    step(node)
    node.restart()
    assert node.read().verdict.health is health


def test_a_hung_gpu_is_not_well_just_because_a_new_worker_has_yet_to_meet_the_call_that_hangs():
    node = started()
    node.faults["b"] = Status.STUCK
    for _ in range(6):
        node.read()
    node.restart()
    node.faults.clear()
    node.skipped = ("power_watts",)
    assert [node.problems() for _ in range(3)] == [{"b": ["hung"]}, {"b": ["hung"]}, {}]


def test_a_driver_that_has_stalled_for_too_long_fails_the_node_until_it_answers():
    node = started()
    node.stalled_seconds = 1800
    node.read(DriverState.DOWN)
    node.restart()
    for node.stalled_seconds in (None, 5):
        assert node.read(DriverState.DOWN).verdict.health is Health.FAILED
    node.stalled_seconds = None
    assert node.read().verdict.health is Health.OK


@pytest.mark.parametrize("step", [Node.release, Node.reboot])
def test_after_a_reset_or_reboot_the_nvlinks_and_the_fabric_get_time_to_come_up(step):
    node = Node()
    node.faults = {name: {"fabric_ready": 1} for name in "abc"}
    node.read()
    step(node)
    node.faults = {name: {"nvlink_links_up": 0, "fabric_ready": 0, "fabric_state": 2} for name in "abc"}
    assert node.problems() == {}
    node.faults["a"] = node.faults["c"] = {"fabric_ready": 1}
    assert node.problems() == {}
    node.wait(120)
    assert node.problems() == {"b": ["nvlink_down", "fabric_not_ready"]}


def test_a_clear_with_no_reset_does_not_make_an_uncontained_memory_error_a_contained_one():
    node = started()
    node.faults["a"] = {"ecc_errors_total.uncorrected.volatile": 2}
    node.xid("a", 94)
    node.xid("a", 95)
    node.read()
    node.clear("a")
    node.xid("a", 94)
    assert node.problems() == {"a": ["ecc_uncorrectable"]}
    node.faults["a"] = {"ecc_errors_total.uncorrected.volatile": 0}
    assert node.problems() == {}
    node.faults["a"] = {"ecc_errors_total.uncorrected.volatile": 1}
    node.xid("a", 94)
    assert node.problems() == {"a": ["ecc_contained"]}


def test_an_xid_from_before_the_first_start_stands_however_old_unless_the_uptime_is_shorter():
    node = Node()
    node.wait(30 * DAY)
    for name in "abc":
        node.xid(name, RESET, is_live=False, age_seconds=20 * DAY)
    node.faults = {"a": {"uptime_seconds": 10 * DAY}, "b": {"uptime_seconds": 30 * DAY}}
    assert set(node.problems()) == {"b", "c"}


@pytest.mark.parametrize(
    ("pause_seconds", "uptime_seconds", "is_cured"), [(0, 5, True), (0, 530, False), (0, 500, False), (DAY, 900, True)]
)
def test_an_uptime_that_went_back_is_a_reset(pause_seconds, uptime_seconds, is_cured):
    node = Node()
    node.faults["a"] = {"uptime_seconds": 500}
    node.read()
    node.xid("a", RESET)
    node.read()
    node.restart()
    node.wait(pause_seconds)
    node.faults["a"] = {"uptime_seconds": uptime_seconds}
    assert node.problems() == ({} if is_cured else {"a": ["xid_48"]})


def test_a_new_driver_version_is_a_reload():
    node = started()
    node.xid("a", RESET)
    node.read()
    node.version = "590.1"
    assert node.problems() == {}
    assert (
        node.events("resolved")[0].detail == 'The problem "Xid 48" is over. Cleared when the driver was loaded again.'
    )


@pytest.mark.parametrize(("age_seconds", "problems"), [(60, {}), (0, {"a": ["xid_119"]})])
@pytest.mark.parametrize("days_ahead", [0, 730, -730])
def test_a_cure_applies_to_what_happened_before_it_whenever_we_learn_of_that(age_seconds, problems, days_ahead):
    node = started()
    node.clear("a")
    node.now = node.now._replace(unix_seconds=node.now.unix_seconds + days_ahead * DAY)
    node.restart()
    node.xid("a", 119, is_live=False, age_seconds=age_seconds)
    assert node.problems() == problems


@pytest.mark.parametrize("repair", [Node.reset, Node.release], ids=["our reset", "a reset that only the count shows"])
def test_a_repair_ends_the_excuse_of_a_contained_error(repair):
    node = started()
    node.xid("a", 94)
    for errors, problems in [(1, {"a": ["ecc_contained"]}), (0, {}), (5, {"a": ["ecc_uncorrectable"]})]:
        node.faults["a"] = {"ecc_errors_total.uncorrected.volatile": errors}
        assert node.problems() == problems
        if errors == 1:
            repair(node)


def test_cards_that_trade_slots_do_not_trade_blame():
    node = started()
    node.slots |= {"a": 1, "b": 0}
    node.reboot()
    node.xid("a", 119, is_live=False)
    assert node.problems() == {"a": ["xid_119"]}


def test_a_card_is_missing_although_the_others_have_moved_up_to_its_address():
    node = started("abcd")
    node.xid("b", REBOOT)
    node.slots, node.bus = {"a": 0, "c": 1, "d": 2}, tuple(map(on_the_bus, range(3)))
    node.reboot()
    assert (node.problems(), node.gpus["b"].faults_total) == ({"b": ["missing"]}, {"xid_79": 1})


def test_a_disk_image_on_other_gpus_blames_only_the_one_that_is_lost():
    node = started("abcdefgh")
    node.slots, node.faults = {name: 20 + slot for slot, name in enumerate("wxyz")}, {"y": Status.LOST}
    node.reboot()
    assert (node.problems(), len(node.gpus)) == ({"unknown-2": ["lost"]}, 4)


def test_a_trip_to_a_virtual_machine_cures_nothing():
    node = started()
    node.xid("b", REBOOT)
    slot, node.bus = node.slots.pop("b"), (on_the_bus(1, "vfio-pci"),)
    assert node.problems() == {}
    node.slots["b"] = slot
    assert node.problems() == {"b": ["xid_79"]}


def test_a_hidden_card_that_leaves_the_bus_is_missing():
    node = started()
    del node.slots["c"]
    node.bus = tuple(map(on_the_bus, range(3)))
    node.reboot()
    assert node.problems() == {}
    node.bus = node.bus[:2]
    assert node.problems() == {"c": ["missing"]}


def test_a_gpu_that_was_lost_before_the_first_read_fails_once_and_has_its_xid():
    node = Node()
    node.faults["b"], node.bus = Status.LOST, (on_the_bus(0), on_the_bus(1, responds=False), on_the_bus(2))
    node.xid("b", REBOOT, is_live=False)
    assert {uuid: set(reasons) for uuid, reasons in node.problems().items()} == {"unknown-1": {"lost", "xid_79"}}
    assert node.read().verdict.problems == ()
    lost = node.gpus["unknown-1"]
    assert (lost.info["pci_bus_id"], sum(lost.faults_total.values())) == ("00000000:02:00.0", 1)


def test_a_removable_card_may_be_absent():
    node = Node()
    node.bus = (on_the_bus(2, is_removable=True),)
    node.read()
    node.slots, node.bus = {"a": 0}, ()
    node.reboot()
    assert node.problems() == {"b": ["missing"]}


def test_no_card_is_missing_until_the_bus_has_answered():
    node = started()
    node.slots, node.bus = {"a": 0, "b": 1}, None
    node.reboot()
    assert (node.problems(), node.gpus["c"].verdict) == ({}, None)
