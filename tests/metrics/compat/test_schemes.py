"""Each scheme as a function of a snapshot: labels, types, and what is served when things go wrong."""

from dataclasses import replace

import pytest

from nvgpu_exporter.metrics import Exposition
from nvgpu_exporter.model import (
    Allocation,
    Driver,
    DriverState,
    Gpu,
    MigDevice,
    MigInstance,
    Owner,
    Process,
    Snapshot,
    Status,
    Workload,
    XidCount,
)
from nvgpu_exporter.runtime.errors import UserError
from nvgpu_exporter.settings.base import load
from nvgpu_exporter.settings.monitor import SchemeSettings
from nvgpu_exporter.wiring.schemes import build_schemes
from tests.support.exporter import Metrics

MIB = 2**20
DRIVER = Driver(DriverState.UP, 1, "590.48.01", "13.1")
GPU = Gpu(
    "GPU-AB12", 6, 0, "NVIDIA H100",
    info={"pci_bus_id": "00000000:3B:00.0", "compute_capability": "9.0", "vbios_version": "96.00",
          "pci_subsystem_id": "0x16C110DE"},
    readings={"utilization_ratio": 0.57, "memory_used_bytes": 700.9 * MIB, "power_watts": 300.125,
              "energy_joules_total": 1234.567, "clock_event_active.sw_power_cap": 1},
)  # fmt: skip
SLICED = replace(
    GPU,
    mig_devices=(MigDevice("MIG-CD34", 2, 0, "1c.3g.40gb"), MigDevice("MIG-EF56", 2, 1, "2c.3g.40gb")),
    mig_instances=(
        MigInstance(2, "3g.40gb", 3, {"memory_used_bytes": 500 * MIB}, {"sm_active_seconds_total": 0.25}),
        MigInstance(9, "1g.10gb", 1, {}),
    ),
    allocations=(Allocation("ml", "a", "main", 2),),
)
SHARED = replace(
    GPU,
    allocations=(Allocation("ml", "a", "main"), Allocation("ml", "a", "main"), Allocation("ml", "b", "side")),
    workloads=(
        Workload(Owner("root", "python", "main", "ml", "a"), None, 1, 100 * MIB, 0.1),
        Workload(Owner("root", "ffmpeg", "main", "ml", "a"), None, 1, 200 * MIB, 0.2),
        Workload(Owner("root", "python", "side", "ml", "b"), None, 1, 400 * MIB, None),
    ),
)


def served(*gpus, flags=(), driver=DRIVER, accept=""):
    schemes = build_schemes(load(SchemeSettings, ["--compat", "dcgm,nvidia_smi", "--compat.only", *flags]))
    text = Exposition(schemes).render(Snapshot("node-1", "nvml", 1000.0, 0.02, driver, gpus), accept)[0].decode()
    series = [line.rpartition(" ")[0] for line in text.splitlines() if not line.startswith("#")]
    assert len(series) == len(set(series)), "a series is there twice"
    return text if accept else Metrics(text)


def by_pod(metrics, name):
    return {sample.labels.get("pod"): sample.value for sample in metrics.find(f"DCGM_FI_DEV_{name}")}


def test_dcgm_labels_follow_the_index_and_not_the_minor_number():
    (sample,) = served(GPU).find("DCGM_FI_DEV_GPU_UTIL")
    assert sample.value == 57
    assert sample.labels == {
        "gpu": "6", "UUID": "GPU-AB12", "pci_bus_id": "00000000:3B:00.0", "device": "nvidia6",
        "modelName": "NVIDIA H100", "Hostname": "node-1", "DCGM_FI_DRIVER_VERSION": "590.48.01",
        "DCGM_FI_SYSTEM_DRIVER_VERSION": "590.48.01",
    }  # fmt: skip


@pytest.mark.parametrize(
    ("setting", "labels"),
    [("hostname", {"hostname"}), ("Hostname,hostname", {"Hostname", "hostname"}), ("none", set())],
)
def test_the_host_labels_spelling_is_a_setting(setting, labels):
    (sample,) = served(GPU, flags=["--compat.dcgm.host-label", setting]).find("DCGM_FI_DEV_GPU_UTIL")
    assert {label for label, value in sample.labels.items() if value == "node-1"} == labels


