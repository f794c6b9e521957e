"""Gives the stock encoder's bytes in a fraction of its time, by remembering how it wrote each series."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from prometheus_client.metrics_core import Metric
from prometheus_client.utils import floatToGoString

_PLAIN_SUFFIXES = {"gauge": "", "unknown": "", "counter": "_total"}
_SPARE_ENTRIES = 1000


class _Given:
    def __init__(self, *families: Metric) -> None:
        self.collect = lambda: families


class CachingEncoder:
    """Only a series' name and labels are remembered, never its value. For one thread."""

    def __init__(self, stock: Callable[[Any], bytes]) -> None:
        self._stock = stock
        self._ending = stock(_Given()).decode()  # OpenMetrics' `# EOF`
        self._headers: dict[tuple[str, str, str], str] = {}
        self._prefixes: dict[tuple[object, ...], str] = {}

    def __call__(self, families: Iterable[Metric]) -> bytes:
        parts: list[str] = []
        for family in families:
            parts += self._lines(family) or [self._stock_text(family)]
        if len(self._prefixes) > 2 * len(parts) + _SPARE_ENTRIES:  # series that are gone
            self._prefixes.clear()
        parts.append(self._ending)
        return "".join(parts).encode()

    def _stock_text(self, family: Metric) -> str:
        return self._stock(_Given(family)).decode().removesuffix(self._ending)

    def _lines(self, family: Metric) -> list[str] | None:
        """None for a family that the stock encoder treats specially."""
        suffix = _PLAIN_SUFFIXES.get(family.type)
        if suffix is None or family.unit:
            return None
        plain_name, prefixes = family.name + suffix, self._prefixes
        described = (family.name, family.documentation, family.type)
        if described not in self._headers:
            self._headers[described] = self._stock_text(Metric(*described))
        lines = [self._headers[described]]
        for sample in family.samples:
            name, labels, value, timestamp, exemplar, histogram = sample
            if name != plain_name or timestamp is not None or exemplar or histogram:
                return None
            key = (name, *labels, *labels.values())
            if (prefix := prefixes.get(key)) is None:
                alone = Metric(*described)
                alone.samples = [sample]
                prefix = prefixes[key] = self._stock_text(alone)[len(lines[0]) :].rpartition(" ")[0]
            # Go switches to exponents earlier than Python does.
            text = repr(float(value)) if -1e6 < value < 1e6 else floatToGoString(value)  # type: ignore[no-untyped-call]
            lines.append(f"{prefix} {text}\n")
        return lines
