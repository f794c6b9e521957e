"""Who pays for a GPU: each case is a few reads, and the right totals after them."""

import copy
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from nvgpu_exporter.model import Owner, Status
from tests.billing.node import FAILED, GIB, JOB, POD_A, POD_B, SLICES, SPINNING, WATTS, XORG, Node, in_pod, run


def test_a_job_at_full_load_wastes_nothing_for_its_idle_launcher():
    node = Node().minute(run(1.0, command="python", slurm_job="7"), run(0.0, command="launcher", slurm_job="7"))
    assert node.bill("command") == {"python": (60, 60, 0, 6000), "launcher": (0, 0, 0, 0)}


@pytest.mark.parametrize("label", ["slurm_job", "pod", "container", "user"])
def test_a_tenant_with_three_programs_pays_the_same_as_one_with_one(label):
    many = [run(0.1, command=command, **{label: "many"}) for command in "abc"]
    node = Node().minute(*many, run(0.3, command="a", **{label: "one"}))
    assert node.bill(label) == {"many": (30, 18, 12, 3000), "one": (30, 18, 12, 3000)}


def test_without_utilization_per_process_a_sole_tenants_programs_share_the_gpus_by_memory():
    programs = run(memory=3 * GIB, command="a", pod="p"), run(memory=GIB, command="b", pod="p"), XORG
    node = Node().minute(*programs, readings={"utilization_ratio": 0.8})
    assert node.bill("command") == {"a": (45, 36, 9, 4500), "b": (15, 12, 3, 1500), "Xorg": (0, 0, 0, 0)}


@pytest.mark.parametrize(
    ("process", "holds"),
    [
        (XORG, False),
        (run(0.05, 200 * 2**20, ("graphics",), user="bob", command="gnome-shell"), False),
        (run(0.0, 258 * 2**20, ("compute", "graphics"), user="bob", command="gnome-remote-desktop-daemon"), False),
        (run(0.0, 2**20, ("graphics",), user="bob", command="plasma-keyboard"), False),
        (run(0.0, 2**20, ("graphics",), user="bob", command="xwaylandvideobr"), False),
        (run(0.0, 2**20, ("graphics",), user="sddm", command="greeter"), False),
        (run(0.0, 30 * 2**20, user="root", command="nvidia-cuda-mps-server"), False),
        (run(0.0, 2 * GIB, ("graphics",), user="bob", command="blender"), True),
        (run(0.0, 2**20, user="bob", command="Xorg"), True),
        (run(0.0, 40 * GIB, ("compute", "graphics"), user="bob", command="Xorg"), True),
        (run(0.0, 2 * GIB, ("graphics",), user="bob", command="Xorg", slurm_job="7"), True),
    ],
)
def test_only_a_desktops_own_processes_hold_nothing(process, holds):
    assert Node().minute(process).gpu.is_held() is holds
    beside = Node().minute(process, run(1.0, user="alice")).bill("user")["alice"]
    assert beside[:3] == ((30, 30, 0) if holds else (60, 60, 0))


@pytest.mark.parametrize("owner", [{"command": "blender"}, {"command": "Xorg", "slurm_job": "7"}])
def test_a_small_graphics_program_that_is_not_the_desktops_holds_the_gpu(owner):
    assert Node().minute(run(0.0, 2**20, ("graphics",), user="bob", **owner)).gpu.is_held() is True


def test_a_browser_beside_a_training_run_pays_only_for_its_memory():
    browser = run(0.0, 0.4 * GIB, ("compute", "graphics"), user="bob", command="firefox")
    bill = Node().minute(browser, run(1.0, user="alice")).bill("user")
    assert (bill["alice"][0], bill["bob"][0]) == pytest.approx((59.7, 0.3))
    assert Node().minute(browser).bill("user")["bob"][0] == 60


def test_a_desktop_holds_nothing_when_its_name_is_hidden():
    assert Node(labels=()).minute(XORG).gpu.is_held() is False
    assert Node(labels=()).minute(XORG, run(1.0, user="alice")).bill("user") == {"": (60, 60, 0, 6000)}


