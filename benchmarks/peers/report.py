"""A run's results as Markdown."""

import os
import platform
import re
from pathlib import Path

from .exporters import OURS
from .machines import FEW_PROCESSES, MIG, NODE
from .measures import INTERVAL_SECONDS
from .memory import MOST_GROWTH_MEBIBYTES
from .targets import TARGETS

_FLEET_GPUS = 10_000
_RETENTION_DAYS = 15
_FLEETS = {NODE: "idle", FEW_PROCESSES: "one owner each", MIG.slow(): "7 idle MIG instances each"}


def _table(title, heads, rows, text_columns):
    rule = ["---" if column < text_columns else "---:" for column in range(len(heads))]
    return f"### {title}\n\n" + "\n".join(f"| {' | '.join(cells)} |" for cells in (heads, rule, *rows))


def setting(driver):
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return (
        f"Measured on {driver}: {len(os.sched_getaffinity(0))} cores ({model[1] if model else platform.machine()}), "
        f"Python {platform.python_version()}."
    )


def _met(is_met):
    return "met" if is_met else "**missed**"


def targets(results):
    rows = []
    for target in TARGETS:
        figure = target.measured(results)
        if figure is None:
            shown, verdict = "", "not measured"
        else:
            shown, verdict = f"{figure:.3g}{target.unit}", _met(figure <= target.limit)
        rows.append((target.text, verdict, shown, f"{target.limit:.3g}{target.unit}"))
    return _table("Targets", ("target", "result", "figure", "at most"), rows, 2)


def _scrapes(results):
    heads = ("machine", "exporter", "scrapes", "series", "p50, ms", "p99, ms", "CPU a scrape, ms", "CPU a series, µs",
             "RSS, MiB", "PSS, MiB", "first scrape, s")  # fmt: skip
    rows = [
        (
            "" if row_number else str(machine), name, str(each.count), str(each.series),
            f"{each.p50_seconds * 1e3:.1f}", f"{each.p99_seconds * 1e3:.1f}",
            f"{each.cpu_seconds * 1e3:.1f}", f"{each.cpu_seconds_per_series * 1e6:.1f}",
            f"{each.rss_bytes / 2**20:.1f}", f"{each.pss_bytes / 2**20:.1f}", f"{each.first_scrape_seconds:.2f}",
        )
        for machine, figures in results.scrapes.items()
        for row_number, (name, each) in enumerate(figures.items())
    ]  # fmt: skip
    return _table("Scrapes", heads, rows, 2)


def _interval_costs(results):
    heads = ("exporter", "CPU a minute, ms", "CPU a minute with no scrapes, ms", "driver calls between scrapes")
    rows = [
        (name, f"{cpu * 1e3:.0f}", f"{idle_cpu * 1e3:.1f}", "not counted" if calls is None else str(calls))
        for name, (cpu, idle_cpu, calls) in results.interval_costs.items()
    ]
    return _table(f"A scrape every {INTERVAL_SECONDS} s: {results.usual}", heads, rows, 1)


def _sizing(results):
    title = f"Prometheus for {_FLEET_GPUS:,} GPUs, 8 to a node, scraped every {INTERVAL_SECONDS} s"
    heads = ("GPUs", "series a GPU", "series", "samples a second", "bytes a sample", f"{_RETENTION_DAYS} days, GB")
    rows = []
    for machine, text in _FLEETS.items():
        if machine in results.scrapes:
            per_gpu = results.scrapes[machine][OURS].series / machine.gpus
            rate = per_gpu * _FLEET_GPUS / INTERVAL_SECONDS
            gigabytes = rate * _RETENTION_DAYS * 86400 * results.bytes_per_sample / 1e9
            figures = (f"{per_gpu:.0f}", f"{per_gpu * _FLEET_GPUS:,.0f}", f"{rate:,.0f}")
            rows.append((text, *figures, f"{results.bytes_per_sample:.2f}", f"{gigabytes:.0f}"))
    return _table(title, heads, rows, 1)


def beside(commit, rows):
    cells = [
        (row.text, _met(row.now <= row.limit), f"{row.then:.1f}", f"{row.now:.1f}",
         f"{row.now / row.then:.2f}", f"{row.limit:.1f}")
        for row in rows
    ]  # fmt: skip
    return _table(f"8 GPUs, beside commit {commit}", ("figure", "target", commit, "now", "ratio", "at most"), cells, 2)


def memory(marks):
    heads = ("scrapes", "seconds", "server, MiB", "worker, MiB", "both, MiB")
    rows = [
        (f"{mark.scrapes:,}", f"{mark.seconds:.0f}", *(f"{size:.1f}" for size in (*mark[2:], mark.mebibytes)))
        for mark in marks
    ]
    growth = marks[-1].mebibytes - marks[(len(marks) - 1) // 2].mebibytes
    verdict = _met(growth <= MOST_GROWTH_MEBIBYTES)
    result = (
        f"The second half added {growth:.1f} MiB. The target of at most {MOST_GROWTH_MEBIBYTES:g} MiB is {verdict}."
    )
    return f"{_table('Memory, with a new job in each scrape', heads, rows, 0)}\n\n{result}"


def markdown(results):
    parts = (_interval_costs, _scrapes, *([_sizing] if results.bytes_per_sample else []))
    return "\n\n".join(part(results) for part in parts)
