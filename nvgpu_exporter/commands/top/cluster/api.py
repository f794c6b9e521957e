"""Paged lists from the API server.

The official client finds the server and logs in. Its generated API classes are not used: they turn every field of
every pod into an object, and take a second just to import.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlencode

from ....clients.connection import HttpConnection
from ....clients.http import explain
from ....clients.kubeconfig import ClusterLogin, any_exists
from ....runtime.errors import UserError
from ..fleet import Fleet
from .allocations import FINISHED, Item, allocations

PAGE_SIZE = 500
_MAX_PAGE_BYTES = 2**30
_UNFINISHED = ",".join(f"status.phase!={phase}" for phase in FINISHED)


def _log_in(kubeconfig: Path | None, context: str | None) -> ClusterLogin:
    """In kubectl's order: the flag, KUBECONFIG, ~/.kube/config, and then the pod's service account."""
    paths = str(kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config")
    if any_exists(paths):
        return ClusterLogin.from_kubeconfig(paths, context, runs_commands=True)
    if kubeconfig or context or not os.environ.get("KUBERNETES_SERVICE_HOST"):
        raise UserError(f"there is no kubeconfig at {paths}; give one with --kubeconfig or KUBECONFIG")
    return ClusterLogin.from_service_account()


def without_managed_fields(page: bytes) -> bytes:
    """They are much of the work of parsing a pod, and the server cannot be asked to leave them out.

    Neither mark can occur inside a JSON string, where quotes are escaped. JSON laid out another way is left as it is.
    """
    opening, closing = b',"managedFields":[{', b'}]},"spec":{'
    first, *others = page.split(opening)
    parts = [first]
    for other in others:
        _, found, rest = other.partition(closing)
        parts += (b'},"spec":{', rest) if found else (opening, other)
    return b"".join(parts)


class Cluster:
    """A Kubernetes API server, from which Nodes and Pods are listed."""

    def __init__(self, kubeconfig: Path | None, context: str | None, unit: str | None, timeout_seconds: float) -> None:
        self._login = _log_in(kubeconfig, context)
        self._unit, self._timeout_seconds = unit, timeout_seconds

    def read(self) -> Fleet:
        try:
            return allocations(self._list("nodes"), self._list("pods", fieldSelector=_UNFINISHED), self._unit)
        except (LookupError, TypeError, ValueError):
            raise UserError(f"{self._login.address} does not answer as a Kubernetes API server does") from None

    def _list(self, kind: str, **query: str) -> Iterator[Item]:
        connection = HttpConnection(
            self._login.address.origin, self._login.pools, self._timeout_seconds, _MAX_PAGE_BYTES
        )
        with contextlib.closing(connection):
            while True:
                body = self._get(connection, kind, urlencode({"limit": PAGE_SIZE, **query}))
                page = json.loads(without_managed_fields(body))
                yield from page["items"] or ()
                query["continue"] = page["metadata"].get("continue")
                if not query["continue"]:
                    return

    def _get(self, connection: HttpConnection, kind: str, query: str) -> bytes:
        host, headers = self._login.address, {"Accept": "application/json"}
        if authorization := self._login.authorization():
            headers["Authorization"] = authorization
        try:
            status, body = connection.exchange("GET", f"{host.path}/api/v1/{kind}?{query}", headers)
        except TimeoutError:
            late = f"Kubernetes at {host} did not answer within {self._timeout_seconds:g} s; see --remote.timeout"
            raise UserError(late) from None
        except (OSError, ValueError) as error:
            raise UserError(f"cannot reach Kubernetes at {host}: {explain(error, 'the kubeconfig')}") from None
        if status == 401:
            raise UserError(f"Kubernetes at {host} does not accept your credentials; log in again")
        if status == 403:
            raise UserError(f"you have no permission to list {kind} at {host}; top must list all nodes and all pods")
        if status != 200:
            raise UserError(f"Kubernetes at {host} answered with HTTP {status} when asked for its {kind}")
        return body
