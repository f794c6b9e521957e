"""The node's own problems over time. Single inputs are rows of `test_cases.py`."""

import time

from nvgpu_exporter.health.config import HealthConfig, Limits
from nvgpu_exporter.health.evaluate import evaluate
from nvgpu_exporter.health.events import record_event
from nvgpu_exporter.health.node_rules import NodeFacts
from nvgpu_exporter.health.state import HealthState
from nvgpu_exporter.host.pci import PciBus, PciDevice
from nvgpu_exporter.model import Driver, DriverState, Gpu, Health, Status
from nvgpu_exporter.model.raw import LoggedFault, RawGpu
from tests.support.waiting import wait_for

OK, DEGRADED, FAILED = Health
STARTING = NodeFacts(Driver(DriverState.DOWN, reason="starting"))
GPU = Gpu("GPU-a", 0, info={"pci_bus_id": "00000000:3B:00.0"})


def logged(*faults):
    state = HealthState()
    for reason, address in faults:
        state, _ = record_event(state, LoggedFault(reason, address, 0))
    return state


def judge(state, gpus=(), node=None, config=None):
    return evaluate(state, config or HealthConfig(), gpus, node or NodeFacts(), 0, 0)


def outcome(result):
    return result.verdict and (result.verdict.health, [(each.reason, each.action) for each in result.verdict.problems])


def test_a_stall_degrades_the_node_and_no_gpu_and_fails_it_only_after_the_timeout():
    def stalled(minutes, config=None):
        return judge(
            HealthState(), [Gpu("GPU-a", 0, status=Status.UNREAD)], NodeFacts(stalled_seconds=minutes * 60), config
        )

    assert outcome(stalled(29)) == (DEGRADED, [("driver_stalled", "check_logs")])
    assert outcome(stalled(30)) == (FAILED, [("driver_stalled", "reboot_node")])
    assert stalled(30).gpus[0].verdict is None
    assert stalled(5, HealthConfig(Limits(stall_seconds=300))).verdict.health is FAILED
    assert outcome(judge(stalled(30).state, [GPU])) == (OK, [])


def test_an_old_failure_to_start_is_not_held_against_a_gpu_that_we_have_yet_to_read():
    state = logged(("init_failed", "0000:3b:00"))
    assert judge(state, node=STARTING).verdict is None
    assert outcome(judge(state, [Gpu("unknown-0", 0, status=Status.UNREAD)])) == (OK, [])
    answered = judge(state, [GPU])
    assert (outcome(answered), answered.gpus[0].verdict.health) == ((OK, []), OK)


def test_gpus_that_never_started_are_one_problem_which_stands_while_the_driver_opens_again():
    found = judge(logged(("init_failed", "0000:4b:00"), ("init_failed", "0000:5b:00")), [GPU])
    assert (
        outcome(found) == outcome(judge(found.state, node=STARTING)) == (FAILED, [("gpu_not_started", "reboot_node")])
    )
    assert found.verdict.problems[0].detail == (
        "At 0000:4b:00: The driver could not start the GPU (RmInitAdapter failed). There are 2 such reports."
    )


def test_only_an_awake_unlisted_gpu_of_our_driver_is_probed_on_the_bus(tmp_path):
    rows = {
        "01": ("0x10de", "0x030200", "nvidia", "active"),
        "02": ("0x10de", "0x030000", "nvidia", "suspended"),
        "03": ("0x10de", "0x030200", "", "active"),
        "3b": ("0x10de", "0x030200", "nvidia", "active"),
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
    bus = PciBus(tmp_path)
    assert wait_for(lambda: bus.devices([RawGpu(0, Status.OK, info=GPU.info)], time.monotonic() + 1)) == (
        PciDevice("0000:01:00", "nvidia", responds=False),
        PciDevice("0000:02:00", "nvidia"),
        PciDevice("0000:03:00", ""),
        PciDevice("0000:3b:00", "nvidia"),
    )
    assert PciBus(tmp_path / "absent").devices([], time.monotonic() + 1) == ()
