"""Parts of a GPU: what each tenant pays, who pays nothing, and what is left for nobody."""

from dataclasses import replace

import pytest
from pytest import approx

from nvgpu_exporter.billing.accounting import AccountingState, account
from nvgpu_exporter.model import Allocation, Capacity, Gpu, MigInstance, Owner, Process, SlurmJob, Status
from nvgpu_exporter.model.owner_facts import OwnerFacts
from nvgpu_exporter.settings.workloads import WorkloadSettings
from nvgpu_exporter.wiring.workloads import accounting_limits
from tests.billing.node import FAILED, GIB, JOB, POD_A, POD_B, Node, in_pod, run

DEFAULTS = accounting_limits(WorkloadSettings())
KAI = Allocation("kai-resource-reservation", "gpu-reservation-n1-x7k2p", "resource-reservation")


def quarter(name):
    return Allocation("ml", name, "main", share_ratio=0.25)


def held(node):
    return {pod: totals[0] for pod, totals in node.bill("pod").items()}


@pytest.mark.parametrize(
    ("utilization", "neighbours", "seconds"),
    [(0.2, "", 15), (0.2, "bcd", 15), (1.0, "", 60), (1.0, "b", 45), (1.0, "bcd", 15)],
)
def test_a_replica_costs_its_share_and_use_beyond_it_comes_only_from_what_nobody_was_given(
    utilization, neighbours, seconds
):
    node = Node().minute(in_pod("a", utilization), given=tuple(map(quarter, "a" + neighbours)))
    assert held(node) == {"a": seconds} | dict.fromkeys(neighbours, 15)
    assert node.gpu.capacity.unallocated_seconds == 60 - seconds - 15 * len(neighbours)


@pytest.mark.parametrize("given", [(), (KAI,), (replace(POD_A, share_ratio=None),)])
def test_where_no_share_is_named_a_pod_pays_for_the_memory_that_it_holds(given):
    node = Node(has_kubelet=True).minute(in_pod("a", 0.1, memory=20 * GIB), given=given)
    assert node.bill("pod") == {"a": (15, 6, 9, 1950)}
    assert node.gpu.capacity == Capacity(60, 45, 0, 6000, 4050)
    node.has_kubelet = False
    node.read(120, in_pod("a", 0.1, memory=20 * GIB), facts={"sources": {"kubelet": False}})
    assert held(node) == {"a": 30}


def test_with_no_scheduler_in_sight_a_sole_tenant_holds_the_whole_gpu():
    assert held(Node().minute(in_pod("a", 0.1))) == {"a": 60}
    assert held(Node(has_kubelet=True).minute(run(0.1, user="ada"))) == {"": 60}


@pytest.mark.parametrize(
    "placeholder", [KAI, Allocation("runai-reservation", "runai-reservation-gpu-n1-0", "runai-reservation")]
)
def test_a_placeholder_pays_nothing_and_its_gpu_is_not_free(placeholder):
    pods = in_pod("a", 0.5, memory=30 * GIB), in_pod("b", 0.5, memory=10 * GIB)
    assert Node().minute(*pods, given=(placeholder,)).bill("pod") == dict.fromkeys("ab", (30, 30, 0, 3000))
    empty = Node().minute(given=(placeholder,))
    assert (empty.bill("pod"), empty.gpu.allocations, empty.gpu.is_held()) == ({}, (), True)


def two_gpus(watcher, runs_on_second=False):
    owners = {1: POD_A.owner} | ({2: watcher.owner} if runs_on_second else {})
    gpus = [
        Gpu(uuid, pid, processes=(Process(pid, ("compute",), GIB, 1.0),) * (pid in owners))
        for pid, uuid in ((1, "a"), (2, "b"))
    ]
    facts = OwnerFacts(owners, {"a": (POD_A, watcher), "b": (watcher,)})
    return account(account(AccountingState(), gpus, facts, 0, DEFAULTS)[0], gpus, facts, 60, DEFAULTS)[1]


@pytest.mark.parametrize(
    "watcher", [Allocation("gpu-operator", "nvidia-dcgm-x1", "dcgm"), Allocation("ops", "our-agent", "main")]
)
def test_an_observer_pays_nothing_and_leaves_a_gpu_free(watcher):
    first, second = two_gpus(watcher)
    assert [(each.owner, each.held_seconds) for each in first.workloads] == [(POD_A.owner, 60)]
    assert (second.is_held(), second.allocation_totals, second.capacity.unallocated_seconds) == (False, (), 60)


def test_an_observer_with_a_known_name_needs_no_neighbour_to_be_known():
    assert Node().minute(given=(Allocation("monitoring", "prod-dcgm-exporter-x1", "exporter"),)).gpu.is_held() is False


def test_a_pod_that_only_has_an_observers_name_pays():
    _, second = two_gpus(Allocation("ml", "dcgm-exporter-mine", "main"), runs_on_second=True)
    assert [each.held_seconds for each in second.workloads] == [60]


@pytest.mark.parametrize(
    ("layout", "seconds"),
    [
        ([(1, 19.5)] * 4, 15),
        ([(3, 39.5)] * 2, 30),
        ([(1, 9.75)] * 7, 60 / 7),
        ([(1, 19.5)] * 3, 60 / 7),
        ([(3, 39.5), (2, 19.5), (1, 9.75)], 180 / 7),
    ],
)
def test_the_instances_of_a_gpu_with_no_room_left_share_all_of_it(layout, seconds):
    mig = tuple(
        MigInstance(number, "", slices, {"memory_total_bytes": gib * GIB})
        for number, (slices, gib) in enumerate(layout)
    )
    node = Node(mig=mig).minute(in_pod("a", instance=0))
    assert (node.workload().held_seconds, node.workload().energy_joules) == approx((seconds, seconds * 100))


def test_hours_on_a_failed_gpu_are_counted_and_one_that_is_lost_bills_nobody():
    options = {"given": (quarter("a"), quarter("b"))}
    node = Node().read(0, in_pod("a", 0.1), **options)
    node.read(60, in_pod("a", 0.1), **options).read(120, in_pod("a", 0.1), verdict=FAILED, **options)
    node.read(180, status=Status.LOST, verdict=FAILED, **options)
    assert (node.workload().held_seconds, node.workload().failed_seconds) == (30, 15)
    assert [each.unused_failed_seconds for each in node.gpu.allocation_totals] == [0, 15]
    capacity = node.gpu.capacity
    assert (capacity.seconds, capacity.unallocated_seconds, capacity.unallocated_failed_seconds) == (180, 120, 90)


@pytest.mark.parametrize("reads_every", [30, 540])
def test_by_default_scrapes_nine_minutes_apart_lose_nothing(reads_every):
    node = Node()
    node.limits = DEFAULTS
    for seconds in range(0, 3 * 540 + 1, reads_every):
        node.read(seconds, *([run(1.0, user="ada")] if seconds < 1080 else []))
    assert node.bill("user") == {"ada": (1080, 1080, 0, 108000)}


@pytest.mark.parametrize("labels", [Owner._fields, ("user",)])
def test_a_jobs_account_stays_as_long_as_its_totals_unless_jobs_are_hidden(labels):
    job = SlurmJob("7", "physics", "long", "5_2")
    node = Node(labels).minute(given=(JOB, POD_B), facts={"slurm_jobs": {"7": job, "8": SlurmJob("8")}})
    assert node.read(120).read(3000).gpu.slurm_jobs == (job,) * ("slurm_job" in labels)
    assert node.read(3200).gpu.slurm_jobs == ()
