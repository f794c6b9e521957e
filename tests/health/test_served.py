"""Xids and verdicts in the running exporter, over the simulator."""

import os
import signal
import time

import pytest

from nvgpu_exporter.commands import main
from nvgpu_exporter.sim.faults import FAULTS, fault_changes
from tests.support.exporter import Exporter
from tests.support.processes import children
from tests.support.waiting import wait_for

BUSES = ("18", "2a")  # of the demo's first GPUs


def xid(code, gpu=0, times=1):
    return {"gpu": gpu, "xid": code, "times": times, "at": time.time()}


def kernel_line(code, gpu):
    return f"4,1,1,-;NVRM: Xid (PCI:0000:{BUSES[gpu]}:00): {code}, pid=7, name=python\n"


def counts(metrics, gpu=0):
    return metrics.by("xid", "xid_errors_total", minor_number=gpu)


def verdict(metrics, gpu=0):
    problems = metrics.find("health_problem", minor_number=gpu)
    return metrics.value("health_status", minor_number=gpu), {p.labels["reason"]: p.labels["action"] for p in problems}


def listening(exporter):
    return exporter.scrape_until(lambda m: m.value("source_up", source="xid_events") and sum(ups(m)) == 8)


def ups(metrics):
    return [sample.value for sample in metrics.find("up")]


def kill_worker(exporter):
    (worker,) = children(exporter.process.pid)
    os.kill(worker, signal.SIGKILL)


def test_xids_are_heard_between_scrapes_and_outlive_a_worker_and_a_release(start_exporter):
    exporter = start_exporter("--demo", "--no-kernel-log", script={})
    at_start = listening(exporter)
    assert counts(at_start, gpu=7) == {"31": 1}  # the demo's harmless history
    assert [verdict(at_start, gpu) for gpu in range(8)] == [(0, {})] * 8
    assert "Xid" not in exporter.log

    changes = [xid(31, times=2), xid(62, gpu=1), xid(45, gpu=1)]
    exporter.play(*changes)
    wait_for(lambda: "Xid 45" in exporter.log, "the Xids to be heard without a scrape")
    metrics = exporter.scrape_until(lambda m: counts(m) == {"31": 2} and counts(m, 1) == {"62": 1, "45": 1})
    assert changes[0]["at"] <= metrics.value("xid_last_timestamp_seconds", minor_number=0) <= time.time()
    assert verdict(metrics) == (0, {"xid_31": "check_app"})
    assert verdict(metrics, 1) == (2, {"xid_62": "reset_gpu"})

    kill_worker(exporter)
    exporter.scrape_until(lambda m: m.value("worker_restarts_total") == 1 and sum(ups(m)) == 8)
    exporter.play(*changes, xid(31))
    metrics = exporter.scrape_until(lambda m: counts(m) == {"31": 3})
    assert verdict(metrics, 1) == (2, {"xid_62": "reset_gpu"})

    exporter.process.send_signal(signal.SIGUSR1)
    assert exporter.scrape_until(lambda m: m.value("driver_released")).by("minor_number", "health_status") == {"1": 2}
    exporter.process.send_signal(signal.SIGUSR2)
    metrics = listening(exporter)
    assert (verdict(metrics, 1), counts(metrics, 1)) == ((2, {"xid_62": "reset_gpu"}), {"62": 1, "45": 1})


def test_a_release_that_no_scrape_saw_forgives_no_later_xid(start_exporter, tmp_path):
    exporter = start_exporter("--demo", "--kernel-log.path", tmp_path / "kmsg")
    listening(exporter)
    exporter.process.send_signal(signal.SIGUSR1)
    wait_for(lambda: "letting go of the driver" in exporter.log)
    exporter.process.send_signal(signal.SIGUSR2)
    wait_for(lambda: "taking the driver back" in exporter.log)
    (tmp_path / "kmsg").write_text(kernel_line(119, gpu=0))
    wait_for(lambda: "Xid 119" in exporter.log)
    assert verdict(listening(exporter)) == (2, {"xid_119": "reset_gpu"})


def test_the_kernel_log_adds_what_events_miss_and_nothing_twice(start_exporter, tmp_path):
    def write(code, gpu):
        with (tmp_path / "kmsg").open("a") as file:
            file.write(kernel_line(code, gpu))

    (tmp_path / "kmsg").touch()
    exporter = start_exporter("--demo", "--kernel-log.path", tmp_path / "kmsg", script={})
    assert listening(exporter).value("source_up", source="kernel_log") == 1
    exporter.play(xid(119, gpu=1), xid(13, gpu=2, times=20_000))
    write(119, gpu=1)
    write(79, gpu=0)
    metrics = exporter.scrape_until(lambda m: counts(m) and counts(m, 2) == {"13": 20_000})
    assert (counts(metrics), counts(metrics, 1)) == ({"79": 1}, {"119": 1})
    assert verdict(metrics) == (2, {"xid_79": "reboot_node"})
    assert exporter.log.count("Xid 13") == 1


