"""The image, built for real, and run as Compose, the chart and systemd run it. One file, so that it is built once."""

import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from nvgpu_exporter.host.pid_namespace import shows_host_pids
from tests.deploy.containers import Container, Engine, LogCopier, SystemdContainer
from tests.deploy.node import NAME, Node
from tests.deploy.rendered import RESTRICTED, UNITS, Release, compose_project, on, scrape_job
from tests.host import kubelet_server
from tests.support import stub
from tests.support.certificates import Authority
from tests.support.exporter import get
from tests.support.programs import ROOT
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

pytestmark = pytest.mark.timeout(900)

CONFINED = ["--read-only", "--cap-drop=all", "--security-opt=no-new-privileges"]
XID_79 = "4,1001,5000000,-;NVRM: Xid (PCI:0001:00:00): 79, GPU has fallen off the bus.\n"
SYS_ADMIN, SYSLOG = 1 << 21, 1 << 34


@pytest.fixture(scope="module")
def engine():
    folder = Path(tempfile.mkdtemp(prefix="nvgpu-", dir="/tmp"))  # podman takes no long path
    try:
        engine = Engine(folder)
        engine.build()
        yield engine
    finally:
        subprocess.run(["umount", "--quiet", folder / "store/overlay"])
        shutil.rmtree(folder)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return stub.build(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def kubelet(servers):
    kubelet = servers.enter_context(kubelet_server.serve_kubelet())
    kubelet.socket.chmod(0o700)
    kubelet.socket.parent.chmod(0o750)
    return kubelet


@pytest.fixture
def node(kubelet, library):
    """With one GPU process, of another user than the exporter's."""
    node = Node(kubelet.root, library)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, user=4242) as process, node.kmsg:
        node.pids.append(process.pid)
        yield node


@pytest.fixture
def run(engine, servers):
    return lambda options, *arguments: servers.enter_context(Container(engine, options, arguments))


@pytest.fixture
def run_copier(engine, servers):
    return lambda options, command: servers.enter_context(LogCopier(engine, options, command))


@pytest.fixture
def run_pod(run, run_copier, node):
    def start(release, secrets=None):
        for other in release.others:
            run_copier(node.pod_options(release, secrets, other), other["command"])
        return run([*node.pod_options(release, secrets), *node.driver_options()], *release.container["args"])

    return start


def gpus_up(count):
    return lambda metrics: list(metrics.by("uuid", "up").values()) == [1] * count


def owned_by_ada(metrics):
    return metrics.value("workload_memory_used_bytes", user="ada", command="cat") == 16 * 2**20


def has_failed(metrics):
    return metrics.value("health_status", uuid=FIRST_GPU) == 2 and metrics.find("health_problem", reason="xid_79")


def fails_and_is_restarted(container, node, start):
    """A fault that only the kernel logs, and a new container. Gives that one."""
    container.scrape_until(lambda metrics: gpus_up(2)(metrics) and metrics.value("source_up", source="kernel_log"))
    node.kmsg.write(XID_79.encode())
    container.scrape_until(has_failed)
    container.process.terminate()
    container.process.wait(60)
    (new := start()).scrape_until(has_failed)
    return new


def privileges(container, pid="1"):
    """The uid, the capabilities in use, and those in the bounding set."""
    status = container.status(pid)
    return int(status["Uid"][0]), int(status["CapEff"][0], 16), int(status["CapBnd"][0], 16)


def test_the_image_asks_the_toolkit_for_every_gpu_and_for_no_privilege(engine):
    variables = [variable for variable in engine.image()["Config"]["Env"] if variable.startswith("NVIDIA_")]
    assert sorted(variables) == ["NVIDIA_DRIVER_CAPABILITIES=utility", "NVIDIA_VISIBLE_DEVICES=all"]


