"""The events, and whom they name."""

from nvgpu_exporter.model import Driver, DriverState, Owner, Status
from nvgpu_exporter.model.raw import RawRead
from nvgpu_exporter.state.events import MAX_EVENTS
from tests.state.node import DAY, Node, started

ADA, BOB = Owner("ada", "python", slurm_job="42"), Owner("bob", "train", slurm_job="43")


def victims(node, name):
    return {problem.reason: problem.victims for problem in node.gpus[name].verdict.problems}


def test_the_story_of_a_fault_is_told_once_and_in_order():
    node = started()
    node.xid("b", 48, "xid_events")
    node.xid("b", 48, line="NVRM: Xid 48")
    node.read()
    node.release()
    node.version = "590.1"
    node.reboot()
    node.read()
    node.restart()
    events = node.read().events
    assert [(event.kind.value, event.index, event.reason) for event in events] == [
        ("boot", None, ""),
        ("xid", 1, "xid_48"),
        ("problem", 1, "xid_48"),
        ("release", None, ""),
        ("boot", None, ""),
        ("resolved", 1, "xid_48"),
        ("driver", None, ""),
    ]
    assert (events[1].kernel_line, events[1].times, events[1].boot_id) == ("NVRM: Xid 48", 1, "boot-1")
    assert events[-1].detail == "The driver changed from 580.65 to 590.1."


def test_ids_grow_even_if_the_clock_is_set_back():
    node = started()
    node.now = node.now._replace(unix_seconds=1e9)
    node.release()
    first, second = node.state.events
    assert first.id < second.id


def test_the_victims_are_those_before_and_just_after_the_fault_and_stay_when_they_have_left():
    node = started()
    node.owners = {"a": [ADA], "b": [Owner("eve")]}
    node.read()
    node.xid("a", 79)
    node.owners = {"a": [BOB]}
    node.read()
    node.owners = {"a": [Owner("later")]}
    node.restart()
    node.read()
    assert victims(node, "a") == {"xid_79": (ADA, BOB)}
    assert [event.victims for event in node.events("xid", "problem")] == [(ADA, BOB)] * 2


def test_a_job_that_left_before_the_last_read_or_was_seen_long_ago_is_no_victim():
    node = started()
    node.owners = {"a": [ADA], "b": [BOB]}
    node.read()
    del node.owners["a"]
    node.read()
    node.xid("a", 79)
    node.read()
    node.wait(3600)
    node.owners.clear()
    node.xid("b", 79)
    node.read()
    assert victims(node, "a") == victims(node, "b") == {"xid_79": ()}


def test_a_gpu_that_stops_answering_names_those_who_were_last_on_it():
    node = started()
    node.owners = {"a": [ADA]}
    node.read()
    node.faults["a"] = Status.STUCK
    for _ in range(40):
        node.read()
    assert victims(node, "a") == {"hung": (ADA,)}


def test_an_xid_from_while_we_were_away_names_nobody():
    node = started()
    node.restart()
    node.xid("a", 79, is_live=False)
    node.owners = {"a": [ADA]}
    node.read()
    assert victims(node, "a") == {"xid_79": ()}


def test_an_xid_from_before_the_first_read_gets_its_gpu_and_its_victims_before_any_output_sees_it():
    node = Node()
    node.owners = {"c": [ADA]}
    node.xid("c", 31)
    node.xid("c", 31, "xid_events", uuid="c")
    (event,) = [event for event in node.read().events if event.kind.value == "xid"]
    assert (event.uuid, event.index, event.victims, event.times) == ("c", 2, (ADA,), 1)
    assert victims(node, "c") == {"xid_31": (ADA,)}


def test_a_burst_is_one_event():
    node = started()
    for _ in range(500):
        node.xid("a", 13)
    node.wait(11)
    node.xid("a", 13)
    assert [event.times for event in node.events("xid")] == [500, 1]


def test_neither_a_storm_nor_a_wrong_clock_pushes_a_failure_out_of_the_history_or_the_snapshot():
    node = started("a")
    node.xid("a", 79)
    node.wait(730 * DAY)
    for _ in range(MAX_EVENTS + 20):
        node.wait(11)
        node.xid("a", 31)
    assert MAX_EVENTS * 0.9 <= len(node.state.events) <= MAX_EVENTS
    assert [event.reason for event in node.state.events[:3]] == ["", "xid_79", "xid_79"]
    shown = node.read().events
    assert (len(shown), shown[0].reason, shown[-1]) == (50, "xid_79", node.state.events[-1])


def test_a_problem_that_gets_worse_is_not_over_and_one_that_ends_is_named():
    node = started()
    node.faults["a"] = Status.STUCK
    began_seconds = node.read().gpus[0].verdict.problems[0].since_seconds
    for _ in range(5):
        node.read()
    assert [(event.kind.value, event.reason) for event in node.state.events[1:]] == [
        ("problem", "stuck"),
        ("problem", "hung"),
    ]
    assert node.gpus["a"].verdict.problems[0].since_seconds == began_seconds
    node.faults.clear()
    assert node.read().events[-1].detail == 'The problem "hung" is over.'


def test_a_driver_outage_is_two_events_however_often_the_exporter_restarts():
    node = started()
    for _ in range(2):
        node.observe(RawRead(Driver(DriverState.DOWN, reason="not_loaded", cause="its module is not loaded")))
        node.restart()
    node.read()
    assert [event.detail for event in node.events("driver")] == [
        "The driver went down: its module is not loaded.",
        "The driver is back.",
    ]
