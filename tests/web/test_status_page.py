"""The status page in real Chromium."""

import re
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from nvgpu_exporter import model as m
from nvgpu_exporter.health.actions import ACTIONS
from tests.support.browser import chromium, new_page
from tests.support.waiting import wait_for
from tests.web.security.configs import write_config
from tests.web.served import NODE

GIB = 2**30
OK = m.Verdict(m.Health.OK)
BUSY = m.Gpu(
    "GPU-0", 0, 0, "NVIDIA H100", verdict=OK, xids=(m.XidCount(31, 2, 1.0), m.XidCount(79, 0, 0.0)),
    readings={"utilization_ratio": 0.97, "memory_used_bytes": 61.5 * GIB, "memory_total_bytes": 80 * GIB,
              "power_watts": 612.4, "power_limit_watts": 700, "temperature_celsius": 71},
    workloads=(
        m.Workload(m.Owner("ada", "jupyter"), None, 1, 1 * GIB, 0.0),
        m.Workload(m.Owner("root", "python", "trainer", "ml", "llm-0"), None, 2, 60 * GIB, 0.97),
        m.Workload(m.Owner("left", "already"), None, 0),
    ),
    allocations=(m.Allocation("ml", "llm-0", "trainer"),),
)  # fmt: skip
SLICED = m.Gpu(
    "GPU-1", 1, 1, "NVIDIA A100", verdict=OK, readings={"mig_mode_enabled": 1, "power_watts": 100},
    mig_instances=(m.MigInstance(5, "1g.10gb", 1, {"memory_used_bytes": 2.5 * GIB, "memory_total_bytes": 10 * GIB}),),
    allocations=(m.Allocation("dev", "forgotten", "shell", 5),),
)  # fmt: skip
FELL_OFF = m.Problem("lost", "reboot_node", m.Health.FAILED, "The GPU fell off the bus.")
LOST = m.Gpu("GPU-2", 2, 2, "NVIDIA H100", m.Status.LOST, verdict=m.Verdict(m.Health.FAILED, (FELL_OFF,)))
THREE = replace(NODE, gpus=(BUSY, SLICED, LOST), sources={"processes": True})


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser, servers):
    def open_page(url, **options):
        page = servers.enter_context(new_page(browser, **options))
        page.clock.install()
        page.goto(url)
        expect(page.locator("#link")).to_have_text("Live")
        return page

    return open_page


def words(locator):
    return " ".join(locator.inner_text().split())


def hurry_until(page, selector, text):
    """Skips the pauses between refreshes."""
    wait_for(lambda: page.clock.fast_forward(2000) or text in words(page.locator(selector)), text)


def test_only_a_browser_at_the_root_gets_the_page(serve):
    served = serve()
    page = served.get("/", {"Accept": "text/html,*/*;q=0.8"})
    assert page.headers["content-type"] == "text/html; charset=utf-8"
    assert page.headers["content-security-policy"].startswith("default-src 'none'")
    assert served.source.max_ages == []
    for path, accept in [("/", "*/*"), ("/metrics", "text/html"), ("/?file=../routes.py", "*/*")]:
        assert served.get(path, {"Accept": accept}).body.startswith(b"nvidia_gpu_")


def test_each_gpu_has_a_card_and_nothing_comes_from_outside(serve, visit):
    served = serve(snapshot=THREE)
    page = visit(served.url)
    busy, sliced, lost = map(words, page.locator(".gpu").all())
    assert busy == (
        "GPU 0 NVIDIA H100 OK Utilization 97% Memory 61.5 / 80.0 GiB Power 612 / 700 W Temperature 71 °C USED BY "
        "ml/llm-0 trainer · root · python 60.0 GiB 97% busy ada jupyter 1.0 GiB idle Xid 31 × 2 GPU-0"  # noqa: RUF001
    )
    assert "see the slices" in sliced
    assert "#5 1g.10gb 2.5 GiB USED BY dev/forgotten shell · slice #5 allocated no process" in sliced
    assert lost == f"GPU 2 NVIDIA H100 Failed The GPU fell off the bus. {ACTIONS['reboot_node']} GPU-2"
    totals = words(page.locator("#totals"))
    assert totals.startswith("Health 1 failed 2 OK Utilization 97% 1 of 3 GPUs")
    assert totals.endswith("Power 712 W · 2 of 3 GPUs")
    assert words(page.locator("#notices")) == ""
    assert page.errors == []
    assert all(url.startswith(served.url + "/") for url in page.requested)


@pytest.mark.parametrize(
    "change",
    [
        {"sources": {"processes": False}},
        {"gpus": (BUSY, replace(SLICED, workloads=(m.Workload(m.Owner(pod="only-its-uid"), 5, 1),)))},
    ],
    ids=["unseen", "unnamed"],
)
def test_a_pod_is_not_called_idle_when_a_process_may_be_its_own(serve, visit, change):
    page = visit(serve(snapshot=replace(THREE, **change)).url)
    assert "allocated GPU-1" in words(page.locator(".gpu").nth(1))


def test_a_hidden_tab_pauses_and_keeps_no_old_verdict_in_its_title(serve, visit):
    served = serve(snapshot=THREE)
    page = visit(served.url)
    assert page.title().startswith("1 failed")
    page.evaluate("Object.defineProperty(document, 'hidden', {value: true, configurable: true})")
    hurry_until(page, "#link", "Paused")
    assert page.title() == f"Paused · {THREE.node} · nvgpu-exporter"
    page.evaluate("delete document.hidden; document.dispatchEvent(new Event('visibilitychange'))")
    hurry_until(page, "#link", "Live")
    assert page.title().startswith("1 failed")


