"""The model as JSON, and back. The model's field names are the JSON's, so they are only ever added to."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from enum import Enum
from types import NoneType, UnionType
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

from .snapshot import Gpu, Snapshot

_NAMES = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
_LARGEST = 2**64

Decoder = Callable[[Any], Any]
T = TypeVar("T")


def to_json(snapshot: Snapshot) -> dict[str, Any]:
    return encode(snapshot)


def from_json(data: object) -> Snapshot:
    return decode(Snapshot, data, "snapshot")


def encode(record: object) -> dict[str, Any]:
    """Plain dicts and lists. A number that is not finite is left out, like any reading that we do not have."""
    return cast(dict[str, Any], _encode(record))


def decode(kind: type[T], data: object, name: str) -> T:
    """Raises ValueError, naming the field, unless `data` is of this kind. Unknown fields are ignored."""
    try:
        return cast(T, _decoder(cast(Any, kind))(data))
    except _Misfit as misfit:
        raise ValueError(f"{name}{misfit.path} should be {misfit.wanted}") from None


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


class _Misfit(Exception):
    """A value that is not what its field holds. Its path is filled in on the way out, so that a fit costs none."""

    def __init__(self, wanted: str, path: str = "") -> None:
        self.wanted, self.path = wanted, path


@functools.cache
def _decoder(kind: Any) -> Decoder:
    """Built once for each type, since `top` decodes a thousand snapshots."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType or NoneType in arguments:
        present = _decoder(arguments[0])
        return lambda value: None if value is None else present(value)
    if origin is tuple:
        return functools.partial(_decode_list, _decoder(arguments[0]))
    if origin is Mapping and arguments[0] is int:  # JSON's keys are text
        by_text = _decoder(Mapping[str, arguments[1]])  # type: ignore[valid-type]
        return lambda value: {int(key): item for key, item in by_text(value).items()}
    if origin is Mapping:
        return functools.partial(_decode_mapping, _decoder(arguments[1]))
    if kind in _NAMES:
        return functools.partial(_decode_plain, kind)
    if issubclass(kind, Enum):
        return functools.partial(_decode_word, {member.name.lower(): member for member in kind})
    decoders = {name: _decoder(field_kind) for name, field_kind in _types(kind).items()}
    return functools.partial(_decode_record, kind, decoders, _required(kind))


def _decode_plain(kind: type, value: Any) -> Any:
    given = type(value)
    if given is not kind and not (kind is float and given is int):
        raise _Misfit(_NAMES[kind])
    if kind is not str and not abs(value) < (math.inf if given is float else _LARGEST):
        raise _Misfit("in range")
    return value if given is kind else float(value)


def _decode_word(members: Mapping[str, Enum], value: Any) -> Enum:
    if not isinstance(value, str) or value not in members:
        raise _Misfit(f"one of {', '.join(members)}")
    return members[value]


def _decode_list(decode: Decoder, value: Any) -> tuple[Any, ...]:
    if not isinstance(value, list):
        raise _Misfit("a list")
    return tuple(_decode_mapping(decode, dict(enumerate(value))).values()) if value else ()


def _decode_mapping(decode: Decoder, value: Any) -> dict[Any, Any]:
    if not isinstance(value, dict):
        raise _Misfit("an object")
    decoded = {}
    for key, item in value.items():
        try:
            decoded[key] = decode(item)
        except _Misfit as misfit:
            raise _Misfit(misfit.wanted, f"[{key!r:.80}]{misfit.path}") from None
    return decoded


def _decode_record(kind: type, decoders: Mapping[str, Decoder], required: list[str], value: Any) -> Any:
    if not isinstance(value, dict):
        raise _Misfit("an object")
    for name in required:
        if name not in value:
            raise _Misfit("present", f".{name}")
    decoded = {}
    for name, decode in decoders.items():
        try:
            if name in value:
                decoded[name] = decode(value[name])
        except _Misfit as misfit:
            raise _Misfit(misfit.wanted, f".{name}{misfit.path}") from None
    return kind(**decoded)


@functools.cache
def _types(record: type) -> Mapping[str, Any]:
    return get_type_hints(record)


def _required(record: Any) -> list[str]:
    if not dataclasses.is_dataclass(record):
        return [name for name in record._fields if name not in record._field_defaults]
    fields = dataclasses.fields(record)
    return [field.name for field in fields if field.default is field.default_factory is dataclasses.MISSING]
