"""The demo's node: eight GPUs on which every kind of reading appears somewhere."""

from __future__ import annotations

import hashlib
import math
import uuid

from ..catalogue import ALL_ECC_LOCATIONS, CLOCK_EVENT_BITS, SRAM_ERRORS
from ..model.raw import XidEvent
from .machine import Machine, SimGpu, SimLoad, SimMigDevice, SimProcess

MIB = 2**20
_TOTAL_MIB, _RESERVED_MIB = 81559, 479
_PCI_BUSES = (0x18, 0x2A, 0x3A, 0x5D, 0x9A, 0xAB, 0xBA, 0xDB)
_SW_POWER_CAP, _GPU_IDLE = CLOCK_EVENT_BITS["sw_power_cap"], CLOCK_EVENT_BITS["gpu_idle"]
_TRAINING = {
    "GRAPHICS_UTIL": 99.0,
    "SM_UTIL": 93.0,
    "SM_OCCUPANCY": 41.0,
    "ANY_TENSOR_UTIL": 62.0,
    "DRAM_BW_UTIL": 48.0,
    "FP64_UTIL": 0.2,
    "FP32_UTIL": 9.0,
    "FP16_UTIL": 3.0,
    "PCIE_TX_PER_SEC": 420.0,
    "PCIE_RX_PER_SEC": 1900.0,
}
_INFERENCE = _TRAINING | {"SM_UTIL": 71.0, "SM_OCCUPANCY": 24.0, "ANY_TENSOR_UTIL": 31.0, "DRAM_BW_UTIL": 74.0}
_NVLINK = {"NVLINK_TOTAL_TX_PER_SEC": 118_000.0, "NVLINK_TOTAL_RX_PER_SEC": 117_000.0}  # MIG switches it off


def demo_machine(node: str) -> Machine:
    gpus = [_training(node, index) for index in range(4)]
    gpus += [_inference(node), _idle_notebook(node), _with_mig(node), _shared(node)]
    return {"driver_version": "590.48.01", "cuda_version": 13010, "gpus": gpus}


def demo_history(node: str, start_unix_seconds: float) -> XidEvent:
    """A page fault in somebody's program an hour ago, which left the GPU healthy."""
    return XidEvent(31, 1, start_unix_seconds - 3600, "xid_events", f"GPU-{_id(node, 7)}", _pci_bus_id(7))


def _pci_bus_id(index: int) -> str:
    return f"00000000:{_PCI_BUSES[index]:02X}:00.0"


def _id(node: str, part: object) -> uuid.UUID:
    return uuid.UUID(bytes=hashlib.sha256(f"{node}/{part}".encode()).digest()[:16])


def _load(mean: float, swing: float, period_seconds: float, index: int) -> SimLoad:
    return {"mean": mean, "swing": swing, "period_seconds": period_seconds, "phase": index * math.tau / 11}


def _process(pid: int, mib: int, share: float, **owner: str) -> SimProcess:
    return {"pid": pid, "kinds": ["compute"], "memory_bytes": mib * MIB, "utilization_share": share, "owner": owner}


def _pod(namespace: str, pod: str, container: str) -> dict[str, str]:
    return {"namespace": namespace, "pod": pod, "container": container}


def _by_location(*locations: str) -> dict[str, int]:
    spans = (f"{kind}.{span}" for kind in ("corrected", "uncorrected") for span in ("volatile", "aggregate"))
    return {f"{span}.{location}": 0 for span in spans for location in locations}


