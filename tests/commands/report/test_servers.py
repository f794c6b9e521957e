"""The same history gives the same answers from VictoriaMetrics, and from Prometheus's roll-ups."""

import re
import uuid

import pytest
from pytest import approx

from nvgpu_exporter.clients.prometheus import Prometheus
from nvgpu_exporter.commands.report.prometheus.queries import starts_like
from nvgpu_exporter.commands.top.prometheus import QUERIES
from tests.commands.report.cluster import DAY, HOUR, Job, Node, Scrape, true_bill
from tests.commands.report.command import report
from tests.commands.report.faults import Outage, health_samples
from tests.grafana.history import START, prometheus_with
from tests.support.victoria_metrics import VictoriaMetrics

COLUMNS = ("gpu_hours", "busy_gpu_hours", "wasted_gpu_hours", "kwh")


class RealisticNode(Node):
    def gpu_labels(self, gpu):
        return super().gpu_labels(gpu) | {"uuid": f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, f'{self.name}-{gpu}')}"}


# One job has them all, and the exporter restarts, so that every one needs a closer look.
WIDE = RealisticNode(
    "wide",
    [Job(gpu, 600, 2 * HOUR, {"user": "ada", "slurm_job": "1"}, allocated=True) for gpu in range(160)],
    [Scrape(-1200, 4 * HOUR, {"cluster": "wide"})],
    restarts=(HOUR + 1,),
    gpus=160,
)


@pytest.fixture(scope="module")
def victoria_metrics():
    sick = health_samples("sick", [Outage(0, HOUR, 2 * HOUR, job="7")], -HOUR, 5 * HOUR, interval=60)
    with VictoriaMetrics(
        [*WIDE.samples(), *((n, labels | {"cluster": "sick"}, p) for n, labels, p in sick)], START
    ) as server:
        yield server


@pytest.fixture
def asked(monkeypatch):
    """The path and parameters of each request. None may have what a hosted service refuses."""
    requests, ask = [], Prometheus._ask
    monkeypatch.setattr(Prometheus, "_ask", lambda self, *request: requests.append(request[:2]) or ask(self, *request))
    yield requests
    texts = [parameters.get("query") or parameters["match[]"] for _, parameters in requests]
    assert max(map(len, texts)) < 10_000 and not [text for text in texts if "__name__" in text]
    assert {path for path, _ in requests} <= {"query", "query_range", "label/__name__/values"}
    steps = [each for path, each in requests if path == "query_range"]
    assert all(each["start"] % each["step"] == each["end"] % each["step"] == 0 for each in steps)


def test_victoria_metrics_gives_the_bill_with_no_false_gap(victoria_metrics, asked):
    bill = report(victoria_metrics, "--where=cluster=wide", "--format=json", start=7, end=3 * HOUR + 107).json()
    (truth,) = true_bill([WIDE], "user", 0, DAY).values()
    assert {column: bill["total"][column] for column in COLUMNS} == approx(dict(truth), rel=0.001)
    assert (bill["covered_ratio"], bill["notes"], bill["fleet"]["gpu_hours"]) == (1, [], approx(160 * 3.03, rel=0.01))


def test_victoria_metrics_tells_the_story_of_a_wide_job(victoria_metrics, asked):
    story = report(victoria_metrics, "--job=1", "--format=json", end=4 * HOUR).json()
    assert (len(story["gpus"]), story["gaps"], story["gpu_hours"]) == (160, [], approx(160 * 11 / 6, rel=0.001))


def test_victoria_metrics_gives_the_reliability(victoria_metrics, asked):
    flags = "--reliability", "--where=cluster=sick", "--format=json"
    found = report(victoria_metrics, *flags, start=7, end=4 * HOUR + 7).json()
    assert (found["total"]["failures"], found["jobs_hit"]) == (1, ["job 7"])
    assert (found["total"]["failed_gpu_hours"], found["total"]["ok_gpu_hours"]) == approx((1, 7), abs=0.05)


def test_top_names_each_metric_too():
    assert not [query for queries in QUERIES.values() for query in queries if "__name__" in query]


@pytest.mark.parametrize("count", [1, 50, 10_000])
def test_the_pattern_for_some_gpus_matches_them_all_and_stays_short(count):
    uuids = [WIDE.gpu_labels(gpu)["uuid"] for gpu in range(2 * count)]
    pattern = starts_like(uuids[:count]).strip('"')
    matched = [each for each in uuids if re.fullmatch(pattern, each)]
    assert len(pattern) < 900 and matched == (uuids if count == 10_000 else uuids[:count])


def work(user, namespace=""):
    return {"user": user, "namespace": namespace, "pod": namespace and "work"}


ROLLED_UP = [
    Node(
        "a",
        [Job(0, -HOUR, 2 * DAY, work("ada", "ml")), Job(1, 3 * HOUR + 7, 9 * HOUR, work("bob"), busy=0, watts=90)],
        [Scrape(-HOUR, 14 * HOUR, interval=120), Scrape(17 * HOUR, 33 * HOUR, interval=120)],
        restarts=(5 * HOUR + 1,),
        gpus=2,
    ),
    Node("b", [Job(0, HOUR, 2 * HOUR, work("eve"))], [Scrape(-HOUR, 6 * HOUR, interval=120)], gpus=1),
]


@pytest.fixture(scope="module")
def rolled_up():
    samples = (sample for node in ROLLED_UP for sample in node.samples())
    with prometheus_with(samples, rolled_up=(-HOUR, 33 * HOUR)) as server:
        yield server


def test_the_roll_ups_give_the_bill_of_the_counters_which_fill_in_around_an_outage(rolled_up, asked):
    def bill(labels):
        asked.clear()
        found = report(rolled_up, f"--by={labels}", "--allow-partial", "--format=json", start=0, end=32 * HOUR).json()
        return found, sum("tenant:nvidia_gpu_seconds" in each.get("query", "") for _, each in asked)

    (rolled, queries), (raw, none) = bill("user"), bill("user,job")  # the roll-ups lack the label `job`
    assert (queries, none) == (2, 0)
    for one, other in zip([*rolled["rows"], rolled["fleet"]], [*raw["rows"], raw["fleet"]], strict=True):
        figures = [*COLUMNS, "reclaimable_gpu_hours"]
        assert [one[name] for name in figures] == approx([other[name] for name in figures], rel=0.01)
    assert (rolled["rows"][1]["gpu_hours"], rolled["covered_ratio"]) == approx((32, raw["covered_ratio"]), rel=0.01)
    assert rolled["missing_seconds_by_node"] == {"b": approx(23 * HOUR, abs=600)}
