"""Named faults for the demo, with which users test that their alerts reach them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from ..catalogue import CLOCK_EVENT_BITS
from ..runtime.durations import parse_duration
from .machine import Change

DEMO_GPUS = 8
_DRIVER_NOT_LOADED, _GPU_IS_LOST, _UNKNOWN = 9, 15, 999  # NVML's return codes
_SPEC = re.compile(r"(?P<name>[^:@]+)(?::(?P<gpu>[0-9]{1,4}))?(?:@(?P<delay>.+))?")
_XID = re.compile(r"xid-?([0-9]{1,3})")


class DemoFault(NamedTuple):
    """One choice of `--demo.fault`."""

    description: str
    change: Change
    delay_seconds: float = 0.0
    """A fault that shows only as a change waits, so that the healthy state is read first."""
    on_one_gpu: bool = True
    on_job: bool = False
    """It applies to each GPU of the demo's training job."""


def _set(**values: object) -> Change:
    return {"set": values}


def _slowdown(*causes: str) -> int:
    return sum(CLOCK_EVENT_BITS[f"{cause}_slowdown"] for cause in causes)


_ECC_ERRORS = {"corrected.volatile": 0, "corrected.aggregate": 0, "uncorrected.volatile": 2, "uncorrected.aggregate": 2}
_TRAINING_GPUS = range(4)
# A rank that waits in a collective operation keeps a small kernel running (NVIDIA/nccl#968).
_WAITING_RANK_GPM = {"GRAPHICS_UTIL": 100.0, "SM_UTIL": 12.0, "SM_OCCUPANCY": 2.0} | dict.fromkeys(
    ("ANY_TENSOR_UTIL", "DRAM_BW_UTIL", "FP64_UTIL", "FP32_UTIL", "FP16_UTIL", "PCIE_TX_PER_SEC", "PCIE_RX_PER_SEC"),
    0.0,
)
_FULL_CLOCKS = {"graphics": 1980, "sm": 1980, "memory": 2619, "video": 1545}

FAULTS = {
    "lost": DemoFault(
        "the GPU falls off the bus. With no delay, it never gives its UUID or owners", {"error": _GPU_IS_LOST}
    ),
    "hang": DemoFault("every call on the GPU blocks. With no delay, it never gives its UUID or owners", {"hang": True}),
    "crash": DemoFault("reading the GPU crashes the library", {"call": "nvmlDeviceGetTemperature*", "crash": True}),
    "overheat": DemoFault(
        "the GPU passes its slowdown temperature",
        _set(temperature=91, temperature_margin=-4, clock_events=_slowdown("hw", "sw_thermal", "hw_thermal")),
    ),
    "power-brake": DemoFault(
        "the system asserts the power brake", _set(clock_events=_slowdown("hw", "hw_power_brake"))
    ),
    "ecc": DemoFault("two uncorrectable ECC errors", _set(ecc_errors=_ECC_ERRORS)),
    "remap-pending": DemoFault("a row remap waits for a reset", _set(remapped_rows=[0, 1, 1, 0])),
    "remap-failed": DemoFault("a row remap has failed", _set(remapped_rows=[0, 8, 0, 1])),
    "sram": DemoFault(
        "SRAM errors pass the threshold for replacement",
        _set(sram_threshold_exceeded=1, ecc_errors={"uncorrected.volatile": 0, "uncorrected.aggregate": 5}),
    ),
    "sensors": DemoFault(
        "most sensors give errors, while the memory still reads",
        _set(failing=dict.fromkeys(("temperature", "power_usage", "clocks", "utilization", "ecc_errors"), _UNKNOWN)),
    ),
    "needs-reset": DemoFault("the driver asks for a GPU reset", _set(recovery_action=1)),
    "pcie-narrow": DemoFault("the busy GPU's PCIe link drops to x4", _set(pcie_width=4, utilization=100), 60.0),
    "nvlink-down": DemoFault("two of the 18 NVLinks go down", _set(nvlink_states=[0] * 2 + [1] * 16)),
    "nvlink-errors": DemoFault(
        "a burst of NVLink errors", _set(nvlink_errors={"replay": 900, "recovery": 12, "crc": 4000}), 60.0
    ),
    "fabric": DemoFault("registration with the NVLink fabric fails", _set(fabric=[3, _UNKNOWN])),
    "job-hung": DemoFault(
        "the training job on GPUs 0 to 3 hangs: busy, at idle power",
        _set(
            utilization=100,
            gpm=_WAITING_RANK_GPM,
            pcie_throughput={"tx": 0, "rx": 0},
            clocks=_FULL_CLOCKS,
            clock_events=0,
        ),
        on_one_gpu=False,
        on_job=True,
    ),
    "straggler": DemoFault(
        "the GPU's clock drops by a third; 0 to 3 run one job",
        _set(clocks=_FULL_CLOCKS | {"graphics": 1305, "sm": 1305}, clock_events=0),
    ),
    "driver-down": DemoFault("the driver stops answering", {"error": _DRIVER_NOT_LOADED}, on_one_gpu=False),
}
FAULT_NAMES = ", ".join([*FAULTS, "xid79 (or any other code)"])


def fault_changes(specs: Sequence[str], start_unix_seconds: float) -> list[Change]:
    """The changes for faults written as `NAME[:GPU][@DELAY]`. Raises ValueError."""
    return [change for spec in specs for change in _changes(spec, start_unix_seconds)]


def _changes(spec: str, start_unix_seconds: float) -> list[Change]:
    parts = _SPEC.fullmatch(spec)
    if not parts:
        raise ValueError(f"{spec!r} is not NAME[:GPU][@DELAY], such as lost:3@30s")
    fault = _fault(parts["name"])
    change = fault.change.copy()
    delay_seconds = parse_duration(parts["delay"]) if parts["delay"] else fault.delay_seconds
    change["at"] = start_unix_seconds + delay_seconds
    if fault.on_one_gpu:
        change["gpu"] = int(parts["gpu"] or 0)
        if change["gpu"] >= DEMO_GPUS:
            raise ValueError(f"there is no GPU {change['gpu']}; the demo has 0 to {DEMO_GPUS - 1}")
    elif parts["gpu"]:
        raise ValueError(
            f"{parts['name']} strikes {'GPUs 0 to 3' if fault.on_job else 'every GPU'}; leave out ':{parts['gpu']}'"
        )
    if fault.on_job:
        change["set"] = change["set"] | {"work_ends_seconds": delay_seconds}
        return [{**change, "gpu": gpu} for gpu in _TRAINING_GPUS]
    return [change]


def _fault(name: str) -> DemoFault:
    plain = name.lower().replace("_", "-")
    if xid := _XID.fullmatch(plain):
        return DemoFault("an Xid", {"xid": int(xid[1])})
    if plain not in FAULTS:
        raise ValueError(f"there is no fault {name!r}; choose from {FAULT_NAMES}")
    return FAULTS[plain]