def test_it_serves_confined_with_its_extras_and_stops_on_sigterm_as_pid_1(run):
    container = run(CONFINED, "--demo")
    container.scrape_until(gpus_up(8))
    assert privileges(container) == (65534, 0, 0)
    assert container.status()["NSpid"][-1] == "1"
    assert "Read-only" in container.execute("touch", "/tmp/file").stderr
    assert container.execute("python3", "-c", "import confluent_kafka, grpc, kubernetes, msgpack").stderr == ""
    assert "ALERT_WEBHOOK_URL must be" in container.execute("nvgpu-chat-relay", "127.0.0.1:9446").stderr
    listing = "from importlib import metadata; print(*(f'{d.name}=={d.version}' for d in metadata.distributions()))"
    installed = container.execute("python3", "-c", listing).stdout.lower().replace("_", "-").split()
    pinned = (ROOT / "deploy/container/constraints.txt").read_text().split()
    assert [each.partition("==")[0] for each in installed if each not in pinned] == ["nvgpu-exporter"]
    os.kill(container.pid, signal.SIGTERM)
    assert container.process.wait(60) == 0


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ([], ["-web.listen-address", "127.0.0.2:9101"]),
        (["--env=NVGPU_WEB_LISTEN_ADDRESS=[::1]:9102", "--env=http_proxy=http://127.0.0.1:1"], []),
    ],
    ids=["flag", "variable"],
)
def test_the_health_check_follows_the_address_and_needs_no_driver(engine, run, options, arguments):
    kind, *check = engine.image()["Healthcheck"]["Test"]
    done = run([*CONFINED, *options], *arguments).execute(*check)
    assert (kind, done.returncode, done.stderr) == ("CMD", 0, "")


def test_the_health_check_fails_while_the_exporter_is_frozen(run):
    container = run(CONFINED)
    os.kill(container.pid, signal.SIGSTOP)
    try:
        done = container.execute("nvgpu-ctl", "alive")
    finally:
        os.kill(container.pid, signal.SIGCONT)
    assert (done.returncode, done.stderr) == (1, "nvgpu-ctl: /livez on port 9445 did not answer: timed out\n")


def test_without_the_toolkit_the_pod_says_so_and_ends(run, node):
    release = Release({"exitAfterDriverDown": "1s"})
    container = run(node.pod_options(release), *release.container["args"])
    assert container.process.wait(60) == 1
    assert "NVIDIA container toolkit" in container.log


def test_the_default_pod_names_owners_and_allocations_and_remembers_a_fault(run_pod, node, kubelet):
    kubelet.reply = kubelet_server.pod("train", kubelet_server.devices(FIRST_GPU))
    container = run_pod(Release({}))
    metrics = container.scrape_until(lambda metrics: metrics.find("allocation_info") and owned_by_ada(metrics))
    assert metrics.by("pod", "allocation_info", uuid=FIRST_GPU) == {"train": 1}
    assert privileges(container) == (0, 0, 0)
    assert metrics.value("node_info", node=NAME) == 1
    # Where the tests have a pid namespace of their own, the pod gets that one, and rightly warns of it.
    down = [] if shows_host_pids(Path("/proc")) else ["processes"]
    assert [source for source, up in metrics.by("source", "source_up").items() if not up] == down
    assert container.log.count(" WARN") == len(down)
    # The new pod is not root, and its copy of the log is empty, so it knows of the fault from the history alone.
    new = fails_and_is_restarted(container, node, lambda: run_pod(Release({"allocations": {"enabled": False}})))
    assert privileges(new) == (65534, 0, 0)


def follow_the_runbooks(container, exporter="localhost", folder=""):
    """The exporter's own commands in docs/alerts.md. A host has no nvgpu-ctl, and gives the `folder` of the program."""

    def says(arguments, text):
        command = [f"{folder}nvgpu-exporter", *arguments.split()]
        wait_for(lambda: text in container.execute(*command).stdout, f"{arguments} to say {text}")

    says(f"check --exporter {exporter}", "GPU 1  ok")
    if not folder:
        assert container.execute("nvgpu-ctl", "release").returncode == 0
        says(f"check --exporter {exporter}", "released")
        assert container.execute("nvgpu-ctl", "resume").returncode == 0
        says(f"check --exporter {exporter} --expect-gpus 2", "GPU 1  ok")
    says(f"events --exporter {exporter} --gpu {FIRST_GPU}", FIRST_GPU)
    cleared = container.execute(f"{folder}nvgpu-exporter", "clear", FIRST_GPU)
    assert cleared.returncode == 0, cleared.stderr


