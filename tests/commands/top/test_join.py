"""Use beside allocation, and what follows from the two."""

import pytest

from nvgpu_exporter.commands.top.cluster.allocations import allocations
from nvgpu_exporter.commands.top.filters import Filters
from nvgpu_exporter.commands.top.fleet import GIB, UNREACHABLE, Node
from nvgpu_exporter.commands.top.join import join
from nvgpu_exporter.model import (
    Allocation,
    Health,
    MigInstance,
    Owner,
    Workload,
)
from tests.commands.top.objects import ALLOCATED, REGISTER, gpushare_node, gpushare_pod, node, pod, printed, rows
from tests.commands.top.readings import gpu, machine, matching, memory, runs

GPU = "nvidia.com/gpu"


def test_use_stands_beside_each_allocation():
    measured = machine(gpu(0, runs("p", 2, 0.1, container="x"), runs("p", 1, 0.2, container="y")), gpu(1))
    pods = [gpushare_pod("p", "a", 0, 40), gpushare_pod("asleep", "a", 1, 20)]
    fleet = join([measured], allocations([gpushare_node("a", 2, 80)], pods))
    table = rows(printed(fleet, "node", details=True))
    assert table[1] == ["a", "unknown", "40/80", "3", "20/80", "0"]
    assert ["p", "default", "40", "0", "3", "30%"] in table
    assert ["asleep", "default", "0", "20", "0", "0%"] in table


@pytest.mark.parametrize("read", [gpu(0, used_gib=30), gpu(0, runs("", 30, user=""))], ids=["no list", "no names"])
def test_a_pod_is_not_called_idle_where_the_exporter_cannot_name_the_use(read):
    read.readings["utilization_ratio"] = 0.5
    fleet = join([machine(read)], allocations([gpushare_node("a", 1, 80)], [gpushare_pod("p", "a", 0, 40)]))
    assert ["p", "default", "40", "-", "-"] in rows(printed(fleet, "node", details=True))
    assert matching(fleet, idle=True) == []


def test_hami_is_joined_by_uuid_and_the_kubelets_ids_are_not_believed():
    register = "GPU-1,10,81920,100,A100,0,true,0,hami-core:GPU-0,10,81920,100,A100,0,true,1,hami-core:"
    listed = allocations(
        [node("a", {GPU: 20}, annotations={REGISTER: register})],
        [pod("p", "a", {GPU: 1}, annotations={ALLOCATED: "GPU-1,NVIDIA,10240,0:;"})],
    )
    (joined,) = join([machine(gpu(0, given=["p"]), gpu(1, runs("p", 4)), name="exporter-pod")], listed).nodes
    assert joined.name == "a"
    assert [
        [(each.allocated_bytes, each.memory_used_bytes) for each in one.tenants.values()] for one in joined.gpus
    ] == [
        [],
        [(10 * GIB, 4 * GIB)],
    ]


def test_time_sliced_pods_keep_their_own_use_and_are_promised_no_memory():
    measured = machine(gpu(0, runs("x", 3, 0.1), runs("y", 2, 0.4), given="xy"))
    listed = allocations([node("a", {f"{GPU}.shared": 4})], [pod(name, "a", {f"{GPU}.shared": 1}) for name in "xy"])
    table = rows(printed(join([measured], listed), details=True))
    assert [row[2:5] for row in table[2:4]] == [["10%", "3.0", "yes"], ["40%", "2.0", "yes"]]


def test_a_finished_pod_that_the_kubelet_still_lists_holds_nothing():
    pods = [pod("done", "a", {GPU: 1}, phase="Succeeded"), pod("by-dra", "a")]
    fleet = join([machine(gpu(0, given=["done"]), gpu(1, given=["by-dra"]))], allocations([node("a", {GPU: 2})], pods))
    assert matching(fleet, free_bytes=0) == [0]


def test_a_dead_exporter_is_matched_by_address_and_its_allocations_stay():
    dead = Node("10.0.0.1:9445", "10.0.0.1:9445", fault=UNREACHABLE)
    nodes = [gpushare_node("a", 1, 80, "10.0.0.1"), gpushare_node("b", 1, 80, "10.0.0.2")]
    fleet = join([dead], allocations(nodes, [gpushare_pod("p", "a", 0, 40)]))
    assert rows(printed(fleet, "node"))[1:3] == [
        ["a", "10.0.0.1", "40/80", "-", "unreachable"],
        ["b", "10.0.0.2", "0/80", "-", "no exporter"],
    ]


def test_two_machines_of_one_name_stay_apart():
    fleet = join([machine(gpu(0), endpoint="x:1"), machine(gpu(0), endpoint="y:1")], None)
    assert [each.name for each in fleet.nodes] == ["a@x:1", "a@y:1"]


def varied():
    slices = (MigInstance(1, "3g.40gb", 3, memory(0, 40)), MigInstance(2, "1g.10gb", 1, memory(0, 10)))
    return join(
        [
            machine(
                gpu(0),
                gpu(1, runs("", 30, user="ada")),
                gpu(2, runs("", 50, 0.0, user="bob")),
                gpu(3, given=["asleep"]),
                gpu(4, health=Health.FAILED),
                gpu(5, mig_instances=slices, allocations=(Allocation("ml", "p", "main", 1),)),
                gpu(6, used_gib=70),
                gpu(7, Workload(Owner("left"), processes=0)),
            )
        ],
        None,
    )


