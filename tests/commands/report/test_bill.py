"""Bills in the cases that go wrong elsewhere. Each case is a cluster of its own in one real Prometheus."""

import csv
import io
import json
import threading
from datetime import timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.request import Request, urlopen

import pytest
from pytest import approx

from grafana.source.totals import NEW_JOULES, NEW_SECONDS
from nvgpu_exporter.commands.report.bill import Bill, BillRequest
from nvgpu_exporter.commands.report.bill_formats import bill_table
from nvgpu_exporter.commands.report.counters import ENERGY, HELD, GpuUsage
from nvgpu_exporter.commands.report.periods import Period
from nvgpu_exporter.commands.report.prices import Prices
from nvgpu_exporter.commands.report.queries import Selection
from nvgpu_exporter.commands.table import Screen, plain_text
from tests.commands.report.cluster import DAY, H100, HOUR, Job, Node, Scrape
from tests.commands.report.command import report
from tests.grafana.history import START, prometheus_with
from tests.grafana.viewer import View

FORMULAS = ["=1+1", "+SUM(A1)", "-2+3", "@cmd", "  =1", "\t=1", "a;=1+1", '=HYPERLINK("x","y")', "ada\n=1+1"]
ADA, BOB = {"user": "ada"}, {"user": "bob"}


def node(cluster, jobs, *scraped, name=None, interval=60, labels=None, **options):
    scrapes = [Scrape(start, end, {"cluster": cluster, **(labels or {})}, interval) for start, end in scraped]
    return Node(
        name or cluster, jobs, scrapes or node(cluster, [], (-HOUR, 11 * HOUR), labels=labels).scrapes, **options
    )


def pod(namespace, name="work"):
    return {"user": "root", "namespace": namespace, "pod": name}


def mixed():
    return [
        Job(0, 0, 10 * HOUR, pod("training"), busy=1, watts=700, allocated=True),
        Job(1, 0, 4 * HOUR, pod("hoarding"), allocated=True, opened=False),
        Job(2, 0, 2 * HOUR, ADA, busy=0.5, watts=100),
    ]


def samples():
    monitoring = {"namespace": "monitoring", "pod": "exporter-x7", "container": "exporter"}
    neighbours = [Job(0, 0, HOUR, pod("monitoring")), Job(1, 0, 2 * HOUR, ADA), Job(2, 0, 3 * HOUR, pod("ml"))]
    renamed = node("renamed", neighbours, name="renamed", labels=monitoring)
    renamed.scrapes[0].honor_labels = False
    gap = (0, 20 * HOUR), (52 * HOUR, 3 * DAY)
    nodes = [
        node("retention", [Job(0, -40 * DAY, 31 * DAY, ADA)], (20 * DAY, 30 * DAY), interval=300),
        node("outage", [Job(0, 0, 3 * DAY, ADA), Job(1, 30 * HOUR, 31 * HOUR, BOB)], *gap),
        node("one-node-down", [Job(0, 0, 10 * HOUR, ADA)], name="up"),
        node("one-node-down", [Job(0, 0, 2 * HOUR, BOB)], (0, 4 * HOUR), name="down"),
        node("mixed", mixed()),
        node("mixed", [Job(0, 0, HOUR, BOB, busy=0.25)], name="small", model="NVIDIA A10"),
        node("released", mixed(), dropped=("allocation",)),
        node("allow-list", mixed(), dropped=("allocation_unused",)),
        node("allow-list-restart", mixed(), dropped=("allocation_unused",), restarts=(HOUR + 1,)),
        node("unmeasured", [Job(0, 0, 3 * HOUR, ADA, busy=None, watts=None), Job(1, 0, HOUR, BOB)]),
        node("formulas", [Job(gpu, 0, HOUR, {"user": user}) for gpu, user in enumerate(FORMULAS)]),
        node("filled-in", neighbours, labels=monitoring),
        renamed,
        # Enough GPUs that the days around their restart are split, and not downloaded whole.
        node("rollout", [Job(gpu, 0, 10 * HOUR, ADA) for gpu in range(80)], restarts=(5 * HOUR + 1,)),
    ]
    yield from (sample for each in nodes for sample in each.samples())
    for name, labels, points in node("energy-jump", [Job(0, 0, 10 * HOUR, ADA)]).samples():
        yield name, labels, [(now, value + 9e8 * ("joules" in name and now > HOUR)) for now, value in points]
    for name, labels, points in node("late-energy", [Job(0, -9 * DAY, 10 * HOUR, ADA)]).samples():
        yield name, labels, [(now, value) for now, value in points if "joules" not in name or now >= 5 * HOUR]
    unlisted = node("unlisted", [])
    yield from unlisted.samples()
    for gpu in (0, 1):
        yield from unlisted.gauge("owners_known", unlisted.gpu_labels(gpu), 0, end=4 * HOUR - 1)
        yield from unlisted.gauge("owners_known", unlisted.gpu_labels(gpu), 1, start=4 * HOUR)
    # A new pod at the same address, whose counter ends just below where the old one did.
    same_address = node("new-pod", [Job(0, 0, 4 * HOUR, ADA)], restarts=(2 * HOUR + 90,))
    same_address.scrapes = [
        Scrape(0, 2 * HOUR + 60, {"cluster": "new-pod", "revision": "1"}),
        Scrape(2 * HOUR + 120, 11 * HOUR, {"cluster": "new-pod", "revision": "2"}),
    ]
    yield from same_address.samples()


