"""What nvidia-smi shows, by our keys and in our units. It shares no table with `sim.capture`, so each checks the other."""

# ruff: noqa: E501

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple
from xml.etree.ElementTree import Element, fromstring

MIB = 2**20
NOT_AVAILABLE = "N/A"
NO_VALUE = re.compile(r"N/A|\[?(Not Supported|Unknown Error|Insufficient Permissions|GPU is lost)\]?")
_UNITS = {"": 1, "x": 1, "C": 1, "W": 1, "%": 0.01, "MiB": MIB, "MHz": 1e6, "us": 1e-6, "KiB": 1024}
_FLAG = {"Enabled": 1, "Disabled": 0, "Yes": 1, "No": 0, "Active": 1, "Not Active": 0}


def _number(text: str) -> float | None:
    match = re.fullmatch(r"P?(-?\d+(?:\.\d+)?) ?(\S*)", text)
    return float(match[1]) * _UNITS[match[2]] if match and match[2] in _UNITS else None


class Place(NamedTuple):
    """Where the report has a value, and how to read it."""

    paths: str
    """Separated by spaces, for the schemas of different drivers. The first that has a value counts."""
    parse: Callable[[str], float | str | None] = _number
    slack: float = 0
    """How far rounding, or movement between two looks, may take a true reading outside what was shown."""


def _codes(*words: str) -> Callable[[str], int | None]:
    return {word: code for code, word in enumerate(words) if word}.get


def _power(*names: str, slack: float = 0.01) -> Place:
    sections = ("gpu_power_readings", "gpu_power_readings/gpu_ceiling_power_limit", "power_readings")
    return Place(" ".join(f"{section}/{name}" for name in names for section in sections), slack=slack)


def _reason(name: str) -> Place:
    return Place(
        " ".join(f"clocks_{word}_reasons/clocks_{word}_reason_{name}" for word in ("event", "throttle")), _FLAG.get
    )


_LINK = "pci/pci_gpu_link_info"
_CLOCKS = {"graphics": "graphics", "sm": "sm", "memory": "mem", "video": "video"}
_THRESHOLDS = {"shutdown": "max", "slowdown": "slow", "gpu_max": "max_gpu", "memory_max": "max_mem"}
_ENGINES = {"": "gpu", "memory_": "memory", "encoder_": "encoder", "decoder_": "decoder", "jpeg_": "jpeg", "optical_flow_": "ofa"}  # fmt: skip
_REASONS = ("gpu_idle", "applications_clocks_setting", "sw_power_cap", "hw_slowdown", "sync_boost", "sw_thermal_slowdown",
            "hw_thermal_slowdown", "hw_power_brake_slowdown", "board_limit", "reliability")  # fmt: skip
_TIMES_HELD = {"sw_power_cap": "sw_power_cap", "sync_boost": "sync_boost", "sw_thermal_slowdown": "sw_therm_slowdown",
               "hw_thermal_slowdown": "hw_therm_slowdown", "hw_power_brake_slowdown": "hw_power_brake"}  # fmt: skip

_DRIVER = {
    "driver_version": Place("driver_version kmd_version", lambda text: text.split()[0]),
    "cuda_version": Place("cuda_version", lambda text: text.split()[0]),
}
MEMORY = {
    **{f"memory_{part}_bytes": Place(f"fb_memory_usage/{part}", slack=MIB) for part in ("total", "used", "free", "reserved")},
    **{f"bar1_memory_{part}_bytes": Place(f"bar1_memory_usage/{part}", slack=MIB) for part in ("total", "used")},
}  # fmt: skip