def remembers_a_release(container, address="127.0.0.1:9445"):
    container.scrape_until(lambda metrics: metrics.value("source_up", source="history") == 1, address)
    events = container.in_network(get, f"http://{address}/api/v1/events").json()["events"]
    return "release" in [event["kind"] for event in events]


def test_the_runbooks_reach_this_pods_exporter_alone_although_it_has_the_hosts_pids(run_pod):
    release = Release({"kernelLog": {"enabled": False}})
    container, bystander = run_pod(release), run_pod(release)
    follow_the_runbooks(container)
    assert "letting go" not in bystander.log


def shell(container, command):
    return container.execute("sh", "-c", command)


def test_a_sick_gpu_is_reset_in_host_access_once_its_pod_is_gone(run, run_copier, node, kubelet):
    node.pids.clear()
    kubelet.reply = kubelet_server.pod("train", kubelet_server.devices(FIRST_GPU))
    release = Release({"extraArgs": ["--read-timeout=60s"]})
    (other,) = release.others
    host_access = run_copier([*node.pod_options(release, None, other), *node.driver_options()], other["command"])
    exporter = run([*node.pod_options(release), *node.driver_options()], *release.container["args"])
    exporter.scrape_until(lambda metrics: metrics.find("allocation_info"))
    node.kmsg.write(xid_48().encode())
    place, reset = advised_reset(lambda: exporter.execute("nvgpu-exporter", "check").stdout).split(" -- ")
    assert place.endswith(f"-c {other['name']}")
    assert "/train" in shell(host_access, reset).stderr
    kubelet.reply = b""
    exporter.scrape_until(lambda metrics: not metrics.find("allocation_info"))

    # The exporter's own container may not reset a GPU, as in a pod that has no host-access.
    assert f"`nvidia-smi --gpu-reset -i {FIRST_GPU}` on the node" in shell(exporter, reset).stderr
    assert shell(host_access, reset).stdout == WAS_RESET
    assert verdict(lambda: exporter.execute("nvgpu-exporter", "check").stdout) == ALL_OK


def test_a_pod_without_workloads_reports_no_broken_source(run_pod):
    container = run_pod(Release(RESTRICTED | on("hardenedToolkit")))
    metrics = container.scrape_until(gpus_up(2))
    assert set(metrics.by("source", "source_up").values()) == {1}
    uid, _, bounding = privileges(container)  # unlike Kubernetes, Podman also makes an added capability ambient
    assert (uid, bounding) == (65534, SYS_ADMIN)


def test_mig_gets_the_capability_that_its_variable_needs(run_pod):
    container = run_pod(Release(RESTRICTED | on("mig")))
    assert privileges(container) == (0, SYS_ADMIN, SYS_ADMIN)
    assert b"NVIDIA_MIG_MONITOR_DEVICES=all\0" in Path(f"/proc/{container.pid}/environ").read_bytes()


def test_a_log_file_is_read_through_its_group(run_pod, node):
    path = "/var/log/kern.log"
    os.chown(node.write("var/log/kern.log", "", 0o640), 0, 4)
    container = run_pod(Release(RESTRICTED | {"kernelLog": {"enabled": True, "path": path}}))
    container.scrape_until(lambda metrics: gpus_up(2)(metrics) and metrics.value("source_up", source="kernel_log"))
    with Path(f"{node.root}{path}").open("a") as log:
        log.write(XID_79)
    container.scrape_until(lambda metrics: metrics.value("xid_errors_total", uuid=FIRST_GPU, xid=79) == 1)
    assert privileges(container)[0] == 65534


def credentials(endpoint, secrets, folder):
    """What the Prometheus Operator makes of the Secrets that a ServiceMonitor's endpoint names."""

    def secret(reference):
        return secrets[reference["name"]][reference["key"]].decode()

    def file(name, reference):
        (folder / name).write_text(secret(reference))
        return str(folder / name)

    tls = endpoint["tlsConfig"]
    return {
        "scheme": endpoint["scheme"],
        "basic_auth": {key: secret(reference) for key, reference in endpoint["basicAuth"].items()},
        "tls_config": {
            "server_name": tls["serverName"],
            "ca_file": file("ca_file", tls["ca"]["secret"]),
            "cert_file": file("cert_file", tls["cert"]["secret"]),
            "key_file": file("key_file", tls["keySecret"]),
        },
    }


