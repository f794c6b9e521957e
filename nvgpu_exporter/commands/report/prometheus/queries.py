"""The PromQL with which Prometheus adds up the counters of a period.

`increase()` is of no use for a bill: it guesses at both ends of each series, misses what a series had at its first
sample, and counts each replica. These queries subtract an account's value at the start from its last value. That is
exact unless the counter started again in between, so the other queries find the GPUs on which it may have.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from ....clients.prometheus import Labels, Matrix, Prometheus, quoted
from ....model import Owner
from ..periods import Period
from .counters import ALLOCATED, ENERGY, HELD, PAUSE_SECONDS, TENANT_LABELS, BilledCounter

ACCOUNT_LABELS = ("uuid", "gpu_instance", "name", *Owner._fields)
_LONGEST_PATTERN = 800
_MAX_MEAN_WATTS = 1500
"""More than any GPU draws for days. Above it the samples are checked, so a false match costs only time."""


def label_list(labels: Iterable[str]) -> str:
    """For `by` or `on`. Each label comes with the name that Prometheus gives it if the target has one like it."""
    return ", ".join(dict.fromkeys(name for label in labels for name in (label, f"exported_{label}")))


def regex_literal(text: str) -> str:
    """A regular expression for exactly this text. `re.escape` also escapes `-`, which slows Prometheus's index."""
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)


def starts_like(values: Collection[str]) -> str:
    """A PromQL string for `=~` that matches these values, and others that start like one of them.

    Servers limit the length of a query, so it keeps fewer characters of each as the values become more.
    """
    first, last = min(values, default=""), max(values, default="")
    shared = next((at for at, letter in enumerate(first) if letter != last[at]), len(first))
    for length in (8, 6, 4, 3, 2, 1):
        starts = "|".join(sorted({regex_literal(value[shared : shared + length]) for value in values}))
        if len(starts) <= _LONGEST_PATTERN:
            break
    return quoted(f"{regex_literal(first[:shared])}({starts}).*")


def at_steps(prometheus: Prometheus, query: str, period: Period, step_seconds: int) -> Matrix:
    """The query at each multiple of the step in the period, and at the next one if it ends between two.

    VictoriaMetrics and the caches of Thanos and Mimir would move any other steps there.
    """
    first, last = period.start // step_seconds + 1, -(-period.end // step_seconds)
    return prometheus.query_range(query, first * step_seconds, last * step_seconds, step_seconds)


@dataclass(frozen=True)
class Selection:
    """The series to look at."""

    matchers: tuple[str, ...] = ()
    """On target labels."""
    gpus: frozenset[str] | None = None
    """None for all. A selector can match more GPUs than these, so check each answer with `has`."""

    @property
    def targets(self) -> Selection:
        """For the series that belong to no GPU."""
        return Selection(self.matchers)

    def only(self, uuids: Iterable[str]) -> Selection:
        return replace(self, gpus=frozenset(uuids))

    def has(self, labels: Labels) -> bool:
        return self.gpus is None or labels.get("uuid", "") in self.gpus

    def of(self, metric: str, *more: str) -> str:
        """The selector of a metric."""
        gpus = () if self.gpus is None else (f"uuid=~{starts_like(self.gpus)}",)
        return f"{metric}{{{', '.join((*self.matchers, *more, *gpus))}}}"

    def stored(self, prometheus: Prometheus, metrics: Iterable[str], period: Period) -> set[str]:
        """Those of the metrics that the server's index has for about this period."""
        return {name for name in metrics if name in prometheus.label_values("__name__", self.targets.of(name), *period)}


@dataclass(frozen=True)
class PeriodQueries:
    """Instant queries about a period of this length. Ask them at its end."""

    selection: Selection
    seconds: int
    extra_labels: Sequence[str] = ()
    """Target labels that the report is grouped by."""

    def growth(self, counter: BilledCounter, group: Iterable[str]) -> str:
        return f"sum by ({label_list(group)}) ({self._account_growth(counter)})"

    def unused_from_allocated(self, group: Iterable[str]) -> str:
        """Allocated time less the time that the tenant's processes held, for a server without the counter for it."""
        tenant, allocated = label_list(TENANT_LABELS), self._account_growth(ALLOCATED)
        held = f"sum by ({tenant}) ({self._account_growth(HELD)})"
        unused = f"clamp_min({allocated} - on ({tenant}) group_left () {held}, 0) or {allocated}"
        return f"sum by ({label_list(group)}) ({unused})"

    def unknown_start(self, counter: BilledCounter) -> str:
        """GPUs with a counter that has no value at the start, and is too large to be new."""
        lowest = f"min by ({self._account}) ({self._over(counter, 'min')})"
        return _gpus(f"{lowest} > {counter.largest_first_value} unless on ({self._account}) {self._before(counter)}")

    def absent_at_start(self, counter: BilledCounter, leader: BilledCounter) -> str:
        """GPUs on which `leader` has a value at the start, and `counter` has none. It reads few samples."""
        return _gpus(f"{self._before(leader)} unless {self._before(counter)}")

    def impossible_energy(self) -> str:
        """GPUs that used more energy than any GPU can. Version 0.1.0 wrote such jumps after a bad reading."""
        return _gpus(f"{self._account_growth(ENERGY)} > {_MAX_MEAN_WATTS * (self.seconds + PAUSE_SECONDS)}")

    def reset_or_repeated(self, counter: BilledCounter) -> str:
        """GPUs with a counter that fell, or that has several series. It takes one pass over the samples."""
        return _gpus(f"sum by ({self._account}) ({self._resets(counter)} + 1) > 1")

    def restarted(self, counter: BilledCounter) -> str:
        """Of the GPUs that `reset_or_repeated` finds, those that replicas do not explain.

        The series of replicas go on together, or end at the same value.
        """
        account, last = self._account, self._over(counter, "last", PAUSE_SECONDS)
        differ = (
            f"stddev by ({account}) ({last}) > 0 or count by ({account}) (count by ({account}, instance) ({last})) > 1"
        )
        ended = f"{last} unless {self.selection.of(counter.metric)}"
        return _gpus(f"{self._resets(counter)} > 0 or (({differ}) and on ({account}) ({ended}))")

    @property
    def _account(self) -> str:
        return label_list((*ACCOUNT_LABELS, *self.extra_labels))

    def _window(self, counter: BilledCounter, more_seconds: int) -> str:
        return f"{self.selection.of(counter.metric)}[{self.seconds + more_seconds}s]"

    def _over(self, counter: BilledCounter, how: str, more_seconds: int = 0) -> str:
        return f"{how}_over_time({self._window(counter, more_seconds)})"

    def _resets(self, counter: BilledCounter) -> str:
        return f"resets({self._window(counter, PAUSE_SECONDS)})"

    def _before(self, counter: BilledCounter) -> str:
        return f"last_over_time({self.selection.of(counter.metric)}[{PAUSE_SECONDS}s] offset {self.seconds}s)"

    def _account_growth(self, counter: BilledCounter) -> str:
        """The last value, less the one at the start if there is one. The sum of two terms reads each sample once."""
        account = self._account
        last = f"max by ({account}) ({self._over(counter, 'last', PAUSE_SECONDS)})"
        before = f'label_replace(-max by ({account}) ({self._before(counter)}), "at", "start", "", "")'
        return f"sum by ({account}) ({last} or {before})"


def _gpus(series: str) -> str:
    return f"count by (uuid) ({series})"
