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

from nvgpu_exporter.commands.report.bill import Bill, BillRequest, BillRow
from nvgpu_exporter.commands.report.bill_formats import bill_table
from nvgpu_exporter.commands.report.coverage import Coverage
from nvgpu_exporter.commands.report.periods import Period
from nvgpu_exporter.commands.report.prices import Prices
from nvgpu_exporter.commands.report.source import GpuUsage
from nvgpu_exporter.commands.table import Screen, plain_text
from tests.commands.report.cluster import DAY, H100, HOUR, Job, Node, Scrape
from tests.commands.report.command import report
from tests.grafana.history import START, prometheus_with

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
    yield from current_samples()


def current_samples():
    """Nodes that run this version."""
    offenders = [
        Job(0, 0, 10 * HOUR, pod("serving"), busy=0.3),
        Job(1, 0, 2 * HOUR, pod("notebook"), busy=0, watts=100),
        Job(2, 0, HOUR, pod("unlucky"), busy=1, failed=True),
    ]
    # A job that begins and one that ends in each pause, of 4 and of 9 minutes.
    paused = [Job(gpu, at + 10, at + HOUR + 10, {"user": f"{at}"}) for gpu, at in enumerate((HOUR, 2 * HOUR, 3 * HOUR))]
    pauses = (-HOUR, HOUR), (HOUR + 300, 2 * HOUR), (2 * HOUR + 600, 3 * HOUR), (3 * HOUR + 600, 11 * HOUR)
    in_outage = [Job(0, 3 * HOUR, 9 * HOUR, ADA), Job(1, 3 * HOUR, 4 * HOUR, BOB)]
    slurm = [Job(gpu, 0, (gpu + 1) * HOUR, ADA | {"slurm_job": str(gpu)}) for gpu in range(3)]
    names = ["llm-7d9-x", "llm-7d9-y", "nightly-29-z", "train-master-0", "debug"]
    pods = [Job(gpu, 0, HOUR, pod("ml", name)) for gpu, name in enumerate(names)]
    nodes = {
        "invoice": node("invoice", offenders, gpus=4),
        "pauses": node("pauses", paused, *pauses, gpus=3),
        "old-pauses": node("old-pauses", paused[:1], *pauses),
        "seldom": node("seldom", paused, (-HOUR + 5, 12 * HOUR), interval=300, gpus=3),
        "in-outage": node("in-outage", in_outage, (-HOUR, 2 * HOUR), (6 * HOUR, 11 * HOUR), gpus=2),
        "hidden": node("hidden", [Job(0, 0, HOUR, {"command": "", "slurm_job": "7"})], gpus=1),
        "hidden-idle": node("hidden-idle", [Job(0, 0, HOUR, {"command": ""}, busy=0)], gpus=1),
        "slurm": node("slurm", slurm, gpus=3),
        "pods": node("pods", pods, gpus=5),
    }
    for fate in ("removed", "died"):
        nodes[fate] = node(fate, [], name=f"{fate}-stays", gpus=1)
        nodes[f"{fate} node"] = leaver = node(fate, [], (2 * HOUR, 4 * HOUR), gpus=1)
        for each, end in ((nodes[fate], 11 * HOUR), (leaver, 4 * HOUR if fate == "removed" else 11 * HOUR)):
            times = range(each.scrapes[0].start, end + 1, 60)
            yield "up", each.scrapes[0].stored(each.name, {}), [(now, int(now <= each.scrapes[0].end)) for now in times]
    yield from (sample for each in nodes.values() for sample in each.samples())
    for job, account in zip(slurm, ("physics", "physics", "biology"), strict=True):
        facts = {"slurm_job": job.owner["slurm_job"], "slurm_account": account, "slurm_partition": "gpu"}
        yield from nodes["slurm"].gauge("slurm_job_info", nodes["slurm"].gpu_labels(job.gpu) | facts, end=job.end)

    def kube(metric, **labels):
        """As a Prometheus without honor_labels stores it."""
        target = {"cluster": "pods", "namespace": "kube-system", "pod": "kube-state-metrics-0", "job": "ksm"}
        own = {f"exported_{name}" if name in target else name: value for name, value in labels.items()}
        return f"kube_{metric}", own | target | {"exported_namespace": "ml"}, [(now, 1) for now in range(0, HOUR, 60)]

    owners = [("ReplicaSet", "llm-7d9")] * 2 + [("Job", "nightly-29"), ("PyTorchJob", "train"), ("<none>", "<none>")]
    for name, (kind, owner) in zip(names, owners, strict=True):
        yield kube("pod_owner", pod=name, owner_kind=kind, owner_name=owner)
        yield kube("pod_labels", pod=name, label_example_com_cost_center="42" if "llm" in name else "")
    yield kube("replicaset_owner", replicaset="llm-7d9", owner_kind="Deployment", owner_name="llm")
    yield kube("job_owner", job_name="nightly-29", owner_kind="CronJob", owner_name="nightly")


