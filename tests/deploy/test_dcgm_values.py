"""values-dcgm.yaml, from the chart's flags and relabelling to queries on a real Prometheus."""

from contextlib import ExitStack

import pytest

from tests.deploy.rendered import CHART, WITH_OPERATOR, WITH_PROMETHEUS, Release, scrape_job
from tests.support.exporter import Exporter
from tests.support.programs import free_port
from tests.support.prometheus import Prometheus

FILE = f"--values={CHART / 'values-dcgm.yaml'}"
HONOR_LABELS = pytest.mark.parametrize("job", ["nvidia-dcgm-exporter", "unhonored"])


@pytest.fixture(scope="module")
def prometheus():
    """It scrapes one exporter twice, with honorLabels on and off. A third pod still waits for its driver."""
    release = Release({}, FILE, WITH_OPERATOR, WITH_PROMETHEUS)
    unhonored = Release({"serviceMonitor": {"honorLabels": False}}, FILE, WITH_PROMETHEUS)
    flags = [flag for flag in release.container["args"] if flag.startswith("--compat")]
    env = {each["name"]: each.get("value", "node-a") for each in release.container["env"]}
    with ExitStack() as servers:
        exporter = servers.enter_context(Exporter("--demo", "--read-timeout=30s", *flags, env=env))
        job = scrape_job(release, exporter.address, "node-a")
        job["static_configs"] += scrape_job(release, f"127.0.0.1:{free_port()}", "new", "Pending")["static_configs"]
        second = scrape_job(unhonored, exporter.address, "node-a") | {"job_name": "unhonored"}
        second["relabel_configs"].append({"target_label": "job", "replacement": "unhonored"})
        prometheus = servers.enter_context(Prometheus(job=job, other_jobs=[second]))
        prometheus.wait_for('count(count by (job) (DCGM_FI_DEV_GPU_UTIL{pod!=""})) == 2')
        yield prometheus


def label_sets(prometheus, selector, *labels):
    return {tuple(series.get(label) for label in labels) for series, _ in prometheus.query(selector)}


@HONOR_LABELS
def test_queries_for_pod_and_for_exported_pod_both_find_the_workloads(prometheus, job):
    given = f'nvidia_gpu_allocation_info{{job="{job}", gpu_instance=""}}'
    expected = label_sets(prometheus, given, "uuid", "namespace", "pod", "container")
    assert len(expected) > 1
    for prefix in ("", "exported_"):
        labels = [prefix + label for label in ("namespace", "pod", "container")]
        found = f'DCGM_FI_DEV_GPU_UTIL{{job="{job}", {prefix}pod!=""}}'
        assert label_sets(prometheus, found, "UUID", *labels) == expected


def test_nothing_is_charged_to_the_exporters_own_pod(prometheus):
    assert prometheus.query('{namespace="gpu"} or {exported_namespace="gpu"} or {pod="exporter-x1"}') == []
    assert prometheus.query('{__name__=~"nvidia_gpu_.*", exported_pod!=""}') == []
    assert prometheus.query('DCGM_FI_DEV_GPU_TEMP{pod="", exported_pod=""}')  # the GPUs that no pod has


def test_both_spellings_of_the_host_label_name_the_node(prometheus):
    assert label_sets(prometheus, "DCGM_FI_DEV_GPU_TEMP", "Hostname", "hostname", "instance") == {("node-a",) * 3}


def test_a_pod_that_waits_for_the_driver_is_no_target(prometheus):
    targets = prometheus.api("targets")
    assert [target["labels"]["instance"] for target in targets["activeTargets"]] == ["node-a", "node-a"]
    assert len(targets["droppedTargets"]) == 1
