import gzip
import json
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nvgpu_exporter.clients.http import MAX_BYTES, Address, Client, RemoteError
from nvgpu_exporter.model import Driver, DriverState, Gpu, Snapshot
from nvgpu_exporter.model.json import to_json
from nvgpu_exporter.runtime.errors import UserError
from nvgpu_exporter.settings.base import load
from nvgpu_exporter.settings.remote import RemoteSettings
from tests.support.programs import free_port

SNAPSHOT = Snapshot("node-7", "nvml", 1.0, 0.1, Driver(DriverState.UP, 1), (Gpu("GPU-a", 0),))
CLIENT = Client(60)


@pytest.fixture
def serve(servers):
    """A server whose every answer is `answer(request)`. Returns its `host:port`."""

    def start(answer):
        methods = dict.fromkeys(("do_GET", "do_POST", "do_PATCH"), answer)
        server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (BaseHTTPRequestHandler,), methods))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.callback(server.server_close)
        servers.callback(server.shutdown)
        return f"127.0.0.1:{server.server_port}"

    return start


def send(request, body, status=200, headers=""):
    request.wfile.write(f"HTTP/1.0 {status} X\r\n{headers}\r\n".encode() + body)


def echo(request):
    send(request, json.dumps([request.path, request.headers["Authorization"]]).encode())


@pytest.mark.parametrize(
    ("text", "url"),
    [
        ("node-7", "http://node-7:9445"),
        (":9000", "http://localhost:9000"),
        ("[::1]:9000/", "http://[::1]:9000"),
        ("https://ada:secret@node-7/gpu/", "https://node-7:443/gpu"),
    ],
)
def test_an_address_is_completed_and_shown_without_its_password(text, url):
    address = Address.parse(text)
    assert str(address) == url
    assert "secret" not in repr(address)


@pytest.mark.parametrize("text", ["", "ftp://node-7:21", "http://ada:secret@node-7:port", "a b", "http://[::1"])
def test_a_bad_address_is_explained(text):
    with pytest.raises(UserError, match="is not an address") as caught:
        Address.parse(text)
    assert "secret" not in str(caught.value)


@given(st.text())
def test_any_text_is_an_address_or_a_user_error(text):
    with suppress(UserError):
        assert str(Address.parse(text)).isprintable()


@pytest.mark.parametrize("path", ["/gpu", "/gpu/metrics", "/gpu/api/v1/snapshot"])
def test_a_compressed_snapshot_is_read_behind_a_prefix(serve, path):
    def answer(request):
        status = 200 if request.path == "/gpu/api/v1/snapshot" else 404
        send(request, gzip.compress(json.dumps(to_json(SNAPSHOT)).encode()), status, "Content-Encoding: gzip\r\n")

    assert CLIENT.snapshot(Address.parse(serve(answer) + path)) == SNAPSHOT


def test_credentials_come_from_the_url_a_file_or_a_variable(serve, tmp_path, monkeypatch):
    def sent(url, *flags):
        client = load(RemoteSettings, ["--remote.timeout=60s", *map(str, flags)]).client()
        return client.get_json(Address.parse(url), "/query", {"q": "a b"})

    host, basic = serve(echo), "Basic YWRhOnBAc3M="
    (tmp_path / "secret").write_text("p@ss\r\n", encoding="utf-16")
    assert sent(host) == ["/query?q=a+b", None]
    assert sent(f"http://ada:p%40ss@{host}")[1] == basic
    assert sent(host, "--remote.username=ada", "--remote.password-file", tmp_path / "secret")[1] == basic
    assert sent(host, "--remote.token-file", tmp_path / "secret")[1] == "Bearer p@ss"
    monkeypatch.setenv("NVGPU_REMOTE_PASSWORD", "p@ss")
    assert sent(host, "--remote.username=ada")[1] == basic


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--remote.username=ada", "needs both"),
        ("--remote.key-file=key.pem", "needs --remote.cert-file"),
        ("--remote.ca-file=nowhere.pem", "cannot load the CA certificate nowhere.pem: No such file"),
        (f"--remote.cert-file={__file__}", "cannot load the client certificate"),
        (f"--remote.token-file={__file__}", "should hold one line"),
    ],
    ids=range(5),
)
def test_bad_credentials_are_explained(flag, message):
    with pytest.raises(UserError, match=message):
        load(RemoteSettings, [flag]).client()


