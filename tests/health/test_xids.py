import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nvgpu_exporter.health import HealthEvaluator
from nvgpu_exporter.health.events import MAX_UNKNOWN_CODES
from nvgpu_exporter.model import Gpu, Health, Status, XidCount
from nvgpu_exporter.model.raw import XidEvent
from nvgpu_exporter.runtime.errors import UserError
from nvgpu_exporter.settings.base import load
from nvgpu_exporter.settings.health import HealthSettings

OK, DEGRADED, FAILED = Health
GPU = Gpu("GPU-a", 0, info={"pci_bus_id": "00000000:3B:00.0"})
NEIGHBOUR = Gpu("GPU-b", 1, info={"pci_bus_id": "00000001:3B:00.0"})


def event(code, at=1000.0, times=1):
    return XidEvent(code, times, at, "xid_events", GPU.uuid, GPU.info["pci_bus_id"])


def line(code, at=1000.0, times=1, address="0000:3b:00"):
    return XidEvent(code, times, at, "kernel_log", pci_bus_id=address)


def examined(*reports, now=1000.0, evaluator=None):
    evaluator = evaluator or HealthEvaluator(unix_clock=lambda: now)
    for report in reports:
        evaluator.record_xid(report)
    ours, neighbour = evaluator.examine([GPU, NEIGHBOUR], 0)
    assert (neighbour.xids, neighbour.verdict.problems) == ((), ())
    return ours


def outcome(gpu):
    return gpu.verdict.health, [(problem.reason, problem.action) for problem in gpu.verdict.problems]


@pytest.mark.parametrize(
    ("code", "health", "action"),
    [
        *((code, OK, "check_app") for code in (13, 31, 43, 94)),
        *((code, FAILED, "reset_gpu") for code in (48, 62, 64, 74, 95, 119, 120, 140)),
        (79, FAILED, "reboot_node"),
        (63, DEGRADED, "reset_gpu"),
        (109, DEGRADED, "reset_gpu"),
        (54, DEGRADED, "check_power"),
        (142, FAILED, "replace_gpu"),
        (154, OK, "check_logs"),
        (555, OK, "check_logs"),
    ],
)
def test_an_xid_is_judged_by_its_class(code, health, action):
    assert outcome(examined(event(code))) == (health, [(f"xid_{code}", action)])


def test_every_code_is_counted_though_a_side_effect_is_no_problem():
    gpu = examined(event(62), event(45, at=1001), event(45, at=1002))
    assert gpu.xids == (XidCount(45, 2, 1002), XidCount(62, 1, 1000))
    assert outcome(gpu) == (FAILED, [("xid_62", "reset_gpu")])


def test_after_an_hour_an_applications_fault_is_history_and_a_fatal_one_is_not(caplog):
    gpu = examined(event(31, times=2), event(79), now=4600)
    assert [xid.count for xid in gpu.xids] == [2, 1]
    assert "Xid 31" not in caplog.text
    assert outcome(gpu) == (FAILED, [("xid_79", "reboot_node")])


def test_releasing_the_driver_clears_the_verdict_and_keeps_the_count():
    evaluator = HealthEvaluator()
    evaluator.record_xid(event(119))
    evaluator.start_afresh()
    cleared = examined(line(119, at=1001), evaluator=evaluator)  # the same Xid, told late
    assert (outcome(cleared), cleared.xids[0].count) == ((OK, []), 1)
    again = examined(event(119, at=1002), evaluator=evaluator)
    assert (again.verdict.health, again.verdict.problems[0].detail) == (FAILED, "Xid 119: GSP timed out, 2 times.")


@given(st.integers(0, 5), st.integers(1, 5), st.randoms())
def test_xids_that_both_sources_tell_count_once_in_any_order(events, lines, random):
    sources = [event] * events + [line] * lines
    random.shuffle(sources)
    reports = [source(79, at=1000 + step) for step, source in enumerate(sources)]
    assert [xid.count for xid in examined(*reports).xids] == [max(events, lines)]


def test_xids_far_apart_are_two_though_each_reached_one_source():
    assert examined(line(119), event(119, at=1060)).xids == (XidCount(119, 2, 1060),)


def test_a_replacement_card_inherits_the_slot_and_not_the_xids():
    evaluator = HealthEvaluator()
    examined(line(79), evaluator=evaluator)
    gpus = [replace(GPU, uuid="GPU-new"), replace(GPU, status=Status.GONE)]
    evaluator.examine(gpus, 1)
    evaluator.record_xid(line(13))
    assert [[xid.code for xid in gpu.xids] for gpu in evaluator.examine(gpus, 2)] == [[13], [79]]


def test_a_gpu_keeps_its_counts_and_problems_while_the_driver_is_down():
    evaluator = HealthEvaluator()
    evaluator.record_xid(line(79))
    (gpu,) = evaluator.examine([replace(GPU, status=Status.UNREAD)], 0)
    assert (gpu.xids, outcome(gpu)) == ((XidCount(79, 1, 1000),), (FAILED, [("xid_79", "reboot_node")]))


def test_a_storm_from_many_threads_is_counted_exactly_and_logged_once(caplog):
    evaluator = HealthEvaluator(unix_clock=lambda: 1000)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda source: [evaluator.record_xid(source(13)) for _ in range(2500)], [event, line] * 2))
    assert examined(evaluator=evaluator).xids[0].count == 5000
    assert len(caplog.messages) == 1


def test_a_storm_of_strange_codes_and_addresses_is_bounded_and_hides_no_fatal_xid():
    evaluator = HealthEvaluator()
    tracemalloc.start()
    for number in range(5000):
        evaluator.record_xid(event(1000 + number))
        evaluator.record_xid(line(13, address=f"{number + 2:04x}:01:00"))
    used_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    xids = examined(line(79), evaluator=evaluator).xids
    assert used_bytes < 500_000
    assert len(xids) == MAX_UNKNOWN_CODES + 2
    assert (xids[0].code, sum(xid.count for xid in xids)) == (79, 5001)


def test_a_setting_overrides_a_class():
    settings = load(HealthSettings, ["--health.xid-class", "109=ignore,555=replace", "--health.xid-class=13=reset"])
    gpu = examined(
        *(event(code, at=time.time()) for code in (13, 109, 555)), evaluator=HealthEvaluator(*settings.health_config)
    )
    assert outcome(gpu) == (FAILED, [("xid_555", "replace_gpu"), ("xid_13", "reset_gpu")])


@pytest.mark.parametrize("text", ["13", "13=fatal", "x=app", "-1=app", "²=app", "9" * 5000 + "=app"], ids=range(6))
def test_a_bad_override_is_explained(text):
    with pytest.raises(UserError, match=r"--health.xid-class: .* is not CODE=CLASS, such as 109=app"):
        load(HealthSettings, [f"--health.xid-class={text}"])
