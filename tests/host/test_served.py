"""Owners as a running exporter serves them, over the simulator."""

import signal
import time

import pytest
from pytest import approx

from tests.host.page import ALLOCATED_BUT_IDLE, GPU_HOURS, GPU_HOURS_FROM_BIRTH, KWH, WASTED_HOURS
from tests.support.waiting import wait_for

GIB = 2**30
RELEASED_IDLE_QUERY = "nvidia_gpu_allocation_info unless on (uuid, pod) nvidia_gpu_workload_held_seconds_total"
TRAINER = {"user": "alice", "command": "python", "container": "main", "namespace": "ml", "pod": "train"}


def process(pid, owner, **facts):
    return {"pid": pid, "kinds": ["compute"], "memory_bytes": GIB, "owner": owner, **facts}


def only(*processes, pods=()):
    """The changes that leave the demo with nothing but this, on GPU 0 at 60%."""
    allocations = [{"namespace": "ml", "pod": pod, "container": "main"} for pod in pods]
    return [
        {"set": {"processes": [], "allocations": []}},
        {"gpu": 0, "set": {"processes": list(processes), "allocations": allocations, "utilization": 60}},
    ]


@pytest.fixture
def serve(start_exporter):
    return lambda changes, *flags: start_exporter("--demo", *flags, script={"changes": changes})


def test_the_demo_has_kubernetes_slurm_and_plain_owners_and_no_pids(start_exporter):
    exporter = start_exporter("--demo")
    metrics = exporter.scrape_until(lambda metrics: metrics.find("workload_held_seconds_total"))
    kinds = {(bool(s.labels["pod"]), bool(s.labels["slurm_job"])) for s in metrics.find("workload_memory_used_bytes")}
    assert kinds == {(True, False), (False, True), (False, False)}
    assert not any("pid" in sample.labels for sample in metrics.samples)
    assert b'"pid"' not in exporter.get("/api/v1/snapshot").body
    assert "owner labels shown over HTTP: user, command, container, namespace, pod, slurm_job" in exporter.log


def test_each_list_of_the_driver_counts_and_a_process_in_two_counts_once(serve):
    both = process(1, TRAINER, kinds=["compute", "graphics"])
    client = process(2, {"user": "bob"}, kinds=["mps"])
    unmeasured = {"pid": 3, "kinds": ["graphics"], "owner": {"user": "eve"}}
    metrics = serve(only(both, client, unmeasured)).scrape_until(lambda m: m.find("workload_held_seconds_total"))
    assert metrics.by("user", "workload_memory_used_bytes") == {"alice": GIB, "bob": GIB}
    assert metrics.by("user", "workload_held_seconds_total").keys() == {"alice", "bob", "eve"}


def test_the_clients_of_a_busy_mps_server_have_their_memory_and_are_not_called_idle(serve):
    server = process(1, {"user": "root"}, utilization_share=1)
    clients = [process(2, {"user": "bob"}, kinds=["mps"]), process(3, {"user": "eve"}, kinds=["compute", "mps"])]
    sleeper = process(4, TRAINER)
    metrics = serve(only(server, *clients, sleeper)).scrape_until(lambda m: m.find("workload_held_seconds_total"))
    assert metrics.by("user", "workload_memory_used_bytes") == dict.fromkeys(("root", "bob", "eve", "alice"), GIB)
    assert metrics.by("user", "workload_utilization_ratio") == {"root": 0.6, "alice": 0}
    assert metrics.by("user", "workload_idle_seconds_total").keys() == {"root", "alice"}


def test_a_process_with_an_old_sample_on_a_shared_gpu_is_not_called_idle(serve):
    alice = process(1, {"user": "alice"}, utilization_share=0.5)
    bob = process(2, {"user": "bob"}, utilization_share=0.5, sample_age_seconds=9)
    eve = process(3, {"user": "eve"}, utilization_share=0.5, sample_age_seconds=500)
    metrics = serve(only(alice, bob, eve)).scrape_until(lambda m: m.find("workload_utilization_ratio"))
    assert metrics.by("user", "workload_utilization_ratio") == {"alice": 0.3, "bob": 0.3, "eve": 0}


def test_the_metrics_tell_held_from_free_and_from_unknown(serve):
    xorg = process(1, {"user": "root", "command": "Xorg"}, kinds=["graphics"])
    changes = [{"gpu": 0, "set": {"processes": [xorg]}}, {"gpu": 1, "call": "*RunningProcesses*", "error": 999}]
    metrics = serve(changes, "--read-timeout=30s").scrape_until(lambda m: m.find("held", minor_number=2))
    assert [metrics.value("owners_known", minor_number=minor) for minor in range(3)] == [1, 0, 1]
    assert [[s.value for s in metrics.find("held", minor_number=minor)] for minor in range(3)] == [[0], [], [1]]
    assert metrics.by("gpu_instance", "held", minor_number=6) == {"1": 1, "5": 1, "13": 1, "14": 0}
    assert metrics.by("command", "workload_system_info") == {"Xorg": 1}


