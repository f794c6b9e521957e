"""The chart's pod under a real kubelet, from its install to a pause by the Operator: `./run-tests -m kubelet`."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.deploy.containers import IMAGE, Engine
from tests.deploy.real_node import NODE, real_node, run_confined
from tests.deploy.rendered import CHART, WITH_PROMETHEUS, Release, on, scrape_job, values_text
from tests.support import stub
from tests.support.exporter import Metrics, get
from tests.support.programs import missing, require
from tests.support.prometheus import Prometheus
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
from tests.support.waiting import wait_for

LABEL = "nvidia.com/gpu.deploy.client"


@pytest.mark.kubelet
@pytest.mark.timeout(900)
def test_the_pod_names_owners_steps_aside_and_leads_from_a_fault_to_uncordon():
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
        (folder / "nvidia0").touch()
        (folder / "nvidia0").chmod(0o666)
        assert run_confined("tests.deploy.test_real_kubelet", folder) == 0
    finally:
        subprocess.run(["umount", "--quiet", folder / "store/overlay"])
        shutil.rmtree(folder)


def reset_of_the_alert(values, address, folder):
    """The command in the alert that a real Prometheus makes of the chart's rules."""
    release = Release(values, WITH_PROMETHEUS, name="a")
    (folder / "rules.yml").write_text(json.dumps(release.one("PrometheusRule")["spec"]))
    with Prometheus(job=scrape_job(release, address, NODE), rule_files=[folder / "rules.yml"]) as prometheus:
        return wait_for(lambda: re.search("reset_gpu, with `(.*?)`", json.dumps(prometheus.api("alerts"))))[1]


def allocations(address):
    return Metrics(get(f"http://{address}/metrics").body.decode()).by("pod", "allocation_info")


def follow_the_manual(cluster, address, reset):
    """docs/sick-gpu.md, while the pod ml/llm-0 has GPU 0."""
    env = os.environ | {"KUBECONFIG": str(cluster.kubeconfig), "KUBECACHEDIR": str(cluster.folder / "cache")}
    env["PATH"] = f"{Path(require('kubectl')).parent}:{env['PATH']}"

    def shell(command, status=None):
        done = subprocess.run(["bash", "-c", command], capture_output=True, text=True, env=env, timeout=120)
        print(f"$ {command}\n{done.stdout}{done.stderr}")
        assert status in (None, done.returncode)
        return done.stdout + done.stderr

    def in_the_pod(command, status=None):
        find = documented("POD=$(", page="alerts.md").replace("NODE", NODE)
        enter = documented("exec $POD --", page="alerts.md")
        return shell(f"{find}; {enter} nvgpu-exporter {command}".replace("gpu-monitoring", "gpu"), status)

    advised = advised_reset(lambda: in_the_pod("check"))
    assert "xid_48" in in_the_pod("events --gpu 0", 0)
    assert "in use by pod ml/llm-0" in shell(advised, 1)
    shell(documented("kubectl drain", NODE) + " --force", 0)
    shell(pause := documented("kubectl label", NODE), 0)
    wait_for(lambda: not allocations(address), "the kubelet to take the GPU back")
    assert shell(reset, 0) == WAS_RESET
    shell(pause.replace("=false", "=true"), 0)
    assert verdict(lambda: in_the_pod("check")) == ALL_OK
    in_the_pod("clear 0 --note reseated", 0)
    shell(documented("kubectl uncordon", NODE), 0)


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
    job["volumeMounts"] = [{"name": "shm", "mountPath": "/dev/shm"}]  # as PyTorch needs it
    volumes = [{"name": "shm", "emptyDir": {"medium": "Memory"}}]

    def run_job():
        spec = {"containers": [job], "volumes": volumes, "terminationGracePeriodSeconds": 1}
        cluster.create("/api/v1/namespaces/ml/pods", "llm-0", spec=spec)
        wait_for(lambda: pod("ml")["phase"] == "Running", "the job to run", 180)

    run_job()
    container_id = pod("ml")["containerStatuses"][0]["containerID"].removeprefix("containerd://")
    (cgroup,) = Path("/sys/fs/cgroup/memory/kubepods").rglob(container_id)
    pids = (cgroup / "cgroup.procs").read_text().split()

    cluster.define("nvidia.com", "v1", "ClusterPolicy", "clusterpolicies")
    cluster.create("/apis/node.k8s.io/v1/runtimeclasses", "nvidia", handler="nvidia")
    kubectl("label", "node", NODE, f"{LABEL}=true")
    kernel, kernel_log = os.openpty()  # a device of our own, which gives one line for each read

    def driver(pids=()):
        variables = stub.environment("/driver", pids=pids) | held_open()
        return {"extraEnv": [{"name": name, "value": value} for name, value in variables.items()]}

    toolkit = {"/driver": folder / "driver", "/dev/nvidia0": folder / "nvidia0", "/usr/bin/nvidia-smi": NVIDIA_SMI}
    values = {
        "image": {"repository": IMAGE, "tag": "latest", "pullPolicy": "Never"},
        **on("nodeCondition"),
        "compat": ["dcgm"],
        "kernelLog": {"path": os.ttyname(kernel_log)},
        **driver(pids),
        "extraVolumes": [{"name": Path(to).name, "hostPath": {"path": str(at)}} for to, at in toolkit.items()],
        "extraVolumeMounts": [{"name": Path(to).name, "mountPath": to} for to in toolkit],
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
    values |= driver()  # the stub would list the job's process for ever
    cluster.output("helm", "upgrade", "a", CHART, "--namespace=gpu", "--values=-", input=values_text(values))
    kubectl("label", "--overwrite", "node", NODE, f"{LABEL}=true")
    wait_for(lambda: condition() == "NoGpuHasFailed", "the pod to return")

    os.write(kernel, xid_48().encode())
    address = wait_for(lambda: pod("gpu").get("podIP")) + ":9445"
    follow_the_manual(cluster, address, reset_of_the_alert(values, address, folder))
    wait_for(lambda: condition() == "NoGpuHasFailed", "the repair")
    run_job()
    wait_for(lambda: allocations(address) == {"llm-0": 1}, "the new job")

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
