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
        (401, "", b"no org id\n", r"or --remote.header \(it said: no org id\)$"),
        (502, "", b"<html>Bad Gateway</html>", "HTTP 502$"),
        (200, "Content-Length: 99\r\n", b'{"node": ', "cut off before the end$"),
        (200, "Transfer-Encoding: chunked\r\n", b'2\r\n{"\r\n', "cut off before the end$"),
        (200, "", b'{"node": ', "cut off before the end"),
        (302, "Location: /elsewhere\r\n", b"", "redirects are not followed"),
        (400, "", b'{"error": "bad \\u001b query"}', r"HTTP 400: bad \\x1b query"),
    ],
    ids=range(12),
)
def test_a_useless_answer_is_one_line(serve, status, headers, body, message):
    with pytest.raises(RemoteError, match=message):
        CLIENT.snapshot(Address.parse(serve(lambda request: send(request, body, status, headers))))


@pytest.mark.parametrize("chunked", [False, True])
def test_an_answer_is_unpacked_up_to_the_limit(serve, chunked):
    def ask(text):
        body, headers = gzip.compress(text, 1), "Content-Encoding: gzip\r\n"
        if chunked:  # as Prometheus sends all but its shortest answers
            body, headers = b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body), f"{headers}Transfer-Encoding: chunked\r\n"
        return CLIENT.get_json(Address.parse(serve(lambda request: send(request, body, headers=headers))), "/")

    assert ask(json.dumps([7] * 100_000).encode()) == [7] * 100_000
    with pytest.raises(RemoteError, match="larger than the limit of 64 MiB"):
        ask(bytes(MAX_BYTES + 1))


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
    ended = threading.Event()
    servers.callback(ended.set)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: ended.wait(60) and [])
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


def test_headers_and_the_query_string_go_with_each_request(serve, monkeypatch):
    def answer(request):
        request.rfile.read(int(request.headers["Content-Length"] or 0))
        send(request, json.dumps([request.path, request.headers["X-Scope-OrgID"], request.headers["X-Key"]]).encode())

    address = Address.parse(serve(answer) + "/prom/?extra_label=team%3Da&b=c d")
    client = load(RemoteSettings, ["--remote.header", "X-Scope-OrgID: a|b", "--remote.header=X-Key:c: d"]).client()
    assert client.get_json(address, "/q", {"x": "1"}) == ["/prom/q?x=1&extra_label=team%3Da&b=c%20d", "a|b", "c: d"]
    monkeypatch.setenv("NVGPU_REMOTE_HEADER", "X-Scope-OrgID: a,b\r\nX-Key: c\n")
    client = load(RemoteSettings, []).client()
    assert client.post_form(address, "/q", {"x": "1"}) == ["/prom/q?extra_label=team%3Da&b=c%20d", "a,b", "c"]


@pytest.mark.parametrize("header", ["s3cret", "X Key: s3cret", "X-Key: s3cret\r\nHost: b", "X-Key: s3creté", "s3cret:"])
def test_a_bad_header_is_refused_and_not_shown(header):
    with pytest.raises(UserError, match=r"--remote\.header: write a header") as error:
        load(RemoteSettings, ["--remote.header", header])
    assert "s3cret" not in str(error.value)


def test_a_secret_that_the_server_repeats_is_not_shown(serve):
    host = serve(lambda request: send(request, f"{request.path} {request.headers['X-Key']}".encode(), 403))
    settings = load(RemoteSettings, ["--remote.header=X-Key: s3cret-1"])
    with pytest.raises(RemoteError, match=r"HTTP 403 \(it said: /q\?\*\*\* \*\*\*\)") as error:
        settings.client().get_json(Address.parse(f"{host}?token=s3cret-2"), "/q")
    assert "s3cret" not in f"{error.value} {settings} {settings.client()}"


def test_a_redirect_takes_no_header_to_another_server(serve):
    asked = []
    other = serve(lambda request: asked.append(request.headers))
    host = serve(lambda request: send(request, b"", 307, f"Location: http://{other}/\r\n"))
    with pytest.raises(RemoteError, match="redirects are not followed"):
        Client(60, headers={"X-Key": "s3cret"}).snapshot(Address.parse(host))
    assert not asked


def test_nobody_listens():
    with pytest.raises(RemoteError, match="Connection refused"):
        CLIENT.snapshot(Address.parse(f"127.0.0.1:{free_port()}"))


@pytest.mark.parametrize("url", ["http://u:12/cret@a", "u:12?cret@a", "http://u:#cret@a"])
def test_no_piece_of_a_password_passes_for_the_address(url):
    with pytest.raises(UserError, match="percent-encode") as error:
        Address.parse(url)
    assert "cret" not in str(error.value)


def test_a_latin_1_password_is_refused_in_a_variable_and_in_a_url(monkeypatch):
    monkeypatch.setenv("NVGPU_REMOTE_PASSWORD", "p\udce4ss")
    with pytest.raises(UserError, match=r"^NVGPU_REMOTE_PASSWORD: it is not UTF-8$"):
        load(RemoteSettings, ["--remote.username=ada"])
    for password in ("p\udce4ss", "p%E4ss"):
        with pytest.raises(UserError, match="password in the URL of node-7 is not UTF-8"):
            Address.parse(f"http://ada:{password}@node-7")