def test_a_gpu_that_a_pod_never_opened_is_all_its_waste():
    node = Node().minute(XORG, given=(POD_A,))
    assert (node.allocated("pod"), node.bill("pod")["a"], node.gpu.is_held()) == ({"a": 60}, (60, 0, 60, 6000), True)
    assert [workload.owner.command for workload in node.gpu.workloads] == ["Xorg"]


def test_a_pod_that_opens_its_gpu_late_pays_for_each_second_once():
    node = Node().minute(given=(POD_A,))
    for seconds in (90, 120):
        node.read(seconds, in_pod("a", 1.0), given=(POD_A,))
    node.read(150).read(180)
    assert (node.allocated("pod"), node.bill("pod")) == ({"a": 150}, {"a": (150, 60, 90, 15000)})


def test_a_shared_gpu_is_split_among_the_pods_that_were_given_it_not_their_containers():
    node = Node().minute(in_pod("a", 1.0), given=(POD_A, replace(POD_A, container="sidecar"), POD_B))
    assert node.bill("pod") == {"a": (30, 30, 0, 6000), "b": (30, 0, 30, 0)}
    assert [each.allocated_seconds for each in node.gpu.allocation_totals] == [15, 15, 30]


@pytest.mark.parametrize("instance_of_a", [1, None])
def test_an_allocated_slice_counts_by_its_size(instance_of_a):
    given = replace(POD_A, gpu_instance=instance_of_a), replace(POD_B, gpu_instance=2)
    node = Node(mig=SLICES).read(0, in_pod("a", instance=1), given=given)
    node.read(35, given=given, mig_instances=(), skipped_readings=("mig_devices",))
    node.read(70, in_pod("a", instance=1), given=given, readings={"mig_slots": None})
    assert node.allocated("pod") == {"a": 40, "b": 30}
    assert node.bill("pod") == {"a": (40, 0, 0, 4000), "b": (30, 0, 30, 3000)}


def test_a_slice_is_held_or_free_by_itself():
    gpu = Node(mig=SLICES).minute(given=(replace(POD_A, gpu_instance=1),)).gpu
    assert (gpu.is_held(), gpu.is_held(1), gpu.is_held(2)) == (True, True, False)
    assert Node(mig=SLICES).minute(given=(POD_A,)).gpu.is_held(2) is None


def test_a_stranger_on_a_pods_gpu_pays_for_its_energy_and_takes_none_of_the_pods_hours():
    node = Node().minute(run(0.75, user="bob"), given=(POD_A,))
    assert node.bill("user") == {"bob": (0, 0, 0, 4500), "": (60, 0, 60, 1500)}


@pytest.mark.parametrize(
    ("allocation", "process"),
    [
        (POD_A, run(1.0)),
        (POD_A, run(1.0, user="root", pod="1111-2222", container="0123456789ab")),
        (JOB, run(1.0, user="alice", command="python")),
        (JOB, run(1.0, user="alice", command="python", slurm_job="s8F3K2M9QX1T00")),
    ],
)
def test_a_process_with_incomplete_labels_is_its_allocations(allocation, process):
    label = "pod" if allocation.pod else "slurm_job"
    assert Node().minute(process, given=(allocation,)).bill(label) == {getattr(allocation, label): (60, 60, 0, 6000)}


@pytest.mark.parametrize("outsider", [run(1.0, user="bob"), run(1.0, user="alice", slurm_job="8")])
def test_another_users_or_jobs_process_is_not_the_allocations(outsider):
    assert Node().minute(outsider, given=(JOB,)).bill("slurm_job")["7"] == (60, 0, 60, 0)


UNLISTED = [{"processes": None}, {"facts": {"sees_host_pids": False}}]