@pytest.fixture(scope="module")
def prometheus():
    with prometheus_with(samples()) as server:
        yield server


@pytest.fixture
def bill(prometheus):
    def ask(cluster, *flags, start=0, end=11 * HOUR, form="json", partial=True):
        flags += ("--allow-partial",) * partial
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
    assert bill("unlisted", start=5 * HOUR, form="table").out.splitlines()[1] == "Nobody held a GPU."


def test_a_range_without_any_data_is_no_empty_bill(bill):
    printed = bill("mixed", start=-9 * DAY, end=-8 * DAY, form="csv")
    assert (printed.status, printed.out.count("\n")) == (1, 1)
    assert "There is no data for this range" in printed.err


def test_a_gpu_that_was_given_and_never_opened_is_the_worst_waste(bill):
    rows = list(csv.reader(io.StringIO(bill("mixed", "--by=namespace,user", "--price=2", form="csv").out)))
    assert rows[0][:7] == ["namespace", "user", "gpu_hours", "busy_gpu_hours", "wasted_gpu_hours", "kwh", "cost"]
    assert [[*row[:2], *map(float, row[2:7])] for row in rows[1:]] == [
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
    assert [line.split(",2025")[0] for line in printed.out.splitlines()[1:]] == [
        "bob,1.0,0.75,0.25,0.4,,,",
        "ada,3.0,,,,,,",
    ]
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
    assert bill("invoice", "--by=namespace", "--price=$100", "--timezone=Europe/Berlin", form="table").out == (
        "GPU use from 2025-06-15 18:00 to 2025-06-16 05:00 (Europe/Berlin)\n"
        "\n"
        "NAMESPACE    GPU-HOURS  BUSY  WASTED  WASTED %  RECLAIMABLE  FAILED  KWH      COST\n"
        "notebook           2.0   0.0     2.0      100%          2.0     0.0  0.2    200.00\n"
        "serving           10.0   3.0     7.0       70%          0.0     0.0  4.0  1,000.00\n"
        "unlucky            1.0   1.0     0.0        0%          0.0     1.0  0.4    100.00\n"
        "TOTAL             13.0   4.0     9.0       69%          2.0     1.0  4.6  1,300.00\n"
        "UNALLOCATED       31.0                                            -  2.2  3,100.00\n"
        "FLEET             44.0                                          1.0  6.8  4,400.00\n"
        "\n"
        "The data covers 100% of the range.\n"
        "Prices in $: NVIDIA H100 80GB HBM3=100.\n"
    )


def test_csv_adds_up_to_the_fleet_and_carries_its_period_and_prices(bill):
    printed = bill("invoice", "--unallocated", "--price=H100 SXM=3", "--price=B200=9", form="csv", partial=False)
    rows = list(csv.DictReader(io.StringIO(printed.out)))
    assert (printed.status, [row["user"] for row in rows]) == (0, ["root", "(unallocated)"])
    assert [sum(float(row[name]) for row in rows) for name in ("gpu_hours", "kwh", "cost")] == approx([44, 6.77, 132])
    assert {tuple(row.values())[-4:] for row in rows} == {
        ("2025-06-15T16:00:00+00:00", "2025-06-16T03:00:00+00:00", "1.0", f"{H100}=3")
    }
    assert "These prices match no GPU: 'B200' (--price)." in printed.err


def test_older_data_has_a_fleet_too(bill):
    found = bill("mixed").json()
    assert [found[part]["gpu_hours"] for part in ("total", "unallocated", "fleet")] == approx([17, 27, 44])
    assert found["fleet"]["kwh"] is None


@pytest.mark.parametrize(
    ("form", "coverage"), [("table", "covers 33.3% of"), ("csv", ",0.333"), ("json", '"covered_ratio": 0.333')]
)
def test_a_partial_bill_exits_with_3_and_says_how_much_it_covers(bill, form, coverage):
    printed = bill("retention", end=30 * DAY, form=form, partial=False)
    assert printed.status == 3 and coverage in printed.out
    for_a_reader = printed.err + (printed.out if form == "table" else "")
    assert for_a_reader.count("--storage.tsdb.retention.time") == 1 and "--allow-partial" in printed.err


@pytest.mark.parametrize(("cluster", "status"), [("removed", 0), ("died", 3), ("one-node-down", 3)])
def test_a_node_without_data_makes_a_bill_partial_unless_it_was_not_in_the_fleet(bill, cluster, status):
    assert bill(cluster, partial=False).status == status


@pytest.mark.parametrize("cluster", ["pauses", "seldom"])
def test_scrapes_that_pause_or_come_every_five_minutes_lose_nothing(bill, cluster):
    printed = bill(cluster, partial=False)
    assert (list(column(printed).values()), printed.json()["notes"]) == (approx([1, 1, 1]), [])


def test_pauses_are_named_where_an_older_exporter_may_have_lost_time(bill):
    (note,) = bill("old-pauses", partial=False).json()["notes"]
    assert note.startswith("Scrapes paused for over 3 min on old-pauses.")


def test_a_job_that_began_in_an_outage_is_billed_in_full_and_one_that_also_ended_is_named(bill):
    printed = bill("in-outage")
    assert column(printed) == approx({"ada": 6})
    assert "1.0 of the unallocated GPU-hours were held" in printed.json()["notes"][1]


def test_it_says_how_to_show_hidden_names(bill, prometheus):
    advice = "start it with --workloads.labels user,command,"
    assert advice in bill("hidden").json()["notes"][0] and advice in bill("hidden-idle").json()["notes"][0]
    assert advice in report(prometheus, "--where=cluster=hidden", "--user=ada", start=0, end=HOUR).err
    assert bill("hidden", "--by=slurm_job").json()["notes"] == bill("mixed").json()["notes"] == []


def test_grouping_by_slurm_account_and_partition(bill):
    assert column(bill("slurm", "--by=account,partition")) == {("physics", "gpu"): 3, ("biology", "gpu"): 3}


def test_grouping_by_workload_and_pod_label(bill):
    assert column(bill("pods", "--by=workload,label:example.com/costCenter")) == {
        ("ml/Deployment/llm", "42"): 2,
        ("ml/CronJob/nightly", ""): 1,
        ("ml/PyTorchJob/train", ""): 1,
        ("ml/Pod/debug", ""): 1,
    }


def test_days_are_those_of_the_zone_and_in_order(bill):
    hours = column(bill("invoice", "--by=user,day", "--timezone=Europe/Berlin"))
    assert list(hours.items()) == [(("root", "2025-06-15"), 9), (("root", "2025-06-16"), 4)]


def test_a_table_that_is_wider_than_the_terminal_names_each_row_in_both_parts():
    period, pods = Period(START, START + HOUR), ["embeddings-5f7b8c9d6-m4t7z", "embeddings-5f7b8c9d6-x2k8q"]
    request = BillRequest(period, timezone.utc, ("namespace", "pod"), Prices())
    rows = [BillRow(("serving", name), GpuUsage(7000, 4000, 3000, 2800, 14000)) for name in pods]
    lines = plain_text(
        bill_table(Bill(request, rows, GpuUsage(), {}, Coverage(period, [], {}, 1)), Screen(80))
    ).splitlines()
    assert max(map(len, lines)) <= 80
    assert [line.split()[1] for line in lines if line.startswith("serving")] == pods * 2
    assert sum(line.endswith(" 14,000.00") for line in lines) == 2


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
        (["--by=account"], "it comes from the Slurm prolog"),
        (["--by=label:team"], "--metric-labels-allowlist"),
        (["--reliability"], "choose one of"),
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
    assert report(proxy, "--where=cluster=outage", "--allow-partial", start=0, end=7 * DAY).status == 0
