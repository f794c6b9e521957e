"""What Nodes and Pods say is promised."""

import json

import pytest

from nvgpu_exporter.commands.top.cluster.allocations import allocations
from nvgpu_exporter.commands.top.filters import Filters
from nvgpu_exporter.commands.top.fleet import GIB, MIB
from nvgpu_exporter.commands.top.join import join
from tests.commands.top.objects import (
    ALLOCATED,
    GPU_MEM,
    IDX,
    REGISTER,
    SPREAD,
    container,
    gpushare_node,
    gpushare_pod,
    node,
    pod,
    printed,
    rows,
)

GPU = "nvidia.com/gpu"
OLD_REGISTER = "GPU-a,10,81920,100,NVIDIA-A100,0,true:GPU-b,10,40960,100,NVIDIA-A100,0,false:"
REGISTERS = {
    "7 fields": OLD_REGISTER,
    "8 fields": "GPU-b,10,40960,100,NVIDIA-NVIDIA A100,0,false,1:GPU-a,10,81920,100,NVIDIA-NVIDIA A100,0,true,0:",
    "9 fields": "GPU-b,10,40960,100,A100,0,false,1,hami-core:GPU-a,10,81920,100,A100,0,true,0,hami-core:",
    "json": json.dumps(
        [{"id": "GPU-a", "devmem": 81920, "health": True}, {"id": "GPU-b", "index": 1, "devmem": 40960}]
    ),
    "json, no index": json.dumps([{"id": "GPU-a", "devmem": 81920, "health": True}, {"id": "GPU-b", "devmem": 40960}]),
}


def read(nodes, pods=(), unit=None):
    return join(None, allocations(nodes, pods, unit))


def hami_node(register=OLD_REGISTER):
    return node("hami", {GPU: 20}, "10.0.0.9", annotations={REGISTER: register})


def test_the_gpushare_summary_and_details():
    fleet = read(
        [gpushare_node("gpu-10", 1, 15), gpushare_node("gpu-9", 2, 15, "10.0.0.9"), node("cpu", {GPU_MEM: 0})],
        [
            gpushare_pod("ml/two-containers", "gpu-9", 0, 2, 3, init=[container({GPU_MEM: 9}, "init")]),
            pod("ml/spans", "gpu-9", {GPU_MEM: 9}, annotations={IDX: "0", SPREAD: '{"0":{"0":4,"1":4},"1":{"1":1}}'}),
            pod("waits", "gpu-9", {GPU_MEM: 6}, phase="Pending"),
            gpushare_pod("failed", "gpu-9", 1, 7, phase="Failed"),
            gpushare_pod("succeeded", "gpu-10", 0, 7, phase="Succeeded"),
            pod("no-gpu", "gpu-10"),
            pod("queued", "", {GPU_MEM: 40}, phase="Pending"),
        ],
    )
    assert (
        printed(fleet, "node", details=True)
        == """\
NAME    IPADDRESS  GPU0(Allocated/Total)(GiB)  GPU1(Allocated/Total)(GiB)  PENDING(GiB)
gpu-9   10.0.0.9   9/15                        5/15                        6
gpu-10  unknown    0/15                        0/0                         0

NAME:      gpu-9
IPADDRESS: 10.0.0.9
NAME            NAMESPACE  GPU0(Allocated)  GPU1(Allocated)  PENDING(Allocated)
waits           default    0                0                6
spans           ml         4                5                0
two-containers  ml         5                0                0
Allocated: 20 GiB (66%)
Total:     30 GiB

NAME:      gpu-10
IPADDRESS: unknown
Allocated: 0 GiB (0%)
Total:     15 GiB

Pending, on no node yet:
NAME    NAMESPACE  ASKS FOR
queued  default    40 aliyun.com/gpu-mem

Pending, on no node yet: 1 pod
Allocated/Total GPU Memory In Cluster: 20/45 GiB (44%)
"""
    )


@pytest.mark.parametrize(
    ("each", "override", "total"),
    [(15, None, "120 GiB"), (141, None, "1128 GiB"), (288, None, "2304 GiB"), (2048, None, "16384 MiB"),
     (512, "MiB", "4096 MiB")],
)  # fmt: skip
def test_the_unit(each, override, total):
    assert printed(read([gpushare_node("a", 8, each)], unit=override), "node").endswith(f": 0/{total} (0%)\n")


def test_nodes_of_different_units_add_up():
    fleet = read([gpushare_node("a", 1, 16), gpushare_node("b", 1, 16384)], [gpushare_pod("p", "a", 0, 8)])
    assert printed(fleet, "node").endswith(": 8192/32768 MiB (25%)\n")


