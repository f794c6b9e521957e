"""A job's story on one screen, as CSV or as JSON."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from datetime import tzinfo
from typing import Any

from ...health.job_advice import BLAME_WORDS, JobFault, advice, throttle_cause
from ...runtime.wording import length_text, listed, sparkline
from ..table import Cell, Column, Line, Row, Screen, paragraph, table
from .bill import HOW_TO_SHOW_NAMES
from .formats import csv_text, figure, percent, period_json
from .periods import iso_text, period_text, time_text
from .source import GpuUsage, JobGpu, JobStory

_MOST_LINES = 23  # the prompt takes the 24th
_LAYOUTS = ((8, 3), (6, 3), (4, 3), (4, 2), (4, 1), (2, 1))
"""How many GPUs and kinds of fault to show. The first that fits is used."""
_LIST_CHARACTERS = 60
_LEAST_NODE_WIDTH = 12
_LABEL_WIDTH = 9
_NOTABLE_SHARE = 0.05
_GIB = 2**30
_COLUMNS = [
    Column("NODE"),
    Column("GPU"),
    *(Column(title, right=True) for title in ("BUSY", "SM", "PEAK GiB", "WATTS", "MHZ")),
    Column("OVER TIME"),
]


def story_page(story: JobStory, zone: tzinfo, screen: Screen) -> list[Line]:
    """Where long names wrap, it shows fewer GPUs and faults, so that it still fits a terminal of 24 lines."""
    for most_gpus, most_faults in _LAYOUTS:
        lines = _page(story, zone, screen, most_gpus, most_faults)
        if len(lines) <= _MOST_LINES:
            break
    return lines


def _page(story: JobStory, zone: tzinfo, screen: Screen, most_gpus: int, most_faults: int) -> list[Line]:
    is_named = not story.users or story.title == f"user {story.users[0]}"
    users = "" if is_named else f" of {listed(story.users, _LIST_CHARACTERS)}"
    lines = paragraph(Cell(f"{story.title[0].upper()}{story.title[1:]}{users}", "bold"), screen)
    for label, text in _summary(story, zone, screen):
        lines += _labelled(label, Cell(text), screen)

    shown = _most_unusual(story, most_gpus)
    lines += [[], *_gpu_table(shown, screen)]
    if hidden := len(story.gpus) - len(shown):
        lines += paragraph(
            Cell(f"and {hidden} more, with fewer faults or less idle time; --format json has all"), screen
        )
    lines.append([])

    kinds = _faults_by_kind(story)
    faults = [Cell(_fault_text(story, alike, zone), "red") for alike in sorted(kinds[:most_faults])]
    if more := len(kinds) - len(faults):
        faults.append(Cell(f"and {more} more"))
    none = Cell("none" if story.faults_watched else "unknown: its GPUs have no verdict")
    for label, cells in (("Faults", faults or [none]), ("Advice", [Cell(line, "yellow") for line in advice(story)])):
        for at, cell in enumerate(cells):
            lines += _labelled("" if at else label, cell, screen)
    return lines


def _labelled(label: str, cell: Cell, screen: Screen) -> list[Line]:
    narrower = screen._replace(width=screen.width and max(screen.width - _LABEL_WIDTH, 1))
    lines = paragraph(cell, narrower)
    return [[(("" if at else label).ljust(_LABEL_WIDTH), "bold"), *line] for at, line in enumerate(lines)]


def _summary(story: JobStory, zone: tzinfo, screen: Screen) -> Iterator[tuple[str, str]]:
    usage, length = story.usage, length_text(story.period.seconds)
    state = ", still running" if story.is_running else ""
    yield "Ran", f"{'over ' * story.began_earlier}{length}, {period_text(story.period, zone)} {zone}{state}"
    models = Counter(f"MIG slice of {gpu.model}" if gpu.gpu_instance else gpu.model for gpu in story.gpus)
    nodes = listed(list(dict.fromkeys(gpu.node for gpu in story.gpus)), _LIST_CHARACTERS)
    yield "Where", f"{', '.join(f'{count} x {model}' for model, count in models.items())} on {nodes}"
    if (busy := usage.share(usage.busy_gpu_hours)) is None:
        yield "Busy", "unknown: the driver gave no utilization"
    else:
        yield "Busy", f"{percent(busy)} {sparkline(story.busy_ratios, unicode=screen.unicode)}"
    if measured := [gpu for gpu in story.gpus if gpu.peak_memory_bytes is not None]:
        fullest = max(measured, key=lambda gpu: (gpu.peak_memory_bytes or 0) / (gpu.memory_total_bytes or 1))
        peak, total = fullest.peak_memory_bytes or 0, fullest.memory_total_bytes
        share = f" of {total / _GIB:.1f} GiB ({percent(peak / total)})" if total else " GiB"
        yield "Memory", f"peak {peak / _GIB:.1f}{share}"
    if clocks := _clocks_text(story):
        yield "Clock", clocks
    amounts = {
        "GPU-hours": usage.gpu_hours,
        "wasted": usage.wasted_gpu_hours,
        "reclaimable": usage.reclaimable_gpu_hours,
        "kWh": usage.kwh,
    }
    used = ", ".join(f"{figure(amount, 2)} {unit}" for unit, amount in amounts.items() if amount is not None)
    yield "Used", used if usage.cost is None else f"{used}; cost {figure(usage.cost, 2)}"
    if not story.users and any(gpu.opened for gpu in story.gpus):
        yield "User", f"unknown; if hidden, the exporter shows it with {HOW_TO_SHOW_NAMES}"
    if story.began_earlier:
        yield "No data", "for its start, which is before the range or the oldest sample"
    if story.gaps:
        yield "No data", listed([period_text(gap, zone) for gap in story.gaps], _LIST_CHARACTERS)
    if story.unknown_owner_hours > _NOTABLE_SHARE * usage.gpu_hours:
        yield (
            "Unknown",
            f"its processes, for {figure(story.unknown_owner_hours, 2)} GPU-hours: the exporter could not list them",
        )


def _clocks_text(story: JobStory) -> str:
    """The slowest GPU's clock, and for each reason the longest time that it throttled one GPU."""
    opened, parts = [gpu for gpu in story.gpus if gpu.opened], []
    clocks = [(gpu.mean_sm_clock_hertz, gpu.max_sm_clock_hertz, gpu) for gpu in opened]
    if known := [(mean, most, gpu) for mean, most, gpu in clocks if mean and most]:
        mean, most, slowest = min(known, key=lambda each: each[0] / each[1])
        is_alone = any(other / its_most > 1.05 * mean / most for other, its_most, _ in known)
        parts.append(f"{mean / 1e6:,.0f} of {most / 1e6:,.0f} MHz" + f" on {slowest.title}" * is_alone)
    ratios: dict[str, dict[str, float]] = defaultdict(dict)
    for gpu in opened:
        for reason, ratio in sorted(gpu.throttled_ratios.items(), key=lambda item: item[1]):
            ratios[throttle_cause(reason, gpu.was_cool)][gpu.title] = ratio
    for cause, by_gpu in sorted(ratios.items(), key=lambda item: -max(item[1].values())):
        which = "" if len(by_gpu) == len(opened) else f"{min(by_gpu) if len(by_gpu) == 1 else f'{len(by_gpu)} GPUs'} "
        parts.append(f"{which}throttled {length_text(max(by_gpu.values()) * story.seconds)} by {cause}")
    return "; ".join(parts)


