"""The one place where NVML's errors become our outcomes."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from enum import Enum
from typing import Any, TypeVar

import pynvml as nvml

from ..catalogue import Unit
from ..model.raw import Status
from .backoff import Backoff, StartThread

UNSUPPORTED_CODES = frozenset(
    (
        nvml.NVML_ERROR_NOT_SUPPORTED,
        nvml.NVML_ERROR_FUNCTION_NOT_FOUND,
        nvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
        nvml.NVML_ERROR_DEPRECATED,
        nvml.NVML_ERROR_NO_PERMISSION,
        nvml.NVML_ERROR_INVALID_ARGUMENT,  # also means "no such fan, link or sensor"
    )
)
FATAL_CODES = {nvml.NVML_ERROR_GPU_IS_LOST: Status.LOST, nvml.NVML_ERROR_RESET_REQUIRED: Status.RESET_REQUIRED}
_CODE_NAMES: dict[int, str] = {code: name[11:] for name, code in vars(nvml).items() if name.startswith("NVML_ERROR_")}
_Result = TypeVar("_Result")


class Missing(Enum):
    """Why a call or a field gave no value."""

    UNSUPPORTED = "the GPU or driver does not have it, so another source may be tried"
    ABSENT = "it failed"
    UNANSWERED = "it is a field whose whole call fails: a single call may be tried, and without one it has failed"
    SKIPPED = "it is a field that is too slow, and was not asked for"
    NOTHING = "the driver has nothing to list: no samples, an empty slot"


class Skipped(Exception):
    """A call was not made, because the read is out of time or the call is too slow. This ends the step."""


class GpuDown(Exception):
    """The GPU cannot be read at all. This ends its read."""

    def __init__(self, status: Status) -> None:
        self.status = status


def code_name(code: int) -> str:
    return _CODE_NAMES.get(code, f"error {code}")


def text_of(function: Callable[..., str], *arguments: object) -> str:
    """pynvml decodes strictly, and some drivers give names that are not UTF-8."""
    try:
        return function(*arguments)
    except UnicodeDecodeError as error:
        return bytes(error.object).decode(errors="replace")


class CallTime:
    """The time that a worker's threads have spent in driver calls."""

    def __init__(self) -> None:
        self._seconds, self._lock = 0.0, threading.Lock()

    def add(self, seconds: float) -> None:
        with self._lock:
            self._seconds += seconds

    def timed(self, function: Callable[..., _Result], *arguments: object) -> _Result:
        began = time.monotonic()
        try:
            return function(*arguments)
        finally:
            self.add(time.monotonic() - began)

    def take_seconds(self) -> float:
        """Since the last take. A call counts once it has returned."""
        with self._lock:
            seconds, self._seconds = self._seconds, 0.0
        return seconds


class Calls:
    """Makes one GPU's calls, times them, and remembers which are constant or unsupported."""

    def __init__(self, budget_seconds: float, start_thread: StartThread, call_time: CallTime | None = None) -> None:
        self.budget_seconds, self._call_time = budget_seconds, call_time or CallTime()
        self.backoff = Backoff(budget_seconds, lambda retry: start_thread(lambda: self._call_time.timed(retry)))
        self._known: dict[str, object] = {}
        self.constant_batches: dict[str, dict[str, float]] = {}
        """The readings of those batches of the table that need only calls whose answers are known."""
        self.denied: set[str] = set()
        self.waiting_since: float | None = None
        """When the call that is in flight began."""
        self.answered_at = self._last_call_seconds = 0.0
        self.begin(float("inf"))

    def begin(self, deadline: float) -> None:
        self.deadline = deadline
        self.errors: list[str] = []
        self.left_out: list[str] = []
        """A line for each call that is backed off."""

    def is_backed_off(self, name: str) -> bool:
        if name not in self.backoff.slow:
            return False
        self.left_out.append(f"{name} is too slow for the read timeout, and is left out until it is quick again")
        self.backoff.retry(others_are_quick=self._last_call_seconds < self.budget_seconds / 10)
        return True

    def forget_unsupported(self) -> None:
        self._known = {name: value for name, value in self._known.items() if value is not Missing.UNSUPPORTED}
        self.constant_batches.clear()
        self.denied.clear()

    def forget(self, name: str | None = None) -> None:
        """One call's answer, or all."""
        if name:
            self._known.pop(name, None)
        else:
            self._known.clear()
            self.constant_batches.clear()
            self.denied.clear()

    def ask(
        self, name: str, function: Callable[..., Any], *arguments: object, keep: bool = False, remember: bool = True
    ) -> Any:
        """The result, or a `Missing`. Raises `Skipped` and `GpuDown`.

        `keep` is for a constant. `remember=False` asks again next time, even if the call is unsupported.
        """
        if name in self._known:
            return self._known[name]
        began = time.monotonic()
        if began >= self.deadline or self.is_backed_off(name):
            raise Skipped
        self.waiting_since = began
        try:
            result = function(*arguments)
        except nvml.NVMLError as error:
            result = self.outcome(name, error.value)
        except (UnicodeDecodeError, ValueError, IndexError, MemoryError) as error:  # pynvml, given junk
            result = self.fail(f"{name} gave an answer that cannot be read ({type(error).__name__})")
        finally:
            self.waiting_since, self.answered_at = None, time.monotonic()
            self._last_call_seconds = self.answered_at - began
            self._call_time.add(self._last_call_seconds)
        if self._last_call_seconds >= self.budget_seconds and not (keep and not isinstance(result, Missing)):
            self.backoff.add(name, lambda: function(*arguments))
        if (remember and result is Missing.UNSUPPORTED) or (keep and not isinstance(result, Missing)):
            self._known[name] = result
        return result

    def outcome(self, name: str, code: int) -> Missing:
        if code in UNSUPPORTED_CODES:
            if code == nvml.NVML_ERROR_NO_PERMISSION:
                self.denied.add(name)
            return Missing.UNSUPPORTED
        # pynvml raises SUCCESS where a sizing call finds nothing to list.
        if code in (nvml.NVML_ERROR_NOT_FOUND, nvml.NVML_SUCCESS):
            return Missing.NOTHING
        if code in FATAL_CODES:
            raise GpuDown(FATAL_CODES[code])
        return self.fail(f"{name} failed with {code_name(code)}")

    def fail(self, line: str) -> Missing:
        self.errors.append(line)
        return Missing.ABSENT

    def store(self, readings: dict[str, float], key: str, unit: Unit, number: Any) -> None:
        """Put the driver's number among the readings in its base unit, unless it is missing or impossible."""
        if type(number) is Missing:
            return
        if unit.low <= number <= unit.high:
            readings[key] = number * unit.times / unit.per
        elif not (number == 0 and unit.zero_is_absent):
            self.fail(f"{key} had an impossible value")