# fmt: off
PLACES = {
    "name": Place("product_name", str),
    "minor_number": Place("minor_number"),
    "pci_bus_id": Place("pci/pci_bus_id", lambda text: text.zfill(16)),
    "pci_device_id": Place("pci/pci_device_id", "0x{}".format),
    "pci_subsystem_id": Place("pci/pci_sub_system_id", "0x{:0>8}".format),
    "serial": Place("serial", str),
    "part_number": Place("board_part_number", str),
    "vbios_version": Place("vbios_version", str),
    "architecture": Place("product_architecture", str),
    "virtualization": Place("gpu_virtualization_mode/virtualization_mode", lambda text: text.lower().replace("-", "").replace(" ", "_")),
    "driver_model": Place("driver_model/current_dm", str),
    "driver_model_pending": Place("driver_model/pending_dm", str),
    "compute_mode": Place("compute_mode", _codes("Default", "Exclusive_Thread", "Prohibited", "Exclusive_Process")),
    "persistence_mode_enabled": Place("persistence_mode", _FLAG.get),
    **{f"{mode}_mode_{ours}": Place(f"{mode}_mode/{theirs}_{mode}", _FLAG.get)
       for mode in ("mig", "ecc") for ours, theirs in (("enabled", "current"), ("pending", "pending"))},
    "display_attached": Place("display_attached display_mode", _FLAG.get),
    "display_active": Place("display_active", _FLAG.get),
    "vgpu_licensed": Place("vgpu_software_licensed_product/license_status", lambda text: int(text.startswith("Licensed"))),
    **MEMORY,
    **{f"{ours}utilization_ratio": Place(f"utilization/{theirs}_util", slack=0.03) for ours, theirs in _ENGINES.items()},
    "encoder_sessions": Place("encoder_stats/session_count"),
    "power_watts": _power("power_draw", "average_power_draw", "instant_power_draw", slack=3),
    "power_average_watts": _power("average_power_draw", slack=3),
    "power_instant_watts": _power("instant_power_draw", slack=3),
    "power_limit_watts": _power("current_power_limit", "enforced_power_limit"),
    "power_requested_limit_watts": _power("requested_power_limit", "power_limit"),
    **{f"power_{end}_limit_watts": _power(f"{end}_power_limit") for end in ("default", "min", "max")},
    "performance_state": Place("performance_state"),
    "temperature_celsius": Place("temperature/gpu_temp", slack=1),
    "memory_temperature_celsius": Place("temperature/memory_temp", slack=1),
    "temperature_margin_celsius": Place("temperature/gpu_temp_tlimit", slack=1),
    **{f"temperature_threshold_celsius.{ours}": Place(f"temperature/gpu_temp_{theirs}_threshold") for ours, theirs in _THRESHOLDS.items()},
    **{f"temperature_margin_threshold_celsius.{ours}": Place(f"temperature/gpu_temp_{theirs}_tlimit_threshold") for ours, theirs in _THRESHOLDS.items()},
    "fan_speed_ratio.0": Place("fan_speed", slack=0.01),
    **{f"clock_hertz.{ours}": Place(f"clocks/{theirs}_clock") for ours, theirs in _CLOCKS.items()},
    **{f"clock_max_hertz.{ours}": Place(f"max_clocks/{theirs}_clock") for ours, theirs in _CLOCKS.items()},
    **{f"clock_event_active.{name}": _reason(name) for name in _REASONS},
    "clock_event_active.display_clock_setting": _reason("display_clocks_setting"),
    **{f"clock_event_seconds_total.{ours}": Place(f"clocks_event_reasons_counters/clocks_event_reasons_counters_{theirs}", slack=1e-6)
       for ours, theirs in _TIMES_HELD.items()},
    "pcie_link_generation": Place(f"{_LINK}/pcie_gen/current_link_gen"),
    "pcie_link_generation_max": Place(f"{_LINK}/pcie_gen/max_link_gen"),
    "pcie_link_width": Place(f"{_LINK}/link_widths/current_link_width"),
    "pcie_link_width_max": Place(f"{_LINK}/link_widths/max_link_width"),
    "pcie_replays_total": Place("pci/replay_counter"),
    "ecc_corrected_errors_total.l1_cache": Place("ecc_errors/volatile/single_bit/l1_cache"),
    "ecc_corrected_errors_total.l2_cache": Place("ecc_errors/volatile/single_bit/l2_cache"),
    "ecc_corrected_errors_total.device_memory": Place("ecc_errors/volatile/single_bit/device_memory ecc_errors/volatile/dram_correctable"),
    "remapped_rows_total.correctable": Place("remapped_rows/remapped_row_corr"),
    "remapped_rows_total.uncorrectable": Place("remapped_rows/remapped_row_unc"),
    "row_remap_pending": Place("remapped_rows/remapped_row_pending", _FLAG.get),
    "row_remap_failed": Place("remapped_rows/remapped_row_failure", _FLAG.get),
    "retired_pages_total.single_bit": Place("retired_pages/multiple_single_bit_retirement/retired_count"),
    "retired_pages_total.double_bit": Place("retired_pages/double_bit_retirement/retired_count"),
    "page_retirement_pending": Place("retired_pages/pending_retirement retired_pages/pending_blacklist", _FLAG.get),
    "recovery_action": Place("gpu_recovery_action", _codes("None", "Reset", "Reboot", "Drain P2P", "Drain and Reset")),
    **{name: Place(f"gpu_reset_status/{name}", _FLAG.get) for name in ("reset_required", "drain_and_reset_recommended")},
    "sram_threshold_exceeded": Place("ecc_errors/aggregate/sram_threshold_exceeded", _FLAG.get),
    "memory_unrepairable": Place("ecc_errors/unrepairable_memory", _FLAG.get),
    **{f"repair_pending.{part}": Place(f"ecc_errors/{part}_repair_pending", _FLAG.get) for part in ("channel", "tpc")},
    "vgpu_license_missing": Place("vgpu_software_licensed_product/license_status", lambda text: int(text.startswith("Unlicensed"))),
    "fabric_health": Place("fabric/health/summary", _codes("", "Healthy", "Unhealthy", "Limited Capacity")),
    "fabric_state": Place("fabric/state", _codes("", "Not Started", "In Progress", "Completed")),
}
# fmt: on


