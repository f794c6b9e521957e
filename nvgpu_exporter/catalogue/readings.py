"""The table of readings. A plain metric is one row here; the reader, the Collector and the docs follow."""

from . import units as u
from .rows import Call, Computed, Field, Gpm, Priority, Reading, Source, Unit

CLOCK_EVENT_BITS = {
    "gpu_idle": 0x1,
    "applications_clocks_setting": 0x2,
    "sw_power_cap": 0x4,
    "hw_slowdown": 0x8,
    "sync_boost": 0x10,
    "sw_thermal_slowdown": 0x20,
    "hw_thermal_slowdown": 0x40,
    "hw_power_brake_slowdown": 0x80,
    "display_clock_setting": 0x100,
    "board_limit": 0x200,
    "reliability": 0x400,
}

FABRIC_HEALTH_SHIFTS = {
    "degraded_bandwidth": 0,
    "route_recovery": 2,
    "route_unhealthy": 4,
    "access_timeout_recovery": 6,
    "incorrect_configuration": 8,
}
"""Where each part of the fabric's health mask starts. The last has four bits, and is a fault from 2 up. The others have two: 1 true, 2 false."""

VITAL, CORE, EXTRA = Priority
_BEFORE_RECOVERY_ACTION = ((), (570,))
_ALL_LINKS = 0xFFFFFFFF
_CLOCKS = {"graphics": "NVML_CLOCK_GRAPHICS", "sm": "NVML_CLOCK_SM", "memory": "NVML_CLOCK_MEM", "video": "NVML_CLOCK_VIDEO"}  # fmt: skip
_THRESHOLDS = {"shutdown": "SHUTDOWN", "slowdown": "SLOWDOWN", "gpu_max": "GPU_MAX", "memory_max": "MEM_MAX"}
_ECC_TYPES = {"corrected": "NVML_MEMORY_ERROR_TYPE_CORRECTED", "uncorrected": "NVML_MEMORY_ERROR_TYPE_UNCORRECTED"}
_ECC_SPANS = {"volatile": "NVML_VOLATILE_ECC", "aggregate": "NVML_AGGREGATE_ECC"}
_ECC_FIELDS = {
    ("corrected", "volatile"): "ECC_SBE_VOL_TOTAL",
    ("corrected", "aggregate"): "ECC_SBE_AGG_TOTAL",
    ("uncorrected", "volatile"): "ECC_DBE_VOL_TOTAL",
    ("uncorrected", "aggregate"): "ECC_DBE_AGG_TOTAL",
}
_ECC_LOCATIONS = {"l1_cache": "L1_CACHE", "l2_cache": "L2_CACHE", "device_memory": "DEVICE_MEMORY"}
ALL_ECC_LOCATIONS = {
    "l1_cache": 0,
    "l2_cache": 1,
    "device_memory": 2,
    "register_file": 3,
    "texture_memory": 4,
    "cbu": 6,
    "sram": 7,
}
"""NVML_MEMORY_LOCATION_*, of those that nvidia-smi has a field for."""
SRAM_ERRORS = {
    "volatile.parity": "volatileUncParity",
    "volatile.secded": "volatileUncSecDed",
    "aggregate.parity": "aggregateUncParity",
    "aggregate.secded": "aggregateUncSecDed",
    **{f"aggregate.{unit}": f"aggregateUncBucket{unit.title()}" for unit in ("l2", "sm", "mcu", "pcie", "other")},
}
"""The member of nvmlEccSramErrorStatus_t that counts uncorrectable errors, by span and by code or unit."""
_PIPES = {"tensor": "ANY_TENSOR_UTIL", "fp64": "FP64_UTIL", "fp32": "FP32_UTIL", "fp16": "FP16_UTIL"}


def _row(
    group: str, key: str, unit: Unit, text: str, *sources: Source, by: str = "", static: bool = False, exported: bool = True,
    priority: Priority = Priority.EXTRA,
) -> Reading:  # fmt: skip
    return Reading(key, unit, text, group, sources, tuple(by.split()), static, exported, priority)


