"""The names of utkuozdemir/nvidia_gpu_exporter, without their prefix."""

from ...catalogue import ALL_ECC_LOCATIONS, CLOCK_EVENT_BITS, SRAM_ERRORS
from .rows import MICROSECONDS, WHOLE_MIB, Alias

PREFIX = "nvidia_smi_"

_ENGINES = {"memory": "memory", "encoder": "encoder", "decoder": "decoder", "jpeg": "jpeg", "ofa": "optical_flow"}
_TIMED_REASONS = ("sw_power_cap", "sync_boost", "sw_thermal_slowdown", "hw_thermal_slowdown", "hw_power_brake_slowdown")
_REMAP_CAUSES = ("correctable", "uncorrectable")
_ECC_LOCATIONS = {location: location for location in ALL_ECC_LOCATIONS} | {"dram": "device_memory"}
_MEMORY_PARTS = ("total", "used", "free", "reserved")


def _reasons(stem: str) -> tuple[Alias, ...]:
    reasons = [reason for reason in CLOCK_EVENT_BITS if reason != "display_clock_setting"]  # not a field of theirs
    return (
        Alias(f"{stem}_active", "clock_events_mask"),
        Alias(f"{stem}_supported", "clock_events_supported_mask"),
        *(Alias(f"{stem}_{reason}", f"clock_event_active.{reason}") for reason in reasons),
    )


GPU = (
    Alias("utilization_gpu_ratio", "utilization_ratio"),
    *(Alias(f"utilization_{theirs}_ratio", f"{ours}_utilization_ratio") for theirs, ours in _ENGINES.items()),
    Alias("encoder_stats_session_count", "encoder_sessions"),
    Alias("encoder_stats_average_fps", "encoder_average_fps"),
    Alias("encoder_stats_average_latency", "encoder_average_latency_seconds", MICROSECONDS),
    *(Alias(f"memory_{part}_bytes", f"memory_{part}_bytes", WHOLE_MIB) for part in _MEMORY_PARTS),
    Alias("temperature_gpu", "temperature_celsius"),
    Alias("temperature_gpu_tlimit", "temperature_margin_celsius"),
    Alias("temperature_memory", "memory_temperature_celsius"),
    Alias("fan_speed_ratio", "fan_speed_ratio.0"),
    Alias("power_draw_watts", "power_watts"),
    Alias("power_draw_average_watts", "power_average_watts"),
    Alias("power_draw_instant_watts", "power_instant_watts"),
    Alias("enforced_power_limit_watts", "power_limit_watts"),
    Alias("power_limit_watts", "power_requested_limit_watts"),
    *(Alias(f"power_{end}_limit_watts", f"power_{end}_limit_watts") for end in ("default", "min", "max")),
    Alias("energy_joules_total", "energy_joules_total", kind="counter"),
    Alias("pstate", "performance_state"),
    *(
        Alias(f"clocks_current_{name}_clock_hz", f"clock_hertz.{name}")
        for name in ("graphics", "sm", "memory", "video")
    ),
    *(Alias(f"clocks_max_{name}_clock_hz", f"clock_max_hertz.{name}") for name in ("graphics", "sm", "memory")),
    *_reasons("clocks_event_reasons"),
    *(
        Alias(f"clocks_event_reasons_counters_{reason}_seconds", f"clock_event_seconds_total.{reason}")
        for reason in _TIMED_REASONS
    ),
    Alias("compute_mode", "compute_mode"),
    Alias("persistence_mode", "persistence_mode_enabled"),
    Alias("display_active", "display_active"),
    Alias("display_attached", "display_attached"),
    Alias("display_mode", "display_attached"),  # its name before nvidia-smi deprecated that
    *(Alias(f"{mode}_mode_current", f"{mode}_mode_enabled") for mode in ("ecc", "mig")),
    *(Alias(f"{mode}_mode_pending", f"{mode}_mode_pending") for mode in ("ecc", "mig")),
    Alias("pcie_link_gen_current", "pcie_link_generation"),
    Alias("pcie_link_gen_max", "pcie_link_generation_max"),
    Alias("pcie_link_gen_gpucurrent", "pcie_link_generation"),
    Alias("pcie_link_gen_gpumax", "pcie_gpu_generation_max"),
    Alias("pcie_link_width_current", "pcie_link_width"),
    Alias("pcie_link_width_max", "pcie_link_width_max"),
    *(
        Alias(f"pcie_throughput_{way}_bytes_per_second", f"pcie_throughput_bytes_per_second.{way}")
        for way in ("tx", "rx")
    ),
    *(
        Alias(f"ecc_errors_{kind}_{span}_total", f"ecc_errors_total.{kind}.{span}")
        for kind in ("corrected", "uncorrected")
        for span in ("volatile", "aggregate")
    ),
    *(
        Alias(f"ecc_errors_{kind}_{span}_{theirs}", f"ecc_location_errors_total.{kind}.{span}.{ours}")
        for kind in ("corrected", "uncorrected")
        for span in ("volatile", "aggregate")
        for theirs, ours in _ECC_LOCATIONS.items()
    ),
    *(Alias(f"ecc_errors_uncorrected_{key.replace('.', '_sram_')}", f"sram_errors_total.{key}") for key in SRAM_ERRORS),
    Alias("ecc_errors_uncorrected_aggregate_sram_threshold_exceeded", "sram_threshold_exceeded"),
    *(Alias(f"remapped_rows_{cause}_inactive", f"remapped_rows_inactive.{cause}") for cause in _REMAP_CAUSES),
    *(Alias(f"remapped_rows_{cause}", f"remapped_rows_total.{cause}") for cause in _REMAP_CAUSES),
    Alias("remapped_rows_pending", "row_remap_pending"),
    Alias("remapped_rows_failure", "row_remap_failed"),
    Alias("retired_pages_single_bit_ecc_count", "retired_pages_total.single_bit"),
    Alias("retired_pages_double_bit_count", "retired_pages_total.double_bit"),
    Alias("retired_pages_pending", "page_retirement_pending"),
    Alias("gpu_recovery_action", "recovery_action"),
    Alias("fabric_state", "fabric_state"),
    Alias("fabric_clique_id", "fabric_clique_id"),
    Alias("gsp_mode_current", "gsp_enabled"),
    Alias("gsp_mode_default", "gsp_enabled_by_default"),
    Alias("accounting_mode", "accounting_enabled"),
    Alias("accounting_buffer_size", "accounting_buffer_processes"),
    Alias("c2c_mode", "c2c_enabled"),
)