TAGS = frozenset(
    {path.rpartition("/")[2] for place in (*_DRIVER.values(), *PLACES.values()) for path in place.paths.split()}
    | {"status"}
)
"""Those whose text is compared."""


class Shown(NamedTuple):
    """A value in the report. What the report does not mention has none."""

    value: float | str
    """NOT_AVAILABLE where nvidia-smi says so."""
    slack: float = 0


def _at(element: Element, places: dict[str, Place]) -> Iterator[tuple[str, Shown]]:
    for key, place in places.items():
        texts = [text.strip() for text in map(element.findtext, place.paths.split()) if text]
        values = [place.parse(text) for text in texts if not NO_VALUE.fullmatch(text)]
        if known := [value for value in values if value is not None]:
            yield key, Shown(known[0], place.slack)
        elif texts and not values:
            yield key, Shown(NOT_AVAILABLE)


def _ecc_totals(gpu: Element) -> Iterator[tuple[str, Shown]]:
    for span in ("volatile", "aggregate"):
        for kind, bits, word in (("corrected", "single", "correctable"), ("uncorrected", "double", "uncorrectable")):
            parts = [part for part in gpu.iterfind(f"ecc_errors/{span}/*") if re.match(f"[sd]ram_{word}", part.tag) and not len(part)]  # fmt: skip
            counts = [_number(part.text or "") for part in parts or gpu.iterfind(f"ecc_errors/{span}/{bits}_bit/total")]
            if known := [count for count in counts if count is not None]:
                yield f"ecc_errors_total.{kind}.{span}", Shown(sum(known))


def _gpu(gpu: Element) -> Iterator[tuple[str, Shown]]:
    yield from _at(gpu, PLACES)
    yield from _ecc_totals(gpu)
    if gpu.findtext("fabric/state") == "Completed":
        yield "fabric_ready", Shown(int(gpu.findtext("fabric/status") == "Success"))
    for device in gpu.iterfind("mig_devices/mig_device"):
        instance = device.findtext("gpu_instance_id")
        yield f"MIG {instance}: compute instance {device.findtext('compute_instance_id')}", Shown(1)
        yield from ((f"MIG {instance}: {key}", shown) for key, shown in _at(device, MEMORY))
    for process in gpu.iterfind("processes/process_info"):
        yield from _at(process, {f"memory of pid {process.findtext('pid')}": Place("used_memory", slack=MIB)})


def shown_in(xml: str) -> dict[str, dict[str, Shown]]:
    """By UUID and key. Each GPU also has the driver's versions."""
    report = fromstring(xml)
    return {gpu.findtext("uuid") or "": dict([*_at(report, _DRIVER), *_gpu(gpu)]) for gpu in report.iterfind("gpu")}
