"""The node condition and the events, on a real API server, with just the rights that the chart gives a pod."""

import signal
import time
from dataclasses import replace
from itertools import count

import pytest
import yaml

from nvgpu_exporter.clients import kubernetes as client_module
from nvgpu_exporter.clients.kubernetes import KubernetesApi
from nvgpu_exporter.health.actions import verdict_of
from nvgpu_exporter.model import Driver, DriverState, Event, EventKind, Health, Owner, Problem, Verdict
from nvgpu_exporter.publish import kubernetes_condition, kubernetes_events
from nvgpu_exporter.publish.kubernetes import KubernetesSender
from nvgpu_exporter.runtime.errors import UserError
from tests.deploy.rendered import Release, on
from tests.publish.snapshots import gpu, snapshot
from tests.support.exporter import run
from tests.support.kubernetes import Kubernetes
from tests.support.programs import ROOT
from tests.support.publishing import frozen
from tests.support.simulator import GPUS
from tests.support.waiting import wait_for

OK = Verdict(Health.OK)
LOST = verdict_of([Problem("lost", "reboot_node", Health.FAILED, "It has left the bus.")])
GSP_TIMEOUT = Problem("xid_119", "reset_gpu", Health.FAILED, "The GSP timed out.")
HEALTH_CHECK = ROOT / "deploy/kubernetes/node-health-check.yaml"
READY = {"type": "Ready", "status": "True"}
NUMBERS = count()


