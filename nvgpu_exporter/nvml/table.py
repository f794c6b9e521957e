"""Reads the catalogue's plain rows: those that name a call or a field."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import pynvml as nvml

from ..catalogue import Call, Field, Reading
from .calls import Calls, Missing
from .fields import FieldId, Fields, field_id
from .gpu_read import GpuRead

_FIELDS = "FieldValues"


class _BoundCall(NamedTuple):
    name: str
    function: Any
    arguments: tuple[int, ...]
    pick: str | int | None


def _bind(call: Call) -> _BoundCall:
    arguments = tuple(getattr(nvml, argument) if isinstance(argument, str) else argument for argument in call.args)
    name = f"{call.function}({', '.join(map(str, call.args))})".removesuffix("()")
    return _BoundCall(name, getattr(nvml, f"nvmlDeviceGet{call.function}"), arguments, call.pick)


class TableRow(NamedTuple):
    """A catalogue row, with those of its sources that this driver has."""

    reading: Reading
    sources: tuple[_BoundCall | FieldId, ...]


class Table:
    """The plain rows of some groups. `batches` has them grouped by the call that answers them."""

    def __init__(self, rows: Iterable[Reading], driver_version: str, more_fields: Iterable[FieldId] = ()) -> None:
        """`more_fields` are fetched in the same call as those of the rows."""
        version = tuple(map(int, re.findall(r"[0-9]{1,6}", driver_version)))
        self.batches: dict[str, list[TableRow]] = {}
        self._field_ids = list(more_fields)
        for row in rows:
            sources: list[_BoundCall | FieldId] = []
            for source in row.sources:
                if isinstance(source, Call):
                    sources.append(_bind(source))
                elif isinstance(source, Field) and (
                    not source.drivers or source.drivers[0] <= version < source.drivers[1]
                ):
                    field = (source.id, source.scope) if source.id else field_id(source.name, source.scope)
                    sources.append(field)
                    self._field_ids.append(field)
            if sources:
                call = next((source.name for source in sources if isinstance(source, _BoundCall)), _FIELDS)
                self.batches.setdefault(call, []).append(TableRow(row, tuple(sources)))

    def read(self, batch: str, read: GpuRead) -> None:
        """A batch of constants and unsupported readings is worked out once. That is about half of all batches."""
        rows, known = self.batches[batch], read.calls.constant_batches
        if (found := known.get(batch)) is None:
            found, is_constant = self._read_rows(rows, read, "")
            if is_constant and batch != _FIELDS:  # other steps need the fields that come in the same call
                known[batch] = found
        else:
            read.asked.update([row.key for row, _ in rows])
        read.readings.update(found)

    def read_mig_device(self, calls: Calls, fields: Fields, handle: object) -> dict[str, float]:
        """A MIG device's handle can die at any moment, so nothing is remembered of its calls."""
        read = GpuRead(calls, fields, frozenset(), handle)
        for rows in self.batches.values():
            read.readings.update(self._read_rows(rows, read, "MIG ")[0])
        return read.readings

    def _read_rows(self, rows: Iterable[TableRow], read: GpuRead, prefix: str) -> tuple[dict[str, float], bool]:
        """The readings, and whether the next read would find the same. With a `prefix`, no call is remembered."""
        calls, found, is_constant = read.calls, dict[str, float](), True
        for row, sources in rows:
            unanswered = False
            for source in sources:
                value = self._value(row, source, read, prefix)
                if value is Missing.UNANSWERED:
                    unanswered = True
                elif value is not Missing.UNSUPPORTED:
                    break
            else:
                if not unanswered:
                    read.asked.add(row.key)
                    continue
                value = read.fields.fail()
            calls.store(found, row.key, row.unit, value)
            is_constant = is_constant and row.static and row.key in found
            if row.key in found or value is Missing.NOTHING or (value == 0 and row.unit.zero_is_absent):
                read.asked.add(row.key)
            elif value is not Missing.SKIPPED:
                read.asked.add(row.key)
                read.failed.add(row.key)
                if row.static and isinstance(source, _BoundCall):
                    calls.forget(source.name)  # junk is no constant
        for part in _WHOLES.keys() & found:
            if found[part] > found.get(_WHOLES[part], float("inf")):
                del found[part]
                read.failed.add(part)
                calls.fail(f"{part} had an impossible value")
        return found, is_constant

    def _value(self, row: Reading, source: _BoundCall | FieldId, read: GpuRead, prefix: str) -> Any:
        answers = read.answers
        if not isinstance(source, _BoundCall):
            if not read.field_values:
                read.field_values = read.fields.fetch(_FIELDS, read.handle, self._field_ids)
            return read.field_values[source]
        name, function, arguments, pick = source
        if (value := answers.get(name)) is None:
            value = answers[name] = read.calls.ask(
                prefix + name, function, read.handle, *arguments, keep=row.static, remember=not prefix
            )
        if pick is None or type(value) is Missing:
            return value
        return value[pick] if isinstance(pick, int) else getattr(value, pick)


_WHOLES = {
    "memory_used_bytes": "memory_total_bytes",
    "memory_free_bytes": "memory_total_bytes",
    "memory_reserved_bytes": "memory_total_bytes",
    "bar1_memory_used_bytes": "bar1_memory_total_bytes",
}
