"""`nvgpu-exporter record`: every NVML call of some reads, with its answer and its time, in a file for `--replay`."""

from __future__ import annotations

import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any
from xml.etree.ElementTree import Element

from pydantic import Field

from .. import __version__
from ..catalogue import GROUPS
from ..isolation.supervisor import Supervisor
from ..model.messages import Setup
from ..model.raw import Owner, RawRead, Status
from ..recording.anonymise import Anonymiser
from ..recording.format import Recording, encode
from ..recording.journal import Journal
from ..recording.survey import Pairs, run_survey
from ..recording.verdict import values_of, verdict
from ..runtime import logs
from ..runtime.errors import UserError
from ..settings.base import Flag, load
from ..settings.help import Usage
from ..settings.logs import LogSettings
from ..settings.monitor import SamplerSettings
from ..settings.values import Duration, duration
from ..sim.capture.tree import BadReport
from ..sim.capture.xml_form import parse_xml
from ..wiring.simulation import simulate
from ..wiring.workloads import build_host_owners

_USAGE = Usage(
    "nvgpu-exporter record",
    "Records what the NVIDIA driver answers, for a bug report or a test, and says whether the readings agree. "
    "Identifiers are replaced. It needs no root, changes nothing and sends nothing.",
    examples={
        "--output gpus.json": "Record for 10 seconds; play it with --replay gpus.json",
        "--output gpus.json --seconds 300": "Wait longer for a fault; Ctrl-C ends it early, and keeps the file",
    },
    groups={
        "Recording": "--output --seconds --read-timeout --collector.disable",
        "Without a GPU": "--demo --demo.fault --replay",
    },
)
_MOST_READS, _LEAST_READS = 20, 2
_SHORTEST_PAUSE_SECONDS = 0.25  # GPM and the sample buffers have nothing new any sooner
_TIMEOUTS_FOR_ONE_TASK = 10
"""The limit, in read timeouts, for nvidia-smi, the survey, and opening the driver, which can take seconds."""


class RecordSettings(LogSettings, SamplerSettings):
    """What `record` writes."""

    output: Annotated[Path | None, Flag("--output", "The file to write.", "FILE")] = None
    seconds: Annotated[Duration, Field(le=3600), Flag("--seconds", "How long to record, up to 3600.", "N")] = duration(
        "10"
    )

    @property
    def groups(self) -> frozenset[str]:
        return frozenset(GROUPS) - frozenset(self.collector_disable)


def main(arguments: Sequence[str]) -> int:
    settings = load(RecordSettings, arguments, _USAGE)
    if settings.output is None:
        raise UserError("record needs a file to write; add --output gpus.json")
    logs.configure(settings.log_level, settings.log_format)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the journal is removed
    with _replacing(settings.output) as draft, tempfile.TemporaryDirectory(prefix="nvgpu-record-") as folder:
        recording = _record(settings, Path(folder))
        draft.write_bytes(data := encode(recording))
    print(*map(logs.printable, recording.verdict), sep="\n")
    print(f"\nWrote {logs.printable(str(settings.output))} ({len(data) / 1024:.0f} KiB).")
    print("Serials, UUIDs, pids, users and commands are replaced, and it has no host name.")
    print("To help the project, attach it to a new issue. For the GPUs' health, run: nvgpu-exporter check")
    return 0


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """Gives a draft that takes the file's place at the end. A path that cannot be written is refused at the start."""
    if path.exists() and not path.is_file():
        raise UserError(f"cannot write {path}: it is not a regular file")
    draft = (target := path.resolve()).with_name(f".{target.name[:100]}.{os.getpid()}")
    try:
        draft.touch(exist_ok=False)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None
    try:
        yield draft
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _record(settings: RecordSettings, folder: Path) -> Recording:
    print(f"Recording for {settings.seconds:g} s ...", file=sys.stderr)
    task_seconds = settings.read_timeout * _TIMEOUTS_FOR_ONE_TASK
    looks = [_nvidia_smi(task_seconds)]
    simulation = None if settings.source == "nvml" else simulate(settings)
    start_seconds = time.monotonic()

    def journal(name: str) -> Journal:
        (folder / name).mkdir(exist_ok=True)
        return Journal(folder / name, start_seconds, simulation and simulation.scenario())

    reads, owners = _read(settings, lambda: journal("reads"), simulation)
    looks.append(_nvidia_smi(task_seconds))
    pairs: Pairs = {}
    if healthy := [gpu.index for gpu in reads[-1][1].gpus if gpu.status is Status.OK and not gpu.stuck_seconds]:
        pairs = run_survey(journal("survey"), healthy, task_seconds)

    new = Anonymiser()
    reads = [(at, read._replace(gpus=tuple(map(new.gpu, read.gpus)))) for at, read in reads]
    problem = next((look for look in looks if isinstance(look, str)), "")
    recording = Recording(
        about=_about(settings.source),
        calls=new.calls(journal("reads").calls()),
        survey=new.calls(journal("survey").calls()),
        owners={new.pid(pid): new.owner(owner) for pid, owner in owners.items()},
        last_read=values_of(reads[-1][1]),
        nvidia_smi=[new.report(look, owners) for look in looks if isinstance(look, Element) and not problem],
    )
    return replace(recording, verdict=verdict(recording, reads, pairs, problem))


