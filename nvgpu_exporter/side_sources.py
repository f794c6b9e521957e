"""What the exporter needs beside the driver, and what the snapshot says when one of those does not work."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple


class SideSource(NamedTuple):
    """Something beside the driver that can fail: the history, the books or the kernel log."""

    name: str
    loss: str
    """What it means to be down, as the start of a sentence."""
    why_down: Callable[[], str] | None = None
    """Empty while it works. None for a source that is only read once."""
    why_unread: Callable[[], str] | None = None
    """Empty once all that it held at the start has been taken up. None if no fault can be waiting in it."""
    notes: Callable[[], Iterable[str]] = tuple
    """A sentence for each thing that it lacks although it works."""


def unknown_past(sources: Sequence[SideSource]) -> str:
    """Why there may be faults that we have not seen yet. Empty if there are none."""
    cause = next(filter(None, (source.why_unread() for source in sources if source.why_unread)), "")
    return cause and f"Earlier faults are not known: {cause}."


def check_sources(sources: Sequence[SideSource], notes: Iterable[str]) -> tuple[dict[str, bool], tuple[str, ...]]:
    """Whether each source works, and the blind spots: one sentence for each cause, and for each of the notes."""
    is_up: dict[str, bool] = {}
    line_by_cause: dict[str, str] = {}
    for source in sources:
        if source.why_down:
            cause = source.why_down()
            is_up[source.name] = not cause
            if cause:
                line_by_cause.setdefault(cause, f"{source.loss}: {cause}")
    lines = dict.fromkeys((*line_by_cause.values(), *(note for each in sources for note in each.notes()), *notes))
    return is_up, tuple(f"{line[0].upper()}{line[1:].rstrip('.')}." for line in lines)
