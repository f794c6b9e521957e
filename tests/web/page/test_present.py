"""The status page in real Chromium."""

import re
import threading
import time
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from nvgpu_exporter import model as m
from nvgpu_exporter.health.actions import ACTIONS, advice, verdict_of
from nvgpu_exporter.health.availability import availability, node_obstacle
from nvgpu_exporter.model.raw import driver_down
from tests.web.page.looking import PHONE, books, check_legibility, hurry_until, words
from tests.web.security.configs import write_config
from tests.web.served import NODE

GIB = 2**30
OK = m.Verdict(m.Health.OK)
BUSY = m.Gpu(
    "GPU-0", 0, 0, "NVIDIA H100", verdict=OK,
    xids=(m.XidCount(31, 2, time.time() - 3 * 3600 + 900), m.XidCount(79, 0, 0.0)),
    readings={"utilization_ratio": 0.97, "memory_used_bytes": 61.5 * GIB, "memory_total_bytes": 80 * GIB,
              "power_watts": 612.4, "power_limit_watts": 700, "temperature_celsius": 71},
    workloads=(
        m.Workload(m.Owner("ada", "jupyter"), None, 1, 1 * GIB, 0.0,
                   tenant=2, working=False, idle_duration_seconds=3 * 3600),
        m.Workload(m.Owner("root", "python", "trainer", "ml", "llm-0"), None, 2, 60 * GIB, 0.97,
                   tenant=1, working=True),
        m.Workload(m.Owner("left", "already"), None, 0),
    ),
    allocations=(m.Allocation("ml", "llm-0", "trainer", tenant=1, working=True),),
)  # fmt: skip
SLICED = m.Gpu(
    "GPU-1", 1, 1, "NVIDIA A100", verdict=OK, readings={"mig_mode_enabled": 1, "power_watts": 100},
    mig_instances=(m.MigInstance(5, "1g.10gb", 1, {"memory_used_bytes": 2.5 * GIB, "memory_total_bytes": 10 * GIB}),),
    allocations=(m.Allocation("dev", "forgotten", "shell", 5, tenant=1, working=False, is_unused=True),),
)  # fmt: skip
FELL_OFF = m.Problem("lost", "reboot_node", m.Health.FAILED, "The GPU fell off the bus.")
LOST = m.Gpu("GPU-2", 2, 2, "NVIDIA H100", m.Status.LOST, verdict=verdict_of([FELL_OFF]))


def node(*gpus, **more):
    """A snapshot in which the exporter has decided what is free."""
    obstacle = node_obstacle(more.get("verdict"), [gpu.verdict for gpu in gpus])
    decided = (replace(gpu, availability=availability(gpu, gpu.verdict, obstacle)) for gpu in gpus)
    return replace(NODE, gpus=tuple(decided), **more)


THREE = node(BUSY, SLICED, LOST)


def test_only_a_browser_at_the_root_gets_the_page(serve):
    served = serve()
    page = served.get("/", {"Accept": "text/html,*/*;q=0.8"})
    assert page.headers["content-type"] == "text/html; charset=utf-8"
    assert page.headers["content-security-policy"].startswith("default-src 'none'")
    assert served.source.max_ages == []
    for path, accept in [("/", "*/*"), ("/metrics", "text/html"), ("/?file=../routes.py", "*/*")]:
        assert served.get(path, {"Accept": accept}).body.startswith(b"nvidia_gpu_")


def test_each_gpu_has_a_panel_and_nothing_comes_from_outside(serve, visit):
    served = serve(snapshot=THREE, books=books())
    page = visit(served.url)
    busy, sliced, lost = map(words, page.locator(".gpu").all())
    assert busy == (
        "GPU 0 NVIDIA H100 OK Utilization 97% Memory 61.5 / 80.0 GiB Power 612 / 700 W Temperature 71 °C USED BY "
        "ml/llm-0 trainer · root · python 60.0 GiB 97% busy ada jupyter 1.0 GiB idle for 3 h "
        "Not for new jobs: the node needs a reboot. "
        "XID ERRORS Xid 31 GPU memory page fault 3 h ago 2 times in all History GPU-0"
    )
    assert "#5 1g.10gb unusable 2.5 / 10.0 GiB dev/forgotten shell allocated no process" in sliced
    assert lost.startswith(f"GPU 2 NVIDIA H100 Failed The GPU fell off the bus. {ACTIONS['reboot_node']} DRAIN OR WARN")
    totals = words(page.locator("#totals"))
    assert totals.startswith("Health 1 failed 2 OK Free None the node needs a reboot Utilization 97% 1 of 3 GPUs")
    assert totals.endswith("Power 712 W 2 of 3 GPUs")
    assert page.errors == []
    assert all(url.startswith(served.url + "/") for url in page.requested)


