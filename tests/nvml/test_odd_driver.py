"""A compiled library that breaks the contract of nvml.h, in another way on each GPU. GPU 3 is sound."""

from pathlib import Path

import pytest

from tests.support import stub
from tests.support.exporter import Exporter

MIB = 2**20
SOUND, BAD_FIELDS, UNKNOWN_FIELD, BAD_MIX, DOUBLES, UNTOUCHED, NO_FIELDS = range(3, 10)
FIELD_READINGS = (
    "ecc_errors_total", "recovery_action", "nvlink_links", "nvlink_links_up", "nvlink_errors_total",
    "nvlink_bytes_total", "energy_joules_total", "power_limit_watts", "pcie_errors_total", "clock_event_seconds_total",
    "retired_pages_total",
)  # fmt: skip
SOURCE = Path(__file__).parents[1] / "stub" / "odd_driver.c"


@pytest.fixture(scope="module")
def scrapes(tmp_path_factory):
    """The first, in which the reader meets each fault, and later ones, in which it knows of it."""
    folder = tmp_path_factory.mktemp("odd")
    stub.compile_c(SOURCE, folder / stub.LIBRARY_NAME, "-shared", "-fPIC", "-pthread")
    flags = ["--collector.processes", "--collector.disable=gpm", "--read-timeout=20s", "--no-kernel-log"]
    with Exporter(*flags, env=stub.environment(folder, gpus=10, processes=30)) as exporter:
        return [exporter.scrape() for _ in range(3)]


@pytest.fixture
def metrics(scrapes):
    return scrapes[0]


def field_readings(metrics, gpu):
    def own(labels):
        return (value for label, value in sorted(labels.items()) if label not in ("uuid", "minor_number", "name"))

    found = (sample for name in FIELD_READINGS for sample in metrics.find(name, minor_number=gpu))
    return {(sample.name.removeprefix("nvidia_gpu_"), *own(sample.labels)): sample.value for sample in found}


def test_process_records_of_another_size_give_no_process_and_no_scrambled_one(metrics):
    assert metrics.find("process_info", minor_number=0) == []
    assert metrics.find("workload_held_seconds_total", minor_number=0) == []
    assert metrics.value("read_errors_total", minor_number=0) >= 1
    assert metrics.value("temperature_celsius", minor_number=0) == 50
    assert list(metrics.by("pid", "process_memory_used_bytes", minor_number=3).values()) == [16 * MIB] * 3


def test_samples_from_another_pid_namespace_are_joined_to_no_process(metrics):
    assert list(metrics.by("pid", "process_memory_used_bytes", minor_number=1).values()) == [16 * MIB] * 3
    assert metrics.find("process_utilization_ratio", minor_number=1) == []
    assert list(metrics.by("pid", "process_utilization_ratio", minor_number=3).values()) == [0.01] * 3


def test_a_null_handle_is_never_used(metrics):
    assert [sample.value for sample in metrics.find("up")] == [1, 1, 0, *[1] * 7]
    assert metrics.value("health_problem", uuid="unknown-2", reason="unreadable") == 1
    assert metrics.value("worker_restarts_total") == 0


@pytest.mark.parametrize("gpu", [BAD_FIELDS, UNKNOWN_FIELD, BAD_MIX, DOUBLES])
def test_a_batch_that_fails_or_has_wrong_types_gives_the_readings_of_a_sound_gpu(scrapes, gpu):
    for metrics in scrapes:
        assert field_readings(metrics, SOUND)["ecc_errors_total", "aggregate", "corrected"] == 17
        assert field_readings(metrics, gpu) == field_readings(metrics, SOUND)
        assert metrics.value("memory_temperature_celsius", minor_number=gpu) == (
            None if gpu == UNKNOWN_FIELD else 58 + gpu
        )
        assert metrics.value("read_errors_total", minor_number=gpu) == 0
        assert metrics.value("health_status", minor_number=gpu) == 0


def test_an_untouched_field_comes_from_its_single_call_or_is_absent(metrics):
    expected = field_readings(metrics, SOUND)
    del expected["pcie_errors_total", "correctable"]
    assert field_readings(metrics, UNTOUCHED) == expected


def test_a_gpu_that_refuses_every_field_gives_its_single_calls_and_is_not_called_ok(scrapes):
    for metrics in scrapes:
        readings = field_readings(metrics, NO_FIELDS)
        assert readings.items() < field_readings(metrics, SOUND).items()
        assert {key[0] for key in readings} == {
            "ecc_errors_total", "nvlink_links", "nvlink_links_up", "energy_joules_total", "power_limit_watts"
        }  # fmt: skip
        assert metrics.by("reason", "health_problem", minor_number=NO_FIELDS) == {"vital_reading_failing": 1}
