"""What the state folder holds. The names of these fields, and of the fields of their types, are the file format.

So a field is only ever added, with a default. `tests/fixtures/history-format-1` must always load.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from ..health.state import HealthState
from ..host.kernel_cursor import KernelLogCursor
from ..model import Event, GpuHistory, Problem


@dataclass(frozen=True, slots=True)
class SavedHistory:
    """The part of the tracker's state that outlives the process."""

    node: str
    boot_id: str
    gpus: tuple[GpuHistory, ...]
    events: tuple[Event, ...]
    driver_version: str = ""
    repairs: int = 0
    node_problems: tuple[Problem, ...] = ()
    health: HealthState = field(default_factory=HealthState)
    """Without its problems, which are in `gpus` and `node_problems`."""
    kernel_log: KernelLogCursor | None = None
    """Saved in one step with the Xids that were read up to it, so none is missed or counted twice."""
    done_requests: tuple[int, ...] = ()

    def has_urgent_change_since(self, older: SavedHistory) -> bool:
        """Whether more has changed than the counts of Xids that are known already."""

        def essentials(history: SavedHistory) -> object:
            last_event = history.events[-1].id if history.events else 0
            return last_event, history.gpus, history.health.gpus, history.done_requests

        return essentials(self) != essentials(older)


@dataclass(frozen=True, slots=True)
class ClearRequest:
    """What `nvgpu-exporter clear` leaves in the state folder for the exporter."""

    id: int
    timestamp_seconds: float
    uuid: str
    """Empty for the node's own problems."""
    note: str = ""
