"""A real Kubernetes API server on its own etcd. No kubelet runs, so no pod ever does."""

import json
import os
import secrets
import ssl
import subprocess
import urllib.error
import urllib.request

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.etcd import Etcd
from tests.support.exporter import Response
from tests.support.programs import Server, free_port, require
from tests.support.waiting import wait_for


class Kubernetes(Server):
    """`kubeconfig` and `token` are an administrator's. RBAC is on. `flags` go to kube-apiserver."""

    def __init__(self, *flags, at=None):
        self._program = require("kube-apiserver")
        self._etcd = Etcd()
        super().__init__()
        self.host, self.port = at or ("127.0.0.1", free_port())
        self.url = f"https://{self.host}:{self.port}"
        self.token = secrets.token_hex()
        self.ca_file = self.folder / "certs" / "apiserver.crt"
        self.kubeconfig = self.kubeconfig_for(self.token)
        self._flags = flags
        (self.folder / "tokens.csv").write_text(f"{self.token},admin,1,system:masters\n")
        (self.folder / "accounts.key").write_bytes(
            ec.generate_private_key(ec.SECP256R1()).private_bytes(
                serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
            )
        )

    def start(self):
        if not self._etcd.process:
            self._etcd.start()
        self.launch(
            self._program,
            f"--etcd-servers={self._etcd.url}",
            f"--bind-address={self.host}",
            f"--advertise-address={self.host}",
            f"--secure-port={self.port}",
            "--cert-dir=certs",
            "--endpoint-reconciler-type=none",
            "--watch-cache=false",  # the cache needs a newer etcd than Debian's
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--service-account-issuer=https://localhost",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--allow-privileged=true",
            *self._flags,
        )
        wait_for(lambda: self.assert_running() or self._ready(), "kube-apiserver to start", timeout_seconds=180)

    def _ready(self):
        try:
            return all(self.request("GET", path).status == 200 for path in ("/readyz", "/api/v1/namespaces/default"))
        except OSError:
            return False

    def stop(self):
        self.process.kill()  # a graceful stop waits for open watches, and etcd has all the state
        return self.process.wait()

    def __exit__(self, *_):
        super().__exit__()
        self._etcd.__exit__()

    def kubeconfig_for(self, token):
        """The path of a kubeconfig that logs in with `token`."""
        path = self.folder / f"kubeconfig-{secrets.token_hex(4)}"
        cluster = {"server": self.url, "certificate-authority": str(self.ca_file)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        path.touch(mode=0o600)
        path.write_text(json.dumps(config))
        return path

    def request(self, method, path, body=None, token=None):
        """A `Response`, whatever its status. The body is sent as JSON; for PATCH, as a merge patch."""
        headers = {
            "Authorization": f"Bearer {token or self.token}",
            "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
        }
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        context = ssl.create_default_context(cafile=self.ca_file)
        try:
            response = urllib.request.urlopen(request, timeout=60, context=context)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return Response(response.status, response.headers, response.read())

    def client(self, program, *arguments, input=""):
        """Run `kubectl` or `helm` as the administrator, and return the finished process."""
        env = os.environ | {"KUBECONFIG": str(self.kubeconfig), "KUBECACHEDIR": str(self.folder / "cache")}
        command = [require(program), *map(str, arguments)]
        return subprocess.run(command, input=input, capture_output=True, text=True, env=env, timeout=120)

    def output(self, program, *arguments, input=""):
        """What `client` prints. It must succeed."""
        done = self.client(program, *arguments, input=input)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def create(self, path, name, labels=None, **fields):
        """Create an object in the collection at `path`, and return it as stored."""
        answer = self.request("POST", path, {"metadata": {"name": name, "labels": labels or {}}, **fields})
        assert answer.status == 201, answer.body
        return answer.json()

    def define(self, group, version, kind, plural, spec=None):
        """Install a CRD without a namespace. Without the schema `spec`, it takes any."""
        spec = spec or {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
        versions = [{"name": version, "served": True, "storage": True, "schema": schema}]
        definition = {
            "group": group,
            "scope": "Cluster",
            "names": {"kind": kind, "plural": plural},
            "versions": versions,
        }
        self.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", f"{plural}.{group}", spec=definition)
        wait_for(lambda: plural in self.client("kubectl", "api-resources", f"--api-group={group}").stdout, kind)


class ControlPlanePart(Server):
    """kube-controller-manager or kube-scheduler, as the administrator of `cluster`. It opens no port."""

    def __init__(self, cluster, program, *flags):
        self._command = [require(program), f"--kubeconfig={cluster.kubeconfig}", *flags]
        super().__init__()

    def start(self):
        self.launch(*self._command, "--leader-elect=false", "--secure-port=0")
