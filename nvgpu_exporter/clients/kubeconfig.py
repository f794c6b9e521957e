"""Logs in to Kubernetes with a kubeconfig, which the official client reads. That client is an extra, and large."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import urllib3

from ..runtime.errors import UserError, import_extra
from .http import Address


class ClusterLogin:
    """Where an API server is, how to connect to it, and how to log in. Its methods raise UserError."""

    def __init__(self, configuration: Any) -> None:
        self._configuration = configuration
        self.address = Address.parse(configuration.host, 443)
        self.pools: urllib3.PoolManager = _client().client.rest.RESTClientObject(configuration).pool_manager
        urllib3.disable_warnings()  # a kubeconfig's insecure-skip-tls-verify is its owner's choice

    @classmethod
    def from_kubeconfig(cls, paths: str, context: str | None = None, *, runs_commands: bool) -> ClusterLogin:
        """`paths` is a list like KUBECONFIG. A login command has no time limit, so the exporter runs none."""
        kube_config, configuration = _client().config.kube_config, _client().client.Configuration()
        with _logging_in(paths):
            files = kube_config.KubeConfigMerger(paths)
            # The first file's context wins, as in kubectl. The loader would take the last file's.
            contexts = (each.get("current-context") for each in files.config_files.values())
            context = context or next(filter(None, contexts), None)
            loader = kube_config.KubeConfigLoader(files.config, context, config_base_path=None)
            name = loader.current_context["context"].get("user")
            user = name and files.config["users"].get_with_name(name)["user"].value
            if user and not runs_commands and (user.get("exec") or user.get("auth-provider")):
                raise UserError("the exporter runs no login command; give the user a token or a client certificate")
            loader.load_and_set(configuration)
            return cls(configuration)

    @classmethod
    def from_service_account(cls) -> ClusterLogin:
        configuration = _client().client.Configuration()
        with _logging_in("the service account"):
            _client().config.load_incluster_config(configuration)
            return cls(configuration)

    def authorization(self) -> str:
        """The header's value, or nothing. Ask for each request, since this renews a token that has expired."""
        with _logging_in("the kubeconfig"):
            value = next((each["value"] for each in self._configuration.auth_settings().values()), None) or ""
            if not (value.isascii() and value.strip().isprintable()):
                raise UserError("its token is not one line of ASCII")
        return value.strip()


def any_exists(paths: str) -> bool:
    return any(os.access(Path(path).expanduser(), os.F_OK) for path in paths.split(os.pathsep) if path)


def _client() -> Any:
    return import_extra("kubernetes", "kubernetes")


@contextlib.contextmanager
def _logging_in(source: str) -> Iterator[None]:
    """Makes each failure a UserError. The client only logs that of a login command, and goes on as nobody."""
    failures: list[str] = []

    def catch(record: logging.LogRecord) -> bool:
        if failed := record.module == "kube_config" and record.levelno >= logging.ERROR:
            failures.append(" ".join(record.getMessage().split()))
        return not failed

    logging.root.addFilter(catch)
    try:
        yield
    except UnicodeError:
        raise UserError(f"cannot use {source}: a file is not UTF-8") from None
    except (_client().config.ConfigException, UserError, OSError, ImportError) as error:
        raise UserError(f"cannot use {source}: {error}") from None
    except Exception:  # whatever a broken file makes it run into; a YAML error quotes a line, which may hold a token
        raise UserError(f"cannot use {source}: it is not a kubeconfig") from None
    finally:
        logging.root.removeFilter(catch)
    if failures:
        raise UserError(f"the kubeconfig's login command failed: {failures[0]:.300}")