def _h100(node: str, index: int, load: SimLoad, processes: list[SimProcess]) -> SimGpu:
    used_mib = sum(process["memory_bytes"] for process in processes) // MIB + 4
    clock_events = (
        "gpu_idle",
        "sw_power_cap",
        "sync_boost",
        "sw_thermal_slowdown",
        "hw_thermal_slowdown",
        "hw_power_brake_slowdown",
        "board_limit",
        "reliability",
        "thermal",
    )
    # fmt: off
    return {
        "uuid": f"GPU-{_id(node, index)}", "name": "NVIDIA H100 80GB HBM3", "minor_number": index,
        "serial": str(1650000000000 + _id(node, index).int % 10**10), "vbios_version": "96.00.A5.00.01",
        "part_number": "692-2G520-0200-000",
        "pci_bus_id": _pci_bus_id(index), "pci_device_id": 0x233010DE,
        "pci_subsystem_id": 0x16C110DE, "architecture": 9, "compute_capability": [9, 0], "virtualization": 0,
        "compute_mode": 0, "persistence_mode": 1, "display_attached": 0, "display_active": 0,
        "mig_mode": [0, 0], "ecc_mode": [1, 1],
        "memory_total": _TOTAL_MIB * MIB, "memory_reserved": _RESERVED_MIB * MIB, "memory_used": used_mib * MIB,
        "memory_free": (_TOTAL_MIB - _RESERVED_MIB - used_mib) * MIB,
        "bar1_total": 131072 * MIB, "bar1_used": (used_mib + 1) * MIB,
        "utilization": 100, "memory_utilization": 58, "encoder_utilization": 0, "decoder_utilization": 0,
        "jpeg_utilization": 0, "ofa_utilization": 0, "encoder_sessions": 0,
        "power_average": 655_000, "power_instant": 671_000, "power_limit": 700_000, "power_requested_limit": 700_000,
        "power_default_limit": 700_000, "power_min_limit": 200_000, "power_max_limit": 700_000,
        "energy": (410 + 37 * index) * 10**9, "performance_state": 0,
        "temperature": 66 + index % 3, "memory_temperature": 72, "temperature_margin": 21 - index % 3,
        "thresholds": {"shutdown": 95, "slowdown": 89, "gpu_max": 87, "memory_max": 95},
        "margin_thresholds": {"shutdown": -8, "slowdown": -2, "gpu_max": 0, "memory_max": 0},
        "clocks": {"graphics": 1980, "sm": 1980, "memory": 2619, "video": 1545},
        "max_clocks": {"graphics": 1980, "sm": 1980, "memory": 2619, "video": 1545},
        "clock_events": 0, "clock_events_supported": 0x1FF, "clock_event_nanoseconds": dict.fromkeys(clock_events, 0),
        "pcie_generation": 5, "pcie_generation_max": 5, "pcie_width": 16, "pcie_width_max": 16, "pcie_replays": 0,
        "pcie_throughput": {"tx": int(430_000 * load["mean"]), "rx": int(1_945_000 * load["mean"])},
        "ecc_errors": {"corrected.volatile": 0, "corrected.aggregate": 14 * (index == 2),
                       "uncorrected.volatile": 0, "uncorrected.aggregate": 0},
        "ecc_locations": {"l1_cache": 0, "l2_cache": 0, "device_memory": 0} | _by_location("device_memory", "sram")
                         | {"corrected.aggregate.device_memory": 14 * (index == 2)},
        "sram_errors": dict.fromkeys(SRAM_ERRORS, 0), "remapped_rows_inactive": [0, 0], "fabric_clique_id": 0,
        "encoder_fps": 0, "encoder_latency": 0, "pcie_gpu_generation_max": 5, "gsp_mode": [1, 1], "c2c_mode": 0,
        "accounting_mode": 0, "accounting_buffer_size": 4000,
        "remapped_rows": [int(index == 2), 0, 0, 0], "recovery_action": 0,
        "sram_threshold_exceeded": 0, "repair_pending": [0, 0], "memory_unrepairable": 0,
        "pcie_errors": {"correctable": 0, "non_fatal": 0, "fatal": 0}, "fabric_health": 1,
        "fabric_health_mask": 0x1AA, "fabric_cluster_uuid": str(_id("rack", 1)),
        "nvlink_states": [1] * 18, "nvlink_kib": {"tx": 81 * 10**8, "rx": 80 * 10**8},
        "nvlink_errors": {"replay": 0, "recovery": 0, "crc": 0}, "fabric": [3, 0],
        "mig_slots": 7, "gpm": _TRAINING | _NVLINK, "processes": processes, "has_xid_events": True, "load": load,
    }
    # fmt: on


def _training(node: str, index: int) -> SimGpu:
    job = _process(41200 + index, 71480, 1, user="research", command="python3", slurm_job="48213")
    gpu = _h100(node, index, _load(0.93, 0.06, 47, index), [job])
    if index == 3:  # hot and at its power cap, which is no fault
        gpu["temperature"], gpu["temperature_margin"], gpu["memory_temperature"] = 83, 4, 86
        gpu["power_average"], gpu["power_instant"], gpu["load"] = 700_000, 708_000, _load(0.985, 0.015, 47, index)
        gpu["clock_events"], gpu["clocks"] = _SW_POWER_CAP, gpu["clocks"] | {"graphics": 1755, "sm": 1755}
    return gpu


