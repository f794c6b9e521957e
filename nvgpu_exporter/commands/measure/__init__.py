"""`nvgpu-exporter measure`: like `time`, for a GPU run.

This process only starts the command and waits for it. Another one measures, so that no failure there can harm the run.
"""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal, TextIO

from ...measuring.result import Measurement
from ...runtime.errors import UserError
from ...settings.base import Flag, flags, load
from ...settings.help import Usage
from ...settings.monitor import SamplerSettings
from .. import print_error
from .child import Child
from .observer import Observer

_USAGE = Usage(
    "nvgpu-exporter measure",
    "Put -- COMMAND after the flags. Runs the command, then prints to standard error what it did on its GPUs: "
    "utilization, peak memory, energy, throttling and faults. Exits with the command's status.",
    examples={
        "-- python train.py": "Measure a run",
        "--format json --output gpu.json -- torchrun --nproc-per-node 4 train.py": "Save the figures for a script",
        "--demo -- sleep 5": "See a simulated summary, with no GPU",
    },
    groups={"Output": "--format --output", "Without a GPU": "--demo --demo.fault"},
)
_WIDTH = 80


class MeasureSettings(SamplerSettings):
    """The output of `measure`."""

    format: Annotated[Literal["text", "json"], Flag("--format", "Write text or json.", "FORMAT")] = "text"
    output: Annotated[Path | None, Flag("--output", "Write to this file, not to standard error.", "FILE")] = None


def split_arguments(arguments: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    """Our flags, and the command. As with `time`, the `--` between them may be left out."""
    with_value = {flag.name for _, field, flag in flags(MeasureSettings) if field.annotation is not bool}
    at = 0
    while at < len(arguments) and arguments[at].startswith("-"):
        if arguments[at] == "--":
            return arguments[:at], arguments[at + 1 :]
        at += 2 if arguments[at] in with_value and arguments[at + 1 : at + 2] != ["--"] else 1
    return arguments[:at], arguments[at:]


def main(arguments: Sequence[str]) -> int:
    own_arguments, command = split_arguments(arguments)
    settings = load(MeasureSettings, own_arguments, _USAGE)
    if not command:
        raise UserError("measure needs a command, as in: nvgpu-exporter measure -- python train.py")
    output = _open_output(settings.output) if settings.output else None
    observer = Observer(settings)
    observer.wait_until_ready()

    started_at, started_unix_seconds = time.monotonic(), time.time()
    child = Child(command)
    observer.tell_start(started_at, started_unix_seconds, child.pid)
    status = child.wait()
    ended_at = time.monotonic()
    try:
        run = observer.result(ended_at, status)
        run.seconds, run.exit_status, run.simulated = round(ended_at - started_at, 3), status, settings.source != "nvml"
        _write(run, settings, output)
        observer.close()
    except Exception as error:  # the exit status belongs to the command
        with suppress(OSError):
            print_error(f"cannot write the summary: {error!r}")
    child.repeat_interrupt()
    return status


def _open_output(path: Path) -> TextIO:
    """Before the run, so that a mistake in the path costs no figures."""
    try:
        return path.open("w", encoding="utf-8")
    except OSError as error:
        raise UserError(f"--output: cannot write {path}: {error.strerror}; the command was not started") from None


def _write(run: Measurement, settings: MeasureSettings, output: TextIO | None) -> None:
    if output:
        try:
            with output:
                output.write(_text(run, settings, output))
        except OSError as error:
            run.notes.append(f"This could not be written to {settings.output}: {error.strerror}.")
        else:
            return
    # Not through sys.stderr, whose failure to flush at exit would change our exit status.
    with suppress(OSError), open(2, "w", encoding=sys.stderr.encoding, errors="replace", closefd=False) as stream:
        stream.write(_text(run, settings, stream))


def _text(run: Measurement, settings: MeasureSettings, stream: TextIO) -> str:
    from ...measuring.summary import summary

    if settings.format == "json":
        return json.dumps(run.to_json(), indent=2) + "\n"
    if not stream.isatty():
        return summary(run, unicode=stream.encoding.lower().startswith("utf")) + "\n"
    width = max(os.get_terminal_size(stream.fileno()).columns or _WIDTH, _WIDTH // 2)
    return f"\n{summary(run, width, unicode=stream.encoding.lower().startswith('utf'))}\n"
