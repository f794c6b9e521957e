"""Field values: many readings in one call, each with its own outcome."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Iterable
from functools import lru_cache, partial
from typing import Any

import pynvml as nvml

from .calls import FATAL_CODES, UNSUPPORTED_CODES, Calls, Missing, code_name
from .structs import DOUBLE, VALUE_FORMATS, whole_number

FieldId = tuple[int, int]
"""The id and its scope."""
Batch = tuple[FieldId, ...]

# nvmlFieldValue_t: the request, and the answer's time, latency, value type and return code.
# Packing a whole batch is much quicker than pynvml's way, which is one member at a time.
_REQUEST = struct.Struct("=II32x")
_HEAD_FORMAT = "8xqqII8x"
_BEFORE_VALUE_FORMAT = "32x"


def field_id(name: str, scope: int = 0) -> FieldId:
    return getattr(nvml, f"NVML_FI_DEV_{name}"), scope


@lru_cache(maxsize=64)
def _request(fields: Batch) -> bytes:
    return b"".join(_REQUEST.pack(*field) for field in fields)


def _field_values(handle: object, fields: Batch) -> bytes | int:
    """The answers, or the return code of a call that failed on a GPU that is still there."""
    request = _request(fields)
    values = ctypes.create_string_buffer(request, len(request))
    function = nvml._nvmlGetFunctionPointer("nvmlDeviceGetFieldValues")
    code: int = function(handle, ctypes.c_int(len(fields)), values)
    if code in FATAL_CODES:
        raise nvml.NVMLError(code)
    return code or values.raw


@lru_cache(maxsize=64)
def _heads_layout(count: int) -> struct.Struct:
    return struct.Struct("=" + _HEAD_FORMAT * count)


@lru_cache(maxsize=64)
def _values_layout(value_types: tuple[int, ...]) -> struct.Struct:
    formats = (VALUE_FORMATS[each] if each < len(VALUE_FORMATS) else "Q" for each in value_types)
    return struct.Struct("=" + "".join(_BEFORE_VALUE_FORMAT + each for each in formats))


class Fields:
    """Fetches one GPU's fields, and remembers which are unsupported and which batches fail.

    One field, or a mix of fields, can make the whole call fail. Such a batch is halved until its parts answer.
    """

    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._unsupported: set[FieldId] = set()
        self._at_fault: set[FieldId] = set()
        """Each makes the call fail. They are asked for together, apart from the others, until they work again."""
        self._failing_batches: set[Batch] = set()
        self._last_code = nvml.NVML_SUCCESS

    def forget_unsupported(self) -> None:
        self._unsupported.clear()
        self._at_fault.clear()
        self._failing_batches.clear()

    def fail(self) -> Missing:
        """For a reading whose field is `UNANSWERED`, and that has no other source."""
        return self._calls.fail(f"FieldValues failed with {code_name(self._last_code)}")

    def fetch(self, name: str, handle: object, ids: Iterable[FieldId]) -> dict[FieldId, Any]:
        """A number or a `Missing` for each id."""
        calls = self._calls
        results: dict[FieldId, Any] = dict.fromkeys(ids, Missing.UNSUPPORTED)
        wanted = tuple([field for field in results if field not in self._unsupported])
        if calls.backoff.slow:
            slow = [field for field in wanted if calls.is_backed_off(_name(field))]
            results |= dict.fromkeys(slow, Missing.SKIPPED)
            wanted = tuple(field for field in wanted if field not in slow)
        if self._at_fault and (apart := tuple(field for field in wanted if field in self._at_fault)):
            wanted = tuple(field for field in wanted if field not in self._at_fault)
            if answers := self._ask(name, handle, apart):
                self._at_fault.difference_update(apart)
                self._failing_batches.clear()
            results |= answers or dict.fromkeys(apart, Missing.UNANSWERED)
        if wanted:
            results |= self._try(name, handle, wanted) or self._search(name, handle, wanted)
        return results

    def _search(self, name: str, handle: object, batch: Batch) -> dict[FieldId, Any]:
        """For a batch that fails. If a few of its fields also fail alone, the call is at fault and no field."""
        if batch in self._failing_batches or any(self._ask(name, handle, (each,)) for each in _a_few(batch)):
            return self._in_halves(name, handle, batch)
        # One field may be an invalid argument to a driver that does not know it. All of them cannot.
        if self._last_code in UNSUPPORTED_CODES and self._last_code != nvml.NVML_ERROR_INVALID_ARGUMENT:
            self._unsupported.update(batch)
            return {}
        self._at_fault.update(batch)
        return dict.fromkeys(batch, Missing.UNANSWERED)

    def _in_halves(self, name: str, handle: object, batch: Batch) -> dict[FieldId, Any]:
        if len(batch) == 1:
            is_unsupported = self._last_code in UNSUPPORTED_CODES
            (self._unsupported if is_unsupported else self._at_fault).update(batch)
            return dict.fromkeys(batch, Missing.UNSUPPORTED if is_unsupported else Missing.UNANSWERED)
        self._failing_batches.add(batch)
        results: dict[FieldId, Any] = {}
        for half in (batch[: len(batch) // 2], batch[len(batch) // 2 :]):
            results |= self._try(name, handle, half) or self._in_halves(name, handle, half)
        return results

    def _try(self, name: str, handle: object, batch: Batch) -> dict[FieldId, Any] | None:
        return None if batch in self._failing_batches else self._ask(name, handle, batch)

    def _ask(self, name: str, handle: object, batch: Batch) -> dict[FieldId, Any] | None:
        """One call. None if it fails as a whole."""
        calls = self._calls
        values = calls.ask(name, _field_values, handle, batch)
        if isinstance(values, Missing):
            return dict.fromkeys(batch, values)
        if isinstance(values, int):
            self._last_code = values
            return None
        heads = _heads_layout(len(batch)).unpack(values)
        timestamps, latencies, value_types, codes = heads[0::4], heads[1::4], heads[2::4], heads[3::4]
        results: dict[FieldId, Any] = dict(zip(batch, _values_layout(value_types).unpack(values), strict=True))
        slow_microseconds = calls.budget_seconds * 1e6
        has_plain_types = min(value_types) > DOUBLE and max(value_types) < len(VALUE_FORMATS)
        if has_plain_types and all(timestamps) and not any(codes) and max(latencies) <= slow_microseconds:
            return results
        for field, timestamp, microseconds, value_type, code in zip(
            batch, timestamps, latencies, value_types, codes, strict=True
        ):
            if code:
                results[field] = calls.outcome(_name(field), code)
                if results[field] is Missing.UNSUPPORTED:
                    self._unsupported.add(field)
            elif not timestamp and not results[field]:  # the driver has not touched it, so the 0 is our own
                results[field] = Missing.UNSUPPORTED
            elif value_type == DOUBLE:
                results[field] = whole_number(results[field])
            elif value_type >= len(VALUE_FORMATS):
                results[field] = calls.fail(f"{_name(field)} has a type of value that is new to us")
            if microseconds > slow_microseconds:
                calls.backoff.slow.pop(name, None)  # the other fields need not wait with this one
                calls.backoff.add(_name(field), partial(_field_values, handle, (field,)))
        return results


def _a_few(batch: Batch) -> Batch:
    return batch[:: max(1, len(batch) // 3)]


def _name(field: FieldId) -> str:
    return f"field {field[0]}"
