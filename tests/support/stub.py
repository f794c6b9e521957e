"""A compiled stand-in for libnvidia-ml.so.1, so that pynvml's real loading path runs. Needs no pytest."""

import os
import struct
import subprocess
from importlib import metadata
from pathlib import Path

LIBRARY_NAME = "libnvidia-ml.so.1"
_SWITCHES = ("slow", "stall", "hang", "open")
_SOURCE = Path(__file__).parents[1] / "stub" / "nvml_stub.c"
_COUNTERS = struct.Struct("=QQ")  # calls, nanoseconds
_PROCESS_LISTS = [f"nvmlDeviceGet{kind}RunningProcesses_v3" for kind in ("Compute", "Graphics", "MPSCompute")]

UNEVEN_MICROSECONDS = {
    # An RTX 4090 laptop, in flightlessmango/MangoHud#2104
    **dict.fromkeys(_PROCESS_LISTS, 4500),
    **dict.fromkeys(("nvmlDeviceGetFanSpeed", "nvmlDeviceGetFanSpeed_v2"), 137),
    **dict.fromkeys(("nvmlDeviceGetMemoryInfo", "nvmlDeviceGetMemoryInfo_v2"), 12),
    "nvmlDeviceGetUtilizationRates": 2.5,
    # A GB10, in a monitoring agent's source: 1.5 to 3.5 ms for the energy and each throttle time, and 30 µs for others
    "nvmlDeviceGetTotalEnergyConsumption": 2500,
    "*": 30,
    # Nobody has timed these. We assume that they cost what the calls most like them do.
    "nvmlDeviceGetProcessUtilization": 4500,
    "energy_field": 2500,
    "throttle_fields": 2500,
}
"""The few call times of real drivers that have been published, for `call_microseconds`."""


def header():
    """NVIDIA's nvml.h."""
    return next(Path(file.locate()) for file in metadata.files("nvidia-nvml-dev") if file.name == "nvml.h")


def compile_c(source, output, *flags):
    command = [os.environ.get("CC", "cc"), "-Wall", "-Werror", f"-I{header().parent}", *flags, "-o", output, source]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


def build(folder):
    """Compile the library into `folder`, and return its path. It appears whole or not at all."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    compile_c(_SOURCE, folder / "draft.so", "-O1", "-shared", "-fPIC", "-pthread", f"-Wl,-soname,{LIBRARY_NAME}")
    return (folder / "draft.so").replace(folder / LIBRARY_NAME)


def environment(
    folder, *, gpus=2, mig_instances=0, processes=0, pids=(), latency_microseconds=0, serial=False, moving=False,
    counter_file="", open_seconds=0, second_open="", switches=None, basic=False, idle=False, call_microseconds=None,
):  # fmt: skip
    """Variables that make a program load the library in `folder`: `Exporter(env=environment(build(tmp).parent))`.

    `mig_instances` is per GPU, at most 7. `processes` made-up pids and the given `pids` are dealt to the GPUs in turn.
    Every call sleeps for the latency; with `serial` it holds one lock meanwhile, as a driver may. Readings are constant
    unless `moving`. Every call but the wait for events is counted in `counter_file`: see `calls_counted`.

    `call_microseconds` gives the latency by C function, with `*` for the others. A batch of fields that has the energy
    takes `energy_field` longer, and one that has throttle times `throttle_fields`. See `seconds_in_calls`.

    A `basic` GPU has about a third of the readings. An `idle` one does no work and has 1 MiB in use.

    Opening takes `open_seconds`. `switches` is a folder whose files change the driver while it runs: the latency holds
    only while `slow` exists, every call blocks while `stall` does, and GPU 0 blocks while `hang` does. With `switches`,
    `second_open` is what opening does while another process has the driver open: `slow`, `fails` or `hangs`.
    """
    return {
        "LD_LIBRARY_PATH": str(folder),
        "NVML_STUB_GPUS": str(gpus),
        "NVML_STUB_MIG_INSTANCES": str(mig_instances),
        "NVML_STUB_PROCESSES": str(processes),
        "NVML_STUB_PIDS": ",".join(map(str, pids)),
        "NVML_STUB_LATENCY_MICROSECONDS": str(latency_microseconds),
        "NVML_STUB_SERIAL": str(int(serial)),
        "NVML_STUB_MOVING": str(int(moving)),
        "NVML_STUB_COUNTER_FILE": str(counter_file),
        "NVML_STUB_OPEN_MICROSECONDS": str(int(open_seconds * 1e6)),
        "NVML_STUB_BASIC": str(int(basic)),
        "NVML_STUB_IDLE": str(int(idle)),
        "NVML_STUB_CALL_MICROSECONDS": " ".join(f"{name}={time}" for name, time in (call_microseconds or {}).items()),
        "NVML_STUB_SECOND_OPEN": second_open,
        **{f"NVML_STUB_{name.upper()}_FILE": str(switches / name) for name in _SWITCHES if switches},
    }


def calls_counted(counter_file):
    return _COUNTERS.unpack(Path(counter_file).read_bytes())[0]


def seconds_in_calls(counter_file):
    """The sum of the latencies that the calls were given. Unlike a clock, it does not depend on the machine's load."""
    return _COUNTERS.unpack(Path(counter_file).read_bytes())[1] / 1e9