def _most_unusual(story: JobStory, count: int) -> list[JobGpu]:
    """In their usual order. The slowest is among them, since it can hold back all the others."""
    faulty = {fault.uuid for fault in story.faults}
    working = [gpu for gpu in story.gpus if gpu.busy_ratio and gpu.mean_sm_clock_hertz]
    slowest = min(working, key=lambda gpu: gpu.mean_sm_clock_hertz or 0, default=None)
    ranked = sorted(story.gpus, key=lambda gpu: (gpu is not slowest, gpu.uuid not in faulty, gpu.busy_ratio or 0))
    return [gpu for gpu in story.gpus if gpu in ranked[:count]]


def _faults_by_kind(story: JobStory) -> list[list[JobFault]]:
    """The worst kind first. One bug often faults on every GPU of a job."""
    kinds: dict[str, list[JobFault]] = {}
    for fault in story.faults:
        kinds.setdefault(fault.reason, []).append(fault)
    return sorted(kinds.values(), key=lambda alike: (not alike[0].can_crash, alike[0].blame != "hardware"))


def _gpu_table(gpus: Sequence[JobGpu], screen: Screen) -> list[Line]:
    """On a terminal, the nodes' names are shortened until each GPU has one line."""
    nodes = [gpu.node for gpu in gpus]
    if screen.width:
        widest = table(_COLUMNS, [_gpu_row(gpu, _COLUMNS[0].title, screen) for gpu in gpus], Screen())
        room = screen.width - max(len(text) for ((text, _),) in widest) + len(_COLUMNS[0].title)
        nodes = _shortened(nodes, max(room, _LEAST_NODE_WIDTH), "…" if screen.unicode else "~")
    return table(_COLUMNS, [_gpu_row(gpu, node, screen) for gpu, node in zip(gpus, nodes, strict=True)], screen)


