"""No simulator here: pynvml loads a compiled libnvidia-ml.so.1, as it does on a GPU node."""

import ctypes.util
import os
import pwd
import shutil
import subprocess

import pytest

from nvgpu_exporter.catalogue import GROUPS_ON, READINGS
from tests.support import stub
from tests.support.exporter import Metrics, run

MIB = 2**20


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return stub.build(tmp_path_factory.mktemp("stub"))


def with_rates(exporter):
    """Activity counters need two reads."""
    return exporter.scrape_until(lambda metrics: metrics.find("sm_active_seconds_total"))


def test_readings_come_from_the_library_on_the_search_path(start_exporter, library):
    exporter = start_exporter("--collector.processes", env=stub.environment(library.parent, pids=[1, os.getpid()]))
    metrics = with_rates(exporter)

    assert metrics.value("exporter_build_info", source="nvml") == 1
    assert metrics.value("driver_info", driver_version="590.48.01", cuda_version="13.1") == 1
    assert metrics.by("minor_number", "temperature_celsius") == {"0": 50, "1": 51}
    assert metrics.by("minor_number", "read_errors_total") == {"0": 0, "1": 0}
    gpu = {"uuid": "GPU-00000001-0000-4000-8000-00000000c0de", "name": "NVIDIA Stub 80GB HBM3"}
    assert metrics.value("info", **gpu, pci_bus_id="00000001:01:00.0", architecture="Hopper") == 1
    expected = {
        "memory_used_bytes": 1025 * MIB,
        "memory_reserved_bytes": 512 * MIB,
        "duty_cycle": 61,
        "power_instant_watts": 303.5,
        "power_peak_watts": 419,
        "energy_joules_total": 5e6,
        "nvlink_links_up": 18,
        "fabric_ready": 1,
        "vgpu_licensed": 1,
        "workload_memory_used_bytes": 16 * MIB,
        "workload_utilization_ratio": 0.01,
    }
    assert {name: metrics.value(name, **gpu) for name in expected} == expected
    assert metrics.value("temperature_margin_threshold_celsius", **gpu, threshold="shutdown") == -8
    assert metrics.by("direction", "nvlink_bytes_total", **gpu) == {"tx": 18_000 * 1024, "rx": 36_000 * 1024}
    assert metrics.by("pid", "process_memory_used_bytes", **gpu) == {str(os.getpid()): 16 * MIB}


def test_mig_devices_come_from_the_library(start_exporter, library):
    metrics = start_exporter(env=stub.environment(library.parent, gpus=1, mig_instances=2)).scrape()

    assert metrics.by("gpu_instance", "mig_memory_used_bytes", profile="1g.10gb") == {"1": 1025 * MIB, "2": 1026 * MIB}


@pytest.mark.skipif(bool(ctypes.util.find_library("nvidia-ml")), reason="this machine's own library would be found")
def test_a_library_that_is_installed_later_is_found_without_a_restart(start_exporter, library, tmp_path):
    folder = tmp_path / "not-there-yet"
    exporter = start_exporter(env=stub.environment(folder))
    health = exporter.get("/healthz")
    assert health.status == 503
    assert b"libnvidia-ml.so.1 was not found" in health.body
    metrics = exporter.scrape()
    assert metrics.value("driver_up") == 0
    assert metrics.find("temperature_celsius") == []

    folder.symlink_to(library.parent)

    metrics = exporter.scrape_until(lambda metrics: len(metrics.find("temperature_celsius")) == 2)
    assert metrics.by("minor_number", "temperature_celsius") == {"0": 50, "1": 51}
    assert metrics.value("driver_up") == 1
    assert exporter.get("/healthz").status == 200


def test_a_gpu_that_supports_every_reading_gives_at_most_145_series_beside_its_fault_counters(start_exporter, library):
    exporter = start_exporter(env=stub.environment(library.parent, gpus=1))
    series = [sample for sample in with_rates(exporter).samples if "uuid" in sample.labels]

    readings = exporter.get("/api/v1/snapshot").json()["gpus"][0]["readings"]
    groups = GROUPS_ON.keys() - {"mig"}
    wanted = {row.key for row in READINGS if row.group in groups} - {"reset_required", "drain_and_reset_recommended"}
    wanted = {key for key in wanted if not key.startswith(("host_memory", "memory_unified"))}
    absent = {key for key in wanted if key not in readings and f"{key}.0" not in readings}
    assert absent == set(), "add these to tests/stub/nvml_stub.c"
    assert sum(sample.name != "nvidia_gpu_faults_total" for sample in series) <= 145


def test_a_real_process_is_billed_to_its_user_and_command(library):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as job:
        metrics = Metrics(run("snapshot", env=stub.environment(library.parent, gpus=1, pids=[job.pid])).stdout)

    user = pwd.getpwuid(os.getuid()).pw_name
    assert metrics.by("command", "workload_memory_used_bytes", user=user) == {"cat": 16 * MIB}


def test_a_program_whose_name_has_a_quote_a_newline_and_a_bad_byte_stays_one_label(library, tmp_path):
    program = tmp_path / os.fsdecode(b'a"b\n}\xff')
    program.symlink_to(shutil.which("sh"))
    with subprocess.Popen([program], stdin=subprocess.PIPE) as job:
        metrics = Metrics(run("snapshot", env=stub.environment(library.parent, gpus=1, pids=[job.pid])).stdout)

    assert metrics.by("command", "workload_memory_used_bytes") == {'a"b\n}\ufffd': 16 * MIB}
