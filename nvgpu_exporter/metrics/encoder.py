"""Gives the stock encoder's bytes in a fraction of its time, by caching how it wrote each series."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from prometheus_client.metrics_core import Metric
from prometheus_client.utils import floatToGoString

from .families import Families, Family


class _FixedCollector:
    def __init__(self, *families: Metric) -> None:
        self.collect = lambda: families


class _CachedFamily(NamedTuple):
    """A family as it was last written."""

    family: Family
    header: str
    prefixes: list[str]
    """Each sample's line, up to its value."""
    text: str


# Go switches to exponents earlier than Python does. Most large numbers are sizes and clocks, which recur.
_large_number = lru_cache(maxsize=1024)(floatToGoString)


class CachingEncoder:
    """Wraps a prometheus-client encoder, which then writes each series' name and labels only once. For one thread."""

    def __init__(self, stock: Callable[[Any], bytes]) -> None:
        self._stock = stock
        self._ending = stock(_FixedCollector()).decode()  # OpenMetrics' `# EOF`
        self._cache: dict[str, _CachedFamily] = {}

    def __call__(self, sources: Iterable[Iterable[Metric]]) -> bytes:
        earlier, self._cache = self._cache, {}
        parts = []
        for source in sources:
            if isinstance(source, Families):
                for name, family in source.by_name.items():
                    self._cache[name] = self._encode(family, earlier.get(name))
                    parts.append(self._cache[name].text)
            else:
                parts.append(self._stock_text(*source))
        return "".join([*parts, self._ending]).encode()

    def _stock_text(self, *metrics: Metric) -> str:
        return self._stock(_FixedCollector(*metrics)).decode().removesuffix(self._ending)

    def _encode(self, family: Family, cached: _CachedFamily | None) -> _CachedFamily:
        if cached is None or (cached.family.kind, cached.family.text) != (family.kind, family.text):
            cached = _CachedFamily(Family("", "", ""), self._stock_text(family.metric(())), [], "")
        before, prefixes = cached.family, cached.prefixes
        if before.labels != family.labels or before.more_labels != family.more_labels:
            prefixes = self._prefixes(family, cached)
        elif before.values == family.values:  # the same values, but for the sign of a zero
            return cached
        lines = [
            f"{prefix} {float(value)!r}\n" if -1e6 < value < 1e6 else f"{prefix} {_large_number(value)}\n"
            for prefix, value in zip(prefixes, family.values, strict=True)
        ]
        return _CachedFamily(family, cached.header, prefixes, cached.header + "".join(lines))

    def _prefixes(self, family: Family, cached: _CachedFamily) -> list[str]:
        """Only the series that are new go through the stock encoder."""
        known = dict(zip(_series(cached.family), cached.prefixes, strict=True))
        return [
            known.get(series) or self._stock_text(family.metric([row]))[len(cached.header) :].rpartition(" ")[0]
            for row, series in enumerate(_series(family))
        ]


def _series(family: Family) -> list[tuple[tuple[str, str], ...]]:
    return [(*one.items(), *more.items()) for one, more in zip(family.labels, family.more_labels, strict=True)]
