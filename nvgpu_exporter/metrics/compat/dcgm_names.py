"""dcgm-exporter's names."""

from dataclasses import replace

from .rows import KIB_PER_SECOND, MEGAHERTZ, MIB, MILLIJOULES, NANOSECONDS, PERCENT, SAME, Alias, Scale

COUNTER = "unknown"
"""Their counters' names lack `_total`, which the client library would add to a real counter's."""


def _gauge(name: str, key: str, scale: Scale = SAME) -> Alias:
    return Alias(f"DCGM_FI_DEV_{name}", key, scale)


def _counter(name: str, key: str, scale: Scale = SAME) -> Alias:
    return Alias(f"DCGM_FI_DEV_{name}", key, scale, COUNTER)


def _time_held(name: str, reason: str) -> Alias:
    return _counter(name, f"clock_event_seconds_total.{reason}", NANOSECONDS)


def _profiling(name: str, key: str) -> Alias:
    return Alias(f"DCGM_FI_PROF_{name}", key, is_rate=True)


_NEWER_NAMES = {
    "DEV_GPU_UTIL": "DEV_GPU_UTIL_RATIO",
    "DEV_MEM_COPY_UTIL": "DEV_MEMORY_UTIL_RATIO",
    "DEV_ENC_UTIL": "DEV_ENC_UTIL_RATIO",
    "DEV_DEC_UTIL": "DEV_DEC_UTIL_RATIO",
    "DEV_FB_USED": "DEV_FB_USED_BYTES",
    "DEV_FB_FREE": "DEV_FB_FREE_BYTES",
    "DEV_FB_RESERVED": "DEV_FB_RESERVED_BYTES",
    "DEV_FB_TOTAL": "DEV_FB_CAPACITY_BYTES",
    "PROF_GR_ENGINE_ACTIVE": "PROF_GR_ENGINE_UTIL_RATIO",
    "PROF_PIPE_TENSOR_ACTIVE": "PROF_TENSOR_UTIL_RATIO",
    "PROF_DRAM_ACTIVE": "PROF_DRAM_UTIL_RATIO",
    "DEV_SM_CLOCK": "DEV_SM_CLOCK_HERTZ",
    "DEV_MEM_CLOCK": "DEV_MEMORY_CLOCK_HERTZ",
    "DEV_GPU_TEMP": "DEV_GPU_TEMP_CELSIUS",
    "DEV_MEMORY_TEMP": "DEV_MEMORY_TEMP_CELSIUS",
    "DEV_POWER_USAGE": "DEV_BOARD_POWER_WATTS",
    "DEV_TOTAL_ENERGY_CONSUMPTION": "DEV_GPU_ENERGY_JOULES_TOTAL",
    "DEV_PCIE_REPLAY_COUNTER": "DEV_PCIE_REPLAY_TOTAL",
    "DEV_CORRECTABLE_REMAPPED_ROWS": "DEV_ROW_REMAP_CORRECTABLE_TOTAL",
    "DEV_UNCORRECTABLE_REMAPPED_ROWS": "DEV_ROW_REMAP_UNCORRECTABLE_TOTAL",
    "DEV_ROW_REMAP_FAILURE": "DEV_ROW_REMAP_FAILED",
}
"""dcgm-exporter 4.9 gave its default counters other names, in base units."""


def _with_newer_names(*rows: Alias) -> tuple[Alias, ...]:
    renamed = ((row, _NEWER_NAMES.get(row.name.removeprefix("DCGM_FI_"))) for row in rows)
    return (*rows, *(replace(row, name=f"DCGM_FI_{name}", scale=SAME) for row, name in renamed if name))


