"""Field values: many readings in one call, each with its own outcome."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from functools import partial
from typing import Any

import pynvml as nvml

from .calls import Calls, Missing, Timed

FieldId = tuple[int, int]
"""The id and its scope."""

# nvmlFieldValue_t, without its ids and timestamp. Unpacking it is ten times quicker than pynvml's attributes.
_LAYOUT = struct.Struct("=16xqII8s")
_VALUE_LAYOUTS = tuple(struct.Struct(f"={code}") for code in "dIQQqiH")  # by nvmlValueType_t


def field_id(name: str, scope: int = 0) -> FieldId:
    return getattr(nvml, f"NVML_FI_DEV_{name}"), scope


def number_in(value_type: int, union: bytes) -> float:
    """The member of an nvmlValue_t that its type names. NaN, which no unit allows, for a type that is new to us."""
    known = value_type < len(_VALUE_LAYOUTS)
    return _VALUE_LAYOUTS[value_type].unpack_from(union)[0] if known else float("nan")


class Fields:
    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._unsupported: set[FieldId] = set()

    def forget_unsupported(self) -> None:
        self._unsupported.clear()

    def fetch(self, batch: str, handle: object, ids: Iterable[FieldId]) -> dict[FieldId, Any]:
        """A number or a `Missing` for each id."""
        calls = self._calls
        results: dict[FieldId, Any] = dict.fromkeys(ids, Missing.UNSUPPORTED)
        wanted = [field for field in results if field not in self._unsupported]
        if calls.has_slow_calls:
            slow = [field for field in wanted if calls.is_backed_off(_name(field), _alone(handle, field))]
            results |= dict.fromkeys(slow, Missing.ABSENT)
            wanted = [field for field in wanted if field not in slow]
        if not wanted:
            return results
        values = calls.ask(batch, nvml.nvmlDeviceGetFieldValues, handle, wanted)
        if isinstance(values, Missing):
            return results | dict.fromkeys(wanted, values)
        culprits = []
        slow_microseconds = calls.budget_seconds / 2 * 1e6
        for field, (microseconds, value_type, code, union) in zip(wanted, _LAYOUT.iter_unpack(values), strict=True):
            if not code:
                results[field] = number_in(value_type, union)
            elif (outcome := calls.outcome(_name(field), code)) is Missing.UNSUPPORTED:
                self._unsupported.add(field)
            else:
                results[field] = outcome
            if microseconds > slow_microseconds:
                culprits.append(Timed(microseconds / 1e6, _name(field), _alone(handle, field)))
        if all(type(value) is Missing for value in results.values()):
            calls.answers -= 1  # the call succeeds even on a GPU that gives nothing
        if culprits:
            calls.blame(batch, culprits)
        return results


def _name(field: FieldId) -> str:
    return f"field {field[0]}"


def _alone(handle: object, field: FieldId) -> partial[object]:
    return partial(nvml.nvmlDeviceGetFieldValues, handle, [field])