def test_it_refreshes_and_a_missing_reading_is_a_gap(serve, visit):
    served = serve(snapshot=NODE)
    page = visit(served.url)
    for readings, shown in [({}, "not reported"), ({"power_watts": 70}, "70 W")]:
        served.source.current = replace(NODE, gpus=(replace(NODE.gpus[0], readings=readings),))
        hurry_until(page, ".power", shown)
    lines = [line.get_attribute("points") for line in page.locator(".power polyline").all()]
    before, after = (float(points.rpartition(",")[2]) for points in (lines[0], lines[-1]))
    assert (before, after) == (2, pytest.approx(28 - 26 * 70 / 250))


def test_a_silent_or_stopped_exporter_takes_its_numbers_with_it(serve, visit):
    served = serve(snapshot=THREE)
    page = visit(served.url)
    served.source.hang()
    hurry_until(page, "#notices", "Lost the exporter.")
    assert not re.search(r"612|97%|OK|llm-0", words(page.locator("main")))
    assert page.title().startswith("No connection")
    served.source.resume()
    hurry_until(page, "#gpus", "612 / 700 W")
    served.server.stop()
    hurry_until(page, "#notices", "Lost the exporter. It cannot be reached.")
    assert "612" not in words(page.locator("#gpus"))


def test_it_says_when_data_is_not_real_or_the_driver_is_away(serve, visit):
    served = serve(snapshot=replace(NODE, source="demo"))
    page = visit(served.url)
    assert words(page.locator("#notices")).startswith("Demo data.")
    down = m.Driver(m.DriverState.DOWN, cause="There is no library.", cure="Install the driver.")
    for change, said in [
        ({"source": "replay"}, "Replayed data."),
        ({"driver": down, "gpus": ()}, "The driver is down. There is no library. Install the driver."),
        ({"driver": m.Driver(m.DriverState.RELEASED)}, "The driver is released."),
        ({"gpus": ()}, "No GPUs."),
    ]:
        served.source.current = replace(NODE, **change)
        hurry_until(page, "#notices", said)


def test_names_are_only_text_and_long_ones_fit_a_phone(serve, visit):
    name = "<script>document.title='x'</script><img src=x onerror=alert(1)>" + "W" * 100
    owner = m.Workload(m.Owner(*[name] * 6), 1, 1, GIB, 0.5)
    problem = m.Problem(name, name, m.Health.DEGRADED, name)
    gpu = replace(SLICED, uuid=name, name=name, workloads=(owner,) * 7, verdict=m.Verdict(problem.health, (problem,)))
    page = visit(
        serve(snapshot=replace(THREE, node=name, gpus=(gpu, BUSY))).url, viewport={"width": 320, "height": 640}
    )
    assert page.locator("h2 small").first.inner_text() == name
    assert page.locator("main script, main img, h1 *").count() == 0
    assert "and 3 more" in words(page.locator(".gpu").first)
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    assert page.errors == []


def test_it_follows_light_and_dark_mode(serve, visit):
    page = visit(serve().url)

    def brightness(scheme):
        page.emulate_media(color_scheme=scheme)
        return int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])

    assert brightness("dark") < 50 < 200 < brightness("light")


@pytest.mark.parametrize("prefix", ["/gpu/node-1/", "/gpu/node-1"])
def test_it_works_behind_a_path_prefix(serve, visit, servers, prefix):
    served = serve()

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            inner = re.fullmatch(r"/gpu/node-1/?(.*)", self.path)
            answer = served.get(f"/{inner[1]}" if inner else "/api/none", {"Accept": self.headers["Accept"]})
            self.send_response(answer.status)
            for name in ("content-type", "content-security-policy"):
                self.send_header(name, answer.headers.get(name, ""))
            self.end_headers()
            self.wfile.write(answer.body)

    proxy = servers.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Proxy))
    threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
    servers.callback(proxy.shutdown)
    origin = f"http://127.0.0.1:{proxy.server_port}"
    page = visit(origin + prefix)
    assert words(page.locator(".power")) == "Power 250 W"
    assert page.get_by_role("link", name="Metrics").get_attribute("href") == f"{origin}/gpu/node-1/metrics"
    assert page.errors == []


def test_it_works_behind_a_password_and_an_operator_s_own_policy(serve, visit, tmp_path):
    headers = {"headers": {"Content-Security-Policy": "default-src 'self'"}}
    served = serve(config_file=write_config(tmp_path / "web.yml", users={"ada": "secret"}, http_server_config=headers))
    page = visit(served.url, http_credentials={"username": "ada", "password": "secret"})
    assert words(page.locator(".power")) == "Power 250 W"


def test_the_real_demo_shows_verdicts_slices_and_owners(start_exporter, visit):
    page = visit(start_exporter("--demo", "--demo.fault", "overheat:3").url)
    hurry_until(page, "#totals", "1 degraded 7 OK")
    assert words(page.locator(".gpu.degraded")).count(ACTIONS["check_cooling"]) == 1
    for shown in ("Demo data.", "MIG SLICES", "Slurm job"):
        hurry_until(page, "main", shown)
    assert page.errors == []
