"""`nvgpu-exporter clear GPU`: withdraws the problems that are remembered of a GPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated

from ..model.history import NODE
from ..runtime.errors import UserError
from ..runtime.logs import printable
from ..settings.base import Flag, load
from ..settings.help import Usage
from ..settings.monitor import SamplerSettings
from ..state.failures import REPEAT_OFFENDER
from . import print_error
from .cure_requests import find_gpu, open_history, submit

_USAGE = Usage(
    "nvgpu-exporter clear",
    "Withdraws the problems that are remembered of a GPU, and records that in the history. A running exporter takes "
    "it up within about a second. A problem that the GPU still shows comes back.",
    examples={
        "3 --note 'reseated, ticket 4711'": "GPU 3 was repaired, rewired, or taken out for good",
        NODE: "Withdraw the problems that belong to no GPU, such as an NVSwitch's",
    },
    groups={"What": "--gpu --note --forget-failures", "Where": "--state.dir"},
    operand="--gpu",
)


class ClearSettings(SamplerSettings):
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
    settings = load(ClearSettings, arguments, _USAGE)
    if not settings.gpu:
        raise UserError("say which GPU, such as 'nvgpu-exporter clear 3'; 'nvgpu-exporter check' lists them")
    folder, history = open_history(settings)
    gpu = None if settings.gpu == NODE else find_gpu(history, settings.gpu)
    uuid = gpu.uuid if gpu else ""
    if trouble := submit(folder, "clear", uuid, settings.note, forgets_failures=settings.forget_failures):
        print_error(trouble)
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
