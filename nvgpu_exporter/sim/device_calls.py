"""The simulated calls that give a few numbers or words about one device."""

from __future__ import annotations

import ctypes
import uuid
from typing import Any

import pynvml as nvml

from ..catalogue import ALL_ECC_LOCATIONS, SRAM_ERRORS
from .abi import CallFailed, SimDevice, SimFunction, fill, gpu_number_of, handle_of, put, put_text
from .failing import with_failing_values

_U64 = ctypes.c_ulonglong
_SAMPLE_PERIOD_MICROSECONDS = 200_000
_ECC_LOCATION_NAMES = {number: name for name, number in ALL_ECC_LOCATIONS.items()}
_NOT_AVAILABLE = 2**32 - 1
_CLOCKS = ("graphics", "sm", "memory", "video")
_THRESHOLDS = ("shutdown", "slowdown", "memory_max", "gpu_max")


def _number(key: str, c_type: Any = ctypes.c_uint) -> SimFunction:
    return SimFunction("dp", lambda device, out: put(out, device.values[key], c_type))


def _numbers(count: int, values: Any) -> SimFunction:
    def body(device: SimDevice, *outs: int) -> None:
        for out, value in zip(outs, values(device.values), strict=True):
            put(out, value)

    return SimFunction("d" + "p" * count, body)


def _chosen(key: str, names: tuple[str, ...]) -> SimFunction:
    return SimFunction("dup", lambda device, choice, out: put(out, device.values[key][names[choice]]))


def _text(key: str) -> SimFunction:
    return SimFunction("dpu", lambda device, out, size: put_text(out, size, device.values[key]))


def _engine(key: str) -> SimFunction:
    return _numbers(2, lambda gpu: (gpu[key], _SAMPLE_PERIOD_MICROSECONDS))


def _name(device: SimDevice, out: int, size: int) -> None:
    mig = device.mig
    put_text(out, size, f"{device.gpu['name']} MIG {mig['profile']}" if mig else device.gpu["name"])


def _pci(device: SimDevice, out: int) -> None:
    gpu = device.gpu
    ids = {"pciDeviceId": gpu.get("pci_device_id", 0), "pciSubSystemId": gpu.get("pci_subsystem_id", 0)}
    fill(nvml.nvmlPciInfo_t, out, busId=gpu["pci_bus_id"][:31], **ids)


def _memory_parts(device: SimDevice) -> dict[str, int]:
    """A part that the machine lacks comes back as NVML's "not available"."""
    values = device.values
    parts = {part: values.get(f"memory_{part}", 2**64 - 1) for part in ("total", "free", "used")}
    if set(parts.values()) == {2**64 - 1}:
        raise CallFailed(nvml.NVML_ERROR_NOT_SUPPORTED)
    return parts


def _memory_v1(device: SimDevice, out: int) -> None:
    memory = fill(nvml.c_nvmlMemory_t, out, **_memory_parts(device))
    if "memory_used" in device.values:
        memory.used += device.values.get("memory_reserved", 0)


def _memory_v2(device: SimDevice, out: int) -> None:
    if nvml.c_nvmlMemory_v2_t.from_address(out).version != nvml.nvmlMemory_v2:
        raise CallFailed(nvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH)
    fill(nvml.c_nvmlMemory_v2_t, out, reserved=device.values["memory_reserved"], **_memory_parts(device))


def _bar1(device: SimDevice, out: int) -> None:
    total, used = device.values["bar1_total"], device.values["bar1_used"]
    fill(nvml.c_nvmlBAR1Memory_t, out, bar1Total=total, bar1Used=used, bar1Free=total - used)


def _utilization(device: SimDevice, out: int) -> None:
    fill(nvml.c_nvmlUtilization_t, out, gpu=device.gpu["utilization"], memory=device.gpu["memory_utilization"])


def _power(device: SimDevice, out: int) -> None:
    gpu = device.values
    key = next((key for key in ("power_usage", "power_average") if key in gpu), "power_instant")
    put(out, gpu[key])


def _ecc_total(device: SimDevice, kind: int, span: int, out: int) -> None:
    key = f"{('corrected', 'uncorrected')[kind]}.{('volatile', 'aggregate')[span]}"
    put(out, device.gpu["ecc_errors"][key], _U64)


def _ecc_location(device: SimDevice, kind: int, span: int, location: int, out: int) -> None:
    name = _ECC_LOCATION_NAMES[location]
    key = f"{('corrected', 'uncorrected')[kind]}.{('volatile', 'aggregate')[span]}.{name}"
    is_short = key.startswith("corrected.volatile.") and name in device.gpu.get("ecc_locations", {})
    put(out, device.gpu["ecc_locations"][name if is_short else key], _U64)


