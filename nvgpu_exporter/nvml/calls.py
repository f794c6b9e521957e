"""The one place where NVML's errors become our outcomes, and where slow calls are backed off."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from typing import Any, NamedTuple

import pynvml as nvml

from ..catalogue import Unit
from ..raw import Status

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
_FATAL_CODES = {nvml.NVML_ERROR_GPU_IS_LOST: Status.LOST, nvml.NVML_ERROR_RESET_REQUIRED: Status.RESET_REQUIRED}
_CODE_NAMES: dict[int, str] = {code: name[11:] for name, code in vars(nvml).items() if name.startswith("NVML_ERROR_")}
_NOTICEABLE_SECONDS = 0.005
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 5.0, 600.0


class Missing(Enum):
    UNSUPPORTED = "the GPU or driver does not have it, so another source may be tried"
    ABSENT = "it failed, or is backed off"
    NOTHING = "the driver has nothing to list: no samples, an empty slot"


class GpuDown(Exception):
    def __init__(self, status: Status) -> None:
        self.status = status


class Timed(NamedTuple):
    seconds: float
    name: str
    repeat: Callable[[], object]


def code_name(code: int) -> str:
    return _CODE_NAMES.get(code, f"error {code}")


def text_of(function: Callable[..., str], *arguments: object) -> str:
    """pynvml decodes strictly, and some drivers give names that are not UTF-8."""
    try:
        return function(*arguments)
    except UnicodeDecodeError as error:
        return bytes(error.object).decode(errors="replace")


class Calls:
    """Makes one GPU's calls, and remembers which are constant, unsupported or slow."""

    def __init__(self, budget_seconds: float, start_thread: Callable[[Callable[[], None]], object]) -> None:
        self.budget_seconds = budget_seconds
        self._start_thread = start_thread
        self._known: dict[str, object] = {}
        self._slow: dict[str, _Slow] = {}
        self.denied: set[str] = set()
        self.begin()

    def begin(self) -> None:
        self.errors: list[str] = []
        self.answers = 0
        self._timed: list[Timed] = []
        self._began = time.monotonic()

    def forget_unsupported(self) -> None:
        self._known = {name: value for name, value in self._known.items() if value is not Missing.UNSUPPORTED}
        self.denied.clear()

    def forget(self, name: str | None = None) -> None:
        """One call's answer, or all."""
        if name:
            self._known.pop(name, None)
        else:
            self._known.clear()
            self.denied.clear()

    def ask(
        self, name: str, function: Callable[..., Any], *arguments: object, keep: bool = False, remember: bool = True
    ) -> Any:
        """The result, or a `Missing`. `keep` is for a constant; `remember=False` asks again even if unsupported."""
        if name in self._known:
            return self._known[name]
        if name in self._slow and self.is_backed_off(name, lambda: function(*arguments)):
            return Missing.ABSENT
        began = time.monotonic()
        try:
            result = function(*arguments)
            self.answers += 1
        except nvml.NVMLError as error:
            result = self.outcome(name, error.value)
        except (UnicodeDecodeError, ValueError, IndexError, MemoryError) as error:  # pynvml, given junk
            result = self.fail(f"{name} gave an answer that cannot be read ({type(error).__name__})")
        if (seconds := time.monotonic() - began) > _NOTICEABLE_SECONDS:
            self._timed.append(Timed(seconds, name, lambda: function(*arguments)))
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
        if code in _FATAL_CODES:
            raise GpuDown(_FATAL_CODES[code])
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
        else:
            self.fail(f"{key} had an impossible value")

    def blame(self, batch: str, parts: list[Timed]) -> None:
        """The time that a batch took was due to these parts of it."""
        self._timed = [timed for timed in self._timed if timed.name != batch] + parts

    def end(self) -> None:
        """If this read missed its deadline, back off its slowest calls until the rest fit easily."""
        if time.monotonic() - self._began < self.budget_seconds:
            return
        by_name: dict[str, Timed] = {}
        for timed in self._timed:
            earlier = by_name.get(timed.name)
            by_name[timed.name] = timed._replace(seconds=timed.seconds + earlier.seconds) if earlier else timed
        remaining_seconds = sum(timed.seconds for timed in by_name.values())
        for timed in sorted(by_name.values(), key=lambda timed: timed.seconds, reverse=True):
            if remaining_seconds < self.budget_seconds / 2:
                break
            remaining_seconds -= timed.seconds
            single_seconds = max(each.seconds for each in self._timed if each.name == timed.name)
            self._slow[timed.name] = _Slow(quick_seconds=min(single_seconds / 2, self.budget_seconds / 4))
            # Tried again at once, since a GPU that hung for a moment has no slow call.
            self.is_backed_off(timed.name, timed.repeat)

    @property
    def has_slow_calls(self) -> bool:
        return bool(self._slow)

    @property
    def retry_seconds(self) -> float:
        """How long the oldest retry has been in flight."""
        began = [since for slow in list(self._slow.values()) if (since := slow.retrying_since) is not None]
        return time.monotonic() - min(began) if began else 0.0

    def is_backed_off(self, name: str, repeat: Callable[[], object]) -> bool:
        """Now and then this also tries the call on a thread of its own, where it can delay no scrape."""
        slow = self._slow.get(name)
        if slow is None:
            return False
        self.fail(f"{name} is too slow for the read timeout, and is left out until it is quick again")
        if time.monotonic() >= slow.retry_at:
            slow.retry_at, slow.retrying_since = float("inf"), time.monotonic()
            self._start_thread(lambda: self._retry(name, slow, repeat))
        return True

    def _retry(self, name: str, slow: _Slow, repeat: Callable[[], object]) -> None:
        began = time.monotonic()
        with suppress(Exception):  # only the time matters here; the next read reports the error
            repeat()
        if time.monotonic() - began < slow.quick_seconds:
            self._slow.pop(name, None)
        slow.retry_at, slow.retrying_since = time.monotonic() + slow.pause_seconds, None
        slow.pause_seconds = min(slow.pause_seconds * 4, _LONGEST_RETRY_SECONDS)


class _Slow:
    def __init__(self, quick_seconds: float) -> None:
        self.quick_seconds = quick_seconds
        self.retry_at = 0.0
        self.retrying_since: float | None = None
        self.pause_seconds = _FIRST_RETRY_SECONDS