OWN = _with_newer_names(
    _gauge("GPU_UTIL", "utilization_ratio", PERCENT),
    _gauge("MEM_COPY_UTIL", "memory_utilization_ratio", PERCENT),
    _gauge("ENC_UTIL", "encoder_utilization_ratio", PERCENT),
    _gauge("DEC_UTIL", "decoder_utilization_ratio", PERCENT),
    _gauge("FB_USED", "memory_used_bytes", MIB),
    _gauge("FB_FREE", "memory_free_bytes", MIB),
    _gauge("FB_RESERVED", "memory_reserved_bytes", MIB),
    _gauge("FB_TOTAL", "memory_total_bytes", MIB),
    _profiling("GR_ENGINE_ACTIVE", "graphics_active_seconds_total"),
    _profiling("SM_ACTIVE", "sm_active_seconds_total"),
    _profiling("SM_OCCUPANCY", "sm_occupancy_seconds_total"),
    *(
        _profiling(f"PIPE_{pipe.upper()}_ACTIVE", f"pipe_active_seconds_total.{pipe}")
        for pipe in ("tensor", "fp64", "fp32", "fp16")
    ),
    _profiling("DRAM_ACTIVE", "dram_active_seconds_total"),
    _profiling("PCIE_TX_BYTES", "pcie_bytes_total.tx"),
    _profiling("PCIE_RX_BYTES", "pcie_bytes_total.rx"),
    _profiling("NVLINK_TX_BYTES", "nvlink_wire_bytes_total.tx"),
    _profiling("NVLINK_RX_BYTES", "nvlink_wire_bytes_total.rx"),
)
"""With MIG, each GPU instance has its own value of these, or none."""

PER_POD = tuple(row for row in OWN if row.key in ("utilization_ratio", "memory_used_bytes"))
"""Of a shared GPU, each pod can have its own value of these."""

