import gc
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from nvgpu_exporter.billing.accounting import AccountingState, account
from nvgpu_exporter.billing.totals import AccountingLimits
from nvgpu_exporter.model import Allocation, Gpu, MigInstance, Owner, Process, Status
from nvgpu_exporter.model.owner_facts import OwnerFacts

WATTS = 100


class Node:
    """One GPU that draws 100 W. A process is a user's name, and what the driver says of it."""

    def __init__(self, labels=Owner._fields, max_owners=64, **gpu):
        self.limits = AccountingLimits(labels, max_owners, max_gap_seconds=180, linger_seconds=300)
        self.state, self.gpu = AccountingState(), Gpu("GPU-a", 0, **gpu)

    def settle(self, gpu, facts, seconds):
        self.state, (self.settled,) = account(self.state, [gpu], facts, seconds, self.limits)
        return self.settled

    def read(self, seconds, *processes, **readings):
        owners = {pid: owner for pid, (owner, _) in enumerate(processes)}
        listed = tuple(Process(pid, ("compute",), **facts) for pid, (_, facts) in enumerate(processes))
        readings = {"energy_joules_total": 5000 + WATTS * seconds, **self.gpu.readings, **readings}
        gpu = replace(self.gpu, processes=listed, readings={k: v for k, v in readings.items() if v is not None})
        self.settle(gpu, OwnerFacts(owners), seconds)
        return {workload.owner.user: workload for workload in self.settled.workloads}


def process(user, utilization=None, memory=None, instance=None, command="python"):
    facts = {"utilization_ratio": utilization, "memory_used_bytes": memory, "gpu_instance": instance}
    return Owner(user, command), facts


def gauges(workload):
    return workload.owner, workload.processes, workload.memory_used_bytes, workload.utilization_ratio


def totals(workload):
    return workload.held_seconds, workload.busy_seconds, workload.idle_seconds, workload.energy_joules


def test_a_job_is_born_at_zero_billed_until_it_is_seen_gone_and_then_lingers():
    node = Node()
    job = [process("alice", 0.5, 100), process("alice", 0.25, 200)]
    node.read(0)
    born = node.read(10, *job)["alice"]
    assert (gauges(born), totals(born)) == ((Owner("alice", "python"), 2, 300, 0.75), (0, 0, 0, 0))
    assert totals(node.read(20, *job)["alice"]) == (10, 7.5, 2.5, 1000)
    left = node.read(30)["alice"]
    assert (gauges(left), totals(left)) == ((Owner("alice", "python"), 0, None, None), (20, 15, 5, 2000))
    assert node.read(330) == {"alice": left}
    assert node.read(331) == {}


def test_extra_readers_count_nothing_twice():
    node = Node()
    for seconds in (0, 1, 1, 2.5, 30, 30.001, 60):
        workloads = node.read(seconds, process("alice", 0.5))
    assert totals(workloads["alice"]) == approx((60, 30, 30, 6000))


def test_an_interval_gets_the_utilization_that_was_measured_over_it():
    node = Node()
    node.read(0, process("alice", 0.0))
    assert totals(node.read(10, process("alice", 1.0))["alice"]) == (10, 10, 0, 1000)


def test_time_sliced_owners_have_their_own_utilization_and_share_the_time_and_energy():
    node = Node()
    pods = [process("a", 0.1), process("b", 0.2), process("c", 0.4)]
    node.read(0, *pods, utilization_ratio=0.7)
    workloads = node.read(30, *pods, utilization_ratio=0.7)
    assert [workload.utilization_ratio for workload in workloads.values()] == [0.1, 0.2, 0.4]
    assert totals(workloads["a"]) == approx((10, 3, 7, 600))
    assert totals(workloads["b"]) == approx((10, 6, 4, 900))
    assert totals(workloads["c"]) == approx((10, 10, 0, 1500))


def test_without_per_process_utilization_only_a_sole_owner_gets_the_gpus():
    node = Node(readings={"utilization_ratio": 0.8})
    node.read(0, process("alice"), process("alice"))
    assert totals(node.read(10, process("alice"))["alice"]) == approx((10, 8, 2, 1000))
    node.read(20, process("alice"), process("bob"))
    workloads = node.read(30, process("alice"), process("bob"))
    assert [totals(workload) for workload in workloads.values()] == [(25, None, None, 2500), (5, None, None, 500)]
    assert workloads["alice"].utilization_ratio is None
    assert totals(node.read(40, process("alice"))["alice"]) == approx((30, 16, 4, 3000))


def test_memory_that_the_driver_does_not_give_is_absent():
    workloads = Node().read(0, process("alice"), process("bob", memory=5), process("bob"), process("eve", memory=0))
    assert [workload.memory_used_bytes for workload in workloads.values()] == [None, None, 0]


def test_an_unknown_owner_keeps_its_memory():
    gpu = Gpu("GPU-a", 0, processes=(Process(7, ("compute",), 100), Process(8, ("graphics",), 20)))
    settled = Node().settle(gpu, OwnerFacts(), 0)
    assert list(map(gauges, settled.workloads)) == [(Owner(), 2, 120, None)]


