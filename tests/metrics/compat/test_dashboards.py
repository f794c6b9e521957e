"""A real Prometheus scrapes the demo and replayed captures, and is asked what other exporters' dashboards ask."""

from contextlib import ExitStack

import pytest

from nvgpu_exporter.metrics.compat import dcgm_names, nvidia_smi_names
from tests.support.exporter import Exporter
from tests.support.programs import CAPTURES, ROOT
from tests.support.prometheus import Prometheus

MIB = 2**20
REAL = CAPTURES / "h100-590.txt"
FLAGS = ("--compat", "dcgm,nvidia_smi", "--collector.processes", "--collector.enable", "pcie_sampled,ecc_locations")

DCGM_DEFAULTS = [
    *(f"DCGM_FI_DEV_{name}" for name in (
        "SM_CLOCK", "MEM_CLOCK", "MEMORY_TEMP", "GPU_TEMP", "POWER_USAGE", "TOTAL_ENERGY_CONSUMPTION",
        "PCIE_REPLAY_COUNTER", "GPU_UTIL", "MEM_COPY_UTIL", "ENC_UTIL", "DEC_UTIL", "XID_ERRORS", "FB_FREE", "FB_USED",
        "FB_RESERVED", "NVLINK_BANDWIDTH_TOTAL", "VGPU_LICENSE_STATUS", "UNCORRECTABLE_REMAPPED_ROWS",
        "CORRECTABLE_REMAPPED_ROWS", "ROW_REMAP_FAILURE",
    )),
    *(f"DCGM_FI_PROF_{name}" for name in (
        "GR_ENGINE_ACTIVE", "PIPE_TENSOR_ACTIVE", "DRAM_ACTIVE", "PCIE_TX_BYTES", "PCIE_RX_BYTES",
    )),
]  # fmt: skip
NVIDIA_SMI_QUERIED = [
    f"nvidia_smi_{name}" for name in (
        "index", "gpu_info", "utilization_gpu_ratio", "utilization_memory_ratio", "memory_used_bytes",
        "memory_total_bytes", "temperature_gpu", "fan_speed_ratio", "power_draw_watts", "enforced_power_limit_watts",
        "power_limit_watts", "power_default_limit_watts", "pstate", "compute_mode", "fabric_state",
        "gpu_recovery_action",
        *(f"clocks_current_{clock}_clock_hz" for clock in ("graphics", "memory", "sm", "video")),
        "clocks_max_graphics_clock_hz", "clocks_max_memory_clock_hz",
        *(f"clocks_event_reasons_{reason}" for reason in (
            "hw_thermal_slowdown", "sw_thermal_slowdown", "hw_power_brake_slowdown", "sw_power_cap", "gpu_idle",
            "applications_clocks_setting", "sync_boost",
        )),
        "ecc_errors_uncorrected_aggregate_total", "ecc_errors_uncorrected_volatile_total", "remapped_rows_failure",
        "remapped_rows_pending", "retired_pages_pending", "energy_joules_total", "pcie_throughput_tx_bytes_per_second",
        "pcie_throughput_rx_bytes_per_second", "xid_errors_total", "xid_last_timestamp_seconds", "mig_info",
        "mig_memory_used_bytes", "mig_sm_activity_ratio", "mig_tensor_activity_ratio", "compute_app_info",
        "compute_app_used_memory_bytes", "compute_apps_last_collect_success", "last_collect_success",
        "last_collect_success_timestamp_seconds", "last_collect_duration_seconds",
    )
]  # fmt: skip


class Site:
    def __init__(self, prometheus, exporters):
        self.prometheus, self.exporters = prometheus, exporters

    def query(self, source, expression):
        """`$on` stands for the matcher of that source's target."""
        return self.prometheus.query(expression.replace("$on", f'instance="{self.exporters[source].address}"'))

    def values(self, source, matcher, prefix):
        result = self.query(source, f'{{__name__=~"{prefix}.+", $on, {matcher}}}')
        return {labels["__name__"].removeprefix(prefix): value for labels, value in result}


@pytest.fixture(scope="module")
def site():
    sources = {"demo": ["--demo"], "fixture": ["--replay", ROOT / "tests" / "fixtures" / "two-gpus.txt"]}
    if REAL.exists():
        sources["real"] = ["--replay", REAL]
    with ExitStack() as stack:
        exporters = {
            name: stack.enter_context(Exporter(*flags, *FLAGS, env={"NODE_NAME": "node-7"}))
            for name, flags in sources.items()
        }
        # Under dcgm-exporter's chart, the target has a pod label of its own.
        job = {"relabel_configs": [{"target_label": "pod", "replacement": "exporter-abcde"}]}
        prometheus = stack.enter_context(Prometheus(*exporters.values(), job=job))
        prometheus.wait_for(f"sum(nvidia_smi_last_collect_success) == {len(sources)}")
        prometheus.wait_for("count(DCGM_FI_PROF_SM_ACTIVE) == 11 and count(DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL) == 10")
        prometheus.wait_for("count_over_time(DCGM_FI_PROF_SM_ACTIVE[1m]) > 1")
        yield Site(prometheus, exporters)


