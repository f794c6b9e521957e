"""A one-node cluster with a real kubelet and containerd, and a device plugin that offers the stub driver's GPUs.

It changes mounts, addresses and cgroups freely, so it runs only inside the namespaces that `run_confined` makes.
"""

import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import grpc

from nvgpu_exporter.clients.protobuf import declare
from tests.support.kubernetes import ControlPlanePart, Kubernetes
from tests.support.programs import ROOT, Server, require
from tests.support.waiting import wait_for

NODE = "gpu-node-7"
_CGROUPS = Path("/sys/fs/cgroup")
_PLUGINS = Path("/var/lib/kubelet/device-plugins")
_API_ADDRESS = "10.0.0.1"  # that of the Service `kubernetes`, so that pods need no kube-proxy
# The kubelet sets these for the whole machine, unless they already have these values.
_SYSCTLS = {"vm/overcommit_memory": 1, "vm/panic_on_oom": 0, "kernel/panic": 10, "kernel/panic_on_oops": 1,
            "kernel/keys/root_maxkeys": 1000000, "kernel/keys/root_maxbytes": 25000000}  # fmt: skip
_MESSAGES = declare(
    {
        "Register": {1: "string version", 2: "string endpoint", 3: "string resource"},
        "Devices": {1: "repeated Device devices"},
        "Device": {1: "string id", 2: "string health"},
        "Allocated": {1: "repeated Nothing containers"},
        "Nothing": {},
    }
)


def _run(*command):
    subprocess.run(list(map(str, command)), check=True)


def _own_cgroups():
    """{controller: path} of this process, in each hierarchy of cgroup v1."""
    rows = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return {controller: path for _, controller, path in rows if controller}


def run_confined(module, *arguments):
    """Run a module in new namespaces, and in new cgroups below ours. It shares the pids, which a driver reports."""
    name = f"nvgpu-test-{os.getpid()}"
    groups = [_CGROUPS / kind.removeprefix("name=") / path[1:] / name for kind, path in _own_cgroups().items()]
    try:
        for group in groups:
            group.mkdir()
            for file in ("cpuset.cpus", "cpuset.mems"):
                if (group / file).exists():
                    (group / file).write_text((group.parent / file).read_text())
        join = "".join(f"echo $$ >{group}/cgroup.procs; " for group in groups)
        unshare = "unshare --net --mount --uts --ipc --cgroup"
        command = ["sh", "-ec", f'{join} exec {unshare} "$@"', "sh", sys.executable, "-m", module, *map(str, arguments)]
        return subprocess.run(command, cwd=ROOT).returncode
    finally:
        wait_for(lambda: all(map(_remove_cgroup, groups)), "the containers to end")


def _remove_cgroup(group):
    """Containers outlive containerd, so this kills what is left in the cgroup that we made."""
    for folder, _, _ in os.walk(group, topdown=False):
        with suppress(OSError):
            for pid in Path(folder, "cgroup.procs").read_text().split():
                os.kill(int(pid), signal.SIGKILL)
            Path(folder).rmdir()
    return not group.exists()


def _hide_the_machine(folder):
    own, parents = (Path(f"/proc/{pid}/ns/mnt").readlink() for pid in (os.getpid(), os.getppid()))
    assert own != parents, "use run_confined"
    controllers = _own_cgroups()
    for path in ("/run", "/var/log", "/opt", _CGROUPS):
        _run("mount", "-t", "tmpfs", "tmpfs", path)
    (folder / "lib").mkdir()
    _run("mount", "--bind", folder / "lib", "/var/lib")
    for controller in controllers:
        at = _CGROUPS / controller.removeprefix("name=")
        at.mkdir()
        _run("mount", "-t", "cgroup", "-o", f"none,{controller}" if "=" in controller else controller, "cgroup", at)
    for name, value in _SYSCTLS.items():
        (stand_in := folder / name.replace("/", ".")).write_text(f"{value}\n")
        _run("mount", "--bind", stand_in, f"/proc/sys/{name}")
    os.mkfifo(folder / "kmsg")
    os.open(folder / "kmsg", os.O_RDWR)  # a reader's open waits for a writer
    _run("mount", "--bind", folder / "kmsg", "/dev/kmsg")
    _run("ip", "link", "set", "lo", "up")
    _run("ip", "address", "add", f"{_API_ADDRESS}/32", "dev", "lo")


