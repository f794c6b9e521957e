"""Gathers a scheme's samples into prometheus-client's families."""

from __future__ import annotations

import re
from collections.abc import Iterator

from prometheus_client.metrics_core import Metric
from prometheus_client.samples import Sample

Labels = dict[str, str]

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


class Families:
    """The metric families of one scrape. A family exists only once it has a sample, and a missing value gives none."""

    def __init__(self) -> None:
        self._families: dict[str, Metric] = {}
        self._plain_values: set[str] = set()
        """Label values that need no escaping. Most recur in hundreds of samples."""

    def add(self, name: str, kind: str, text: str, labels: Labels, value: float | None) -> None:
        """`kind` is `gauge`, `counter` (whose name ends in `_total`) or `unknown`."""
        if value is None:
            return
        family = self._families.get(name)
        if family is None:
            family = self._families[name] = Metric(
                name.removesuffix("_total") if kind == "counter" else name, text, kind
            )
        if not self._plain_values.issuperset(labels.values()):
            labels = self._escaped(labels)
        family.samples.append(Sample(name, labels, value))

    def _escaped(self, labels: Labels) -> Labels:
        """Any user can choose a process's name, and `curl` prints it to a terminal."""
        unseen = set(labels.values()) - self._plain_values
        self._plain_values.update(value for value in unseen if not _TO_ESCAPE.search(value))
        if self._plain_values.issuperset(unseen):
            return labels
        return {name: _TO_ESCAPE.sub(_escape, value) for name, value in labels.items()}

    def __iter__(self) -> Iterator[Metric]:
        return iter(self._families.values())
