"""The story of one job, from made-up history in a real Prometheus, and from a real exporter."""

import csv
import io
import re
from datetime import timezone

import pytest
from pytest import approx

from nvgpu_exporter.clients.http import Address, Client
from nvgpu_exporter.clients.prometheus import Prometheus as PrometheusClient
from nvgpu_exporter.commands.report.job_formats import story_page
from nvgpu_exporter.commands.report.periods import Period
from nvgpu_exporter.commands.report.prometheus import PrometheusSource
from nvgpu_exporter.commands.report.source import JobName
from nvgpu_exporter.commands.table import Screen, plain_text
from tests.commands.report.cluster import DAY
from tests.commands.report.command import report
from tests.commands.report.jobs import END, GIB, job_samples
from tests.grafana.history import START, prometheus_with
from tests.support.exporter import Exporter, run
from tests.support.prometheus import Prometheus


@pytest.fixture(scope="module")
def prometheus():
    with prometheus_with(job_samples()) as server:
        yield server


@pytest.fixture(scope="module")
def stories():
    return {}


@pytest.fixture
def story(prometheus, stories, monkeypatch):
    """Prometheus is asked about each job only once, for all tests and formats. That takes most of the time."""
    read = PrometheusSource.job

    def ask(job, *flags, form="json"):
        def read_once(source, name, within):
            key = job, within, *(flag for flag in flags if flag.startswith("--where"))
            if key not in stories:
                stories[key] = read(source, name, within)
            return stories[key]

        monkeypatch.setattr(PrometheusSource, "job", read_once)
        flag = "--pod" if "/" in str(job) else "--job"
        printed = report(prometheus, flag, job, f"--format={form}", *flags, end=END)
        return printed.json() if form == "json" else printed

    return ask


def test_a_job_on_two_nodes(story):
    assert story(1, "--price=2", form="table").out == (
        "Job 1 of ada\n"
        "Ran      6 h, 2025-06-15 17:00 to 2025-06-15 23:00 UTC\n"
        "Where    5 x NVIDIA H100 80GB HBM3 on a, b\n"
        f"Busy     72% {'▆' * 48}\n"
        "Memory   peak 60.0 of 80.0 GiB (75%)\n"
        "Used     30.00 GPU-hours, 8.40 wasted, 6.00 reclaimable, 10.02 kWh; cost 60.00\n"
        "\n"
        "NODE  GPU  BUSY  PEAK GiB  WATTS   MHZ  OVER TIME\n"
        f"a     0     90%      60.0    400  1980  {'▇' * 24}\n"
        f"a     1     90%      60.0    400  1980  {'▇' * 24}\n"
        f"b     0     90%      60.0    400  1980  {'▇' * 24}\n"
        f"b     1     90%      60.0    400  1400  {'▇' * 24}\n"
        "b     2      0%         -    400  1980  never opened\n"
        "\n"
        "Faults   none\n"
        "Advice   It never opened 1 of its 5 GPUs. Ask for 4, or start a process on each.\n"
        "         b GPU 1 was clocked 29% below its peers, which may have waited for it.\n"
    )


def test_the_story_and_the_bill_agree(story, prometheus):
    billed = report(prometheus, "--by=slurm_job", "--format=json", start=0, end=END).rows()["1"]
    gpus = list(csv.DictReader(io.StringIO(story(1, form="csv").out)))
    told = story(1)
    for column in ("gpu_hours", "busy_gpu_hours", "wasted_gpu_hours", "kwh"):
        assert told[column] == approx(billed[column]) == sum(float(gpu[column]) for gpu in gpus)


def test_a_gpu_that_ends_the_job_is_to_blame(story):
    found = story(2)
    assert [(fault["reason"], fault["blame"]) for fault in found["faults"]] == [
        ("xid_79", "hardware"),
        ("lost", "hardware"),
    ]
    assert found["advice"] == ["The hardware is to blame, not the code. Tell an admin, and avoid dies."]
    assert "2025-06-15 19:00 dies GPU 0: Xid 79, GPU fell off the bus (hardware)" in story(2, form="table").out


def test_a_bug_is_put_down_to_its_own_job_and_not_to_the_one_before_or_after(story):
    assert [[fault["blame"] for fault in story(job)["faults"]] for job in (3, 4, 5)] == [[], ["code"], []]
    assert story(4)["advice"][0].startswith("The code is the likely cause")


def test_a_fault_of_the_node_hits_its_jobs(story):
    assert [(fault["node"], fault["reason"]) for fault in story(10)["faults"]] == [("switch", "nvswitch_fatal")]


@pytest.mark.parametrize(
    ("job", "advice"),
    [
        (3, []),
        (6, ["Its memory would fit a MIG slice with 1/8 of this GPU's. Ask for one.", "Its GPUs mostly waited."]),
        (7, ["It ran nothing in its last 3 h."]),
        (12, ["A program faulted on a shared GPU, so it may be a neighbour's."]),
        (14, ["In its last minutes it looked busy at idle power"]),
        (24, []),
        (15, ["Its GPUs spun without work for 75% of the time. They wait for one rank"]),
        (23, ["capped GPU 0 was throttled by the power limit, to 1,400 of 1,980 MHz."]),
        (19, ["The code is the likely cause", "The hardware was degraded, which may have slowed the job."]),
        ("ml/llm-1", ["It never opened its GPU."]),
    ],
)
def test_advice(story, job, advice):
    found = story(job)["advice"]
    assert len(found) == len(advice) and all(map(str.startswith, found, advice)), found


