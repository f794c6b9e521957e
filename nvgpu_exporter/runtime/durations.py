"""The one grammar of durations. It reads those of Go and of Prometheus, where operators bring their flags from."""

import re

_DAY_SECONDS = 86400.0
_UNIT_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0}
_UNIT_SECONDS |= {"d": _DAY_SECONDS, "w": 7 * _DAY_SECONDS, "y": 365 * _DAY_SECONDS}
_NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_PART = re.compile(rf"({_NUMBER})({'|'.join(_UNIT_SECONDS)})")
_MAX_LENGTH = 64


def parse_duration(text: str, max_days: float = 366) -> float:
    """Seconds in `7d`, `1h30m`, `500ms` or a bare number of seconds. Raises ValueError."""
    body = text.strip().removeprefix("+")
    if len(body) > _MAX_LENGTH:
        raise ValueError(f"a duration has at most {_MAX_LENGTH} characters")
    if re.fullmatch(_NUMBER, body):
        body += "s"
    parts = _PART.findall(body)
    if not parts or "".join(number + unit for number, unit in parts) != body:
        raise ValueError(f"{text!r} is not a duration; write it like 500ms, 3s, 1h30m or 7d")
    seconds = sum(float(number) * _UNIT_SECONDS[unit] for number, unit in parts)
    if seconds > max_days * _DAY_SECONDS:
        raise ValueError(f"{text!r} is longer than {max_days:g} days")
    return seconds
