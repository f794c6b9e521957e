"""Field values: many readings in one call, each with its own outcome."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Iterable
from functools import lru_cache, partial
from typing import Any

import pynvml as nvml

from .calls import Calls, Missing
from .structs import VALUE_FORMATS

FieldId = tuple[int, int]
"""The id and its scope."""

# nvmlFieldValue_t: the request, and the answer's latency, value type and return code.
# Packing a whole batch is much quicker than pynvml's way, which is one member at a time.
_REQUEST = struct.Struct("=II32x")
_HEAD_FORMAT = "16xqII8x"
_BEFORE_VALUE_FORMAT = "32x"


def field_id(name: str, scope: int = 0) -> FieldId:
    return getattr(nvml, f"NVML_FI_DEV_{name}"), scope


@lru_cache(maxsize=64)
def _request(fields: tuple[FieldId, ...]) -> bytes:
    return b"".join(_REQUEST.pack(*field) for field in fields)


def _field_values(handle: object, fields: tuple[FieldId, ...]) -> bytes:
    request = _request(fields)
    values = ctypes.create_string_buffer(request, len(request))
    function = nvml._nvmlGetFunctionPointer("nvmlDeviceGetFieldValues")
    nvml._nvmlCheckReturn(function(handle, ctypes.c_int(len(fields)), values))
    return values.raw


@lru_cache(maxsize=64)
def _heads_layout(count: int) -> struct.Struct:
    return struct.Struct("=" + _HEAD_FORMAT * count)


@lru_cache(maxsize=64)
def _values_layout(value_types: tuple[int, ...]) -> struct.Struct:
    formats = (VALUE_FORMATS[each] if each < len(VALUE_FORMATS) else "Q" for each in value_types)
    return struct.Struct("=" + "".join(_BEFORE_VALUE_FORMAT + each for each in formats))


class Fields:
    """Fetches one GPU's fields, and remembers which are unsupported."""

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
        if calls.backoff.slow:
            slow = [field for field in wanted if calls.is_backed_off(_name(field))]
            results |= dict.fromkeys(slow, Missing.SKIPPED)
            wanted = [field for field in wanted if field not in slow]
        if not wanted:
            return results
        values = calls.ask(batch, _field_values, handle, tuple(wanted))
        if isinstance(values, Missing):
            return results | dict.fromkeys(wanted, values)
        heads = _heads_layout(len(wanted)).unpack(values)
        latencies, value_types, codes = heads[0::3], heads[1::3], heads[2::3]
        results.update(zip(wanted, _values_layout(value_types).unpack(values), strict=True))
        slow_microseconds = calls.budget_seconds * 1e6
        if not any(codes) and max(value_types) < len(VALUE_FORMATS) and max(latencies) <= slow_microseconds:
            return results
        for field, microseconds, value_type, code in zip(wanted, latencies, value_types, codes, strict=True):
            if code:
                results[field] = calls.outcome(_name(field), code)
                if results[field] is Missing.UNSUPPORTED:
                    self._unsupported.add(field)
            elif value_type >= len(VALUE_FORMATS):
                results[field] = calls.fail(f"{_name(field)} has a type of value that is new to us")
            if microseconds > slow_microseconds:
                calls.backoff.slow.pop(batch, None)  # the other fields need not wait with this one
                calls.backoff.add(_name(field), partial(_field_values, handle, (field,)))
        return results


def _name(field: FieldId) -> str:
    return f"field {field[0]}"
