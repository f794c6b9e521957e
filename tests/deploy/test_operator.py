"""The chart beside the GPU Operator. Controllers and scheduler are real; the tests set the Operator's labels."""

import json
import subprocess

import pytest

from tests.deploy.rendered import CHART, WITH_OPERATOR, Release, on, values_text
from tests.support.kubernetes import ControlPlanePart, Kubernetes
from tests.support.waiting import wait_for

CLIENT, DCGM_EXPORTER = "nvidia.com/gpu.deploy.client", "nvidia.com/gpu.deploy.dcgm-exporter"
SANDBOX = "nvidia.com/gpu.deploy.sandbox-validator"
NRI_ANNOTATION = "nvidia.cdi.k8s.io/container.nvgpu-exporter"
PODS = "/api/v1/namespaces/default/pods"
POLICIES = "/apis/nvidia.com/v1/clusterpolicies"


@pytest.fixture(scope="module")
def cluster():
    with (
        Kubernetes() as cluster,
        ControlPlanePart(cluster, "kube-controller-manager", "--controllers=daemonset,serviceaccount"),
        ControlPlanePart(cluster, "kube-scheduler"),
    ):
        cluster.define("nvidia.com", "v1", "ClusterPolicy", "clusterpolicies")
        cluster.create("/apis/node.k8s.io/v1/runtimeclasses", "nvidia", handler="nvidia")
        wait_for(lambda: cluster.request("GET", "/api/v1/namespaces/default/serviceaccounts/default").status == 200)
        yield cluster


@pytest.fixture
def add_node(cluster):
    def add(name, *labels):
        room = {"cpu": "8", "memory": "8Gi", "pods": "10"}
        cluster.create("/api/v1/nodes", name, dict.fromkeys(labels, "true"), status={"allocatable": room})

    yield add
    cluster.request("DELETE", "/api/v1/nodes")
    cluster.request("DELETE", POLICIES)


def pods_by_node(cluster):
    """Also does the kubelet's part in deleting a pod."""
    pods = cluster.request("GET", PODS).json()["items"]
    for pod in pods:
        if "deletionTimestamp" in pod["metadata"]:
            cluster.request("DELETE", f"{PODS}/{pod['metadata']['name']}?gracePeriodSeconds=0")
    return {pod["spec"].get("nodeName"): pod for pod in pods}


def guessed_template(cluster):
    text = cluster.output("helm", "template", "a", CHART, "--dry-run=server", "--values=-", input=values_text({}))
    created = cluster.output("kubectl", "create", "--dry-run=client", "-o=jsonpath={.spec.template}", "-f-", input=text)
    return json.loads(created)


def test_the_pod_leaves_a_paused_node_and_returns(cluster, add_node):
    def label(value):
        assert cluster.request("PATCH", "/api/v1/nodes/one", {"metadata": {"labels": {CLIENT: value}}}).status == 200

    def pods_on(*nodes):
        return wait_for(lambda: set(pods := pods_by_node(cluster)) == set(nodes) and pods, f"pods on {nodes}")

    add_node("cpu")
    add_node("virtual-machines", "nvidia.com/gpu.present", CLIENT, SANDBOX)
    for name in ("one", "two"):
        add_node(name, "nvidia.com/gpu.present", CLIENT, DCGM_EXPORTER)
    assert CLIENT in cluster.output("helm", "install", "a", CHART, "--values=-", input=values_text({}))
    before = pods_on("one", "two")
    assert before["one"]["spec"]["runtimeClassName"] == "nvidia"
    assert before["one"]["spec"]["nodeSelector"] == {CLIENT: "true"}

    for pause in ("paused-for-driver-upgrade", "paused-for-mig-change"):
        label(pause)
        pods_on("two")
        label("true")
        assert pods_on("one", "two")["two"]["metadata"]["uid"] == before["two"]["metadata"]["uid"]


def test_an_older_operator_and_its_runtime_class_are_recognised(cluster, add_node):
    add_node("cpu")
    add_node("one", DCGM_EXPORTER)
    policy = {"apiVersion": "nvidia.com/v1", "kind": "ClusterPolicy", "spec": {"operator": {"runtimeClass": "gpu"}}}
    cluster.create(POLICIES, "cluster-policy", **policy)
    pod = guessed_template(cluster)["spec"]
    assert (pod["nodeSelector"], pod["runtimeClassName"]) == ({DCGM_EXPORTER: "true"}, "gpu")


def test_the_nri_plugin_is_recognised_and_asked_by_annotation(cluster, add_node):
    policy = {"apiVersion": "nvidia.com/v1", "kind": "ClusterPolicy", "spec": {"cdi": {"nriPluginEnabled": True}}}
    cluster.create(POLICIES, "cluster-policy", **policy)
    template = guessed_template(cluster)
    assert template["metadata"]["annotations"][NRI_ANNOTATION] == "management.nvidia.com/gpu=all"
    assert template["spec"]["containers"][0]["name"] == NRI_ANNOTATION.rpartition(".")[2]
    assert "runtimeClassName" not in template["spec"]  # the Operator deletes the class in this mode


def test_the_guess_can_be_overridden_and_keeps_the_users_own_choices():
    monitor = on("serviceMonitor")
    assert Release(monitor | {"gpuOperator": {"mode": "none"}}, WITH_OPERATOR).text == Release(monitor).text
    assert Release({"demo": True}, WITH_OPERATOR).text == Release({"demo": True}).text
    old = Release({"gpuOperator": {"mode": "dcgm-exporter"}}).pod
    assert (old["nodeSelector"], old["runtimeClassName"]) == ({DCGM_EXPORTER: "true"}, "nvidia")
    own = Release({"nodeSelector": {"pool": "a"}, "runtimeClassName": "mine"}, WITH_OPERATOR).pod
    assert (own["nodeSelector"], own["runtimeClassName"]) == ({"pool": "a", CLIENT: "true"}, "mine")


def test_the_users_own_affinity_keeps_its_terms_and_still_avoids_nodes_for_virtual_machines():
    def affinity(*more):
        terms = [{"matchExpressions": [{"key": key, "operator": "Exists"}, *more]} for key in ("a", "b")]
        return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}

    rendered = Release({"affinity": affinity()}, WITH_OPERATOR).pod["affinity"]
    assert rendered == affinity({"key": SANDBOX, "operator": "DoesNotExist"})


@pytest.mark.parametrize("end", ["the driver is ready", "the wait runs out", "the pod is stopped"])
def test_a_new_pod_waits_for_the_driver_but_not_for_ever(tmp_path, end):
    seconds = 1 if end == "the wait runs out" else 3600
    _, waiter = Release({"gpuOperator": {"waitSeconds": seconds}}, WITH_OPERATOR).pod["initContainers"]
    folder = waiter["volumeMounts"][0]["mountPath"]
    shell, *arguments = [word.replace(folder, str(tmp_path)) for word in waiter["command"]]
    with subprocess.Popen([shell, "-x", *arguments], stderr=subprocess.PIPE, text=True) as process:
        assert any("sleep" in line for line in process.stderr)
        if end == "the driver is ready":
            (tmp_path / "toolkit-ready").touch()
        elif end == "the pod is stopped":
            process.terminate()
        assert process.wait(60) == 0
