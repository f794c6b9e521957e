"""A row per GPU."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

from ....model import describe_victims
from ...table import Cell, Column, Line, Row, Screen, indented, paragraph, table
from ..fleet import Fleet, FleetGpu, Node, Tenant
from . import cells
from .cells import BLANK, UNKNOWN
from .problems import next_steps

_COLUMNS = {
    "node": Column("NODE"),
    "gpu": Column("GPU", right=True),
    "model": Column("MODEL"),
    "health": Column("HEALTH"),
    "util": Column("UTIL", right=True),
    "memory": Column("MEMORY(GiB)", "MEM(GiB)", right=True),
    "allocated": Column("ALLOCATED(GiB)", "ALLOC", right=True),
    "free": Column("FREE(GiB)", "FREE", right=True),
    "power": Column("POWER", right=True),
    "temp": Column("TEMP", right=True),
    "owners": Column("OWNERS"),
}
_Cells = dict[str, Cell]


class _Draft(NamedTuple):
    """A `Row` before the columns are chosen."""

    cells: _Cells
    brief: bool = False
    notes: tuple[Cell, ...] = ()
    """Lines that go below it, over the whole width of a terminal."""


def by_gpu(fleet: Fleet, screen: Screen, details: bool, show_free: bool) -> list[Line]:
    hidden = set() if show_free else {"free"}
    if not any(node.allocation or any(map(_is_allocated, node.gpus)) for node in fleet.nodes):
        hidden.add("allocated")
    if not fleet.has_use:
        hidden |= {"model", "health", "util", "memory", "power", "temp"}
    if screen.width:  # a heading says these once, and leaves the width to the figures
        hidden |= {"node", "model"}
    keys = [key for key in _COLUMNS if key not in hidden]
    rows = []
    for node in fleet.nodes:
        heading = _heading(node) if screen.width else None
        drafts = list(_node_rows(node, details, show_free, on_terminal=bool(screen.width)))
        for found, brief, notes in drafts or [_Draft({})]:
            found["node"] = Cell(node.name)
            below = [line for note in notes for line in indented(partial(paragraph, note), screen)]
            rows.append(Row([found.get(key, BLANK) for key in keys], brief, heading, below))
            heading = None
    return table([_COLUMNS[key] for key in keys], rows, screen)


def _is_allocated(gpu: FleetGpu) -> bool:
    return gpu.allocated_bytes is not None or any(tenant.allocated for tenant in gpu.tenants.values())


def _counted_resources(node: Node) -> list[str]:
    resources = node.allocation.resources if node.allocation else {}
    return [f"{each.allocated}/{each.total} {name} allocated" for name, each in resources.items()]


def _heading(node: Node) -> Cell:
    models: Mapping[str, int] = Counter(gpu.name for gpu in node.gpus if gpu.name)
    facts = [f"{count} x {name}" for name, count in models.items()] + _counted_resources(node)
    facts += filter(None, (node.allocation.unschedulable if node.allocation else "", cells.fault(node)))
    style = cells.fault_style(node) if node.fault else "blue"
    return Cell(f"{node.name}  {', '.join(facts)}".rstrip(), f"bold {style}")


def _node_rows(node: Node, details: bool, show_free: bool, on_terminal: bool) -> Iterator[_Draft]:
    if not on_terminal:
        if node.fault:
            yield _Draft({"gpu": UNKNOWN, "health": Cell(node.fault), "owners": Cell(node.cause)})
        if not node.gpus and (counted := _counted_resources(node)):
            yield _Draft({"gpu": UNKNOWN, "owners": Cell(", ".join(counted))})
    for text in _problem_texts(node):
        problem = Cell(f"! node: {text}", cells.HEALTH_STYLES[node.health])
        yield _Draft({"gpu": UNKNOWN, "health": cells.health(node.health), "owners": problem})
    for gpu in node.gpus:
        if gpu.matches:
            yield from _gpu_rows(gpu, details, show_free, on_terminal)
    for pod in node.allocation.pods if node.allocation else ():
        if not pod.places:
            note = "pending" if pod.pending else cells.counts(pod)
            row = {"gpu": Cell("?"), "owners": Cell(f"{pod.namespace}/{pod.name} ({note})")}
            row["allocated"] = Cell(cells.gib(pod.pending_bytes or None))
            yield _Draft(row | {"util": cells.percent(pod.utilization_ratio, bar=False)})


def _gpu_rows(gpu: FleetGpu, details: bool, show_free: bool, on_terminal: bool) -> Iterator[_Draft]:
    row = _gpu_row(gpu, details)
    shows_slices = show_free and bool(gpu.free_slices)
    if shows_slices and not details:
        row["owners"] = cells.free_slices(gpu)
    texts = _problem_texts(gpu)
    if gpu.is_sick and (victims := describe_victims(gpu.victims)):
        texts.append(f"Affected: {victims}")
    notes = tuple(Cell(f"! {text}", cells.HEALTH_STYLES[gpu.health]) for text in texts)
    place = {} if on_terminal else {"gpu": row["gpu"]}  # in a pipe, a line may be read alone
    yield _Draft(row, not shows_slices, notes if on_terminal else ())
    if not on_terminal:
        yield from (_Draft(place | {"owners": note}) for note in notes)
    for part in gpu.free_slices.values() if details and show_free else ():
        yield _Draft(place | {"free": Cell(cells.gib(part.memory_free_bytes)), "owners": cells.free_slice(part)})
    if details:
        yield from (_Draft(place | _tenant_row(gpu, tenant)) for tenant in gpu.tenants.values())


def _problem_texts(subject: Node | FleetGpu) -> list[str]:
    return [f"{reason}: {action}" for action, reasons in next_steps(subject).items() for reason in reasons]


def _allocated(size_bytes: float | None, allocated: bool) -> Cell:
    if size_bytes is not None:
        return Cell(cells.gib(size_bytes))
    return Cell("yes") if allocated else UNKNOWN


def _gpu_row(gpu: FleetGpu, details: bool) -> _Cells:
    number = gpu.minor_number if gpu.index is None else gpu.index
    allocated = _allocated(gpu.allocated_bytes, _is_allocated(gpu))
    if gpu.share and gpu.memory_total_bytes is None:
        allocated = cells.memory(gpu.share.allocated_bytes, gpu.share.total_bytes)._replace(bar_ratio=None)
    owners = cells.owners([gpu])._replace(style=cells.IDLE_STYLE if gpu.idle else "")
    if details:  # the tenants have rows of their own
        owners = Cell(cells.OWNERS_UNKNOWN) if gpu.up and not gpu.owners_known else BLANK
    return {
        "gpu": UNKNOWN if number is None else Cell(str(number), "bold"),
        "model": Cell(gpu.name or "-"),
        "health": cells.health(gpu.health),
        "util": cells.percent(gpu.utilization_ratio),
        "memory": cells.gpu_memory(gpu),
        "allocated": allocated,
        "free": Cell(cells.gib(gpu.room_bytes)),
        "power": cells.figure(gpu.power_watts, "W"),
        "temp": cells.figure(gpu.temperature_celsius, "C"),
        "owners": owners,
    }


def _tenant_row(gpu: FleetGpu, tenant: Tenant) -> _Cells:
    return {
        "util": cells.percent(tenant.utilization_ratio, bar=False),
        "memory": Cell(cells.gib(tenant.memory_used_bytes)),
        "allocated": _allocated(tenant.allocated_bytes, tenant.allocated),
        "owners": cells.tenant_in_full(gpu, tenant),
    }