@pytest.fixture(scope="module")
def prometheus():
    with prometheus_with(samples()) as server:
        yield server


@pytest.fixture
def bill(prometheus):
    def ask(cluster, *flags, start=0, end=11 * HOUR, form="json"):
        flags = flags if any(str(flag).startswith(("--by", "--teams")) for flag in flags) else ("--by=user", *flags)
        return report(prometheus, f"--where=cluster={cluster}", f"--format={form}", *flags, start=start, end=end)

    return ask


def column(printed, name="gpu_hours"):
    return {key: row[name] for key, row in printed.rows().items()}


def test_a_range_longer_than_the_retention_bills_only_what_is_stored(bill):
    printed = bill("retention", end=30 * DAY)
    assert column(printed) == approx({"ada": 240})
    assert printed.json()["gaps"] == [{"from": "2025-06-15T16:00:00+00:00", "to": "2025-07-05T15:55:00+00:00"}]
    assert "no data for 20 d of 30 d: 2025-06-15 16:00 to 2025-07-05 15:55" in printed.json()["notes"][0]


def test_the_dashboard_agrees_about_a_short_retention(prometheus):
    dashboard = View(prometheus, "workloads", START + 30 * DAY, range_seconds=30 * DAY, node="retention")
    assert (dashboard.stat("GPU-hours"), dashboard.stat("Energy")) == approx((240, 96), rel=0.001)
    assert dashboard.stat("No data for") == approx(20 * DAY, abs=300)
    assert (HELD.largest_first_value, ENERGY.largest_first_value) == (NEW_SECONDS, NEW_JOULES)


def test_a_counter_that_went_on_through_an_outage_is_billed_and_a_job_inside_it_is_not(bill):
    printed = bill("outage", end=3 * DAY)
    assert column(printed) == approx({"ada": 72})
    assert [note.partition(":")[0] for note in printed.json()["notes"]] == ["There is no data for 1 d 8 h of 3 d"]


def test_use_during_an_outage_that_began_before_the_range_is_not_billed(bill):
    assert column(bill("outage", start=24 * HOUR, end=3 * DAY)) == approx({"ada": 20})


def test_the_future_is_not_missing_data(bill, monkeypatch):
    monkeypatch.setattr("nvgpu_exporter.commands.report.time", SimpleNamespace(time=lambda: START + 3 * HOUR))
    printed = bill("one-node-down", end=30 * DAY)
    assert column(printed) == approx({"ada": 3, "bob": 2})
    assert printed.json()["notes"] == ["The range has not ended. This is the use up to 2025-06-15 19:00."]


def test_a_node_without_data_is_named(bill):
    found = bill("one-node-down").json()
    assert (found["gaps"], found["missing_seconds_by_node"]) == ([], {"down": approx(7 * HOUR, abs=300)})


def test_unknown_owners_are_not_called_nobody(bill):
    assert bill("unlisted").json()["unknown_owner_gpu_hours"] == approx(8, abs=0.2)
    page = bill("unlisted", form="table").out
    assert "Nobody is known to have held a GPU." in page and "GPU-hours, on unlisted:9445." in page
    assert bill("unlisted", start=5 * HOUR, form="table").out.endswith("\nNobody held a GPU.\n")


