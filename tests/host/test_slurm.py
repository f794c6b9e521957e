"""The mapping folder, as dcgm-exporter's, Jobstats' and our own prologs leave it."""

import os
import time

import pytest

from nvgpu_exporter.host import slurm, slurm_files
from nvgpu_exporter.model import Allocation, MigDevice, SlurmJob
from nvgpu_exporter.model.raw import Process, RawGpu, Status
from tests.host.host_files import lookup

DAY_SECONDS = 86400
SLICE = MigDevice("MIG-b3", 3, 0, "3g.40gb")
GPUS = [RawGpu(0, Status.OK, "GPU-a", 0), RawGpu(1, Status.OK, "GPU-b", 1, mig_devices=(SLICE,))]


class Mapping:
    def __init__(self, host):
        self.host, self.folder = host, host.root / "jobs"
        self.folder.mkdir()
        self.source = slurm.SlurmAllocations(host.owners, self.folder, host.procfs, host.root, DAY_SECONDS)

    def write(self, name, text, age_seconds=0, encoding="utf-8"):
        (self.folder / name).write_bytes(text.encode(encoding))
        os.utime(self.folder / name, (time.time() - age_seconds,) * 2)

    def step(self, pid, name):
        self.host.write(f"proc/{pid}/comm", "slurmstepd\n")
        self.host.write(f"proc/{pid}/cmdline", f"slurmstepd: [{name}]\0")

    def lookup(self, gpus=GPUS, **options):
        return lookup(self.source, gpus=gpus, **options)

    def jobs(self, *pids):
        gpu = GPUS[0]._replace(processes=tuple(Process(pid, ("compute",)) for pid in pids))
        return [each.slurm_job for each in self.lookup([gpu]).allocations.get("GPU-a", ())]


@pytest.fixture
def mapping(host, monkeypatch):
    monkeypatch.setattr(slurm, "STEP_SCAN_SECONDS", 0)
    monkeypatch.setattr(time, "clock_gettime", lambda _: 10 * DAY_SECONDS)  # the time since the boot
    return Mapping(host)


def job(number, user="", instance=None):
    return Allocation(slurm_job=number, user=user, gpu_instance=instance)