def test_the_page_only_shows_what_the_exporter_says_of_a_tenants_work(serve, visit):
    workloads = (
        m.Workload(m.Owner("hung"), None, 1, GIB, 1.0, tenant=1, working=False, spinning=True),
        m.Workload(m.Owner("video"), None, 1, GIB, 0.0, tenant=2, working=True),
    )
    gpu = replace(BUSY, workloads=workloads, allocations=(m.Allocation("ml", "unseen", tenant=3),))
    page = visit(serve(snapshot=replace(THREE, gpus=(gpu,))).url)
    assert "hung 1.0 GiB spinning video 1.0 GiB working ml/unseen allocated XID" in words(page.locator(".gpu"))


def test_unified_memory_is_shown_as_the_hosts(serve, visit):
    readings = {"memory_unified": 1, "host_memory_available_bytes": 90 * GIB, "host_memory_total_bytes": 120 * GIB}
    page = visit(serve(snapshot=replace(THREE, gpus=(replace(BUSY, readings=readings),))).url)
    assert "Free host memory 90.0 / 120" in words(page.locator(".gpu"))
    assert words(page.locator("main")).lower().count("free host memory 90.0") == 2


def test_a_hidden_tab_pauses_and_comes_back_with_no_old_number(serve, visit):
    served = serve(snapshot=THREE)
    page = visit(served.url)
    page.evaluate("Object.defineProperty(document, 'hidden', {value: true, configurable: true})")
    hurry_until(page, "#link", "Paused")
    assert page.title() == f"Paused · {THREE.node} · nvgpu-exporter"
    served.source.hang()
    page.evaluate("delete document.hidden; document.dispatchEvent(new Event('visibilitychange'))")
    expect(page.locator("#link")).to_have_text("Reading…")
    assert not re.search(r"612|97%|OK|llm-0", words(page.locator("main")))
    served.source.resume()
    hurry_until(page, "#link", "Live")
    assert page.title().startswith("1 failed")


def test_a_read_that_takes_eight_seconds_is_no_lost_connection(serve, visit):
    served = serve(snapshot=THREE)
    page = visit(served.url)
    served.source.hang()
    page.evaluate("""() => { window.titles = [];
        new MutationObserver(() => titles.push(document.title.split(" · ")[0]))
            .observe(document.querySelector("title"), {childList: true}); }""")
    with page.expect_request("**/snapshot"):
        page.clock.fast_forward(2000)
    with page.expect_response("**/livez"):
        page.clock.fast_forward(8000)
    assert words(page.locator("#link")).startswith("Waiting · as of ")
    served.source.resume()
    expect(page.locator("#link")).to_have_text("Live")
    assert set(page.evaluate("titles")) == {"1 failed: GPU 2"}


def test_it_refreshes_and_a_missing_reading_is_a_gap(serve, visit):
    served = serve(snapshot=NODE)
    page = visit(served.url)
    for readings, shown in [({}, "not reported"), ({"power_watts": 70}, "70 W")]:
        served.source.current = replace(NODE, gpus=(replace(NODE.gpus[0], readings=readings),))
        hurry_until(page, ".gauge.power", shown)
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
    assert words(page.locator("#source")).startswith("Demo data.")
    down = driver_down("library_not_found", "there is no library", "install the driver")
    either = driver_down("library_not_found", "there is no library", "install it", "pass --demo")
    released = m.Driver(m.DriverState.RELEASED, released_until_seconds=time.time() + 3 * 3600 + 900)
    for change, said in [
        ({"source": "replay"}, "Replayed data."),
        ({"driver": down}, "The driver is down. The cause is that there is no library. Install the driver."),
        ({"driver": either}, "no library. Do one of these: Install it. Pass --demo."),
        ({"driver": down._replace(reason="starting")}, "The driver is starting."),
        ({"driver": released}, "in 3 h. To end the release now, send the exporter SIGUSR2."),
        ({}, "No GPUs."),
    ]:
        served.source.current = replace(NODE, gpus=(), **change)
        hurry_until(page, "main", said)
        assert words(page.locator("#link")) == "No readings"


