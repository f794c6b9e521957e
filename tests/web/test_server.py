import logging
import re
import signal
from pathlib import Path

from nvgpu_exporter.settings.base import load
from nvgpu_exporter.settings.web import WebSettings
from nvgpu_exporter.wiring.web import build_web_server
from tests.support.waiting import wait_for
from tests.web.served import request, until_closed


def test_it_says_where_it_listens(serve, caplog):
    caplog.set_level(logging.INFO, "nvgpu_exporter")
    served = serve()
    wait_for(lambda: f"listening on 127.0.0.1:{served.port}" in caplog.text)


def test_it_stops_while_scrapes_hang(serve):
    served = serve()
    served.source.hang()
    clients = [served.connect(request()) for _ in range(5)] + [served.connect(), served.connect(b"GET /met")]
    wait_for(lambda: len(served.source.max_ages) == 5)
    served.server.stop()
    wait_for(lambda: not served.thread.is_alive())
    assert [until_closed(client) for client in clients] == [b""] * 7


def test_a_stop_that_comes_before_the_start_is_not_lost():
    handler = signal.getsignal(signal.SIGTERM)
    settings = load(WebSettings, ["--web.listen-address=127.0.0.1:0"])
    server = build_web_server(settings)
    server.stop()
    server.run(None)
    assert signal.getsignal(signal.SIGTERM) is handler


def test_nothing_ticks_between_requests(serve):
    served = serve()
    served.connect(request()).recv(1000)
    status = Path(f"/proc/self/task/{served.thread.native_id}/status")
    wakeups = []

    def asleep_for_ten_looks():
        wakeups.append(re.search(r"^voluntary_ctxt_switches:\s*(\d+)", status.read_text(), re.M)[1])
        return wakeups.count(wakeups[-1]) >= 10

    wait_for(asleep_for_ten_looks, "the server's thread to stay asleep")


def test_one_connection_serves_many_requests(serve):
    client = serve().connect(request("/livez") * 3 + request("/metrics", "connection: close"))
    assert until_closed(client).count(b"HTTP/1.1 200") == 4
