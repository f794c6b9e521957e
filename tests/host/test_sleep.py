"""A laptop's GPU sleeps, on a made-up sysfs. No watts are measured here: only that the driver is left alone."""

import json
import math
from dataclasses import replace

import pytest

from nvgpu_exporter.host.sleep import GpuSleep
from nvgpu_exporter.model import Gpu, Owner, Status, Workload
from tests.support.exporter import run
from tests.support.simulator import DEMO, UUIDS, calls
from tests.support.waiting import wait_for

UNUSED = Gpu("GPU-0", 0, info={"pci_bus_id": "00000000:18:00.0"}, readings={"utilization_ratio": 0})
BUSY = replace(UNUSED, readings={"utilization_ratio": 0.5})


def set_power(sysfs, address="0000:18:00.0", **files):
    folder = sysfs / "bus/pci/devices" / address
    if not folder.exists():
        (folder / "power").mkdir(parents=True)
        (folder / "driver").symlink_to("../../drivers/nvidia")
        files = {"control": "auto", "runtime_status": "active", "runtime_suspended_time": 0} | files
    for name, value in files.items():
        (folder / "power" / name).write_text(f"{value}\n")


class Laptop:
    """Its kernel suspends an unused GPU 6 s after the driver was closed."""

    def __init__(self, sysfs, suspends=True, **power):
        set_power(sysfs, **power)
        self.sysfs, self.suspends, self.gpu = sysfs, suspends, UNUSED
        self.now, self.closed_at, self.suspended_seconds, self.releases = 0, None, 0, []
        self.sleep = GpuSleep(sysfs, self.release, clock=lambda: self.now)

    def release(self, seconds):
        self.releases.append(seconds)
        self.closed_at = self.now if seconds else None

    def read(self, times=1, every=1):
        """For each read, a letter: r for readings, z for asleep."""
        seen = ""
        for _ in range(times):
            self.now += every
            sleeps = self.suspends and self.gpu is UNUSED and self.closed_at and self.now >= self.closed_at + 6
            self.suspended_seconds += every if sleeps else 0
            status = "suspended" if sleeps else "active"
            set_power(self.sysfs, runtime_status=status, runtime_suspended_time=1000 * self.suspended_seconds)
            asleep = self.sleep.before_read()
            self.sleep.after_read([] if self.closed_at else [self.gpu])
            seen += "z" if asleep else "r"
        return seen


@pytest.mark.parametrize(("every", "reads"), [(1, 6), (2, 4), (15, 2)])
def test_an_unused_gpu_falls_asleep_however_often_it_is_read_and_new_work_is_in_the_next_read(tmp_path, every, reads):
    laptop = Laptop(tmp_path)
    assert laptop.read(40, every) == "r" * reads + "z" * (40 - reads)
    laptop.gpu = BUSY
    assert laptop.read(20, every) == "r" * 20
    assert laptop.releases == [math.inf, 0]


def test_work_that_starts_before_the_kernel_has_suspended_the_gpu_is_seen_within_12_seconds(tmp_path):
    laptop = Laptop(tmp_path)
    laptop.read(6)
    laptop.gpu = BUSY
    assert laptop.read(13) == "z" * 11 + "rr"


def test_a_gpu_that_slept_and_woke_between_two_reads_is_read(tmp_path):
    laptop = Laptop(tmp_path)
    laptop.read(6)
    laptop.gpu, laptop.suspended_seconds = BUSY, 1
    assert laptop.read(every=8) == "r"


@pytest.mark.parametrize(
    "gpu",
    [
        BUSY,
        replace(UNUSED, workloads=(Workload(Owner("ada", "jupyter"), None, 1),)),
        replace(UNUSED, status=Status.LOST),
        replace(UNUSED, readings={}),
        replace(UNUSED, info={"pci_bus_id": "00000000:2A:00.0"}),
    ],
    ids=["busy", "held", "lost", "MIG", "not in sysfs"],
)
def test_these_gpus_are_read_on(tmp_path, gpu):
    laptop = Laptop(tmp_path)
    laptop.gpu = gpu
    assert laptop.read(10, 15) == "r" * 10
    assert laptop.releases == []


