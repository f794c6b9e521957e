"""GPUs that lack what an H100 has: what is missing is absent, and is neither an error nor a problem."""

import pynvml as nvml
import pytest

from tests.support.exporter import Exporter
from tests.support.simulator import calls

GIB = 2**30
JOB = {"pid": 9, "memory_bytes": GIB, "owner": {"user": "alice"}}
BUSY = {"utilization": 90, "memory_utilization": 10, "processes": [JOB]}
MEMORY = {"memory_total": 8 * GIB, "memory_reserved": 0, "memory_used": GIB, "memory_free": 7 * GIB}
INSTANCE = {"gpu_instance": 1, "compute_instance": 0}
SLICE = MEMORY | INSTANCE | {"uuid": "MIG-a", "profile": "1g.10gb", "slices": 1}
KINDS = {
    "guest": BUSY | MEMORY | {"virtualization": nvml.NVML_GPU_VIRTUALIZATION_MODE_VGPU},
    "passive": BUSY | MEMORY | {"temperature": 60, "power_usage": 200_000},
    "unified": BUSY | {"pcie_generation": 1, "pcie_generation_max": 5, "pcie_width": 1, "pcie_width_max": 16},
    "NVIDIA GB10": BUSY | MEMORY,  # its driver gives the host's memory as the GPU's
    "thor": BUSY | {"compute_capability": [11, 0]},
    "a100": {"mig_mode": [1, 1], "mig_devices": [SLICE], "processes": [JOB | INSTANCE]},
}


@pytest.fixture(scope="module")
def journal(tmp_path_factory):
    return tmp_path_factory.mktemp("kinds") / "journal"


@pytest.fixture(scope="module")
def metrics(journal):
    gpus = [gpu | {"uuid": uuid, "name": uuid} for uuid, gpu in KINDS.items()]
    script = {"machine": {"gpus": gpus}, "journal": str(journal)}
    (journal.parent / "meminfo").write_text("MemTotal:  125829120 kB\nMemFree:  1024 kB\nMemAvailable:  94371840 kB\n")
    with Exporter("--demo", "--read-timeout=20s", f"--path.procfs={journal.parent}", script=script) as exporter:
        return [exporter.scrape() for _ in range(3)][-1]


def names(metrics, uuid):
    return {sample.name.removeprefix("nvidia_gpu_") for sample in metrics.samples if sample.labels.get("uuid") == uuid}


def test_none_of_them_has_an_error_or_a_problem(metrics):
    assert metrics.by("uuid", "read_errors_total") == metrics.by("uuid", "health_status") == dict.fromkeys(KINDS, 0)
    assert metrics.find("health_problem") == []


def test_a_vgpu_guest_has_an_info_series_to_be_listed_by(metrics):
    assert metrics.value("info", uuid="guest", virtualization="vgpu") == 1
    assert metrics.value("utilization_ratio", uuid="guest") == 0.9
    assert not names(metrics, "guest") & {"temperature_celsius", "power_watts", "sm_active_seconds_total"}


def test_a_gpu_without_a_counter_sensor_or_fan_shows_no_zero_for_it(metrics, journal):
    assert metrics.value("power_watts", uuid="passive") == 200
    assert metrics.value("workload_held_seconds_total", uuid="passive") > 0
    lacking = {"energy_joules_total", "workload_energy_joules_total", "pcie_bytes_total", "memory_temperature_celsius"}
    assert not names(metrics, "passive") & {*lacking, "fan_speed_ratio", "fanspeed_percent"}
    assert calls(journal)["nvmlDeviceGetTotalEnergyConsumption"] == len(KINDS)


def test_memory_may_be_known_only_per_owner_and_an_x1_link_is_no_problem(metrics):
    assert not names(metrics, "unified") & {"memory_total_bytes", "memory_used_bytes", "memory_free_bytes"}
    assert metrics.value("workload_memory_used_bytes", uuid="unified") == GIB
    assert metrics.value("pcie_link_width", uuid="unified") == 1
    assert metrics.value("health_status", uuid="unified") == 0


def test_the_hosts_memory_is_served_only_under_its_own_name_and_only_where_the_gpu_uses_it(metrics):
    for name, value in (("memory_unified", 1), ("host_memory_total_bytes", 120 * GIB),
                        ("host_memory_available_bytes", 90 * GIB), ("host_memory_gpu_used_bytes", GIB)):  # fmt: skip
        assert metrics.by("uuid", name) == {"NVIDIA GB10": value, "thor": value}
    assert not names(metrics, "NVIDIA GB10") & {"memory_total_bytes", "memory_used_bytes", "memory_free_bytes"}


def test_mig_without_gpm_has_memory_and_held_time_and_is_never_called_idle(metrics):
    assert metrics.value("mig_memory_used_bytes", uuid="a100") == GIB
    assert metrics.value("workload_held_seconds_total", uuid="a100", gpu_instance=1) > 0
    assert [name for name in names(metrics, "a100") if {"utilization", "active", "idle"} & set(name.split("_"))] == []
