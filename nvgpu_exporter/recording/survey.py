"""Asks for each reading in every way that the driver offers: by field, and by single call.

This shows whether the two agree, and it records answers that only a later reader may want.
"""

from __future__ import annotations

import json
import os
import resource
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pynvml as nvml

from ..catalogue import READINGS, Call, Field, Source, Unit, units
from .journal import Journal

Pairs = dict[tuple[int, str], tuple[list[float], list[float]]]
"""By GPU and reading: what the field gave, and what the single call gave."""

_ROUNDS = 3
_MAX_LINKS = 64
_VALUE_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")  # by nvmlValueType_t
_PAIRS_FILE = "pairs"
_LISTS = ("ComputeRunningProcesses", "GraphicsRunningProcesses", "MPSComputeRunningProcesses")


def run_survey(journal: Journal, indexes: Sequence[int], timeout_seconds: float) -> Pairs:
    """Runs in a process of its own, which a hang or a crash may end early. Call it with no other thread running."""
    path = journal.folder / _PAIRS_FILE
    path.touch()
    if not (pid := os.fork()):
        try:
            _survey(journal, indexes, path)
        finally:
            os._exit(0)
    deadline, has_ended = time.monotonic() + timeout_seconds, 0
    try:
        while not (has_ended := os.waitpid(pid, os.WNOHANG)[0]) and time.monotonic() < deadline:
            time.sleep(0.02)
    finally:
        if not has_ended:
            os.kill(pid, signal.SIGKILL)  # and no wait, since it may be stuck in the kernel
    pairs: Pairs = defaultdict(lambda: ([], []))
    for line in path.read_text().split("\n")[:-1]:
        index, key, is_call, value = json.loads(line)
        pairs[index, key][is_call].append(value)
    return {name: sides for name, sides in pairs.items() if all(sides)}


def _survey(journal: Journal, indexes: Sequence[int], path: Path) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for descriptor in (0, 1, 2):  # or a stuck survey would keep the caller's pipes open
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    os.environ.pop("NVML_MPS_DEVICE_ENUMERATION", None)  # as for a worker, so that an index means the same GPU
    file = os.open(path, os.O_WRONLY | os.O_APPEND)
    journal.install()
    nvml.nvmlInit()

    def survey_gpu(index: int) -> None:
        for line in _ask_all(nvml.nvmlDeviceGetHandleByIndex(index)):
            os.write(file, f"{json.dumps([index, *line])}\n".encode())

    threads = [threading.Thread(target=survey_gpu, args=(index,)) for index in indexes]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    nvml.nvmlShutdown()


def _ask_all(handle: object) -> Iterator[tuple[str, bool, float]]:
    """Each is a reading's key, whether a single call gave it, and the value."""
    for key, unit, sources in _readings(_ask(handle, Field("NVLINK_LINK_COUNT")) or 0):
        # Only the first field and the first call are meant to be the same reading. The others stand in for them.
        pair = [next((each for each in sources if isinstance(each, kind)), None) for kind in (Field, Call)]
        for source in [*sources, *(pair * (_ROUNDS - 1) if all(pair) else ())]:
            if (number := _ask(handle, source)) is not None and source in pair:
                yield key, isinstance(source, Call), number * unit.times / unit.per
    for name in _LISTS:
        _try(getattr(nvml, f"nvmlDeviceGet{name}"), handle)


def _readings(links: float) -> Iterator[tuple[str, Unit, Sequence[Source]]]:
    """The catalogue's, with the single calls that the exporter never makes."""
    for row in READINGS:
        sources: list[Source] = [source for source in row.sources if isinstance(source, Field | Call)]
        if sources and isinstance(first := sources[0], Field) and first.name.startswith("PERF_POLICY_"):
            sources.append(Call("ViolationStatus", (f"NVML_{first.name}",), "violationTime"))
        yield row.key, row.unit, sources
    for link in range(min(int(links), _MAX_LINKS)):
        for kind in ("REPLAY", "RECOVERY"):
            call = Call("NvLinkErrorCounter", (link, f"NVML_NVLINK_ERROR_DL_{kind}"))
            key = f"nvlink_link_errors_total.{link}.{kind.lower()}"
            yield key, units.COUNT, [Field(f"NVLINK_ERROR_DL_{kind}", link), call]
        yield f"nvlink_link_up.{link}", units.FLAG, [Call("NvLinkState", (link,))]


def _ask(handle: object, source: Source | None) -> Any:
    return _try(_field if isinstance(source, Field) else _call, handle, source)


def _try(function: Callable[..., Any], *arguments: object) -> Any:
    with suppress(nvml.NVMLError, AttributeError, LookupError, ValueError):  # the journal has what the driver said
        return function(*arguments)
    return None


def _field(handle: object, field: Field) -> Any:
    wanted = (field.id or getattr(nvml, f"NVML_FI_DEV_{field.name}"), field.scope)
    (answer,) = nvml.nvmlDeviceGetFieldValues(handle, [wanted])
    return None if answer.nvmlReturn else getattr(answer.value, _VALUE_MEMBERS[answer.valueType])


def _call(handle: object, call: Call) -> Any:
    arguments = (getattr(nvml, argument) if isinstance(argument, str) else argument for argument in call.args)
    answer = getattr(nvml, f"nvmlDeviceGet{call.function}")(handle, *arguments)
    if call.pick is None:
        return answer
    return answer[call.pick] if isinstance(call.pick, int) else getattr(answer, call.pick)
