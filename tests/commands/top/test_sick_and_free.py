"""What is broken, and what is free."""

import time
from dataclasses import replace

import pytest

from nvgpu_exporter.commands.top.filters import Filters
from nvgpu_exporter.commands.top.fleet import GIB, UNREACHABLE, Node
from nvgpu_exporter.commands.top.join import join
from nvgpu_exporter.commands.top.snapshots import node_of
from nvgpu_exporter.commands.top.views.document import document
from nvgpu_exporter.health.actions import ACTIONS, verdict_of
from nvgpu_exporter.model import (
    Allocation,
    Driver,
    DriverState,
    Health,
    MigDevice,
    MigInstance,
    Owner,
    Problem,
    Snapshot,
    Status,
    Workload,
)
from tests.commands.top.objects import printed, rows
from tests.commands.top.readings import gpu, machine, matching, memory, runs

JOB = Owner("ada", "python", slurm_job="42")
LOST = Problem("lost", "reboot_node", Health.FAILED, "", (JOB,))
XID_119 = Problem("xid_119", "reset_gpu", Health.FAILED, "")
XID_13 = Problem("xid_13", "check_app", Health.OK, "")
HOT = Problem("too_hot", "check_cooling", Health.DEGRADED, "")
STALLED = Problem("driver_stalled", "check_logs", Health.DEGRADED, "")
SWITCH = Problem("nvswitch_fatal", "replace_gpu", Health.FAILED, "")


def verdict(*problems):
    return verdict_of(problems)


def having(index, *problems):
    return replace(gpu(index), verdict=verdict(*problems))


def unread(index, status=Status.UNREAD, **more):
    return replace(gpu(index), **{"status": status, "readings": {}, "verdict": None, "owners_known": False} | more)


def troubled(**filters):
    lost = unread(2, Status.LOST, verdict=verdict(LOST, XID_119))
    nodes = [
        machine(having(0, XID_13), having(1, HOT), lost, unread(3, Status.NO_PERMISSION), name="a"),
        machine(unread(0), name="b", verdict=verdict(STALLED)),
        machine(gpu(0), name="c"),
        Node("d", fault=UNREACHABLE, cause="Connection refused"),
    ]
    fleet = join(nodes, None)
    Filters(**filters).apply(fleet)
    return fleet


def test_sick_lists_only_what_is_not_ok_worst_first_with_one_repair():
    assert rows(printed(troubled(sick=True), "problem")) == [
        ["NODE", "GPU", "HEALTH", "ACTION", "REASON", "NOTE"],
        ["a", "2", "failed", "reboot_node", "lost,xid_119", "Affected: job 42 (ada)"],
        ["a", "1", "degraded", "check_cooling", "too_hot"],
        ["b", "-", "degraded", "check_logs", "driver_stalled"],
        ["a", "3", "unknown", "-", "-", "it has no verdict"],
        ["d", "-", "unreachable", "-", "-", "Connection refused"],
        [""],
        *([f"{action}: {ACTIONS[action]}"] for action in ("reboot_node", "check_cooling", "check_logs")),
    ]


def test_sick_as_json_keeps_a_node_whose_only_problem_is_its_own():
    fleet = join([machine(gpu(0), verdict=verdict(SWITCH)), machine(gpu(0), name="b")], None)
    Filters(sick=True).apply(fleet)
    (node,) = document(fleet)["nodes"]
    assert (node["health"], node["gpus"]) == ("failed", [])
    assert node["problems"] == [{"reason": "nvswitch_fatal", "action": "replace_gpu", "since_seconds": None}]


@pytest.mark.parametrize("by", ["gpu", "node"])
def test_problems_come_first_when_watching_and_fit_80_columns(by):
    lines = printed(troubled(), by, width=80, problems_first=True).splitlines()
    assert rows(lines[1]) == [["a", "2", "failed", "reboot_node", "lost,xid_119"]]
    assert lines[2] == "  Affected: job 42 (ada)"
    assert max(map(len, lines)) <= 80
    well = join([machine(gpu(0))], None)
    assert printed(well, by, width=80, problems_first=True) == printed(well, by, width=80)


def test_the_table_of_gpus_gives_one_repair_and_a_terminal_has_room_for_it():
    notes = ["! lost: reboot_node", "! xid_119: reboot_node", "! Affected: job 42 (ada)"]
    assert [row[2] for row in rows(printed(troubled())) if row[:2] == ["a", "2"]] == ["-", *notes]
    lines = printed(troubled(), width=80).splitlines()
    at = lines.index(f"  {notes[0]}")
    assert lines[at - 1].split()[:2] == ["2", "failed"]
    assert lines[at : at + 3] == [f"  {note}" for note in notes]


def test_a_problem_of_the_node_shows_in_each_view():
    fleet = join([machine(gpu(0), verdict=verdict(SWITCH))], None)
    assert ["a", "-", "failed", "! node: nvswitch_fatal: replace_gpu"] in rows(printed(fleet))
    assert rows(printed(fleet, "node"))[1][:2] == ["a", "failed"]
    assert "1 node (1 failed), 1 GPU," in printed(fleet)


@pytest.mark.parametrize("free_bytes", [0, GIB])
@pytest.mark.parametrize(
    ("neighbour", "own", "offered", "why"),
    [
        (XID_119, None, [0], None),
        (LOST, None, [], "needs a reboot"),
        (replace(HOT, action="reboot_node"), None, [], "needs a reboot"),
        (XID_119, verdict(SWITCH), [], "has failed"),
    ],
)
def test_nothing_is_free_on_a_node_that_needs_a_reboot_or_has_failed(neighbour, own, offered, why, free_bytes):
    fleet = join([machine(gpu(0), having(1, neighbour), verdict=own)], None)
    assert matching(fleet, free_bytes=free_bytes) == offered
    assert fleet.warnings == ([f"node a: the node {why}, so none of its GPUs is free"] if why else [])


