"""Asks Prometheus, or any server with its HTTP API, for the result of a query."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from ..model import Owner
from ..runtime.logs import printable
from .http import Address, Client, RemoteError

PROMETHEUS_PORT = 9090
Labels = Mapping[str, str]
Points = list[tuple[float, float]]
"""Unix times and values, oldest first."""
Vector = list[tuple[Labels, float]]
"""One value for each set of labels."""
Matrix = list[tuple[Labels, Points]]
"""The points of each set of labels."""

T = TypeVar("T")
_LONGEST_URL_QUERY = 1000
_OWNER_LABELS = tuple((label, f"exported_{label}") for label in Owner._fields)


@dataclass(frozen=True)
class Prometheus:
    """A server with Prometheus's query API. Any thread may use it.

    Its methods raise RemoteError, and leave out the values that are NaN or infinite.
    """

    client: Client
    address: Address
    needs_all_data: bool = False
    """Refuse an answer that lacks the data of a store that is down, which Thanos and remote read allow."""

    def query(self, expression: str, at_seconds: float | None = None) -> Vector:
        """The result of an instant query, now or at a Unix time."""
        time = {} if at_seconds is None else {"time": at_seconds}
        return self._ask("query", {"query": expression, **time}, _vector)

    def samples(self, range_selector: str, at_seconds: float) -> Matrix:
        """The samples that a selector such as `up[5m]` finds, as they are stored."""
        return self._ask("query", {"query": range_selector, "time": at_seconds}, _matrix)

    def query_range(self, expression: str, start_seconds: float, end_seconds: float, step_seconds: float) -> Matrix:
        """The result of a query at each step from the start to the end."""
        span = {"start": start_seconds, "end": end_seconds, "step": step_seconds}
        return self._ask("query_range", {"query": expression, **span}, _matrix)

    def label_values(self, label: str, selector: str, start_seconds: float, end_seconds: float) -> list[str]:
        """The values of a label, from the server's index. Series from just outside the range may count too."""
        parameters = {"match[]": selector, "start": start_seconds, "end": end_seconds}
        return self._ask(f"label/{label}/values", parameters, lambda data: [str(value) for value in data or ()])

    def _ask(self, path: str, parameters: Mapping[str, object], parse: Callable[[Any], T]) -> T:
        form = {name: str(value) for name, value in parameters.items()}
        # Some proxies allow only GET, and most limit the length of a URL.
        send = self.client.post_form if len(form.get("query", "")) > _LONGEST_URL_QUERY else self.client.get_json
        try:
            answer = send(self.address, f"/api/v1/{path}", form)
        except RemoteError as error:
            raise RemoteError(f"cannot query Prometheus: {error}") from None
        try:
            result, missing = parse(answer["data"]), _missing_data(answer)
        except (AttributeError, LookupError, TypeError, ValueError):
            raise RemoteError(f"{self.address} does not answer as Prometheus does; check the URL") from None
        if missing and self.needs_all_data:
            raise RemoteError(f"{self.address} answered with only part of its data: {printable(missing[:300])}")
        return result


def _missing_data(answer: Any) -> str:
    """Why the answer is not whole, or nothing. A warning that starts with `PromQL` is about the query's style."""
    if answer.get("status") == "error":
        return str(answer.get("error", "an error"))
    if answer.get("isPartial"):  # VictoriaMetrics
        return "a storage node did not answer"
    return next((text for text in answer.get("warnings") or () if not text.startswith("PromQL ")), "")


def _vector(data: Any) -> Vector:
    series: Vector = [({**each["metric"]}, float(each["value"][1])) for each in data["result"]]
    return [(labels, value) for labels, value in series if math.isfinite(value)]


def _matrix(data: Any) -> Matrix:
    series: Matrix = [({**each["metric"]}, _points(each["values"])) for each in data["result"]]
    return [(labels, points) for labels, points in series if points]


def _points(pairs: Any) -> Points:
    return [(float(time), value) for time, text in pairs if math.isfinite(value := float(text))]


def quoted(text: str) -> str:
    """A PromQL string that holds exactly this text."""
    return json.dumps(text.encode(errors="replace").decode(), ensure_ascii=False)


def exported_label(labels: Labels, name: str) -> str:
    """A label as the exporter wrote it. Without `honor_labels`, Prometheus renames it if the target has one too."""
    return labels.get(f"exported_{name}") or labels.get(name, "")


def exported_owner(labels: Labels, target: Labels) -> Owner:
    """A series' owner. Where the exporter leaves a label empty, Prometheus fills in the target's: its own pod's."""
    owner = Owner(
        *[
            labels.get(exported) or ("" if (value := labels.get(label, "")) == target.get(label) else value)
            for label, exported in _OWNER_LABELS
        ]
    )
    if owner.pod and not owner.namespace and "exported_pod" not in labels:  # a neighbour in the exporter's namespace
        return owner._replace(namespace=labels.get("namespace", ""))
    return owner
