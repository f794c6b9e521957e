"""A whole page: the view, and the totals below it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ....model import sum_if_known
from ...table import Cell, Line, Screen, paragraph
from ..fleet import WHOLE_GPU, Fleet
from . import cells
from .by_gpu import by_gpu
from .by_node import by_node, common_unit, unscheduled_table
from .problems import problems_table

_NOT_REAL = {"demo": "are simulated (--demo)", "replay": "come from a saved file (--replay)"}


class View(NamedTuple):
    """Which tables to show, and what to say if there is no node."""

    by: str
    """`gpu`, `node` or `problem`."""
    details: bool = False
    show_free: bool = False
    when_empty: str = ""
    when_no_match: str = "No GPU matches the filters."
    problems_first: bool = False


def page(fleet: Fleet, view: View, screen: Screen) -> list[Line]:
    if not fleet.nodes:
        blocks = [] if fleet.nothing_matches else [paragraph(Cell(view.when_empty), screen)]
    elif view.by == "problem":
        blocks = [problems_table(fleet, screen, view.details)]
    elif view.by == "gpu":
        blocks = [by_gpu(fleet, screen, view.details, view.show_free)]
    else:
        blocks = list(by_node(fleet, screen, view.details))
    if view.problems_first and view.by != "problem":
        blocks.insert(0, problems_table(fleet, screen, details=False))
    if fleet.nothing_matches:
        blocks.append(paragraph(Cell(view.when_no_match), screen))
    if view.details and fleet.unscheduled:
        blocks.append(unscheduled_table(fleet.unscheduled, screen))
    totals = list(_unreal_sources(fleet))
    if view.by != "problem":  # the totals of only the sick GPUs would mean nothing
        totals += [*_use_totals(fleet, view.show_free), *_allocation_totals(fleet)]
    blocks.append([line for text in totals for line in paragraph(Cell(text), screen)])
    return [line for block in blocks if block for line in ([], *block)][1:]


def _unreal_sources(fleet: Fleet) -> Iterator[str]:
    for source, count in Counter(node.source for node in fleet.nodes if node.source in _NOT_REAL).items():
        yield f"The readings of {cells.counted(count, 'node')} {_NOT_REAL[source]}."


def _use_totals(fleet: Fleet, show_free: bool) -> Iterator[str]:
    if not fleet.has_use or not fleet.nodes:
        return
    gpus = [gpu for node in fleet.nodes for gpu in node.gpus if gpu.measured and gpu.matches]
    free_slices = sum(len(gpu.free_slices) for gpu in gpus)
    if show_free:  # a GPU that is listed for the sake of a slice is not on offer
        gpus = [gpu for gpu in gpus if not gpu.slices]
    tallies = Counter(gpu.health for gpu in gpus if gpu.is_sick)
    tallies.update(free=sum(gpu.free for gpu in gpus), idle=sum(gpu.idle for gpu in gpus))
    tallies["with unknown owners"] = sum(gpu.up and not gpu.owners_known for gpu in gpus)
    faults = Counter(node.fault or node.health for node in fleet.nodes if node.fault or node.is_sick)
    parts = [_tallied(len(fleet.nodes), "node", faults), _tallied(len(gpus), "GPU", tallies)]
    if free_slices:
        parts.append(cells.counted(free_slices, "free MIG slice"))
    if read := [gpu for gpu in gpus if gpu.memory_used_bytes is not None and gpu.memory_total_bytes]:
        used_bytes = sum_if_known([gpu.memory_used_bytes for gpu in read])
        total_bytes = sum_if_known([gpu.memory_total_bytes for gpu in read])
        parts.append(f"{cells.memory(used_bytes, total_bytes).text} GiB used")
    yield ", ".join(parts)


def _tallied(count: int, noun: str, tallies: Counter[str]) -> str:
    words = ", ".join(f"{tally:,} {word}" for word, tally in tallies.items() if tally)
    return cells.counted(count, noun) + (f" ({words})" if words else "")


def _allocation_totals(fleet: Fleet) -> Iterator[str]:
    allocations = [node.allocation for node in fleet.nodes if node.allocation]
    if fleet.unscheduled:
        yield f"Pending, on no node yet: {cells.counted(len(fleet.unscheduled), 'pod')}"
    allocated: Counter[str] = Counter()
    offered: Counter[str] = Counter()
    for allocation in allocations:
        for name, each in allocation.resources.items():
            # A time-sliced share and a whole GPU can have one resource name, and do not add up.
            label = name if each.kind == "whole" or name != WHOLE_GPU else f"{name} ({each.kind})"
            allocated[label] += each.allocated
            offered[label] += each.total
    for label in sorted(offered):
        yield f"Allocated/Total {label}: {cells.share_of(allocated[label], offered[label])}"
    if sizes := [each.sharing.total_bytes for each in allocations if each.sharing]:
        share = cells.share_of(sum(each.allocated_bytes for each in allocations), sum(sizes), common_unit(allocations))
        yield f"Allocated/Total GPU Memory In Cluster: {share}"
