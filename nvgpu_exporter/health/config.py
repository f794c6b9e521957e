"""The operator's choices about what counts as sick."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from .actions import COMMAND
from .xids import DESKTOP_CLASSES, DESKTOP_NAMES


class Limits(NamedTuple):
    """The thresholds of the rules that have a setting."""

    stuck_seconds: float = 60.0
    fabric_seconds: float = 120.0
    pcie_width: int = 0
    """Lanes that every busy GPU should have; 0 to go by each GPU's past alone."""
    stall_seconds: float = 1800.0
    slowdown_seconds: float = 10.0
    """A change of P-state can set the hardware slowdown bit for a moment."""
    fabric_partitions: bool = False
    """The fabric manager connects a GPU only while its partition is active."""
    booted_at: float | None = None
    """For a command that looks once, and so cannot watch for `fabric_seconds`: the boot, by the monotonic clock."""


class HealthConfig(NamedTuple):
    """All that a verdict takes from the settings."""

    limits: Limits = Limits()
    xid_classes: Mapping[int, str] = MappingProxyType({})
    """The Xids that the operator has given another class."""
    repeat_threshold: int = 3
    """0 turns `repeat_offender` off."""
    command: str = COMMAND
    """How an operator runs this program on this node."""

    def for_model(self, gpu_name: str) -> HealthConfig:
        """Some Xids mean less on a desktop card. The operator's classes still win."""
        if any(word in gpu_name for word in DESKTOP_NAMES):
            return self._replace(xid_classes={**DESKTOP_CLASSES, **self.xid_classes})
        return self
