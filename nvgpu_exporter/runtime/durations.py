"""Durations as Go writes them, since operators bring their flags from Go programs."""

import re

_UNIT_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_PART = re.compile(rf"({_NUMBER})({'|'.join(_UNIT_SECONDS)})")
_MAX_LENGTH = 64
_MAX_SECONDS = 366 * 86400


def parse_duration(text: str) -> float:
    """Seconds in `1m30s`, `500ms` or a bare number of seconds. Raises ValueError."""
    body = text.strip().removeprefix("+")
    if len(body) > _MAX_LENGTH:
        raise ValueError(f"a duration has at most {_MAX_LENGTH} characters")
    if re.fullmatch(_NUMBER, body):
        body += "s"
    parts = _PART.findall(body)
    if not parts or "".join(number + unit for number, unit in parts) != body:
        raise ValueError(f"{text!r} is not a duration; write it like 3s, 500ms or 1m30s")
    seconds = sum(float(number) * _UNIT_SECONDS[unit] for number, unit in parts)
    if seconds > _MAX_SECONDS:
        raise ValueError(f"{text!r} is longer than a year")
    return seconds
