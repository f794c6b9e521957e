"""Reads a kubeconfig that logs in with a token or a client certificate."""

from __future__ import annotations

import base64
import os
import ssl
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from ..runtime.errors import UserError
from ..runtime.files import read_secret, read_text
from .http import tls_context

_MAX_BYTES = 4 * 2**20


class ClusterLogin(NamedTuple):
    """Where an API server is, and how to log in to it."""

    server: str
    token: str
    tls: ssl.SSLContext


class _ConfigSection(NamedTuple):
    """A cluster, user or context, and the folder that its relative paths start from."""

    fields: dict[str, Any]
    folder: Path


def read_kubeconfig(paths: str) -> ClusterLogin:
    """The current context of the files in `paths`, which is a list like KUBECONFIG. Raises UserError."""
    files = [Path(path) for path in paths.split(os.pathsep) if path and os.access(path, os.F_OK)]
    if not files:
        raise UserError(f"there is no kubeconfig at {paths}; check KUBECONFIG")
    try:
        return _login({file: yaml.safe_load(read_text(file, _MAX_BYTES)) or {} for file in files})
    except UserError as error:
        raise UserError(f"cannot use the kubeconfig {paths}: {error}") from None
    except (yaml.YAMLError, AttributeError, LookupError, TypeError, ValueError, RecursionError):
        raise UserError(f"{paths} is not a kubeconfig") from None  # the cause may quote a line with a token


def _login(configs: dict[Path, Any]) -> ClusterLogin:
    def find(kind: str, name: str) -> _ConfigSection:
        for file, config in configs.items():  # the first file wins, as in kubectl
            for entry in config.get(f"{kind}s") or ():
                if entry["name"] == name:
                    return _ConfigSection(dict(entry[kind] or {}), file.parent)
        raise UserError(f"it has no {kind} named {name!r}")

    current = next(filter(None, (config.get("current-context") for config in configs.values())), None)
    if not current:
        raise UserError("it has no current-context")
    context = find("context", current).fields
    cluster = find("cluster", context["cluster"])
    user = find("user", context["user"]) if context.get("user") else _ConfigSection({}, Path())
    if user.fields.get("exec") or user.fields.get("auth-provider"):
        raise UserError("the exporter runs no login command; give the user a token, tokenFile or client certificate")
    token_file = user.fields.get("tokenFile")
    token = read_secret(user.folder / token_file) if token_file else (user.fields.get("token") or "").strip()
    if not (token.isascii() and token.isprintable()):
        raise UserError("its token is not one line of ASCII")
    return ClusterLogin(cluster.fields["server"].strip(), token, _tls(cluster, user))


def _tls(cluster: _ConfigSection, user: _ConfigSection) -> ssl.SSLContext:
    with ExitStack() as stack:

        def file(entry: _ConfigSection, key: str) -> Path | None:
            if data := entry.fields.get(f"{key}-data"):  # ssl loads keys only from files, so this makes one in memory
                memory = stack.enter_context(os.fdopen(os.memfd_create(key), "wb", buffering=0))
                memory.write(base64.b64decode(data))
                return Path(f"/proc/self/fd/{memory.fileno()}")
            return entry.folder / entry.fields[key] if entry.fields.get(key) else None

        ca_file = file(cluster, "certificate-authority")
        tls = tls_context(ca_file, file(user, "client-certificate"), file(user, "client-key"))
    if cluster.fields.get("insecure-skip-tls-verify") is True:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    return tls
