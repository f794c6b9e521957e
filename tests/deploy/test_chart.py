"""The chart, under real Helm and a real API server. test_image.py runs its pods."""

import json

import pytest
import yaml

from nvgpu_exporter import __version__
from tests.deploy.rendered import (
    ALERTS,
    CHART,
    DASHBOARDS,
    RECORDS,
    RESTRICTED,
    WITH_PROMETHEUS,
    Release,
    on,
    output,
    values_text,
)
from tests.support.kubernetes import Kubernetes
from tests.support.programs import TOOLS, missing

MONITORING = on("serviceMonitor", "prometheusRule", "dashboards")
EVERYTHING = {
    **MONITORING,
    **on("allocations", "mig", "hardenedToolkit", "nodeCondition", "history"),
    "gpuOperator": {"mode": "client", "access": "nri"},
    "compat": ["dcgm", "nvidia_smi"],
    "kernelLog": {"enabled": True, "path": "/var/log/kern.log"},
    "tls": {"secretName": "server", "clientSecretName": "client"},
    "basicAuth": {"password": "secret"},
    "hostPort": True,
    "runtimeClassName": "nvidia",
    "nodeSelector": {"pool": "gpu"},
    "imagePullSecrets": [{"name": "registry"}],
    "priorityClassName": "system-node-critical",
    "serviceAccountName": "exporter",
    "podLabels": {"team": "ml"},
    "podAnnotations": {"note": "a: b"},
    "extraArgs": ["--collector.processes"],
    "extraEnv": [{"name": "NVGPU_LOG_FORMAT", "value": "json"}],
    "extraVolumes": [{"name": "driver", "hostPath": {"path": "/opt/nvidia"}}],
    "extraVolumeMounts": [{"name": "driver", "mountPath": "/usr/local/nvidia"}],
}


@pytest.fixture(scope="module")
def cluster():
    crds = TOOLS / "operator-crds.json"
    if not crds.exists():
        missing(crds.name)
    with Kubernetes() as cluster:
        for command in (
            ["create", "-f", crds],
            ["wait", "--for=condition=Established", "-f", crds],
            ["create", "namespace", "gpu"],
            ["label", "namespace", "gpu", "pod-security.kubernetes.io/warn=restricted"],
        ):
            cluster.output("kubectl", *command)
        cluster.define("monitoring.coreos.com", "v1", "Prometheus", "prometheuses")
        yield cluster


def dry_run(cluster, text):
    return cluster.client("kubectl", "apply", "--dry-run=server", "--validate=strict", "-f", "-", input=text)


@pytest.mark.parametrize(
    ("values", "objections"),
    [
        (RESTRICTED, set()),
        (RESTRICTED | on("nodeCondition") | {"gpuOperator": {"mode": "client"}}, set()),
        ({"demo": True, **on("mig", "kernelLog", "privileged")}, set()),
        ({}, {"hostPID", "hostPath", "runAsUser=0", "privileged=true"}),
        (RESTRICTED | on("workloads"), {"hostPID", "hostPath"}),
        (RESTRICTED | on("workloads", "allocations"), {"hostPID", "hostPath", "runAsUser=0"}),
        (RESTRICTED | on("history"), {"hostPath", "runAsUser=0"}),
        (RESTRICTED | on("mig"), {"SYS_ADMIN", "runAsUser=0"}),
        (RESTRICTED | on("hardenedToolkit"), {"SYS_ADMIN"}),
        (RESTRICTED | on("kernelLog"), {"hostPath", "privileged=true", "runAsUser=0"}),
        (RESTRICTED | on("privileged"), {"privileged=true", "runAsUser=0"}),
        (EVERYTHING, {"hostPID", "hostPath", "runAsUser=0", "SYS_ADMIN"}),
    ],
    ids=lambda given: "+".join(given) if isinstance(given, dict) else "",
)
def test_kubernetes_accepts_each_switch_and_finds_only_its_stated_privileges(cluster, values, objections):
    done = dry_run(cluster, Release(values).text)
    assert done.returncode == 0, done.stderr
    privileges = ("hostPID", "hostPath", "runAsUser=0", "SYS_ADMIN", "privileged=true")
    assert {privilege for privilege in privileges if privilege in done.stderr} == objections
    assert bool(done.stderr) == bool(objections)


def test_the_operators_schemas_catch_a_misspelt_field(cluster):
    text = Release(MONITORING).text.replace("honorLabels", "honourLabels").replace(" expr:", " exp:")
    errors = dry_run(cluster, text).stderr
    assert "spec.endpoints[0].honourLabels" in errors
    assert "spec.groups[0].rules[0].exp" in errors


def test_it_installs_upgrades_and_uninstalls(cluster):
    def helm(*arguments, values=None):
        return cluster.output("helm", *arguments, "--namespace=gpu", input=values_text(values or {}))

    def monitors():
        return cluster.request("GET", "/apis/monitoring.coreos.com/v1/servicemonitors").json()["items"]

    notes = helm("install", "a", CHART, "--values=-")
    assert "nvidia.com/gpu.present=true" in notes and "does not see" not in notes
    helm("upgrade", "a", CHART, "--values=-", values=EVERYTHING)
    assert [monitor["metadata"]["name"] for monitor in monitors()] == ["a-nvgpu-exporter"]
    helm("uninstall", "a")
    assert monitors() == []


