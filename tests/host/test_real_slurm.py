"""Our prolog and epilog under a real Slurm, whose numbers for the GPUs are neither NVML's nor the minor numbers."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from nvgpu_exporter import Monitor
from nvgpu_exporter.host import slurm as slurm_module
from nvgpu_exporter.host.slurm_files import running_jobs
from tests.support import stub
from tests.support.exporter import Exporter, environment
from tests.support.programs import ROOT
from tests.support.sick_gpu import (
    ALL_OK,
    FIRST_GPU,
    NVIDIA_SMI,
    WAS_RESET,
    advised_reset,
    documented,
    held_open,
    verdict,
    xid_48,
)
from tests.support.slurm import NODE, Slurm
from tests.support.waiting import wait_for

SCRIPT = ROOT / "deploy/slurm/gpu-mapping.sh"
MINORS = {0: 3, 1: 0, 2: 1, 6: 2}
"""By NVML's index. The demo's GPU 6 has MIG instances."""
WHOLE_GPUS = "".join(f"Name=gpu Type=whole File={{folder}}/nvidia{minor}\n" for minor in (1, 3, 0))
SLICE = "Name=gpu Type=slice MultipleFiles={folder}/nvidia2,{folder}/nvidia-cap390,{folder}/nvidia-cap391\n"
SHARDS = "Name=shard Count=6\n"


def write(path, text, mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)


def node(resources, gres, *more_lines, **options):
    types = "GresTypes=gpu,shard" if SHARDS in gres else "GresTypes=gpu"
    lines = types, "Prolog={folder}/hook", "Epilog={folder}/hook", "PrologFlags=Alloc"
    server = Slurm(*lines, *more_lines, node_options=f"Gres={resources}", gres=gres, **options)
    folder = server.folder
    for name in ("0", "1", "2", "3", "-cap390", "-cap391"):
        (folder / f"nvidia{name}").symlink_to(os.devnull)
    for index, minor in MINORS.items():
        facts = f"Model: \t\t NVIDIA H100\nGPU UUID: \t GPU-{index}a\nBus Type: \t PCIe\nDevice Minor: \t {minor}\n"
        write(folder / f"proc/driver/nvidia/gpus/0000:{index:02}:00.0/information", facts)
    minors = "config 1\ngpu2/gi1/access 282\ngpu2/gi13/access 390\ngpu2/gi13/ci0/access 391\n"
    write(folder / "proc/driver/nvidia-caps/mig-minors", minors)
    variables = f"NVGPU_SLURM_MAPPING_DIR={folder}/jobs NVGPU_PATH_PROCFS={folder}/proc NVGPU_SLURM_TIMEOUT_TENTHS=600"
    write(folder / "hook", f"#!/bin/sh\nexport {variables}\n{SCRIPT}\nexit 0\n", 0o755)
    return server


@pytest.fixture
def slurm():
    with node("gpu:slice:1,gpu:whole:3", SLICE + WHOLE_GPUS) as server:
        yield server


@pytest.fixture
def start_monitor(servers, tmp_path, monkeypatch):
    monkeypatch.setattr(slurm_module, "STEP_SCAN_SECONDS", 0)
    changes = [{"set": {"processes": [], "allocations": []}}]
    changes += [{"gpu": i, "set": {"uuid": f"GPU-{i}a", "minor_number": minor}} for i, minor in MINORS.items()]
    write(tmp_path / "script.json", json.dumps({"changes": changes, "order": [0, 1, 2, 6]}))
    options = {"demo": True, "sim_script": tmp_path / "script.json", "read_timeout": 30}
    return lambda slurm: servers.enter_context(Monitor(slurm_mapping_dir=slurm.folder / "jobs", **options))


def allocations(monitor):
    gpus = monitor.snapshot().gpus
    return {(each.slurm_job, each.user, gpu.uuid, each.gpu_instance) for gpu in gpus for each in gpu.allocations}


def test_jobs_are_billed_for_the_gpus_that_slurm_gave_them_until_they_end(slurm, start_monitor):
    monitor = start_monitor(slurm)
    two, sliced = (slurm.submit("sleep 600", f"--gres={gres}") for gres in ("gpu:whole:2", "gpu:slice:1"))
    slurm.submit("sleep 600")
    given = {(two, "root", "GPU-2a", None), (two, "root", "GPU-0a", None), (sliced, "root", "GPU-6a", 13)}
    wait_for(lambda: allocations(monitor) == given and {two, sliced} <= running_jobs(Path("/proc")).keys())

    first, second = monitor.snapshot(), monitor.snapshot()
    growth = {
        (after.owner.slurm_job, gpu.uuid): after.unused_seconds - before.unused_seconds
        for earlier, gpu in zip(first.gpus, second.gpus, strict=True)
        for before, after in zip(earlier.allocation_totals, gpu.allocation_totals, strict=True)
    }
    sizes = {(two, "GPU-2a"): 1, (two, "GPU-0a"): 1, (sliced, "GPU-6a"): 1 / 7}
    assert {key: seconds / growth[two, "GPU-0a"] for key, seconds in growth.items()} == pytest.approx(sizes)

    # One file comes back as if its epilog had been missed.
    kept = slurm.folder / f"jobs/GPU-0a_{two}"
    os.link(kept, slurm.folder / "kept")
    slurm.cancel_jobs()
    assert not list(kept.parent.iterdir())
    (slurm.folder / "kept").rename(kept)
    wait_for(lambda: not allocations(monitor))


def test_two_jobs_with_shards_of_one_gpu_both_have_it(start_monitor):
    with node("gpu:whole:3,shard:6", WHOLE_GPUS + SHARDS) as slurm:
        monitor = start_monitor(slurm)
        whole, *shared = (slurm.submit("sleep 600", f"--gres={gres}") for gres in ("gpu:2", "shard:1", "shard:1"))
        given = {(whole, "GPU-2a"), (whole, "GPU-0a"), *((job, "GPU-1a") for job in shared)}
        wait_for(lambda: allocations(monitor) == {(job, "root", uuid, None) for job, uuid in given})
        shares = {each.slurm_job: each.share_ratio for gpu in monitor.snapshot().gpus for each in gpu.allocations}
        assert shares == {whole: 1, shared[0]: 0.5, shared[1]: 0.5}


def test_an_array_on_ranges_of_files_gets_its_gpus_account_and_partition(start_monitor):
    with node("gpu:3", "Name=gpu File={folder}/nvidia[0-1]\nName=gpu File={folder}/nvidia3\n") as slurm:
        monitor = start_monitor(slurm)
        array = slurm.submit("sleep 600", "--gres=gpu:1", "--array=5-7", "--account=physics")
        wait_for(lambda: len(allocations(monitor)) == 3)
        jobs = {gpu.uuid: job for gpu in monitor.snapshot().gpus for job in gpu.slurm_jobs}
        assert {uuid: (job.account, job.partition, job.array_task) for uuid, job in jobs.items()} == {
            uuid: ("physics", "all", f"{array}_{task}") for task, uuid in enumerate(("GPU-1a", "GPU-2a", "GPU-0a"), 5)
        }


class ExporterBeside(Exporter):
    """An exporter in the network of a Slurm that has started."""

    def __init__(self, slurm, *flags, **options):
        super().__init__(*flags, **options)
        self._slurm = slurm

    def launch(self, *command, env=None):
        super().launch(*self._slurm.enter, *command, env=env)


def test_the_manual_leads_from_a_sick_gpu_to_the_next_job(servers, tmp_path):
    slurm = node(
        "gpu:1", "Name=gpu File={folder}/nvidia0", "HealthCheckProgram={folder}/check", "HealthCheckInterval=1"
    )
    write(
        slurm.folder / "proc/driver/nvidia/gpus/0000:01:00.0/information", f"GPU UUID: {FIRST_GPU}\nDevice Minor: 0\n"
    )
    kernel_log, checks, device = (tmp_path / name for name in ("kmsg", "checks", "nvidia0"))
    for file in (kernel_log, checks):
        file.touch()
    variables = stub.environment(stub.build(tmp_path).parent) | {
        "PATH": f"{NVIDIA_SMI.parent}:{Path(sys.executable).parent}:{os.environ['PATH']}",
        "SLURM_CONF": str(slurm.folder / "slurm.conf"),
        "STATE_DIRECTORY": str(tmp_path / "state"),
        "NVGPU_KERNEL_LOG_PATH": str(kernel_log),
        "NVGPU_READ_TIMEOUT": "60s",
    }
    exporter = ExporterBeside(slurm, f"--slurm.mapping-dir={slurm.folder}/jobs", env=variables | held_open(device))
    settings = [f"{key}={value}" for key, value in (variables | {"NVGPU_SLURM_EXPORTER": exporter.address}).items()]
    one_at_a_time = ["flock", "--nonblock", str(checks), "env", *settings, str(ROOT / "deploy/checks/slurm.sh")]
    write(slurm.folder / "check", f"#!/bin/sh\n{shlex.join(one_at_a_time)} && echo >>{checks}\n", 0o755)
    (slurm.folder / "jobs").mkdir()
    for server in (slurm, exporter):
        servers.enter_context(server)

    def shell(command):
        env = environment(variables | held_open(device))
        return subprocess.run([*slurm.enter, "sh", "-c", command], env=env, capture_output=True, text=True, timeout=120)

    job = slurm.submit("sleep 600", "--gres=gpu:1")
    wait_for((slurm.folder / f"slurm-{job}.out").exists, "the job to run")
    check = documented("check --exporter", exporter.address)
    assert verdict(lambda: shell(check).stdout) == ALL_OK
    kernel_log.write_text(xid_48())
    wait_for(lambda: slurm.node_state() == "draining")
    assert slurm.node_reason() == "FAILED: GPU 0 xid_48 (reset_gpu)"
    reset = advised_reset(lambda: shell(check).stdout)
    assert shell(documented("state=drain", NODE)).returncode == 0
    assert f"in use by job {job} (root)" in shell(reset).stderr
    shell(documented("scancel").replace("48213", job))
    wait_for(lambda: slurm.node_state() == "drained")
    assert shell(reset).stdout == WAS_RESET
    assert verdict(lambda: shell(check).stdout) == ALL_OK
    assert shell(documented("state=resume", NODE)).returncode == 0

    passed = checks.stat().st_size
    job = slurm.submit("sleep 600", "--gres=gpu:1")
    wait_for(lambda: slurm.jobs()[job] == "RUNNING" and checks.stat().st_size > passed + 1, "a job and a whole check")
    assert slurm.node_state() == "mixed"


def written_for(slurm, places):
    variables = f"SLURM_SCRIPT_CONTEXT=prolog_slurmd SLURMD_NODENAME=node1 SLURM_JOB_ID=9 SLURM_JOB_GPUS={places}"
    slurm.run("env", *variables.split(), slurm.folder / "hook")
    files = list((slurm.folder / "jobs").iterdir())
    for path in files:
        path.unlink()
    return sorted(path.name.removesuffix("_9") for path in files)


def test_each_form_of_gres_conf_names_its_gpus_or_nothing_is_written():
    with node("gpu:3", "Name=gpu File={folder}/nvidia[0-2]") as slurm:
        (slurm.folder / "nvidia7").symlink_to(os.devnull)
        for gres, places, written in (
            ("Name=gpu File=@[0,2-3]", "0,2", ["GPU-0a", "GPU-1a"]),
            ("Name=gpu File=@3,@[0-1]", "0,2", ["GPU-0a", "GPU-2a"]),
            ("NodeName=node[0-3] Name=gpu Count=3 File=@[1-3] Cores=0-1\nNodeName=x Name=gpu File=@0", "0", ["GPU-2a"]),
            ("Name=gpu File=@[0-2]", "1,3", []),
            ("Name=gpu File=@[0-1,7]", "0,2", []),  # the driver does not know the last
        ):
            (slurm.folder / "gres.conf").write_text(gres.replace("@", f"{slurm.folder}/nvidia") + "\n")
            assert written_for(slurm, places) == written, gres


def test_a_dynamic_node_has_the_gpus_that_slurmd_was_started_with(start_monitor):
    options = "-Z", "-N", "cloud1", "--conf", "CPUs=2 Gres=gpu:2 NodeAddr=127.0.0.1"
    lines = "MaxNodeCount=4", "PartitionName=cloud Nodes=ALL"
    with node("gpu:2", "Name=gpu File={folder}/nvidia[1,3]", *lines, slurmd_options=options) as slurm:
        monitor = start_monitor(slurm)
        job = slurm.submit("sleep 600", "--gres=gpu:1", "--partition=cloud", "--nodelist=cloud1")
        wait_for(lambda: allocations(monitor) == {(job, "root", "GPU-2a", None)})


def test_no_gpu_is_guessed_where_slurms_list_is_garbled():
    with node("gpu:slice:1,gpu:whole:3,shard:6", SLICE + WHOLE_GPUS + SHARDS) as slurm:
        assert written_for(slurm, "0,3") == []


def test_a_job_runs_and_the_node_stays_in_service_when_the_folder_cannot_be_made(slurm):
    (slurm.folder / "jobs").touch()
    job = slurm.submit("echo done", "--gres=gpu:whole:1")
    wait_for(lambda: not slurm.jobs())
    assert ((slurm.folder / f"slurm-{job}.out").read_text(), slurm.node_state()) == ("done\n", "idle")


def test_the_prolog_ends_in_time_while_a_file_of_the_driver_hangs(slurm, tmp_path):
    hung = tmp_path / "driver/nvidia/gpus/0000:01:00.0/information"
    hung.parent.mkdir(parents=True)
    os.mkfifo(hung)
    variables = {
        "SLURM_SCRIPT_CONTEXT": "prolog_slurmd", "SLURMD_NODENAME": "node1", "SLURM_JOB_ID": "9", "SLURM_JOB_GPUS": "0",
        "NVGPU_SLURM_MAPPING_DIR": str(tmp_path), "NVGPU_PATH_PROCFS": str(tmp_path), "NVGPU_SLURM_TIMEOUT_TENTHS": "3",
    }  # fmt: skip
    done = subprocess.run([*slurm.enter, SCRIPT], env=slurm.environment | variables, capture_output=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    hung.open("w").close()  # returns once the prolog's reader is there, and lets it end
