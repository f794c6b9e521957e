"""The snapshot as JSON, and back. The model's field names are the JSON's, so they are only ever added to."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Mapping
from enum import Enum
from types import NoneType, UnionType
from typing import Any, cast, get_args, get_origin, get_type_hints

from .model import Gpu, Snapshot

_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
_LARGEST = 2**64


def to_json(snapshot: Snapshot) -> dict[str, Any]:
    """Plain dicts and lists. A number that is not finite is left out, like any reading that we do not have."""
    return cast(dict[str, Any], _encode(snapshot))


def from_json(data: object) -> Snapshot:
    """Raises ValueError, naming the field, unless `data` is a snapshot. A newer exporter's extra fields are ignored."""
    return cast(Snapshot, _decode(data, Snapshot, "snapshot"))


def _encode(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.name.lower()
    if value is None or isinstance(value, str | int | float):
        return value
    if type(value) is tuple:
        return [_encode(item) for item in value]
    items = value if isinstance(value, Mapping) else {name: getattr(value, name) for name in _types(value.__class__)}
    encoded = {key: _encode(item) for key, item in items.items() if not isinstance(item, float) or math.isfinite(item)}
    return encoded | {"up": value.up} if isinstance(value, Gpu) else encoded


def _decode(value: Any, kind: Any, path: str) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType or NoneType in arguments:
        return None if value is None else _decode(value, arguments[0], path)
    if origin is tuple:
        _expect(isinstance(value, list), path, "a list")
        return tuple(_decode(item, arguments[0], f"{path}[{position}]") for position, item in enumerate(value))
    if kind in _NAMES:
        _expect(type(value) is kind or (kind is float and type(value) is int), path, _NAMES[kind])
        _expect(kind is str or abs(value) < (math.inf if type(value) is float else _LARGEST), path, "in range")
        return kind(value)
    if origin is None and issubclass(kind, Enum):
        members = {member.name.lower(): member for member in kind}
        _expect(isinstance(value, str) and value in members, path, f"one of {', '.join(members)}")
        return members[value]
    _expect(isinstance(value, dict), path, "an object")
    if origin is Mapping:
        return {key: _decode(item, arguments[1], f"{path}[{key!r:.80}]") for key, item in value.items()}
    for name in _required(kind):
        _expect(name in value, f"{path}.{name}", "present")
    types = _types(kind)
    return kind(**{name: _decode(value[name], types[name], f"{path}.{name}") for name in types if name in value})


def _expect(holds: bool, path: str, what: str) -> None:
    if not holds:
        raise ValueError(f"{path} should be {what}")


@functools.cache
def _types(record: type) -> Mapping[str, Any]:
    return get_type_hints(record)


def _required(record: Any) -> list[str]:
    if not dataclasses.is_dataclass(record):
        return [name for name in record._fields if name not in record._field_defaults]
    fields = dataclasses.fields(record)
    return [field.name for field in fields if field.default is field.default_factory is dataclasses.MISSING]