def test_a_plain_install_is_scraped_by_the_prometheus_that_the_cluster_has(cluster):
    spec = {
        "serviceMonitorSelector": {"matchLabels": {"release": "metrics"}},
        "ruleSelector": {"matchExpressions": [{"key": "role", "operator": "In", "values": ["rules", "more"]}]},
    }
    server = {"apiVersion": "monitoring.coreos.com/v1", "kind": "Prometheus", "spec": spec}
    cluster.create("/apis/monitoring.coreos.com/v1/prometheuses", "main", **server)
    cluster.output("helm", "install", "b", CHART, "--namespace=gpu", "--values=-", input=values_text({}))
    for kind, selector in (("servicemonitors", "release=metrics"), ("prometheusrules", "role=rules")):
        assert "b-nvgpu-exporter" in cluster.output("kubectl", "get", kind, "--namespace=gpu", f"--selector={selector}")
    cluster.output("helm", "uninstall", "b", "--namespace=gpu")


@pytest.mark.parametrize("flags", [[], [f"--values={CHART / 'values-dcgm.yaml'}"]], ids=["plain", "dcgm"])
def test_the_defaults_see_everything_and_the_container_that_listens_has_no_privilege(flags):
    release = Release({}, WITH_PROMETHEUS, *flags)
    assert {one["kind"] for one in release.objects} >= {"ServiceMonitor", "PrometheusRule", "ConfigMap"}
    limits = release.container["securityContext"]
    assert (limits["privileged"], limits["capabilities"]) == (False, {"drop": ["ALL"]})
    assert not any("ports" in other for other in release.others)
    on_the_host = {volume["hostPath"]["path"] for volume in release.pod["volumes"] if "hostPath" in volume}
    assert on_the_host >= {"/dev/kmsg", "/var/lib/nvgpu-exporter", "/var/lib/kubelet/pod-resources"}
    assert "/var/log/pods" not in on_the_host  # root could read every pod's log there
    assert {one["kind"] for one in Release({}, *flags).objects} == {"DaemonSet", "Service"}


def test_pod_security_admits_the_restricted_values_alone_and_the_notes_say_what_they_cost(cluster):
    cluster.create("/api/v1/namespaces", "strict", {"pod-security.kubernetes.io/enforce": "restricted"})
    cluster.create("/api/v1/namespaces/strict/serviceaccounts", "default")

    def status(values):
        pod = {"metadata": {"name": "pod"}, "spec": Release(values).pod}
        return cluster.request("POST", "/api/v1/namespaces/strict/pods?dryRun=All", pod).status

    assert (status({}), status(RESTRICTED)) == (403, 201)
    command = ("helm", "install", "c", CHART, "--namespace=strict", "--dry-run=client", "--values=-")
    notes = cluster.output(*command, input=values_text(RESTRICTED)).partition("NOTES:")[2]
    assert all(f"({switch}.enabled)" in notes for switch in RESTRICTED)
    assert "enforce=privileged" not in notes


def test_the_packaged_chart_carries_the_projects_own_alerts_and_dashboards(tmp_path):
    output("helm", "lint", "--strict", CHART, "--set=image.repository=registry.example/nvgpu-exporter")
    output("helm", "package", CHART, "--destination", tmp_path)
    package = tmp_path / f"nvgpu-exporter-{__version__}.tgz"
    release = Release(MONITORING | RESTRICTED, chart=package)

    rules = release.one("PrometheusRule")["spec"]
    assert rules["groups"] == [
        group for file in (ALERTS, RECORDS) for group in yaml.safe_load(file.read_text())["groups"]
    ]
    (tmp_path / "rules.yml").write_text(json.dumps(rules))
    output("promtool", "check", "rules", tmp_path / "rules.yml")
    shipped = {name: text for one in release.all("ConfigMap") for name, text in one["data"].items()}
    assert shipped == {f"nvgpu-{path.name}": path.read_text() for path in DASHBOARDS.glob("*.json")}
    assert release.container["image"] == f"registry.example/nvgpu-exporter:{__version__}"


def test_advice_and_alerts_give_the_command_that_resets_a_gpu_in_this_release(tmp_path):
    release = Release(MONITORING)
    variables = {each["name"]: each.get("value") for each in release.container["env"]}
    assert variables["NVGPU_HEALTH_COMMAND"] == "kubectl -n gpu exec $(POD_NAME) -c host-access -- nvgpu-exporter"
    assert list(variables).index("POD_NAME") < list(variables).index("NVGPU_HEALTH_COMMAND")  # or it is not expanded
    rules = json.dumps(release.one("PrometheusRule")["spec"])
    assert "`kubectl -n gpu exec $(kubectl -n gpu get pods " in rules and "`nvgpu-exporter reset " not in rules
    assert "spec.nodeName={{ $labels.instance }}) -c host-access -- nvgpu-exporter reset {{ $labels.uuid }}`" in rules
    (tmp_path / "rules.yml").write_text(rules)
    output("promtool", "check", "rules", tmp_path / "rules.yml")