def _licence(device: SimDevice, out: int) -> None:
    features = fill(nvml.c_nvmlGridLicensableFeatures_v4_t, out, isGridLicenseSupported="vgpu_licensed" in device.gpu)
    if "vgpu_licensed" in device.gpu:
        features.licensableFeaturesCount = 1
        features.gridLicensableFeatures[0].featureEnabled = not device.gpu.get("vgpu_unrestricted")
        features.gridLicensableFeatures[0].featureState = device.gpu["vgpu_licensed"]


def _fabric(device: SimDevice, out: int) -> None:
    state, status = device.gpu["fabric"]
    fill(
        nvml.c_nvmlGpuFabricInfoV_t, out, state=state, status=status, healthMask=device.gpu.get("fabric_health_mask", 0)
    )
    fill(nvml.c_nvmlGpuFabricInfoV_t, out, cliqueId=device.gpu.get("fabric_clique_id", _NOT_AVAILABLE))
    cluster = uuid.UUID(device.gpu.get("fabric_cluster_uuid", "0" * 32)).bytes
    ctypes.memmove(out + nvml.c_nvmlGpuFabricInfoV_t.clusterUuid.offset, cluster, len(cluster))
    if ctypes.c_uint.from_address(out).value == nvml.nvmlGpuFabricInfo_v3:
        if "fabric_health" not in device.gpu:  # as drivers before 580 do
            raise CallFailed(nvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH)
        fill(nvml.c_nvmlGpuFabricInfo_v3_t, out, healthSummary=device.gpu["fabric_health"])


def _sram(device: SimDevice, out: int) -> None:
    counts = {member: device.gpu.get("sram_errors", {}).get(part, 2**64 - 1) for part, member in SRAM_ERRORS.items()}
    fill(nvml.c_nvmlEccSramErrorStatus_v1_t, out, bThresholdExceeded=device.gpu["sram_threshold_exceeded"], **counts)


def _remapped_rows_v2(device: SimDevice, out: int) -> None:
    correctable, uncorrectable, pending, failed = device.gpu["remapped_rows"]
    inactive = device.gpu["remapped_rows_inactive"]
    (ctypes.c_uint * 6).from_address(out)[:] = [correctable, inactive[0], uncorrectable, inactive[1], pending, failed]


def _encoder_stats(gpu: Any) -> list[int]:
    return [gpu["encoder_sessions"], *(gpu.get(f"encoder_{part}", _NOT_AVAILABLE) for part in ("fps", "latency"))]


def _repair(device: SimDevice, out: int) -> None:
    channel, tpc = device.gpu["repair_pending"]
    fill(nvml.c_nvmlRepairStatus_t, out, bChannelRepairPending=channel, bTpcRepairPending=tpc)


def _mig_slots(device: SimDevice, out: int) -> None:
    slots = [mig.get("slot", index) + 1 for index, mig in enumerate(device.gpu.get("mig_devices", []))]
    put(out, device.gpu.get("mig_slots", max([7, *slots]) if "mig_mode" in device.gpu else 0))


def _mig_handle(device: SimDevice, slot: int, out: int) -> None:
    device.mig_in(slot, nvml.NVML_ERROR_NOT_FOUND)
    put(out, handle_of(gpu_number_of(device.handle), slot), ctypes.c_void_p)


def _temperature(device: SimDevice, out: int) -> None:
    fill(nvml.c_nvmlTemperature_v1_t, out, temperature=device.gpu["temperature"])


def _margin(device: SimDevice, out: int) -> None:
    fill(nvml.c_nvmlMarginTemperature_v1_t, out, marginTemperature=device.gpu["temperature_margin"])


def _attributes(device: SimDevice, out: int) -> None:
    fill(nvml.c_nvmlDeviceAttributes, out, gpuInstanceSliceCount=device.values["slices"])