@pytest.mark.parametrize(
    ("filters", "indexes"),
    [
        ({"free_bytes": 0}, [0, 5, 7]),
        ({"free_bytes": 40 * GIB}, [0, 1, 7]),
        ({"free_bytes": 10 * GIB}, [0, 1, 2, 5, 6, 7]),
        ({"idle": True}, [2, 3, 5]),
        ({"users": ("ada", "left")}, [1]),
        ({"namespaces": ("ml",)}, [5]),
        ({"idle": True, "users": ("ada",)}, []),
        ({"nodes": ("b*",)}, []),
        ({"nodes": ("[ab]",), "users": ("bob",)}, [2]),
    ],
)
def test_filters(filters, indexes):
    assert matching(varied(), **filters) == indexes


def test_no_gpu_is_free_on_a_node_whose_gpus_are_all_given_out():
    fleet = join([machine(gpu(0))], allocations([node("a", {GPU: 1})], [pod("starting", "a", {GPU: 1})]))
    assert ["a", "?", "0%", "-", f"default/starting (1 {GPU})"] in rows(printed(fleet))
    assert matching(fleet, free_bytes=0) == []


def test_a_filter_never_hides_a_node_that_could_not_be_read():
    fleet = join([Node("dark", fault=UNREACHABLE), machine(gpu(0))], None)
    Filters(idle=True).apply(fleet)
    assert [each.name for each in fleet.nodes] == ["dark"]


def test_a_note_numbers_a_gpu_as_the_columns_do():
    measured = machine(gpu(0), gpu(1))
    sick, well = measured.gpus
    sick.minor_number, well.minor_number = 1, 0
    sick.health, sick.problems = "failed", [("lost", "reboot_node")]
    fleet = join([measured], allocations([gpushare_node("a", 2, 80)], []))
    assert rows(printed(fleet, "node"))[1][-1] == "GPU 1 failed"


def test_a_gpu_whose_mode_turns_new_jobs_away_is_not_free():
    gpus = [gpu(0), gpu(1), gpu(2, runs("", 1)), gpu(3), gpu(4, runs("", 1))]
    modes = [{"mig_mode_enabled": 1}, {"compute_mode": 2}, {"compute_mode": 3}, {"compute_mode": 3}, {}]
    for one, mode in zip(gpus, modes, strict=True):
        one.readings.update(mode)
    assert matching(join([machine(*gpus)], None), free_bytes=GIB) == [3, 4]
    assert matching(join([machine(*gpus)], None), free_bytes=0) == [3]


def test_parts_of_a_gpu_are_told_from_whole_ones_without_labels():
    slices = tuple(MigInstance(number, "1g.10gb", 1, memory(0, 10)) for number in range(7))
    measured = [
        machine(gpu(0, runs("p", 3), given="p"), name="a"),
        machine(gpu(0, mig_instances=slices), name="b"),
        machine(gpu(0), gpu(1), name="c"),
    ]
    nodes = [node("a", {GPU: 4}), node("b", {GPU: 7}), node("c", {GPU: 3})]
    fleet = join(measured, allocations(nodes, [pod("p", "a", {GPU: 1})]))
    assert [each.allocation.resources[GPU].kind for each in fleet.nodes] == ["shared", "mig", "whole"]
    assert (fleet.nodes[0].gpus[0].allocated_bytes, fleet.nodes[0].gpus[0].room_bytes) == (None, 77 * GIB)


def test_a_host_name_finds_its_node_in_another_case_or_under_a_domain():
    measured = [machine(gpu(0), name=name) for name in ("DGX-1", "ip-10-0-0-1", "twin")]
    nodes = [node(name, {GPU: 1}) for name in ("dgx-1", "ip-10-0-0-1.ec2.internal", "twin.east", "twin.west")]
    assert [(each.name, each.fault) for each in join(measured, allocations(nodes, [])).nodes] == [
        ("dgx-1", ""),
        ("ip-10-0-0-1.ec2.internal", ""),
        ("twin", ""),
        ("twin.east", "no exporter"),
        ("twin.west", "no exporter"),
    ]


def test_each_owner_stays_beside_its_figures_at_80_columns():
    nameless = Workload(Owner(command="gpu_burn"), 2, 1, 3 * GIB, working=False, idle_duration_seconds=3.5 * 3600)
    measured = machine(gpu(0, runs("chat-api-" + "x" * 46, 30)), gpu(1, nameless), name="a-node-with-a-long-name")
    dead = Node("dark", fault=UNREACHABLE, cause="cannot read http://dark:9445: Connection refused")
    assert printed(join([measured, dead], None), "node", width=80, details=True).splitlines()[:7] == [
        "NAME                     HEALTH       GPUS  FREE  IDLE  UTIL    MEM(GiB)  POWER",
        "a-node-with-a-long-name  ok              2     0     1   25%  33.0/160.0      -",
        "  GPU  UTIL  MEM(GiB)  OWNER",
        "    0   50%      30.0  default/",
        "                       chat-api-" + "x" * 46,
        "                       (python as root)",
        "    1    0%       3.0  gpu_burn (MIG instance 2, idle for 3 h)",
    ]
    assert printed(join([dead], None), "node", width=80).splitlines()[2] == f"  {dead.cause}"


def test_a_tenant_on_no_known_instance_leaves_none_free():
    slices = (MigInstance(1, "7g.80gb", 7, memory(30)),)
    assert matching(join([machine(gpu(0, runs("p", 30), mig_instances=slices))], None), free_bytes=0) == []