def test_a_secured_pod_passes_its_probes_and_prometheus_sees_the_workloads_own_labels(run_pod, servers, tmp_path):
    release = Release(
        {
            "demo": True,
            "port": 9500,
            "tls": {"secretName": "server", "clientSecretName": "client"},
            "basicAuth": {"password": "p4ss: 'word'\r\n"},
            **on("serviceMonitor"),
        }
    )
    authority, secrets = Authority(tmp_path), release.secrets()
    for name in ("server", "client"):
        identity = authority.issue(name, names=["nvgpu-exporter.gpu.svc"])
        files = {"ca.crt": authority.cert_file, "tls.crt": identity.cert_file, "tls.key": identity.key_file}
        secrets[name] = {key: path.read_bytes() for key, path in files.items()}
    container = run_pod(release, secrets)
    address = f"127.0.0.1:{release.container['ports'][0]['containerPort']}"

    for probe in ("livenessProbe", "readinessProbe"):
        assert container.in_network(get, f"http://{address}{release.container[probe]['httpGet']['path']}").status == 200
    assert container.execute("nvgpu-ctl", "alive").returncode == 0
    assert container.in_network(get, f"http://{address}/metrics").status >= 400

    (endpoint,) = release.one("ServiceMonitor")["spec"]["endpoints"]
    job = scrape_job(release, address, NAME) | credentials(endpoint, secrets, tmp_path)
    assert job["basic_auth"]["password"] == "p4ss: 'word'"
    prometheus = container.in_network(servers.enter_context, Prometheus(job=job))
    workloads = container.in_network(prometheus.wait_for, 'nvidia_gpu_workload_memory_used_bytes{pod!=""}')
    assert not any(labels["pod"] == "exporter-x1" or "exported_pod" in labels for labels, _ in workloads)
    assert container.in_network(prometheus.query, '{namespace="gpu"}') == []
    assert container.in_network(prometheus.query, "up") == [
        ({"__name__": "up", "job": "nvgpu-exporter", "instance": NAME}, 1)
    ]


@pytest.mark.parametrize(("overrides", "uid"), [([], 65534), (["container-names.yaml"], 0)])
def test_composes_exporter_names_the_host_and_its_users(engine, run, run_copier, node, overrides, uid):
    (node.root / "var/lib/docker/containers").mkdir(0o710, parents=True)
    project = compose_project(*overrides)
    service, copier = project["services"]["nvgpu-exporter"], project["services"]["kernel-log"]
    in_memory = [f"--opt={key}={value}" for key, value in project["volumes"]["kernel-log"]["driver_opts"].items()]
    engine.podman("volume", "create", *in_memory, f"{node.root.name}-kernel-log")

    def start():
        return run([*node.service_options(service), *node.driver_options()], *service["command"])

    container = start()
    assert container.scrape_until(owned_by_ada).value("node_info", node=socket.gethostname()) == 1
    assert privileges(container) == (uid, 0, 0)
    if not overrides:
        run_copier(node.service_options(copier), copier["entrypoint"])  # Compose starts them in any order
        follow_the_runbooks(container)
        assert remembers_a_release(fails_and_is_restarted(container, node, start))


def test_the_manuals_docker_run_reads_the_kernel_log_and_remembers_a_fault(run, run_copier, node):
    """Only what names this machine is changed: its GPUs, its port, its kernel log and its folders."""
    page = (ROOT / "docs/deploy.md").read_text().replace("\\\n", " ")
    page = re.sub(r"--(detach|(name|restart|gpus|publish|network|entrypoint) \S+)", "", page)
    page = re.sub(r"--(volume|device) /", f"--volume {node.root}/", page.replace("/dev/kmsg:r ", "/dev/kmsg:ro "))
    (node.root / "run/nvgpu-kernel-log").mkdir(parents=True)
    copier, exporter = (shlex.split(line) for line in re.findall("^docker run (.*)", page, re.MULTILINE)[:2])
    image = exporter.index("nvgpu-exporter")

    def start():
        return run([*exporter[:image], *node.driver_options()], *exporter[image + 1 :])

    run_copier(copier[:-1], ["nvgpu-copy-kernel-log"])
    assert privileges(fails_and_is_restarted(start(), node, start)) == (65534, 0, 0)


