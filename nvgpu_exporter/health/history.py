"""What the rules know beyond the present reading: the operator's limits, and the GPU's own past."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from ..model import Gpu, Problem


class Limits(NamedTuple):
    stuck_seconds: float = 60.0
    fabric_seconds: float = 120.0
    pcie_width: int = 0
    """Lanes that every busy GPU should have; 0 to go by each GPU's past alone."""


@dataclass(slots=True)
class History:
    widest_pcie_link: float = 0
    most_nvlinks_up: float = 0
    fabric_was_ready: bool = False
    fabric_waiting_since_seconds: float | None = None
    problems: tuple[Problem, ...] = ()
    """Those of the last verdict."""

    def note(self, gpu: Gpu, now_seconds: float) -> None:
        readings = gpu.readings
        self.widest_pcie_link = max(self.widest_pcie_link, readings.get("pcie_link_width", 0))
        self.most_nvlinks_up = max(self.most_nvlinks_up, readings.get("nvlink_links_up", 0))
        if readings.get("fabric_ready"):
            self.fabric_was_ready = True
        elif "fabric_ready" in readings and self.fabric_waiting_since_seconds is None:
            self.fabric_waiting_since_seconds = now_seconds