def test_a_gpu_that_cannot_register_for_events_is_served_all_the_same(start_exporter):
    refusal = {"gpu": 2, "call": "nvmlDeviceRegisterEvents", "error": 4}
    exporter = start_exporter("--demo", "--no-kernel-log", script={"changes": [refusal]})
    metrics = exporter.scrape_until(lambda m: sum(ups(m)) == 8)
    assert (metrics.value("source_up", source="xid_events"), verdict(metrics, 2)) == (0, (0, {}))
    exporter.play(refusal, xid(31))
    exporter.scrape_until(lambda m: counts(m) == {"31": 1})


def test_a_stuck_gpu_is_degraded_then_failed_then_well_again(start_exporter):
    exporter = start_exporter("--demo", "--read-timeout=500ms", "--health.stuck-timeout=2s", script={})
    listening(exporter)
    exporter.play({"gpu": 0, "hang": True})
    exporter.scrape_until(lambda m: verdict(m) == (1, {"stuck": "check_logs"}))
    exporter.scrape_until(lambda m: verdict(m) == (2, {"hung": "reboot_node"}) and verdict(m, 1) == (0, {}))
    exporter.play()
    exporter.scrape_until(lambda m: verdict(m) == (0, {}))


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("state")
    with Exporter("--demo", "--state.dir", folder, script={}) as exporter:
        exporter.state_dir = folder
        yield exporter


OUTCOMES = {
    "overheat": (1, {"too_hot": "check_cooling", "hw_thermal_slowdown": "check_cooling"}),
    "power-brake": (1, {"power_brake": "check_power"}),
    "ecc": (2, {"ecc_uncorrectable": "reset_gpu"}),
    "remap-pending": (1, {"row_remap_pending": "reset_gpu"}),
    "remap-failed": (2, {"row_remap_failed": "replace_gpu"}),
    "sram": (2, {"sram_threshold_exceeded": "replace_gpu"}),
    "sensors": (2, {"sensors_failing": "reset_gpu"}),
    "needs-reset": (2, {"recovery_reset": "reset_gpu"}),
    "pcie-narrow": (1, {"pcie_link_narrow": "check_link"}),
    "nvlink-down": (1, {"nvlink_down": "check_link"}),
    "nvlink-errors": (1, {"nvlink_error_storm": "check_link"}),
    "fabric": (1, {"fabric_not_ready": "check_link"}),
    "lost": (2, {"lost": "reboot_node"}),
    "crash": (2, {"crashes_library": "reset_gpu"}),
    "job-hung": (0, {}),
    "straggler": (0, {}),
    "driver-down": (None, {}),
}


@pytest.mark.parametrize("name", [name for name in FAULTS if name != "hang"])
def test_each_demo_fault_has_its_verdict_and_clears(demo, name):
    demo.play()
    demo.scrape_until(lambda m: verdict(m) == (0, {}))
    demo.play(*fault_changes([f"{name}@0s"], time.time()))
    metrics = demo.scrape_until(lambda m: verdict(m) == OUTCOMES[name])
    if name == "nvlink-errors":  # for the alert, which needs Prometheus's memory
        assert metrics.value("nvlink_errors_total", minor_number=0, type="recovery") == 12
    if "replace_gpu" in OUTCOMES[name][1].values():  # which no reading ends
        demo.play()
        assert verdict(demo.scrape()) == OUTCOMES[name]
    if OUTCOMES[name][0] == 2:  # or the third failure would make a repeat offender
        demo.play()
        assert main(["clear", "0", "--forget-failures", "--state.dir", str(demo.state_dir)]) == 0


def test_a_gpu_that_was_here_and_is_gone_has_failed(start_exporter):
    exporter = start_exporter("--demo", script={})
    listening(exporter)
    exporter.play(order=[0, 1, 2, 4, 5, 6, 7])
    exporter.scrape_until(lambda m: verdict(m, 3) == (2, {"gone": "reboot_node"}) and verdict(m, 4) == (0, {}))
    assert "GPU 3 is failed: The GPU was here, and the driver no longer lists it. Action: reboot_node" in exporter.log
