"""Prometheus, or any server with its query API, as a source for `report`.

So that other servers accept them, queries name one metric in each selector, do not grow with the fleet, and have steps
that are multiples of their length. Of the label routes, only the values of `__name__` are used.
"""

from __future__ import annotations

from collections.abc import Sequence

from ....clients.prometheus import Prometheus, quoted
from ....runtime.errors import UserError
from ..periods import Period
from ..source import HealthHistory, JobName, JobStory, PeriodUsage, Progress, UsageQuestion
from .health import read_health
from .job import read_story
from .queries import ACCOUNT_LABELS, Selection
from .usage import read_usage


class PrometheusSource:
    """The targets of one server that have the labels of `where`, each written as LABEL=VALUE."""

    gap_causes = (
        "Prometheus has probably dropped it (--storage.tsdb.retention.time), or did not yet scrape nvgpu-exporter.",
        "Prometheus was probably down, or could not reach the exporters.",
    )

    def __init__(self, prometheus: Prometheus, where: Sequence[str] = ()) -> None:
        """Raises UserError."""
        matchers = []
        for label, _, value in (pair.partition("=") for pair in where):
            if label in ACCOUNT_LABELS:
                raise UserError(
                    f"--where takes a label that Prometheus adds to its targets; for {label}, use --by {label}"
                )
            matchers.append(f"{label}={quoted(value)}")
        self._prometheus, self._selection = prometheus, Selection(tuple(matchers))

    def usage(self, question: UsageQuestion, progress: Progress) -> PeriodUsage:
        return read_usage(self._prometheus, self._selection, question, progress)

    def job(self, name: JobName, within: Period) -> JobStory | None:
        return read_story(self._prometheus, self._selection, name, within)

    def health(self, period: Period, progress: Progress) -> HealthHistory:
        return read_health(self._prometheus, self._selection, period, progress)
