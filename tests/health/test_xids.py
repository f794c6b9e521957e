import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nvgpu_exporter.health.reports import MAX_UNKNOWN_CODES
from nvgpu_exporter.model import Gpu, Health, Status, XidCount
from nvgpu_exporter.model.raw import XidEvent
from nvgpu_exporter.runtime.errors import UserError
from nvgpu_exporter.settings.base import load
from nvgpu_exporter.settings.health import HealthSettings
from tests.state.node import Node

OK, DEGRADED, FAILED = Health
GPU = Gpu("GPU-a", 0, info={"pci_bus_id": "00000000:3B:00.0"})
NEIGHBOUR = Gpu("GPU-b", 1, info={"pci_bus_id": "00000001:3B:00.0"})


START = 1.8e9


def event(code, at=0, times=1):
    return XidEvent(code, times, START + at, "xid_events", GPU.uuid, GPU.info["pci_bus_id"])


def line(code, at=0, times=1, address="0000:3b:00", **more):
    return XidEvent(code, times, START + at, "kernel_log", pci_bus_id=address, **more)


def examined(*reports, now=100, node=None):
    node = node or Node()
    node.examine([GPU, NEIGHBOUR], now)
    for report in reports:
        node.report(report)
    ours, neighbour = node.examine([GPU, NEIGHBOUR], now)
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
    gpu = examined(event(62), event(45, at=1), event(45, at=2))
    assert gpu.xids == (XidCount(45, 2, START + 2), XidCount(62, 1, START))
    assert outcome(gpu) == (FAILED, [("xid_62", "reset_gpu")])


def test_after_an_hour_an_applications_fault_is_history_and_a_fatal_one_is_not(caplog):
    gpu = examined(event(31, times=2), event(79), now=3600)
    assert [xid.count for xid in gpu.xids] == [2, 1]
    assert "Xid 31" not in caplog.text
    assert outcome(gpu) == (FAILED, [("xid_79", "reboot_node")])


@pytest.mark.parametrize("order", [1, -1])
def test_an_xid_whose_line_shows_it_harmless_is_a_notice_whichever_source_is_first(order):
    node = Node()
    gpu = examined(*[event(74), line(74, line="NVRM", harmless=True)][::order], node=node)
    assert outcome(gpu) == (OK, [("xid_74", "check_logs")])
    assert node.tracker.history().gpus[0].recent_failures == ()
    assert outcome(examined(line(74, at=50, line="NVRM"), node=node)) == (FAILED, [("xid_74", "reset_gpu")])


@given(st.integers(0, 5), st.integers(1, 5), st.randoms())
def test_xids_that_both_sources_tell_count_once_in_any_order(events, lines, random):
    sources = [event] * events + [line] * lines
    random.shuffle(sources)
    reports = [source(79, at=step) for step, source in enumerate(sources)]
    assert [xid.count for xid in examined(*reports).xids] == [max(events, lines)]


def test_xids_far_apart_are_two_though_each_reached_one_source():
    assert examined(line(119), event(119, at=60)).xids == (XidCount(119, 2, START + 60),)


def test_a_replacement_card_inherits_the_slot_and_not_the_xids():
    node = Node()
    examined(line(79), node=node)
    gpus = [replace(GPU, uuid="GPU-new"), NEIGHBOUR]
    node.examine(gpus, 101)
    node.report(line(13, at=101))
    assert [[xid.code for xid in gpu.xids] for gpu in node.examine(gpus, 102)] == [[13], []]


def test_a_gpu_keeps_its_counts_and_problems_while_the_driver_is_down():
    node = Node()
    node.report(line(79))
    (gpu,) = node.examine([replace(GPU, status=Status.UNREAD)], 0)
    assert (gpu.xids, outcome(gpu)) == ((XidCount(79, 1, START),), (FAILED, [("xid_79", "reboot_node")]))


def test_a_storm_from_many_threads_is_counted_exactly_and_logged_once(caplog):
    node = Node()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda source: [node.report(source(13)) for _ in range(2500)], [event, line] * 2))
    assert examined(node=node).xids[0].count == 5000
    assert caplog.text.count("Xid 13") == 1


def test_a_storm_of_strange_codes_and_addresses_is_bounded_and_hides_no_fatal_xid():
    node = Node()
    node.examine([GPU, NEIGHBOUR])
    tracemalloc.start()
    for number in range(1000):
        node.report(event(1000 + number))
        node.report(line(13, address=f"{number + 2:04x}:01:00"))
    used_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    xids = examined(line(79), node=node).xids
    assert used_bytes < 1_000_000
    assert len(xids) == MAX_UNKNOWN_CODES + 2
    assert (xids[0].code, sum(xid.count for xid in xids)) == (79, 1001)


def test_a_setting_overrides_a_class():
    settings = load(HealthSettings, ["--health.xid-class", "109=ignore,555=replace", "--health.xid-class=13=reset"])
    gpu = examined(*(event(code) for code in (13, 109, 555)), node=Node(health=settings.health_config))
    assert outcome(gpu) == (FAILED, [("xid_555", "replace_gpu"), ("xid_13", "reset_gpu")])


@pytest.mark.parametrize("text", ["13", "13=fatal", "x=app", "-1=app", "²=app", "9" * 5000 + "=app"], ids=range(6))
def test_a_bad_override_is_explained(text):
    with pytest.raises(UserError, match=r"--health.xid-class: .* is not CODE=CLASS, such as 109=app"):
        load(HealthSettings, [f"--health.xid-class={text}"])
