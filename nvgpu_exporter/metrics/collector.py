"""The prometheus-client Collector, and its answer to a scrape."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from prometheus_client.exposition import choose_encoder
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from ..model import Snapshot
from .encoder import CachingEncoder

Scheme = Callable[[Snapshot], Iterable[Metric]]
"""A way of naming a snapshot's readings."""

_MAX_FORMATS = 4


class GpuCollector(Collector):
    """Holds no values: each `collect` reads anew, so a reading that is gone cannot linger."""

    def __init__(self, read: Callable[[], Snapshot], schemes: Sequence[Scheme]) -> None:
        self._read, self._schemes = read, schemes

    def collect(self) -> Iterator[Metric]:
        snapshot = self._read()
        for scheme in self._schemes:
            yield from scheme(snapshot)


class Exposition:
    """Writes the snapshot that a scrape waited for, in the format that it asked for. For one thread."""

    def __init__(self, schemes: Sequence[Scheme], others: Sequence[Collector] = ()) -> None:
        self._schemes, self._others = schemes, others
        self._encoders: dict[str, CachingEncoder] = {}

    def render(self, snapshot: Snapshot, accept: str = "") -> tuple[bytes, str]:
        try:
            stock, content_type = choose_encoder(accept)
        except (ValueError, TypeError):  # a version that is not a number
            stock, content_type = choose_encoder("")
        if content_type not in self._encoders:
            if len(self._encoders) >= _MAX_FORMATS:
                self._encoders.clear()
            self._encoders[content_type] = CachingEncoder(stock)
        collectors = [GpuCollector(lambda: snapshot, self._schemes), *self._others]
        families = (family for collector in collectors for family in collector.collect())
        return self._encoders[content_type](families), content_type
