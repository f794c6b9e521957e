"""Plays a recording below pynvml. A call gets the newest answer that the driver had given by that time."""

from __future__ import annotations

import ctypes
import logging
import struct
import threading
import time
from bisect import bisect_right
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import pynvml as nvml

from ..catalogue import READINGS, Call, Field
from ..model import Allocation, Owner
from .format import RecordedAnswer, Recording
from .shapes import EVENT_WAIT, NOT_SUPPORTED, Handles, Plain, function_of, shape_of

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.05
_FAULT_CODES = ("hang", "crash", nvml.NVML_ERROR_GPU_IS_LOST, nvml.NVML_ERROR_RESET_REQUIRED)
_SHORTEST_SLEEP_SECONDS = 0.0002
_UPTIME = "nvmlDeviceGetGpuUptime_v1"
# Energy, time and traffic keep growing. A count of errors does not: that would invent faults.
_FLOWS = [
    source
    for row in READINGS
    if row.kind == "counter" and row.unit.name in ("joules", "seconds", "bytes")
    for source in row.sources
]
_FLOW_FUNCTIONS = {f"nvmlDeviceGet{source.function}" for source in _FLOWS if isinstance(source, Call)}
_FLOW_FIELDS = {str(each.id or getattr(nvml, f"NVML_FI_DEV_{each.name}")) for each in _FLOWS if isinstance(each, Field)}


class Replay(NamedTuple):
    """All that a worker needs to play a recording."""

    recording: Recording
    start_seconds: float
    """On the monotonic clock, which all processes share."""
    events_from_seconds: float = 0.0
    """An earlier worker has had the events before this time of the recording."""
    paused_at_end: bool = False
    """Time stands still, so that each call gets exactly its last answer."""

    def install(self) -> None:
        """From now on, this process's pynvml gets the recording's answers."""
        nvml.nvmlLib = _ReplayedLibrary(self)


class Playback:
    """The replay's side in the main process. It has the methods of a `Simulation`."""

    def __init__(self, recording: Recording) -> None:
        self._recording, self._start_seconds, self._has_worker = recording, time.monotonic(), False
        self._owners = {
            pid: Owner(**{label: labels[label] for label in Owner._fields if label in labels})
            for pid, labels in recording.owners.items()
        }
        if (seconds := _first_fault_seconds(recording)) > 1:
            log.warning("a fault begins %.0f s into this recording; only a replay that runs so long shows it", seconds)

    def scenario(self) -> Replay:
        """For one new worker."""
        had_worker, self._has_worker = self._has_worker, True
        return Replay(self._recording, self._start_seconds, time.monotonic() - self._start_seconds if had_worker else 0)

    def kernel_log(self, report: object) -> AbstractContextManager[None]:
        """A recording has no kernel log."""
        return nullcontext()

    def owners(self) -> tuple[dict[int, Owner], dict[str, tuple[Allocation, ...]]]:
        """Owners by pid. A recording has no allocations."""
        return self._owners, {}


def _first_fault_seconds(recording: Recording) -> float:
    """When a call first hung, crashed or found its GPU down, or an Xid came. 0 if never."""
    times = (
        answer.at_milliseconds / 1000
        for key, answers in recording.calls.items()
        for answer in answers
        if answer.code in _FAULT_CODES or (key.startswith(EVENT_WAIT) and not answer.code)
    )
    return min(times, default=0)