def test_slurms_jobs_are_in_our_series_and_in_dcgms(serve, tmp_path):
    (tmp_path / "0").write_text("7\n8\n")
    (tmp_path / "6.14").write_text("9 0\n")
    exporter = serve(only(), "--slurm.mapping-dir", tmp_path, "--compat=dcgm", "--read-timeout=30s")
    metrics = exporter.scrape_until(lambda m: m.value("allocation_seconds_total", slurm_job="9"))
    assert metrics.by("slurm_job", "allocation_info") == {"7": 1, "8": 1, "9": 1}
    assert metrics.value("allocation_unused_seconds_total", slurm_job="9", user="root", gpu_instance=14) > 0
    used = [sample.labels for sample in metrics.samples if sample.name == "DCGM_FI_DEV_FB_USED"]
    jobs = [(each["gpu"], each.get("GPU_I_ID"), each["hpc_job"]) for each in used if "hpc_job" in each]
    assert jobs == [("0", None, "7"), ("0", None, "8"), ("6", "14", "9")]


def test_a_job_that_ends_during_a_release_that_nobody_scrapes_is_not_billed_for_it(serve):
    exporter = serve(only(process(1, TRAINER)), "--read-timeout=30s")
    held_seconds = exporter.scrape_until(lambda m: m.value("workload_held_seconds_total")).value(
        "workload_held_seconds_total"
    )
    exporter.process.send_signal(signal.SIGUSR1)
    wait_for(lambda: "SIGUSR2" in exporter.log)
    exporter.play(*only())
    exporter.process.send_signal(signal.SIGUSR2)
    metrics = exporter.scrape_until(lambda metrics: metrics.find("held", minor_number=0))
    assert metrics.value("workload_held_seconds_total") == held_seconds


def test_pods_come_and_go_and_the_gpus_own_series_keep_their_labels(serve):
    exporter = serve(only(), "--read-timeout=20s")
    labels = []
    for pods in (["a"], [], ["b"]):
        exporter.play(*only(*(process(1, TRAINER | {"pod": pod}) for pod in pods), pods=pods))
        metrics = exporter.scrape()
        assert list(metrics.by("pod", "allocation_info")) == pods
        labels += [sample.labels for sample in metrics.find("utilization_ratio", minor_number=0)]
    assert labels == [labels[0]] * 3
    assert labels[0].keys() == {"minor_number", "uuid", "name"}


def test_a_hidden_label_is_in_no_http_output(serve):
    secret = {label: f"secret-{label}" for label in ("user", "command", "container", "pod", "slurm_job")}
    changes = only(process(4242, secret | {"namespace": "ml-team"}), pods=["secret-a", "secret-b"])
    exporter = serve(changes, "--workloads.labels", "namespace", "--collector.processes")
    metrics = exporter.scrape_until(lambda metrics: metrics.find("process_memory_used_bytes", pid=4242))
    assert metrics.value("allocation_info", namespace="ml") == 1
    for body in (metrics.text.encode(), exporter.get("/api/v1/snapshot").body):
        assert b"ml-team" in body
        assert b"secret" not in body
    assert b"secret" not in exporter.get("/", {"Accept": "text/html"}).body


def test_an_owner_that_has_left_loses_its_gauges_and_later_its_counters(serve):
    exporter = serve(only(process(1, {"user": "alice"})), "--workloads.linger", "1s")
    exporter.scrape_until(lambda metrics: metrics.value("workload_held_seconds_total"))
    exporter.play(*only())
    metrics = exporter.scrape_until(lambda metrics: not metrics.find("workload_memory_used_bytes"))
    assert not metrics.find("workload_utilization_ratio")
    held, busy, idle = (metrics.value(f"workload_{total}_seconds_total") for total in ("held", "busy", "idle"))
    assert (busy, idle) == approx((0.6 * held, 0.4 * held))
    exporter.scrape_until(lambda metrics: not any("_workload_" in sample.name for sample in metrics.samples))


def test_prometheus_finds_the_idle_pod_and_a_job_that_it_never_saw_running(serve, start_prometheus):
    running, pods = process(1, TRAINER), ["train", "idle"]
    exporter = serve(only(running))
    exporter.scrape_until(lambda metrics: metrics.find("workload_held_seconds_total"))

    began = time.monotonic()
    exporter.play(*only(running, process(2, {"user": "brief"})))
    exporter.scrape_until(lambda metrics: metrics.value("workload_held_seconds_total", user="brief"))
    exporter.play(*only(running))
    metrics = exporter.scrape_until(lambda metrics: not metrics.find("workload_memory_used_bytes", user="brief"))
    exporter.play(*only(running, pods=pods))
    held_seconds = metrics.value("workload_held_seconds_total", user="brief")
    assert 0 < held_seconds <= (time.monotonic() - began) / 2

    prometheus = start_prometheus(exporter)
    hours = wait_for(lambda: {labels["user"]: value for labels, value in prometheus.query(GPU_HOURS_FROM_BIRTH)})
    assert hours["brief"] * 3600 == approx(held_seconds)
    for query in (ALLOCATED_BUT_IDLE, RELEASED_IDLE_QUERY):
        assert [labels["pod"] for labels, _ in wait_for(lambda query=query: prometheus.query(query))] == ["idle"]
    for query in (GPU_HOURS, WASTED_HOURS, KWH):
        totals = {labels.get("pod"): value for labels, value in prometheus.query(query.replace("(user)", "(pod)"))}
        assert totals["idle"] > 0 and totals["train"] >= 0
