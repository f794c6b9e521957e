"""`--kubernetes`, against a real API server."""

import json
import socket

import pytest
from kubernetes.config import incluster_config

from nvgpu_exporter.commands.top.cluster import api
from nvgpu_exporter.commands.top.join import join
from nvgpu_exporter.commands.top.views.document import document
from nvgpu_exporter.runtime.errors import UserError
from tests.commands.top.objects import rows
from tests.support.exporter import run
from tests.support.kubernetes import Kubernetes
from tests.support.programs import free_port
from tests.support.waiting import wait_for


def read(kubeconfig, context=None, timeout_seconds=60):
    return document(join(None, api.Cluster(kubeconfig, context, None, timeout_seconds).read()))


def pointed_at(cluster, url, tmp_path):
    path = tmp_path / "kubeconfig"
    path.write_text(cluster.kubeconfig.read_text().replace(cluster.url, url))
    return path


def test_the_summary(cluster):
    done = run("top", "--kubernetes", "--remote.timeout=60s", env={"KUBECONFIG": str(cluster.kubeconfig)})
    table = rows(done.stdout)
    assert table[0][:3] == ["NAME", "IPADDRESS", "GPU0(Allocated/Total)(MiB)"]
    assert table[1] == ["shared-1", "10.0.0.1", "71680/80896", *["0/80896"] * 7, "0"]
    assert table[2] == ["shared-2", "unknown", "0/16000", "4000/16000", *["0/0"] * 6, "1000"]
    assert ["whole-1", "10.0.0.3", "nvidia.com/gpu", "whole", "1/7"] in table
    assert table[-1] == ["Allocated/Total GPU Memory In Cluster: 76680/679168 MiB (11%)"]
    assert "cpu-1" not in done.stdout
    (warning,) = done.stderr.splitlines()
    assert warning.startswith("nvgpu-exporter: warning: pod default/garbled: cannot read") and warning.isprintable()
    assert done.returncode == 0


@pytest.mark.parametrize("source", ["--prometheus", "--exporter"])
def test_real_use_stands_beside_each_allocation(cluster, prometheus, exporters, source):
    url = prometheus.url if source == "--prometheus" else f"{exporters.shared.url},{exporters.whole.url}"
    flags = ["--kubernetes", "--kubeconfig", cluster.kubeconfig, "--remote.timeout=60s", "--format=json"]
    nodes = {each["name"]: each for each in json.loads(run("top", source, url, *flags).stdout)["nodes"]}
    # gpushare's GPU 0 is /dev/nvidia0, which here is NVML's GPU 5.
    (gpu,) = [each for each in nodes["shared-1"]["gpus"] if each["allocated_bytes"]]
    assert (gpu["index"], gpu["allocated_bytes"], gpu["idle"]) == (5, 70 * 2**30, True)
    (notebook,) = nodes["shared-1"]["kubernetes"]["pods"]
    assert (notebook["memory_used_bytes"], notebook["utilization_ratio"]) == (58940 * 2**20, 0)
    (server,) = nodes["whole-1"]["gpus"][4]["holders"]
    assert (server["allocated_bytes"], server["memory_used_bytes"]) == (81559 * 2**20, 66210 * 2**20)
    assert nodes["shared-2"]["fault"] == "no exporter"
    assert (
        {type(gpu[key]) for key in gpu if key.endswith("_bytes") and not key.startswith("host_")}
        == {type(notebook["memory_used_bytes"])}
        == {int}
    )
    assert (nodes["shared-2"]["kubernetes"]["address"], nodes["shared-2"]["gpus"][0]["uuid"]) == (None, None)


def test_every_page_is_read(cluster, monkeypatch):
    in_one_page = read(cluster.kubeconfig)
    monkeypatch.setattr(api, "PAGE_SIZE", 1)
    assert read(cluster.kubeconfig) == in_one_page
    assert [len(each["kubernetes"]["pods"]) for each in in_one_page["nodes"]] == [1, 2, 1]


def test_only_managed_fields_are_cut_from_a_page(cluster):
    decoy = {"metadata": {"annotations": {"decoy": ',"managedFields":[{ }]},"spec":{'}}}
    assert cluster.request("PATCH", "/api/v1/namespaces/default/pods/small", decoy).status == 200
    body = cluster.request("GET", "/api/v1/pods").body
    page = json.loads(body)
    reordered = json.dumps(page, sort_keys=True, separators=(",", ":")).encode()
    assert api.without_managed_fields(reordered) == reordered
    for item in page["items"]:
        del item["metadata"]["managedFields"]
    assert json.loads(api.without_managed_fields(body)) == page


