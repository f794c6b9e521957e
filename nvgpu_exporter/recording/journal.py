"""Writes down each NVML call of a process, before and after it, so that one that hangs or crashes leaves a trace."""

from __future__ import annotations

import itertools
import json
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import pynvml as nvml

from .format import Calls, RecordedAnswer
from .shapes import EVENT_WAIT, Handles, shape_of

_ALIVE_SECONDS = 0.05
_PATIENCE_SECONDS = 0.1
_HANG_MILLISECONDS = 250
"""A call that never returned has hung if its process lived on for this long. Otherwise the last one crashed it."""


class Journal(NamedTuple):
    """A folder with a file for each process that makes calls. Nothing in it is anonymised yet."""

    folder: Path
    start_seconds: float
    """On the monotonic clock, which all processes share."""
    scenario: Any = None
    """What stands in for the driver, if anything does."""

    def install(self) -> None:
        """From now on, the calls of this process's pynvml are written down."""
        if self.scenario is not None:
            self.scenario.install()
        with suppress(nvml.NVMLError):  # opening the driver will then say that there is no library
            nvml._LoadNvmlLibrary()
            nvml.nvmlLib = _JournalledLibrary(nvml.nvmlLib, self)

    def calls(self) -> Calls:
        calls: Calls = defaultdict(list)
        for path in self.folder.glob("*.calls"):
            for key, answer in _answers(path):
                calls[key].append(answer)
        return {key: sorted(answers, key=lambda answer: answer[0]) for key, answers in sorted(calls.items())}


def _answers(path: Path) -> Iterator[tuple[str, RecordedAnswer]]:
    unfinished: dict[int, tuple[int, list[str]]] = {}
    alive_at = last_begun = 0
    for line in path.read_text().split("\n")[:-1]:  # the last line is empty, or was cut by the process's death
        kind, at, number, content = json.loads(line)
        alive_at = max(alive_at, at)
        if kind == "begin":
            unfinished[last_begun := number] = at, content
        elif kind == "end":
            began_at, _ = unfinished.pop(number, (at, None))
            yield from ((key, RecordedAnswer(began_at, *answer)) for key, *answer in content)
    for number, (at, keys) in unfinished.items():
        has_hung = alive_at - at >= _HANG_MILLISECONDS
        if has_hung or number == last_begun:  # any other was only cut off by the crash
            yield from (
                (key, RecordedAnswer(at, (alive_at - at) * 1000, "hang" if has_hung else "crash", [])) for key in keys
            )


class _JournalledLibrary:
    """The object that pynvml uses in place of the loaded library. Each attribute is one of its functions."""

    def __init__(self, library: object, journal: Journal) -> None:
        self._library, self._start_seconds = library, journal.start_seconds
        self._file = os.open(journal.folder / f"{os.getpid()}.calls", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self._handles, self._numbers = Handles(), itertools.count()
        self._turn, self._taken_until = threading.Condition(), 0.0
        threading.Thread(target=self._show_life, daemon=True).start()

    def __getattr__(self, name: str) -> Callable[..., int]:
        function = getattr(self._library, name)
        call = self._wait_for_event if name == EVENT_WAIT else self._call
        return lambda *arguments: call(name, function, arguments)

    def _call(self, name: str, function: Callable[..., int], arguments: tuple[Any, ...]) -> int:
        with self._alone():
            call, number = shape_of(name)(name, arguments, self._handles), next(self._numbers)
            self._write("begin", number, [call.key, *call.part_keys()])
            began = time.perf_counter()
            code = function(*arguments)
            microseconds = (time.perf_counter() - began) * 1e6
            own, *parts = call.read(code)
            weights = sum(part.weight for part in parts)
            shares = [(own, 1.0), *((part, part.weight / weights) for part in parts)]
            self._write("end", number, [[part.key, round(microseconds * of), code, part.values] for part, of in shares])
        return code

    def _wait_for_event(self, name: str, function: Callable[..., int], arguments: tuple[Any, ...]) -> int:
        """A wait is no work for the driver, so only its events and its errors are written down."""
        if (code := function(*arguments)) != nvml.NVML_ERROR_TIMEOUT:
            (own,) = shape_of(name)(name, arguments, self._handles).read(code)
            self._write("end", next(self._numbers), [[own.key, 0, code, own.values]])
        return code

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Calls take turns, or their times would include our own waits. Nothing waits long for one that hangs."""
        with self._turn:
            while (seconds := self._taken_until - time.monotonic()) > 0:
                self._turn.wait(seconds)
            mine = self._taken_until = time.monotonic() + _PATIENCE_SECONDS
        try:
            yield
        finally:
            with self._turn:
                if self._taken_until == mine:
                    self._taken_until = 0.0
                    self._turn.notify()

    def _show_life(self) -> None:
        while True:
            time.sleep(_ALIVE_SECONDS)
            self._write("alive")

    def _write(self, kind: str, number: int = 0, content: object = None) -> None:
        at_milliseconds = int((time.monotonic() - self._start_seconds) * 1000)
        os.write(self._file, f"{json.dumps([kind, at_milliseconds, number, content])}\n".encode())