def _shortened(nodes: list[str], width: int, ellipsis: str) -> list[str]:
    """Without a domain that they share, and then without their start: the names of a pool differ at the end."""
    hosts, _, domains = zip(*(node.partition(".") for node in nodes), strict=True)
    if max(map(len, nodes)) > width and len(set(domains)) == 1 and not hosts[0].isdecimal():
        nodes = list(hosts)
    return [node if len(node) <= width else ellipsis + node[1 - width :] for node in nodes]


def _gpu_row(gpu: JobGpu, node: str, screen: Screen) -> Row:
    def scaled(value: float | None, unit: float, decimals: int) -> str:
        return "-" if value is None else f"{value / unit:.{decimals}f}"

    texts = (
        node,
        (gpu.index or gpu.uuid[:12]) + (f"/{gpu.gpu_instance}" if gpu.gpu_instance else ""),
        percent(gpu.busy_ratio),
        "" if gpu.sm_active_ratio is None else percent(gpu.sm_active_ratio),
        scaled(gpu.peak_memory_bytes, _GIB, 1),
        scaled(gpu.mean_power_watts, 1, 0),
        scaled(gpu.mean_sm_clock_hertz, 1e6, 0),
        sparkline(gpu.busy_ratios, unicode=screen.unicode) if gpu.opened else "never opened",
    )
    return Row([Cell(text) for text in texts])


def _fault_text(story: JobStory, alike: Sequence[JobFault], zone: tzinfo) -> str:
    fault, *others = alike
    place = next((gpu.title for gpu in story.gpus if gpu.uuid == fault.uuid), fault.node)
    place += f" and {len(others)} more" if others else ""
    return f"{time_text(fault.timestamp_seconds, zone)} {place}: {fault.description} ({BLAME_WORDS[fault.blame]})"


def story_csv(story: JobStory, zone: tzinfo) -> str:
    labels = ("node", "index", "gpu_instance", "uuid", "model")
    times = [iso_text(seconds, zone) for seconds in story.period]
    rows = ([*(getattr(gpu, label) for label in labels), *gpu.usage, *times] for gpu in story.gpus)
    return csv_text([*labels, *GpuUsage._fields, "from", "to"], rows)


def story_json(story: JobStory, zone: tzinfo) -> dict[str, Any]:
    def gpu_json(gpu: JobGpu) -> dict[str, Any]:
        fields = asdict(gpu)
        del fields["usage"]
        throttled = {reason: ratio * story.seconds for reason, ratio in fields.pop("throttled_ratios").items()}
        return fields | {"throttled_seconds": throttled} | gpu.usage._asdict()

    return {
        "title": story.title,
        "users": story.users,
        **period_json(story.period, zone),
        "began_earlier": story.began_earlier,
        "is_running": story.is_running,
        **story.usage._asdict(),
        "busy_ratios": story.busy_ratios,
        "gpus": list(map(gpu_json, story.gpus)),
        "faults": [fault._asdict() for fault in story.faults] if story.faults or story.faults_watched else None,
        "gaps": [period_json(gap, zone) for gap in story.gaps],
        "unknown_owner_gpu_hours": story.unknown_owner_hours,
        "advice": advice(story),
    }
