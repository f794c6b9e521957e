"""Readings from many exporters, asked at the same time."""

from __future__ import annotations

import contextlib
import resource
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ...clients.http import Address, Client, RemoteError, tls_context
from ...runtime.errors import UserError
from ...runtime.threads import start_or_run
from .fleet import UNREACHABLE, Node
from .snapshots import node_of

MAX_EXPORTERS = 2000


class Exporters:
    """A list of exporters, read through their JSON API."""

    def __init__(self, client: Client, addresses: Sequence[Address]) -> None:
        self._addresses = list(
            dict.fromkeys(replace(each, path=each.path.removesuffix("/metrics")) for each in addresses)
        )
        if len(self._addresses) > MAX_EXPORTERS:
            raise UserError(f"{len(self._addresses)} exporters are more than {MAX_EXPORTERS}; use --prometheus")
        if not client.tls and any(address.scheme == "https" for address in addresses):
            client = replace(client, tls=tls_context(None, None, None))  # or each connection loads the system's CAs
        self._client = client
        with contextlib.suppress(ValueError, OSError):  # each needs a socket, and the usual soft limit is 1,024
            _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))

    def read(self) -> list[Node]:
        asked = [start_or_run(partial(self._read, address)) for address in self._addresses]
        return [answer.result() for answer in asked]

    def _read(self, address: Address) -> Node:
        endpoint = str(replace(address, path="")).partition("://")[2]
        try:
            return node_of(self._client.snapshot(address), endpoint)
        except RemoteError as error:
            return Node(endpoint + address.path, endpoint, fault=UNREACHABLE, cause=str(error))
