"""A small client of the Kubernetes API, for the serving exporter. In a pod it needs no other package."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..runtime.errors import UserError
from ..runtime.files import read_secret
from ..runtime.logs import printable
from .http import Address, Client, RemoteError, parse_json, tls_context

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_CA = "the cluster's CA"
# A plain merge patch would replace a whole list, such as the conditions of a node.
_PATCH_TYPE = "application/strategic-merge-patch+json"


class KubernetesError(RemoteError):
    """The API server refused a request."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"HTTP {status}: {message}")
        self.status = status


class KubernetesApi:
    """Logs in with the pod's service account, else with KUBECONFIG. Raises UserError if there is neither.

    Their files are read for each request, since the kubelet replaces a pod's token every hour.
    """

    def __init__(self, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        self.address, _ = self._log_in()

    def request(self, method: str, path: str, body: Mapping[str, object] | None = None) -> dict[str, Any]:
        """The object that the server answers with. Raises UserError."""
        address, client = self._log_in()
        data = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": _PATCH_TYPE if method == "PATCH" else "application/json"}
        status, text = client.request(address, method, address.path + path, data, headers)
        answer = parse_json(text)
        if not isinstance(answer, dict):
            raise RemoteError(f"{address} did not answer as Kubernetes does (HTTP {status})")
        if status >= 300:
            raise KubernetesError(status, printable(str(answer.get("message", ""))[:400]))
        return answer

    def _log_in(self) -> tuple[Address, Client]:
        host, token_file = os.environ.get("KUBERNETES_SERVICE_HOST"), _SERVICE_ACCOUNT / "token"
        if host and os.access(token_file, os.F_OK):
            port = os.environ.get("KUBERNETES_SERVICE_PORT") or "443"
            server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
            tls = tls_context(_SERVICE_ACCOUNT / "ca.crt", None, None)
            client = Client(self._timeout_seconds, f"Bearer {read_secret(token_file)}", tls, _CA)
            return Address.parse(server, 443), client
        if not (paths := os.environ.get("KUBECONFIG")):
            raise UserError(
                "there is no login for Kubernetes; in a pod, set automountServiceAccountToken (the chart's "
                "nodeCondition.enabled does), and elsewhere set KUBECONFIG"
            )
        from .kubeconfig import ClusterLogin, any_exists

        if not any_exists(paths):
            raise UserError(f"there is no kubeconfig at {paths}; check KUBECONFIG")
        login = ClusterLogin.from_kubeconfig(paths, runs_commands=False)
        return login.address, Client(self._timeout_seconds, login.authorization(), ca_flag=_CA, pools=login.pools)