class _ReplayedLibrary:
    """The object that pynvml uses in place of the loaded library. Each attribute is one of its functions."""

    def __init__(self, replay: Replay) -> None:
        self._replay, self._handles, self._thread = replay, Handles(), threading.local()
        self._calls = replay.recording.survey | replay.recording.calls
        self._functions = {function_of(key) for key in self._calls}
        self._events = deque(
            event
            for event in self._calls.get(f"{EVENT_WAIT}()", ())
            if event.at_milliseconds >= replay.events_from_seconds * 1000
        )

    def __getattr__(self, name: str) -> Callable[..., int]:
        if name == EVENT_WAIT:
            return self._wait_for_event
        if name.endswith(("Shutdown", "Free")):  # the recording may have ended without them
            return lambda *_: 0
        if name not in self._functions:
            raise AttributeError(name)
        return lambda *arguments: self._call(shape_of(name)(name, arguments, self._handles))

    def _now_milliseconds(self) -> float:
        return float("inf") if self._replay.paused_at_end else (time.monotonic() - self._replay.start_seconds) * 1000

    def _call(self, call: Plain) -> int:
        part_keys = call.part_keys()
        while True:
            answers = [self._answer(key) for key in part_keys or [call.key]]
            known = [answer for answer in answers if answer]
            code = next((answer.code for answer in known if answer.code), 0)
            if code != "hang":
                break
            time.sleep(_POLL_SECONDS)
        if isinstance(code, str):
            ctypes.string_at(0)  # crashes, as the library did
        if not known:
            return NOT_SUPPORTED
        self._sleep(sum(answer.microseconds for answer in known) / 1e6)
        return int(code) or _write(call, [each and each.values for each in answers] if part_keys else known[0].values)

    def _answer(self, key: str) -> RecordedAnswer | None:
        if not (answers := self._calls.get(key)):
            return None
        now = self._now_milliseconds()
        position = max(bisect_right(answers, now, key=lambda answer: answer.at_milliseconds) - 1, 0)
        if self._replay.paused_at_end:
            return answers[position]
        if function_of(key) == _UPTIME:
            return _aged(answers[position], now)
        return _moved_on(answers, position, now) if _is_flow(key) else answers[position]

    def _sleep(self, seconds: float) -> None:
        """The shortest sleep takes longer than most calls, so their times are added up first."""
        owed_seconds = getattr(self._thread, "owed_seconds", 0.0) + seconds
        if owed_seconds >= _SHORTEST_SLEEP_SECONDS:
            time.sleep(owed_seconds)
            owed_seconds = 0.0
        self._thread.owed_seconds = owed_seconds

    def _wait_for_event(self, events: object, data: object, timeout_milliseconds: ctypes.c_uint) -> int:
        deadline = time.monotonic() + timeout_milliseconds.value / 1000
        while not (self._events and self._events[0].at_milliseconds <= self._now_milliseconds()):
            if time.monotonic() >= deadline:
                return int(nvml.NVML_ERROR_TIMEOUT)
            time.sleep(_POLL_SECONDS)
        event = self._events.popleft()
        if event.code:
            return event.code if isinstance(event.code, int) else int(nvml.NVML_ERROR_UNKNOWN)
        return _write(shape_of(EVENT_WAIT)(EVENT_WAIT, (events, data), self._handles), event.values)


def _write(call: Plain, values: list[Any]) -> int:
    try:
        return call.write(values)
    except (TypeError, ValueError, LookupError, AttributeError, OverflowError, struct.error):  # the file was edited
        return int(nvml.NVML_ERROR_UNKNOWN)


def _is_flow(key: str) -> bool:
    function, _, arguments = key.partition("(")
    return arguments.split(", ")[1] in _FLOW_FIELDS if function == "field" else function in _FLOW_FUNCTIONS


def _aged(answer: RecordedAnswer, now_milliseconds: float) -> RecordedAnswer:
    """An uptime that stood still would look like one reset after another."""
    match answer.values:
        case [[int(seconds)]]:
            return answer._replace(values=[[seconds + int(max(now_milliseconds - answer.at_milliseconds, 0) / 1000)]])
    return answer


def _moved_on(answers: list[RecordedAnswer], position: int, now_milliseconds: float) -> RecordedAnswer:
    """A counter grows evenly towards its next answer, and after the last one at its mean rate."""
    answer = answers[position]
    older, newer = answers[position : position + 2] if position + 1 < len(answers) else (answers[0], answer)
    counts = [each.values[0] if each.values else None for each in (older, newer)]
    milliseconds = newer.at_milliseconds - older.at_milliseconds
    if not (milliseconds and all(isinstance(count, int) and 0 < count < 2**63 for count in counts)):
        return answer
    growth = max(counts[1] - counts[0], 0) * max(now_milliseconds - answer.at_milliseconds, 0) / milliseconds  # type: ignore[operator]
    return answer._replace(values=[answer.values[0] + int(growth), *answer.values[1:]])