def test_a_range_without_any_data_is_no_empty_bill(bill):
    printed = bill("mixed", start=-9 * DAY, end=-8 * DAY, form="csv")
    assert (printed.status, printed.out.count("\n")) == (1, 1)
    assert "There is no data for this range" in printed.err


def test_a_gpu_that_was_given_and_never_opened_is_the_worst_waste(bill):
    rows = list(csv.reader(io.StringIO(bill("mixed", "--by=namespace,user", "--price=2", form="csv").out)))
    assert rows[0] == ["namespace", "user", "gpu_hours", "busy_gpu_hours", "wasted_gpu_hours", "kwh", "cost"]
    assert [[*row[:2], *map(float, row[2:])] for row in rows[1:]] == [
        ["hoarding", "", 4, 0, 4, 0.28, 8],
        ["", "ada", 2, 1, 1, 0.2, 4],
        ["", "bob", 1, 0.25, 0.75, 0.4, 2],
        ["training", "root", 10, 10, 0, 7, 20],
    ]


def test_the_released_exporter_knows_only_opened_gpus(bill):
    assert column(bill("released", "--by=namespace")) == {"": 2, "training": 10}


@pytest.mark.parametrize("cluster", ["allow-list", "allow-list-restart"])
def test_without_the_unused_counter_the_allocation_gives_the_waste(bill, cluster):
    printed = bill(cluster, "--by=namespace")
    assert column(printed) == approx({"hoarding": 4, "": 2, "training": 10}, abs=0.001)
    assert column(printed, "wasted_gpu_hours") == approx({"hoarding": 4, "": 1, "training": 0}, abs=0.001)


@pytest.mark.parametrize("cluster", ["filled-in", "renamed"])
def test_the_exporters_own_pod_is_billed_nothing(bill, cluster):
    assert column(bill(cluster, "--by=namespace")) == {"monitoring": 1, "": 2, "ml": 3}
    assert column(bill(cluster, "--by=pod,container")) == {("work", ""): 4, ("", ""): 2}


def test_a_restart_of_many_gpus(bill):
    assert column(bill("rollout", end=3 * DAY)) == approx({"ada": 800}, rel=0.0001)


def test_a_restart_that_also_changes_a_label(bill):
    assert column(bill("new-pod")) == approx({"ada": 4}, abs=0.01)


def test_an_impossible_jump_in_energy_is_not_billed(bill):
    assert column(bill("energy-jump"), "kwh") == approx({"ada": 4}, abs=0.01)


def test_a_counter_that_is_stored_from_later_than_the_others(bill):
    assert column(bill("late-energy"), "kwh") == approx({"ada": 2})


def test_what_was_not_measured_is_empty_and_not_zero(bill):
    printed = bill("unmeasured", form="csv")
    assert printed.out.splitlines()[1:] == ["bob,1.0,0.75,0.25,0.4,", "ada,3.0,,,,"]
    assert "3.0 GPU-hours are neither busy nor wasted" in printed.err
    assert "The energy of 3.0 GPU-hours is unknown" in printed.err


def test_grouping_by_node_model_and_target_labels(bill):
    assert column(bill("mixed", "--by=node,model,cluster")) == {
        ("mixed", H100, "mixed"): 16,
        ("small", "NVIDIA A10", "mixed"): 1,
    }


def test_prices_by_model_and_teams(bill, tmp_path):
    (tmp_path / "teams.csv").write_text("namespace,user,team\n*ing,,Models\n,ada,Research\n,root,Admins\n")
    prices = ["--price=H100=4", "--price=A10=1", "--price.kwh=0.5"]
    printed = bill("mixed", f"--teams={tmp_path}/teams.csv", *prices)
    assert column(printed, "cost") == approx({"Models": 14 * 4 + 7.28 / 2, "Research": 8.1, "": 1.2})
    assert printed.json()["notes"] == ["These are in no team: user bob."]


