"""The driver as a whole misbehaves, is released, or the exporter is told to stop."""

import ctypes
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pynvml as nvml
import pytest

from tests.support.processes import children, is_running, thread_count
from tests.support.simulator import DEMO, UUIDS, all_up, blames_only, calls, nobody_blamed, up
from tests.support.waiting import wait_for

TWO = [0, 1]


@pytest.fixture
def start_exporter(start_exporter):
    """No GPU is at fault in these tests, so no scrape may blame one."""

    def start(*flags, **options):
        exporter = start_exporter(*flags, **options)
        exporter.always = nobody_blamed
        return exporter

    return start


def driver_down(metrics):
    return metrics.value("driver_up") == 0


def test_the_whole_driver_hangs_and_nothing_piles_up(start_exporter):
    exporter = start_exporter(*DEMO, "--read-timeout=2s", script={"order": TWO})
    exporter.scrape_until(all_up(2))
    threads = thread_count(exporter.process.pid)
    exporter.play({"hang": True}, order=TWO)
    for _ in range(30):
        metrics = exporter.scrape()
        assert driver_down(metrics)
        assert up(metrics) == {0: 0, 1: 0}
        assert metrics.find("temperature_celsius") == metrics.find("num_devices") == []
        assert exporter.get("/livez").status == 200
    assert len(children(exporter.process.pid)) <= 2
    assert thread_count(exporter.process.pid) <= threads + 1
    wait_for(lambda: exporter.get("/healthz").status == 503)
    exporter.play(order=TWO)
    exporter.scrape_until(all_up(2))


@pytest.mark.parametrize(
    ("code", "reason", "cure"),
    [
        (nvml.NVML_ERROR_DRIVER_NOT_LOADED, "driver_not_loaded", "modprobe"),
        (nvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH, "lib_rm_version_mismatch", "reboot"),
        (nvml.NVML_ERROR_NO_PERMISSION, "no_permission", "/dev/nvidia"),
        (nvml.NVML_ERROR_FUNCTION_NOT_FOUND, "function_not_found", "stubs"),
    ],
)
def test_a_driver_that_will_not_start_is_explained_and_picked_up_later(start_exporter, code, reason, cure):
    exporter = start_exporter(*DEMO, script={"changes": [{"call": "nvmlInit*", "error": code}]})
    metrics = exporter.scrape_until(lambda metrics: metrics.value("driver_down_info", reason=reason))
    assert driver_down(metrics)
    assert metrics.find("up") == []
    health = wait_for(lambda: (answer := exporter.get("/healthz")).json().get("reason") == reason and answer)
    assert health.status == 503
    assert cure in health.json()["cure"]
    assert exporter.log.count(health.json()["cause"]) == 1
    exporter.play()
    exporter.scrape_until(all_up())


def test_each_outage_of_the_driver_is_logged_once(start_exporter):
    exporter = start_exporter(*DEMO, "--read-timeout=20s", script={"order": TWO})
    for outages in (1, 2):
        exporter.scrape_until(all_up(2))
        exporter.play({"error": nvml.NVML_ERROR_DRIVER_NOT_LOADED}, order=TWO)
        exporter.scrape_until(driver_down)
        exporter.scrape()
        assert exporter.log.count("the driver is down") == outages
        exporter.play(order=TWO)


def test_a_driver_that_is_slow_to_open_is_called_starting(start_exporter):
    exporter = start_exporter(*DEMO, "--read-timeout=1s", script={"changes": [{"call": "nvmlInit*", "hang": True}]})
    assert exporter.scrape().value("driver_down_info", reason="starting") == 1
    assert "persistence mode" in exporter.get("/healthz").json()["cure"]