def test_names_are_only_text_and_long_ones_fit_a_phone(serve, visit):
    name = "<script>document.title='x'</script><img src=x onerror=alert(1)>" + "W" * 100
    owner = m.Workload(m.Owner(*[name] * 6), 1, 1, GIB, 0.5)
    problem = m.Problem(name, name, m.Health.DEGRADED, name, (owner.owner,))
    event = m.Event(1, 0.0, m.EventKind.XID, name, name + "2", victims=(owner.owner,))
    gpu = replace(SLICED, uuid=name, name=name, workloads=(owner,) * 7, verdict=verdict_of([problem]))
    page = visit(
        serve(snapshot=replace(THREE, node=name, gpus=(gpu, BUSY), events=(event,)), books=books()).url,
        viewport={"width": 320, "height": 640},
    )
    assert page.locator("h2 small").first.inner_text() == name
    assert page.locator("main script, main img, h1 *").count() == 0
    assert "and 2 more" in words(page.locator(".gpu").first)
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    assert page.errors == []


def empty(index, **more):
    more = {"verdict": OK, "readings": {"memory_used_bytes": 42 * 2**20, "memory_total_bytes": 80 * GIB}} | more
    return m.Gpu(f"GPU-{index}", index, index, "NVIDIA H100", **more)


def verdict(*problems):
    return verdict_of(problems)


JOB = m.Owner("ada", "python", slurm_job="42")
HOT = m.Problem("too_hot", "check_cooling", m.Health.DEGRADED, "The GPU is at 91 °C.")
XID_13 = m.Problem("xid_13", "check_app", m.Health.OK, "Xid 13: graphics engine exception.")
STALLED = m.Problem("driver_stalled", "check_logs", m.Health.DEGRADED, "The driver has stalled.")
SLICES = empty(
    1,
    mig_instances=tuple(m.MigInstance(number, "1g.10gb", 1, {"memory_total_bytes": 10 * GIB}) for number in range(4)),
    mig_devices=(m.MigDevice("MIG-3", 3, 0, "1g.10gb"),),
    workloads=(m.Workload(m.Owner(namespace="ml", pod="two"), 0, 1, tenant=1),),
    allocations=(
        m.Allocation("ml", "two", "", 0, tenant=1),
        m.Allocation("ml", "two", "", 1, tenant=2, working=False, is_unused=True),
        m.Allocation("", "", "", 2, tenant=3, working=False, is_unused=True),
    ),
)
EVENTS = (
    m.Event(1, 0.0, m.EventKind.BOOT, "The node booted."),
    m.Event(2, 9.0, m.EventKind.PROBLEM, "It fell off.", "GPU-7", 7, health=m.Health.FAILED, victims=(JOB,)),
)
SICK = node(
    BUSY,
    SLICES,
    empty(2, verdict=verdict(XID_13)),
    *(empty(index, verdict=verdict(HOT)) for index in (3, 4)),
    empty(5, verdict=None, no_verdict_reason="The readings came too late."),
    empty(6),
    replace(LOST, uuid="GPU-7", index=7, verdict=verdict(replace(FELL_OFF, victims=(JOB,))), occupants=(JOB,)),
    events=tuple(replace(event, id=number) for number, event in enumerate(EVENTS * 5)),
)


@pytest.mark.parametrize(("width", "height"), [(1280, 800), (375, 667)])
def test_the_first_screen_says_what_is_broken_and_leads_there(serve, visit, width, height):
    page = visit(serve(snapshot=SICK).url, viewport={"width": width, "height": height})
    assert page.title() == "1 failed: GPU 7 · node-1 · nvgpu-exporter"
    assert list(map(words, page.locator(".sick").all())) == [
        f"GPU 7 Failed The GPU fell off the bus. {ACTIONS['reboot_node']} Affected: job 42 (ada).",
        f"GPU 3 GPU 4 Degraded The GPU is at 91 °C. {ACTIONS['check_cooling']}",
        "GPU 5 No verdict The readings came too late.",
    ]
    expect(page.locator(".free")).to_be_in_viewport(ratio=1)
    expect(page.locator(".sick").last).to_be_in_viewport(ratio=1)
    page.locator(".sick a").first.click()
    expect(page.locator(".gpu.failed")).to_be_in_viewport(ratio=0.99)
    assert "DRAIN OR WARN job 42 (ada)" in words(page.locator(".gpu.failed"))
    assert page.locator(".gpu").nth(2).locator(".problem").get_attribute("class") == "problem unknown"


