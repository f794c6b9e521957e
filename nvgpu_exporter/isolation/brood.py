"""The child processes that exist, living or unkillable, and the limit on them."""

from __future__ import annotations

import threading
from collections.abc import Callable

from ..model.raw import XidEvent
from .child import Child
from .wire import Setup

MAX_CHILDREN = 2


class Brood:
    """The caller holds `changed`."""

    def __init__(self, changed: threading.Condition, on_xid: Callable[[XidEvent], None]) -> None:
        self._changed, self._on_xid = changed, on_xid
        self._children: list[Child] = []

    @property
    def unreaped(self) -> list[Child]:
        self._children = [child for child in self._children if not child.reaped]
        return self._children

    @property
    def has_room(self) -> bool:
        return len(self.unreaped) < MAX_CHILDREN

    @property
    def unkillable(self) -> list[Child]:
        return [child for child in self.unreaped if child.survived_kill]

    def spawn(self, setup: Setup) -> Child:
        """Raises OSError."""
        child = Child(setup, self._changed, self._on_xid)
        self._children.append(child)
        return child
