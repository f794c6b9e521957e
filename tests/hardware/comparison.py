"""Holds a snapshot against what nvidia-smi showed just before it and just after."""

from nvgpu_exporter.catalogue import READINGS
from tests.hardware import nvidia_smi
from tests.hardware.nvidia_smi import NOT_AVAILABLE

_NO_COUNTER = "nvidia-smi does not show this counter"
_GPM = "nvidia-smi has only other windows' averages; test_driver.py checks that the rates are possible"
_PEAK = "nvidia-smi has no such window; test_driver.py checks it against the driver's samples"
_COMPAT = "read only for nvidia_gpu_exporter's names"
NOT_COMPARED = {
    "energy_joules_total": "test_driver.py checks its rate against the power, which is compared",
    "utilization_peak_ratio": _PEAK,
    "power_peak_watts": _PEAK,
    "clock_events_mask": "compared bit by bit, as clock_event_active",
    "clock_events_supported_mask": "compared as the presence of each clock_event_active",
    "clock_event_seconds_total.gpu_idle": _NO_COUNTER,
    "clock_event_seconds_total.board_limit": _NO_COUNTER,
    "clock_event_seconds_total.reliability": _NO_COUNTER,
    "clock_event_seconds_total.thermal": _NO_COUNTER,
    "pcie_throughput_bytes_per_second": "two samples of 20 ms never agree, so whether a KB is 1024 bytes stays open",
    "nvlink_errors_total.receive": "only Blackwell has it, and we have no sample of how nvidia-smi shows it",
    **{row.metric: _COMPAT for row in READINGS if row.group == "nvidia_smi"},
    "pcie_errors_total": "not in the report",
    "fabric_health_mask": "the report has its parts in words; the summary is compared",
    "uptime_seconds": "not in the report",
    "mig_slots": "not in the report",
    "gpm_supported": "not in the report",
    "pcie_bytes_total": _GPM,
    "nvlink_wire_bytes_total": _GPM,
    "graphics_active_seconds_total": _GPM,
    "sm_active_seconds_total": _GPM,
    "sm_occupancy_seconds_total": _GPM,
    "pipe_active_seconds_total": _GPM,
    "dram_active_seconds_total": _GPM,
}
FLAGS = ("--collector.processes", "--collector.enable", "nvlink_links,ecc_locations,compat")
"""For the exporter, so that it reads all that can be compared."""
_FLOAT_ERROR = 1e-12


def fresh_snapshot(exporter):
    exporter.get("/metrics")  # the JSON alone may be from before the bracket opened
    return exporter.get("/api/v1/snapshot").json()


def _ours(snapshot):
    values = {("driver", key): snapshot["driver"][key] for key in ("version", "cuda_version")}
    for gpu in snapshot["gpus"]:
        own = {"name": gpu["name"], "minor_number": gpu["minor_number"], **gpu["info"], **gpu["readings"]}
        for device in gpu["mig_devices"]:
            own[f"MIG {device['gpu_instance']}: compute instance {device['compute_instance']}"] = 1
        for instance in gpu["mig_instances"]:
            own |= {f"MIG {instance['gpu_instance']}: {key}": value for key, value in instance["readings"].items()}
        own |= {f"memory of pid {each['pid']}": each["memory_used_bytes"] for each in gpu["processes"] or ()}
        values |= {(gpu["uuid"], key): value for key, value in own.items() if value is not None}
    return values


def _agrees(value, before, after):
    ends = (before.value, after.value)
    if any(isinstance(each, str) for each in (value, *ends)):
        return value in ends
    slack = before.slack + abs(value) * _FLOAT_ERROR
    return min(ends) - slack <= value <= max(ends) + slack


def compare_once(take_snapshot, run_nvidia_smi):
    """{(UUID, key): None where they agree, else what each said}. A value that only one side has is a difference."""
    before = nvidia_smi.look(run_nvidia_smi)
    ours = _ours(take_snapshot())
    after = nvidia_smi.look(run_nvidia_smi)
    verdicts = {}
    for key in before.keys() & after.keys():
        value = ours.get(key, NOT_AVAILABLE)
        said = f"we have {value}; nvidia-smi showed {before[key].value}, then {after[key].value}"
        verdicts[key] = None if _agrees(value, before[key], after[key]) else said
    return verdicts


def differences(take_snapshot, run_nvidia_smi, attempts):
    """A moving value can leave its bracket and come back, so only what differs in every attempt counts."""
    verdicts = compare_once(take_snapshot, run_nvidia_smi)
    assert verdicts, "nvidia-smi showed nothing that can be compared"
    found = {key: said for key, said in verdicts.items() if said}
    for _ in range(attempts - 1):
        if found:
            verdicts = compare_once(take_snapshot, run_nvidia_smi)
            found = {key: verdicts[key] for key in found if verdicts.get(key)}
    return found