def test_the_demo_has_every_name_that_is_queried_or_documented(site):
    documented = {
        *(row.name for row in dcgm_names.OWN + dcgm_names.BOARD),
        *(nvidia_smi_names.PREFIX + row.name for row in nvidia_smi_names.GPU + nvidia_smi_names.MIG),
    }
    newer_than_the_demo = {f"nvidia_smi_clocks_event_reasons_{reason}" for reason in ("board_limit", "reliability")}
    stored = {labels["__name__"] for labels, _ in site.query("demo", "{$on}")}
    assert {*DCGM_DEFAULTS, *NVIDIA_SMI_QUERIED, *documented} - stored == newer_than_the_demo


def test_dcgm_values_agree_with_the_capture(site):
    assert site.values("fixture", 'gpu="0", device="nvidia0", Hostname="node-7"', "DCGM_FI_DEV_") == {
        "GPU_UTIL": 97, "MEM_COPY_UTIL": 54, "ENC_UTIL": 0, "DEC_UTIL": 5,
        "FB_USED": 61440, "FB_FREE": 19639, "FB_RESERVED": 480, "FB_TOTAL": 81559,
        "SM_CLOCK": 1680, "MEM_CLOCK": 1593, "VIDEO_CLOCK": 1395, "MAX_SM_CLOCK": 1755, "MAX_MEM_CLOCK": 1593,
        "PSTATE": 0, "GPU_TEMP": 66, "MEMORY_TEMP": 71,
        "POWER_USAGE": 341.27, "POWER_MGMT_LIMIT": 350, "ENFORCED_POWER_LIMIT": 345,
        "CLOCK_THROTTLE_REASONS": 4, "CLOCKS_EVENT_REASONS": 4, "POWER_VIOLATION": 7.5e9, "SYNC_BOOST_VIOLATION": 0,
        "CLOCKS_EVENT_REASON_SW_POWER_CAP_NS": 7.5e9, "CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN_NS": 2.5e8,
        "CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN_NS": 2e6, "CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN_NS": 1e6,
        "PCIE_LINK_GEN": 5, "PCIE_LINK_WIDTH": 16, "PCIE_REPLAY_COUNTER": 3,
        "PCIE_TX_THROUGHPUT": 52000, "PCIE_RX_THROUGHPUT": 910000,
        "ECC_SBE_VOL_TOTAL": 5, "ECC_DBE_VOL_TOTAL": 0, "ECC_SBE_AGG_TOTAL": 42, "ECC_DBE_AGG_TOTAL": 0,
        "CORRECTABLE_REMAPPED_ROWS": 2, "UNCORRECTABLE_REMAPPED_ROWS": 0, "ROW_REMAP_FAILURE": 0,
        "ROW_REMAP_PENDING": 0, "COUNT": 2,
        "FB_USED_PERCENT": pytest.approx(61440 / (81559 - 480)), "BAR1_TOTAL": 131072, "BAR1_USED": 12,
        "MAX_VIDEO_CLOCK": 1470, "GPU_TEMP_LIMIT": 21, "POWER_USAGE_INSTANT": 348.9, "POWER_MGMT_LIMIT_MIN": 200,
        "POWER_MGMT_LIMIT_MAX": 350, "POWER_MGMT_LIMIT_DEF": 310, "CLOCKS_EVENT_REASON_SYNC_BOOST_NS": 0,
        "PCIE_MAX_LINK_GEN": 5, "PCIE_MAX_LINK_WIDTH": 16, "ECC_CURRENT": 1, "MIG_MODE": 0, "GPU_RECOVERY_ACTION": 0,
        "GPU_UTIL_RATIO": 0.97, "MEMORY_UTIL_RATIO": 0.54, "ENC_UTIL_RATIO": 0, "DEC_UTIL_RATIO": 0.05,
        "FB_USED_BYTES": 61440 * MIB, "FB_FREE_BYTES": 19639 * MIB, "FB_RESERVED_BYTES": 480 * MIB,
        "FB_CAPACITY_BYTES": 81559 * MIB, "SM_CLOCK_HERTZ": 1680e6, "MEMORY_CLOCK_HERTZ": 1593e6,
        "GPU_TEMP_CELSIUS": 66, "MEMORY_TEMP_CELSIUS": 71, "BOARD_POWER_WATTS": 341.27, "PCIE_REPLAY_TOTAL": 3,
        "ROW_REMAP_CORRECTABLE_TOTAL": 2, "ROW_REMAP_UNCORRECTABLE_TOTAL": 0, "ROW_REMAP_FAILED": 0,
    }  # fmt: skip
    assert site.values("fixture", 'gpu="1"', "DCGM_FI_DEV_").items() >= {
        "FAN_SPEED": 30, "SHUTDOWN_TEMP": 98, "SLOWDOWN_TEMP": 95, "GPU_MAX_OP_TEMP": 93, "ENC_UTIL": 11, "PSTATE": 8,
    }.items()  # fmt: skip
    assert not site.values("fixture", 'gpu=~".+"', "DCGM_FI_PROF_")


