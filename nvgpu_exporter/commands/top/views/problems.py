"""A row per problem: what is wrong with a node or a GPU, what to do, and who was affected."""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from ....health.actions import ACTIONS, REPAIRS, advice
from ....model import describe_victims
from ...table import Cell, Column, Line, Row, Screen, indented, paragraph, table
from ..fleet import ASLEEP, Fleet, FleetGpu, Node
from . import cells
from .cells import BLANK, UNKNOWN

_COLUMNS = (Column("NODE"), Column("GPU", right=True), Column("HEALTH"), Column("ACTION"), Column("REASON"))
_FIRST = ("failed", "degraded")


class _Entry(NamedTuple):
    """A node or a GPU that is not ok."""

    node: str
    gpu: Cell
    health: Cell
    subject: Node | FleetGpu
    note: str
    uuid: str = ""


def problems_table(fleet: Fleet, screen: Screen, details: bool) -> list[Line]:
    """The worst first, and below them what each action means. No lines if all is well."""
    entries = [entry for node in fleet.nodes for entry in _entries(node)]
    entries.sort(key=lambda entry: (*_FIRST, entry.health.text).index(entry.health.text))
    rows, unexplained = [], set[str]()
    for entry in entries:
        steps = next_steps(entry.subject) or {"": []}
        for place, (action, reasons) in enumerate(steps.items(), 1):
            notes = [_noticed(entry.subject, reasons)]
            if place == len(steps) or not screen.width:  # in a pipe, each line has to stand alone
                notes += entry.note, entry.uuid if details else ""
            if (text := entry.subject.advice.get(action, advice(action))) == advice(action):
                unexplained.add(action)
            else:  # it has this GPU's own command
                notes.append(text)
            note = Cell("; ".join(filter(None, notes)))
            # On a terminal, a long note would squeeze the columns.
            below = indented(partial(paragraph, note), screen) if screen.width and note.text else []
            row = [Cell(entry.node), entry.gpu, entry.health, Cell(action or "-"), Cell(",".join(reasons) or "-")]
            rows.append(Row([*row, BLANK if screen.width else note], below=below))
    meanings = [Cell(f"{action}: {advice(action)}") for action in reversed(ACTIONS) if action in unexplained]
    lines = table([*_COLUMNS, Column("NOTE")], rows, screen) if rows else []
    return lines + ([[], *(line for cell in meanings for line in paragraph(cell, screen))] if meanings else [])


def _entries(node: Node) -> Iterator[_Entry]:
    if node.is_sick:
        yield _Entry(node.name, UNKNOWN, cells.health(node.health), node, "")
    if node.fault not in ("", ASLEEP):
        yield _Entry(node.name, UNKNOWN, Cell(node.fault, cells.fault_style(node)), Node(node.name), node.cause)
    # Where the node's own state explains it, a row for each GPU with no verdict would say nothing more.
    is_explained = bool(node.fault) or any(reason == "driver_stalled" for reason, _ in node.problems)
    for gpu in node.gpus:
        if gpu.matches and gpu.is_sick and not (is_explained and gpu.health == "unknown"):
            victims = describe_victims(gpu.victims)
            note = "it has no verdict" if gpu.health == "unknown" else victims and f"Affected: {victims}"
            yield _Entry(node.name, cells.figure(gpu.index, ""), cells.health(gpu.health), gpu, note, gpu.uuid)


def _noticed(subject: Node | FleetGpu, reasons: list[str]) -> str:
    times = [subject.since_seconds[reason] for reason in reasons if reason in subject.since_seconds]
    return f"first noticed {cells.duration(max(time.time() - min(times), 0))} ago" if times else ""


def next_steps(subject: Node | FleetGpu) -> dict[str, list[str]]:
    """The reasons for each of the exporter's steps, in its order. Its one repair stands in for the weaker ones."""
    steps: dict[str, list[str]] = {action: [] for action in sorted(subject.steps, key=subject.steps.__getitem__)}
    repair = next((action for action in steps if action in REPAIRS), None)
    for reason, action in subject.problems:
        steps.setdefault(repair if repair and action in REPAIRS else action, []).append(reason)
    return steps
