"""The Job dashboard tells the same story as `report --job`."""

import re

import pytest
from pytest import approx

from grafana.source.job import CODE_XIDS
from nvgpu_exporter.commands.report.job_faults import xid_blame
from tests.commands.report.cluster import HOUR
from tests.commands.report.command import report
from tests.commands.report.jobs import END, job_samples
from tests.grafana.history import START, prometheus_with
from tests.grafana.viewer import View


@pytest.fixture(scope="module")
def prometheus():
    with prometheus_with(job_samples()) as server:
        yield server


@pytest.fixture
def job(prometheus):
    return lambda number: View(
        prometheus, "job", START + END, range_seconds=END, step_seconds=60, slurm_job=str(number)
    )


def test_the_totals_are_those_of_the_report(prometheus, job):
    story = report(prometheus, "--job=1", "--format=json", "--price=2", "--price.kwh=0.15", end=END).json()
    columns = {"GPU-hours": "gpu_hours", "Idle hours": "wasted_gpu_hours", "Energy": "kwh", "Cost": "cost"}
    expected = {title: story[column] for title, column in columns.items()}
    expected |= {"Busy": 0.72, "Peak memory": 0.75, "No data for": 0}
    view = job(1)
    assert {title: view.stat(title) for title in expected} == approx(expected, rel=0.005)
    assert view.stat("Ran for") == approx(6 * HOUR, abs=300)


def test_each_gpu_is_beside_its_peers(job, table):
    rows = table(job(1), "Each GPU beside its peers")
    assert (rows[0]["Node"], rows[0]["GPU"], rows[0]["Busy"], rows[0]["Peak memory"]) == ("b", "2", "0%", "n/a")
    assert sorted((row["Node"], row["GPU"], row["Busy"], row["SM clock"]) for row in rows[1:]) == [
        ("a", "0", "90%", "1.98 GHz"),
        ("a", "1", "90%", "1.98 GHz"),
        ("b", "0", "90%", "1.98 GHz"),
        ("b", "1", "90%", "1.40 GHz"),
    ]


def test_the_graphs_leave_out_the_next_job_on_the_same_gpu(job):
    lines = job(1).lines("Power")
    assert len(lines) == 5 and len(lines["a GPU 0"]) == approx(6 * 60, abs=5)


@pytest.mark.parametrize(
    ("number", "faults"),
    [
        (2, {("hardware", "xid_79"), ("hardware", "lost")}),
        (3, {("-", "none")}),
        (4, {("the code", "xid_31")}),
        (5, {("-", "none")}),
        (10, {("hardware", "nvswitch_fatal")}),
    ],
)
def test_faults(job, table, number, faults):
    assert {(row["To blame"], row["Fault"]) for row in table(job(number), "Faults")} == faults


@pytest.mark.parametrize(
    ("number", "advice"),
    [
        (1, {"2": "Never opened", "1": "Clocked well"}),
        (6, {"0": "Its memory"}),
        (14, {"0": "Looked busy", "1": "Looked busy"}),
        (15, {None: "none"}),
        (3, {None: "none"}),
    ],
)
def test_advice(job, table, number, advice):
    rows = table(job(number), "Advice")
    assert {row.get("GPU"): " ".join(re.findall(r"\w+", row["Advice"])[:2]) for row in rows} == advice


def test_it_blames_the_code_for_the_same_xids():
    codes = range(256)
    assert [code for code in codes if re.fullmatch(CODE_XIDS, str(code))] == [
        code for code in codes if xid_blame(code) == "code"
    ]
