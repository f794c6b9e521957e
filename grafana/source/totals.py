"""Hours, energy and cost over the time range. They add up the same counters as `nvgpu-exporter report`."""

from collections.abc import Callable, Iterable

from .dashboard import text_variable
from .panels import Json, stat
from .promql import NODE_INFO, deduplicated, labelled, metric, on_nodes
from .shared_panels import alarm

HOURS = "suffix:h"
HUNDREDTHS = {"decimals": 2}
IDLE_NOTE = "Idle time is unknown, and left out, where the driver gives no utilization for the owner."
COST_NOTE = "GPU-hours and kWh at the prices above, in their currency."
PRICES = [
    text_variable("gpu_hour_price", "Price of a GPU-hour", "2"),
    text_variable("kwh_price", "Price of a kWh", "0.15"),
]

_UNUSED = "allocation_unused_seconds_total"
HELD = ("workload_held_seconds_total", _UNUSED)
IDLE = ("workload_idle_seconds_total", _UNUSED)
_BUSY = ("workload_busy_seconds_total",)
_ENERGY = ("workload_energy_joules_total", "allocation_unused_energy_joules_total")
# The most that a new counter can hold at its first sample: five minutes, and five minutes at 3 kW.
NEW_SECONDS, NEW_JOULES = 300, 900_000


def added(terms: Iterable[str]) -> str:
    """The series of all the terms, for a sum. A label keeps them apart, since `or` drops a series that it has seen."""
    first, *others = terms
    return " or ".join((first, *(labelled(term, "term", str(number)) for number, term in enumerate(others))))


def in_all(series: str) -> str:
    return f"sum({series})"


def _growth(counters: Iterable[str], largest_new: int) -> str:
    """A counter that began in the time range counts with its last value, and any other with its increase.

    `increase` would miss a new counter's first sample, and add up to a scrape interval to each job. A series that is
    new to Prometheus but starts high is no new counter: it was relabelled, or it is older than the retention.
    """

    def growth(counter: str) -> str:
        samples = f"{counter}[$__range]"
        new = f"min_over_time({samples}) <= {largest_new} unless last_over_time({counter}[1h] offset $__range)"
        return f"(max_over_time({samples}) and ({new}) unless resets({samples}) > 0 or increase({samples}))"

    return deduplicated(on_nodes(added(map(growth, counters)), "$__range"))


class Totals:
    """The figures of the time range, summed by `group`. `owners` are matchers for the series to count."""

    def __init__(self, group: Callable[[str], str], *owners: str) -> None:
        def growth(names: tuple[str, ...], largest_new: int = NEW_SECONDS) -> str:
            return _growth((metric(name, *owners) for name in names), largest_new)

        held, idle, busy, joules = growth(HELD), growth(IDLE), growth(_BUSY), growth(_ENERGY, NEW_JOULES)
        self.hours = f"{group(held)} / 3600"
        self.idle_hours = f"{group(idle)} / 3600"
        # idle / (idle + busy), reading each once. A GPU that was never opened has no busy counter, so it gets a 0.
        # The comparison drops the NaN of an owner with no measured time.
        unopened = on_nodes(f"0 * last_over_time({metric(_UNUSED, *owners)}[$__range])", "$__range")
        self.idle_share = f"1 / (1 + {group(f'({busy}) or ({unopened})')} / {group(idle)}) >= 0"
        self.kwh = f"{group(joules)} / 3.6e6"
        self.idle_cost = f"{self.idle_hours} * $gpu_hour_price"
        power_bill = labelled(f"({joules}) / 3.6e6 * $kwh_price", "bill", "power")
        self.cost = group(f"({held}) / 3600 * $gpu_hour_price or {power_bill}")


def no_data() -> Json:
    return stat(
        "No data for",
        "The part of the time range in which none of the chosen nodes has data, for example because it is older than "
        "Prometheus's retention. The totals estimate nothing for it.",
        "dtdurations",
        f"60 * sum_over_time((0 * count({NODE_INFO}) or vector(1))[$__range:1m])",
        alarm("orange"),
        width=2,
    )