@pytest.mark.parametrize(
    ("status", "headers", "body", "message"),
    [
        (200, "", b"nvidia_gpu_num_devices 8\n", "did not answer with JSON"),
        (200, "", b"[" * 100_000, "did not answer with JSON"),
        (200, "", b'{"node": 7}', "sent no snapshot"),
        (200, "Content-Encoding: gzip\r\n", b"junk", "cannot read"),
        (401, "", b"", "HTTP 401; check --remote.username"),
        (302, "Location: /elsewhere\r\n", b"", "redirects are not followed"),
        (400, "", b'{"error": "bad \\u001b query"}', r"HTTP 400: bad \\x1b query"),
    ],
    ids=range(7),
)
def test_a_useless_answer_is_one_line(serve, status, headers, body, message):
    with pytest.raises(RemoteError, match=message):
        CLIENT.snapshot(Address.parse(serve(lambda request: send(request, body, status, headers))))


def test_an_answer_that_unpacks_past_the_limit_is_refused(serve):
    packed = gzip.compress(bytes(MAX_BYTES + 1), 1)
    host = serve(lambda request: send(request, packed, headers="Content-Encoding: gzip\r\n"))
    with pytest.raises(RemoteError, match="larger than the limit of 64 MiB"):
        CLIENT.snapshot(Address.parse(host))


@pytest.mark.parametrize("start", [b"HTTP/1.0 200 OK\r\nX:", b"HTTP/1.0 200 OK\r\n\r\n"], ids=["headers", "body"])
def test_a_server_that_sends_slowly_for_ever_is_cut_off(serve, start):
    cut_off = threading.Event()

    def drip(request):
        with suppress(OSError):
            request.wfile.write(start)
            while not cut_off.wait(0.02):
                request.wfile.write(b" ")
        cut_off.set()

    with pytest.raises(RemoteError, match="did not answer within 1 s"):
        Client(1).snapshot(Address.parse(serve(drip)))
    assert cut_off.wait(60)


def test_a_name_lookup_that_hangs_is_within_the_deadline(monkeypatch, servers):
    ended, look_up = threading.Event(), socket.getaddrinfo
    servers.callback(ended.set)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *a, **k: look_up(*a, **k) if k["flags"] else ended.wait(60))
    with pytest.raises(RemoteError, match=r"did not answer within 0\.2 s"):
        Client(0.2).snapshot(Address.parse("localhost:9"))


def test_a_body_is_sent_with_any_method(serve):
    def answer(request):
        body = request.rfile.read(int(request.headers["Content-Length"])).decode()
        status = 200 if request.command == "POST" else 409
        send(request, json.dumps([request.path, request.headers["Content-Type"], body]).encode(), status)

    address = Address.parse(serve(answer).replace("127.0.0.1", "localhost") + "/prefix")
    long = "x" * 5_000_000
    form = CLIENT.post_form(address, "/query", {"q": f"a {long}"})
    assert form == ["/prefix/query", "application/x-www-form-urlencoded", f"q=a+{long}"]
    patched = CLIENT.request(address, "PATCH", "/node", b"{}", {"Content-Type": "a/b"})
    assert patched == (409, b'["/node", "a/b", "{}"]')


def test_nobody_listens():
    with pytest.raises(RemoteError, match="Connection refused"):
        CLIENT.snapshot(Address.parse(f"127.0.0.1:{free_port()}"))


@pytest.mark.parametrize("url", ["http://u:12/cret@a", "u:12?cret@a", "http://u:#cret@a"])
def test_no_piece_of_a_password_passes_for_the_address(url):
    with pytest.raises(UserError, match="percent-encode") as error:
        Address.parse(url)
    assert "cret" not in str(error.value)
