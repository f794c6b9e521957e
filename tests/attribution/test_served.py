"""Owners as a running exporter serves them, over the simulator."""

import time

import pytest
from pytest import approx

from tests.attribution.page import ALLOCATED_BUT_IDLE, GPU_HOURS_FROM_BIRTH
from tests.support.waiting import wait_for

GIB = 2**30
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
    exporter = serve(only(process(1, TRAINER)), "--workloads.linger", "1s")
    exporter.scrape_until(lambda metrics: metrics.value("workload_held_seconds_total"))
    exporter.play(*only())
    metrics = exporter.scrape_until(lambda metrics: not metrics.find("workload_memory_used_bytes"))
    assert not metrics.find("workload_utilization_ratio")
    held, busy, idle = (metrics.value(f"workload_{total}_seconds_total") for total in ("held", "busy", "idle"))
    assert (busy, idle) == approx((0.6 * held, 0.4 * held))
    exporter.scrape_until(lambda metrics: "alice" not in metrics.text)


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
    assert [labels["pod"] for labels, _ in prometheus.query(ALLOCATED_BUT_IDLE)] == ["idle"]
