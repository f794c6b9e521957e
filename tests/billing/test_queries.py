"""The queries of docs/workloads.md, in a real Prometheus, over hours of history whose true totals are known."""

import random
import re
from collections import Counter, defaultdict
from typing import NamedTuple

import pytest
from pytest import approx

from nvgpu_exporter.billing.accounting import AccountingState, account
from nvgpu_exporter.model import Gpu, Owner, Process
from nvgpu_exporter.model.owner_facts import OwnerFacts
from nvgpu_exporter.settings.workloads import WorkloadSettings
from nvgpu_exporter.wiring.workloads import accounting_limits
from tests.grafana.history import START, prometheus_with
from tests.host.page import GPU_HOURS, GPU_HOURS_FROM_BIRTH, KWH, PAGE, WASTED_HOURS

SCRAPE_SECONDS = 15
HISTORY_SECONDS = 3 * 3600
WATTS = 300
UTILIZATION = 0.75
JOB_SECONDS = {"long": (1800, 3600), "short": (30, 120), "tiny": (5, 15)}
READ_SECONDS = {"alone": 15, "shared": 5}


class Job(NamedTuple):
    number: int
    start: float
    end: float


def schedule(kind):
    rng, jobs, now = random.Random(kind), [], 60.0
    while (end := now + rng.uniform(*JOB_SECONDS[kind])) < HISTORY_SECONDS - 400:
        jobs.append(Job(len(jobs), now, end))
        now = end + rng.uniform(20, 60)
    return jobs


def history(kind, readers):
    """What Prometheus scrapes from one GPU that runs this kind of job, as (series, (seconds, value))."""
    state, limits = AccountingState(), accounting_limits(WorkloadSettings())
    jobs, user = schedule(kind), f"{kind}-{readers}"
    for now in range(0, HISTORY_SECONDS, READ_SECONDS[readers]):
        owners = {job.number: Owner(user, slurm_job=str(job.number)) for job in jobs if job.start <= now < job.end}
        processes = tuple(Process(pid, ("compute",), 1, UTILIZATION) for pid in owners)
        gpu = Gpu("GPU-a", 0, readings={"energy_joules_total": WATTS * now}, processes=processes)
        state, (gpu,) = account(state, [gpu], OwnerFacts(owners), now, limits)
        for workload in gpu.workloads if now % SCRAPE_SECONDS == 0 else ():
            for total in ("held_seconds", "idle_seconds", "energy_joules"):
                yield (total, user, workload.owner.slurm_job), (now, getattr(workload, total))


@pytest.fixture(scope="module")
def prometheus():
    points = defaultdict(list)
    for kind in JOB_SECONDS:
        for readers in READ_SECONDS:
            for series, point in history(kind, readers):
                points[series].append(point)
    samples = (
        (f"nvidia_gpu_workload_{total}_total", {"user": user, "slurm_job": job}, own)
        for (total, user, job), own in points.items()
    )
    with prometheus_with(samples) as server:
        yield server


def by(label, prometheus, query, end_seconds=HISTORY_SECONDS):
    answer = prometheus.query(query.replace("by (user)", f"by (user, {label})"), time=START + end_seconds)
    return Counter({(labels["user"], labels[label]): value for labels, value in answer})


def true_hours(kind):
    return sum(job.end - job.start for job in schedule(kind)) / 3600


@pytest.mark.parametrize("kind", JOB_SECONDS)
def test_the_page_states_the_measured_error(prometheus, kind):
    errors = [
        by("user", prometheus, query)[(f"{kind}-{readers}",) * 2] / true_hours(kind) - 1
        for readers, query in (("alone", GPU_HOURS), ("shared", GPU_HOURS), ("shared", GPU_HOURS_FROM_BIRTH))
    ]
    low, high = JOB_SECONDS[kind]
    row = re.search(rf"\| {len(schedule(kind))} of {low} to {high} s \|(.*)\|", PAGE)
    assert row, (len(schedule(kind)), errors)
    # Prometheus versions differ a little in how they extrapolate.
    assert errors == approx([float(cell.strip(" %")) / 100 for cell in row[1].split("|")], abs=0.01)


@pytest.mark.parametrize("kind", JOB_SECONDS)
@pytest.mark.parametrize(("readers", "query"), [("alone", GPU_HOURS), ("shared", GPU_HOURS_FROM_BIRTH)], ids=["", ""])
def test_every_job_is_right_to_within_a_scrape_per_start_and_stop(prometheus, kind, readers, query):
    hours = by("slurm_job", prometheus, query)
    for job in schedule(kind):
        seconds = hours[f"{kind}-{readers}", str(job.number)] * 3600
        assert seconds == approx(job.end - job.start, abs=2 * SCRAPE_SECONDS)


def test_wasted_hours_and_kwh_match_the_known_totals(prometheus):
    hours, user = true_hours("long"), ("long-alone",) * 2
    assert by("user", prometheus, WASTED_HOURS)[user] == approx(hours * (1 - UTILIZATION), rel=0.01)
    assert by("user", prometheus, KWH)[user] == approx(hours * WATTS / 1000, rel=0.01)


def test_a_job_that_began_before_the_range_is_counted_only_within_it(prometheus):
    query = GPU_HOURS_FROM_BIRTH.replace("1d", "10m")
    assert by("user", prometheus, query, end_seconds=1500)[("long-shared",) * 2] == approx(1 / 6)