_GETTERS = {
    "UUID": _text("uuid"),
    "Name": SimFunction("dpu", _name),
    "BoardPartNumber": _text("part_number"),
    "Serial": _text("serial"),
    "VbiosVersion": _text("vbios_version"),
    "MinorNumber": _number("minor_number"),
    "PciInfo_v3": SimFunction("dp", _pci),
    "Architecture": _number("architecture"),
    "CudaComputeCapability": _numbers(2, lambda gpu: gpu["compute_capability"]),
    "VirtualizationMode": _number("virtualization"),
    "DriverModel_v2": _numbers(2, lambda gpu: gpu["driver_model"]),
    "GpuUptime_v1": _number("uptime_seconds"),
    "ComputeMode": _number("compute_mode"),
    "PersistenceMode": _number("persistence_mode"),
    "DisplayMode": _number("display_attached"),
    "DisplayActive": _number("display_active"),
    "MigMode": _numbers(2, lambda gpu: gpu["mig_mode"]),
    "EccMode": _numbers(2, lambda gpu: gpu["ecc_mode"]),
    "GridLicensableFeatures_v4": SimFunction("dp", _licence),
    "MemoryInfo": SimFunction("dp", _memory_v1),
    "MemoryInfo_v2": SimFunction("dp", _memory_v2),
    "BAR1MemoryInfo": SimFunction("dp", _bar1),
    "UtilizationRates": SimFunction("dp", _utilization),
    "EncoderUtilization": _engine("encoder_utilization"),
    "DecoderUtilization": _engine("decoder_utilization"),
    "JpgUtilization": _engine("jpeg_utilization"),
    "OfaUtilization": _engine("ofa_utilization"),
    "EncoderStats": _numbers(3, _encoder_stats),
    "PowerUsage": SimFunction("dp", _power),
    "EnforcedPowerLimit": _number("power_limit"),
    "PowerManagementLimit": _number("power_requested_limit"),
    "PowerManagementDefaultLimit": _number("power_default_limit"),
    "PowerManagementLimitConstraints": _numbers(2, lambda gpu: (gpu["power_min_limit"], gpu["power_max_limit"])),
    "TotalEnergyConsumption": _number("energy", _U64),
    "PerformanceState": _number("performance_state"),
    "Temperature": SimFunction("dup", lambda device, sensor, out: put(out, device.gpu["temperature"])),
    "TemperatureV": SimFunction("dp", _temperature),
    "MarginTemperature": SimFunction("dp", _margin),
    "TemperatureThreshold": _chosen("thresholds", _THRESHOLDS),
    "NumFans": _numbers(1, lambda gpu: [len(gpu.get("fans", []))]),
    "FanSpeed": _numbers(1, lambda gpu: [gpu["fans"][0]]),
    "FanSpeed_v2": SimFunction("dup", lambda device, fan, out: put(out, device.gpu["fans"][fan])),
    "ClockInfo": _chosen("clocks", _CLOCKS),
    "MaxClockInfo": _chosen("max_clocks", _CLOCKS),
    "CurrentClocksEventReasons": _number("clock_events", _U64),
    "CurrentClocksThrottleReasons": _number("clock_events", _U64),
    "SupportedClocksEventReasons": _number("clock_events_supported", _U64),
    "SupportedClocksThrottleReasons": _number("clock_events_supported", _U64),
    "CurrPcieLinkGeneration": _number("pcie_generation"),
    "MaxPcieLinkGeneration": _number("pcie_generation_max"),
    "CurrPcieLinkWidth": _number("pcie_width"),
    "MaxPcieLinkWidth": _number("pcie_width_max"),
    "PcieReplayCounter": _number("pcie_replays"),
    "PcieThroughput": _chosen("pcie_throughput", ("tx", "rx")),
    "TotalEccErrors": SimFunction("duup", _ecc_total),
    "MemoryErrorCounter": SimFunction("duuup", _ecc_location),
    "RemappedRows": _numbers(4, lambda gpu: gpu["remapped_rows"]),
    "RetiredPagesPendingStatus": _number("retirement_pending"),
    "RemappedRows_v2": SimFunction("dp", _remapped_rows_v2),
    "GpuMaxPcieLinkGeneration": _number("pcie_gpu_generation_max"),
    "GspFirmwareMode": _numbers(2, lambda gpu: gpu["gsp_mode"]),
    "C2cModeInfoV": _number("c2c_mode"),
    "AccountingMode": _number("accounting_mode"),
    "AccountingBufferSize": _number("accounting_buffer_size"),
    "SramEccErrorStatus": SimFunction("dp", _sram),
    "RepairStatus": SimFunction("dp", _repair),
    "UnrepairableMemoryFlag_v1": _number("memory_unrepairable"),  # as nvml.h lays it out
    "NvLinkState": SimFunction("dup", lambda device, link, out: put(out, device.gpu["nvlink_states"][link] != 0)),
    "GpuFabricInfoV": SimFunction("dp", _fabric),
    "MaxMigDeviceCount": SimFunction("dp", _mig_slots),
    "MigDeviceHandleByIndex": SimFunction("dup", _mig_handle),
    "GpuInstanceId": _number("gpu_instance"),
    "ComputeInstanceId": _number("compute_instance"),
    "Attributes_v2": SimFunction("dp", _attributes),
}
FUNCTIONS = {f"nvmlDeviceGet{name}": with_failing_values(function) for name, function in _GETTERS.items()}