@pytest.mark.parametrize(
    ("accept", "kind"), [("text/plain", "untyped"), ("application/openmetrics-text; version=1.0.0", "unknown")]
)
def test_dcgm_counters_get_no_suffix_in_either_format(accept, kind):
    text = served(GPU, accept=accept)
    assert f"# TYPE DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION {kind}\nDCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION{{" in text
    assert '\nnvidia_smi_energy_joules_total{uuid="ab12"} 1234.567\n' in text


def test_units_and_rounding():
    more = {"clock_event_seconds_total.thermal": 1.000000007, "pcie_throughput_bytes_per_second.tx": 3072}
    rates = {"nvlink_bytes_total.tx": 3_072_000, "nvlink_bytes_total.rx": 2_048_900, "pcie_bytes_total.rx": 1e9}
    rates["nvlink_wire_bytes_total.tx"] = 3_400_000
    metrics = served(replace(GPU, readings=GPU.readings | more, rates=rates))
    assert {sample.name: sample.value for sample in metrics.samples if sample.name.startswith("DCGM")} == {
        "DCGM_FI_DEV_GPU_UTIL": 57, "DCGM_FI_DEV_FB_USED": 700, "DCGM_FI_DEV_POWER_USAGE": 300.125,
        "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION": 1234567, "DCGM_FI_DEV_THERMAL_VIOLATION": 1000000007,
        "DCGM_FI_DEV_PCIE_TX_THROUGHPUT": 3, "DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL": 5,
        "DCGM_FI_PROF_PCIE_RX_BYTES": 1e9, "DCGM_FI_PROF_NVLINK_TX_BYTES": 3_400_000, "DCGM_FI_DEV_COUNT": 1,
        "DCGM_FI_DEV_GPU_UTIL_RATIO": 0.57, "DCGM_FI_DEV_FB_USED_BYTES": 700.9 * MIB,
        "DCGM_FI_DEV_BOARD_POWER_WATTS": 300.125, "DCGM_FI_DEV_GPU_ENERGY_JOULES_TOTAL": 1234.567,
        "DCGM_FI_DEV_NVLINK_THROUGHPUT_BYTES_PER_SECOND": 5_120_900,
    }  # fmt: skip
    assert metrics.value("nvidia_smi_memory_used_bytes") == 701 * MIB


@pytest.mark.parametrize(
    ("memory", "share"),
    [
        ({"used": 600, "total": 1000, "reserved": 200}, 0.75),
        ({"used": 600, "total": 1000}, 0.6),
        ({"used": 600}, None),
        ({"total": 1000}, None),
    ],
)
def test_the_used_percent_is_a_ratio_of_what_can_be_used(memory, share):
    readings = {f"memory_{part}_bytes": size for part, size in memory.items()}
    assert served(replace(GPU, readings=readings)).value("DCGM_FI_DEV_FB_USED_PERCENT") == share
    sliced = replace(SLICED, mig_instances=(MigInstance(2, "3g.40gb", 3, readings),))
    assert served(sliced).value("DCGM_FI_DEV_FB_USED_PERCENT", GPU_I_ID=2) == share


def test_dcgm_gives_mig_instances_their_own_values_and_the_boards():
    metrics = served(SLICED)
    assert metrics.by("GPU_I_PROFILE", "DCGM_FI_DEV_POWER_USAGE") == {"3g.40gb": 300.125, "1g.10gb": 300.125}
    assert metrics.by("GPU_I_ID", "DCGM_FI_DEV_FB_USED", UUID="GPU-AB12") == {"2": 500}
    assert metrics.by("GPU_I_ID", "DCGM_FI_PROF_SM_ACTIVE") == {"2": 0.25}
    assert metrics.by("GPU_I_ID", "DCGM_FI_DEV_POWER_USAGE", pod="a", namespace="ml", container="main").keys() == {"2"}
    assert not metrics.find("DCGM_FI_DEV_GPU_UTIL")


