"""Kubeconfigs as people have them. tests/publish/test_kubernetes.py logs in to a real API server with one."""

import base64
import ssl

import pytest
import yaml

from nvgpu_exporter.clients.kubeconfig import read_kubeconfig
from nvgpu_exporter.runtime.errors import UserError
from tests.support.certificates import Authority

SECRET = "s3cret-token"


def kubeconfig(user, server="https://api.example:6443", **cluster):
    config = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": server, **cluster}}],
        "users": [{"name": "u", "user": user}],
    }
    return yaml.safe_dump(config)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_first_file_wins_and_paths_start_at_their_own_file(tmp_path, encoding):
    (tmp_path / "token").write_text(f"{SECRET}\n")
    (tmp_path / "one").write_bytes(kubeconfig({"tokenFile": "token"}).replace("\n", "\r\n").encode(encoding))
    (tmp_path / "two").write_text(kubeconfig({"token": "other"}, "https://other.example"))
    login = read_kubeconfig(f"{tmp_path}/absent:{tmp_path}/one:{tmp_path}/two")
    assert (login.server, login.token, login.tls.verify_mode) == ("https://api.example:6443", SECRET, ssl.CERT_REQUIRED)


def test_embedded_certificates_complete_a_mutual_handshake(tmp_path):
    def data(path):
        return base64.b64encode(path.read_bytes()).decode()

    authority = Authority(tmp_path)
    own, theirs = authority.issue("client"), authority.issue("server", names=["api.example"])
    user = {"client-certificate-data": data(own.cert_file), "client-key-data": data(own.key_file)}
    (tmp_path / "config").write_text(kubeconfig(user, **{"certificate-authority-data": data(authority.cert_file)}))
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=authority.cert_file)
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_cert_chain(theirs.cert_file, theirs.key_file)
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = read_kubeconfig(f"{tmp_path}/config").tls.wrap_bio(down, up, server_hostname="api.example")
    server = context.wrap_bio(up, down, server_side=True)
    for side in (client, server):
        with pytest.raises(ssl.SSLWantReadError):
            side.do_handshake()
    client.do_handshake()
    server.do_handshake()
    assert (("commonName", "client"),) in server.getpeercert()["subject"]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (f"users: [{SECRET}: {{", "is not a kubeconfig"),
        (SECRET, "is not a kubeconfig"),
        ("", "has no current-context"),
        (kubeconfig({}).replace("name: u", "name: v"), "no user named 'u'"),
        (kubeconfig({"exec": {"command": "aws"}}), "runs no login command"),
        (kubeconfig({"token": f"{SECRET}\nmore"}), "not one line"),
        (kubeconfig({}, **{"certificate-authority": "absent.crt"}), "cannot load the CA certificate"),
    ],
)
def test_a_kubeconfig_of_no_use_is_refused_without_its_secret(tmp_path, text, complaint):
    (tmp_path / "config").write_text(text)
    with pytest.raises(UserError, match=complaint) as raised:
        read_kubeconfig(f"{tmp_path}/config")
    assert SECRET not in str(raised.value)
