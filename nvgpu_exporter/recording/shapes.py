"""Turns a call's ctypes arguments into keys and values, and values back into arguments.

Most calls need no code of their own: numbers and handles are the key, and what the pointers hold afterwards is the
answer. Lists, batches and events have a shape each. A key says what was asked and not how, so a batch of fields has a
key for each field, and no key has a buffer's size or a time in it.
"""

from __future__ import annotations

import ctypes
import itertools
import re
import struct
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import pynvml as nvml

EVENT_WAIT = "nvmlEventSetWait_v2"
SIZE_ONLY = " for the size"
"""Ends the key of a call that only learned how long a list is."""
NOT_SUPPORTED: int = nvml.NVML_ERROR_NOT_SUPPORTED
# nvmlFieldValue_t: id, scope, time, latency, type of the value, return code, value
_FIELD = struct.Struct("=IIqqIIQ")
_SECRET_MEMBERS = re.compile("uuid|guid|serial", re.IGNORECASE)


class Part(NamedTuple):
    """The values of one key of a call."""

    key: str
    values: list[Any]
    weight: float = 1.0
    """Its share of a batch's time, compared with the other parts."""


class Handles:
    """Names the library's opaque pointers, whose addresses differ in each process."""

    def __init__(self) -> None:
        self.names: dict[int, str] = {}
        self.sampled: dict[int, str] = {}
        """By the address of a GPM sample: what it was last taken of."""
        self._made: dict[str, int] = {}
        self._addresses = itertools.count(0x1000, 0x10)

    def make(self, name: str) -> int:
        """An address for a replayed handle. A device keeps its address; a sample or an event set gets a new one."""
        address = next(self._addresses)
        if name.startswith("gpu"):
            address = self._made.setdefault(name, address)
        self.names[address] = name
        return address


def _target(argument: Any) -> Any:
    """The memory that the call may write to, or None if the argument is passed by value."""
    return argument if isinstance(argument, ctypes.Array) else getattr(argument, "_obj", None)


def _is_handle(value: object) -> bool:
    return isinstance(value, ctypes._Pointer | ctypes.c_void_p)


def _address(handle: Any) -> int:
    return ctypes.cast(handle, ctypes.c_void_p).value or 0


def _number(argument: Any) -> int:
    return int(getattr(argument, "value", argument) or 0)


def _words(data: bytes) -> list[int]:
    """As numbers of 32 bits, without the zeros at the end."""
    data = data.rstrip(b"\0")
    return [int.from_bytes(data[at : at + 4], "little") for at in range(0, len(data), 4)]


def _write(target: Any, data: bytes) -> None:
    size = ctypes.sizeof(target)
    ctypes.memmove(ctypes.addressof(target), data[:size].ljust(size, b"\0"), size)


def _replace_secrets(target: Any) -> None:
    """Such as the UUID of the fabric's cluster. This changes the caller's struct, so the reader sees the same."""
    for member, *_ in getattr(target, "_fields_", ()):
        place = getattr(type(target), member)
        if _SECRET_MEMBERS.search(member) and any(bytes(target)[place.offset : place.offset + place.size]):
            ctypes.memset(ctypes.addressof(target) + place.offset, ord("1"), place.size)


def _now_microseconds() -> int:
    return time.time_ns() // 1000