BOARD = _with_newer_names(
    _gauge("SM_CLOCK", "clock_hertz.sm", MEGAHERTZ),
    _gauge("MEM_CLOCK", "clock_hertz.memory", MEGAHERTZ),
    _gauge("VIDEO_CLOCK", "clock_hertz.video", MEGAHERTZ),
    _gauge("MAX_SM_CLOCK", "clock_max_hertz.sm", MEGAHERTZ),
    _gauge("MAX_MEM_CLOCK", "clock_max_hertz.memory", MEGAHERTZ),
    _gauge("MAX_VIDEO_CLOCK", "clock_max_hertz.video", MEGAHERTZ),
    _gauge("BAR1_TOTAL", "bar1_memory_total_bytes", MIB),
    _gauge("BAR1_USED", "bar1_memory_used_bytes", MIB),
    _gauge("PSTATE", "performance_state"),
    _gauge("GPU_TEMP", "temperature_celsius"),
    _gauge("MEMORY_TEMP", "memory_temperature_celsius"),
    _gauge("GPU_MAX_OP_TEMP", "temperature_threshold_celsius.gpu_max"),
    _gauge("MEM_MAX_OP_TEMP", "temperature_threshold_celsius.memory_max"),
    _gauge("GPU_TEMP_LIMIT", "temperature_margin_celsius"),
    _gauge("SLOWDOWN_TEMP", "temperature_threshold_celsius.slowdown"),
    _gauge("SHUTDOWN_TEMP", "temperature_threshold_celsius.shutdown"),
    _gauge("FAN_SPEED", "fan_speed_ratio.0", PERCENT),
    _gauge("POWER_USAGE", "power_watts"),
    _gauge("POWER_USAGE_INSTANT", "power_instant_watts"),
    _gauge("POWER_MGMT_LIMIT", "power_requested_limit_watts"),
    _gauge("POWER_MGMT_LIMIT_MIN", "power_min_limit_watts"),
    _gauge("POWER_MGMT_LIMIT_MAX", "power_max_limit_watts"),
    _gauge("POWER_MGMT_LIMIT_DEF", "power_default_limit_watts"),
    _gauge("ENFORCED_POWER_LIMIT", "power_limit_watts"),
    _counter("TOTAL_ENERGY_CONSUMPTION", "energy_joules_total", MILLIJOULES),
    _gauge("CLOCK_THROTTLE_REASONS", "clock_events_mask"),
    _gauge("CLOCKS_EVENT_REASONS", "clock_events_mask"),
    _time_held("POWER_VIOLATION", "sw_power_cap"),
    _time_held("THERMAL_VIOLATION", "thermal"),
    _time_held("SYNC_BOOST_VIOLATION", "sync_boost"),
    _time_held("BOARD_LIMIT_VIOLATION", "board_limit"),
    _time_held("LOW_UTIL_VIOLATION", "gpu_idle"),
    _time_held("RELIABILITY_VIOLATION", "reliability"),
    _time_held("CLOCKS_EVENT_REASON_SW_POWER_CAP_NS", "sw_power_cap"),
    _time_held("CLOCKS_EVENT_REASON_SYNC_BOOST_NS", "sync_boost"),
    _time_held("CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN_NS", "sw_thermal_slowdown"),
    _time_held("CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN_NS", "hw_thermal_slowdown"),
    _time_held("CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN_NS", "hw_power_brake_slowdown"),
    _gauge("PCIE_LINK_GEN", "pcie_link_generation"),
    _gauge("PCIE_LINK_WIDTH", "pcie_link_width"),
    _gauge("PCIE_MAX_LINK_GEN", "pcie_link_generation_max"),
    _gauge("PCIE_MAX_LINK_WIDTH", "pcie_link_width_max"),
    _counter("PCIE_REPLAY_COUNTER", "pcie_replays_total"),
    _counter("PCIE_TX_THROUGHPUT", "pcie_throughput_bytes_per_second.tx", KIB_PER_SECOND),
    _counter("PCIE_RX_THROUGHPUT", "pcie_throughput_bytes_per_second.rx", KIB_PER_SECOND),
    _gauge("ECC_CURRENT", "ecc_mode_enabled"),
    _counter("ECC_SBE_VOL_TOTAL", "ecc_errors_total.corrected.volatile"),
    _counter("ECC_DBE_VOL_TOTAL", "ecc_errors_total.uncorrected.volatile"),
    _counter("ECC_SBE_AGG_TOTAL", "ecc_errors_total.corrected.aggregate"),
    _counter("ECC_DBE_AGG_TOTAL", "ecc_errors_total.uncorrected.aggregate"),
    _counter("RETIRED_SBE", "retired_pages_total.single_bit"),
    _counter("RETIRED_DBE", "retired_pages_total.double_bit"),
    _counter("RETIRED_PENDING", "page_retirement_pending"),
    _counter("CORRECTABLE_REMAPPED_ROWS", "remapped_rows_total.correctable"),
    _counter("UNCORRECTABLE_REMAPPED_ROWS", "remapped_rows_total.uncorrectable"),
    _gauge("ROW_REMAP_FAILURE", "row_remap_failed"),
    _gauge("ROW_REMAP_PENDING", "row_remap_pending"),
    _counter("NVLINK_REPLAY_ERROR_COUNT_TOTAL", "nvlink_errors_total.replay"),
    _counter("NVLINK_RECOVERY_ERROR_COUNT_TOTAL", "nvlink_errors_total.recovery"),
    _counter("NVLINK_CRC_ERROR_TOTAL", "nvlink_errors_total.crc"),
    _gauge("GPU_RECOVERY_ACTION", "recovery_action"),
    _gauge("MIG_MODE", "mig_mode_enabled"),
    _gauge("VGPU_LICENSE_STATUS", "vgpu_licensed"),
)
"""With MIG, the board's value is repeated on each GPU instance."""

COMPUTED = {
    "DCGM_FI_DEV_FB_USED_PERCENT": ("gauge", "Used memory over the total less the reserve: from 0 to 1, not to 100."),
    "DCGM_FI_DEV_COUNT": ("gauge", "Number of GPUs that the driver lists."),
    "DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL": (COUNTER, "NVLink payload in both directions: a rate, in KiB per ms."),
    "DCGM_FI_DEV_XID_ERRORS": ("gauge", "The code of the latest Xid; 0 while Xids are watched and none has come."),
    "DCGM_FI_DEV_NVLINK_THROUGHPUT_BYTES_PER_SECOND": ("gauge", "NVLink payload in both directions."),
    "DCGM_FI_DEV_XID_ERROR": ("gauge", "As DCGM_FI_DEV_XID_ERRORS."),
    "DCGM_EXP_XID_ERRORS_TOTAL": (COUNTER, "Xids since the exporter started, by `xid`."),
}
"""Type and help of the values that are not one reading."""
