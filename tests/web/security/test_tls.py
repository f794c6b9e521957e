import gc
import os
import socket
import ssl
import struct

import pytest
from cryptography.hazmat.primitives import serialization

from nvgpu_exporter.runtime.errors import UserError
from nvgpu_exporter.web.connections import ConnectionLimits
from tests.support.certificates import Authority
from tests.support.waiting import wait_for
from tests.web.security.configs import MUTUAL_TLS, TLS, login, write_config
from tests.web.served import request, until_closed


def handshake(served, context):
    return context.wrap_socket(served.connect(), server_hostname="localhost")


def served_serial(served, authority):
    with handshake(served, authority.client_context()) as client:
        return int(client.getpeercert()["serialNumber"], 16)


def test_with_everything_on_plain_http_gets_only_the_probe(secured, authority):
    served = secured(tls=MUTUAL_TLS, users={"ada": "secret"})
    assert served.get("/livez").body == b"ok\n"
    for path in ("/metrics", "/", "/healthz", "/api/v1/snapshot", "/livez/../metrics"):
        assert served.get(path, login("ada", "secret") | {"X-Forwarded-Proto": "https"}).status == 400
    assert served.source.max_ages == []
    context = authority.client_context(authority.issue("client"))
    assert served.get("/metrics", login("ada", "secret"), context).status == 200


def test_only_a_current_certificate_from_our_authority_gets_in(secured, authority, tmp_path, caplog):
    served = secured(tls=MUTUAL_TLS)
    for identity, logged in [
        (None, "peer did not return a certificate"),
        (Authority(tmp_path, "other").issue("stranger"), "unable to get local issuer certificate"),
        (authority.issue("old", valid_days=-1), "certificate has expired"),
    ]:
        with pytest.raises(OSError):
            served.get("/metrics", tls=authority.client_context(identity))
        wait_for(lambda logged=logged: f"TLS handshake with 127.0.0.1 failed: {logged}" in caplog.text)
    assert served.source.max_ages == []


@pytest.mark.parametrize(
    ("names", "status"),
    [(["other", "prometheus"], 200), (["spiffe://x/y"], 200), (["::1"], 200), (["prometheus.evil"], 403), (None, 403)],
)
def test_allowed_names(secured, authority, names, status):
    allowed = {
        "client_auth_type": "VerifyClientCertIfGiven",
        "client_allowed_sans": ["prometheus", "spiffe://x/y", "::1"],
    }
    context = authority.client_context(names and authority.issue("client", names))
    assert secured(tls=MUTUAL_TLS | allowed).get("/metrics", tls=context).status == status


def test_versions_and_cipher_suites_are_honoured(secured, authority):
    suite = {"max_version": "TLS12", "cipher_suites": ["TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256"]}
    with handshake(secured(tls=TLS | suite), authority.client_context()) as client:
        assert (client.version(), client.cipher()[0]) == ("TLSv1.2", "ECDHE-ECDSA-CHACHA20-POLY1305")
    older = authority.client_context()
    older.maximum_version = ssl.TLSVersion.TLSv1_2
    with pytest.raises(OSError):
        handshake(secured(tls=TLS | {"min_version": "TLS13"}), older)


def test_certificates_can_be_inline(secured, authority):
    files = {"cert": authority.server.cert_file, "key": authority.server.key_file, "client_ca": authority.cert_file}
    inline = {key: file.read_text() for key, file in files.items()}
    served = secured(tls=inline | {"client_auth_type": "RequireAndVerifyClientCert"})
    assert served.get("/metrics", tls=authority.client_context(authority.issue("client"))).status == 200


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(serve, authority, config_file, encoding):
    write_config(config_file, tls=TLS)
    for file in (config_file, authority.server.cert_file, authority.server.key_file):
        file.write_text("# é\n" + file.read_text(), encoding, newline="\r\n")
    assert served_serial(serve(config_file=config_file), authority) == authority.server.serial