def _memory(part: str) -> tuple[Source, ...]:
    # The first version counts the driver's reserve as used, as nvidia-smi did on drivers that have no other.
    return Call("MemoryInfo", ("nvmlMemory_v2",), part), Call("MemoryInfo", (), part)


def _renumbered(name: str, old_id: int) -> tuple[Source, ...]:
    # Ids 251 to 273 changed meaning somewhere between these two releases of the 580 branch.
    return Field(name, drivers=((580, 126), (10_000,))), Field(name, drivers=((575,), (580, 66)), id=old_id)


def _time_held(reason: str, *sources: Source, exported: bool = True) -> Reading:
    text = "Time for which this reason has held the clocks down, since the driver loaded."
    return _row("clocks", f"clock_event_seconds_total.{reason}", u.NANOSECONDS, text, *sources, by="reason", exported=exported)  # fmt: skip


def _for_nvidia_smi(key: str, unit: Unit, text: str, source: Source, by: str = "", static: bool = False) -> Reading:
    return _row("nvidia_smi", key, unit, text, source, by=by, static=static, exported=False)


# fmt: off
READINGS: tuple[Reading, ...] = (
    _row("modes", "compute_mode", u.CODE, "Compute mode: 0 default, 1 exclusive thread, 2 prohibited, 3 exclusive process.", Call("ComputeMode")),
    _row("modes", "persistence_mode_enabled", u.FLAG, "Whether persistence mode is on.", Call("PersistenceMode")),
    _row("modes", "mig_mode_enabled", u.FLAG, "Whether MIG mode is on.", Call("MigMode", (), 0), priority=CORE),
    _row("modes", "mig_mode_pending", u.FLAG, "Whether MIG mode will be on after the next reset.", Call("MigMode", (), 1), exported=False),
    _row("modes", "ecc_mode_enabled", u.FLAG, "Whether ECC is on.", Field("ECC_CURRENT"), Call("EccMode", (), 0)),
    _row("modes", "ecc_mode_pending", u.FLAG, "Whether ECC will be on after the next reset.", Field("ECC_PENDING"), Call("EccMode", (), 1), exported=False),
    _row("modes", "uptime_seconds", u.SECONDS, "Time since the driver started the GPU. A reset or a driver reload sets it to 0. Since driver 620.", Computed("GpuUptime_v1"), priority=VITAL),
    _row("compat", "display_attached", u.FLAG, "Whether a display is connected.", Call("DisplayMode"), exported=False),
    _row("compat", "display_active", u.FLAG, "Whether a display is initialized on the GPU.", Call("DisplayActive"), exported=False),
    _row("modes", "vgpu_licensed", u.FLAG, "Whether the vGPU software has a licence. Absent where none is needed.", Computed("GridLicensableFeatures")),
    _row("modes", "vgpu_license_missing", u.FLAG, "Whether a vGPU feature is enabled that has no licence.", Computed("GridLicensableFeatures"), exported=False),

    _row("memory", "memory_total_bytes", u.CAPACITY_BYTES, "Total memory.", *_memory("total"), priority=CORE),
    _row("memory", "memory_used_bytes", u.BYTES, "Memory in use, without the driver's reserve.", *_memory("used"), priority=CORE),
    _row("memory", "memory_free_bytes", u.BYTES, "Memory that can still be allocated.", *_memory("free")),
    _row("memory", "memory_reserved_bytes", u.BYTES, "Memory that the driver keeps for itself.", Call("MemoryInfo", ("nvmlMemory_v2",), "reserved")),
    _row("memory", "memory_unified", u.FLAG, "1 where the GPU has no memory of its own and uses the host's, as on DGX Spark. Otherwise absent.", Computed("Name, CudaComputeCapability")),
    _row("memory", "host_memory_total_bytes", u.CAPACITY_BYTES, "The host's memory, which the CPU and this GPU both use. Only with unified memory.", Computed("MemTotal in /proc/meminfo")),
    _row("memory", "host_memory_available_bytes", u.BYTES, "The host's memory that new work on the CPU or this GPU could get. Only with unified memory.", Computed("MemAvailable in /proc/meminfo")),
    _row("memory", "host_memory_gpu_used_bytes", u.BYTES, "The host's memory that processes hold on this GPU. Only with unified memory.", Computed("the sum over the process lists")),
    _row("memory", "bar1_memory_total_bytes", u.CAPACITY_BYTES, "Size of the BAR1 window, through which the host maps GPU memory.", Call("BAR1MemoryInfo", (), "bar1Total")),
    _row("memory", "bar1_memory_used_bytes", u.BYTES, "Part of the BAR1 window that is mapped.", Call("BAR1MemoryInfo", (), "bar1Used")),

    _row("utilization", "utilization_ratio", u.PERCENT, "Share of the driver's last sample period in which a kernel ran.", Call("UtilizationRates", (), "gpu"), priority=CORE),
    _row("utilization", "memory_utilization_ratio", u.PERCENT, "Share of the driver's last sample period in which memory was read or written.", Call("UtilizationRates", (), "memory")),
    _row("utilization", "encoder_utilization_ratio", u.PERCENT, "How busy the video encoder is.", Call("EncoderUtilization", (), 0)),
    _row("utilization", "decoder_utilization_ratio", u.PERCENT, "How busy the video decoder is.", Call("DecoderUtilization", (), 0)),
    _row("utilization", "jpeg_utilization_ratio", u.PERCENT, "How busy the JPEG decoder is.", Call("JpgUtilization", (), 0)),
    _row("utilization", "optical_flow_utilization_ratio", u.PERCENT, "How busy the optical flow accelerator is.", Call("OfaUtilization", (), 0)),
    _row("utilization", "encoder_sessions", u.SMALL_COUNT, "Active video encoder sessions.", Call("EncoderStats", (), 0)),
    _row("peaks", "utilization_peak_ratio", u.PERCENT, "Highest utilization in the driver's samples over the peak window.", Computed("Samples")),

    _row("power", "power_watts", u.MILLIWATTS, "Power draw: the one-second average where the GPU has one, else the instant value.", Call("PowerUsage"), Field("POWER_AVERAGE"), Field("POWER_INSTANT"), priority=CORE),
    _row("power", "power_average_watts", u.MILLIWATTS, "Power draw, averaged over one second.", Field("POWER_AVERAGE")),
    _row("power", "power_instant_watts", u.MILLIWATTS, "Power draw at this instant.", Field("POWER_INSTANT")),
    _row("peaks", "power_peak_watts", u.MILLIWATTS, "Highest power draw in the driver's samples over the peak window.", Computed("Samples")),
    _row("power", "power_limit_watts", u.MILLIWATTS, "The power limit in force.", Field("POWER_CURRENT_LIMIT"), Call("EnforcedPowerLimit"), Call("PowerManagementLimit"), priority=CORE),
    _row("compat", "power_requested_limit_watts", u.MILLIWATTS, "The power limit that software has asked for.", Call("PowerManagementLimit"), exported=False),
    _row("power", "power_default_limit_watts", u.MILLIWATTS, "The power limit that the GPU starts with.", Call("PowerManagementDefaultLimit"), static=True),
    _row("power", "power_min_limit_watts", u.MILLIWATTS, "The lowest power limit that can be set.", Call("PowerManagementLimitConstraints", (), 0), static=True, exported=False),
    _row("power", "power_max_limit_watts", u.MILLIWATTS, "The highest power limit that can be set.", Call("PowerManagementLimitConstraints", (), 1), static=True),
    _row("power", "energy_joules_total", u.MILLIJOULES, "Energy used since the driver loaded.", Field("TOTAL_ENERGY_CONSUMPTION"), Call("TotalEnergyConsumption"), priority=CORE),
    _row("power", "performance_state", u.PSTATE, "P-state, from 0 (fastest) to 15.", Call("PerformanceState")),

    _row("temperature", "temperature_celsius", u.CELSIUS, "Temperature of the GPU die.", Call("TemperatureV", ("NVML_TEMPERATURE_GPU",)), Call("Temperature", ("NVML_TEMPERATURE_GPU",)), priority=VITAL),
    _row("temperature", "memory_temperature_celsius", u.NONZERO_CELSIUS, "Temperature of the memory.", Field("MEMORY_TEMP")),
    _row("temperature", "temperature_margin_celsius", u.MARGIN_CELSIUS, "Degrees left below the maximum operating temperature (T.Limit). Falls as the GPU heats.", Call("MarginTemperature"), priority=VITAL),
    *(_row("temperature", f"temperature_threshold_celsius.{name}", u.NONZERO_CELSIUS, "Temperature at which the GPU reaches this threshold.", Call("TemperatureThreshold", (f"NVML_TEMPERATURE_THRESHOLD_{nvml}",)), by="threshold", static=True, priority=VITAL)
      for name, nvml in _THRESHOLDS.items()),
    *(_row("temperature", f"temperature_margin_threshold_celsius.{name}", u.MARGIN_CELSIUS, "Temperature margin at which the GPU reaches this threshold.", Field(f"TEMPERATURE_{nvml}_TLIMIT"), by="threshold", exported=name != "memory_max", priority=VITAL)
      for name, nvml in _THRESHOLDS.items()),
    _row("fans", "fan_speed_ratio", u.FAN_PERCENT, "Speed that the driver asks of the fan; a blocked fan does not show. Can exceed 1.", Computed("NumFans, FanSpeed_v2, else FanSpeed"), by="fan", priority=CORE),

    *(_row("clocks", f"clock_hertz.{name}", u.MEGAHERTZ, "Current clock.", Call("ClockInfo", (nvml,)), by="clock")
      for name, nvml in _CLOCKS.items()),
    *(_row("clocks", f"clock_max_hertz.{name}", u.MEGAHERTZ, "Maximum clock.", Call("MaxClockInfo", (nvml,)), by="clock", static=True)
      for name, nvml in _CLOCKS.items()),
    _row("clocks", "clock_events_mask", u.BITS, "The active clock event reasons, as NVML's bits.", Call("CurrentClocksEventReasons"), Call("CurrentClocksThrottleReasons"), exported=False, priority=VITAL),
    _row("clocks", "clock_events_supported_mask", u.BITS, "The clock event reasons that the GPU can report, as NVML's bits.", Call("SupportedClocksEventReasons"), Call("SupportedClocksThrottleReasons"), static=True, exported=False, priority=VITAL),
    *(_row("clocks", f"clock_event_active.{reason}", u.FLAG, "Whether this reason holds the clocks down now.", Computed("CurrentClocksEventReasons"), by="reason", priority=VITAL)
      for reason in CLOCK_EVENT_BITS),
    _time_held("gpu_idle", Field("PERF_POLICY_LOW_UTILIZATION")),
    _time_held("sw_power_cap", Field("PERF_POLICY_POWER")),
    _time_held("sync_boost", Field("PERF_POLICY_SYNC_BOOST")),
    _time_held("sw_thermal_slowdown", *_renumbered("CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN", 251)),
    _time_held("hw_thermal_slowdown", *_renumbered("CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN", 252)),
    _time_held("hw_power_brake_slowdown", *_renumbered("CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN", 253)),
    _time_held("board_limit", Field("PERF_POLICY_BOARD_LIMIT")),
    _time_held("reliability", Field("PERF_POLICY_RELIABILITY")),
    _time_held("thermal", Field("PERF_POLICY_THERMAL"), exported=False),

    _row("pcie", "pcie_link_generation", u.LINK_SIZE, "Current PCIe generation. Drops while the GPU is idle.", Call("CurrPcieLinkGeneration")),
    _row("pcie", "pcie_link_generation_max", u.LINK_SIZE, "Highest PCIe generation of the GPU and its slot together.", Call("MaxPcieLinkGeneration"), static=True),
    _row("pcie", "pcie_link_width", u.LINK_SIZE, "Current PCIe lanes.", Call("CurrPcieLinkWidth")),
    _row("pcie", "pcie_link_width_max", u.LINK_SIZE, "PCIe lanes that the GPU can use. Its slot may have fewer.", Call("MaxPcieLinkWidth"), static=True),
    _row("pcie", "pcie_replays_total", u.COUNT_32, "PCIe packets sent again.", Field("PCIE_REPLAY_COUNTER"), Call("PcieReplayCounter")),
    *(_row("pcie", f"pcie_errors_total.{kind}", u.COUNT_32, "PCIe errors that the GPU has detected.", Field(f"PCIE_COUNT_{field}"), by="type")
      for kind, field in (("correctable", "CORRECTABLE_ERRORS"), ("non_fatal", "NON_FATAL_ERROR"), ("fatal", "FATAL_ERROR"))),
    *(_row("gpm", f"pcie_bytes_total.{way}", u.GPM_MIB_PER_SECOND, "PCIe traffic, seen from the GPU.", Gpm(f"PCIE_{way.upper()}_PER_SEC"), by="direction")
      for way in ("tx", "rx")),
    *(_row("pcie_sampled", f"pcie_throughput_bytes_per_second.{way}", u.KIB_PER_SECOND, "PCIe traffic during a sample of 20 ms, seen from the GPU.", Call("PcieThroughput", (f"NVML_PCIE_UTIL_{way.upper()}_BYTES",)), by="direction")
      for way in ("tx", "rx")),

    *(_row("ecc", f"ecc_errors_total.{kind}.{span}", u.COUNT, "ECC errors since the driver loaded (volatile) or over the GPU's life (aggregate).", Field(_ECC_FIELDS[kind, span]), Call("TotalEccErrors", (nvml_kind, nvml_span)), by="type span", priority=VITAL if (kind, span) == ("uncorrected", "volatile") else EXTRA)
      for kind, nvml_kind in _ECC_TYPES.items() for span, nvml_span in _ECC_SPANS.items()),
    *(_row("ecc_locations", f"ecc_corrected_errors_total.{name}", u.COUNT, "Corrected ECC errors in this location since the driver loaded.", Call("MemoryErrorCounter", (_ECC_TYPES["corrected"], _ECC_SPANS["volatile"], f"NVML_MEMORY_LOCATION_{nvml}")), by="location")
      for name, nvml in _ECC_LOCATIONS.items()),
    *(_row("ecc", f"remapped_rows_total.{cause}", u.SMALL_COUNT, "Memory rows replaced by spares.", Field(field), Call("RemappedRows", (), index), by="cause")
      for index, (cause, field) in enumerate((("correctable", "REMAPPED_COR"), ("uncorrectable", "REMAPPED_UNC")))),
    _row("ecc", "row_remap_pending", u.FLAG, "Whether a row remap waits for a GPU reset.", Field("REMAPPED_PENDING"), Call("RemappedRows", (), 2)),
    _row("ecc", "row_remap_failed", u.FLAG, "Whether a row remap has ever failed.", Field("REMAPPED_FAILURE"), Call("RemappedRows", (), 3), priority=VITAL),
    *(_row("ecc", f"retired_pages_total.{cause}", u.SMALL_COUNT, "Memory pages taken out of use.", Field(field), by="cause", priority=VITAL)
      for cause, field in (("single_bit", "RETIRED_SBE"), ("double_bit", "RETIRED_DBE"))),
    _row("ecc", "page_retirement_pending", u.FLAG, "Whether a page retirement waits for a reboot.", Field("RETIRED_PENDING"), Call("RetiredPagesPendingStatus")),
    _row("ecc", "recovery_action", u.CODE, "What the driver asks for: 0 nothing, 1 GPU reset, 2 node reboot, 3 drain P2P, 4 drain and reset, 5 recover the IMEX domain, 6 bus reset, 7 system reboot.", Field("GET_GPU_RECOVERY_ACTION"), priority=VITAL),
    _row("ecc", "reset_required", u.FLAG, "Whether the driver asks for a GPU reset. Only before driver 570.", Field("RESET_STATUS", drivers=_BEFORE_RECOVERY_ACTION), priority=VITAL),
    _row("ecc", "drain_and_reset_recommended", u.FLAG, "Whether the driver asks for a reset once the GPU is drained. Only before driver 570.", Field("DRAIN_AND_RESET_STATUS", drivers=_BEFORE_RECOVERY_ACTION)),
    _row("ecc", "sram_threshold_exceeded", u.FLAG, "Whether uncorrectable SRAM errors have passed NVIDIA's threshold for replacement. Needs root.", Computed("SramEccErrorStatus"), priority=VITAL),
    _row("ecc", "memory_unrepairable", u.FLAG, "Whether the GPU has bad memory that it cannot repair.", Computed("UnrepairableMemoryFlag_v1"), priority=VITAL),
    *(_row("ecc", f"repair_pending.{part}", u.FLAG, "Whether the repair of a memory channel or a TPC waits for a reset.", Call("RepairStatus", (), pick), by="part")
      for pick, part in enumerate(("channel", "tpc"))),

    _row("nvlink", "nvlink_links", u.SMALL_COUNT, "NVLinks that the GPU has, connected or not.", Computed("field NVLINK_LINK_COUNT")),
    _row("nvlink", "nvlink_links_up", u.SMALL_COUNT, "NVLinks that are up, or asleep to save power.", Computed("field NVLINK_GET_STATE, else NvLinkState")),
    *(_row("nvlink", f"nvlink_bytes_total.{way}", u.TRAFFIC_KIB, "NVLink payload over all links.", Field(f"NVLINK_THROUGHPUT_DATA_{way.upper()}", _ALL_LINKS), by="direction")
      for way in ("tx", "rx")),
    *(_row("gpm", f"nvlink_wire_bytes_total.{way}", u.GPM_MIB_PER_SECOND, "NVLink traffic over all links, with packet headers.", Gpm(f"NVLINK_TOTAL_{way.upper()}_PER_SEC"), by="direction", exported=False)
      for way in ("tx", "rx")),
    *(_row("nvlink", f"nvlink_errors_total.{kind}", u.COUNT, "NVLink errors over all links.", Computed("fields NVLINK_ERROR_DL_*, else NVLINK_COUNT_*"), by="type")
      for kind in ("replay", "recovery", "crc", "receive")),
    _row("nvlink_links", "nvlink_link_up", u.FLAG, "Whether this NVLink is up, or asleep to save power.", Computed("field NVLINK_GET_STATE, else NvLinkState"), by="link"),
    _row("nvlink_links", "nvlink_link_bytes_total", u.TRAFFIC_KIB, "Payload on this NVLink.", Computed("fields NVLINK_THROUGHPUT_DATA_*"), by="link direction"),
    _row("nvlink_links", "nvlink_link_errors_total", u.COUNT, "Errors on this NVLink.", Computed("fields NVLINK_ERROR_DL_*, else NVLINK_COUNT_*"), by="link type"),
    _row("nvlink", "fabric_state", u.CODE, "Registration with the NVLink fabric: 1 not started, 2 in progress, 3 complete.", Computed("GpuFabricInfoV")),
    _row("nvlink", "fabric_ready", u.FLAG, "Whether registration with the NVLink fabric is complete and succeeded.", Computed("GpuFabricInfoV")),
    _row("nvlink", "fabric_health", u.CODE, "The GPU's health on the NVLink fabric: 1 healthy, 2 unhealthy, 3 limited capacity.", Computed("GpuFabricInfoV")),
    _row("nvlink", "fabric_health_mask", u.BITS, "The parts of that health, as NVML's bits. Absent where the fabric reports none.", Computed("GpuFabricInfoV")),

    _row("mig", "mig_slots", u.SMALL_COUNT, "How many of the smallest MIG instances fit on the GPU.", Computed("MaxMigDeviceCount"), exported=False, priority=CORE),

    _row("gpm", "gpm_supported", u.FLAG, "Whether the GPU has GPM, the source of the activity counters.", Computed("GpmQueryDeviceSupport"), exported=False),
    _row("gpm", "graphics_active_seconds_total", u.GPM_PERCENT, "Time in which the graphics or compute engine was active.", Gpm("GRAPHICS_UTIL")),
    _row("gpm", "sm_active_seconds_total", u.GPM_PERCENT, "Time in which an SM was busy, averaged over the SMs. Its rate is SM activity, from 0 to 1.", Gpm("SM_UTIL")),
    _row("gpm", "sm_occupancy_seconds_total", u.GPM_PERCENT, "Resident warps as a share of the maximum, summed over time. Its rate is SM occupancy, from 0 to 1.", Gpm("SM_OCCUPANCY")),
    *(_row("gpm", f"pipe_active_seconds_total.{pipe}", u.GPM_PERCENT, "Time in which this arithmetic pipe was active. Its rate is from 0 to 1.", Gpm(nvml), by="pipe")
      for pipe, nvml in _PIPES.items()),
    _row("gpm", "dram_active_seconds_total", u.GPM_PERCENT, "Memory bandwidth as a share of the maximum, summed over time. Its rate is from 0 to 1.", Gpm("DRAM_BW_UTIL")),

    *(_for_nvidia_smi(f"ecc_location_errors_total.{kind}.{span}.{location}", u.COUNT, "ECC errors in this location.", Call("MemoryErrorCounter", (nvml_kind, nvml_span, f"NVML_MEMORY_LOCATION_{location.upper()}")), by="type span location")
      for kind, nvml_kind in _ECC_TYPES.items() for span, nvml_span in _ECC_SPANS.items() for location in ALL_ECC_LOCATIONS),
    *(_for_nvidia_smi(f"sram_errors_total.{part}", u.COUNT, "Uncorrectable SRAM errors of this kind, or in this unit. Needs root.", Computed("SramEccErrorStatus"), by="span part")
      for part in SRAM_ERRORS),
    *(_for_nvidia_smi(f"remapped_rows_inactive.{cause}", u.SMALL_COUNT, "Row remaps that are recorded and not in effect.", Computed("RemappedRows_v2"), by="cause")
      for cause in ("correctable", "uncorrectable")),
    _for_nvidia_smi("encoder_average_fps", u.SMALL_COUNT, "Average frame rate of the encoder's sessions.", Call("EncoderStats", (), 1)),
    _for_nvidia_smi("encoder_average_latency_seconds", u.MICROSECONDS, "Average latency of the encoder.", Call("EncoderStats", (), 2)),
    _for_nvidia_smi("pcie_gpu_generation_max", u.LINK_SIZE, "Highest PCIe generation of the GPU alone.", Call("GpuMaxPcieLinkGeneration"), static=True),
    _for_nvidia_smi("fabric_clique_id", u.COUNT_32, "The group of GPUs on the NVLink fabric that can reach each other.", Computed("GpuFabricInfoV")),
    _for_nvidia_smi("gsp_enabled", u.FLAG, "Whether the GSP firmware is in use.", Call("GspFirmwareMode", (), 0), static=True),
    _for_nvidia_smi("gsp_enabled_by_default", u.FLAG, "Whether the GSP firmware is in use by default.", Call("GspFirmwareMode", (), 1), static=True),
    _for_nvidia_smi("c2c_enabled", u.FLAG, "Whether the chip-to-chip link to the CPU is on.", Call("C2cModeInfoV1", (), "isC2cEnabled"), static=True),
    _for_nvidia_smi("accounting_enabled", u.FLAG, "Whether the driver's accounting of processes is on.", Call("AccountingMode")),
    _for_nvidia_smi("accounting_buffer_processes", u.COUNT_32, "How many processes that accounting remembers.", Call("AccountingBufferSize"), static=True),
)
# fmt: on
