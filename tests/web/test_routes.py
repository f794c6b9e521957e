import gzip
import threading
from dataclasses import replace

import pytest

from nvgpu_exporter.model import Driver, DriverState, Gpu, Status
from nvgpu_exporter.model.json import from_json
from nvgpu_exporter.web.rendering import MAX_FORMATS
from nvgpu_exporter.web.routes import LIVENESS_PATHS
from tests.support.waiting import wait_for
from tests.web.served import NODE, request, until_closed

METRICS = b"nvidia_gpu_power_watts 250.0\n"
CLOSE = "connection: close"


@pytest.mark.parametrize("path", ["/metrics", "/", "/metrics/", "/gpu/metrics?max_age=60", "/apiary", "/%ff"])
def test_any_path_gives_metrics_from_a_new_read(serve, path):
    served = serve()
    response = served.get(path, {"Accept": "application/openmetrics-text"})
    assert (response.status, response.body) == (200, METRICS)
    assert response.headers["content-type"] == "text/plain; version=0.0.4"
    assert served.source.max_ages == [0]
    assert [accept for accept, _ in served.renderings] == ["application/openmetrics-text"]


def test_the_next_scrape_shows_the_next_reading(serve):
    served = serve()
    assert served.get("/metrics").body == METRICS
    served.source.current = replace(NODE, gpus=(Gpu("GPU-0", 0, readings={"power_watts": 70.0}),))
    assert served.get("/metrics").body == b"nvidia_gpu_power_watts 70.0\n"


@pytest.mark.parametrize("path", ["/api/", "/api/v2/snapshot", "/favicon.ico"])
def test_unknown_api_paths_and_the_favicon_do_not_read_the_driver(serve, path):
    served = serve()
    assert served.get(path).status == 404
    assert served.source.max_ages == []


@pytest.mark.parametrize(
    ("offer", "compressed"),
    [("gzip", True), ("br, GZIP; q=0.5", True), ("gzip;q=1.0", True), ("gzip;q=0", False), ("gzip; q=0.0", False),
     ("identity", False), ("x-gzipped", False)],
)  # fmt: skip
def test_gzip_only_when_asked(serve, offer, compressed):
    response = serve().get("/metrics", {"Accept-Encoding": offer})
    assert response.headers["content-encoding"] == ("gzip" if compressed else None)
    assert (gzip.decompress(response.body) if compressed else response.body) == METRICS


def test_head_has_the_headers_and_no_body(serve):
    answer = until_closed(serve().connect(request("/metrics", CLOSE, method="HEAD")))
    assert answer.startswith(b"HTTP/1.1 200")
    assert f"content-length: {len(METRICS)}\r\n".encode() in answer
    assert answer.endswith(b"\r\n\r\n")


def test_other_methods_are_refused(serve):
    answer = until_closed(serve().connect(request("/metrics", CLOSE, method="DELETE")))
    assert answer.startswith(b"HTTP/1.1 405")
    assert b"allow: GET, HEAD" in answer


def test_healthz_follows_the_driver_and_not_the_gpus(serve):
    served = serve(snapshot=replace(NODE, gpus=(Gpu("GPU-0", 0, status=Status.LOST),)))

    def health():
        response = served.get("/healthz")
        return response.status, response.json()

    assert health() == (200, {"driver": "up"})
    served.source.current = replace(NODE, driver=Driver(DriverState.RELEASED))
    assert health() == (200, {"driver": "released"})
    why = {"reason": "library_not_found", "cause": "No library.", "cure": "Install the driver."}
    served.source.current = replace(NODE, driver=Driver(DriverState.DOWN, **why))
    assert health() == (503, {"driver": "down", **why})


def test_the_snapshot_is_served_as_json(serve):
    served = serve()
    response = served.get("/api/v1/snapshot")
    assert response.headers["content-type"] == "application/json"
    assert from_json(response.json()).gpus == NODE.gpus
    assert served.source.max_ages == [1.0]


def test_fifty_scrapes_of_a_hung_read_need_no_threads_and_share_one_rendering(serve):
    served = serve()
    served.source.hang()
    threads = threading.active_count()
    clients = [served.connect(request("/metrics", CLOSE)) for _ in range(50)]
    wait_for(lambda: len(served.source.max_ages) == 50)
    assert threading.active_count() <= threads
    assert [served.get(path).body for path in LIVENESS_PATHS] == [b"ok\n"] * 4

    served.source.resume()
    assert all(until_closed(client).endswith(METRICS) for client in clients)
    [(_, thread)] = served.renderings
    assert thread is not served.thread


def test_a_flood_of_different_accept_headers_costs_few_renderings(serve):
    served = serve()
    served.source.hang()
    clients = [served.connect(request("/metrics", CLOSE, f"accept: text/{n}")) for n in range(100)]
    wait_for(lambda: len(served.source.max_ages) == 100)
    served.may_render.clear()  # a rendering that ends makes room for another format
    served.source.resume()
    wait_for(lambda: served.renderings)
    served.get("/livez")
    served.may_render.set()
    assert all(until_closed(client).endswith(METRICS) for client in clients)
    assert len(served.renderings) == MAX_FORMATS + 1


def test_a_scrape_never_gets_a_rendering_that_began_before_its_read(serve):
    served = serve()
    served.may_render.clear()
    first = served.connect(request("/metrics", CLOSE))
    wait_for(lambda: served.renderings)
    served.source.current = replace(NODE, gpus=(Gpu("GPU-0", 0, readings={"power_watts": 70.0}),))
    later = [served.connect(request("/metrics", CLOSE)) for _ in range(20)]
    wait_for(lambda: len(served.source.max_ages) == 21)
    served.get("/livez")
    served.may_render.set()
    assert until_closed(first).endswith(METRICS)
    assert all(until_closed(client).endswith(b" 70.0\n") for client in later)
    assert len(served.renderings) == 2


def test_a_failed_rendering_is_a_500_and_the_next_scrape_works(serve):
    served = serve(snapshot=replace(NODE, gpus=()))
    assert served.get("/metrics").status == 500
    served.source.current = NODE
    assert served.get("/metrics").body == METRICS
