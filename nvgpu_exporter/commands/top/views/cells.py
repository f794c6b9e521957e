"""How figures and owners are written. What is not known is a dash, never a zero."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from ...table import Cell
from ..fleet import ASLEEP, GIB, NO_EXPORTER, UNITS, FleetGpu, Node, Pod, Slice, Tenant

BLANK, UNKNOWN = Cell(), Cell("-", "bright_black")
HEALTH_STYLES = {"ok": "green", "unknown": "bright_black", "degraded": "yellow", "failed": "bold red"}
"""Best first."""
IDLE_STYLE = "magenta"
OWNERS_UNKNOWN = "(owners unknown)"
_SHORTEST_SHOWN_SECONDS = 5
"""A `top` that reads the driver itself has watched for about a second, which says nothing of how long."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def gib(size_bytes: float | None) -> str:
    return "-" if size_bytes is None else f"{size_bytes / GIB:.1f}"


def amount(size_bytes: float | None, unit: str) -> str:
    if size_bytes is None:
        return "-"
    return f"{size_bytes / UNITS[unit]:.1f}".removesuffix(".0") if unit == "GiB" else f"{size_bytes / UNITS[unit]:.0f}"


def duration(seconds: float) -> str:
    """Rounded down, in the largest unit of which there are two."""
    size, unit = next((each for each in ((86400, "d"), (3600, "h"), (60, "min")) if seconds >= 2 * each[0]), (1, "s"))
    return f"{seconds // size:.0f} {unit}"


def percentage(part: int, whole: int) -> str:
    """Rounded down, so that 100% means full."""
    return f"{part * 100 // whole if whole else 0}%"


def share_of(part: int, whole: int, unit: str = "") -> str:
    figures = f"{amount(part, unit)}/{amount(whole, unit)} {unit}" if unit else f"{part}/{whole}"
    return f"{figures} ({percentage(part, whole)})"


def figure(value: float | None, suffix: str) -> Cell:
    return UNKNOWN if value is None else Cell(f"{value:.0f}{suffix}")


def percent(ratio: float | None, bar: bool = True) -> Cell:
    return UNKNOWN if ratio is None else Cell(f"{ratio * 100:.0f}%", "", ratio if bar else None)


def memory(used_bytes: float | None, total_bytes: float | None, idle: bool = False) -> Cell:
    if used_bytes is None and total_bytes is None:
        return UNKNOWN
    ratio = used_bytes / total_bytes if used_bytes is not None and total_bytes else None
    return Cell(f"{gib(used_bytes)}/{gib(total_bytes)}", IDLE_STYLE if idle else "", ratio)


def gpu_memory(gpu: FleetGpu) -> Cell:
    """Of the host's memory there is no bar, since the CPU's part of it would look free."""
    if gpu.host_memory_total_bytes is None and gpu.host_memory_gpu_used_bytes is None:
        return memory(gpu.memory_used_bytes, gpu.memory_total_bytes, gpu.idle)
    cell = memory(gpu.host_memory_gpu_used_bytes, gpu.host_memory_total_bytes, gpu.idle)
    return Cell(f"{cell.text} host", cell.style)


def health(word: str) -> Cell:
    return Cell(word, HEALTH_STYLES[word])


def fault_style(node: Node) -> str:
    return {NO_EXPORTER: "yellow", ASLEEP: "blue"}.get(node.fault, "red")


def fault(node: Node) -> str:
    return ": ".join(filter(None, (node.fault, node.cause)))


def owner(tenant: Tenant) -> str:
    names = tenant.names("container") or tenant.names("user") or tenant.names("command")
    if tenant.pod or tenant.namespace:
        names = ["/".join(filter(None, (tenant.namespace, tenant.pod)))]
    return " ".join([*names, *(f"job {job}" for job in tenant.names("slurm_job"))]) or "(unnamed)"


def owners(gpus: Iterable[FleetGpu]) -> Cell:
    """The busiest first, since a narrow terminal cuts the list short."""
    names: list[str] = []
    for gpu in gpus:
        names += map(owner, sorted(gpu.tenants.values(), key=lambda tenant: -(tenant.utilization_ratio or 0)))
        names += [OWNERS_UNKNOWN] if gpu.up and not gpu.owners_known else []
    return Cell(", ".join(dict.fromkeys(names)))


def free_slice(part: Slice) -> Cell:
    return Cell(f"free: MIG {' '.join([part.profile, *part.uuids])}", HEALTH_STYLES["ok"])


def free_slices(gpu: FleetGpu) -> Cell:
    profiles = Counter(part.profile for part in gpu.free_slices.values())
    text = ", ".join(f"{count} x MIG {profile}" for profile, count in profiles.items())
    return Cell(f"free: {text}", HEALTH_STYLES["ok"])


def worst(words: Iterable[str]) -> str:
    return max(words, key=list(HEALTH_STYLES).index, default="unknown")


def tenant_in_full(gpu: FleetGpu, tenant: Tenant) -> Cell:
    name = owner(tenant)
    facts = [command for command in tenant.names("command") if command != name]
    facts += (f"as {user}" for user in tenant.names("user") if user not in name.split())
    notes = [" ".join(facts)] if facts else []
    if tenant.gpu_instance is not None:
        part = gpu.slices.get(tenant.gpu_instance)
        notes.append(f"MIG {part.profile}" if part and part.profile else f"MIG instance {tenant.gpu_instance}")
    if tenant.pids:
        notes.append(f"pid {' '.join(map(str, tenant.pids))}")
    if tenant.is_idle:
        word = "idle" if tenant.owners or tenant.memory_used_bytes is None else "no process"
        seconds = tenant.idle_duration_seconds or 0
        since = f" for {duration(seconds)}" if seconds >= _SHORTEST_SHOWN_SECONDS else ""
        notes.append(("spinning" if tenant.spinning else word) + since)
    return Cell(f"{name} ({', '.join(notes)})" if notes else name, IDLE_STYLE if tenant.is_idle else "")


def counts(pod: Pod) -> str:
    return ", ".join(f"{count} {name}" for name, count in pod.counts.items())
