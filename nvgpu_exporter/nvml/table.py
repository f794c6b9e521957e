"""Reads the catalogue's plain rows: those that name a call or a field."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import pynvml as nvml

from ..catalogue import Call, Field, Reading
from .calls import Calls, Missing
from .fields import FieldId, Fields, field_id


class _BoundCall(NamedTuple):
    name: str
    function: Any
    arguments: tuple[int, ...]
    pick: str | int | None


def _bind(call: Call) -> _BoundCall:
    arguments = tuple(getattr(nvml, argument) if isinstance(argument, str) else argument for argument in call.args)
    name = f"{call.function}({', '.join(map(str, call.args))})".removesuffix("()")
    return _BoundCall(name, getattr(nvml, f"nvmlDeviceGet{call.function}"), arguments, call.pick)


class Table:
    def __init__(self, rows: Iterable[Reading], driver_version: str) -> None:
        version = tuple(map(int, re.findall(r"[0-9]{1,6}", driver_version)))
        self._rows: list[tuple[Reading, list[_BoundCall | FieldId]]] = []
        self._field_ids: list[FieldId] = []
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
                self._rows.append((row, sources))

    def read(
        self, calls: Calls, fields: Fields, handle: object, answered: dict[str, Any], *, of_mig_device: bool = False
    ) -> dict[str, float]:
        """`answered` has the calls that this read has already made.

        A MIG device's handle can die at any moment, so nothing is remembered of its calls.
        """
        readings: dict[str, float] = {}
        field_values = fields.fetch("FieldValues", handle, self._field_ids)
        results = dict(answered)
        prefix = "MIG " if of_mig_device else ""
        for row, sources in self._rows:
            for source in sources:
                if isinstance(source, _BoundCall):
                    name, function, arguments, pick = source
                    if (value := results.get(name)) is None:
                        value = results[name] = calls.ask(
                            prefix + name, function, handle, *arguments, keep=row.static, remember=not of_mig_device
                        )
                    if pick is not None and type(value) is not Missing:
                        value = value[pick] if isinstance(pick, int) else getattr(value, pick)
                else:
                    value = field_values[source]
                if value is not Missing.UNSUPPORTED:
                    calls.store(readings, row.key, row.unit, value)
                    if row.static and row.key not in readings and isinstance(source, _BoundCall):
                        calls.forget(source.name)  # junk is no constant
                    break
        _drop_parts_larger_than_their_whole(calls, readings)
        return readings


_WHOLES = {
    "memory_used_bytes": "memory_total_bytes",
    "memory_free_bytes": "memory_total_bytes",
    "memory_reserved_bytes": "memory_total_bytes",
    "bar1_memory_used_bytes": "bar1_memory_total_bytes",
}


def _drop_parts_larger_than_their_whole(calls: Calls, readings: dict[str, float]) -> None:
    for part, whole in _WHOLES.items():
        if readings.get(part, 0) > readings.get(whole, float("inf")):
            del readings[part]
            calls.fail(f"{part} had an impossible value")