def test_alerts_can_be_switched_off_labelled_and_linked_one_by_one():
    def alerts(groups):
        return {rule["alert"]: rule for group in groups for rule in group["rules"] if "alert" in rule}

    shipped = yaml.safe_load(ALERTS.read_text())["groups"]
    off = {"GpuLost", *alerts(shipped[-1:])}
    values = {
        "enabled": True,
        "disabled": dict.fromkeys(off, True) | {"GpuFailed": False},
        "additionalRuleLabels": {"team": "gpu"},
        "additionalRuleAnnotations": {"owner": "Ada"},
        "customRules": {"GpuTooHot": {"for": "1h", "severity": "critical", "labels": {"team": "facilities"}}},
        "runbookUrl": "https://docs.example/gpu",
        "grafanaUrl": "https://grafana.example/",
    }
    groups = Release({"prometheusRule": values}).one("PrometheusRule")["spec"]["groups"]
    rules = alerts(groups)
    assert set(rules) == set(alerts(shipped)) - off
    assert all(group["rules"] for group in groups)
    hot = rules.pop("GpuTooHot")
    assert (hot["for"], hot["labels"]) == ("1h", {"severity": "critical", "team": "facilities"})
    for name, rule in rules.items():
        assert rule["labels"] == alerts(shipped)[name]["labels"] | {"team": "gpu"}
        assert rule["annotations"]["owner"] == "Ada"
    assert hot["annotations"]["runbook_url"] == "https://docs.example/gpu/alerts.md#gputoohot"
    assert hot["annotations"]["dashboard_url"].startswith("https://grafana.example/d/")
    assert "localhost" not in json.dumps([rule["annotations"] for rule in rules.values()])


def test_an_upgrade_that_reuses_the_values_of_the_first_release_renders_as_that_did():
    """Helm then leaves out every newer value, as it does a null."""
    newer = ("disabled", "additionalRuleLabels", "additionalRuleAnnotations", "customRules", "runbookUrl", "grafanaUrl")
    reused = dict.fromkeys(("gpuOperator", "nodeCondition", "compat", "history"))
    reused["prometheusRule"] = {"enabled": True, **dict.fromkeys(newer)}
    assert Release(MONITORING | reused).objects == Release(MONITORING | {"history": {"enabled": False}}).objects


def test_a_sick_gpu_takes_no_pod_out_of_scraping():
    release = Release(on("serviceMonitor"))
    service = release.one("Service")
    assert release.pod["tolerations"] == [{"operator": "Exists"}]
    assert {release.container[probe]["httpGet"]["path"] for probe in ("livenessProbe", "readinessProbe")} == {"/livez"}
    assert service["spec"]["publishNotReadyAddresses"] is True
    assert service["spec"]["selector"].items() <= release.template["metadata"]["labels"].items()
    wanted = release.one("ServiceMonitor")["spec"]["selector"]["matchLabels"]
    assert wanted.items() <= service["metadata"]["labels"].items()
    assert "--exit-after-driver-down=2m" in release.container["args"]


def test_dropping_a_protection_replaces_the_pods_and_a_new_password_does_not():
    """A running exporter keeps asking for what Prometheus would no longer send."""
    server = {"secretName": "server"}
    both = {"tls": server | {"clientSecretName": "client"}, "basicAuth": {"password": "old"}}
    before = Release(both).template
    assert Release(both | {"basicAuth": {"password": "new"}}).template == before
    for dropped in ({"basicAuth": {"password": ""}}, {"tls": server}):
        assert Release(both | dropped).template != before


def test_a_node_selector_replaces_the_usual_gpu_labels():
    assert "nvidia.com/gpu.present" in json.dumps(Release({}).pod["affinity"])
    assert "affinity" not in Release({"nodeSelector": {"pool": "gpu"}}).pod


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"image": {"repository": ""}}, "set image.repository"),
        ({"workload": {"enabled": False}}, "workload"),
        ({"mig": True}, "mig"),
        ({"resources": {"limits": {"nvidia.com/gpu": 1}}}, "nvidia.com/gpu"),
        ({"exitAfterDriverDown": "soon"}, "exitAfterDriverDown"),
        ({"serviceMonitor": {"enabled": "yes"}}, "serviceMonitor/enabled"),
        ({"tls": {"clientSecretName": "client"}}, "needs tls.secretName"),
        ({"basicAuth": {"password": "x" * 73}}, "1 to 72 bytes"),
        ({"gpuOperator": {"mode": "v25"}}, "gpuOperator/mode"),
        ({"prometheusRule": {"enabled": True, "disabled": {"GpuToHot": True}}}, "GpuToHot, which does not exist"),
    ],
)
def test_bad_values_are_refused_by_name(values, named):
    with pytest.raises(AssertionError, match=f"(?s)Error: .*{named}"):
        Release(values)