def test_nvidia_smi_values_agree_with_the_capture(site):
    assert site.values("fixture", 'uuid="aaaaaaaa-1111-4222-8333-444444444444"', "nvidia_smi_").items() >= {
        "index": 0, "count": 2, "utilization_gpu_ratio": 0.97, "utilization_memory_ratio": 0.54,
        "utilization_ofa_ratio": 0.07, "memory_used_bytes": 61440 * MIB, "memory_total_bytes": 81559 * MIB,
        "temperature_gpu": 66, "temperature_gpu_tlimit": 21, "temperature_memory": 71,
        "power_draw_watts": 341.27, "power_draw_instant_watts": 348.9, "enforced_power_limit_watts": 345,
        "power_limit_watts": 350, "power_default_limit_watts": 310,
        "clocks_current_graphics_clock_hz": 1695e6, "clocks_current_sm_clock_hz": 1680e6,
        "clocks_max_graphics_clock_hz": 1755e6, "clocks_event_reasons_sw_power_cap": 1,
        "clocks_event_reasons_gpu_idle": 0, "clocks_event_reasons_active": 4, "clocks_event_reasons_supported": 511,
        "clocks_event_reasons_counters_sw_power_cap_seconds": 7.5, "ecc_errors_corrected_aggregate_total": 42,
        "ecc_errors_corrected_volatile_device_memory": 4, "remapped_rows_correctable": 2, "fabric_state": 3,
        "pcie_throughput_rx_bytes_per_second": 910000 * 1024, "compute_apps": 2,
        "ecc_errors_corrected_volatile_dram": 4,
    }.items()  # fmt: skip


@pytest.mark.skipif(not REAL.exists(), reason=f"needs the saved report {REAL.name} in NVIDIA_SMI_REPORTS")
def test_both_agree_with_a_real_capture(site):
    assert site.values("real", 'modelName="NVIDIA H100 80GB HBM3"', "DCGM_FI_DEV_").items() >= {
        "GPU_UTIL": 100, "MEM_COPY_UTIL": 11, "FB_USED": 19818, "FB_FREE": 61263, "FB_RESERVED": 479, "GPU_TEMP": 59,
        "POWER_USAGE": 629.45, "SM_CLOCK": 1980, "MEM_CLOCK": 2619, "PCIE_REPLAY_COUNTER": 9,
    }.items()  # fmt: skip
    assert site.values("real", 'uuid=~"0.+"', "nvidia_smi_").items() >= {
        "utilization_gpu_ratio": 1, "memory_used_bytes": 20780679168, "memory_total_bytes": 85520809984,
        "temperature_gpu_tlimit": 26, "clocks_current_video_clock_hz": 1.545e9, "compute_apps": 3,
        "display_attached": 1,
    }.items()  # fmt: skip


@pytest.mark.parametrize(
    ("expression", "series"),
    [
        ("DCGM_FI_DEV_FB_USED{$on} / (DCGM_FI_DEV_FB_USED + DCGM_FI_DEV_FB_FREE) < 1", 11),
        ("DCGM_FI_DEV_GPU_TEMP_CELSIUS{$on} or DCGM_FI_DEV_GPU_TEMP{$on}", 11),
        ("DCGM_FI_PROF_TENSOR_UTIL_RATIO{$on} == DCGM_FI_PROF_PIPE_TENSOR_ACTIVE", 11),
        ("DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO{$on} == DCGM_FI_PROF_GR_ENGINE_ACTIVE", 11),
        ("DCGM_FI_PROF_DRAM_UTIL_RATIO{$on} == DCGM_FI_PROF_DRAM_ACTIVE", 11),
        ("count by (gpu) (DCGM_FI_DEV_GPU_TEMP{$on})", 8),
        ("0 < DCGM_FI_PROF_PIPE_TENSOR_ACTIVE{$on} < 1", 8),
        ("rate(DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION{$on}[1m]) > 0", 11),
        ('avg by (exported_pod) (DCGM_FI_PROF_GR_ENGINE_ACTIVE{$on, exported_pod!=""})', 5),
        ('DCGM_FI_DEV_XID_ERRORS{$on, err_code="31"} == 31', 1),
        ("nvidia_smi_memory_used_bytes{$on} / nvidia_smi_memory_total_bytes", 8),
        ("nvidia_smi_power_draw_watts{$on} / nvidia_smi_enforced_power_limit_watts", 8),
        ("nvidia_smi_temperature_gpu{$on} * on (uuid) group_left (name, index) nvidia_smi_gpu_info{$on}", 8),
        ("nvidia_smi_compute_app_used_memory_bytes{$on} / on (uuid) group_left nvidia_smi_memory_total_bytes{$on}", 11),
        ("nvidia_smi_mig_sm_activity_ratio{$on} * on (uuid, gpu_instance_id) nvidia_smi_mig_info{$on}", 4),
        ("time() - nvidia_smi_last_collect_success_timestamp_seconds{$on} < 300", 1),
    ],
)
def test_queries_of_the_shapes_that_dashboards_use(site, expression, series):
    assert len(site.query("demo", expression)) == series