class Plain:
    """One call, and the shape of most. A value is a number, a text, a struct's words, or the name of a handle."""

    def __init__(self, name: str, arguments: Sequence[Any], handles: Handles) -> None:
        self.name, self.arguments, self.handles = name, arguments, handles
        self.inputs = self._inputs()
        self.key = f"{name}({', '.join(self.inputs)})"

    def part_keys(self) -> list[str]:
        """For a batch, a key for each thing that it asks for."""
        return []

    def read(self, code: int) -> list[Part]:
        """After the real call: its own part, then those of a batch."""
        return [Part(self.key, [] if code else self._values())]

    def write(self, values: list[Any]) -> int:
        """In place of the real call, if that succeeded. A batch gets a list, or None, for each part. Gives the code."""
        for target, value in zip(self._targets(), values, strict=True):
            if _is_handle(target):
                value = self.handles.make(value) if value else 0
            if isinstance(value, str):
                _write(target, value.encode("latin-1")[: ctypes.sizeof(target) - 1])
            elif isinstance(value, int):
                _write(target, value.to_bytes(8, "little"))
            else:
                _write(target, struct.pack(f"={len(value)}I", *value))
        return 0

    def _targets(self) -> list[Any]:
        return [target for target in map(_target, self.arguments) if target is not None]

    def _name_of(self, handle: Any) -> str:
        return self.handles.names.get(_address(handle), "unknown")

    def _inputs(self) -> list[str]:
        inputs, is_text_size = [], False
        for argument in self.arguments:
            target = _target(argument)
            if _is_handle(argument):
                inputs.append(self._name_of(argument))
            elif target is None and not is_text_size:
                inputs.append(argument.hex() if isinstance(argument, bytes) else str(_number(argument)))
            elif isinstance(target, ctypes.Structure | ctypes.Array) and (words := _words(bytes(target))):
                inputs.append(str(words))  # a struct's version, and which sensor it asks for
            is_text_size = self._is_text(target)
        return inputs

    def _is_text(self, target: Any) -> bool:
        return isinstance(target, ctypes.Array) and target._type_ is ctypes.c_char

    def _values(self) -> list[Any]:
        return [self._value(target) for target in self._targets()]

    def _value(self, target: Any) -> Any:
        if _is_handle(target):
            return _address(target) and self._register(target)
        if self._is_text(target):
            return target.value.decode("latin-1")
        if isinstance(target, ctypes.Structure | ctypes.Array):
            _replace_secrets(target)
            return _words(bytes(target))
        return int.from_bytes(bytes(target), "little")

    def _register(self, handle: Any) -> str:
        if self.name.startswith("nvmlDeviceGetHandleByIndex"):
            name = f"gpu{self.inputs[0]}"
        elif self.name.startswith("nvmlDeviceGetMigDeviceHandleByIndex"):
            name = f"{self.inputs[0]}/mig{self.inputs[1]}"
        else:
            name = self.handles.names.get(_address(handle)) or self.name.removeprefix("nvml")
        self.handles.names[_address(handle)] = name
        return name


