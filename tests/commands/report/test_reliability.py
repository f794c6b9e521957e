"""`report --reliability` against a month whose failures are known.

As in public traces of real clusters, a few nodes fail again and again, and a repair takes from minutes to days.
"""

import csv
import io

import pytest
from pytest import approx

from tests.commands.report.cluster import DAY, H100, HOUR, Node, Scrape
from tests.commands.report.command import report
from tests.commands.report.faults import Outage, health_samples
from tests.grafana.history import prometheus_with

MONTH = 30 * DAY
A100 = "NVIDIA A100-SXM4-80GB"
OUTAGES = {
    "again": [
        Outage(0, 2 * DAY, 2 * DAY + HOUR, job="41"),
        Outage(0, 5 * DAY, 5 * DAY + 6 * HOUR, job="42"),
        Outage(0, 9 * DAY, 12 * DAY, "ecc_uncorrectable", down=(10 * DAY, 11 * DAY)),
    ],
    # Its repair lasts for less than a scrape interval.
    "relapse": [Outage(0, 14 * DAY, 15 * DAY + 10, "xid_119"), Outage(0, 15 * DAY + 100, 17 * DAY, "xid_120")],
    "before": [Outage(1, -600, 4 * HOUR)],
    "between-scrapes": [Outage(1, 20 * DAY + 10, 20 * DAY + 100, "hung")],
    "still": [Outage(1, 28 * DAY, 40 * DAY, "row_remap_failed")],
}


def samples():
    for name, outages in OUTAGES.items():
        yield from health_samples(name, outages, -HOUR, MONTH + HOUR)
    long_ago = [Outage(0, -9 * DAY, -8 * DAY)]
    yield from health_samples("off", long_ago, -HOUR, 20 * DAY, degraded=(DAY, 2 * DAY), model=A100)
    yield from health_samples("switch", [], -HOUR, MONTH + HOUR)
    switch = Node("switch", [], [Scrape(15 * DAY + 300, 15 * DAY + 2 * HOUR, interval=300)])
    yield from switch.gauge("node_health_status", {}, 2)
    yield from switch.gauge("node_problem", {"reason": "nvswitch_fatal", "action": "reboot_node"})
    # The card that fails on day 3 is replaced on day 4.
    yield from health_samples("swap", [Outage(0, 3 * DAY, MONTH, "memory_unrepairable")], -HOUR, 4 * DAY, gpus=1)
    for metric, labels, points in health_samples("swap", [], 4 * DAY + 300, MONTH + HOUR, gpus=1):
        yield metric, labels | ({"uuid": "GPU-new"} if "uuid" in labels else {}), points


@pytest.fixture(scope="module")
def prometheus():
    with prometheus_with(samples()) as server:
        yield server


@pytest.fixture(scope="module")
def month(prometheus):
    return report(prometheus, "--reliability", "--format=json", start=0, end=MONTH).json()


def test_every_hour_has_one_state_and_a_node_that_is_off_is_unknown(month):
    failed, unknown = 1 + 6 + 48 + 72 + 4 + 48 + 2 * 2 + 24, 2 * 24 + 2 * 240
    hours = {"failed": failed, "unknown": unknown, "degraded": 24, "ok": 15 * 720 - failed - unknown - 24}
    assert {state: month["total"][f"{state}_gpu_hours"] for state in hours} == approx(hours, abs=0.5)
    assert month["total"]["gpu_hours"] == approx(15 * 720)
    assert [(each["model"], each["unknown_ratio"]) for each in month["by_model"]] == [
        (A100, approx(1 / 3, abs=0.001)),
        (H100, approx(48 / (13 * 720), abs=0.001)),
    ]


def test_each_failure_counts_once_with_its_reason_and_time_to_repair(month):
    found = {each["reason"]: (each["failures"], each["median_repair_seconds"]) for each in month["by_reason"]}
    assert found == {
        "xid_79": (2, approx(3.5 * HOUR, abs=300)),
        "ecc_uncorrectable": (1, approx(3 * DAY, abs=300)),
        "xid_119": (1, approx(DAY, abs=300)),
        "xid_120": (1, approx(2 * DAY, abs=300)),
        "hung": (1, 0),
        "row_remap_failed": (1, None),
        "nvswitch_fatal": (1, approx(2 * HOUR, abs=300)),
        "memory_unrepairable": (1, approx(DAY, abs=300)),
    }
    assert month["total"]["failures_per_1000_gpu_days"] == approx(9000 / (15 * 30 - 22), rel=0.001)


def test_the_worst_card_has_its_serial_and_the_jobs_are_named(month):
    worst = month["worst_cards"][0]
    assert (worst["serial"], worst["failures"], worst["failed_gpu_hours"]) == ("again-serial-0", 3, approx(55, abs=0.2))
    assert month["jobs_hit"] == ["job 41", "job 42"]


def test_the_table_and_csv(prometheus):
    def week(form):
        return report(prometheus, "--reliability", f"--format={form}", start=4 * DAY + HOUR, end=7 * DAY).out

    page = week("table")
    print(page)
    assert "again-serial-0  again GPU 0         1           6.0\n" in page
    assert "Time to repair: median 6 h, mean 6 h, longest 6 h.\nJobs hit (1): job 42.\n" in page
    assert [(row["model"], row["failures"]) for row in csv.DictReader(io.StringIO(week("csv")))] == [
        (A100, "0"),
        (H100, "1"),
    ]


def test_a_range_without_data_is_not_good(prometheus):
    printed = report(prometheus, "--reliability", start=-9 * DAY, end=-8 * DAY)
    assert printed.status == 1 and "There is no data for this range" in printed.out
