"""What we set out to reach. A target is met when its figure is at most its limit."""

# ruff: noqa: E501

from collections.abc import Callable
from typing import NamedTuple

from .exporters import BASELINE, NVITOP, OURS
from .machines import BASIC, FEW_PROCESSES, MANY_GPUS, MANY_PROCESSES, NODE, Machine
from .measures import IntervalCost, ScrapeCost


class Results(NamedTuple):
    scrapes: dict[Machine, dict[str, ScrapeCost]]
    usual: Machine
    """The machine on which `interval_costs` are measured."""
    interval_costs: dict[str, IntervalCost]
    bytes_per_sample: float | None
    growth: dict[Machine, ScrapeCost]
    """Our exporter on several machines, scraped in turn."""


class Target(NamedTuple):
    text: str
    limit: float
    unit: str
    figure: Callable[[Results], float | None]

    def measured(self, results):
        """None if the run left out what it needs."""
        try:
            return self.figure(results)
        except KeyError:
            return None


def _over_baseline(machine, measure):
    return lambda run: getattr(run.scrapes[machine][OURS], measure) / getattr(run.scrapes[machine][BASELINE], measure)


def _growth(small, large):
    return lambda run: run.growth[large].cpu_seconds / run.growth[small].cpu_seconds


def _minute(run):
    return run.interval_costs[OURS].cpu_seconds_per_minute / run.interval_costs[NVITOP].cpu_seconds_per_minute


def _idle_percent(run):
    return (
        (
            run.interval_costs[OURS].idle_cpu_seconds_per_minute
            - run.interval_costs[BASELINE].idle_cpu_seconds_per_minute
        )
        / 60
        * 100
    )


def _added_milliseconds(run):
    return (run.growth[MANY_PROCESSES].p50_seconds - run.growth[NODE].p50_seconds) * 1000


# fmt: off
TARGETS = (
    Target("CPU a series, over the baseline's: a third of the readings", 0.75, "", _over_baseline(BASIC, "cpu_seconds_per_series")),
    Target("CPU a series, over the baseline's: 8 GPUs, timed calls", 1 / 2, "", _over_baseline(NODE.slow(), "cpu_seconds_per_series")),
    Target("CPU a series, over the baseline's: 8 GPUs, instant calls", 1, "", _over_baseline(NODE, "cpu_seconds_per_series")),
    Target("CPU a minute at a 15 s interval, over nvitop-exporter's", 1 / 3, "", _minute),
    Target("CPU a scrape: 80 GPUs over 8, instant calls", 11, "", _growth(NODE, MANY_GPUS)),
    Target("CPU a scrape: 80 GPUs over 8, timed calls", 11, "", _growth(NODE.slow(), MANY_GPUS.slow())),
    Target("CPU a scrape: 500 processes over 50", 11, "", _growth(FEW_PROCESSES, MANY_PROCESSES)),
    Target("Time that 500 processes add to the median scrape", 10, " ms", _added_milliseconds),
    Target("Readings taken between scrapes", 0, "", lambda run: run.interval_costs[OURS].idle_calls),
    Target("CPU between scrapes, less the baseline's", 0.1, "% of a core", _idle_percent),
)
# fmt: on
