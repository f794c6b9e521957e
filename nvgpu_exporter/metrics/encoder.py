"""Gives the stock encoder's bytes in a fraction of its time, by caching how it wrote each series."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from prometheus_client.metrics_core import Metric
from prometheus_client.utils import floatToGoString

_PLAIN_SUFFIXES = {"gauge": "", "unknown": "", "counter": "_total"}


class _FixedCollector:
    def __init__(self, *families: Metric) -> None:
        self.collect = lambda: families


class _CachedFamily(NamedTuple):
    """How a family was last written, without its values."""

    header: str
    labels: tuple[dict[str, str], ...]
    prefixes: list[str]


# Go switches to exponents earlier than Python does. Most large numbers are sizes and clocks, which recur.
_large_number = lru_cache(maxsize=1024)(floatToGoString)


class CachingEncoder:
    """Wraps a prometheus-client encoder. It caches each series' name and labels, never its value. For one thread."""

    def __init__(self, stock: Callable[[Any], bytes]) -> None:
        self._stock = stock
        self._ending = stock(_FixedCollector()).decode()  # OpenMetrics' `# EOF`
        self._cache: dict[tuple[str, str, str], _CachedFamily] = {}

    def __call__(self, families: Iterable[Metric]) -> bytes:
        earlier, self._cache = self._cache, {}
        parts: list[str] = []
        for family in families:
            parts += self._lines(family, earlier) or [self._stock_text(family)]
        parts.append(self._ending)
        return "".join(parts).encode()

    def _stock_text(self, family: Metric) -> str:
        return self._stock(_FixedCollector(family)).decode().removesuffix(self._ending)

    def _lines(self, family: Metric, earlier: dict[tuple[str, str, str], _CachedFamily]) -> list[str] | None:
        """None for a family that the stock encoder treats specially."""
        suffix, count = _PLAIN_SUFFIXES.get(family.type), len(family.samples)
        if suffix is None or family.unit or not count:
            return None
        names, labels, values, timestamps, exemplars, histograms = zip(*family.samples, strict=True)
        if names.count(family.name + suffix) < count or (timestamps + exemplars + histograms).count(None) < 3 * count:
            return None
        described = (family.name, family.documentation, family.type)
        cached = earlier.get(described)
        if cached is None or cached.labels != labels:
            cached = self._encode_prefixes(
                family, cached or _CachedFamily(self._stock_text(Metric(*described)), (), [])
            )
        self._cache[described] = cached
        return [cached.header] + [
            f"{prefix} {float(value)!r}\n" if -1e6 < value < 1e6 else f"{prefix} {_large_number(value)}\n"
            for prefix, value in zip(cached.prefixes, values, strict=True)
        ]

    def _encode_prefixes(self, family: Metric, before: _CachedFamily) -> _CachedFamily:
        """Only the series that are new go through the stock encoder."""
        known = {tuple(labels.items()): prefix for labels, prefix in zip(before.labels, before.prefixes, strict=True)}
        alone, prefixes = Metric(family.name, family.documentation, family.type), []
        for sample in family.samples:
            if (prefix := known.get(tuple(sample.labels.items()))) is None:
                alone.samples = [sample]
                prefix = self._stock_text(alone)[len(before.header) :].rpartition(" ")[0]
            prefixes.append(prefix)
        return _CachedFamily(before.header, tuple(dict(sample.labels) for sample in family.samples), prefixes)