@pytest.mark.parametrize("unlisted", UNLISTED)
def test_where_processes_cannot_be_seen_a_working_pod_is_not_called_idle(unlisted):
    node = Node().minute(given=(POD_A,), readings={"utilization_ratio": 0.9}, **unlisted)
    assert (node.gpu.owners_known, node.bill("pod"), node.allocated("pod")) == (
        False, {"a": (60, 54, 6, 6000)}, {"a": 60},
    )  # fmt: skip
    shared = Node().minute(given=(POD_A, POD_B), readings={"utilization_ratio": 0.9}, **unlisted)
    assert shared.bill("pod") == {"a": (30, 0, 0, 3000), "b": (30, 0, 0, 3000)}


@pytest.mark.parametrize("unlisted", [*UNLISTED, {"status": Status.LOST}])
def test_where_processes_cannot_be_seen_a_gpu_is_not_called_free(unlisted):
    assert Node().minute(**unlisted).gpu.is_held() is None


@pytest.mark.parametrize("given", [(), (POD_A,)])
@pytest.mark.parametrize("miss", [{"processes": None}, {"status": Status.UNREAD}])
def test_one_missed_read_loses_no_time(given, miss):
    options = {"given": given, "readings": {"utilization_ratio": 1.0}}
    node = Node().read(0, in_pod("a", 1.0), **options).read(30, **options, **miss).read(60, in_pod("a", 1.0), **options)
    assert node.bill("command")["python"] == (60, 60, 0, 6000)


def test_one_missed_answer_of_the_kubelet_loses_no_time_and_a_dead_kubelet_does_not_bill_for_ever():
    down = {"facts": {"sources": {"kubelet": False}}}
    node = Node().read(0, given=(POD_A,)).read(30, **down).read(60, given=(POD_A,))
    assert node.allocated("pod") == {"a": 60}
    for seconds in range(90, 1000, 30):
        node.read(seconds, **down)
    assert node.allocated("pod") == {"a": 270}


@pytest.mark.parametrize("scraped_meanwhile", [False, True])
def test_a_job_that_ended_during_a_release_is_not_billed_for_it_and_one_that_ran_on_is(scraped_meanwhile):
    ends, stays = run(0.5, user="ends"), run(0.5, user="stays")
    node = Node().minute(ends, stays)
    if scraped_meanwhile:
        node.read(120, status=Status.UNREAD, released=True)
    node.read(200, stays, released=not scraped_meanwhile)
    assert {user: totals[0] for user, totals in node.bill("user").items()} == {"ends": 30, "stays": 100}


def test_a_long_outage_is_billed_to_nobody():
    node = Node().minute(run(1.0, user="alice"))
    for seconds in range(120, 600, 60):
        node.read(seconds, status=Status.STUCK)
    assert node.read(600, run(1.0, user="alice")).bill("user") == {"alice": (60, 60, 0, 6000)}


@pytest.mark.parametrize("wrong", [[0], [0, 0], [17], [2**64 / 1000], [None], [3, 2e9]])
def test_wrong_values_of_the_energy_counter_change_no_bill(wrong):
    node = Node().read(0, run(user="alice"))
    for seconds, joules in enumerate(wrong, 1):
        node.read(seconds * 10, run(user="alice"), readings={"energy_joules_total": joules})
    assert node.read(60, run(user="alice")).bill("user")["alice"][3] == 6000


PROCESSES = st.builds(
    run,
    st.none() | st.floats(0, 1),
    st.none() | st.integers(0, GIB),
    st.sampled_from([("compute",), ("graphics",)]),
    st.sampled_from([1, 2]),
    st.none() | st.floats(0, 1),
    user=st.sampled_from(["", "alice", "bob"]),
    command=st.sampled_from(["", "python", "Xorg"]),
    namespace=st.sampled_from(["", "ml"]),
    pod=st.sampled_from(["", "a", "b"]),
    slurm_job=st.sampled_from(["", "", "7"]),
)
ALLOCATIONS = st.builds(replace, st.sampled_from([POD_A, POD_B, JOB]), gpu_instance=st.sampled_from([1, 2]))
PARTS = st.builds(replace, ALLOCATIONS, share_ratio=st.sampled_from([1.0, 0.25, 0.75, None]))
FAILURES = [*UNLISTED, {"status": Status.STUCK}, {"released": True}, {"facts": {"sources": {"kubelet": False}}}]
FAILURES += [{"readings": {"energy_joules_total": joules}} for joules in (0, None)]
FAILURES += [{"verdict": FAILED}, {"verdict": FAILED, "status": Status.LOST}]
FAILURES += [{"readings": {"encoder_utilization_ratio": 0.5}}, {"readings": SPINNING}]
LABELS = st.sets(st.sampled_from(Owner._fields))


