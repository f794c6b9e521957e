"""Servers that are not etcd, or not well."""

import contextlib
import json
import socket
import struct
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nvgpu_exporter.publish.credentials import Credentials
from nvgpu_exporter.publish.etcd import EtcdSender
from nvgpu_exporter.publish.etcd_gateway import Gateway, parse_endpoint
from nvgpu_exporter.publish.rounds import PublishError
from tests.publish.snapshots import snapshot

OK = b"HTTP/1.1 200 OK\r\n\r\n"


def failure(answer, timeout_seconds=30, scheme="http"):
    """Why a round fails on a plain server that answers its first request by `answer(connection)`."""
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def serve():
            with listener.accept()[0] as connection, contextlib.suppress(OSError):
                listener.close()
                request = connection.recv(65536)
                while scheme == "http" and not request.endswith(b"]}"):
                    request += connection.recv(65536)
                answer(connection)

        threading.Thread(target=serve, daemon=True).start()
        address = parse_endpoint(f"{scheme}://127.0.0.1:{listener.getsockname()[1]}", Credentials())
        with pytest.raises(PublishError) as raised:
            EtcdSender([Gateway(address, Credentials(), timeout_seconds)], "/node/", None)(snapshot)
    return str(raised.value)


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (b"SSH-2.0\r\n", "SSH-2.0"),
        (b"HTTP/1.1 404 Not Found\r\n\r\n404 page not found", "HTTP 404 is no answer of etcd's JSON gateway"),
        (OK + b"{}", "not a list of etcd's keys"),
        (OK + b"[" * 100_000, "HTTP 200 is no answer"),
        (OK + b" " * 5 * 2**20, "larger than the limit of 4 MiB"),
    ],
    ids=["other protocol", "no gateway", "other JSON", "nested", "huge"],
)
def test_another_kind_of_server_fails_the_round_with_a_reason(answer, reason):
    assert reason in failure(lambda connection: connection.sendall(answer))


@pytest.mark.parametrize("reset", [False, True], ids=["closed", "reset"])
@pytest.mark.parametrize(
    ("scheme", "advice"),
    [("http", "if it serves TLS, write https://"), ("https", "if it does not serve TLS, write http://")],
)
def test_a_server_that_ends_the_connection_may_want_the_other_scheme(scheme, advice, reset):
    def end(connection):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))

    assert f"it closed the connection ({advice})" in failure(end, scheme=scheme)


def test_a_plain_answer_to_https_names_the_tls_error():
    reason = failure(lambda connection: connection.sendall(OK), scheme="https")
    assert "TLS failed (wrong version number) (if it does not serve TLS, write http://)" in reason


def test_an_answer_that_drips_is_cut_off():
    def drip(connection):
        connection.sendall(OK)
        while True:
            connection.sendall(b" ")
            time.sleep(0.02)

    assert failure(drip, timeout_seconds=0.3).endswith("no answer within 0.3 s")


_NAMES = st.sampled_from(["responses", "response_range", "kvs", "key", "mod_revision"])
_JSON = st.recursive(st.none() | st.integers() | st.text(), lambda part: st.lists(part) | st.dictionaries(_NAMES, part))


@given(_JSON, st.integers(0, 3))
def test_no_json_counts_as_a_success_or_as_a_bug(junk, depth):
    shapes = [junk, {"responses": junk}, {"responses": [{"response_range": junk}]},
              {"responses": [{"response_range": {"kvs": [{"key": junk, "mod_revision": junk}]}}]}]  # fmt: skip
    assert failure(lambda connection: connection.sendall(OK + json.dumps(shapes[depth]).encode()))


@pytest.mark.parametrize(
    ("text", "ca_file", "url"),
    [
        ("etcd-1", None, "http://etcd-1:2379"),
        ("[::1]:4001", None, "http://[::1]:4001"),
        ("https://etcd-1:2379/", None, "https://etcd-1:2379"),
        ("etcd-1:2379", "ca.crt", "https://etcd-1:2379"),
    ],
)
def test_an_endpoint_needs_no_scheme_and_no_port(text, ca_file, url):
    assert str(parse_endpoint(text, Credentials(ca_file=ca_file))) == url