def test_a_service_account_needs_only_to_list_nodes_and_pods(cluster, tmp_path, monkeypatch):
    def kubectl(line):
        done = cluster.client("kubectl", *line.split())
        assert done.returncode == 0, done.stderr
        return done.stdout

    (tmp_path / "token").write_text(kubectl("create token default"))
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(cluster.ca_file))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(cluster.port))
    with pytest.raises(UserError, match=r"^you have no permission to list nodes at https://127"):
        read(None)

    kubectl("create clusterrole nvgpu-top --verb=list --resource=nodes,pods")
    kubectl("create clusterrolebinding nvgpu-top --clusterrole=nvgpu-top --serviceaccount=default:default")
    asks = ["auth", "can-i", "list", "pods", "--as=system:serviceaccount:default:default"]
    wait_for(lambda: cluster.client("kubectl", *asks).returncode == 0)
    assert read(None) == read(cluster.kubeconfig)


def test_no_kubeconfig_is_one_line(tmp_path):
    done = run("top", "--kubernetes", "--kubeconfig", tmp_path / "absent")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == (
        f"nvgpu-exporter: there is no kubeconfig at {tmp_path}/absent; give one with --kubeconfig or KUBECONFIG\n"
    )


@pytest.mark.parametrize("text", ["", "words", "users: [{token: s3cret", "clusters: 1"])
def test_a_broken_kubeconfig_is_named_and_not_quoted(tmp_path, text):
    (tmp_path / "config").write_text(text)
    with pytest.raises(UserError, match=f"^cannot use {tmp_path}/config: ") as raised:
        read(tmp_path / "config")
    assert "s3cret" not in str(raised.value)


def test_a_login_command_is_run_and_its_failure_is_one_line(cluster, tmp_path):
    def logging_in_with(*command):
        version = "client.authentication.k8s.io/v1beta1"
        config = json.loads(cluster.kubeconfig.read_text())
        config["users"][0]["user"] = {"exec": {"apiVersion": version, "command": command[0], "args": command[1:]}}
        (tmp_path / "config").write_text(json.dumps(config))
        expired = {"token": cluster.token, "expirationTimestamp": "2001-01-01T00:00:00Z"}
        credential = {"apiVersion": version, "kind": "ExecCredential", "status": expired}
        (tmp_path / "credential").write_text(json.dumps(credential))
        return tmp_path / "config"

    watched = api.Cluster(logging_in_with("cat", str(tmp_path / "credential")), None, None, 60)
    assert len(watched.read().nodes) == 3
    (tmp_path / "credential").unlink()
    with pytest.raises(UserError, match=r"login command failed: .*returned 1"):
        watched.read()

    done = run("top", "--kubernetes", "--kubeconfig", logging_in_with("no-such-auth-plugin"))
    (line,) = done.stderr.splitlines()
    assert "login command failed" in line and "no-such-auth-plugin" in line
    assert done.returncode == 2


def test_a_kubeconfig_may_come_through_a_pipe(cluster):
    flags = ["--kubernetes", "--kubeconfig=/dev/stdin", "--remote.timeout=60s"]
    assert rows(run("top", *flags, input=cluster.kubeconfig.read_text()).stdout)[1][0] == "shared-1"


def test_faults_of_the_server(cluster, exporters, tmp_path):
    with pytest.raises(UserError, match="does not accept your credentials"):
        read(cluster.kubeconfig_for("wrong"))
    with pytest.raises(UserError, match="staging"):
        read(cluster.kubeconfig, "staging")
    with pytest.raises(UserError, match=r"^cannot reach Kubernetes at .*: Connection refused$"):
        read(pointed_at(cluster, f"https://127.0.0.1:{free_port()}", tmp_path))
    with pytest.raises(UserError, match="answered with HTTP 404"):
        read(pointed_at(cluster, exporters.whole.url, tmp_path))
    with pytest.raises(UserError, match="does not answer as a Kubernetes API server does"):
        read(pointed_at(cluster, f"{exporters.whole.url}/metrics", tmp_path))
    with socket.create_server(("127.0.0.1", 0)) as mute, pytest.raises(UserError, match=r"did not answer within 0\.2"):
        read(pointed_at(cluster, f"https://127.0.0.1:{mute.getsockname()[1]}", tmp_path), timeout_seconds=0.2)


def test_an_empty_cluster_is_one_line():
    with Kubernetes() as empty:
        done = run("top", "--kubernetes", "--kubeconfig", empty.kubeconfig, "--remote.timeout=60s")
    assert (done.returncode, done.stderr) == (0, "")
    (line,) = done.stdout.splitlines()
    assert line.startswith("The cluster has no GPU nodes")
