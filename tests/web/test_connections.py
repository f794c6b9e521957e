import asyncio
import select
import socket

import pytest

from nvgpu_exporter.web.connections import ConnectionLimits
from tests.support.waiting import wait_for
from tests.web.served import request, until_closed

CLOSE = "connection: close"
LARGE_BYTES = 12 * 2**20  # more than the kernel buffers for a socket


def is_closed(client):
    poll = select.poll()
    poll.register(client, select.POLLRDHUP)
    return bool(poll.poll(0))


def test_dripping_a_request_does_not_extend_its_deadline(serve):
    served = serve(limits=ConnectionLimits(request_seconds=0.3))
    with served.connect(b"GET / HTTP/1.1\r\nx: ") as client, pytest.raises(ConnectionError):
        wait_for(lambda: client.sendall(b"x"), "the server to hang up")


def test_an_idle_connection_is_closed(serve):
    assert until_closed(serve(limits=ConnectionLimits(idle_seconds=0.2)).connect(request("/livez"))).endswith(b"ok\n")


def test_a_slow_read_of_the_driver_is_not_the_client_s_fault(serve):
    served = serve(limits=ConnectionLimits(request_seconds=1))
    served.source.hang()
    scrape = served.connect(request("/metrics", CLOSE))
    assert until_closed(served.connect()) == b""
    served.source.resume()
    assert until_closed(scrape).startswith(b"HTTP/1.1 200")


@pytest.mark.parametrize(("size_bytes", "status"), [(31_000, b"200"), (33_000, b"431"), (5_000_000, b"431")])
def test_huge_headers_are_refused(serve, size_bytes, status):
    with serve().connect(request("/metrics", "cookie: " + "x" * size_bytes)) as client:
        assert client.recv(12) == b"HTTP/1.1 " + status


@pytest.mark.parametrize("junk", [b"\x16\x03\x01\x02\x00\x01", b"GET /\xff HTTP/1.1\r\n\r\n", b"hello\r\n\r\n"])
def test_what_is_not_http_gets_a_400(serve, junk):
    assert until_closed(serve().connect(junk)).startswith(b"HTTP/1.1 400")


def test_a_flood_costs_only_the_flooder_its_connections(serve, servers):
    served = serve(limits=ConnectionLimits(connections=10, request_seconds=600))
    prometheus = served.connect(request("/livez"))
    flood = [servers.enter_context(served.connect(b"GET /", source="127.0.0.2")) for _ in range(30)]
    assert served.get("/metrics").status == 200
    wait_for(lambda: sum(not is_closed(client) for client in flood) == 8)
    prometheus.sendall(request("/metrics", CLOSE))
    assert until_closed(prometheus).count(b"HTTP/1.1 200") == 2


def test_a_flood_from_the_scraper_s_own_address_spares_a_scrape_in_progress(serve, servers):
    served = serve(limits=ConnectionLimits(connections=10, request_seconds=600))
    served.source.hang()
    scrape = served.connect(request("/metrics", CLOSE))
    wait_for(lambda: served.source.max_ages)
    for _ in range(30):
        servers.enter_context(served.connect())
    assert served.get("/livez").status == 200
    served.source.resume()
    assert until_closed(scrape).startswith(b"HTTP/1.1 200")


def test_a_flood_of_whole_requests_does_not_push_out_a_newcomer(serve, servers):
    served = serve(limits=ConnectionLimits(connections=10, request_seconds=600))
    served.source.hang()

    def flood(count):
        for _ in range(count):
            served.source.max_ages.clear()
            servers.enter_context(served.connect(request()))
            wait_for(lambda: served.source.max_ages)

    flood(10)
    newcomer = served.connect()
    flood(5)
    newcomer.sendall(request("/livez", CLOSE))
    assert until_closed(newcomer).endswith(b"ok\n")


def test_more_scrapes_at_once_than_the_limit_take_turns(serve):
    served = serve(limits=ConnectionLimits(connections=10))
    clients = [served.connect(request("/metrics", CLOSE)) for _ in range(40)]
    # All of them, unless this machine stalls for longer than the grace. Without one, only the last ten.
    assert sum(until_closed(client).startswith(b"HTTP/1.1 200") for client in clients) > 20


def test_abandoned_scrapes_of_a_hung_driver_do_not_pile_up(serve):
    served = serve()
    served.source.hang()
    clients = [served.connect(request()) for _ in range(100)]
    wait_for(lambda: len(served.source.max_ages) == 100)
    for client in clients:
        client.close()
    wait_for(lambda: len(asyncio.all_tasks(served.source.loop)) == 2, "only the server and its listener to be left")


def test_clients_that_never_read_hold_bounded_memory(serve):
    served = serve(limits=ConnectionLimits(unsent_bytes=LARGE_BYTES), padding_bytes=LARGE_BYTES)
    deaf = served.connect(request("/metrics", CLOSE), source="127.0.0.2")
    deaf.recv(1, socket.MSG_PEEK)
    second = served.connect(request("/metrics", CLOSE))
    second.recv(1, socket.MSG_PEEK)
    served.get("/livez")
    assert until_closed(second).count(b"#") == LARGE_BYTES
    assert until_closed(deaf).count(b"#") < LARGE_BYTES
