"""The driver's own sample buffers, which show what happened between two reads."""

from __future__ import annotations

import struct
import time

import pynvml as nvml

from ..catalogue import BY_KEY
from . import lists
from .calls import Calls, Missing
from .structs import DOUBLE, VALUE_FORMATS, whole_number

_KINDS = {
    "utilization_peak_ratio": nvml.NVML_GPU_UTILIZATION_SAMPLES,
    "power_peak_watts": nvml.NVML_TOTAL_POWER_SAMPLES,
}
_LAYOUTS = [struct.Struct(f"=Q{value}") for value in VALUE_FORMATS]  # nvmlSample_t, by nvmlValueType_t


class SampleReader:
    """Reads one GPU's new samples of utilization and power."""

    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._newest_microseconds = dict.fromkeys(_KINDS, 0)

    def read(self, handle: object) -> dict[str, tuple[tuple[float, float], ...]]:
        """Of the new samples, those that no later one reaches: only they can ever be a trailing window's peak."""
        found: dict[str, tuple[tuple[float, float], ...]] = {}
        for key, kind in _KINDS.items():
            now_microseconds = time.time() * 1e6
            since = self._newest_microseconds[key]
            if since > now_microseconds:  # the clock was set back
                since = self._newest_microseconds[key] = 0
            answer = self._calls.ask(f"Samples({kind})", lists.samples, handle, kind, since)
            if answer is Missing.NOTHING:
                found[key] = ()
            elif isinstance(answer, Missing):
                continue
            elif answer[0] < len(_LAYOUTS):
                found[key] = self._candidates(key, *answer)
            else:
                self._calls.fail(f"{key} has a type of value that is new to us")
        return found

    def _candidates(self, key: str, value_type: int, samples: bytes) -> tuple[tuple[float, float], ...]:
        unit, now_microseconds = BY_KEY[key].unit, time.time() * 1e6
        newest_first = sorted(_LAYOUTS[value_type].iter_unpack(samples), reverse=True)
        if value_type == DOUBLE:
            newest_first = [(microseconds, whole_number(number)) for microseconds, number in newest_first]
        # One from the future was taken before the clock was set back, so its age is unknown.
        while newest_first and newest_first[0][0] > now_microseconds + 1e6:
            del newest_first[0]
        if newest_first:
            self._newest_microseconds[key] = max(self._newest_microseconds[key], newest_first[0][0])
        candidates: list[tuple[float, float]] = []
        highest, valid = -1.0, {key: 0.0}
        for microseconds, number in newest_first:
            if not number <= highest:
                valid.clear()
                self._calls.store(valid, key, unit, number)
                if valid:
                    highest = number
                    candidates.append((max(0.0, (now_microseconds - microseconds) / 1e6), valid[key]))
        return tuple(reversed(candidates))