def _inference(node: str) -> SimGpu:
    pod = _pod("serving", "chat-api-7d9c6b5f4-x2k8q", "vllm")
    gpu = _h100(node, 4, _load(0.5, 0.38, 83, 4), [_process(52817, 66210, 1, user="root", command="vllm", **pod)])
    gpu["gpm"], gpu["memory_utilization"], gpu["allocations"] = _INFERENCE | _NVLINK, 81, [{**pod}]
    return gpu


def _idle_notebook(node: str) -> SimGpu:
    pod = _pod("notebooks", "jupyter-lab-0", "notebook")
    gpu = _h100(node, 5, _load(0, 0, 60, 5), [_process(38066, 58940, 1, user="jovyan", command="python3", **pod)])
    gpu["clock_events"], gpu["clocks"] = _GPU_IDLE, gpu["clocks"] | {"graphics": 345, "sm": 345, "video": 765}
    gpu["allocations"] = [{**pod}]
    return gpu


def _with_mig(node: str) -> SimGpu:
    """Four MIG instances: two at work, one given to a pod that runs nothing on it, and one free."""
    pods = {
        1: _pod("serving", "embeddings-5f7b8c9d6-m4t7z", "triton"),
        5: _pod("batch", "transcribe-29184-p6w2n", "worker"),
        13: _pod("staging", "ranker-6c4d7f8b9-h9r3v", "server"),
    }
    used_mib = {1: 27310, 5: 11890}
    processes = [
        _process(60100 + instance, mib, 0, user="root", command=command, **pods[instance])
        for (instance, mib), command in zip(used_mib.items(), ("tritonserver", "python3"), strict=True)
    ]
    for process, instance in zip(processes, used_mib, strict=True):
        del process["utilization_share"]
        process["gpu_instance"], process["compute_instance"] = instance, 0
    gpu = _h100(node, 6, _load(0.6, 0.25, 131, 6), processes)
    # With MIG on, the driver gives no utilization.
    del gpu["utilization"], gpu["memory_utilization"], gpu["encoder_utilization"], gpu["decoder_utilization"]
    del gpu["jpeg_utilization"], gpu["ofa_utilization"]
    gpu["mig_mode"], gpu["gpm"] = [1, 1], {name: value * 5 / 7 for name, value in _INFERENCE.items()}
    gpu["allocations"] = [{**pod, "gpu_instance": instance} for instance, pod in pods.items()]
    gpu["mig_devices"] = [
        _mig_device(node, instance, profile, total_mib, used_mib.get(instance, 0))
        for instance, profile, total_mib in (
            (1, "3g.40gb", 40448),
            (5, "2g.20gb", 20096),
            (13, "1g.10gb", 9984),
            (14, "1g.10gb", 9984),
        )
    ]
    return gpu


def _mig_device(node: str, instance: int, profile: str, total_mib: int, used_mib: int) -> SimMigDevice:
    # fmt: off
    return {
        "gpu_instance": instance, "compute_instance": 0, "uuid": f"MIG-{_id(node, f'mig{instance}')}",
        "profile": profile, "slices": int(profile[0]), "memory_total": total_mib * MIB, "memory_reserved": 0,
        "memory_used": (used_mib + 13) * MIB, "memory_free": (total_mib - used_mib - 13) * MIB,
        "bar1_total": 16383 * int(profile[0]) * MIB, "bar1_used": 0,
        "gpm": _INFERENCE if used_mib else dict.fromkeys(_INFERENCE, 0.0),
    }
    # fmt: on


def _shared(node: str) -> SimGpu:
    """Plain users and a container. It also has the readings of other models, which no real H100 has."""
    processes = [
        _process(7312, 9420, 0.55, user="media", command="ffmpeg"),
        _process(7980, 14260, 0.45, user="root", command="blender", container="render-queue"),
        _process(8144, 21730, 0, user="intern", command="ipython"),
    ]
    processes[1]["kinds"] = ["compute", "graphics"]
    gpu = _h100(node, 7, _load(0.42, 0.3, 59, 7), processes)
    gpu["encoder_utilization"], gpu["decoder_utilization"], gpu["encoder_sessions"] = 88, 64, 3
    gpu["jpeg_utilization"], gpu["ofa_utilization"], gpu["fans"], gpu["vgpu_licensed"] = 22, 15, [78, 81], 1
    gpu["retired_pages"], gpu["retirement_pending"] = {"single_bit": 1, "double_bit": 0}, 0
    gpu["encoder_fps"], gpu["encoder_latency"] = 58, 4200
    gpu["ecc_locations"] |= _by_location(*ALL_ECC_LOCATIONS)
    del gpu["remapped_rows"], gpu["fabric"], gpu["nvlink_states"]
    return gpu
