"""Paged lists from the API server.

The official client finds the server and logs in. Its generated API classes are not used: they turn every field of
every pod into an object, and take a second just to import.
"""

from __future__ import annotations

import contextlib
import json
import logging
import os
from collections.abc import Iterator
from concurrent.futures import TimeoutError as Late
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from .... import __version__
from ....runtime.errors import UserError, import_extra
from ....runtime.threads import start_or_run
from ..fleet import Fleet
from .allocations import allocations
from .pods import FINISHED, Item

PAGE_SIZE = 500
_UNFINISHED = ",".join(f"status.phase!={phase}" for phase in FINISHED)


@contextlib.contextmanager
def _logging_in() -> Iterator[None]:
    """When a kubeconfig's login command fails, the client only logs that, and goes on as an anonymous user."""
    failures: list[str] = []

    def catch(record: logging.LogRecord) -> bool:
        if failed := record.module == "kube_config" and record.levelno >= logging.ERROR:
            failures.append(" ".join(record.getMessage().split()))
        return not failed

    logging.root.addFilter(catch)
    try:
        yield
    finally:
        logging.root.removeFilter(catch)
    if failures:
        raise UserError(f"the kubeconfig's login command failed: {failures[0]:.300}")


def _configuration(kubeconfig: Path | None, context: str | None) -> Any:
    """In kubectl's order: the flag, KUBECONFIG, ~/.kube/config, and then the pod's service account."""
    kubernetes = import_extra("kubernetes", "kubernetes")
    configuration = kubernetes.client.Configuration()
    paths = str(kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config")
    exists = any(Path(path).expanduser().exists() for path in paths.split(os.pathsep))
    if not exists and (kubeconfig or context or not os.environ.get("KUBERNETES_SERVICE_HOST")):
        raise UserError(f"there is no kubeconfig at {paths}; give one with --kubeconfig or KUBECONFIG")
    try:
        if exists:
            kubernetes.config.load_kube_config(paths, context, configuration, persist_config=False)
        else:
            kubernetes.config.load_incluster_config(configuration)
    except Exception as error:  # whatever a broken file makes it run into
        # A YAML error quotes the line, which may hold a token.
        reason = error if isinstance(error, kubernetes.config.ConfigException | OSError) else "it is not a kubeconfig"
        raise UserError(f"cannot use {paths if exists else 'the service account'}: {reason}") from None
    return configuration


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
        with _logging_in():
            self._configuration = _configuration(kubeconfig, context)
        self._pool = import_extra("kubernetes.client.rest", "kubernetes").RESTClientObject(self._configuration)
        self._urllib3 = import_extra("urllib3", "kubernetes")
        self._urllib3.disable_warnings()  # a kubeconfig's insecure-skip-tls-verify is its owner's choice
        self._unit, self._timeout_seconds = unit, timeout_seconds

    def read(self) -> Fleet:
        try:
            return allocations(self._list("nodes"), self._list("pods", fieldSelector=_UNFINISHED), self._unit)
        except (LookupError, TypeError, ValueError):
            raise UserError(f"{self._configuration.host} does not answer as a Kubernetes API server does") from None

    def _list(self, kind: str, **query: str) -> Iterator[Item]:
        while True:
            page = json.loads(without_managed_fields(self._get(kind, urlencode({"limit": PAGE_SIZE, **query}))))
            yield from page["items"] or ()
            query["continue"] = page["metadata"].get("continue")
            if not query["continue"]:
                return

    def _get(self, kind: str, query: str) -> bytes:
        host = self._configuration.host.rstrip("/")
        headers = {"Accept": "application/json", "Accept-Encoding": "gzip", "User-Agent": f"nvgpu/{__version__}"}
        with _logging_in():  # for each page, since this renews a token that has expired
            logins = self._configuration.auth_settings().values()
        headers |= {each["key"]: each["value"] for each in logins if each["value"]}
        url = f"{host}/api/v1/{kind}?{query}"
        request = partial(self._pool.pool_manager.request, "GET", url, headers=headers, retries=False)
        try:
            # The socket's timeout only ends the thread: it bounds neither a name lookup nor a very slow answer.
            response = start_or_run(partial(request, timeout=2 * self._timeout_seconds)).result(self._timeout_seconds)
        except Late:
            late = f"Kubernetes at {host} did not answer within {self._timeout_seconds:g} s; see --remote.timeout"
            raise UserError(late) from None
        except (self._urllib3.exceptions.HTTPError, OSError) as error:
            cause = error.__cause__ or error.__context__ or error
            raise UserError(f"cannot reach Kubernetes at {host}: {getattr(cause, 'strerror', None) or cause}") from None
        if response.status == 401:
            raise UserError(f"Kubernetes at {host} does not accept your credentials; log in again")
        if response.status == 403:
            raise UserError(f"you have no permission to list {kind} at {host}; top must list all nodes and all pods")
        if response.status != 200:
            raise UserError(f"Kubernetes at {host} answered with HTTP {response.status} when asked for its {kind}")
        return bytes(response.data)