def test_nvidia_smi_gives_an_instances_memory_once_for_all_its_devices():
    metrics = served(SLICED)
    assert metrics.by("mig_uuid", "nvidia_smi_mig_info", gpu_instance_id=2) == {"cd34": 1, "ef56": 1}
    assert metrics.value("nvidia_smi_mig_info", compute_instance_id=1, profile="2c.3g.40gb", uuid="ab12") == 1
    (memory,) = metrics.find("nvidia_smi_mig_memory_used_bytes")
    assert (memory.labels, memory.value) == ({"uuid": "ab12", "gpu_instance_id": "2"}, 500 * MIB)
    assert metrics.value("nvidia_smi_mig_sm_activity_ratio") == 0.25


def test_a_shared_gpu_counts_once_and_is_charged_to_no_single_pod():
    metrics = served(SHARED)
    (power,) = metrics.find("DCGM_FI_DEV_POWER_USAGE", namespace="ml")
    assert not power.labels.keys() & {"pod", "container"}
    assert by_pod(metrics, "GPU_UTIL") == {None: 57}


def test_a_pod_with_two_replicas_of_a_gpu_is_named_once():
    assert by_pod(served(replace(SHARED, allocations=SHARED.allocations[:2])), "FB_USED") == {"a": 700}


def test_per_pod_gives_each_pod_its_own_use():
    metrics = served(SHARED, flags=["--compat.dcgm.per-pod"])
    assert by_pod(metrics, "FB_USED") == {None: 700, "a": 300, "b": 400}
    assert by_pod(metrics, "GPU_UTIL") == {None: 57, "a": 30}
    assert by_pod(metrics, "FB_USED_BYTES") == {None: 700.9 * MIB, "a": 300 * MIB, "b": 400 * MIB}
    assert by_pod(metrics, "GPU_UTIL_RATIO") == {None: 0.57, "a": pytest.approx(0.3)}
    assert by_pod(metrics, "POWER_USAGE") == {"a": 300.125, "b": 300.125}


def test_no_xid_is_0_only_while_xids_are_watched():
    assert not served(GPU).find("DCGM_FI_DEV_XID_ERRORS")
    metrics = served(replace(GPU, xids_watched=True))
    assert metrics.value("DCGM_FI_DEV_XID_ERRORS", err_code=0, err_msg="No Error") == 0
    assert not metrics.find("nvidia_smi_xid_errors_total")


def test_a_lost_gpu_keeps_only_its_xids_and_the_collection_still_succeeds():
    lost = Gpu("GPU-DEAD", 1, status=Status.LOST, xids=(XidCount(79, 1, 990.0), XidCount(119, 2, 900.0)))
    metrics = served(GPU, lost)
    its_own = [sample for sample in metrics.samples if {"GPU-DEAD", "dead"} & set(sample.labels.values())]
    assert {sample.name for sample in its_own} == {
        "DCGM_FI_DEV_XID_ERRORS", "DCGM_FI_DEV_XID_ERROR", "DCGM_EXP_XID_ERRORS_TOTAL", "nvidia_smi_xid_errors_total",
        "nvidia_smi_xid_last_timestamp_seconds",
    }  # fmt: skip
    assert metrics.by("xid", "DCGM_EXP_XID_ERRORS_TOTAL") == {"79": 1, "119": 2}
    assert metrics.value("DCGM_FI_DEV_XID_ERRORS", err_code=79, err_msg="GPU fell off the bus") == 79
    assert metrics.by("xid", "nvidia_smi_xid_errors_total") == {"79": 1, "119": 2}
    assert metrics.by("xid", "nvidia_smi_xid_last_timestamp_seconds") == {"79": 990, "119": 900}
    assert metrics.value("nvidia_smi_last_collect_success") == 1
    assert metrics.value("nvidia_smi_last_collect_success_timestamp_seconds") == 1000


