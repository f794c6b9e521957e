"""The metric about the exporter's own log."""

from __future__ import annotations

from collections.abc import Iterator

from prometheus_client.metrics_core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from ..catalogue import PREFIX
from ..runtime.logs import QueuedLogHandler


class LogCollector(Collector):
    """The collector of the number of dropped log lines."""

    def __init__(self, handler: QueuedLogHandler) -> None:
        self._handler = handler

    def collect(self) -> Iterator[Metric]:
        text = "Log lines that were dropped, because stderr was not read or could not be written."
        yield CounterMetricFamily(f"{PREFIX}exporter_log_lines_dropped_total", text, self._handler.dropped_lines)
