"""The recording rules in a real Prometheus, on half a day of nodes whose true bill is known."""

import random

import pytest
from pytest import approx

from tests.commands.report.cluster import HOUR, Job, Node, Scrape, true_bill
from tests.commands.report.command import report
from tests.grafana.history import START, prometheus_with, with_named_gpus
from tests.grafana.viewer import View

LAST, END = 10 * HOUR, 11 * HOUR
RESTARTS = (HOUR + 1234, 3 * HOUR + 10, 7 * HOUR - 50, 7 * HOUR + 900)


def jobs(user, seconds, pauses, *, numbered=True, **kind):
    rng, now = random.Random(user), 600
    while (end := now + rng.randint(*seconds)) < LAST:
        owner = {"user": user} | ({"slurm_job": str(now)} if numbered else {})
        yield Job(0, now, end, owner, rng.uniform(0.1, 0.9), rng.uniform(150, 650), **kind)
        now = end + rng.randint(*pauses)


def scrape(start=0, end=END, interval=30, honor_labels=True, **labels):
    return Scrape(start, end, labels, interval, honor_labels)


def exporter_pod(start, end, number):
    own = {"namespace": "monitoring", "pod": f"exporter-{number}", "container": "exporter"}
    return scrape(start, end, honor_labels=False, instance=f"10.0.0.{number}:9445", **own)


def node(name, scrapes, restarts=(), seconds=(HOUR, 3 * HOUR), pauses=(60, 900), **kind):
    return Node(name, list(jobs(name, seconds, pauses, **kind)), scrapes, restarts)


SHORT = {"seconds": (5, 400), "pauses": (0, 900)}
POD = {"user": "kubernetes", "namespace": "ml", "pod": "train-0", "container": "main"}
NODES = [
    node("restarts", [scrape()], RESTARTS, allocated=True),
    node("short", [scrape()], **SHORT),
    node("seldom-scraped", [scrape(interval=290)], **SHORT),
    # No scheduler, so one series serves every run of the program, and starts again each time.
    node("again", [scrape()], seconds=(60, 900), pauses=(60, HOUR), numbered=False),
    node("paused", [scrape(n * HOUR, n * HOUR + 51 * 60) for n in range(11)], seconds=(9 * HOUR, 9 * HOUR)),
    node("two-jobs", [scrape(), scrape(17, interval=60, job="other", instance="10.0.0.9:9445", rack="r")], **SHORT),
    node(
        "replicas",
        [scrape(end=2 * HOUR, replica="a"), scrape(2 * HOUR + 1500, replica="a"), scrape(13, replica="b")],
        RESTARTS,
    ),
    node("relabelled", [scrape(end=5000), scrape(5100, 5 * HOUR, rack="r7"), scrape(5 * HOUR + 30, job="gpus")]),
    node("new-address", [scrape(end=4000, instance="old"), scrape(4030, instance="new")], (4010,)),
    node("hoarder", [scrape()], allocated=True, opened=False),
    Node(
        "kubernetes",
        [Job(0, 600, LAST, POD, allocated=True)],
        [exporter_pod(0, 4000, 1), exporter_pod(4030, END, 2)],
        (4010,),
    ),
]
# Its job had run for a day when Prometheus first saw it. That day is not of this range.
OLD = Node("old", [Job(0, -24 * HOUR, LAST, {"user": "old"}, busy=0.999)], [scrape(HOUR)])
FIGURES = {
    "gpu_hours": ("seconds", "held|unused", HOUR),
    "busy_gpu_hours": ("seconds", "busy", HOUR),
    "wasted_gpu_hours": ("seconds", "idle|unused", HOUR),
    "kwh": ("joules", "held|unused", 3.6e6),
}


def slurm_node():
    """One job of an account, which does no work on a GPU that has failed."""
    job = Job(0, HOUR, 2 * HOUR, {"user": "ada", "slurm_job": "7"}, busy=0, failed=True)
    made = Node("slurm", [job], [scrape()], gpus=1)
    gpu = made.gpu_labels(0)
    yield from with_named_gpus(made)
    yield from made.gauge("slurm_job_info", gpu | {"slurm_job": "7", "slurm_account": "bio"}, 1, HOUR, 2 * HOUR + 300)


