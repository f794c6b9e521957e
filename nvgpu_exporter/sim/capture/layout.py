"""Where a report keeps each of a GPU's values. In a path, the XML names come before the text form's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from ...catalogue import ALL_ECC_LOCATIONS, CLOCK_EVENT_BITS
from . import values as v


class At(NamedTuple):
    """The path of one value in a report, and the parser for its text."""

    path: str
    parse: v.Parser[Any]


Layout = At | list[At] | Mapping[str, "Layout"]


def read(section: Element, layout: Layout) -> Any:
    """A list is what one NVML call returns, so it is whole or None. A mapping keeps the keys that have values."""
    if isinstance(layout, At):
        return v.first(section, *layout)
    if isinstance(layout, list):
        items = [read(section, item) for item in layout]
        return None if None in items else items
    return {key: value for key, item in layout.items() if (value := read(section, item)) is not None} or None


def error_codes(section: Element, layout: Mapping[str, Layout]) -> dict[str, int]:
    """NVML's return code for each key whose field shows an error and no value, as `SimGpu.failing` has them."""
    codes: dict[str, int] = {}
    for key, item in layout.items():
        if isinstance(item, Mapping):
            codes |= {f"{key}/{inner}": code for inner, code in error_codes(section, item).items()}
        elif read(section, item) is None:
            paths = " ".join(at.path for at in (item if isinstance(item, list) else [item]))
            if code := v.first(section, paths, v.error_code):
                codes[key] = code
    return codes


_POWER = "gpu_power_readings|power_readings"
_LINK = "pci/pci_gpu_link_info|gpu_link_info"
REASONS = "clocks_event_reasons|clocks_throttle_reasons"
_LICENCE = "vgpu_software_licensed_product|grid_licensed_product/license_status"
_SRAM_UNITS = {"l2": "l2", "sm": "sm", "mcu": "microcontroller", "pcie": "pcie", "other": "other"}
_ARCHITECTURE = v.one_of(
    kepler=2, maxwell=3, pascal=4, volta=5, turing=6, ampere=7, ada_lovelace=8, ada=8, hopper=9, blackwell=10, rubin=13
)
_RECOVERY_ACTION = v.one_of(
    none=0, reset=1, gpu_reset=1, reboot=2, node_reboot=2, drain_p2p=3, drain_and_reset=4, recover_imex_domain=5,
    bus_reset=6, system_reboot=7,
)  # fmt: skip
_UNKNOWN_RECOVERY_ACTION = 255
_OTHER_REASON_NAMES = {
    "gpu_idle": ("idle",),
    "applications_clocks_setting": ("user_defined_clocks",),
    "display_clock_setting": ("display_clocks_setting",),
}


def _recovery_action(text: str) -> int | None:
    """A word of a later driver still asks for something, so it must not read as if there were no such field."""
    code = _RECOVERY_ACTION(text)
    return _UNKNOWN_RECOVERY_ACTION if code is None and v.is_value(text) else code


def _mode(section: str, suffix: str, parse: v.Parser[int] = v.flag) -> list[At]:
    return [At(f"{section}/{when}_{suffix}|{when}", parse) for when in ("current", "pending")]


def _clocks(section: str) -> Layout:
    names = {"graphics": "graphics_clock", "sm": "sm_clock", "memory": "mem_clock", "video": "video_clock"}
    return {clock: At(f"{section}/{name}|{clock}", v.megahertz) for clock, name in names.items()}


def _temperature(names: str) -> At:
    return At(f"temperature/{names}", v.celsius)


def _margin_threshold(xml_name: str, text_name: str) -> At:
    return _temperature(
        f"gpu_temp_{xml_name}_tlimit_threshold|{text_name}_t_limit_temp|{text_name}_t_limit_temp_specification"
    )


def _event_time(xml_name: str, text_name: str) -> At:
    return At(f"clocks_event_reasons_counters/clocks_event_reasons_counters_{xml_name}|{text_name}", v.nanoseconds)


def _power_limit(names: str) -> At:
    return At(f"{_POWER}/{names} {_POWER}/gpu_ceiling_power_limit/{names}", v.milliwatts)


def _ecc_location(kind: str, span: str, location: str) -> At:
    """Up to Volta a report has a section for single and one for double bits. Later ones have DRAM and SRAM."""
    bits, ending = ("single_bit", "correctable") if kind == "corrected" else ("double_bit", "uncorrectable")
    memory = "dram" if location == "device_memory" else location
    return At(f"ecc_errors/{span}/{bits}/{location} ecc_errors/{span}/{memory}_{ending}", v.long_count)


def _reason(reason: str) -> At:
    prefixes = ("clocks_event_reason_", "clocks_throttle_reason_", "")
    names = "|".join(prefix + name for prefix in prefixes for name in (reason, *_OTHER_REASON_NAMES.get(reason, ())))
    return At(f"{REASONS}/{names} {REASONS}/hw_slowdown/{names}", v.flag)