def test_the_driver_stays_open_if_the_kernel_may_not_suspend_one_of_the_gpus(tmp_path):
    server = Laptop(tmp_path)
    set_power(tmp_path, "0000:2a:00.0", control="on")
    assert server.read(20, 15) == "r" * 20
    assert server.releases == []


def test_a_gpu_that_may_sleep_and_never_does_is_tried_ever_more_rarely_and_misses_no_scrape(tmp_path):
    server = Laptop(tmp_path, suspends=False)
    assert set(server.read(24 * 12, 300)) == {"r"}
    assert server.releases == [math.inf, 0] * 7  # in a day


def test_a_gpu_that_wakes_does_not_end_an_operators_release(tmp_path):
    laptop = Laptop(tmp_path)
    laptop.read(20)
    laptop.sleep.release(300)
    laptop.gpu = BUSY
    laptop.read(20)
    assert laptop.releases == [math.inf, 300]


def test_a_gpu_that_is_kept_awake_is_woken_and_read_on(tmp_path):
    laptop = Laptop(tmp_path)
    laptop.read(20)
    with laptop.sleep.kept_awake():
        assert laptop.read(20) == "r" * 20
    assert laptop.read(7) == "rrrrrrz"


def test_the_exporter_makes_no_call_while_the_gpu_sleeps_and_closes_the_driver_after_work(start_exporter, tmp_path):
    journal = tmp_path / "journal"
    node = {"order": [0], "journal": str(journal)}
    set_power(tmp_path, runtime_status="suspended")
    exporter = start_exporter(*DEMO, f"--path.sysfs={tmp_path}", "--read-timeout=60s", script=node)
    metrics = exporter.scrape_until(lambda metrics: metrics.value("node_health_status") == 0)
    assert (metrics.value("asleep"), metrics.value("driver_released")) == (1, 0)
    assert metrics.find("driver_up") == metrics.find("up") == []
    assert exporter.get("/healthz").status == 200
    assert calls(journal) == {}

    set_power(tmp_path, runtime_status="active")
    metrics = exporter.scrape()
    assert metrics.value("asleep") == 0
    assert metrics.value("held", uuid=UUIDS[0]) == 1

    exporter.play({"set": {"processes": [], "memory_used": 0, "utilization": 0}}, **node)
    exporter.scrape_until(lambda metrics: metrics.value("asleep"))
    wait_for(lambda: calls(journal)["nvmlShutdown"])
    set_power(tmp_path, runtime_status="suspended")
    before = calls(journal)
    assert exporter.scrape().value("asleep") == 1
    assert calls(journal) == before
    assert exporter.get("/api/v1/events").json()["gpus"][0]["problems"] == []


@pytest.mark.parametrize(
    ("line", "status", "words"), [("", 0, "OK: asleep"), ("NVRM: Xid (PCI:0000:18:00): 79, pid=1, x\n", 2, "FAILED")]
)
def test_check_does_not_wake_the_gpu_and_still_reads_the_kernel_log(tmp_path, line, status, words):
    set_power(tmp_path, runtime_status="suspended")
    (tmp_path / "kernel.log").write_text(line and f"[    1.000000] {line}")
    (tmp_path / "script").write_text(json.dumps({"order": [0], "journal": str(tmp_path / "journal")}))
    files = [f"--path.sysfs={tmp_path}", f"--kernel-log.path={tmp_path}/kernel.log", f"--sim.script={tmp_path}/script"]
    result = run("check", *DEMO, *files)
    assert (result.returncode, result.stdout[: len(words)]) == (status, words)
    assert calls(tmp_path / "journal") == {}