def test_the_table(bill):
    assert bill("mixed", "--by=namespace", "--price=100", "--timezone=Europe/Berlin", form="table").out == (
        "GPU use from 2025-06-15 18:00 to 2025-06-16 05:00 (Europe/Berlin)\n"
        "\n"
        "NAMESPACE  GPU-HOURS  BUSY  WASTED  WASTED %  KWH      COST\n"
        "hoarding         4.0   0.0     4.0      100%  0.3    400.00\n"
        "-                3.0   1.2     1.8       58%  0.6    300.00\n"
        "training        10.0  10.0     0.0        0%  7.0  1,000.00\n"
        "TOTAL           17.0  11.2     5.8       34%  7.9  1,700.00\n"
    )


def test_a_table_that_is_wider_than_the_terminal_names_each_row_in_both_parts():
    period, pods = Period(START, START + HOUR), ["embeddings-5f7b8c9d6-m4t7z", "embeddings-5f7b8c9d6-x2k8q"]
    request = BillRequest(period, timezone.utc, ("namespace", "pod"), Selection(), Prices(), None)
    rows = [(("serving", name), GpuUsage(7000, 4000, 3000, 2800, 14000)) for name in pods]
    lines = plain_text(bill_table(Bill(request, period, rows, [], {}, 0, {}, []), Screen(80))).splitlines()
    assert max(map(len, lines)) <= 80
    assert [line.split()[1] for line in lines if line.startswith("serving")] == pods * 2
    assert lines[-2].endswith(" 14,000.00")


@pytest.mark.parametrize("delimiter", [",", ";"])
def test_no_name_becomes_a_formula_in_a_spreadsheet(bill, delimiter):
    text = bill("formulas", form="csv").out
    rows = list(csv.reader(io.StringIO(text), delimiter=delimiter))
    assert len(rows) == 1 + len(FORMULAS)
    assert [cell for row in rows for cell in row if cell.strip().startswith(tuple("=+-@"))] == []
    assert "\n'=1+1,1.0," in text
    assert set(bill("formulas").rows()) == set(FORMULAS)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--by=usr"], "--by: no series has the label usr"),
        (["--by=team"], "give --teams FILE"),
        (["--price=H100=4"], "'NVIDIA A10' has no price"),
        (["--by=user) or vector(1"], "is not the name of a label"),
        (["--where=user=ada"], "for user, use --by user"),
        (["--month=2025-06"], "--month cannot be used with --from or --to"),
        (["--timezone=Mars/Olympus"], "knows no zone"),
        ([f"--to={START - 1}"], "--from must be before --to"),
        (["--from=2001-01-01"], "longer than the limit of 1100 days"),
        (["--from=2999-01-01", "--to=2999-01-02"], "the range is in the future"),
        (["--job="], "--job is empty"),
    ],
)
def test_a_bad_question_gets_one_line_and_no_bill(bill, flags, message):
    printed = bill("mixed", *flags)
    assert (printed.status, printed.out, printed.err.count("\n")) == (2, "", 1)
    assert message in printed.err


def test_quotes_in_a_value_stay_text(bill):
    assert bill('mixed"} or vector(1) or {a="').status == 1


@pytest.fixture
def proxy(prometheus):
    """Passes the queries on to Prometheus. `proxy.corrupt` answers those about the last piece of a week."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            form = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with urlopen(Request(prometheus.url + self.path, form or None)) as response:
                status, body = 200, json.load(response)
            if f"time={START + 7 * DAY}" in self.path + form.decode():
                status, body = server.corrupt(body)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode()[: None if body else 0])

        do_GET = do_POST = answer

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda _: (503, {"status": "error", "error": "query timed out"}), "HTTP 503: query timed out"),
        (lambda _: (200, None), "did not answer with JSON"),
        (lambda body: (200, body | {"warnings": ["store 2 is down"]}), "only part of its data: store 2 is down"),
        (lambda body: (200, body | {"isPartial": True}), "only part of its data"),
    ],
)
def test_a_server_that_fails_halfway_gives_no_bill(proxy, corrupt, message):
    proxy.corrupt = corrupt
    printed = report(proxy, "--where=cluster=outage", "--format=csv", start=0, end=7 * DAY)
    assert (printed.status, printed.out) == (2, "")
    assert message in printed.err


def test_advice_on_the_style_of_a_query_is_no_failure(proxy):
    proxy.corrupt = lambda body: (200, body | {"warnings": ["PromQL info: metric might not be a counter"]})
    assert report(proxy, "--where=cluster=outage", start=0, end=7 * DAY).status == 0
