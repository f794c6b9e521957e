"""What the snapshot decides for every output: steps, times, victims, and what is free."""

import pytest

from nvgpu_exporter.health import rules
from nvgpu_exporter.health.config import HealthConfig
from nvgpu_exporter.metrics.collector import Exposition
from nvgpu_exporter.metrics.native import native_scheme
from nvgpu_exporter.model import DriverState, Health, Owner, Status
from nvgpu_exporter.model.json import encode
from nvgpu_exporter.state.failures import failure_reasons
from tests.state.node import Node, started
from tests.support.exporter import Metrics

ADA, BOB = Owner("ada", "python", slurm_job="42"), Owner("bob", "train", slurm_job="43")
HOT = {"temperature_celsius": 91, "temperature_threshold_celsius.gpu_max": 87}


def first_problem(node, driver=DriverState.UP):
    return node.read(driver).gpus[0].verdict.problems[0]


def scraped(snapshot):
    return Metrics(Exposition([native_scheme]).render(snapshot)[0].decode())


def test_the_steps_have_one_order_and_name_the_command_and_the_gpu():
    node = started(health=HealthConfig(command="docker exec gpus nvgpu-exporter"))
    node.faults["b"] = HOT | {"temperature_threshold_celsius.shutdown": 90, "row_remap_pending": 1}
    snapshot = node.read()
    reset, cool = node.gpus["b"].verdict.next_steps
    assert (reset.reasons, cool.reasons) == (("row_remap_pending",), ("critically_hot",))
    assert reset.text.endswith("run: docker exec gpus nvgpu-exporter reset 1")
    assert scraped(snapshot).by("action", "next_step") == {"reset_gpu": 1, "check_cooling": 2}


def test_a_problem_says_since_when_or_that_it_was_only_noticed():
    watched, new = started(), Node()
    for node, is_exact in ((watched, True), (new, False)):
        node.faults["a"] = HOT
        began = first_problem(node)
        node.restart()
        later = first_problem(node)
        assert (later.since_seconds, later.since_is_exact) == (began.as_of_seconds, is_exact)


@pytest.mark.parametrize("driver", [DriverState.RELEASED, DriverState.DOWN])
def test_an_old_reading_is_in_the_past_tense_with_its_time(driver):
    node = started()
    node.faults["a"] = HOT
    assert first_problem(node).detail == "The GPU is at 91 °C; its operating limit is 87 °C."
    node.wait(36000)
    old = "The GPU was at 91 °C; its operating limit was 87 °C."
    assert first_problem(node, driver).detail == f"At 2027-01-15 08:00:30 UTC: {old}"
    assert node.events("problem")[0].detail == old


def test_a_hang_has_its_true_length_after_a_restart():
    node = started()
    node.faults["a"] = Status.STUCK
    for _ in range(5):
        node.read()
    node.wait(3600)
    node.restart()
    assert first_problem(node).detail == "The GPU has not answered for 3682 s."


def test_a_job_that_lands_on_a_hot_gpu_is_affected_too_and_is_the_one_to_warn():
    node = started()
    node.faults["a"], node.owners["a"] = HOT, [ADA]
    node.read()
    node.owners["a"] = [BOB]
    gpu = node.read().gpus[0]
    assert (gpu.verdict.victims, gpu.occupants) == ((ADA, BOB), (BOB,))


@pytest.mark.parametrize(
    ("faults", "reasons"),
    [
        ({}, ["", "", "held"]),
        ({"a": HOT, "b": {"row_remap_pending": 1}}, ["degraded", "degraded", "held"]),
        ({"a": {"recovery_action": 1}, "b": {"compute_mode": 2}}, ["failed", "prohibited", "held"]),
        ({"a": Status.LOST}, ["failed", "node_reboot", "node_reboot"]),
        ({"a": {"memory_used_bytes": 2**30}, "b": {"mig_mode_enabled": 1}}, ["unnamed_memory", "no_slices", "held"]),
        ({"a": Status.UNREAD}, ["owners_unknown", "", "held"]),
    ],
)
def test_a_gpu_is_free_or_says_why_not(faults, reasons):
    node = started()
    node.faults, node.owners = faults, {"c": [ADA]}
    snapshot = node.read()
    assert [gpu.availability[0].reason for gpu in snapshot.gpus] == reasons
    assert [(each.labels["reason"], each.value) for each in scraped(snapshot).find("free")] == [
        (reason, not reason) for reason in reasons
    ]


def test_no_gpu_is_ok_or_free_until_the_history_has_loaded_but_a_fault_shows():
    node = Node()
    node.unknown_past, node.faults["b"] = "The disk hangs.", HOT
    first, second, _ = node.read().gpus
    assert (first.verdict, first.no_verdict_reason, first.availability[0].state) == (None, "The disk hangs.", "unknown")
    assert second.verdict.health is Health.DEGRADED


def test_a_rule_that_raises_costs_one_gpu_its_ok_and_nothing_else(monkeypatch, caplog):
    broken = rules.RULES[0]._replace(find=lambda given: 1 / given.gpu.index and None)
    monkeypatch.setattr(rules, "RULES", (broken, *rules.RULES[1:]))
    node = Node()
    snapshot = node.read()
    assert [gpu.verdict and gpu.verdict.health for gpu in snapshot.gpus] == [None, Health.OK, Health.OK]
    assert (scraped(snapshot).value("rule_errors_total"), "ZeroDivisionError" in caplog.text) == (1, True)
    node.xid("a", 79)
    assert node.problems() == {"a": ["xid_79"]}


def test_changing_a_snapshot_changes_nothing_that_is_remembered():
    node = started()
    node.xid("a", 79)
    snapshot, history = node.read(), node.tracker.history()
    before = encode(snapshot.gpus[0]), encode(history.gpus[0])
    gpu, past = snapshot.gpus[0], history.gpus[0]
    for mapping in (
        gpu.info,
        gpu.readings,
        gpu.rates,
        gpu.faults_total,
        past.info,
        past.error_counts,
        past.faults_total,
    ):
        mapping["spoilt"] = 1
    assert "spoilt" not in str(before) + str(encode(node.read())) + node.saved()


def test_the_counter_of_every_reason_is_there_at_zero_before_a_first_failure():
    node = started("a", failure_reasons=tuple(failure_reasons(HealthConfig())))
    before = scraped(node.read()).by("reason", "faults_total")
    node.xid("a", 145, fatal=True)
    after = scraped(node.read()).by("reason", "faults_total")
    assert (set(before.values()), after) == ({0}, before | {"xid_145": 1})
    assert {"lost", "xid_79", "xid_145", "fell_off_bus"} <= before.keys()


def test_a_vital_reading_that_only_root_may_take_is_named_beside_the_verdict(machine):
    script = machine.folder / "script.json"
    script.write_text('{"order": [0, 1], "changes": [{"call": "nvmlDeviceGetSramEccErrorStatus", "error": 4}]}')
    with machine.monitor(sim_script=script) as monitor:
        for _ in range(2):
            assert monitor.snapshot().blind_spots == (
                "The SRAM error threshold is not watched, because the driver shows it only to root.",
            )


def test_an_old_reading_does_not_tell_of_a_reset_that_has_not_happened():
    node = started()
    node.faults["a"] = {"row_remap_pending": 1}
    node.read()
    (problem,) = node.read(DriverState.RELEASED).gpus[0].verdict.problems
    assert problem.detail.endswith("UTC: A bad memory row was still in use, and waited for a reset.")
