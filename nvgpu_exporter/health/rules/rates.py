"""Findings about error counters that rise fast. An old count, however large, is no problem."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from .rule import UNKNOWN, Finder, Finding, RuleInput

CounterSamples = Mapping[str, tuple[tuple[float, float], ...]]

CORRECTED_ECC = ("ecc_errors_total.corrected.volatile",)
NVLINK_ERRORS = tuple(f"nvlink_errors_total.{kind}" for kind in ("crc", "replay", "receive"))
PCIE_REPLAYS = ("pcie_replays_total",)
PCIE_CORRECTED = ("pcie_errors_total.correctable",)
PCIE_UNCORRECTED = ("pcie_errors_total.non_fatal",)
STORM_PER_SECOND = 100
STORM_WINDOW_SECONDS = 10.0
PCIE_WINDOW_SECONDS = 60.0
REPLAYS_PER_GIGATRANSFER = 0.06
"""DCGM's limit: replays a minute, for each GT/s of each lane."""

WINDOW_SECONDS = {
    **dict.fromkeys(CORRECTED_ECC + NVLINK_ERRORS + PCIE_CORRECTED, STORM_WINDOW_SECONDS),
    **dict.fromkeys(PCIE_REPLAYS + PCIE_UNCORRECTED, PCIE_WINDOW_SECONDS),
}
"""Each counter whose rate a rule watches, and over how long."""
_SAMPLES_PER_WINDOW = 10
_GIGATRANSFERS = {1: 2.5, 2: 5, 3: 8, 4: 16, 5: 32, 6: 64}


def with_counter_samples(before: CounterSamples, readings: Mapping[str, float], now_seconds: float) -> CounterSamples:
    """Keeps, for each counter, the samples within its window and the last one before that."""
    after = dict(before)
    for key, window_seconds in WINDOW_SECONDS.items():
        if (value := readings.get(key)) is None:
            continue
        samples = before.get(key, ())
        if samples and value < samples[-1][1]:  # the counter was reset
            samples = ()
        if not samples or now_seconds - samples[-1][0] >= window_seconds / _SAMPLES_PER_WINDOW:
            samples += ((now_seconds, value),)
        while len(samples) > 1 and now_seconds - samples[1][0] >= window_seconds:
            samples = samples[1:]
        after[key] = samples
    return after


def rising(keys: tuple[str, ...], what: str, limit_per_second: Callable[[RuleInput], float]) -> Finder:
    """Finds a counter whose rate over its window is above the limit."""
    windows = {key: WINDOW_SECONDS[key] for key in keys}  # so that a missing entry fails at import, not in a scrape

    def find(given: RuleInput) -> Finding:
        finding: Finding = None
        for key in filter(given.gpu.readings.__contains__, keys):
            then_seconds, then_value = given.trends.counter_samples[key][0]
            seconds, increase = given.now_at - then_seconds, given.gpu.readings[key] - then_value
            if increase > limit_per_second(given) * max(seconds, windows[key]):
                return f"{increase:,.0f} {what} in the last {max(seconds, 1):.0f} s."
            if seconds < windows[key]:
                finding = UNKNOWN
        return finding

    return find


def storm_limit_per_second(_: RuleInput) -> float:
    return STORM_PER_SECOND


def replay_limit_per_second(given: RuleInput) -> float:
    """By the link's best speed, since an idle link slows down."""
    readings = given.gpu.readings
    gigatransfers = _GIGATRANSFERS.get(int(readings.get("pcie_link_generation_max", 0)), max(_GIGATRANSFERS.values()))
    return REPLAYS_PER_GIGATRANSFER * gigatransfers * readings.get("pcie_link_width_max", 16) / 60
