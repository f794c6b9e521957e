"""The host's owners in a real sampler, whose simulated driver names pids that exist."""

import json
import os
import pwd
import subprocess
from pathlib import Path

import pytest

from nvgpu_exporter.host import pid_namespace
from nvgpu_exporter.model import Allocation, Owner
from nvgpu_exporter.settings.base import load
from nvgpu_exporter.settings.monitor import SamplerSettings
from nvgpu_exporter.wiring import sampler as wiring
from nvgpu_exporter.wiring.workloads import build_host_owners
from tests.host.kubelet_server import devices, pod, serve_kubelet
from tests.support.waiting import wait_for


@pytest.fixture
def kubelet(servers):
    return servers.enter_context(serve_kubelet())


@pytest.fixture
def sample(servers, kubelet, tmp_path, monkeypatch):
    def start(pid, *flags):
        gpu = {"uuid": "GPU-a", "processes": [{"pid": pid, "kinds": ["compute"], "memory_bytes": 4096}]}
        script = tmp_path / "script.json"
        script.write_text(json.dumps({"changes": [{"gpu": 0, "set": gpu}]}))
        flags = "--demo", "--sim.script", script, "--kubelet.socket", kubelet.socket, *flags
        settings = load(SamplerSettings, list(map(str, flags)))
        monkeypatch.setattr(wiring, "_KnownOwners", lambda _: build_host_owners(settings))
        sampler = servers.enter_context(wiring.open_sampler(settings))
        return lambda condition: wait_for(
            lambda: (now := sampler.snapshot()).gpus and now.gpus[0].up and condition(now) and now
        )

    return start


@pytest.mark.skipif(
    not pid_namespace.shows_host_pids(Path("/proc")), reason="the tests run in a container's pid namespace"
)
def test_a_real_process_is_named_by_its_user_and_program(sample, kubelet, tmp_path):
    program = tmp_path / "a-program-with-a-long-name"
    program.symlink_to("/bin/sh")
    kubelet.reply = pod("idle", devices("GPU-a"))
    with subprocess.Popen([program, "-s", "secret"], stdin=subprocess.PIPE) as child:
        snapshot = sample(child.pid)(lambda now: now.gpus[0].allocations and now.gpus[0].processes[0].owner.command)
    assert snapshot.gpus[0].processes[0].owner[:2] == (pwd.getpwuid(os.getuid()).pw_name, program.name)
    assert [each.owner for each in snapshot.gpus[0].allocations] == [Allocation("ml", "idle", "main").owner]


def test_procfs_and_the_kubelet_hang_and_the_readings_still_come(sample, kubelet, host):
    host.start(7)
    host.hang("proc/7/stat")
    kubelet.answers.clear()
    until = sample(7, "--path.procfs", host.procfs, "--path.rootfs", host.root)
    snapshot = until(lambda now: all(gpu.up for gpu in now.gpus))
    assert (snapshot.sources["processes"], snapshot.sources["kubelet"]) == (False, False)
    assert [(each.owner, each.memory_used_bytes) for each in snapshot.gpus[0].workloads] == [(Owner(), 4096)]

    host.heal()
    kubelet.answers.set()
    snapshot = until(lambda now: now.sources["processes"] and now.sources["kubelet"])
    assert snapshot.gpus[0].processes[0].owner == Owner("alice", "python")
