"""A month of a small cluster in a real Prometheus, against the bill that its jobs really ran up."""

import random

import pytest
from pytest import approx

from tests.commands.report.cluster import DAY, HOUR, Job, Node, Scrape, true_bill
from tests.commands.report.command import report
from tests.grafana.history import prometheus_with

MONTH = 30 * DAY
BEFORE, AFTER = -HOUR, MONTH + HOUR
EVERY = 120


def jobs(seed, seconds, pauses, owner, **kind):
    rng, now = random.Random(seed), -2 * DAY
    while now < MONTH:
        end = now + rng.randint(*seconds)
        if end > BEFORE:
            yield Job(0, now, end, owner(rng, now), rng.uniform(0.1, 0.9), rng.uniform(150, 650), **kind)
        now = end + rng.randint(*pauses)


def slurm(user):
    return lambda _, now: {"user": user, "slurm_job": str(now % 10**7)}


def pods(namespace):
    return lambda _, now: {"user": "root", "namespace": namespace, "pod": f"work-{now % 10**7}", "container": "main"}


def scrape(start=BEFORE, end=AFTER, honor_labels=True, **labels):
    return Scrape(start, end, labels, EVERY, honor_labels)


def exporter_pod(start, end, number):
    own = {"namespace": "monitoring", "pod": f"exporter-{number}", "container": "exporter"}
    return scrape(start, end, honor_labels=False, instance=f"10.0.0.{number}:9445", **own)


LONG, PAUSE = (2 * HOUR, 3 * DAY), (60, 6 * HOUR)
RESTARTS = (3 * DAY + 1234, 9 * DAY + 10, 21 * DAY - 50, 21 * DAY + 900)
NODES = [
    Node("restarts", list(jobs(1, LONG, PAUSE, slurm("restarted"), allocated=True)), [scrape()], RESTARTS),
    Node("short", list(jobs(2, (5, 400), (600, 4 * HOUR), slurm("short"), allocated=True)), [scrape()], RESTARTS),
    # No scheduler, so one series serves every run of the program, and starts again each time.
    Node("plain", list(jobs(3, (200, HOUR), (60, 9 * HOUR), lambda *_: {"user": "again"})), [scrape()]),
    Node(
        "two-replicas",
        list(jobs(4, (600, DAY), (HOUR, DAY), slurm("replicated"))),
        [
            scrape(end=5 * DAY + 777, replica="a"),
            scrape(start=7 * DAY, replica="a"),
            scrape(start=BEFORE + 47, end=12 * DAY, replica="b"),
            scrape(start=12 * DAY + 3 * HOUR + 47, replica="b"),
        ],
        (6 * DAY + 500, 17 * DAY + 40_000),
    ),
    Node(
        "relabelled",
        list(jobs(5, (DAY, 9 * DAY), PAUSE, slurm("relabelled"))),
        [
            scrape(end=4 * DAY + 5000),
            scrape(4 * DAY + 5100, 15 * DAY, rack="r7"),
            scrape(15 * DAY + 30, job="gpus", instance="relabelled", rack="r7"),
        ],
    ),
    # Each restart gives the exporter a new pod and address, and Prometheus renames the workloads' labels.
    Node(
        "kubernetes",
        list(jobs(6, LONG, (HOUR, 2 * DAY), pods("ml"), allocated=True)),
        [exporter_pod(BEFORE, 8 * DAY + 4000, 1), exporter_pod(8 * DAY + 4030, AFTER, 2)],
        (8 * DAY + 4010,),
    ),
    Node("hoarder", list(jobs(7, LONG, (DAY, 4 * DAY), pods("hoard"), allocated=True, opened=False)), [scrape()]),
]
COLUMNS = ("gpu_hours", "busy_gpu_hours", "wasted_gpu_hours", "kwh")


@pytest.fixture(scope="module")
def prometheus():
    with prometheus_with(sample for node in NODES for sample in node.samples()) as server:
        yield server


@pytest.fixture(scope="module")
def by_job(prometheus):
    return report(prometheus, "--by=node,slurm_job,pod", "--format=json", start=0, end=MONTH)


def summed(rows):
    return {column: sum(row[column] for row in rows) for column in COLUMNS}


@pytest.mark.parametrize("node", NODES, ids=lambda node: node.name)
def test_each_kind_of_node_is_within_a_tenth_of_a_percent(by_job, node):
    (truth,) = true_bill([node], "no label", 0, MONTH).values()
    billed = summed([row for row in by_job.json()["rows"] if row["node"] == node.name])
    print(node.name, {column: f"{billed[column] / truth[column] - 1:+.4%}" for column in COLUMNS if truth[column]})
    assert billed == approx(dict(truth), rel=0.001)


@pytest.mark.parametrize("label", ["slurm_job", "pod"])
def test_each_job_is_right_to_within_a_scrape_for_each_restart_in_it(by_job, label):
    truth = {job: row["gpu_hours"] for job, row in true_bill(NODES, label, 0, MONTH).items() if job}
    billed = dict.fromkeys(truth, 0.0)
    for row in by_job.json()["rows"]:
        if row[label]:
            billed[row[label]] += row["gpu_hours"]
    assert billed == approx(truth, abs=2 * EVERY / HOUR)
    assert sum(billed[job] == approx(truth[job], abs=1e-6) for job in truth) > 0.7 * len(truth)


def test_a_whole_month_has_no_notes(by_job):
    assert (by_job.json()["gaps"], by_job.json()["notes"]) == ([], [])


def test_two_ranges_add_up_to_the_range_of_both(prometheus):
    def bill(start, end):
        return report(prometheus, "--by=namespace", "--format=json", start=start, end=end).rows()

    first, second, both = bill(3 * DAY, 6 * DAY + 4321), bill(6 * DAY + 4321, 9 * DAY), bill(3 * DAY, 9 * DAY)
    assert set(both) == {"", "ml", "hoard"}
    for namespace, row in both.items():
        parts = [part[namespace] for part in (first, second) if namespace in part]
        assert summed(parts) == approx(summed([row]), rel=1e-9)
