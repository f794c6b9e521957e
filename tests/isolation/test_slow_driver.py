"""A slow driver, a slow host or our own fault costs readings, and never a GPU. Every answer on the way is checked."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import nvgpu_exporter
from tests.support import stub
from tests.support.exporter import Metrics, environment, run
from tests.support.processes import children, thread_count
from tests.support.programs import CAPTURES, ROOT
from tests.support.simulator import DEMO, UUIDS, all_up, blames_only, calls, nobody_blamed, nobody_failed, up
from tests.support.waiting import wait_for

THREE = [0, 1, 2]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return stub.build(tmp_path_factory.mktemp("stub")).parent


def gpus_up(metrics):
    return sum(sample.value for sample in metrics.find("up"))


def series(metrics):
    return {(sample.name, *sample.labels.items()) for sample in metrics.samples}


def is_complete(metrics):
    return metrics.by("priority", "readings_skipped") == {"vital": 0, "core": 0, "extra": 0}


@pytest.mark.parametrize(("milliseconds", "has_vitals"), [(20, True), (65, False)])
def test_calls_that_queue_behind_one_lock_cost_readings_and_no_gpu(
    start_exporter, library, tmp_path, milliseconds, has_vitals
):
    # The calls and the timeout are both half as long again as the default's, so that a loaded machine has time too.
    env = stub.environment(library, gpus=8, latency_microseconds=1500 * milliseconds, serial=True, switches=tmp_path)
    exporter = start_exporter("--read-timeout=4.5s", env=env)
    quick = exporter.scrape_until(
        lambda m: len(m.find("sm_active_seconds_total")) == 8 and is_complete(m), nobody_failed
    )
    [worker] = children(exporter.process.pid)
    (tmp_path / "slow").touch()
    for _ in range(3):
        metrics = exporter.scrape()
        assert nobody_blamed(metrics)
        assert gpus_up(metrics) == len(metrics.find("temperature_celsius")) == 8
        assert metrics.value("readings_skipped", priority="extra") > 0
        assert (metrics.value("readings_skipped", priority="vital") == 0) == has_vitals
        assert len(metrics.find("health_status")) == 8 or not has_vitals
        assert thread_count(worker) <= 3 + 2 * 8
    assert exporter.log.count("readings were left out") == 1
    (tmp_path / "slow").unlink()
    metrics = [exporter.scrape() for _ in range(3)][-1]
    assert series(metrics) >= series(quick)
    assert metrics.value("worker_restarts_total") == sum(metrics.by("uuid", "read_errors_total").values()) == 0


def test_extras_that_were_cut_go_first_next_time(start_exporter):
    slow = {"call": "nvmlDeviceGet[EDJO]*Utilization", "delay_seconds": 0.5}
    exporter = start_exporter(*DEMO, "--read-timeout=2s", script={"order": [0], "changes": [slow]})
    engines = [f"{engine}_utilization_ratio" for engine in ("encoder", "decoder", "jpeg", "optical_flow")]
    seen = set()

    def has_seen_all(metrics):
        found = {name for name in (*engines, "sm_active_seconds_total") if metrics.find(name)}
        assert not found >= set(engines)
        seen.update(found)
        return len(seen) == 5

    exporter.scrape_until(has_seen_all, nobody_failed)


@pytest.mark.parametrize("order", [THREE, [0]], ids=["all GPUs", "the only GPU"])
def test_a_stall_is_the_nodes_problem_and_fails_it_only_after_its_own_timeout(start_exporter, order):
    flags = ["--read-timeout=2s", "--health.stuck-timeout=1s", "--health.stall-timeout=5s"]
    exporter = start_exporter(*DEMO, *flags, script={"order": order})
    exporter.scrape_until(all_up(len(order)))
    exporter.play(*({"gpu": gpu, "hang": True} for gpu in order), order=order)
    for status in (1, 2):
        metrics = exporter.scrape_until(lambda m, status=status: m.value("node_health_status") == status, nobody_blamed)
        assert list(metrics.by("reason", "node_problem")) == ["driver_stalled"]
        assert metrics.find("health_status") == []
    exporter.play(order=order)
    exporter.scrape_until(lambda m: all_up(len(order))(m) and m.value("node_health_status") == 0, nobody_failed)


@pytest.mark.parametrize("call", ["*PowerUsage", "*GetUUID"], ids=["in a read", "also while opening"])
def test_a_hang_that_blocks_the_whole_library_is_the_nodes_problem_until_its_gpu_is_known(start_exporter, call):
    exporter = start_exporter(*DEMO, "--read-timeout=2s", "--health.stuck-timeout=5s", script={"order": THREE})
    exporter.scrape_until(all_up(3))
    exporter.play({"gpu": 1, "call": call, "hang": True, "blocks_driver": True}, order=THREE)
    exporter.always = blames_only(1)
    exporter.scrape_until(lambda metrics: metrics.value("node_problem", reason="driver_stalled"))
    metrics = exporter.scrape_until(lambda metrics: metrics.value("health_problem", reason="hung"))
    assert (up(metrics), metrics.value("node_health_status")) == ({0: 1, 1: 0, 2: 1}, 0)
    exporter.play(order=THREE)
    exporter.scrape_until(all_up(3))


@pytest.mark.parametrize("second_open", ["slow", "fails", "hangs"])
def test_the_others_are_served_throughout_a_hang_whatever_a_second_open_does(
    start_exporter, library, tmp_path, second_open
):
    env = stub.environment(library, gpus=3, second_open=second_open, switches=tmp_path)
    exporter = start_exporter("--read-timeout=3s", "--health.stuck-timeout=12s", env=env)
    exporter.scrape_until(lambda metrics: gpus_up(metrics) == 3)
    (tmp_path / "hang").touch()
    metrics = exporter.scrape_until(
        lambda metrics: metrics.value("health_problem", minor_number=0, reason="hung"),
        lambda metrics: metrics.by("minor_number", "temperature_celsius") == {"1": 51, "2": 52},
    )
    assert metrics.value("worker_restarts_total") == 0


def test_missed_reads_far_apart_do_not_add_up_and_a_gpu_that_recovers_joins_the_read(start_exporter, tmp_path):
    journal = tmp_path / "journal"
    exporter = start_exporter(*DEMO, "--read-timeout=2s", "--health.stuck-timeout=3s", script={"order": THREE})
    exporter.scrape_until(all_up(3))
    for _ in range(2):
        exporter.play({"gpu": 1, "hang": True}, order=THREE)
        assert exporter.scrape().by("reason", "health_problem") == {"stuck": 1}
        exporter.play(order=THREE, journal=str(journal))
        waits = calls(journal)["nvmlEventSetWait_v2"]
        wait_for(lambda waits=waits: calls(journal)["nvmlEventSetWait_v2"] >= waits + 4, "two seconds with no read")
    exporter.play({"gpu": 1, "hang": True}, order=THREE)
    assert up(exporter.scrape())[1] == 0
    slow_other = {"gpu": 0, "call": "*GetTemperatureV", "delay_seconds": 0.8}
    exporter.play({"gpu": 1, "hang": True, "until": time.time() + 0.2}, slow_other, order=THREE)
    assert exporter.scrape().by("reason", "health_problem") == {}


def test_a_slow_open_is_not_cut_short_by_the_exit_flag(start_exporter, library):
    env = stub.environment(library, open_seconds=4)
    exporter = start_exporter("--read-timeout=1s", "--exit-after-driver-down=2s", env=env)
    assert exporter.scrape().value("driver_down_info", reason="starting") == 1
    exporter.scrape_until(lambda metrics: gpus_up(metrics) == 2, nobody_blamed)


def test_an_exporter_that_is_starved_of_cpu_fails_no_gpu(start_exporter):
    exporter = start_exporter(*DEMO, "--read-timeout=300ms", "--health.stuck-timeout=1s")
    exporter.scrape_until(all_up())
    core = {max(os.sched_getaffinity(0))}
    with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as busy:
        try:
            os.sched_setaffinity(busy.pid, core)
            for pid in (exporter.process.pid, *children(exporter.process.pid)):
                for task in Path(f"/proc/{pid}/task").iterdir():
                    with contextlib.suppress(ProcessLookupError):
                        os.sched_setaffinity(int(task.name), core)
                        os.setpriority(os.PRIO_PROCESS, int(task.name), 19)
            assert all(nobody_failed(exporter.scrape()) for _ in range(4))
        finally:
            busy.kill()


def test_an_exception_of_ours_is_counted_and_logged_and_is_no_gpus_fault(start_exporter, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import pynvml\ndef broken(handle): raise TypeError('our bug')\npynvml.nvmlDeviceGetPowerUsage = broken\n"
    )
    exporter = start_exporter(*DEMO, "--read-timeout=20s", env={"PYTHONPATH": str(tmp_path)})
    metrics = exporter.scrape_until(all_up(), nobody_blamed)
    assert metrics.find("power_watts") == []
    assert len(metrics.find("clock_hertz", clock="sm")) == 8
    errors = metrics.value("worker_errors_total")
    metrics = exporter.scrape()
    assert (metrics.value("worker_errors_total"), metrics.value("worker_restarts_total")) == (errors + 1, 0)
    assert "the driver is slow" not in exporter.log
    assert "Traceback" in exporter.log and "TypeError: our bug" in exporter.log


def test_a_worker_that_is_killed_twice_in_the_middle_of_a_read_is_no_gpus_fault(start_exporter, tmp_path):
    journal = tmp_path / "journal"
    exporter = start_exporter(*DEMO, "--read-timeout=60s", script={"order": THREE})
    exporter.scrape_until(all_up(3))
    exporter.play({"gpu": 0, "call": "*PowerUsage", "hang": True}, order=THREE, journal=str(journal))
    with ThreadPoolExecutor(1) as client:
        scrape = client.submit(exporter.scrape)
        for kills in (1, 2):
            wait_for(lambda kills=kills: journal.exists() and journal.read_text().count("PowerUsage 0") == kills)
            [worker] = wait_for(lambda: len(found := children(exporter.process.pid)) == 1 and found)
            os.kill(worker, signal.SIGKILL)
        exporter.play(order=THREE)
        metrics = scrape.result()
    assert all_up(3)(metrics) and nobody_blamed(metrics)
    assert metrics.value("worker_errors_total") == 2


def test_a_slow_shutdown_is_cut_off_with_a_word(start_exporter):
    exporter = start_exporter(*DEMO, script={"order": [0], "changes": [{"call": "nvmlShutdown", "hang": True}]})
    exporter.scrape_until(all_up(1))
    assert exporter.stop() == 0
    assert "NVML did not shut down in time" in exporter.log


def test_the_worker_runs_its_parents_copy_of_the_package(tmp_path):
    copy = shutil.copytree(Path(nvgpu_exporter.__file__).parent, tmp_path / "nvgpu_exporter")
    identity = copy / "nvml" / "identity.py"
    identity.write_text(identity.read_text().replace('"Hopper"', '"from the copy"'))
    command = [sys.executable, "-m", "nvgpu_exporter", "snapshot", *DEMO, "--read-timeout=60s"]
    output = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True).stdout
    assert set(Metrics(output).by("architecture", "info")) == {"from the copy"}


@pytest.mark.parametrize("flags", [(), ("--no-kernel-log",)])
def test_an_xid_is_not_lost_to_a_crash_in_the_first_read(flags):
    faults = ("--demo.fault=crash:0", "--demo.fault=xid79:7")
    metrics = Metrics(run("snapshot", *DEMO, "--read-timeout=60s", *faults, *flags).stdout)
    assert metrics.value("xid_errors_total", uuid=UUIDS[7], xid=79) == 1
    assert metrics.by("reason", "health_problem") == {"crashes_library": 1, "xid_79": 1}


def test_an_xid_that_comes_while_no_worker_listens_is_found_in_the_kernel_log(start_exporter, tmp_path):
    journal = tmp_path / "journal"
    exporter = start_exporter(*DEMO, "--read-timeout=2s", script={"order": THREE})
    exporter.scrape_until(all_up(3))
    faults = [{"gpu": 0, "crash": True}, {"call": "nvmlInit*", "hang": True, "spares_first_open": True}]
    exporter.play(*faults, order=THREE, journal=str(journal))
    wait_for(lambda: exporter.scrape() and calls(journal)["nvmlInitWithFlags"])
    exporter.play({"gpu": 2, "xid": 79, "at": time.time()}, order=THREE)
    metrics = exporter.scrape_until(lambda metrics: all_up(3)(metrics) and metrics.find("xid_errors_total"))
    assert metrics.by("uuid", "xid_errors_total", xid=79) == {UUIDS[2]: 1}


def test_prometheus_scrapes_a_slow_driver_and_saved_reports(start_exporter, start_prometheus, library):
    reports = [ROOT / "tests" / "fixtures" / "two-gpus.xml", *CAPTURES.glob("h*.txt")]
    slow = start_exporter(env=stub.environment(library, gpus=8, latency_microseconds=10_000, serial=True))
    exporters = [slow, *(start_exporter("--replay", report, "--read-timeout=20s") for report in reports)]
    slow.scrape_until(lambda metrics: gpus_up(metrics) == 8, nobody_failed)
    prometheus = start_prometheus(*exporters, job={"scrape_interval": "5s", "scrape_timeout": "5s"})
    prometheus.wait_for(f"count(count_over_time(nvidia_gpu_driver_up[5m]) >= 2) == {len(exporters)}")
    own = f'{{instance="{slow.address}"}}'
    assert prometheus.query(f"sum(min_over_time(nvidia_gpu_up{own}[5m]))")[0][1] == 8
    assert len(prometheus.query(f"nvidia_gpu_temperature_celsius{own}")) == 8
    assert prometheus.query(f"max(nvidia_gpu_readings_skipped{own})")[0][1] > 0
    assert prometheus.query(f"max_over_time(nvidia_gpu_health_status{own}[5m]) == 2") == []
    assert prometheus.query("min_over_time(nvidia_gpu_driver_up[5m]) == 0") == []