def test_an_empty_gpu_that_is_too_hot_is_not_offered():
    for free_bytes in (0, GIB):
        assert matching(join([machine(having(0, HOT), having(1, XID_13))], None), free_bytes=free_bytes) == [1]


def test_a_gpu_that_a_placeholder_has_is_not_offered():
    assert matching(join([machine(gpu(0, is_reserved=True), gpu(1))], None), free_bytes=0) == [1]


def test_steps_come_in_the_exporters_order_and_words_and_say_since_when():
    pending = Problem("row_remap_pending", "reset_gpu", Health.DEGRADED, "", since_seconds=time.time() - 3.5 * 3600)
    sick = replace(gpu(3), verdict=verdict_of([HOT, pending], "nvgpu-ctl", "3"))
    assert [row[3:] for row in rows(printed(join([machine(sick)], None), "problem"))[1:3]] == [
        ["reset_gpu", "row_remap_pending", "first noticed 3 h ago; Stop the GPU's jobs, then run: nvgpu-ctl reset 3"],
        ["check_cooling", "too_hot"],
    ]


def test_a_free_slice_is_not_a_free_gpu():
    slices = tuple(MigInstance(number, "1g.10gb", 1, memory(0, 10)) for number in range(3))
    devices, given = (MigDevice("MIG-2", 2, 0, "1g.10gb"),), (Allocation("", "", "", 0),)
    fleet = join([machine(gpu(0, mig_instances=slices, mig_devices=devices, allocations=given), gpu(1))], None)
    assert "2 GPUs (1 free, 1 idle), 2 free MIG slices" in printed(fleet)
    assert rows(printed(fleet, "node"))[1][2:4] == ["2", "1 (+2 MIG)"]
    assert ["a", "0", "10.0", "free: MIG 1g.10gb MIG-2"] in rows(printed(fleet, show_free=True, details=True))
    text = printed(fleet, show_free=True)
    assert rows(text)[1][-1] == "free: 2 x MIG 1g.10gb"
    assert "1 GPU (1 free), 2 free MIG slices" in text
    sliced, _ = document(fleet)["nodes"][0]["gpus"]
    assert (sliced["free"], [each["gpu_instance"] for each in sliced["free_slices"]]) == (False, [1, 2])


def test_unknown_owners_are_said_and_never_free():
    fleet = join([machine(gpu(0, owners_known=False), gpu(1, given="p", owners_known=False))], None)
    assert [row[-1] for row in rows(printed(fleet))[1:3]] == ["(owners unknown)", "default/p, (owners unknown)"]
    assert "no process" not in printed(fleet, details=True)
    assert matching(fleet, free_bytes=0) == []


def test_a_gpu_with_only_a_desktop_is_free():
    desktop = Workload(Owner("root", "Xorg"), None, 1, GIB, 0.0, is_system=True)
    fleet = join([machine(gpu(0, desktop), gpu(1, desktop, runs("p", 1)))], None)
    assert matching(fleet, free_bytes=0) == [0]


def jobs():
    launcher = Workload(JOB._replace(command="torchrun"), None, 1, GIB, 0.0)
    given = (Allocation(user="ada", slurm_job="42"),)
    working = gpu(0, Workload(JOB, None, 1, 9 * GIB, 0.9), launcher, runs("llm-0", 1, 0.0), allocations=given)
    lost = unread(2, Status.LOST, verdict=verdict(LOST))
    return join([machine(working, gpu(1, allocations=given), lost, gpu(3, runs("llm-1", 1)))], None)


@pytest.mark.parametrize(
    ("filters", "indexes"),
    [
        ({"jobs": ("42",)}, [0, 1, 2]),
        ({"jobs": ("4",)}, []),
        ({"jobs": ("42",), "idle": True}, [1]),
        ({"jobs": ("42",), "sick": True}, [2]),
        ({"pods": ("default/llm-*",)}, [0, 3]),
        ({"pods": ("llm-1",)}, [3]),
        ({"pods": ("ml/llm-1",)}, []),
    ],
)
def test_one_job_or_pod(filters, indexes):
    assert matching(jobs(), **filters) == indexes


def test_a_job_is_one_tenant_with_its_own_use():
    fleet = jobs()
    Filters(jobs=("42",)).apply(fleet)
    table = rows(printed(fleet, details=True))
    assert ["a", "0", "90%", "10.0", "80.0", "ada job 42 (python torchrun)"] in table
    assert ["a", "1", "0%", "0.0", "80.0", "ada job 42 (no process)"] in table
    assert ["a", "2", "! Affected: job 42 (ada)"] in table


def test_a_gpu_with_unified_memory_offers_what_the_host_has_available_and_says_whose_it_is():
    sizes = {"gpu_used": 12, "available": 90, "total": 120}
    readings = {f"host_memory_{part}_bytes": gib * GIB for part, gib in sizes.items()}

    def spark():
        return join([machine(replace(gpu(0, runs("", 12)), readings=readings))], None)

    assert [matching(spark(), free_bytes=gib * GIB) for gib in (90, 91)] == [[0], []]
    assert "12.0/120.0 host" in printed(spark())


def test_a_laptop_that_is_asleep_says_so_and_is_not_sick():
    def shown(**filters):
        driver = Driver(DriverState.RELEASED, reason="asleep")
        fleet = join([node_of(Snapshot("laptop", "nvml", 0, 0, driver, verdict=verdict_of(())))], None)
        Filters(**filters).apply(fleet)
        return fleet

    assert rows(printed(shown()))[1] == rows(printed(shown(free_bytes=0)))[1] == ["laptop", "-", "asleep"]
    assert shown(sick=True).nodes == []