def test_a_throttled_job_shows_its_clock_the_reason_and_sm_activity(story):
    page = story(23, form="table").out
    assert re.search("Clock    1,400 of 1,980 MHz; throttled 3[01] min by the power limit\n", page)
    (gpu,) = story(23)["gpus"]
    assert (gpu["throttled_seconds"], gpu["sm_active_ratio"]) == (approx({"sw_power_cap": 1800}, abs=60), approx(0.6))


def test_an_array_task_is_found_by_its_own_name(story):
    assert story("20_3")["gpus"] == story("20_*")["gpus"] == story(23)["gpus"]


def test_the_sparkline_follows_the_work(story):
    assert f"25% {'█' * 12}{'▁' * 36}\n" in story(7, form="table").out


def test_a_wide_job_fits_one_screen_and_shows_its_slowest_gpu(story):
    lines = story(8, form="table").out.splitlines()
    assert len(lines) <= 24
    assert [line.split()[:2] for line in lines if " 1400 " in line] == [["many", "13"]]
    assert len(story(8)["gpus"]) == 16


def test_long_names_and_many_faults_fit_a_terminal_of_80_by_24(prometheus):
    source = PrometheusSource(PrometheusClient(Client(timeout_seconds=120), Address.parse(prometheus.url, 0)))
    found = source.job(JobName.parse("22", ""), Period(START, START + END))
    lines = plain_text(story_page(found, timezone.utc, Screen(80))).splitlines()
    print("\n".join(lines))
    assert len(lines) < 24 and max(map(len, lines)) <= 80
    rows = [line for line in lines if line.startswith("…")]
    assert len(rows) >= 2 and all(re.fullmatch(r"…\S+-x7k\d +\d .* ▆{24}", row) for row in rows)
    assert "GPU 2 and 1 more: Xid 48" in " ".join(" ".join(lines).split())


@pytest.mark.parametrize("job", [16, 17])
def test_peak_memory_adds_programs_only_while_they_run_together(story, job):
    assert [gpu["peak_memory_bytes"] for gpu in story(job)["gpus"]] == [60 * GIB]


def test_a_pbs_job_is_found_by_its_number(story):
    assert story(18)["gpu_hours"] == story("18.headnode")["gpu_hours"] == approx(1)


def test_two_clusters_with_one_job_number_are_not_added_up(story):
    printed = story(20, form="table")
    assert (printed.status, printed.out) == (2, "") and "--where cluster=east or --where cluster=west" in printed.err
    assert story(20, "--where=cluster=west")["gpu_hours"] == approx(2)


def test_it_says_when_the_processes_could_not_be_listed(story):
    assert "\nUnknown  its processes, for 1." in story(21, form="table").out


def test_any_pod_means_no_work_outside_a_pod(story):
    assert story("*/*")["busy_ratios"] == story("*/llm-*")["busy_ratios"]


def test_a_job_older_than_the_data_says_so_and_invents_nothing(story):
    found, page = story(9), story(9, form="table").out
    assert (found["gpu_hours"], found["busy_gpu_hours"], found["is_running"]) == (approx(13), None, True)
    assert "Ran      over 13 h" in page and "Busy     unknown" in page and "No data  for its start" in page


def test_without_a_range_an_old_job_is_found_too(prometheus):
    found = report(prometheus, "--job=11", "--format=json", end=200 * DAY).json()
    assert (found["users"], found["gpu_hours"], found["is_running"]) == (["bob"], approx(1), False)
    assert (found["from"], found["to"][:16]) == ("2025-06-16T00:00:00+00:00", "2025-06-16T01:00")


def test_pods_whose_labels_prometheus_renamed(story):
    assert [story(pod)["gpu_hours"] for pod in ("ml/llm-0", "ml/llm-*", "*/llm-*")] == approx([2, 4, 6])


@pytest.mark.parametrize("job", ["404", "1.", '1"}', "ml/llm", "monitoring/exporter-x7"])
def test_a_job_that_is_not_there(story, job):
    printed = story(job, form="table")
    assert (printed.status, printed.out) == (1, "")
    assert "held no GPU" in printed.err


def test_a_real_exporter():
    with Exporter("--demo", "--node-name=demo") as exporter, Prometheus(exporter) as server:
        server.wait_for('count(count_over_time(nvidia_gpu_workload_held_seconds_total{slurm_job!=""}[5m]) > 5) == 4')
        page = run("report", "--prometheus", server.url, "--job", "48213")
        rows = report(server, "--from=1h", "--allow-partial", "--by=pod", "--format=json").rows()
    assert (page.returncode, page.stderr) == (0, "")
    assert "Job 48213 of research" in page.stdout and "4 x NVIDIA H100 80GB HBM3 on demo" in page.stdout
    assert "peak 69.8 of 79.6 GiB" in page.stdout and "Faults   none" in page.stdout
    assert rows["ranker-6c4d7f8b9-h9r3v"]["wasted_gpu_hours"] > 0  # it was given a MIG slice, and never opens it
    assert rows["jupyter-lab-0"]["wasted_gpu_hours"] == rows["jupyter-lab-0"]["gpu_hours"] > 0
