"""A compiled stand-in for libnvidia-ml.so.1, so that pynvml's real loading path runs. Needs no pytest."""

import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

LIBRARY_NAME = "libnvidia-ml.so.1"
_SWITCHES = ("slow", "stall", "hang", "open")
_SOURCE = Path(__file__).parents[1] / "stub" / "nvml_stub.c"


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
    counter_file="", open_seconds=0, second_open="", switches=None, basic=False,
):  # fmt: skip
    """Variables that make a program load the library in `folder`: `Exporter(env=environment(build(tmp).parent))`.

    `mig_instances` is per GPU, at most 7. `processes` made-up pids and the given `pids` are dealt to the GPUs in turn.
    Every call sleeps for the latency; with `serial` it holds one lock meanwhile, as a driver may. Readings are constant
    unless `moving`. Every call but the wait for events is counted in `counter_file`: see `calls_counted`.

    A `basic` GPU has about a third of the readings.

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
        "NVML_STUB_SECOND_OPEN": second_open,
        **{f"NVML_STUB_{name.upper()}_FILE": str(switches / name) for name in _SWITCHES if switches},
    }


def calls_counted(counter_file):
    return int.from_bytes(Path(counter_file).read_bytes(), sys.byteorder)