OLD_DRIVER = _reasons("clocks_throttle_reasons")
"""Their names follow nvidia-smi's, which once had this spelling. Their NVML back end uses it before driver 555."""
RENAMED_IN_DRIVER = 590
"""The first driver that is known to have the new spelling in both of their back ends."""

_MIG_RATES = {
    "graphics_activity_ratio": "graphics_active_seconds_total",
    "sm_activity_ratio": "sm_active_seconds_total",
    "sm_occupancy_ratio": "sm_occupancy_seconds_total",
    "tensor_activity_ratio": "pipe_active_seconds_total.tensor",
    "pcie_throughput_tx_bytes_per_second": "pcie_bytes_total.tx",
    "pcie_throughput_rx_bytes_per_second": "pcie_bytes_total.rx",
}
MIG = (
    *(Alias(f"mig_memory_{part}_bytes", f"memory_{part}_bytes", of_instance=True) for part in _MEMORY_PARTS),
    *(Alias(f"mig_{name}", key, is_rate=True, of_instance=True) for name, key in _MIG_RATES.items()),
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
    "failed_scrapes_total": ("counter", "Scrapes in which the driver did not answer."),
    "last_collect_success": ("gauge", "Whether the driver answered."),
    "last_collect_success_timestamp_seconds": ("gauge", "Unix time of this read, if the driver answered."),
    "last_collect_duration_seconds": ("gauge", "How long this read took."),
    "nvml_return_code": ("gauge", "0 if the driver answered, else NVML's return code, or -1 if it gave none."),
}
"""Type and help of the series that are not one reading."""
