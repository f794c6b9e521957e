import subprocess
import sys

import grpc
import pytest

from nvgpu_exporter.host import kubelet as kubelet_module
from nvgpu_exporter.host import timeouts
from nvgpu_exporter.host.owners import HostOwners
from nvgpu_exporter.model import Allocation
from nvgpu_exporter.model.raw import MigDevice, MigInstance, RawGpu, Status
from tests.host.host_files import lookup
from tests.host.kubelet_server import claim, devices, pod, serve_kubelet
from tests.support.waiting import wait_for

PROFILES = {1: "3g.40gb", 5: "1g.10gb", 6: "1g.10gb", 7: "1g.10gb+me"}
GPUS = [
    RawGpu(0, Status.OK, "GPU-a", minor_number=6),
    RawGpu(
        1,
        Status.OK,
        "GPU-b",
        minor_number=0,
        mig_devices=tuple(MigDevice(f"MIG-{number}", number, 0, profile) for number, profile in PROFILES.items()),
        mig_instances=tuple(MigInstance(number, profile, None, {}) for number, profile in PROFILES.items()),
    ),
]
TRAINING = pod("train", devices("GPU-a"))


def held(uuid, gpu_instance=None, share=1.0):
    return {uuid: (Allocation("ml", "train", "main", gpu_instance, share_ratio=share),)}


@pytest.fixture
def kubelet(monkeypatch):
    monkeypatch.setattr(kubelet_module, "FRESH_SECONDS", 0)
    with serve_kubelet() as server:
        yield server


@pytest.fixture
def ask(kubelet):
    """The exporter starts with the first question, so that it cannot have an answer from before."""
    started = []

    def ask(gpus=GPUS, **options):
        if not started:
            started.append(HostOwners(kubelet.root / "proc", kubelet.root))
        facts = lookup(started[0], gpus=gpus, **options)
        return {uuid: given for uuid, given in facts.allocations.items() if given}, facts.sources.get("kubelet")

    return ask


@pytest.mark.parametrize(
    ("resource", "allocations"),
    [
        (devices("GPU-a"), held("GPU-a")),
        (devices("GPU-a::3", "GPU-a::4", resource="nvidia.com/gpu.shared"), held("GPU-a", share=None)),
        (devices("GPU-a", "GPU-b"), held("GPU-a") | held("GPU-b")),
        (devices("MIG-5", resource="nvidia.com/mig-1g.10gb"), held("GPU-b", 5)),
        (devices("MIG-5::1"), held("GPU-b", 5, None)),
        (devices("MIG-GPU-b/6/0"), held("GPU-b", 6)),
        (devices("nvidia6"), held("GPU-a")),
        (devices("nvidia0/gi1/vgpu2"), held("GPU-b", 1, None)),
        (claim("gpu-6"), held("GPU-a")),
        (claim("gpu-6", share="1111"), held("GPU-a", share=None)),
        (claim("gpu-0-mig-3g40gb-9-4"), held("GPU-b", 1)),
        (claim("gpu-0-mig-1g10gb-19-0"), held("GPU-b")),
        (claim("gpu-0-mig-1g10gb-me-20-3"), held("GPU-b", 7)),
        (claim("gpu-0-mig-19-0-1"), held("GPU-b")),
        (claim("gpu-6", driver="gpu.example.com"), {}),
        (devices("GPU-a-_-3", resource="aliyun.com/gpu-mem"), {}),
        (devices("GPU-a-3"), {}),
        (devices("0", "", resource="example.com/nic"), {}),
    ],
    ids=repr,
)
def test_a_device_id_names_its_gpu(kubelet, ask, resource, allocations):
    kubelet.reply = pod("no-gpu") + pod("train", resource)
    assert ask() == (allocations, True)


def test_every_pod_on_a_time_sliced_gpu_is_listed(kubelet, ask):
    kubelet.reply = b"".join(pod(f"p{replica}", devices(f"GPU-a::{replica}")) for replica in range(3))
    assert [allocation.pod for allocation in ask()[0]["GPU-a"]] == ["p0", "p1", "p2"]


