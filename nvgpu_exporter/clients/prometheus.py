"""Asks Prometheus, or any server with its HTTP API, for the result of a query."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from .http import Address, Client, RemoteError

PROMETHEUS_PORT = 9090
Labels = Mapping[str, str]
Vector = list[tuple[Labels, float]]
"""The result of an instant query: one value for each set of labels."""


@dataclass(frozen=True)
class Prometheus:
    """A server with Prometheus's query API. Any thread may use it. Its methods raise RemoteError."""

    client: Client
    address: Address

    def query(self, expression: str) -> Vector:
        """The result of an instant query, without the values that are NaN or infinite."""
        try:
            answer = self.client.get_json(self.address, "/api/v1/query", {"query": expression})
        except RemoteError as error:
            raise RemoteError(f"cannot query Prometheus: {error}") from None
        try:
            series = [(each["metric"], float(each["value"][1])) for each in answer["data"]["result"]]
            if all(isinstance(labels, dict) for labels, _ in series):
                return [(labels, value) for labels, value in series if math.isfinite(value)]
        except (LookupError, TypeError, ValueError):
            pass
        raise RemoteError(f"{self.address} does not answer as Prometheus does; check the URL")


def exported_label(labels: Labels, name: str) -> str:
    """A label as the exporter wrote it. Without `honor_labels`, Prometheus renames it if the target has one too."""
    return labels.get(f"exported_{name}") or labels.get(name, "")