def test_mig_instances_are_billed_by_their_slices():
    big = MigInstance(1, "3g.40gb", 3, {}, {"graphics_active_seconds_total": 0.5})
    node = Node(mig_instances=(big, MigInstance(2, "2g.20gb", 2, {})), readings={"mig_slots": 7})
    jobs = [process("alice", instance=1), process("bob", instance=2), process("eve", instance=2)]
    node.read(0, *jobs)
    workloads = node.read(70, *jobs)
    assert totals(workloads["alice"]) == approx((30, 15, 15, 3000))
    assert totals(workloads["bob"]) == totals(workloads["eve"]) == approx((10, None, None, 1000))
    assert [workload.gpu_instance for workload in workloads.values()] == [1, 2, 2]


@pytest.mark.parametrize(("memory", "held_seconds"), [({"memory_total_bytes": 10}, 10), ({}, 40)])
def test_a_capture_without_slices_goes_by_memory_or_evenly(memory, held_seconds):
    instances = (MigInstance(1, "", None, memory), MigInstance(2, "", None, {}))
    node = Node(mig_instances=instances, readings={"memory_total_bytes": 80, "energy_joules_total": None})
    node.read(0, process("alice", instance=1))
    assert totals(node.read(80, process("alice", instance=1))["alice"]) == (held_seconds, None, None, None)


def test_a_long_gap_is_not_billed():
    node = Node()
    for seconds in (0, 10, 3600):
        node.read(seconds, process("alice", 1.0))
    assert "--workloads.max-gap" in node.state.warnings[0]
    assert totals(node.read(3610, process("alice", 1.0))["alice"]) == (20, 20, 0, 2000)
    assert node.settled.capacity.seconds == 20


def test_a_gpu_that_misses_one_read_shows_only_totals_and_loses_no_time():
    node = Node()
    node.read(0, process("alice", 1.0))
    node.read(10, process("alice", 1.0))
    facts = OwnerFacts(allocations={"GPU-a": (Allocation("ml", "train", "main"),)})
    down = node.settle(Gpu("GPU-a", 0, status=Status.STUCK), facts, 20)
    assert [(each.processes, each.working, each.held_seconds) for each in down.workloads] == [(0, None, 10)]
    assert (down.processes, [each.pod for each in down.allocations]) == (None, ["train"])
    node.read(30, process("alice", 1.0))
    assert totals(node.read(40, process("alice", 1.0))["alice"]) == (40, 40, 0, 4000)


def test_an_energy_counter_that_starts_again_takes_nothing_back():
    node = Node()
    for seconds, joules in enumerate((900, 1000, 5, 25)):
        workloads = node.read(seconds, process("alice"), energy_joules_total=joules)
    assert workloads["alice"].energy_joules == 120


def test_owners_that_differ_in_a_hidden_label_are_one_and_processes_keep_it():
    node = Node(labels=["user"], readings={"utilization_ratio": 0.5})
    workloads = node.read(0, process("alice", memory=1, command="a"), process("alice", memory=2, command="b"))
    assert list(map(gauges, workloads.values())) == [(Owner("alice"), 2, 3, 0.5)]
    assert [each.owner.command for each in node.settled.processes] == ["a", "b"]


def test_owners_past_the_cap_are_folded_and_the_sums_stay_right():
    node = Node(max_owners=2)
    crowd = [process(f"user{number}", 0.05, 100) for number in range(10)]
    node.read(0, *crowd)
    workloads = node.read(100, *reversed(crowd))
    assert list(workloads) == ["user0", "user1", "(overflow)"]
    overflow = workloads["(overflow)"]
    assert (overflow.processes, overflow.memory_used_bytes, overflow.utilization_ratio) == approx((8, 800, 0.4))
    assert totals(overflow) == approx((80, 40, 40, 8000))


def test_25_000_short_jobs_leave_memory_flat():
    node = Node()
    blocks = []
    for read in range(500):
        workloads = node.read(read * 15, *(process(f"job{read}-{number}", 0.01, 1) for number in range(50)))
        assert len(workloads) <= 65
        if read in (100, 499):
            gc.collect()
            blocks.append(sys.getallocatedblocks())
    assert blocks[1] - blocks[0] < 1000


PROCESSES = st.builds(
    process,
    st.sampled_from(["a", "b", "c", "d", "(overflow)"]),
    st.none() | st.floats(0, 1),
    instance=st.sampled_from([None, 1, 2, 9]),
)


@given(
    reads=st.lists(st.tuples(st.floats(0, 20), st.lists(PROCESSES, max_size=6)), max_size=10),
    labels=st.sets(st.sampled_from(["user", "command"])),
)
def test_totals_only_grow_and_never_by_more_than_the_gpu_gave(reads, labels):
    instances = (MigInstance(1, "", 4, {}), MigInstance(2, "", 3, {}))
    node = Node(labels, max_owners=3, mig_instances=instances, readings={"mig_slots": 7, "utilization_ratio": 0.5})
    now, before = 0.0, {}
    for seconds, processes in reads:
        now += seconds
        node.read(now, *processes)
        after = {(each.owner, each.gpu_instance): totals(each) for each in node.settled.workloads}
        assert len(after) == len(node.settled.workloads)
        for key, old in before.items():
            assert all(a is None or b is None or a <= b for a, b in zip(old, after[key], strict=True))
        for column, most in ((0, seconds), (3, seconds * WATTS)):
            assert sum(row[column] for row in after.values()) <= sum(r[column] for r in before.values()) + most + 1e-6
        assert sum(each.processes for each in node.settled.workloads) == len(processes)
        before = after
