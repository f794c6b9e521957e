"""The node's own problems over time. Single inputs are rows of `test_cases.py`."""

import time

from nvgpu_exporter.health.config import HealthConfig, Limits
from nvgpu_exporter.host.pci import PciBus
from nvgpu_exporter.model import DriverState, Health, Status
from nvgpu_exporter.model.pci import PciDevice
from nvgpu_exporter.model.raw import LoggedFault, RawGpu
from tests.state.node import Node, address, started
from tests.support.waiting import wait_for

OK, DEGRADED, FAILED = Health


def failed_to_start(*slots):
    node = Node("a")
    for slot in slots:
        node.report(LoggedFault("init_failed", address(slot), node.now.unix_seconds))
    return node


def outcome(snapshot):
    verdict = snapshot.verdict
    return verdict and (verdict.health, [(each.reason, each.action) for each in verdict.problems])


def test_a_stall_degrades_the_node_and_no_gpu_and_fails_it_only_after_the_timeout():
    def stalled(minutes, node):
        node.faults["a"], node.stalled_seconds = Status.UNREAD, minutes * 60
        return node.read()

    node = started("a")
    assert outcome(stalled(29, node)) == (DEGRADED, [("driver_stalled", "check_logs")])
    assert outcome(stalled(30, node)) == (FAILED, [("driver_stalled", "reboot_node")])
    assert node.gpus["a"].verdict is None
    assert stalled(5, started("a", health=HealthConfig(Limits(stall_seconds=300)))).verdict.health is FAILED
    node.faults, node.stalled_seconds = {}, None
    assert outcome(node.read()) == (OK, [])


def test_an_old_failure_to_start_is_not_held_against_a_gpu_that_we_have_yet_to_read():
    node = failed_to_start(0)
    assert node.read(DriverState.DOWN).verdict is None
    node.faults["a"] = Status.UNREAD
    assert outcome(node.read()) == (OK, [])
    node.faults.clear()
    assert (outcome(node.read()), node.gpus["a"].verdict.health, node.events("problem")) == ((OK, []), OK, [])


def test_gpus_that_never_started_are_one_problem_which_stands_while_the_driver_opens_again():
    node = failed_to_start(3, 4)
    found = node.read()
    assert outcome(found) == outcome(node.read(DriverState.DOWN)) == (FAILED, [("gpu_not_started", "reboot_node")])
    assert found.verdict.problems[0].detail == (
        "At 0000:04:00: The driver could not start the GPU (RmInitAdapter failed). There are 2 such reports."
    )


def test_only_an_awake_unlisted_gpu_of_our_driver_is_probed_on_the_bus(tmp_path):
    rows = {
        "01": ("0x10de", "0x030200", "nvidia", "active"),
        "02": ("0x10de", "0x030000", "nvidia", "suspended"),
        "03": ("0x10de", "0x030200", "", "active"),
        "3b": ("0x10de", "0x030200", "nvidia", "active"),
        "04": ("0x10de", "0x030200", "nvidia", "active"),
        "05": ("0x10de", "0x068000", "nvidia-nvswitch", "active"),
        "06": ("0x1a03", "0x030000", "ast", "active"),
    }
    for bus, (vendor, kind, driver, power) in rows.items():
        folder = tmp_path / f"bus/pci/devices/0000:{bus}:00.0"
        (folder / "power").mkdir(parents=True)
        for name, text in (("vendor", vendor), ("class", kind), ("power/runtime_status", power)):
            (folder / name).write_text(f"{text}\n")
        (folder / "config").write_bytes(b"\xff" * 64)
        if driver:
            (folder / "driver").symlink_to(f"../../drivers/{driver}")
    (tmp_path / "bus/pci/devices/0000:04:00.0/physfn").symlink_to("../0000:3b:00.0")  # a vGPU's virtual function
    (tmp_path / "bus/pci/devices/0000:02:00.0/removable").write_text("removable\n")
    bus = PciBus(tmp_path)
    assert wait_for(
        lambda: bus.devices([RawGpu(0, Status.OK, info={"pci_bus_id": "00000000:3B:00.0"})], time.monotonic() + 1)
    ) == (
        PciDevice("0000:01:00", "nvidia", responds=False),
        PciDevice("0000:02:00", "nvidia", is_removable=True),
        PciDevice("0000:03:00", ""),
        PciDevice("0000:3b:00", "nvidia"),
    )
    assert PciBus(tmp_path / "absent").devices([], time.monotonic() + 1) == ()
