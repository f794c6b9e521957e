import errno
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nvgpu_exporter.runtime.errors import UserError
from nvgpu_exporter.settings.base import load
from nvgpu_exporter.settings.web import WebSettings
from nvgpu_exporter.web.address import ListenAddress


@pytest.mark.parametrize(
    ("arguments", "address"),
    [
        ([], ":9445"),
        (["-web.listen-address=:9400"], ":9400"),
        (["-web.listen-address", "localhost:9400"], "localhost:9400"),
        (["--web.listen-address", "[::1]:9400"], "[::1]:9400"),
    ],
)
def test_the_flag_is_written_as_for_the_exporter_we_replace(arguments, address):
    assert load(WebSettings, arguments).web_listen_address == address


@pytest.mark.parametrize("text", ["9445", "host", ":65536", ":-1", "::1:9445", "http://host:9445", ":", "a b:1"])
def test_a_bad_address_names_the_flag(text):
    with pytest.raises(UserError, match=r"^--web.listen-address: .* is not an address; write it as :9445"):
        load(WebSettings, [f"--web.listen-address={text}"])


@given(st.text("[]:.%ab019 \n"))
def test_any_text_is_an_address_or_is_refused(text):
    try:
        address = ListenAddress.parse(text)
    except ValueError:
        return
    assert ListenAddress.parse(str(address)) == address


def bound(address):
    listeners = ListenAddress.parse(address).listen()
    places = [listener.getsockname()[:2] for listener in listeners]
    for listener in listeners:
        listener.close()
    return places


@pytest.fixture
def on_loopback(monkeypatch):
    """Binds loopback in place of a wildcard, and lists what was asked for. Without `ipv6`, the kernel has none."""
    create_server = socket.create_server

    def patch(ipv6):
        def create(place, family, **options):
            if family == socket.AF_INET6 and not ipv6:
                raise OSError(errno.EAFNOSUPPORT, "Address family not supported by protocol")
            asked.append(place[0])
            return create_server((f"127.0.0.{len(asked)}", place[1]), **options)

        asked = []
        monkeypatch.setattr(socket, "create_server", create)
        return asked

    return patch


@pytest.mark.parametrize("address", [":0", "[::]:0"])
def test_a_bare_port_is_ipv4_and_ipv6(on_loopback, address):
    asked = on_loopback(ipv6=True)
    (_, first_port), (_, second_port) = bound(address)
    assert asked == ["0.0.0.0", "::"]
    assert first_port == second_port


def test_a_bare_port_works_without_ipv6_but_an_ipv6_address_does_not(on_loopback):
    asked = on_loopback(ipv6=False)
    bound(":0")
    assert asked == ["0.0.0.0"]
    with pytest.raises(UserError, match=r"^cannot listen on \[::1\]:0: address family not supported"):
        bound("[::1]:0")


def test_a_taken_port_is_one_line():
    with socket.create_server(("127.0.0.1", 0)) as other:
        address = f"127.0.0.1:{other.getsockname()[1]}"
        with pytest.raises(UserError, match=rf"^cannot listen on {address}: address already in use; stop the program"):
            bound(address)


def test_a_malformed_host_name_is_one_line():
    with pytest.raises(UserError, match=r"^cannot listen on a\.\.b:1: not a host name"):
        bound("a..b:1")