def test_replicas_are_a_share_of_those_that_the_plugin_offers_also_once_the_gpu_is_sick(kubelet, ask):
    kubelet.offered = [f"GPU-a::{replica}" for replica in range(4)] + ["MIG-5::0", "MIG-5::1"]
    kubelet.reply = pod("train", devices("GPU-a::0", "GPU-a::2", "GPU-a::3", "MIG-5::1"))
    assert ask()[0] == held("GPU-a", share=0.75) | held("GPU-b", 5, 0.5)
    kubelet.offered = []
    assert ask()[0] == held("GPU-a", share=0.75) | held("GPU-b", 5, 0.5)


def test_a_gpu_that_the_kubelet_gave_to_nobody_is_listed_as_such(kubelet):
    kubelet.reply = pod("train", devices("GPU-a-_-3", resource="aliyun.com/gpu-mem"))
    owners = HostOwners(kubelet.root / "proc", kubelet.root)
    assert lookup(owners, gpus=GPUS).allocations == {"GPU-a": (), "GPU-b": ()}


def test_a_gpu_that_is_down_still_says_whose_it_is(kubelet, ask):
    kubelet.reply = pod("train", devices("MIG-5"))
    ask()
    assert ask([GPUS[0], RawGpu(1, Status.STUCK)]) == (held("GPU-b", 5), True)


def test_a_reply_of_6_mib_is_read(kubelet, ask):
    kubelet.reply = pod("x" * 6 * 2**20) + TRAINING
    assert ask() == (held("GPU-a"), True)


def test_rapid_reads_share_one_call(kubelet, ask, monkeypatch):
    monkeypatch.setattr(kubelet_module, "FRESH_SECONDS", 3600)
    kubelet.reply = TRAINING
    assert [ask() for _ in range(20)] == [(held("GPU-a"), True)] * 20
    assert kubelet.calls == 1


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"refusal": (grpc.StatusCode.RESOURCE_EXHAUSTED, "rejected by rate limit")}, "rejected by rate limit"),
        ({"reply": b"\xff\xff\xff"}, "not a list of pods"),
    ],
)
def test_a_failed_call_leaves_no_stale_allocation(kubelet, ask, caplog, fault, cause):
    kubelet.reply = TRAINING
    assert ask() == (held("GPU-a"), True)
    vars(kubelet).update(fault)
    assert ask() == ({}, False)
    assert cause in caplog.text
    assert "Traceback" not in caplog.text


def test_the_kubelet_comes_late_and_restarts(kubelet, ask):
    kubelet.reply = TRAINING
    kubelet.stop()
    assert ask() == ({}, None)
    for _ in range(2):
        kubelet.start()
        assert ask() == (held("GPU-a"), True)
        kubelet.stop()
        assert ask() == ({}, False)


@pytest.fixture
def short_timeout(monkeypatch):
    monkeypatch.setattr(timeouts, "SOURCE_TIMEOUT_SECONDS", 0.2)


def test_the_kubelet_hangs_and_later_reads_do_not_ask_again(short_timeout, kubelet, ask, monkeypatch):
    kubelet.reply = TRAINING
    wait_for(lambda: ask() == (held("GPU-a"), True))
    kubelet.answers.clear()
    wait_for(lambda: ask(within_seconds=3600) == ({}, False))
    calls = kubelet.calls
    assert [ask(within_seconds=3600) for _ in range(20)] == [({}, False)] * 20
    assert kubelet.calls <= calls + 2

    kubelet.answers.set()
    monkeypatch.setattr(kubelet_module, "FRESH_SECONDS", 1)
    wait_for(lambda: ask() == (held("GPU-a"), True))


def test_a_socket_that_was_asked_for_and_is_not_there_is_down(tmp_path, caplog):
    assert lookup(HostOwners(tmp_path, tmp_path, tmp_path / "typo.sock")).sources["kubelet"] is False
    assert "typo.sock which pods hold GPUs: No such file" in caplog.text


def test_without_grpc_the_log_has_the_install_line(ask, monkeypatch, caplog):
    monkeypatch.delitem(sys.modules, "nvgpu_exporter.host.pod_resources", raising=False)
    monkeypatch.setitem(sys.modules, "grpc", None)
    assert ask() == ({}, False)
    assert "pip install '.[kubernetes]'" in caplog.text


def test_without_a_kubelet_grpc_is_not_loaded(tmp_path):
    script = """
import pathlib, sys, time
from nvgpu_exporter.host.owners import HostOwners
root = pathlib.Path(sys.argv[1])
HostOwners(root, root).lookup([], time.monotonic(), time.monotonic() + 60)
print({"grpc", "google.protobuf"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "set()\n"
