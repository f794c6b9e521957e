"""A row of a scheme's table: their name for one of our readings, and their unit."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ...catalogue import BY_KEY, PREFIX, row_and_labels
from ...model import Gpu, MigInstance
from ..names import MIG_READINGS

_MIB = 2**20


class Scale(NamedTuple):
    """From our base unit to theirs. Where they give the driver's own integer, rounding recovers it exactly."""

    words: str
    convert: Callable[[float], float]


SAME = Scale("", float)
PERCENT = Scale("0 to 100", lambda ratio: round(ratio * 100))
MEGAHERTZ = Scale("MHz", lambda hertz: round(hertz / 1e6))
MILLIJOULES = Scale("mJ", lambda joules: round(joules * 1e3))
NANOSECONDS = Scale("ns", lambda seconds: round(seconds * 1e9))
MICROSECONDS = Scale("µs", lambda seconds: round(seconds * 1e6))
KIB_PER_SECOND = Scale("KiB/s", lambda rate: round(rate / 1024))
MIB = Scale("MiB, rounded down", lambda size: size // _MIB)
WHOLE_MIB = Scale("bytes, rounded up to whole MiB", lambda size: math.ceil(size / _MIB) * _MIB)


@dataclass(frozen=True)
class Alias:
    """Another exporter's name for one of our readings."""

    name: str
    key: str
    """A key of the readings, or with `is_rate`, of the rates."""
    scale: Scale = SAME
    kind: str = "gauge"
    is_rate: bool = False
    of_instance: bool = False
    """The name is only for MIG instances."""

    def value(self, source: Gpu | MigInstance) -> float | None:
        value = (source.rates if self.is_rate else source.readings).get(self.key)
        return None if value is None else self.scale.convert(value)

    @cached_property
    def ours(self) -> str:
        """The query that gives the same under our names. Empty for a reading that has no series there."""
        reading, values = row_and_labels(self.key)
        if not (self.key in MIG_READINGS if self.of_instance else reading.exported):
            return ""
        labels = ",".join(f'{label}="{value}"' for label, value in values.items())
        name = f"{PREFIX}mig_{reading.metric}" if self.of_instance else PREFIX + reading.metric
        series = f"{name}{{{labels}}}" if labels else name
        return f"rate({series}[1m])" if self.is_rate else series

    @cached_property
    def help(self) -> str:
        meaning = f"As {self.ours}." if self.ours else BY_KEY[self.key].help
        return f"{meaning} Unit: {self.scale.words}." if self.scale.words else meaning