def _read(
    settings: RecordSettings, journal: Callable[[], Journal], simulation: Any
) -> tuple[list[tuple[float, RawRead]], dict[int, Owner]]:
    """The reads with their times, and the owners by pid. The exporter's own supervisor deals with hangs and crashes."""
    reads: list[tuple[float, RawRead]] = []
    owners: dict[int, Owner] = {}
    timeout_seconds = settings.read_timeout
    pause_seconds = max(settings.seconds / _MOST_READS, min(settings.seconds / 4, 1), _SHORTEST_PAUSE_SECONDS)
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        host = None if simulation else stack.enter_context(closing(build_host_owners(settings)))
        supervisor = Supervisor(
            lambda: Setup(settings.groups, timeout_seconds, journal()), timeout_seconds, lambda _: None
        )
        stack.callback(supervisor.close)
        opened_by_seconds = time.monotonic() + timeout_seconds * _TIMEOUTS_FOR_ONE_TASK
        while True:
            began = time.monotonic()
            read = supervisor.read(began + timeout_seconds)
            if read.driver.reason == "library_not_found":
                raise UserError(f"there is nothing to record: {read.driver.cause}; {read.driver.cure}")
            if not reads:
                if read.driver.reason == "starting" and time.monotonic() < opened_by_seconds:
                    time.sleep(_SHORTEST_PAUSE_SECONDS)
                    continue
                end_seconds = time.monotonic() + settings.seconds
            reads.append((now := time.monotonic(), read))
            owners |= (
                host.lookup(read.gpus, began, now + 1, read.driver.version).owners if host else simulation.owners()[0]
            )
            if now >= end_seconds and len(reads) >= _LEAST_READS:
                break
            time.sleep(max(min(began + pause_seconds, end_seconds) - now, _SHORTEST_PAUSE_SECONDS))
    if not reads:
        raise KeyboardInterrupt
    return reads, owners


def _nvidia_smi(timeout_seconds: float) -> Element | str:
    """Its report, or why there is none."""
    with tempfile.TemporaryFile() as output:
        try:
            command, nowhere = ["nvidia-smi", "-q", "-x"], subprocess.DEVNULL
            process = subprocess.Popen(command, stdin=nowhere, stdout=output, stderr=nowhere)
        except OSError as error:
            return f"it could not be run ({error.strerror})"
        try:
            process.wait(timeout_seconds)
        except subprocess.TimeoutExpired:
            return f"it did not answer within {timeout_seconds:g} s"
        finally:
            process.kill()  # and no wait, since it may be stuck in the kernel
        output.seek(0)
        try:
            return parse_xml(output.read().decode(errors="replace"))
        except BadReport:
            return f"it gave no report (exit status {process.returncode})"


def _about(source: str) -> dict[str, str]:
    return {
        "source": source,
        "exporter": __version__,
        "nvidia-ml-py": metadata.version("nvidia-ml-py"),
        "python": platform.python_version(),
        "processor": platform.machine(),
    }