def on_whole_gpu(processes, allocations):
    processes = [(owner, facts | {"gpu_instance": None}) for owner, facts in processes]
    return processes, [replace(allocation, gpu_instance=None) for allocation in allocations]


@given(
    reads=st.lists(
        st.tuples(
            st.integers(0, 100),
            st.lists(PROCESSES, max_size=4),
            st.lists(PARTS, max_size=3),
            st.just({}) | st.sampled_from(FAILURES),
        ),
        max_size=8,
    ),
    labels=LABELS,
    mig=st.sampled_from([(), SLICES]),
    has_kubelet=st.booleans(),
)
def test_whatever_happens_totals_only_grow_and_add_up_to_the_gpus(reads, labels, mig, has_kubelet):
    node, now, highest = Node(labels, max_owners=3, mig=mig, has_kubelet=has_kubelet).read(0), 0, {}
    for seconds, processes, allocations, failure in [*reads, (1, [], [], {})]:
        now += seconds
        if not mig:
            processes, allocations = on_whole_gpu(processes, allocations)
        state, before = node.state, copy.deepcopy(node.state)
        node.read(now, *processes, given=tuple(allocations), **failure)
        assert state == before
        capacity = node.gpu.capacity
        assert highest.get("unallocated", 0) <= capacity.unallocated_seconds <= capacity.seconds <= now + 1e-4
        highest["unallocated"] = capacity.unallocated_seconds
        held_seconds = sum(totals[0] for totals in node.bill("pod").values())
        assert held_seconds + capacity.unallocated_seconds == approx(capacity.seconds, abs=1e-4)
        for each in node.gpu.workloads:
            assert each.held_seconds >= highest.get((each.owner, each.gpu_instance), 0)
            highest[each.owner, each.gpu_instance] = each.held_seconds
    for held, busy, wasted, _ in node.bill("pod").values():
        assert busy + wasted <= held + 1e-4
    assert capacity.seconds == approx(now, abs=1e-4)
    joules = sum(totals[3] for totals in node.bill("pod").values())
    assert joules + capacity.unallocated_energy_joules == approx(capacity.energy_joules, abs=1e-3)
    assert capacity.energy_joules <= now * WATTS + 1e-3
    assert sum(each.allocated_seconds for each in node.gpu.allocation_totals) <= now + 1e-4


@given(
    reads=st.lists(st.tuples(st.lists(PROCESSES, max_size=4), st.lists(ALLOCATIONS, max_size=3)), max_size=8),
    labels=LABELS,
)
def test_a_gpu_that_is_always_held_and_measured_is_billed_in_full(reads, labels):
    node = Node(labels, max_owners=3)
    for number, read in enumerate([*reads, ([], [])]):
        processes, allocations = on_whole_gpu(*read)
        # Each process has a name and a utilization, so that nothing is unknown.
        named = [
            (owner._replace(user="alice", namespace="ml", slurm_job=""), facts | {"utilization_ratio": ratio})
            for owner, facts in processes
            for ratio in [facts["utilization_ratio"] or 0.0]
        ]
        node.read(number * 10, run(0.2, user="carol"), *named, given=tuple(allocations))
    held, busy, wasted, joules = (sum(column) for column in zip(*node.bill("pod").values(), strict=True))
    assert (held, busy + wasted, joules) == approx((len(reads) * 10, held, len(reads) * 10 * WATTS), abs=1e-4)