def test_a_sick_gpu_does_not_shrink_the_others():
    fleet = read([gpushare_node("a", 2, 16, allocatable={GPU_MEM: "16"})])
    assert rows(printed(fleet, "node"))[1] == ["a", "unknown", "0/16", "0/16", "16 GiB unhealthy"]


def test_nothing_is_free_where_the_device_plugin_is_down():
    register = {REGISTER: OLD_REGISTER}
    nodes = [
        gpushare_node("gpushare", 2, 16, allocatable={GPU_MEM: "0"}),
        node("hami", {GPU: 20}, annotations=register, allocatable={GPU: "0"}),
        node("hami-for-long", {GPU: 0}, annotations=register),
        node("well", {GPU: 0, "nvidia.com/vgpu": 20}, annotations=register),
    ]
    fleet = read(nodes)
    assert [each.gpus[0].room_bytes for each in fleet.nodes] == [0, 0, 0, 80 * GIB]


def test_an_annotation_that_hami_left_behind_does_not_hide_whole_gpus():
    nodes = [
        node("beside", {GPU: 2, "nvidia.com/vgpu": 20}, annotations={REGISTER: OLD_REGISTER}),
        node("removed", {GPU: 2}, annotations={REGISTER: OLD_REGISTER}),
        node("unsplit", {GPU: 2}, annotations={REGISTER: OLD_REGISTER.replace(",10,", ",1,")}),
    ]
    fleet = read(nodes, [pod("p", "removed", {GPU: 1})])
    assert [bool(each.allocation.sharing) for each in fleet.nodes] == [True, False, True]
    assert ["removed", "unknown", GPU, "whole", "1/2"] in rows(printed(fleet, "node"))
    assert fleet.warnings == [f"node removed: it offers whole GPUs, not HAMi's shares, so {REGISTER} is ignored"]


@pytest.mark.parametrize(
    ("annotations", "warning"),
    [
        ({IDX: "-1"}, None),
        ({IDX: "first"}, f"cannot read {IDX}: 'first' is not a whole number"),
        ({IDX: "2"}, "it is on GPU 2, which node a does not have"),
        ({SPREAD: '{"0":{"0":-4}}'}, f"cannot read {SPREAD}: -4 is not a whole number"),
        ({SPREAD: "[1]"}, f"cannot read {SPREAD}: its JSON has the wrong shape"),
    ],
)
def test_a_pod_with_no_good_device_is_pending_and_never_on_the_last_gpu(annotations, warning):
    pods = [pod("ml/odd", "a", {GPU_MEM: 4}, annotations=annotations), gpushare_pod("fine", "a", 0, 1)]
    fleet = read([gpushare_node("a", 2, 16)], pods)
    assert rows(printed(fleet, "node"))[1] == ["a", "unknown", "1/16", "0/16", "4"]
    assert fleet.warnings == ([f"pod ml/odd: {warning}; it is shown as pending"] if warning else [])


def test_odd_nodes_are_named_and_the_rest_is_shown():
    nodes = [node("uncounted", {GPU_MEM: 32}), gpushare_node("vast", 10**9, 1), hami_node("GPU-a,10:")]
    fleet = read(nodes)
    assert [warning.split(":")[0] for warning in fleet.warnings] == ["node uncounted", "node vast", "node hami"]
    assert ["hami", "10.0.0.9", GPU, "shared", "0/20"] in rows(printed(fleet, "node"))
    assert printed(fleet, "node").endswith(": 0/32 GiB (0%)\n")


@pytest.mark.parametrize("register", REGISTERS.values(), ids=REGISTERS)
def test_hami(register):
    spanning = ";GPU-a,NVIDIA,4000,30:GPU-b,NVIDIA,4000,30:;GPU-a[1g.10gb-0],NVIDIA,1000,0:;"
    pods = [
        pod("spans", "hami", {}, {GPU: 2}, {GPU: 1}, annotations={ALLOCATED: spanning}),
        pod("waits", "hami", {GPU: 2, f"{GPU}mem": "3k"}),
    ]
    text = printed(read([hami_node(register)], pods), "node")
    assert rows(text)[1] == ["hami", "10.0.0.9", "5000/81920", "4000/40960", "6000", "GPU 1 unhealthy"]
    assert GPU not in text
    assert text.endswith(": 15000/122880 MiB (12%)\n")


