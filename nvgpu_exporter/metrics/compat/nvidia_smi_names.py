"""The names of utkuozdemir/nvidia_gpu_exporter, without their prefix."""

from ...catalogue import CLOCK_EVENT_BITS
from .rows import WHOLE_MIB, Row

PREFIX = "nvidia_smi_"

_ENGINES = {"memory": "memory", "encoder": "encoder", "decoder": "decoder", "jpeg": "jpeg", "ofa": "optical_flow"}
_TIMED_REASONS = ("sw_power_cap", "sync_boost", "sw_thermal_slowdown", "hw_thermal_slowdown", "hw_power_brake_slowdown")
_MEMORY_PARTS = ("total", "used", "free", "reserved")


def _reasons(stem: str) -> tuple[Row, ...]:
    reasons = [reason for reason in CLOCK_EVENT_BITS if reason != "display_clock_setting"]  # not a field of theirs
    return (
        Row(f"{stem}_active", "clock_events_mask"),
        Row(f"{stem}_supported", "clock_events_supported_mask"),
        *(Row(f"{stem}_{reason}", f"clock_event_active.{reason}") for reason in reasons),
    )


GPU = (
    Row("utilization_gpu_ratio", "utilization_ratio"),
    *(Row(f"utilization_{theirs}_ratio", f"{ours}_utilization_ratio") for theirs, ours in _ENGINES.items()),
    Row("encoder_stats_session_count", "encoder_sessions"),
    *(Row(f"memory_{part}_bytes", f"memory_{part}_bytes", WHOLE_MIB) for part in _MEMORY_PARTS),
    Row("temperature_gpu", "temperature_celsius"),
    Row("temperature_gpu_tlimit", "temperature_margin_celsius"),
    Row("temperature_memory", "memory_temperature_celsius"),
    Row("fan_speed_ratio", "fan_speed_ratio.0"),
    Row("power_draw_watts", "power_watts"),
    Row("power_draw_average_watts", "power_average_watts"),
    Row("power_draw_instant_watts", "power_instant_watts"),
    Row("enforced_power_limit_watts", "power_limit_watts"),
    Row("power_limit_watts", "power_requested_limit_watts"),
    *(Row(f"power_{end}_limit_watts", f"power_{end}_limit_watts") for end in ("default", "min", "max")),
    Row("energy_joules_total", "energy_joules_total", kind="counter"),
    Row("pstate", "performance_state"),
    *(Row(f"clocks_current_{name}_clock_hz", f"clock_hertz.{name}") for name in ("graphics", "sm", "memory", "video")),
    *(Row(f"clocks_max_{name}_clock_hz", f"clock_max_hertz.{name}") for name in ("graphics", "sm", "memory")),
    *_reasons("clocks_event_reasons"),
    *(
        Row(f"clocks_event_reasons_counters_{reason}_seconds", f"clock_event_seconds_total.{reason}")
        for reason in _TIMED_REASONS
    ),
    Row("compute_mode", "compute_mode"),
    Row("persistence_mode", "persistence_mode_enabled"),
    Row("display_active", "display_active"),
    Row("display_attached", "display_attached"),
    Row("display_mode", "display_attached"),  # its name before nvidia-smi deprecated that
    *(Row(f"{mode}_mode_current", f"{mode}_mode_enabled") for mode in ("ecc", "mig")),
    *(Row(f"{mode}_mode_pending", f"{mode}_mode_pending") for mode in ("ecc", "mig")),
    Row("pcie_link_gen_current", "pcie_link_generation"),
    Row("pcie_link_gen_max", "pcie_link_generation_max"),
    Row("pcie_link_width_current", "pcie_link_width"),
    Row("pcie_link_width_max", "pcie_link_width_max"),
    *(
        Row(f"pcie_throughput_{way}_bytes_per_second", f"pcie_throughput_bytes_per_second.{way}")
        for way in ("tx", "rx")
    ),
    *(
        Row(f"ecc_errors_{kind}_{span}_total", f"ecc_errors_total.{kind}.{span}")
        for kind in ("corrected", "uncorrected")
        for span in ("volatile", "aggregate")
    ),
    *(
        Row(f"ecc_errors_corrected_volatile_{place}", f"ecc_corrected_errors_total.{place}")
        for place in ("device_memory", "l1_cache", "l2_cache")
    ),
    Row("ecc_errors_corrected_volatile_dram", "ecc_corrected_errors_total.device_memory"),
    *(Row(f"remapped_rows_{cause}", f"remapped_rows_total.{cause}") for cause in ("correctable", "uncorrectable")),
    Row("remapped_rows_pending", "row_remap_pending"),
    Row("remapped_rows_failure", "row_remap_failed"),
    Row("retired_pages_single_bit_ecc_count", "retired_pages_total.single_bit"),
    Row("retired_pages_double_bit_count", "retired_pages_total.double_bit"),
    Row("retired_pages_pending", "page_retirement_pending"),
    Row("gpu_recovery_action", "recovery_action"),
    Row("fabric_state", "fabric_state"),
)

OLD_DRIVER = _reasons("clocks_throttle_reasons")
"""Their names follow nvidia-smi's, which had this spelling before `RENAMED_IN_DRIVER`."""
RENAMED_IN_DRIVER = 535

_MIG_RATES = {
    "graphics_activity_ratio": "graphics_active_seconds_total",
    "sm_activity_ratio": "sm_active_seconds_total",
    "sm_occupancy_ratio": "sm_occupancy_seconds_total",
    "tensor_activity_ratio": "pipe_active_seconds_total.tensor",
    "pcie_throughput_tx_bytes_per_second": "pcie_bytes_total.tx",
    "pcie_throughput_rx_bytes_per_second": "pcie_bytes_total.rx",
}
MIG = (
    *(Row(f"mig_memory_{part}_bytes", f"memory_{part}_bytes", of_instance=True) for part in _MEMORY_PARTS),
    *(Row(f"mig_{name}", key, is_rate=True, of_instance=True) for name, key in _MIG_RATES.items()),
)

COMPUTED = {
    "gpu_info": ("gauge", "What the GPU is. Absent while it cannot be read."),
    "index": ("gauge", "The GPU's index."),
    "count": ("gauge", "Number of GPUs that the driver lists."),
    "compute_cap": ("gauge", "Compute capability."),
    "mig_info": ("gauge", "A MIG device."),
    "xid_errors_total": ("counter", "Xid errors since the exporter started."),
    "xid_last_timestamp_seconds": ("gauge", "Unix time of the latest Xid with this code."),
    "compute_apps": ("gauge", "Number of compute processes. Only with --collector.processes."),
    "compute_app_info": ("gauge", "A compute process. Only with --collector.processes."),
    "compute_app_used_memory_bytes": ("gauge", "Memory that the process holds. Only with --collector.processes."),
    "compute_apps_last_collect_success": ("gauge", "Whether processes were listed. Only with --collector.processes."),
    "last_collect_success": ("gauge", "Whether the driver answered."),
    "last_collect_success_timestamp_seconds": ("gauge", "Unix time of this read, if the driver answered."),
    "last_collect_duration_seconds": ("gauge", "How long this read took."),
    "nvml_return_code": ("gauge", "0 if the driver answered, else NVML's return code, or -1 if it gave none."),
}
"""Type and help of the series that are not one reading."""