def test_a_renewal_is_picked_up_once_both_files_are_there(secured, authority, caplog):
    served = secured(tls=TLS)
    renewed = authority.issue("renewed")
    renewed.cert_file.replace(authority.server.cert_file)
    complaint = "server.key is not the key of server.crt; the last good config stays in use"
    wait_for(lambda: served_serial(served, authority) and complaint in caplog.text)
    assert served_serial(served, authority) == authority.server.serial
    renewed.key_file.replace(authority.server.key_file)
    wait_for(lambda: served_serial(served, authority) == renewed.serial)


def test_a_hung_disk_does_not_hang_scrapes(secured, authority, config_file):
    served = secured(tls=TLS)
    config_file.unlink()
    os.mkfifo(config_file)  # Opening it blocks until somebody writes.
    assert [served.get("/metrics", tls=authority.client_context()).status for _ in range(3)] == [200] * 3
    with config_file.open("w"):
        write_config(config_file, tls=TLS)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cert_file": "gone.crt"}, "cannot read .*gone.crt: No such file"),
        ({"cert_file": "server.key"}, "server.key is not a certificate in PEM form"),
        ({"key_file": "server.crt"}, "server.crt is not a private key in PEM form"),
        ({"key_file": "other.key"}, "other.key is not the key of server.crt"),
        ({"key_file": "locked.key"}, "locked.key has a passphrase"),
        ({"key_file": "/dev/zero"}, "/dev/zero is larger than the limit of 1 MiB"),
        ({"key_file": "/dev/null"}, "/dev/null is not a private key in PEM form"),
        ({"client_ca_file": "/dev/null"}, "/dev/null is not a certificate in PEM form"),
    ],
)
def test_a_bad_file_is_one_line_at_the_start(secured, authority, tmp_path, change, message):
    key = serialization.load_pem_private_key(authority.issue("other").key_file.read_bytes(), None)
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.BestAvailableEncryption(b"x"))
    (tmp_path / "locked.key").write_bytes(key.private_bytes(*form))
    with pytest.raises(UserError, match=f"^web config .*web.yml: {message}"):
        secured(tls=MUTUAL_TLS | change)


def test_a_stalled_handshake_meets_the_deadline(secured):
    served = secured(tls=TLS, limits=ConnectionLimits(request_seconds=0.2))
    assert [until_closed(served.connect(start)) for start in (b"", b"\x16\x03\x01")] == [b"", b""]


def test_stalled_handshakes_cannot_keep_a_scrape_out(secured, authority, servers):
    served = secured(tls=TLS, limits=ConnectionLimits(connections=8, request_seconds=600))
    for _ in range(40):
        servers.enter_context(served.connect(b"\x16\x03\x01"))
    assert served.get("/metrics", tls=authority.client_context()).status == 200


def test_sessions_are_freed_at_once_however_the_client_leaves(secured, authority, servers):
    served, context = secured(tls=TLS), authority.client_context()
    gc.collect()
    gc.disable()
    servers.callback(gc.enable)

    def sessions():
        return sum(type(thing) is ssl.SSLObject for thing in gc.get_objects())

    before = sessions()
    served.source.hang()
    for resets in (0, 1):
        for path in ("/livez", "/metrics"):
            with handshake(served, context) as client:
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", resets, 0))
                client.sendall(request(path))
                wait_for(lambda path=path: client.recv(1000) if path == "/livez" else served.source.max_ages)
                assert sessions() > before
    served.source.resume()
    wait_for(lambda: sessions() == before, "every session to be freed", 20)


def test_a_large_answer_arrives_whole(serve, authority, config_file):
    served = serve(config_file=write_config(config_file, tls=TLS), padding_bytes=8 * 2**20)
    assert served.get("/metrics", tls=authority.client_context()).body.count(b"#") == 8 * 2**20


def test_it_stops_with_tls_scrapes_hung(secured, authority):
    served = secured(tls=TLS)
    served.source.hang()
    with handshake(served, authority.client_context()) as client:
        client.sendall(request())
        wait_for(lambda: served.source.max_ages)
        served.server.stop()
        assert until_closed(client) == b""