def test_events_are_newest_first_and_a_fault_has_one_row(serve, visit):
    boot, problem = EVENTS
    others = (m.Owner("root", "python", "main", "ml", "llm-0"), m.Owner("root", container="db"), m.Owner("bob"))
    xid = replace(problem, id=3, kind=m.EventKind.XID, timestamp_seconds=8.0)
    found_late = replace(xid, id=4, timestamp_seconds=4.0, detail="Xid 13.", victims=others)
    served = serve(snapshot=replace(NODE, gpus=(empty(0),), events=(boot, xid, problem, found_late)))
    page = visit(served.url)
    hurry_until(page, "#events", "(ada). Jan")  # with no books, no link to the minutes before
    assert [words(row).partition("M ")[2] for row in page.locator(".event").all()] == [
        "Former GPU 7 It fell off. Affected: job 42 (ada).",
        "Former GPU 7 Xid 13. Affected: pod ml/llm-0, container db, user bob.",
        "Node The node booted.",
    ]
    served.source.current = replace(served.source.current, gpus=(), driver=m.Driver(m.DriverState.RELEASED))
    hurry_until(page, "#notices", "released")
    assert page.locator(".event strong").all_inner_texts() == ["GPU 7", "GPU 7", "Node"]


def test_a_failure_stays_in_sight_and_older_events_can_be_reached(serve, visit):
    noise = [m.Event(number, number, m.EventKind.DRIVER, f"Noise {number}.") for number in range(10, 80)]
    snapshot = node(empty(0), events=(EVENTS[1], *noise[-49:]))
    page = visit(serve(snapshot=snapshot, events=(*EVENTS, *noise)).url + "/#events", viewport=PHONE)
    expect(page.locator("#events h2")).to_be_in_viewport()
    assert "Noise 72. EARLIER FAILURES" in words(page.locator("#events"))
    assert "It fell off." in words(page.locator(".event").last)
    for count in (58 + 1, 72):
        page.get_by_text("Show older events").click()
        expect(page.locator(".event")).to_have_count(count)
    assert words(page.locator("#events")).endswith("The node booted.")


def test_the_steps_are_the_exporters_and_each_problem_says_since_when(serve, visit):
    hot = replace(HOT, since_seconds=3600.0, victims=(JOB,))
    reset = m.Problem("xid_119", "reset_gpu", m.Health.FAILED, "GSP timed out.", (JOB,), 7200.0, since_is_exact=True)
    gpu = empty(0, verdict=verdict_of([hot, reset], gpu="0"), occupants=(m.Owner("bob"),))
    page = visit(serve(snapshot=node(gpu)).url, timezone_id="UTC", locale="en-GB")
    assert words(page.locator(".sick")) == (
        f"GPU 0 Failed GSP timed out. Since 1 Jan 1970, 2:00. {advice('reset_gpu', gpu='0')} "
        f"The GPU is at 91 °C. First noticed at 1 Jan 1970, 1:00. {ACTIONS['check_cooling']} "
        "Affected: job 42 (ada). Drain or warn: user bob."
    )


def test_it_says_what_it_cannot_see_and_what_it_hides(serve, visit):
    snapshot = node(empty(0), blind_spots=("The kernel log cannot be read.",), hidden_labels=("user", "command"))
    page = visit(serve(snapshot=snapshot).url, viewport=PHONE)
    blind, hidden = map(words, page.locator("#notices p").all())
    assert blind == "The kernel log cannot be read."
    assert "log in, or start the exporter with --workloads.labels user,command," in hidden
    for width in range(320, 400, 10):
        page.set_viewport_size({"width": width, "height": 667})
        assert page.get_by_text("--workloads.labels").evaluate("flag => flag.getClientRects().length") == 1


def test_the_keyboards_focus_stays_with_its_gpu_at_a_refresh(serve, visit):
    hot = [empty(index, verdict=verdict(replace(HOT, detail=f"At 9{index} °C."))) for index in range(3)]
    served = serve(snapshot=node(empty(0), hot[1], empty(2)))
    page = visit(served.url)
    page.locator(".sick a").focus()
    for gpus, tile, focused in [(hot, "3 degraded", ["GPU 1"]), ((hot[0], empty(1), hot[2]), "2 degraded", [])]:
        served.source.current = node(*gpus)
        hurry_until(page, "#totals", tile)
        assert page.locator(":focus").all_inner_texts() == focused


def test_a_problem_of_the_node_comes_first_and_blames_no_gpu(serve, visit):
    unread = empty(0, status=m.Status.UNREAD, verdict=None, readings={}, owners_known=False)
    page = visit(serve(snapshot=node(unread, verdict=verdict(STALLED))).url)
    assert words(page.locator(".notice").first).startswith("The node is degraded. The driver has stalled.")
    assert words(page.locator("#totals")).startswith("Health Node degraded 1 with no verdict Free Unknown")
    assert page.title().startswith("Node degraded")


