"""Hours, energy and cost over the time range, from the roll-ups of records.py."""

from collections.abc import Callable

from .dashboard import text_variable
from .panels import Json, colour, stat
from .promql import in_range, labelled
from .shared_panels import alarm

HOURS = "suffix:h"
NO_TOTAL = "No data, or records.yml is not loaded"
TOTAL = {"decimals": 2, "noValue": NO_TOTAL}
HUNDREDTHS = {"decimals": 2}
IDLE_NOTE = "Idle time is unknown, and left out, where the driver gives no utilization for the owner."
RECLAIMABLE_NOTE = "Reclaimable time was never opened, or had no work for 15 minutes or more."
COST_NOTE = "GPU-hours and kWh at the prices above, in their currency."
PRICES = [
    text_variable("gpu_hour_price", "Price of a GPU-hour", "2"),
    text_variable("kwh_price", "Price of a kWh", "0.15"),
]

HELD, IDLE, RECLAIMABLE = "held|unused", "idle|unused", "reclaimable|unused"


def rolled_up(kinds: str, *matchers: str, unit: str = "seconds") -> str:
    chosen = ", ".join((f'kind=~"{kinds}"', 'node=~"$node"', *matchers))
    return f"owner:nvidia_gpu_{unit}:increase5m{{{chosen}}}"


def deduplicated(series: str) -> str:
    """One series in place of those of several Prometheus replicas, for a sum."""
    return f"max without (replica, prometheus_replica) ({series})"


def in_all(series: str) -> str:
    return f"sum({series})"


class Totals:
    """The figures of the time range, summed by `group`. `matchers` choose the series to count."""

    def __init__(self, group: Callable[[str], str], *matchers: str) -> None:
        def over_range(kinds: str, unit: str = "seconds") -> str:
            return f"sum_over_time({rolled_up(kinds, *matchers, unit=unit)}[$__range])"

        def total(kinds: str, unit: str = "seconds") -> str:
            return group(deduplicated(over_range(kinds, unit)))

        self.hours = f"{total(HELD)} / 3600"
        self.idle_hours = f"{total(IDLE)} / 3600"
        self.reclaimable_hours = f"{total(RECLAIMABLE)} / 3600"
        self.idle_share = f"{total(IDLE)} / ({total(f'busy|{IDLE}')} > 0)"
        self.kwh = f"{total(HELD, 'joules')} / 3.6e6"
        # The label keeps the two parts apart, since `or` drops a series that it has seen.
        power = labelled(f"{over_range(HELD, 'joules')} / 3.6e6 * $kwh_price", "of", "kWh")
        self.cost = group(deduplicated(f"{over_range(HELD)} / 3600 * $gpu_hour_price or {power}"))


def waste_stats(totals: Totals) -> list[Json]:
    return [
        stat(
            "Idle share",
            f"Of the held time. {IDLE_NOTE}",
            "percentunit",
            totals.idle_share,
            TOTAL | {"decimals": 0},
            width=2,
        ),
        stat("Reclaimable hours", RECLAIMABLE_NOTE, HOURS, totals.reclaimable_hours, TOTAL | colour("orange")),
    ]


def no_data() -> Json:
    nodes = 'group(node:nvidia_gpu_covered_seconds:increase5m{node=~"$node"})'
    rules_ran = f"0 * count({in_range('fleet:nvidia_gpu_covered_seconds:increase5m')})"
    return stat(
        "No data for",
        "The part of the time range in which none of the chosen nodes was scraped, or the rules of records.yml did "
        "not run. The totals estimate nothing for it. They also lack the last 6 minutes or less.",
        "dtdurations",
        f"clamp_min($__range_s - 300 * (count_over_time({nodes}[$__range:5m]) or {rules_ran}), 0)",
        alarm("orange") | {"noValue": "Totals need records.yml"},
    )
