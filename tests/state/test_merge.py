"""A history that loads late, or that another exporter wrote."""

from nvgpu_exporter.health.config import HealthConfig
from nvgpu_exporter.model import Status
from tests.state.node import started


def test_a_storm_while_the_disk_hangs_does_not_hide_a_failure_of_either_side():
    node = started()
    node.xid("a", 79)
    text = node.saved()
    node.tracker = node.new_tracker()
    node.read()
    node.xid("b", 48)
    for _ in range(600):
        node.xid("b", 13)
    node.load(text)
    assert node.problems() == {"a": ["xid_79"], "b": ["xid_48"]}
    assert [(xid.code, xid.count) for xid in node.gpus["b"].xids] == [(13, 600), (48, 1)]


def test_what_two_exporters_saw_counts_once_and_what_only_one_saw_stands():
    first, second = started(), started()
    second.wait(0.3)
    for node in (first, second):
        node.xid("a", 48)
        node.read()
    second.xid("b", 79)
    first.wait(20)
    first.xid("c", 119)
    second.wait(30)
    for _ in range(2):
        second.load(first.saved())
        assert second.problems() == {"a": ["xid_48"], "b": ["xid_79"], "c": ["xid_119"]}
        assert [(gpu.xids[0].count, sum(gpu.faults_total.values())) for gpu in second.gpus.values()] == [(1, 1)] * 3
        assert sorted(event.reason for event in second.events("xid", "boot")) == ["", "xid_119", "xid_48", "xid_79"]


def test_a_clear_that_only_the_other_exporter_took_counts():
    first, second = started(), started()
    for node in (first, second):
        node.xid("a", 142)
    first.clear("a")
    second.wait(5)
    second.load(first.saved())
    assert second.problems() == {}


def test_a_reader_without_the_exporters_settings_sees_the_history_as_it_was_judged():
    node, reader = started(health=HealthConfig(xid_classes={31: "reset", 48: "ignore"})), started("")
    node.xid("a", 31)
    node.xid("b", 48)
    reader.now, reader.tracker = node.now, reader.new_tracker()
    reader.load(node.saved())
    assert reader.tracker.history().gpus == node.tracker.history().gpus
    assert reader.events("problem", "resolved") == node.events("problem", "resolved")


def test_a_lost_gpu_gets_its_name_from_a_late_history_and_is_not_listed_twice():
    node = started()
    text = node.saved()
    node.tracker, node.faults["b"] = node.new_tracker(), Status.LOST
    assert node.problems() == {"unknown-1": ["lost"]}
    node.load(text)
    assert node.problems() == {"b": ["lost"]}