def test_each_gpu_and_slice_is_free_held_or_unknown(serve, visit):
    page = visit(
        serve(snapshot=node(empty(0), SLICES, empty(2, owners_known=False), empty(3, verdict=verdict(HOT)))).url
    )
    assert "Free 1 GPU, 1 slice 1 unknown GPU 0 1g.10gb on GPU 1 Utilization" in words(page.locator("#totals"))
    whole, _, unknown, hot = map(words, page.locator(".gpu").all())
    assert whole.startswith("GPU 0 NVIDIA H100 Free OK") and "Memory 42 MiB / 80.0 GiB" in whole
    assert "Not known to be free: it cannot be seen who uses it." in unknown and "Free" not in unknown
    assert "Not for new jobs: the GPU is degraded." in hot and "Free" not in hot
    assert list(map(words, page.locator(".slice").all())) == [
        "#0 1g.10gb held 10.0 GiB ml/two",
        "#1 1g.10gb held 10.0 GiB ml/two allocated no process",
        "#2 1g.10gb held 10.0 GiB Unnamed owner allocated no process",
        "#3 1g.10gb Free 10.0 GiB MIG-3",
    ]
    for link, number in (("see the slices", "#0"), ("1g.10gb on GPU 1", "#3")):
        page.get_by_role("link", name=link).click()
        assert words(page.locator(":target")).startswith(number)


def test_every_owner_can_be_seen_and_the_busy_one_comes_first(serve, visit):
    idle = [m.Workload(m.Owner(f"idle-{number}"), None, 1, 9 * GIB, 0.0) for number in range(6)]
    crowded = empty(0, workloads=(*idle, m.Workload(m.Owner("busy"), None, 1, GIB, 0.9)))
    served = serve(snapshot=replace(NODE, gpus=(crowded,)))
    page = visit(served.url)
    assert "USED BY busy" in words(page.locator(".gpu")) and "idle-5" not in words(page.locator(".gpu"))
    page.get_by_text("and 2 more").click()
    served.source.current = replace(NODE, gpus=(replace(crowded, name="refreshed"),))
    hurry_until(page, ".gpu", "refreshed")
    assert "idle-5" in words(page.locator(".gpu"))


def test_a_gpu_that_is_gone_is_told_from_the_one_that_has_its_index(serve, visit):
    gone = replace(LOST, status=m.Status.GONE)
    page = visit(serve(snapshot=replace(NODE, gpus=(gone, replace(empty(2), uuid="GPU-3")))).url)
    assert list(map(words, page.locator(".gpu h2").all())) == ["Former GPU 2 NVIDIA H100", "GPU 2 NVIDIA H100"]
    assert page.title().startswith("1 failed: Former GPU 2")


def test_text_is_readable_and_links_have_room_for_a_finger(serve, visit):
    served = serve(snapshot=replace(SICK, source="demo"))
    page = visit(served.url, viewport={"width": 375, "height": 667})
    for snapshot, state in ((served.source.current, "Free None"), (node(*SICK.gpus[:7]), "on GPU 1")):
        served.source.current = snapshot
        hurry_until(page, "#totals", state)
        check_legibility(page)


def test_it_follows_light_and_dark_mode(serve, visit):
    page = visit(serve().url)

    def brightness(scheme):
        page.emulate_media(color_scheme=scheme)
        return int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])

    assert brightness("dark") < 50 < 200 < brightness("light")


@pytest.mark.parametrize("prefix", ["/gpu/node-1/", "/gpu/node-1"])
def test_it_works_behind_a_path_prefix(serve, visit, servers, prefix):
    served = serve(books=books())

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
    assert words(page.locator(".gauge.power")) == "Power 250 W"
    assert page.get_by_role("link", name="Metrics").get_attribute("href") == f"{origin}/gpu/node-1/metrics"
    assert page.errors == []


def test_it_works_behind_a_password_and_an_operator_s_own_policy(serve, visit, tmp_path):
    headers = {"headers": {"Content-Security-Policy": "default-src 'self'"}}
    served = serve(config_file=write_config(tmp_path / "web.yml", users={"ada": "secret"}, http_server_config=headers))
    page = visit(served.url, http_credentials={"username": "ada", "password": "secret"})
    assert words(page.locator(".gauge.power")) == "Power 250 W"
