"""The model as JSON, and back. The model's field names are the JSON's, so they are only ever added to."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Mapping
from enum import Enum
from types import NoneType
from typing import Annotated, Any, Literal, TypeVar, cast, get_args, get_origin, get_type_hints

from pydantic import AfterValidator, Field, Strict, TypeAdapter, ValidationError
from typing_extensions import NotRequired, TypedDict  # pydantic takes typing's only from Python 3.12

from .snapshot import Gpu, Snapshot

_PLAIN = {
    bool: Annotated[bool, Strict()],
    str: Annotated[str, Strict()],
    int: Annotated[int, Field(strict=True, gt=-(2**64), lt=2**64)],
    float: Annotated[float, Field(strict=True, allow_inf_nan=False)],
}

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
        return cast(T, _adapter(cast(Any, kind)).validate_python(data))
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step:.80}" for step in first["loc"])
    raise ValueError(
        f"{name}{path} {'is missing' if first['type'] == 'missing' else first['msg'].removeprefix('Input ')}"
    )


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


@functools.cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(_as_json(kind))


@functools.cache
def _as_json(kind: Any) -> Any:
    """The type that tells pydantic how `kind` is written, so that the model itself needs no pydantic."""
    origin, arguments = get_origin(kind), get_args(kind)
    if kind in _PLAIN:
        return _PLAIN[kind]
    if origin is Mapping:  # the keys stay lax, since JSON writes a number there as text
        return dict[arguments[0], _as_json(arguments[1])]  # type: ignore[valid-type,misc]
    if origin is tuple:
        return Annotated[tuple[_as_json(arguments[0]), ...], Field(fail_fast=True)]  # type: ignore[misc]
    if NoneType in arguments:
        return _as_json(arguments[0]) | None
    if issubclass(kind, Enum):
        members = {member.name.lower(): member for member in kind}
        return Annotated[Literal[tuple(members)], AfterValidator(lambda word: members[word])]
    parameters = inspect.signature(kind).parameters
    fields = {
        name: _as_json(hint) if parameters[name].default is inspect.Parameter.empty else NotRequired[_as_json(hint)]
        for name, hint in _types(kind).items()
    }
    return Annotated[TypedDict(kind.__name__, fields), AfterValidator(lambda given: kind(**given))]  # type: ignore[operator]


@functools.cache
def _types(record: type) -> Mapping[str, Any]:
    return get_type_hints(record)
