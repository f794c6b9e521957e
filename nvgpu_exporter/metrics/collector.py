"""The prometheus-client Collectors, and the answer to a scrape."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from prometheus_client.exposition import choose_encoder
from prometheus_client.metrics_core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from ..catalogue import PREFIX
from ..model import Snapshot
from ..runtime.errors import ClosedError
from ..runtime.logs import QueuedLogHandler
from .encoder import CachingEncoder

Scheme = Callable[[Snapshot], Iterable[Metric]]
"""A way of naming a snapshot's readings."""

_MAX_FORMATS = 4


class GpuCollector(Collector):
    """The collector of GPU metrics. It keeps no values: each `collect` reads again, so none can be stale."""

    def __init__(self, read: Callable[[], Snapshot], schemes: Sequence[Scheme]) -> None:
        self._read, self._schemes = read, schemes

    def collect(self) -> Iterator[Metric]:
        try:
            snapshot = self._read()
        except ClosedError:  # it may still be in a registry, whose other metrics must not fail with it
            return
        for scheme in self._schemes:
            yield from scheme(snapshot)


class Exposition:
    """The answer to a scrape: the schemes' metrics, and those of other collectors. For one thread.

    The caller brings the snapshot, so that it can wait for the driver without blocking the thread that renders.
    """

    def __init__(self, schemes: Sequence[Scheme], others: Sequence[Collector] = ()) -> None:
        self._schemes, self._others = schemes, others
        self._encoders: dict[str, CachingEncoder] = {}

    def render(self, snapshot: Snapshot, accept: str = "") -> tuple[bytes, str]:
        """The body and its content type, in the format that the Accept header asks for."""
        try:
            stock, content_type = choose_encoder(accept)
        except (ValueError, TypeError):  # a version that is not a number
            stock, content_type = choose_encoder("")
        if content_type not in self._encoders:
            if len(self._encoders) >= _MAX_FORMATS:
                self._encoders.clear()
            self._encoders[content_type] = CachingEncoder(stock)
        sources = [*(scheme(snapshot) for scheme in self._schemes), *(other.collect() for other in self._others)]
        return self._encoders[content_type](sources), content_type


class LogCollector(Collector):
    """The collector of the number of dropped log lines."""

    def __init__(self, handler: QueuedLogHandler) -> None:
        self._handler = handler

    def collect(self) -> Iterator[Metric]:
        text = "Log lines that were dropped, because stderr was not read or could not be written."
        yield CounterMetricFamily(f"{PREFIX}exporter_log_lines_dropped_total", text, self._handler.dropped_lines)