class Containerd(Server):
    """containerd with only the images in `archives`, which must include localhost/pause. `nvidia` runs runc."""

    def __init__(self, archives):
        super().__init__()
        self._archives = archives

    def start(self):
        ipam = {"type": "host-local", "subnet": "10.1.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}
        network = {"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": ipam}]}
        (self.folder / "pods.conflist").write_text(json.dumps(network))
        (self.folder / "config.toml").write_text(
            'version = 2\n[plugins."io.containerd.grpc.v1.cri"]\nsandbox_image = "localhost/pause:latest"\n'
            "restrict_oom_score_adj = true\ndisable_apparmor = true\n"
            f'[plugins."io.containerd.grpc.v1.cri".cni]\nbin_dir = "/usr/lib/cni"\nconf_dir = "{self.folder}"\n'
            + "".join(
                f'[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.{name}]\n'
                'runtime_type = "io.containerd.runc.v2"\n'
                for name in ("runc", "nvidia")
            )
        )
        self.launch(require("containerd"), "--config=config.toml")
        wait_for(lambda: self.assert_running() or "successfully booted" in self.log, "containerd to start")
        for archive in self._archives:
            _run(require("ctr"), "--namespace=k8s.io", "images", "import", archive)


class Kubelet(Server):
    """The real kubelet of NODE."""

    def __init__(self, cluster):
        super().__init__()
        self._cluster = cluster

    def start(self):
        config = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "protectKernelDefaults": True,
            "failSwapOn": False,
            "oomScoreAdj": 0,
            "makeIPTablesUtilChains": False,
            "resolvConf": "",
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "1Mi"},
            # For `kubectl exec`. Nothing outside this network namespace can reach the address.
            "address": _API_ADDRESS,
            "authentication": {"anonymous": {"enabled": True}},
            "authorization": {"mode": "AlwaysAllow"},
        }
        (self.folder / "config.json").write_text(json.dumps(config))
        self.launch(require("kubelet"), "--config=config.json", f"--kubeconfig={self._cluster.kubeconfig}",
                    f"--hostname-override={NODE}", f"--node-ip={_API_ADDRESS}", "--cloud-provider=")  # fmt: skip
        wait_for(lambda: self.assert_running() or (_PLUGINS / "kubelet.sock").exists(), "the kubelet to start")


@contextmanager
def _device_plugin(device_ids):
    def list_and_watch(_, context):
        yield _MESSAGES["Devices"](devices=[{"id": each, "health": "Healthy"} for each in device_ids])
        ended = threading.Event()
        context.add_callback(ended.set)
        ended.wait()

    def encode(message):
        return message.SerializeToString()

    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch, response_serializer=encode),
        "Allocate": grpc.unary_unary_rpc_method_handler(lambda *_: encode(_MESSAGES["Allocated"](containers=[{}]))),
    }
    server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)])
    server.add_insecure_port(f"unix:{_PLUGINS}/gpu.sock")
    server.start()
    try:
        with grpc.insecure_channel(f"unix:{_PLUGINS}/kubelet.sock", [("grpc.default_authority", "localhost")]) as to:
            request = _MESSAGES["Register"](version="v1beta1", endpoint="gpu.sock", resource="nvidia.com/gpu")
            to.unary_unary("/v1beta1.Registration/Register")(encode(request), timeout=60, wait_for_ready=True)
        yield
    finally:
        server.stop(0)


@contextmanager
def real_node(folder, archives, device_ids):
    """Gives the `Kubernetes` of a cluster whose one node is NODE."""
    _hide_the_machine(folder)
    cluster = Kubernetes("--kubelet-preferred-address-types=InternalIP", at=(_API_ADDRESS, 443))
    controllers = "--controllers=daemonset,serviceaccount,root-ca-cert-publisher,nodelifecycle"
    with ExitStack() as stack:
        for part in (
            cluster,
            ControlPlanePart(cluster, "kube-controller-manager", controllers, f"--root-ca-file={cluster.ca_file}"),
            ControlPlanePart(cluster, "kube-scheduler"),
            Containerd(archives),
            Kubelet(cluster),
            _device_plugin(device_ids),
        ):
            stack.enter_context(part)
        yield cluster
