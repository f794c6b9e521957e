import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nvgpu_exporter.model import DriverState, Gpu, Status
from nvgpu_exporter.publish.rounds import PublishError
from nvgpu_exporter.publish.yao import YaoReport
from tests.publish.snapshots import down, gpu, snapshot


@pytest.fixture
def report(tmp_path):
    return YaoReport("1", "localhost", tmp_path)


def places(report, *gpus, **options):
    """Each entry's UUID, and its free memory in GiB if it has any."""
    status = json.loads(report.message(snapshot(*gpus, **options)))["status"]
    return [(entry["uuid"], entry["memory_free"] // 1024 if "memory_free" in entry else None) for entry in status]


def test_the_message_has_whole_numbers_in_the_schedulers_units(tmp_path):
    (tmp_path / "loadavg").write_text("1.25 7.00 9.00 2/300 4242\n")
    (tmp_path / "meminfo").write_text("MemTotal:       66060287 kB\nMemFree: 1 kB\nMemAvailable:    1048575 kB\n")
    readings = {
        "performance_state": 8.0,
        "memory_total_bytes": 16.0 * 2**30,
        "memory_free_bytes": 3.0 * 2**20 - 1,
        "memory_used_bytes": 5.0 * 2**20 + 1,
        "utilization_ratio": 0.29,  # times 100, it is just short of 29
        "memory_utilization_ratio": 0.0,
        "temperature_celsius": 71.0,
        "power_watts": 69.999,
    }
    assert YaoReport("7", "node-7", tmp_path).message(snapshot(gpu(0, readings=readings))).decode() == (
        '{"id": "7", "host": "node-7", "status": [{"uuid": "GPU-0", "product_name": "Tesla T4", '
        '"performance_state": "P8", "memory_total": 16384, "memory_free": 2, "memory_used": 5, "utilization_gpu": 29, '
        '"utilization_mem": 0, "temperature_gpu": 71, "power_draw": 69}], '
        f'"cpu_num": {os.cpu_count()}, "cpu_load": 1.25, "mem_total": 62, "mem_available": 0}}'
    )


def test_what_cannot_be_read_is_left_out(report, caplog):
    message = json.loads(report.message(snapshot(gpu(0), down(1), Gpu("unknown-2", 2, status=Status.ERROR))))
    assert message.keys() == {"id", "host", "status", "cpu_num"}
    assert message["status"] == [
        {"uuid": "GPU-0", "product_name": "Tesla T4", "memory_total": 16384, "memory_free": 10240},
        {"uuid": "GPU-1", "product_name": "Tesla T4"},
        {"uuid": "unknown-2"},
    ]
    assert "lacks mem_total" in caplog.text


def test_a_gone_gpu_keeps_its_place_when_the_others_are_renumbered(report):
    places(report, gpu(0), gpu(1), gpu(2))
    after = places(report, gpu(0, "GPU-1", 1), down(0, "GPU-0", Status.GONE), gpu(1, "GPU-2", 2))
    assert after == [("GPU-0", None), ("GPU-1", 1), ("GPU-2", 2)]


def test_the_list_outlasts_a_release_of_the_driver(report):
    places(report, gpu(0), gpu(1), gpu(2))
    assert places(report, driver=DriverState.RELEASED) == [("GPU-0", None), ("GPU-1", None), ("GPU-2", None)]
    after = places(report, gpu(0, "GPU-2", 2), down(1, "unknown-1"))
    assert after == [("GPU-0", None), ("GPU-1", None), ("GPU-2", 2)]


def test_a_gpu_that_first_answers_late_takes_its_stand_ins_place(report):
    places(report, down(0, "unknown-0"), gpu(1), down(2, "unknown-2"))
    assert places(report, down(0, "unknown-0"), gpu(1), gpu(2)) == [("unknown-0", None), ("GPU-1", 10), ("GPU-2", 10)]


def test_a_reset_that_cures_one_gpu_while_another_is_slow_adds_no_third(report):
    places(report, gpu(0), down(1, "unknown-1"))
    assert places(report, down(0, "unknown-0"), gpu(1)) == [("GPU-0", None), ("GPU-1", 10)]
    assert places(report, gpu(0), gpu(1)) == [("GPU-0", 10), ("GPU-1", 10)]


def test_a_new_gpu_goes_last(report):
    places(report, gpu(0))
    assert places(report, gpu(0, "GPU-new", 3), gpu(1, "GPU-0")) == [("GPU-0", 10), ("GPU-new", 3)]


def test_no_list_is_sent_until_the_driver_has_given_one(report):
    with pytest.raises(PublishError, match="has not listed the GPUs"):
        places(report, driver=DriverState.DOWN)
    assert places(report) == []


@given(st.lists(st.lists(st.sampled_from(["A", "B", "C", "D", None]), max_size=5, unique_by=lambda u: u or object())))
def test_whatever_comes_and_goes_no_gpu_moves_and_the_list_never_shrinks(tmp_path_factory, history):
    report, before = YaoReport("1", "localhost", tmp_path_factory.getbasetemp()), []
    for uuids in history:
        gpus = [gpu(at, uuid) if uuid else down(at, f"unknown-{at}") for at, uuid in enumerate(uuids)]
        now = places(report, *gpus)
        assert len(now) >= len(before)
        assert all(old == new or old.startswith("unknown-") for (old, _), (new, _) in zip(before, now, strict=False))
        assert sorted(uuid for uuid, free in now if free) == sorted(filter(None, uuids))
        before = now