def test_a_reloaded_driver_is_probed_afresh(start_exporter):
    exporter = start_exporter(*DEMO, script={"order": TWO, "changes": [{"set": {"energy": None}}]})
    assert exporter.scrape_until(all_up(2)).find("energy_joules_total") == []
    exporter.play({"error": nvml.NVML_ERROR_DRIVER_NOT_LOADED}, order=TWO)
    assert exporter.scrape_until(driver_down).find("power_watts") == []
    exporter.play(order=TWO, machine={"driver_version": "595.84"})
    metrics = exporter.scrape_until(all_up(2))
    assert len(metrics.find("energy_joules_total")) == 2
    assert metrics.value("driver_info", driver_version="595.84") == 1


def test_a_container_that_lost_its_devices_says_so_and_exits(start_exporter):
    exporter = start_exporter(*DEMO, "--exit-after-driver-down=1s", "--read-timeout=20s", script={"order": TWO})
    exporter.scrape_until(all_up(2))
    # The open library still counts its GPUs, but can reach none, and no new one can start.
    lost = [{"gpu": gpu, "error": nvml.NVML_ERROR_UNKNOWN} for gpu in TWO]
    exporter.play(*lost, {"call": "nvmlInit*", "error": nvml.NVML_ERROR_UNKNOWN}, order=TWO)
    exporter.scrape()
    assert exporter.process.wait(60) == 1
    assert "exiting, since the driver has been down" in exporter.log
    assert "lost access to its devices" in exporter.log


def test_a_library_that_crashes_on_starting_is_a_driver_that_is_down(start_exporter):
    exporter = start_exporter(*DEMO, script={"changes": [{"call": "nvmlInit*", "crash": True}]})
    exporter.scrape_until(lambda metrics: metrics.value("driver_down_info", reason="crash"))
    exporter.play()
    exporter.scrape_until(all_up())


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
def test_a_killed_or_frozen_worker_is_replaced_and_no_gpu_is_blamed(start_exporter, blow):
    exporter = start_exporter(*DEMO, "--read-timeout=2s", script={"order": TWO})
    exporter.scrape_until(all_up(2))
    [worker] = children(exporter.process.pid)
    os.kill(worker, blow)
    metrics = exporter.scrape_until(all_up(2))
    assert metrics.value("worker_restarts_total") == 1
    assert metrics.find("health_problem") == []
    wait_for(lambda: not is_running(worker))


def test_fifty_scrapes_at_once_share_reads_and_gpm_calls_never_overlap(start_exporter, tmp_path):
    journal = tmp_path / "journal"
    slow = [{"call": "nvmlDeviceGetCount*", "delay_seconds": 0.5}, {"call": "nvmlGpm*", "delay_seconds": 0.002}]
    exporter = start_exporter(*DEMO, "--read-timeout=30s", script={"changes": slow, "journal": str(journal)})
    exporter.scrape()
    reads_before = calls(journal)["nvmlDeviceGetCount_v2"]
    with ThreadPoolExecutor(50) as clients:
        answers = list(clients.map(lambda _: exporter.get("/metrics"), range(50)))
    assert all(answer.status == 200 and answer.body.count(b"\nnvidia_gpu_power_watts{") == 8 for answer in answers)
    assert calls(journal)["nvmlDeviceGetCount_v2"] - reads_before < 25
    assert calls(journal)["nvmlGpmMetricsGet"] >= 8
    assert calls(journal)["overlap"] == 0


def test_between_scrapes_the_driver_is_only_listened_to(start_exporter, tmp_path):
    journal = tmp_path / "journal"
    exporter = start_exporter(*DEMO, "--read-timeout=20s", script={"journal": str(journal)})
    exporter.scrape()
    before = calls(journal)
    wait_for(lambda: calls(journal)["nvmlEventSetWait_v2"] >= before["nvmlEventSetWait_v2"] + 4)
    assert set(calls(journal) - before) == {"nvmlEventSetWait_v2"}
    assert before["nvmlInitWithFlags"] == 1


