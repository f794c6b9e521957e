"""Kinds of value that several settings share."""

from datetime import timedelta
from typing import Annotated, cast

from pydantic import BeforeValidator, SecretStr

from ..runtime.durations import parse_duration


def duration(text: str) -> float:
    """A `Duration`'s default. It stays text until it is validated, so that the help shows `5s`."""
    return cast(float, text)


def _seconds(value: object) -> float:
    return parse_duration(str(value.total_seconds() if isinstance(value, timedelta) else value))


def _duration(value: object) -> float:
    if not (seconds := _seconds(value)):
        raise ValueError("the duration must be more than zero")
    return seconds


def _utf8(value: object) -> object:
    """Python keeps the bytes of a flag or variable that are not UTF-8 as surrogates."""
    if isinstance(value, str) and any("\ud800" <= char <= "\udfff" for char in value):
        raise ValueError("it is not UTF-8")
    return value


def split_commas(value: object) -> object:
    """Accept `a,b`, a repeated flag, or both."""
    parts = [value] if isinstance(value, str) else value
    if not isinstance(parts, list | tuple):
        return value
    return tuple(word for part in parts for item in str(part).split(",") if (word := item.strip()))


def _addresses(given: str | list[str]) -> tuple[str, ...]:
    """Commas separate addresses, except in a URL with a login, where one can be part of the password."""
    texts = [given] if isinstance(given, str) else given
    addresses = [part.strip() for text in texts for part in ([text] if "@" in text else text.split(","))]
    if not all(addresses):
        raise ValueError("an address is empty")
    return tuple(addresses)


Addresses = Annotated[tuple[str, ...], BeforeValidator(_addresses)]

Duration = Annotated[float, BeforeValidator(_duration)]
"""Seconds."""

OptionalDuration = Annotated[
    float | None,
    BeforeValidator(lambda value: None if value in (None, "off", "false") else _seconds(value) or None),
]

Secret = Annotated[SecretStr | None, BeforeValidator(_utf8)]
"""A password or token. It is never shown."""

Words = Annotated[tuple[str, ...], BeforeValidator(split_commas)]
