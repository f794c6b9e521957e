"""The calls that name no GPU, and what their failures mean to an operator."""

from __future__ import annotations

from contextlib import suppress

import pynvml as nvml

from ..model.raw import Driver, DriverState, driver_down
from .calls import code_name, text_of
from .structs import drop_text_hooks

_MAX_GPUS = 1024
_FAILURES = {
    nvml.NVML_ERROR_LIBRARY_NOT_FOUND: (
        "libnvidia-ml.so.1 was not found",
        "install the NVIDIA driver",
        "start a container with the NVIDIA container toolkit (--gpus all, or with CDI --device nvidia.com/gpu=all)",
        "give a pod the runtime class nvidia, or the GPU Operator's NRI annotation (the chart's gpuOperator.access)",
        "pass --demo, to try the exporter without a GPU",
    ),
    nvml.NVML_ERROR_DRIVER_NOT_LOADED: (
        "the NVIDIA kernel module is not loaded",
        "run 'modprobe nvidia', and see dmesg if that fails",
    ),
    nvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: (
        "the NVIDIA library and kernel module have different versions, as after a driver upgrade",
        "reboot, or reload the kernel modules; a container must then be made anew",
    ),
    nvml.NVML_ERROR_NO_PERMISSION: (
        "this user has no permission to open /dev/nvidiactl",
        "add the user to the group that owns /dev/nvidia*, or allow those devices in the container or unit",
    ),
    nvml.NVML_ERROR_FUNCTION_NOT_FOUND: (
        "the NVIDIA library lacks basic functions: it is very old, or a stub",
        "install a current driver, and take CUDA's stubs folder off the library path",
    ),
    nvml.NVML_ERROR_UNKNOWN: (
        "the driver gave an unknown error, as it does when a container has lost access to its devices",
        "restart the container (--exit-after-driver-down does that by itself)",
        "on a host, see nvidia-smi and dmesg",
    ),
}


class DriverSession:
    """Opens NVML on first use, and counts its GPUs."""

    def __init__(self) -> None:
        drop_text_hooks()
        self.is_open = False
        self.version = self._cuda_version = ""

    def state(self) -> Driver:
        try:
            if not self.is_open:
                nvml.nvmlInit()
                self.is_open = True
                self._read_versions()
            count = nvml.nvmlDeviceGetCount()
        except nvml.NVMLError as error:
            return _down(error.value)
        if count > _MAX_GPUS:
            return _down(nvml.NVML_ERROR_UNKNOWN)
        return Driver(DriverState.UP, count, self.version, self._cuda_version)

    def close(self) -> None:
        if self.is_open:
            nvml.nvmlShutdown()

    def _read_versions(self) -> None:
        with suppress(nvml.NVMLError):
            self.version = text_of(nvml.nvmlSystemGetDriverVersion)
        with suppress(nvml.NVMLError):
            if (number := nvml.nvmlSystemGetCudaDriverVersion()) > 0:
                self._cuda_version = f"{number // 1000}.{number % 1000 // 10}"


def _down(code: int) -> Driver:
    cause, *cures = _FAILURES.get(code, (f"the driver answered {code_name(code)}", "see nvidia-smi and dmesg"))
    reason = code_name(code).lower().replace(" ", "_")
    return driver_down(reason, cause, *cures, error_code=code)