CLOCK_EVENTS = {reason: _reason(reason) for reason in CLOCK_EVENT_BITS}

_MEMORY = {
    **{
        f"memory_{part}": At(f"fb_memory_usage|shared_fb_memory_usage|memory_usage/{part}", v.memory_bytes)
        for part in ("total", "reserved", "used", "free")
    },
    **{
        f"bar1_{part}": At(f"bar1_memory_usage|shared_bar1_memory|bar1_memory/{part}", v.memory_bytes)
        for part in ("total", "used")
    },
}

INSTANCE_IDS = {
    "gpu_instance": At("gpu_instance_id", v.count),
    "compute_instance": At("compute_instance_id", v.count),
}

MIG_DEVICE = {**INSTANCE_IDS, **_MEMORY}

GPU: Mapping[str, Layout] = {
    "uuid": At("uuid|gpu_uuid", v.words),
    "name": At("product_name", v.words),
    "minor_number": At("minor_number", v.count),
    "serial": At("serial|serial_number", v.words),
    "part_number": At("board_part_number", v.words),
    "vbios_version": At("vbios_version", v.words),
    "pci_bus_id": At("pci/pci_bus_id|bus_id", v.bus_id),
    "pci_device_id": At("pci/pci_device_id|device_id", v.pci_id),
    "pci_subsystem_id": At("pci/pci_sub_system_id|sub_system_id", v.pci_id),
    "architecture": At("product_architecture", _ARCHITECTURE),
    "virtualization": At(
        "gpu_virtualization_mode/virtualization_mode",
        v.one_of(none=0, pass_through=1, vgpu=2, host_vgpu=3, host_vsga=4),
    ),
    "driver_model": _mode("driver_model", "dm", v.one_of(wddm=0, tcc=1, mcdm=2)),
    "compute_mode": At("compute_mode", v.one_of(default=0, exclusive_thread=1, prohibited=2, exclusive_process=3)),
    "persistence_mode": At("persistence_mode", v.flag),
    "display_attached": At("display_attached|display_mode", v.flag),
    "display_active": At("display_active", v.flag),
    "mig_mode": _mode("mig_mode", "mig"),
    "ecc_mode": _mode("ecc_mode", "ecc"),
    "vgpu_licensed": At(_LICENCE, v.one_of(licensed=1, unlicensed=0)),
    "vgpu_unrestricted": At(_LICENCE, lambda text: 1 if "(unrestricted)" in text.lower() else None),
    **_MEMORY,
    "utilization": At("utilization/gpu_util|gpu", v.percent),
    **{
        f"{engine}_utilization": At(f"utilization/{engine}_util|{engine}", v.percent)
        for engine in ("memory", "encoder", "decoder", "jpeg", "ofa")
    },
    "encoder_sessions": At("encoder_stats/session_count|active_sessions", v.count),
    "encoder_fps": At("encoder_stats/average_fps", v.count),
    "encoder_latency": At("encoder_stats/average_latency", v.count),
    "accounting_mode": At("accounting_mode", v.flag),
    "accounting_buffer_size": At("accounting_mode_buffer_size", v.count),
    "c2c_mode": At("c2c_mode|gpu_c2c_mode", v.flag),
    "fabric_clique_id": At("fabric/cliqueId|cliqueid", v.count),
    "fabric_cluster_uuid": At("fabric/clusterUuid|clusteruuid", v.plain_uuid),
    "pcie_gpu_generation_max": At(f"{_LINK}/pcie_gen|pcie_generation/max_device_link_gen|device_max", v.count),
    "power_usage": At(f"{_POWER}/power_draw", v.milliwatts),
    "power_average": At(f"{_POWER}/average_power_draw", v.milliwatts),
    "power_instant": At(f"{_POWER}/instant_power_draw|instantaneous_power_draw", v.milliwatts),
    "power_limit": _power_limit("current_power_limit|enforced_power_limit"),
    "power_requested_limit": _power_limit("requested_power_limit|power_limit"),
    **{f"power_{end}_limit": _power_limit(f"{end}_power_limit") for end in ("default", "min", "max")},
    "performance_state": At("performance_state", v.performance_state),
    "temperature": _temperature("gpu_temp|gpu_current_temp|gpu"),
    "memory_temperature": _temperature("memory_temp|memory_current_temp"),
    "temperature_margin": _temperature("gpu_temp_tlimit|gpu_t_limit_temp|gpu_current_t_limit_temp"),
    "thresholds": {
        "shutdown": _temperature("gpu_temp_max_threshold|gpu_shutdown_temp"),
        "slowdown": _temperature("gpu_temp_slow_threshold|gpu_slowdown_temp"),
        "gpu_max": _temperature("gpu_temp_max_gpu_threshold|gpu_max_operating_temp"),
        "memory_max": _temperature("gpu_temp_max_mem_threshold|memory_max_operating_temp"),
    },
    "margin_thresholds": {
        "shutdown": _margin_threshold("max", "gpu_shutdown"),
        "slowdown": _margin_threshold("slow", "gpu_slowdown"),
        "gpu_max": _margin_threshold("max_gpu", "gpu_max_operating"),
        "memory_max": _margin_threshold("max_mem", "memory_max_operating"),
    },
    "fans": [At("fan_speed", v.percent)],
    "clocks": _clocks("clocks"),
    "max_clocks": _clocks("max_clocks"),
    "clock_event_nanoseconds": {
        "sw_power_cap": _event_time("sw_power_cap", "sw_power_capping"),
        "sync_boost": _event_time("sync_boost", "sync_boost"),
        "sw_thermal_slowdown": _event_time("sw_therm_slowdown", "sw_thermal_slowdown"),
        "hw_thermal_slowdown": _event_time("hw_therm_slowdown", "hw_thermal_slowdown"),
        "hw_power_brake_slowdown": _event_time("hw_power_brake", "hw_power_braking"),
    },
    "pcie_generation": At(f"{_LINK}/pcie_gen|pcie_generation/current_link_gen|current", v.count),
    "pcie_generation_max": At(f"{_LINK}/pcie_gen|pcie_generation/max_link_gen|max", v.count),
    "pcie_width": At(f"{_LINK}/link_widths|link_width/current_link_width|current", v.lanes),
    "pcie_width_max": At(f"{_LINK}/link_widths|link_width/max_link_width|max", v.lanes),
    "pcie_replays": At("pci/replay_counter|replays_since_reset", v.count),
    "pcie_throughput": {way: At(f"pci/{way}_util|{way}_throughput", v.kilobytes_per_second) for way in ("tx", "rx")},
    "ecc_locations": {
        # The short keys are for what is corrected and volatile.
        f"{kind}.{span}.{location}".removeprefix("corrected.volatile."): _ecc_location(kind, span, location)
        for kind in ("corrected", "uncorrected")
        for span in ("volatile", "aggregate")
        for location in ALL_ECC_LOCATIONS
    },
    "sram_errors": {
        **{
            f"{span}.{code}": At(f"ecc_errors/{span}/sram_uncorrectable_{names}", v.long_count)
            for span in ("volatile", "aggregate")
            for code, names in (("parity", "parity"), ("secded", "secded|sram_uncorrectable_sec_ded"))
        },
        **{
            f"aggregate.{unit}": At(f"ecc_errors/aggregate_uncorrectable_sram_sources/sram_{name}", v.long_count)
            for unit, name in _SRAM_UNITS.items()
        },
    },
    "retired_pages": {
        cause: At(f"retired_pages/{xml_name}/retired_count retired_pages/{cause}_ecc", v.count)
        for cause, xml_name in (
            ("single_bit", "multiple_single_bit_retirement"),
            ("double_bit", "double_bit_retirement"),
        )
    },
    "remapped_rows": [
        At("remapped_rows/remapped_row_corr|correctable_error", v.count),
        At("remapped_rows/remapped_row_unc|uncorrectable_error", v.count),
        At("remapped_rows/remapped_row_pending|pending", v.flag),
        At("remapped_rows/remapped_row_failure|remapping_failure_occurred", v.flag),
    ],
    "retirement_pending": At(
        "retired_pages/pending_retirement|pending_blacklist|pending_page_blacklist|pending", v.flag
    ),
    "recovery_action": At("gpu_recovery_action", _recovery_action),
    **{name: At(f"gpu_reset_status/{name}", v.flag) for name in ("reset_required", "drain_and_reset_recommended")},
    "sram_threshold_exceeded": At("ecc_errors/aggregate/sram_threshold_exceeded", v.flag),
    "memory_unrepairable": At("ecc_errors/unrepairable_memory", v.flag),
    "fabric_health": At("fabric/health/summary", v.one_of(healthy=1, unhealthy=2, limited_capacity=3)),
}

REPAIRS = {part: At(f"ecc_errors/{part}_repair_pending", v.flag) for part in ("channel", "tpc")}

_TRUE_OR_FALSE = v.one_of(true=1, false=2)
FABRIC_HEALTH = {
    "degraded_bandwidth": At("fabric/health/bandwidth", v.one_of(degraded=1, full=2)),
    "route_recovery": At("fabric/health/route_recovery_in_progress", _TRUE_OR_FALSE),
    "route_unhealthy": At("fabric/health/route_unhealthy", _TRUE_OR_FALSE),
    "access_timeout_recovery": At("fabric/health/access_timeout_recovery", _TRUE_OR_FALSE),
    # Which kind of wrong configuration it is makes no difference to the verdict.
    "incorrect_configuration": At(
        "fabric/health/incorrect_configuration",
        lambda text: None if not v.is_value(text) else 1 if v.snake_case(text) in ("none", "false") else 2,
    ),
}
