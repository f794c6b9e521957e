"""Builds the keeper of the node's books."""

from __future__ import annotations

import time
from contextlib import ExitStack
from typing import TYPE_CHECKING

from ..settings.history import RecordingSettings
from ..settings.monitor import SamplerSettings
from ..state.store import HistoryStore
from ..state.tracker import Tracker

if TYPE_CHECKING:
    from ..books.database import Writer
    from ..books.keeper import Bookkeeper

_LEAST_GAP_SECONDS = 150.0
"""In a chart. Prometheus is seldom set to scrape less often than every two minutes."""


def attach_books(
    settings: SamplerSettings, tracker: Tracker, store: HistoryStore | None, stack: ExitStack
) -> Bookkeeper | None:
    """Beside the history. With no folder, a demo or a replay has them in memory, and a demo has a made-up week."""
    if not isinstance(settings, RecordingSettings) or not (store or settings.source != "nvml"):
        return None
    from ..books.entries import Entries
    from ..books.keeper import Bookkeeper

    labels, start_seconds = settings.workloads_labels, time.time()

    def made_up_past(writer: Writer) -> list[int]:
        from ..books.demo import write_week

        return write_week(writer, settings.node_name, start_seconds, labels)

    books = Bookkeeper(
        store,
        Entries(labels, settings.workloads_max_gap, max(_LEAST_GAP_SECONDS, 2 * (settings.read_interval or 0))),
        labels,
        lambda: [event.id for event in tracker.state.events],
        made_up_past if settings.source == "demo" and not store else None,
    )
    stack.callback(books.close)
    return books