@pytest.mark.parametrize(("error_code", "return_code"), [(9, 9), (None, -1)])
def test_a_driver_that_is_down_fails_the_collection(error_code, return_code):
    metrics = served(driver=Driver(DriverState.DOWN, error_code=error_code), flags=["--collector.processes"])
    assert {sample.name.removeprefix("nvidia_smi_"): sample.value for sample in metrics.samples} == {
        "last_collect_success": 0, "last_collect_duration_seconds": 0.02, "nvml_return_code": return_code,
        "compute_apps_last_collect_success": 0, "failed_scrapes_total": 1,
    }  # fmt: skip


def test_a_released_driver_is_no_failure():
    assert not served(driver=Driver(DriverState.RELEASED)).samples


def test_gpu_info():
    (sample,) = served(GPU).find("nvidia_smi_gpu_info")
    assert sample.labels == {
        "uuid": "ab12", "name": "NVIDIA H100", "index": "6", "driver_version": "590.48.01", "cuda_version": "13.1",
        "driver_model_current": "[N/A]", "driver_model_pending": "[N/A]", "serial": "[N/A]", "vbios_version": "96.00",
        "pci_bus_id": "00000000:3B:00.0", "pci_sub_device_id": "0x16C110DE", "compute_cap": "9.0",
    }  # fmt: skip


@pytest.mark.parametrize(("version", "old_name"), [("525.147.05", 1), ("550.163.01", 1), ("590.48", None), ("", None)])
def test_the_old_spelling_of_clock_events_is_served_on_old_drivers(version, old_name):
    metrics = served(GPU, driver=DRIVER._replace(version=version))
    assert metrics.value("nvidia_smi_clocks_event_reasons_sw_power_cap") == 1
    assert metrics.value("nvidia_smi_clocks_throttle_reasons_sw_power_cap") == old_name


def test_compute_processes_appear_once_each_and_only_on_request():
    job = Process(41, ("compute",), 5 * MIB, gpu_instance=2, owner=Owner(command='a"b'))
    others = (Process(42, ("graphics",), MIB), Process(43, ("compute", "graphics")))
    gpu = replace(GPU, processes=(job, job._replace(gpu_instance=9), *others))
    assert "compute_app" not in served(gpu).text
    metrics = served(gpu, flags=["--collector.processes"])
    assert metrics.by("pid", "nvidia_smi_compute_app_info") == {"41": 1, "43": 1}
    assert metrics.by("process_name", "nvidia_smi_compute_app_used_memory_bytes") == {'a"b': 10 * MIB}
    assert metrics.value("nvidia_smi_compute_apps") == 2
    assert metrics.value("nvidia_smi_compute_apps_last_collect_success") == 1
    assert served(GPU, flags=["--collector.processes"]).value("nvidia_smi_compute_apps_last_collect_success") == 0


@pytest.mark.parametrize(
    ("flags", "prefixes"),
    [
        ([], {"nvidia_gpu"}),
        (["--compat", "dcgm", "--compat", "dcgm"], {"nvidia_gpu", "DCGM_FI"}),
        (["--compat", "nvidia_smi", "--compat.only"], {"nvidia_smi"}),
    ],
)
def test_which_names_are_served(flags, prefixes):
    snapshot = Snapshot("node-1", "nvml", 1000.0, 0.02, DRIVER, (GPU,))
    names = [family.name for scheme in build_schemes(load(SchemeSettings, flags)) for family in scheme(snapshot)]
    assert {"_".join(name.split("_")[:2]) for name in names} == prefixes
    assert len(names) == len(set(names))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--compat", "dgcm"], "--compat: 'dgcm' is not known; choose from dcgm, nvidia_smi"),
        (["--compat.only"], "--compat.only needs --compat"),
        (["--compat.dcgm.host-label", "gpu"], "--compat.dcgm.host-label: 'gpu' is not known"),
    ],
)
def test_a_bad_setting_is_named(flags, message):
    with pytest.raises(UserError, match=message):
        load(SchemeSettings, flags)