class ClusterNode:
    """A node with the exporter's pod on it. `token` is that pod's."""

    def __init__(self, cluster):
        self.cluster, self.name = cluster, f"node-{next(NUMBERS)}"
        self.path = f"/api/v1/nodes/{self.name}"
        cluster.create("/api/v1/nodes", self.name, {"pool": "gpu"}, status={"conditions": [READY]})
        self.add_pod("gpu", self.name, "nvgpu-exporter")
        pod = {"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": self.name}}
        tokens = "/api/v1/namespaces/gpu/serviceaccounts/nvgpu-exporter/token"
        self.token = cluster.create(tokens, "nvgpu-exporter", spec=pod)["status"]["token"]

    def add_pod(self, namespace, name, account="default"):
        self.cluster.request("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
        self.cluster.request("POST", f"/api/v1/namespaces/{namespace}/serviceaccounts", {"metadata": {"name": account}})
        spec = {"nodeName": self.name, "serviceAccountName": account, "containers": [{"name": "c", "image": "i"}]}
        self.cluster.create(f"/api/v1/namespaces/{namespace}/pods", name, spec=spec)

    def conditions(self):
        return {each["type"]: each for each in self.cluster.request("GET", self.path).json()["status"]["conditions"]}

    def condition(self, *fields):
        found = self.conditions().get("GpuFailed", {})
        return tuple(found.get(field) for field in fields)

    def events(self):
        every = self.cluster.request("GET", "/api/v1/events").json()["items"]
        return [event for event in every if event["source"].get("host") == self.name]

    def patch(self, change, node=None):
        return self.cluster.request("PATCH", f"{(node or self).path}/status", change, self.token)


@pytest.fixture(scope="module")
def cluster():
    with Kubernetes() as cluster:
        cluster.create("/api/v1/namespaces", "gpu")
        cluster.output("kubectl", "apply", "-f-", input=Release(on("nodeCondition")).text)
        one, other = ClusterNode(cluster), ClusterNode(cluster)
        wait_for(lambda: (one.patch({}).status, one.patch({}, other).status) == (200, 403), "the policy to be in force")
        yield cluster


@pytest.fixture
def node(cluster):
    return ClusterNode(cluster)


@pytest.fixture
def new_sender(node, tmp_path, monkeypatch):
    """Senders that log in as in a pod."""
    (tmp_path / "token").write_text(node.token)
    (tmp_path / "ca.crt").write_bytes(node.cluster.ca_file.read_bytes())
    monkeypatch.setattr(client_module, "_SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setattr("nvgpu_exporter.publish.kubernetes._EVENT_SECONDS", 600)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(node.cluster.port))
    monkeypatch.setenv("KUBECONFIG", "/the/account/comes/first")
    return lambda: KubernetesSender(KubernetesApi(60), node.name)


def state(*verdicts, events=(), **fields):
    gpus = [gpu(index, verdict=verdict) for index, verdict in enumerate(verdicts)]
    return lambda: replace(snapshot(*gpus, at=time.time()), node="here", events=tuple(events), **fields)


def xid(code, *pods, index=0, health=Health.OK, kind=EventKind.XID, at=None):
    victims = tuple(Owner(namespace=namespace, pod=pod) for namespace, pod in pods)
    facts = {"uuid": f"GPU-{index}", "index": index, "reason": f"xid_{code}", "action": "check_app", "health": health}
    return Event(next(NUMBERS), at or time.time(), kind, "It went wrong.", victims=victims, **facts)


def test_with_no_scraper_a_lost_gpu_reaches_the_node_and_a_frozen_server_delays_no_scrape(node, start_exporter):
    flags = ("--kubernetes.node-condition", "--kubernetes.interval=300ms", f"--node-name={node.name}")
    owner = GPUS[4]["processes"][0]["owner"]
    node.add_pod(owner["namespace"], owner["pod"])
    login = {"KUBECONFIG": str(node.cluster.kubeconfig_for(node.token)), "KUBERNETES_SERVICE_HOST": ""}
    exporter = start_exporter("--demo", "--read-timeout=30s", "--kubernetes.timeout=1h", *flags, script={}, env=login)
    wait_for(lambda: node.condition("status") == ("False",))
    exporter.process.send_signal(signal.SIGUSR1)
    wait_for(lambda: node.condition("status", "message") == ("Unknown", "[demo] The driver is released."))
    exporter.process.send_signal(signal.SIGUSR2)
    wait_for(lambda: node.condition("status") == ("False",))

    with frozen(node.cluster):  # the write of this fault hangs for as long as the server does
        exporter.play({"gpu": 4, "error": 15})
        for _ in range(5):
            exporter.scrape_until(lambda metrics: metrics.find("health_problem", reason="lost"))
    wait_for(lambda: node.condition("status", "reason") == ("True", "GpuHasFailed"))
    assert node.condition("message")[0].startswith("[demo] GPU 4 (GPU-")
    describe = ("kubectl", "describe", "pod", f"--namespace={owner['namespace']}", owner["pod"])
    wait_for(lambda: "Problem: lost, action: " in node.cluster.output(*describe), "the event on the pod")
    assert node.conditions()["Ready"]["status"] == "True"


@pytest.mark.parametrize(
    ("read", "status", "message"),
    [
        (state(OK, Verdict(Health.DEGRADED)), "False", "No GPU has failed."),
        (state(OK, None), "Unknown", "No verdict for GPU 1."),
        (state(None, LOST), "True", "GPU 1 (GPU-1): lost (action: reboot_node)."),
        (
            state(verdict_of([*LOST.problems, GSP_TIMEOUT])),
            "True",
            "GPU 0 (GPU-0): lost (action: reboot_node), xid_119 (action: reboot_node).",
        ),
        (state(OK, verdict=LOST), "True", "Node: lost (action: reboot_node)."),
        (state(), "Unknown", "The driver lists no GPU."),
        (state(driver=Driver(DriverState.DOWN, reason="timeout")), "Unknown", "The driver is down: timeout."),
    ],
)
def test_the_condition_follows_the_verdicts(node, new_sender, read, status, message):
    new_sender()(read)
    assert node.condition("status", "message") == (status, message)


def sick(action, health=Health.FAILED):
    return verdict_of([Problem("fault", action, health, "It went wrong.")])


def test_the_conditions_name_the_strongest_repair_and_the_example_never_reboots_for_a_card_to_replace(node, new_sender):
    watched = yaml.safe_load(HEALTH_CHECK.read_text())["spec"]["unhealthyConditions"]
    send = new_sender()
    for verdicts, true, is_rebooted in (
        ([sick("reset_gpu", Health.DEGRADED)], set(), False),
        ([sick("reset_gpu"), OK], {"GpuFailed", "GpuNeedsReset"}, True),
        ([sick("reset_gpu"), LOST], {"GpuFailed", "GpuNeedsReboot"}, True),
        ([sick("replace_gpu"), LOST], {"GpuFailed", "GpuNeedsReplacement"}, False),
        ([sick("check_link")], {"GpuFailed"}, False),
        ([OK], set(), False),
    ):
        send(state(*verdicts))
        ours = {kind: each for kind, each in node.conditions().items() if kind != "Ready"}
        assert {kind for kind, each in ours.items() if each["status"] != "False"} == true
        assert {ours[kind]["reason"] for kind in true} <= {"GpuHasFailed"}
        assert any(ours[each["type"]]["status"] == each["status"] for each in watched) == is_rebooted


def test_a_restart_keeps_the_time_of_a_failure_and_only_the_heartbeat_is_renewed(node, new_sender, monkeypatch):
    long_ago = "2020-01-01T00:00:00Z"
    old = {"type": "GpuFailed", "status": "True", "lastTransitionTime": long_ago, "lastHeartbeatTime": long_ago}
    node.cluster.request("PATCH", f"{node.path}/status", {"status": {"conditions": [READY, old]}})
    monkeypatch.setattr("nvgpu_exporter.publish.kubernetes._OPENING_SECONDS", 600)
    send = new_sender()
    send(state(driver=Driver(DriverState.DOWN, reason="starting")))
    assert node.condition("status", "lastHeartbeatTime") == ("True", long_ago)
    send(state(LOST))
    assert node.condition("lastTransitionTime") == (long_ago,) != node.condition("lastHeartbeatTime")
    with frozen(node.cluster):
        send(state(LOST))  # it would raise if it asked

    monkeypatch.setattr(kubernetes_condition, "HEARTBEAT_SECONDS", 0)
    send(state(OK))
    assert node.condition("lastTransitionTime") > (long_ago,)
    node.cluster.request("PATCH", f"{node.path}/status", {"status": {"conditions": [READY]}})
    send(state(OK))
    assert node.condition("status") == ("False",)


@pytest.mark.parametrize(("verdict", "left"), [(OK, ("Unknown", "ExporterStopped")), (LOST, ("True", "GpuHasFailed"))])
def test_an_exporter_that_stops_withdraws_a_good_status_but_not_a_failure(node, new_sender, verdict, left):
    send = new_sender()
    send(state(verdict))
    send.stop()
    send(state(OK))
    wait_for(lambda: node.condition("status", "reason") == left)


def test_describe_tells_a_user_why_the_pod_died_and_a_restart_repeats_nothing(node, new_sender):
    for name in ("hit", "spared"):
        node.add_pod("ml", name)
    victims = [("ml", "hit"), ("ml", "deleted"), ("no-such-namespace", "pod")]
    read = state(LOST, events=[xid(79, *victims, health=Health.FAILED, kind=EventKind.PROBLEM)])
    for _ in range(2):
        new_sender()(read)

    def describe(*thing):
        return node.cluster.output("kubectl", "--namespace=ml", "describe", *thing).partition("Events:")[2]

    for text in (describe("pod", "hit"), describe("node", node.name)):
        assert text.count("GPU 0 (GPU-0) on here: It went wrong. Problem: xid_79, action: check_app.") == 1
        assert "Warning  GpuFailed" in text
    assert describe("pod", "spared").strip() == "<none>"
    assert sorted(event["involvedObject"]["name"] for event in node.events()) == ["deleted", "hit", node.name]


def test_a_pod_is_told_when_its_gpu_is_degraded_and_only_the_node_when_that_ends(node, new_sender):
    node.add_pod("ml", "slowed")
    kinds = (EventKind.PROBLEM, EventKind.RESOLVED)
    new_sender()(state(OK, events=[xid(94, ("ml", "slowed"), health=Health.DEGRADED, kind=kind) for kind in kinds]))
    written = sorted((event["involvedObject"]["kind"], event["reason"]) for event in node.events())
    assert written == [("Node", "GpuDegraded"), ("Node", "GpuProblemResolved"), ("Pod", "GpuDegraded")]


def test_a_new_pod_of_the_same_name_is_not_told_of_an_earlier_fault(node, new_sender):
    node.add_pod("ml", "llm-0")
    new_sender()(state(OK, events=[xid(13, ("ml", "llm-0"), at=time.time() - 60)]))
    (event,) = [event for event in node.events() if event["involvedObject"]["kind"] == "Pod"]
    assert "uid" not in event["involvedObject"]


def test_a_storm_makes_a_bounded_number_of_events_and_a_failure_goes_first(node, new_sender, monkeypatch):
    monkeypatch.setattr(kubernetes_events, "REFILL_SECONDS", 1e9)
    send = new_sender()
    for _ in range(20):
        send(state(OK, events=[xid(13) for _ in range(50)]))
    assert len(node.events()) == 1
    send(state(LOST, events=[xid(79, health=Health.FAILED), *(xid(code) for code in range(100, 149))]))
    for first in range(200, 1000, 50):
        send(state(LOST, events=[xid(code) for code in range(first, first + 50)]))
    assert len(node.events()) == kubernetes_events.BURST
    assert any("xid_79" in event["message"] for event in node.events())


def test_what_a_refusing_server_missed_is_written_once_the_token_is_renewed(node, new_sender, tmp_path):
    send = new_sender()
    (tmp_path / "token").write_text("expired")
    with pytest.raises(UserError, match="HTTP 401: Unauthorized"):
        send(state(LOST, events=[xid(79)]))
    (tmp_path / "token").write_text(node.token)
    send(state(LOST))
    assert (node.condition("status"), len(node.events())) == (("True",), 1)


def test_a_pod_can_write_nothing_but_its_own_nodes_condition_and_events(node, cluster):
    other, failed = ClusterNode(cluster), {"type": "GpuFailed", "status": "True"}

    def refusal(answer):
        assert answer.status == 403
        return answer.json()["message"]

    def post_event(host, name):
        event = {"metadata": {"generateName": "e"}, "involvedObject": {"kind": "Node", "name": name}}
        return cluster.request("POST", "/api/v1/namespaces/default/events", event | {"source": host}, node.token)

    assert node.patch({"status": {"conditions": [READY, failed]}}).status == 200
    assert "only for its own node" in refusal(node.patch({"status": {"conditions": [READY, failed]}}, other))
    for change in (
        {"status": {"conditions": [failed]}},
        {"status": {"conditions": [READY | {"status": "False"}]}},
        {"status": {"capacity": {"nvidia.com/gpu": "8"}}},
        {"metadata": {"labels": {"pool": "other"}}},
        {"metadata": {"annotations": {"a": "b"}}},
    ):
        assert "nothing but the condition" in refusal(node.patch(change))
    assert post_event({"host": node.name}, node.name).status == 201
    for host, name in ((other.name, node.name), (node.name, other.name)):
        assert "only for its own node" in refusal(post_event({"host": host}, name))
    assert "cannot patch" in refusal(cluster.request("PATCH", node.path, {"spec": {"unschedulable": True}}, node.token))
    assert "cannot list" in refusal(cluster.request("GET", "/api/v1/pods", token=node.token))
    node.token = cluster.output("kubectl", "--namespace=gpu", "create", "token", "nvgpu-exporter").strip()
    assert "needs the token of a pod" in refusal(node.patch({}))


def test_without_a_login_it_says_what_to_set():
    done = run("--demo", "--kubernetes.node-condition", env={"KUBECONFIG": "", "KUBERNETES_SERVICE_HOST": ""})
    assert done.returncode != 0
    assert "there is no login for Kubernetes" in done.stderr.splitlines()[-1]


def test_the_node_health_check_example_fits_its_schema(cluster):
    """The schema has the fields, types and patterns of medik8s/node-healthcheck-operator's v1alpha1 CRD that we use."""

    def record(required=(), **properties):
        return {"type": "object", "properties": properties, "required": list(required)}

    def array(items):
        return {"type": "array", "items": items}

    text = {"type": "string"}
    duration = text | {"pattern": r"^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h))+$"}
    spec = record(
        minHealthy={"x-kubernetes-int-or-string": True, "pattern": "^((100|[0-9]{1,2})%|[0-9]+)$"},
        remediationTemplate=record(apiVersion=text, kind=text, name=text, namespace=text),
        selector=record(
            matchExpressions=array(record(["key", "operator"], key=text, operator=text, values=array(text)))
        ),
        unhealthyConditions=array(record(["duration", "status", "type"], duration=duration, status=text, type=text)),
    )
    cluster.define("remediation.medik8s.io", "v1alpha1", "NodeHealthCheck", "nodehealthchecks", spec)
    cluster.output("kubectl", "apply", "--validate=strict", "-f", HEALTH_CHECK)
