"""A cache for answers that are slow to find and slow to change, such as names."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection, Iterator
from typing import Generic, TypeVar

from . import timeouts

K = TypeVar("K")
V = TypeVar("V")

KEEP_SECONDS = 300.0
RETRY_SECONDS = 5.0


class RefreshingCache(Generic[K, V]):
    """Keeps the answers for the keys in use. `find` runs on another thread, and leaves out what it cannot find."""

    def __init__(self, name: str, find: Callable[[Collection[K]], Iterator[tuple[K, V]]]) -> None:
        self._call = timeouts.background_call(name)
        self._find = find
        self._answers: dict[K, V] = {}
        self._due_seconds: dict[K, float] = {}
        self._pending = False

    @property
    def due(self) -> bool:
        """Whether `get` could answer differently for the same keys."""
        return self._pending or min(self._due_seconds.values(), default=math.inf) <= time.monotonic()

    def get(self, keys: Collection[K], deadline_seconds: float) -> tuple[dict[K, V], bool]:
        """The answers so far, and whether the source keeps up."""
        # While `find` runs, only its thread changes the two dicts.
        if not self._call.busy:
            now = time.monotonic()
            self._due_seconds = {key: self._due_seconds.get(key, now) for key in keys}
            self._answers = {key: answer for key, answer in self._answers.items() if key in self._due_seconds}
            due = [key for key, seconds in self._due_seconds.items() if seconds <= now]
            if due:
                self._call.start(lambda: self._refresh(due))
        self._pending = not self._call.wait(deadline_seconds)
        return self._answers.copy(), not self._pending

    def close(self) -> None:
        self._call.close()

    def _refresh(self, keys: Collection[K]) -> None:
        # An old answer stays if no new one is found, since the source may only be down.
        self._due_seconds.update(dict.fromkeys(keys, time.monotonic() + RETRY_SECONDS))
        for key, answer in self._find(keys):
            self._answers[key] = answer
            self._due_seconds[key] = time.monotonic() + KEEP_SECONDS