def test_composes_demo_needs_no_driver(run, node):
    service = compose_project("demo.yaml")["services"]["nvgpu-exporter"]
    run(node.service_options(service), *service["command"]).scrape_until(gpus_up(8))


def test_systemd_runs_the_unit_in_its_sandbox_from_a_hung_nvidia_smi_to_a_reset(engine, servers, node, library):
    settings = "NVGPU_WEB_LISTEN_ADDRESS=127.0.0.1:9446\nNVGPU_WEB_CONFIG_FILE=/run/web.yml\n"
    settings += "NVGPU_KERNEL_LOG_PATH=/etc/kern.log\n"
    settings += "".join(f"{key}={value}\n" for key, value in held_open().items())
    smi = '#!/bin/sh\n[ "$1" = --gpu-reset ] && exec /usr/lib/smi "$@"\nid -u >>/run/smi-uid\nexec sleep infinity\n'
    kernel_log = node.write("kern.log", "")
    mounts = {
        kernel_log: "/etc/kern.log",
        UNITS / "nvgpu-exporter.service": "/lib/systemd/system/nvgpu-exporter.service",
        node.write("settings", settings): "/etc/default/nvgpu-exporter",
        node.write("smi", smi, 0o755): "/usr/bin/nvidia-smi",
        NVIDIA_SMI: "/usr/lib/smi",
        library: f"/usr/lib/{stub.LIBRARY_NAME}",
    }
    volumes = [f"--volume={node.device}:/dev/nvidia0", *(f"--volume={at}:{to}:ro" for at, to in mounts.items())]
    host = servers.enter_context(SystemdContainer(engine, volumes))

    def systemctl(*arguments):
        done = host.execute("systemctl", *arguments, "nvgpu-exporter")
        assert done.returncode == 0, done.stderr + host.execute("journalctl").stdout
        return done.stdout.strip()

    def scrape_until(condition):
        host.scrape_until(condition, "127.0.0.1:9446")

    # At boot, a file or an address can come later than the service.
    systemctl("enable", "--now")
    wait_for(lambda: systemctl("show", "--value", "--property=ExecMainStatus") == "2", "the first start to fail")
    host.execute("install", "--mode=644", "/dev/null", "/run/web.yml")
    scrape_until(gpus_up(2))
    assert wait_for(lambda: host.execute("cat", "/run/smi-uid").stdout) == "0\n"
    pid = systemctl("show", "--value", "--property=MainPID")
    uid, *capabilities = privileges(host, pid)
    assert uid != 0
    assert capabilities == [SYSLOG, SYSLOG]
    as_the_service = ["nsenter", f"--target={pid}", "--mount", f"--setuid={uid}", f"--setgid={uid}"]
    assert host.execute(*as_the_service, "cat", "/proc/1/comm").stdout == "systemd\n"

    def as_root(command):
        return shell(host, f"PATH=/sbin:/bin:/usr/sbin:/usr/bin; {command}")  # the PATH of Red Hat's sudo

    as_root(documented("ln -s", page="workstation.md"))
    check = documented("check --exporter", "localhost:9446")
    kernel_log.write_text(xid_48())
    reset = advised_reset(lambda: as_root(check).stdout)
    assert reset == documented("sudo nvgpu-exporter reset")
    assert as_root("nvidia-smi --gpu-reset").stdout == "In use by another client\n"
    assert as_root(reset).stdout == WAS_RESET
    assert verdict(lambda: as_root(check).stdout) == ALL_OK

    follow_the_runbooks(host, "localhost:9446", "/opt/nvgpu-exporter/bin/")
    systemctl("kill", "--kill-who=main", "--signal=USR1")
    scrape_until(lambda metrics: metrics.value("driver_released") == 1)
    systemctl("kill", "--kill-who=main", "--signal=USR2")
    scrape_until(gpus_up(2))
    with kernel_log.open("a") as log:
        log.write(XID_79)
    scrape_until(has_failed)
    kernel_log.write_text("")
    systemctl("restart")
    scrape_until(has_failed)
    assert remembers_a_release(host, "127.0.0.1:9446")
    systemctl("stop")
    assert systemctl("show", "--value", "--property=Result") == "success"
