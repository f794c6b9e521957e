"""A compiled library that breaks the contract of nvml.h, in another way on each of GPUs 0 to 2. GPU 3 is sound."""

from pathlib import Path

import pytest

from tests.support import stub
from tests.support.exporter import Metrics, run

MIB = 2**20
SOURCE = Path(__file__).parents[1] / "stub" / "odd_driver.c"


@pytest.fixture(scope="module")
def metrics(tmp_path_factory):
    folder = tmp_path_factory.mktemp("odd")
    stub.compile_c(SOURCE, folder / stub.LIBRARY_NAME, "-shared", "-fPIC", "-pthread")
    flags = ["--collector.processes", "--collector.disable=gpm", "--read-timeout=20s", "--no-kernel-log"]
    return Metrics(run("snapshot", *flags, env=stub.environment(folder, gpus=4, processes=12)).stdout)


def test_process_records_of_another_size_give_no_process_and_no_scrambled_one(metrics):
    assert metrics.find("process_info", minor_number=0) == []
    assert metrics.find("workload_held_seconds_total", minor_number=0) == []
    assert metrics.value("read_errors_total", minor_number=0) == 1
    assert metrics.value("temperature_celsius", minor_number=0) == 50
    assert list(metrics.by("pid", "process_memory_used_bytes", minor_number=3).values()) == [16 * MIB] * 3


def test_samples_from_another_pid_namespace_are_joined_to_no_process(metrics):
    assert list(metrics.by("pid", "process_memory_used_bytes", minor_number=1).values()) == [16 * MIB] * 3
    assert metrics.find("process_utilization_ratio", minor_number=1) == []
    assert list(metrics.by("pid", "process_utilization_ratio", minor_number=3).values()) == [0.01] * 3


def test_a_null_handle_is_never_used(metrics):
    assert [sample.value for sample in metrics.find("up")] == [1, 1, 0, 1]
    assert metrics.value("health_problem", uuid="unknown-2", reason="unreadable") == 1
    assert metrics.value("worker_restarts_total") == 0
