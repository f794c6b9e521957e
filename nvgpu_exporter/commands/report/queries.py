"""The PromQL with which Prometheus adds up the counters of a period.

`increase()` is of no use for a bill: it guesses at both ends of each series, misses what a series had at its first
sample, and counts each replica. These queries subtract an account's value at the start from its last value. That is
exact unless the counter started again in between, so the other queries find the GPUs on which it may have.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from ...clients.prometheus import quoted
from ...model import Owner
from .counters import ALLOCATED, ENERGY, HELD, LOOKBACK_SECONDS, TENANT_LABELS, BilledCounter

ACCOUNT_LABELS = ("uuid", "gpu_instance", "name", *Owner._fields)
_MAX_MEAN_WATTS = 1500
"""More than any GPU draws for days. Above it the samples are checked, so a false match costs only time."""


def label_list(labels: Iterable[str]) -> str:
    """For `by` or `on`. Each label comes with the name that Prometheus gives it if the target has one like it."""
    return ", ".join(dict.fromkeys(name for label in labels for name in (label, f"exported_{label}")))


def regex_literal(text: str) -> str:
    """A regular expression for exactly this text. `re.escape` also escapes `-`, which slows Prometheus's index."""
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)


def any_of(values: Iterable[str]) -> str:
    """A PromQL string for `=~` that matches exactly these values."""
    return quoted("|".join(map(regex_literal, sorted(values))))


@dataclass(frozen=True)
class Selection:
    """The series to look at."""

    matchers: tuple[str, ...] = ()
    """On target labels."""
    only_gpus: Collection[str] | None = None
    except_gpus: Collection[str] = ()

    @property
    def targets(self) -> Selection:
        """For the series that belong to no GPU."""
        return Selection(self.matchers)

    def only(self, uuids: Collection[str]) -> Selection:
        return replace(self, only_gpus=uuids, except_gpus=())

    def without(self, uuids: Collection[str]) -> Selection:
        return replace(self, except_gpus=uuids)

    def of(self, metric: str, *more: str) -> str:
        """The selector of a metric."""
        matchers = [*self.matchers, *more]
        if self.only_gpus is not None:
            matchers.append(f"uuid=~{any_of(set(self.only_gpus) - set(self.except_gpus))}")
        elif self.except_gpus:
            matchers.append(f"uuid!~{any_of(self.except_gpus)}")
        return f"{metric}{{{', '.join(matchers)}}}"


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
        return _gpus(f"{self._account_growth(ENERGY)} > {_MAX_MEAN_WATTS * (self.seconds + LOOKBACK_SECONDS)}")

    def reset_or_repeated(self, counter: BilledCounter) -> str:
        """GPUs with a counter that fell, or that has several series. It takes one pass over the samples."""
        return _gpus(f"sum by ({self._account}) ({self._resets(counter)} + 1) > 1")

    def restarted(self, counter: BilledCounter) -> str:
        """Of the GPUs that `reset_or_repeated` finds, those that replicas do not explain.

        The series of replicas go on together, or end at the same value.
        """
        account, last = self._account, self._over(counter, "last", LOOKBACK_SECONDS)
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
        return f"resets({self._window(counter, LOOKBACK_SECONDS)})"

    def _before(self, counter: BilledCounter) -> str:
        return f"last_over_time({self.selection.of(counter.metric)}[{LOOKBACK_SECONDS}s] offset {self.seconds}s)"

    def _account_growth(self, counter: BilledCounter) -> str:
        """The last value, less the one at the start if there is one. The sum of two terms reads each sample once."""
        account = self._account
        last = f"max by ({account}) ({self._over(counter, 'last', LOOKBACK_SECONDS)})"
        before = f'label_replace(-max by ({account}) ({self._before(counter)}), "at", "start", "", "")'
        return f"sum by ({account}) ({last} or {before})"


def _gpus(series: str) -> str:
    return f"count by (uuid) ({series})"
