"""One small cluster for all of `top`'s tests: two exporters, a Prometheus and an API server."""

from types import SimpleNamespace

import pytest

from tests.commands.top.objects import HOSTILE, IDX, create, gpushare_node, gpushare_pod, node, pod
from tests.support.exporter import Exporter
from tests.support.kubernetes import Kubernetes
from tests.support.programs import free_port
from tests.support.prometheus import Prometheus


def _process(pid, gib, **owner):
    return {"pid": pid, "kinds": ["compute"], "memory_bytes": gib * 2**30, "utilization_share": 0, "owner": owner}


@pytest.fixture(scope="package")
def exporters():
    """Demo nodes. On `shared-1`, the first GPU and the sixth have each other's minor number, and one is lost."""
    neighbour = _process(1, 1, namespace="monitoring", pod="canary", container="main", user="root", command="probe")
    desktop = _process(3, 1, user="root", command="Xorg") | {"kinds": ["graphics"]}
    jobs = [_process(3 + job, 1, namespace="hpc", pod="slurmd-0", slurm_job=str(job)) for job in (1, 2)]
    changes = [
        {"gpu": 3, "set": {"processes": [jobs[0] | {"utilization_share": 1}, jobs[1]]}},
        {"gpu": 0, "set": {"minor_number": 5}},
        {"gpu": 5, "set": {"minor_number": 0}},
        {"gpu": 1, "error": 15},
        {"gpu": 3, "set": {"compute_mode": 3}},
        {"gpu": 2, "set": {"processes": [neighbour, _process(2, 2, user="mallory", command=HOSTILE), desktop]}},
        {"gpu": 4, "call": "*RunningProcesses*", "error": 999},
    ]
    with (
        Exporter("--demo", "--node-name", "shared-1", "--collector.processes", script={"changes": changes}) as shared,
        Exporter("--demo", "--node-name", "whole-1") as whole,
    ):
        for exporter in (shared, whole):
            exporter.scrape_until(lambda metrics: metrics.value("num_devices") == 8)
        yield SimpleNamespace(shared=shared, whole=whole, dead=f"127.0.0.1:{free_port()}")


@pytest.fixture(scope="package")
def prometheus(exporters):
    """Behind a path prefix. Its targets carry the labels of the exporter's own pod, as under a ServiceMonitor."""
    own_pod = {"namespace": "monitoring", "pod": "nvgpu-exporter-x7", "container": "exporter"}
    targets = [exporters.shared.address, exporters.whole.address, exporters.dead]
    job = {"job_name": "gpus", "static_configs": [{"targets": targets, "labels": own_pod}]}
    with Prometheus(job=job, flags=["--web.route-prefix=/prom"]) as server:
        server.url += "/prom"
        server.wait_for("count(up) == 3 and count(count_over_time(nvidia_gpu_node_info[1m]) > 2) == 2")
        yield server


@pytest.fixture(scope="package")
def cluster():
    objects = [
        gpushare_node("shared-1", 8, 79, "10.0.0.1"),
        gpushare_node("shared-2", 2, 16000),
        node("whole-1", {"nvidia.com/gpu": 7, "nvidia.com/mig-1g.10gb": 2}, "10.0.0.3"),
        node("cpu-1", {"cpu": 8}, "10.0.0.4"),
        gpushare_pod("notebooks/jupyter-lab-0", "shared-1", 0, 60, 10),
        gpushare_pod("done", "shared-1", 0, 9, phase="Succeeded"),
        gpushare_pod("small", "shared-2", 1, 4000),
        pod("garbled", "shared-2", {"aliyun.com/gpu-mem": 1000}, annotations={IDX: HOSTILE}),
        pod("serving/chat-api-7d9c6b5f4-x2k8q", "whole-1", {"nvidia.com/gpu": 1}),
        pod("queued", "", {"nvidia.com/gpu": 8}, phase="Pending"),
    ]
    with Kubernetes() as kubernetes:
        for item in objects:
            create(kubernetes, item)
        yield kubernetes
