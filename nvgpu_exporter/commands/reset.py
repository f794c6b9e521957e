"""`nvgpu-exporter reset GPU`: resets one GPU with nvidia-smi, and records the repair."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Annotated

from ..health.actions import verdict_of
from ..health.availability import why_not_reset
from ..host.machine import programs_using
from ..model import STAND_IN_PREFIX, GpuHistory
from ..monitor import Monitor
from ..runtime.errors import UserError
from ..runtime.logs import printable
from ..settings.base import Flag, load
from ..settings.help import Usage
from ..settings.monitor import SamplerSettings
from ..state.folder import StateFolder
from ..state.release import RESET_SECONDS, RefusedError, driver_released
from . import print_error
from .cure_requests import find_gpu, open_history, submit, writing_to

_USAGE = Usage(
    "nvgpu-exporter reset",
    "Resets one GPU with nvidia-smi, and records the repair. It refuses while a job is on the GPU. A running exporter "
    "lets go of the driver meanwhile. Needs root. Exits with 0 if the GPU was reset, and with 1 if it was not.",
    examples={"3": "Reset GPU 3", "3 --note 'ticket 4711'": "The same, with a note in the history"},
    groups={"What": "--gpu --note", "Where": "--state.dir"},
    operand="--gpu",
)
_NO_PERMISSION = 4  # an exit status of nvidia-smi
_FABRIC_MANAGER = "nv-fabricmanage"
"""Its name as the kernel cuts it. It must keep running: without it, an A100 on an NVSwitch cannot be reset alone."""


class ResetSettings(SamplerSettings):
    """The settings of `reset`."""

    gpu: Annotated[
        str, Flag("--gpu", "An index, UUID, PCI address or serial number. `--gpu` may be left out.", "GPU")
    ] = ""
    note: Annotated[str, Flag("--note", "Why, for the history.", "TEXT")] = ""


def main(arguments: Sequence[str]) -> int:
    settings = load(ResetSettings, arguments, _USAGE)
    if not settings.gpu:
        raise UserError("say which GPU, such as 'nvgpu-exporter reset 3'; 'nvgpu-exporter check' lists them")
    folder, history = open_history(settings)
    gpu = find_gpu(history, settings.gpu)
    if not (nvidia_smi := shutil.which("nvidia-smi")):
        raise UserError("nvidia-smi is not on the PATH; it comes with NVIDIA's driver")
    if not os.access(folder.path, os.W_OK):
        raise UserError(f"cannot write to {folder.path}, so the repair could not be recorded; run this as root")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # which ends nvidia-smi too
    try:
        with ExitStack() as stack:
            _make_way(settings, folder, gpu, stack)
            _reset(nvidia_smi, gpu, settings)
            trouble = submit(folder, "reset", gpu.uuid, settings.note)
    except RefusedError as error:
        print_error(f"GPU {gpu.index} was not reset: {error}")
        return 1
    print(printable(f"GPU {gpu.index} ({gpu.uuid}) was reset."))
    if trouble:
        print_error(trouble)
    beyond_a_reset = verdict_of(each for each in gpu.problems if each.action in ("reboot_node", "replace_gpu"))
    for step in beyond_a_reset.next_steps:
        print(printable(f"A reset may not cure {', '.join(step.reasons)}. If `check` still shows it: {step.text}"))
    return 0


def _make_way(settings: ResetSettings, folder: StateFolder, gpu: GpuHistory, stack: ExitStack) -> None:
    """Raises RefusedError if a job is on the GPU."""
    if gpu.uuid.startswith(STAND_IN_PREFIX):
        raise RefusedError("it has never given its UUID, so nvidia-smi cannot reach it; reboot the node")
    if folder.is_in_use():
        with writing_to(folder):
            stack.enter_context(driver_released(folder, gpu.uuid))
        return
    with Monitor.from_settings(settings.model_copy(update={"gpu_sleep": False})) as monitor:
        refusal = why_not_reset(monitor.snapshot(), gpu.uuid)
    if refusal:
        raise RefusedError(refusal)


def _reset(nvidia_smi: str, gpu: GpuHistory, settings: ResetSettings) -> None:
    command = [nvidia_smi, "--gpu-reset", "-i", gpu.uuid]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=RESET_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise RefusedError(f"nvidia-smi did not end within {RESET_SECONDS:g} s; reboot the node") from None
    except OSError as error:
        raise RefusedError(f"cannot run {nvidia_smi}: {error.strerror}") from None
    if done.returncode:
        said = " ".join(f"{done.stdout} {done.stderr}".split())[:1000]
        advice = _what_to_try(done.returncode, gpu, settings)
        raise RefusedError(f"nvidia-smi exited with {done.returncode}: {said.rstrip('.')}. {advice}")


def _what_to_try(exit_status: int, gpu: GpuHistory, settings: ResetSettings) -> str:
    if exit_status == _NO_PERMISSION:
        return (
            "A reset needs root with CAP_SYS_ADMIN. In a container that cannot have it, run `nvgpu-ctl release`, then "
            f"`nvidia-smi --gpu-reset -i {gpu.uuid}` on the node, then `nvgpu-exporter clear {gpu.index}` and "
            "`nvgpu-ctl resume`."
        )
    programs = programs_using(settings.path_procfs, gpu.minor_number)
    if in_the_way := [program for program in programs if not program.startswith(_FABRIC_MANAGER)]:
        return f"These programs have it open: {', '.join(in_the_way)}. Stop them, and try again."
    return "If you cannot remove the cause, reboot the node."