@pytest.fixture(scope="module")
def prometheus():
    samples = [*(sample for each in (*NODES, OLD) for sample in with_named_gpus(each)), *slurm_node()]
    with prometheus_with(samples, rolled_up=(0, END + HOUR)) as server:
        yield server


@pytest.fixture(scope="module")
def raw_bill(prometheus):
    """The roll-ups by tenant have no node, so this reads the counters."""
    flags = ("--by=node", "--format=json", "--price=10", "--price.kwh=0.15", "--allow-partial")
    return report(prometheus, *flags, start=0, end=END).rows()


def total(prometheus, series, by):
    rows = prometheus.query(f"sum by ({by}) (sum_over_time({series}[13h]))", time=START + END + HOUR)
    return {labels.get(by, ""): value for labels, value in rows}


def figures(prometheus, level, user):
    series = '{}:nvidia_gpu_{}:increase5m{{kind=~"{}"}}'
    return {
        column: total(prometheus, series.format(level, unit, kinds), "user").get(user, 0) / scale
        for column, (unit, kinds, scale) in FIGURES.items()
    }


@pytest.mark.parametrize("level", ["tenant", "owner"])
@pytest.mark.parametrize("each", NODES, ids=lambda each: each.name)
def test_each_kind_of_node_adds_up_to_its_true_bill(prometheus, level, each):
    """A restart loses the time since the last scrape, which is all that may be missing."""
    (truth,) = true_bill([each], "no label", 0, END).values()
    assert figures(prometheus, level, each.name) == approx(dict(truth), rel=0.003 if each.restarts else 1e-6)


@pytest.mark.parametrize("each", NODES, ids=lambda each: each.name)
def test_the_dashboard_agrees_with_the_report_of_the_raw_counters(prometheus, raw_bill, each):
    view = View(prometheus, "workloads", START + END, range_seconds=END, node=each.name, gpu_hour_price="10")
    columns = {"GPU-hours": "gpu_hours", "Idle hours": "wasted_gpu_hours", "Energy": "kwh", "Cost": "cost"}
    billed = {title: raw_bill[each.name][column] for title, column in columns.items()}
    assert {title: view.stat(title) for title in columns} == approx(billed, rel=0.003)


def test_the_dashboard_says_how_much_has_no_data(prometheus):
    def missing(node, hours):
        return View(prometheus, "workloads", START + END, range_seconds=hours * HOUR, node=node).stat("No data for")

    assert [missing("short", 10), missing("old", 11), missing("short", 24)] == approx([0, HOUR, 13 * HOUR], abs=600)


def test_a_counter_that_is_old_when_it_is_first_seen_counts_from_then(prometheus):
    (truth,) = true_bill([OLD], "no label", HOUR, END).values()
    assert figures(prometheus, "tenant", "old") == approx(dict(truth))


def test_tenants_have_their_account_and_their_own_namespace(prometheus):
    held = 'tenant:nvidia_gpu_seconds:increase5m{kind="held"}'
    assert total(prometheus, held, "slurm_account")["bio"] == approx(HOUR)
    assert set(total(prometheus, held, "namespace")) == {"", "ml"}


def test_reclaimable_and_failed_time_are_rolled_up(prometheus):
    kinds = total(prometheus, 'tenant:nvidia_gpu_seconds:increase5m{user="ada"}', "kind")
    assert kinds == approx({"held": HOUR, "busy": 0, "idle": HOUR, "reclaimable": HOUR, "failed": HOUR})
    view = View(prometheus, "workloads", START + END, range_seconds=END, node="slurm")
    assert view.stat("Reclaimable hours") == approx(1)


def test_the_fleet_has_its_totals(prometheus):
    expected = {"capacity": END, "unallocated": END - HOUR}
    assert total(prometheus, "fleet:nvidia_gpu_seconds:increase5m", "kind") == approx(expected)


def test_coverage_tells_no_data_from_no_rules(prometheus):
    by_node = total(prometheus, "node:nvidia_gpu_covered_seconds:increase5m", "node")
    assert (by_node["short"], by_node["old"]) == approx((END, END - HOUR), abs=300)
    latest = "last_over_time(fleet:nvidia_gpu_covered_seconds:increase5m[5m])"
    seen = [[value for _, value in prometheus.query(latest, time=START + hours * HOUR)] for hours in (5, 12, 13)]
    assert seen == [[300], [0], []]
