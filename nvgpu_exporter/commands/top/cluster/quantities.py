"""Kubernetes quantities. The API server rewrites them: a limit of 16000 comes back as `16k`."""

import math
import re
from fractions import Fraction
from functools import lru_cache

_QUANTITY = re.compile(r"\+?([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})(?:[eE]([+-]?[0-9]{1,2})|([a-zA-Z]{0,2}))")
_FACTORS = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate(("n", "u", "m", "", *"kMGTPE"), -3)},
    **{f"{letter}i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", 1)},
}
_LARGEST = 2**63 - 1


@lru_cache(1024)
def parse_quantity(text: str) -> int:
    """Rounded up, as Kubernetes does. Raises ValueError."""
    parts = _QUANTITY.fullmatch(text)
    if parts and (factor := Fraction(10) ** int(parts[2]) if parts[2] else _FACTORS.get(parts[3])):
        value = math.ceil(Fraction(parts[1]) * factor)
        if value <= _LARGEST:
            return value
    raise ValueError(f"{text[:40]!r} is not a quantity")
