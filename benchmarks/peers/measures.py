"""The two experiments: the cost of one scrape, and the cost of running at a real scrape interval."""

import math
import statistics
import time
from contextlib import ExitStack
from typing import NamedTuple

from tests.support import stub

from . import process_usage
from .exporters import RunningExporter

INTERVAL_SECONDS = 15
SPACING_SECONDS = 0.125  # any sooner, and we would skip GPM, whose samples must be 100 ms apart
_SETTLE_SECONDS = 0.005  # for work that is done after the last byte
WARM_UP_ROUNDS = 3


class ScrapeCost(NamedTuple):
    count: int
    series: int
    p50_seconds: float
    p99_seconds: float
    cpu_seconds: float
    rss_bytes: int
    pss_bytes: int
    first_scrape_seconds: float

    @property
    def cpu_seconds_per_series(self):
        return self.cpu_seconds / self.series


class IntervalCost(NamedTuple):
    cpu_seconds_per_minute: float
    idle_cpu_seconds_per_minute: float
    idle_calls: int | None
    """None on a real driver, which counts nothing."""


def _timed_scrape(exporter):
    before = exporter.cpu_seconds()
    scrape = exporter.scrape()
    time.sleep(_SETTLE_SECONDS)
    return scrape.seconds, exporter.cpu_seconds() - before, len(scrape.series)


def scrape_each(exporters):
    """One round. Gives each scrape's seconds, CPU seconds and series."""
    began = time.monotonic()
    turns = [_timed_scrape(exporter) for exporter in exporters]
    time.sleep(max(0, began + SPACING_SECONDS - time.monotonic()))
    return turns


def measure_scrapes(entries, most_rounds, most_seconds):
    """`entries` are (program, environment). They are scraped in turn, so that noise affects all equally."""
    with ExitStack() as stack:
        exporters = [stack.enter_context(RunningExporter(*entry)) for entry in entries]
        for _ in range(WARM_UP_ROUNDS):
            scrape_each(exporters)
        rounds, deadline = [], time.monotonic() + most_seconds
        while len(rounds) < most_rounds and time.monotonic() < deadline:
            rounds.append(scrape_each(exporters))
        return [_summary(*pair) for pair in zip(exporters, zip(*rounds, strict=True), strict=True)]


def _summary(exporter, turns):
    exporter.assert_all_counted()
    seconds, cpu_seconds, series = zip(*turns, strict=True)
    return ScrapeCost(
        len(turns),
        statistics.median_low(series),
        statistics.median(seconds),
        sorted(seconds)[math.ceil(len(seconds) * 0.99) - 1],
        statistics.fmean(cpu_seconds),
        process_usage.memory_bytes(exporter.pids, "Rss"),
        process_usage.memory_bytes(exporter.pids, "Pss"),
        exporter.first_scrape_seconds,
    )


def measure_intervals(compared, environment, folder, scrapes, pause_seconds):
    """All run side by side, and are scraped in turn with a pause after each round.

    With a pause shorter than the interval, as in a quick run, the time between scrapes is scaled up to it.
    """
    counters = {each.name: folder / f"calls-{number}" for number, each in enumerate(compared)}
    with ExitStack() as stack:
        exporters = [
            stack.enter_context(
                RunningExporter(each, environment | {"NVML_STUB_COUNTER_FILE": str(counters[each.name])})
            )
            for each in compared
        ]

        def totals():
            return [
                (each.cpu_seconds(), stub.calls_counted(counters[each.name]) if environment else 0, time.monotonic())
                for each in exporters
            ]

        for _ in range(WARM_UP_ROUNDS):
            scrape_each(exporters)
        marks = [totals()]
        for _ in range(scrapes):
            time.sleep(pause_seconds)
            marks.append(totals())
            for exporter in exporters:
                _timed_scrape(exporter)
            marks.append(totals())
        for exporter in exporters:
            exporter.assert_all_counted()
    return {
        each.name: _interval_cost(own, counted=bool(environment))
        for each, own in zip(compared, zip(*marks, strict=True), strict=True)
    }


def _interval_cost(marks, counted):
    """`marks` are (CPU seconds, calls, time) at the start, and then at the end of each pause and of each round."""
    pauses = list(zip(marks[:-1:2], marks[1::2], strict=True))
    idle_cpu_seconds, idle_calls, idle_seconds = (
        sum(end[part] - start[part] for start, end in pauses) for part in range(3)
    )
    cpu_seconds, seconds = marks[-1][0] - marks[0][0], marks[-1][2] - marks[0][2]
    idle_rate = idle_cpu_seconds / idle_seconds
    scrape_cpu_seconds = (cpu_seconds - idle_rate * seconds) / len(pauses)
    return IntervalCost(
        60 * (idle_rate + scrape_cpu_seconds / INTERVAL_SECONDS), 60 * idle_rate, idle_calls if counted else None
    )
