"""Kubeconfigs as people have them. tests/publish/test_kubernetes.py logs in to a real API server with one."""

import base64
import json
import select
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml

from nvgpu_exporter.clients.kubernetes import KubernetesApi
from nvgpu_exporter.runtime.errors import UserError
from tests.support.certificates import Authority

SECRET = "s3cret-token"


def kubeconfig(user, server="https://127.0.0.1:9", **cluster):
    config = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": server, **cluster}}],
        "users": [{"name": "u", "user": user}],
    }
    return yaml.safe_dump(config)


class Echo(BaseHTTPRequestHandler):
    """An API server that says who asks, and a proxy that notes where it leads."""

    def do_GET(self):
        subject = self.connection.getpeercert()["subject"] if isinstance(self.connection, ssl.SSLSocket) else None
        body = json.dumps({"login": self.headers["Authorization"], "subject": subject}).encode()
        self.wfile.write(f"HTTP/1.0 200 OK\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)

    def do_CONNECT(self):
        self.server.tunnels.append(self.path)
        with socket.create_connection(self.path.split(":")) as target:
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
            other = {target: self.connection, self.connection: target}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)


@pytest.fixture
def serve(servers):
    def start(tls=None):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Echo)
        server.tunnels, server.place = [], f"127.0.0.1:{server.server_port}"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.callback(server.server_close)
        servers.callback(server.shutdown)
        return server

    return start


@pytest.fixture
def log_in(monkeypatch):
    def with_files(*paths):
        for name in ("KUBERNETES_SERVICE_HOST", "no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("KUBECONFIG", ":".join(map(str, paths)))
        return KubernetesApi(60)

    return with_files


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_the_first_file_wins_and_paths_start_at_their_own_file(tmp_path, encoding, serve, log_in):
    (tmp_path / "token").write_text(f"{SECRET}\n")
    first = kubeconfig({"tokenFile": "token"}, f"http://{serve().place}")
    (tmp_path / "one").write_text(first, encoding, newline="\r\n")
    (tmp_path / "two").write_text(kubeconfig({"token": "other"}).replace("current-context: a", "current-context: b"))
    api = log_in(tmp_path / "absent", tmp_path / "one", tmp_path / "two")
    assert api.request("GET", "/")["login"] == f"Bearer {SECRET}"


def test_embedded_certificates_a_server_name_and_a_proxy(tmp_path, serve, log_in):
    def data(path):
        return base64.b64encode(path.read_bytes()).decode()

    authority = Authority(tmp_path)
    own, theirs = authority.issue("client"), authority.issue("server", names=["api.example"])
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=authority.cert_file)
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_cert_chain(theirs.cert_file, theirs.key_file)
    server, proxy = serve(context), serve()

    def ask(cluster):
        user = {"client-certificate-data": data(own.cert_file), "client-key-data": data(own.key_file)}
        cluster["certificate-authority-data"] = data(authority.cert_file)
        (tmp_path / "config").write_text(kubeconfig(user, f"https://{server.place}", **cluster))
        return log_in(tmp_path / "config").request("GET", "/")

    with pytest.raises(UserError, match="its certificate is not trusted"):
        ask({})
    answer = ask({"tls-server-name": "api.example", "proxy-url": f"http://{proxy.place}"})
    assert (answer["subject"], proxy.tunnels) == ([[["commonName", "client"]]], [server.place])


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (f"users: [{SECRET}: {{", "is not a kubeconfig"),
        (SECRET, "is not a kubeconfig"),
        ("", "file is empty"),
        (kubeconfig({}).replace("name: u", "name: v"), "object with name u"),
        (kubeconfig({"exec": {"command": "aws"}}), "runs no login command"),
        (kubeconfig({"token": f"{SECRET}\nmore"}), "not one line"),
        (kubeconfig({}, **{"certificate-authority": "absent.crt"}), "does not exist: .*absent.crt"),
        (f"# \udce9\n{kubeconfig({})}", "is not UTF-8"),
    ],
)
def test_a_kubeconfig_of_no_use_is_refused_without_its_secret(tmp_path, text, complaint, log_in):
    (tmp_path / "config").write_text(text, errors="surrogateescape")
    with pytest.raises(UserError, match=complaint) as raised:
        log_in(tmp_path / "config")
    assert SECRET not in str(raised.value)
