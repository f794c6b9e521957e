"""One read of one GPU while it is in progress. Each step of the read gets it, and adds to it."""

from __future__ import annotations

from collections.abc import Set
from typing import Any

from .calls import Calls
from .fields import FieldId, Fields


class GpuRead:
    """What a step needs for its calls, and what the steps have found so far."""

    def __init__(self, calls: Calls, fields: Fields, groups: Set[str], handle: object = None) -> None:
        self.calls, self.fields, self.groups, self.handle = calls, fields, groups, handle
        self.readings: dict[str, float] = {}
        self.asked: set[str] = set()
        """The keys that were dealt with: read, failed or unsupported. All others count as skipped."""
        self.failed: set[str] = set()
        self.answers: dict[str, Any] = {}
        """By call, so that rows share one."""
        self.field_values: dict[FieldId, Any] = {}
        """Those of the catalogue's rows, once the first of them was needed."""
        self.parts: dict[str, Any] = {}
        """Fields of `RawGpu` other than the readings."""