@pytest.mark.parametrize(
    ("files", "allocations"),
    [
        ({"0": "7\n8\n"}, {"GPU-a": (job("7"), job("8"))}),
        ({"1.3": "7"}, {"GPU-b": (job("7", instance=3),)}),
        ({"0": "7 1000\n"}, {"GPU-a": (job("7", "alice"),)}),
        ({"GPU-a": "7 1234\n"}, {"GPU-a": (job("7", "1234"),)}),
        ({"MIG-b3": "7 1000\n"}, {"GPU-b": (job("7", "alice", 3),)}),
        ({"GPU-b.3_7": "7 0\n", "GPU-b.3_8": "8 0\n"}, {"GPU-b": (job("7", "root", 3), job("8", "root", 3))}),
        ({"0": "7\n7\n", "GPU-a": "7 1000"}, {"GPU-a": (job("7", "alice"),)}),
        ({"0": "", "9": "7", "1.4": "7", "GPU-z": "7", ".new_7": "7", "README": "7", "GPU-a": "0 0"}, {}),
    ],
)
def test_each_format_names_its_device(mapping, files, allocations):
    for name, text in files.items():
        mapping.write(name, text)
    facts = mapping.lookup()
    assert (facts.allocations, facts.sources["slurm"]) == (allocations, True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_however_it_was_saved_and_a_bad_line_spares_the_rest(mapping, encoding, caplog):
    mapping.write("0", ' 7 \r\n\r\n"} no job\r\n8\t1000\r\n', encoding=encoding)
    assert mapping.jobs() == ["7", "8"]
    assert "should be a job's id" in caplog.text


@pytest.mark.parametrize(("share", "ratio"), [("1", 1), ("0.25", 0.25), ("unknown", None), ("7", None), ("nan", None)])
def test_our_prolog_adds_the_share_and_how_the_job_is_organised(mapping, share, ratio):
    mapping.write("GPU-a_9", f"9 1000 account=physics partition=long array_task=7_2 later=1 share={share}\n")
    facts = mapping.lookup()
    assert facts.slurm_jobs == {"9": SlurmJob("9", "physics", "long", "7_2")}
    assert [each.share_ratio for each in facts.allocations["GPU-a"]] == [ratio]


SLUID = "s5K1KKYAYG5D00"
STEP_CGROUP = f"/system.slice/slurmstepd.scope/{SLUID}/step_batch"


def test_the_prologs_file_turns_a_sluid_into_the_jobs_number(mapping):
    mapping.write("GPU-a_9", f"9 1000 sluid={SLUID}")
    mapping.host.start(60, cgroup=f"{STEP_CGROUP}/user/task_0")
    assert lookup(mapping.source, 60).owners[60].slurm_job == "9"


@pytest.mark.parametrize(
    ("cgroup", "job"),
    [
        (f"{STEP_CGROUP}/slurm", "9"),
        (f"{STEP_CGROUP}/user/task_0", SLUID),
        (f"/user.slice/user-1000.slice/user@1000.service{STEP_CGROUP}/slurm", SLUID),
    ],
)
def test_with_no_prolog_the_step_daemon_does_but_no_process_that_only_has_its_title(mapping, cgroup, job):
    mapping.step(50, "9.batch")
    mapping.host.write("proc/50/cgroup", f"0::{cgroup}\n")
    mapping.host.start(60, cgroup=f"{STEP_CGROUP}/user/task_0")
    assert mapping.host.lookup(60).owners[60].slurm_job == job


def test_of_full_files_only_the_newest_jobs_are_read(mapping, caplog):
    for number in range(50):
        mapping.write(f"GPU-a_{number}", "".join(f"{number + 10}{line:04}\n" for line in range(2300)), 60 - number)
    assert mapping.jobs() == [f"59{line}" for line in range(2300 - 64, 2300)]
    assert "only the newest count" in caplog.text


def test_a_pipe_or_a_folder_with_a_gpus_name_is_skipped(mapping):
    os.mkfifo(mapping.folder / "0")
    (mapping.folder / "1").mkdir()
    mapping.write("GPU-a", "7")
    assert mapping.jobs() == ["7"]


def test_a_folder_that_cannot_be_read_in_full_is_a_source_that_is_down(mapping, caplog):
    mapping.write("0", "7\n" * slurm_files.MAX_FILE_BYTES)
    assert mapping.lookup().sources["slurm"] is False
    (mapping.folder / "0").unlink()
    mapping.folder.rmdir()
    assert mapping.lookup().sources["slurm"] is False
    assert "larger than the limit" in caplog.text and "jobs: No such file" in caplog.text


def test_a_hung_source_does_not_hold_up_a_read(mapping):
    mapping.write("0", "7")
    mapping.step(50, "7.batch")
    mapping.host.hang("proc/50/cmdline")
    assert mapping.lookup(within_seconds=0.2).sources["slurm"] is False


def test_a_gpu_that_is_lost_keeps_its_job(mapping):
    mapping.write("1.3", "7")
    before = mapping.lookup().allocations
    assert mapping.lookup([RawGpu(1, Status.LOST, "GPU-b")]).allocations == before != {}


def test_an_index_is_nvmls_and_the_log_warns_where_slurms_may_differ(mapping, caplog):
    mapping.write("0", "7")
    mapping.lookup()
    assert not caplog.text
    assert list(mapping.lookup([GPUS[0]._replace(minor_number=5), GPUS[1]]).allocations) == ["GPU-a"]
    assert "writes UUIDs" in caplog.text


@pytest.mark.parametrize(("age_days", "why"), [(0.9, ""), (1.1, "--slurm.max-age"), (11, "before this boot")])
def test_a_job_that_shows_no_process_is_believed_for_a_day(mapping, caplog, age_days, why):
    mapping.write("0", "7", age_days * DAY_SECONDS)
    assert mapping.jobs() == ([] if why else ["7"])
    assert why in caplog.text


def test_a_long_job_is_billed_while_it_runs_and_no_longer_though_its_file_stays(mapping):
    mapping.write("0", "7", 5 * DAY_SECONDS)
    mapping.step(50, "7.batch")
    assert mapping.jobs() == ["7"]
    mapping.host.exit(50)
    assert mapping.jobs() == []
    mapping.write("0", "7")  # it is requeued
    assert mapping.jobs() == ["7"]


def test_an_allocation_is_billed_between_its_steps(mapping):
    mapping.write("0", "7", 5 * DAY_SECONDS)
    mapping.step(50, "7.0")
    assert mapping.jobs() == ["7"]
    mapping.host.exit(50)
    assert mapping.jobs() == ["7"]


@pytest.mark.parametrize("next_has_a_file", [False, True])
def test_the_next_job_on_the_gpu_ends_a_stale_file_for_good(mapping, next_has_a_file):
    mapping.write("GPU-a_7", "7 0", 600)
    assert mapping.jobs() == ["7"]
    if next_has_a_file:
        mapping.write("GPU-a_8", "8 0")
    mapping.host.start(60, cgroup="/slurm/uid_1000/job_8/step_0")
    assert mapping.jobs(60) == ["8"] * next_has_a_file
    assert "7" not in mapping.jobs()


def test_two_live_jobs_share_a_gpu(mapping):
    for number, age_seconds in ((7, 600), (8, 0)):
        mapping.write(f"GPU-a_{number}", f"{number} 0", age_seconds)
        mapping.step(number, f"{number}.extern")
    assert mapping.jobs() == ["7", "8"]
