"""Gathers a scheme's samples into prometheus-client's families."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from prometheus_client.metrics_core import Metric
from prometheus_client.samples import Sample

Labels = dict[str, str]
NO_LABELS: Labels = {}

# Control characters, those that change the direction of text, and lone surrogates, which UTF-8 cannot hold.
# The exposition format escapes only the newline.
# A backslash is escaped too where it looks like one of our escapes, or two names could become one series.
_TO_ESCAPE = re.compile(
    r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
    r"|\\(?=x(?:[0189][0-9a-f]|5c|7f)|u20[26][0-9a-f]|ud[89a-f])"
)


def number_label(number: int | None) -> str:
    return "" if number is None else str(number)


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    return f"\\x{code:02x}" if code < 0x100 else f"\\u{code:04x}"


class Family:
    """One metric's samples, as columns. A sample's labels are in two parts, which many samples share."""

    __slots__ = ("kind", "labels", "more_labels", "name", "text", "values")

    def __init__(self, name: str, kind: str, text: str) -> None:
        self.name, self.kind, self.text = name, kind, text
        self.labels: list[Labels] = []
        self.more_labels: list[Labels] = []
        self.values: list[float] = []

    def metric(self, rows: Iterable[int]) -> Metric:
        """As prometheus-client has it, with these samples."""
        metric = Metric(self.name.removesuffix("_total") if self.kind == "counter" else self.name, self.text, self.kind)
        for row in rows:
            # Any user can choose a process's name, and `curl` prints it to a terminal.
            labels = (self.labels[row] | self.more_labels[row]).items()
            escaped = {name: _TO_ESCAPE.sub(_escape, value) for name, value in labels}
            metric.samples.append(Sample(self.name, escaped, self.values[row]))
        return metric


class Families:
    """The metric families of one scrape. A family exists only once it has a sample, and a missing value gives none."""

    def __init__(self) -> None:
        self.by_name: dict[str, Family] = {}

    def add(
        self, name: str, kind: str, text: str, labels: Labels, value: float | None, more_labels: Labels = NO_LABELS
    ) -> None:
        """`kind` is `gauge`, `counter` (whose name ends in `_total`) or `unknown`. The labels may not change later."""
        if value is not None:
            family = self.by_name.get(name) or self.family(name, kind, text)
            family.labels.append(labels)
            family.more_labels.append(more_labels)
            family.values.append(value)

    def family(self, name: str, kind: str, text: str) -> Family:
        return self.by_name.get(name) or self.by_name.setdefault(name, Family(name, kind, text))

    def __iter__(self) -> Iterator[Metric]:
        return (family.metric(range(len(family.values))) for family in self.by_name.values())
