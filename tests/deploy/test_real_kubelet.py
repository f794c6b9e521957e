"""The chart's pod under a real kubelet, from its install to a pause by the Operator: `./run-tests -m kubelet`."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.deploy.containers import IMAGE, Engine
from tests.deploy.real_node import NODE, real_node, run_confined
from tests.deploy.rendered import CHART, on, values_text
from tests.support import stub
from tests.support.exporter import Metrics, get
from tests.support.programs import missing, require
from tests.support.waiting import wait_for

LABEL = "nvidia.com/gpu.deploy.client"
FIRST_GPU = "GPU-00000000-0000-4000-8000-00000000c0de"


@pytest.mark.kubelet
@pytest.mark.timeout(900)
def test_the_pod_names_owners_reports_a_fault_and_steps_aside():
    require("containerd")
    if not Path("/sys/fs/cgroup/memory/tasks").exists():
        missing("cgroup v1", "the kernel option systemd.unified_cgroup_hierarchy=0")
    folder = Path(tempfile.mkdtemp(prefix="nvgpu-", dir="/tmp"))  # podman takes no long path
    try:
        engine = Engine(folder)
        engine.build()
        engine.podman("create", "--name=pause", "--pull=never", '--entrypoint=["sleep", "infinity"]', IMAGE)
        engine.podman("commit", "--format=docker", "pause", "localhost/pause")
        for name, image in (("exporter", IMAGE), ("pause", "localhost/pause")):
            engine.podman("save", f"--output={folder}/{name}.tar", image)
        stub.build(folder / "driver")
        assert run_confined("tests.deploy.test_real_kubelet", folder) == 0
    finally:
        subprocess.run(["umount", "--quiet", folder / "store/overlay"])
        shutil.rmtree(folder)


def run_scenario(cluster, folder):
    def kubectl(*arguments):
        return cluster.output("kubectl", *arguments)

    def pod(namespace):
        pods = cluster.request("GET", f"/api/v1/namespaces/{namespace}/pods").json()["items"]
        return pods[0]["status"] if pods else {}

    def condition(field="reason"):
        return kubectl("get", "node", NODE, f'-o=jsonpath={{.status.conditions[?(@.type=="GpuFailed")].{field}}}')

    for namespace in ("ml", "gpu"):
        kubectl("create", "namespace", namespace)
    wait_for(lambda: cluster.request("GET", "/api/v1/namespaces/ml/serviceaccounts/default").status == 200)
    job = {"name": "train", "image": IMAGE, "imagePullPolicy": "Never", "command": ["sleep", "86400"]}
    job["resources"] = {"limits": {"nvidia.com/gpu": 1}}
    cluster.create("/api/v1/namespaces/ml/pods", "llm-0", spec={"containers": [job]})
    wait_for(lambda: pod("ml")["phase"] == "Running", "the job to run", 180)
    container_id = pod("ml")["containerStatuses"][0]["containerID"].removeprefix("containerd://")
    (cgroup,) = Path("/sys/fs/cgroup/memory/kubepods").rglob(container_id)
    pids = (cgroup / "cgroup.procs").read_text().split()

    cluster.define("nvidia.com", "v1", "ClusterPolicy", "clusterpolicies")
    cluster.create("/apis/node.k8s.io/v1/runtimeclasses", "nvidia", handler="nvidia")
    kubectl("label", "node", NODE, f"{LABEL}=true")
    kernel, kernel_log = os.openpty()  # a device of our own, which gives one line for each read
    variables = stub.environment("/driver", pids=pids)
    values = {
        "image": {"repository": IMAGE, "tag": "latest", "pullPolicy": "Never"},
        **on("nodeCondition"),
        "compat": ["dcgm"],
        "kernelLog": {"path": os.ttyname(kernel_log)},
        "extraEnv": [{"name": name, "value": value} for name, value in variables.items()],
        "extraVolumes": [{"name": "driver", "hostPath": {"path": f"{folder}/driver"}}],
        "extraVolumeMounts": [{"name": "driver", "mountPath": "/driver"}],
    }
    cluster.output("helm", "install", "a", CHART, "--namespace=gpu", "--values=-", input=values_text(values))
    wait_for(lambda: "running" in pod("gpu").get("initContainerStatuses", [{}])[-1].get("state", {}), "the wait")
    assert pod("gpu")["phase"] == "Pending"
    Path("/run/nvidia/validations/toolkit-ready").touch()
    wait_for(lambda: condition() == "NoGpuHasFailed", "the condition")

    def names_the_job():
        metrics = Metrics(get(f"http://{pod('gpu')['podIP']}:9445/metrics").body.decode())
        owner = {"namespace": "ml", "pod": "llm-0", "container": "train"}
        ours = ("allocation_info", "workload_memory_used_bytes")  # from the kubelet's socket, and from the cgroup
        found = [metrics.find(name, uuid=FIRST_GPU, **owner) for name in ours]
        return all(found) and metrics.find("DCGM_FI_DEV_GPU_UTIL", UUID=FIRST_GPU, Hostname=NODE, **owner)

    wait_for(names_the_job)

    kubectl("label", "--overwrite", "node", NODE, f"{LABEL}=paused-for-driver-upgrade")
    wait_for(lambda: not pod("gpu"), "the pod to go")
    assert condition() == "ExporterStopped"
    kubectl("label", "--overwrite", "node", NODE, f"{LABEL}=true")
    wait_for(lambda: condition() == "NoGpuHasFailed", "the pod to return")

    os.write(kernel, b"4,1001,5000000,-;NVRM: Xid (PCI:0001:00:00): 79, GPU has fallen off the bus.\n")
    wait_for(lambda: condition() == "GpuHasFailed", "the fault")
    assert "GpuNeedsReboot" in kubectl(
        "get", "node", NODE, '-o=jsonpath={.status.conditions[?(@.status=="True")].type}'
    )
    wait_for(lambda: "xid_79" in kubectl("--namespace=ml", "describe", "pod", "llm-0"), "the pod's event")
    print(kubectl("--namespace=ml", "describe", "pod", "llm-0").partition("Events:")[2])

    # A new pod, which is not root, knows of the fault from the history alone.
    address, heartbeat = pod("gpu")["podIP"], condition("lastHeartbeatTime")
    without_root = values_text(values | {"allocations": {"enabled": False}})
    cluster.output("helm", "upgrade", "a", CHART, "--namespace=gpu", "--values=-", input=without_root)
    wait_for(lambda: pod("gpu").get("podIP", address) != address and condition("lastHeartbeatTime") != heartbeat)
    assert condition() == "GpuHasFailed"


if __name__ == "__main__":
    shared = Path(sys.argv[1])
    with real_node(shared, sorted(shared.glob("*.tar")), [FIRST_GPU]) as real_cluster:
        try:
            run_scenario(real_cluster, shared)
        finally:
            print(real_cluster.output("kubectl", "get", "events", "--all-namespaces"))
            print(*(log.read_text() for log in Path("/var/log/containers").glob("*nvgpu*")))
