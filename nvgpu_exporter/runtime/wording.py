"""Lists, lengths of time and sparklines, as a line of text gives them."""

from __future__ import annotations

import math
from collections.abc import Sequence

_MOST_LISTED = 5


def listed(items: Sequence[str], most_characters: float = math.inf) -> str:
    """The first few, and how many more there are. The first is shown however long it is."""
    count = _MOST_LISTED
    while count > 1 and len(", ".join(items[:count])) > most_characters:
        count -= 1
    return ", ".join(items[:count]) + (f" and {len(items) - count} more" if len(items) > count else "")


def length_text(seconds: float) -> str:
    """The two largest units, such as `3 d 4 h` or `12 min`."""
    if seconds < 60:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    days, rest_hours = divmod(round(seconds / 3600), 24)
    parts = ((days, "d"), (rest_hours, "h")) if hours >= 24 else ((hours, "h"), (minutes, "min"))
    return " ".join(f"{count} {unit}" for count, unit in parts if count)


def sparkline(ratios: Sequence[float | None], *, unicode: bool) -> str:
    """From 0 to 100%, with a dot where nothing is known."""
    levels, unknown = ("▁▂▃▄▅▆▇█", "·") if unicode else ("_,-=+*%#", ".")
    return "".join(unknown if ratio is None else levels[round(ratio * (len(levels) - 1))] for ratio in ratios)
