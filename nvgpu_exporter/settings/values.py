"""Kinds of value that several settings share."""

from datetime import timedelta
from typing import Annotated, cast

from pydantic import BeforeValidator

from ..runtime.durations import parse_duration


def duration(text: str) -> float:
    """A `Duration`'s default. It stays text until it is validated, so that the help shows `5s`."""
    return cast(float, text)


def _duration(value: object) -> float:
    seconds = parse_duration(str(value.total_seconds() if isinstance(value, timedelta) else value))
    if seconds <= 0:
        raise ValueError("the duration must be more than zero")
    return seconds


def split_commas(value: object) -> object:
    """Accept `a,b`, a repeated flag, or both."""
    parts = [value] if isinstance(value, str) else value
    if not isinstance(parts, list | tuple):
        return value
    return tuple(word for part in parts for item in str(part).split(",") if (word := item.strip()))


Duration = Annotated[float, BeforeValidator(_duration)]
"""Seconds."""

OptionalDuration = Annotated[
    float | None,
    BeforeValidator(lambda value: None if value in (None, "off", "false", "0", "0s") else _duration(value)),
]

Words = Annotated[tuple[str, ...], BeforeValidator(split_commas)]
