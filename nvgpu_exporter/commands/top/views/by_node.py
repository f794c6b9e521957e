"""A row per node: a table each for those that share by memory, those that count GPUs, and those only measured."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from ....model import sum_if_known
from ...table import Cell, Column, Line, Row, Screen, indented, paragraph, table
from ..fleet import Fleet, FleetGpu, Node, NodeAllocation, Pod, Tenant, mean
from . import cells
from .cells import BLANK, UNKNOWN

Listed = tuple[Node, NodeAllocation]
_USE = (Column("UTIL", right=True), Column("MEMORY(GiB)", "MEM(GiB)", right=True))
_POD = (Column("NAME"), Column("NAMESPACE"))


def by_node(fleet: Fleet, screen: Screen, details: bool) -> Iterator[list[Line]]:
    listed = [(node, node.allocation) for node in fleet.nodes if node.allocation]
    if sharing := [each for each in listed if each[1].sharing]:
        yield _sharing_table(sharing, fleet.has_use, screen)
    if counting := [each for each in listed if each[1].resources]:
        yield _counting_table(counting, fleet.has_use, screen)
    if others := [node for node in fleet.nodes if not node.allocation]:
        yield _measured_table(others, details, screen)
    if details:
        yield from (_pods_table(node, allocation, fleet.has_use, screen) for node, allocation in listed)


def common_unit(allocations: Sequence[NodeAllocation]) -> str:
    """The finer one where they differ, so that every allocation stays a whole number."""
    return "MiB" if any(each.sharing and each.sharing.unit == "MiB" for each in allocations) else "GiB"


def _address(allocation: NodeAllocation) -> str:
    return allocation.address or "unknown"


def _note(node: Node, allocation: NodeAllocation) -> Cell:
    notes = [allocation.unschedulable, node.fault, f"node {node.health}" if node.is_sick else ""]
    # As the columns number them: gpushare's number need not be NVML's index.
    notes += (f"GPU {(gpu.share or gpu).index} {gpu.health}" for gpu in node.gpus if gpu.problems)
    notes += (f"GPU {index} unhealthy" for index, (share, _) in node.shared_gpus.items() if not share.healthy)
    if (sharing := allocation.sharing) and sharing.unhealthy_bytes:
        notes.append(f"{cells.amount(sharing.unhealthy_bytes, sharing.unit)} {sharing.unit} unhealthy")
    return Cell(", ".join(filter(None, notes)), cells.fault_style(node))


def _fullness(allocated: float, whole: float, text: str) -> Cell:
    style = "bright_black" if not whole else "yellow" if allocated >= whole else ""
    return Cell(text, style, allocated / whole if whole else None)


def _sharing_table(listed: list[Listed], has_use: bool, screen: Screen) -> list[Line]:
    unit = common_unit([allocation for _, allocation in listed])
    shared = [node.shared_gpus for node, _ in listed]
    indexes = range(max(max(gpus, default=-1) for gpus in shared) + 1)
    columns = [Column("NAME"), Column("IPADDRESS")]
    for index in indexes:
        columns.append(Column(f"GPU{index}(Allocated/Total)({unit})", f"GPU{index}"))
        columns.append(Column(f"GPU{index}(Used)", "used", follows=True))
    columns += [Column(f"PENDING({unit})", "PENDING"), Column("NOTES")]
    any_pending = any(allocation.pending_bytes for _, allocation in listed)

    rows = []
    for (node, allocation), gpus in zip(listed, shared, strict=True):
        row = [Cell(node.name), Cell(_address(allocation))]
        for index in indexes:
            share, gpu = gpus.get(index, (None, None))
            part, whole = (share.allocated_bytes, share.total_bytes) if share else (0, 0)
            row.append(_fullness(part, whole, f"{cells.amount(part, unit)}/{cells.amount(whole, unit)}"))
            used = cells.amount(gpu.memory_used_bytes if gpu else None, unit)
            row.append(Cell(used, cells.IDLE_STYLE if gpu and gpu.idle else "") if has_use else BLANK)
        pending = Cell(cells.amount(allocation.pending_bytes, unit)) if any_pending else BLANK
        rows.append(Row([*row, pending, _note(node, allocation)]))
    caption = paragraph(Cell(f"GPU memory in {unit}, Allocated/Total", "bold blue"), screen) if screen.width else []
    return caption + table(columns, rows, screen)


def _use(node: Node) -> list[Cell]:
    """Over the GPUs that can be read; the notes name the others."""
    gpus = [gpu for gpu in node.gpus if gpu.up]
    if not gpus:
        return [UNKNOWN, UNKNOWN]
    used_bytes = sum_if_known([gpu.memory_used_bytes for gpu in gpus])
    total_bytes = sum_if_known([gpu.memory_total_bytes for gpu in gpus])
    return [cells.percent(mean([gpu.utilization_ratio for gpu in gpus])), cells.memory(used_bytes, total_bytes)]


def _counting_table(listed: list[Listed], has_use: bool, screen: Screen) -> list[Line]:
    columns = [Column("NAME"), Column("IPADDRESS"), Column("RESOURCE"), Column("KIND")]
    columns += [Column("Allocated/Total", "Alloc/Total", right=True), *_USE, Column("NOTES")]
    rows = []
    for node, allocation in listed:
        of_node = [*(_use(node) if has_use else (BLANK, BLANK)), _note(node, allocation)]
        for name, each in allocation.resources.items():
            count = _fullness(each.allocated, each.total, f"{each.allocated}/{each.total}")
            rows.append(
                Row([Cell(node.name), Cell(_address(allocation)), Cell(name), Cell(each.kind), count, *of_node])
            )
            of_node = [BLANK] * len(of_node)
    return table(columns, rows, screen)


def _measured_table(nodes: list[Node], details: bool, screen: Screen) -> list[Line]:
    counts = [Column(title, right=True) for title in ("GPUS", "FREE", "IDLE")]
    columns = [Column("NAME"), Column("HEALTH"), *counts, *_USE, Column("POWER", right=True), Column("OWNERS")]
    rows = []
    for node in nodes:
        if node.fault:
            state = Cell(node.fault, cells.fault_style(node))
            cause = state._replace(text=node.cause)
            below = indented(partial(paragraph, cause), screen) if screen.width and node.cause else []
            rows.append(Row([Cell(node.name), state, *[UNKNOWN] * 6, BLANK if below else cause], below=below))
            continue
        gpus = node.gpus
        worst = cells.worst([*(gpu.health for gpu in gpus), *([node.health] if node.is_sick else [])])
        free, slices = sum(gpu.free for gpu in gpus), sum(len(gpu.free_slices) for gpu in gpus)
        tallies = (len(gpus), f"{free} (+{slices} MIG)" if slices else free, sum(gpu.idle for gpu in gpus))
        power = cells.figure(sum_if_known([gpu.power_watts for gpu in gpus if gpu.up] or [None]), "W")
        held = [(gpu, tenant) for gpu in gpus if gpu.matches for tenant in gpu.tenants.values()]
        owners = BLANK if details else cells.owners(gpu for gpu in gpus if gpu.matches)
        figures = [*(Cell(str(tally)) for tally in tallies), *_use(node), power]
        below = indented(partial(_tenants_table, held), screen) if details and held else []
        rows.append(Row([Cell(node.name), cells.health(worst), *figures, owners], brief=True, below=below))
    return table(columns, rows, screen)


def _tenants_table(held: list[tuple[FleetGpu, Tenant]], screen: Screen) -> list[Line]:
    rows = []
    for gpu, tenant in held:
        use = [cells.percent(tenant.utilization_ratio, bar=False), Cell(cells.gib(tenant.memory_used_bytes))]
        rows.append(Row([cells.figure(gpu.index, ""), *use, cells.tenant_in_full(gpu, tenant)]))
    return table([Column("GPU", right=True), *_USE, Column("OWNER")], rows, screen)


def _pods_table(node: Node, allocation: NodeAllocation, has_use: bool, screen: Screen) -> list[Line]:
    sharing, pods = allocation.sharing, allocation.pods
    unit = sharing.unit if sharing else "GiB"
    indexes = sorted(node.shared_gpus)
    columns = [*_POD, *(Column(f"GPU{index}(Allocated)", f"GPU{index}") for index in indexes)]
    columns += [Column("PENDING(Allocated)", "PENDING"), *map(Column, allocation.resources)]
    columns += [Column(f"USED({unit})"), Column("UTIL", follows=True)]
    any_pending = any(pod.pending for pod in pods)

    rows = []
    for pod in pods:
        sizes = [pod.shares.get(index, 0) for index in indexes]
        row = [Cell(cells.amount(size, unit), "" if size else "bright_black") for size in sizes]
        row.append(
            Cell(cells.amount(pod.pending_bytes, unit), "yellow" if pod.pending else "") if any_pending else BLANK
        )
        row += (Cell(str(pod.counts.get(name, 0))) for name in allocation.resources)
        row += _pod_use(pod, unit) if has_use else (BLANK, BLANK)
        rows.append(Row([Cell(pod.name), Cell(pod.namespace), *row]))

    totals = [f"Allocated/Total {name}: {cells.share_of(each.allocated, each.total)}"
              for name, each in allocation.resources.items()]  # fmt: skip
    if sharing:
        percentage = cells.percentage(allocation.allocated_bytes, sharing.total_bytes)
        totals.append(f"Allocated: {cells.amount(allocation.allocated_bytes, unit)} {unit} ({percentage})")
        totals.append(f"Total:     {cells.amount(sharing.total_bytes, unit)} {unit}")
    head = [Cell(f"NAME:      {node.name}", "bold blue"), Cell(f"IPADDRESS: {_address(allocation)}")]
    if node.fault:
        head.append(Cell(cells.fault(node), cells.fault_style(node)))
    return [
        *(line for cell in head for line in paragraph(cell, screen)),
        *(table(columns, rows, screen) if rows else ()),
        *(line for text in totals for line in paragraph(Cell(text), screen)),
    ]


def _pod_use(pod: Pod, unit: str) -> tuple[Cell, Cell]:
    style = cells.IDLE_STYLE if pod.is_idle else ""
    return Cell(cells.amount(pod.memory_used_bytes, unit), style), cells.percent(pod.utilization_ratio, bar=False)


def unscheduled_table(pods: list[Pod], screen: Screen) -> list[Line]:
    rows = [Row([Cell(pod.name), Cell(pod.namespace), Cell(cells.counts(pod))]) for pod in pods]
    caption = paragraph(Cell("Pending, on no node yet:", "bold blue"), screen)
    return caption + table([*_POD, Column("ASKS FOR")], rows, screen)
