"""`nvgpu-exporter clear GPU`: withdraws the problems that are remembered of a GPU."""

from __future__ import annotations

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from ..model.history import NODE
from ..runtime.errors import UserError
from ..runtime.logs import printable
from ..settings.base import Flag
from ..settings.help import Usage
from ..settings.history import StateSettings
from ..state.cures import CureRequest
from ..state.failures import REPEAT_OFFENDER
from ..state.folder import StateFolder
from ..wiring.state import load_history
from . import load_settings, print_error

_WAIT_SECONDS = 15.0
_USAGE = Usage(
    "nvgpu-exporter clear",
    "Withdraws the problems that are remembered of a GPU, and records that in the history. A running exporter takes "
    "it up within about a second. A problem that the GPU still shows comes back.",
    examples={
        "3 --note 'reseated, ticket 4711'": "GPU 3 was repaired, rewired, or taken out for good",
        NODE: "Withdraw the problems that belong to no GPU, such as an NVSwitch's",
    },
    operand="--gpu",
)


class ClearSettings(StateSettings):
    """The settings of `clear`."""

    gpu: Annotated[
        str,
        Flag("--gpu", f"An index, UUID, PCI address or serial number, or `{NODE}`. `--gpu` may be left out.", "GPU"),
    ] = ""
    note: Annotated[str, Flag("--note", "Why, for the history.", "TEXT")] = ""
    forget_failures: Annotated[
        bool, Flag("--forget-failures", "Also wipe the count of its failures, which ends `repeat_offender`.")
    ] = False


def main(arguments: Sequence[str]) -> int:
    settings = load_settings(ClearSettings, arguments, _USAGE)
    if not settings.gpu:
        raise UserError("say which GPU, such as 'nvgpu-exporter clear 3'; 'nvgpu-exporter check' lists them")
    folder, history = load_history(settings.state_dir)
    if history is None:
        raise UserError(f"there is no history in {folder.path}; start the exporter, or give its --state.dir")
    try:
        gpu = None if settings.gpu == NODE else history.find_gpu(settings.gpu)
    except ValueError as error:
        raise UserError(str(error)) from None
    uuid, note = gpu.uuid if gpu else "", settings.note[:200]
    request = CureRequest("clear", uuid, time.time(), time.monotonic(), note, settings.forget_failures)
    try:
        file = folder.add_request(request)
        is_taken_up = _wait_for_the_exporter(folder, file)
    except OSError as error:
        hint = "; run this as root" if isinstance(error, PermissionError) else ""
        raise UserError(f"cannot write to {folder.path}: {error.strerror}{hint}") from None
    if not is_taken_up:
        print_error(f"the exporter has not saved the request after {_WAIT_SECONDS:g} s; it stays, so see its log")
        return 1
    had = [problem.reason for problem in (gpu.problems if gpu else history.problems)]
    is_offender = REPEAT_OFFENDER in had and not settings.forget_failures
    reasons = ", ".join(reason for reason in had if not (is_offender and reason == REPEAT_OFFENDER))
    subject = f"GPU {gpu.index} ({gpu.uuid})" if gpu else "The node"
    print(
        printable(f"{subject}: cleared {reasons}." if reasons else f"{subject} had nothing to clear; recorded anyway.")
    )
    if is_offender:
        print("It is still a repeat offender. To wipe the count of its failures, add --forget-failures.")
    return 0


def _wait_for_the_exporter(folder: StateFolder, request_file: Path) -> bool:
    """With none running there is nothing to wait for: whoever reads the history next also reads the request."""
    deadline_seconds = time.monotonic() + _WAIT_SECONDS
    while request_file.exists() and folder.is_in_use():
        if time.monotonic() > deadline_seconds:
            return False
        time.sleep(0.05)
    return True
