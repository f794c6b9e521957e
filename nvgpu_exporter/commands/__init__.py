"""The commands, one module each. This module imports little, so that `serve` can hold back signals early."""

from __future__ import annotations

import errno
import importlib
import os
import signal
import sys
from collections.abc import Sequence

from .. import __version__
from ..runtime.errors import UserError
from ..runtime.signals import hold_service_signals

COMMANDS = {
    "snapshot": "print one reading and exit",
    "check": "print each GPU's health, and exit with 0 if all are ok",
    "events": "print the history of problems and Xids, and who was affected",
    "reset": "reset a GPU with nvidia-smi, and record the repair",
    "clear": "withdraw the problems that are remembered of a GPU",
    "top": "show what is allocated and what is used, on a node or a cluster",
    "report": "add up GPU-hours, waste and cost, or explain one job",
    "notify": "send a test message to a chat",
    "measure": "run a command, and sum up what it did on its GPUs",
    "record": "record the driver's answers, for a bug report",
}
"""Each is a module here, such as `top` with `TopSettings` and `main(arguments) -> int`, imported when it runs."""

RATE_SECONDS = 1.05
"""How long a command that reads once waits to read again, since a rate needs two reads a second apart."""


def print_error(error: UserError | str) -> None:
    from ..runtime.logs import printable

    print(f"nvgpu-exporter: {printable(str(error))}", file=sys.stderr)


def _discard(descriptor: int) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        if getattr(sys, name) is None:  # started with it closed, so our next pipe or socket would get its number
            _discard(descriptor)
            setattr(sys, name, os.fdopen(descriptor, "w", closefd=False))
    ours = arguments[:2] if arguments[:1] == ["measure"] else arguments  # the rest may be another program's
    if "--version" in ours or "-version" in ours:
        print(f"nvgpu-exporter {__version__}")
        return 0
    command = arguments.pop(0) if arguments and arguments[0] in COMMANDS else "serve"
    if command == "serve":
        hold_service_signals()
    try:
        if command == "serve" and arguments and not arguments[0].startswith("-"):
            raise UserError(f"there is no command {arguments[0]!r}; choose {', '.join(COMMANDS)}, or none to serve")
        status = int(importlib.import_module(f".{command}", __name__).main(arguments))
        sys.stdout.flush()
    except UserError as error:
        print_error(error)
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.ENOSPC, errno.EDQUOT):
            raise
        _discard(1)  # or Python would complain again when it flushes at exit
        if error.errno == errno.EPIPE:  # as after `| head`
            return 128 + signal.SIGPIPE
        print_error(f"cannot write the output: {error.strerror}")
        return 2
    return status
