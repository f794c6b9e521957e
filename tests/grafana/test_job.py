"""The Job dashboard gives the same figures as `report --job`."""

import pytest
from pytest import approx

from tests.commands.report.cluster import HOUR, Job, Node, Scrape
from tests.commands.report.command import report
from tests.grafana.history import START, prometheus_with, with_named_gpus
from tests.grafana.viewer import View

END, GIB = 5 * HOUR, 2**30
WIDE, NEXT = {"user": "ada", "slurm_job": "1"}, {"user": "bob", "slurm_job": "2"}


def wide(gpu, **kind):
    return Job(gpu, HOUR, 3 * HOUR, WIDE, busy=0.9, allocated=True, **kind)


def samples():
    """A job on two nodes. One of its GPUs is hot, which makes the others spin, and one is never opened."""
    a = Node("a", [wide(0), Job(0, 4 * HOUR, END - 600, NEXT)], [Scrape(0, END)])
    b = Node("b", [wide(0), wide(1, opened=False)], [Scrape(0, END)])
    for node in (a, b):
        yield from with_named_gpus(node)
        for index in {job.gpu for job in node.jobs}:
            gpu = node.gpu_labels(index)
            yield from node.gauge("power_watts", gpu, 400)
            yield from node.gauge("clock_hertz", gpu | {"clock": "sm"}, 1.4e9 if node is b else 1.98e9)
            yield from node.gauge("clock_event_active", gpu | {"reason": "sw_thermal_slowdown"}, int(node is b))
        for job in node.jobs:
            gauges = {"workload_tenant_info": 1, "workload_memory_used_bytes": 60 * GIB} if job.opened else {}
            for name, value in (gauges | {"allocation_info": 1}).items():
                yield from node.gauge(name, node.gpu_labels(job.gpu) | job.owner, value, job.start, job.end - 1)
    yield from a.gauge("workload_spinning", a.gpu_labels(0) | WIDE, 0, HOUR, 2 * HOUR + 1799)
    yield from a.gauge("workload_spinning", a.gpu_labels(0) | WIDE, 1, 2 * HOUR + 1800, 3 * HOUR - 300)
    yield from b.gauge("problem_victim", b.gpu_labels(0) | WIDE | {"reason": "too_hot"}, 1, 2 * HOUR, 3 * HOUR)
    yield from a.gauge("node_problem", {"reason": "nvswitch_fatal", "action": "reboot_node"}, 1, 4 * HOUR)


@pytest.fixture(scope="module")
def prometheus():
    with prometheus_with(samples(), rolled_up=(0, END)) as server:
        yield server


@pytest.fixture
def job(prometheus):
    return lambda number: View(prometheus, "job", START + END, range_seconds=END, step_seconds=60, slurm_job=number)


def test_the_totals_are_those_of_the_report(prometheus, job):
    story = report(prometheus, "--job=1", "--format=json", "--price=2", "--price.kwh=0.15", end=END).json()
    columns = {"GPU-hours": "gpu_hours", "Idle hours": "wasted_gpu_hours", "Energy": "kwh", "Cost": "cost"}
    expected = {title: story[column] for title, column in columns.items()} | {"Idle share": 0.4}
    view = job("1")
    assert {title: view.stat(title) for title in expected} == approx(expected, rel=0.005)
    assert view.stat("Ran for") == approx(2 * HOUR, abs=300)


def test_each_gpu_is_beside_its_peers(job, table):
    columns = ("Node", "GPU", "Idle hours", "Spinning", "Throttled", "Peak memory", "SM clock")
    never_opened, *others = ([row[each] for each in columns] for row in table(job("1"), "Each GPU beside its peers"))
    assert never_opened == ["b", "1", "2.00 h", "n/a", "n/a", "n/a", "n/a"]
    assert sorted(others) == [
        ["a", "0", "0.20 h", "26%", "0%", "60 GiB", "1.98 GHz"],
        ["b", "0", "0.20 h", "n/a", "100%", "60 GiB", "1.40 GHz"],
    ]


def test_the_graphs_leave_out_the_next_job_on_the_same_gpu(job):
    lines = job("1").lines("Power")
    assert set(lines) == {"a GPU 0", "b GPU 0"} and len(lines["a GPU 0"]) == approx(2 * 60, abs=5)


def test_a_job_is_shown_only_its_own_faults(job):
    def faults(number, title):
        return [series["metric"]["reason"] for series in job(number).results(title)[0]]

    assert (faults("1", "Faults"), faults("1", "Node faults")) == (["too_hot"], [])
    assert (faults("2", "Faults"), faults("2", "Node faults")) == ([], ["nvswitch_fatal"])