class _List(Plain):
    """A list of records, with a pointer to its length. A record's time is stored as its age in microseconds."""

    record: struct.Struct
    key_arguments = 1
    count_at: int
    buffer_at: int
    since_at: int | None = None
    time_column = 0
    sizing_code: int = nvml.NVML_ERROR_INSUFFICIENT_SIZE
    """The answer when there is no buffer."""

    def _inputs(self) -> list[str]:
        device, *numbers = self.arguments[: self.key_arguments]
        self._count, self._buffer = _target(self.arguments[self.count_at]), _target(self.arguments[self.buffer_at])
        return [self._name_of(device), *(str(_number(number)) for number in numbers)]

    def read(self, code: int) -> list[Part]:
        if code == nvml.NVML_ERROR_INSUFFICIENT_SIZE or (not code and self._buffer is None and self._count.value):
            return [Part(self.key + SIZE_ONLY, [self._count.value])]
        return super().read(code)

    def _values(self) -> list[Any]:
        data = bytes(self._buffer or b"")
        count = min(self._count.value, len(data) // self.record.size)
        return self._swap_times_and_ages(self.record.iter_unpack(data[: count * self.record.size]))

    def write(self, values: list[Any]) -> int:
        rows = self._swap_times_and_ages(values)
        if self.since_at is not None and rows:
            since = _number(self.arguments[self.since_at])
            if not (rows := [row for row in rows if row[self.time_column] > since]):
                return int(nvml.NVML_ERROR_NOT_FOUND)
        room, self._count.value = self._count.value, len(rows)
        if self._buffer is None:
            return self.sizing_code if rows else 0
        if len(rows) > room:
            return int(nvml.NVML_ERROR_INSUFFICIENT_SIZE)
        _write(self._buffer, b"".join(self.record.pack(*row) for row in rows))
        return 0

    def _swap_times_and_ages(self, records: Any) -> list[Any]:
        rows, now = [list(record) for record in records], _now_microseconds()
        for row in rows if self.since_at is not None else ():
            row[self.time_column] = now - row[self.time_column]
        return rows


class _Processes(_List):
    """Each is: pid, memory, GPU instance, compute instance."""

    record, count_at, buffer_at = struct.Struct("=I4xQII"), 1, 2


class _ProcessSamples(_List):
    """Each is: pid, age, and the percent of the SMs, memory, encoder and decoder."""

    record, buffer_at, count_at, since_at, time_column = struct.Struct("=I4xQIIII"), 1, 2, 3, 1


class _SampleList(_List):
    """The type of the values, and then each sample as: age, value."""

    record, key_arguments, since_at, count_at, buffer_at, sizing_code = struct.Struct("=QQ"), 2, 2, 4, 5, 0

    def _values(self) -> list[Any]:
        value_type = _target(self.arguments[3]).value
        return [value_type, *([age, _used_bits(value_type, bits)] for age, bits in super()._values())]

    def write(self, values: list[Any]) -> int:
        _target(self.arguments[3]).value = values[0]
        return super().write(values[1:])


def _used_bits(value_type: int, bits: int) -> int:
    """The rest of an nvmlValue_t holds whatever was in the library's memory."""
    return bits & {1: 2**32 - 1, 5: 2**32 - 1, 6: 2**16 - 1}.get(value_type, 2**64 - 1)


class _Fields(Plain):
    """Each field is: value, its type, return code, latency in microseconds, age (None if the driver set no time)."""

    def _inputs(self) -> list[str]:
        return [self._name_of(self.arguments[0])]

    def _records(self) -> list[tuple[int, ...]]:
        return list(_FIELD.iter_unpack(bytes(_target(self.arguments[2]))[: _number(self.arguments[1]) * _FIELD.size]))

    def part_keys(self) -> list[str]:
        return [f"field({self.inputs[0]}, {field}, {scope})" for field, scope, *_ in self._records()]

    def read(self, code: int) -> list[Part]:
        records, now = self._records(), _now_microseconds()
        parts = [Part(self.key, [len(records)])]
        for key, (_, _, stamp, latency, value_type, own_code, bits) in zip(self.part_keys(), records, strict=True):
            value, age = 0 if own_code else _used_bits(value_type, bits), now - stamp if stamp else None
            parts.append(Part(key, [] if code else [value, value_type, own_code, latency, age], max(latency, 0) + 1))
        return parts

    def write(self, values: list[Any]) -> int:
        data, now = [], _now_microseconds()
        for (field, scope, *_), part in zip(self._records(), values, strict=True):
            value, value_type, code, latency, age = part or (0, 0, NOT_SUPPORTED, 0, 0)
            data.append(_FIELD.pack(field, scope, 0 if age is None else now - age, latency, value_type, code, value))
        _write(_target(self.arguments[2]), b"".join(data))
        return 0


class _GpmSampleGet(Plain):
    """The sample is opaque, so only what it was taken of is kept."""

    def _inputs(self) -> list[str]:
        device, *instance, sample = self.arguments
        inputs = [self._name_of(device), *(str(_number(number)) for number in instance)]
        self.handles.sampled[_address(sample)] = "/instance".join(inputs)
        return inputs


class _GpmMetrics(Plain):
    """Each metric is: value, return code."""

    def _inputs(self) -> list[str]:
        request = _target(self.arguments[0])
        self._metrics = request.metrics[: request.numMetrics]
        return [self.handles.sampled.get(_address(request.sample2), "unknown")]

    def part_keys(self) -> list[str]:
        return [f"gpm({self.inputs[0]}, {metric.metricId})" for metric in self._metrics]

    def read(self, code: int) -> list[Part]:
        parts = [Part(self.key, [len(self._metrics)])]
        for key, metric in zip(self.part_keys(), self._metrics, strict=True):
            parts.append(Part(key, [] if code else [0 if metric.nvmlReturn else repr(metric.value), metric.nvmlReturn]))
        return parts

    def write(self, values: list[Any]) -> int:
        for metric, part in zip(self._metrics, values, strict=True):
            value, metric.nvmlReturn = part or (0, NOT_SUPPORTED)
            metric.value = float(value)  # stored as text, since JSON has no NaN
        return 0


class _Event(Plain):
    """The device, the type of the event, its data (an Xid's code), GPU instance and compute instance."""

    _EVENT = struct.Struct("=QQQII")

    def _inputs(self) -> list[str]:
        return []

    def _values(self) -> list[Any]:
        device, *rest = self._EVENT.unpack_from(bytes(_target(self.arguments[1])))
        return [self.handles.names.get(device, "unknown"), *rest]

    def write(self, values: list[Any]) -> int:
        _write(_target(self.arguments[1]), self._EVENT.pack(self.handles.make(values[0]), *values[1:]))
        return 0


_SHAPES: dict[str, type[Plain]] = {
    **{
        f"nvmlDeviceGet{kind}RunningProcesses_v{version}": _Processes
        for kind in ("Compute", "Graphics", "MPSCompute")
        for version in (2, 3)
    },
    "nvmlDeviceGetProcessUtilization": _ProcessSamples,
    "nvmlDeviceGetSamples": _SampleList,
    "nvmlDeviceGetFieldValues": _Fields,
    "nvmlGpmSampleGet": _GpmSampleGet,
    "nvmlGpmMigSampleGet": _GpmSampleGet,
    "nvmlGpmMetricsGet": _GpmMetrics,
    EVENT_WAIT: _Event,
}


def shape_of(name: str) -> type[Plain]:
    return _SHAPES.get(name, Plain)


def function_of(key: str) -> str:
    return key.partition("(")[0]


def lists_pids(key: str) -> bool:
    """Whether each of its values is a record that starts with a pid."""
    return shape_of(function_of(key)) in (_Processes, _ProcessSamples) and not key.endswith(SIZE_ONLY)