@pytest.mark.parametrize(
    ("annotation", "init", "mib"),
    [
        ("GPU-a,NVIDIA,1000,0:;", {}, 1000),
        ("GPU-a,NVIDIA,400,0:;GPU-a,NVIDIA,1000,0:;", {}, 1000),
        ("GPU-a,NVIDIA,400,0:;GPU-a,NVIDIA,1000,0:;", {"restartPolicy": "Always"}, 1400),
    ],
    ids=["before 2.9", "init container", "sidecar"],
)
def test_hami_and_init_containers(annotation, init, mib):
    item = pod("p", "hami", {GPU: 1}, annotations={ALLOCATED: annotation}, init=[container({}, "init", **init)])
    assert read([hami_node()], [item]).nodes[0].allocation.allocated_bytes == mib * MIB


def test_whole_mig_and_time_sliced_gpus_are_counted_apart():
    nodes = [
        node("mixed", {GPU: 4, "nvidia.com/mig-1g.10gb": 7}, spec={"unschedulable": True}),
        node("renamed", {GPU: 0, f"{GPU}.shared": 8}),
        node("single", {GPU: 7}, labels={f"{GPU}.product": "A100-SXM4-40GB-MIG-1g.5gb"}),
        node("sliced", {GPU: 8}, labels={f"{GPU}.replicas": "4"}, conditions=[{"type": "Ready", "status": "Unknown"}]),
    ]
    pods = [
        pod("init-reuses-them", "mixed", {GPU: 1}, {GPU: 1}, init=[container({GPU: 3}, "init")]),
        pod("mig", "mixed", {"nvidia.com/mig-1g.10gb": 2}),
        pod("turn", "sliced", {GPU: 1}),
    ]
    assert rows(printed(read(nodes, pods), "node")) == [
        ["NAME", "IPADDRESS", "RESOURCE", "KIND", "Allocated/Total", "NOTES"],
        ["mixed", "unknown", GPU, "whole", "3/4", "cordoned"],
        ["mixed", "unknown", "nvidia.com/mig-1g.10gb", "mig", "2/7"],
        ["renamed", "unknown", f"{GPU}.shared", "shared", "0/8"],
        ["single", "unknown", GPU, "mig", "0/7"],
        ["sliced", "unknown", GPU, "shared", "1/8", "not ready"],
        [""],
        [f"Allocated/Total {GPU}: 3/4 (75%)"],
        [f"Allocated/Total {GPU} (mig): 0/7 (0%)"],
        [f"Allocated/Total {GPU} (shared): 1/8 (12%)"],
        [f"Allocated/Total {GPU}.shared: 0/8 (0%)"],
        ["Allocated/Total nvidia.com/mig-1g.10gb: 2/7 (28%)"],
    ]


def test_where_can_i_run_40_gib():
    big = {f"{GPU}.memory": "81559"}
    nodes = [
        gpushare_node("roomy", 2, 80),
        gpushare_node("scattered", 2, 80),
        gpushare_node("awaited", 1, 80),
        gpushare_node("cordoned", 1, 80, spec={"unschedulable": True}),
        node("spare", {GPU: 2}, labels=big),
        node("full", {GPU: 1}, labels=big),
        node("small", {"nvidia.com/mig-1g.10gb": 7}),
        node("unlabelled", {GPU: 1}),
    ]
    pods = [
        gpushare_pod("a", "roomy", 0, 41),
        gpushare_pod("b", "roomy", 1, 40),
        pod("c", "scattered", {GPU_MEM: 100}, annotations={SPREAD: '{"0":{"0":50,"1":50}}'}),
        pod("d", "awaited", {GPU_MEM: 60}),
        pod("e", "spare", {GPU: 1}),
        pod("f", "full", {GPU: 1}),
    ]
    fleet = read(nodes, pods)
    Filters(free_bytes=40 * GIB).apply(fleet)
    assert {each.name: [gpu.matches for gpu in each.gpus] for each in fleet.nodes} == {
        "roomy": [False, True],
        "spare": [],
    }
    assert fleet.warnings == ["node unlabelled: it has a free GPU of unknown size; add --prometheus or --exporter"]


def test_a_namespace_narrows_the_pods_and_leaves_the_totals_whole():
    pods = [gpushare_pod("ml/ours", "a", 0, 1), gpushare_pod("other", "a", 0, 2), gpushare_pod("far", "b", 0, 4)]
    fleet = read([gpushare_node("a", 1, 16), gpushare_node("b", 1, 16)], pods)
    Filters(namespaces=("ml",)).apply(fleet)
    text = printed(fleet, "node", details=True)
    assert ["ours", "ml", "1"] in rows(text)
    assert "other" not in text and "far" not in text
    assert text.endswith(": 3/16 GiB (18%)\n")