def test_sigterm_frees_everything_and_shuts_nvml_down(start_exporter, tmp_path):
    journal = tmp_path / "journal"
    exporter = start_exporter(*DEMO, script={"order": TWO, "journal": str(journal)})
    exporter.scrape_until(all_up(2))
    [worker] = children(exporter.process.pid)
    assert exporter.stop() == 0
    assert not is_running(worker)
    made = calls(journal)
    assert made["nvmlShutdown"] == made["nvmlEventSetFree"] == 1
    assert made["nvmlGpmSampleFree"] == made["nvmlGpmSampleAlloc"] == 4


def test_sigterm_is_heard_whichever_thread_the_kernel_gives_it_to(start_exporter):
    exporter = start_exporter(*DEMO, script={"order": TWO})
    exporter.scrape_until(all_up(2))
    pid = exporter.process.pid
    thread = min(number for task in Path(f"/proc/{pid}/task").iterdir() if (number := int(task.name)) != pid)
    assert ctypes.CDLL(None).tgkill(pid, thread, signal.SIGTERM) == 0
    assert exporter.process.wait(60) == 0


@pytest.mark.parametrize(("hang", "shutdowns"), [({"gpu": 1}, 1), ({}, None)], ids=["one GPU", "the driver"])
@pytest.mark.parametrize("blow", [signal.SIGTERM, signal.SIGKILL])
def test_the_end_during_a_hang_leaves_no_orphan(start_exporter, tmp_path, hang, shutdowns, blow):
    journal = tmp_path / "journal"
    exporter = start_exporter(*DEMO, "--read-timeout=10m", script={"order": TWO})
    exporter.scrape()
    [worker] = children(exporter.process.pid)
    exporter.play({"hang": True, **hang}, order=TWO, journal=str(journal))
    with ThreadPoolExecutor(1) as client:
        client.submit(exporter.scrape)
        wait_for(lambda: calls(journal)["nvmlDeviceGetCount_v2"])
        exporter.process.send_signal(blow)
        assert exporter.process.wait(30) == (0 if blow == signal.SIGTERM else -blow)
    wait_for(lambda: not is_running(worker))
    assert shutdowns is None or calls(journal)["nvmlShutdown"] == shutdowns


def test_sigusr1_lets_go_of_the_driver_and_shows_only_the_problems_that_stand(start_exporter, tmp_path):
    journal = tmp_path / "journal"
    exporter = start_exporter(
        *DEMO, "--release-duration=1h", "--exit-after-driver-down=20s", script={"order": [0, 1, 2]}
    )
    exporter.scrape_until(all_up(3))
    exporter.always = None
    exporter.play(order=TWO, journal=str(journal))
    exporter.scrape_until(all_up(3, but=[2]))
    exporter.process.send_signal(signal.SIGUSR1)
    metrics = exporter.scrape_until(lambda metrics: metrics.value("driver_released") == 1)
    wait_for(lambda: not children(exporter.process.pid))
    assert calls(journal)["nvmlShutdown"] == 1
    assert (metrics.find("driver_up"), metrics.by("uuid", "health_status")) == ([], {UUIDS[2]: 2})
    assert exporter.get("/healthz").status == 200
    exporter.process.send_signal(signal.SIGUSR2)
    assert exporter.scrape_until(all_up(3, but=[2])).value("driver_released") == 0


def test_a_release_ends_by_itself_even_if_nobody_scrapes(start_exporter):
    exporter = start_exporter(*DEMO, "--release-duration=1s", script={"order": TWO})
    exporter.scrape_until(all_up(2))
    [worker] = children(exporter.process.pid)
    exporter.always = blames_only(0)
    exporter.play(order=[1])
    exporter.process.send_signal(signal.SIGUSR1)
    wait_for(lambda: set(children(exporter.process.pid)) - {worker})
    exporter.scrape_until(lambda metrics: metrics.by("uuid", "up") == {UUIDS[0]: 0, UUIDS[1]: 1})
