"""Gathers a scheme's samples into prometheus-client's families."""

from __future__ import annotations

from collections.abc import Iterator

from prometheus_client.metrics_core import Metric
from prometheus_client.samples import Sample

Labels = dict[str, str]


def number_label(number: int | None) -> str:
    return "" if number is None else str(number)


class Families:
    """A family exists only once it has a sample, and a missing value gives none."""

    def __init__(self) -> None:
        self._families: dict[str, Metric] = {}

    def add(self, name: str, kind: str, text: str, labels: Labels, value: float | None) -> None:
        """`kind` is `gauge`, `counter` (whose name ends in `_total`) or `unknown`."""
        if value is None:
            return
        family = self._families.get(name)
        if family is None:
            family = self._families[name] = Metric(
                name.removesuffix("_total") if kind == "counter" else name, text, kind
            )
        # Twice as quick as calling Sample, and there are thousands.
        family.samples.append(tuple.__new__(Sample, (name, labels, value, None, None, None)))

    def __iter__(self) -> Iterator[Metric]:
        return iter(self._families.values())
